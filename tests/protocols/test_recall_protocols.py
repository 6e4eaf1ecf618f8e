"""Free recall, change detection and transitive inference: their measures, readers and mechanisms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psifr import fr
from scipy.io import savemat
from snn_tb.protocols import free_recall, transitive_inference, working_memory
from snn_tb.protocols._readers import recall_lists
from snn_tb.protocols._shared import change_detection

import snn_tb as tb
from snn_tb.measures import capacity, recall
from tests.support import get_data_path

DETECTION_CSV = "sub,N,ischange,resp,prch\n1,2,1,1,0.5\n1,4,0,0,0.5\n"
EVENTS_CSV = "subject,list,position,trial_type,item\n1,1,1,study,A\n1,1,2,study,B\n1,1,1,recall,b\n"
TIMED_TEXT = "1 7 1\n3 99 1 0\n1.5 0.5 2 0\n\n2 8 1\n2 3 0 0\n1 0 0 0\n"
TIMED_CSV = "subject,list_length,recall_1,recall_2,irt_1_s,irt_2_s\n1,2,2,1,1.5,0.5\n"
INFERENCE_CSV = "Participant,Item_1,Item_2,Accuracy\n" + "1,1,2,1\n1,3,2,1\n1,1,3,1\n" * 4


def simulate_task(protocol, trials, backend="exact", circuit=None, design=None, **overrides):
    experiment = tb.Experiment(trials, 0, backend, tb.Circuit(**circuit or {}))
    return protocol.PARADIGM.behave(experiment, protocol.Settings(**overrides), design)[1]


def simulate_curves(protocol, *arguments, **options):
    return protocol.PARADIGM.curves(simulate_task(protocol, *arguments, **options))


def read_table(protocol, path, text=None):
    if text:
        path.write_text(text)
    return protocol.PARADIGM.read(tb.Source(path))


def read_public_data(protocol):
    return read_table(protocol, get_data_path(protocol.PARADIGM.studies[0].path))


def test_recall_measures_match_worked_example():
    recalls = [[3, 2, -1, 1], [-1, 2, 3, 2], [0, 0, 0, 0]]
    assert recall.serial_position(recalls, 3).tolist() == pytest.approx([1 / 3, 2 / 3, 2 / 3])
    assert recall.first_recall(recalls, 3).tolist() == [0, 0.5, 0.5]
    assert recall.lag_crp(recalls, 3).to_dict() == {-2: 0, -1: 0.5, 1: 1}
    with pytest.raises(tb.InputError, match="4 is no position in a list of 3"):
        recall.lag_crp([[4]], 3)


def test_inter_response_times_are_aligned_to_the_end_of_recall():
    recalls, intervals_s = [[3, -1, 1], [2, 3, 0], [1, 2, 0]], [[9, 1, 4], [9, 2, 9], [9, np.nan, 9]]
    assert recall.compute_inter_response_times(recalls, intervals_s).to_dict() == {0: 3, 1: 1}
    with pytest.raises(tb.InputError, match=r"one shape, not \(3, 3\) and \(1, 3\)"):
        recall.compute_inter_response_times(recalls, intervals_s[:1])


def test_timed_text_reader_drops_the_times_of_a_list_with_a_missing_time(tmp_path):
    lists = read_table(free_recall, tmp_path / "lists.txt", TIMED_TEXT)
    assert lists.iloc[:, :6].to_numpy().tolist() == [["7", 3, 3, -1, 1, 0], ["8", 3, 2, 3, 0, 0]]
    np.testing.assert_array_equal(recall_lists.get_intervals(lists), [[1.5, 0.5, 2, np.nan], [np.nan] * 4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TIMED_TEXT + "3 8 2\n", "7 non-empty lines"),
        (TIMED_TEXT.replace("2 3 0 0", "2 3 0"), "Line 6 .* 4 positions"),
        (TIMED_TEXT.replace("1.5", "-1.5"), "Line 3 .* 4 times"),
    ],
)
def test_invalid_timed_text_error_names_the_line(tmp_path, text, message):
    with pytest.raises(tb.InputError, match=message):
        read_table(free_recall, tmp_path / "lists.txt", text)


def test_recall_measures_and_reader_agree_with_psifr(tmp_path):
    generator, words = np.random.default_rng(0), [*"abcdef"]
    responses = [[*generator.choice([*words, "intruder"], generator.integers(0, 8))] for _ in range(60)]
    events = fr.table_from_lists([1] * len(responses), [words] * len(responses), responses)
    events.sample(frac=1, random_state=0).to_csv(tmp_path / "events.csv")
    recalls, merged = (
        read_table(free_recall, tmp_path / "events.csv").filter(like="recall_"),
        fr.merge_free_recall(events),
    )
    assert recall.serial_position(recalls, 6).tolist() == pytest.approx(fr.spc(merged)["recall"].tolist())
    assert recall.first_recall(recalls, 6).tolist() == pytest.approx(
        fr.pnr(merged).query("output == 1")["prob"].tolist()
    )
    expected = fr.lag_crp(merged).reset_index().set_index("lag")["prob"].dropna()
    assert recall.lag_crp(recalls, 6).to_dict() == pytest.approx(expected.to_dict())


@settings(max_examples=30, deadline=None)
@given(st.lists(st.lists(st.integers(-1, 5), min_size=6, max_size=6), min_size=1, max_size=5))
def test_reversing_the_lists_mirrors_the_recall_measures(rows):
    recalls = np.array(rows)
    mirrored = np.where(recalls > 0, 6 - recalls, recalls)
    assert recall.serial_position(recalls, 5).tolist() == recall.serial_position(mirrored, 5).tolist()[::-1]
    assert recall.lag_crp(recalls, 5).to_dict() == {-lag: p for lag, p in recall.lag_crp(mirrored, 5).items()}


def test_cowans_k_is_not_inflated_by_blocks_of_pure_guessing():
    block, changed = [1] * 4 + [0] * 4, [1, 1, 1, 0, 0, 0, 0, 1]
    trials = pd.DataFrame({"subject": 1, "set_size": 4, "block": block, "changed": changed, "said_change": block})
    assert (capacity.hits(trials)[4], capacity.false_alarms(trials)[4]) == (0.75, 0.25)
    assert (capacity.cowans_k(trials)[4], capacity.cowans_k(trials, "block")[4]) == (2, 0)


@pytest.mark.real_data
def test_peers_data_match_reference_values():
    lists = read_public_data(free_recall)
    curves = {name: curve[16] for name, curve in free_recall.compute_curves(lists).items()}
    assert (len(lists), lists["subject"].nunique()) == (3528, 126)
    assert (lists.filter(like="recall_") == recall.INTRUSION).sum(axis=None) == 1189
    assert curves["serial_position"][[1, 8, 16]].tolist() == pytest.approx([0.821, 0.558, 0.924], abs=5e-4)
    assert curves["lag_crp"][[-2, -1, 1, 2]].tolist() == pytest.approx([0.109, 0.262, 0.455, 0.123], abs=5e-4)
    assert curves["first_recall"][16] == pytest.approx(0.455, abs=2e-3)


@pytest.mark.real_data
def test_murdock_data_match_reference_values():
    lists = read_table(free_recall, get_data_path("behaviour/murdock1962_free_recall/MurdData.mat"))
    curves = free_recall.compute_curves(lists)
    assert lists["subject"].nunique() == 45
    assert curves["serial_position"][:, 1].tolist() == pytest.approx([0.461, 0.441, 0.308], abs=6e-4)
    assert curves["lag_crp"][:, 1].tolist() == pytest.approx([0.451, 0.396, 0.377], abs=5e-4)


@pytest.mark.real_data
def test_murdock_and_okada_data_match_reference_values():
    lists = read_table(free_recall, get_data_path(free_recall.STUDIES[2].path))
    recalls, curves = recall_lists.get_recalls(lists), free_recall.compute_curves(lists)
    assert (len(lists), lists["subject"].nunique(), (recalls == recall.INTRUSION).sum()) == (1440, 72, 873)
    assert curves["serial_position"][20][[1, 10, 20]].tolist() == pytest.approx([0.443, 0.190, 0.788], abs=6e-4)
    seven_responses = free_recall.compute_curves(lists[(recalls != 0).sum(axis=1) == 7])["inter_response_time"]
    # The reference values include the few lists whose times the reader drops.
    assert seven_responses.tolist() == pytest.approx([10.89, 6.52, 3.25, 1.83, 0.94, 0.54], rel=0.03)


@pytest.mark.real_data
def test_rouder_data_match_reference_values():
    trials = read_public_data(working_memory)
    pooled = trials.assign(subject=0)
    assert capacity.hits(pooled).tolist() == pytest.approx([0.958, 0.880, 0.799], abs=5e-4)
    assert capacity.false_alarms(pooled).tolist() == pytest.approx([0.065, 0.240, 0.370], abs=5e-4)
    assert capacity.cowans_k(pooled).tolist() == pytest.approx([1.79, 3.20, 3.43], abs=5e-3)
    assert change_detection.compute_curves(trials)["cowans_k"].tolist() == pytest.approx([1.76, 3.01, 2.91], abs=5e-3)


@pytest.mark.real_data
def test_graham_and_spitzer_data_match_reference_values():
    trials = read_public_data(transitive_inference)
    curves = transitive_inference.compute_curves(trials.assign(subject=0))
    assert (trials["subject"].nunique(), trials["correct"].count()) == (55, 8818)
    assert curves["accuracy"].tolist() == pytest.approx([0.661, 0.669, 0.719, 0.761, 0.820, 0.914], abs=5e-4)
    assert curves["response_time"].tolist() == pytest.approx([1.118, 1.086, 1.065, 1.050, 0.986, 0.921], abs=5e-4)
    assert curves["accuracy_without_ends"].tolist() == pytest.approx([0.609, 0.594, 0.666, 0.693], abs=5e-4)


@pytest.mark.parametrize(
    ("protocol", "text", "message"),
    [
        (free_recall, EVENTS_CSV + "1,1,3,study,a\n", "(?i)line 5.*studied once"),
        (free_recall, EVENTS_CSV + "1,1,4,study,C\n", "(?i)line 5.*1, 2, 3"),
        (free_recall, EVENTS_CSV + "1,2,1,recall,A\n", "(?i)line 5.*studied list"),
        (free_recall, EVENTS_CSV + "1,1,1,recall,A\n", "(?i)line 5.*only once"),
        (free_recall, EVENTS_CSV + "1,1,2,distractor,A\n", "(?i)line 5.*study or recall"),
        (free_recall, EVENTS_CSV.replace(",b", ",c"), "no recalled word"),
        (free_recall, TIMED_CSV.replace("0.5", "-0.5"), "(?i)line 2.*a time in seconds"),
        (working_memory, DETECTION_CSV + "1,2,2,1,0.5\n", "(?i)line 4.*ischange"),
        (working_memory, DETECTION_CSV + "1,500,1,1,0.5\n", "(?i)line 4.*set sizes 1 to 32"),
        (working_memory, DETECTION_CSV + "1,2,1,1,50\n", "(?i)line 4.*probability"),
        (transitive_inference, INFERENCE_CSV + "1,0,2,1\n", "(?i)line 14.*rank from 1"),
        (transitive_inference, INFERENCE_CSV + "1,2,2,1\n", "(?i)line 14.*item other than the first"),
        (transitive_inference, INFERENCE_CSV.replace(",1\n", ",0\n"), "no subject above chance"),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, protocol, text, message):
    with pytest.raises(tb.InputError, match=message):
        read_table(protocol, tmp_path / "trials.csv", text)


def test_matlab_reader_parses_single_struct_and_rejects_truncated_file(tmp_path):
    path = tmp_path / "lists.mat"
    savemat(path, {"data": {"recalls": [[3, -1, 0], [1, 2, 3]], "subject": [1, 2], "listLength": 3}})
    assert read_table(free_recall, path).to_numpy().tolist() == [["1", 3, 3, -1, 0], ["2", 3, 1, 2, 3]]
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(tb.InputError, match="Cannot read"):
        read_table(free_recall, path)


@pytest.mark.parametrize(
    ("protocol", "text", "measure", "conditions"),
    [
        (free_recall, EVENTS_CSV, "serial_position", [(2, 1), (2, 2)]),
        (working_memory, DETECTION_CSV, "cowans_k", [2, 4]),
        (transitive_inference, INFERENCE_CSV, "accuracy", [1, 2]),
    ],
)
def test_simulation_uses_conditions_of_data_and_ignores_outcomes(tmp_path, protocol, text, measure, conditions):
    design = read_table(protocol, tmp_path / "trials.csv", text)
    observed = simulate_task(protocol, 20, design=design)
    assert protocol.PARADIGM.curves(observed)[measure].index.tolist() == conditions
    without_outcomes = design.drop(columns=["recall_1", "said_change", "correct", "rt_s"], errors="ignore")
    assert simulate_task(protocol, 20, design=without_outcomes).equals(observed)


def simulate_recall_curves(**overrides):
    design, parameters = pd.DataFrame({"list_length": [16] * 3000}), free_recall.Settings(**overrides).model_dump()
    lists = free_recall.PARADIGM.likelihood.simulate(parameters, design, np.random.default_rng(0))
    return {name: curve[16] for name, curve in free_recall.compute_curves(lists).items()}


def test_contiguity_requires_persistence_and_asymmetry_requires_partial_reinstatement():
    intact, no_persistence, full_reinstatement = (
        simulate_recall_curves(**lesion)["lag_crp"]
        for lesion in ({}, {"persistence": 0, "facilitation": 0}, {"reinstatement": 1, "facilitation": 0})
    )
    assert intact[1] > 1.2 * intact[-1] > 3 * intact[-3]
    assert no_persistence[1] == pytest.approx(no_persistence[3], abs=0.03)
    assert full_reinstatement[1] == pytest.approx(full_reinstatement[-1], abs=0.05)


def test_facilitation_widens_recency():
    without, facilitated = (simulate_recall_curves(facilitation=value)["serial_position"] for value in (0, 1))
    assert facilitated[13] > without[13] + 0.2


def test_primacy_requires_that_failures_cue_the_start_of_the_list():
    intact, lesioned = simulate_recall_curves(), simulate_recall_curves(start_cue=0)
    assert intact["first_recall"][1] > 2 * intact["first_recall"][8]
    assert intact["serial_position"][1] > intact["serial_position"][8] + 0.2
    assert lesioned["serial_position"][1] < lesioned["serial_position"][8]


def test_recall_slows_because_failures_take_cycles():
    intact = simulate_recall_curves()["inter_response_time"]
    assert intact[0] > 1.2 * intact[5]
    assert simulate_recall_curves(failure=-10)["inter_response_time"].tolist() == pytest.approx([0.15] * 6, abs=0.01)


def test_detection_requires_facilitation_and_guesses_depend_on_change_probability():
    intact, lesioned = simulate_curves(working_memory, 100), simulate_curves(working_memory, 100, facilitation=0)
    assert intact["cowans_k"].tolist() == pytest.approx([1.75, 3, 3], abs=0.4)
    assert lesioned["cowans_k"].abs().max() < 0.35
    assert lesioned["false_alarms"][0.7].mean() > lesioned["false_alarms"][0.3].mean() + 0.25
    assert simulate_curves(working_memory, 100, lapse=1)["cowans_k"].abs().max() < 0.35


def test_refreshing_maintains_capacity_over_long_retention_interval():
    assert simulate_curves(working_memory, 30, retention_ms=6000)["cowans_k"][5] > 2


def test_learned_ranks_match_the_order_protocol():
    sweep = [(2, 1), (2, 3), (4, 3)]
    first, second = np.array([*sweep * 5, (4, 1)]).T
    trials = pd.DataFrame({"first": first, "second": second, "feedback": abs(first - second) == 1})
    ranks, is_trained = transitive_inference.simulate_learning(
        pd.concat([trials.assign(subject=name) for name in "ab"]), 0.25
    )
    expected = tb.mizraji.learned_ranks(4, [(low + 1, low, 1 / 3) for low in range(3)], sweeps=5)
    assert ranks[-1] == pytest.approx(expected[[3, 0]])
    assert is_trained.tolist() == ([False] * 3 + [True] * 12 + [False]) * 2


@pytest.mark.slow
def test_inference_requires_ranks_and_pair_memory_improves_only_adjacent_pairs():
    intact, unranked, unpaired = (
        simulate_curves(transitive_inference, 2000, **lesion)["accuracy"]
        for lesion in ({}, {"learning_rate": 0}, {"pair_evidence": 0})
    )
    assert intact[6] > intact[4] > intact[2] > 0.6
    trial_counts = 12_000 * np.array([10, 8, 6, 4, 2]) / 54
    assert (abs(unranked.loc[2:] - 0.5) < 3.5 * np.sqrt(0.25 / trial_counts)).all()
    assert intact[1] > unpaired[1] + 0.05
    assert intact.loc[2:].equals(unpaired.loc[2:])
