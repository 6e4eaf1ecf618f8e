"""`tell`, and training that continues from a model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.learning.query import compile_query
from snn_tb.learning.told_facts import list_told_facts
from tests.support.command_runner import cli as cli

DOMAINS = {"entity": ["Ann", "Bob", "Cy"], "predicate": ["likes", "owns"], "time": ["(always)"]}
UNTRAINED = tb.blank_model(DOMAINS | {"inverse predicate": ["likes⁻¹", "owns⁻¹"]}, ensembles=128, hidden=4)


def compute_answers(model, subject, predicate, inverse=False):
    """Return the exact probability of each answer."""
    table = tb.exact_probabilities(model, compile_query(model, subject, predicate, inverse, None, 1))
    return table.groupby("entity")["probability"].sum()


def measure_recall(model, facts, backend):
    """Return the proportion of samples that give each fact's object, with all queries in one run."""
    queries = [compile_query(model, *fact[:2], False, None, 1) for fact in facts.to_numpy().repeat(4, axis=0)]
    steps = [
        tb.Activate([step.name for step in column], beta=[step.beta for step in column])
        if isinstance(column[0], tb.Activate)
        else column[0]
        for column in zip(*queries, strict=True)
    ]
    return (
        tb.simulate(model, steps, backend=backend).labels.iloc[:, -1] == facts["object"].to_numpy().repeat(4)
    ).mean()


@pytest.fixture(scope="module")
def world():
    """Return a model of 50 random facts, these facts, and 50 others."""
    generator = np.random.default_rng(0)
    subjects, predicates = np.divmod(generator.permutation(150)[:100], 5)
    columns = {"subject": subjects, "predicate": predicates + 100, "object": generator.integers(30, size=100)}
    facts = pd.DataFrame(columns).astype(str)
    return tb.learn(tb.Facts(facts[:50]), backend="exact").model, facts[:50], facts[50:]


@pytest.mark.slow
def test_fifty_old_and_fifty_told_facts_are_recalled_in_spikes(world):
    model, old, new = world
    told = tb.tell(model, *new.to_numpy().T)
    assert measure_recall(told, old, "cpu") >= 0.98
    assert measure_recall(told, new, "cpu") >= 0.98
    assert measure_recall(model, new[new["subject"].isin(model.labels)], "exact") < 0.2

    changed = pd.concat([old[:3], new[:3]]).assign(object="someone new")
    corrected = tb.tell(told, *changed.to_numpy().T)
    assert len(corrected.domains["told"]) == 53
    assert measure_recall(corrected, pd.concat([changed, old[3:], new[3:]]), "exact") >= 0.98
    answers, _ = tb.ask(corrected, *changed.iloc[-1, :2], trials=4)
    assert answers.to_numpy().tolist() == [["someone new", 1, pytest.approx(1, abs=1e-4)]]


@pytest.mark.slow
def test_continued_training_keeps_old_and_told_facts(world):
    model, old, new = world
    facts = pd.concat([new[2:], old[:1].assign(object="someone new")])
    told = tb.tell(model, *new[:3].assign(object="0").to_numpy().T, backend="exact")
    continued = tb.learn(tb.Facts(facts), model=told, backend="exact").model
    assert measure_recall(continued, facts, "exact") >= 0.95
    assert measure_recall(continued, old[1:], "exact") >= 0.95
    assert list_told_facts(continued).to_numpy().tolist() == new[:2].assign(object="0").to_numpy().tolist()


@pytest.mark.slow
def test_tell_fails_without_plasticity():
    with pytest.raises(tb.SimulationError, match=r"lack the fact \('Ann', 'likes', 'Bob'\)"):
        tb.tell(UNTRAINED, "Ann", "likes", "Bob", circuit=tb.Circuit(lesion_plasticity=1))


@settings(max_examples=5)
@given(
    st.lists(
        st.tuples(*map(st.sampled_from, (["Ann", "Dee"], ["likes", "Ann"], ["Ann", "Bob", "Eve"]))),
        min_size=1,
        max_size=4,
    )
)
def test_last_told_object_is_the_answer_and_other_answers_are_unchanged(facts):
    model = UNTRAINED
    for fact in facts:
        model = tb.tell(model, *fact, backend="exact")
    objects = {(subject, predicate): target for subject, predicate, target in facts}
    assert len(model.domains["told"]) == len(objects)
    for query, target in objects.items():
        assert compute_answers(model, *query)[target] > 0.999
    for query in ("Ann", "owns"), ("Bob", "likes"), ("Ann", "likes", True):
        expected = compute_answers(UNTRAINED, *query)
        np.testing.assert_allclose(compute_answers(model, *query)[expected.index], expected, atol=1e-5)


def test_tell_does_not_overwrite_the_fact_of_an_identical_entity():
    model = UNTRAINED.with_indices({"Twin": UNTRAINED.embedding("Ann")}, {"entity": ["Twin"]})
    with pytest.raises(tb.SimulationError, match="same embedding"):
        tb.tell(model, ["Ann", "Twin"], ["likes"] * 2, ["Bob", "Cy"], backend="exact")


@pytest.mark.parametrize(
    ("model", "names", "message"),
    [
        (tb.blank_model(DOMAINS), ("Ann", "likes", "Bob"), "trained on facts"),
        (UNTRAINED, ("Ann", "likes", ""), "object of tell"),
        (UNTRAINED, (["Ann", "Bob"], "likes", "Cy"), "one of each"),
        (UNTRAINED.replace(free_indices=0), ("Ann", "likes", "Bob"), "0 free indices"),
    ],
)
def test_tell_rejects_invalid_input(model, names, message):
    with pytest.raises(tb.InputError, match=message):
        tb.tell(model, *names)


def test_commands_tell_and_correct_a_fact(cli, tmp_path):
    UNTRAINED.save("model.nc")
    summary = cli("tell model.nc Ann likes Dee --out told.nc --backend exact --json")
    assert (summary["new_names"], summary["told_facts"]) == (["Dee"], 1)
    assert "--force" in cli("tell told.nc Ann likes Bob --out told.nc", status=2)
    assert cli("tell told.nc Ann likes Bob --out told.nc --force --backend exact --json")["told_facts"] == 1
    answers = cli("ask told.nc Ann likes --backend exact --json")["answers"]
    assert [answer["label"] for answer in answers] == ["Bob"]
    (tmp_path / "facts.tsv").write_text("Ann\tlikes\tBob\nBob\towns\tCy\n")
    tb.blank_model(DOMAINS).save("other.nc")
    assert "trained on facts" in cli("learn facts.tsv --model other.nc --out new.nc", status=2)
    assert "replace the input" in cli("learn facts.tsv --model told.nc --out told.nc --force", status=2)


def test_training_continues_only_on_facts():
    items = tb.Items(pd.DataFrame({"x": [0.0, 1.0]}), pd.DataFrame({"label": ["a", "b"]}))
    with pytest.raises(tb.InputError, match="only on facts"):
        tb.learn(items, model=UNTRAINED)
