"""Agreement between backends, and reproducibility across seeds, trial counts and worker counts."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import brian2
import jax
import numpy as np
import pytest
from brian2 import Hz, ms
from brian2.utils.logger import UNHANDLED_ERROR_MESSAGE

import snn_tb as tb
from snn_tb.backends import noise
from snn_tb.backends.engine.cpu import machine_code
from snn_tb.backends.engine.xla import program as xla
from snn_tb.backends.noise_functions import NOISE_FUNCTIONS
from snn_tb.network.circuits import list_circuit_files
from tests.support import (
    compute_excess_tv,
    create_chain_steps,
    create_evolving_model,
    create_logit_model,
    create_random_model,
    create_three_sample_steps,
    needs_compiler,
)
from tests.support.backend_comparison import (
    assert_same_spikes,
)
from tests.support.gpu_programs import HAS_GPU

COMPILER_MARKS = [pytest.mark.compiler, needs_compiler]

CLOCKED_CIRCUITS = [name for name in list_circuit_files() if isinstance(tb.load_circuit(name), tb.Circuit)]


def create_mixed_steps(q):
    return [
        tb.Show(np.outer([1, -1, 0.5], q)),
        tb.Repeat([tb.Sample("c", [1, 2, 4], 0.5, 0.2)], 2, 4),
        tb.Activate("b1"),
        tb.Sample("a"),
    ]


@pytest.mark.parametrize(
    "circuit",
    [pytest.param(name, marks=() if name == "rate" else pytest.mark.slow) for name in CLOCKED_CIRCUITS],
)
def test_engine_spikes_match_brian2(loop, circuit):
    """The cortical circuit has this test in its own package, on a smaller model."""
    model, q = loop
    layers = ["interneurons"] + ["representation"] * (circuit != "rate")
    assert_same_spikes(model, create_mixed_steps(q), "brian2", circuit, layers)


@pytest.mark.compiler
@needs_compiler
def test_engine_spikes_match_cpp_standalone(loop, monkeypatch):
    model, q = loop
    monkeypatch.setattr("snn_tb.network.simulation.FOLDED_UNITS", 1000)  # two trials a process, and one of padding
    circuit = tb.Circuit(representation="poisson", representation_cells=8, dt_ms=0.25)
    assert_same_spikes(
        model, create_mixed_steps(q), "brian2-cpp", circuit, ["interneurons", "representation"], workers=1
    )
    assert brian2.get_device() is brian2.all_devices["runtime"]


def add_followers(network):
    followers = brian2.NeuronGroup(
        7, "dv/dt = -v/(10*ms) : 1", threshold="v > 1", reset="v = 0", method="exact", name="followers"
    )
    synapses = brian2.Synapses(network["index"], followers, "w : 1", on_pre="v += w")
    synapses.connect(p=0.4)
    synapses.w, synapses.delay = "0.2 + 0.3*rand()", "(i % 4)*ms"
    feedback = brian2.Synapses(followers, network["representation_ensembles"], on_pre="q_post += 0.01")
    feedback.connect(j="2*i")
    network.add(followers, synapses, feedback)


@pytest.mark.slow
def test_extend_with_irregular_connectivity_matches_brian2(loop):
    model, q = loop
    assert_same_spikes(
        model, create_three_sample_steps(q), "brian2", "regular", ["followers"], extend=add_followers, trials=2
    )


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "brian2"])
def test_monitor_without_units_returns_empty_trace(backend):
    def add_monitor(network):
        network.add(brian2.StateMonitor(network["index_ensembles"], "v", record=False))

    run = tb.simulate(create_logit_model([0]), [tb.Sample("index")], 2, backend=backend, extend=add_monitor)
    assert run.trace("v").shape == (2, 300, 0)


@pytest.mark.slow
def test_extend_can_modify_existing_synapses(loop):
    model, q = loop

    def zero_weights(network):
        network["top_down"].a = 0

    np.testing.assert_allclose(
        tb.simulate(model, create_three_sample_steps(q), extend=zero_weights).final_q[0], q, atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "brian2", pytest.param("brian2-cpp", marks=COMPILER_MARKS)])
def test_added_poisson_input_is_poisson_and_differs_between_trials(backend, monkeypatch):
    # -O0 compiles much faster. test_engine_spikes_match_cpp_standalone covers the optimized build.
    flags = "codegen.cpp.extra_compile_args_gcc"
    monkeypatch.setitem(brian2.prefs, flags, [*brian2.prefs[flags], "-O0"])

    def add_input(network):
        source = brian2.PoissonGroup(400, 80 * Hz, name="source")
        network.add(source, brian2.SpikeMonitor(source))

    run = tb.simulate(create_logit_model([0]), [tb.Sample("index")], 4, backend=backend, extend=add_input)
    counts = run.spikes("source").groupby(["trial", "neuron"]).size().unstack(fill_value=0).to_numpy()
    assert counts.mean() == pytest.approx(12, abs=4 * np.sqrt(12 / 1600))
    assert counts.var() == pytest.approx(12 * 0.96, rel=4 * np.sqrt(2 / 1600))
    assert abs(np.corrcoef(counts)[np.triu_indices(4, 1)]).max() < 4 / np.sqrt(400)


@pytest.mark.parametrize("target", ["numpy", pytest.param("cython", marks=COMPILER_MARKS)])
def test_noise_is_identical_on_brian2_runtime_targets(target, monkeypatch):
    monkeypatch.setitem(brian2.prefs, "codegen.target", target)
    group = brian2.NeuronGroup(5, "x : 1", namespace=NOISE_FUNCTIONS)
    group.run_regularly("x = noise_uniform(noise_stream(-7, 9, 3), 9, i - 2)")
    brian2.Network(group).run(0.1 * ms, namespace={})
    first, second = np.array([-7]), np.array([9])
    np.testing.assert_array_equal(
        group.x[:], noise.draw_uniform(noise.compute_stream(first, second, np.array([3])), second, np.arange(5) - 2)
    )


@pytest.mark.slow
def test_build_network_runs_in_plain_brian2(loop, numpy_target):
    model, q = loop
    network = tb.build_network(model, create_three_sample_steps(q), seed=5, trial=2)
    network.run(network.duration)
    spikes = (
        tb.simulate(model, create_three_sample_steps(q), 3, seed=5, precision="float64").spikes().query("trial == 2")
    )
    np.testing.assert_array_equal(network["index_spikes"].i[:], spikes["neuron"])
    np.testing.assert_allclose(network["index_spikes"].t_[:], spikes["time_s"])


def test_object_count_is_independent_of_model_size(numpy_target):
    sizes = []
    for label_count in 2, 200:
        model, q = create_random_model(label_count, 1, (label_count, 2, 2), 0)
        sizes.append(
            len(tb.build_network(model, create_three_sample_steps(q) * (label_count // 20 + 1)).sorted_objects)
        )
    assert sizes[0] == sizes[1]


def test_seed_determines_spikes_and_trials_differ(loop):
    model, q = loop
    first, repeated, other = (
        tb.simulate(model, create_three_sample_steps(q), 50, seed=seed).spikes() for seed in (1, np.int64(1), 2)
    )
    assert first.equals(repeated)
    trains = [tuple(spikes["time_s"]) for run in (first, other) for _, spikes in run.groupby("trial")]
    assert len(set(trains)) == 100


@pytest.mark.parametrize("backend", ["cpu", "exact"])
def test_trial_is_independent_of_trial_and_worker_counts(loop, backend):
    model, q = loop
    small_run = tb.simulate(model, create_three_sample_steps(q), 3, backend=backend, workers=1)
    large_run = tb.simulate(model, create_three_sample_steps(q), 700, backend=backend, workers=3)
    assert small_run.samples.equals(large_run.samples.head(9))
    np.testing.assert_allclose(small_run.final_q, large_run.final_q[:3], rtol=0, atol=0 if backend == "cpu" else 1e-12)
    if backend == "cpu":
        assert large_run.spikes().equals(tb.simulate(model, create_three_sample_steps(q), 700, workers=1).spikes())


@pytest.mark.slow
def test_recording_does_not_affect_spikes(loop):
    model, q = loop
    unrecorded = tb.simulate(model, create_three_sample_steps(q), 700)
    recorded = tb.simulate(
        model,
        create_three_sample_steps(q),
        700,
        record=["representation", "v"],
        record_trials=[699, 2],
        record_every_ms=7,
    )
    assert unrecorded.spikes().equals(recorded.spikes())
    assert set(recorded.spikes("representation")["trial"]) == {2, 699}
    assert recorded.trace("v").shape == (2, 65, 9)


@pytest.mark.slow
def test_no_state_leaks_between_trials(loop):
    model, q = loop
    inputs = np.random.default_rng(0).normal(0, 3, (700, len(q)))
    changed = np.where(np.arange(700)[:, None] % 2, inputs[::-1], inputs)
    first, second = (tb.simulate(model, create_three_sample_steps(rows)).spikes() for rows in (inputs, changed))
    even = [spikes[spikes["trial"] % 2 == 0].reset_index(drop=True) for spikes in (first, second)]
    assert even[0].equals(even[1])
    assert not first.equals(second)


@pytest.mark.slow
def test_shuffled_inputs_match_exact_distribution(loop):
    model, q = loop
    inputs = np.random.default_rng(0).permutation(np.repeat([q, -q, 3 * q], 1500, axis=0))
    assert compute_excess_tv(tb.simulate(model, create_three_sample_steps(inputs))) < 0.005


@pytest.mark.slow
def test_new_parameter_values_do_not_recompile(loop):
    model, q = loop
    tb.simulate(model, create_three_sample_steps(q), 9, circuit=tb.Circuit(representation_cells=8), workers=2)
    before = machine_code.load_kernel.cache_info().misses
    other, _ = create_random_model(16, 2, (4, 3, 2), seed=9)
    tb.simulate(
        other,
        create_three_sample_steps(-q, temperature=3, alpha=0),
        900,
        7,
        circuit=tb.Circuit(representation_cells=8, inhibition=1.9),
        workers=2,
    )
    assert machine_code.load_kernel.cache_info().misses == before


def test_failed_run_restores_brian2_global_state(loop):
    model, q = loop

    def get_global_state():
        return (
            brian2.get_device(),
            brian2.defaultclock.dt,
            brian2.prefs["core.default_float_dtype"],
            np.random.get_state()[1].tolist(),
        )

    def raise_error(network):
        raise KeyError("from the user's code")

    before, first = get_global_state(), tb.simulate(model, create_three_sample_steps(q), 5)
    for backend in "cpu", "brian2":
        with pytest.raises(KeyError):
            tb.simulate(model, create_three_sample_steps(q), backend=backend, extend=raise_error)
    assert tb.simulate(model, create_three_sample_steps(q), 5).spikes().equals(first.spikes())
    assert get_global_state() == before


@pytest.mark.slow
@pytest.mark.parametrize(("error_type", "requests_bug_report"), [("tb.InputError", False), ("KeyError", True)])
def test_uncaught_package_error_omits_brian2_bug_report_request(error_type, requests_bug_report, tmp_path):
    script = f"""
