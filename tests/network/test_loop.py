"""Bottom-up and top-down together give the joint distribution of Algorithm 3."""

import numpy as np
import pytest
from scipy.special import expit

import snn_tb as tb
from tests.support import (
    compute_excess_tv,
    compute_single_winner_rate,
    create_logit_model,
    create_random_model,
    create_three_sample_steps,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("circuit", "alpha"), [("regular", 0), ("regular", 0.5), ("regular", 1), ("poisson", 1), ("rate", 0.5)]
)
def test_joint_distribution_of_three_labels_matches_exact(loop, circuit, alpha):
    model, q = loop
    run = tb.simulate(model, create_three_sample_steps(q, alpha=alpha), 4000, seed=1, circuit=circuit)
    assert compute_excess_tv(run) < 0.005
    assert compute_single_winner_rate(run) >= 0.995


@pytest.mark.slow
def test_cell_count_scales_with_embedding_norm():
    model, q = create_random_model(16, 15, (4, 3, 2), seed=2)
    steps = create_three_sample_steps(q, beta=0.05)
    run = tb.simulate(model, steps, 8000, seed=1)
    assert compute_excess_tv(run) < 0.005
    assert (
        compute_excess_tv(tb.simulate(model, steps, 8000, seed=1, circuit=tb.Circuit(representation_cells=1))) > 0.015
    )


@pytest.mark.slow
def test_top_down_lesion_changes_joint_distribution(loop):
    model, q = loop
    run = tb.simulate(model, create_three_sample_steps(q), 4000, seed=1, circuit="no-top-down")
    assert compute_excess_tv(run) > 0.1
    np.testing.assert_allclose(run.final_q, np.tile(q, (4000, 1)), atol=1e-6)


@pytest.mark.slow
def test_interneuron_lesion_invalidates_most_trials(loop):
    model, q = loop
    assert (
        tb.fidelity(tb.simulate(model, create_three_sample_steps(q), 4000, circuit="no-interneurons")).valid_trials
        < 1000
    )


@pytest.mark.slow
@pytest.mark.parametrize("dt_ms", [0.5, 0.25])
def test_state_update_matches_alpha_and_beta(loop, dt_ms):
    model, q = loop
    run = tb.simulate(model, [tb.Show(q), tb.Sample("a", alpha=0.5, beta=0.7)], 1000, circuit=tb.Circuit(dt_ms=dt_ms))
    samples = run.samples.dropna()
    embeddings = np.array([model.embedding(label) for label in samples["label"]])
    np.testing.assert_allclose(run.final_q[samples["trial"]], 0.5 * q + 0.7 * embeddings, atol=1e-4)


@pytest.mark.slow
def test_deterministic_steps_match_exact_state(loop):
    model, q = loop
    names = ["a0", "b2", "c1"] * 10
    steps = [
        tb.Activate("a1"),
        tb.Clear(),
        tb.Show(q),
        tb.Activate(names, alpha=np.linspace(0, 1, 30)),
        tb.Show(2 * q),
    ]
    spiking, exact = (tb.simulate(model, steps, backend=backend) for backend in ("cpu", "exact"))
    np.testing.assert_allclose(spiking.final_q, exact.final_q, atol=1e-4)
    assert spiking.cycles.drop(columns="time_s").equals(exact.cycles.drop(columns="time_s"))


@pytest.mark.slow
@pytest.mark.parametrize("circuit", ["regular", "poisson"])
def test_representation_cells_have_expected_rate_and_variance(loop, circuit):
    model, q = loop
    settings = tb.load_circuit(circuit).replace(representation_cells=8)
    run = tb.simulate(model, [tb.Show(q)], 300, circuit=settings, record="representation")
    counts = np.zeros((300, len(q) * 8))
    np.add.at(counts, (run.layer("representation").trial, run.layer("representation").neuron), 1)
    expected = np.repeat(expit(q), 8) * 100 * 0.15
    if circuit == "poisson":
        assert (abs(counts.mean(axis=0) - expected) < 4.5 * np.sqrt(expected / 300)).all()
        assert counts.var(axis=0).sum() == pytest.approx((expected * (1 - expected / 300)).sum(), rel=0.04)
    else:
        error = (counts - expected).reshape(300, len(q), 8).sum(axis=2)
        assert abs(error).max() < 1
        assert abs(error.mean(axis=0)).max() < 4 * 0.5 / np.sqrt(300)


def compute_running_lead(labels, names):
    tallies = np.sort(np.cumsum(np.array(labels)[:, None] == np.array(names), axis=0), axis=1)
    return tallies[:, -1] - tallies[:, -2]


