"""The likelihoods of decision, dual-task and task-switching, against enumeration and against simulated trials."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from snn_tb.protocols import decision, dual_task, task_switching
from snn_tb.protocols._shared import choice_timing, rt_densities, stopping_times
from snn_tb.protocols._shared.stopping_times import Thresholds

import snn_tb as tb
from tests.support import get_data_path

SIGNIFICANCE = 1e-3
DDM = decision.PARADIGM.rivals["ddm"]
CORTICAL_SETTINGS = {name: value for name, value in decision.CORTICAL_DEFAULTS.items() if name != "trials"}
CONDITIONS = {
    decision: pd.DataFrame({"coherence": [0.03, 0.3]}),
    dual_task: pd.DataFrame({"asynchrony_ms": [50.0, 800.0]}),
    task_switching: pd.DataFrame({"transition": ["same cue", "other task"], "preparation_ms": [100.0, 900.0]}),
}


def sign_times(trials):
    """Return each RT with the sign of its accuracy, and the time between two responses."""
    if "first_rt_s" not in trials:
        return [trials["rt_s"] * (2 * trials["correct"] - 1)]
    gap_s = trials["rt_s"] + trials["asynchrony_ms"] / 1000 - trials["first_rt_s"]
    return [
        trials["first_rt_s"] * (2 * trials["first_correct"] - 1),
        trials["rt_s"] * (2 * trials["second_correct"] - 1),
        gap_s,
    ]


def tabulate_outcomes(likelihood, parameters, condition):
    """Return a grid of outcomes in `condition`, the probability of each according to `likelihood`, and its step."""
    if "asynchrony_ms" in condition:
        step_s = 0.02
        times_s = np.arange(1, 120) * step_s
        levels = {"first_correct": [0, 1], "second_correct": [0, 1], "first_rt_s": times_s, "rt_s": times_s}
    else:
        step_s = 0.004
        levels = {"correct": [0, 1], "rt_s": np.arange(1, 1500) * step_s}
    grid = (
        pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False).assign(subject=0, **condition)
    )
    if "asynchrony_ms" in condition:
        grid["rt_s"] += grid["first_rt_s"] - condition["asynchrony_ms"] / 1000
    density = np.exp(likelihood.prepare(grid)(parameters)) - rt_densities.MIN_DENSITY
    return grid, density * step_s ** (len(levels) // 2), step_s


def compute_p_value(likelihood, parameters, trials):
    """Return the smallest Kolmogorov-Smirnov p of any condition and signed time, with Bonferroni's correction."""
    by, p_values = [*trials.columns.intersection(["coherence", "asynchrony_ms", "transition", "preparation_ms"])], []
    for key, rows in trials.groupby(by):
        grid, probabilities, step_s = tabulate_outcomes(likelihood, parameters, dict(zip(by, key, strict=True)))
        assert probabilities.sum() == pytest.approx(1, abs=0.01)
        for predicted_s, observed_s in zip(sign_times(grid), sign_times(rows), strict=True):
            cumulative = pd.Series(probabilities).groupby(predicted_s.round(6).to_numpy()).sum().cumsum()
            # A trial without a response lies beyond every time.
            quantiles = np.interp(observed_s.fillna(np.inf), cumulative.index + step_s / 2, cumulative, left=0, right=1)
            p_values.append(stats.kstest(quantiles, "uniform").pvalue)
    return min(p_values) * len(p_values)


def repeat_conditions(protocol, count):
    return CONDITIONS[protocol].loc[np.repeat([0, 1], count)].reset_index(drop=True).assign(subject=0)


@settings(max_examples=12, deadline=None)
@given(
    st.floats(1, 4), st.floats(0, 0.5), st.sampled_from([0, 0.6]), st.sampled_from(["lead", "count"]), st.integers(2, 3)
)
def test_endings_equal_the_enumeration_of_label_sequences(lead, decay, sd, rule, label_count):
    thresholds, labels, biases = Thresholds(lead, decay, sd, 5, rule), [*"abc"][:label_count], np.array([0.7, 0, -0.4])
    model = tb.Model(dict(zip(labels, 3 * np.eye(label_count), strict=True)), {"d": labels})
    schedules, weights = thresholds.list_schedules()
    repeat = choice_timing.build_repeat(tb.Sample("d", beta=0.1), thresholds, schedules)
    table = tb.exact_probabilities(model, [tb.Show(np.tile(biases[:label_count], (len(weights), 1))), repeat])
    sequences = table.filter(regex="^d")
    probabilities = table["probability"] * weights[table.get("trial", 0)]
    expected = probabilities.groupby([sequences.count(axis=1), sequences.ffill(axis=1).iloc[:, -1]]).sum()

    def compute_probabilities(counts):
        return special.softmax(3 * special.expit(biases[:label_count] + 0.3 * counts), axis=1)[..., None]

    counts, choice, probability = stopping_times.compute_endings(thresholds, label_count, compute_probabilities)
    actual = pd.Series(probability[:, 0]).groupby([counts.sum(axis=1), np.take(labels, choice)]).sum()
    # The enumeration does not distinguish a timeout from a response at the last sample.
    assert {key: value for key, value in actual.items() if key[0] < 5} == pytest.approx(
        {key: value for key, value in expected.items() if key[0] < 5}, abs=2 * stopping_times.NEGLIGIBLE_MASS
    )


