"""Free recall of a word list.

Each word is added to a decaying state, which is stored as an episode. Recall samples an episode by its similarity to
the state, and that episode cues the next. A failed retrieval takes a cycle and cues the start of the list, and repeated
failures end recall. The start, failure and stop indices and the traces are our additions.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from snn_tb.protocols._readers import recall_lists
from snn_tb.protocols.free_recall import cmr, likelihood
from snn_tb.protocols.free_recall.model import Settings, build_model, build_steps

import snn_tb as tb
from snn_tb.measures import recall

TRIALS, MOST_TRIALS = 1200, 100_000
MAX_LAG, MAX_REMAINING_RESPONSES = 5, 5

OUTSIDE_NETWORK = (
    "Word embeddings and the weights of the start, failure and stop indices are computed from the fitted settings. A "
    "sampled episode counts as its word, and the end of its cycle as the time of the response."
)


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Simulate the task at the list lengths of `data`, or else of `settings`."""
    return PARADIGM.result(experiment, settings, data, "Each word is stored. Then each recalled episode cues the next.")


def simulate_task(
    experiment: tb.Experiment, settings: Settings, design: pd.DataFrame | None
) -> tuple[tb.Run, pd.DataFrame]:
    """Divide the trials among the list lengths. Return the run of the shortest length, and the observations of all."""
    lengths = sorted({*map(int, settings.list_lengths if design is None else design["list_length"].unique())})
    if lengths[-1] > recall_lists.MAX_LIST_LENGTH:
        raise tb.InputError(f"The list length must be at most {recall_lists.MAX_LIST_LENGTH}, not {lengths[-1]}.")
    list_count = -(-experiment.trials // len(lengths))
    runs, tables = zip(*(simulate_lists(experiment, settings, length, list_count) for length in lengths), strict=True)
    return runs[0], recall_lists.concatenate_observations(tables)


def simulate_lists(
    experiment: tb.Experiment, settings: Settings, length: int, count: int
) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate study and recall of `count` lists of `length` words. A cycle without a single winner is skipped."""
    model = build_model(length, settings)
    run = experiment.simulate(model, build_steps(model, settings), count)
    first_cycle = run.program.min_cycle_count - 1
    responses = run.history[(run.history["cycle"] >= first_cycle) & (run.history["index"] >= len(model.labels))]
    trial, position = responses["trial"].to_numpy(), responses["index"].to_numpy() - len(model.labels) + 1
    times_s = responses["stop_s"].to_numpy() - run.get_cycle_starts(first_cycle)[trial]
    return run, recall_lists.tabulate_responses(length, count, trial, position, times_s)


def compute_curves(lists: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute each of `MEASURES`, with the list length as the outer index level. Empty curves are omitted."""
    recalls, intervals_s = recall_lists.get_recalls(lists), recall_lists.get_intervals(lists)
    curves: dict[str, dict[int, pd.Series]] = {name: {} for name in MEASURES}
    for length in np.unique(lists["list_length"]).tolist():
        rows = lists["list_length"].to_numpy() == length
        curves["serial_position"][length] = recall.serial_position(recalls[rows], length)
        curves["lag_crp"][length] = recall.lag_crp(recalls[rows], length).loc[-MAX_LAG:MAX_LAG]
        curves["first_recall"][length] = recall.first_recall(recalls[rows], length)
        if len(times_s := recall.compute_inter_response_times(recalls[rows], intervals_s[rows])):
            curves["inter_response_time"][length] = times_s.loc[:MAX_REMAINING_RESPONSES]
    return {name: pd.concat(by_length, names=["list_length"]) for name, by_length in curves.items() if by_length}


MEASURES = {
    "serial_position": tb.Measure("Probability of recall", "architecture", fitted=True),
    "lag_crp": tb.Measure("Conditional response probability", "architecture", fitted=True),
    "first_recall": tb.Measure("Probability of first recall", "parameter", fitted=True),
    "inter_response_time": tb.Measure("Inter-response time (s)", "architecture"),
}
STUDIES = (
    tb.Study(
        "PEERS: Healey & Kahana (2014), J. Exp. Psychol. Gen. 143, 575-596; table from Psifr (Morton 2020)",
        "behaviour/peers_free_recall/peers_notask.csv.gz",
    ),
    tb.Study("Murdock (1962), J. Exp. Psychol. 64, 482-488", "behaviour/murdock1962_free_recall/MurdData.mat"),
    tb.Study(
        "Murdock & Okada (1970), J. Exp. Psychol. 86, 263-267", "behaviour/murdock_okada1970_recall_times/mo1970.txt"
    ),
)
PARADIGM = tb.Paradigm(
    recall_lists.read_observations,
    compute_curves,
    MEASURES,
    STUDIES,
    simulate_task,
    likelihood=likelihood.LIKELIHOOD,
    rivals={"cmr": cmr.LIKELIHOOD},
)
