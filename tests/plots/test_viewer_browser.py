"""The viewer in headless Chromium. Every test also fails on a console warning, an exception or a network request."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import snn_tb as tb
from tests.support.browser import ViewerPage
from tests.support.spike_trains import create_trial_recording

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]

LABELS = ["</script><b>é</b>", r"$$\alpha$$", "@x &lt; {{ y }}"]
OVERVIEW, INDEX, WHITE = "All trials: click one to select it", "Spikes: index", [255, 255, 255]
MODEL = tb.Model(dict(zip(LABELS, np.eye(3, 8), strict=True)), {"<!--": LABELS})
STEPS = [tb.Show(np.linspace(0.5, -0.5, 8)), tb.Repeat([tb.Sample("<!--", beta=0)], until=2, max_cycles=5)]


@pytest.fixture(scope="module")
def run():
    run = tb.simulate(MODEL, STEPS, 8, record=["interneurons", "q", "u"], record_trials=range(6), record_every_ms=1)
    return run.with_trial_columns(cue=[f"<i>{trial}</i> $$x$$" for trial in range(8)])


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_view(browser, tmp_path):
    page, problems, path = browser.new_page(viewport={"width": 1100, "height": 1800}), [], tmp_path / "view.html"
    page.on("console", lambda message: message.type in ("warning", "error") and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def open_page(view, is_notebook=False):
        if is_notebook:
            path.write_text(f'<meta charset="utf-8">{view._repr_html_()}', encoding="utf-8")
        else:
            view.save(path)
        page.goto(path.as_uri(), timeout=120_000)
        return ViewerPage(page, page.frames[-1])

    yield open_page
    page.close()
    assert problems == []


def assert_shows_trial(viewer, run, trial):
    """Check the labels, and the tooltip of the last spike of the trial."""
    samples, spikes = run.samples.query("trial == @trial"), run.spikes().query("trial == @trial")
    assert viewer.selector.input_value() == str(trial)
    assert viewer.get_range(INDEX) == pytest.approx([0, 1000 * run.durations_s[trial]])
    assert viewer.get_column("Labels", "Text", "text") == samples["label"].tolist()
    spike = spikes[spikes["time_s"] < run.durations_s[trial] - 0.002].iloc[-1]
    tooltip = viewer.read_tooltip(INDEX, 1000 * spike["time_s"], spike["neuron"] + 0.5)
    name, _, time_ms = tooltip.removesuffix(" ms").partition(": spike at ")
    label, _, cell = name.rpartition(", cell ")
    assert label == spike["ensemble"]
    assert float(time_ms) == pytest.approx(1000 * spike["time_s"], abs=1)
    assert np.isclose(1000 * spikes["time_s"][spikes["neuron"] == int(cell)], float(time_ms)).any()


def test_selector_and_overview_select_trials(open_view, run):
    viewer, longest = open_view(tb.plots.view(run)), int(run.durations_s.argmax())
    assert run.durations_s[longest] > run.durations_s.min()
    assert_shows_trial(viewer, run, 0)
    for trial in longest, int(run.durations_s.argmin()):
        viewer.select_trial(trial)
        assert_shows_trial(viewer, run, trial)
    viewer.select_trial(0)
    viewer.click_trial(OVERVIEW, 100, 7.5)
    assert_shows_trial(viewer, run, 7)
    assert "cue = <i>7</i> $$x$$" in viewer.description
    assert viewer.frame.locator("b, i, mjx-container").count() == 0
    for title, is_missing in (INDEX, False), ("Spikes: interneurons", True), ("Trace: q", True):
        assert (
            viewer.evaluate_plot(title, "view.model.center.find(item => item.type === 'Label').visible") == is_missing
        )
    assert viewer.read_tooltip("Trace: q", 100, 2.5) == ""


def test_zoom_and_pan_are_linked_and_tooltips_give_recorded_values(open_view, run):
    viewer = open_view(tb.plots.view(run))
    viewer.select_trial(3)
    viewer.scroll_wheel(INDEX, 100, 1)
    start, end = viewer.get_range("Trace: q")
    assert 0 < start < 100 < end < 0.8 * 1000 * run.durations_s[3]
    viewer.drag_pointer("Trace: u", (120, 0), (100, 0))
    assert viewer.get_range("Labels") == pytest.approx([start + 20, end + 20], abs=1)
    q, u = (run.trace(name).sel(trial=3).isel(time_s=130).values for name in ("q", "u"))
    assert viewer.read_tooltip("Trace: q", 130.5, 1.5) == f"unit 1: {q[1]:.4g} at 130 ms"
    assert viewer.read_tooltip("Trace: u", 130, u[2]) == f"{LABELS[2]}: {u[2]:.4g} at 130 ms"
    assert viewer.read_tooltip("Labels", 130, 0.5).startswith(f"sample <!--: {run.labels.loc[3, 0]}, 0 ms to 150 ms")
    for unit, sign in (0, 1), (7, -1):  # Positive values are red, and negative ones blue.
        red, _, blue = viewer.get_pixel("Trace: q", 110, unit + 0.5)
        assert np.sign(red - blue) == sign
    viewer.select_trial(4)
    assert viewer.get_range(INDEX) == pytest.approx([start + 20, end + 20], abs=1)
    viewer.frame.locator(".bk-tool-icon-reset").click()
    viewer.wait_for_paint()
    assert_shows_trial(viewer, run, 4)


def test_notebook_frame_is_interactive_and_skips_omitted_trials(open_view, run):
    viewer = open_view(tb.plots.view(run, trials=[1, 5], panels="index"), is_notebook=True)
    assert viewer.frame.parent_frame
    assert viewer.frame.evaluate("document.documentElement.scrollHeight <= innerHeight")
    viewer.selector.press("ArrowUp")
    viewer.wait_for_paint()
    assert_shows_trial(viewer, run, 5)


def test_cortical_run_shows_spikes_and_labels(open_view):
    run = tb.simulate(MODEL, [tb.Sample("<!--")] * 2, 2, circuit="cortical")
    viewer = open_view(tb.plots.view(run))
    viewer.select_trial(1)
    assert_shows_trial(viewer, run, 1)


def test_interventions_are_shaded_in_their_trials_and_windows(open_view):
    interventions = [
        tb.Stimulate(LABELS[0], 1.0, start_ms=[10, 20, 30], stop_ms=50, trials=[True, False, True]),
        tb.Silence("interneurons", start_ms=200),
    ]
    run = tb.simulate(MODEL, [tb.Sample("<!--")] * 2, 3, record="lfp", interventions=interventions)
    viewer = open_view(tb.plots.view(run, trials=[1, 2]))
    assert viewer.get_column("Trace: lfp", "VStrip", "x0") == [200]
    assert viewer.get_pixel(INDEX, 40, 5) == WHITE
    viewer.select_trial(2)
    assert viewer.get_column(INDEX, "VStrip", "x1") == pytest.approx([50, 300])
    assert viewer.get_pixel(INDEX, 20, 5) == WHITE != viewer.get_pixel(INDEX, 40, 5)
    assert viewer.read_tooltip("Interventions", 40, 0.5) == f"{interventions[0].format_description()}, 30 ms to 50 ms"


def test_exact_run_shows_labels_under_its_title(open_view):
    run = tb.simulate(MODEL, STEPS, 2000, backend="exact")
    viewer = open_view(tb.plots.view(replace(run, parameters=run.parameters | {"protocol": "</title><b>"})))
    viewer.select_trial(1999)
    assert viewer.get_column("Labels", "Text", "text") == run.labels.loc[1999].dropna().tolist()
    assert viewer.page.title() == viewer.frame.locator("h1").inner_text() == "</title><b>"


def test_spikes_and_events_of_recording_are_painted_at_their_times(open_view):
    recording = create_trial_recording([[[0.1], [0.25]], [[], [0.75]]], [1, 1], cue_s=[np.nan, 1.5])
    viewer = open_view(tb.plots.view(recording))
    viewer.select_trial(1)
    for time_ms, unit, has_spike in (250, 0, True), (750, 1, True), (250, 1, False), (100, 0, False), (260, 0, False):
        pixels = [viewer.get_pixel("Spikes", time_ms + offset, unit + 0.5) for offset in (-1, 0, 1)]
        assert (pixels != [WHITE] * 3) == has_spike
    assert viewer.read_tooltip("Events", 500, 0.5) == "cue_s at 500 ms"


def test_one_of_a_million_spikes_is_found_by_box_zoom(open_view):
    rng = np.random.default_rng(0)
    positions, times_s = rng.integers(1000, size=10**6), rng.integers(10**5, size=10**6) / 1000
    trials = pd.DataFrame({"start_s": [0.0], "stop_s": [100.0]})
    recording = tb.Recording.of_spikes(positions, times_s, pd.DataFrame({"unit": range(1000)}), trials)
    viewer, time_ms = open_view(tb.plots.view(recording)), round(1000 * recording.train(500)[500])
    viewer.frame.locator(".bk-tool-icon-box-zoom").click()
    for width_ms, height in (5000, 100), (200, 10):
        viewer.drag_pointer("Spikes", (time_ms - width_ms, 500 - height), (time_ms + width_ms, 500 + height))
    assert viewer.get_range("Spikes", "y") == pytest.approx([510, 490], abs=2)
    assert viewer.read_tooltip("Spikes", time_ms, 500.5) == f"unit 500: spike at {time_ms} ms"
    viewer.frame.locator(".bk-tool-icon-reset").click()
    viewer.wait_for_paint()
    assert [*viewer.get_range("Spikes"), *viewer.get_range("Spikes", "y")] == [0, 100_000, 1000, 0]
