"""Calibration of the followers' rates and the sensory delay to recorded units. Tuning and PSTH shape are not used."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from snn_tb.protocols.concept_cells.measures import SELECTIVE_P, compute_quartiles, select_cells

import snn_tb as tb

ITERATION_COUNT, MIN_SELECTIVE_UNITS, MAX_DELAY_MS = 3, 8, 500
NORMAL_IQR = 1.349

type UnitSimulator = Callable[[Any, float], pd.DataFrame]
"""Returns the model's observations for a circuit and a sensory delay in ms."""


def split_units(recorded: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split the units into two random halves, stratified by selectivity."""
    units = recorded.drop_duplicates("subject").sample(frac=1, random_state=np.random.default_rng(seed))
    is_selective = units["p"] < SELECTIVE_P
    if (count := is_selective.sum()) < MIN_SELECTIVE_UNITS:
        raise tb.InputError(f"calibrate=half needs {MIN_SELECTIVE_UNITS} selective units, not {count}. Set it to all.")
    is_first = recorded["subject"].isin(units["subject"][units.groupby(is_selective).cumcount() % 2 == 0])
    return recorded[is_first], recorded[~is_first]


def calibrate_circuit(
    simulate_units: UnitSimulator, circuit: Any, delay_ms: float, recorded: pd.DataFrame
) -> tuple[Any, float]:
    """Return the circuit and delay whose median baseline, peak rate and latency approximate those of `recorded`.

    Each iteration simulates the network and corrects each parameter by the error in its median. The medians differ from
    the parameters, because the selectivity test favours cells with a low baseline. Without followers, only the delay
    is fitted.
    """
    target = compute_quartiles(select_cells(recorded))
    has_followers = isinstance(circuit, tb.Circuit) and recorded["experiment"].iloc[0] != "objects"
    if has_followers:
        low, high = target["baseline_hz"][[25, 75]].clip(lower=0.01)
        circuit = circuit.replace(follower_spread=min(np.log(high / low) / NORMAL_IQR, 2))
    for _ in range(ITERATION_COUNT if has_followers else 1):
        medians = compute_quartiles(select_cells(simulate_units(circuit, delay_ms))).loc[50]
        if not (medians > 0).all():
            raise tb.InputError("No selective model cell has a baseline. Raise follower_baseline_hz or follower_gain.")
        delay_ms = float(np.clip(delay_ms + target["latency_ms"][50] - medians["latency_ms"], 0, MAX_DELAY_MS))
        if has_followers:
            circuit = _rescale_followers(circuit, medians, target.loc[50])
    return circuit, delay_ms


def _rescale_followers(circuit: tb.Circuit, actual: pd.Series, target: pd.Series) -> tb.Circuit:
    actual_amplitude, target_amplitude = (medians["peak_hz"] - medians["baseline_hz"] for medians in (actual, target))
    return circuit.replace(
        follower_baseline_hz=np.clip(circuit.follower_baseline_hz * (target / actual)["baseline_hz"], 0.01, 100),
        follower_gain=np.clip(circuit.follower_gain * target_amplitude / actual_amplitude, 0, 1),
    )
