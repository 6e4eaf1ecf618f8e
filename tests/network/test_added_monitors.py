"""The data of the monitors that `extend` adds."""

import brian2
import numpy as np
import pytest

import snn_tb as tb
from tests.support import create_logit_model


def add_monitors(network):
    cells = network["interneurons"]
    network.add(brian2.PopulationRateMonitor(cells, name="pool"), brian2.SpikeMonitor(cells, "v", False, name="peaks"))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "brian2"])
def test_run_has_population_rate_and_values_at_spikes(backend, tmp_path):
    steps = [tb.Repeat([tb.Sample("index")], 2, 3)]
    options = {"backend": backend, "extend": add_monitors, "record_trials": [1, 2]}
    tb.simulate(create_logit_model([0, 0]), steps, 3, **options).save(tmp_path / "run.nc")
    run = tb.load(tmp_path / "run.nc")
    spikes, peaks = run.spikes("interneurons").sort_values(["trial", "time_s", "neuron"]), run.trace("peaks.v")
    assert len(spikes) > 20
    assert (peaks > 1).all()
    coordinates = [peaks["trial"], peaks["time_s"], peaks["unit"]]
    np.testing.assert_allclose(coordinates, spikes[["trial", "time_s", "neuron"]].T)
    counts = run.trace("pool.rate").sum(["time_s", "unit"]) * 0.0005 * tb.Circuit().interneurons
    np.testing.assert_allclose(counts, spikes.groupby("trial").size())
