"""Reactivation of concept cells while two pictures are compared under a question, as in Bausch et al.

Each picture is stored in one shot. The first is then recalled, so its index fires again. Cells are also tested for
conjunctive tuning to picture and question.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._readers import bausch
from snn_tb.protocols._shared import noisy_cells, time_courses

import snn_tb as tb
from snn_tb.measures import intervals, tuning

TRIALS, MOST_TRIALS = 30, 1000
CIRCUIT_FAMILIES = "clocked", "cortical"
CORTICAL_DEFAULTS = {"spread": 0.75}
PICTURE_COUNT, QUESTION_COUNT, FOLLOWER_CELLS, SIGNIFICANCE_LEVEL = 4, 5, 20, 0.001
ONSET_CYCLE, WINDOW_CYCLES = 2, 3
"""The cycle of the first picture, and the length of each spike-count window of the representation cells."""
CORTICAL_QUESTION_GAIN = 0.25
"""Scales the question, which in 16 ensembles would otherwise often mask the picture."""
POPULATIONS = {
    "followers": "index cells or their followers",
    "added": "representation cells, question added",
    "multiplied": "representation cells, question multiplied",
}

LABELS = {
    "recalled": "Proportion of trials that recall the first picture",
    "response_width_ms": "Full width at half maximum of the response (ms)",
    "reactivation_peak": "Reactivation peak, relative to the response peak",
    "reactivation_ms": "Time of the reactivation peak (ms)",
}

OUTSIDE_NETWORK = (
    "Embeddings and context matrices are random. On a clocked circuit, representation counts are from added Poisson "
    "cells. PSTHs are smoothed, peak-normalised and shifted by their latency."
)


class Settings(tb.Settings):
    """Settings of `reactivation`."""

    concepts: int = Field(12, ge=PICTURE_COUNT, le=200, description="Concepts in the model; four are presented")
    spread: float = Field(1, ge=0.1, le=3, description="Root mean square of an embedding's entries")


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Measure the PSTHs, the recall rate and the proportions of tuned cells, with the exact model as the reference."""
    if experiment.trials < 2:
        raise tb.InputError("The ANOVA needs at least 2 trials per picture and question, not 1. Raise --trials.")
    run, observations = simulate_task(experiment, settings)
    exact_run, exact_observations = simulate_task(replace(experiment, backend="exact"), settings)
    curves, exact = compute_curves(observations), compute_curves(exact_observations)
    replicates = [compute_curves(simulate_task(copy, settings, experiment.seed)[1]) for copy in experiment.replicates]
    tables, estimates = {}, PARADIGM.estimate_curves(observations, experiment.seed)
    for name in (name for name in curves if name not in time_courses.MEASURES):
        values = [replicate.get(name) for replicate in replicates]
        tables[name] = intervals.build_table(curves[name], exact.get(name), values, noisy_cells.ENSEMBLE_COUNT)
        tables[name] = tables[name].assign(**estimates[name][["sampled_margin", "n"]])
    recalled = pd.DataFrame({"sampled": run.labels[3], "exact": exact_run.labels[3]}).eq(run.trials["first"], axis=0)
    recall_rates = recalled.mean()
    for column in recalled:
        recall_rates[f"{column}_margin"] = float(intervals.compute_binomial_margin(recall_rates[column], len(recalled)))
    recall_rates["n"] = len(recalled)
    summary = {"recalled": recall_rates} | time_courses.summarize_curves(curves) | tables
    summary |= {"meanings": LABELS | {name: measure.label for name, measure in MEASURES.items()}}
    caption = "A question, two pictures and the recall of the first picture, in the first trial with correct recall."
    figures = tb.plots.rasters(run, caption, int(recalled["sampled"].argmax()))
    figures["cells"] = (
        plot_cells(estimates),
        "PSTHs of the indices, and proportions of tuned cells (p < 0.001), with 95 % CIs.",
    )
    return tb.Result(run, summary, figures, observations=observations)


