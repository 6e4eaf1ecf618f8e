"""The steps and values that the cortical circuit supports."""

import numpy as np

from snn_tb.errors import InputError
from snn_tb.network.cortical.circuit import MAX_Q
from snn_tb.network.cortical.counter import find_stopping_rules
from snn_tb.network.cortical.embedding_synapses import center_logits
from snn_tb.network.cortical.recognition import MAX_UPWARD, compute_bank_logits
from snn_tb.network.cortical.state_transforms import TRANSFORM_ACTIONS, compute_write_magnitudes, count_transform_units
from snn_tb.network.cortical.wait_timers import validate_waits
from snn_tb.theory import equations, state
from snn_tb.theory.program import NONE, Action, Program, Row, select_trials
from snn_tb.theory.steps import PLASTIC_STEP_TYPES, ShortTerm, flatten_steps

MAX_TRANSFORM_UNITS = 4000
MAX_WRITE_MAGNITUDES = {Action.EVOLVE: 30, Action.CONTEXT: 12}
"""The limit on the summed magnitudes of the terms that a transform adds to one component of q."""
MAX_ROWS, MAX_INDICES, MAX_COUNTER_POOLS = 400, 1000, 2000
MAX_ENSEMBLES, MAX_BOTTOM_UP_WEIGHTS = 1024, 500_000
MAX_PARTIAL_ALPHA, MIN_SAMPLE_ALPHA = 0.7, 0.25
MAX_SCALED_NORM, MAX_SCALED_LOGIT = 25, 50
"""The limits on a domain's centred embedding norms and on its largest centred logit, both divided by T."""
MAX_ATTENDED_LOGIT = 20
"""`MAX_SCALED_LOGIT` for `Attend`. Above it, the attention cells fire in bursts that overshoot the count."""
MAX_SCALED_TRACE = 8
"""The limit on facilitation and on adaptation, divided by T."""
MIN_RECALL_LOGIT, MAX_RECALL_LOGIT = -10, 20
"""The limits on the largest logit / T in a domain with stored indices, whose logits cannot be centred."""
MIN_PATH_COUNT, PATHS_PER_BATCH = 1000, 10_000

REMEDY = "Use a clocked circuit, such as 'regular'."


def validate_program(program: Program) -> None:
    """Raise `InputError` for the first step or value that the circuit cannot carry out."""
    if program.model.layers:
        raise InputError(f"The cortical circuit does not support a model with layers. {REMEDY}")
    for position, step in enumerate(program.steps):
        if plastic := next((item for item in flatten_steps([step]) if isinstance(item, PLASTIC_STEP_TYPES)), None):
            name = type(plastic).__name__
            raise InputError(f"The cortical circuit does not support {name}, which step {position} uses. {REMEDY}")
    _validate_short_term(program)
    validate_waits(program)
    for row in program.rows:
        _validate_row(program, row)
    _require_at_most("The number of cycles", len(program.rows), MAX_ROWS, "Lower max_cycles, or split the run.")
    _require_at_most("The number of indices", len(program.model.labels), MAX_INDICES, REMEDY)
    _require_at_most("The number of ensembles", program.model.n_ensembles, MAX_ENSEMBLES)
    _require_at_most("The number of bottom-up weights", _count_bottom_up_weights(program), MAX_BOTTOM_UP_WEIGHTS)
    pool_count = sum(len(rule.indices) * rule.counts[-1] for rule in find_stopping_rules(program))
    _require_at_most("The number of counter pools", pool_count, MAX_COUNTER_POOLS, "Lower max_cycles.")
    _require_at_most("The number of threshold cell ensembles", count_transform_units(program), MAX_TRANSFORM_UNITS)
    trials = np.resize(np.arange(program.trials), max(program.trials, MIN_PATH_COUNT))
    for start in range(0, len(trials), PATHS_PER_BATCH):
        _validate_states(program, trials[start : start + PATHS_PER_BATCH])


def _count_bottom_up_weights(program: Program) -> int:
    """Count the weights of the recruits, and of each domain once for each temperature at which it is queried."""
    rows = [row for row in program.rows if row.action in (Action.SAMPLE, Action.ATTEND)]
    banks = {(domain, np.asarray(row.temperature).tobytes()) for row in rows for domain in np.unique(row.domain)}
    index_count = len(program.recruits) + sum(program.members[domain].sum() for domain, _ in banks)
    return index_count * program.model.n_ensembles


def _validate_short_term(program: Program) -> None:
    positions = [position for position, step in enumerate(program.steps) if isinstance(step, ShortTerm)]
    _require_at_most("The number of ShortTerm steps", len(positions), 1)
    if positions and any(row.action is Action.WAIT and row.step > positions[0] for row in program.rows):
        raise InputError(f"The cortical circuit has no Wait after ShortTerm, as its traces decay in time. {REMEDY}")
    for row in (row for row in program.rows if row.action in (Action.SAMPLE, Action.ATTEND)):
        for name in ("facilitation", "adaptation"):
            largest = np.max(getattr(row, name) / row.temperature)
            _require_at_most(f"In step {row.step}, {name} / temperature", largest, MAX_SCALED_TRACE)


