"""The exact plasticity rules, against worked examples and the model that a trial leaves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import snn_tb as tb
from snn_tb.theory import exact, plasticity
from snn_tb.theory.program import Program
from snn_tb.theory.steps import MAX_CYCLES
from tests.support.plastic_cases import create_plastic_model, create_plastic_steps

Q = np.array([2.0, -1.0])
X = expit(Q) - 0.5
BLANK = tb.Model(dict.fromkeys("abc", np.zeros(2)), {"class": ["a", "b"], "other": ["c"]})


def simulate_exactly(model, steps, trials=1, seed=0):
    return tb.simulate(model, steps, trials, seed, "exact")


def assert_hebbian_update(model, factors):
    np.testing.assert_allclose(model.weights.embeddings, np.outer(factors, X), atol=1e-12)
    assert model.weights.upward is None
    logits_at_rest = model.weights.biases + model.weights.embeddings.sum(axis=1) / 2
    np.testing.assert_allclose(logits_at_rest, np.divide(factors, 4), atol=1e-12)


def test_teach_moves_weights_from_the_sampled_to_the_correct_index():
    run = simulate_exactly(BLANK, [tb.Show(Q), tb.Teach("class", "a", 0.5)], 12)
    assert set(run.labels[0]) == {"a", "b"}
    for trial, label in enumerate(run.labels[0]):
        assert_hebbian_update(run.final_model(trial), [0.5, -0.5, 0] if label == "b" else [0, 0, 0])
    np.testing.assert_allclose(run.final_q, [Q] * 12)


def test_reward_changes_only_the_chosen_index_by_reward_minus_baseline():
    run = simulate_exactly(BLANK, [tb.Show(Q), tb.Reward("class", "a", 0.5)], 24)
    expected = {"aa": [0, 0, 0], "ab": [0.5, 0, 0], "ba": [0, 0, 0], "bb": [0, -0.5, 0]}
    outcomes = run.labels[0] + run.labels[1]
    assert set(outcomes) == set(expected)
    for trial, outcome in enumerate(outcomes):
        assert_hebbian_update(run.final_model(trial), expected[outcome])


def test_mean_update_of_teach_is_the_gradient_of_the_log_likelihood():
    model = BLANK.replace(biases={"a": -1.0})
    run = simulate_exactly(model, [tb.Show(Q), tb.Teach("class", "a", 1)], 4000)
    gradient = np.outer([1, 0] - softmax([-1, 0]), X)
    np.testing.assert_allclose(run.learned["upward_changes"].mean(axis=0), gradient, atol=4 * 0.5 * X[0] / 4000**0.5)


@pytest.mark.parametrize(("distance", "count"), [(0.9, 1), (1.1, 2)])
def test_categorize_recruits_beyond_the_threshold_and_moves_the_winner_within_it(distance, count):
    step = tb.Categorize("kind", np.mean((2 * X) ** 2) / distance, 0.25, temperature=1e-4)
    model = simulate_exactly(BLANK, [tb.Show(Q), step, tb.Clear(), tb.Show(-Q), step]).final_model()
    assert model.domains["kind"] == ("kind 0", "kind 1")[:count]
    assert model.free_indices == BLANK.free_indices - count
    shares = [[0.5]] if count == 1 else [[1], [-1]]
    np.testing.assert_allclose(model.weights.embeddings[3:], shares * Q)
    np.testing.assert_allclose(model.weights.upward[3:], shares * (4 * X))
    logits = model.weights.biases[3:] + model.weights.upward[3:] @ expit(Q)
    np.testing.assert_allclose(logits, 2 * X @ X - 2 * ((X - shares * X) ** 2).sum(axis=1))


def test_categorize_respects_capacity_and_continues_from_a_final_model():
    def create_steps(states, **options):
        step = tb.Categorize("kind", 0.001, temperature=1e-4, **options)
        return [item for state in states for item in (tb.Clear(), tb.Show(state), step)]

    first = simulate_exactly(BLANK, create_steps([Q, -Q, [3, 3]], capacity=2)).final_model()
    assert len(first.domains["kind"]) == 2
    frozen = simulate_exactly(first, create_steps([[-3, -3], [-3, -3]], learning_rate=0))
    assert frozen.labels.loc[0].tolist() == ["kind 2", "kind 2"]
    assert frozen.final_model().to_dataset().identical(first.to_dataset())
    assert len(simulate_exactly(first, create_steps([[-3, -3]])).final_model().domains["kind"]) == 3


def test_bind_replaces_the_links_of_its_source_and_relation_only():
    links = [("c", "r", "a", 2.0), ("c", "s", "a", 1.0), ("b", "r", "a", 0.0), (None, "r", "a", 0.5)]
    steps = [tb.Activate("c"), tb.Bind("r", "b", 7), tb.Bind("new", "a")]
    model = simulate_exactly(BLANK.replace(links=links), steps).final_model()
    assert set(model.links) == {*links[1:], ("c", "r", "b", 7.0), ("c", "new", "a", 30.0)}


@pytest.mark.parametrize(("between", "logit"), [([tb.Activate("b")], 2), ([tb.Read(), tb.Clear()], 0)])
def test_prime_adds_links_to_the_logits_until_clear(between, logit):
    model = BLANK.replace(links=[("c", "r", "a", 2.0)], biases={"b": 0.5})
    table = tb.exact_probabilities(model, [tb.Activate("c"), tb.Prime("r"), *between, tb.Sample("class")])
    np.testing.assert_allclose(table["probability"], softmax([logit, 0.5]))


def test_repeat_counts_its_sample_and_not_those_of_a_plastic_step():
    model = BLANK.replace(biases={"a": 50.0}, domains={"class": ["a", "b"], "other": ["b", "c"]})
    run = simulate_exactly(model, [tb.Repeat([tb.Sample("class"), tb.Reward("other", "c", 0)], until=3)], 20)
    assert (run.cycles.query("domain == 'class'").groupby("trial").size() == 3).all()


@settings(max_examples=6)
@given(st.integers(0, 1000))
def test_final_model_continues_as_the_trial_would(seed):
    model, steps = create_plastic_model(), create_plastic_steps(2, seed)
    probe = [tb.Clear(), tb.Show(np.linspace(-1, 1, 8)), tb.Sample("kind", 9), tb.Sample("class", via="r")]
    probe += [tb.Attend(), tb.Sample("class"), tb.Sample("episode"), tb.Prime("s"), tb.Sample("class", 9)]
    training, whole = (simulate_exactly(model, items, seed=seed) for items in (steps, steps + probe))

    def score_run(program, labels):
        indices = [[program.model.index(label) if isinstance(label, str) else -1 for label in labels]]
        return exact.Trials(program, np.arange(1)).score_labels(np.array(indices))

    labels = whole.cycles["label"].tolist()
    probe_program = Program(training.final_model(), probe)
    joint, first = score_run(whole.program, labels), score_run(training.program, training.cycles["label"])
    second = score_run(probe_program, labels[-len(probe_program.rows) :])
    np.testing.assert_allclose(joint.probability, first.probability * second.probability, rtol=1e-9)
    np.testing.assert_allclose(joint.final_q, second.final_q, atol=1e-9)


def test_saved_run_restores_its_steps_and_final_model(tmp_path):
    steps = [*create_plastic_steps(2), tb.Teach("class", ["a", "b"], [0.1, 0.2])]
    run = simulate_exactly(create_plastic_model(), steps, 2)
    run.save(tmp_path / "run.nc")
    loaded = tb.load(tmp_path / "run.nc")
    assert [*map(repr, loaded.steps)] == [*map(repr, steps)]
    assert loaded.final_model(1).to_dataset().identical(run.final_model(1).to_dataset())
    assert len(run.to_groups()["/steps"]) == 2


@pytest.mark.parametrize(
    ("create_steps", "message"),
    [
        (lambda: [tb.Teach("class", "a", -1)], "learning_rate of Teach must be from 0 to 100"),
        (lambda: [tb.Reward("class", None, 1)], "label of Reward"),
        (lambda: [tb.Teach("clas", "a", 1)], "class"),
        (lambda: [tb.Teach("class", ["a", "c"], 1)], "'c', which is not in its domain"),
        (lambda: [tb.Reward("class", "c", 1)], "'c', which is not in its domain"),
        (lambda: [tb.Sample("other"), tb.Teach("class", None, 1)], "'c', which is not in its domain"),
        (lambda: [tb.Teach("class", None, 1)], "none has fired"),
        (lambda: [tb.Bind("r", "a")], "none has fired"),
        (lambda: [tb.Prime("r"), tb.Activate("a"), tb.Bind("r", "a")], "no index has fired"),
        (lambda: [tb.Activate("a"), tb.Prime("r")], "relation"),
        (lambda: [tb.Activate("a"), tb.Bind("r", "a"), tb.Prime("r"), tb.Prime("r")], "second Prime"),
        (lambda: [tb.Categorize("kind", 2)], "threshold of Categorize"),
        (lambda: [tb.Categorize("kind", 0.1, capacity=5000)], "4,096 free indices"),
        (lambda: [tb.Sample("kind"), tb.Categorize("kind", 0.1)], "still empty"),
        (lambda: [tb.Categorize("kind", 0.1, 0), tb.Sample("kind")], "still empty"),
        (lambda: [tb.Categorize("kind", 0.1), tb.Activate("kind 1")], "may not have recruited"),
        (lambda: [tb.Store("x", "kind"), tb.Categorize("kind", 0.1)], "own domain"),
        (lambda: [tb.Repeat([tb.Read()], max_cycles=MAX_CYCLES + 1)], "250,000"),
    ],
)
def test_invalid_plastic_steps_are_rejected(create_steps, message):
    with pytest.raises(tb.InputError, match=message):
        Program(BLANK, create_steps())


def test_too_many_plastic_links_are_rejected(monkeypatch):
    monkeypatch.setattr(plasticity, "MAX_PLASTIC_LINKS", 3)
    with pytest.raises(tb.InputError, match="need 4 synapses"):
        Program(BLANK, [tb.Sample("class"), tb.Bind("r", "a"), tb.Bind("r", "c")])