def simulate_task(
    experiment: tb.Experiment, settings: Settings, design_seed: int | None = None
) -> tuple[tb.Run, pd.DataFrame]:
    """Return the run, and its PSTHs and ANOVA p values in one table. `design_seed` fixes the model and the pairs."""
    design_seed = experiment.seed if design_seed is None else design_seed
    concepts = np.array([f"picture {index + 1}" for index in range(settings.concepts)])
    questions = [f"question {index + 1}" for index in range(QUESTION_COUNT)]
    domains = {"picture": list(concepts), "question": questions, "position": ["first", "second"]}
    model = noisy_cells.create_random_model(domains, settings.spread, design_seed, questions, experiment.is_cortical)
    trials = experiment.conditions(first=range(PICTURE_COUNT), question=questions)
    second = trials["first"] + np.random.default_rng(design_seed).integers(1, PICTURE_COUNT, len(trials))
    trials = trials.assign(first=concepts[trials["first"]], second=concepts[second % PICTURE_COUNT])

    if isinstance(circuit := experiment.circuit, tb.Circuit):
        steps, cue_cycle = build_steps(experiment, model, trials)
        circuit = circuit.replace(follower_cells=circuit.follower_cells or FOLLOWER_CELLS)
        index_layer, window_cycles, stop_cycle = "followers", WINDOW_CYCLES, cue_cycle
    else:
        steps, cue_cycle = build_cortical_steps(model, trials)
        index_layer, window_cycles, stop_cycle = "index", 1, ONSET_CYCLE + 3
    run = noisy_cells.simulate_with_noise(replace(experiment, circuit=circuit), model, steps, index_layer)
    window_starts = [index + 1 for index, step in enumerate(steps) if isinstance(step, tb.Store | tb.Context)]
    counts = {
        name: noisy_cells.count_read_spikes(experiment, run, range(start, start + window_cycles))
        for name, start in zip(("added", "multiplied"), window_starts, strict=False)
    }
    if experiment.spiking:
        counts["followers"] = noisy_cells.count_spikes(run, index_layer, ONSET_CYCLE, stop_cycle)
    tables = [time_courses.compute_psths(run, trials["first"], trials["second"], ONSET_CYCLE, cue_cycle)]
    for name, values in counts.items():
        effects = tuning.factorial_effects(values, trials["first"], trials["question"])[bausch.P_VALUE_COLUMNS]
        tables.append(effects.assign(population=name, subject=[f"{name} {cell}" for cell in effects.index]))
    return run.with_trial_columns(**trials), pd.concat(tables, ignore_index=True)


def get_inputs(model: tb.Model, trials: pd.DataFrame) -> list[np.ndarray]:
    """Return the embeddings of each trial's two pictures and question, and those of the two positions."""
    inputs = [np.array([*map(model.embedding, trials[column])]) for column in ("first", "second", "question")]
    return [*inputs, model.embedding("first"), model.embedding("second")]


def build_steps(experiment: tb.Experiment, model: tb.Model, trials: pd.DataFrame) -> tuple[list[tb.Step], int]:
    """Return the steps, and the cycle of the second picture. The question is first added to q, then multiplies it."""
    first, second, question, first_position, second_position = get_inputs(model, trials)

    def build_padding(duration_s: float, used_cycles: int) -> list[tb.Step]:
        return [tb.Read()] * max(0, round(duration_s / experiment.cycle_s) - used_cycles)

    window, used_cycles = [tb.Read()] * WINDOW_CYCLES, 3 + 2 * WINDOW_CYCLES
    padding = build_padding(time_courses.SECOND_PICTURE_S, used_cycles)
    steps = [tb.Activate(trials["question"]), *[tb.Read()] * (ONSET_CYCLE - 1)]
    steps += [tb.Show(first + first_position), tb.Sample("picture"), tb.Store("episode 1"), *window]
    steps += [tb.Context(trials["question"], alpha=0), *window, *padding]
    steps += [tb.Clear(), tb.Show(question + second + second_position), tb.Sample("picture"), tb.Store("episode 2")]
    steps += [tb.Clear(), tb.Show(question + first_position), tb.Sample("episode", alpha=0), tb.Sample("picture")]
    return [*steps, *build_padding(time_courses.WINDOW_S[1], 4)], ONSET_CYCLE + used_cycles + len(padding)


