"""Fallacies of few samples and the fusion of two memories, against their closed forms and lesions."""

import numpy as np
import pytest
from snn_tb.protocols._shared import sample_estimates

import snn_tb as tb


def create_experiment(trials, **lesion):
    return tb.Experiment(trials, 0, "cpu", tb.Circuit(**lesion))


def test_belief_chain_is_stationary_at_the_beliefs():
    table = tb.exact_probabilities(sample_estimates.create_belief_model(), [tb.Sample("occupation", alpha=0)] * 3)
    marginals = table.groupby("occupation 3")["probability"].sum().to_dict()
    assert marginals == pytest.approx(sample_estimates.BELIEFS["occupation"])


@pytest.mark.slow
def test_fallacies_shrink_with_samples_and_need_top_down_feedback():
    errors = sample_estimates.measure_fallacies(create_experiment(200))["sampled"]
    counts, margin = np.array(sample_estimates.SAMPLE_COUNTS), 4 * 0.5**0.5 / 200**0.5
    cue_share = (1 - 0.5**counts) / counts
    np.testing.assert_allclose(errors["unpacking effect"], 0.7 * cue_share, atol=margin)
    assert errors["conjunction fallacy"][2] > errors["conjunction fallacy"][32] + margin
    assert errors["base-rate neglect"][1] > errors["base-rate neglect"][32] + margin
    lesioned = sample_estimates.measure_fallacies(create_experiment(200, lesion_top_down=1))["sampled"]
    assert errors["unpacking effect"][1] > margin > lesioned["unpacking effect"].abs().max()


@pytest.mark.slow
def test_fusion_follows_the_dirichlet_posterior_mean_unless_storage_is_lesioned():
    model = tb.Model({"Sparky": [1, -1], "Happy": [1, -1], "Sad": [-2, 2]}, {"mood": ["Happy", "Sad"]})
    steps, margin = [tb.Activate("Sparky"), tb.Sample("mood")], 4 * 0.5 / 500**0.5
    label, table = sample_estimates.measure_fusion(create_experiment(500), model, steps)
    assert label == "Sad"
    assert table["formula"][8] > table["formula"][0] + 0.4
    np.testing.assert_allclose(table["sampled"], table["formula"], atol=margin)
    lesioned = sample_estimates.measure_fusion(create_experiment(500, lesion_storage=1), model, steps)[1]
    np.testing.assert_allclose(lesioned["sampled"], 0.5, atol=margin)
