"""Plots and reports take times and cell counts from the run, so that they also work for a self-paced circuit."""

from dataclasses import replace

import numpy as np
import pytest

import snn_tb as tb
from snn_tb.data.spikes import Spikes
from tests.support.plotting import ParsedPage, get_bounding_boxes, get_legend_labels, has_overlap, save_and_parse_report

DT_MS, INDEX_CELL_COUNT, REPRESENTATION_CELL_COUNT = 0.1, 24, 160
LABELS = ("Dog", "Cat", "Sparrow", "Oak")
CYCLES_MS = np.array(
    [
        [(20, 200), (260, 350), (350, 800), (900, 1010)],
        [(0, 400), (400, 520), (700, 1000), (1000, 1400)],
    ]
)
"""The start and stop of each cycle, by trial."""


def create_poisson_spikes(cycles_ms, ensembles, ensemble_size, rate_hz, winners=None):
    """Return baseline spikes, and a burst of 150 Hz in the last 30 ms of each cycle whose winner is not -1."""
    generator, parts = np.random.default_rng(0), []
    for trial, cycles in enumerate(cycles_ms):
        time_ms = np.arange(round(cycles[-1][1] / DT_MS)) * DT_MS
        rates_hz = np.full((len(ensembles), len(time_ms)), float(rate_hz))
        if winners is not None:
            for (_, stop_ms), winner in zip(cycles, winners[trial], strict=True):
                if winner >= 0:
                    rates_hz[winner, (stop_ms - 30 <= time_ms) & (time_ms < stop_ms)] = 150
        probability = np.repeat(rates_hz, ensemble_size, axis=0) * DT_MS / 1000
        neuron, step = np.nonzero(generator.random(probability.shape) < probability)
        parts.append((np.full(len(step), trial), neuron, step))
    return Spikes(parts, DT_MS / 1000, tuple(ensembles), ensemble_size, np.arange(len(cycles_ms)))


def create_self_paced_run(cycles_ms):
    """Return a run with these cycle times and synthetic spikes. The third cycle of trial 0 ends in a timeout."""
    trial_count, cycle_count, _ = cycles_ms.shape
    model = tb.Model({label: [0.0, 0.0] for label in LABELS}, {"class": LABELS})
    run = tb.simulate(model, [tb.Sample("class")] * cycle_count, trial_count, backend="exact")
    history = run.history.assign(start_s=cycles_ms[..., 0].ravel() / 1000, stop_s=cycles_ms[..., 1].ravel() / 1000)
    history.loc[2, ["index", "outcome"]] = -1, 1
    winners = history["index"].to_numpy().reshape(trial_count, cycle_count)
    layers = {
        "index": create_poisson_spikes(cycles_ms, LABELS, INDEX_CELL_COUNT, 3, winners),
        "representation": create_poisson_spikes(cycles_ms, "01", REPRESENTATION_CELL_COUNT, 15),
    }
    parameters = run.parameters | {"backend": "cpu", "circuit": {"family": "cortical", "dt_ms": DT_MS, "nmda_ms": 100}}
    run = replace(run, parameters=parameters, history=history, layers=layers)
    run.cycles.loc[2, "outcome"] = "timeout"  # `cycles` is cached, and the clocked circuit has no such outcome
    return run


def get_shaded_spans(ax):
    """Return the start and stop of each shaded span in ms, by its legend label."""
    return {
        spans.get_label()[1:]: [tuple(path.get_extents().intervalx.round(6)) for path in spans.get_paths()]
        for spans in ax.collections
        if spans.get_gid() == "shading"
    }


@pytest.fixture(scope="module")
def self_paced_run():
    return create_self_paced_run(CYCLES_MS)


def test_clocked_raster_shades_phases(spiking_run):
    assert get_shaded_spans(tb.plots.raster(spiking_run)) == {
        "read": [(0, 40), (150, 190)],
        "normalise": [(40, 65), (190, 215)],
        "race": [(65, 125), (215, 275)],
        "write": [(125, 150), (275, 300)],
    }


