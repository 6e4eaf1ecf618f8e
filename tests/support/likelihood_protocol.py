"""A small protocol with a likelihood: a sampled choice, followed by a log-normal response time."""

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import expit, log_expit

import snn_tb as tb
from snn_tb.measures import choices

TRIALS = 400


class Settings(tb.Settings):
    gain: float = Field(1.0, ge=0)
    median_s: float = 0.5
    spread: float = 0.3
    power: int = 1
    unused: float = 0.5
    note: str = ""


def read_trials(source):
    return source.table(["evidence", "correct", "rt_s"], ["subject"])


def compute_curves(trials):
    return {"accuracy": choices.psychometric(trials, "evidence"), "time": choices.chronometric(trials, "evidence")}


def compute_logits(parameters, evidence):
    return parameters["gain"] * np.asarray(evidence, float) ** parameters["power"]


def draw_times(parameters, count, generator):
    return parameters["median_s"] * np.exp(parameters["spread"] * generator.standard_normal(count))


def prepare_likelihood(trials):
    evidence, signs = trials["evidence"].to_numpy(), 2 * trials["correct"].to_numpy(float) - 1
    log_times = np.log(trials["rt_s"].to_numpy())

    def compute_log_likelihood(parameters):
        scores = (log_times - np.log(parameters["median_s"])) / parameters["spread"]
        densities = -(scores**2) / 2 - np.log(parameters["spread"] * np.sqrt(2 * np.pi)) - log_times
        return log_expit(signs * compute_logits(parameters, evidence)) + densities

    return compute_log_likelihood


def draw_trials(parameters, design, generator):
    is_correct = generator.random(len(design)) < expit(compute_logits(parameters, design["evidence"]))
    return design.assign(correct=is_correct.astype(float), rt_s=draw_times(parameters, len(design), generator))


def simulate_trials(experiment, settings, design):
    trials = experiment.conditions(evidence=[0.5, 1, 2] if design is None else sorted(design["evidence"].unique()))
    logits = compute_logits(settings.model_dump(), trials["evidence"]).clip(max=7.9)
    model = tb.Model({"yes": [8, 0], "no": [0, 8]}, {"choice": ["yes", "no"]})
    run = experiment.simulate(model, [tb.Show(np.outer(2 * np.arctanh(logits / 8), [1, -1])), tb.Sample("choice")])
    times_s = draw_times(settings.model_dump(), len(trials), np.random.default_rng(experiment.seed))
    return run, trials.assign(subject=0, correct=(run.labels[0] == "yes").to_numpy(float, na_value=0), rt_s=times_s)


def run(experiment, settings, data=None):
    return PARADIGM.result(experiment, settings, data, "One choice.")


def create_data(subject_count, trial_count, seed=0, **parameters):
    """Draw trials from the likelihood. A parameter may have a value per subject."""
    generator, tables = np.random.default_rng(seed), []
    for subject in range(subject_count):
        values = {name: np.broadcast_to(value, subject_count)[subject] for name, value in parameters.items()}
        design = pd.DataFrame({"subject": f"s{subject}", "evidence": np.resize([0.5, 1, 2], trial_count)})
        tables.append(draw_trials(Settings().model_dump() | values, design, generator))
    return pd.concat(tables, ignore_index=True)


BOUNDS = {"gain": (0.0, 3.0), "median_s": (0.2, 1.0), "spread": (0.1, 0.6)}
PARADIGM = tb.Paradigm(
    read_trials,
    compute_curves,
    {"accuracy": tb.Measure("Proportion correct", "parameter", True), "time": tb.Measure("Mean RT (s)", "parameter")},
    (),
    simulate_trials,
    {"gain": BOUNDS["gain"]},
    rt_condition="evidence",
    likelihood=tb.Likelihood("Logistic choice", prepare_likelihood, draw_trials, BOUNDS),
    rivals={"flat": tb.Likelihood("Constant accuracy", prepare_likelihood, draw_trials, BOUNDS, {"power": 0})},
)
