"""Figures: colour-blind safety, legibility at any size and with any labels, saving, and the gallery script."""

import inspect
import io
import itertools
import runpy
from dataclasses import replace
from pathlib import Path

import matplotlib as mpl
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial.distance import pdist
from scipy.stats import binom, sem, t

import snn_tb as tb
from snn_tb.data.datasets import BOX
from snn_tb.data.spikes import Spikes
from snn_tb.experiments.experiment import list_protocols
from snn_tb.plots import comparison, series, style
from tests.support.plotting import SPECIAL_LABELS, find_text_faults, get_bounding_boxes, has_overlap

FIGURES_DIRECTORY = Path(__file__).parents[2] / "figures"
LONG_LABELS = [*SPECIAL_LABELS, *(f"http://example.org/a/long/prefix/that/all/share/{n}" for n in range(996))]

# Machado, Oliveira and Fernandes (2009), IEEE TVCG 15, 1291-1298: complete deficiencies, on linear RGB.
VISION_MATRICES = {
    "normal": np.eye(3),
    "protan": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deutan": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.011820, 0.042940, 0.968881]],
    "tritan": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.303900]],
}
RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
MIN_DELTA_E = 10
"""A distance in CIELAB, where the just-noticeable difference is about 2."""


def compute_min_delta_e(colors, vision):
    rgb = mpl.colors.to_rgba_array(colors)[:, :3]
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = (linear @ np.transpose(VISION_MATRICES[vision])).clip(0, 1) @ RGB_TO_XYZ.T / RGB_TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 4 / 29).T
    return pdist(np.c_[116 * y, 500 * (x - y), 200 * (y - z)]).min()


def create_synthetic_run(template_run, labels, cycle_count, is_silent=False):
    """Return a run of any size without a spiking simulation: the exact model's winners, each with a synthetic burst."""
    model = tb.Model({label: [0.0, 0.0] for label in labels}, {"$d$": labels})
    run = tb.simulate(model, [tb.Sample("$d$")] * cycle_count, 1, backend="exact")
    cycle = np.repeat(np.arange(0 if is_silent else cycle_count), 15)
    part = 0 * cycle, run.history["index"].to_numpy()[cycle], 300 * cycle + 150 + 10 * (np.arange(len(cycle)) % 15)
    history = run.history.assign(index=-1, outcome=1) if is_silent else run.history
    layers = {"index": Spikes([part], 0.0005, tuple(labels), 1, np.arange(1))}
    return replace(run, parameters=template_run.parameters, history=history, layers=layers, traces=template_run.traces)


def create_plot_arguments(run, labels):
    """Return the arguments of every function that draws on one `Axes`, by its name."""
    table = pd.DataFrame({"exact": np.linspace(0, 1, len(labels))}, labels).assign(sampled=0.5)
    curves = pd.concat({"0": table[:20], "1": table[:20] / 2}).swaplevel().sort_index(level=0, sort_remaining=False)
    points = curves.assign(model=curves["exact"], data=0.5, low=0.4, high=0.6)
    knowledge = nx.MultiDiGraph([(labels[0], name, {"predicate": name, "frequency": 0.5}) for name in labels])
    triples = [("binary", *labels[-3:]), *(("unary", labels[-3], "type", name) for name in labels)]
    return {
        **dict.fromkeys(["raster", "rate_map", "state_map", "histogram"], (run,)),
        **dict.fromkeys(["probability_bars", "probability_scatter"], (run,)),
        "paired_bars": (run, labels, table["exact"], table["sampled"]),
        "measured_bars": (run, table, "Proportion"),
        "measured_curves": (run, curves, "Proportion"),
        "measured_scatter": (run, curves, "Proportion"),
        "overlay": (run, points, {"rmse": 0.1, "ceiling": np.nan, "source": labels[-1]}, "Proportion"),
        "embeddings": (run.model,),
        "graph": (knowledge, labels[0]),
        "scene_graph": (pd.DataFrame(triples, columns=["kind", "subject", "predicate", "object"]),),
        "scene_layout": (pd.DataFrame([[0.1, 0.1, 0.5, 0.5]] * 9, columns=BOX),),
        "stimulus": (np.eye(3),),
        "sweep_curves": (pd.DataFrame({"x": [1, 2], "y": [0.1, 0.2]}), "x", "y"),
    }


