"""Export of a run to an NWB file that is labelled as simulated data."""

import json
import re
import uuid
from datetime import datetime
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from snn_tb._utils import storage
from snn_tb._utils.optional_dependencies import import_optional_dependency
from snn_tb.data.overview import describe_interventions
from snn_tb.data.recording import Recording
from snn_tb.data.run import INTERVENTION_COLUMN, Run
from snn_tb.errors import InputError
from snn_tb.io.recordings.columns import encode_missing
from snn_tb.io.recordings.joining import of_layers
from snn_tb.theory.interventions import MAX_INTERVENTIONS
from snn_tb.theory.program import select_trials

SYNTHETIC_CONSTRUCT = "http://purl.obolibrary.org/obo/NCBITaxon_32630"
MIN_COMPRESSED_SPIKES = 10**6
RESERVED_NAMES = (
    *("id", "name", "description", "columns", "colnames", "meanings_tables", "namespace", "neurodata_type"),
    *("object_id", "start_time", "stop_time", "tags", "tags_index", "timeseries", "timeseries_index", "", "."),
)
"""Names that HDF5, DynamicTable or TimeIntervals reserves."""
COLUMN_DESCRIPTIONS = {
    "trial": "The trial's number in the run, from 0.",
    "cycles": "The number of cycles that the trial took.",
    "layer": "The layer of the network.",
    "neuron": "The neuron's number within its layer.",
    "ensemble": "The index or ensemble that the neuron belongs to.",
    "step": "The position of the step in the list of steps, from 0.",
    "cycle": "The cycle within the trial, from 0.",
    "domain": "The domain that was sampled.",
    "label": "The index that won. It is empty without a single winner.",
    "outcome": "How the race ended: winner, none, several or unsettled.",
    "first_spike_time": "The winner's first spike, in seconds. It is NaN without a single winner.",
    "intervention": "The intervention's position in the run's list, from 0. The file's notes have all its arguments.",
    "intervention_type": "Stimulate, Silence or ScaleSynapses.",
    "target": "The index, population, projection or receptor class that the intervention acts on.",
    "amplitude": "The amplitude of Stimulate, in the unit of its target. It is NaN for other types.",
    "gain": "The factor of ScaleSynapses. It is NaN for other types.",
} | {
    INTERVENTION_COLUMN.format(number): f"Whether intervention {number} applies to the trial."
    for number in range(MAX_INTERVENTIONS)
}


def write_nwb(
    run: Run,
    path: storage.PathLike,
    overwrite: bool = False,
    experimenter: str | None = None,
    institution: str | None = None,
) -> Recording:
    """Export a run's spikes, trials and samples to an NWB file.

    Parameters
    ----------
    run
        A run on a spiking backend. Each neuron of its recorded layers becomes a unit, and its trials are concatenated
        in time. The cycles of its samples go into the time intervals "samples", and the windows of its interventions
        into "interventions".
    path
        The output file, with the suffix `.nwb`.
    overwrite
        Replace an existing file.
    experimenter
        The person who ran the simulation, as "Last, First".
    institution
        The institution at which it ran.

    Returns
    -------
    Recording
        The exported units, spikes and trials.

    Raises
    ------
    InputError
        If `run` is not a run or has no spikes, `path` has another suffix, or it exists and `overwrite` is false.
    """
    path = Path(path)
    require_nwb_file(path, overwrite)
    if not isinstance(run, Run):
        raise InputError(f"Only a run can be exported, not a {type(run).__name__}. Provide a run directory or run.nc.")
    pynwb, recording = import_optional_dependency("pynwb", "data"), of_layers(run)
    file = _create_file(pynwb, run, experimenter, institution)
    file.units = _build_units(pynwb, recording, run.layer().dt_s)
    file.trials = _build_intervals(pynwb, "trials", "Independent simulated trials, laid end to end.", recording.trials)
    if len(samples := _build_samples(run, recording.trials["start_s"].to_numpy())):
        file.add_time_intervals(
            _build_intervals(pynwb, "samples", "The cycles in which a domain was sampled.", samples)
        )
    if run.interventions and len(windows := _build_intervention_windows(run, recording.trials)):
        description = "The window of each intervention in each of its trials, cut at the trial's end."
        file.add_time_intervals(_build_intervals(pynwb, "interventions", description, windows))
    storage.save_hdf5(partial(_serialize_file, pynwb, file), path, overwrite)
    return recording


def require_nwb_file(path: Path, overwrite: bool) -> None:
    """Raise `InputError` unless `path` ends in .nwb and may be written."""
    if path.suffix != ".nwb" or path.is_dir():
        raise InputError(f"{path} is not a valid NWB file name. Use one that ends in .nwb.")
    storage.require_file(path, overwrite)


def _serialize_file(pynwb: Any, file: Any, buffer: BytesIO) -> None:
    with h5py.File(buffer, "w") as hdf5, pynwb.NWBHDF5IO(file=hdf5, mode="w") as io:
        io.write(file)


