"""Event-driven delivery over irregular synapses, updates that depend on its order, and sparse spike generators."""

import numpy as np
import pytest
from brian2 import SpikeGeneratorGroup, SpikeMonitor, Synapses, ms
from hypothesis import given, settings
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.backends.engine import lowering
from snn_tb.backends.engine.cpu import program
from tests.support.backend_comparison import (
    LLVM_TARGETS,
    assert_bitwise_equal,
    assert_matches_brian2,
    create_driven_cells,
    create_monitor,
    run_network,
)

CONVERGING_UPDATE = "g_post += w*(reversal - g_post)"


def make_random_synapses(code, seed=0, delay_count=1, side="pre", source_count=70):
    """Return a factory of unsorted synapses, with duplicates, from a subgroup onto five cells."""

    def create_objects(spec):
        generator = np.random.default_rng(seed)
        sources, targets = create_driven_cells(spec, source_count, "sources"), create_driven_cells(spec, 5, "targets")
        synapses = Synapses(sources[2:], targets, "w : 1\nreversal : 1", name="wiring", **{f"on_{side}": code})
        synapses.connect(i=generator.integers(source_count - 2, size=90), j=generator.integers(5, size=90))
        synapses.w, synapses.reversal = generator.uniform(0, 0.5, 90), generator.normal(size=90)
        getattr(synapses, side).delay = 0.5 * ms * (1 + generator.integers(delay_count, size=90))
        return synapses, create_monitor(targets, "g")

    return create_objects


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "delay_count", "side"),
    [
        (CONVERGING_UPDATE, 4, "pre"),
        (CONVERGING_UPDATE, 1, "post"),
        ("g_post = clip(g_post + reversal, -1, 1)", 1, "pre"),
    ],
)
def test_converging_updates_follow_brian2_order(code, delay_count, side):
    assert_matches_brian2(make_random_synapses(code, 0, delay_count, side), LLVM_TARGETS, segments=1)


def test_delivery_in_another_order_differs_from_brian2(monkeypatch):
    create_objects, argsort = make_random_synapses(CONVERGING_UPDATE), np.argsort
    expected = run_network(create_objects, "brian2", trials=1, segments=1)[1]["targets_trace", "g"]
    add_table = lowering._Lowering._add_synapse_table

    def add_reversed_table(self, name, rows, row_count):
        table = add_table(self, name, rows, row_count)
        self.state.arrays[table.synapses] = (len(rows) - 1 - argsort(rows[::-1], kind="stable")).astype(np.int32)
        return table

    np.testing.assert_allclose(run_network(create_objects, trials=1, segments=1)[1]["targets_trace", "g"], expected)
    monkeypatch.setattr(lowering._Lowering, "_add_synapse_table", add_reversed_table)
    assert not np.allclose(run_network(create_objects, trials=1, segments=1)[1]["targets_trace", "g"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["pre", "post"])
def test_converging_updates_of_patterns_follow_brian2_order(side):
    def create_objects(spec):
        sources, targets = create_driven_cells(spec, 20, "sources"), create_driven_cells(spec, 6, "targets")
        constants = {"reversal": np.random.default_rng(0).normal(size=(20, 3))}
        code = {f"on_{side}": "g_post += 0.3*(reversal - g_post); g_pre = 0.5*g_pre + reversal"}
        spec.add_projection(
            "wiring", sources, targets, "reversal : 1 (constant)", blocks=2, constants=constants, **code
        )
        return create_monitor(sources, "g"), create_monitor(targets, "g")

    assert_matches_brian2(create_objects, LLVM_TARGETS, segments=1, has_user_code=False)


def test_xla_rejects_converging_update_by_name():
    with pytest.raises(tb.BackendError, match=r"'wiring_pre'.*order of the synapses"):
        run_network(make_random_synapses(CONVERGING_UPDATE), "xla", has_user_code=False)


@pytest.mark.slow
@settings(max_examples=3)
@given(st.integers(0, 100), st.sampled_from([1, 5]), st.sampled_from([3, 64, 65, 130]))
def test_sums_over_irregular_synapses_are_bitwise_equal_on_llvm_targets(seed, delay_count, source_count):
    create_objects = make_random_synapses("g_post += w; w *= 0.99", seed, delay_count, source_count=source_count)
    assert_bitwise_equal(create_objects, LLVM_TARGETS, segments=1)


def test_spike_generator_memory_grows_with_spikes(monkeypatch):
    def create_objects(spec):
        generator = SpikeGeneratorGroup(20_000, [19_999, 0, 7], [1, 1, 400] * ms)
        return generator, SpikeMonitor(generator, name="spikes")

    layouts, create_layout = [], program.BlockLayout
    monkeypatch.setattr(program, "BlockLayout", lambda *args: layouts.append(create_layout(*args)) or layouts[0])
    events, _ = run_network(create_objects, trials=1, segment_steps=1000, segments=1, has_user_code=False)
    assert events["spikes"] == [(0, 0, 2), (0, 7, 800), (0, 19_999, 2)]
    assert sum(values.nbytes for values in layouts[0].shared.values()) < 10_000
