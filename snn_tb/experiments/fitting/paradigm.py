"""The declarations with which a protocol is compared with experiments and fitted to them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from snn_tb import plots
from snn_tb._utils.formatting import format_column_label
from snn_tb.data.run import Run
from snn_tb.errors import InputError
from snn_tb.experiments.fitting.likelihood import Likelihood
from snn_tb.experiments.fitting.resampling import estimate_curves
from snn_tb.experiments.result import Result
from snn_tb.io.tables.source import Source
from snn_tb.measures.intervals import build_table
from snn_tb.measures.response_times import compute_quantiles
from snn_tb.plots.response_times import create_response_time_figure

MAX_FITTED_SETTINGS = 5
RT_QUANTILES = "RT quantiles"
"""The name of the curve of RT quantiles, which is plotted and not scored."""

type Curves = Mapping[str, pd.Series]
"""The values of each measure, indexed by condition. The last level of the index is drawn along the x axis."""


def select_values(curves: Curves, name: str, conditions: pd.Index) -> np.ndarray:
    """Return the measure `name` at `conditions`, with NaN where it has no value."""
    if name not in curves:
        return np.full(len(conditions), np.nan)
    curve = curves[name]
    return (curve if curve.index.equals(conditions) else curve.reindex(conditions)).to_numpy(float)


class Measure(NamedTuple):
    """How a measure of a `Paradigm` is plotted and scored.

    Attributes
    ----------
    label
        The axis label, including the unit.
    origin
        Whether the shape of the effect follows from the model's architecture, or is introduced by a parameter.
    fitted
        Whether the measure is part of the objective of `fit`.
    limit
        The largest ratio of the model's RMSE to the split-half RMSE that is not a miss.
    chance
        The chance level, which figures show as a dashed line.
    log
        Whether the x axis is logarithmic.
    subset
        A `DataFrame.query` expression that selects the observations on which the measure is based. It determines only
        the reported sample size. By default, all observations of a condition count.
    """

    label: str
    origin: Literal["architecture", "parameter"]
    fitted: bool = False
    limit: float = 1.5
    chance: float | None = None
    log: bool = False
    subset: str = ""


class Study(NamedTuple):
    """A public data set whose summary ships with the package.

    Attributes
    ----------
    citation
        The reference that figures and summaries give as the source.
    path
        The path of the raw data, relative to the directory in the environment variable SNN_TB_DATA.
    """

    citation: str
    path: str


class DataCounts(NamedTuple):
    """The numbers of subjects and of excluded trials in a data set."""

    subject_count: int
    excluded_trials_by_reason: Mapping[str, int]
    missing_rt_count: int
    """The trials that count towards accuracy, but have no response time."""


def summarize_counts(counts: Collection[DataCounts]) -> dict[str, Any]:
    """Return the summary keys of `compare` and `fit`, summed over data sets."""
    by_reason = sum((Counter(dataset.excluded_trials_by_reason) for dataset in counts), Counter[str]())
    return {
        "subject_count": sum(dataset.subject_count for dataset in counts),
        "excluded_trial_count": by_reason.total(),
        "excluded_trials_by_reason": dict(by_reason),
        "missing_rt_count": sum(dataset.missing_rt_count for dataset in counts),
    }


@dataclass(frozen=True)
class Paradigm:
    """An experimental paradigm, which a protocol defines as `PARADIGM` to support `compare` and `fit`.

    The model and the data both yield *observations*: tables with the same columns. The column `subject` is the unit
    of resampling, such as a participant, an animal or a recorded unit. With fewer than four subjects, the values of
    the column `trial` are resampled instead, or else the rows.

    Attributes
    ----------
    read
        The function that reads the observations from a data file.
    curves
        The function that computes the measures from observations: a Series by condition for each measure's name. It
        omits a measure that the observations do not determine.
    measures
        How each measure is plotted and scored, by name.
    studies
        The public data sets of this paradigm.
    behave
        The function `behave(experiment, settings, design)`, which returns a run and the model's observations.
        `design` is None or the real observations. It must simulate their conditions, and must not use their outcomes.
    bounds
        The lower and upper bound of each setting that `fit` may change. There may be at most five.
    search_trials
        The trials per condition during the search of `fit`; by default the experiment's.
    cortical_measures
        The entries of `measures` that differ for a run of the cortical circuit, whose settings are fitted separately.
    rt_condition
        The column of the observations by whose values the distributions of `rt_s` are plotted. The observations must
        also have a column `correct`, or columns `*_correct` that are all 1 in a correct trial. Of several names, the
        first that is a column applies.
    likelihood, cortical_likelihood
        The protocol's own model of single trials, for the clocked and for the cortical circuit. If it is given, `fit`
        maximises it within its own `bounds`, in place of least squares on the measures.
    rivals
        The rival models that `fit --baseline` can name.
    vary
        The defaults of `fit --vary`. One applies to each model that has the free parameter, if the observations have
        the column.
    """

    read: Callable[[Source], pd.DataFrame]
    curves: Callable[[pd.DataFrame], Curves]
    measures: Mapping[str, Measure]
    studies: tuple[Study, ...]
    behave: Callable[[Any, Any, pd.DataFrame | None], tuple[Run, pd.DataFrame]] | None = None
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    search_trials: int | None = None
    cortical_measures: Mapping[str, Measure] = field(default_factory=dict)
    rt_condition: str | tuple[str, ...] = ""
    likelihood: Likelihood | None = None
    cortical_likelihood: Likelihood | None = None
    rivals: Mapping[str, Likelihood] = field(default_factory=dict)
    vary: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        assert len(self.bounds) <= MAX_FITTED_SETTINGS, f"`bounds` may have at most {MAX_FITTED_SETTINGS} settings."

    def read_data(self, source: Source) -> tuple[pd.DataFrame, DataCounts]:
        """Call `read`, and count the subjects and the excluded trials.

        Parameters
        ----------
        source
            The file. If `read` never calls its `exclude`, the rows that it dropped from `Source.table` are counted.

        Returns
        -------
        observations : pandas.DataFrame
            The result of `read`.
        counts : DataCounts
            The numbers of subjects, excluded trials and missing response times.

        Raises
        ------
        InputError
            If the file cannot be read, or all its trials are excluded.
        """
        observations = self.read(source)
        by_reason = {reason: len(lines) for reason, lines in source.log.excluded_lines.items() if lines}
        if not source.log.excluded_lines and observations.index.name == "line":
            dropped_count = len(set(source.log.lines).difference(observations.index))
            by_reason = {"dropped by the protocol's reader": dropped_count} if dropped_count else {}
        if observations.empty:
            reasons = ", ".join(f"{reason}: {count}" for reason, count in by_reason.items())
            raise InputError(f"No trial of {source.path} is left after the exclusions ({reasons}). Check its columns.")
        subject_count = observations["subject"].nunique() if "subject" in observations else 1
        has_accuracy = observations.filter(regex="(^|_)correct$").notna().any(axis=1)
        has_no_rt = observations.filter(regex="(^|_)rt_s$").isna().any(axis=1)
        return observations, DataCounts(subject_count, by_reason, int((has_accuracy & has_no_rt).sum()))

    def get_likelihood(self, is_cortical: bool) -> Likelihood | None:
        """Return the protocol's own likelihood for a circuit family."""
        return self.cortical_likelihood if is_cortical else self.likelihood

    def get_rt_condition(self, observations: pd.DataFrame) -> str:
        """Return the name in `rt_condition` that applies to `observations`, or "" if the paradigm has none."""
        names = (self.rt_condition,) if isinstance(self.rt_condition, str) else self.rt_condition
        return next((name for name in names if name in observations), names[0] if names else "")

    def get_measure(self, name: str) -> Measure:
        """Return the `Measure` of a curve of `compute_curves`. The RT quantiles share the x scale of the first one."""
        if name in self.measures or name != RT_QUANTILES:
            return self.measures[name]
        log = next(iter(self.measures.values())).log
        return Measure("Quantiles of correct RT (s)", "architecture", log=log, subset="correct == 1")

    def compute_curves(self, observations: pd.DataFrame) -> Curves:
        """Return `curves(observations)`, and the curve "RT quantiles" if there is an `rt_condition`."""
        if not self.rt_condition:
            return self.curves(observations)
        quantiles = compute_quantiles(combine_accuracies(observations), self.get_rt_condition(observations))
        return {RT_QUANTILES: quantiles, **self.curves(observations)}

    def estimate_curves(
        self, observations: pd.DataFrame, seed: int = 0, by_subject: bool = True
    ) -> dict[str, pd.DataFrame]:
        """Return the curves of `compute_curves` as tables with `sampled`, its bootstrap `sampled_margin` and `n`."""
        subsets = {name: self.get_measure(name).subset for name in (*self.measures, RT_QUANTILES)}
        return estimate_curves(self.compute_curves, combine_accuracies(observations), subsets, seed, by_subject)

    def meaning(self, name: str, conditions: pd.Index) -> str:
        """Describe a measure in words.

        Parameters
        ----------
        name
            The name of the measure.
        conditions
            The index of its curve.

        Returns
        -------
        str
            The measure's label, followed by the factors that have more than one level.
        """
        labels = [format_column_label(key) for key in conditions.names if key and len(conditions.unique(key)) > 1]
        factors = " and ".join(label if label[:2].isupper() else label[0].lower() + label[1:] for label in labels)
        return self.get_measure(name).label + (f", by {factors}" if factors else "")

    def result(self, experiment: Any, settings: Any, data: Path | None, caption: str) -> Result:
        """Implement a protocol's `run`: call `behave` on the experiment's backend and on the exact model.

        Parameters
        ----------
        experiment, settings
            The arguments of the protocol's `run`.
        data
            A data file whose conditions are simulated, or None for the protocol's default conditions.
        caption
            The caption of the raster plot.

        Returns
        -------
        Result
            The run, its observations, the raster plot, a table and a panel for each measure, and the RT histograms if
            there is an `rt_condition`.

        Raises
        ------
        InputError
            If `data` cannot be read.
        """
        assert self.behave
        design = self.read_data(experiment.source(data))[0] if data else None
        run, observations = self.behave(experiment, settings, design)
        exact_experiments = replace(experiment, backend="exact", seed=experiment.seed + 1), *experiment.replicates
        exact, *replicates = [self.curves(self.behave(copy, settings, design)[1]) for copy in exact_experiments]
        tables = {}
        for name, estimates in self.estimate_curves(observations, experiment.seed).items():
            if name in self.measures:
                values = [curves.get(name) for curves in replicates]
                tables[name] = build_table(estimates["sampled"], exact.get(name), values, len(observations))
                tables[name] = tables[name].assign(**estimates[["sampled_margin", "n"]])
        meanings = {name: self.meaning(name, table.index) for name, table in tables.items()}
        figure, axes = plots.grid(list(tables))
        for name, table in tables.items():
            measure = self.measures[name]
            plots.measured_curves(run, table, measure.label, axes[name], measure.log, measure.chance)
        figures = plots.rasters(run, caption) | {"measures": (figure, "The model's behaviour.")}
        if self.rt_condition:
            histograms = create_response_time_figure(
                combine_accuracies(observations), self.get_rt_condition(observations)
            )
            figures["response-times"] = histograms, "The model's RT distributions, up to their 99.5th percentile."
        return Result(run, {"curves": tables, "meanings": meanings}, figures, observations=observations)


def combine_accuracies(observations: pd.DataFrame) -> pd.DataFrame:
    """Add a column `correct` that is the product of the columns `*_correct`, unless there is one already."""
    if "correct" in observations or (accuracies := observations.filter(regex="_correct$")).columns.empty:
        return observations
    return observations.assign(correct=accuracies.prod(axis=1, skipna=False))
