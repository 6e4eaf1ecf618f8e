"""`simulate` and `build_network`: a model and steps, through either interpreter."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import brian2
import numpy as np

from snn_tb._utils import resources, validation
from snn_tb.backends import noise
from snn_tb.backends.brian.session import use_time_step
from snn_tb.backends.job import Job, Precision, Timing
from snn_tb.backends.network_spec import Layout, NetworkSpec
from snn_tb.backends.registry import SPIKING_BACKENDS
from snn_tb.data.run import INTERVENTION_COLUMN, Run
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.network import monitors, results
from snn_tb.network.circuits import AnyCircuit, CircuitLike, load_circuit
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.family import ClockedFamily
from snn_tb.network.cortical.family import CorticalFamily
from snn_tb.network.family import CircuitFamily
from snn_tb.network.interventions import add_interventions
from snn_tb.theory import exact
from snn_tb.theory.interventions import Intervention, count_trials, validate_interventions
from snn_tb.theory.model import Model
from snn_tb.theory.program import Action, Program
from snn_tb.theory.steps import Step
from snn_tb.theory.weight_changes import create_changes

BACKENDS = (*SPIKING_BACKENDS, "exact")
PRECISIONS = ("float32", "float64")

FOLDED_UNITS = 2**17
"""Cells and synapses per network on Brian2's devices. Measured: more spill out of the cache, fewer idle."""

BYTES_PER_CYCLE = 64
BYTES_PER_UNIT = 64


