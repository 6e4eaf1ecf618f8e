"""Simulated values have a sample size and a 95 % interval. Those of the exact model are labelled as sampled."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import snn_tb as tb
from snn_tb._utils.formatting import format_summary_rows
from snn_tb.experiments.experiment import to_json_value
from snn_tb.experiments.fitting.resampling import estimate_curves
from snn_tb.measures import intervals, response_times
from snn_tb.plots.sweep import select_notable_columns
from snn_tb.plots.tables import SummaryTables
from tests.support.plotting import get_legend_labels

TRIAL_COUNT, SEED_COUNT = 100, 100
EXPERIMENT = tb.Experiment(TRIAL_COUNT, 0, "exact", tb.Circuit())
STEPS = [tb.Sample("side")]
TABLE = pd.DataFrame({"sampled": [0.3, 0.6], "exact": [0.25, 0.5], "exact_margin": [0.125, 0.0625]}, [1, 2])
INTERVALS = [[0.125, 0.375], [0.4375, 0.5625]]


def create_coin_model(probability):
    biases = {"left": np.log(probability), "right": np.log1p(-probability)}
    return tb.Model({"left": [0.0], "right": [0.0]}, {"side": ["left", "right"]}, biases)


def is_left(run):
    return run.labels[0] == "left"


@pytest.fixture(scope="module")
def run():
    return tb.simulate(create_coin_model(0.5), STEPS, 2, backend="exact")


@pytest.mark.parametrize("trial_count", [1, 10, 200])
def test_binomial_margin_is_the_longer_side_of_clopper_pearson(trial_count):
    for count in {0, 1, trial_count // 2, trial_count}:
        low, high = stats.binomtest(count, trial_count).proportion_ci()
        expected = max(count / trial_count - low, high - count / trial_count)
        assert intervals.compute_proportion_interval(count / trial_count, trial_count) == pytest.approx([low, high])
        assert intervals.compute_binomial_margin(count / trial_count, trial_count) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("measure", "has_conditions", "scale"),
    [
        (is_left, True, 1),
        pytest.param(lambda run: 7 * is_left(run), True, 7, marks=pytest.mark.slow),
        pytest.param(lambda run: {"left": is_left(run).mean()}, False, 1, marks=pytest.mark.slow),
    ],
    ids=["binomial", "student", "replicates"],
)
def test_interval_covers_a_known_probability(measure, has_conditions, scale):
    model, conditions = create_coin_model(0.3), EXPERIMENT.conditions(only=[0]) if has_conditions else None
    table = pd.concat(
        replace(EXPERIMENT, seed=10 * seed).measure(model, STEPS, measure, conditions)[1] for seed in range(SEED_COUNT)
    )
    for column in "exact", "sampled":
        covered_count = ((table[column] - 0.3 * scale).abs() <= table[f"{column}_margin"]).sum()
        assert covered_count >= stats.binom.ppf(0.001, SEED_COUNT, 0.95)
    assert (table["n"] == TRIAL_COUNT).all()
    # Student's t with three degrees of freedom gives 2.9 standard errors on average, and the other two about 2.
    standard_error = scale * np.sqrt(0.3 * 0.7 / TRIAL_COUNT)
    expected, tolerance = (2.1, 0.2) if has_conditions else (2.93, 4 * 1.24 / np.sqrt(SEED_COUNT))
    assert table["exact_margin"].mean() / standard_error == pytest.approx(expected, abs=tolerance)


def test_margin_is_positive_if_a_rare_event_was_not_sampled():
    model, conditions = create_coin_model(1e-5), EXPERIMENT.conditions(only=[0])
    for table in (
        EXPERIMENT.measure(model, STEPS, is_left, conditions)[1],
        EXPERIMENT.measure(model, STEPS, lambda run: 2 + is_left(run), conditions)[1] - [2, 2, 0, 0, 0],
        EXPERIMENT.measure(model, STEPS, lambda run: {"left": is_left(run).mean()})[1],
    ):
        assert table["exact"].item() == 0
        assert 1e-5 < table["exact_margin"].item() < 10 / TRIAL_COUNT


def test_margin_is_zero_without_a_sample_step_and_needs_no_replicates():
    runs = []

    def read_gamma(run):
        runs.append(run)
        return run.gamma[:, 0]

    table = EXPERIMENT.measure(create_coin_model(0.5), [tb.Show([[0.0], [1.0]]), tb.Read()], read_gamma, trials=2)[1]
    assert (table["exact_margin"].tolist(), len(runs)) == ([0, 0], 2)


def test_margins_of_aggregated_rows():
    table = pd.DataFrame({"sampled": [1.0, 2], "exact": [3.0, 5], "exact_margin": [0.3, 0.4]})
    assert intervals.aggregate_rows(table, "mean").tolist() == pytest.approx([1.5, 4, 0.25])
    assert intervals.aggregate_rows(table, "min").tolist() == pytest.approx([1, 3, 0.4 * 2.2414 / 1.96], abs=1e-4)
    assert np.isnan(intervals.aggregate_rows(table.assign(exact_margin=[0.3, np.nan]), "mean")["exact_margin"])


def test_aggregated_rows_keep_their_sample_sizes_and_sampled_margins():
    table = TABLE.assign(sampled_margin=[0.3, 0.4], n=[10, 30])
    assert intervals.aggregate_rows(table, "mean")[["sampled_margin", "n"]].tolist() == pytest.approx([0.25, 40])
    assert [intervals.aggregate_rows(table, statistic)["n"] for statistic in ("min", "max")] == [10, 30]


def test_values_per_trial_give_each_run_its_own_margin():
    sampled = intervals.stack_trials({"a": [1, 4, 2, 8], "b": [1, 3, np.nan, np.nan]})
    table = intervals.build_table(sampled, 10 * sampled, [], 4)
    expected = [stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) for values in ([1, 4, 2, 8], [1, 3])]
    assert table[["sampled", "n"]].to_dict("index") == {"a": {"sampled": 3.75, "n": 4}, "b": {"sampled": 2, "n": 2}}
    assert table["sampled_margin"].tolist() == pytest.approx(expected)
    assert table["exact_margin"].tolist() == pytest.approx(10 * np.array(expected))


def test_bootstrap_margins_of_curves_match_the_standard_error():
    generator, condition_count = np.random.default_rng(0), 50
    trials = pd.DataFrame({"level": np.repeat(range(condition_count), 100), "value": generator.normal(size=5000)})

    def compute_curves(rows):
        return {"mean": rows.groupby("level")["value"].mean()}

    table = estimate_curves(compute_curves, trials)["mean"]
    # An SD from 30 resamples of 100 values has a relative error of 15 %.
    expected = pytest.approx(stats.t.ppf(0.975, 29) * 0.1, rel=4 * 0.15 / np.sqrt(condition_count))
    assert table["sampled_margin"].mean() == expected
    assert (table["n"] == 100).all()
    assert (
        estimate_curves(compute_curves, trials, {"mean": "value > 0"})["mean"]["n"].sum() == (trials["value"] > 0).sum()
    )
    assert estimate_curves(compute_curves, trials[:3])["mean"]["sampled_margin"].isna().all()


def test_rt_quantiles_are_averaged_over_subjects_and_exclude_errors():
    times_s = [*np.linspace(0, 1, 11), *np.linspace(0, 3, 21), 99]
    trials = pd.DataFrame({"subject": [0] * 11 + [1] * 22, "level": 1, "rt_s": times_s, "correct": [1] * 32 + [0]})
    assert response_times.compute_quantiles(trials, "level").tolist() == pytest.approx([0.2, 0.6, 1, 1.4, 1.8])


def test_jackknife_margin_of_a_mean_equals_t_margin():
    values = np.array([1.0, 4, 2, 8, 5])
    leave_one_out_means = pd.DataFrame([(values.sum() - values) / 4])
    expected = stats.t.ppf(0.975, 4) * stats.sem(values)
    assert intervals.compute_jackknife_margins(leave_one_out_means).item() == pytest.approx(expected)


def draw_paired_bars(run, table, quantity):
    return tb.plots.paired_bars(
        run, ["a", "b"], table["exact"], table["sampled"], exact_margin=table.get("exact_margin")
    )


def get_label_text(ax):
    return " ".join([*get_legend_labels(ax.figure), ax.get_xlabel()]).lower()


@pytest.mark.parametrize(
    ("draw", "axis"),
    [(tb.plots.measured_bars, 0), (tb.plots.measured_scatter, 0), (tb.plots.measured_curves, 1), (draw_paired_bars, 1)],
)
def test_plots_label_sampled_values_and_draw_their_intervals(run, draw, axis):
    ax = draw(run, TABLE, "Rate")
    assert "exact model, sampled" in get_label_text(ax)
    drawn = {
        value for collection in ax.collections for path in collection.get_paths() for value in path.vertices[:, axis]
    }
    assert sorted(drawn) == np.ravel(INTERVALS).tolist()
    assert "exact model, sampled" in get_label_text(draw(run, TABLE.assign(exact_margin=np.nan), "Rate"))
    for table in TABLE.assign(exact_margin=0.0), TABLE.drop(columns="exact_margin"):
        ax = draw(run, table, "Rate")
        assert "sampled" not in get_label_text(ax)
        assert not ax.collections


@pytest.mark.parametrize(
    ("draw", "axis"), [(tb.plots.measured_bars, 0), (tb.plots.measured_scatter, 1), (tb.plots.measured_curves, 1)]
)
def test_plots_draw_the_intervals_and_sample_sizes_of_the_run(run, draw, axis):
    ax = draw(run, TABLE.assign(exact_margin=0.0, sampled_margin=[0.1, 0.05], n=[20, 1000]), "Rate")
    bounds = [segment[:, axis] for error_bars in ax.collections for segment in error_bars.get_segments()]
    np.testing.assert_allclose(bounds, [[0.2, 0.4], [0.55, 0.65]])
    assert ax.get_title("right") == "n = 20–1,000"


def test_sweep_figure_pools_the_margins_of_seeds():
    table = pd.DataFrame({"x": [1, 1, 2, 2], "seed": [0, 1] * 2, "y.sampled": 1.0, "y.exact": 2.0})
    figure = tb.plots.sweep_figure(table.assign(**{"y.exact_margin": [0.3, 0.4] * 2}), ["x", "seed"], ["y.sampled"])
    (bars,) = (collection for collection in figure.axes[0].collections if collection.get_gid() == "margin")
    np.testing.assert_allclose(bars.get_segments()[0][:, 1], [1.75, 2.25])
    assert "Exact model, sampled, 95 % CI" in get_legend_labels(figure)
    figure = tb.plots.sweep_figure(table.assign(**{"y.exact_margin": 0.0}), ["x", "seed"], ["y.sampled"])
    assert get_legend_labels(figure) == ["Mean ± SD of 2 seeds", "Exact"]
    columns = [
        "y.sampled.a",
        "y.exact.a",
        "y.exact_margin.a",
        "y.sampled_margin.a",
        "y.n.a",
        "z.b",
        "exact_z.b",
        "exact_margin_z.b",
    ]
    assert select_notable_columns(dict.fromkeys(columns, True)) == ["y.sampled.a", "z.b"]


def test_report_and_terminal_label_sampled_values():
    summary = to_json_value({"random": TABLE, "fixed": TABLE.assign(exact_margin=0.0)})
    summary |= {"rate": 0.3, "exact_rate": 0.25, "exact_margin_rate": 0.02, "gain": 0.3, "exact_gain": 0.25}
    assert [
        (table.columns[-1], table.rows[0]) for table in SummaryTables(summary, "Spikes").create_result_tables()
    ] == [
        ("Exact model, sampled (95 % CI)", ["Rate", "0.300", "0.250 ± 0.020"]),
        ("Exact", ["Gain", "0.300", "0.250"]),
        ("Exact model, sampled (95 % CI)", ["1", "0.300", "0.250 ± 0.12"]),
        ("Exact", ["1", "0.300", "0.250"]),
    ]
    rows = dict(format_summary_rows(summary))
    assert rows["Exact rate (sampled)"] == "0.2500 ± 0.020"
    assert rows["Random: exact (sampled)"].startswith("1 0.2500 ± 0.12")
    assert rows["Fixed: exact"] == "1 0.2500, 2 0.5000"


def test_report_and_terminal_show_the_margin_and_sample_size_of_the_run():
    table = TABLE.assign(exact_margin=0.0, sampled_margin=0.02, n=400.0)
    summary = to_json_value({"curve": table, "single": table.loc[1]})
    for text_table in SummaryTables(summary, "Spikes").create_result_tables():
        assert list(text_table.columns) == ["", "Spikes (95 % CI)", "Exact", "n"]
        assert text_table.rows[0][1:] == ["0.300 ± 0.020", "0.250", "400"]
    assert dict(format_summary_rows(summary))["Single"] == "sampled 0.3000 ± 0.020, exact 0.2500, n 400"


def test_behavioural_curves_have_margins_that_cover_the_analytic_accuracy():
    settings = {"coherences": (0.05, 0.1), "gain": 8, "lead": 2, "lead_sd": 0, "collapse_hz": 0, "leak": 0, "lapse": 0}
    curve = pd.DataFrame(tb.run_protocol("decision", settings, backend="exact").summary["curves"]["motion accuracy"])
    # A random walk to a lead of 2 has twice the log odds of one sample.
    expected = 1 / (1 + np.exp(-2 * 8 * np.tanh(np.array([0.05, 0.1]) * 8 / 8)))
    standard_errors = np.sqrt(expected * (1 - expected) / 3000)
    assert (abs(curve["exact"] - expected) < curve["exact_margin"]).all()
    assert (curve["exact_margin"] < 4 * stats.t.ppf(0.975, 3) * standard_errors).all()
    assert (abs(curve["sampled"] - expected) < 4 * standard_errors).all() and (curve["n"] == 3000).all()
    # The bootstrap standard error has a relative error of 13 %.
    np.testing.assert_allclose(curve["sampled_margin"], stats.t.ppf(0.975, 29) * standard_errors, rtol=3 * 0.13)
