"""Noise correlations and cross-correlograms, compared with Elephant, SciPy and analytic results."""

import neo
import numpy as np
import pytest
import quantities as pq
import xarray as xr
from elephant import spike_train_correlation
from elephant.conversion import BinnedSpikeTrain
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import snn_tb as tb
from snn_tb.measures import histograms
from snn_tb.measures.correlations import compute_mean_noise_correlation, compute_noise_correlations
from snn_tb.measures.correlograms import compute_correlograms
from tests.support.spike_trains import create_trial_recording, sample_poisson_trains

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def create_responses(values):
    return xr.DataArray(np.asarray(values, float), dims=("unit", "trial"))


def compute_elephant_correlogram(first, second, duration_s):
    trains = (neo.SpikeTrain(train[train < duration_s] * pq.s, duration_s * pq.s) for train in (first, second))
    binned = [BinnedSpikeTrain(train, 5 * pq.ms) for train in trains]
    return spike_train_correlation.cross_correlation_histogram(*binned, window=[-8, 8])[0].magnitude[:, 0]


def test_noise_correlations_agree_with_elephant_and_scipy():
    rng = np.random.default_rng(0)
    recording = create_trial_recording([sample_poisson_trains(rng, [1] * 30, 8) for _ in range(3)], [1] * 30)
    responses = histograms.window_counts(histograms.aligned_counts(recording, (0, 1)))
    result = compute_noise_correlations(responses)
    trains = [neo.SpikeTrain(recording.train(position) * pq.s, 30 * pq.s) for position in range(3)]
    expected = spike_train_correlation.correlation_coefficient(BinnedSpikeTrain(trains, 1 * pq.s))
    assert result["correlation"].tolist() == pytest.approx(expected[result["first"], result["second"]])
    responses[0, :5] = responses[1, 25:] = np.nan
    reference = stats.pearsonr(responses[0, 5:25], responses[1, 5:25])
    row = compute_noise_correlations(responses).loc[0, ["correlation", "low", "high", "trials"]]
    assert [*row] == pytest.approx([reference.statistic, *reference.confidence_interval(), 20])


@pytest.mark.slow
def test_conditions_remove_signal_correlation_and_intervals_cover_shared_variance():
    rng, by, covered = np.random.default_rng(1), np.arange(200) % 4, []
    for _ in range(20):
        # A shared Poisson count of mean 2 and a private one of mean 8 give a correlation of 0.2.
        responses = create_responses(10 * by + rng.poisson(2, 200) + rng.poisson(8, (8, 200)))
        pairs, mean = compute_noise_correlations(responses, by), compute_mean_noise_correlation(responses, by)
        covered.append([((pairs["low"] < 0.2) & (pairs["high"] > 0.2)).mean(), mean["low"] < 0.2 < mean["high"]])
    assert (np.mean(covered, axis=0) >= [0.9, 0.8]).all()
    assert [*mean[["correlation", "pairs", "trials"]]] == pytest.approx([pairs["correlation"].mean(), 28, 200])
    assert mean["high"] - mean["low"] < 0.2
    assert compute_noise_correlations(responses)["correlation"].min() > 0.8


def test_constant_units_and_unlabelled_trials_are_excluded():
    responses = create_responses([[1, 2, 3, 5, 5, 9], [2, 4, 6, 1, 7, 0], [0.1] * 6])
    by = ["a", "a", "a", "b", "b", None]
    result = compute_noise_correlations(responses, by)
    assert result["correlation"].tolist() == pytest.approx([1, np.nan, np.nan], nan_ok=True)
    assert result["trials"].tolist() == [3, 0, 0]
    assert compute_mean_noise_correlation(responses * 0, by)["pairs"] == 0


