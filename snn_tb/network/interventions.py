"""Adds interventions to a built network. Each is one unit per trial, whose output enters the code of its target.

Amplitudes, times, trial masks and the choice of cells are the values of arrays, so that new values compile nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import brian2
import numpy as np

from snn_tb.backends import noise
from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.network.family import CircuitFamily
from snn_tb.network.sites import Site, Targets, normalize_target
from snn_tb.theory.interventions import CellIntervention, Intervention, Stimulate, round_to_steps
from snn_tb.theory.program import select_trials

type TrialSelector = Callable[[np.ndarray], np.ndarray]
"""A function that returns whether an intervention applies to each of the given trial numbers."""

SOURCE = """
level : 1
strength : 1 (constant)
start_step : integer (constant)
stop_step : integer (constant)
period_steps : 1 (constant)
pulse_steps : 1 (constant)
"""

# Half a step is added, so that each pulse starts in the time step that is nearest to its exact time.
UPDATE_LEVEL = """
now = timestep(t, dt)
elapsed = now - start_step + 0.5
offset = elapsed - floor(elapsed/period_steps)*period_steps
level = strength*int(now >= start_step and now < stop_step and offset < pulse_steps)
"""
APPLY_WAVEFORM = "level *= waveform(0*second, int(clip(offset/pulse_steps*sample_count, 0, sample_count - 1)))"

MIN_WAVEFORM_LENGTH = 1024
"""Waveforms are padded to a power of two of at least this length, so that they share compiled code."""
FIRST_ORDER = -1000
"""The levels are updated before all other code of a time step."""


def add_interventions(
    spec: NetworkSpec, family: CircuitFamily, interventions: Sequence[Intervention], seed: int
) -> list[TrialSelector]:
    """Add `interventions` to `spec`, and return the trials of each. Raise `InputError` for a bad target or window."""
    if not interventions:
        return []
    targets, selectors = family.find_targets(spec), list[TrialSelector]()
    for number, intervention in enumerate(interventions):
        sites, timing = _find_sites(targets, intervention), _compute_timing(intervention, family.circuit.dt_ms)
        is_inside = _validate_window(intervention, timing, targets, family.circuit.dt_ms)
        selectors.append(partial(_select_trials, intervention, is_inside & bool(sites), seed))
        source = _add_source(spec, f"intervention_{number}", intervention, timing, selectors[-1])
        for site_number, site in enumerate(sites):
            site.insert(site.group, _add_term(spec, source, site, f"{source.name}_site_{site_number}"))
    return selectors


def _find_sites(targets: Targets, intervention: Intervention) -> list[Site]:
    acts_on_cells, name = isinstance(intervention, CellIntervention), normalize_target(intervention)
    valid_names = targets.list_cell_targets() if acts_on_cells else targets.list_synapse_targets()
    if name not in valid_names:
        if not intervention.required:
            return []
        kind = "index label or population" if acts_on_cells else "projection or receptor class"
        raise make_unknown_name_error(f"target of {type(intervention).__name__} ({kind})", name, valid_names)
    if isinstance(intervention, CellIntervention):
        return targets.find_cell_sites(intervention)
    return targets.find_synapse_sites(name)


def _compute_timing(intervention: Intervention, dt_ms: float) -> dict[str, Any]:
    """Return the variables of `SOURCE` that count time steps. Without pulses, the window is one pulse."""
    start, stop = intervention.compute_window_steps(dt_ms)
    period = pulse = stop - start
    if isinstance(intervention, Stimulate) and intervention.frequency_hz:
        period = np.float64(1000 / intervention.frequency_hz / dt_ms)
        pulse = period if intervention.pulse_ms is None else round_to_steps(intervention.pulse_ms, dt_ms)
    if np.any(stop <= start) or np.any(pulse < 1) or np.any(period < 1):
        raise InputError(
            f"The window or pulse of {intervention.title} is shorter than the time step of {dt_ms:g} ms. Lengthen it."
        )
    return {"start_step": start, "stop_step": stop, "period_steps": period, "pulse_steps": pulse}


def _validate_window(intervention: Intervention, timing: dict[str, Any], targets: Targets, dt_ms: float) -> Any:
    """Return whether the window starts within the longest trial. Raise `InputError` if a required one is outside."""
    step_count = targets.max_step_count
    is_outside = {"start_ms": timing["start_step"] >= step_count}
    if intervention.stop_ms is not None and not targets.is_self_paced:
        is_outside["stop_ms"] = timing["stop_step"] > step_count
    for name, mask in is_outside.items():
        if intervention.required and mask.any():
            raise InputError(
                f"{name} = {np.max(getattr(intervention, name)):g} of {intervention.title} is outside the trial, which "
                f"lasts at most {step_count * dt_ms:g} ms. Move the window, or omit stop_ms to reach the end."
            )
    return ~is_outside["start_ms"]


def _select_trials(intervention: Intervention, is_applicable: Any, seed: int, trials: np.ndarray) -> np.ndarray:
    if trial_slice := intervention.get_trial_slice():
        mask = np.zeros(trials.max() + 1, bool)
        mask[trial_slice] = True
        selected = mask[trials]
    elif isinstance(intervention.trials, float):
        selected = noise.draw_before_start(seed, trials, 1, "interventions")[:, 0] < intervention.trials
    else:
        selected = np.ones(len(trials), bool) if intervention.trials is None else intervention.trials[trials]
    return selected & select_trials(is_applicable, trials)


def _add_source(
    spec: NetworkSpec, name: str, intervention: Intervention, timing: dict[str, Any], select: TrialSelector
) -> brian2.NeuronGroup:
    """Add the unit whose `level` is the intervention's strength while it is on, and otherwise 0."""
    code, namespace = UPDATE_LEVEL, {}
    if isinstance(intervention, Stimulate) and intervention.waveform is not None:
        count = len(intervention.waveform)
        samples = np.resize(intervention.waveform, (1, max(MIN_WAVEFORM_LENGTH, 1 << (count - 1).bit_length())))
        table = brian2.TimedArray(samples, dt=spec.dt, name=f"{name}_waveform")
        namespace = {f"{name}_waveform": table, f"{name}_sample_count": float(count)}
        code += APPLY_WAVEFORM.replace("waveform", table.name).replace("sample_count", f"{name}_sample_count")
    source = spec.add_group(name, 1, SOURCE, namespace=namespace)
    source.run_regularly(code, when="before_start", order=FIRST_ORDER, name=f"{name}_update")
    spec.fill_per_trial(
        source, "strength", lambda trials: select(trials) * select_trials(intervention.strength, trials)
    )
    for variable, values in timing.items():
        spec.fill_per_trial(source, variable, partial(select_trials, values))
    return source