def _validate_row(program: Program, row: Row) -> None:
    prefix, alpha = f"Step {row.step}", np.asarray(row.alpha)
    if row.is_symbolic:
        raise InputError(f"{prefix} is Sample with `via`, which the cortical circuit does not support. {REMEDY}")
    if row.action is Action.EVOLVE and row.clear and not row.stimulus:
        raise InputError(
            f"{prefix} is Evolve directly after Clear, which the cortical circuit does not support: the evolution "
            f"network would amplify what remains of q. {REMEDY}"
        )
    if row.action in TRANSFORM_ACTIONS:
        return
    _require_at_most(f"alpha of step {row.step}, unless it is 1,", alpha[alpha < 1].max(initial=0), MAX_PARTIAL_ALPHA)
    largest = np.max(row.retention, where=np.less(row.retention, 1), initial=0)
    _require_at_most(f"exp(−duration_ms / decay_ms) of step {row.step}", largest, MAX_PARTIAL_ALPHA)
    if row.action is Action.ATTEND and program.members[np.unique(row.domain)][:, program.recruits].any():
        raise InputError(
            f"{prefix} attends to indices that Store recruits in the same run, which the cortical circuit does not "
            "support. Name a domain without them, or attend to them in a second run on `run.final_model()`."
        )
    if row.action is not Action.SAMPLE:
        return
    if (smallest := np.where(row.beta > 0, alpha, 1).min()) < MIN_SAMPLE_ALPHA:
        raise InputError(
            f"{prefix} samples with alpha = {smallest:g} and beta > 0. The cortical circuit needs an alpha of at least "
            f"{MIN_SAMPLE_ALPHA} there. {REMEDY}"
        )


def _validate_states(program: Program, trials: np.ndarray) -> None:
    """Check q and the logits along one path of the exact model for each of `trials`."""
    generator, paths = np.random.default_rng(0), state.create_paths(program, trials)
    remedy = "Scale the inputs or embeddings down, or use a clocked circuit."

    def draw_labels(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        waiting_times = generator.exponential(size=probabilities.shape)
        return np.arange(len(probabilities)), (probabilities / waiting_times).argmax(axis=1)

    for number, row in enumerate(program.rows):
        if not (is_current := paths.pointer == number).any():
            continue
        current = state.apply_inputs(program, row, paths.select_rows(is_current))
        _require_at_most(f"|q| before step {row.step}", np.abs(current.q).max(), MAX_Q, remedy)
        if row.action in (Action.SAMPLE, Action.ATTEND):
            _validate_logits(program, row, current.q, current.trial)
            _validate_recall(program, number, current.q, current.trial, current.engrams)
        updated = state.apply_action(program, number, current, draw_labels)[0]
        _require_at_most(f"|q| after step {row.step}", np.abs(updated.q).max(), MAX_Q, remedy)
        if row.action in TRANSFORM_ACTIONS:
            magnitude = compute_write_magnitudes(program.model, row, current.q, current.trial).max()
            name = f"In step {row.step}, the summed magnitude of the terms added to a component of q"
            _require_at_most(name, magnitude, MAX_WRITE_MAGNITUDES[row.action])
        paths = state.Paths(*map(np.concatenate, zip(paths.select_rows(~is_current), updated, strict=True)))


def _validate_logits(program: Program, row: Row, q: np.ndarray, trials: np.ndarray) -> None:
    domains, temperatures = (select_trials(value, trials) for value in (row.domain, row.temperature))
    remedy = "Raise the temperature, or use a clocked circuit."
    for domain in set(domains) - {NONE}:
        if program.members[domain, program.recruits].any():
            continue
        upward, biases = center_logits(program.model.weights, np.flatnonzero(program.members[domain]))
        temperature = temperatures[domains == domain]
        norm = np.linalg.norm(upward, axis=1).max() / temperature.min()
        _require_at_most(f"In step {row.step}, the largest embedding norm / temperature", norm, MAX_SCALED_NORM, remedy)
        logits = (biases + (equations.compute_gamma(q[domains == domain]) - 0.5) @ upward.T).max(axis=1) / temperature
        limit = MAX_ATTENDED_LOGIT if row.action is Action.ATTEND else MAX_SCALED_LOGIT
        _require_at_most(f"In step {row.step}, the largest logit / temperature", logits.max(), limit, remedy)


def _validate_recall(program: Program, number: int, q: np.ndarray, trials: np.ndarray, engrams: np.ndarray) -> None:
    """Check the logits of row `number` in those `trials` whose domain has indices that `Store` recruits."""
    row, weights = program.rows[number], program.model.weights
    domains, temperatures = (select_trials(value, trials) for value in (row.domain, row.temperature))
    prefix = f"In step {row.step}, which samples stored indices,"
    remedy = "Raise the temperature, or use a clocked circuit."
    for domain in set(domains):
        if not program.members[domain, program.recruits].any():
            continue
        fixed_upward, _, subtracted = compute_bank_logits(weights, np.flatnonzero(program.members[domain]))
        temperature, gamma = temperatures[domains == domain], equations.compute_gamma(q[domains == domain])
        norm = max(np.linalg.norm(fixed_upward, axis=1).max(), MAX_UPWARD * np.sqrt(q.shape[1])) / temperature.min()
        _require_at_most(f"{prefix} the largest possible weight norm / temperature", norm, MAX_SCALED_NORM, remedy)
        logits = equations.compute_logits(weights, gamma) - subtracted
        upward, biases = equations.compute_recognition_weights(equations.compute_gamma(engrams[domains == domain]))
        logits[:, program.recruits] += biases + np.einsum("pki,pi->pk", upward, gamma)
        is_candidate = program.get_candidate_mask(number, trials[domains == domain])
        largest = logits.max(axis=1, where=is_candidate, initial=-np.inf) / temperature
        name = f"{prefix} the largest logit / temperature"
        _require_at_most(name, largest.max(), MAX_RECALL_LOGIT, remedy)
        if largest.min() < MIN_RECALL_LOGIT:
            raise InputError(
                f"{name} is {largest.min():.4g}, below the cortical circuit's limit of {MIN_RECALL_LOGIT}. {remedy}"
            )


def _require_at_most(name: str, value: float, limit: float, remedy: str = REMEDY) -> None:
    if value > limit:
        raise InputError(f"{name} is {value:.4g}, above the cortical circuit's limit of {limit:g}. {remedy}")
