"""The time axis of a plot of activity: the shading of cycles and phases, and the labels above the cycles."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from snn_tb.data.run import Run
from snn_tb.plots import legends, style
from snn_tb.plots.style import CHAR_WIDTH_EM, Options, truncate_label
from snn_tb.theory.program import Action

PHASE_COLORS = {"read": "#E3EFF8", "normalise": "#F1F1F1", "race": "#FFFFFF", "write": "#FCEBD9"}
"""The phases of a clocked cycle, in temporal order."""
CYCLE_COLOR = PHASE_COLORS["normalise"]
OUTCOME_LABELS = {"none": "no winner", "several": "several winners", "unsettled": "not settled"}
"""Any other outcome is labelled with its name."""

MAX_SHADED_CYCLES = 20
"""A window with more cycles has every second cycle shaded, and no phases."""
MIN_ANNOTATED_WIDTH_PT = 6
"""A narrower cycle gets no annotation."""
MAX_VERTICAL_LABEL_WIDTH = 16
"""In characters."""

type Window = tuple[float, float]
"""A start and a stop time within a trial, in ms."""


def select_cycles(run: Run, trial: int, window_ms: Window | None = None) -> pd.DataFrame:
    """Return the rows of `run.cycles` for `trial` that overlap `window_ms`, with `start_ms` and `length_ms`."""
    cycles = run.cycles[run.cycles["trial"] == trial]
    cycles = cycles.assign(start_ms=1000 * cycles["start_s"], length_ms=1000 * (cycles["stop_s"] - cycles["start_s"]))
    start_ms, stop_ms = window_ms or (-np.inf, np.inf)
    return cycles[(cycles["start_ms"] < stop_ms) & (cycles["start_ms"] + cycles["length_ms"] > start_ms)]


def draw_time_axis(ax: Axes, run: Run, trials: np.ndarray, window_ms: Window | None = None) -> None:
    """Scale the x axis to `window_ms` or the longest of `trials`, and shade the phases or cycles that they share."""
    trial, circuit = trials[np.argmax(run.durations_s[trials])], run.parameters["circuit"]
    cycles = select_cycles(run, trial, window_ms)
    spans_ms = cycles.loc[cycles["action"] != "wait", ["start_ms", "length_ms"]].to_numpy()
    # After a Wait, trials can differ in their phase.
    is_clocked = all(f"{phase}_ms" in circuit for phase in PHASE_COLORS)
    is_clocked &= len(trials) == 1 or not run.program.has_action(Action.WAIT)

    def draw_spans(label: str, spans: Any, color: str, linewidth: float = 0) -> None:
        options: Options = {"fc": color, "ec": "white", "lw": linewidth, "zorder": 0, "gid": "shading"}
        ax.broken_barh(spans, (0, 1), transform=ax.get_xaxis_transform(), label=f"_{label}", **options)

    if is_clocked and len(spans_ms) <= MAX_SHADED_CYCLES:
        starts_ms = spans_ms[:, 0]
        for phase, color in PHASE_COLORS.items():
            draw_spans(phase, [(start_ms, circuit[f"{phase}_ms"]) for start_ms in starts_ms], color)
            starts_ms = starts_ms + circuit[f"{phase}_ms"]
    elif len(spans_ms) > MAX_SHADED_CYCLES and (is_clocked or len(trials) == 1):
        draw_spans("every second cycle", spans_ms[1::2], CYCLE_COLOR)
    elif len(trials) == 1:
        draw_spans("cycle", spans_ms, CYCLE_COLOR, linewidth=1)  # the white edge separates contiguous cycles
    ax.set(xlim=window_ms or (0, run.durations_s[trial] * 1000), xlabel="Time (ms)")


def add_shading_legend(ax: Axes) -> None:
    """Add the background shading of `ax` to the legend of its figure."""
    for spans in (spans for spans in ax.collections if spans.get_gid() == "shading"):
        handle = Patch(fc=spans.get_facecolor()[0], ec="#999999", lw=0.5)
        legends.add_figure_entry(ax, str(spans.get_label())[1:].capitalize(), handle)


def annotate_cycles(ax: Axes, run: Run, trial: int) -> float:
    """Write each visible cycle's winner, outcome or action above y = 0, and return the labels' height in points."""
    (start_ms, stop_ms), (width_pt, height_pt) = ax.get_xlim(), style.get_size_pt(ax)
    cycles = select_cycles(run, trial, (start_ms, stop_ms))
    tick_width = style.measure_widest(map(truncate_label, cycles["label"].dropna()))
    width_pt -= min(width_pt / 3, max(0, tick_width - 10) * CHAR_WIDTH_EM * 7)  # the layout shrinks `ax` for long ticks
    edges_ms = np.clip([cycles["start_ms"], cycles["start_ms"] + cycles["length_ms"]], start_ms, stop_ms)
    widths_pt = width_pt * np.ptp(edges_ms, axis=0) / (stop_ms - start_ms)
    cycles = cycles.assign(left_ms=edges_ms[0], right_ms=edges_ms[1], width_pt=widths_pt)
    cycles = cycles[(cycles["width_pt"] >= MIN_ANNOTATED_WIDTH_PT) & (cycles["action"] != "rest")]
    if cycles.empty:
        return 0
    font_size, texts, is_horizontal = _fit_labels(cycles, 0.4 * height_pt)
    options: Options = {"textcoords": "offset points", "ha": "center", "va": "bottom", "size": font_size}
    options |= {"rotation": 0 if is_horizontal else 90, "parse_math": False, "in_layout": False, "gid": "cycle-label"}
    # A winner fires late in its cycle, so a vertical label is placed there.
    fraction = 0.5 if is_horizontal else np.clip(1 - 0.5 * font_size / cycles["width_pt"], 0.5, 0.75)
    times_ms = cycles["left_ms"] + fraction * (cycles["right_ms"] - cycles["left_ms"])
    for time_ms, outcome, text in zip(times_ms, cycles["outcome"].astype(str), texts, strict=True):
        ax.annotate(text, (time_ms, 0), (0, 2), color="black" if outcome == "winner" else style.NOTE_COLOR, **options)
    return 5 + 1.1 * font_size * (1 if is_horizontal else CHAR_WIDTH_EM * style.measure_widest(texts))


def _format_label(cycle: Any, has_domain: bool) -> str:
    if pd.isna(cycle.outcome):
        return cycle.action
    if cycle.outcome != "winner":
        return OUTCOME_LABELS.get(cycle.outcome, cycle.outcome)
    prefixes = {"store": "store ", "sample": f"{truncate_label(cycle.domain)}: " if has_domain else ""}
    return prefixes.get(cycle.action, "") + truncate_label(cycle.label)


def _fit_labels(cycles: pd.DataFrame, max_height_pt: float) -> tuple[float, list[str], bool]:
    """Return the font size, the most complete texts that fit each `width_pt`, and whether they are horizontal."""
    widths_pt = cycles["width_pt"].to_numpy()
    font_size: float
    for font_size, has_domain in (7, True), (7, False), (6, False):
        texts = [_format_label(cycle, has_domain) for cycle in cycles.itertuples()]
        if ((np.array([*map(style.measure_text, texts)]) + 0.5) * CHAR_WIDTH_EM * font_size <= widths_pt).all():
            return font_size, texts, True
    font_size, is_horizontal = min(7, widths_pt.min() * 0.85), widths_pt.min() > max_height_pt
    max_width = int(max(widths_pt.min(), max_height_pt) / (1.1 * CHAR_WIDTH_EM * font_size))
    max_width = max(5, max_width if is_horizontal else min(max_width, MAX_VERTICAL_LABEL_WIDTH))
    return font_size, [truncate_label(text, max_width) for text in texts], is_horizontal
