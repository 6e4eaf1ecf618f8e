"""Interventions, `Wait`, collapsing thresholds and the cortical circuit on the two GPU targets."""

import numpy as np
import pytest

import snn_tb as tb
from snn_tb.backends.engine.cuda import kernel
from snn_tb.backends.engine.cuda import program as cuda_program
from tests.support.gpu_programs import create_timing_case, use_gpu_program
from tests.support.plastic_cases import create_plastic_model, create_plastic_steps

CIRCUITS = "regular", "cortical"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cuda", "xla"])
@pytest.mark.parametrize("circuit", CIRCUITS)
def test_gpu_target_gives_the_spikes_of_the_cpu(circuit, target):
    arguments = create_timing_case(circuit) | {"precision": "float32" if target == "cuda" else "float64"}
    expected = tb.simulate(**arguments)
    with use_gpu_program(target):
        actual = tb.simulate(**arguments, backend="gpu")
    unperturbed = tb.simulate(**arguments | {"interventions": ()})
    assert not unperturbed.spikes().equals(expected.spikes())
    assert actual.spikes().equals(expected.spikes())
    assert actual.cycles.equals(expected.cycles)
    np.testing.assert_allclose(actual.final_q, expected.final_q, atol=0 if target == "cuda" else 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("circuit", CIRCUITS)
def test_network_compiles_to_ptx(circuit, monkeypatch):
    def compile_and_stop(cuda_kernel):
        raise StopIteration(kernel.get_ptx(cuda_kernel).decode())

    pytest.importorskip("cuda.pathfinder")
    with use_gpu_program("cuda"), monkeypatch.context() as patch:
        patch.setattr(cuda_program, "get_ptx", compile_and_stop)
        with pytest.raises(StopIteration, match=r"\.entry advance") as stopped:
            tb.simulate(**create_timing_case(circuit), backend="gpu")
    assert ".extern .func" not in stopped.value.value


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cuda", "xla"])
def test_gpu_target_learns_the_weights_of_the_cpu(target):
    arguments = {"model": create_plastic_model(), "steps": create_plastic_steps(1), "precision": "float64"}
    expected = tb.simulate(**arguments)
    with use_gpu_program(target):
        actual = tb.simulate(**arguments, backend="gpu")
    assert actual.spikes().equals(expected.spikes())
    assert expected.learned["embedding_changes"].any()
    for name, values in expected.learned.items():
        np.testing.assert_allclose(actual.learned[name], values, atol=1e-9, err_msg=name)
