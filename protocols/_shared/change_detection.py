"""The change-detection paradigm of `working-memory`: its simulation, reader and measures."""

from typing import Any

import pandas as pd
from snn_tb.protocols._readers.trial_tables import NO_RESPONSE, read_trials, validate_column
from snn_tb.protocols._shared import detection_likelihood, detection_model

import snn_tb as tb
from snn_tb.measures import capacity

CONDITIONS = ["change_probability", "set_size"]
ROUDER_DESIGN = pd.MultiIndex.from_product([(0.3, 0.5, 0.7), (2, 5, 8)], names=CONDITIONS)
MAX_SET_SIZE, MAX_CONDITIONS, MAX_PROBES = 32, 64, 500_000
SYNONYMS = {"N": "setsize", "ischange": "changed?", "resp": "response|saidchange", "prch": "changeprobability"}
CELLS_PER_ENSEMBLE = 16


def simulate_task(experiment: tb.Experiment, settings: Any, design: pd.DataFrame | None) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate `probes` × `trials` change and no-change trials per condition, probing the squares in rotation."""
    conditions = ROUDER_DESIGN if design is None else design.groupby(CONDITIONS).size().index
    repeats = settings.probes * experiment.trials
    if 2 * repeats * len(conditions) > MAX_PROBES:
        raise tb.InputError(f"Change detection would take over {MAX_PROBES:,} trials. Lower --trials or `probes`.")
    probes = pd.MultiIndex.from_product([(0, 1), range(repeats)], names=["changed", "probed"]).to_frame(index=False)
    # The largest set size comes first, because the raster shows the first trial.
    trials = conditions.to_frame(index=False).sort_values("set_size", ascending=False, kind="stable")
    trials = trials.merge(probes, how="cross")
    location_count = trials["set_size"].max()
    trials["probed"] = location_count - 1 - trials["probed"] % trials["set_size"]
    model = detection_model.build_model(location_count, settings)
    delay_cycles = detection_model.count_delay_cycles(settings, experiment.circuit.cycle_ms)
    steps = detection_model.build_steps(model, trials, settings, delay_cycles)
    # Ensembles are silent, at rest or saturated, so they need far fewer cells than the noise budget would allocate.
    circuit = experiment.clocked_circuit
    if circuit.representation == "regular" and circuit.representation_cells is None:
        circuit = circuit.replace(representation_cells=CELLS_PER_ENSEMBLE)
    run = experiment.simulate(model, steps, circuit=circuit)
    answer = run.history.groupby("trial")["index"].last()
    said_change = (answer == model.index("change")).astype(float).where(answer >= 0)
    return run.with_trial_columns(**trials), trials.assign(subject="model", said_change=said_change)


def read_observations(source: tb.Source) -> pd.DataFrame:
    """Read a table of trials. The column `prch` defaults to the proportion of change trials, rounded to one decimal."""
    table = read_trials(source, "sub", ["N", "ischange", "resp", "prch"], optional=["prch"], synonyms=SYNONYMS)
    set_sizes = table["N"]
    validate_column(source, set_sizes, set_sizes.isin(range(1, MAX_SET_SIZE + 1)), f"set sizes 1 to {MAX_SET_SIZE}")
    validate_column(source, table["ischange"], table["ischange"].isin([0, 1]), "0 or 1")
    validate_column(source, table["resp"], table["resp"].fillna(0).isin([0, 1]), "0, 1 or nothing")
    if "prch" not in table:
        table["prch"] = round(table["ischange"].mean(), 1)
    validate_column(source, table["prch"], table["prch"].between(0, 1), "a probability from 0 to 1")
    names = {"N": "set_size", "prch": CONDITIONS[0], "ischange": "changed", "resp": "said_change"}
    table = source.exclude(table, table["resp"].isna(), NO_RESPONSE)
    trials = table.astype({"N": int, "ischange": int, "subject": "str"}).rename(columns=names).reset_index(drop=True)
    if (count := trials.groupby(CONDITIONS).ngroups) > MAX_CONDITIONS:
        raise tb.InputError(
            f"{source.path} has {count:,} combinations of N and prch, and the limit is {MAX_CONDITIONS}. Round prch."
        )
    return trials


def compute_curves(trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute the hit rate, the false-alarm rate and Cowan's K. Empty curves are omitted."""
    curves = {
        "hits": capacity.hits(trials, CONDITIONS),
        "false_alarms": capacity.false_alarms(trials, CONDITIONS),
        "cowans_k": capacity.cowans_k(trials, "change_probability"),
    }
    return {name: curve for name, curve in curves.items() if len(curve)}


MEASURES = {
    "hits": tb.Measure("Hit rate", "parameter", fitted=True, subset="changed == 1"),
    "false_alarms": tb.Measure("False-alarm rate", "parameter", fitted=True, subset="changed == 0"),
    "cowans_k": tb.Measure("Cowan's K (items)", "parameter", fitted=True),
}
STUDY = tb.Study(
    "Rouder, Morey, Cowan, Zwilling, Morey & Pratte (2008), PNAS 105, 5975-5979",
    "behaviour/rouder2008_change_detection/lk2clean.csv.gz",
)
PARADIGM = tb.Paradigm(
    read_observations, compute_curves, MEASURES, (STUDY,), simulate_task, likelihood=detection_likelihood.LIKELIHOOD
)
