"""The protocols that learn inside the network do so in spikes, and fail under lesions."""

import pytest

import snn_tb as tb

BINOMIAL_MARGIN = 4 * (0.1 * 0.9 / 450) ** 0.5


@pytest.mark.slow
def test_digits_are_learned_from_a_teacher_from_reward_and_without_labels(tmp_path):
    result = tb.run_protocol("online-learning", {"presentations": 1000})
    summary = result.summary
    assert summary["accuracy"] > 0.9 - BINOMIAL_MARGIN
    assert summary["reward_accuracy"] > 0.75 > 0.4 > summary["learning_curves"]["reward"]["10"]
    assert summary["unlabelled_accuracy"] > 0.75
    assert 10 < summary["recruited_indices"] < 35
    result.files["model-unlabelled.nc"](tmp_path / "model.nc")
    assert len(tb.load(tmp_path / "model.nc").domains["category"]) == summary["recruited_indices"]


@pytest.mark.slow
def test_digits_stay_at_chance_without_plasticity():
    summary = tb.run_protocol(
        "online-learning", {"presentations": 10, "modes": "taught", "lesion_plasticity": 1}
    ).summary
    assert summary["accuracy"] == pytest.approx(0.1, abs=BINOMIAL_MARGIN)


def test_online_learning_rejects_an_unknown_mode():
    with pytest.raises(tb.InputError, match="taught, reward, unlabelled"):
        tb.run_protocol("online-learning", {"modes": "supervised"})


@pytest.mark.slow
def test_sleep_restores_old_digits_only_through_the_episodes_links():
    settings = {"presentations": 400, "episodes": 25, "replays": 300, "validation": True}
    intact = tb.run_protocol("sleep", settings).summary
    lesioned = tb.run_protocol("sleep", settings | {"lesion_links": 1}).summary
    old_digits = intact["accuracy_by_stage"]["0-4"]
    assert min(old_digits["after 0-4"], old_digits["after sleep"]) > old_digits["after 5-9"] + 0.2
    assert intact["accuracy"] > intact["accuracy_without_sleep"] + 0.1
    assert lesioned["accuracy"] < lesioned["accuracy_without_sleep"] == intact["accuracy_without_sleep"]
