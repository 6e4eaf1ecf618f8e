import gc
import os

import brian2
import pytest
from hypothesis import settings

import snn_tb as tb
from tests.support import create_random_model
from tests.support.gpu_programs import use_gpu_program
from tests.support.plotting import add_figure_checks

PROTOCOL_TEST_MODULES = "tests.protocols.", "tests.network.test_contexts", "tests.interface."

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """Exclude the objects of imported libraries from garbage collection, which speeds up every test."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Use one temporary cache of compiled kernels for all tests, separate from the user's cache."""
    base = tmp_path_factory.getbasetemp()
    os.environ["SNN_TB_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "programs")


@pytest.fixture(scope="session")
def loop():
    """Return a model whose later samples depend strongly on the earlier ones, and an input q for it."""
    return create_random_model(n_ensembles=16, norm=4, sizes=(4, 3, 2), seed=1)


@pytest.fixture
def numpy_target(monkeypatch):
    """Select Brian2's NumPy code generation target, which avoids Cython compilation."""
    monkeypatch.setitem(brian2.prefs, "codegen.target", "numpy")


@pytest.fixture
def xla_program():
    with use_gpu_program("xla"):
        yield


@pytest.fixture(scope="module", autouse=True)
def check_protocol_figures(request):
    """In the modules that test protocols, fail if text in a figure of `tb.run_protocol` is clipped or overlaps."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        if request.module.__name__.startswith(PROTOCOL_TEST_MODULES):
            monkeypatch.setattr(tb, "run_protocol", add_figure_checks(tb.run_protocol))
        yield