def simulate(
    model: Model,
    steps: Iterable[Step],
    trials: int | None = None,
    seed: int = 0,
    backend: str = "cpu",
    circuit: CircuitLike = "regular",
    *,
    interventions: Iterable[Intervention] = (),
    record: str | Sequence[str] = (),
    record_trials: Iterable[int] | None = None,
    record_cells: Iterable[int] | Mapping[str, Iterable[int]] | None = None,
    record_every_ms: float | None = None,
    extend: Callable[[brian2.Network], Any] | None = None,
    precision: Precision = "float32",
    workers: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Run:
    """Carry out the steps in independent trials, each from q = 0.

    Parameters
    ----------
    model
        The embeddings, domains and further weights.
    steps
        What each trial does, in order.
    trials
        By default, as many as an argument with a row per trial has, or one.
    seed
        Fixes the run. Trial i does not depend on the number of trials or workers.
    backend
        "cpu" or "gpu" (the engine), "brian2", "brian2-cpp", "brian2-cuda", or "exact" (the equations alone).
    circuit
        A name such as "regular", "poisson", "rate" or "cortical", a TOML file, a `Circuit` or a `CorticalCircuit`.
    interventions
        `Stimulate`, `Silence` and `ScaleSynapses` objects. They need a spiking backend.
    record
        What to keep besides the index spikes: the layers "representation", "interneurons", "hidden" and "followers",
        the variables "q", "rate", "u", "v", "z" and "lfp", a layer's "layer.v", "layer.excitatory_current" and
        "layer.inhibitory_current", or any "group" or "group.variable" of the network.
    record_trials
        The trials to keep that for; by default all.
    record_cells
        The cells whose variables to keep, numbered as in their layer's spikes; by default all. One list applies to all
        variables but "lfp". A mapping gives a list for some variables or layers, by name. The name "LAYER.spikes" keeps
        only these cells' spikes, for any layer but "index". Each cell then forms an ensemble "cell NUMBER".
    record_every_ms
        The interval at which variables are recorded; by default every time step.
    extend
        Called with the `brian2.Network` of one trial before it runs, to add objects to it. The run's parameters then
        have "extended".
    precision
        "float32" or "float64", for the network's variables.
    workers
        The cores to use; by default all.
    progress
        Called with a number of trials whenever that many more have finished.

    Returns
    -------
    Run
        The samples, their times, the final states and the recordings.

    Raises
    ------
    InputError
        If an argument is invalid, the circuit does not support a step, or the results would not fit in memory.
    BackendError
        If the backend is not available, or cannot compile what `extend` adds.
    SimulationError
        If a variable becomes NaN.
    """
    interventions = validate_interventions(interventions)
    program, circuit = create_program(model, steps, trials, interventions), load_circuit(circuit)
    seed = validation.validate_integer("seed", seed, 0)
    require_backend(backend)
    if precision not in PRECISIONS:
        raise make_unknown_name_error("precision", precision, PRECISIONS)
    progress = progress or (lambda finished: None)
    if backend == "exact":
        reject_interventions(interventions)
        if extend or len(record):
            raise InputError("The backend 'exact' has no network to extend or record from. Use a spiking backend.")
        return _simulate_exactly(program, circuit, seed, progress)
    request = _create_request(program, circuit, record, record_trials, record_cells, record_every_ms)
    workers = resources.count_usable_cores() if workers is None else workers
    workers = validation.validate_integer("workers", workers, 1, 1024)
    family = create_family(circuit, program)
    builder = _Builder(family, seed, request, interventions, extend)
    collector = results.Collector(family, progress, lambda: builder.monitor_labels)
    builder.require_memory({})
    fold = max(1, FOLDED_UNITS // family.count_units())
    job = Job(builder, program.trials, seed, workers, precision, fold, bool(extend), collector.add_chunk)
    timing = SPIKING_BACKENDS[backend].run(job)
    parameters = {"backend": backend, "seed": seed, "precision": precision} | family.describe_parameters()
    parameters |= {"extended": True} if extend else {}
    with timing.measure_stage("simulate"):
        run = collector.create_run(parameters, timing.seconds)
    columns = {INTERVENTION_COLUMN.format(number): mask for number, mask in enumerate(builder.trial_masks)}
    return replace(run, interventions=interventions).with_trial_columns(**columns)


def create_program(
    model: Model, steps: Iterable[Step], trials: int | None, interventions: Sequence[Intervention]
) -> Program:
    """Return the program of `steps`. The arguments of `interventions` set the number of trials if nothing else does."""
    program = Program(model, steps, trials)
    is_count_given = trials is not None or program.trials > 1
    trial_count = count_trials(interventions, program.trials if is_count_given else None)
    return program if trial_count in (None, program.trials) else Program(model, program.steps, trial_count)


def reject_interventions(interventions: Sequence[Intervention]) -> None:
    """Raise `InputError` if there is an intervention, because the backend "exact" cannot apply one."""
    if interventions:
        raise InputError(
            f"The backend 'exact' cannot apply {interventions[0].title}: it has no cells, synapses or time course. "
            "Use a spiking backend, such as 'cpu'."
        )


def create_family(circuit: AnyCircuit, program: Program) -> CircuitFamily:
    """Return the network of `circuit` for `program`."""
    return ClockedFamily(circuit, program) if isinstance(circuit, Circuit) else CorticalFamily(circuit, program)


def require_backend(backend: str) -> None:
    """Raise an error if `backend` is unknown, or cannot run on this machine."""
    if backend not in BACKENDS:
        raise make_unknown_name_error("backend", backend, BACKENDS)
    if backend in SPIKING_BACKENDS:
        SPIKING_BACKENDS[backend].require()


def build_network(
    model: Model,
    steps: Iterable[Step],
    circuit: CircuitLike = "regular",
    seed: int = 0,
    trial: int = 0,
    *,
    interventions: Iterable[Intervention] = (),
) -> brian2.Network:
    """Build the network of one trial, to inspect, extend and run with Brian2 alone.

    Parameters
    ----------
    model, steps, circuit, seed, interventions
        As for `simulate`.
    trial
        The trial whose arguments and noise the network gets.

    Returns
    -------
    brian2.Network
        Run it with `network.run(network.duration)`. It has the monitor `network["index_spikes"]`.

    Raises
    ------
    InputError
        If an argument is invalid, or the circuit does not support a step.
    """
    interventions, seed = validate_interventions(interventions), validation.validate_integer("seed", seed, 0)
    program = create_program(model, steps, None, interventions)
    trial = validation.validate_integer("trial", trial, 0, program.trials - 1 if program.trials > 1 else 2**31 - 1)
    family = create_family(load_circuit(circuit), program)
    spec = family.build(seed, Layout())
    add_interventions(spec, family, interventions, seed)
    spec.load_trials(np.array([trial]))
    spec.network.duration = spec.duration
    return spec.network


@dataclass
class _Builder:
    """Builds the network for a backend, with the user's additions and monitors."""

    family: CircuitFamily
    seed: int
    request: monitors.RecordingRequest
    interventions: Sequence[Intervention]
    extend: Callable[[brian2.Network], Any] | None

    def __call__(self, layout: Layout) -> NetworkSpec:
        family, request = self.family, self.request
        if layout.expanded:
            remedy = "The backends 'cpu' and 'gpu' need no list of synapses, unless `extend` is used."
            size = family.count_units() * layout.copies * BYTES_PER_UNIT
            resources.require_memory({"Brian2's list of synapses": size}, remedy)
        spec = family.build(self.seed, layout).assign_network_id()
        use_time_step(spec.dt)
        probes = monitors.add_probes(spec, family, request)
        selectors = add_interventions(spec, family, self.interventions, self.seed)
        self.trial_masks = [select(np.arange(family.program.trials)) for select in selectors]
        if self.extend:
            self.extend(spec.network)
        added, requested_labels = monitors.add_monitors(spec, family, request, probes)
        trial_count = family.program.trials if request.trials is None else len(request.trials)
        sizes = {
            monitor.source.name: monitors.estimate_trial_bytes(
                spec, family, monitor, requested_labels.get(monitor.name)
            )
            for monitor in added
        }
        self.require_memory({f"the recording of {name}": trial_count * size for name, size in sizes.items()})
        self.monitor_labels = monitors.label_monitors(spec, family, added, requested_labels)
        return spec

    def require_memory(self, recordings: dict[str, float]) -> None:
        """Refuse a run whose results would not fit. The length of each `Repeat` is checked once trials finish."""
        program = self.family.program
        spike_bytes = program.trials * self.family.estimate_index_spikes() * monitors.BYTES_PER_SPIKE
        needs = _estimate_table_bytes(program) | {f"the index spikes of {program.trials:,} trials": spike_bytes}
        remedy = "Record fewer trials (record_trials) or less often (record_every_ms)."
        resources.require_memory(needs | recordings, remedy if recordings else "Run fewer trials.")


def _estimate_table_bytes(program: Program) -> dict[str, float]:
    wiring, state_count = program.model.wiring, 1 + len(program.find_rows(Action.READ)) + 2 * len(program.recruits)
    value_count = state_count * (program.model.n_ensembles + len(wiring.units))
    value_count += wiring.weights.size if program.has_action(Action.ASSOCIATE) else 0
    value_count += 2 * sum(values.size for values in create_changes(program, 1))
    per_trial = len(program.rows) * BYTES_PER_CYCLE + value_count * 8
    return {f"the samples and states of {program.trials:,} trials": program.trials * per_trial}


def _create_request(
    program: Program,
    circuit: AnyCircuit,
    names: str | Sequence[str],
    trials: Iterable[int] | None,
    cells: Iterable[int] | Mapping[str, Iterable[int]] | None,
    every_ms: float | None,
) -> monitors.RecordingRequest:
    indices = None if trials is None else validation.validate_trial_indices("record_trials", trials, program.trials)
    interval = 1 if every_ms is None else circuit.steps(every_ms, "record_every_ms")
    names = [names] if isinstance(names, str) else names
    layers = ["layers" if name in program.model.layers else name for name in names]
    if cells is not None and not isinstance(cells, Mapping):
        cells = dict.fromkeys([monitors.ALL_VARIABLES], cells)
    by_name = {name: validation.validate_indices("record_cells", listed) for name, listed in (cells or {}).items()}
    return monitors.RecordingRequest(layers, indices, interval, by_name)


def _simulate_exactly(program: Program, circuit: AnyCircuit, seed: int, progress: Callable[[int], None]) -> Run:
    def draw_uniform(row: int, trials: np.ndarray) -> np.ndarray:
        first, second = noise.compute_trial_keys(seed, trials)
        return noise.draw_uniform(first, second, np.array([row]))

    resources.require_memory(_estimate_table_bytes(program), "Run fewer trials.")
    timing = Timing()
    with timing.measure_stage("simulate"):
        histories = exact.Trials(program, np.arange(program.trials)).sample_histories(draw_uniform)
    progress(program.trials)
    parameters = {"backend": "exact", "seed": seed, "precision": "float64"}
    return results.create_exact_run(program, circuit, histories, parameters, timing.seconds)
