"""Measure parameter recovery: `python -m benchmarks.recovery [PROTOCOL ...]`.

This writes recovery.json. Afterwards, update the manual with `python -m docs.tooling.generate`.
"""

import sys

import snn_tb as tb
from benchmarks.scorecard import SCORES_PATH, save_scores

RECOVERY_PATH = SCORES_PATH.with_name("recovery.json")
OPTIONS = {"decision": {"datasets": 20, "backend": "cpu"}, "free-recall": {"datasets": 12, "backend": "exact"}}

if __name__ == "__main__":
    for name in sys.argv[1:] or OPTIONS:
        save_scores(RECOVERY_PATH, name, tb.recover(name, **OPTIONS[name]).summary)
