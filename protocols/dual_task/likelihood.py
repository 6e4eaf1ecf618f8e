"""The joint likelihood of both choices and both response times (RTs) under the steps of `dual-task`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from snn_tb.protocols._shared import choice_timing, rt_densities, stopping_times
from snn_tb.protocols._shared.choice_timing import Parameters
from snn_tb.protocols.dual_task.task import WITHHOLDING_MS, Settings, get_switch_delay, simulate_trials

import snn_tb as tb

TIME_STEP_S, MAX_RT_S = 0.01, 8
"""RTs are rounded to a grid with this step. A longer RT than the maximum has only the minimum density."""


def compute_choice_probabilities(parameters: Parameters, response: str) -> np.ndarray:
    """Return the probabilities of a wrong and of a correct "first" or "second" `response`, by number of samples."""
    thresholds = choice_timing.create_thresholds(parameters, parameters[f"{response}_lead"])
    evidence, weights = rt_densities.get_evidence_nodes(parameters[f"{response}_evidence"], parameters["evidence_sd"])
    logits = choice_timing.clip_evidence(evidence)
    table = stopping_times.compute_walk_endings(thresholds, lambda leads: logits.repeat(len(leads), axis=0))
    return np.tensordot(weights, table, 1)


def prepare_likelihood(observations: pd.DataFrame) -> Callable[[Parameters], np.ndarray]:
    """Return the function that computes each trial's log-likelihood, after `rt_densities.align_subjects`.

    A trial that lacks an RT contributes only its accuracies.
    """
    times_s = rt_densities.align_subjects(observations, ["asynchrony_ms"], ["first_rt_s", "rt_s"])
    soas_ms, soa_indices = np.unique(observations["asynchrony_ms"], return_inverse=True)
    # The time between the two responses.
    times_s["rt_s"] += observations["asynchrony_ms"] / 1000 - times_s["first_rt_s"]
    responses = observations[["first_correct", "second_correct"]]
    is_complete = (times_s.notna().all(axis=1) & responses.notna().all(axis=1)).to_numpy()
    is_in_range = is_complete & ((times_s >= 0) & (times_s <= MAX_RT_S)).all(axis=1).to_numpy()
    time_indices = np.rint(times_s[is_in_range].to_numpy().T / TIME_STEP_S).astype(int)
    grid_s = np.arange(time_indices.max(initial=1) + 1) * TIME_STEP_S
    accuracy_codes = responses.fillna(2).to_numpy(int).T
    first_cells, second_cells = accuracy_codes[:, is_in_range] * len(grid_s) + time_indices
    groups = [np.flatnonzero(soa_indices[is_in_range] == index) for index in range(len(soas_ms))]

    def compute_log_likelihood(parameters: Parameters) -> np.ndarray:
        first, second = compute_cycle_probabilities(parameters)
        accuracies = [rt_densities.add_lapses_to_accuracy(cycles, parameters["lapse"]) for cycles in (first, second)]
        marginals = [np.r_[values, 1][codes] for values, codes in zip(accuracies, accuracy_codes, strict=True)]
        likelihood, densities = np.where(is_complete, 0, marginals[0] * marginals[1]), np.zeros(len(first_cells))
        for rows, factors in zip(groups, iter_factors(parameters, first, second, soas_ms, grid_s), strict=True):
            densities[rows] = np.einsum("tk,tk->t", factors[0][first_cells[rows]], factors[1][second_cells[rows]])
        likelihood[is_in_range] = densities
        return np.log(likelihood + rt_densities.MIN_DENSITY)

    return compute_log_likelihood


def compute_cycle_probabilities(parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each task, the probabilities of its accuracy by number of cycles, including the task's retrieval."""
    retrieval, max_cycles = parameters["retrieval"], choice_timing.count_timeout_cycles(parameters["cycle_ms"])
    retrieval_cycles = np.r_[0, retrieval * (1 - retrieval) ** np.arange(max_cycles)]
    first = [np.convolve(row, retrieval_cycles) for row in compute_choice_probabilities(parameters, "first")]
    return np.array(first), np.pad(compute_choice_probabilities(parameters, "second"), ((0, 0), (1, 0)))


def iter_factors(
    parameters: Parameters, first: np.ndarray, second: np.ndarray, soas_ms: np.ndarray, grid_s: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each SOA, the joint density of the first RT and of the time between the responses, as two factors.

    The rows of each factor are an accuracy and a time of `grid_s`. The columns are the cases over which their product
    is summed: each number of cycles after which the network is idle until the digit arrives, and lastly no idle time.
    """
    cycle_ms, lapse, withholding = parameters["cycle_ms"], parameters["lapse"], parameters["withholding"]
    first = first[:, : int(max(1000 * grid_s[-1], soas_ms[-1] + WITHHOLDING_MS) / cycle_ms) + 2]
    ends_s = np.arange(first.shape[1]) * cycle_ms / 1000

    def compute_first_density(end_s: np.ndarray) -> np.ndarray:
        """Return the density of a response after `end_s` of processing, if it is no lapse."""
        return rt_densities.compute_delay_density(
            grid_s - end_s[:, None], *choice_timing.get_non_decision_time(parameters)
        )

    first_density = (1 - lapse) * first[..., None] * compute_first_density(ends_s)
    first_density[:, 2] += rt_densities.add_lapses(0, grid_s, lapse)
    second_density = rt_densities.compute_rt_density(second, grid_s, cycle_ms, *get_switch_delay(parameters))
    second_density = rt_densities.add_lapses(second_density, grid_s, lapse)
    for soa_s in soas_ms / 1000:
        idle_count = np.count_nonzero(ends_s < soa_s)
        idle_s = np.r_[soa_s - ends_s[:idle_count], 0]
        release_s = soa_s + WITHHOLDING_MS / 1000
        withheld_shares = withholding * (ends_s < release_s)
        withheld = (1 - lapse) * (first @ withheld_shares)[:, None] * compute_first_density(np.array([release_s]))
        prompt = first_density * (1 - withheld_shares[:, None])
        busy = prompt[:, idle_count:].sum(axis=1) + withheld
        first_factor = np.concatenate([prompt[:, :idle_count], busy[:, None]], axis=1)
        second_factor = [np.interp(grid_s[:, None] - idle_s, grid_s, row, left=0) for row in second_density]
        yield first_factor.swapaxes(1, 2).reshape(-1, len(idle_s)), np.concatenate(second_factor)


LIKELIHOOD = tb.Likelihood(
    "Tensor Brain",
    prepare_likelihood,
    partial(choice_timing.simulate_exact_model, simulate_trials, Settings),
    {
        "retrieval": (0.1, 0.8),
        "first_evidence": (0.2, 4.0),
        "second_evidence": (0.2, 4.0),
        "first_lead": (2.0, 12.0),
        "switch_ms": (20.0, 400.0),
        "withholding": (0.0, 1.0),
        **choice_timing.BOUNDS,
    },
)
