"""Cell and synapse parameters, each declared once. A name ends in its unit; voltages are in nats."""

from typing import Literal, Self

import pydantic
from pydantic import Field

from snn_tb.errors import InputError
from snn_tb.network.circuit_settings import CircuitSettings

MAX_SPIKE_PROBABILITY = 0.1
"""A Poisson cell fires at most once a step, which distorts its statistics above this."""


class Circuit(CircuitSettings):
    """The parameters of the clocked circuit. One nat of voltage multiplies an index cell's hazard by e.

    Each is a keyword argument. `Circuit.describe()` lists them with their units, bounds and defaults.
    """

    dt_ms: float = Field(0.5, ge=0.01, le=1, description="Time step")
    read_ms: float = Field(40, ge=1, le=1000, description="Phase in which representation spikes are counted")
    normalise_ms: float = Field(25, ge=1, le=1000, description="Phase in which the normaliser settles")
    race_ms: float = Field(60, ge=1, le=1000, description="Phase in which index ensembles race")
    write_ms: float = Field(25, ge=1, le=1000, description="Phase in which the winner writes to q")

    representation: Literal["regular", "poisson", "rate"] = Field(
        "regular", description="Regular-firing cells, Poisson cells or rate units"
    )
    representation_cells: int | None = Field(
        None, ge=1, le=16384, description="Cells per ensemble; chosen from the embeddings if not set"
    )
    logit_noise: float = Field(0.2, gt=0, description="Counting noise on a logit difference that chosen cells aim for")
    max_rate_hz: float = Field(100, ge=1, le=1000, description="Rate of a representation cell at γ = 1")

    index_cells: int = Field(10, ge=1, le=1000, description="Cells per index")
    index_rate_hz: float = Field(10, gt=0, le=1000, description="Hazard of an index cell at zero voltage")
    index_tau_ms: float = Field(4, ge=0.5, le=100, description="Membrane time constant of index cells")
    refractory_ms: float = Field(5, ge=1, le=100, description="Refractory time of index cells and interneurons")
    latency_ms: float = Field(1, gt=0, le=20, description="From a spike to its effect, in the index layer")
    ramp_start: float = Field(-0.3, ge=-50, le=50, description="Drive to all index cells as the race starts")
    ramp_end: float = Field(2, ge=-50, le=50, description="Drive to all index cells as the race ends")
    excitation: float = Field(1.0, ge=0, le=100, description="Conductance per spike of the own ensemble, in leaks")
    excitation_tau_ms: float = Field(2.65, ge=0.5, le=100, description="Decay of recurrent excitation")
    excitation_reversal: float = Field(100, gt=0, le=1000, description="Reversal potential of excitation")
    pacemaker: float = Field(200, ge=0, le=10_000, description="Conductance that silences index cells, in leaks")
    write_share: float = Field(0.4, gt=0, le=1, description="Share of a full burst that completes the write")

    follower_cells: int = Field(0, ge=0, le=1000, description="Cells per index that follow it, and have a baseline")
    follower_baseline_hz: float = Field(1, ge=0, le=100, description="Median hazard of followers at rest")
    follower_spread: float = Field(1.6, ge=0, le=2, description="Width of followers' log-normal baselines")
    follower_gain: float = Field(0.045, ge=0, le=1, description="A follower's hazard per rate of an index cell")
    follower_tau_ms: float = Field(10, ge=1, le=1000, description="Decay of the followers' excitation")

    interneurons: int = Field(20, ge=1, le=1000, description="Size of the inhibitory pool")
    fast_interneurons: int = Field(3, ge=0, le=1000, description="Interneurons that one index spike fires")
    largest_volley: float = Field(25, ge=1, le=10_000, description="Index spikes that fire the last interneuron")
    interneuron_tau_ms: float = Field(10, ge=2, le=100, description="Membrane time constant of interneurons")
    inhibition: float = Field(1.8, ge=0, le=100, description="Conductance per interneuron spike, in leaks")
    inhibition_tau_ms: float = Field(2, ge=0.5, le=100, description="Decay of lateral inhibition")
    inhibition_reversal: float = Field(-40, ge=-1000, le=-20, description="Reversal potential of all inhibition")

    normaliser_reach: float = Field(1e5, ge=0, le=1e6, description="Largest logit/T that the normaliser can cancel")
    normaliser_tau_ms: float = Field(2, ge=0.5, le=100, description="Decay of the normaliser's gain")
    normaliser_speed_hz: float = Field(2000, ge=0, le=1e5, description="The normaliser's final gain, in nats/s")
    normaliser_ceiling: float = Field(200, ge=2, le=1e6, description="Saturation of each input to the normaliser")
    normaliser_tolerance: float = Field(0.25, gt=0, le=0.5, description="Largest |F − 1| that counts as settled")

    attention_ms: float = Field(60, ge=1, le=1000, description="End of a cycle in which attending indices fire")
    attention_rate_hz: float = Field(180, ge=1, le=1000, description="Rate of an attending cell at probability 1")
    attention_cells: int | None = Field(
        None, ge=0, le=4096, description="Further cells per index that fire only while attending; chosen if not set"
    )

    hidden_cells: int | None = Field(
        None, ge=1, le=4096, description="Cells per hidden unit of the evolution network; chosen if not set"
    )
    hidden_rate_hz: float = Field(200, ge=1, le=1000, description="Rate of hidden cells at their largest input")

    storage_rate: float = Field(0.25, gt=0, lt=1, description="Share of the way that one spike moves a plastic weight")

    layer_cells: int = Field(50, ge=1, le=4096, description="Cells per unit of Mizraji's layers")
    coincidence: Literal["trace", "window"] = Field(
        "trace", description="Detectors multiply two traces, or count the spike pairs within a window"
    )
    trace_tau_ms: float = Field(5, ge=1, le=100, description="Decay of detectors' traces, or of the window's dendrite")
    window_ms: float = Field(2, gt=0, le=20, description="Two spikes coincide if they are less than this apart")

    lesion_products: float = Field(0, ge=0, le=1, description="Share of the coincidence detectors' output removed")
    lesion_storage: float = Field(0, ge=0, le=1, description="Share of Store and Associate plasticity removed")
    lesion_plasticity: float = Field(
        0, ge=0, le=1, description="Share of the plasticity of Teach, Reward, Categorize and Bind removed"
    )
    lesion_reward: float = Field(0, ge=0, le=1, description="Share of the global reward signal removed")
    lesion_links: float = Field(0, ge=0, le=1, description="Share of the index-to-index synapses' strength removed")
    lesion_evolution: float = Field(0, ge=0, le=1, description="Share of the hidden layer's output removed")
    lesion_interneurons: float = Field(0, ge=0, le=1, description="Share of lateral inhibition removed")
    lesion_top_down: float = Field(0, ge=0, le=1, description="Share of the top-down synapses' strength removed")

    @pydantic.model_validator(mode="after")
    def _validate_combination(self) -> Self:
        for name in ("read_ms", "normalise_ms", "race_ms", "write_ms", "refractory_ms", "latency_ms", "attention_ms"):
            self.steps(getattr(self, name), name)
        if self.max_rate_hz * self.dt_ms / 1000 > MAX_SPIKE_PROBABILITY:
            raise ValueError(
                f"max_rate_hz × dt_ms gives over {MAX_SPIKE_PROBABILITY} spikes a step. Lower one of them."
            )
        if self.fast_interneurons > self.interneurons:
            raise ValueError("fast_interneurons must not be more than interneurons.")
        return self

    @property
    def phases(self) -> dict[str, range]:
        """The time steps of each phase within a cycle."""
        phases, start = {}, 0
        for name in ("read", "normalise", "race", "write"):
            phases[name] = range(start, start + self.steps(getattr(self, f"{name}_ms")))
            start = phases[name].stop
        return phases

    @property
    def cycle_steps(self) -> int:
        """The length of a cycle, in time steps."""
        return self.phases["write"].stop

    @property
    def cycle_ms(self) -> float:
        """The length of a cycle, in milliseconds."""
        return self.cycle_steps * self.dt_ms

    @property
    def delay_steps(self) -> int:
        """The synaptic delay. It takes one step more for a spike to act, which makes up the latency."""
        return self.steps(self.latency_ms) - 1

    @property
    def write_spikes(self) -> int:
        """The spikes that exhaust an ensemble's top-down synapses. A winner must fire this many."""
        return max(1, round(self.write_share * self.index_cells * self.write_ms / self.refractory_ms))

    @property
    def most_ignited(self) -> float:
        """How many ensembles may burst at once, for estimates of memory."""
        return 1 + 50 * self.lesion_interneurons

    @property
    def attention_steps(self) -> range:
        """When attending cells fire: as late as their spikes can still arrive within the cycle."""
        end = self.cycle_steps - self.delay_steps
        if self.attention_ms > self.race_ms + self.write_ms - 6 * self.index_tau_ms:
            raise InputError("attention_ms must leave six times index_tau_ms of the race for the cells to recover.")
        if self.attention_rate_hz * (self.refractory_ms + self.dt_ms) > 1000:
            raise InputError("attention_rate_hz is more than refractory_ms allows. Lower one of them.")
        return range(end - self.steps(self.attention_ms), end)

    def count_attention_spikes(self, attention_cells: float) -> float:
        """Return the expected number of spikes in one attention write, with `attention_cells` further cells."""
        return (self.index_cells + attention_cells) * self.attention_rate_hz * self.attention_ms / 1000
