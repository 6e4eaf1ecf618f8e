"""Trial tables as laboratories export them: column names, units, codes, and the counts that are reported."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import poisson

import snn_tb as tb
from snn_tb.cli.app import main
from snn_tb.experiments.experiment import load_protocol
from snn_tb.experiments.fitting.compare import load_paradigm
from tests.support import get_data_path

TRIALS = pd.DataFrame(
    {
        "coh": np.repeat([0.128, 0.512], 40),
        "correct": np.tile([0, 1, 1, 1, 1], 16),
        "rt": np.r_[np.tile(np.repeat([0.55, 0.65], 5), 4), np.tile(np.repeat([0.4, 0.5], 5), 4)],
        "subject": np.tile(np.repeat(["s1", "s2", "s3", "s4"], 10), 2),
    }
)
"""Four subjects with accuracy 0.8, and mean correct RTs of 600 and 450 ms."""
TRIALS_MS = TRIALS.assign(rt=(1000 * TRIALS["rt"]).round().astype(int))
SIGNS = 2 * TRIALS["correct"] - 1


@pytest.fixture(autouse=True)
def shorten_resampling(monkeypatch):
    monkeypatch.setattr("snn_tb.experiments.fitting.reference.BOOTSTRAP_SAMPLE_COUNT", 2)
    monkeypatch.setattr("snn_tb.experiments.fitting.reference.SPLIT_COUNT", 2)
    monkeypatch.setattr("snn_tb.experiments.fitting.search.SAMPLE_POINT_COUNT", 2)
    monkeypatch.setattr("snn_tb.experiments.fitting.search.MAX_ITERATIONS", 2)


@pytest.fixture
def read_trials(tmp_path):
    def read_trials(content, protocol="decision", encoding="utf-8", **options):
        text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / "trials.csv").write_text(text, encoding)
        return load_paradigm(protocol).read_data(tb.Source(tmp_path / "trials.csv", **options))

    return read_trials


@pytest.fixture(scope="module")
def decision_result():
    return tb.run_protocol("decision", {"coherences": [0.128, 0.512]}, backend="exact", trials=50)


def assert_reference_result(observations, counts, excluded=None):
    curves = load_paradigm("decision").curves(observations)
    assert curves["motion accuracy"].to_dict() == pytest.approx({0.128: 0.8, 0.512: 0.8})
    assert curves["mean time"].to_dict() == pytest.approx({0.128: 600, 0.512: 450})
    assert counts == (4, excluded or {}, 0)


def append_trials(trials, rt, correct=1):
    return pd.concat([trials, pd.DataFrame({"coh": 0.128, "correct": correct, "rt": rt, "subject": "s1"})])


def rename_trials(trials=TRIALS, **names):
    return trials.rename(columns=names)


def export_psychopy():
    """Return a CSV with a key press on an instruction screen, a duplicate column, an omission and trailing commas."""
    trials = rename_trials(append_trials(TRIALS, [None], 0), rt="resp.rt", correct="resp.corr", subject="participant")
    trials = pd.concat([pd.DataFrame({"start.rt": [3.2], "participant": "s1"}), trials]).assign(group="A", copy="B")
    return rename_trials(trials, copy="group").to_csv(index=False).replace("\n", ",\n")


def export_jspsych():
    """Return a CSV with a fixation row before each trial, markup with line breaks, null, and times in ms."""
    trials = TRIALS_MS.assign(correct=np.where(TRIALS["correct"], "true", "false"), stimulus='<p id="a">\n+, </p>')
    fixations = trials.assign(coh="", correct="", rt="null")
    rows = pd.concat([fixations, trials]).sort_index(kind="stable").assign(trial_index=range(160), time_elapsed=9)
    return rename_trials(rows, subject="subject_id", coh="coherence").to_csv(index=False, quoting=csv.QUOTE_ALL)


def export_eprime():
    trials = rename_trials(append_trials(TRIALS_MS, [0], 0), rt="Dots.RT", correct="Dots.ACC", subject="Subject")
    preamble = "C:\\data\\dots.emrg2\n" + "".join("\t".join([word] * 5) + "\n" for word in ("STRING", "VARIABLE", "2"))
    return preamble + trials.assign(**{"Dots.RTTime": 90_000}).to_csv(index=False, sep="\t")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TRIALS, id="subject"),
        pytest.param(rename_trials(subject="Participant ID", rt="Reaction Time", correct="ACC"), id="words"),
        pytest.param(rename_trials(TRIALS_MS, subject="subjID", rt="RT (ms)", correct="is_correct"), id="unit in name"),
        pytest.param(TRIALS.assign(correct=np.where(TRIALS["correct"], "yes", "no")), id="yes and no"),
        pytest.param(TRIALS.assign(correct=np.where(TRIALS["correct"], "Correct", "error")), id="correct and error"),
        pytest.param(TRIALS.assign(rt=TRIALS["rt"] * SIGNS), id="signed"),
        pytest.param(rename_trials(subject="subj_idx", correct="response"), id="HDDM"),
        pytest.param(rename_trials(subject="subj_idx").assign(response="left"), id="HDDM with accuracy"),
        pytest.param(TRIALS.assign(participant="p" + TRIALS["subject"]), id="two subject codes"),
        pytest.param(TRIALS.assign(**{"": "note"}), id="unnamed last column"),
        pytest.param(TRIALS.to_csv(sep=";", decimal=",", quoting=csv.QUOTE_NONNUMERIC), id="R write.csv2"),
        pytest.param(
            TRIALS.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC), id="R write.table with row names"
        ),
        pytest.param(export_jspsych(), id="jsPsych"),
    ],
)
def test_export_formats_give_the_reference_result(read_trials, content):
    assert_reference_result(*read_trials(content))


@pytest.mark.parametrize(("export", "encoding"), [(export_psychopy, "utf-8-sig"), (export_eprime, "utf-16")])
def test_omission_in_an_export_is_counted(read_trials, export, encoding):
    assert_reference_result(*read_trials(export(), encoding=encoding), {"no response": 1})


@pytest.mark.parametrize(
    ("trials", "rt", "reason"),
    [
        (TRIALS, 999, "timeout"),
        (TRIALS, 9.999, "timeout"),
        (TRIALS, 5000, "timeout"),
        (TRIALS, -1, "no response"),
        (TRIALS, -999, "no response"),
        (TRIALS, 0.02, "RT under 100 ms"),
        (TRIALS.assign(rt=TRIALS["rt"] * SIGNS), -999, "no response"),
        (TRIALS_MS, 9999, "timeout"),
    ],
)
def test_codes_are_excluded_and_counted(read_trials, trials, rt, reason):
    time_unit = "ms" if trials["rt"].max() > 100 else None
    assert_reference_result(*read_trials(append_trials(trials, [rt, rt]), time_unit=time_unit), {reason: 2})


@pytest.mark.parametrize(
    ("rts", "correct", "timeout_count"), [([999], 1, 0), ([999] * 8, 1, 8), ([2000] * 8, 0, 8), ([2000] * 8, 1, 0)]
)
def test_plausible_rt_is_a_timeout_only_if_it_repeats(read_trials, rts, correct, timeout_count):
    trials = append_trials(TRIALS.assign(rt=400 + 5 * np.arange(80)), rts, correct)
    assert read_trials(trials, time_unit="ms")[1].excluded_trials_by_reason.get("timeout", 0) == timeout_count


def test_minus_one_is_a_code_even_if_no_other_trial_is_an_error(read_trials):
    observations, counts = read_trials(append_trials(TRIALS.assign(correct=1), [-1], 0))
    assert (observations["correct"].mean(), counts.excluded_trials_by_reason) == (1, {"no response": 1})


IS_S4 = TRIALS["subject"] == "s4"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TRIALS.mask(IS_S4, TRIALS_MS), "subject 's4'.*--time-unit"),
        (TRIALS_MS.mask(IS_S4, TRIALS), r"subject 's1' \(3 of 4.* for 's4'"),
        (TRIALS.mask(IS_S4, TRIALS_MS).drop(columns="subject"), "20 response times .* 550 on line 32"),
        (rename_trials(TRIALS_MS.mask(IS_S4, TRIALS), rt="rt_ms").drop(columns="subject"), "0.55 on line 32"),
        (TRIALS.mask(IS_S4, TRIALS.assign(coh=100 * TRIALS["coh"])), "51.2 for subject 's4'"),
        (TRIALS.assign(rt=TRIALS["rt"] * np.tile([1, -1], 40)), "40 negative response times, such as -0.55 on line 3"),
        (rename_trials(rt="a.rt").assign(**{"b.rt": 2}), "both 'a.rt' and 'b.rt'.*--column rt=NAME"),
        (rename_trials(TRIALS.assign(copy=2), copy="rt"), "both 'rt' and 'rt'"),
        (TRIALS.assign(participant=np.arange(80) % 2), "both 'subject' and 'participant'"),
        (rename_trials(subject="ID"), "--column subject=ID"),
        (rename_trials(TRIALS.assign(correct=np.arange(80) % 2), subject="subj_idx", correct="response"), "the choice"),
        (rename_trials(correct="response"), "no column 'correct'"),
        (append_trials(TRIALS, ["yes"]), "line 82: column 'rt' holds 'yes'"),
        (TRIALS.assign(correct=None), r"No trial .*no accuracy: 80"),
    ],
)
def test_ambiguous_tables_are_rejected_with_the_cause(read_trials, content, message):
    with pytest.raises(tb.InputError, match=message):
        read_trials(content)


@pytest.mark.parametrize(
    ("columns", "subject_count"), [({"subject": "ID"}, 4), ({"monkey": "id"}, 4), ({"subject": ""}, 1)]
)
def test_column_option_selects_the_subject_column(read_trials, columns, subject_count):
    assert read_trials(rename_trials(subject="ID"), columns=columns)[1].subject_count == subject_count


def test_subject_identifiers_are_exact(read_trials):
    names = {"s1": "7", "s2": "007", "s3": "720575940621039145", "s4": "720575940621039146"}
    assert set(read_trials(TRIALS.replace(names))[0]["subject"]) == set(names.values())


def test_task_switching_counts_first_trials_and_missing_rts(read_trials):
    text = "pp,CTI_ms,switch_type,key.corr,key.rt\n"
    text += "a,200,NA,1,0.9\na,200,stay,1,0.6\nb,200,switch,0,999\nb,200,stay,1,0.7\n"
    observations, counts = read_trials(text, "task-switching")
    assert observations[["preparation_ms", "rt_s"]].fillna(0).to_numpy().tolist() == [[200, 0.6], [200, 0], [200, 0.7]]
    assert counts == (2, {"no transition": 1}, 1)


def test_dual_task_checks_the_unit_of_each_subject(read_trials):
    text = "Subject,SOA,acc1,RT1,acc2,RT2\na,50,1,600,1,900\nb,50,1,700,1,800\n"
    assert read_trials(text, "dual-task")[0]["rt_s"].tolist() == [0.9, 0.8]
    with pytest.raises(tb.InputError, match=r"'RT2'.* subject 'c'"):
        read_trials(text + "c,50,1,700,1,0.8\n", "dual-task")


def test_change_detection_counts_unanswered_trials(read_trials):
    text = "participant,set_size,change,response\na,,,\na,2,yes,yes\nb,4,no,\nb,4,no,no\n"
    observations, counts = read_trials(text, "working-memory")
    assert (observations["said_change"].tolist(), counts) == ([1, 0], (2, {"no response": 1}, 0))


def test_transitive_inference_counts_subjects_at_chance_and_ignores_timeouts(read_trials):
    text = "subject,Item_1,Item_2,correct,rt\n" + "a,1,2,1,0.5\nb,1,2,0,0.7\n" * 9 + "a,1,3,1,999\na,2,3,,0\n"
    observations, counts = read_trials(text, "transitive-inference")
    assert observations["rt_s"].mean() == 0.5
    assert counts == (1, {"subject at chance or mostly unanswered": 9, "no response": 1}, 1)


@pytest.mark.parametrize(
    ("protocol", "trial_count"),
    [
        *((name, 30) for name in ("decision", "dual-task", "task-switching", "free-recall", "transitive-inference")),
        ("working-memory", 8),
        pytest.param("reactivation", 8, marks=pytest.mark.slow),
    ],
)
def test_observations_csv_gives_the_measures_of_its_run(read_trials, protocol, trial_count):
    paradigm = load_paradigm(protocol)
    if paradigm.behave:
        experiment = tb.Experiment(trial_count, 0, "exact", tb.Circuit())
        observations = paradigm.behave(experiment, load_protocol(protocol).settings(), None)[1]
    else:
        observations = tb.run_protocol(protocol, backend="exact", trials=trial_count).observations
    expected, actual = paradigm.curves(observations), paradigm.curves(read_trials(observations, protocol)[0])
    assert list(actual) == list(expected)
    for name, curve in expected.items():
        assert actual[name].to_dict() == pytest.approx(curve.to_dict(), nan_ok=True)


def test_observations_csv_of_two_stimuli_keeps_its_modes(read_trials):
    text = "mode,subject,best,probability\nsampling,0,mixture,0.9\nattention,0,average,0.8\n"
    curves = load_paradigm("two-stimuli").curves(read_trials(text, "two-stimuli")[0])
    assert curves["accounts_by_sampling"]["all", "mixture"] == curves["accounts_by_attention"]["all", "average"] == 1


def test_two_stimuli_counts_the_trials_of_unusable_triplets(read_trials):
    counts = np.concatenate([poisson.ppf(np.linspace(0.025, 0.975, 20), mean) for mean in (5, 40, 22)])
    usable = pd.DataFrame({"cell": "a", "condition": np.repeat(["A", "B", "AB"], 20), "count": counts})
    trials = pd.concat([usable, usable[:7].assign(cell="b")])
    assert read_trials(trials, "two-stimuli")[1] == (1, {"unusable triplet": 7}, 0)


@pytest.mark.slow
def test_compare_reports_counts_in_json_terminal_and_report(decision_result, tmp_path, capsys):
    decision_result.save(tmp_path / "run")
    append_trials(TRIALS, [999, 999, 0.01]).to_csv(tmp_path / "trials.csv", index=False)
    assert main(["compare", str(tmp_path / "run"), str(tmp_path / "trials.csv"), "--out", str(tmp_path / "out")]) == 0
    assert "Excluded trial count 3 Excluded trials by reason timeout 2" in " ".join(capsys.readouterr().out.split())
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["subject_count"], summary["excluded_trial_count"]) == (4, 3)
    assert summary["excluded_trials_by_reason"] == {"timeout": 2, "RT under 100 ms": 1}
    report = (tmp_path / "out/report.html").read_text()
    assert "Subject count</th><td>4" in report and "timeout</th><td>2" in report


def test_compare_with_published_summaries_reports_counts(decision_result):
    summary = tb.compare(decision_result).summary
    assert (summary["subject_count"], summary["excluded_trial_count"]) == (1, 1)


@pytest.mark.slow
def test_dataframes_are_accepted(decision_result):
    offsets = TRIALS["subject"].map({"s1": -0.04, "s2": -0.01, "s3": 0.02, "s4": 0.03})
    trials = append_trials(TRIALS.assign(rt=TRIALS["rt"] + offsets), [999]).set_index("subject")
    options = {"backend": "exact", "trials": 20}
    fitted = tb.fit("decision", trials, {"lead": 2, "cycle_ms": 150, "gain": 8.6}, splits=1, **options)
    for summary in tb.compare(decision_result, trials).summary, fitted.summary:
        assert (summary["subject_count"], summary["excluded_trial_count"]) == (4, 1)
        assert [point["data"] for point in summary["measures"][1]["points"]] == pytest.approx([600, 450])
        assert " DataFrame.csv" in summary["command"]
    assert set(tb.run_protocol("decision", data=trials, **options).observations["coherence"]) == {0.128, 0.512}
    with pytest.raises(tb.InputError, match=r"^Line 82 of the DataFrame has '2'"):
        tb.compare(decision_result, append_trials(TRIALS, [0.5], 2))
    with pytest.raises(tb.InputError, match="a path or a pandas DataFrame, not a dict"):
        tb.compare(decision_result, TRIALS.to_dict())


def test_rows_dropped_by_a_custom_reader_are_counted(tmp_path):
    append_trials(TRIALS, [None, None]).to_csv(tmp_path / "trials.csv", index=False)
    paradigm = tb.Paradigm(lambda source: source.table(["rt"], ["participant"]).dropna(), dict, {}, ())
    counts = paradigm.read_data(tb.Source(tmp_path / "trials.csv"))[1]
    assert counts.excluded_trials_by_reason == {"dropped by the protocol's reader": 2}


@pytest.mark.parametrize(
    ("protocol", "subject_count", "excluded_trial_count"),
    [("decision", 1, 1), ("task-switching", 103, 0), ("transitive-inference", 55, 32_400 - 8818)],
)
@pytest.mark.real_data
def test_public_data_match_reference_counts(protocol, subject_count, excluded_trial_count):
    paradigm = load_paradigm(protocol)
    counts = paradigm.read_data(tb.Source(get_data_path(paradigm.studies[0].path)))[1]
    assert counts.subject_count == subject_count
    assert sum(counts.excluded_trials_by_reason.values()) == excluded_trial_count


HEADERS = {
    "decision": "coh,correct,rt,subject",
    "dual-task": "ISI,acc1,rt1,acc2,rt2",
    "task-switching": "CTI,correct,rt,switch_type",
    "working-memory": "sub,N,ischange,resp",
    "transitive-inference": "subject,Item_1,Item_2,correct,rt",
    "free-recall": "subject,list_length,recall_1,recall_2",
}
CELLS = st.sampled_from(["1", "1", "1", "0", "2", "0.5", "500", "-1", "-0.6", "999", "", "NA", "stay", '"', "1e30"])


@pytest.mark.slow
@settings(max_examples=150)
@given(st.sampled_from(list(HEADERS)), st.lists(st.lists(CELLS, min_size=5, max_size=5), max_size=4))
def test_arbitrary_cells_raise_only_input_errors(tmp_path_factory, protocol, rows):
    path, header = tmp_path_factory.getbasetemp() / "arbitrary.csv", HEADERS[protocol]
    path.write_text("\n".join([header, *(",".join(row[: header.count(",") + 1]) for row in rows)]))
    try:
        observations, counts = load_paradigm(protocol).read_data(tb.Source(path))
    except tb.InputError as error:
        assert "\n" not in str(error)
    else:
        assert 1 <= counts.subject_count <= len(observations) <= len(rows)
