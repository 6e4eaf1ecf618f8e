"""Regenerate the figures: `python figures/make.py [NAME ...]`, where a name is a key of `GALLERY`.

Protocols run at their defaults. One that was fitted to an experiment takes the settings in benchmarks/scorecard.json,
and is drawn over the published curves that ship with the package, so no data are needed and no fit is repeated.
Only "cortical-units" reads recordings, from the directory `SNN_TB_DATA`.
"""

import argparse
import io
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

import snn_tb as tb
from snn_tb.plots.style import FIGURE_WIDTH, render_png

GALLERY_DIRECTORY = Path(__file__).parent
SCORES_PATH = GALLERY_DIRECTORY.parent / "benchmarks" / "scorecard.json"
DPI, COLOR_COUNT = 150, 128
"""The gallery has a lower resolution than a run's figures, and a palette, which keeps the repository small."""

GALLERY = {
    "perception": ["raster", "rates", "histograms", "probabilities", "feedback"],
    "sampling": ["probabilities"],
    "perturbation": ["perturbations"],
    "attention": ["raster", "modes"],
    "scene": ["raster"],
    "imagery": ["imagery", "embeddings"],
    "self-supervised": ["learning"],
    "online-learning": ["learning", "tuning"],
    "sleep": ["consolidation"],
    "episodic-recall": ["raster", "pictures", "recall", "overlay"],
    "semantic-recall": ["recall", "fusion"],
    "reasoning": ["reasoning", "fallacies"],
    "imagination": ["choice"],
    "false-memory": ["false-recall"],
    "multiplexing": ["raster", "disturbance"],
    "working-memory": ["raster", "capacity", "overlay"],
    "mind-wandering": ["raster"],
    "contexts": ["memory"],
    "logic": ["raster"],
    "order": ["raster", "order"],
    "sequences": ["macro-raster"],
    "task-context": ["contexts"],
    "decision": ["overlay", "rt-quantiles"],
    "dual-task": ["overlay"],
    "task-switching": ["overlay"],
    "free-recall": ["overlay"],
    "recall-times": ["overlay"],
    "transitive-inference": ["overlay"],
    "concept-cells": ["overlay", "overlay-2", "overlay-3"],
    "reactivation": ["overlay", "overlay-2"],
    "two-stimuli": ["overlay"],
    "sweep": ["interneurons"],
    "cortical": ["raster", "decision", "rt-quantiles", "response-times", "perturbations"],
    "cortical-units": ["screening", "objects"],
}
"""The figure names of each protocol. The files are named NAME-FIGURE.png."""

LESION_GRID = {"lesion_interneurons": [0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.97, 0.99, 1], "seed": range(5)}


def write_image(png: bytes, path: Path) -> None:
    """Write a PNG image to `path` with a palette, scaled down to the gallery's resolution."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.thumbnail((round(FIGURE_WIDTH * DPI), image.height), Image.Resampling.LANCZOS)
    image.quantize(COLOR_COUNT, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def draw_protocol(protocol: str, output_directory: Path, **options: Any) -> None:
    """Write the figures of `protocol` to `output_directory`. `options` are passed to `run_protocol`."""
    settings = json.loads(SCORES_PATH.read_text(encoding="utf-8")).get(protocol, {}).get("fitted")
    result = tb.run_protocol(protocol, settings, **options)
    figures = {**result.figures, **(tb.compare(result).figures if "overlay" in GALLERY[protocol] else {})}
    for name in GALLERY[protocol]:
        write_image(render_png(figures[name][0], DPI), output_directory / f"{protocol}-{name}.png")


def draw_recall_times(output_directory: Path) -> None:
    """Write the prediction of `free-recall` for the last of its studies, which has recall times."""
    comparison = tb.compare(tb.run_protocol("free-recall", {"list_lengths": [20]}, trials=500))
    write_image(render_png(comparison.figures["overlay-2"][0], DPI), output_directory / "recall-times-overlay.png")


def draw_sweep(output_directory: Path) -> None:
    """Write the figure of the manual's sweep."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        sweep_directory = Path(temporary_directory, "sweep")
        tb.sweep("sampling", LESION_GRID, sweep_directory, trials=5000, plot=["several_winners", "tv"])
        write_image((sweep_directory / "sweep.png").read_bytes(), output_directory / "sweep-interneurons.png")


def draw_cortical(output_directory: Path) -> None:
    """Write the figures of the cortical circuit."""
    decision = tb.run_protocol("decision", circuit="cortical")
    comparison = tb.compare(decision)
    figures = {
        "raster": tb.run_protocol("perception", circuit="cortical", trials=48).figures["raster"],
        "decision": comparison.figures["overlay"],
        "rt-quantiles": comparison.figures["rt-quantiles"],
        "response-times": decision.figures["response-times"],
        "perturbations": tb.run_protocol("perturbation", circuit="cortical").figures["perturbations"],
    }
    for name, (figure, _) in figures.items():
        write_image(render_png(figure, DPI), output_directory / f"cortical-{name}.png")


def draw_cortical_units(output_directory: Path) -> None:
    """Write the figures of recorded units beside those of the cortical circuit."""
    paths = {"screening": "neural/reber2019_concept_cells", "objects": "neural/zhang2011_it_objects"}
    for name, path in paths.items():
        result = tb.run_protocol("concept-cells", circuit="cortical", data=Path(os.environ["SNN_TB_DATA"], path))
        write_image(render_png(result.figures["units"][0], DPI), output_directory / f"cortical-units-{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(GALLERY)}")
    parser.add_argument("--out", type=Path, default=GALLERY_DIRECTORY, help="the output directory; by default figures/")
    arguments = parser.parse_args()
    for unknown_name in set(arguments.names) - GALLERY.keys():
        parser.error(f"unknown name {unknown_name!r}; choose from {', '.join(GALLERY)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or GALLERY:
        print(name, flush=True)
        if name == "sweep":
            draw_sweep(arguments.out)
        elif name == "recall-times":
            draw_recall_times(arguments.out)
        elif name == "cortical":
            draw_cortical(arguments.out)
        elif name == "cortical-units":
            draw_cortical_units(arguments.out)
        else:
            draw_protocol(name, arguments.out)
