"""The cache of stimuli, and the libraries that a repeated run does not import."""

import subprocess
import sys

import numpy as np
import pytest

import snn_tb as tb
from snn_tb._utils.cache import DIRECTORY_VARIABLE


def create_stimuli(count):
    print("computed")
    return np.arange(count) / 2, np.array(["a", "b"])


def test_arrays_are_computed_once_per_argument(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(tmp_path))
    results = [tb.compute_cached(create_stimuli, count) for count in (3, 3, 2)]
    assert capsys.readouterr().out == "computed\n" * 2
    np.testing.assert_equal(results, [list(create_stimuli(count)) for count in (3, 3, 2)])
    with pytest.raises(tb.InputError, match="`compute_cached` takes plain numbers, not a str"):
        tb.compute_cached(create_stimuli, "3")


@pytest.mark.slow
def test_repeated_run_imports_no_training_library():
    code = (
        "import sys, snn_tb as tb; tb.run_protocol('perception', {'updates': 2}, trials=2); tb.Narrative\n"
        "print(*sorted({'jax', 'sklearn', 'scipy.stats'} & sys.modules.keys()))"
    )
    outputs = [
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True) for _ in range(2)
    ]
    assert outputs[-1].stdout == "\n"
