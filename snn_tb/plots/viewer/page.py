"""The viewer as a self-contained HTML page, for a file or a notebook."""

import hashlib
import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from bokeh.embed import file_html
from bokeh.resources import Resources

from snn_tb._utils import overwriting, storage, validation
from snn_tb.data.recording import Recording
from snn_tb.data.run import Run
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.plots.viewer import recordings, runs
from snn_tb.plots.viewer.content import Content
from snn_tb.plots.viewer.layout import create_document

HEADER_PX = 200
SIGNATURE = b"<!-- snn-tb view, SHA-256 %b -->\n"
"""The last line of a saved page. It holds the digest of all bytes before it."""


@dataclass(frozen=True, repr=False)
class View:
    """An interactive page, which `view` returns. A notebook displays it in a frame.

    Attributes
    ----------
    html
        The complete page.
    height_px
        The height of the frame in a notebook, in pixels.
    summary
        The page's `trial_count`, `spike_count` and the titles of its `panels`.
    """

    html: str
    height_px: int
    summary: dict[str, Any]

    def save(self, path: storage.PathLike, overwrite: bool = False) -> None:
        """Write the page atomically.

        Parameters
        ----------
        path
            The output file.
        overwrite
            Whether to replace an earlier page. Any other file, or a page that was modified, is never replaced.

        Raises
        ------
        InputError
            If the file exists and may not be replaced.
        WriteError
            If the file cannot be written.
        """
        require_page_file(Path(path), overwrite)
        storage.write_file_atomically(Path(path), _append_signature(self.html.encode(errors="replace")), overwrite)

    def __repr__(self) -> str:
        return f"<View: {self.summary['trial_count']} trials, {self.summary['spike_count']} spikes>"

    def _repr_html_(self) -> str:
        style = f"width: 100%; height: {self.height_px}px; border: 0"
        attributes = f'title="snn-tb view" sandbox="allow-scripts" style="{style}"'
        return f'<iframe {attributes} srcdoc="{html.escape(self.html)}"></iframe>'


def view(source: Run | Recording, trials: Iterable[int] | None = None, panels: Iterable[str] | None = None) -> View:
    """Create an interactive page with linked rasters, traces and labels, and a trial selector.

    Parameters
    ----------
    source
        A run on any backend and circuit, or a recording. A recording without trials is shown as one trial.
    trials
        The numbers of the trials to include, from 0. By default, all.
    panels
        The names of a run's layers and traces to include. By default, all that were recorded.

    Returns
    -------
    View
        The page, to display in a notebook or to `save`. It needs no network and no running Python.

    Raises
    ------
    InputError
        If `source` has another type, a trial or panel does not exist, or the data exceed 200 MB, at 8 bytes per spike
        and 4 per sample of a trace.
    """
    content = _extract_content(source, trials, panels)
    document, height_px = create_document(content)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    resources = Resources("inline", log_level="warn")
    template = environment.get_template("page.html.jinja")
    page = file_html(document, resources, content.title, template=template, template_variables={"content": content})
    shown: list[Any] = [*content.strips, *content.rasters, *content.traces]
    summary = {
        "trial_count": len(content.trials),
        "spike_count": sum(len(raster.ticks) for raster in content.rasters),
        "panels": [panel.title for panel in shown],
    }
    return View(page, height_px + HEADER_PX, summary)


def require_page_file(path: Path, overwrite: bool) -> None:
    """Raise `InputError` or `WriteError` unless writing `path` would replace at most an unmodified page."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the name of a file, such as {path / 'view.html'}.")
    storage.require_file(path, overwrite)
    if path.is_file() and (data := path.read_bytes()):
        match = re.search(SIGNATURE.strip() % b"[0-9a-f]{64}", data)
        is_unmodified = match and _append_signature(data[: match.start()]) == data
        overwriting.require_replaceable([path], {path.name: None if is_unmodified else []} if match else {}, ())


def _append_signature(data: bytes) -> bytes:
    return data + SIGNATURE % hashlib.sha256(data).hexdigest().encode()


def _extract_content(source: Run | Recording, trials: Iterable[int] | None, panels: Iterable[str] | None) -> Content:
    if not isinstance(source, Run | Recording):
        raise InputError(f"source must be a Run or a Recording, not a {type(source).__name__}. Use tb.load(path).")
    source = source if isinstance(source, Run) else recordings.ensure_trials(source)
    count = len(source.trials)
    if isinstance(trials, range) and trials:  # Its last element may be too large to enumerate.
        validation.validate_integer("The last of trials", trials[-1], 0, count - 1)
    selected = np.arange(count) if trials is None else validation.validate_trial_indices("trials", trials, count)
    available = runs.list_panels(source) if isinstance(source, Run) else []
    names = available if panels is None else list(dict.fromkeys([panels] if isinstance(panels, str) else panels))
    if unknown_names := [name for name in names if name not in available]:
        raise make_unknown_name_error("layer or trace", unknown_names[0], available)
    if isinstance(source, Run):
        return runs.extract_run_content(source, selected, names)
    return recordings.extract_recording_content(source, selected)
