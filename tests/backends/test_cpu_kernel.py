"""The CPU kernel: arithmetic, optimizations and the disk cache."""

import gc
import os
import platform
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import brian2
import numpy as np
import pytest
from brian2 import SpikeMonitor, Synapses, TimedArray, ms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import snn_tb as tb
from snn_tb._utils import cache
from snn_tb.backends.engine.cpu import machine_code, program
from snn_tb.backends.engine.llvm import loops
from snn_tb.backends.engine.llvm.memory import BlockMemory
from tests.support import create_chain_steps, create_evolving_model, create_three_sample_steps
from tests.support.backend_comparison import (
    LANE_COUNTS,
    create_driven_cells,
    create_monitor,
    evaluate_expressions,
    run_network,
    use_target,
)


@pytest.fixture
def kernels(monkeypatch):
    """Collect the kernels that a test runs."""
    loaded, load = [], machine_code.load_kernel
    monkeypatch.setattr(machine_code, "load_kernel", lambda kernel: loaded.append(kernel) or load(kernel))
    return loaded


@pytest.fixture
def uncached(monkeypatch):
    """Bypass both kernel caches, so that a patched code generator cannot affect other tests."""
    monkeypatch.setattr(cache, "get_or_compute", lambda description, make: make())
    monkeypatch.setattr(machine_code, "load_kernel", machine_code.load_kernel.__wrapped__)


def test_float32_functions_are_accurate_to_three_epsilons():
    x = np.random.default_rng(0).uniform(-87, 88, 4000).astype(np.float32)
    positive = np.exp(x)
    exp, log, sin, cos = evaluate_expressions(["exp(x)", "log(y)", "sin(x)", "cos(x)"], "float32", x=x, y=positive)
    tolerance, x = 3 * np.finfo(np.float32).eps, x.astype(float)
    np.testing.assert_allclose(exp, np.exp(x), rtol=tolerance)
    np.testing.assert_allclose(log, np.log(positive.astype(float)), rtol=tolerance)
    np.testing.assert_allclose([sin, cos], [np.sin(x), np.cos(x)], rtol=0, atol=tolerance)


def test_other_float32_functions_are_accurate_to_four_epsilons():
    generator = np.random.default_rng(0)
    x = (generator.choice([-1, 1], 2000) * np.exp(generator.uniform(-20, 4.4, 2000))).astype(np.float32)
    inputs = {
        "x": x,
        "size": np.abs(x),
        "ratio": np.tanh(x),
        "exponent": generator.uniform(-4, 4, 2000).astype(np.float32),
    }
    expressions = [f"{name}(x)" for name in ("expm1", "exprel", "sinh", "cosh", "tanh", "tan", "arctan")]
    expressions += [
        "arcsin(ratio)",
        "arccos(ratio)",
        "log1p(size)",
        "log1p(-size/100)",
        "log10(size)",
        "size**exponent",
    ]
    namespace = vars(np) | {"exprel": special.exprel} | {name: values.astype(float) for name, values in inputs.items()}
    for expression, actual in zip(expressions, evaluate_expressions(expressions, "float32", **inputs), strict=True):
        expected = eval(expression, namespace)
        np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(np.float32).eps, err_msg=expression)


def test_float32_special_values_match_numpy():
    x = np.array([-np.inf, -200, -1, 0, 1, 200, np.inf, np.nan], np.float32)
    functions = ["exp", "log", "tanh", "expm1", "sqrt", "abs", "sign", "floor", "arctan"]
    functions += ["sinh", "cosh", "arcsin", "arccos", "log1p", "log10"]
    expressions = [f"{name}(x)" for name in functions] + ["clip(x, -1, 1)", "2**x", "x**(x - x + 3)", "exp(x)**0.25"]
    with np.errstate(all="ignore"):
        expected = [getattr(np, name)(x) for name in functions] + [
            np.clip(x, -1, 1),
            2**x,
            x ** (x - x + 3),
            np.exp(x / 4),
        ]
    np.testing.assert_allclose(evaluate_expressions(expressions, "float32", x=x), expected, rtol=1e-6)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_bounded_escape_noise_equals_plain_comparison(precision):
    generator = np.random.default_rng(0)
    x = np.r_[generator.uniform(-6, 1, 2000), -np.inf, -200, 88.5, 200, np.inf]
    draw = "noise_uniform(key, 1, 2)"
    expressions = [f"int({draw} < 0.3*exp(x))", f"int(0.3*exp(x) > {draw})"]
    bounded, plain = evaluate_expressions(expressions, precision, "unit-lanes", x=x, key=np.arange(len(x)))
    np.testing.assert_array_equal(bounded, plain)
    assert 100 < plain.sum() < 1000