@given(st.integers(1, 4), st.floats(0.2, 3))
def test_constant_threshold_gives_the_gamblers_ruin(lead, logit):
    table = stopping_times.compute_walk_endings(Thresholds(lead, 0, 0, 400), lambda leads: logit + 0 * leads)[0]
    assert table[1].sum() == pytest.approx(special.expit(lead * logit), abs=1e-5)
    mean_count = table.sum(axis=0) @ np.arange(table.shape[1])
    assert mean_count == pytest.approx(lead * np.tanh(lead * logit / 2) / np.tanh(logit / 2), rel=1e-3)


@settings(max_examples=30)
@given(st.floats(1, 8), st.floats(0, 1), st.sampled_from([0, 0.3, 1]), st.floats(0, 1))
def test_recursion_over_leads_equals_that_over_counts(lead, decay, sd, leak):
    thresholds, evidence = Thresholds(lead, decay, sd, 12), np.array([-0.5, 1.5])

    def compute_probabilities(counts):
        logits = evidence - leak * np.diff(counts)
        return special.expit(np.stack([-logits, logits], axis=1))

    expected = stopping_times.tabulate_endings(stopping_times.compute_endings(thresholds, 2, compute_probabilities))
    actual = stopping_times.compute_walk_endings(thresholds, lambda leads: evidence - leak * leads)
    padded = [np.pad(table, ((0, 0), (0, 0), (0, 13 - table.shape[-1]))) for table in (actual, expected)]
    np.testing.assert_allclose(*padded, atol=stopping_times.NEGLIGIBLE_MASS)


def test_likelihood_is_smooth_in_the_threshold():
    trials = decision.simulate_task(tb.Experiment(50, 0, "exact", tb.Circuit()), decision.Settings(), None)[1]
    compute_terms = decision.PARADIGM.likelihood.prepare(trials)
    values = [compute_terms(dict(decision.Settings(lead=lead))).sum() for lead in np.linspace(8.5, 10.5, 21)]
    curvatures = np.diff(values, 2)
    assert curvatures == pytest.approx(np.median(curvatures), rel=0.5)


@pytest.mark.parametrize(
    ("protocol", "changes"),
    [
        (decision, {"evidence_sd": 0.6, "lapse": 0.1}),
        (decision, {"feedback": 0.05, "lead": 3, "cycle_ms": 125, "collapse_hz": 0.5}),
        (decision, {"rule": "count", "lead": 6, "collapse_hz": 0}),
        pytest.param(dual_task, {"withholding": 0.3, "evidence_sd": 0.5, "lapse": 0.02}, marks=pytest.mark.slow),
        (task_switching, {"cue": 1.6, "write_back": 0.01, "evidence_sd": 1, "lapse": 0.1}),
    ],
)
def test_likelihood_describes_the_exact_model(protocol, changes):
    likelihood, parameters = protocol.PARADIGM.likelihood, dict(protocol.Settings(**changes))
    experiment = tb.Experiment(1500, 0, "exact", tb.Circuit())
    trials = protocol.simulate_task(experiment, protocol.Settings(**changes), CONDITIONS[protocol])[1]
    assert compute_p_value(likelihood, parameters, trials) > SIGNIFICANCE
    slower = parameters | {"non_decision_ms": parameters["non_decision_ms"] + 40}
    assert compute_p_value(likelihood, slower, trials) < SIGNIFICANCE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "changes", "lesion"),
    [
        (decision, {}, {"lesion_top_down": 1}),
        (dual_task, {}, {"lesion_storage": 1}),
        (task_switching, {"cue": 1.6, "write_back": 0.01}, {"lesion_top_down": 1}),
    ],
)
def test_likelihood_describes_the_spiking_network_unless_it_is_lesioned(protocol, changes, lesion):
    p_values, protocol_settings = [], protocol.Settings(**changes)
    for trial_count, circuit in (300, tb.Circuit()), (120, tb.Circuit(**lesion)):
        experiment = tb.Experiment(trial_count, 0, "cpu", circuit, workers=1)
        trials = protocol.simulate_task(experiment, protocol_settings, CONDITIONS[protocol])[1]
        p_values.append(compute_p_value(protocol.PARADIGM.likelihood, dict(protocol_settings), trials))
    assert p_values[0] > SIGNIFICANCE > p_values[1]


