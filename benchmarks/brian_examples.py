"""The CUBA and COBAHH networks of Brette et al. (2007), as functions for `extend`.

Each has 4,000 cells, of which 80 % are excitatory, and connects a pair of cells with a probability of 2 %.
"""

import brian2
from brian2 import ms, mV, nS, pF, uS

CELL_COUNT, EXCITATORY_COUNT, CONNECTION_PROBABILITY = 4000, 3200, 0.02

CUBA_EQUATIONS = """
dv/dt = (excitation + inhibition - (v + 49*mV))/(20*ms) : volt (unless refractory)
dexcitation/dt = -excitation/(5*ms) : volt
dinhibition/dt = -inhibition/(10*ms) : volt
"""

COBAHH_EQUATIONS = """
dv/dt = (leak*(-60*mV - v) - excitation*v + inhibition*(-80*mV - v) + active_current)/capacitance : volt
active_current = sodium*m*m*m*h*(50*mV - v) + potassium*n*n*n*n*(-90*mV - v) : amp
dm/dt = (1.28/exprel((13 - x)/4)*(1 - m) - 1.4/exprel((x - 40)/5)*m)/ms : 1
dh/dt = (0.128*exp((17 - x)/18)*(1 - h) - 4/(1 + exp((40 - x)/5))*h)/ms : 1
dn/dt = (0.16/exprel((15 - x)/5)*(1 - n) - 0.5*exp((10 - x)/40)*n)/ms : 1
x = v/mV + 63 : 1
dexcitation/dt = -excitation/(5*ms) : siemens
dinhibition/dt = -inhibition/(10*ms) : siemens
"""
COBAHH_CONSTANTS = {"capacitance": 200 * pF, "leak": 10 * nS, "sodium": 20 * uS, "potassium": 6 * uS}


def add_cuba(network):
    """Add integrate-and-fire cells with current-based synapses."""
    options = {"threshold": "v > -50*mV", "reset": "v = -60*mV", "refractory": 5 * ms, "method": "exact"}
    cells = brian2.NeuronGroup(CELL_COUNT, CUBA_EQUATIONS, name="cells", **options)
    cells.v = "(-60 + 10*rand())*mV"
    _add_recurrent_network(network, cells, 1.62 * mV, -9 * mV)


def add_cobahh(network):
    """Add Hodgkin-Huxley cells with conductance-based synapses."""
    options = {"threshold": "v > -20*mV", "refractory": 3 * ms, "method": "exponential_euler"}
    cells = brian2.NeuronGroup(CELL_COUNT, COBAHH_EQUATIONS, namespace=COBAHH_CONSTANTS, name="cells", **options)
    cells.v = "(-65 + 5*randn())*mV"
    cells.excitation, cells.inhibition = "(40 + 15*randn())*nS", "(200 + 120*randn())*nS"
    _add_recurrent_network(network, cells, 6 * nS, 67 * nS)


def _add_recurrent_network(network, cells, excitatory_weight, inhibitory_weight):
    network.add(cells, brian2.SpikeMonitor(cells, name="cell_spikes"))
    for sources, variable, weight in (
        (cells[:EXCITATORY_COUNT], "excitation", excitatory_weight),
        (cells[EXCITATORY_COUNT:], "inhibition", inhibitory_weight),
    ):
        code = {"on_pre": f"{variable} += weight", "namespace": {"weight": weight}}
        synapses = brian2.Synapses(sources, cells, name=f"{variable}_synapses", **code)
        synapses.connect(p=CONNECTION_PROBABILITY)
        network.add(synapses)
