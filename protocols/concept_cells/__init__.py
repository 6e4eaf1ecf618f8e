"""Concept cells and inferotemporal (IT) cells, in a picture screening, an old/new test and an object series.

A virtual electrode samples the network's cells. Index cells, or on a clocked circuit their followers, model human
concept cells. Representation cells model monkey IT.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols.concept_cells import cortical_sessions, figures, measures, reader
from snn_tb.protocols.concept_cells.calibration import MAX_DELAY_MS, calibrate_circuit, split_units
from snn_tb.protocols.concept_cells.measures import SELECTIVE_P, compute_quartiles, measure_sessions, select_cells
from snn_tb.protocols.concept_cells.sessions import CATEGORY_COUNT, Design, Subject, draw_onsets_s, sample_units
from snn_tb.protocols.concept_cells.unit_pairs import Units, plot_unit_pairs

import snn_tb as tb

TRIALS, MOST_TRIALS = 10, 40
CIRCUIT_FAMILIES = "clocked", "cortical"
CORTICAL_DEFAULTS = {"layer": "index", "delay_ms": 100, "monkey_delay_ms": 80, "recurrent_gain": 0.8}
STIMULUS_COUNTS = {"screening": 100, "old-new": 5, "objects": 7}
MAX_STIMULUS_COUNTS = {"screening": 200, "old-new": CATEGORY_COUNT, "objects": 20}
REPEATS_PER_TRIAL = {"screening": 1, "old-new": 2, "objects": 6}
"""Presentations of each stimulus per unit of `--trials`. `--trials 10` gives the counts of the public data."""

IT_CELLS_PER_ENSEMBLE = 4
"""The default of `representation_cells` in the object series, where all spikes of these cells are recorded."""
MAX_UNITS = 2000
FITTED_CIRCUIT_SETTINGS = {"follower_baseline_hz", "follower_gain", "follower_spread", "recurrent_gain"}

LABELS = {
    "fitted": "Settings fitted to recordings",
    "model": "Model units, with percentiles of the selective units",
    "data": "Recorded units, with percentiles of the selective units",
    "selective_cells_of": "Selective units, by the domain of their index",
    "within_interquartile_range": "Model median within the recorded interquartile range",
} | {
    f"{table}.{column}": label
    for table in ("model", "data", "within_interquartile_range")
    for column, label in {"baseline_hz": "baseline (Hz)", "peak_hz": "peak (Hz)", "latency_ms": "latency (ms)"}.items()
}

OUTSIDE_NETWORK = (
    "On a clocked circuit, onsets are shifted by a fitted sensory delay and a uniform jitter of up to one cycle, which "
    "affect the latencies, peak rates and PSTH shapes. Follower baselines and gains are fitted, and weights are "
    "learned by gradient descent. On the cortical circuit, the delay is simulated, and embeddings are random."
)


class Settings(tb.Settings):
    """Settings of `concept-cells`."""

    experiment: Literal["all", "screening", "old-new", "objects"] = Field("all", description="--data overrides this")
    layer: Literal["followers", "index"] = Field("followers", description="Layer that models the human cells")
    units: int = Field(600, ge=1, le=MAX_UNITS, description="Number of cells sampled from a layer")
    delay_ms: float = Field(140, ge=0, le=MAX_DELAY_MS, description="Sensory delay in the human experiments (fitted)")
    monkey_delay_ms: float = Field(60, ge=0, le=MAX_DELAY_MS, description="Sensory delay in the object series (fitted)")
    calibrate: Literal["no", "half", "all"] = Field("no", description="Units of --data to fit the rates and delay to")
    updates: int = Field(500, ge=1, le=100_000, description="Gradient steps for learning the categories")


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Simulate each experiment, after calibrating to `data` if requested, and summarise the selective units."""
    recorded_sessions, recorded = _read_units(experiment.source(data)) if data else ([], None)
    designs = _create_designs(experiment, settings, recorded)
    if not (experiment.is_cortical or experiment.clocked_circuit.follower_cells):
        experiment = _update_circuit(
            experiment, **tb.load_circuit("concept-cell").model_dump(include={"follower_cells"})
        )
    subject = None if experiment.is_cortical else Subject(experiment, settings.updates)
    if settings.calibrate != "no" and recorded is not None:
        target, recorded = split_units(recorded, experiment.seed) if settings.calibrate == "half" else (recorded,) * 2
        experiment, settings = _calibrate_settings(subject, experiment, settings, designs[0], target)

    results = (record_session(subject, experiment, settings, design) for design in designs)
    runs, sessions, simulated = zip(*results, strict=True)
    fitted = experiment.circuit.model_dump(include=FITTED_CIRCUIT_SETTINGS)
    fitted |= settings.model_dump(include={"delay_ms", "monkey_delay_ms"})
    summary: dict[str, Any] = {"fitted": fitted, "model": dict(map(_summarize_units, simulated))}
    summary["selective_cells_of"] = {
        design.experiment: _count_by_domain(session, observations)
        for design, session, observations in zip(designs, sessions, simulated, strict=True)
        if design.experiment != "objects"
    }
    if recorded is not None:
        summary["data"] = dict([_summarize_units(recorded)])
        model_quartiles, data_quartiles = (compute_quartiles(select_cells(rows)) for rows in (simulated[0], recorded))
        summary["within_interquartile_range"] = model_quartiles.loc[50].between(*data_quartiles.loc[[25, 75]].values)
    panels = tb.plots.rasters(runs[0], "One presentation. The picture's index and its category's index alternate.")
    panels |= figures.plot_cells(PARADIGM, sessions, simulated, recorded)
    if recorded is not None:
        panels |= plot_unit_pairs((recorded_sessions, recorded), (sessions[:1], simulated[0]))
    observations = pd.concat(simulated, ignore_index=True)
    return tb.Result(runs[0], summary | {"meanings": LABELS}, panels, observations=observations)


