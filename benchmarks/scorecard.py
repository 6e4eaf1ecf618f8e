"""Score the protocols on the public data in `SNN_TB_DATA`: `python -m benchmarks.scorecard [ENTRY ...]`.

Each of `ENTRIES` is computed and written to scorecard.json on its own. Afterwards, update the manual with
`python -m docs.tooling.generate` and the figures with `python figures/make.py`.
"""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import snn_tb as tb
from benchmarks.scorecard_predictions import score_prediction
from snn_tb.experiments.fitting.baselines import REGRESSION
from snn_tb.experiments.fitting.compare import load_paradigm

SCORES_PATH = Path(__file__).with_name("scorecard.json")
SPLIT_COUNT, GROUP_SPLIT_COUNT, LIMIT = 9, 3, 1.5
MEASURE_KEYS = (
    *("name", "source", "fitted", "rmse", "in_sample_rmse", "ceiling", "flat", "ratio", "ratio_low", "ratio_high"),
    *("verdict", "noise_limited", "baselines"),
)
NEURAL_PROTOCOLS = "concept-cells", "episodic-recall", "reactivation", "two-stimuli"


class Entry(NamedTuple):
    """One test of a protocol.

    Attributes
    ----------
    protocol
        The name of the protocol.
    test
        What is held out: "halves" of a study, some of its "conditions", or another "laboratory". A "neural" protocol
        is compared without a fit, on the clocked circuit.
    study_index
        The scored study among the paradigm's `studies`. Another laboratory is predicted from the first.
    held_out
        The expression that selects the held-out conditions, which are every second level of one factor.
    by
        The column whose values are fitted separately.
    trials
        The simulated trials per condition, if not the default.
    """

    protocol: str
    test: str = "halves"
    study_index: int = 0
    held_out: str = ""
    by: str | None = None
    trials: int | None = None


ENTRIES = {
    "decision": Entry("decision"),
    "decision/cavanagh": Entry("decision", study_index=1, by="subject"),
    "decision/conditions": Entry("decision", "conditions", held_out="coherence in (0.032, 0.128, 0.512)"),
    "dual-task": Entry("dual-task"),
    "dual-task/conditions": Entry("dual-task", "conditions", held_out="asynchrony_ms in (150, 800)"),
    "task-switching": Entry("task-switching"),
    "task-switching/conditions": Entry("task-switching", "conditions", held_out="preparation_ms == 900"),
    "free-recall": Entry("free-recall"),
    "free-recall/murdock": Entry("free-recall", "laboratory", 1, trials=1200),
    "free-recall/murdock-okada": Entry("free-recall", "laboratory", 2, trials=800),
    "transitive-inference": Entry("transitive-inference"),
    "transitive-inference/conditions": Entry("transitive-inference", "conditions", held_out="distance in (2, 4, 6)"),
    "working-memory": Entry("working-memory"),
    "working-memory/conditions": Entry("working-memory", "conditions", held_out="set_size == 5"),
} | {name: Entry(name, "neural") for name in NEURAL_PROTOCOLS}


def score_entry(entry: Entry, data_directory: Path) -> dict[str, Any]:
    """Return the scores of each measure, and for a fit also its models and parameters."""
    paradigm = load_paradigm(entry.protocol)
    assert all(measure.limit == LIMIT for measure in paradigm.measures.values()), f"Every limit must be {LIMIT}."
    study = paradigm.studies[entry.study_index]
    if entry.test == "neural":
        summary = tb.compare(tb.run_protocol(entry.protocol)).summary
    elif entry.test == "halves":
        options = {"splits": GROUP_SPLIT_COUNT if entry.by else SPLIT_COUNT, "by": entry.by, "trials": entry.trials}
        baselines = [*paradigm.rivals, REGRESSION]
        summary = tb.fit(entry.protocol, data_directory / study.path, baseline=baselines, **options).summary
    else:
        train, test = (paradigm.read_data(tb.Source(data_directory / s.path))[0] for s in (paradigm.studies[0], study))
        summary = score_prediction(entry.protocol, train, test, entry.held_out, entry.trials)
    source = {} if entry.test == "neural" else {"source": study.citation}
    scores = entry._asdict() | {"measures": [select_scores(measure | source) for measure in summary["measures"]]}
    scores |= {key: summary[key] for key in ("models", "ks_distance", "warnings") if key in summary}
    return scores | {"fitted": {} if entry.by else summary.get("fitted", {})}


def select_scores(measure: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a measure that the manual shows."""
    return {key: measure[key] for key in MEASURE_KEYS if key in measure}


def save_scores(path: Path, name: str, scores: Any) -> None:
    """Replace the entry `name` of the JSON file `path`, with five significant digits, and print it."""
    scores = json.loads(json.dumps(scores), parse_float=lambda text: float(f"{float(text):.5g}"))
    content = json.loads(path.read_text(encoding="utf-8")) | {name: scores}
    path.write_text(json.dumps(dict(sorted(content.items())), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print(name, scores, flush=True)


if __name__ == "__main__":
    for entry_name in sys.argv[1:] or ENTRIES:
        save_scores(SCORES_PATH, entry_name, score_entry(ENTRIES[entry_name], Path(os.environ["SNN_TB_DATA"])))
