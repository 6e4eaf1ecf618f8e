"""Microstimulation, silencing and synaptic block, as in an optogenetic experiment.

Stimulating one index shifts the psychometric curve. The effects of silencing the interneurons and of blocking the
top-down write depend on when they start, which the papers' equations do not describe.
"""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.optimize import minimize
from scipy.special import expit, log_expit, ndtri

import snn_tb as tb
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 1000, 50_000
CIRCUIT_FAMILIES = "clocked", "cortical"
CORTICAL_DEFAULTS = {
    "trials": 200,
    "silence_ms": 100,
    "silence_onsets_ms": tuple(range(100, 701, 50)),
    "block_onsets_ms": tuple(range(200, 801, 50)),
}
WEIGHT = 8.0
"""From a direction's ensemble to its index. An input of ±x gives a logit difference of 8 tanh(x/2)."""
RACE_SIZE = 8
RIDGE = 1e-6
"""A penalty that keeps the logistic fit finite if the choices are perfectly separated."""

OUTSIDE_NETWORK = "Weights are set by hand. The shifts come from logistic fits to the network's choices."
LABELS = {
    "shift": "Leftward shift of the psychometric curve (nats), by stimulation (nats)",
    "silencing": "Races without a single winner, by onset of the silencing (ms)",
    "block": "Second label matches the first, by onset of the block (ms)",
    "controls": "Trials without the silencing or the block",
    "controls.silencing": "Races without a single winner",
    "controls.block": "Second label matches the first",
    "shift.shift": "Shift",
    "shift.slope": "Slope",
} | {
    f"{table}.{column}": label
    for table in ("shift", "silencing", "block", "controls")
    for column, label in {"proportion": "Proportion", "margin": "± (95 % CI)"}.items()
}