@pytest.mark.parametrize("trial", [0, 1])
def test_self_paced_raster_shades_cycles_and_draws_every_index_spike(self_paced_run, trial):
    ax = tb.plots.raster(self_paced_run, trial=trial)
    assert get_shaded_spans(ax) == {"cycle": [*map(tuple, CYCLES_MS[trial])]}
    assert ax.get_xlim() == pytest.approx((0, CYCLES_MS[trial, -1, 1]))
    vertex_count = sum(len(path.vertices) for path in ax.collections[0].get_paths())
    assert vertex_count / 3 == (self_paced_run.layer("index").trial == trial).sum()


@pytest.mark.parametrize("trial", [0, 1])
def test_annotations_are_inside_their_cycles(self_paced_run, trial):
    ax = tb.plots.raster(self_paced_run, trial=trial)
    ax.figure.draw_without_rendering()
    texts = sorted(ax.texts, key=lambda text: text.xy[0])
    expected_labels = self_paced_run.labels.loc[trial].fillna("timeout").tolist()
    assert [text.get_text().removeprefix("class: ") for text in texts] == expected_labels
    boxes = get_bounding_boxes(texts, ax.figure)
    assert not has_overlap(boxes)
    extents_ms = np.array([box.transformed(ax.transData.inverted()).intervalx for box in boxes])
    assert (CYCLES_MS[trial, :, 0] <= extents_ms[:, 0]).all() and (extents_ms[:, 1] <= CYCLES_MS[trial, :, 1]).all()


def test_short_cycle_does_not_suppress_other_annotations():
    run = create_self_paced_run(np.array([[(0, 300), (300, 302), (302, 600), (600, 900)]]))
    assert sorted(text.xy[0] // 300 for text in tb.plots.raster(run).texts) == [0, 1, 2]


def test_long_self_paced_trial_shades_every_second_cycle():
    stops_ms = np.cumsum(np.arange(30, 60))
    cycles_ms = np.c_[stops_ms - 25, stops_ms]
    ax = tb.plots.raster(create_self_paced_run(cycles_ms[None]))
    assert get_shaded_spans(ax) == {"every second cycle": [*map(tuple, cycles_ms[1::2])]}


@pytest.mark.parametrize("layer", ["index", "representation"])
def test_rate_map_integrates_to_spike_count(self_paced_run, layer):
    mesh, spikes = tb.plots.rate_map(self_paced_run, layer, bin_ms=20).collections[0], self_paced_run.layer(layer)
    edges_ms = mesh.get_coordinates()[0, :, 0]
    assert edges_ms[-1] == pytest.approx(CYCLES_MS[0, -1, 1])
    spike_count = (mesh.get_array() * np.diff(edges_ms) / 1000).sum() * spikes.cells_per_ensemble
    assert spike_count == pytest.approx((spikes.trial == 0).sum())


@pytest.mark.filterwarnings("error::UserWarning")
def test_psth_spans_longest_trial_and_shades_cycles_of_single_trial_only(self_paced_run):
    figure = tb.plots.histogram_figure(self_paced_run, ["class"])
    assert figure.axes[0].get_xlim() == pytest.approx((0, CYCLES_MS.max()))
    assert get_shaded_spans(figure.axes[0]) == {} and get_legend_labels(figure) == ["95 % CI"]
    assert get_shaded_spans(tb.plots.histogram(self_paced_run, trials=[0])) == {"cycle": [*map(tuple, CYCLES_MS[0])]}


def test_report_and_notebook_describe_self_paced_run(self_paced_run, tmp_path):
    result = tb.Result(self_paced_run, figures=tb.plots.rasters(self_paced_run, "One trial."))
    report = save_and_parse_report(result, tmp_path)
    for page in report, ParsedPage(self_paced_run._repr_html_()):
        assert ["Cycle length", "90 to 450 ms"] in page.rows
        assert ["Circuit family", "cortical"] in page.rows
        assert ["Representation", "2 ensembles of 160 spiking cells"] in page.rows
    assert ["nmda_ms", "100", ""] in report.rows
    assert "Circuit changes" not in report.text  # `dt_ms` differs from the default of the clocked family only


def test_wait_is_not_shaded():
    model = tb.Model({"a": [1.0]}, {"index": ["a"]})
    ax = tb.plots.raster(tb.simulate(model, [tb.Wait(400), tb.Sample("index")]))
    shading = [collection for collection in ax.collections if collection.get_gid() == "shading"]
    assert min(path.vertices[:, 0].min() for collection in shading for path in collection.get_paths()) == 400
