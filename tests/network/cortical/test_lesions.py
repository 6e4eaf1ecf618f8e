"""Each population of the core circuit is needed for a task whose correct course is known."""

import re

import numpy as np
import pytest

import snn_tb as tb
from snn_tb.network.cortical.circuit import POPULATIONS
from tests.support import compute_excess_tv, compute_normal_quantiles, compute_single_winner_rate, create_logit_model

EMBEDDINGS = {"a": [1.5, 0, 0], "b": [-1.5, 0, 0], "x": [0, 0, 0], "y": [0, 0, 0], "cue": [0, 0, 2]}
MODEL = tb.Model(
    EMBEDDINGS,
    {"sign": ["a", "b"], "coin": ["x", "y"]},
    {"a": -4.5, "b": 4.5},
    upward={"a": [9, 0, 0], "b": [-9, 0, 0]},
)
STEPS = [
    tb.Show([0, 0, 3]),
    tb.Activate("x"),
    tb.Clear(),
    tb.Show([2, 4, 0]),
    tb.Sample("sign", alpha=0.5),
    tb.Repeat([tb.Sample("coin")], until=2, max_cycles=4),
    tb.Activate("cue", beta=0.5),
]
CORE_POPULATIONS = [
    *("representation", "representation_interneurons", "index", "detonator", "normaliser"),
    *("fast_interneurons", "slow_interneurons", "onset", "offset", "start"),
    *("step", "reset", "tonic_interneurons", "disinhibitory", "forcing_detonator"),
    *("sensory", "gate_trigger", "gate", "hold", "modulator"),
    *("masking_interneurons", "label_onset", "counter", "rival", "response"),
    *("exit", "exit_interneurons"),
]
EXPECTED_Q = [2.5, 2, 1]


def compute_correct_rate(lesions):
    """Return the proportion of trials with the right labels, the right number of samples and the right final q."""
    run = tb.simulate(MODEL, STEPS, 32, circuit=tb.CorticalCircuit(baseline_ms=100, timeout_ms=0, lesions=lesions))
    is_correct = np.abs(run.final_q - EXPECTED_Q).max(axis=1) < 0.75
    for trial, labels in run.cycles.groupby("trial")["label"]:
        sequence = " ".join(labels.fillna("?")) + " "
        is_correct[trial] &= bool(re.fullmatch(r"x a (x x |y y |(x y |y x )[xy] [xy] )cue ", sequence))
    return is_correct.mean()


@pytest.mark.slow
def test_intact_circuit_completes_the_task():
    assert compute_correct_rate([]) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("population", CORE_POPULATIONS)
def test_lesion_breaks_the_task(population):
    assert compute_correct_rate([population]) < 0.6


def create_extension_cases():
    """Return, by name, a model, steps, and the populations that only these steps need."""
    twins = tb.Model({"a": [2, -1], "b": [2, -1], "gate": [0, 0]}, {"pair": ["a", "b"]})
    swap = twins.replace(contexts={"gate": [[0, 6], [-6, 0]]})
    # The writes of eight hidden units nearly cancel in pairs.
    layers = (np.tile(4 * np.eye(2), 4), [-1] * 8), (np.repeat([[1.2, 1], [-1, -1.2]], 4, axis=0), [0, 0])
    evolving = twins.replace(evolution=layers)
    rivals = tb.Model({"a": [1, 0], "b": [0, 1]}, {"pair": ["a", "b"]})
    attention = ["attention", "attention_counter", "attention_latch", "attention_interneurons", "writer", "pause"]
    return {
        "attend": (
            twins,
            [tb.Show([1, 1]), tb.Attend("pair", alpha=0)],
            [*attention, "attention_feedback", "write_inhibitor", "write_disinhibitory"],
        ),
        "short term": (
            rivals,
            [tb.ShortTerm(adaptation=8), tb.Activate("a"), tb.Sample("pair")],
            ["refill_relay", "refill", "refill_interneurons"],
        ),
        "store": (twins, [tb.Show([2, -2]), tb.Store("x"), tb.Activate("x", alpha=0)], ["storage"]),
        "context": (
            swap,
            [tb.Show([2, -2]), tb.Context("gate", alpha=0)],
            ["context_onset", "strobe_trigger", "strobe", "coincidence", "cancellation", "read_timer"],
        ),
        "evolve": (evolving, [tb.Show([3, 3]), *[tb.Evolve()] * 3], ["hidden", "transform_interneurons"]),
    }


def compute_state_error(model, steps, lesions):
    """Return the RMS error of the final q relative to the exact model's mean."""
    run = tb.simulate(model, steps, 32, circuit=tb.CorticalCircuit(baseline_ms=100, timeout_ms=0, lesions=lesions))
    if (run.cycles["outcome"] == "timeout").mean() > 0.5:
        return np.inf
    exact = tb.simulate(model, steps, 1000, backend="exact")
    return np.sqrt(np.mean((run.final_q - exact.final_q.mean(axis=0)) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("case", create_extension_cases())
def test_lesions_raise_the_error_of_the_other_steps(case):
    model, steps, populations = create_extension_cases()[case]
    intact = compute_state_error(model, steps, [])
    ratios = {name: compute_state_error(model, steps, [name]) / intact for name in populations}
    assert min(ratios.values()) > 1.5, ratios


def test_every_population_is_lesioned_by_some_test():
    wait_populations = ["timer", "timer_interneurons", "decay_timer"]  # in test_wait_timers.py
    extensions = [name for *_, names in create_extension_cases().values() for name in names]
    assert {*CORE_POPULATIONS, *extensions, *wait_populations} == set(POPULATIONS)


@pytest.mark.slow
def test_normalisers_cancel_an_offset_that_arrives_as_a_current():
    model, offsets = create_logit_model(compute_normal_quantiles(10)), np.repeat([-10, 10], 400)
    currents = [tb.Stimulate(name, offsets) for name in ("detonator", "normaliser")]
    intact, lesioned = (
        tb.simulate(model, [tb.Sample("index")], circuit=tb.CorticalCircuit(lesions=names), interventions=currents)
        for names in ([], ["normaliser"])
    )
    for offset in (-10, 10):
        assert compute_excess_tv(intact, np.flatnonzero(offsets == offset)) < 0.02
    assert compute_single_winner_rate(intact) > 0.98 > 0.8 > compute_single_winner_rate(lesioned)
