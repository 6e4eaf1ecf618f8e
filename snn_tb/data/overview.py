"""Short tables that describe a run, for notebooks and the report.

Each `run` is a `Run`. It is annotated as `Any` because `snn_tb.data.run` imports this module.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from snn_tb._utils.formatting import TextTable, format_list, format_number, truncate_text
from snn_tb.theory.program import NONE
from snn_tb.theory.steps import Repeat, Step

MAX_STEPS, MAX_WINNERS = 12, 8


def create_overview_table(run: Any, title: str = "") -> TextTable:
    """Tabulate a run's model, steps, trials and backend. A table with a `title` also names the protocol."""
    model, parameters = run.model, run.parameters
    domains = format_list([f"{name} ({len(members):,})" for name, members in model.domains.items()])
    is_spiking, cycle_lengths_ms = parameters["backend"] != "exact", 1000 * (run.history.stop_s - run.history.start_s)
    rows = {
        "Protocol": parameters.get("protocol", "") if title else "",
        "Indices": f"{len(model.labels):,}" + (f"; by domain: {domains}" if domains else ""),
        "Layers": format_list(list(model.layers)),
        "Representation": _describe_representation(run),
        "Steps": format_list(_describe_steps(run.steps), MAX_STEPS, " → "),
        **{f"Intervention {number}": text for number, text in enumerate(describe_interventions(run))},
        "Network": "changed through extend" if parameters.get("extended") else "",
        "Trials": f"{len(run.trials):,}, with seed {parameters.get('seed')}",
        "Cycles per trial": _format_range(run.trials["cycles"], ","),
        "Cycle length": f"{_format_range(cycle_lengths_ms, 'g')} ms" if is_spiking else "",
        "Circuit family": parameters.get("circuit", {}).get("family"),
        "Backend": f"{parameters['backend']}: {'a spiking network' if is_spiking else 'the equations, without spikes'}",
        "Recorded": format_list([*run.layers, *run.traces]),
        "Wall time": ", ".join(f"{stage} {format_number(time, 2)} s" for stage, time in run.timing.items() if time),
    }
    return TextTable(title, [(label, text) for label, text in rows.items() if text])


def describe_interventions(run: Any) -> list[str]:
    """Describe each of a run's interventions, with the number of its trials."""
    pairs = zip(run.interventions, run.intervention_masks, strict=True)
    return [
        f"{intervention.format_description()}, in {mask.sum():,} of {len(mask):,} trials"
        for intervention, mask in pairs
    ]


def describe_perturbations(run: Any) -> dict[str, Any]:
    """Return the summary entries "interventions", "extended" and "caveat", as far as they apply to a run."""
    entries: dict[str, Any] = {"interventions": describe_interventions(run)} if run.interventions else {}
    entries |= {"extended": True} if run.parameters.get("extended") else {}
    if not entries:
        return {}
    missing = " and ".join({"interventions": "interventions", "extended": "extension"}[key] for key in entries)
    return entries | {"caveat": f"Exact values are those without the {missing}: a baseline, and not a prediction."}


def create_winner_table(run: Any) -> TextTable:
    """Tabulate the most frequent winners of a run's races, and the races without a single winner."""
    winners = run.history["index"].to_numpy()[run.history["outcome"].to_numpy() != NONE]
    counts = np.bincount(winners[winners != NONE])
    ranking = np.argsort(-counts, kind="stable")
    entries = [(truncate_text(run.program.model.labels[winner]), counts[winner]) for winner in ranking[:MAX_WINNERS]]
    entries += [("(all others)", counts[ranking[MAX_WINNERS:]].sum()), ("(no single winner)", (winners == NONE).sum())]
    rows = [(label, f"{count:,}", format_number(count / len(winners))) for label, count in entries if count]
    return TextTable("", rows, ("Winner", "Cycles", "Proportion"))


def _format_range(values: pd.Series, format_spec: str) -> str:
    """Return "minimum to maximum", or one number if both have the same text."""
    return " to ".join(dict.fromkeys(format(value, format_spec) for value in (values.min(), values.max())))


def _describe_representation(run: Any) -> str:
    """Give the number of ensembles, and their size and cell type where the spikes or the circuit state them."""
    circuit, spikes = run.parameters.get("circuit", {}), run.layers.get("representation")
    ensembles = f"{run.model.n_ensembles:,} ensemble{'s' if run.model.n_ensembles > 1 else ''}"
    cell_count = spikes.cells_per_ensemble if spikes else circuit.get("representation_cells")
    cell_type = circuit.get("representation", "spiking").replace("poisson", "Poisson")
    if cell_type == "rate":
        return f"{ensembles} of rate units"
    return f"{ensembles} of {cell_count} {cell_type} cells" if cell_count else ensembles


def _describe_steps(steps: Iterable[Step]) -> list[str]:
    """Describe each step, with run-length encoding of consecutive equal descriptions."""
    counts = [(text, len(list(group))) for text, group in groupby(map(_describe_step, steps))]
    return [f"{text} × {count}" if count > 1 else text for text, count in counts]


def _describe_step(step: Step) -> str:
    if isinstance(step, Repeat):
        return f"Repeat ({format_list(_describe_steps(step.steps), 3)})"
    name = next((value for value in step.arguments().values() if isinstance(value, str)), "")
    return f"{type(step).__name__} {name}".strip()
