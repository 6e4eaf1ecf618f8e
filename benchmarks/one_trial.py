"""Time one large trial on one core and on all cores: `python -m benchmarks.one_trial`. The machine must be idle."""

from functools import partial

import pandas as pd

import snn_tb as tb
from benchmarks import one_core
from benchmarks.cases import create_published_size_case

REPEAT_COUNT = 3


def create_large_model_case(ensemble_count, index_count):
    return dict(zip(("model", "steps"), create_published_size_case(ensemble_count, index_count), strict=False))


CASES = {name: one_core.CASES[name] for name in ("cuba", "cobahh")}
CASES["1,024 ensembles, 9,000 indices"] = partial(create_large_model_case, 1024, 9000)


def compare_core_counts(name):
    arguments = CASES[name]()
    times = [
        [tb.simulate(**arguments, workers=workers).timing["simulate"] for workers in (1, None)]
        for _ in range(REPEAT_COUNT)
    ]
    one_core_s, all_cores_s = map(min, zip(*times, strict=True))
    return {"case": name, "one core s": one_core_s, "all cores s": all_cores_s, "ratio": one_core_s / all_cores_s}


if __name__ == "__main__":
    print(pd.DataFrame(map(compare_core_counts, CASES)).to_string(index=False, float_format="{:.3g}".format))
