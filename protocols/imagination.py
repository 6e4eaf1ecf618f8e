"""Choice by episodic future thinking (sections 7.3.5 and 7.3.6).

The network stores a future episode for each of two actions. It then repeatedly retrieves one at random and samples its
outcome and value. The first action with a rewarding outcome is chosen.
"""

import pandas as pd
from pydantic import Field
from snn_tb.protocols._stimuli import sparky

import snn_tb as tb

TRIALS, MOST_TRIALS = 400, 100_000
UNIFORM_TEMPERATURE = 1e6
"""A temperature at which both future episodes are equally probable."""

LABELS = {
    "actions": "The two actions",
    "second_chosen": "Proportion of choices of the second action, by condition and temperature",
}

OUTSIDE_NETWORK = "Weights are learned by gradient descent. A trial that samples no reward counts as half a choice."


class Settings(tb.Settings):
    """Settings of `imagination`."""

    situation: tb.Names = Field((), description="Labels of the future situation; by default FootballGame,RainyWeather")
    actions: tb.Names = Field((), description="Two labels; by default the first two of the third-last domain")
    outcome: str = Field("", description="Domain of the outcomes; by default the second-last")
    reward: str = Field("", description="Label of the reward; by default the first of the last domain")
    temperatures: tb.Numbers = Field((0.1, 0.25, 0.5, 1, 2), min_length=1, description="For sampling outcome and value")


def run(experiment: tb.Experiment, settings: Settings, model: tb.Model | None = None) -> tb.Result:
    """Measure the choice proportions at each temperature, with and without feedback from the retrieved episode."""
    situation = settings.situation or (() if model else ("FootballGame", "RainyWeather"))
    model = model or experiment.learned(sparky.train_forecast_model)
    domains = tb.Narrative(model).domains
    action_domain, outcome_domain, value_domain = (domains[:1] * 2 + domains)[-3:]
    actions = settings.actions or model.domains[action_domain][:2]
    reward = settings.reward or model.domains[value_domain][0]
    if len(set(actions)) != 2 or len(actions) != 2:
        raise tb.InputError(f"`actions` must be two different labels, not {', '.join(actions)}.")
    futures = [model.free_name(f"if {action}") for action in actions]
    trials = experiment.conditions(condition=["imagined", "no feedback"], temperature=sorted(settings.temperatures))

    steps: list[tb.Step] = []
    for action, future in zip(actions, futures, strict=True):
        forecast = [tb.Evolve()] if model.weights.evolution else []
        steps += [tb.Clear(), *map(tb.Activate, (*situation, action)), *forecast, tb.Store(future, "future")]
    rollout = [
        tb.Sample("future", UNIFORM_TEMPERATURE, alpha=0, beta=trials["condition"] == "imagined"),
        tb.Sample(settings.outcome or outcome_domain, trials["temperature"]),
        tb.Sample(model.domain_of(reward), trials["temperature"]),
    ]
    steps.append(tb.Repeat(rollout, until=reward, max_cycles=36))

    def decode_choices(run: tb.Run) -> pd.Series:
        """Return 0 for the first action, 1 for the second, and 0.5 for a trial that sampled no reward."""
        last = run.samples.fillna({"label": ""}).groupby(["trial", "domain"])["label"].last().unstack()
        return (last["future"] == futures[1]).astype(float).where(last[model.domain_of(reward)] == reward, 0.5)

    run, table = experiment.measure(model, steps, decode_choices, trials, **experiment.states)
    ax = tb.plots.measured_curves(run, table, f"Proportion of {actions[1]} choices", log=True, chance=0.5)
    ax.set(ylim=(0, 1))
    figures = tb.plots.rasters(run, "Two future episodes are stored, and retrieved until one leads to a reward.")
    figures["choice"] = ax.figure, "A low temperature turns sample-take-all into winner-take-all."
    summary = {"actions": actions, "second_chosen": table, "meanings": LABELS}
    return tb.Result(run, summary, figures, {"choice": table.reset_index()})
