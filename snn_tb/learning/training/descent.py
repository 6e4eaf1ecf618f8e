"""Minibatch gradient descent with early stopping. The updates between two evaluations compile to one loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from snn_tb._utils import resources
from snn_tb._utils.jax_cache import use_jax_cache
from snn_tb._utils.lazy_jax import jax, jnp, optax
from snn_tb.errors import SimulationError
from snn_tb.theory.equations import Weights

type Loss = Callable[[Weights, Any, Any, jax.Array], jax.Array]
"""The mean loss, from the parameters, a batch, the constants and a random key. It must not close over data."""

type Advance = Callable[[int], None]
"""Advances a progress display by a number of updates."""

UPDATES_PER_EVALUATION = 50
MAX_STALLED_EVALUATIONS = 10
"""Training stops after this many evaluations without a better score, but not in the first half of the schedule,
because the score of a large graph starts with a long plateau."""

EMA_DECAY = 0.99
"""The decay per update of the exponential moving average of the parameters, which is scored and returned."""


@dataclass(frozen=True)
class Schedule:
    """AdamW's settings: the peak learning `rate`, which follows a cosine over `updates`, and the weight `decay`."""

    updates: int
    batch_size: int
    rate: float
    decay: float


@use_jax_cache()
def minimize_loss(
    loss: Loss,
    parameters: Weights,
    data: Any,
    constants: Any,
    schedule: Schedule,
    seed: int,
    progress: Advance,
    score: Callable[[Weights], float] | None = None,
) -> Weights:
    """Minimise `loss` by AdamW, and return the moving average of the parameters.

    `data` and `constants` are arguments of the compiled program, so a cached program holds no data.

    Parameters
    ----------
    loss
        The function to minimise.
    parameters
        The initial parameters.
    data
        A pytree of arrays with a row per example. Arrays of equal length get the same rows in a minibatch.
    constants
        A pytree of arrays that `loss` receives unchanged.
    schedule
        The optimiser's settings.
    seed
        The seed of the minibatches and of the keys that `loss` receives.
    progress
        Called with the number of updates done, or skipped by early stopping, since its previous call.
    score
        Evaluated every `UPDATES_PER_EVALUATION` updates. With it, training can stop early, and the parameters with
        the highest score are returned.

    Raises
    ------
    SimulationError
        If the biases become NaN or infinite.
    """
    resources.require_jax_address_space()
    warm_up = min(UPDATES_PER_EVALUATION, schedule.updates // 2)
    rate = optax.warmup_cosine_decay_schedule(0, schedule.rate, warm_up, schedule.updates + 1, schedule.rate / 20)
    optimiser = optax.adamw(rate, b2=0.99, weight_decay=schedule.decay)

    @jax.jit
    def run_updates(state: Any, data: Any, constants: Any, key: jax.Array, start: jax.Array, stop: jax.Array) -> Any:
        def apply_update(update_index: jax.Array, state: Any) -> Any:
            parameters, average, moments = state
            batch_key, loss_key = jax.random.split(jax.random.fold_in(key, update_index))
            draw_rows = cache(lambda row_count: jax.random.randint(batch_key, (schedule.batch_size,), 0, row_count))
            batch = jax.tree.map(lambda values: values[draw_rows(len(values))], data)
            gradient = jax.grad(loss)(parameters, batch, constants, loss_key)
            delta, moments = optimiser.update(gradient, moments, parameters)
            parameters = optax.apply_updates(parameters, delta)
            weight = jnp.maximum(1 - EMA_DECAY, 10 / (10 + update_index))
            return parameters, optax.incremental_update(parameters, average, weight), moments

        return jax.lax.fori_loop(start, stop, apply_update, state)

    key = jax.random.key(seed % 2**31)
    parameters = jax.tree.map(lambda values: jnp.asarray(values, "float32"), parameters)
    state = parameters, parameters, optimiser.init(parameters)
    data, constants = jax.device_put((data, constants))
    best_parameters, best_score, best_update = parameters, -float("inf"), 0
    for start in range(0, schedule.updates, UPDATES_PER_EVALUATION):
        stop = min(start + UPDATES_PER_EVALUATION, schedule.updates)
        state = run_updates(state, data, constants, key, start, stop)
        average = jax.device_get(state[1])
        if not np.isfinite(average.biases).all():
            raise SimulationError(f"The weights became NaN within {stop} updates. Check the scale of the inputs.")
        current_score = score(average) if score else float(start)
        if current_score > best_score:
            best_update = start
        if current_score >= best_score:
            best_parameters, best_score = average, current_score
        if start - best_update >= MAX_STALLED_EVALUATIONS * UPDATES_PER_EVALUATION and start >= schedule.updates // 2:
            progress(schedule.updates - start)
            break
        progress(stop - start)
    return best_parameters