class Settings(tb.Settings):
    """Settings of `perturbation`."""

    evidence: tb.Numbers = Field(
        (-3, -2, -1, 0, 1, 2, 3), min_length=2, description="Logit of right minus logit of left, in nats"
    )
    amplitudes: tb.Numbers = Field(
        (-1, 0, 1, 2), min_length=1, description="Stimulation of the index right throughout the trial, in nats"
    )
    silence_ms: float = Field(25, gt=0, description="Duration for which the interneurons are silenced")
    silence_onsets_ms: tb.Numbers = Field(
        tuple(range(5, 126, 10)), min_length=1, description="Times at which that silencing starts"
    )
    silenced_fraction: float = Field(1, ge=0, le=1, description="Fraction of the interneurons that are silenced")
    block_onsets_ms: tb.Numbers = Field(
        (100, 110, 120, 124, 126, 128, 130, 132, 135, 140, 150, 160),
        min_length=1,
        description="Times from which the top-down synapses are scaled",
    )
    block_gain: float = Field(0, ge=0, le=2, description="Factor on the top-down synapses during that block")


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Run the three experiments. The saved run is that of the microstimulation."""
    if len(set(settings.evidence)) < 2 or max(map(abs, settings.evidence)) > WEIGHT - 1:
        raise tb.InputError(f"evidence = {settings.evidence} needs two different values, all within ±{WEIGHT - 1:g}.")
    run, curves = stimulate_index(experiment, settings)
    shifts = curves.groupby(level="amplitude").apply(fit_shift).astype({"n": int})
    tables = {"silencing": silence_interneurons(experiment, settings), "block": block_write(experiment, settings)}
    controls = pd.DataFrame({name: table.loc[np.nan] for name, table in tables.items()}).T.astype({"n": int})

    figure, axes = tb.plots.panels("ab;cd", 5.2)
    draw_stimulation(curves, shifts, axes["a"], axes["b"])
    draw_time_course(tables["silencing"], "silencing", "Races without a single winner", axes["c"])
    axes["d"].axhline(0.5, color="black", linestyle=":", linewidth=0.8, label="Chance")
    draw_time_course(tables["block"], "block", "Second label matches the first", axes["d"])
    caption = (
        f"Top: stimulation of the index right. Bottom left: silencing of the interneurons for {settings.silence_ms:g} "
        "ms. Bottom right: a block of the top-down synapses that lasts to the trial's end. Bars and bands are 95 % "
        f"confidence intervals, from {experiment.trials:,} trials per condition."
    )
    summary = {"shift": shifts} | {name: table.drop(np.nan) for name, table in tables.items()} | {"controls": controls}
    files = {name: table.reset_index() for name, table in ({"psychometric": curves} | tables).items()}
    return tb.Result(run, summary | {"meanings": LABELS}, {"perturbations": (figure, caption)}, files)


def stimulate_index(experiment: tb.Experiment, settings: Settings) -> tuple[tb.Run, pd.DataFrame]:
    """Return a run of choices between two directions, and the proportion of "right" by amplitude and evidence."""
    trials = experiment.conditions(amplitude=np.unique(settings.amplitudes), evidence=np.unique(settings.evidence))
    model = tb.Model({"left": [WEIGHT, 0], "right": [0, WEIGHT]}, {"direction": ["left", "right"]})
    steps = [tb.Show(np.outer(2 * np.arctanh(trials["evidence"] / WEIGHT), [-1, 1])), tb.Sample("direction", beta=0)]
    stimulation = tb.Stimulate("right", trials["amplitude"], trials=trials["amplitude"] != 0)
    run = experiment.simulate(model, steps, interventions=[stimulation]).with_trial_columns(**trials)
    labels = run.labels[0]
    return run, tabulate_proportions((labels == "right").where(labels.notna()), trials)


def silence_interneurons(experiment: tb.Experiment, settings: Settings) -> pd.DataFrame:
    """Return the proportion of races between equally probable indices that have no single winner, by onset."""
    labels = [f"index {number}" for number in range(RACE_SIZE)]
    model = tb.Model({label: [0.0] for label in labels}, {"race": labels})
    trials, window = create_onset_trials(experiment, settings.silence_onsets_ms)
    stop_ms = window["start_ms"] + settings.silence_ms
    silencing = tb.Silence("interneurons", stop_ms=stop_ms, fraction=settings.silenced_fraction, **window)
    run = experiment.simulate(model, [tb.Sample("race")], interventions=[silencing])
    return tabulate_proportions(run.labels[0].isna(), trials)


def block_write(experiment: tb.Experiment, settings: Settings) -> pd.DataFrame:
    """Return the proportion of second labels that match the first, by onset. Only the first's write can link them."""
    embeddings = {"dog": [3, -3], "cat": [-3, 3], "barks": [2, -2], "meows": [-2, 2]}
    model = tb.Model(embeddings, {"animal": ["dog", "cat"], "sound": ["barks", "meows"]})
    trials, window = create_onset_trials(experiment, settings.block_onsets_ms)
    block = tb.ScaleSynapses("top_down", settings.block_gain, **window)
    run = experiment.simulate(model, [tb.Sample("animal"), tb.Sample("sound")], interventions=[block])
    labels = run.labels.reindex(columns=[0, 1])
    is_match = (labels[0] == "dog") == (labels[1] == "barks")
    return tabulate_proportions(is_match.where(labels.notna().all(axis=1)), trials)


