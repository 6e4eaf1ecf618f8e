"""Benchmark cases. Each factory returns a model, its steps, a trial count and a circuit."""

import dataclasses
from functools import partial

import numpy as np
import pandas as pd

import snn_tb as tb
from snn_tb.experiments.experiment import list_protocols
from snn_tb.theory.equations import Weights
from tests.support import compute_normal_quantiles, create_logit_model


def create_protocol_case(name, circuit="regular"):
    """Return the main simulation of the protocol `name`, at its default trial count."""
    run = tb.run_protocol(name, circuit=circuit).run
    return run.model, run.steps, len(run.trials), tb.Circuit(**run.parameters["circuit"])


def resize_steps(steps, trials):
    """Return `steps` with each per-trial argument tiled or truncated to `trials` rows."""

    def resize_argument(name, value):
        if name == "steps":
            return resize_steps(value, trials)
        if np.ndim(value) <= (name in ("v", "kept", "collapse")):
            return value
        return np.asarray(value)[np.arange(trials) % len(value)].tolist()

    return [
        type(step)(
            **{field.name: resize_argument(field.name, getattr(step, field.name)) for field in dataclasses.fields(step)}
        )
        for step in steps
    ]


def create_sampling_case(logits, trials):
    return create_logit_model(logits), [tb.Sample("index")], trials, "regular"


def create_large_memory_case():
    """Return a memory of 32 contexts by 256 keys with 32 random answers: 8,192 detectors and 262,144 weights."""
    table = pd.MultiIndex.from_product([range(32), range(256)], names=["context", "key"]).to_frame(index=False)
    model = tb.table_model(table.assign(answer=np.random.default_rng(0).integers(32, size=len(table))))
    queries = table.sample(128, random_state=0)
    return model, [*tb.present(model, **queries), tb.Sample("answer")], len(queries), "regular"


def create_published_size_case(ensemble_count=4096, index_count=36_000):
    """Return one trial with random embeddings, which gets the embedding of index 0 as input and samples three times."""
    embeddings = np.random.default_rng(0).standard_normal((index_count, ensemble_count), np.float32)
    embeddings *= 10 / ensemble_count**0.5
    labels = [str(number) for number in range(index_count)]
    model = tb.Model.from_weights(labels, {"index": labels}, Weights(embeddings, -embeddings.sum(axis=1) / 2))
    return model, [tb.Show(embeddings[0]), *[tb.Sample("index")] * 3], 1, "regular"


CASES = {name: partial(create_protocol_case, name) for name in list_protocols()} | {
    "perception-rate": partial(create_protocol_case, "perception", "rate"),
    "sampling-100": partial(create_sampling_case, compute_normal_quantiles(100), 5000),
    "contexts-32x256": create_large_memory_case,
}
