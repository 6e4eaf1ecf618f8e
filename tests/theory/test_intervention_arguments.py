"""The validation, selection of cells and serialisation of interventions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.theory.interventions import create_intervention


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"amplitude": np.nan}, "amplitude of Stimulate.'a'. is NaN"),
        ({"amplitude": "strong"}, "amplitude .* must be a number"),
        ({"amplitude": None}, "amplitude .* is NaN"),
        ({"start_ms": -1}, "start_ms .* must be from 0"),
        ({"start_ms": 50, "stop_ms": 50}, "stop_ms must exceed start_ms"),
        ({"start_ms": [0, 1], "stop_ms": [5, 6, 7]}, "stop_ms .* has 3 values, but there are 2 trials"),
        ({"trials": [0, 1, 1]}, "must be a boolean mask"),
        ({"trials": 2}, "probability from 0 to 1"),
        ({"trials": "::0"}, "a slice such as"),
        ({"trials": slice(-3, None)}, "without negative numbers"),
        ({"fraction": 1.5}, "fraction .* must be from 0 to 1"),
        ({"fraction": 0.5, "cells": [0]}, "both fraction and cells"),
        ({"cells": []}, "at least one cell number"),
        ({"cells": [-1]}, "whole number"),
        ({"pulse_ms": 5}, "needs frequency_hz"),
        ({"frequency_hz": 20}, "needs pulse_ms or a waveform"),
        ({"frequency_hz": 20, "pulse_ms": 51}, "pulse_ms .* from 0 to 50"),
        ({"waveform": [0, 1]}, "has no duration"),
        ({"required": "no"}, "true or false"),
        ({"amplitud": 1}, "Did you mean 'amplitude'"),
        ({"type": "Stimulus"}, "Did you mean 'Stimulate'"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(tb.InputError, match=message):
        create_intervention({"type": "Stimulate", "target": "a", "amplitude": 1} | arguments)


def test_gain_is_required_and_not_negative():
    with pytest.raises(tb.InputError, match="needs gain"):
        create_intervention({"type": "ScaleSynapses", "target": "top_down"})
    with pytest.raises(tb.InputError, match="must be from 0"):
        tb.ScaleSynapses("top_down", -0.5)


@given(st.integers(1, 40), st.integers(1, 30), st.floats(0.5, 1))
def test_fraction_selects_its_share_of_every_ensemble(ensemble_count, size, fraction):
    mask = tb.Silence("cells", fraction=fraction).select_cells(ensemble_count * size)
    assert abs(mask.sum() - fraction * len(mask)) <= 0.5
    assert np.ptp(mask.reshape(ensemble_count, size).sum(axis=1)) <= 1


@given(
    st.floats(-9, 9) | st.lists(st.floats(-9, 9), min_size=3, max_size=3),
    st.none() | st.floats(0, 1) | st.just(slice(1, None, 2)) | st.lists(st.booleans(), min_size=3, max_size=3),
    st.none() | st.sets(st.integers(0, 9), min_size=1),
)
def test_intervention_round_trips_through_json(amplitude, trials, cells):
    original = tb.Stimulate("Käfer", amplitude, stop_ms=20, trials=trials, cells=cells, waveform=[1, -1])
    assert create_intervention(json.loads(json.dumps(original.to_dict()))) == original
    assert original != tb.Stimulate("Käfer", amplitude, stop_ms=21, trials=trials, cells=cells, waveform=[1, -1])