def _add_term(spec: NetworkSpec, source: brian2.NeuronGroup, site: Site, name: str) -> str:
    """Give the group of `site` the variables of its term, whose names start with `name`, and return the term."""
    group, term = site.group, f"{name}_level"
    if isinstance(group, brian2.Synapses):
        # Brian2 cannot follow a link from a synapse through its source, so the source units hold a copy.
        _link_level(spec, source, group.source, f"{name}_link")
        group.source.variables.add_array(term, size=len(group.source))
        schedule = {"when": "before_start", "order": FIRST_ORDER + 1, "name": f"{name}_copy"}
        group.source.run_regularly(f"{term} = {name}_link", **schedule)
        group.variables.add_reference(term, group.source, term, index="_presynaptic_idx")
    else:
        _link_level(spec, source, group, term)
    if site.weights is None:
        return term
    weights = np.tile(site.weights.astype(float), spec.layout.copies)
    group.variables.add_array(f"{name}_weight", size=len(weights), constant=True, values=weights)
    return f"{name}_weight*{term}"


def _link_level(spec: NetworkSpec, source: brian2.NeuronGroup, group: brian2.NeuronGroup, name: str) -> None:
    copy_numbers = np.arange(len(group)) // spec.count_units(group)
    options = {"dtype": np.int32, "constant": True, "read_only": True}
    group.variables.add_array(f"_{name}_index", size=len(group), values=copy_numbers, **options)
    group.variables.add_reference(name, source, "level", index=f"_{name}_index")
