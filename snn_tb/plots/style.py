"""The Matplotlib style of all figures, and helpers for layout, labels and saving."""

import io
import math
import string
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from itertools import accumulate, islice, product
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

type Options = dict[str, Any]
"""Keyword arguments of a Matplotlib function."""

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
SPIKING_COLOR, EXACT_COLOR, NOTE_COLOR = COLORS[0], "#B0B0B0", "#555555"
DATA_COLOR = COLORS[1]
LINE_STYLES = ("-", "--", ":", "-.")
"""Each repetition of the palette uses the next line style."""

FIGURE_WIDTH = 7.2
"""Two journal columns, in inches."""

# Only panel letters have a second face, since embedding a face in a PDF takes as long as drawing the figure.
RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.titley": 1.0,  # avoids measuring all tick labels at each draw
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": cycler(linestyle=LINE_STYLES) * cycler(color=COLORS),
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "figure.constrained_layout.h_pad": 0.055,
    "figure.constrained_layout.w_pad": 0.055,
    "lines.linewidth": 1.2,
    "pdf.fonttype": 42,  # TrueType, so that text stays editable
    "ps.fonttype": 42,
    "svg.fonttype": "none",
    "savefig.dpi": 300,
    "text.parse_math": False,  # dollar signs in users' labels are literal
    "text.usetex": False,
}

FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)
"""Fonts of Linux, macOS and Windows for glyphs that Matplotlib's default font lacks."""

MAX_LABEL_WIDTH = 24
"""In characters."""
CHAR_WIDTH_EM = 0.6
"""The mean width of a character, as a fraction of the font size."""


