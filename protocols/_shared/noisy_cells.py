"""Models with random embeddings, and spike counts of representation cells with Poisson variability."""

from collections.abc import Iterable, Mapping, Sequence

import brian2
import numpy as np

import snn_tb as tb

ENSEMBLE_COUNT, CORTICAL_ENSEMBLE_COUNT = 64, 16
"""`ENSEMBLE_COUNT` is also the number of cells that are measured, on both circuit families."""
EXCITATORY_SHARE = 0.8


def create_random_model(
    domains: Mapping[str, Sequence[str]], rms: float, seed: int, contexts: Iterable[str] = (), is_cortical: bool = False
) -> tb.Model:
    """Create a model with random embeddings of root mean square `rms`, and biases that equalise the logits at rest."""
    generator, labels = np.random.default_rng([seed, 0]), [label for members in domains.values() for label in members]
    size = CORTICAL_ENSEMBLE_COUNT if is_cortical else ENSEMBLE_COUNT
    vectors = generator.normal(size=(len(labels), size))
    vectors *= rms / np.sqrt((vectors**2).mean(axis=1, keepdims=True))
    # The sigmoid's slope at rest is 1/4, so these matrices preserve the norm of a small q.
    matrices = {name: generator.normal(0, 4 / np.sqrt(size), (size, size)) for name in contexts}
    embeddings = dict(zip(labels, vectors, strict=True))
    return tb.Model(embeddings, domains, {name: -a.sum() / 2 for name, a in embeddings.items()}, contexts=matrices)


def simulate_with_noise(experiment: tb.Experiment, model: tb.Model, steps: Sequence[tb.Step], *layers: str) -> tb.Run:
    """Simulate `steps`, and record `layers` and the cells to count. A clocked circuit gets Poisson cells for this."""
    if not experiment.spiking:
        return experiment.simulate(model, steps)
    if isinstance(circuit := experiment.circuit, tb.CorticalCircuit):
        cell_count = round(EXCITATORY_SHARE * circuit.representation_cells) * model.n_ensembles
        cells = np.random.default_rng([experiment.seed, 3]).choice(cell_count, ENSEMBLE_COUNT, replace=False)
        record_cells = {"representation.spikes": cells}
        return experiment.simulate(model, steps, record=["representation", *layers], record_cells=record_cells)
    return experiment.simulate(model, steps, extend=add_noisy_cells, record=["noisy", *layers])


def add_noisy_cells(network: brian2.Network) -> None:
    """Add one Poisson cell per representation ensemble, which fires at the ensemble's rate and has no projections.

    The statistical tests for recorded cells assume Poisson variability. Regular cells have none, and a representation
    layer of Poisson cells would need thousands of them to sample accurately.
    """
    ensembles = network["representation_ensembles"]
    cells = brian2.NeuronGroup(len(ensembles), "rate : Hz (linked)", threshold="rand() < rate*dt", name="noisy")
    cells.rate = brian2.linked_var(ensembles, "rate")
    network.add(cells)


def count_read_spikes(experiment: tb.Experiment, run: tb.Run, steps: range) -> np.ndarray:
    """Count the spikes of `ENSEMBLE_COUNT` cells during the consecutive `Read` steps `steps`, by cell and trial.

    On the cortical circuit these are random excitatory cells of the representation. The exact model has no spikes, so
    its counts are drawn from Poisson distributions at the rates that it reads.
    """
    reads = run.cycles[run.cycles["action"] == "read"]
    is_selected = reads["step"].isin(steps).to_numpy()
    if not experiment.spiking:
        max_rate_hz = (tb.Circuit() if experiment.is_cortical else experiment.clocked_circuit).max_rate_hz
        means = run.gamma * max_rate_hz * (reads["stop_s"] - reads["start_s"]).to_numpy()[:, None]
        generator = np.random.default_rng([experiment.seed, steps.start])
        return generator.poisson(means[is_selected].reshape(len(run.trials), len(steps), -1).sum(axis=1).T)
    start_cycle = reads["cycle"][is_selected].min()
    layer = "representation" if experiment.is_cortical else "noisy"
    return count_spikes(run, layer, start_cycle, start_cycle + len(steps))


def count_spikes(run: tb.Run, layer: str, start_cycle: int, stop_cycle: int) -> np.ndarray:
    """Count the spikes of `layer` from the start of `start_cycle`, by cell and trial.

    The window has the same length in all trials: the shortest time that a trial takes to reach `stop_cycle`.
    """
    spikes, starts_s = run.layer(layer), run.get_cycle_starts(start_cycle)
    window_s = np.nanmin(run.get_cycle_starts(stop_cycle) - starts_s)
    # The centre of the time step is used, so that rounding cannot cross a boundary.
    time_s = (spikes.step + 0.5) * spikes.dt_s - starts_s[spikes.trial]
    is_inside, shape = (time_s >= 0) & (time_s < window_s), (len(spikes.ensembles) * spikes.cells_per_ensemble, -1)
    slots = spikes.neuron[is_inside].astype(np.int64) * len(starts_s) + spikes.trial[is_inside]
    return np.bincount(slots, minlength=shape[0] * len(starts_s)).reshape(shape)
