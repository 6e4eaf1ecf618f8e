"""The Bokeh document of a page: the controls, the panels, and the scripts that link them."""

from importlib.resources import files
from typing import Any

import numpy as np
from bokeh import layouts, models
from bokeh.document import Document
from bokeh.events import DocumentReady
from bokeh.models.widgets.inputs import Spinner
from bokeh.models.widgets.markups import Div

from snn_tb.plots.viewer import figures
from snn_tb.plots.viewer.content import Content

SCRIPTS = "drawing.js", "panels.js", "viewer.js"
"""These are concatenated in this order into the body of one function."""
AXIS_LABEL_PX, MIN_RANGE_MS = 24, 0.1


def create_document(content: Content) -> tuple[Document, int]:
    """Return a document with the roots "controls" and "panels", and the total height of the panels in pixels."""
    trials = content.trials
    durations_ms = trials["duration_ms"].to_numpy()
    time_range = models.Range1d(start=0, end=durations_ms[0], bounds=(0, durations_ms.max()))
    time_range.min_interval = min(MIN_RANGE_MS, durations_ms.min())
    panels = [figures.create_overview_panel(trials, time_range)] if len(trials) > 1 else []
    panels += [figures.create_strip_panel(strip, len(trials), time_range) for strip in content.strips]
    panels += [figures.create_raster_panel(raster, time_range) for raster in content.rasters]
    panels += [figures.create_trace_panel(trace, time_range) for trace in content.traces]
    plots = [panel["plot"] for panel in panels]
    plots[-1].xaxis.axis_label, plots[-1].xaxis.axis_label_text_font_style = "Time in the trial (ms)", "normal"
    plots[-1].height += AXIS_LABEL_PX

    numbers = trials["number"].to_numpy(np.uint32)
    first, last = int(numbers[0]), int(numbers[-1])
    selector = Spinner(low=first, high=last, value=first, step=1, mode="int", width=100, title="Trial")
    description = Div(render_as_text=True, disable_math=True, sizing_mode="stretch_width", align="end")
    description.css_classes, description.styles = ["trial-description"], {"max-height": "3.2em", "overflow-y": "auto"}
    document = Document()
    document.add_root(layouts.row(selector, description, name="controls", sizing_mode="stretch_width"))
    document.add_root(_create_grid(plots))
    arguments: dict[str, Any] = {"specifications": panels, "time_range": time_range, "selector": selector}
    arguments |= {"description": description, "numbers": numbers, "durations_ms": durations_ms}
    arguments["descriptions"] = trials["description"].tolist()
    code = "\n".join((files(__package__) / name).read_text(encoding="utf-8") for name in SCRIPTS)
    document.js_on_event(DocumentReady, models.CustomJS(args=arguments, code=code, module=False))
    return document, sum(plot.height for plot in plots)


def _create_grid(plots: list[models.Plot]) -> models.GridPlot:
    """Stack `plots` under one toolbar, with the navigation tools."""
    for plot in plots:
        pan, zoom = models.PanTool(), models.WheelZoomTool(dimensions="width", maintain_focus=False)
        plot.add_tools(pan, models.BoxZoomTool(dimensions="both"), zoom, models.ResetTool())
        plot.toolbar.active_drag, plot.toolbar.active_scroll = pan, zoom
    grid = layouts.gridplot([[plot] for plot in plots], sizing_mode="stretch_width", toolbar_options={"logo": None})
    grid.name = "panels"
    return grid
