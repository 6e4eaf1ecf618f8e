"""The normaliser: a graded unit z that settles at logsumexp(logits/T) and is subtracted from every index.

It makes the race's duration independent of the logits' offset and the temperature. Its gain decays exponentially,
like the step of a bisection. If it has not settled when the race starts, it silences the index layer.
"""

from operator import attrgetter

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.cycle import PHASE, Stage, run_at_cycle_start
from snn_tb.theory.layers import ANSWER_GAIN, HEADROOM
from snn_tb.theory.program import Action, Program

EQUATIONS = f"""
{PHASE}
dz/dt = speed*(F - 1)/(F + 1) : 1
elapsed = clip(phase - normalise_start, 0, inf)*dt : second (shared)
search = normaliser_reach/normaliser_tau*exp(-elapsed/normaliser_tau) : Hz (shared)
speed = int(phase >= normalise_start)*(normaliser_speed + search) : Hz (shared, constant over dt)
F : 1  # about the sum of exp(y) over the domain
vetoed : boolean
querying : boolean (linked)
"""

UNSETTLED = "phase == race_start - 1 and querying and not abs(F - 1) <= normaliser_tolerance"

INPUT = "F_post = int(eligible_pre)*normaliser_ceiling/(1 + normaliser_ceiling*exp(-y_pre)) : 1 (summed)"

MAX_SCALED_LOGIT = 5e4
"""Half of the default `normaliser_reach`. A float32 of this size still resolves 0.004 nats."""


def compute_min_temperature(circuit: Circuit, program: Program) -> float:
    """Return the temperature at which the index layer's gain saturates, so that the normaliser always settles."""
    model = program.model
    bound = (np.abs(model.weights.biases) + np.linalg.norm(model.weights.bottom_up, 1, axis=1)).max()
    bound += 2 * np.abs(model.links.weight).max(initial=0) + 2 * model.n_ensembles * program.has_action(Action.STORE)
    if program.plasticity.is_used:
        bound += _estimate_learned_logit(program)
    bound += ANSWER_GAIN * HEADROOM * (model.answer is not None)
    bound += max(np.max(row.facilitation + row.adaptation) for row in program.rows)
    return float(bound / max(MAX_SCALED_LOGIT, circuit.normaliser_reach / 2))


def _estimate_learned_logit(program: Program) -> float:
    """Return a high estimate of what the plastic steps add to a logit: a stored state, one update and one link."""
    learning_rate, link_weight = (
        max(np.max(value) for value in {id(value): value for value in map(attrgetter(name), program.rows)}.values())
        for name in ("learning_rate", "link_weight")
    )
    return float((2 + learning_rate / 2) * program.model.n_ensembles + link_weight)


def add_normaliser(spec: NetworkSpec, controller: brian2.NeuronGroup, ensembles: brian2.NeuronGroup) -> None:
    """Add "normaliser", and the monitor of the cycles in which it failed."""
    normaliser = spec.add_group("normaliser", 1, EQUATIONS, events={"unsettled": UNSETTLED})
    normaliser.run_on_event("unsettled", "vetoed = True")
    spec.link_variables(normaliser, controller, "querying")
    run_at_cycle_start(spec, normaliser, Stage.START, "z = 0\nvetoed = False")
    spec.add_projection("index_to_normaliser", ensembles, normaliser, INPUT)
    spec.link_variables(ensembles, normaliser, "z", "vetoed")
    spec.add(brian2.EventMonitor(normaliser, "unsettled", name="unsettled"))
