"""Recording the spikes of chosen cells."""

import numpy as np
import pytest

import snn_tb as tb
from tests.support import create_random_model, create_three_sample_steps

MODEL, Q = create_random_model(4, 2, (3, 2, 2), seed=1)


def simulate_layer(layer, cells):
    options = {"record": "representation", "record_cells": cells and {f"{layer}.spikes": cells}}
    return tb.simulate(MODEL, create_three_sample_steps(Q), 3, circuit=tb.Circuit(representation_cells=8), **options)


def test_chosen_cells_keep_their_spikes():
    complete, actual = (simulate_layer("representation", cells).spikes("representation") for cells in (None, [30, 2]))
    expected = complete[complete["neuron"].isin([2, 30])]
    assert len(expected) > 20
    np.testing.assert_array_equal(actual[["trial", "time_s"]], expected[["trial", "time_s"]])
    assert list(actual["ensemble"]) == [f"cell {cell}" for cell in expected["neuron"]]


@pytest.mark.parametrize(("layer", "cells"), [("representation", [32]), ("index", [0])])
def test_invalid_choice_is_rejected(layer, cells):
    with pytest.raises(tb.InputError, match="record_cells"):
        simulate_layer(layer, cells)
