"""The interface between a probabilistic model of a paradigm's trials and the estimator of `fit`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

type Parameters = Mapping[str, Any]
type LogLikelihood = Callable[[Parameters], np.ndarray]


@dataclass(frozen=True)
class Likelihood:
    """A model whose likelihood can be evaluated: a protocol's own, or a rival's.

    The parameters of a protocol's own model are all of its settings, by name. Those of a rival are `initial`.

    Attributes
    ----------
    label
        The model's name in figures and reports.
    prepare
        The function `prepare(observations)`, which does the work that is independent of the parameters, and returns
        `compute_log_likelihood(parameters)`. That returns each row's finite term of the log-likelihood, in nats.
        A density over response times is per second.
    simulate
        The function `simulate(parameters, design, generator)`, which draws new outcomes for the trials of the
        observations `design`, and returns them as observations.
    bounds
        The lower and upper bound of each free parameter. A pair of `int` declares an integer parameter of a rival.
        A setting is an integer if its type is `int`.
    initial
        The start values of a rival's parameters. A protocol's own model starts from its settings.
    count_trials
        The function that returns the number of trials in observations. By default each row is a trial.
    is_sequential
        Whether a row's term depends on the same subject's earlier rows, as in learning. `prepare` then receives all
        rows of each subject, also if only some of them are fitted or scored.
    predicted_measures
        The measures of outcomes that the likelihood ignores. All other measures count as fitted.
    """

    label: str
    prepare: Callable[[pd.DataFrame], LogLikelihood]
    simulate: Callable[[Parameters, pd.DataFrame, np.random.Generator], pd.DataFrame]
    bounds: Mapping[str, tuple[float, float]]
    initial: Parameters = field(default_factory=dict)
    count_trials: Callable[[pd.DataFrame], int] = len
    is_sequential: bool = False
    predicted_measures: tuple[str, ...] = ()
