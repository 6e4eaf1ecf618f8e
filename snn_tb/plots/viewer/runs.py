"""The content of the page for a run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from snn_tb.data.overview import create_overview_table
from snn_tb.data.run import Run
from snn_tb.data.spikes import Spikes
from snn_tb.plots.cycles import OUTCOME_LABELS
from snn_tb.plots.viewer import content
from snn_tb.plots.viewer.content import Content, Raster, Strip, Trace


def list_panels(run: Run) -> list[str]:
    """Return the names of the recorded layers and traces. The model's layers replace the group that holds them."""
    has_all_cells = "layers" in run.layers and not run.layers["layers"].ensembles[0].startswith("cell ")
    layers = [
        part for name in run.layers for part in (run.model.layers if name == "layers" and has_all_cells else [name])
    ]
    return list(dict.fromkeys([*layers, *run.traces]))


def extract_run_content(run: Run, trials: np.ndarray, panels: Sequence[str]) -> Content:
    """Extract the sorted `trials` of `run`, with the layers and traces that `panels` names."""
    layers = {name: run.layer(name).of_trials(trials) for name in panels if name not in run.traces}
    rows = {
        name: pd.Index(run.traces[name]["trial"].values).get_indexer(trials) for name in panels if name in run.traces
    }
    sizes = {"the cycles": run.trials["cycles"].to_numpy()[trials].sum() * content.SPAN_BYTES}
    sizes["the interventions"] = run.intervention_masks[:, trials].sum() * content.SPAN_BYTES
    for name, spikes in layers.items():
        sizes[f"the layer {name!r}"] = sum(len(part[0]) for part in spikes.parts) * content.SPIKE_BYTES
    for name, indices in rows.items():
        sizes[f"the trace {name!r}"] = (indices >= 0).sum() * run.traces[name][0].size * content.SAMPLE_BYTES
    content.require_size_limit(len(trials), sizes)
    return Content(
        str(run.parameters.get("protocol", "Run")),
        create_overview_table(run),
        content.describe_trials(trials, run.durations_s[trials], run.trials.iloc[trials].drop(columns="trial")),
        [_extract_cycles(run, trials), *([_extract_interventions(run, trials)] if run.interventions else [])],
        [_extract_raster(name, spikes, trials) for name, spikes in layers.items()],
        [_extract_trace(run, name, indices) for name, indices in rows.items()],
    )


def _extract_cycles(run: Run, trials: np.ndarray) -> Strip:
    cycles = run.cycles[run.cycles["trial"].isin(trials)]
    keys = ["action", "domain", "label", "outcome"]
    codes = cycles.groupby(keys, dropna=False, sort=False).ngroup().to_numpy()
    labels = run.program.model.labels
    colors, kinds = dict(zip(labels, content.get_colors(len(labels)), strict=True)), []
    for action, domain, label, outcome in cycles[keys].drop_duplicates().fillna("").itertuples(index=False):
        result = label or OUTCOME_LABELS.get(outcome, outcome)
        description = f"{action} {domain}".strip() + (f": {result}" if result else "")
        color = colors[label] if label else content.FAILURE_COLOR if result else content.NEUTRAL_COLOR
        kinds.append((result or action, description, color, 0))
    times = {f"{name}_ms": 1000 * cycles[f"{name}_s"] for name in ("start", "stop")}
    spans = pd.DataFrame({"slot": np.searchsorted(trials, cycles["trial"]), **times, "kind": codes})
    kind_table = pd.DataFrame(kinds, columns=["label", "description", "color", "row"])
    return Strip("Labels", spans.assign(marker_ms=1000 * cycles["time_s"]), kind_table)


def _extract_interventions(run: Run, trials: np.ndarray) -> Strip:
    """Return a strip with a row per intervention, which has its window in the trials to which it applies."""
    durations_ms, parts = 1000 * run.durations_s, []
    for kind, (intervention, mask) in enumerate(zip(run.interventions, run.intervention_masks, strict=True)):
        stop_ms = np.minimum(durations_ms, np.inf if intervention.stop_ms is None else intervention.stop_ms)
        windows = pd.DataFrame({"start_ms": intervention.start_ms, "stop_ms": stop_ms, "kind": kind, "applies": mask})
        parts.append(windows.iloc[trials].assign(slot=range(len(trials)), marker_ms=np.nan))
    spans = pd.concat(parts)
    spans = spans[spans["applies"] & (spans["start_ms"] < spans["stop_ms"])].sort_values("slot", kind="stable")
    texts = [(intervention.title, intervention.format_description()) for intervention in run.interventions]
    kinds = pd.DataFrame(texts, columns=["label", "description"])
    colors = content.get_colors(len(kinds), reverse=True)
    return Strip("Interventions", spans, kinds.assign(color=colors, row=kinds.index), is_shaded=True)


def _extract_raster(name: str, spikes: Spikes, trials: np.ndarray) -> Raster:
    slots = np.searchsorted(trials, spikes.trial)
    offsets, ticks, cells = content.sort_spikes(slots, spikes.step, spikes.neuron, len(trials))
    names, group_size = list(spikes.ensembles), spikes.cells_per_ensemble
    if len(names) == 1 < group_size and name != "index":
        names, group_size = [f"cell {cell}" for cell in range(group_size)], 1
    colors = content.get_colors(len(names)) if name == "index" else [content.SPIKE_COLOR] * len(names)
    is_recorded = np.isin(trials, spikes.observed_trials)
    return Raster(f"Spikes: {name}", offsets, ticks, cells, 1000 * spikes.dt_s, is_recorded, names, colors, group_size)


def _extract_trace(run: Run, name: str, indices: np.ndarray) -> Trace:
    trace, is_recorded, labels = run.traces[name], indices >= 0, run.program.model.labels
    times_ms, units = 1000 * trace["time_s"].values, trace["unit"].values
    is_per_index = name == "u" and np.array_equal(units, np.arange(len(labels)))
    return Trace(
        f"Trace: {name}" + (f" ({trace.attrs['units']})" if "units" in trace.attrs else ""),
        trace.values[indices[is_recorded]].astype(np.float32, copy=False),
        np.where(is_recorded, np.cumsum(is_recorded) - 1, -1),
        float(times_ms[0]),
        float(times_ms[1] - times_ms[0] if len(times_ms) > 1 else 1000 * run.durations_s.max()),
        labels if is_per_index else [f"unit {unit}" for unit in units],
    )
