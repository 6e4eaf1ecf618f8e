"""The CUDA kernel: bitwise agreement with the CPU kernel, and the criteria for using it."""

import brian2
import numpy as np
import pytest

import snn_tb as tb
from snn_tb.backends import registry
from snn_tb.backends.engine.cuda import device, kernel, parallelization, threads
from snn_tb.backends.engine.cuda import program as cuda_program
from snn_tb.backends.engine.xla.program import XlaProgram
from tests.support import create_all_mechanisms_case, create_logit_model, create_three_sample_steps
from tests.support.backend_comparison import (
    create_driven_cells,
    create_monitor,
    evaluate_expressions,
    run_network,
)
from tests.support.gpu_programs import HAS_GPU, EmulatedDevice, use_gpu_program

needs_emulator = pytest.mark.skipif(HAS_GPU, reason="inspects the emulated device")


@pytest.fixture(autouse=True)
def cuda_target():
    with use_gpu_program("cuda"):
        yield


def assert_same_run(model, steps, **options):
    run, reference = (tb.simulate(model, steps, backend=name, **options) for name in ("gpu", "cpu"))
    assert run.layers.keys() == reference.layers.keys()
    for layer in reference.layers:
        assert len(reference.spikes(layer)) > 20
        assert run.spikes(layer).equals(reference.spikes(layer))
    assert run.cycles.equals(reference.cycles)
    np.testing.assert_array_equal(run.final_q, reference.final_q)
    np.testing.assert_equal(run.learned, reference.learned)
    assert all(run.trace(name).equals(reference.trace(name)) for name in reference.traces)


@pytest.mark.slow
def test_all_mechanisms_match_cpu_in_float32():
    model, steps, circuit = create_all_mechanisms_case()
    assert_same_run(model, steps, circuit=circuit, record=["hidden", "layers", "q"], record_trials=[1])


@pytest.mark.slow
def test_chunking_and_log_overflow_preserve_results(loop, monkeypatch):
    monkeypatch.setattr(cuda_program, "CHUNK_RANGE", (2, 2))
    monkeypatch.setattr(cuda_program, "LOG_CAPACITY", 50)
    steps = [tb.Show(loop[1]), tb.Repeat([tb.Sample("c", 30)], 2, 4)]
    assert_same_run(loop[0], steps, trials=5, workers=1, record="interneurons")


@pytest.mark.slow
@needs_emulator
def test_chunks_are_distributed_over_all_devices(monkeypatch):
    devices = [EmulatedDevice(), EmulatedDevice()]
    monkeypatch.setattr(cuda_program, "list_devices", lambda: devices)
    monkeypatch.setattr(cuda_program, "CHUNK_RANGE", (2, 2))
    assert_same_run(create_logit_model([1, 0]), [tb.Sample("index")], trials=6)
    assert [gpu.launch_count for gpu in devices] == [2, 1]


@pytest.mark.parametrize(
    ("attributes", "message"), [((7, 0, 1), "compute capability 7.0, and 7.5 is required"), ((8, 0, 0), "memory pools")]
)
def test_unsupported_gpu_is_rejected_by_cause(attributes, message, monkeypatch):
    driver, values = pytest.importorskip("cuda.bindings.driver"), iter(attributes)
    results = {"cuInit": (0,), "cuDeviceGetCount": (0, 1), "cuDeviceGet": (0, 0)}
    for name, result in results.items():
        monkeypatch.setattr(driver, name, lambda *arguments, result=result: result)
    monkeypatch.setattr(driver, "cuDeviceGetAttribute", lambda attribute, device: (0, next(values)))
    with pytest.raises(tb.BackendError, match=f"^GPU 0 .*{message}"):
        device.list_devices.__wrapped__()


@pytest.mark.slow
def test_nan_state_raises_simulation_error():
    def inject_nan(network):
        network["representation_ensembles"].run_regularly("q += 1e-9*sqrt(q)")

    with pytest.raises(tb.SimulationError, match=r"became NaN in trial 1"):
        tb.simulate(
            create_logit_model([0]), [tb.Show([[1], [-1]]), tb.Sample("index")], backend="gpu", extend=inject_nan
        )


