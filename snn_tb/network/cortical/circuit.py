"""The settings of the cortical circuit. A name ends in its unit."""

from typing import ClassVar, Literal, Self

import pydantic
from pydantic import Field

from snn_tb._utils.settings import Names
from snn_tb.errors import make_unknown_name_error
from snn_tb.network.circuit_settings import CircuitSettings

MV_PER_NAT = 1.0
"""The depolarisation that multiplies the hazard of an escape-noise cell by e. The hazard at 0 mV is 1 Hz."""

THRESHOLD_MV = 10.0
"""The threshold of integrate-and-fire cells, above their reset potential."""

INHIBITORY_REVERSAL_MV = -12.0
"""The lowest potential to which input can drive those cells. It lets them recover quickly from the gate."""

MAX_Q = 9
"""The largest |q| that the representation is calibrated for."""

POPULATIONS = {
    "representation": "ON and OFF cells, whose slow recurrent excitation holds q",
    "representation_interneurons": "Balance the representation, and clear it when the gate excites them",
    "index": "The ensemble of each index, which ignites when it is sampled, and writes to q",
    "detonator": "One bursting cell per index, whose first spike makes the draw",
    "normaliser": "Subtract the log-sum-exp of a domain's logits",
    "fast_interneurons": "Lateral inhibition, which ends the race",
    "slow_interneurons": "Count the winner's spikes, and end its ignition",
    "onset": "Fire one volley as an ignition starts",
    "offset": "Fire one volley as an ignition ends",
    "start": "Fire one volley after the baseline period",
    "step": "One persistently active pool per cycle",
    "reset": "Silence a step's pool, and delay the next race",
    "tonic_interneurons": "Silence the detonators of a domain that is not queried, and set the bias of stored indices",
    "disinhibitory": "Silence the tonic interneurons of the queried domain",
    "forcing_detonator": "Ignite an index that a step names",
    "pause": "An ensemble without an embedding, whose ignition times a cycle that has no winner",
    "sensory": "Fire once, and add the input of a Show to q",
    "gate_trigger": "Fire one volley that opens the gate for a time set by α",
    "gate": "Excite the representation's interneurons, so that q decays",
    "hold": "Delay the input and the race until q has settled",
    "modulator": "Inhibit the top-down synapses presynaptically, which sets β",
    "attention": "Fire in proportion to each index's probability during an Attend",
    "attention_feedback": "Inhibit the attention cells in proportion to their rate, which prevents bursts",
    "attention_counter": "Fire one volley after a fixed number of attention spikes",
    "attention_latch": "Stay active from that volley to the end of the cycle, and ignite the pause",
    "attention_interneurons": "Silence the attention cells once the count is complete",
    "writer": "Hold each index's count of attention spikes, and then write it to q",
    "write_inhibitor": "Silence the writers until the gate has closed",
    "write_disinhibitory": "Silence the write inhibitors during the pause of an Attend",
    "refill_relay": "Fire at a saturated rate for a short time after their index has won",
    "refill": "Fire until an index's short-term trace is full, and facilitate the index",
    "refill_interneurons": "Repeat the refill cell's spikes to stop it, and adapt the index",
    "timer": "Fire one volley that ends a Wait",
    "timer_interneurons": "Fire one volley, whose slow inhibition keeps the timer cells silent for the duration",
    "decay_timer": "Fire one volley that opens the gate in a Wait with decay_ms, once the input has arrived",
    "storage": "Carry the plasticity signal during a Store",
    "read_timer": "Fire one volley that delays the ignition of an Evolve or Context until q has settled",
    "context_onset": "Fire one volley when a context's index ignites",
    "strobe_trigger": "Follow the onset of an ignition in the cycles that transform q",
    "strobe": "Fire one synchronous volley, which lets threshold cells fire",
    "coincidence": "Threshold cells that fire if their context ignites while their component of γ is high, or low",
    "cancellation": "Threshold cells that subtract (1 − α)q in a Context",
    "hidden": "Threshold cells whose spike count is the activity of a hidden unit of the evolution network",
    "transform_interneurons": "Threshold cells that cancel the common drive of opposite writes",
    "masking_interneurons": "Silence the counter and the exit cells outside their cycles",
    "label_onset": "Fire one volley when a counted index ignites",
    "counter": "One persistently active pool per counted index and count",
    "rival": "Veto the response while two indices have reached a count",
    "response": "Fire once a Repeat's stopping rule is met",
    "exit": "Prime the step that follows a Repeat",
    "exit_interneurons": "Cancel the priming of a Repeat's next pass",
}
"""The role of each population."""


class CorticalCircuit(CircuitSettings):
    """The parameters of the cortical circuit, in which every stage spikes and no clock sets the time."""

    cycle_ms: ClassVar[float] = 330
    """The typical length of a cycle. The backend "exact" uses it, and the network does not."""

    family: Literal["cortical"] = Field("cortical", description="Selects this circuit family in a TOML file")
    dt_ms: float = Field(0.5, ge=0.1, le=0.5, description="Time step")
    latency_ms: float = Field(1, gt=0, le=2, description="From a spike to its effect, at every synapse")
    representation_cells: int = Field(
        200, ge=100, le=2000, multiple_of=10, description="Cells per component of q, of which a fifth are inhibitory"
    )
    nmda_tau_ms: float = Field(100, ge=50, le=100, description="Decay of the recurrent excitation that holds q")
    recurrent_gain: float = Field(
        1, ge=0.5, le=1, description="Scales that excitation. Below 1, q leaks, unlike in the exact model"
    )
    readout_tau_ms: float = Field(20, ge=10, le=40, description="Decay of the synapses that carry γ to the indices")
    baseline_ms: float = Field(200, ge=100, le=10_000, description="Spontaneous activity before the first cycle")
    timeout_ms: float = Field(
        3000,
        ge=0,
        le=100_000,
        description="A trial is stopped after this time plus 600 to 1,800 ms per cycle, by its steps",
    )
    lesions: Names = Field((), description="Populations whose spikes have no effect")

    @pydantic.model_validator(mode="after")
    def _validate_combination(self) -> Self:
        self.steps(1, "1 ms")
        if self.steps(self.latency_ms, "latency_ms") < 2:
            raise ValueError(f"latency_ms = {self.latency_ms:g} must be at least twice dt_ms = {self.dt_ms:g}.")
        for name in set(self.lesions) - POPULATIONS.keys():
            raise make_unknown_name_error("population to lesion", name, POPULATIONS)
        return self