def build_cortical_steps(model: tb.Model, trials: pd.DataFrame) -> tuple[list[tb.Step], int]:
    """Return what `build_steps` does, within the valid range of the cortical circuit.

    A `Clear` takes half a second there. So q is cleared before the second picture, which its inverse then removes.
    """
    first, second, question, first_position, second_position = get_inputs(model, trials)
    question = CORTICAL_QUESTION_GAIN * question
    sample, second_input = tb.Sample("picture", temperature=0.25, beta=0.25), second + second_position
    steps = [tb.Activate(trials["question"], beta=CORTICAL_QUESTION_GAIN), tb.Wait(200)]
    steps += [tb.Show(first + first_position), sample, tb.Store("episode 1"), tb.Read()]
    steps += [tb.Context(trials["question"], alpha=0), tb.Read(), tb.Clear(), tb.Wait(600)]
    cue_step, cue_cycle = len(steps), sum(not isinstance(step, tb.Show | tb.Clear) for step in steps)
    steps += [tb.Show(question + second_input), sample, tb.Store("episode 2"), tb.Show(first_position - second_input)]
    steps += [tb.Sample("episode", temperature=0.5, alpha=0.25), sample]
    return [*steps, tb.Wait(1000 * time_courses.WINDOW_S[1] + 100, since=cue_step)], cue_cycle


def compute_curves(observations: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute the PSTHs and the proportions of tuned cells. Recorded cells are compared with every model population."""
    curves = time_courses.compute_curves(observations)
    for name in POPULATIONS if "p_content" in observations else ():
        cells = observations[observations["population"] == name] if "population" in observations else observations
        if len(cells):
            curves[f"shares_{name}"] = tuning.effect_shares(cells, SIGNIFICANCE_LEVEL)
        if name == "followers" and len(tuned := cells[cells["p_content"] < SIGNIFICANCE_LEVEL]):
            curves["overlap_followers"] = tuning.effect_shares(tuned, SIGNIFICANCE_LEVEL).drop("content")
    return curves


@tb.plots.styled
def plot_cells(estimates: dict[str, pd.DataFrame]) -> Any:
    """Plot the PSTHs and the proportions of tuned cells from `Paradigm.estimate_curves`, and return the figure."""
    figure, axes = tb.plots.panels("ab", 2.7)
    if "reactivation" in estimates:
        responses = {event: table.droplevel(0) for event, table in estimates["response"].groupby(level=0, sort=False)}
        for event, table in (responses | {"cued": estimates["reactivation"]}).items():
            mean, margin = table["sampled"], table["sampled_margin"]
            (line,) = axes["a"].plot(mean, label=f"{event} (n = {table['n'].max():.0f})")
            axes["a"].fill_between(table.index, mean - margin, mean + margin, color=line.get_color(), alpha=0.2, lw=0)
        axes["a"].legend()
    axes["a"].set(xlabel="Time from event − latency (ms)", ylabel="PSTH / peak response")
    tables = {name: estimates[key] for name in POPULATIONS if (key := f"shares_{name}") in estimates}
    shares = pd.concat({f"{name}\nn = {table['n'].max():.0f}": table for name, table in tables.items()}).unstack(
        sort=False
    )
    options = {"rot": 0, "ylabel": "Proportion of cells", "xlabel": "Population", "ylim": (0, 1)}
    shares["sampled"].plot.bar(ax=axes["b"], yerr=shares["sampled_margin"], error_kw={"lw": 0.8}, **options)
    axes["b"].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, handlelength=1, columnspacing=1, borderpad=0)
    return figure


MEASURES = time_courses.MEASURES | {
    f"shares_{name}": tb.Measure(
        f"Proportion of {cells}",
        "parameter" if name == "followers" else "architecture",
        subset=f"population == {name!r}",
    )
    for name, cells in POPULATIONS.items()
}
MEASURES["overlap_followers"] = tb.Measure(
    "Proportion of picture-tuned index cells or followers",
    "architecture",
    subset=f"population == 'followers' and p_content < {SIGNIFICANCE_LEVEL}",
)
STUDY = tb.Study("Bausch et al. (2026), Nature, doi:10.1038/s41586-025-09910-2", "neural/bausch2026_content_context")
PARADIGM = tb.Paradigm(bausch.read_observations, compute_curves, MEASURES, (time_courses.STUDY, STUDY))