def create_onset_trials(experiment: tb.Experiment, onsets_ms: tuple[float, ...]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the trials of each onset and of a control, whose onset is NaN, and the intervention's arguments."""
    trials = experiment.conditions(onset_ms=[*np.unique(onsets_ms).astype(float), np.nan])
    return trials, {"start_ms": trials["onset_ms"].fillna(0), "trials": trials["onset_ms"].notna()}


def tabulate_proportions(outcomes: pd.Series, trials: pd.DataFrame) -> pd.DataFrame:
    """Return the proportion of true `outcomes` in each condition, its 95 % margin, and the number of valid trials."""
    groups = trials.assign(outcome=outcomes.to_numpy(float)).groupby(list(trials), dropna=False)["outcome"]
    table = groups.agg(proportion="mean", n="count")
    table.insert(1, "margin", intervals.compute_binomial_margin(table["proportion"], table["n"]))
    return table


def fit_shift(curve: pd.DataFrame) -> pd.Series:
    """Fit expit(slope × (evidence + shift)) by maximum likelihood. The 95 % margin is that of the delta method."""
    curve = curve[curve["n"] > 0]
    if len(curve) < 2:
        return pd.Series({"shift": np.nan, "margin": np.nan, "slope": np.nan, "n": curve["n"].sum()})
    design = np.column_stack([np.ones(len(curve)), curve.index.get_level_values("evidence")])
    proportions, counts = curve["proportion"].to_numpy(), curve["n"].to_numpy()

    def compute_loss(coefficients: np.ndarray) -> float:
        logits = design @ coefficients
        log_likelihoods = proportions * log_expit(logits) + (1 - proportions) * log_expit(-logits)
        return RIDGE * coefficients @ coefficients - np.average(log_likelihoods, weights=counts)

    intercept, slope = coefficients = minimize(compute_loss, np.array([0.0, 1.0])).x
    fitted, gradient = expit(design @ coefficients), np.array([1, -intercept / slope]) / slope
    information = design.T * (counts * fitted * (1 - fitted)) @ design + RIDGE * np.eye(2)
    margin = ndtri(0.975) * np.sqrt(gradient @ np.linalg.solve(information, gradient))
    return pd.Series({"shift": intercept / slope, "margin": margin, "slope": slope, "n": counts.sum()})


@tb.plots.styled
def draw_stimulation(curves: pd.DataFrame, shifts: pd.DataFrame, curve_ax: Any, shift_ax: Any) -> None:
    """Draw the psychometric curves with their logistic fits, and the shifts against the amplitude."""
    evidence = curves.index.get_level_values("evidence")
    grid = np.linspace(evidence.min(), evidence.max(), 100)
    for amplitude, fit in shifts.iterrows():
        curve, (line,) = curves.loc[amplitude], curve_ax.plot(grid, expit(fit["slope"] * (grid + fit["shift"])))
        draw_proportions(curve, curve_ax, "o", color=line.get_color(), label=f"{amplitude:g}".replace("-", "−"))
    curve_ax.axhline(0.5, color="black", linestyle=":", linewidth=0.8)
    curve_ax.set(xlabel="Evidence for right (nats)", ylabel="Proportion of right choices")
    curve_ax.legend(title="Stimulation (nats)", loc="lower right", ncols=2, columnspacing=0.8, handletextpad=0.2)
    shift_ax.plot(shifts.index, shifts.index, color="grey", linewidth=0.9, label="Softmax with the logit raised")
    shift_ax.errorbar(shifts.index, shifts["shift"], shifts["margin"], fmt="oC0", markersize=3, label="Spiking network")
    shift_ax.set(xlabel="Stimulation (nats)", ylabel="Leftward shift of the curve (nats)")
    shift_ax.legend(loc="upper left")


@tb.plots.styled
def draw_time_course(table: pd.DataFrame, name: str, quantity: str, ax: Any) -> None:
    """Draw proportions against the onset of the intervention `name`, and the control as a horizontal band."""
    proportion, margin = table.loc[np.nan, ["proportion", "margin"]]
    ax.axhline(proportion, color="grey", linewidth=0.9, label="Control")
    ax.axhspan(*np.nan_to_num([proportion - margin, proportion + margin]).clip(0, 1), color="grey", alpha=0.25, lw=0)
    draw_proportions(table.drop(np.nan), ax, "o-", label=name.capitalize())
    ax.set(xlabel=f"Onset of the {name} (ms)", ylabel=quantity)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0)


def draw_proportions(table: pd.DataFrame, ax: Any, line_format: str, **options: Any) -> None:
    """Draw the proportions of `table` against its index, with error bars that stay within 0 and 1."""
    proportions, margins = table["proportion"], table["margin"]
    errors = np.minimum(margins, proportions), np.minimum(margins, 1 - proportions)
    ax.errorbar(table.index, proportions, errors, fmt=line_format, markersize=3, linewidth=0.9, **options)
