"""The Bokeh figure of each kind of panel, with the specification from which panels.js draws it.

A figure's data sources are empty. The script fills them for the selected trial and the visible range. Users' text is
placed only where Bokeh interprets neither HTML nor TeX: `PlainText`, `Text` glyphs, tick formatters and tooltip values.
"""

from typing import Any

import numpy as np
import pandas as pd
from bokeh import models, palettes
from bokeh.core.property.vectorization import value
from bokeh.models.annotations.labels import Label, Title
from bokeh.models.annotations.legends import ColorBar, Legend, LegendItem
from bokeh.plotting import figure

from snn_tb._utils.formatting import truncate_text
from snn_tb.plots.viewer.content import NEUTRAL_COLOR, PALETTE, Raster, Strip, Trace, get_colors

type Panel = dict[str, Any]
"""The `type` of a class in panels.js, the figure under `plot`, and the data and models that the class reads."""

MARGIN_PX, STRIP_ROW_PX, DECORATION_PX = 130, 30, 58
"""The space for labels on each side of a panel, the height of a strip's row, and the height of a title and an axis."""
MAX_COLOR_SCALE_SAMPLES = 10**6


def create_strip_panel(strip: Strip, slot_count: int, time_range: models.Range1d) -> Panel:
    """Create the panel of the selected trial's intervals."""
    row_count = int(strip.kinds["row"].max()) + 1
    panel = _create_panel("strip", strip.title, STRIP_ROW_PX * row_count, time_range, (row_count, 0))
    plot, source = panel["plot"], _create_empty_source("left", "right", "top", "bottom", "color")
    plot.quad(source=source, fill_color="color", fill_alpha=0.3, line_color="white")
    markers, labels = _create_empty_source("x", "y", "color"), _create_empty_source("x", "y", "text", "align")
    plot.scatter(source=markers, marker="triangle", size=8, color="color")
    plot.text(
        source=labels,
        text_align="align",
        text_baseline="middle",
        text_font={"value": "sans-serif"},
        text_font_size="12px",
    )
    plot.yaxis.visible = False
    spans = {name: strip.spans[name].to_numpy(float) for name in ("start_ms", "stop_ms", "marker_ms")}
    spans["kind"] = strip.spans["kind"].to_numpy(np.uint32)
    spans["offsets"] = np.searchsorted(strip.spans["slot"], np.arange(slot_count + 1)).astype(np.uint32)
    data = {"spans": spans, "kinds": strip.kinds.to_dict("list"), "is_shaded": strip.is_shaded}
    return panel | data | {"source": source, "markers": markers, "labels": labels}


def create_overview_panel(trials: pd.DataFrame, time_range: models.Range1d) -> Panel:
    """Create the panel that has a row for each trial, which shows the intervals of the first strip."""
    height = int(np.clip(14 * len(trials), 40, 160))
    panel = _create_panel("overview", "All trials: click one to select it", height, time_range, (len(trials), 0))
    _add_image(panel, [f"trial {number}" for number in trials["number"]])
    highlight = _create_empty_source("y")
    panel["plot"].hspan(y="y", source=highlight, line_color="black", line_width=1.5, line_dash="dotted")
    return panel | {"highlight": highlight, "background": NEUTRAL_COLOR}


def create_raster_panel(raster: Raster, time_range: models.Range1d) -> Panel:
    """Create the panel of a layer's spikes."""
    cell_count = len(raster.names) * raster.group_size
    height = int(np.clip(max(16 * len(raster.names), 2 * cell_count), 60, 220))
    panel = _create_panel("raster", raster.title, height, time_range, (cell_count, 0))
    _add_image(panel, list(raster.names), raster.group_size)
    arrays = {name: getattr(raster, name) for name in ("offsets", "ticks", "cells", "tick_ms")}
    return panel | arrays | {"colors": list(raster.colors), "is_recorded": raster.is_recorded.astype(np.uint8)}


def create_trace_panel(trace: Trace, time_range: models.Range1d) -> Panel:
    """Create the panel of a trace: a line per unit if the palette has a colour for each, and otherwise a heat map."""
    finite = trace.values[np.isfinite(trace.values)]
    finite = finite if finite.size else np.zeros(1)
    create = _create_line_panel if len(trace.names) <= len(PALETTE) else _create_heat_map_panel
    arrays = {"values": trace.values.ravel(), "rows": trace.rows.astype(np.int32)}
    axis = {"start_ms": trace.start_ms, "interval_ms": trace.interval_ms, "sample_count": trace.values.shape[1]}
    return create(trace, finite, time_range) | arrays | axis | {"is_recorded": (trace.rows >= 0).astype(np.uint8)}


