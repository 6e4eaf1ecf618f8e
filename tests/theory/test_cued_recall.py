"""The logits of cued episodes, against the exact interpreter."""

import numpy as np
import pytest
from scipy.special import softmax

import snn_tb as tb

MODEL = tb.Model({"other": [0.5, -1.0]}, {"episode": ["other"]}, {"other": 0.3})


def test_cued_logits_give_the_probabilities_of_the_exact_interpreter():
    episodes, cue = np.array([[2.0, -1.0], [0.0, 3.0]]), [1.0, 0.5]
    steps = [*tb.experiencing(episodes, ["a", "b"]), tb.Show(cue), tb.Sample("episode")]
    logits = tb.compute_cued_logits(episodes, [cue], MODEL)
    assert softmax(logits[0]) == pytest.approx(tb.exact_probabilities(MODEL, steps)["probability"].to_numpy())
    assert tb.compute_cued_logits(episodes, [cue]) == pytest.approx(logits[:, 1:])


@pytest.mark.parametrize(
    ("episodes", "cues", "message"),
    [
        ([[1, 2]], [1, 2], "cues must be a matrix"),
        ([[1, 2, 3]], [[1, 2]], "each of the 3 ensembles"),
        ([[1, 2, 3]], [[1, 2, 3]], "each of the 2 ensembles"),
    ],
)
def test_cued_logits_reject_inconsistent_shapes(episodes, cues, message):
    with pytest.raises(tb.InputError, match=message):
        tb.compute_cued_logits(episodes, cues, MODEL)
