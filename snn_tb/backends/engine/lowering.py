"""Lowering of Brian2's schedule to a `Plan`. Brian2 does the parsing, unit checks and numerical integration."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import brian2
import numpy as np
from brian2.codegen.translation import STANDARD_IDENTIFIERS, get_identifiers_recursively, make_statements
from brian2.core.network import _check_multiple_summed_updaters
from brian2.core.variables import AuxiliaryVariable, Subexpression
from brian2.equations.unitcheck import check_units_statements
from brian2.groups.group import CodeRunner
from brian2.groups.neurongroup import Resetter, Thresholder
from brian2.parsing.statements import parse_statement
from brian2.synapses.synapses import SummedVariableUpdater, SynapticPathway

from snn_tb.backends.engine import plan
from snn_tb.backends.engine.binding import Binder, InitialState, make_compile_error
from snn_tb.backends.engine.dependencies import check_order, find_accesses, get_views
from snn_tb.backends.engine.expressions import parse_expression
from snn_tb.backends.engine.plan import RANDOM_BUILTINS, Code, Operation, Parameter, Plan, Statement, View
from snn_tb.backends.job import Precision
from snn_tb.backends.monitors import list_recorded_variables
from snn_tb.backends.network_spec import NetworkSpec

CONTAINER_TYPES = (brian2.NeuronGroup, brian2.Synapses, brian2.PoissonGroup, brian2.Subgroup)
"""Objects that execute no code themselves, apart from the code runners that they contain."""


def lower_network(spec: NetworkSpec, precision: Precision) -> tuple[Plan, InitialState]:
    """Return the plan of a network and its initial state.

    Raises
    ------
    BackendError
        If the network contains an object or statement that the engine does not support.
    """
    members = [member for member in spec.network.sorted_objects if member.active]
    spec.network.check_dependencies()
    _check_multiple_summed_updaters(members)
    lowering = _Lowering(InitialState(spec, precision))
    for member in members:
        if type(member) is brian2.SpatialNeuron or not isinstance(member, CONTAINER_TYPES):
            lowering.add_runner(member)
        else:
            member.before_run({})
    return Plan(tuple(lowering.operations), spec.segment_steps, precision), lowering.state


def _add_enqueue(operation: Operation) -> list[Operation]:
    """Pair a delayed pathway with its `Enqueue`.

    A uniform delay reads the oldest row before it is overwritten. Heterogeneous delays may be 0, so they read after.
    """
    if not (isinstance(operation, plan.Pathway) and operation.queue):
        return [operation]
    events, queue = operation.events.key, operation.queue
    enqueue = plan.Enqueue(name=queue, period=1, events=events, queue=queue, reads=(events, queue), writes=(queue,))
    return [enqueue, operation] if operation.delays else [operation, enqueue]


class _Lowering:
    def __init__(self, state: InitialState) -> None:
        self.state = state
        self.operations: list[Operation] = []
        self.random_block_count = 0

    def add_runner(self, runner: Any) -> None:
        if operation := self._lower_runner(runner):
            self.operations += _add_enqueue(operation)

    def _lower_runner(self, runner: Any) -> Operation | None:
        common = {"name": runner.name, "period": self.state.get_period(runner.clock)}
        if isinstance(runner, Thresholder | SynapticPathway | brian2.SpikeGeneratorGroup) and common["period"] > 1:
            raise make_compile_error(f"the events of {runner.name!r}, whose clock is slower than the network's")
        match runner:
            case brian2.SpikeGeneratorGroup():
                return self._lower_generator(runner, common)
            case brian2.EventMonitor():
                return self._lower_event_monitor(runner, common)
            case brian2.PopulationRateMonitor():
                return self._lower_rate_monitor(runner, common)
            case brian2.StateMonitor():
                return self._lower_state_monitor(runner, common)
            case Thresholder():
                return self._lower_threshold(runner, common)
            case SynapticPathway():
                return self._lower_pathway(runner, common)
            case SummedVariableUpdater():
                return self._lower_sum(runner, common)
            case CodeRunner(template="stateupdate" | "reset"):
                return self._lower_update(runner, common)
        raise make_compile_error(f"{runner.name!r}, a {type(runner).__name__}")

    def _lower_code(self, binder: Binder) -> Code:
        runner = binder.runner
        runner.update_abstract_code(run_namespace={})
        if isinstance(runner, brian2.PoissonInput):
            runner.abstract_code = _expand_binomial_draw(runner)
        names = _find_free_names(runner.abstract_code, binder.variables)
        variables = binder.group.resolve_all(names, {}, set(), getattr(runner, "variables", None))
        if runner.check_units:
            check_units_statements(runner.abstract_code, variables)
        scalar, vector = make_statements(runner.abstract_code, variables, np.float64, optimise=False)
        statements = tuple(Statement(s.var, s.op, str(s.expr), bool(s.scalar)) for s in scalar + vector)
        bindings = tuple(
            (name, binder.bind_name(name, variable))
            for name, variable in sorted(variables.items())
            if not isinstance(variable, Subexpression | AuxiliaryVariable)
        )
        is_random = any(binding in RANDOM_BUILTINS for _, binding in bindings)
        self.random_block_count += is_random
        salt = self.random_block_count if is_random else 0
        code = Code(binder.grid, statements, bindings, salt, self._find_min_types(statements, bindings))
        return replace(code, ordered=check_order(code, runner.name, isinstance(runner, SynapticPathway)))

    def _find_min_types(self, statements: tuple[Statement, ...], bindings: Any) -> tuple[str, str]:
        """Return the widest real and integer types among a block's arrays and integer constants."""
        dtypes = {self.state.arrays[view.key].dtype.name for _, view in bindings if isinstance(view, View)}
        nodes = (node for statement in statements for node in ast.walk(parse_expression(statement.expression)))
        constants: list[Any] = [node.value for node in nodes if isinstance(node, ast.Constant)]
        constants += [self.state.parameters[binding.key] for _, binding in bindings if isinstance(binding, Parameter)]
        if any(np.asarray(value).dtype.kind == "i" and abs(value) >= 2**31 for value in constants):
            dtypes.add("int64")
        return "float64" if "float64" in dtypes else "float32", "int64" if "int64" in dtypes else "int32"

    def _lower_update(self, runner: CodeRunner, common: dict[str, Any]) -> Operation | None:
        binder = Binder(self.state, runner)
        code = self._lower_code(binder)
        if not code.statements or 0 in code.grid:
            return None
        if not isinstance(runner, Resetter):
            return plan.Update(code=code, **common, **find_accesses(code, masked=common["period"] > 1))
        events = binder.create_view(self.state.add_event_mask(runner.group, runner.event), "_idx")
        return plan.Update(code=code, events=events, **common, **find_accesses(code, True, reads=[events.key]))

    def _lower_threshold(self, runner: Thresholder, common: dict[str, Any]) -> Operation:
        code = self._lower_code(Binder(self.state, runner))
        events = self.state.add_event_mask(runner.group, runner.event)
        refractory = None
        if runner.template_kwds["_uses_refractory"]:
            variables = runner.group.variables
            refractory = self.state.add_array(variables["not_refractory"]), self.state.add_array(variables["lastspike"])
        accesses = find_accesses(code, False, reads=refractory or (), writes=[events, *(refractory or ())])
        return plan.Threshold(code=code, events=events, refractory=refractory, **common, **accesses)

    def _lower_pathway(self, runner: SynapticPathway, common: dict[str, Any]) -> Operation | None:
        binder = Binder(self.state, runner)
        if 0 in binder.grid:
            return None
        code = self._lower_code(binder)
        source, side = self.state.add_event_mask(runner.source, runner.event), f"_{runner.prepost}synaptic_idx"
        steps = (runner.variables["delay"].get_value() / self.state.dt + 0.5).astype("int32")
        events, queue, delays = binder.create_view(source, side), None, None
        if steps.any():
            queue, delays_differ = f"{runner.name}.queue", bool(np.ptp(steps))
            self.state.arrays[queue] = np.zeros((steps.max() + delays_differ, len(self.state.arrays[source])), bool)
            if delays_differ:
                self.state.arrays[f"{runner.name}.delay"] = steps
                delays = View(f"{runner.name}.delay", binder.grid)
                events = View(source, index=View(self.state.add_array(binder.variables[side]), binder.grid))
        table = None
        if events.index:
            sources, row_count = binder.variables[side].get_value(), int(steps.max()) + 1 if delays else 1
            rows = (row_count - 1 - steps if delays else np.zeros(1)).astype(np.int64) * len(self.state.arrays[source])
            table = self._add_synapse_table(runner.name, rows + sources, row_count * len(self.state.arrays[source]))
        weighted = any(view.key.startswith(f"{runner.group.name}.") for view in get_views(code).values())
        fields = common | find_accesses(code, True, reads=[queue or source])
        return plan.Pathway(
            code=code, events=events, queue=queue, delays=delays, table=table, weighted=weighted, **fields
        )

    def _add_synapse_table(self, name: str, rows: np.ndarray, row_count: int) -> plan.SynapseTable:
        """Add the table in which synapse n is in row `rows[n]`."""
        table = plan.SynapseTable(f"{name}.offsets", f"{name}.synapses" if (np.diff(rows) < 0).any() else None)
        self.state.arrays[table.offsets] = _compute_row_offsets(rows, row_count)
        if table.synapses:
            self.state.arrays[table.synapses] = np.argsort(rows, kind="stable").astype(np.int32)
        return table

    def _lower_sum(self, runner: SummedVariableUpdater, common: dict[str, Any]) -> Operation:
        binder = Binder(self.state, runner)
        code = self._lower_code(binder)
        key = self.state.add_array(runner.target_var)
        code, size = self._redirect_reads_to_copy(code, key, common), len(self.state.arrays[key])
        start, stop = getattr(runner.target, "start", 0), getattr(runner.target, "stop", size)
        target = binder.create_view(key, binder.indices[runner.target_varname])
        is_partial = stop - start < size or common["period"] > 1
        accesses = find_accesses(code, False, reads=[key] if is_partial else [], writes=[key])
        return plan.Sum(code=code, target=target, start=start, stop=stop, **common, **accesses)

    def _redirect_reads_to_copy(self, code: Code, key: str, common: dict[str, Any]) -> Code:
        """Make a sum that reads its own target, as in a recurrent rate network, read a copy of the old values."""
        copy, grid = f"{key}._before", self.state.arrays[key].shape
        redirected = {name: replace(view, key=copy) for name, view in get_views(code).items() if view.key == key}
        if redirected:
            self.state.arrays[copy] = self.state.arrays[key]
            views = ("before", View(copy, grid)), ("now", View(key, grid))
            copy_code = Code(grid, (Statement("before", "=", "now", False),), views)
            accesses = find_accesses(copy_code, masked=common["period"] > 1)
            self.operations.append(plan.Update(code=copy_code, **common, **accesses))
        return replace(code, bindings=tuple((dict(code.bindings) | redirected).items()))

    def _lower_generator(self, group: brian2.SpikeGeneratorGroup, common: dict[str, Any]) -> Operation:
        group.before_run({})
        spec = self.state.spec
        length = group.variables["_period_bins"].get_value().item() or spec.segments * spec.segment_steps
        steps, units = (group.variables[name].get_value() for name in ("_timebins", "neuron_index"))
        steps, units = steps[steps < length], units[steps < length]  # Brian2 has sorted them by time.
        padding = (1 << len(units).bit_length()) - len(units)  # Similar numbers of spikes share one kernel.
        offsets = self.state.add_parameter(f"{group.name}.offsets", _compute_row_offsets(steps, length))
        units = self.state.add_parameter(f"{group.name}.units", np.pad(units, (0, padding)))
        events = self.state.add_event_mask(group, "spike")
        return plan.Playback(offsets=offsets, units=units, events=events, writes=(events,), **common)

    def _lower_event_monitor(self, monitor: brian2.EventMonitor, common: dict[str, Any]) -> Operation:
        source = monitor.source
        events = self.state.add_event_mask(source, monitor.event)
        if variables := list_recorded_variables(monitor):
            sampler = brian2.StateMonitor(source, variables, True, clock=monitor.clock, name=f"{monitor.name}_sampler")
            sampler._network = self.state.spec.network.id  # Otherwise Brian2 warns that it has never run.
            code, flags = self._lower_code(Binder(self.state, sampler)), plan.EVENT_FLAGS
            code = replace(
                code,
                statements=(*code.statements, Statement(f"_to_record_{flags}", ":=", flags, False)),
                bindings=(*code.bindings, (flags, self._create_source_view(monitor, events))),
            )
            dtypes = {name: self.state.get_dtype(monitor.variables[name]) for name in variables}
            self.operations.append(self._create_state_log(code, dtypes | {flags: np.dtype(bool)}, common))
        return plan.EventLog(events=events, start=source.start, stop=source.stop, reads=(events,), **common)

    def _lower_rate_monitor(self, monitor: brian2.PopulationRateMonitor, common: dict[str, Any]) -> Operation:
        """Count the spikes of each step in an array of one element, and record that count as a rate."""
        key, size = f"{monitor.name}.spike_count", len(monitor.source)
        self.state.arrays[key] = np.zeros(1, np.int32)
        events = self._create_source_view(monitor, self.state.add_event_mask(monitor.source, "spike"))

        def create_code(point_count: int, statement: Statement) -> Code:
            bindings = ("count", View(key, (1,), unique=point_count == 1)), ("dt", plan.ClockValue("dt", 1))
            return Code((point_count,), (statement,), bindings, min_types=("float64", "int32"))

        clear = create_code(1, Statement("count", "=", "0", False))
        count = create_code(size, Statement("count", "+=", "1", False))
        self.operations += [
            plan.Update(code=clear, **common, **find_accesses(clear, False)),
            plan.Update(code=count, events=events, **common, **find_accesses(count, True, reads=[events.key])),
        ]
        code = create_code(1, Statement("_to_record_rate", ":=", f"count/dt/{size}", False))
        return self._create_state_log(code, {"rate": self.state.get_dtype(monitor.variables["rate"])}, common)

    def _create_source_view(self, monitor: Any, events: str) -> View:
        """Create the view of `events` for the units of the group or subgroup that `monitor` observes."""
        source, key = monitor.source, f"{monitor.name}.units"
        if len(source) == len(self.state.arrays[events]):
            return View(events, (len(source),))
        self.state.arrays[key] = np.arange(source.start, source.stop, dtype=np.int32)
        return View(events, index=View(key, (len(source),)), in_bounds=True)

    def _lower_state_monitor(self, monitor: brian2.StateMonitor, common: dict[str, Any]) -> Operation:
        dtypes = {name: self.state.get_dtype(monitor.variables[name]) for name in monitor.record_variables}
        return self._create_state_log(self._lower_code(Binder(self.state, monitor)), dtypes, common)

    def _create_state_log(self, code: Code, dtypes: dict[str, np.dtype], common: dict[str, Any]) -> Operation:
        """Add a buffer for one segment of each variable in `dtypes`, and return the operation that fills them."""
        shape = -(-self.state.spec.segment_steps // common["period"]), *code.grid
        buffers = {variable: f"{common['name']}.samples.{variable}" for variable in dtypes}
        self.state.arrays |= {key: np.zeros(shape, dtypes[variable]) for variable, key in buffers.items()}
        accesses = find_accesses(code, False, reads=buffers.values(), writes=buffers.values())
        return plan.StateLog(code=code, variables=tuple(buffers.items()), **common, **accesses)


def _compute_row_offsets(rows: np.ndarray, row_count: int) -> np.ndarray:
    """Return the index at which each row begins once `rows` is sorted, followed by the number of entries."""
    return np.r_[0, np.bincount(rows, minlength=row_count).cumsum()].astype(np.int32)


def _expand_binomial_draw(poisson_input: brian2.PoissonInput) -> str:
    """Return the code of a `PoissonInput` with its binomial draw in terms of `rand()` or, as in Brian2, `randn()`."""
    from scipy.stats import binom

    count, probability = int(poisson_input.N), float(poisson_input.rate * poisson_input.clock.dt)
    distribution = binom(count, probability)
    if min(probability, 1 - probability) * count > 5:
        draw, value = "randn()", f"{distribution.mean()} + {distribution.std()}*_draw"
    else:
        outcomes = np.arange(distribution.ppf(1e-10), distribution.isf(1e-10) + 1)
        draw = "rand()"
        value = " + ".join([str(outcomes[0]), *(f"int(_draw < {tail})" for tail in distribution.sf(outcomes))])
    (function_name,) = poisson_input.variables
    return f"_draw = {draw}\n" + poisson_input.abstract_code.replace(f"{function_name}()", f"({value})")


def _find_free_names(code: str, variables: Mapping[str, Any]) -> list[str]:
    """Return the identifiers of `code` and of its subexpressions, except for its temporaries.

    The result is that of Brian2's `analyse_identifiers`, which takes a fifth of the time to build a network.
    """
    lines = [line for line in re.split(r"[;\n]", re.sub(r"#.*", "", code)) if line.strip()]
    temporaries = {parse_statement(line.strip())[0] for line in lines} - variables.keys()
    return sorted(get_identifiers_recursively(lines, variables) - temporaries - STANDARD_IDENTIFIERS)