@pytest.mark.slow
def test_reduced_model_describes_the_cortical_circuit_unless_its_index_cells_are_slowed():
    changes = CORTICAL_SETTINGS | {"non_decision_ms": 100, "non_decision_cv": 0.3}
    p_values, protocol_settings = [], decision.Settings(**changes)
    for trial_count, interventions in (150, ()), (20, (tb.Silence("index", stop_ms=500),)):
        experiment = tb.Experiment(trial_count, 0, "cpu", tb.CorticalCircuit(), workers=1, interventions=interventions)
        trials = decision.simulate_task(experiment, protocol_settings, CONDITIONS[decision])[1]
        p_values.append(compute_p_value(decision.PARADIGM.cortical_likelihood, dict(protocol_settings), trials))
    assert p_values[0] > SIGNIFICANCE > p_values[1]


@pytest.mark.parametrize(
    ("likelihood", "parameters"),
    [
        pytest.param(decision.PARADIGM.likelihood, dict(decision.Settings()), id="clocked"),
        pytest.param(DDM, DDM.initial, marks=pytest.mark.slow, id="ddm"),
        pytest.param(
            decision.PARADIGM.cortical_likelihood, dict(decision.Settings(**CORTICAL_SETTINGS)), id="cortical"
        ),
    ],
)
def test_models_of_decision_draw_from_their_own_likelihood(likelihood, parameters):
    parameters = parameters | {"lapse": 0.1}
    trials = likelihood.simulate(parameters, repeat_conditions(decision, 3000), np.random.default_rng(0))
    assert compute_p_value(likelihood, parameters, trials) > SIGNIFICANCE


@pytest.mark.slow
def test_diffusion_model_with_constant_bounds_has_the_analytic_accuracy_and_mean():
    parameters = DDM.initial | {"gain": 10, "bound": 0.8, "collapse_hz": 0, "lapse": 0}
    grid, probabilities, _ = tabulate_outcomes(DDM, parameters, {"coherence": 0.15})
    assert probabilities @ grid["correct"] == pytest.approx(special.expit(2 * 1.5 * 0.8), abs=0.005)
    assert probabilities @ grid["rt_s"] == pytest.approx(0.35 + 0.8 / 1.5 * np.tanh(1.5 * 0.8), abs=0.012)


def test_missing_pyddm_is_reported_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyddm", None)
    with pytest.raises(tb.InputError, match=r"snn-tb\[ddm\]"):
        DDM.prepare(repeat_conditions(decision, 1).assign(correct=1, rt_s=0.5))


@pytest.mark.parametrize("protocol", CONDITIONS)
def test_missing_and_extreme_rts_have_finite_terms(protocol):
    likelihood, parameters = protocol.PARADIGM.likelihood, dict(protocol.Settings())
    trials = likelihood.simulate(parameters, repeat_conditions(protocol, 3), np.random.default_rng(0))
    trials["rt_s"] = [np.nan, np.nan, 0.001, 25, 0.6, 0.7]
    trials[trials.filter(regex="correct$").columns[-1]] = [0, 1, 1, 1, 1, 1]
    terms = likelihood.prepare(trials)(parameters)
    assert np.isfinite(terms).all()
    assert 0.8 < np.exp(terms[:2]).sum() < 1.001  # A trial without an RT has the probability of its accuracy.


def test_alignment_removes_differences_between_subjects_and_keeps_the_measures():
    noise = np.tile([-1.0, 1.0], 20)
    trials = pd.DataFrame({"subject": np.repeat(["a", "b"], 20), "level": np.tile(np.repeat([0, 1], 10), 2)})
    trials["rt_s"] = 0.2 * trials["level"] + np.where(trials["subject"] == "a", 0.5 + 0.1 * noise, 0.9 + 0.3 * noise)
    aligned = rt_densities.align_subjects(trials, ["level"], ["rt_s"])["rt_s"]
    assert aligned.to_numpy() == pytest.approx(0.7 + 0.2 * trials["level"] + 0.2 * noise)
    assert rt_densities.align_subjects(trials[:20], ["level"], ["rt_s"])["rt_s"].tolist() == pytest.approx(
        trials["rt_s"][:20]
    )


@pytest.mark.real_data
def test_motion_task_is_predicted_almost_as_well_as_by_the_diffusion_model():
    path = get_data_path(decision.STUDY.path)
    summary = tb.fit("decision", path, splits=2, baseline=["ddm"], backend="exact", workers=1).summary
    assert summary["log_likelihood"]["model"] > summary["log_likelihood"]["ddm"] - 0.03
    assert summary["ks_distance"]["model"] < 0.08