@pytest.mark.parametrize("vision", VISION_MATRICES)
def test_colors_are_distinguishable_under_color_blindness(vision):
    assert compute_min_delta_e([*style.COLORS, "white"], vision) > MIN_DELTA_E
    assert compute_min_delta_e([style.SPIKING_COLOR, style.EXACT_COLOR, "white"], vision) > MIN_DELTA_E
    # Matplotlib's default orange and green are the positive control.
    assert (compute_min_delta_e(["C1", "C2"], vision) < MIN_DELTA_E) == (vision == "protan")


def test_series_beyond_palette_differ_in_marker_and_line_style():
    markers = list(series.iter_marker_options(series.MAX_SERIES))
    line_styles = series.select_line_styles([pd.Series([n, n]) for n in range(series.MAX_SERIES)])
    for first, second in itertools.combinations(range(series.MAX_SERIES), 2):
        assert markers[first]["marker"] != markers[second]["marker"]
        assert markers[first]["color"] != markers[second]["color"] or line_styles[first] != line_styles[second]
    assert len({(entry["color"], entry["linestyle"]) for entry in style.RC_PARAMS["axes.prop_cycle"]}) == 4 * 7


def test_every_plot_draws_on_ax_and_returns_it(spiking_run):
    arguments_by_name = create_plot_arguments(spiking_run, SPECIAL_LABELS)
    helpers = {"add_figure_entry", "grid", "panels", "styled", "rasters", "view", "View"}
    assert set(arguments_by_name) == {name for name in tb.plots.__all__ if not name.endswith("_figure")} - helpers
    figure, initial_rc_params = Figure(), dict(mpl.rcParams)
    for name, arguments in arguments_by_name.items():
        draw, ax = getattr(tb.plots, name), figure.add_subplot(label=name)
        assert inspect.signature(draw).parameters["ax"].default is None
        assert draw(*arguments, ax=ax) is ax
        assert ax.has_data() or ax.texts
    figure.draw_without_rendering()  # outside the style, invalid mathtext would raise an error
    assert dict(mpl.rcParams) == initial_rc_params


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_thousand_long_labels_do_not_overlap_or_collapse_axes(spiking_run):
    run = create_synthetic_run(spiking_run, LONG_LABELS, 1)
    for name, arguments in create_plot_arguments(run, LONG_LABELS).items():
        ax = getattr(tb.plots, name)(*arguments)
        assert find_text_faults(ax.figure) == [], name
        assert ax.get_position(original=True).width > 0.55 and ax.get_position(original=True).height > 0.3, name
        tick_labels = ax.get_yticklabels() if ax.axison else []
        for texts in tick_labels, ax.texts, ax.get_legend().texts if ax.get_legend() else []:
            assert len(texts) <= 2 * comparison.MAX_BAR_PAIRS, name


@pytest.mark.parametrize("cycle_count", [3, 12, 50])
def test_raster_annotations_are_inside_axes_and_do_not_overlap(spiking_run, cycle_count):
    ax = tb.plots.raster(create_synthetic_run(spiking_run, LONG_LABELS[:20], cycle_count))
    ax.figure.draw_without_rendering()
    boxes = get_bounding_boxes(ax.texts, ax.figure)
    assert len(boxes) == cycle_count
    assert not has_overlap(boxes)
    assert all(ax.bbox.x0 < box.x0 and ax.bbox.y0 < box.y0 and box.y1 < ax.bbox.y1 for box in boxes)


