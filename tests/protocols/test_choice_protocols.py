"""The protocols decision, dual-task and task-switching, their readers, and the choice measures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from snn_tb.protocols import decision, dual_task, task_switching
from snn_tb.protocols._shared import choice_tasks, choice_timing

import snn_tb as tb
from snn_tb.measures import choices
from tests.support import get_data_path

MOTION_HEADER = "monkey,rt,coh,correct\n"
DUAL_TASK_HEADER = "ISI,choice1_correct,choice1_rt,choice2_correct,choice2_rt\n"
SWITCHING_HEADER = "worker_id,CTI,switch_type,correct,rt\n"
CONSTANT_TIMING = {"non_decision_cv": 0, "collapse_hz": 0, "lead_sd": 0, "lapse": 0}
"""The settings that remove all variability but that of the samples."""
RANDOM_WALK = CONSTANT_TIMING | {"leak": 0}


def simulate_task(protocol, trials, backend="exact", design=None, lesions=None, **settings):
    experiment = tb.Experiment(trials, 1, backend, tb.Circuit(**lesions or {}))
    return protocol.simulate_task(experiment, protocol.Settings(**settings), design)


def simulate_curves(protocol, trials, **options):
    return protocol.compute_curves(simulate_task(protocol, trials, **options)[1])


def read_table(protocol, directory, text, **options):
    (directory / "trials.csv").write_text(text)
    return protocol.read_observations(tb.Source(directory / "trials.csv", **options))


def assert_same_means(sampled, exact, columns):
    """Assert that the means of `columns` agree within four standard errors in each condition."""
    by = [name for name in exact if name not in (*columns, "subject")]
    actual, expected = sampled.groupby(by)[columns], exact.groupby(by)[columns]
    standard_errors = expected.std() * np.sqrt(1 / actual.count() + 1 / expected.count())
    assert ((actual.mean() - expected.mean()).abs() <= 4 * standard_errors).all(axis=None)


ROWS = st.tuples(st.integers(0, 2), st.sampled_from("ab"), st.integers(0, 1), st.integers(1, 2000) | st.just(np.nan))


@given(st.lists(ROWS, min_size=1, max_size=40))
def test_measures_are_means_over_subjects(rows):
    trials = pd.DataFrame(rows, columns=["subject", "level", "correct", "rt_s"]).astype({"rt_s": float})
    correct_rts, error_rts = (
        trials[trials["correct"] == value].groupby(["level", "subject"])["rt_s"] for value in (1, 0)
    )
    for measure, by_subject in {
        choices.psychometric: trials.groupby(["level", "subject"])["correct"].mean(),
        choices.chronometric: correct_rts.mean(),
        choices.time_spread: correct_rts.std(),
        choices.error_delay: error_rts.mean() - correct_rts.mean(),
    }.items():
        expected = by_subject.dropna().groupby("level").mean()
        assert measure(trials, "level").to_dict() == pytest.approx(expected.to_dict(), abs=1e-6)


def test_rt_correlation_is_computed_within_subjects():
    trials = pd.DataFrame({"subject": [*"aaabbbcc"], "rt_s": [1, 2, 3, 11, 12, 13, 0.1, 0.1], "level": 0, "correct": 1})
    trials["other"] = [3, 2, 1, 13, 11, 12, 1, 2]  # r is −1 for a and −0.5 for b, and c does not vary
    assert choices.time_correlation(trials, "level", "other").to_dict() == pytest.approx({0: -0.75})


@pytest.mark.slow
def test_spiking_decisions_match_random_walk():
    run, trials = simulate_task(
        decision,
        600,
        "cpu",
        coherences=[0.05, 0.25],
        gain=8,
        lead=2,
        cycle_ms=150,
        non_decision_ms=100,
        **RANDOM_WALK,
    )
    assert len(run.spikes("index")) > 20 * len(run.samples)
    for coherence, rows in trials.groupby("coherence"):
        u = 8 * np.tanh(coherence)
        accuracy, cycles = expit(2 * u), 2 * np.tanh(u) / np.tanh(u / 2)
        assert rows["correct"].mean() == pytest.approx(accuracy, abs=4 * np.sqrt(accuracy * (1 - accuracy) / 600))
        assert rows["rt_s"].mean() == pytest.approx(0.1 + 0.15 * cycles, abs=4 * rows["rt_s"].sem())


def test_timeout_is_an_error_without_rt():
    run, trials = simulate_task(decision, 200, coherences=[0], lead=10, cycle_ms=150, **RANDOM_WALK)
    is_timeout = trials["rt_s"].isna()
    assert 0.5 < is_timeout.mean() < 1
    assert not trials["correct"][is_timeout].any()
    assert (run.trials["cycles"][is_timeout] == 41).all()  # including the Wait


def test_feedback_increases_error_rt():
    without_feedback, with_feedback = (
        simulate_curves(
            decision, 10_000, coherences=[0.1], lead=3, feedback=beta, gain=8.6, cycle_ms=161, **RANDOM_WALK
        )["error delay"].item()
        for beta in (0, 0.05)
    )
    assert abs(without_feedback) < 100 < with_feedback  # the standard error is about 30 ms


def test_second_task_starts_after_first_response_and_stimulus_onset():
    settings = {"cycle_ms": 150, "non_decision_ms": 0, "second_lead": 1, "switch_ms": 0, "withholding": 0}
    _, trials = simulate_task(
        dual_task, 500, asynchronies_ms=[0, 100, 5000], first_lead=1, **settings | CONSTANT_TIMING
    )
    gap_s = trials["rt_s"] + trials["asynchrony_ms"] / 1000 - trials["first_rt_s"]
    is_short_soa = trials["asynchrony_ms"] < 5000
    assert np.allclose(gap_s[is_short_soa], 0.3005)  # a time step of Wait, and a cycle each for retrieval and response
    assert np.isclose(trials["rt_s"][~is_short_soa], 0.3).mean() > 0.98


@pytest.mark.slow
def test_spiking_dual_task_matches_exact_model_and_requires_storage():
    settings = {"asynchronies_ms": [50, 800], "cycle_ms": 150}
    columns = ["first_correct", "second_correct", "first_rt_s", "rt_s"]
    assert_same_means(
        simulate_task(dual_task, 200, "cpu", **settings)[1], simulate_task(dual_task, 4000, **settings)[1], columns
    )
    _, lesioned = simulate_task(dual_task, 200, "cpu", lesions={"lesion_storage": 1}, **settings)
    assert lesioned[columns[:2]].mean().to_numpy() == pytest.approx(0.5, abs=0.1)


def test_switch_cost_requires_carry_over_and_cti_effect_requires_attention():
    sampling_only = {"cue": 1.88, "carry_over": 0.15, "write_back": 0.0147, "lead": 2, "cycle_ms": 125}
    sampling_only |= {"encoding_ms": 0, **CONSTANT_TIMING}
    intact, no_trace, no_attention = (
        simulate_curves(task_switching, 4000, **sampling_only | settings)
        for settings in ({}, {"carry_over": 0}, {"write_back": 0})
    )
    assert intact["switch cost"][100] > intact["switch cost"][900] + 20 > 40  # standard errors are 6 and 2 ms
    assert no_trace["switch cost"].abs().max() < 25
    cti_effect, control_effect = (
        curves["mean time"].unstack().diff(axis=1)[900].mean() for curves in (intact, no_attention)
    )
    assert cti_effect < -120
    assert abs(control_effect) < 25


def test_cue_encoding_delays_only_trials_with_a_shorter_cti():
    fast, slow = (simulate_task(task_switching, 5, encoding_ms=value, lapse=0)[1] for value in (100, 400))
    assert (slow["rt_s"] - fast["rt_s"]).to_numpy() == pytest.approx(0.3 * (fast["preparation_ms"] == 100), abs=0.001)


def test_withheld_first_response_follows_the_second_stimulus():
    prompt, withheld = (simulate_task(dual_task, 50, asynchronies_ms=[3000], withholding=p)[1] for p in (0, 1))
    assert prompt["first_rt_s"].max() < 3 < withheld["first_rt_s"].min()


def test_rts_are_continuous_and_are_the_durations_of_the_trials():
    run, trials = simulate_task(decision, 500)
    assert trials["rt_s"].round(3).value_counts(normalize=True).max() < 0.01
    assert trials["rt_s"].to_numpy() == pytest.approx(run.durations_s)


def test_constant_timing_gives_whole_cycles():
    _, trials = simulate_task(decision, 100, gain=8.6, lead=2, cycle_ms=161, non_decision_ms=147, **RANDOM_WALK)
    assert set(trials["rt_s"].round(6)) <= {round(0.147 + 0.322 * pair_count, 6) for pair_count in range(1, 21)}


def test_short_cycle_keeps_circuit_settings_that_are_not_defaults():
    def configure_circuit(cycle_ms, **changes):
        experiment = tb.Experiment(1, 0, "exact", tb.Circuit(**changes))
        return choice_timing.configure_cycle(experiment, decision.Settings(cycle_ms=cycle_ms)).circuit

    circuit = configure_circuit(60, read_ms=8)
    assert (circuit.cycle_ms, circuit.read_ms, circuit.race_ms) == (60, 8, 32)
    assert configure_circuit(150) == tb.Circuit()
    assert configure_circuit(50, dt_ms=1).latency_ms == 1
    with pytest.raises(tb.InputError, match="take 80 ms, which leaves no race in cycle_ms = 50"):
        configure_circuit(50, read_ms=60)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("subj_idx,stim,rt,response", {}),
        ("subject,Condition,rt,correct", {}),
        ("subject,pair,rt,correct", {"condition": "pair"}),
        ("subject,pair,rt,correct", {"coh": "pair"}),
    ],
)
def test_decision_reader_takes_categories(tmp_path, header, columns):
    text = f"{header}\n0,WL,0.5,1\n0,LL,0.9,0\n0,LL,0.7,1\n0,LL,0.8,0\n"
    design = read_table(decision, tmp_path, text, columns=columns)
    assert decision.compute_curves(design)["mean time"].to_dict() == {"LL": 700, "WL": 500}
    assert simulate_task(decision, 2, design=design)[1]["condition"].tolist() == ["LL", "LL", "WL", "WL"]


def test_coherence_takes_precedence_over_a_category_unless_that_is_selected(tmp_path):
    text = "condition,coh,rt,correct\n1,0.1,0.5,1\n2,0.2,0.6,1\n"
    assert read_table(decision, tmp_path, text)["coherence"].tolist() == [0.1, 0.2]
    assert read_table(decision, tmp_path, text, columns={"condition": "condition"})["condition"].tolist() == ["1", "2"]


@pytest.mark.slow
def test_fit_estimates_a_gain_per_category():
    tables = [
        simulate_task(decision, 600, design=pd.DataFrame({"condition": [name]}), gain=gain)[1]
        for name, gain in (("easy", 9), ("misleading", -2))
    ]
    fixed = {name: getattr(decision.Settings(), name) for name in decision.PARADIGM.likelihood.bounds if name != "gain"}
    fitted = tb.fit("decision", pd.concat(tables), fixed, splits=1, backend="exact", trials=50, workers=1).summary[
        "fitted"
    ]
    assert fitted == pytest.approx({"gain[condition=easy]": 9, "gain[condition=misleading]": -2}, abs=1)


def test_decision_reader_converts_signed_percentages(tmp_path):
    text = "note,RT,strength,correct\nx,500,-12.8,true\ny,700,12.8,false\nz,5,12.8,true\n"
    trials = read_table(decision, tmp_path, text, columns={"coh": "strength"}, time_unit="ms")
    assert trials[["coherence", "correct", "rt_s"]].to_numpy() == pytest.approx(
        np.array([[0.128, 1, 0.5], [0.128, 0, 0.7]])
    )


def test_dual_task_rts_use_trials_with_two_correct_responses(tmp_path):
    text = DUAL_TASK_HEADER + "0.05,1,0.6,1,0.9\n0.05,0,0.7,1,1.5\n0.05,1,0.8,0,-0.051\n0.05,1,0.8,1,-0.2\n"
    curves = dual_task.compute_curves(read_table(dual_task, tmp_path, text, time_unit="s"))
    assert (curves["first response"].to_dict(), curves["second response"].to_dict()) == ({50: 600}, {50: 900})
    assert curves["accuracy"].to_dict() == {("first", 50): 0.75, ("second", 50): 0.75}


def test_switch_cost_is_computed_without_cue_switch_trials(tmp_path):
    text = SWITCHING_HEADER + "a,200,,1,900\na,200,Repeat,1,600\na,200,switch,1,750\na,200,switch,0,-1\n"
    curves = task_switching.compute_curves(read_table(task_switching, tmp_path, text))
    assert curves["switch cost"].to_dict() == {200: 150}
    assert curves["accuracy"].to_dict() == {("same cue", 200): 1, ("other task", 200): 0.5}
    assert "cue cost" not in curves


@pytest.mark.parametrize(
    ("protocol", "text", "message"),
    [
        (decision, MOTION_HEADER + "1,0.5,0.1,1\n1,0.5,0.1,2\n", "Line 3 .* 'correct'"),
        (decision, MOTION_HEADER + "1,0.5,,1\n", "nothing in the column 'coh'"),
        (decision, MOTION_HEADER + "1,0.5,0.1,1\n,0.5,0.1,1\n", "subject identifier"),
        (decision, MOTION_HEADER + "1,500,0.1,1\n", "--time-unit"),
        (decision, MOTION_HEADER + "1,0.05,0.1,1\n", "No trial"),
        (decision, MOTION_HEADER + "".join(f"1,0.5,{n / 100},1\n" for n in range(33)), "33 values"),
        (decision, MOTION_HEADER + "1,0.5,0.1,1\n1,0.5,high,1\n", "line 3: column 'coh' holds 'high'"),
        (decision, "condition,rt,correct\neasy,0.5,1\n,0.5,1\n", "Line 3 .* must hold a condition"),
        (decision, "condition,rt,correct\n" + "".join(f"c{n},0.5,1\n" for n in range(33)), "33 values"),
        (dual_task, DUAL_TASK_HEADER + "0.05,1,600,1,900\n", "'ISI'.* unit of the response times"),
        (task_switching, SWITCHING_HEADER + "a,100,mixed,1,600\n", "'mixed'.* one of cue_stay"),
    ],
)
def test_invalid_tables_are_rejected(tmp_path, protocol, text, message):
    with pytest.raises(tb.InputError, match=message):
        simulate_task(protocol, 1, design=read_table(protocol, tmp_path, text))


def test_out_of_range_coherence_is_rejected():
    with pytest.raises(tb.InputError, match="from 0 to 1"):
        simulate_task(decision, 1, coherences=[51.2])


@pytest.mark.parametrize(
    ("protocol", "measure", "pooled", "targets"),
    [
        (
            decision,
            "motion accuracy",
            [0.505, 268 / 436, 0.739, 0.933, 0.995, 1],
            {"motion accuracy": 0.029, "mean time": 18},
        ),
        (dual_task, "second response", [977, 873, 754, 561], {"second response": 24}),
        (task_switching, "mean time", [779, 625, 823, 644], {"switch cost": 9}),
    ],
)
@pytest.mark.real_data
def test_public_data_match_reference_means_and_default_settings_fit_them(protocol, measure, pooled, targets):
    """`pooled` has means over all trials, except one motion trial of 5 ms. `targets` has split-half RMSEs."""
    trials = protocol.read_observations(tb.Source(get_data_path(protocol.PARADIGM.studies[0].path)))
    actual = protocol.compute_curves(trials.assign(subject=0))[measure]
    assert actual.to_numpy()[: len(pooled)] == pytest.approx(pooled, rel=0.002)
    data, model = protocol.compute_curves(trials), simulate_curves(protocol, 8000, design=trials)
    for name, split_half_rmse in targets.items():
        assert np.sqrt(((model[name] - data[name]) ** 2).mean(skipna=False)) < 1.5 * split_half_rmse


def test_response_times_come_from_the_stored_cycle_times():
    run, _ = simulate_task(decision, 20, coherences=[0.1])
    stretched = replace(run, history=run.history.assign(**run.history[["start_s", "stop_s"]] ** 2))
    time_s = choice_tasks.decode_response(stretched, 1, "left", last_step=2)[1]
    assert time_s == pytest.approx(run.durations_s**2)
