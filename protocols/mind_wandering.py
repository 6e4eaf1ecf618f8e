"""Mind-wandering (section 9.2).

Each sampled index writes its embedding to the state and then adapts, so an associated index wins next. Without
adaptation the same index repeats, and without feedback the transitions are random.
"""

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._stimuli import sparky

import snn_tb as tb

TRIALS, MOST_TRIALS = 300, 100_000

LABELS = {
    "distinct_thoughts": "Distinct labels per trial",
    "cosine_to_next": "Cosine similarity of successive embeddings",
    "first_train_of_thought": "Label sequence of the first trial",
}

OUTSIDE_NETWORK = "The default ring of associations is set by hand."


class Settings(tb.Settings):
    """Settings of `mind-wandering`."""

    start: str = Field("", description="Initial label; by default the model's first entity")
    thoughts: int = Field(9, ge=2, le=2000, description="Number of sampling cycles")
    adaptation: float = Field(40, ge=0, description="Subtracted from a winner's logit")
    adaptation_cycles: float = Field(3, ge=0.01, description="Decay time of adaptation")
    alpha: float = Field(0, ge=0, le=1, description="Fraction of the state retained at each sample")


def run(experiment: tb.Experiment, settings: Settings, model: tb.Model | None = None) -> tb.Result:
    """Sample label sequences in the intact model, without adaptation and without feedback."""
    model = model or sparky.create_ring_model()
    narrative = tb.Narrative(model)
    start = settings.start or narrative.subjects[0]
    trials = experiment.conditions(condition=["wandering", "no adaptation", "no feedback"])
    has_adaptation, beta = trials["condition"] != "no adaptation", trials["condition"] != "no feedback"
    steps = [
        tb.ShortTerm(adaptation=settings.adaptation * has_adaptation, adaptation_cycles=settings.adaptation_cycles),
        tb.Activate(start, beta=beta),
        tb.Repeat([tb.Sample(narrative.domains[0], alpha=settings.alpha, beta=beta)], max_cycles=settings.thoughts),
    ]
    directions = pd.DataFrame(model.weights.embeddings, model.labels)
    directions = directions.div(np.linalg.norm(directions, axis=1).clip(1e-12), axis=0)

    def measure_drift(run: tb.Run) -> pd.Series:
        """Return each trial's number of distinct labels and its mean cosine at a change of label, by condition."""
        previous, current = (run.samples.groupby("trial")["label"].shift(lag) for lag in (1, 0))
        cosine = (directions.reindex(previous).to_numpy() * directions.reindex(current).to_numpy()).sum(axis=1)
        similarity = pd.Series(cosine).where(previous != current).groupby(run.samples["trial"].to_numpy()).mean()
        index = pd.MultiIndex.from_arrays([trials["condition"], trials.index], names=["condition", "trial"])
        distinct, similarity = run.labels.nunique(axis=1).set_axis(index), similarity.set_axis(index)
        return pd.concat({"distinct_thoughts": distinct, "cosine_to_next": similarity.drop("no adaptation", level=0)})

    run, table = experiment.measure(model, steps, measure_drift, trials=len(trials), **experiment.states)
    figure, axes = tb.plots.panels("ab", 2.2, width_ratios=[3, 2])
    tb.plots.measured_bars(run, table.loc["distinct_thoughts"], "Distinct labels per trial", axes["a"])
    tb.plots.measured_bars(run, table.loc["cosine_to_next"], "Cosine of successive labels", axes["b"])
    figures = tb.plots.rasters(run, "The label sequence of one trial.")
    figures["drift"] = figure, "Adaptation causes the transitions, and feedback directs them to similar embeddings."
    summary = {name: table.loc[name] for name in ("distinct_thoughts", "cosine_to_next")}
    summary |= {"first_train_of_thought": [start, *run.labels.iloc[0].dropna()], "meanings": LABELS}
    return tb.Result(run.with_trial_columns(**trials), summary, figures)