def styled[**P, T](draw: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that it draws in the package's Matplotlib style.

    Parameters
    ----------
    draw
        A function that creates or modifies figures.

    Returns
    -------
    Callable
        A function with the same signature. It restores the caller's `rcParams` when it returns.
    """

    @wraps(draw)
    def call_with_style(*arguments: P.args, **options: P.kwargs) -> T:
        with mpl.rc_context(RC_PARAMS):
            return draw(*arguments, **options)

    return call_with_style


class StyledFigure(Figure):
    """A figure that applies the style when a user saves it or a notebook displays it."""

    @styled
    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Call `Figure.savefig` with the package's style and fallback fonts."""
        _add_fallback_fonts(self)
        super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return render_png(self, 110)


@styled
def panels(
    mosaic: Any, height: float, width: float = FIGURE_WIDTH, *, letters: bool = True, **options: Any
) -> tuple[Figure, dict[Any, Axes]]:
    """Create a figure with named axes, in the package's style and with constrained layout.

    Parameters
    ----------
    mosaic
        The layout, as for `Figure.subplot_mosaic`: for example "ab;cc".
    height, width
        The size of the figure, in inches.
    letters
        Whether to label the panels A, B, C and so on, in reading order. A single panel has no letter.
    **options
        Further arguments of `Figure.subplot_mosaic`.

    Returns
    -------
    figure : Figure
        The new figure.
    axes : dict
        Its axes, by their names in `mosaic`.
    """
    figure = StyledFigure((width, height), layout="constrained")
    axes = figure.subplot_mosaic(mosaic, **options)
    if letters:
        add_panel_letters(list(axes.values()))
    return figure, axes


def add_panel_letters(axes: Sequence[Axes]) -> None:
    """Write a bold letter above and to the left of each of `axes`, unless there is only one."""
    letters = ("".join(word) for length in (1, 2, 3) for word in product(string.ascii_uppercase, repeat=length))
    options: Options = {"size": 10, "weight": "bold", "ha": "right", "annotation_clip": False, "gid": "panel-letter"}
    for ax, letter in zip(axes if len(axes) > 1 else [], letters, strict=False):
        ax.annotate(letter, (0, 1), (-7, 7), "axes fraction", "offset points", **options)


def grid(names: Sequence[str]) -> tuple[Figure, dict[Any, Axes]]:
    """Create a figure with a grid of lettered axes, up to three per row and without empty cells.

    Parameters
    ----------
    names
        One distinct name per panel, in row-major order.

    Returns
    -------
    figure : Figure
        The new figure.
    axes : dict
        Its axes, by name.
    """
    mosaic = create_mosaic(names, 2 if len(names) == 4 else 3)
    return panels(mosaic, 2.15 * len(mosaic) + 0.5)


def create_mosaic(names: Sequence[Any], max_column_count: int) -> list[list[Any]]:
    """Distribute `names` evenly over rows for `panels`. The panels of a shorter row are wider."""
    iterator, row_count = iter(names), math.ceil(len(names) / max_column_count)
    rows = [list(islice(iterator, len(part))) for part in np.array_split(range(len(names)), row_count)]
    cell_count = math.lcm(*map(len, rows))
    return [[name for name in row for _ in range(cell_count // len(row))] for row in rows]


def get_or_create_axes(ax: Axes | None, height: float = 2.6) -> Axes:
    """Return `ax`, or the axes of a new figure of `height` inches if it is None."""
    return ax or panels("a", height)[1]["a"]


@styled
def save_figure(figure: Figure, stem: Path) -> None:
    """Write `figure` to `stem` + ".png" and `stem` + ".pdf"."""
    # While a figure has a layout engine, each `savefig` draws it twice. Compute the layout once, and detach the engine.
    if engine := figure.get_layout_engine():
        _add_fallback_fonts(figure)
        engine.execute(figure)
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
    try:
        figure.savefig(f"{stem}.png")
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    finally:
        figure.set_layout_engine(engine or "none")


@styled
def render_png(figure: Figure, dpi: float) -> bytes:
    """Return `figure` as the bytes of a PNG file."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=dpi)
    return buffer.getvalue()


def measure_text(text: str) -> int:
    """Return the width of a line of text in characters. Wide East Asian characters count twice."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def measure_widest(texts: Iterable[str]) -> int:
    """Return the largest width among `texts` in characters, or 0 if there are none."""
    return max(map(measure_text, texts), default=0)


def truncate_label(label: Any, max_width: int = MAX_LABEL_WIDTH) -> str:
    """Return `label` as one line of at most `max_width` characters.

    The ellipsis replaces the middle, since long labels often differ only in their suffix.
    """
    text = " ".join(str(label).split())
    if measure_text(text) <= max_width:
        return text
    suffix = _get_prefix(text[::-1], (max_width - 1) // 3)[::-1]
    return f"{_get_prefix(text, max_width - 1 - measure_text(suffix))}…{suffix}"


def wrap_label(label: Any, max_width: int) -> str:
    """Wrap `label` to at most two lines of `max_width` characters, or truncate it to one if it does not fit."""
    lines = textwrap.wrap(str(label), max_width, break_long_words=False)
    is_fitting = len(lines) <= 2 and measure_widest(lines) <= max_width
    return "\n".join(lines) if is_fitting else truncate_label(label, max_width)


def get_max_label_width(ax: Axes) -> int:
    """Return the maximum width in characters of a tick or legend label, in proportion to the width of `ax`."""
    return int(np.clip(get_size_pt(ax)[0] / 10, 14, MAX_LABEL_WIDTH))


def set_ylabel(ax: Axes, label: str) -> None:
    """Set the label of the y axis, wrapped to the height of `ax`."""
    ax.set_ylabel(textwrap.fill(label, max(18, int(get_size_pt(ax)[1] / 4.6))))


def set_tick_labels(axis: Axis, labels: Sequence[str], max_count: int, offset: float = 0) -> None:
    """Label the positions `offset`, `offset` + 1, and so on, at the smallest stride that gives at most `max_count`."""
    positions = range(0, len(labels), math.ceil(len(labels) / max_count))
    texts = [truncate_label(labels[position]) for position in positions]
    axis.set_ticks([position + offset for position in positions], texts, parse_math=False)


def get_size_pt(ax: Axes) -> np.ndarray:
    """Return the width and height of `ax` in points, before the layout engine resizes it."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def add_note(ax: Axes, text: str) -> None:
    """Append `text` to the small grey title above the right corner of `ax`."""
    ax.set_title("; ".join(filter(None, [ax.get_title("right"), text])), size=7, loc="right", color=NOTE_COLOR)


def format_sample_sizes(counts: Any) -> str:
    """Return "n = 100", or a range such as "n = 20–100", for the positive `counts`. Return "" if there are none."""
    counts = np.asarray(counts, float)
    bounds = np.unique(counts[counts > 0])
    return "n = " + "–".join(f"{count:,.0f}" for count in np.unique(bounds[[0, -1]])) if len(bounds) else ""


def add_colorbar(ax: Axes, image: Any, label: str) -> Axes:
    """Add a colour bar for `image` without resizing `ax`, and return the bar's axes."""
    return ax.figure.colorbar(image, ax.inset_axes((1.012, 0, 0.016, 1)), label=label).ax


def _get_prefix(text: str, max_width: int) -> str:
    return text[: sum(width <= max_width for width in accumulate(map(measure_text, text[:max_width])))]


def _add_fallback_fonts(figure: Figure) -> None:
    """Add the fallback fonts to non-ASCII text only, since they slow down each draw."""
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_fontfamily([*dict.fromkeys([*text.get_fontfamily(), *_find_fallback_fonts()])])


@cache
def _find_fallback_fonts() -> list[str]:
    installed_names = set(fontManager.get_font_names())
    return [name for name in FALLBACK_FONTS if name in installed_names]
