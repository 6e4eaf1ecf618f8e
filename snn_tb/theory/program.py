"""Compilation of steps to a table with one row per cycle. Both interpreters read it through a per-trial pointer.

`Repeat` is unrolled, so the pointer only moves forward: to the next row, or past the `Repeat` once its stopping
condition holds.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from snn_tb._utils import validation
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.theory.layer_inputs import LayerInputs
from snn_tb.theory.model import Model
from snn_tb.theory.plasticity import Plasticity
from snn_tb.theory.recruitment import add_free_categories, add_recruits
from snn_tb.theory.rows import NONE as NONE
from snn_tb.theory.rows import Action as Action
from snn_tb.theory.rows import Row as Row
from snn_tb.theory.rows import Rule
from snn_tb.theory.rows import select_trials as select_trials
from snn_tb.theory.steps import (
    MAX_CYCLES,
    Activate,
    Associate,
    Attend,
    Bind,
    Categorize,
    Clear,
    Context,
    Evolve,
    Prime,
    Prune,
    Read,
    Repeat,
    Reward,
    Sample,
    ShortTerm,
    Show,
    Step,
    Store,
    Teach,
    Wait,
    flatten_steps,
    validate_steps,
)

LAYERS_PER_CYCLE = 10
"""After a change to the layers, one rest cycle is inserted per this many levels of `Wiring.depth`."""


class Program:
    """A sequence of steps, validated against a model and compiled to rows.

    Parameters
    ----------
    model
        The model on which the steps run.
    steps
        The steps.
    trials
        The number of trials. By default it is the length of the per-trial arguments, or 1 if there are none.

    Raises
    ------
    InputError
        If a step is invalid for the model or at its position, or per-trial arguments differ in length.
    """

    def __init__(self, model: Model, steps: Iterable[Step], trials: int | None = None) -> None:
        self.initial_model, self.steps = model, validate_steps(steps)
        if not isinstance(model, Model):
            raise InputError(f"The model must be a snn_tb.Model, not a {type(model).__name__}.")
        categorized = add_free_categories(model, self.steps)
        self.model = add_recruits(categorized, self.steps)
        """The initial model, with zero weights for each free category, each stored name and each link of a `Bind`."""
        self.free_categories = np.arange(len(model.labels), len(categorized.labels))
        self.recruits = np.arange(len(categorized.labels), len(self.model.labels))
        bound_relations = (step.relation for step in flatten_steps(self.steps) if isinstance(step, Bind))
        self.relations = [*dict.fromkeys([*model.links.relations, *bound_relations])]
        self.rows: list[Row] = []
        self.domains: list[str | None] = []
        self.stimuli = [np.zeros(model.n_ensembles)]
        self._trials = None if trials is None else validation.validate_integer("trials", trials, 1, 2**31 - 1)
        self._stimulus_indices: dict[tuple[Show, ...], int] = {(): 0}
        self._pending_shows: tuple[Show, ...] = ()
        self._pending_clear, self._pending_priming = False, NONE
        self.layer_inputs = LayerInputs(self.model.wiring)
        self.settling_cycles = -(-self.model.wiring.depth // LAYERS_PER_CYCLE)
        self._is_unsettled = False
        """Whether the layers have changed since they last settled."""
        self._short_term: dict[str, Any] = {}
        for step_index, step in enumerate(self.steps):
            self._add_step(step_index, step)
        ends_late = (self.rows and self.rows[-1].ends_late) or self._pending_priming != NONE
        if self._pending_shows or self._pending_clear or self.layer_inputs.pending or ends_late:
            self._append_row(Row(len(self.steps) - 1))
        self.trials = self._trials or 1
        self._rows_by_action: dict[Action, list[int]] = {action: [] for action in Action}
        for row_index, row in enumerate(self.rows):
            self._rows_by_action[row.action].append(row_index)
        self.members = np.array([*map(self.model.members, self.domains), np.zeros(len(self.model.labels), bool)])
        """Each domain's mask. The last row, which `NONE` selects, is empty."""
        self.has_short_term = any(isinstance(step, ShortTerm) for step in self.steps)
        self.follows_links = any(row.is_symbolic for row in self.rows)
        self.can_end_early = any(row.exit != NONE for row in self.rows)
        self.timed_rows = {row.since for row in self.rows} - {NONE}
        """The rows that the `since` of a `Wait` refers to."""
        self._check_order()
        self.plasticity = Plasticity(self.model, self.rows, self.members, self.free_categories)
        self.model = self.plasticity.add_links(self.model, self.relations)

    def has_action(self, action: Action) -> bool:
        """Return whether any row has `action`."""
        return bool(self._rows_by_action[action])

    def find_rows(self, action: Action) -> list[int]:
        """Return the indices of the rows that have `action`."""
        return list(self._rows_by_action[action])

    def find_storage_rows(self, trials: np.ndarray) -> np.ndarray:
        """Return the row at which each trial stores each recruited index, or `len(rows)` if it never does."""
        return self._storage_rows[trials % len(self._storage_rows)]

    @cached_property
    def _storage_rows(self) -> np.ndarray:
        """The result of `find_storage_rows` for all trials, or for one if all store the same names."""
        row_indices = self.find_rows(Action.STORE)
        trials = np.arange(self.trials if any(np.ndim(self.rows[index].forced) for index in row_indices) else 1)
        rows = np.full((len(trials), len(self.recruits)), len(self.rows))
        for row_index in row_indices:
            slots = select_trials(self.rows[row_index].forced, trials) - self.recruits[0]
            rows[np.arange(len(trials)), slots] = row_index
        return rows

    def get_candidate_mask(self, row_index: int, trials: np.ndarray) -> np.ndarray:
        """Return the mask of the competing indices, of shape (trials, indices): the domain, less unstored episodes."""
        members = self.members[select_trials(self.rows[row_index].domain, trials)]
        members[:, self.recruits] &= self.find_storage_rows(trials) < row_index
        return members

    def get_column(self, name: str, trials: np.ndarray) -> np.ndarray:
        """Return the field `name` of all rows, of shape (trials, rows)."""
        return np.stack([select_trials(getattr(row, name), trials) for row in self.rows], axis=1)

    def get_stimulus(self, stimulus_index: int, trials: np.ndarray) -> np.ndarray:
        """Return an entry of `stimuli`, of shape (trials, ensembles)."""
        return select_trials(self.stimuli[stimulus_index], trials, dimensions=1)

    @property
    def shortest_path(self) -> list[Row]:
        """The rows of a trial in which each `Repeat` exits after its first iteration."""
        pointer, rows = 0, []
        while pointer < len(self.rows):
            rows.append(self.rows[pointer])
            pointer = max(rows[-1].exit, pointer + 1)
        return rows

    @property
    def min_cycle_count(self) -> int:
        """The number of cycles in `shortest_path`."""
        return len(self.shortest_path)

    def compute_stop_steps(
        self, trials: np.ndarray, is_visited: np.ndarray, cycle_ms: float, dt_ms: float
    ) -> np.ndarray:
        """Return the time step at which each row ends, of shape (trials, rows), if all cycles last `cycle_ms`."""
        starts, is_visited = np.zeros((len(self.rows) + 1, len(trials)), np.int64), np.ascontiguousarray(is_visited.T)
        for index, row in enumerate(self.rows):
            length = select_trials(
                np.rint((row.duration_ms if row.action is Action.WAIT else cycle_ms) / dt_ms), trials
            )
            if row.since != NONE:
                length = length - (starts[index] - starts[row.since])
            starts[index + 1] = starts[index] + is_visited[index] * np.maximum(length, 1)
        return starts[1:].T

    def compute_condition_ids(self, trials: np.ndarray) -> np.ndarray:
        """Return an identifier per trial, from 0, that is equal for trials with identical arguments."""
        values = (value for row in self.rows for value in vars(row).values() if isinstance(value, np.ndarray))
        varying = {id(value): value for value in values if value.ndim}.values()
        inputs = *self.stimuli, *self.layer_inputs.settings, self.layer_inputs.product_mask
        table = [value[trials] for value in [*varying, *(rows for rows in inputs if rows.ndim == 2)]]
        if not table:
            return np.zeros(len(trials), int)
        matrix = np.ascontiguousarray(np.column_stack(table), float)
        return np.unique(matrix.view(f"V{matrix[0].nbytes}")[:, 0], return_inverse=True)[1]

    def _add_step(self, step_index: int, step: Step) -> None:
        match step:
            case Prune() if self.rows:
                raise InputError(f"Step {step_index} is a Prune, which applies to the whole trial. Put it first.")
            case Prune():
                self._validate_trial_count(step_index, "kept", step.kept, dimensions=1)
                self.layer_inputs.prune_products(step_index, step)
            case ShortTerm():
                values = self._validate_arguments(step_index, step)
                for name in ("facilitation", "adaptation"):
                    self._short_term |= {name: values[name], f"{name}_kept": np.exp(-1 / values[f"{name}_cycles"])}
            case Repeat():
                self._unroll_repeat(step_index, step)
            case _:
                for item in self._expand_step(step_index, step):
                    self._add_item(step_index, item)

    def _expand_step(self, step_index: int, step: Step) -> list[Any]:
        """Expand a step into inputs for the next cycle and rows, preceded by any rest rows that the layers need."""
        if isinstance(step, Show | Clear):
            self._is_unsettled |= isinstance(step, Clear) or step.layer is not None
            return [step]
        if isinstance(step, Prime):
            return [step]
        if isinstance(step, Wait):
            return [self._create_wait_row(step_index, step)]
        if isinstance(step, Teach | Reward | Categorize | Bind):
            return [*self._settle_layers(step_index), *self._create_plastic_rows(step_index, step)]
        rest, row = self._settle_layers(step_index), self._create_row(step_index, step)
        self._is_unsettled = row.action in (Action.LATCH, Action.ASSOCIATE)
        return [*rest, step, row] if isinstance(step, Associate) else [*rest, row]

    def _settle_layers(self, step_index: int) -> list[Row]:
        """Return the rest rows in which the layers settle after a change, and mark the layers as settled."""
        is_unsettled, self._is_unsettled = self._is_unsettled, False
        return [Row(step_index)] * self.settling_cycles if is_unsettled else []

    def _add_item(self, step_index: int, item: Row | Show | Associate | Clear | Prime) -> None:
        """Append a row, or queue an input for the next row."""
        if isinstance(item, Row):
            self._append_row(item)
        elif isinstance(item, Clear):
            self._pending_shows, self._pending_clear, self._pending_priming = (), True, NONE
            self.layer_inputs.queue_step(step_index, item)
        elif isinstance(item, Prime):
            if self._pending_priming != NONE:
                raise InputError(f"Step {step_index} is a second Prime before one cycle. Put a Read between them.")
            self._pending_priming = self._get_relation_index(item.relation)
        else:
            self._validate_trial_count(step_index, "input", item.v, dimensions=1)
            if isinstance(item, Show) and item.layer is None:
                self._pending_shows += (item,)
            else:
                self.layer_inputs.queue_step(step_index, item)

    def _validate_arguments(self, step_index: int, step: Step) -> dict[str, Any]:
        items = step.arguments().items()
        return {name: self._validate_trial_count(step_index, name, value) for name, value in items if value is not None}

    def _create_row(self, step_index: int, step: Step) -> Row:
        if isinstance(step, Associate | Evolve) and step.layer is not None:
            return self._create_layer_row(step_index, step)
        values = self._validate_arguments(step_index, step)
        match step:
            case Evolve() if not self.model.weights.evolution:
                raise InputError(f"Step {step_index} is Evolve, but the model has no evolution network.")
            case Evolve() | Read():
                return Row(step_index, Action[type(step).__name__.upper()])
            case Sample() | Attend():
                action = Action.SAMPLE if isinstance(step, Sample) else Action.ATTEND
                if "via" in values:
                    values["via"] = _map_names(values["via"], self._get_relation_index)
                return Row(step_index, action, **values | {"domain": _map_names(step.domain, self._register_domain)})
            case Activate() | Context():
                get_index = self.model.index if isinstance(step, Activate) else self._get_context_index
                action = Action.ACTIVATE if isinstance(step, Activate) else Action.CONTEXT
                return Row(step_index, action, forced=_map_names(values.pop("name"), get_index), **values)
            case Store():
                return Row(step_index, Action.STORE, forced=_map_names(step.name, self.model.index), beta=0.0)
        raise InputError(f"Step {step_index} is a {type(step).__name__}, which is not a supported step type.")

    def _create_plastic_rows(self, step_index: int, step: Teach | Reward | Categorize | Bind) -> list[Row]:
        """Return the rows of a plastic step. The last one has its rule, and none changes q."""
        values = self._validate_arguments(step_index, step)
        label = _map_names(values.pop("label"), self.model.index) if "label" in values else NONE
        activation = Row(step_index, Action.ACTIVATE, forced=label, beta=0.0)
        if isinstance(step, Bind):
            binding = self._get_relation_index(step.relation)
            return [activation.replace(rule=Rule.BIND, binding=binding, link_weight=values["weight"])]
        domain = _map_names(step.domain, self._register_domain)
        sample = Row(step_index, Action.SAMPLE, domain=domain, temperature=values["temperature"], beta=0.0)
        update = sample.replace(rule=Rule[type(step).__name__.upper()], learning_rate=values["learning_rate"])
        if isinstance(step, Categorize):
            return [update.replace(threshold=values["threshold"])]
        if isinstance(step, Reward):
            return [sample, update.replace(rewarded=label)]
        return [update] if step.label is None else [activation, update]

    def _get_relation_index(self, relation: str) -> int:
        if relation not in self.relations:
            raise make_unknown_name_error("relation of the model's links", relation, self.relations)
        return self.relations.index(relation)

    def _create_wait_row(self, step_index: int, step: Wait) -> Row:
        values = self._validate_arguments(step_index, step)
        retention = np.exp(-values["duration_ms"] / values["decay_ms"]) if "decay_ms" in values else 1.0
        row = Row(step_index, Action.WAIT, duration_ms=values["duration_ms"], retention=retention)
        if step.since is None:
            return row
        if step.since >= step_index:
            raise InputError(f"since of step {step_index} must be the position of an earlier step, not {step.since}.")
        since = next((index for index, earlier in enumerate(self.rows) if earlier.step >= step.since), NONE)
        if NONE < since < max((earlier.since for earlier in self.rows), default=NONE) or any(
            NONE < earlier.since < since <= index for index, earlier in enumerate(self.rows)
        ):
            raise InputError(
                f"The interval of step {step_index}, since step {step.since}, overlaps that of an earlier Wait with "
                "another `since`. Count both from the same step."
            )
        return row.replace(since=since)

    def _create_layer_row(self, step_index: int, step: Associate | Evolve) -> Row:
        wiring, name = self.model.wiring, str(step.layer)
        if not np.isin(wiring.get_unit_indices(name), wiring.driven).all():
            raise InputError(f"Step {step_index} needs a memory onto the layer {name!r}, and there is none.")
        if isinstance(step, Evolve) and name in wiring.following:
            raise InputError(f"Step {step_index} evolves {name!r}, which follows its memories at once. Make it held.")
        action = Action.LATCH if isinstance(step, Evolve) else Action.ASSOCIATE
        return Row(step_index, action, layer=wiring.get_layer_index(name))

    def _get_context_index(self, label: str) -> int:
        if label not in self.model.context_labels:
            raise make_unknown_name_error("context index", label, self.model.context_labels)
        return self.model.index(label)

    def _append_row(self, row: Row) -> None:
        """Append `row` with the pending inputs and the current short-term plasticity."""
        if len(self.rows) == MAX_CYCLES:
            raise InputError(f"The steps can take more than {MAX_CYCLES:,} cycles. Lower max_cycles, or split the run.")
        if self._pending_shows not in self._stimulus_indices:
            self._stimulus_indices[self._pending_shows] = len(self.stimuli)
            self.stimuli.append(np.asarray(sum(self.model.encode(np.asarray(show.v)) for show in self._pending_shows)))
        stimulus, setting = self._stimulus_indices[self._pending_shows], self.layer_inputs.flush_pending()
        short_term = {} if row.action is Action.WAIT else self._short_term
        inputs = {"clear": self._pending_clear, "stimulus": stimulus, "priming": self._pending_priming}
        self.rows.append(row.replace(setting=setting, **inputs, **short_term))
        self._pending_shows, self._pending_clear, self._pending_priming = (), False, NONE

    def _unroll_repeat(self, step_index: int, repeat: Repeat) -> None:
        for row in self._settle_layers(step_index):
            self._append_row(row)
        for _ in range(2):  # The second expansion includes the rest rows that the previous iteration requires.
            expansions = [self._expand_step(step_index, step) for step in repeat.steps]
        body = [item for items in expansions for item in items]
        row_indices = [index for index, item in enumerate(body) if isinstance(item, Row)]
        max_cycles = self._validate_trial_count(step_index, "max_cycles", repeat.max_cycles)
        if not 0 < len(row_indices) <= np.min(max_cycles):
            raise InputError(
                f"An iteration of the Repeat of step {step_index} takes {len(row_indices)} cycles. "
                f"It must take at least one, and no more than max_cycles ({np.min(max_cycles)})."
            )
        first_row, iteration_counts = len(self.rows), max_cycles // len(row_indices)
        iteration_count = int(np.max(iteration_counts))
        if repeat.until is not None:
            position = max(index for index, step in enumerate(repeat.steps) if isinstance(step, Sample))
            sample_index = sum(map(len, expansions[: position + 1])) - 1
            until = self._validate_trial_count(step_index, "until", repeat.until)
            body[sample_index] = self._add_stop_condition(body[sample_index], until, repeat.rule)
        if repeat.until is not None or np.ndim(max_cycles):
            body[row_indices[-1]] = body[row_indices[-1]].replace(exit=first_row + iteration_count * len(row_indices))
        for item in body * iteration_count:
            self._add_item(step_index, item)
        self.rows[first_row] = self.rows[first_row].replace(restart=True)
        if repeat.collapse is not None:
            self._collapse_leads(first_row, self._validate_trial_count(step_index, "collapse", repeat.collapse, 1))
        for count in np.unique(iteration_counts)[:-1]:
            last_row = first_row + count * len(row_indices) - 1
            self.rows[last_row] = self.rows[last_row].replace(is_at_limit=iteration_counts == count)

    def _collapse_leads(self, first_row: int, collapse: np.ndarray) -> None:
        """Lower each iteration's `lead` by the number of elements of `collapse` that the earlier iterations reach."""
        lead_rows = [index for index in range(first_row, len(self.rows)) if np.any(self.rows[index].lead)]
        for iteration, index in enumerate(lead_rows):
            lead = np.maximum(self.rows[index].lead - (collapse <= iteration).sum(axis=-1), 1)
            self.rows[index] = self.rows[index].replace(lead=lead)

    def _add_stop_condition(self, row: Row, until: Any, rule: str) -> Row:
        """Return a copy of the sample `row` that tests the stopping condition `until`."""
        if not isinstance(until, str | tuple):
            return row.replace(lead=until, ignores_rivals=rule == "count")
        stop = _map_names(until, self.model.index)
        for domain_index, index in np.unique(np.column_stack(np.broadcast_arrays(row.domain, stop)), axis=0):
            label, domain = self.model.labels[index], self.domains[domain_index]
            if not self.model.members(domain)[index]:
                raise InputError(f"The label {label!r} can never end this Repeat: it is not in the domain {domain!r}.")
        return row.replace(stop=stop)

    def _check_order(self) -> None:
        """Reject a program without cycles, and steps that use an index before it has fired or been stored."""
        if not self.rows:
            raise InputError("None of these steps takes a cycle. Add one that does, such as Sample(domain).")
        for row in self.rows:
            if row.is_symbolic or row.priming != NONE:
                raise InputError(f"Step {row.step} follows links, but no index has fired. Put an Activate before it.")
            if row.action.has_winner:
                break
        n_initial, n_fixed = len(self.initial_model.labels), len(self.model.labels) - len(self.recruits)
        if n_initial == len(self.model.labels):
            return
        varies_by_trial = any(np.ndim(value) for row in self.rows for value in (row.domain, row.forced))
        trials = np.arange(self.trials if varies_by_trial else 1)
        stored_at = self.find_storage_rows(trials)
        filled_at = np.array([stored_at[:, mask[n_fixed:]].min(1, initial=len(self.rows)) for mask in self.members])
        filled_at[self.members[:, :n_initial].any(axis=1)] = NONE
        for index, row in enumerate(self.rows):
            if row.rule is Rule.CATEGORIZE:
                if np.all(row.learning_rate):
                    filled_at[row.domain] = NONE
            elif row.action is Action.ACTIVATE and len(self.recruits):
                forced = select_trials(row.forced, trials)
                early = (forced >= n_fixed) & (stored_at[trials, np.maximum(forced - n_fixed, 0)] > index)
                if early.any():
                    name = self.model.labels[forced[early][0]]
                    raise InputError(f"Step {row.step} activates {name!r} before it is stored. Put its Store first.")
            elif np.all(row.domain != NONE) and np.any(filled_at[select_trials(row.domain, trials), trials] > index):
                raise InputError(
                    f"Step {row.step} queries a domain that is still empty. Put a Store or Categorize before it."
                )

    def _register_domain(self, name: str | None) -> int:
        """Return the index of `name` in `domains`, and append it at its first use."""
        if name is not None and name not in self.model.domains:
            raise make_unknown_name_error("domain", name, self.model.domains)
        if name not in self.domains:
            self.domains.append(name)
        return self.domains.index(name)

    def _validate_trial_count(self, step_index: int, name: str, value: Any, dimensions: int = 0) -> Any:
        """Return `value`. If it is given per trial, check its length against the number of trials, or set that."""
        if isinstance(value, tuple) or np.ndim(value) > dimensions:
            self._trials = self._trials or len(value)
            if len(value) != self._trials or not len(value):
                raise InputError(
                    f"Step {step_index} gives {name} for {len(value)} trials, but there are {self._trials or 1}. "
                    "Give one for all trials, or one per trial."
                )
        return value


def _map_names(names: Any, get_index: Callable[[Any], int]) -> Any:
    return np.array([get_index(name) for name in names]) if isinstance(names, tuple) else get_index(names)