def test_cuda_math_functions_match_numpy():
    x, functions = np.linspace(0.1, 9, 7), ["exp", "log", "sin", "cos", "tanh", "log10", "arctan"]
    actual = evaluate_expressions([f"{name}(x)" for name in functions] + ["x**x", "-x % 0.7"], "float64", "cuda", x=x)
    np.testing.assert_allclose(actual, [*(getattr(np, name)(x) for name in functions), x**x, -x % 0.7], rtol=1e-13)


def create_converging_network(spec):
    """Add a reduction of 96 different terms into two units, and a shared step counter."""
    cells, sinks = create_driven_cells(spec, 96), spec.add_group("sinks", 2, "total : 1\nspikes : 1\nn : 1 (shared)")
    weights = {"w": np.random.default_rng(0).random((96, 2))}
    model = "w : 1 (constant)\ntotal_post = w*v_pre : 1 (summed)"
    spec.add_projection("onto", cells, sinks, model, constants=weights, on_pre="spikes_post += 0.1")
    sinks.run_regularly("n += 1")
    return create_monitor(sinks, "total", "spikes", "n")


def is_bitwise_equal_to_cpu(create_objects):
    actual, expected = (run_network(create_objects, name, precision="float32")[1] for name in ("cuda", "cpu"))
    return all(np.array_equal(actual[key], values) for key, values in expected.items())


def test_cuda_reduction_matches_cpu_bitwise():
    assert is_bitwise_equal_to_cpu(create_converging_network)


@needs_emulator
@pytest.mark.parametrize(
    ("owner", "guard", "replacement"),
    [
        (parallelization, "find_serial_axes", lambda operation: set()),
        (threads.ThreadEmitter, "emit_barrier", lambda self: None),
    ],
)
def test_disabling_thread_synchronization_changes_results(owner, guard, replacement, monkeypatch):
    monkeypatch.setattr(owner, guard, replacement)
    assert not is_bitwise_equal_to_cpu(create_converging_network)


@pytest.mark.parametrize(("index_count", "program"), [(3, cuda_program.CudaProgram), (3000, XlaProgram)])
def test_trial_exceeding_shared_memory_uses_xla(index_count, program, monkeypatch):
    def raise_program(job):
        raise StopIteration(registry._create_gpu_program(registry.LoweredNetwork(job)))

    monkeypatch.setattr(XlaProgram, "__init__", lambda self, network: None)
    monkeypatch.setitem(registry.SPIKING_BACKENDS, "gpu", registry.Backend(raise_program))
    with pytest.raises(StopIteration) as stopped:
        tb.simulate(create_logit_model(np.zeros(index_count)), [tb.Sample("index")], backend="gpu")
    assert type(stopped.value.value) is program


def add_irregular_objects(network):
    generator = brian2.SpikeGeneratorGroup(3, [0, 2], [1, 2] * brian2.ms)
    cells = brian2.NeuronGroup(3, "v : 1", threshold="v > 1")
    synapses = brian2.Synapses(generator, cells, on_pre="v += tanh(1 - v)**(v + 1)")
    synapses.connect(i=[2, 0, 0], j=[0, 0, 1])
    synapses.delay = [0, 1, 2] * brian2.ms
    network.add(generator, cells, synapses, brian2.PopulationRateMonitor(cells), brian2.SpikeMonitor(cells, "v"))


def test_kernel_compiles_to_ptx_without_external_functions(loop, monkeypatch):
    def compile_and_stop(cuda_kernel):
        raise StopIteration(kernel.get_ptx(cuda_kernel).decode())

    pytest.importorskip("cuda.pathfinder")
    monkeypatch.setattr(cuda_program, "get_ptx", compile_and_stop)
    with pytest.raises(StopIteration, match=r"\.entry advance") as stopped:
        tb.simulate(loop[0], create_three_sample_steps(loop[1]), backend="gpu", extend=add_irregular_objects)
    assert "ld.shared" in stopped.value.value
    assert ".extern .func" not in stopped.value.value
