"""The perception protocols show their effects on a spiking backend, and lose them under lesions."""

import numpy as np
import pandas as pd
import pytest
from snn_tb.protocols._stimuli import digit_scenes

import snn_tb as tb


@pytest.mark.slow
def test_attention_writes_the_mean_embedding_and_sampling_a_single_one():
    result = tb.run_protocol("attention", trials=500)
    consistency = pd.DataFrame(result.summary["consistency"])
    assert (consistency["sampling"] > consistency["attention"] + 0.3)[["sampled", "exact"]].all()
    assert (abs(consistency.loc["sampled"] - consistency.loc["exact"]) < 4 * 0.5 / np.sqrt(500)).all()
    assert result.summary["attention_write_error"] < 0.1
    state_sd = pd.DataFrame(result.run.final_q).groupby(result.run.trials["mode"]).std().mean(axis=1)
    assert state_sd["no feedback"] < 1e-5 < state_sd["attention"] < state_sd["sampling"] / 10


@pytest.fixture(scope="module")
def scene_result():
    return tb.run_protocol("scene", trials=100)


@pytest.mark.slow
def test_scene_is_decoded_to_correct_triples(scene_result, tmp_path):
    assert min(scene_result.summary["label_accuracy"].values()) > 0.95
    truth = digit_scenes.create_test_scenes(100, seed=0).scenes
    subject, target, predicate = truth.regions.iloc[0], truth.regions.iloc[1], truth.relations["predicate"][0]
    scene_result.save(tmp_path)
    triples = set(
        pd.read_csv(tmp_path / "triples.csv", dtype=str).query("trial == '0'").iloc[:, 1:].itertuples(index=False)
    )
    assert ("binary", subject["entity"], predicate, target["entity"]) in triples
    assert ("unary", target["entity"], "type", target["ink"]) in triples
    assert ("generalised", subject["digit"], predicate, target["digit"]) in triples
    assert len(triples) == 10


@pytest.mark.slow
def test_scene_accuracy_requires_the_evolution_network(scene_result):
    lesioned = tb.run_protocol("scene", {"lesion_evolution": 1}, trials=100, model=scene_result.run.model)
    assert lesioned.summary["label_accuracy"]["entity"] < 0.8


@pytest.mark.slow
def test_episodic_index_recalls_its_scene_without_input(scene_result):
    training_scenes = digit_scenes.create_training_scenes(4000)
    steps = [tb.Activate([f"t={index}" for index in range(20)]), tb.Evolve(), tb.Sample("entity", 0.25)]
    recalled = tb.simulate(scene_result.run.model, steps).samples["label"]
    assert (recalled == training_scenes.regions["entity"][:40:2].to_numpy()).mean() >= 0.9


@pytest.mark.slow
def test_scene_protocol_accepts_a_feature_table(tmp_path):
    generator = np.random.default_rng(0)
    kind = generator.integers(2, size=60)
    table = pd.DataFrame(generator.normal(size=(60, 3)) + 6 * kind[:, None], columns=["f0", "f1", "f2"])
    table.assign(label=np.array(["$a$", "<b>"])[kind]).to_csv(tmp_path / "features.csv", index=False)
    result = tb.run_protocol("scene", trials=12, data=tmp_path / "features.csv")
    assert result.summary["label_accuracy"]["label"] > 0.9
    result.save(tmp_path / "run")


@pytest.mark.slow
def test_imagery_reconstructs_symbols_within_their_modalities():
    result = tb.run_protocol("imagery")
    assert result.summary["drawings_recognised"] >= 0.9
    assert result.summary["drawing_error"] < 0.02
    model, gamma = result.run.model, pd.DataFrame(result.run.gamma).groupby(result.run.trials["symbol"]).mean()
    for symbol, affected, unaffected in ("loud", "auditory", "visual"), ("thick", "visual", "auditory"):
        assert abs(gamma.loc[symbol, list(model.modalities[unaffected])] - 0.5).max() <= 1 / 64
        assert abs(gamma.loc[symbol, list(model.modalities[affected])] - 0.5).max() > 0.2
    lesioned = tb.simulate(model, result.run.steps, circuit="no-top-down")
    assert model.decode(lesioned.gamma).std(axis=0).max() < model.decode(result.run.gamma).std(axis=0).max() / 10


@pytest.mark.slow
def test_self_supervised_learning_recruits_indices_for_novel_individuals():
    summary = tb.run_protocol("self-supervised", {"rounds": 1}).summary
    assert summary["accuracy_before"]["strangers"] == 0
    assert summary["strangers_recruited"] >= 8
    assert summary["accuracy_after"]["strangers"] > 0.7
    assert summary["accuracy_after"]["known individuals"] > 0.8
    silent = tb.run_protocol("self-supervised", {"rounds": 1, "ramp_start": -30, "ramp_end": -30}, trials=1).summary
    assert silent["strangers_recruited"] == 0


@pytest.mark.slow
def test_scenes_are_stored_in_one_shot_and_recalled(scene_result):
    result = tb.run_protocol("episodic-recall", {"episodes": "100"}, trials=64, model=scene_result.run.model)
    scores = {name: table["sampled"] for name, table in result.summary.items() if "sampled" in str(table)}
    assert result.summary["restoration_error"] < 0.05
    assert scores["by_index"]["episode"] > 0.95 > 0.5 > scores["by_index"]["no feedback"]
    assert scores["by_cue"]["full"]["100"] >= 0.98
    assert scores["by_cue"]["half"]["100"] >= 0.75
    assert scores["by_cue"]["none"]["100"] < 0.1
    assert min(scores["recent_and_remote"][key] for key in ("lingering cue: last", "old cue: first")) > 0.8
    assert scores["consolidation"]["consolidated"] > 0.85 > 0.5 > scores["consolidation"]["stored"]
    assert scores["reminding"]["shared label"] > scores["reminding"]["consolidated"] + 0.3
    presented = digit_scenes.create_test_scenes(100, 0).scenes.appearance[:64, 1]
    decoded = result.run.model.decode(result.run.gamma[::3])
    assert ((decoded - presented) ** 2).mean() < presented.var(axis=0).mean() / 2
    assert (result.tables["triples"]["kind"] == "binary").sum() >= 60


def train_stub_model(progress, scale):
    progress("Learning", 1)
    return tb.Model({"a": [scale / 3, 0], "b": [0, 1]}, {"all": ["a", "b"]}, encoder=[(np.eye(2) / 7, [1, 2])])


@pytest.mark.slow
def test_learned_model_is_cached_losslessly_by_numeric_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("SNN_TB_CACHE", str(tmp_path))
    training_calls = []
    experiment = tb.Experiment(1, 0, "cpu", tb.Circuit(), lambda *task: training_calls.append(task))
    for scale in 1, 1, 2:
        model = experiment.learned(train_stub_model, scale)
        assert model.to_dataset().identical(train_stub_model(lambda *task: None, scale).to_dataset())
    assert len(training_calls) == 2
    with pytest.raises(tb.InputError, match="plain numbers"):
        experiment.learned(train_stub_model, np.ones(3))