@pytest.mark.parametrize("label_count", [4, 200])
def test_spikes_are_on_the_row_of_their_label(spiking_run, label_count):
    run = create_synthetic_run(spiking_run, [*map(str, range(label_count))], 8)
    ax = tb.plots.raster(run, window_ms=(300, 1200))
    time_ms, y = np.vstack([path.vertices for path in ax.collections[0].get_paths()])[::3].T
    row_labels = np.array([tick.get_text() for tick in ax.get_yticklabels()])
    assert len(time_ms) == 6 * 15
    assert (row_labels[y.astype(int)] == run.samples["label"].to_numpy()[(time_ms // 150).astype(int)]).all()
    assert all(text.xy[1] == 0 for text in ax.texts)
    with pytest.raises(tb.InputError, match="window_ms"):
        tb.plots.raster(run, window_ms=(300, 300))


def test_long_trial_has_rates_and_a_raster_of_separate_spikes(spiking_run):
    run = replace(create_synthetic_run(spiking_run, SPECIAL_LABELS, 50), traces={})
    figure = tb.plots.raster_figure(run)
    assert find_text_faults(figure) == []
    overview_ax, detail_ax = figure.axes
    assert overview_ax.get_xlim() == (0, 7500) and overview_ax.collections[0].get_array().max() == 200
    (spikes,) = (collection for collection in detail_ax.collections if collection.get_gid() != "shading")
    x_pt = detail_ax.transData.transform(spikes.get_paths()[0].vertices[::3])[:, 0] * 72 / figure.dpi
    assert np.diff(np.sort(x_pt)).min() > 2 * spikes.get_linewidth()[0]


def test_psth_band_is_the_t_interval_over_trials(spiking_run):
    spikes = spiking_run.layer("index")
    ensemble = np.bincount(spikes.ensemble).argmax()
    ax = tb.plots.histogram(spiking_run, ensembles=[spikes.ensembles[ensemble]], bin_ms=50)
    is_selected = spikes.ensemble == ensemble
    counts = np.zeros((4, 6))
    np.add.at(counts, (spikes.trial[is_selected], spikes.step[is_selected] // round(0.05 / spikes.dt_s)), 1)
    rates = counts / 0.05 / spikes.cells_per_ensemble
    np.testing.assert_allclose(ax.patches[1].get_data().values, rates.mean(0) + t.ppf(0.975, 3) * sem(rates))


def test_winner_among_thousand_indices_has_tick_label(spiking_run):
    run = create_synthetic_run(spiking_run, [*map(str, range(1000))], 1)
    for ax in tb.plots.raster(run), tb.plots.rate_map(run):
        assert run.samples["label"][0] in [tick.get_text() for tick in ax.get_yticklabels()]
        assert ax.get_title("right") == "1 active of 1,000"


def test_plots_annotate_empty_spike_train(spiking_run):
    run = create_synthetic_run(spiking_run, SPECIAL_LABELS, 1, is_silent=True)
    for draw in tb.plots.raster, tb.plots.rate_map, tb.plots.histogram:
        assert draw(run).get_title("right").startswith("No spikes")
    assert all(ax.texts[-1].get_text().startswith("No ") for ax in tb.plots.probability_figure(run).axes)


def test_raster_figure_draws_model_layer_named_q():
    memory = tb.Memory("answer", "q", [[1]], "p")
    model = tb.context_model({"p": ["true"], "q": ["true"], "answer": ["true"]}, [memory])
    run = tb.simulate(model, [tb.Show([1], "p"), tb.Show([1], "q"), tb.Read()], 1, record=["layers"])
    axes = {ax.get_title("left"): ax for ax in tb.plots.raster_figure(run).axes}
    assert axes["Layer q"].collections[0].get_paths()


@pytest.mark.parametrize("level_count", [1, 2])
def test_plots_accept_empty_and_all_nan_tables(spiking_run, level_count):
    index = pd.MultiIndex.from_product([["a"], [1, 2]][-level_count:])
    missing = pd.DataFrame(np.nan, index, ["exact", "sampled"])
    for table, draw in itertools.product((missing, missing[:0]), (tb.plots.measured_bars, tb.plots.measured_curves)):
        ax = draw(spiking_run, table, "Proportion")
        ax.figure.draw_without_rendering()
    assert ax.texts[0].get_text() == "No values"


def test_plots_reject_unrecorded_trial_and_exact_run(spiking_run):
    with pytest.raises(tb.InputError, match="trial"):
        tb.plots.raster(spiking_run, trial=4)
    with pytest.raises(tb.InputError, match="not recorded"):
        tb.plots.state_map(spiking_run, trial=99)
    exact_run = tb.simulate(spiking_run.model, spiking_run.steps, backend="exact")
    for draw in tb.plots.raster_figure, tb.plots.rate_figure, tb.plots.state_map, tb.plots.histogram:
        with pytest.raises(tb.InputError, match="no spikes"):
            draw(exact_run)


def test_overlapping_curves_are_visible_and_in_legend(spiking_run):
    constant = pd.DataFrame({"exact": [0.0, 0, 0], "sampled": 0.0})
    table = pd.concat({"rising": constant.add([0, 1, 2], axis=0), "_a": constant, "b": constant})
    ax = tb.plots.measured_curves(spiking_run, table, "y")
    assert [text.get_text() for text in ax.get_legend().texts] == ["rising", "_a", "b"]
    pixels = np.array(Image.open(io.BytesIO(style.render_png(ax.figure, 300))).convert("RGB"), float) / 255
    x, y = np.transpose(ax.transData.transform([(0.2, 0), (0.8, 0), (0.97, 0), (1.03, 0)])) * 300 / ax.figure.dpi
    row = len(pixels) - round(y[0])
    for left, right in x.astype(int).reshape(2, 2):  # along the line, and at a marker
        patch = pixels[row - 15 : row + 15, left:right]
        for color in style.COLORS[1:3]:
            assert (abs(patch - mpl.colors.to_rgb(color)).max(axis=2) < 0.1).sum() > 30


def test_pdf_embeds_one_truetype_font_with_either_save_function(spiking_run, tmp_path):
    figure = tb.plots.raster(spiking_run).figure
    figure.savefig(tmp_path / "savefig.pdf")
    style.save_figure(figure, tmp_path / "save_figure")
    for name in "savefig", "save_figure":
        contents = (tmp_path / f"{name}.pdf").read_bytes()
        assert b"/CIDFontType2" in contents and b"/ToUnicode" in contents and b"/Type3" not in contents
        assert contents.count(b"/FontFile2") == 1


def test_save_figure_draws_once_per_file(tmp_path):
    figure, draw_events = tb.plots.panels("a", 1)[0], []
    figure.canvas.mpl_connect("draw_event", draw_events.append)
    style.save_figure(figure, tmp_path / "figure")
    assert len(draw_events) == 2
    assert figure.get_constrained_layout()


@settings(derandomize=True)
@given(st.text(), st.integers(6, 40))
def test_truncate_label_fits_width_and_preserves_prefix_and_suffix(label, max_width):
    normalized, truncated = " ".join(label.split()), style.truncate_label(label, max_width)
    assert style.measure_text(truncated) <= max_width
    assert truncated == normalized or (style.measure_text(normalized) > max_width and truncated[0] == normalized[0])
    assert style.truncate_label(f"{label} 1", max_width) != style.truncate_label(f"{label} 2", max_width)


@pytest.mark.parametrize("trial_count", [1, 7, 450, 20_000])
def test_binomial_interval_matches_scipy(trial_count):
    probability = np.r_[0, 1, np.geomspace(1e-12, 0.01, 50), np.random.default_rng(0).random(200)]
    expected = np.array(binom.interval(0.95, trial_count, probability)) / trial_count
    np.testing.assert_allclose(comparison.compute_binomial_interval(probability, trial_count), expected)


@pytest.mark.slow
def test_gallery_script_covers_every_protocol_and_png_file(tmp_path):
    script = runpy.run_path(str(FIGURES_DIRECTORY / "make.py"))
    assert script["GALLERY"].keys() == {*list_protocols(), "sweep", "cortical", "cortical-units", "recall-times"}
    expected_files = {f"{protocol}-{name}.png" for protocol, names in script["GALLERY"].items() for name in names}
    assert expected_files == {file.name for file in FIGURES_DIRECTORY.glob("*.png")}
    script["draw_protocol"]("decision", tmp_path, backend="exact", trials=100)
    assert Image.open(tmp_path / "decision-overlay.png").width == round(style.FIGURE_WIDTH * script["DPI"])
