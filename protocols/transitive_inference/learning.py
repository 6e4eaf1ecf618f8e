"""The replay of feedback with the delta rule, which runs outside the network."""

import numpy as np
import pandas as pd

SLOTS = ("first", "second")


def simulate_learning(trials: pd.DataFrame, rate: float, item_count: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return, before each trial's feedback, the learned ranks of its two items and whether their pair was trained.

    Learning starts anew for each subject, or for each `sequence` of a simulation's observations. By default,
    `item_count` is the highest item of `trials`.
    """
    subject, pairs = pd.factorize(trials.get("sequence", trials["subject"]))[0], trials[list(SLOTS)].to_numpy() - 1
    trial_number, feedback = trials.groupby(subject).cumcount().to_numpy(), trials["feedback"].to_numpy(bool)
    item_count, ranks = item_count or pairs.max() + 1, np.zeros(pairs.shape)
    estimates = np.full((subject.max() + 1, item_count), 0.5)
    for rows in np.split(np.argsort(trial_number, kind="stable"), np.cumsum(np.bincount(trial_number))[:-1]):
        index = subject[rows, None], pairs[rows]
        ranks[rows] = estimates[index]
        # Feedback gives only the order, so the target difference is the rank gap of adjacent items.
        error = np.sign(pairs[rows] @ [1, -1]) / (item_count - 1) - ranks[rows] @ [1, -1]
        estimates[index] += np.outer(rate * error * feedback[rows], [1, -1])
    feedback_counts = pd.Series(feedback).groupby([subject, *np.sort(pairs).T]).cumsum().to_numpy()
    return ranks.clip(0, 1), feedback_counts > feedback
