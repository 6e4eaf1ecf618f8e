"""The timing model that `decision`, `dual-task` and `task-switching` share, as settings and as per-trial inputs.

All of it is our addition to Algorithm 3.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._shared.choice_tasks import DEADLINE_CYCLES
from snn_tb.protocols._shared.stopping_times import MAX_DEVIATION, Thresholds

import snn_tb as tb

type Parameters = Mapping[str, Any]

TIMEOUT_MS = 5000
"""A `Repeat` may last this long, or `DEADLINE_CYCLES` if that is longer."""
LAPSE_RANGE_MS = 2000
"""The duration of a lapse is uniform from 0 to this."""
MAX_EVIDENCE = 7.9
"""An input can give a logit difference of less than the weight of 8."""

MIN_STANDARD_CYCLE_MS = 110
SHORT_CYCLE_CIRCUIT = {
    "read_ms": 5,
    "normalise_ms": 10,
    "write_ms": 10,
    "normaliser_tau_ms": 0.8,
    "index_tau_ms": 2,
    "latency_ms": 0.5,
    "ramp_start": 0.3,
    "inhibition": 3,
}
"""The circuit settings for a cycle below `MIN_STANDARD_CYCLE_MS`, where the default phases leave too short a race."""

OUTSIDE_NETWORK = (
    "Each trial's non-decision time, threshold, evidence and lapse are drawn before the run, and are inputs to it. "
    "RTs are measured in the run. Weights are set by hand."
)
CORTICAL_DEFAULTS = {"non_decision_cv": 0, "collapse_hz": 0, "lead_sd": 0, "lapse": 0}
"""The cortical circuit's cycles vary by themselves, and its thresholds cannot collapse."""
BOUNDS = {"non_decision_ms": (50.0, 800.0), "non_decision_cv": (0.05, 0.7)}
LAPSE_BOUNDS = {"lapse": (0.0, 0.1)}

Threshold = Annotated[float, Field(ge=1, le=30)]
NonDecisionMean = Annotated[
    float, Field(ge=0, le=10_000, description="Mean of the gamma-distributed non-decision time")
]
NonDecisionVariation = Annotated[float, Field(ge=0, le=1, description="SD of the non-decision time, over its mean")]


class TimingSettings(tb.Settings):
    """The settings that the three choice tasks share."""

    cycle_ms: float = Field(50, ge=50, le=1000, description="Cycle duration; the circuit's phases are adjusted to it")
    non_decision_ms: NonDecisionMean = 171
    non_decision_cv: NonDecisionVariation = 0.42
    collapse_hz: float = Field(3.2, ge=0, le=100, description="Rate at which a threshold decays exponentially, to 1")
    lead_sd: float = Field(0.8, ge=0, le=3, description="SD of a threshold across trials, in samples")
    evidence_sd: float = Field(0, ge=0, le=3, description="SD of the stimulus's logit difference across trials")
    lapse: float = Field(0.001, ge=0, le=1, description="Probability of a guess at a uniform time from 0 to 2 s")


def configure_cycle(experiment: tb.Experiment, settings: TimingSettings) -> tb.Experiment:
    """Return `experiment` with the cycle of `settings`. Circuit settings that differ from their defaults are kept."""
    if experiment.is_cortical and "cycle_ms" not in settings.model_fields_set:
        return experiment
    if not experiment.is_cortical and settings.cycle_ms < MIN_STANDARD_CYCLE_MS:
        circuit, fields = experiment.clocked_circuit, tb.Circuit.model_fields
        changes = {
            key: value for key, value in SHORT_CYCLE_CIRCUIT.items() if getattr(circuit, key) == fields[key].default
        }
        if circuit.dt_ms > SHORT_CYCLE_CIRCUIT["latency_ms"]:
            changes.pop("latency_ms", None)
        experiment = replace(experiment, circuit=circuit.replace(**changes))
        if (fixed_ms := experiment.circuit.cycle_ms - circuit.race_ms) >= settings.cycle_ms:
            raise tb.InputError(
                f"read_ms, normalise_ms and write_ms take {fixed_ms:g} ms, which leaves no race in cycle_ms = "
                f"{settings.cycle_ms:g}. Shorten them, or raise cycle_ms."
            )
    return experiment.with_cycle(settings.cycle_ms)


def count_timeout_cycles(cycle_ms: float) -> int:
    """Return the number of cycles after which a `Repeat` ends without a response."""
    return max(DEADLINE_CYCLES, math.ceil(TIMEOUT_MS / cycle_ms))


