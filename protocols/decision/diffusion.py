"""The rival of `decision`: a drift-diffusion model whose bounds collapse exponentially, solved by PyDDM.

It has the same non-decision distribution and lapses as the protocol's own model.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from snn_tb.protocols._shared import choice_timing, rt_densities
from snn_tb.protocols._shared.choice_timing import Parameters
from snn_tb.protocols.decision.likelihood import draw_trials, index_trials

import snn_tb as tb

TIME_STEP_S, POSITION_STEP = 0.01, 0.01
"""The solver's grid. Positions are in units of the initial bound, so the grid does not depend on the parameters."""
MAX_DURATION_S, MIN_BOUND = 10, 0.05
"""The solver stops at this time, or when the bound has fallen to this fraction and all trials have ended."""


def solve_diffusion(parameters: Parameters, strengths: np.ndarray, duration_s: float) -> np.ndarray:
    """Return the probabilities of reaching the lower and the upper bound, of shape (strengths, 2, time steps)."""
    bound, collapse_hz = parameters["bound"], parameters["collapse_hz"]
    end_s = np.log(1 / MIN_BOUND) / collapse_hz if collapse_hz else np.inf
    duration_s = float(np.ceil(4 * min(duration_s, end_s, MAX_DURATION_S)) / 4)
    drifts = parameters["gain"] * strengths / bound
    return np.array([_solve_condition(drift, 1 / bound, collapse_hz, duration_s) for drift in drifts.tolist()])


@lru_cache(maxsize=256)
def _solve_condition(drift: float, noise: float, collapse_hz: float, duration_s: float) -> np.ndarray:
    pyddm = tb.import_optional_dependency("pyddm", "ddm")
    model = pyddm.Model(
        drift=pyddm.DriftConstant(drift=drift),
        noise=pyddm.NoiseConstant(noise=noise),
        bound=pyddm.BoundCollapsingExponential(B=1, tau=collapse_hz) if collapse_hz else pyddm.BoundConstant(B=1),
        dx=POSITION_STEP,
        dt=TIME_STEP_S,
        T_dur=duration_s,
    )
    solution = model.solve_numerical_implicit()
    return np.array([solution.pdf("error"), solution.pdf("correct")]) * TIME_STEP_S


def prepare_likelihood(observations: pd.DataFrame) -> Callable[[Parameters], np.ndarray]:
    """Return the function that computes each trial's log-likelihood."""
    tb.import_optional_dependency("pyddm", "ddm")
    trials = index_trials(observations)
    grid_s = np.arange(0, min(trials.times_s[-1], MAX_DURATION_S) + 2 * TIME_STEP_S, TIME_STEP_S)

    def compute_log_likelihood(parameters: Parameters) -> np.ndarray:
        probabilities = solve_diffusion(parameters, trials.conditions, grid_s[-1])
        delays = rt_densities.compute_delay_density(grid_s, *choice_timing.get_non_decision_time(parameters))

        def add_delays(row: np.ndarray) -> np.ndarray:
            return np.interp(trials.times_s, grid_s, np.convolve(row, delays)[: len(grid_s)], right=0)

        density = np.array([[*map(add_delays, rows)] for rows in probabilities])
        return trials.score_densities(density, probabilities, parameters["lapse"])

    return compute_log_likelihood


def simulate_trials(parameters: Parameters, design: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Draw a choice and an RT for each row of `design`."""
    compute_probabilities = partial(solve_diffusion, parameters, duration_s=MAX_DURATION_S)
    return draw_trials(compute_probabilities, 1000 * TIME_STEP_S, parameters, design, generator)


LIKELIHOOD = tb.Likelihood(
    "Diffusion model",
    prepare_likelihood,
    simulate_trials,
    {
        "gain": (-20.0, 40.0),
        "bound": (0.3, 4.0),
        "collapse_hz": (0.0, 4.0),
        **choice_timing.BOUNDS,
        **choice_timing.LAPSE_BOUNDS,
    },
    {"gain": 10, "bound": 1.2, "collapse_hz": 1, "non_decision_ms": 350, "non_decision_cv": 0.25, "lapse": 0.01},
)
