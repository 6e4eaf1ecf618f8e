"""The representation layer: for each component of q, a balanced integrator of ON, OFF and inhibitory cells.

Slow excitation within the ON cells and within the OFF cells holds q, the difference of the two currents. Fast
excitation between them and shared inhibition give negative-derivative feedback. Each polarity has four classes of cells
with different thresholds, so that a weighted sum of their rates can give both q and sig(q).
"""

from typing import NamedTuple

import numpy as np

from snn_tb.network.cortical.circuit import CorticalCircuit
from snn_tb.network.cortical.graph import CellType, Graph

CLASS_BIAS_MV = np.array([8.78, 4.82, 0, -8])
CLASS_INHIBITION_MV_PER_HZ = np.array([0.692, 0.667, 0.650, 0.642])
BIAS_SPREAD_MV = 1.5
FAST_TAU_MS = 2
RESTING_CURRENT = 0.5
SLOW_PRINCIPAL_DRIVE_MV, SLOW_INTERNEURON_DRIVE_MV = 15.4, 7.26


class Decoders(NamedTuple):
    """Weights on the rates of the classes of one polarity, in seconds. The other polarity has the opposite ones."""

    q: np.ndarray
    gamma: np.ndarray
    """These give γ − ½."""


class Representation(NamedTuple):
    """The ensembles and traces of the layer. The first axis is the component, and the second ON and OFF."""

    classes: np.ndarray
    interneurons: np.ndarray
    slow_currents: np.ndarray
    class_size: int


def add_representation(graph: Graph, circuit: CorticalCircuit, count: int, decoders: Decoders) -> Representation:
    """Add `count` components, each of which starts at q = 0."""
    class_size = circuit.representation_cells // 10
    pool_size = 2 * class_size
    spread_mv = BIAS_SPREAD_MV * np.linspace(-1, 1, class_size)
    principal = CellType(True, 20, tuple(spread_mv), initial_mv=0, noise_mv=4.2)
    inhibitory = CellType(False, 11, tuple(0.45 + spread_mv), initial_mv=0, noise_mv=4.5)
    bias_mv = np.tile(CLASS_BIAS_MV, 2 * count)
    classes = graph.add_population("representation", "representation", principal, len(bias_mv), class_size, bias_mv)
    classes = classes.reshape(count, 2, -1)
    name = "representation_interneurons"
    interneurons = graph.add_population(name, name, inhibitory, count, pool_size)

    # A trace that each spike raises by 1/(cells × decay time) is the mean rate of those cells.
    slow = graph.add_traces("slow recurrent excitation", 2 * count, circuit.nmda_tau_ms, RESTING_CURRENT)
    slow = slow.reshape(count, 2, 1)
    graph.add_increments(classes, slow, circuit.recurrent_gain * decoders.q * 1000 / (class_size * circuit.nmda_tau_ms))
    graph.add_drives(slow, classes, SLOW_PRINCIPAL_DRIVE_MV)
    graph.add_drives(slow, interneurons[:, None, None], SLOW_INTERNEURON_DRIVE_MV)

    fast = graph.add_traces("fast opponent excitation", 2 * count, FAST_TAU_MS).reshape(count, 2, 1)
    graph.add_increments(classes, fast, 1000 / (len(CLASS_BIAS_MV) * class_size * FAST_TAU_MS))
    graph.add_drives(fast, classes[:, ::-1], 0.415)
    graph.add_drives(fast, interneurons[:, None, None], 0.289)

    inhibition = graph.add_traces("feedback inhibition", count, FAST_TAU_MS)
    graph.add_increments(interneurons, inhibition, 1000 / (pool_size * FAST_TAU_MS))
    graph.add_drives(inhibition[:, None, None], classes, -CLASS_INHIBITION_MV_PER_HZ)
    graph.add_drives(inhibition, interneurons, -0.458)
    return Representation(classes, interneurons, slow[..., 0], class_size)