def create_thresholds(parameters: Parameters, lead: float, rule: str = "lead") -> Thresholds:
    """Return the stopping rule that starts at `lead`."""
    decay = parameters["collapse_hz"] * parameters["cycle_ms"] / 1000
    max_samples = count_timeout_cycles(parameters["cycle_ms"])
    if rule == "count":  # Without races that fail, one of two labels reaches a count of m within 2m − 1 samples.
        max_samples = 2 * int(lead + MAX_DEVIATION * parameters["lead_sd"] + 0.5) + 1
    return Thresholds(lead, decay, parameters["lead_sd"], max_samples, rule)


def get_non_decision_time(parameters: Parameters) -> tuple[float, float]:
    """Return the mean in ms and the coefficient of variation of the non-decision time."""
    return parameters["non_decision_ms"], parameters["non_decision_cv"]


def draw_delays(generator: np.random.Generator, mean: float, cv: float, size: int) -> np.ndarray:
    """Draw from the gamma distribution with this `mean` and coefficient of variation."""
    return generator.gamma(cv**-2, mean * cv**2, size) if cv > 1e-6 else np.full(size, float(mean))


class TrialInputs:
    """The random inputs of one response in each of `trial_count` trials.

    In a lapse there is no evidence, the first sample is the response, and the non-decision time is uniform.
    """

    def __init__(self, settings: TimingSettings, generator: np.random.Generator, trial_count: int) -> None:
        self.settings, self.generator, self.trial_count = settings, generator, trial_count
        self.is_lapse = generator.random(trial_count) < settings.lapse

    def draw_evidence(self, mean: float | np.ndarray) -> np.ndarray:
        """Draw each trial's logit difference in favour of the correct response."""
        return ~self.is_lapse * self.generator.normal(mean, self.settings.evidence_sd, self.trial_count)

    def draw_delays_ms(self, mean_ms: float, cv: float, lapse_cycles: int) -> np.ndarray:
        """Draw the durations of a `Wait`. That of a lapse is shortened by the `lapse_cycles` that the lapse takes."""
        lapses_ms = self.generator.uniform(0, LAPSE_RANGE_MS, self.trial_count) - lapse_cycles * self.settings.cycle_ms
        delays_ms = draw_delays(self.generator, mean_ms, cv, self.trial_count)
        return np.where(self.is_lapse, lapses_ms.clip(0), delays_ms)

    def draw_repeat(self, sample: tb.Sample, thresholds: Thresholds) -> tb.Repeat:
        """Build the `Repeat` of `sample`, with each trial's own draw of `thresholds`."""
        values = thresholds.compute_integers(self.generator.random(self.trial_count))
        values[self.is_lapse] = 1
        return build_repeat(sample, thresholds, values)


def build_repeat(sample: tb.Sample, thresholds: Thresholds, values: np.ndarray) -> tb.Repeat:
    """Build the `Repeat` whose threshold has these non-increasing `values`, with a row per trial."""
    until, drops = values[:, 0], range(1, int((values[:, 0] - values[:, -1]).max()) + 1)
    collapse = np.transpose([(values > (until - drop)[:, None]).sum(axis=1) for drop in drops]) if drops else None
    return tb.Repeat([sample], until.astype(int), thresholds.max_samples, thresholds.rule, collapse)


def create_generator(experiment: tb.Experiment) -> np.random.Generator:
    """Return the generator of the per-trial inputs, which is independent of the simulation's own noise."""
    return np.random.default_rng([experiment.seed, 1 << 20])


def clip_evidence(evidence: np.ndarray) -> np.ndarray:
    """Limit logit differences to those that an input can produce."""
    return evidence.clip(-MAX_EVIDENCE, MAX_EVIDENCE)


def simulate_exact_model[S: TimingSettings](
    simulate_trials: Callable[[tb.Experiment, S, pd.DataFrame], tuple[tb.Run, pd.DataFrame]],
    settings_type: type[S],
    parameters: Parameters,
    design: pd.DataFrame,
    generator: np.random.Generator,
) -> pd.DataFrame:
    """Implement `Likelihood.simulate` by running a protocol's steps on the exact model."""
    experiment = tb.Experiment(1, int(generator.integers(2**31)), "exact", tb.Circuit())
    return simulate_trials(experiment, settings_type(**parameters), design)[1]
