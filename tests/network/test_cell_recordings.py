"""The potentials and currents of chosen cells, and the LFP proxy."""

import numpy as np
import pytest

import snn_tb as tb

MODEL = tb.Model({"a": [2, 0], "b": [0, 2]}, {"d": ["a", "b"]})
SAMPLE = [tb.Sample("d")]
CURRENTS = ["excitatory_current", "inhibitory_current"]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("brian2", marks=pytest.mark.slow)])
def test_clocked_lfp_is_the_mean_absolute_current_of_the_index_cells(backend):
    names = [f"index.{name}" for name in ("v", *CURRENTS)]
    options = {"record": ["lfp", "v", *names], "record_cells": {"index": [3, 12], "index.v": [0, 9, 10]}}
    run = tb.simulate(MODEL, SAMPLE, 4, backend=backend, record_trials=[1, 3], **options)
    potential, excitation, inhibition = map(run.trace, names)
    assert potential["unit"].values.tolist() == [0, 9, 10] and excitation["unit"].values.tolist() == [3, 12]
    np.testing.assert_array_equal(potential, run.trace("v")[:, :, [0, 0, 1]])
    np.testing.assert_allclose(run.trace("lfp")[:, :, 0], (excitation - inhibition).mean("unit"), rtol=1e-5)
    winners = run.labels[0][[1, 3]].map(MODEL.index)
    np.testing.assert_array_equal(excitation.sum("time_s").argmax("unit"), winners)
    assert inhibition.min() < 0 == inhibition.max() and not run.trace("lfp").sel(time_s=slice(0, 0.065)).any()


@pytest.mark.slow
def test_cortical_currents_add_up_and_the_probes_change_no_spike():
    names = [f"representation.{name}" for name in ("synaptic_input", *CURRENTS)]
    options = {"record": ["lfp", "index.v", "interneurons", *names], "record_cells": {"index": [30]}}
    run = tb.simulate(MODEL, SAMPLE, 2, circuit="cortical", **options)
    total, excitation, inhibition = map(run.trace, names)
    assert excitation.min() >= 0 >= inhibition.max() and inhibition.min() < 0
    np.testing.assert_allclose(excitation + inhibition, total, atol=1e-7)
    np.testing.assert_allclose(run.trace("lfp")[:, :, 0], (excitation - inhibition).mean("unit"), rtol=1e-4)
    assert run.trace("index.v")["unit"].values.tolist() == [30]
    assert run.layer("interneurons").cells_per_ensemble == 32 and len(run.spikes("interneurons"))
    assert run.spikes().equals(tb.simulate(MODEL, SAMPLE, 2, circuit="cortical").spikes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"record": "index.v", "record_cells": [20]}, "record_cells for 'index.v' must be a whole number from 0 to 19"),
        ({"record": "index.v", "record_cells": {"indx": [0]}}, "Did you mean 'index'"),
        ({"record": ["lfp", "interneurons"], "record_cells": [0]}, "needs a variable of cells"),
        ({"record": "index.v", "record_cells": 3}, "must list at least one cell number"),
        ({"record": "representation.excitatory_current"}, "only the layer 'index'"),
        ({"record": "LFP"}, "Did you mean 'lfp'"),
    ],
)
def test_invalid_recording_is_rejected(options, message):
    with pytest.raises(tb.InputError, match=message):
        tb.simulate(MODEL, SAMPLE, **options)
