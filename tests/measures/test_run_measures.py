"""Measures of runs on cases with analytic results, and figures of runs with few spikes or special characters."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import snn_tb as tb
from snn_tb.plots import style
from tests.support import create_logit_model
from tests.support.plotting import get_cycle_labels


def create_spikes(steps, trials=2):
    steps, zeros = np.array(steps, np.int32), np.zeros(len(steps), np.int32)
    return tb.Spikes([(zeros, zeros, steps)], 0.0001, ("busy", "silent"), 2, np.arange(trials))


def test_spike_on_a_bin_edge_is_counted_in_the_later_bin():
    rates = tb.ensemble_rates(create_spikes([0, 29, 30, 69, 70]), duration_s=0.007, bin_s=0.003)
    np.testing.assert_allclose(rates.sel(ensemble="busy"), np.array([2 / 0.003, 1 / 0.003, 1 / 0.001]) / 4)
    assert (rates.sel(ensemble="silent") == 0).all()


@given(st.lists(st.integers(0, 999), max_size=30), st.integers(1, 400))
def test_binning_conserves_spikes(steps, width):
    rates = tb.ensemble_rates(create_spikes(steps), 0.1, width * 0.0001)
    assert float((rates * rates["width_s"]).sum()) * 4 == pytest.approx(len(steps))


@pytest.mark.parametrize("record_every_ms", [10, 150])
def test_restoration_error_reads_cycle_times_from_the_run(record_every_ms):
    model = tb.Model({"a": [0.0]}, {"d": ["a"]})
    steps = [tb.Show([2.0]), tb.Store("x"), tb.Activate("x", alpha=0), tb.Activate("x", alpha=0)]
    run = tb.simulate(model, steps, 2, backend="exact")
    # The cycles differ in length, and so do the trials. The traces are q = 2 + t, and the final q is 1.
    history = run.history.assign(start_s=[0, 0.15, 0.6, 0, 0.3, 0.45], stop_s=[0.15, 0.6, 0.75, 0.3, 0.45, 0.9])
    time_s = np.arange(0, 900, record_every_ms) / 1000
    coordinates = {"trial": [0, 1], "time_s": time_s, "unit": [0]}
    trace = xr.DataArray(np.tile(2 + time_s[:, None], (2, 1, 1)), coordinates)
    run = replace(run, history=history, parameters={"backend": "cpu"}, final_q=np.ones((2, 1)), traces={"q": trace})
    assert tb.restoration_error(run) == pytest.approx(np.mean([0.6, 1, 0.45, 1]) / 2)
    with pytest.raises(tb.InputError, match="record_every_ms"):
        tb.restoration_error(replace(run, traces={"q": trace.sel(time_s=[0, 0.3, 0.6])}))


def test_tv_and_floor_match_the_binomial_distribution():
    run = tb.simulate(create_logit_model([0, 0]), [tb.Sample("index")], 100, backend="exact")
    heads = np.arange(101)
    measured = tb.fidelity(replace(run, history=run.history.assign(index=(np.arange(100) < 70).astype(int))))
    assert measured.tv == pytest.approx(0.2)
    assert measured.floor == pytest.approx(
        binom.pmf(heads, 100, 0.5) @ abs(heads / 100 - 0.5), abs=4 * measured.floor_sd / 10
    )


def test_tv_is_computed_within_conditions():
    model = tb.Model({"on": [20.0], "off": [-20.0]}, {"d": ["on", "off"]}, {"off": 20})
    run = tb.simulate(model, [tb.Show([[9], [-9]] * 50), tb.Sample("d")], backend="exact")
    swapped = replace(run, history=run.history.assign(index=1 - run.history["index"]))
    assert tb.fidelity(run).tv == pytest.approx(0, abs=1e-6)
    assert tb.fidelity(swapped).tv == pytest.approx(1)
    with pytest.raises(tb.InputError, match="different arguments"):
        tb.outcome_table(run)


@pytest.mark.parametrize("silent", [False, True])
def test_figures_escape_labels_and_accept_empty_spike_trains(silent, tmp_path):
    labels = [r"$\notacommand$", "_<b>é</b>"]
    model = tb.Model({label: [0.0] for label in labels}, {"$x^$": labels})
    circuit = tb.Circuit(ramp_start=-30, ramp_end=-30) if silent else "regular"
    run = tb.simulate(model, [tb.Sample("$x^$")], 20, circuit=circuit, record=["representation", "interneurons"])
    figures = [
        tb.plots.raster_figure(run),
        tb.plots.rate_figure(run),
        tb.plots.histogram_figure(run, ["$x^$"]),
        tb.plots.probability_figure(run),
    ]
    for index, figure in enumerate(figures):
        style.save_figure(figure, tmp_path / str(index))
    index_axes = figures[0].axes[1]
    assert [tick.get_text() for tick in index_axes.get_yticklabels()] == labels
    assert [text.get_text() for text in get_cycle_labels(index_axes)] == [
        "no winner" if silent else f"$x^$: {run.samples['label'][0]}"
    ]
    assert (
        sum(len(path.vertices) for path in index_axes.collections[0].get_paths()) / 3
        == (run.spikes()["trial"] == 0).sum()
    )
    assert sorted(text.get_text() for text in figures[2].axes[0].get_legend().texts) == sorted(labels)


def test_rate_map_shows_one_active_index_among_1000():
    run = tb.simulate(create_logit_model(np.arange(1000) == 434), [tb.Activate("434")])
    ax = tb.plots.rate_map(run)
    mesh = ax.collections[0]
    assert ax.get_yticklabels()[mesh.get_array().sum(axis=1).argmax()].get_text() == "434"
    assert len(mesh.get_array()) <= 200
    assert mesh.get_array().max() >= 100
