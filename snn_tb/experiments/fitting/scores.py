"""The errors of a measure, their uncertainty, and the verdict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri

from snn_tb.experiments.fitting.paradigm import Curves, Measure, select_values
from snn_tb.experiments.fitting.reference import compute_rms

NULL_MODEL_FRACTION = 0.9
"""An RMSE of at least this fraction of the null model's RMSE is inconclusive."""
TAIL_PROBABILITY = 0.05
"""The probability in each tail of a ratio's interval, and that a run's sampling noise exceeds `noise_rmse`."""


def compute_errors(table: pd.DataFrame, halves: pd.DataFrame) -> dict[str, float]:
    """Return the errors of `score_measure` for the conditions that were simulated.

    Parameters
    ----------
    table
        A row per condition, with the columns `model`, `data` and `model_margin`.
    halves
        For the same rows, the difference between two halves of the data in each split.
    """
    is_simulated = table["model"].notna().to_numpy()
    table, halves = table[is_simulated], halves[is_simulated]
    errors = (table["model"] - table["data"]).to_numpy(float)
    variances = np.nan_to_num(table["model_margin"].to_numpy(float) / ndtri(0.975)) ** 2
    # The delta method: noise changes the RMSE by its projection on the errors. Half of a difference between two halves
    # has the covariance of all the data.
    gradient = errors / (len(errors) * compute_rms(errors)) if errors.any() else np.full(len(errors), 1 / len(errors))
    variance = np.mean((gradient @ halves.fillna(0).to_numpy(float) / 2) ** 2) + gradient**2 @ variances
    return {
        "rmse": compute_rms(errors),
        "ceiling": halves.apply(compute_rms).median(),
        "flat": compute_rms(table["data"] - table["data"].mean()),
        "noise_rmse": _compute_noise_rmse(variances),
        "rmse_margin": float(ndtri(1 - TAIL_PROBABILITY) * np.sqrt(variance)),
    }


def score_measure(name: str, measure: Measure, errors: Mapping[str, float]) -> dict[str, Any]:
    """Return a measure's summary entry.

    `errors` has the RMSEs "rmse" (model), "ceiling" (split-half), "flat" (null model) and "noise_rmse" (what the run's
    sampling noise alone may give), and the half-width "rmse_margin" of the interval of the first. If it also has
    "in_sample_rmse", that must be within the limit too.

    The verdict is "miss" if the RMSE exceeds `limit` times the split-half RMSE by more than the run's noise explains.
    It is "inconclusive" if the noise does explain the excess or the null model does about as well, and otherwise the
    measure's `origin`.
    """
    rmse, ceiling, margin = errors["rmse"], errors["ceiling"], errors["rmse_margin"]
    worst_rmse = max(rmse, errors.get("in_sample_rmse", rmse))
    is_miss = not worst_rmse <= np.hypot(measure.limit * ceiling, errors["noise_rmse"])
    is_noise_limited = bool(not is_miss and worst_rmse > measure.limit * ceiling)
    is_inconclusive = is_noise_limited or 0 < NULL_MODEL_FRACTION * errors["flat"] <= rmse
    ratios = np.array([rmse, max(rmse - margin, 0), rmse + margin]) / (ceiling if ceiling > 0 else np.nan)
    return {
        "name": name,
        **errors,
        **dict(zip(("ratio", "ratio_low", "ratio_high"), ratios, strict=True)),
        "fitted": measure.fitted,
        "limit": measure.limit,
        "verdict": "miss" if is_miss else "inconclusive" if is_inconclusive else measure.origin,
        "noise_limited": is_noise_limited,
    }


def score_split(model: Curves, baselines: Mapping[str, Curves], train: Curves, test: Curves) -> list[dict[str, Any]]:
    """Return, for each measure, the test RMSE of the model, the training half, its mean, and each baseline.

    All are computed over the same conditions. A baseline that lacks one of them has no RMSE.
    """
    rows = []
    for name, curve in test.items():
        simulated, training = select_values(model, name, curve.index), select_values(train, name, curve.index)
        if (is_valid := np.isfinite(simulated + training + curve.to_numpy(float))).any():
            predictions = {
                "rmse": simulated,
                "ceiling": training,
                "flat": np.full(len(curve), training[is_valid].mean()),
            }
            predictions |= {
                f"rmse_{key}": select_values(curves, name, curve.index) for key, curves in baselines.items()
            }
            errors = {key: (values - curve.to_numpy(float))[is_valid] for key, values in predictions.items()}
            rows.append({"name": name} | {key: np.sqrt(np.mean(values**2)) for key, values in errors.items()})
    return rows


def _compute_noise_rmse(variances: np.ndarray) -> float:
    """Return the upper quantile of the RMS of independent normal errors, by Satterthwaite's approximation."""
    if not variances.any():
        return 0.0
    degrees_of_freedom = variances.sum() ** 2 / (variances**2).sum()
    return float(np.sqrt(variances.mean() * chdtri(degrees_of_freedom, TAIL_PROBABILITY) / degrees_of_freedom))
