"""The backend `brian2-cuda`. Errors and generated source are tested with mock executables, and spikes on a GPU."""

import re
import shutil
import subprocess

import brian2
import numpy as np
import pytest

import snn_tb as tb
from snn_tb.backends.brian import cuda, standalone
from snn_tb.cli import doctor
from tests.support import compute_excess_tv, create_all_mechanisms_case, create_logit_model, create_three_sample_steps
from tests.support.gpu_programs import create_timing_case

gputools = pytest.importorskip("brian2cuda.utils.gputools")
SOURCE_PATCHES = pytest.importorskip("snn_tb.backends.brian.cuda_device").SOURCE_PATCHES

HAS_GPU = shutil.which("nvcc") and subprocess.getoutput("nvidia-smi -L").startswith("GPU")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU and nvcc")

MOCK_SCRIPTS = {
    "nvcc": r"printf '\n\n\nCuda compilation tools, release 13.0, V13.0.88\n'",
    "nvidia-smi": 'case "$*" in -L) echo "GPU 0: Mock (UUID: 0)";; *compute_cap*) echo 9.0;; *) echo $FREE_MIB;; esac',
    "g++": "",
    "make": "",
}


@pytest.fixture
def tool_directory(tmp_path, monkeypatch):
    """Set PATH to a directory of mock executables that imitate a machine with a GPU."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for name, script in MOCK_SCRIPTS.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)
    for name, value in {"PATH": directory, "CUDA_PATH": tmp_path, "FREE_MIB": 1000}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for cache_name in "_cuda_installation", "_gpu_selection":
        monkeypatch.setattr(gputools, cache_name, dict.fromkeys(getattr(gputools, cache_name)))
    return directory


class SourceGenerated(Exception):
    pass


@pytest.fixture
def generate_source(tool_directory, monkeypatch):
    """Provide a variant of `simulate` that stops before compilation and returns the source by file name."""

    def capture_source(directory):
        raise SourceGenerated(
            {
                re.sub(r"_codeobject.*", "", path.name): path.read_text()
                for path in [*directory.rglob("*.cu"), directory / "makefile"]
            }
        )

    def simulate_until_make(*arguments, **options):
        with pytest.raises(SourceGenerated) as raised:
            tb.simulate(*arguments, backend="brian2-cuda", **options)
        return raised.value.args[0]

    monkeypatch.setattr(standalone, "_run_make", capture_source)
    return simulate_until_make


def sample_once(**options):
    return tb.simulate(create_logit_model([0]), [tb.Sample("index")], **{"backend": "brian2-cuda"} | options)


@pytest.mark.parametrize(("missing", "cause"), [("nvcc", "no nvcc"), ("nvidia-smi", "no GPU"), ("make", "make")])
def test_missing_executable_raises_single_line_error(tool_directory, missing, cause):
    (tool_directory / missing).unlink()
    with pytest.raises(tb.BackendError, match=rf"\AThe backend 'brian2-cuda' .*{cause}.*\Z"):
        sample_once()


def test_empty_cuda_visible_devices_raises_backend_error(tool_directory, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(tb.BackendError, match="no GPU"):
        sample_once()


def test_missing_extra_error_includes_install_command(monkeypatch):
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    with pytest.raises(tb.BackendError, match=r"pip install .*brian2cuda>="):
        sample_once()


@pytest.mark.slow
def test_doctor_compiles_only_on_request_and_reports_compiler_error(tool_directory, monkeypatch):
    (tool_directory / "make").write_text("#!/bin/sh\necho 'a warning\nfatal error: curand.h is missing' >&2\nexit 2\n")
    monkeypatch.setattr(doctor, "BACKENDS", ["brian2-cuda"])
    before = brian2.get_device(), repr(dict(brian2.prefs))
    assert doctor.diagnose_installation(["brian2-cpp"])["backends"]["brian2-cuda"]["status"] == "found"
    report = doctor.diagnose_installation()
    assert not report["ok"]
    assert report["backends"]["brian2-cuda"]["detail"].endswith("compile (status 2): fatal error: curand.h is missing")
    assert (brian2.get_device(), repr(dict(brian2.prefs))) == before


@pytest.mark.slow
def test_generated_source_contains_all_workarounds(generate_source):
    model, steps, circuit = create_all_mechanisms_case()
    files = generate_source(model, steps, circuit=circuit)
    all_source = "".join(files.values())
    for name in (
        "tally_to_controller_count_winners",
        "tally_to_controller_count_rivals",
        "contexts_relay",
        "links_prime",
    ):
        assert "_brian_atomicAdd(&" in files[name]
    assert "__device__ static inline double noise_uniform" in files["index_spike_thresholder"]
    assert "set_seed(std::stoul(std::getenv(" in files["main.cu"]
    assert not re.search(r"_synaptic_(pre|post)\.clear", files["main.cu"])
    assert re.search(r"-arch=sm_90 .*-std=c\+\+17 .*-Xcompiler .*-std=c\+\+17", files["makefile"])
    assert "use_fast_math" not in files["makefile"]
    for old, new in (standalone.CLOCK_PATCH | SOURCE_PATCHES).items():
        assert old not in all_source
        assert new in all_source


@pytest.mark.slow
@pytest.mark.parametrize("circuit", ["regular", "cortical"])
def test_source_is_generated_for_interventions_and_waits(generate_source, circuit):
    case = create_timing_case(circuit)
    files, unperturbed = generate_source(**case), generate_source(**case | {"interventions": ()})
    assert files.keys() - unperturbed.keys()


@pytest.mark.slow
def test_chunk_size_depends_on_gpu_memory_and_monitors(generate_source, monkeypatch):
    def count_copies(free_mib, **options):
        monkeypatch.setenv("FREE_MIB", str(free_mib))
        files = generate_source(create_logit_model([0, 1]), [tb.Sample("index")], 600, **options)
        return int(re.search(r"_num__array_controller_row = (\d+)", files["objects.cu"])[1])

    assert 600 == count_copies(1000) > count_copies(20) > count_copies(20, record="interneurons.v", record_trials=[0])


@pytest.mark.slow
def test_racing_synaptic_update_is_rejected(generate_source):
    def add_racing_synapses(network):
        network["top_down"].run_regularly("q_post += a*q_post", name="compounding")

    with pytest.raises(tb.BackendError, match=r"compounding.*order of the synapses"):
        sample_once(extend=add_racing_synapses)


@pytest.mark.slow
def test_unreadable_input_file_raises_backend_error(tool_directory):
    (tool_directory / "main").write_text("#!/bin/sh\necho \"Error reading '$3'\" >&2\n")
    (tool_directory / "make").write_text(f"#!/bin/sh\n/bin/cp {tool_directory}/main . && /bin/chmod +x main\n")
    with pytest.raises(tb.BackendError, match=r"Error reading '[\w.]+=[a-z0-9_]+/input_0'"):
        sample_once()


@pytest.mark.gpu
@pytest.mark.compiler
@needs_gpu
def test_gpu_statistics_match_cpu_and_exact_model(loop):
    model, q = loop
    run, reference = (
        tb.simulate(model, create_three_sample_steps(q), 20_000, backend=name) for name in ("brian2-cuda", "cpu")
    )
    assert compute_excess_tv(run) < 0.005
    counts = [result.spikes().groupby("trial").size() for result in (run, reference)]
    assert counts[0].mean() == pytest.approx(counts[1].mean(), abs=4 * counts[1].std() * np.sqrt(2 / 20_000))


@pytest.mark.gpu
@pytest.mark.compiler
@needs_gpu
def test_gpu_spikes_match_cpu_with_all_mechanisms():
    model, steps, circuit = create_all_mechanisms_case()
    run, reference = (
        tb.simulate(model, steps, backend=name, circuit=circuit, precision="float64") for name in ("brian2-cuda", "cpu")
    )
    assert len(reference.spikes()) > 1000
    assert run.spikes().equals(reference.spikes())
    np.testing.assert_allclose(run.final_q, reference.final_q, atol=1e-9)
