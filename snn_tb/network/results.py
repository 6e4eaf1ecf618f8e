"""Joins what an interpreter returns into a `Run`."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from snn_tb._utils import resources
from snn_tb.backends.job import ChunkResult, Events, EventValues, Trace
from snn_tb.backends.network_spec import Address
from snn_tb.data.run import Outcome, Run
from snn_tb.data.spikes import Spikes, compress_spikes
from snn_tb.network.circuits import AnyCircuit
from snn_tb.network.family import CircuitFamily, Cycles
from snn_tb.network.monitors import BYTES_PER_SPIKE, MonitorLabel
from snn_tb.theory import equations
from snn_tb.theory.exact import SKIPPED, Histories
from snn_tb.theory.program import NONE, Action, Program
from snn_tb.theory.steps import Repeat
from snn_tb.theory.weight_changes import split_fields

type Labels = dict[str | Address, MonitorLabel]


def create_exact_run(
    program: Program, circuit: AnyCircuit, histories: Histories, parameters: dict[str, Any], timing: dict[str, float]
) -> Run:
    """Return a run without spikes, in which each cycle has the nominal length of `circuit`."""
    visited = histories.labels != SKIPPED
    stop = program.compute_stop_steps(np.arange(program.trials), visited, circuit.cycle_ms, circuit.dt_ms)[visited]
    trial, row = np.nonzero(visited)
    cycle, label = (np.cumsum(visited, axis=1) - 1)[visited], histories.labels[visited]
    outcome, first_step = np.full(len(row), Outcome.WINNER), np.full(len(row), np.nan)
    cycles = Cycles(trial, cycle, row, label, outcome, first_step, np.roll(stop, 1) * (cycle > 0), stop)
    history = _create_history(program, cycles, circuit.dt_ms / 1000)
    readouts = histories.readouts[visited[:, program.find_rows(Action.READ)]]
    gamma, activities = np.hsplit(readouts, [program.model.n_ensembles])
    learned = {}
    if program.has_action(Action.STORE):
        upward = equations.compute_recognition_weights(equations.compute_gamma(histories.engrams))[0]
        learned = {"embeddings": histories.engrams, "upward": upward}
    if program.has_action(Action.ASSOCIATE):
        learned["memories"] = program.model.wiring.weights + histories.learned
    learned |= split_fields(program, histories.changes).to_learned()
    trials, states = _create_trial_table(program, history), (histories.final_q, gamma, activities)
    return Run(program.initial_model, program.steps, parameters, trials, history, *states, timing, learned=learned)


class Collector:
    """Decodes each chunk's cycles as it finishes, and joins the chunks at the end."""

    def __init__(
        self, family: CircuitFamily, progress: Callable[[int], None], get_labels: Callable[[], Labels]
    ) -> None:
        self.get_labels = get_labels
        self.family, self.program, self.progress = family, family.program, progress
        self.chunks: dict[int, tuple[ChunkResult, Cycles]] = {}
        self.totals, self.totals_lock = np.zeros(2), threading.Lock()
        self.available_bytes = resources.get_available_memory()

    def add_chunk(self, chunk: ChunkResult) -> None:
        """Take a chunk, from any thread."""
        cycles, first_trial = self.family.decode_cycles(chunk), chunk.trials[0]
        end_step = cycles.find_end_steps()
        chunk.events = {name: _trim_events(events, first_trial, end_step) for name, events in chunk.events.items()}
        for key, label in self.get_labels().items():
            if isinstance(key, str) and key in chunk.events and label.cells is not None:
                chunk.events[key] = _select_cells(chunk.events[key], label.cells)
        self.chunks[first_trial] = chunk, cycles
        if self.program.can_end_early:
            self._require_memory(chunk)
        self.progress(len(chunk.trials))

    def _require_memory(self, chunk: ChunkResult) -> None:
        """Stop a run whose trials so far have lasted too long for all of them to fit."""
        with self.totals_lock:
            self.totals += len(chunk.trials), len(chunk.events["index_spikes"].step)
            (trial_count, spike_count), total = self.totals.tolist(), self.program.trials
        needs = {f"the index spikes of {total:,} trials": spike_count / trial_count * total * BYTES_PER_SPIKE}
        resources.require_memory(needs, "Run fewer trials.", self.available_bytes)

    def create_run(self, parameters: dict[str, Any], timing: dict[str, float]) -> Run:
        """Return the finished run, with the recordings that have labels."""
        program, family, dt_s = self.program, self.family, self.family.circuit.dt_ms / 1000
        chunks, parts = zip(*(self.chunks.pop(first) for first in sorted(self.chunks)), strict=True)
        cycles = Cycles(*map(np.concatenate, zip(*parts, strict=True)))
        history = _create_history(program, cycles, dt_s)
        trials = _create_trial_table(program, history)
        if rows := _find_last_repeat(program):
            response_s = dt_s * np.concatenate([family.decode_response_steps(chunk, rows[-1] + 1) for chunk in chunks])
            trials["response_time_s"] = np.where(np.isnan(response_s), trials["response_time_s"], response_s)
        final_q, gamma, activities, learned = family.decode_states(chunks, cycles)
        layers, traces = {}, {}
        for key, (name, size, cells) in self.get_labels().items():
            if isinstance(key, str):
                events = [chunk.events.pop(key) for chunk in chunks if key in chunk.events]
                names = family.get_ensemble_names(name) if cells is None else [f"cell {cell}" for cell in cells]
                watched = np.concatenate([part.recorded_trials for part in events])
                layers[name] = Spikes([part[:3] for part in events], dt_s, tuple(names), size // len(names), watched)
            elif values := [chunk.event_values.pop(key) for chunk in chunks if key in chunk.event_values]:
                traces[name] = _join_event_values(values, cycles.find_end_steps(), dt_s).rename(name)
            else:
                pieces = [chunk.traces.pop(key) for chunk in chunks if key in chunk.traces]
                trace = _join_traces(pieces, cycles.find_end_steps(), dt_s).rename(name)
                traces[name] = trace if cells is None else trace.assign_coords(unit=cells)
        states = final_q, gamma, activities
        return Run(
            program.initial_model, program.steps, parameters, trials, history, *states, timing, layers, traces, learned
        )


def _find_last_repeat(program: Program) -> list[int]:
    """Return the rows of the last `Repeat`, if there is one."""
    position = max((number for number, step in enumerate(program.steps) if isinstance(step, Repeat)), default=None)
    return [number for number, row in enumerate(program.rows) if row.step == position]


def _create_history(program: Program, cycles: Cycles, dt_s: float) -> pd.DataFrame:
    has_winner = np.array([row.action.has_winner for row in program.rows])[cycles.row]
    is_failure = np.isin(cycles.outcome, [Outcome.UNSETTLED, Outcome.TIMEOUT])
    index, outcome = np.where(has_winner, cycles.label, NONE), np.where(has_winner | is_failure, cycles.outcome, NONE)
    columns = {"trial": cycles.trial, "cycle": cycles.cycle, "row": cycles.row, "index": index, "outcome": outcome}
    return pd.DataFrame(columns, dtype=np.int64).assign(
        time_s=np.where(index == NONE, np.nan, cycles.first_spike_step * dt_s),
        start_s=cycles.start_step * dt_s,
        stop_s=cycles.stop_step * dt_s,
    )


def _create_trial_table(program: Program, history: pd.DataFrame) -> pd.DataFrame:
    counts = np.bincount(history["trial"])
    table = pd.DataFrame({"trial": np.arange(len(counts)), "cycles": counts})
    if rows := _find_last_repeat(program):
        last = history[history["row"].isin(rows)].drop_duplicates("trial", keep="last").set_index("trial")
        table["response_time_s"] = last["stop_s"].where(last["outcome"] != Outcome.TIMEOUT)
    return table


def _trim_events(events: Events, first_trial: int, end_step: np.ndarray) -> Events:
    """Return compact events, less those of trials that had finished while the others of their chunk went on."""
    columns = events[:3]
    if end_step.min() <= events.step.max(initial=0):
        is_in_time = events.step < end_step[events.trial - first_trial]
        columns = events.trial[is_in_time], events.unit[is_in_time], events.step[is_in_time]
    return Events(*compress_spikes(columns), events.recorded_trials)


def _select_cells(events: Events, cells: np.ndarray) -> Events:
    """Return the events of the sorted `cells`, which are renumbered from 0."""
    is_selected = np.isin(events.unit, cells)
    columns = events.trial[is_selected], np.searchsorted(cells, events.unit[is_selected]), events.step[is_selected]
    return Events(*compress_spikes(columns), events.recorded_trials)


def _join_event_values(parts: list[EventValues], end_step: np.ndarray, dt_s: float) -> xr.DataArray:
    """Return the values at the events before the end of each trial, sorted by trial, time and unit."""
    trial, unit, step, values = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((unit, step, trial))
    order = order[(step < end_step[trial])[order]]
    coordinates = {"trial": trial[order], "time_s": step[order] * dt_s, "unit": unit[order]}
    return xr.DataArray(values[order], {name: ("event", column) for name, column in coordinates.items()}, ["event"])


def _join_traces(parts: list[Trace], end_step: np.ndarray, dt_s: float) -> xr.DataArray:
    trials = np.concatenate([part.trials for part in parts])
    steps = np.arange(0, end_step[trials].max(), parts[0].period_steps)
    dtype = np.result_type(parts[0].values.dtype, np.float32)
    values, start = np.full((len(trials), len(steps), len(parts[0].units)), np.nan, dtype), 0
    for part in parts:
        samples = part.values[:, : len(steps)]
        values[start : start + len(samples), : samples.shape[1]] = samples
        start += len(samples)
    values[steps >= end_step[trials, None]] = np.nan
    return xr.DataArray(values, {"trial": trials, "time_s": steps * dt_s, "unit": parts[0].units})
