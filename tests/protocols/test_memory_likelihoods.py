"""The likelihoods of the memory protocols, against the exact interpreter and the spiking network, and the rival CMR."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from snn_tb.protocols import free_recall, transitive_inference, working_memory
from snn_tb.protocols._readers import inference_trials, recall_lists
from snn_tb.protocols._shared import detection_likelihood
from snn_tb.protocols.free_recall import cmr, model

import snn_tb as tb
from snn_tb.theory import exact
from snn_tb.theory.program import Program

MIN_P_VALUE = 1e-3
RECALL_MODELS = {
    "model": (free_recall.PARADIGM.likelihood, free_recall.Settings(stopping=2).model_dump()),
    "cmr": (cmr.LIKELIHOOD, {**cmr.LIKELIHOOD.initial, "log_stop_scale": -2}),
}
each_recall_model = pytest.mark.parametrize(("likelihood", "parameters"), RECALL_MODELS.values(), ids=RECALL_MODELS)


def build_lists(length, sequences):
    width = max(1, *map(len, sequences))
    return recall_lists.build_observations(
        "a", length, np.array([[*row, *[0] * (width - len(row))] for row in sequences])
    )


def list_sequences(length):
    return [row for count in range(length + 1) for row in permutations(range(1, length + 1), count)]


def compute_sequence_probabilities(likelihood, parameters, length):
    return np.exp(likelihood.prepare(build_lists(length, list_sequences(length)))(parameters))


def compute_sequence_p_value(lists, likelihood, parameters):
    """Test the frequencies of all recall sequences against the likelihood, by a chi-square test."""
    length = lists["list_length"].iloc[0]
    counts = pd.Series([tuple(dict.fromkeys(row[row > 0])) for row in recall_lists.get_recalls(lists)]).value_counts()
    observed = [counts.to_dict().get(row, 0) for row in list_sequences(length)]
    return stats.chisquare(observed, len(lists) * compute_sequence_probabilities(likelihood, parameters, length)).pvalue


def simulate_task(protocol, trials, backend="exact", design=None, circuit=None, **overrides):
    experiment = tb.Experiment(trials, 0, backend, tb.Circuit(**circuit or {}))
    return protocol.PARADIGM.behave(experiment, protocol.Settings(**overrides), design)[1]


@each_recall_model
@settings(max_examples=15, deadline=None)
@given(length=st.integers(1, 4), data=st.data())
def test_sequence_probabilities_sum_to_one_within_the_bounds(likelihood, parameters, length, data):
    values = {name: data.draw(st.floats(*bounds)) for name, bounds in likelihood.bounds.items()}
    probabilities = compute_sequence_probabilities(likelihood, parameters | values, length)
    assert probabilities.sum() == pytest.approx(1)
    assert (probabilities > 0).all()


@pytest.mark.parametrize("overrides", [{}, {"reinstatement": 0, "persistence": 0, "temperature": 0.5, "end_cue": 1}])
def test_recall_logits_give_the_interpreter_probabilities_of_label_sequences(overrides):
    length, options = 5, free_recall.Settings(**overrides)
    network = model.build_model(length, options)
    program, trials = Program(network, model.build_steps(network, options), 20), np.arange(20)
    generator = np.random.default_rng(0)
    histories = exact.Trials(program, trials).sample_histories(lambda row, subset: generator.random(len(subset)))
    columns = {index: column for column, index in enumerate([*program.recruits, *range(len(model.CONTROL_LABELS))])}
    for labels, expected in zip(histories.labels[:, program.min_cycle_count - 1 :], histories.probability, strict=True):
        weights, previous, probability = np.exp(model.compute_recall_logits(length, options)), -1, 1.0
        for winner in (columns[label] for label in labels if label != exact.SKIPPED):
            probability *= weights[previous, winner] / weights[previous].sum()
            weights[:, winner] *= winner >= length
            previous = winner
        assert probability == pytest.approx(expected, rel=1e-3)


def test_recall_likelihood_equals_the_sum_over_unobserved_failures():
    length, (likelihood, parameters) = 3, RECALL_MODELS["model"]
    weights, expected = np.exp(model.compute_recall_logits(length, free_recall.Settings(**parameters))), []
    failures = np.arange(length, length + model.STAGE_COUNT)
    for sequence in list_sequences(length):
        remaining, previous, probability = weights.copy(), -1, 1.0
        for winner in [*np.subtract(sequence, 1).astype(int), -1]:
            chain = remaining / remaining.sum(axis=1, keepdims=True)
            absorption = np.linalg.solve(np.eye(len(failures)) - chain[np.ix_(failures, failures)], chain[failures])
            probability *= chain[previous, winner] + chain[previous, failures] @ absorption[:, winner]
            remaining[:, winner], previous = 0, winner
        expected.append(probability)
    assert compute_sequence_probabilities(likelihood, parameters, length) == pytest.approx(expected, rel=1e-3)


@each_recall_model
def test_simulated_sequences_follow_the_likelihood(likelihood, parameters):
    lists = likelihood.simulate(parameters, build_lists(3, [[]] * 20_000), np.random.default_rng(0))
    assert compute_sequence_p_value(lists, likelihood, parameters) > MIN_P_VALUE


@each_recall_model
def test_intrusions_and_repetitions_are_ignored(likelihood, parameters):
    terms = likelihood.prepare(build_lists(4, [[4, 2], [-1, 4, 4, -1, 2, 4], [], [-1], [2, 4]]))(parameters)
    assert terms[[1, 3]] == pytest.approx(terms[[0, 2]])
    assert terms[4] != pytest.approx(terms[0])


@each_recall_model
def test_interleaved_list_lengths_keep_their_rows(likelihood, parameters):
    parts = [build_lists(6, [[6, 1]]), build_lists(2, [[2]]), build_lists(6, [[3]])]
    design = recall_lists.concatenate_observations(parts).assign(subject=[*"abc"]).set_axis([7, 7, 2])
    assert likelihood.prepare(design)(parameters) == pytest.approx(
        [likelihood.prepare(p)(parameters)[0] for p in parts]
    )
    design = pd.concat([design] * 30)
    simulated = likelihood.simulate(parameters, design, np.random.default_rng(0))
    assert simulated[["subject", "list_length"]].equals(design[["subject", "list_length"]])
    highest_positions = pd.Series(recall_lists.get_recalls(simulated).max(axis=1))
    assert highest_positions.groupby(design["subject"].to_numpy()).max().tolist() == [6, 2, 6]


def test_cmr_matches_worked_example():
    parameters = dict.fromkeys(cmr.PARAMETERS, 0.0) | {"encoding_drift": 0.6, "recall_drift": 0.5, "primacy_scale": 1}
    parameters |= {"primacy_decay": np.log(2), "log_shared_support": np.log(0.1), "item_support": 0.2}
    parameters |= {"log_sensitivity": np.log(2), "log_stop_scale": np.log(0.1), "stop_growth": np.log(3)}
    # The contexts over (word 1, word 2, start) are (0.6, 0, 0.8) and (0.48, 0.6, 0.64). Their dot product is 0.8.
    first, second = 2 * 0.8 + 0.2 * 0.48 + 0.1 * 0.6, 1.5 * 1 + 0.1 * 0.48 + 0.2 * 0.6
    share = second**2 / (first**2 + second**2)
    terms = cmr.prepare_likelihood(build_lists(2, [[], [2], [2, 1]]))(parameters)
    assert np.exp(terms) == pytest.approx([0.1, 0.9 * share * 0.3, 0.9 * share * 0.7])


def test_cmr_start_drift_raises_first_recall_of_first_word_and_learning_rate_raises_backward_transitions():
    def simulate_curves(**overrides):
        design = build_lists(16, [[]] * 2000)
        lists = cmr.simulate_design({**cmr.LIKELIHOOD.initial, **overrides}, design, np.random.default_rng(0))
        return free_recall.compute_curves(lists)

    intact = simulate_curves()
    assert intact["first_recall"][16, 1] > 2 * simulate_curves(start_drift=0)["first_recall"][16, 1]
    assert intact["lag_crp"][16, -1] > 1.5 * simulate_curves(learning_rate=0)["lag_crp"][16, -1]


@pytest.mark.slow
@pytest.mark.parametrize(("circuit", "is_consistent"), [({}, True), ({"lesion_storage": 1}, False)])
def test_spiking_recall_sequences_follow_the_likelihood_unless_storage_is_lesioned(circuit, is_consistent):
    lists = simulate_task(free_recall, 1000, "cpu", circuit=circuit, list_lengths=(3,), stopping=2)
    assert (compute_sequence_p_value(lists, *RECALL_MODELS["model"]) > MIN_P_VALUE) == is_consistent


@pytest.mark.slow
def test_spiking_recall_of_long_lists_has_the_predicted_log_likelihood_and_duration():
    likelihood, parameters = free_recall.PARADIGM.likelihood, free_recall.Settings().model_dump()
    spiking = simulate_task(free_recall, 300, "cpu")
    predicted = likelihood.simulate(parameters, pd.concat([spiking] * 20), np.random.default_rng(0))
    for measure in (
        lambda lists: likelihood.prepare(lists)(parameters),
        lambda lists: (recall_lists.get_recalls(lists) > 0).sum(axis=1),
        lambda lists: np.nansum(recall_lists.get_intervals(lists), axis=1),
    ):
        assert stats.ttest_ind(measure(spiking), measure(predicted)).pvalue > MIN_P_VALUE


def compute_detection_p_value(trials, **overrides):
    """Test the number of responses "change" in each condition against the likelihood, by a chi-square test."""
    trials = trials.dropna(subset="said_change")
    expected = detection_likelihood.prepare_design(trials)(working_memory.Settings(**overrides).model_dump())
    terms = trials.assign(error=trials["said_change"] - expected, variance=expected * (1 - expected))
    sums = terms.groupby(detection_likelihood.DESIGN_COLUMNS)[["error", "variance"]].sum()
    return stats.chi2.sf((sums["error"] ** 2 / sums["variance"]).sum(), len(sums))


@pytest.mark.parametrize("overrides", [{}, {"square_facilitation_cycles": 2.5, "lapse": 0.3, "retention_ms": 300}])
def test_detection_likelihood_predicts_the_exact_model(overrides):
    design = pd.DataFrame({"change_probability": [0.3, 0.7, 0.7], "set_size": [2, 5, 8]})
    trials = simulate_task(working_memory, 100, design=design, **overrides)
    assert compute_detection_p_value(trials, **overrides) > MIN_P_VALUE
    assert compute_detection_p_value(trials, **overrides | {"square_facilitation_cycles": 6}) < MIN_P_VALUE


@pytest.mark.slow
@pytest.mark.parametrize(("circuit", "is_consistent"), [({}, True), ({"lesion_storage": 1}, False)])
def test_detection_likelihood_predicts_spikes_unless_storage_is_lesioned(circuit, is_consistent):
    design = pd.DataFrame({"change_probability": 0.7, "set_size": [2, 6]})
    trials = simulate_task(working_memory, 24, "cpu", design, circuit)
    assert (compute_detection_p_value(trials) > MIN_P_VALUE) == is_consistent


def test_simulated_detection_responses_follow_the_likelihood():
    likelihood, parameters = working_memory.PARADIGM.likelihood, working_memory.Settings().model_dump()
    design = pd.DataFrame({"change_probability": 0.5, "set_size": 4, "changed": [0, 1] * 2000})
    trials = likelihood.simulate(parameters, design, np.random.default_rng(0))
    assert compute_detection_p_value(trials) > MIN_P_VALUE
    reversed_trials = trials.assign(said_change=1 - trials["said_change"])
    terms = [likelihood.prepare(table)(parameters) for table in (trials, reversed_trials)]
    assert np.exp(terms).sum(axis=0) == pytest.approx(1)
    assert terms[0].mean() > terms[1].mean()


def compute_inference_p_value(trials, **overrides):
    """Test that the likelihood's gradient has a mean of 0 in every free parameter, by a score test."""
    likelihood = transitive_inference.PARADIGM.likelihood
    compute_terms, parameters = likelihood.prepare(trials), transitive_inference.Settings(**overrides).model_dump()
    changed = [compute_terms(parameters | {name: parameters[name] * 1.0001}) for name in likelihood.bounds]
    scores = changed - compute_terms(parameters)
    return stats.chi2.sf(scores.sum(axis=1) @ np.linalg.solve(scores @ scores.T, scores.sum(axis=1)), len(scores))


