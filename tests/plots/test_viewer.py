"""The viewer's data, limits and files. test_viewer_browser.py tests the page itself."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.plots.viewer import content, recordings, runs
from tests.support.plotting import ParsedPage
from tests.support.spike_trains import create_trial_recording

RECORDING = create_trial_recording([[[0.1], [0.2]]], [1, 1])


@pytest.fixture(scope="module")
def page():
    return tb.plots.view(RECORDING)


def test_content_has_all_spikes_and_samples_of_selected_trials(spiking_run):
    extracted = runs.extract_run_content(spiking_run, np.array([1, 3]), ["representation", "q"])
    (raster,), (trace,) = extracted.rasters, extracted.traces
    expected = spiking_run.spikes("representation").query("trial == 3")
    last_trial = slice(*raster.offsets[1:])
    order = np.lexsort((raster.cells[last_trial], raster.ticks[last_trial]))
    assert raster.cells[last_trial][order].tolist() == expected["neuron"].tolist()
    np.testing.assert_allclose(raster.ticks[last_trial] * raster.tick_ms, 1000 * expected["time_s"])
    np.testing.assert_equal(trace.values[trace.rows[1]], spiking_run.trace("q").sel(trial=3).values)


@given(st.lists(st.integers(0, 2999), min_size=1, max_size=20), st.integers(0, 999))
def test_overlapping_trials_each_have_their_spikes(times_ms, start_ms):
    trials = pd.DataFrame({"start_s": [start_ms / 1000, np.nan, 0], "stop_s": [2, 1, 1]})
    recording = tb.Recording.of_spikes(np.zeros(len(times_ms), int), np.divide(times_ms, 1000), RECORDING.units, trials)
    extracted = recordings.extract_recording_content(recording, np.arange(3))
    (raster,) = extracted.rasters
    expected = [
        [time - start for time in sorted(times_ms) if start <= time < stop]
        for start, stop in [(start_ms, 2000), (0, 1000)]
    ]
    assert [part.tolist() for part in np.split(raster.ticks.astype(int) // 1000, raster.offsets[1:-1])] == expected
    assert extracted.trials["number"].tolist() == [0, 2]


def test_long_recording_without_trials_is_one_trial_with_coarser_ticks():
    recording = tb.Recording.of_spikes(np.zeros(2, int), np.array([5.0, 86_405.0]), RECORDING.units)
    (raster,) = recordings.extract_recording_content(recordings.ensure_trials(recording), np.arange(1)).rasters
    assert raster.ticks * raster.tick_ms == pytest.approx([0, 86_400_000])


def test_size_limit_names_largest_panel_and_a_trial_count_that_fits(spiking_run, monkeypatch):
    limit = 0.6 * len(spiking_run.spikes("representation")) * content.SPIKE_BYTES
    monkeypatch.setattr(content, "MAX_DATA_BYTES", limit)
    with pytest.raises(tb.InputError, match=r"mostly for the layer 'representation'") as error:
        tb.plots.view(spiking_run)
    count = int(re.search(r"about (\d+) trials", str(error.value))[1])
    assert len(runs.extract_run_content(spiking_run, np.arange(count), runs.list_panels(spiking_run)).trials) == count
    with pytest.raises(tb.InputError, match="the limit is"):
        tb.plots.view(spiking_run, range(count + 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run.nc",), "not a str"),
        ((RECORDING, [2]), "from 0 to 1, not 2"),
        ((RECORDING, range(10**12)), "from 0 to 1"),
        ((RECORDING, []), "at least one trial"),
        ((RECORDING, None, ["q"]), "Unknown layer or trace 'q'"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(tb.InputError, match=message):
        tb.plots.view(*arguments)


def test_notebook_frame_holds_the_page(page):
    assert dict(ParsedPage(page._repr_html_()).attributes)["srcdoc"] == page.html


def test_save_replaces_only_an_unmodified_page(page, tmp_path):
    page.save(path := tmp_path / "view.html")
    with pytest.raises(tb.InputError, match="already exists"):
        page.save(path)
    page.save(path, overwrite=True)
    saved = path.read_bytes()
    for data, message in (b"x" + saved, "was modified"), (saved + b"x", "was modified"), (b"<p>", "not written by"):
        path.write_bytes(data)
        with pytest.raises(tb.InputError, match=message):
            page.save(path, overwrite=True)
        assert path.read_bytes() == data
