"""`Wait`, and a `Repeat` with arguments per trial, in the exact interpreter and on the clocked circuit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.backends.engine.cpu import machine_code
from tests.support import compute_excess_tv, create_all_mechanisms_case, create_logit_model, create_random_model
from tests.support.backend_comparison import assert_same_spikes

MODEL, Q = create_random_model(4, 2, (3, 2, 2), seed=1)
DURATIONS_MS = np.array([0.5, 37, 150, 211.5, 900])


def get_durations_ms(run):
    return (1000 * (run.cycles["stop_s"] - run.cycles["start_s"])).to_numpy().reshape(len(run.trials), -1)


@pytest.mark.parametrize("backend", ["exact", "cpu"])
def test_wait_lasts_its_duration_and_decays_q(backend):
    steps = [tb.Show(Q), tb.Wait(DURATIONS_MS, 300), tb.Read(), tb.Show(Q), tb.Wait(DURATIONS_MS[::-1]), tb.Read()]
    run = tb.simulate(MODEL, steps, backend=backend)
    np.testing.assert_allclose(get_durations_ms(run).T, [DURATIONS_MS, [150] * 5, DURATIONS_MS[::-1], [150] * 5])
    decayed = np.exp(-DURATIONS_MS / 300)[:, None] * Q
    np.testing.assert_allclose(run.final_q, decayed + Q, atol=1e-3)
    expected_gamma = 1 / (1 + np.exp(-np.stack([decayed, decayed + Q], axis=1)))
    np.testing.assert_allclose(run.gamma.reshape(5, 2, 4), expected_gamma, atol=0.02)


@pytest.mark.parametrize("backend", ["exact", "cpu"])
def test_since_counts_from_the_start_of_an_earlier_step(backend):
    steps = [tb.Read(), tb.Show(Q), tb.Sample("a"), tb.Wait(DURATIONS_MS, since=1), tb.Sample("b")]
    run = tb.simulate(MODEL, steps, backend=backend)
    np.testing.assert_allclose(1000 * (run.get_cycle_starts(3) - run.get_cycle_starts(1)), DURATIONS_MS.clip(150.5))


def test_decay_is_continuous_in_time():
    trace = tb.simulate(MODEL, [tb.Show(Q), tb.Wait(400, 200)], record="q", record_every_ms=50).trace("q")
    np.testing.assert_allclose(trace[0], np.exp(-trace["time_s"].values / 0.2)[:, None] * Q, atol=1e-3)


def test_samples_after_wait_follow_the_decayed_state():
    def create_steps(decay_ms):
        return [tb.Show(Q), tb.Sample("a"), tb.Wait(233, decay_ms), tb.Sample("b"), tb.Wait(41), tb.Sample("c")]

    run = tb.simulate(MODEL, create_steps(200), 3000)
    assert compute_excess_tv(run) < 0.005
    assert tb.fidelity(run, against=create_steps(None)).excess > 0.03
    assert run.cycles["time_s"].dropna().between(run.cycles["start_s"].min(), 0.725).all()


def test_changing_a_duration_compiles_nothing():
    tb.simulate(MODEL, [tb.Wait([70, 80], 100), tb.Sample("a")])
    miss_count = machine_code.load_kernel.cache_info().misses
    tb.simulate(MODEL, [tb.Wait([3000, 5], 900), tb.Sample("a")])
    assert machine_code.load_kernel.cache_info().misses == miss_count


@pytest.mark.slow
def test_waits_of_whole_cycles_equal_rest_cycles_with_all_mechanisms():
    """A `Read` changes nothing, so the same noise must give the same spikes whether or not the pacemaker can pause."""
    model, steps, circuit = create_all_mechanisms_case()
    paused, regular = (
        tb.simulate(model, [first, *steps], circuit=circuit, precision="float64") for first in (tb.Wait(150), tb.Read())
    )
    assert paused.spikes().equals(regular.spikes())
    np.testing.assert_allclose(paused.final_q, regular.final_q)
    np.testing.assert_allclose(paused.activities, regular.activities[1::2])
    for name, weights in regular.learned.items():
        np.testing.assert_allclose(paused.learned[name], weights)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["brian2", pytest.param("brian2-cpp", marks=pytest.mark.compiler)])
def test_engine_matches_brian2_with_waits(backend, numpy_target):
    loop = tb.Repeat([tb.Wait([20, 5, 11]), tb.Sample("b", beta=0)], [1, 2, 2], [6, 6, 2])
    steps = [tb.Show(Q), tb.Wait([30, 0, 77.5], 100), loop, tb.Wait(300, since=2), tb.Sample("a")]
    assert_same_spikes(MODEL, steps, backend, "regular", ["representation"])


@pytest.mark.parametrize("backend", ["exact", "cpu"])
def test_repeat_takes_until_and_max_cycles_per_trial(backend):
    model = create_logit_model([20, 0])
    until, max_cycles = [1, 3, 5, 5], [6, 6, 6, 2]
    steps = [tb.Repeat([tb.Sample("index")], until, max_cycles), tb.Repeat([tb.Read()], None, [1, 2, 3, 4])]
    steps += [tb.Repeat([tb.Sample("index")], ["0", "1", "0", "1"], 3)]
    run = tb.simulate(model, steps, backend=backend)
    counts = run.cycles.groupby(["step", "trial"]).size().unstack().values
    np.testing.assert_array_equal(counts, [[1, 3, 5, 2], [1, 2, 3, 4], [1, 3, 1, 3]])
    assert list(tb.verdicts(run)["verdict"]) == ["0", "0", "0", "tie"]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.floats(0, 2000), min_size=2, max_size=2), st.floats(1, 5000))
def test_two_waits_decay_as_one(durations_ms, decay_ms):
    split, joined = (
        tb.simulate(MODEL, [tb.Show(Q), *(tb.Wait(value, decay_ms) for value in values)], backend="exact").final_q
        for values in (durations_ms, [sum(durations_ms)])
    )
    np.testing.assert_allclose(split, joined, atol=1e-12)


def test_steps_are_saved_with_the_run(tmp_path):
    steps = [tb.Wait([5, 9], 40), tb.Repeat([tb.Sample("a")], [1, 2], [3, 4]), tb.Wait(700, since=0)]
    run = tb.simulate(MODEL, [*steps, tb.Repeat([tb.Sample("b")], ["b0", "b1"])], backend="exact")
    run.save(tmp_path / "run.nc")
    assert tb.simulate(MODEL, tb.load(tmp_path / "run.nc").steps, backend="exact").cycles.equals(run.cycles)


@pytest.mark.parametrize(
    ("create_steps", "message"),
    [
        (lambda: [tb.Wait(-1)], "duration_ms of Wait must be from 0"),
        (lambda: [tb.Wait(5, 0)], "decay_ms of Wait must be at least"),
        (lambda: [tb.Read(), tb.Wait(5, 9, since=0)], "both `since` and decay_ms"),
        (lambda: [tb.Wait(5, since=0)], "earlier step"),
        (lambda: [tb.Read(), tb.Read(), tb.Wait(5, since=0), tb.Wait(5, since=1)], "overlaps"),
        (lambda: [tb.Read(), tb.Read(), tb.Wait(5, since=1), tb.Wait(5, since=0)], "overlaps"),
        (lambda: [tb.Repeat([tb.Wait(5, since=0)])], "cannot hold a Wait with `since`"),
        (lambda: [tb.Wait([1, 2]), tb.Repeat([tb.Read()], None, [1, 2, 3])], "max_cycles for 3 trials"),
        (lambda: [tb.Repeat([tb.Sample("a")], [1, 0])], "until, if not a label"),
        (lambda: [tb.Repeat([tb.Sample("a")], ["a0", "b0"])], "'b0' can never end"),
    ],
)
def test_invalid_timing_is_rejected(create_steps, message):
    with pytest.raises(tb.InputError, match=message):
        tb.simulate(MODEL, create_steps(), backend="exact")
