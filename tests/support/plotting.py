"""Labels, text geometry and an HTML parser for the tests of figures and reports."""

import contextlib
import functools
import itertools
import warnings
from html.parser import HTMLParser
from unittest import mock

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

import snn_tb as tb
from snn_tb.plots import style

SPECIAL_LABELS = [r"$\notacommand$", "_private", "<b>é</b>", "Собака"]
TOLERANCE_PT = 0.75
"""The margin by which each text's box shrinks. The boxes include the empty space of ascenders and descenders."""


def get_bounding_boxes(texts, figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    return [text.get_window_extent(renderer) for text in texts if text.get_text()]


def has_overlap(boxes):
    return any(first.padded(-1).overlaps(second.padded(-1)) for first, second in itertools.combinations(boxes, 2))


def find_text_faults(figure):
    """Draw `figure`, and describe each text that is clipped or that overlaps another, and each layout warning."""
    outlines, draw_text = {}, Text.draw

    def record_outline(text, renderer):
        if text.get_visible() and text.get_text().strip():
            outlines[text] = (
                text.get_text(),
                _compute_outline(text, renderer),
                text.get_clip_on() and text.get_clip_box(),
            )
        draw_text(text, renderer)

    with mock.patch.object(Text, "draw", record_outline), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "constrained_layout not applied")
        style.styled(figure.draw_without_rendering)()
    faults = [str(warning.message) for warning in caught if "constrained_layout" in str(warning.message)]
    for label, outline, clip_box in outlines.values():
        if not all(box.contains(*corner) for box in (figure.bbox, clip_box) if box for corner in outline.vertices):
            faults.append(f"{label!r} is clipped")
    boxes = [(label, outline, outline.get_extents()) for label, outline, _ in outlines.values()]
    for (label, outline, box), (other_label, other_outline, other_box) in itertools.combinations(boxes, 2):
        if box.overlaps(other_box) and outline.intersects_path(other_outline):
            faults.append(f"{label!r} overlaps {other_label!r}")
    return faults


def add_figure_checks(run_protocol):
    """Wrap `run_protocol` to assert that its figures, and those of `compare`, have no text faults.

    Each protocol is checked once per backend and circuit family.
    """
    checked_keys = set()

    @functools.wraps(run_protocol)
    def run_and_check(*arguments, **options):
        result = run_protocol(*arguments, **options)
        parameters = result.run.parameters
        key = parameters["protocol"], parameters["backend"], parameters.get("circuit", {}).get("family")
        if key not in checked_keys:
            checked_keys.add(key)
            figures = dict(result.figures)
            with contextlib.suppress(tb.InputError):  # the run has no observations in the published conditions
                figures |= tb.compare(result).figures
            faults = {name: faults for name, (figure, _) in figures.items() if (faults := find_text_faults(figure))}
            assert not faults, f"Figures of {parameters['protocol']}: {faults}"
        return result

    return run_and_check


def get_legend_labels(figure):
    return [text.get_text() for legend in figure.legends for text in legend.texts]


def get_cycle_labels(ax):
    return [text for text in ax.texts if text.get_gid() == "cycle-label"]


def _compute_outline(text, renderer):
    """Return the rotated rectangle around `text`, in pixels."""
    box, rotation = Text.get_window_extent(text, renderer), text.get_rotation()
    text.set_rotation(0)
    size = Text.get_window_extent(text, renderer).size - 2 * renderer.points_to_pixels(TOLERANCE_PT)
    text.set_rotation(rotation)
    transform = Affine2D().translate(-0.5, -0.5).scale(*size).rotate_deg(rotation).translate(*box.get_points().mean(0))
    return Path.unit_rectangle().transformed(transform)


class ParsedPage(HTMLParser):
    """The tags, attributes, text and table rows of an HTML document."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.rows, self.text, self.is_in_cell = [], [], [], "", False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag == "tr":
            self.rows.append([])
        if tag in ("th", "td"):
            self.rows[-1].append("")
            self.is_in_cell = True

    def handle_endtag(self, tag):
        self.is_in_cell &= tag not in ("th", "td")

    def handle_data(self, data):
        self.text += data
        if self.is_in_cell:
            self.rows[-1][-1] += data


def save_and_parse_report(result, output_directory):
    result.save(output_directory)
    return ParsedPage((output_directory / "report.html").read_text(encoding="utf-8"))