import sys, brian2, snn_tb as tb
hook = sys.excepthook
import snn_tb.backends.brian.session
assert sys.excepthook is hook
raise {error_type}("uncaught")
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.count("Traceback") == 1
    assert "uncaught" in process.stderr
    assert (UNHANDLED_ERROR_MESSAGE in process.stderr) == requests_bug_report
    assert any(tmp_path.glob("brian_debug_*")) == requests_bug_report


@pytest.mark.slow
def test_concurrent_threads_equal_serial_runs(loop):
    model, q = loop
    barrier = threading.Barrier(2)

    def simulate_spikes(seed, wait=lambda: None):
        wait()
        return tb.simulate(model, create_three_sample_steps(q), 200, seed=seed).spikes()

    with ThreadPoolExecutor(2) as pool:
        concurrent = list(pool.map(simulate_spikes, (1, 2), [barrier.wait] * 2))
    assert all(actual.equals(simulate_spikes(seed)) for seed, actual in zip((1, 2), concurrent, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "brian2"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_state_raises_simulation_error(backend):
    def inject_nan(network):
        network["representation_ensembles"].run_regularly("q += 1e-9*sqrt(q)")

    with pytest.raises(tb.SimulationError, match=r"became NaN in trial 1"):
        tb.simulate(
            create_logit_model([0]), [tb.Show([[1], [-1]]), tb.Sample("index")], backend=backend, extend=inject_nan
        )


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_missing_gpu_raises_backend_error():
    with pytest.raises(tb.BackendError, match="no GPU"):
        tb.simulate(create_logit_model([0]), [tb.Sample("index")], backend="gpu")


def test_missing_compiler_affects_only_cpp_backend(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(tb.BackendError, match=r"g\+\+"):
        tb.simulate(create_logit_model([0]), [tb.Sample("index")], backend="brian2-cpp")
    assert tb.simulate(create_logit_model([0]), [tb.Sample("index")]).samples["label"].tolist() == ["0"]


@pytest.mark.slow
def test_chunked_xla_spikes_match_cpu(loop, xla_program, monkeypatch):
    model, q = loop
    monkeypatch.setattr(xla, "CHUNK_RANGE", (2, 2))
    assert_same_spikes(model, create_mixed_steps(q), "gpu", "regular", ["representation"], record_trials=[2])


@pytest.mark.slow
def test_xla_matches_exact_model_in_float32(loop, xla_program):
    model, q = loop
    assert compute_excess_tv(tb.simulate(model, create_three_sample_steps(q), 4000, backend="gpu")) < 0.005


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_gpu_matches_exact_model_and_is_reproducible(loop):
    model, q = loop
    first, repeated = (tb.simulate(model, create_three_sample_steps(q), 20_000, backend="gpu") for _ in range(2))
    assert compute_excess_tv(first) < 0.005
    assert first.spikes().equals(repeated.spikes())
    assert_same_spikes(model, create_mixed_steps(q), "gpu", "poisson", ["interneurons", "representation"])


@pytest.mark.slow
def test_xla_spikes_are_independent_of_device_count():
    script = """
import jax, snn_tb as tb
from snn_tb.backends.engine.xla import program
from tests.support.gpu_programs import use_gpu_program
from tests.support import create_logit_model
used, create = set(), program.XlaProgram.create_chunk
program.XlaProgram.create_chunk = lambda *arguments: used.add((chunk := create(*arguments)).variant.device) or chunk
program.CHUNK_RANGE, devices = (64, 64), jax.devices()
def simulate_spikes(devices):
    with use_gpu_program("xla"):
        jax.devices = lambda platform=None: devices
        return tb.simulate(create_logit_model([1, 0]), [tb.Sample("index")], 300, backend="gpu").spikes()
print(simulate_spikes(devices).equals(simulate_spikes(devices[:1])), len(used))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert process.stdout == "True 2\n", process.stderr


@pytest.mark.slow
def test_xla_program_lowers_for_cuda_with_highest_precision(xla_program, monkeypatch):
    def mock_jit(function):
        def lower_for_cuda(*arguments):
            raise StopIteration(jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text())

        return SimpleNamespace(lower=lower_for_cuda)

    monkeypatch.setattr(xla, "jax", SimpleNamespace(**vars(jax) | {"jit": mock_jit}))
    with pytest.raises(StopIteration, match=r"precision = \[HIGHEST, HIGHEST\]"):
        tb.simulate(create_evolving_model(0)[0], [tb.Attend(), *create_chain_steps()], backend="gpu", circuit="poisson")