def test_floor_division_matches_numpy_and_never_traps():
    a, b = np.array([(a, b) for a in (-(2**31), -7, -6, 0, 6, 7) for b in (-3, -1, 0, 1, 3)], np.int32).T
    actual = evaluate_expressions(["a // b", "a % b", "(a + 0.5) % 3", "(a + 0.5) // -3"], "float64", a=a, b=b)
    with np.errstate(all="ignore"):
        expected = [a // b, a % b, (a + 0.5) % 3, (a + 0.5) // -3]
    np.testing.assert_array_equal(np.array(actual)[:, b != 0], np.array(expected)[:, b != 0])


def test_flush_to_zero_is_reset_after_run():
    evaluate_expressions(["x"], "float32", x=[1.0])
    assert np.float32(1e-38) / np.float32(100) > 0


def test_out_of_bounds_index_is_clipped():
    def create_objects(spec):
        source = spec.add_group("source", 3, "value : 1")
        source.value = [10, 20, 30]
        reader = spec.add_group("reader", 1, "linked_value : 1 (linked)\nslot : integer")
        reader.linked_value = brian2.linked_var(source, "value", index="slot")
        spec.fill_per_trial(reader, "slot", lambda trials: np.array([-(10**9), 1, 10**9])[trials])
        return create_monitor(reader, "linked_value")

    assert run_network(create_objects, trials=3)[1]["reader_trace", "linked_value"][:, 0, 0].tolist() == [10, 20, 30]


def make_gated_ensembles(leak, perturbed):
    """Return a factory of cells whose ensembles are driven only during some intervals."""

    def create_objects(spec):
        spec.namespace["gate"] = TimedArray([1, 0, 0, 1, 0, 1], 12 * ms)
        ensembles = spec.add_group("ensembles", 3, "rate = top*gate(t) : Hz (constant over dt)\ntop : Hz\ncount : 1")
        spec.fill_per_trial(ensembles, "top", lambda trials: np.outer(trials + 1, [0, 173, 4111]))
        equations = f"dx/dt = rate - {leak}*x/ms : 1\nrate : Hz (linked)"
        cells = spec.add_group("cells", 12, equations, threshold="x >= 1", reset="x -= 1")
        spec.fill(cells, "x", np.arange(12) / 12.7)
        spec.link_variables(cells, ensembles, "rate")
        spec.add_projection("counting", cells, ensembles, blocks=3, on_pre="count_post += 1")
        if perturbed:
            cells.run_regularly("x += 0.37", dt=7 * ms)
        return SpikeMonitor(cells, name="spikes"), create_monitor(ensembles, "count"), create_monitor(cells, "x")

    return create_objects


@pytest.mark.parametrize(("leak", "perturbed"), [(0, False), (0.05, False), (0, True)])
def test_skipping_idle_ensembles_preserves_results(leak, perturbed, monkeypatch):
    drive_keys, find_drive_keys = [], loops.find_drive_keys
    monkeypatch.setattr(
        loops, "find_drive_keys", lambda *arguments: drive_keys.append(find_drive_keys(*arguments)) or drive_keys[-1]
    )
    (expected_events, expected_traces), *results = (
        run_network(make_gated_ensembles(leak, perturbed), backend, has_user_code=False)
        for backend in ("brian2", *LANE_COUNTS)
    )
    assert ({"ensembles.rate"} in drive_keys) != perturbed
    for events, traces in results:
        assert events == expected_events
        for key, values in traces.items():
            np.testing.assert_allclose(values, expected_traces[key], atol=1e-9)


def create_flagged_cells(spec):
    """Add booleans that are read in the same loop, in the next step, by a monitor and by another unit."""
    flags = "\n".join(f"{name} : boolean" for name in ("brief", "lasting", "shown", "passed"))
    cells = spec.add_group("cells", 4, f"{flags}\nbeside : boolean (linked)\nx : 1")
    cells.beside = brian2.linked_var(cells, "passed", index=np.arange(len(cells)) ^ 1)
    spec.fill_per_trial(cells, "x", lambda trials: 0.31 * trials[:, None] + 0.73 * np.arange(4))
    cells.run_regularly("brief = sin(x) > 0; shown = sin(2*x) > 0; passed = sin(3*x) > 0", when="before_groups")
    cells.run_regularly("x += 0.1 + 0.2*int(brief) + 0.3*int(lasting); lasting = not brief", when="groups")
    cells.run_regularly("x += 0.07*int(beside)", when="end")
    return create_monitor(cells, "x", "shown")


def is_different_from_brian2(create_objects, target="trial-lanes"):
    actual, expected = (run_network(create_objects, backend, has_user_code=False)[1] for backend in (target, "brian2"))
    return any(not np.allclose(actual[key], values, atol=1e-9) for key, values in expected.items())


@pytest.mark.parametrize("target", LANE_COUNTS)
def test_only_loop_local_booleans_are_transient(target, kernels):
    assert not is_different_from_brian2(create_flagged_cells, target)
    assert [slot.key for slot in kernels[0].slots if slot.transient] == ["cells.brief"]


@pytest.mark.parametrize(
    ("owner", "guard", "replacement", "create_objects"),
    [
        (loops, "find_loop_local_keys", lambda loop_tasks: {"cells.passed"}, create_flagged_cells),
        (loops, "_find_data_hazards", lambda first, second: set(), create_flagged_cells),
        (
            BlockMemory,
            "detect_changes",
            lambda self, code: code() or self.xp.asarray(False),
            make_gated_ensembles(0.05, False),
        ),
    ],
)
def test_disabling_optimization_guard_changes_results(owner, guard, replacement, create_objects, uncached, monkeypatch):
    monkeypatch.setattr(owner, guard, replacement)
    assert is_different_from_brian2(create_objects)


PROJECTIONS = st.tuples(
    st.sampled_from(["aa", "ab", "ba"]),
    st.sampled_from([slice(None), slice(1, None)]),
    st.sampled_from(["i == j", "i == j // 2", "j == i // 2", "i >= 0"]),
    st.sampled_from(["0*ms", "1*ms", "0.5*j*ms"]),
    st.sampled_from(["pre", "post"]),
    st.sampled_from(["start", "before_thresholds", "synapses", "end"]),
)


@pytest.mark.slow
@settings(max_examples=6)
@given(st.lists(PROJECTIONS, min_size=1, max_size=3), st.sampled_from([1, 2, 4]), st.sampled_from([0.5, 1.5]))
def test_random_schedules_match_brian2(projections, size, period_ms):
    def create_objects(spec):
        groups = {"a": create_driven_cells(spec, 4, "a"), "b": create_driven_cells(spec, size, "b")}
        groups["a"].run_regularly("g = 0.9*g + v", dt=period_ms * ms, when="after_synapses")
        for number, ((source, target), part, wiring, delay, side, slot) in enumerate(projections):
            model = "w : 1" + "\nextra_post = 0.01*g_pre*w : 1 (summed)" * (number == 0)
            code = {f"on_{side}": "w += 0.1*v_pre; g_post += w"}
            synapses = Synapses(groups[source][part if source == "a" else slice(None)], groups[target], model, **code)
            synapses.connect(wiring)
            getattr(synapses, side).when = slot
            if len(synapses):
                getattr(synapses, side).delay = delay
            spec.add(synapses)
        return [create_monitor(group, "v", "g") for group in groups.values()]

    expected, *targets = (
        run_network(create_objects, name, trials=1, segments=1)[1] for name in ("brian2", *LANE_COUNTS, "cuda")
    )
    for actual, (key, values) in product(targets, expected.items()):
        np.testing.assert_allclose(actual[key], values, atol=1e-9)


def test_event_log_overflow_loses_no_events(monkeypatch):
    def create_objects(spec):
        return [SpikeMonitor(create_driven_cells(spec, name=name), name=f"{name}_spikes") for name in "ab"]

    expected = run_network(create_objects, trials=70)[0]
    monkeypatch.setattr(program, "LOG_CAPACITY", 50)
    assert run_network(create_objects, trials=70)[0] == expected
    assert len(expected["a_spikes"]) > 5000


def test_loaded_kernel_survives_garbage_collection(monkeypatch):
    def create_objects(spec):
        return SpikeMonitor(create_driven_cells(spec), name="spikes")

    expected, load = run_network(create_objects, trials=17), machine_code.load_kernel.__wrapped__

    def load_and_drop_others(kernel):
        function = [load(kernel) for _ in range(3)][1]
        gc.collect()
        return function

    monkeypatch.setattr(machine_code, "load_kernel", load_and_drop_others)
    assert run_network(create_objects, trials=17) == expected


def simulate_evolution():
    return tb.simulate(
        create_evolving_model(0)[0], [tb.Attend(), *create_chain_steps()], 21, record="hidden", workers=2
    )


def assert_same_run(first, second):
    assert first.spikes().equals(second.spikes())
    assert first.spikes("hidden").equals(second.spikes("hidden"))
    np.testing.assert_array_equal(first.final_q, second.final_q)


@pytest.mark.slow
def test_results_are_bitwise_independent_of_lane_count(kernels, monkeypatch):
    expected = simulate_evolution()
    monkeypatch.setattr(program, "MAX_BLOCK_BYTES", 1)
    assert_same_run(simulate_evolution(), expected)
    assert [kernel.lanes for kernel in kernels] == [16, 1]


@pytest.mark.slow
def test_results_are_bitwise_independent_of_loop_fusion(uncached, monkeypatch):
    expected = simulate_evolution()
    monkeypatch.setattr(loops, "_can_fuse", lambda loop, task: False)
    assert_same_run(simulate_evolution(), expected)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
def test_results_are_bitwise_independent_of_avx_512(monkeypatch):
    expected, (triple, _, features) = simulate_evolution(), cache.get_processor_description()
    reduced_features = ",".join(
        feature for feature in features.split(",") if "avx512" not in feature and "avx10" not in feature
    )
    monkeypatch.setattr(cache, "get_processor_description", lambda: (triple, "x86-64", reduced_features))
    monkeypatch.setattr(machine_code, "load_kernel", machine_code.load_kernel.__wrapped__)
    assert_same_run(simulate_evolution(), expected)


MASKED_STORE = r"vp?maskmov\w+\s+%"


@pytest.mark.slow
@pytest.mark.parametrize("target", LANE_COUNTS)
@pytest.mark.parametrize(
    ("machine", "processor", "header", "present", "absent"),
    [
        ("arm64", ("arm64-apple-darwin", "apple-m1", ""), "cffaedfe0c000001", "fmla.4s", "ldmxcsr"),  # Mach-O, ARM
        ("x86_64", ("x86_64-unknown-linux-gnu", "znver3", ""), "7f454c46", "vblendvps", MASKED_STORE),  # ELF
        ("x86_64", ("x86_64-unknown-linux-gnu", "znver5", ""), "7f454c46", "zmm", MASKED_STORE),
    ],
)
def test_cross_compilation_emits_target_vector_instructions(
    machine, processor, header, present, absent, target, loop, kernels, monkeypatch
):
    with use_target(target):
        tb.simulate(loop[0], create_three_sample_steps(loop[1]))
    llvm = machine_code.llvm
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(cache, "get_processor_description", lambda: processor)
    assert machine_code.compile_kernel(kernels[0]).hex().startswith(header)
    monkeypatch.setattr(llvm.TargetMachine, "emit_object", llvm.TargetMachine.emit_assembly)
    assembly = machine_code.compile_kernel(kernels[0])
    assert present in assembly
    assert not re.search(absent, assembly)


SAMPLING_SCRIPT = """
import sys, snn_tb as tb
from snn_tb.backends.engine.cpu import machine_code
compiled, compile_kernel, number = [], machine_code.compile_kernel, int(sys.argv[1])
machine_code.compile_kernel = lambda kernel: compiled.append(kernel) or compile_kernel(kernel)
model = tb.Model({"a": [number], "b": [0.5]}, {"all": ["a", "b"]})
circuit = tb.Circuit(representation_cells=8, inhibition=1.8 + number / 100, refractory_ms=4 + number)
if number > 1:
    earlier = tb.build_network(model, [tb.Sample("all")])  # Brian2 numbers automatic names by the objects that exist
run = tb.simulate(model, [tb.Show([number]), tb.Sample("all", number)], 50 * number, number, circuit=circuit)
print(len(compiled), run.spikes()["time_s"].sum())
"""


@pytest.mark.slow
def test_processes_share_disk_cache_across_parameter_values(tmp_path):
    def start_process(number):
        environment = os.environ | {cache.DIRECTORY_VARIABLE: str(tmp_path)}
        return subprocess.Popen(
            [sys.executable, "-c", SAMPLING_SCRIPT, number], env=environment, stdout=subprocess.PIPE
        )

    cold = [process.communicate()[0].split() for process in [start_process("1"), start_process("1")]]
    warm = start_process("2").communicate()[0].split()
    assert cold[0][1] == cold[1][1] != warm[1]
    assert b"1" in (cold[0][0], cold[1][0])
    assert warm[0] == b"0"
    assert len(list(tmp_path.iterdir())) == 1


@given(content=st.binary(min_size=1), truncated_size=st.integers(0, 32), noise=st.binary(max_size=3))
def test_corrupted_cache_entry_is_recomputed(tmp_path_factory, content, truncated_size, noise):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path_factory.mktemp("cache")))
        cache.get_or_compute("kernel", lambda: content + b"tail")
        assert cache.get_or_compute("kernel", lambda: b"again") == content + b"tail"
        (file,) = cache.get_cache_directory().iterdir()
        file.write_bytes(file.read_bytes()[:truncated_size] + noise)
        assert cache.get_or_compute("kernel", lambda: b"again") == b"again"
        assert cache.get_or_compute("kernel", lambda: b"a third time") == b"again"


def test_unwritable_cache_returns_computed_value(monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(Path(__file__) / "cache"))
    assert cache.get_or_compute("kernel", lambda: b"code") == b"code"


def test_cache_eviction_preserves_unrelated_files(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path))
    monkeypatch.setattr(cache, "MAX_ENTRIES", 4)
    (tmp_path / "unrelated.txt").write_text("the user's")
    for number in range(20):
        cache.get_or_compute(str(number), lambda: b"code")
    assert (tmp_path / "unrelated.txt").exists()
    assert 2 < len(list(tmp_path.iterdir())) <= 5