def test_correlogram_and_predictor_agree_with_elephant():
    rng, durations_s = np.random.default_rng(2), [0.5, 1, 0.4, 0.9, 0.2]
    first, second = (sample_poisson_trains(rng, durations_s, 60) for _ in range(2))
    recording = create_trial_recording([first, second], durations_s)
    raw = np.array([*map(compute_elephant_correlogram, first, second, durations_s)])
    result = compute_correlograms(recording, 0.04, 0.005, shift_predictor=False).isel(pair=0)
    assert result["coincidences"].values == pytest.approx(raw.mean(axis=0))
    assert result["high"].values == pytest.approx(stats.t.interval(0.95, 4, raw.mean(axis=0), stats.sem(raw))[1])
    partners = [(1, 3, 0.9), (3, 1, 0.9), (0, 2, 0.4), (2, 0, 0.4)]
    within = np.mean([compute_elephant_correlogram(first[a], second[a], stop) for a, _, stop in partners], axis=0)
    between = np.mean([compute_elephant_correlogram(first[a], second[b], stop) for a, b, stop in partners], axis=0)
    result = compute_correlograms(recording, 0.04, 0.005).isel(pair=0)
    expected = np.array([within, between, within - between])
    assert result[["coincidences", "predictor", "corrected"]].to_dataarray().values == pytest.approx(expected)
    assert result["trials"] == 4


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2), st.integers(0, 9)), max_size=25))
def test_correlogram_counts_pairs_within_trials_with_spikes_on_bin_edges(spikes):
    trains = [[[ms / 1000 for *key, ms in spikes if key == [unit, trial]] for trial in range(3)] for unit in range(2)]
    recording = create_trial_recording(trains, [0.01] * 3)
    result = compute_correlograms(recording, 0.009, pairs=[(0, 1), (1, 0)], shift_predictor=False)
    lags = [b[2] - a[2] for a in spikes for b in spikes if (a[0], b[0]) == (0, 1) and a[1] == b[1]]
    expected = np.bincount(np.array(lags, int) + 9, minlength=19) / 3
    assert result["coincidences"].values == pytest.approx(np.array([expected, expected[::-1]]))


def test_predictor_removes_stimulus_locking_and_preserves_delayed_copies():
    rng = np.random.default_rng(3)
    durations_s, by = rng.uniform(0.25, 0.8, 400), np.arange(400) % 2

    def get_fraction(trial, times):
        return np.exp(-(((times - 0.05 - 0.1 * by[trial]) / 0.01) ** 2))

    trains = [sample_poisson_trains(rng, durations_s, 200, get_fraction) for _ in range(6)]
    recording = create_trial_recording([*trains, [train + 0.004 for train in trains[0]]], durations_s)
    result = compute_correlograms(recording, 0.01, by=by)
    independent = result.isel(pair=result["second"].values < 6)
    expected = 200**2 * 0.001 * 0.01 * np.sqrt(np.pi / 2)  # the bin width times the integral of the squared rate
    assert independent["coincidences"].sel(lag_s=0).mean() == pytest.approx(expected, abs=4 * np.sqrt(expected / 400))
    assert 0.9 < ((independent["low"] < 0) & (independent["high"] > 0)).mean() < 0.99
    copy = result.isel(pair=5)
    assert copy["corrected"].idxmax() == 0.004
    peak = copy.sel(lag_s=0.004)
    assert peak["low"] < 2 * np.sqrt(np.pi) < peak["high"] < 1.2 * peak["corrected"]  # one per spike of a trial
    # Partners from different conditions leave the stimulus-locked coincidences in the result.
    assert compute_correlograms(recording, 0.01, pairs=[(0, 1)], by=np.arange(400) // 2)["corrected"].mean() > 0.2


def test_correlogram_excludes_unobserved_trials_and_aligns_to_event():
    trains = [[[0.1], [0.3], [0.1], [0.1]], [[0.102], [0.302], [0.102], []]]
    recording = create_trial_recording(trains, [1] * 4, [(0, 0, 4), (1, 0, 3)], cue_s=[0.1, 1.3, 2.1, 3.1])
    result = compute_correlograms(recording, 0.002, window_s=(0, 0.5), event="cue_s").isel(pair=0)
    assert result["trials"] == 2
    assert result["coincidences"].values.tolist() == result["predictor"].values.tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_lag_s": 5}, r"longest trial \(1 s\), not 5"),
        ({"pairs": [(0, 9)]}, "unknown unit 9"),
        ({"pairs": [0, 1]}, "at least one pair"),
        ({"pairs": []}, "at least one pair"),
        ({"by": ["a", "b"]}, "shift_predictor=False"),
        ({"by": ["a"]}, "one label per trial"),
        ({"bin_s": 1e-9, "max_lag_s": 0.9}, "GB of memory"),
    ],
)
def test_invalid_correlogram_options_are_rejected(options, message, monkeypatch):
    monkeypatch.setattr("snn_tb._utils.resources.get_available_memory", lambda: 10**9)
    with pytest.raises(tb.InputError, match=message):
        compute_correlograms(create_trial_recording([[[0.1], []], [[0.2], []]], [1, 1]), **options)


@pytest.mark.parametrize("responses", [np.ones((3, 4)), create_responses([[1, 2]]), xr.DataArray([1], dims="unit")])
def test_invalid_responses_are_rejected(responses):
    with pytest.raises(tb.InputError, match="at least two units"):
        compute_noise_correlations(responses)