def _create_line_panel(trace: Trace, finite: np.ndarray, time_range: models.Range1d) -> Panel:
    low, high = float(finite.min()), float(finite.max())
    padding = 0.05 * (high - low) or abs(high) or 1
    panel = _create_panel("lines", trace.title, 140, time_range, (low - padding, high + padding))
    plot, sources = panel["plot"], [_create_empty_source("x", "y") for _ in trace.names]
    lines = [
        plot.line(source=source, color=color) for source, color in zip(sources, get_colors(len(sources)), strict=True)
    ]
    plot.yaxis.ticker.desired_num_ticks = 4
    if len(lines) > 1:
        labels: list[Any] = [value(truncate_text(name, 12)) for name in trace.names]
        items = [LegendItem(label=label, renderers=[line]) for label, line in zip(labels, lines, strict=True)]
        options: dict[str, Any] = {
            "label_text_font_size": "11px",
            "items": items,
            "spacing": 0,
            "padding": 0,
            "border_line_color": None,
        }
        plot.add_layout(Legend(click_policy="hide", **options), "right")
    return panel | {"sources": sources, "lines": lines, "names": list(trace.names)}


def _create_heat_map_panel(trace: Trace, finite: np.ndarray, time_range: models.Range1d) -> Panel:
    """Create a heat map that saturates at the outer percentiles of all trials, and is centred on 0 if signed."""
    sample = np.random.default_rng(0).choice(finite, min(finite.size, MAX_COLOR_SCALE_SAMPLES))
    low, high = np.quantile(sample, [0.01, 0.99]).tolist()
    low, high = (low, high) if low < high else (float(finite.min()), float(finite.max()))
    palette, baseline = list(palettes.Viridis256), low
    if low < 0 < high or low == high:
        high, baseline = max(-low, high) or 1, 0
        low, palette = -high, list(palettes.interp_palette(palettes.RdBu11, 255))
    panel = _create_panel("heat_map", trace.title, 160, time_range, (len(trace.names), 0))
    _add_image(panel, list(trace.names))
    mapper = models.LinearColorMapper(palette=palette, low=low, high=high)
    panel["plot"].add_layout(ColorBar(color_mapper=mapper, width=10, padding=4), "right")
    return panel | {"mapper": mapper, "baseline": baseline}


def _create_panel(kind: str, title: str, height: int, time_range: models.Range1d, limits: tuple[float, float]) -> Panel:
    """Create a figure with the shared time axis, a cursor with a tooltip, and sources for shading and a note."""
    y_range = models.Range1d(start=limits[0], end=limits[1], bounds=(min(limits), max(limits)))
    plot = figure(name=title, x_range=time_range, y_range=y_range, tools="", toolbar_location=None)
    plot.update(height=height + DECORATION_PX, sizing_mode="stretch_width", outline_line_color="#CCCCCC")
    plot.update(min_border_left=MARGIN_PX, min_border_right=MARGIN_PX)
    plot.title = Title(text=models.PlainText(text=truncate_text(title)), text_font_size="13px")
    plot.update(lod_threshold=None, lod_interval=0)  # Bokeh's level-of-detail mode repeats each paint after a delay.
    plot.center, plot.axis.minor_tick_line_color = [], None  # The centre holds the grids.
    plot.xaxis.formatter = models.BasicTickFormatter(use_scientific=False)
    shading, cursor = _create_empty_source("x0", "x1", "color"), _create_empty_source("x", "y", "text", "alpha")
    plot.vstrip(source=shading, fill_color="color", fill_alpha=0.15, line_color=None, level="annotation")
    ring = plot.scatter(
        source=cursor, size=16, fill_color=None, line_color="black", line_alpha="alpha", level="overlay"
    )
    plot.add_tools(models.HoverTool(renderers=[ring], tooltips="@text", attachment="vertical", visible=False))
    note = Label(text="Not recorded in this trial", x=10, y=10, x_units="screen", y_units="screen", visible=False)
    plot.add_layout(note)
    return {"type": kind, "plot": plot, "cursor": cursor, "shading": shading, "note": note}


def _add_image(panel: Panel, names: list[str], group_size: int = 1) -> None:
    """Add an image to `panel`, and label each group of `group_size` rows with its entry in `names`."""
    plot, pixels = panel["plot"], np.zeros((1, 1), np.uint32)
    source = models.ColumnDataSource({"image": [pixels], "x": [0], "y": [0], "dw": [1], "dh": [1]})
    plot.image_rgba(source=source, image="image", x="x", y="y", dw="dw", dh="dh")
    labels = models.ColumnDataSource({"tick": [], "text": []})
    code = "return labels.data.text[labels.data.tick.indexOf(tick)] ?? ''"
    plot.yaxis.ticker = ticker = models.FixedTicker(ticks=[])
    plot.yaxis.formatter = models.CustomJSTickFormatter(args={"labels": labels}, code=code)
    panel |= {"source": source, "ticker": ticker, "tick_labels": labels, "names": names, "group_size": group_size}
    panel["label_width"] = MARGIN_PX - 20


def _create_empty_source(*columns: str) -> models.ColumnDataSource:
    return models.ColumnDataSource({name: [] for name in columns})