def _create_file(pynwb: Any, run: Run, experimenter: str | None, institution: str | None) -> Any:
    protocol = f" of the protocol {run.parameters['protocol']}" if run.parameters.get("protocol") else ""
    subject = pynwb.file.Subject(
        subject_id="simulated-network",
        description="A simulated network, not a person or an animal. Age and sex do not apply, and hold placeholders "
        "because NWB's best practices require them. The species is NCBI's 'synthetic construct'.",
        species=SYNTHETIC_CONSTRUCT,
        age="P0D",
        sex="U",
    )
    notes: dict[str, Any] = {"parameters": run.parameters, "versions": run.versions}
    notes |= {"interventions": [entry.to_dict() for entry in run.interventions]} if run.interventions else {}
    return pynwb.NWBFile(
        session_description=f"Simulated data: a run{protocol} in snn-tb. Nothing was recorded from a living brain.",
        experiment_description="A simulation of the Tensor Brain as a network of spiking neurons. The session's start "
        "is the time of export. The notes hold the run's parameters and versions as JSON.",
        identifier=str(uuid.uuid4()),
        session_start_time=datetime.now().astimezone(),
        keywords=["simulated", "spiking neural network", "Tensor Brain"],
        notes=json.dumps(notes),
        stimulus_notes="\n".join(describe_interventions(run)) or None,
        was_generated_by=[[name, version] for name, version in run.versions.items()],
        subject=subject,
        experimenter=experimenter,
        institution=institution,
    )


def _build_units(pynwb: Any, recording: Recording, dt_s: float) -> Any:
    """Build the Units table from whole columns, because `add_unit` is slow."""
    observed, unit_count, times = recording.observed, len(recording.units), recording.time_s
    assert observed is not None
    if len(times) >= MIN_COMPRESSED_SPIKES:
        times = pynwb.H5DataIO(times, compression="gzip", compression_opts=1)
    ragged_columns = {
        "spike_times": ("The spike times, in seconds.", times, recording.bounds[1:]),
        "obs_intervals": (
            "When the neuron's layer was recorded, in seconds.",
            observed[["start_s", "stop_s"]].to_numpy(),
            np.cumsum(np.bincount(observed["position"], minlength=unit_count)),
        ),
    }
    columns = _build_columns(pynwb, recording.units.drop(columns="unit"))
    for name, (description, values, ends) in ragged_columns.items():
        data = pynwb.core.VectorData(name=name, description=description, data=values)
        columns += [data, pynwb.core.VectorIndex(name=f"{name}_index", data=ends.astype(np.uint64), target=data)]
    description, ids = "Simulated neurons, including those that never fired.", np.arange(unit_count)
    return pynwb.misc.Units(name="units", description=description, id=ids, columns=columns, resolution=dt_s)


def _build_samples(run: Run, trial_starts: np.ndarray) -> pd.DataFrame:
    """Return the sampling cycles, with their times shifted from the trial's clock to the session's."""
    samples = run.cycles[run.cycles["action"] == "sample"].sort_values(["trial", "cycle"])
    times = samples[["start_s", "stop_s", "time_s"]].add(trial_starts[samples["trial"]], axis=0)
    labels = samples.drop(columns=["action", *times])
    return pd.concat([times.rename(columns={"time_s": "first_spike_time"}), labels], axis=1)


def _build_intervention_windows(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each intervention and trial in which its window starts, with times on the session's clock."""
    tables, dt_ms = [], 1000 * run.layer().dt_s
    for number, (intervention, mask) in enumerate(zip(run.interventions, run.intervention_masks, strict=True)):
        selected = np.flatnonzero(mask)
        trial_start_s, trial_stop_s = trials[["start_s", "stop_s"]].to_numpy()[selected].T
        start_s, stop_s = (
            np.minimum(trial_start_s + select_trials(steps, selected) * dt_ms / 1000, trial_stop_s)
            for steps in intervention.compute_window_steps(dt_ms)
        )
        columns = {"start_s": start_s, "stop_s": stop_s, "trial": selected, "intervention": number}
        columns |= {"intervention_type": type(intervention).__name__, "target": intervention.target}
        columns |= {
            name: select_trials(getattr(intervention, name, np.nan), selected) for name in ("amplitude", "gain")
        }
        tables.append(pd.DataFrame(columns)[stop_s - start_s > dt_ms / 2000])
    return pd.concat(tables).sort_values("start_s", kind="stable")


def _build_intervals(pynwb: Any, name: str, description: str, table: pd.DataFrame) -> Any:
    start, stop = table["start_s"].to_numpy(), table["stop_s"].to_numpy()
    columns = [
        pynwb.core.VectorData(name="start_time", description="The start, in seconds.", data=start),
        pynwb.core.VectorData(name="stop_time", description="The end, in seconds.", data=stop),
        *_build_columns(pynwb, table.drop(columns=["start_s", "stop_s"])),
    ]
    return pynwb.epoch.TimeIntervals(name=name, description=description, id=np.arange(len(table)), columns=columns)


def _build_columns(pynwb: Any, table: pd.DataFrame) -> list[Any]:
    """Convert a table to VectorData. A forbidden or reserved name is changed, and the description has the original."""
    columns, used_names = [], {*RESERVED_NAMES, *table}
    for name, column in table.items():
        nwb_name = re.sub(r"[/\\:\0]", "_", str(name))
        if nwb_name != name or name in RESERVED_NAMES:
            while nwb_name in used_names:
                nwb_name += "_"
            used_names.add(nwb_name)
        column = encode_missing(column)
        values = column.to_numpy() if column.dtype.kind in "biuf" else column.astype("str").fillna("").to_numpy(object)
        description = COLUMN_DESCRIPTIONS.get(str(name), f"The protocol's column {name!r}.")
        columns.append(pynwb.core.VectorData(name=nwb_name, description=description, data=values))
    return columns
