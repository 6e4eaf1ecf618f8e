"""`Wait`, and a `Repeat` with arguments per trial, on the cortical circuit."""

import numpy as np
import pytest

import snn_tb as tb
from tests.support import create_logit_model, create_random_model

MODEL, Q = create_random_model(4, 2, (3, 2, 2), seed=1)


@pytest.mark.slow
def test_timer_cells_time_each_wait_and_the_gate_decays_q():
    durations_ms, decay_ms = np.tile([40, 100, 300, 1500], 8), np.repeat([200, 600], 16)
    steps = [tb.Wait(durations_ms), tb.Show(Q), tb.Wait(300, decay_ms), tb.Read(), tb.Wait(durations_ms + 900, since=1)]
    run = tb.simulate(MODEL, steps, circuit="cortical")
    starts_ms = 1000 * np.array([*map(run.get_cycle_starts, range(4)), run.durations_s])
    np.testing.assert_allclose(starts_ms[1] - starts_ms[0], durations_ms, rtol=0.06, atol=4)
    np.testing.assert_allclose(starts_ms[4] - starts_ms[1], durations_ms + 900, rtol=0.06)
    for value in (200, 600):
        assert run.final_q[decay_ms == value].mean(axis=0) @ Q / (Q @ Q) == pytest.approx(
            np.exp(-300 / value), abs=0.06
        )

    untimed = tb.simulate(MODEL, steps, circuit=tb.CorticalCircuit(lesions=["timer_interneurons"]))
    assert (untimed.get_cycle_starts(1) - untimed.get_cycle_starts(0)).max() < 0.04
    held = tb.simulate(MODEL, steps, circuit=tb.CorticalCircuit(lesions=["decay_timer"]))
    assert held.final_q.mean(axis=0) @ Q / (Q @ Q) > 0.9
    stalled = tb.simulate(MODEL, steps, circuit=tb.CorticalCircuit(lesions=["timer"]))
    assert (stalled.cycles["outcome"] == "timeout").all()


@pytest.mark.slow
def test_labels_have_a_column_for_a_sample_that_no_trial_reached():
    run = tb.simulate(MODEL, [tb.Wait(100), tb.Sample("a")], 2, circuit=tb.CorticalCircuit(lesions=["timer"]))
    assert run.labels.shape == (2, 1) and run.labels[0].isna().all()


@pytest.mark.slow
def test_repeat_takes_until_and_max_cycles_per_trial():
    until, max_cycles, labels = (np.tile(values, 4) for values in ([1, 2, 3, 3], [4, 4, 4, 2], ["0", "1"] * 2))
    steps = [tb.Repeat([tb.Sample("index")], until, max_cycles), tb.Repeat([tb.Sample("index")], labels, 2)]
    run = tb.simulate(create_logit_model([12, 0]), steps, circuit="cortical")
    counts = run.cycles.groupby(["step", "trial"]).size().unstack().values
    np.testing.assert_array_equal(counts, np.tile([[1, 2, 3, 2], [1, 2, 1, 2]], 4))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([tb.Wait(20)], "lasts 20 ms.*needs 40 to"),
        ([tb.Show(Q), tb.Wait(100)], "needs 120 to"),
        ([tb.Read(), tb.Clear(), tb.Show(Q), tb.Wait(300)], "needs 620 to"),
        ([tb.Read(), tb.Show(Q), tb.Wait(900, since=0)], "needs Show and Clear to follow"),
        ([tb.Wait(200, 2000)], "decay_ms.*0.9048.*limit of 0.7"),
        ([tb.ShortTerm(1), tb.Sample("a"), tb.Wait(200)], "no Wait after ShortTerm"),
        ([tb.Repeat([tb.Sample("a"), tb.Wait(200)], 1)], "last step of its Repeat"),
    ],
)
def test_wait_outside_the_valid_range_is_rejected(steps, message):
    with pytest.raises(tb.InputError, match=message):
        tb.simulate(MODEL, steps, circuit="cortical")
