"""Rate monitors, and event monitors with variables or without `record`."""

import numpy as np
import pytest
from brian2 import PopulationRateMonitor, SpikeMonitor

from tests.support.backend_comparison import assert_matches_brian2, create_driven_cells, run_network


def create_monitors(spec):
    cells = create_driven_cells(spec, 40)
    part = cells[3:9]
    return (
        PopulationRateMonitor(cells, name="rate"),
        PopulationRateMonitor(part, name="part_rate"),
        SpikeMonitor(cells, record=False, name="counts"),
        SpikeMonitor(part, ["v", "drive"], name="part_values"),
        SpikeMonitor(cells, "v", record=False, when="end", name="reset_values"),
    )


@pytest.mark.slow
def test_monitors_match_brian2_on_all_targets():
    assert_matches_brian2(create_monitors, segments=2)


def test_monitors_agree_with_recorded_spikes():
    events, traces = run_network(create_monitors, segments=2, has_user_code=False)
    trial, _, step = np.transpose(events["counts"])
    counts = np.bincount(trial * 100 + step, minlength=200).reshape(2, 100, 1)
    np.testing.assert_allclose(traces["rate", "rate"], counts / 40 / 0.0005)
    np.testing.assert_array_equal(traces["part_values", "v"][:, :3], events["part_values"])
    assert (traces["part_values", "v"][:, 3] > 1).all()
    assert (traces["reset_values", "v"][:, 3] == 0).all()
