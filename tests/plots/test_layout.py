"""Panel letters, legends, scales, resolution, and the check for clipped and overlapping text."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from PIL import Image

import snn_tb as tb
from snn_tb.plots import style
from tests.support.plotting import find_text_faults, get_legend_labels

COHERENCES = pd.Index([0, 0.032, 0.064, 0.128], name="coherence")
CURVE = pd.DataFrame({"sampled": [0.5, 0.6, 0.7, 0.9], "exact": 0.6, "sampled_margin": 0.05, "n": 1200}, COHERENCES)


@pytest.mark.parametrize(
    ("position", "rotation", "expected"),
    [
        ((0.55, 0.5), 45, ["'first label' overlaps 'second label'"]),
        ((0.5, 0.5), 0, ["'first label' overlaps 'second label'"]),
        ((0.7, 0.5), 45, []),  # the axis-aligned boxes overlap, and the rotated ones do not
        ((0.95, 0.1), 0, ["'second label' is clipped"]),
    ],
)
def test_text_check_finds_clipping_and_overlap(position, rotation, expected):
    figure = style.StyledFigure((1.5, 1.5))
    figure.text(0.5, 0.5, "first label", rotation=45, ha="center", va="center")
    figure.text(*position, "second label", rotation=rotation, ha="center", va="center")
    assert find_text_faults(figure) == expected


@given(st.integers(1, 40), st.integers(1, 4))
def test_mosaic_has_every_name_in_order_and_no_empty_cell(count, max_column_count):
    mosaic = style.create_mosaic(range(count), max_column_count)
    assert list(dict.fromkeys(np.ravel(mosaic))) == list(range(count))
    assert max(len(set(row)) for row in mosaic) <= max_column_count


def test_panels_have_letters_in_reading_order():
    axes = tb.plots.panels("zy;xx", 3)[1]
    assert {name: ax.texts[0].get_text() for name, ax in axes.items()} == {"z": "A", "y": "B", "x": "C"}
    assert not tb.plots.panels("a", 1)[1]["a"].texts
    assert not tb.plots.panels("ab", 1, letters=False)[1]["a"].texts


def test_panels_with_the_same_series_share_one_legend(spiking_run):
    figure, axes = tb.plots.grid(["a", "b"])
    for ax in axes.values():
        tb.plots.measured_curves(spiking_run, pd.concat({"x": CURVE, "y": CURVE}), "Accuracy", ax, chance=0.5)
        assert ax.get_title("right") == "n = 1,200"
    assert sorted(get_legend_labels(figure)) == ["95 % CI", "Chance", "Exact", "Spikes", "x", "y"]
    assert not any(ax.get_legend() for ax in axes.values())


def test_logarithmic_axis_includes_zero(spiking_run):
    ax = tb.plots.measured_curves(spiking_run, CURVE, "Accuracy", log=True, chance=0.25)
    x = ax.transData.transform(np.c_[COHERENCES, CURVE["sampled"]])[:, 0]
    assert ax.bbox.x0 < x[0] < x[1] and x[3] < ax.bbox.x1
    assert x[3] - x[2] == pytest.approx(x[2] - x[1])
    assert [line.get_ydata()[0] for line in ax.lines if line.get_gid() == "chance"] == [0.25]


def test_overlay_draws_model_and_data_in_different_colors_with_intervals(spiking_run):
    table = pd.DataFrame({"model": 2.0, "model_margin": 0.5, "data": 5.0, "low": 4.0, "high": 7.0}, COHERENCES)
    ax = tb.plots.overlay(spiking_run, table, {"source": "Ames, Bell & Cole (2000), Journal"}, "Rate")
    band, error_bars = ax.collections
    assert set(band.get_paths()[0].vertices[:, 1]) == {1.5, 2.5}
    assert set(error_bars.get_segments()[0][:, 1]) == {4, 7}
    assert len({to_hex(line.get_color()) for line in ax.lines}) == 2
    assert get_legend_labels(ax.figure) == ["Network, 95 % CI", "Data, 95 % CI: Ames et al. (2000)"]


def test_response_time_histograms_sum_to_the_proportions_of_trials():
    trials = pd.DataFrame({"soa_ms": 50, "correct": [1, 1, 1, 0, 1], "rt_s": [0.2, 0.5, 0.5, 0.3, np.nan]})
    (ax,) = tb.plots.create_response_time_figure(trials, "soa_ms").axes
    assert [patch.get_data().values.sum() for patch in ax.patches] == [0.75, 0.25]
    assert tb.plots.create_response_time_figure(trials[:0], "soa_ms").axes[0].texts[0].get_text() == "No responses"
    with pytest.raises(tb.InputError, match="column"):
        tb.plots.create_response_time_figure(trials, "coherence")


def test_saved_png_has_300_dpi(tmp_path):
    style.save_figure(tb.plots.panels("a", 1, 2)[0], tmp_path / "figure")
    assert Image.open(tmp_path / "figure.png").size == (600, 300)