def record_session(
    subject: Subject | None, experiment: tb.Experiment, settings: Settings, design: Design
) -> tuple[tb.Run, tb.Recording, pd.DataFrame]:
    """Simulate one session, and return its run, the recording of the sampled units, and their observations.

    `subject` is None on the cortical circuit, whose model is not trained.
    """
    is_monkey, generator = design.experiment == "objects", np.random.default_rng([experiment.seed, 2])
    layer, delay_ms = ("representation", settings.monkey_delay_ms) if is_monkey else (settings.layer, settings.delay_ms)
    if subject is None:
        run = cortical_sessions.simulate_session(experiment, design, layer, delay_ms)
        onsets_s = run.get_cycle_starts(cortical_sessions.ONSET_CYCLE)
    else:
        if is_monkey:
            cell_count = experiment.clocked_circuit.representation_cells or IT_CELLS_PER_ENSEMBLE
            experiment = _update_circuit(experiment, representation_cells=cell_count, follower_cells=0)
        run = subject.simulate_session(experiment, design, layer)
        onsets_s = draw_onsets_s(run, delay_ms, generator)
    session = sample_units(run, layer, settings.units, onsets_s, generator)
    return run, session, measure_sessions(design.experiment, [session])


def read_observations(source: tb.Source) -> pd.DataFrame:
    """Read a recording and measure its units. Raise `InputError` if no selective unit has a baseline."""
    return _read_units(source)[1]


def _read_units(source: tb.Source) -> Units:
    name, sessions = reader.read_sessions(source)
    observations, analysis = measure_sessions(name, sessions), measures.ANALYSES[name]
    if observations["baseline_hz"].isna().all():
        raise tb.InputError(
            f"{source.path} has no selective unit (p < {SELECTIVE_P}) that was observed from {analysis.baseline_s[0]} "
            f"to {analysis.response_s[1]} s around the onsets. Check the stimulus and onset columns."
        )
    return sessions, observations


def _create_designs(experiment: tb.Experiment, settings: Settings, recorded: pd.DataFrame | None) -> list[Design]:
    """Return the designs of the public data sets, or the design of `recorded`, clipped to the limits."""
    if not experiment.spiking:
        raise tb.InputError("The backend 'exact' has no cells to record from. Use a spiking backend.")
    if recorded is None:
        if settings.calibrate != "no":
            raise tb.InputError(f"calibrate={settings.calibrate} needs a recording. Provide one with --data.")
        names = list(STIMULUS_COUNTS) if settings.experiment == "all" else [settings.experiment]
        designs = [Design(n, STIMULUS_COUNTS[n], max(2, REPEATS_PER_TRIAL[n] * experiment.trials)) for n in names]
    else:
        name, (stimuli, repeats) = recorded["experiment"][0], recorded[["stimuli", "showings"]].median().round()
        repeats = np.clip(repeats, 2, REPEATS_PER_TRIAL[name] * MOST_TRIALS)
        designs = [Design(name, int(min(stimuli, MAX_STIMULUS_COUNTS[name])), int(repeats))]
    if "rate" in experiment.layers and designs[-1].experiment == "objects":
        raise tb.InputError("A rate circuit has no cells to model IT. Use another one, or --set experiment=screening.")
    return designs


def _update_circuit(experiment: tb.Experiment, **changes: Any) -> tb.Experiment:
    return replace(experiment, circuit=experiment.clocked_circuit.replace(**changes))


def _calibrate_settings(
    subject: Subject | None, experiment: tb.Experiment, settings: Settings, design: Design, recorded: pd.DataFrame
) -> tuple[tb.Experiment, Settings]:
    delay_name = "monkey_delay_ms" if design.experiment == "objects" else "delay_ms"

    def simulate_units(circuit: Any, delay_ms: float) -> pd.DataFrame:
        candidate = settings.model_copy(update={delay_name: delay_ms, "units": MAX_UNITS})
        return record_session(subject, replace(experiment, circuit=circuit), candidate, design)[2]

    circuit, delay_ms = calibrate_circuit(simulate_units, experiment.circuit, getattr(settings, delay_name), recorded)
    return replace(experiment, circuit=circuit), settings.model_copy(update={delay_name: delay_ms})


def _summarize_units(observations: pd.DataFrame) -> tuple[str, Mapping[str, Any]]:
    """Return the experiment's name, and its design, unit counts and quartiles of the selective units."""
    units = observations.drop_duplicates("subject")
    counts = {"units": len(units), "selective": (units["p"] < SELECTIVE_P).sum()}
    design = dict(units[["stimuli", "showings"]].median())
    return units["experiment"].iloc[0], design | counts | dict(compute_quartiles(select_cells(observations)))


def _count_by_domain(session: tb.Recording, observations: pd.DataFrame) -> dict[str, int]:
    """Count the selective units that belong to a picture index and to a category index."""
    is_picture = session.units["ensemble"][select_cells(observations).table.index].str.startswith("picture")
    return {"pictures": is_picture.sum(), "categories": (~is_picture).sum()}


STUDIES = (
    tb.Study("Reber et al. (2019), PLoS Biol. 17, e3000290", "neural/reber2019_concept_cells"),
    tb.Study("Faraut et al. (2018), Sci. Data 5, 180010", "neural/faraut2018_recognition"),
    tb.Study("Zhang et al. (2011), PNAS 108, 8850", "neural/zhang2011_it_objects"),
)
PARADIGM = tb.Paradigm(
    read_observations, measures.compute_curves, measures.MEASURES, STUDIES, cortical_measures=measures.CORTICAL_MEASURES
)