@pytest.mark.slow
@pytest.mark.parametrize("lesion", [0, 0.5])
def test_repeat_ends_when_lead_is_reached_and_program_continues(lesion):
    steps = [
        tb.Repeat([tb.Sample("index")], until=2, max_cycles=8),
        tb.Repeat([tb.Sample("index")], until=3, max_cycles=4),
    ]
    run = tb.simulate(create_logit_model([0.5, 0, 0]), steps, 600, circuit=tb.Circuit(lesion_interneurons=lesion))
    for (_, step), samples in run.samples.fillna({"label": "-"}).groupby(["trial", "step"]):
        reached = compute_running_lead(samples["label"].tolist(), ["0", "1", "2"]) >= steps[step].until
        assert not reached[:-1].any()
        assert reached[-1] or len(samples) == steps[step].max_cycles
    assert run.samples.groupby("trial")["step"].nunique().eq(2).all()
    assert run.trials["cycles"].nunique() > 4
    assert (run.spikes().groupby("trial")["time_s"].max() < run.trials["cycles"] * 0.15).all()


@pytest.mark.slow
def test_repeat_until_label_matches_exact_model(loop):
    model, q = loop
    body = [tb.Sample("c", beta=0.3), tb.Activate("a0", beta=0.1)]
    run = tb.simulate(
        model,
        [tb.Show(q), tb.Repeat(body, until="c0", max_cycles=7), tb.Sample("b")],
        3000,
        record="q",
        record_trials=range(20),
    )
    assert compute_excess_tv(run) < 0.005
    assert set(run.trials["cycles"]) == {3, 5, 7}
    recorded = run.trace("q").notnull().all("unit").sum("time_s")
    np.testing.assert_array_equal(recorded, run.trials["cycles"][:20] * 300)


@pytest.mark.parametrize("backend", ["exact", "cpu"])
def test_count_rule_ends_repeat_at_first_label_to_reach_the_count(backend):
    model = tb.Model({"heads": [0.0], "tails": [0.0]}, {"coin": ["heads", "tails"]})
    run = tb.simulate(model, [tb.Repeat([tb.Sample("coin")], 3, 10, "count"), tb.Read()], 200, backend=backend)
    counts = run.samples.groupby(["trial", "label"]).size().groupby("trial")
    assert (counts.max() == 3).all()
    assert set(counts.sum()) == {3, 4, 5}
    assert (tb.verdicts(run)["outcome"] == "answer").all()
    np.testing.assert_allclose(run.trials["response_time_s"], run.durations_s - 0.15)
    with pytest.raises(tb.InputError, match="rule of Repeat must be 'lead' or 'count', not 'vote'"):
        tb.Repeat([tb.Sample("coin")], 3, rule="vote")


@pytest.mark.parametrize("backend", ["exact", "cpu"])
def test_collapsing_threshold_ends_repeat_when_the_sampled_label_meets_it(backend):
    model = tb.Model({"heads": [0.0], "tails": [0.0]}, {"coin": ["heads", "tails"]})
    collapse = np.random.default_rng(0).integers(1, 7, (200, 2))
    run = tb.simulate(model, [tb.Repeat([tb.Sample("coin")], 3, 12, collapse=collapse), tb.Read()], backend=backend)
    verdicts = tb.verdicts(run)
    for trial, labels in run.samples.groupby("trial")["label"]:
        signs = labels.map({"heads": 1, "tails": -1}).fillna(0).to_numpy()  # A race can fail.
        thresholds = 3 - (collapse[trial] <= np.arange(len(signs))[:, None]).sum(axis=1)
        is_met = signs * signs.cumsum() >= thresholds
        assert not is_met[:-1].any()
        assert is_met[-1] or len(signs) == 12
        assert verdicts.loc[trial, "verdict"] == (labels.iloc[-1] if is_met[-1] else "tie")
    assert {2, 4} <= set(verdicts["samples"])  # A constant threshold of 3 stops only at odd counts.


def test_collapse_is_rejected_without_a_threshold_and_on_the_cortical_circuit():
    model = tb.Model({"heads": [0.0], "tails": [0.0]}, {"coin": ["heads", "tails"]})
    with pytest.raises(tb.InputError, match="`collapse` needs an integer `until`, not 'heads'"):
        tb.Repeat([tb.Sample("coin")], "heads", collapse=[2])
    with pytest.raises(tb.InputError, match="cortical circuit cannot run the `collapse` of step 0"):
        tb.simulate(model, [tb.Repeat([tb.Sample("coin")], 2, 4, collapse=[2])], 1, circuit="cortical")
