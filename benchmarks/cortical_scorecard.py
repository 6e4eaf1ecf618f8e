"""Score the cortical circuit's own cells on recorded units: `python -m benchmarks.cortical_scorecard [PROTOCOL ...]`.

This writes cortical_scorecard.json. It needs `SNN_TB_DATA` for the units that were held out when `concept-cells` was
tuned. Afterwards, update the manual with `python -m docs.tooling.generate`.
"""

import os
import sys
from pathlib import Path

from snn_tb.protocols import concept_cells

import snn_tb as tb
from benchmarks.scorecard import NEURAL_PROTOCOLS, SCORES_PATH, save_scores, select_scores
from snn_tb.experiments.fitting.reference import compute_rms

CORTICAL_SCORES_PATH = SCORES_PATH.with_name("cortical_scorecard.json")
SPLIT_SEED = 0


def compute_held_out_errors(observations, data_directory):
    """Return the RMSE on the units that were not used for tuning, by measure and source."""
    curves, errors = concept_cells.PARADIGM.curves(observations), {}
    for study in concept_cells.STUDIES:
        recorded = concept_cells.read_observations(tb.Source(data_directory / study.path))
        if recorded["subject"].nunique() == 2:
            held_out = recorded[recorded["subject"] == recorded["subject"].max()]
        else:
            held_out = concept_cells.split_units(recorded, SPLIT_SEED)[1]
        for name, curve in concept_cells.PARADIGM.curves(held_out).items():
            errors[name, study.citation] = compute_rms(curves[name].reindex(curve.index) - curve)
    return errors


def score_protocol(protocol, data_directory):
    """Return the scores of each measure of `protocol` on the cortical circuit."""
    result = tb.run_protocol(protocol, circuit="cortical")
    held_out = compute_held_out_errors(result.observations, data_directory) if protocol == "concept-cells" else {}
    return [
        select_scores(measure) | {"held_out": held_out.get((measure["name"], measure["source"]))}
        for measure in tb.compare(result).summary["measures"]
    ]


if __name__ == "__main__":
    for name in sys.argv[1:] or NEURAL_PROTOCOLS:
        save_scores(CORTICAL_SCORES_PATH, name, score_protocol(name, Path(os.environ["SNN_TB_DATA"])))
