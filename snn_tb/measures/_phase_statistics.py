"""Circular statistics of the phases at which units spike."""

import numpy as np
import pandas as pd


def summarize_phases(n: np.ndarray, total: np.ndarray, units: pd.Series) -> pd.DataFrame:
    """Build the table of `variability.phase_locking` from each unit's spike count `n` and `total`, its Σexp(iφ)."""
    length, n_or_nan = np.abs(total), np.where(n > 0, n, np.nan)
    columns = {
        "spikes": n.astype(int),
        "phase": np.angle(total) * n_or_nan / n_or_nan,
        "strength": length / n_or_nan,
        "ppc": (length**2 - n) / np.where(n > 1, n * (n - 1), np.nan),
        "p": np.exp(np.sqrt(1 + 4 * n + 4 * (n**2 - length**2)) - 1 - 2 * n_or_nan),  # Zar's approximation
    }
    return pd.DataFrame(columns, units)