def test_inference_likelihood_predicts_the_exact_model_and_its_own_simulation():
    trials = simulate_task(transitive_inference, 500)
    parameters = transitive_inference.Settings().model_dump()
    for table in trials, transitive_inference.LIKELIHOOD.simulate(parameters, trials, np.random.default_rng(0)):
        assert compute_inference_p_value(table) > MIN_P_VALUE
        assert compute_inference_p_value(table, learning_rate=0.05) < MIN_P_VALUE


def test_inference_likelihood_without_rt_scores_the_choice_and_without_response_is_zero():
    design = inference_trials.create_design(np.random.default_rng(0), subject_count=1).iloc[:2]
    trials, likelihood = design.assign(correct=[1, np.nan], rt_s=np.nan), transitive_inference.LIKELIHOOD
    terms = likelihood.prepare(trials)(transitive_inference.Settings().model_dump())
    assert terms == pytest.approx([np.log(0.5), 0], abs=1e-3)
    assert likelihood.count_trials(trials) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("circuit", "is_consistent"), [({}, True), ({"lesion_products": 1}, False)])
def test_inference_likelihood_predicts_spikes_unless_products_are_lesioned(circuit, is_consistent):
    design = inference_trials.create_design(np.random.default_rng(0), subject_count=20, item_count=4)
    trials = simulate_task(transitive_inference, 150, "cpu", design, circuit)
    assert (compute_inference_p_value(trials) > MIN_P_VALUE) == is_consistent
