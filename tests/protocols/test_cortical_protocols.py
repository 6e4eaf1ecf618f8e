"""Protocols and commands on the cortical circuit."""

import shlex

import numpy as np
import pandas as pd
import pytest
from snn_tb.protocols import concept_cells, decision

import snn_tb as tb


@pytest.mark.slow
def test_decision_times_are_continuous_and_fall_with_coherence(tmp_path):
    result = tb.run_protocol("decision", {"coherences": "0,0.512"}, circuit="cortical", trials=64)
    trials = result.run.trials.dropna(subset="rt_s")
    means = trials.groupby("coherence")[["rt_s", "correct"]].mean()
    assert means["rt_s"][0] > means["rt_s"][0.512] + 0.15
    assert means["correct"][0.512] > 0.95
    assert trials["rt_s"].round(4).value_counts().max() < 6
    result.save(tmp_path / "run")
    assert "--circuit cortical" in tb.load(tmp_path / "run").parameters["command"]


@pytest.mark.slow
def test_perception_trains_within_the_valid_range():
    result = tb.run_protocol("perception", {"updates": 600}, circuit="cortical", trials=24)
    assert np.linalg.norm(result.run.model.weights.embeddings, axis=1).max() < 4.001
    assert result.summary["accuracy"] > 0.8


@pytest.mark.slow
def test_learn_scores_items_on_the_cortical_circuit():
    generator = np.random.default_rng(0)
    classes = np.arange(120) % 2
    features = pd.DataFrame(generator.normal(size=(120, 3)) + 4 * classes[:, None], columns=list("abc"))
    labels = pd.DataFrame({"kind": np.take(["low", "high"], classes)})
    train, test = (tb.Items(features[part], labels[part]) for part in (slice(88), slice(88, None)))
    assert tb.learn(train, test, test, circuit="cortical").scores["spiking_accuracy"]["kind"] > 0.85


def test_recorded_command_keeps_a_setting_that_overrides_a_cortical_default():
    result = tb.run_protocol("decision", {"rule": "lead"}, circuit="cortical", backend="exact", trials=20)
    words = shlex.split(result.run.parameters["command"])
    assert {"rule=lead", "gain=11.0", "cortical"} <= set(words)


@pytest.mark.parametrize(
    ("protocol", "settings", "message"),
    [
        ("logic", {}, "does not run on a cortical circuit. These do: .*perception"),
        ("decision", {"cycle_ms": 200}, "self-paced"),
        ("sampling", {"read_ms": 60}, "read_ms"),
    ],
)
def test_unsupported_protocol_or_setting_is_rejected(protocol, settings, message):
    with pytest.raises(tb.InputError, match=message):
        tb.run_protocol(protocol, settings, circuit="cortical")


@pytest.mark.slow
def test_fit_recovers_the_cortical_parameters_from_spikes():
    experiment = tb.Experiment(100, 0, "cpu", tb.CorticalCircuit(), workers=1)
    values = {name: value for name, value in decision.CORTICAL_DEFAULTS.items() if name != "trials"}
    settings = decision.Settings(**values | {"coherences": (0.1, 0.3), "gain": 7, "non_decision_ms": 200})
    trials = decision.simulate_task(experiment, settings, None)[1]
    result = tb.fit("decision", trials, circuit="cortical", splits=1, trials=20, workers=1)
    assert result.run.is_cortical
    assert result.summary["fitted"]["lead"] == pytest.approx(2, abs=0.25)
    assert result.summary["fitted"]["gain"] == pytest.approx(7, abs=2)  # 3 standard errors
    assert result.summary["fitted"]["non_decision_ms"] == pytest.approx(200, abs=20)


def select_verdicts(result):
    return {measure["name"]: measure["verdict"] for measure in tb.compare(result).summary["measures"]}


@pytest.mark.slow
def test_it_response_decays_only_if_the_integrator_leaks():
    leaky, perfect = (
        tb.run_protocol("concept-cells", {"experiment": "objects"} | settings, circuit="cortical", trials=4)
        for settings in ({}, {"recurrent_gain": 1})
    )
    assert set(leaky.run.layers) == {"index", "representation"}
    assert select_verdicts(leaky)["IT response shape"] == select_verdicts(leaky)["IT peak rate"] == "parameter"
    assert select_verdicts(perfect)["IT response shape"] == "miss"


@pytest.mark.slow
def test_sensory_delay_is_simulated_before_the_index_cells_respond():
    experiment = tb.Experiment(10, 0, "cpu", tb.CorticalCircuit())
    latencies_ms = []
    for delay_ms in (100, 300):
        settings, design = (
            concept_cells.Settings(layer="index", delay_ms=delay_ms),
            concept_cells.Design("screening", 4, 8),
        )
        run, session, observations = concept_cells.record_session(None, experiment, settings, design)
        np.testing.assert_allclose(session.trials["onset_s"] - session.trials["start_s"], run.get_cycle_starts(1))
        cells = concept_cells.select_cells(observations).table
        latencies_ms.append(cells["latency_ms"][session.units["ensemble"].str.startswith("picture")].median())
    assert latencies_ms == pytest.approx([220, 420], abs=20)


@pytest.mark.slow
def test_representation_cells_switch_under_sampling_and_not_under_attention():
    result = tb.run_protocol("two-stimuli", {"sounds": 3}, circuit="cortical")
    shares = result.summary["shares"]
    assert "noisy" not in result.run.layers
    assert shares["accounts_by_sampling"]["sampled"]["all"]["mixture"] > 0.2
    assert shares["accounts_by_attention"]["sampled"]["all"]["mixture"] < 0.1


@pytest.mark.slow
def test_episodic_recall_needs_the_storage_cells():
    intact, lesioned = (
        tb.run_protocol("episodic-recall", {"episodes": "2", "lesions": names}, circuit="cortical", trials=16).summary
        for names in ((), ("storage",))
    )
    assert intact["restoration_error"] < 0.15 < 0.8 < lesioned["restoration_error"]
    assert intact["by_index"]["sampled"]["episode"] > 0.9 > 0.7 > lesioned["by_index"]["sampled"]["episode"]


@pytest.mark.slow
def test_reactivation_recalls_the_first_picture_as_the_exact_model_does():
    summary = tb.run_protocol("reactivation", circuit="cortical", trials=2).summary
    assert summary["recalled"]["sampled"] == pytest.approx(summary["recalled"]["exact"], abs=0.3)  # 3 standard errors
    assert summary["recalled"]["sampled"] > 0.35
    assert summary["reactivation_ms"] > 500


@pytest.mark.slow
def test_second_response_waits_for_the_first_or_for_its_own_stimulus():
    result = tb.run_protocol("dual-task", {"asynchronies_ms": "50,2000"}, circuit="cortical", trials=32)
    means = result.observations.groupby("asynchrony_ms").mean()
    assert means["rt_s"][50] - means["rt_s"][2000] == pytest.approx(means["first_rt_s"][50] - 0.05, abs=0.12)
    assert (means[["first_correct", "second_correct"]].mean() > 0.7).all()
