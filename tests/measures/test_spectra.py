"""Power spectra and spike-field locking, compared with Elephant, SciPy and analytic results."""

from itertools import permutations

import neo
import numpy as np
import pytest
import quantities as pq
import xarray as xr
from elephant import phase_analysis, signal_processing, spectral, sta
from elephant.conversion import BinnedSpikeTrain
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import snn_tb as tb
from snn_tb.measures import fields, spectra
from tests.support.spike_trains import create_trial_recording, sample_poisson_trains

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RATE_HZ = 1000


def create_trace(rows):
    """Create a trace with one channel, which is NaN after the end of each row."""
    values = np.full((len(rows), max(map(len, rows)), 1), np.nan)
    for trial, row in enumerate(rows):
        values[trial, : len(row), 0] = row
    return xr.DataArray(
        values, {"trial": range(len(rows)), "time_s": np.arange(values.shape[1]) / RATE_HZ, "unit": [0]}
    )


def create_signal(values):
    return neo.AnalogSignal(values, units="V", sampling_rate=RATE_HZ * pq.Hz)


def create_oscillation(rng, trial_count, get_fraction, rate_hz):
    """Return a recording of one unit, and a 40 Hz cosine with a random phase and length in each trial."""
    durations_s, offsets = rng.integers(500, 1000, trial_count) / RATE_HZ, rng.uniform(0, 2 * np.pi, trial_count)
    rows = [
        np.cos(80 * np.pi * np.arange(round(duration * RATE_HZ)) / RATE_HZ + offset)
        for duration, offset in zip(durations_s, offsets, strict=True)
    ]
    trains = sample_poisson_trains(rng, durations_s, rate_hz, lambda k, t: get_fraction(80 * np.pi * t + offsets[k]))
    return create_trial_recording([trains], durations_s), create_trace(rows)


@pytest.mark.parametrize("length", [200, 125])
def test_trace_spectrum_is_mean_of_elephant_spectra_of_unequal_trials(length):
    rng = np.random.default_rng(0)
    rows = [5 + rng.normal(size=size) for size in (700, 450, 201, 60)]
    result = spectra.compute_trace_spectrum(create_trace(rows), length / RATE_HZ).isel(unit=0)
    estimates = [spectral.welch_psd(create_signal(row), len_segment=length) for row in rows[:3]]
    expected = np.array([power.magnitude[0] for _, power in estimates])
    assert result["frequency_hz"].values == pytest.approx(estimates[0][0].magnitude)
    assert result["power"].values == pytest.approx(expected.mean(axis=0))
    low, high = stats.t.interval(0.95, 2, expected.mean(axis=0), stats.sem(expected))
    assert result[["low", "high"]].to_dataarray().values == pytest.approx(np.array([low.clip(0), high]))
    assert result["trials"] == 3


@given(st.floats(0.1, 100), st.integers(2, 48), st.lists(st.integers(100, 400), min_size=1, max_size=4))
def test_spectrum_of_sinusoid_peaks_at_its_frequency_and_integrates_to_its_variance(amplitude, harmonic, sizes):
    rows = [amplitude * np.sin(2 * np.pi * harmonic * np.arange(size) / 100) for size in sizes]
    power = spectra.compute_trace_spectrum(create_trace(rows), 0.1)["power"][0]
    assert power.idxmax() == pytest.approx(10 * harmonic)
    assert power.sum() * 10 == pytest.approx(amplitude**2 / 2)


def test_spike_spectrum_agrees_with_elephant_in_window_and_excludes_unobserved_trials():
    durations_s = [1, 0.6, 0.8]
    trains = sample_poisson_trains(np.random.default_rng(1), durations_s, 80)
    recording = create_trial_recording([trains, trains], durations_s, observed=[(0, 0, 3), (1, 0, 1.3)])
    result = spectra.compute_spike_spectrum(recording, 0.2, window_s=(0.1, 0.9))
    expected = []
    for train, stop_s in zip(trains, np.minimum(durations_s, 0.9), strict=True):
        selected = neo.SpikeTrain(train[(train >= 0.1) & (train < stop_s)] * pq.s, stop_s * pq.s, t_start=0.1 * pq.s)
        rates = BinnedSpikeTrain(selected, 1 * pq.ms).to_array()[0] * float(RATE_HZ)
        expected.append(spectral.welch_psd(create_signal(rates), len_segment=200)[1].magnitude[0])
    assert result["power"].values == pytest.approx(np.array([np.mean(expected, axis=0), expected[0]]))
    assert result["trials"].values.tolist() == [3, 1]
    assert result["low"][1].isnull().all()


def test_poisson_spectrum_is_twice_the_rate_within_intervals():
    rng = np.random.default_rng(2)
    durations_s = rng.uniform(0.3, 1, 200)
    recording = create_trial_recording([sample_poisson_trains(rng, durations_s, 50) for _ in range(10)], durations_s)
    result = spectra.compute_spike_spectrum(recording, 0.25).isel(frequency_hz=slice(2, -1))
    assert result["power"].mean() == pytest.approx(100, rel=4 / np.sqrt(len(recording.time_s) / 2))
    assert 0.9 < ((result["low"] < 100) & (result["high"] > 100)).mean() < 0.99


def test_field_locking_recovers_von_mises_parameters():
    recording, trace = create_oscillation(np.random.default_rng(3), 150, lambda x: np.exp(np.cos(x - 1) - 1), 100)
    result = fields.compute_field_locking(recording, trace, (25, 60)).loc[0]
    expected, error = special.i1(1) / special.i0(1), 1 / np.sqrt(2 * result["spikes"])
    assert result["strength"] == pytest.approx(expected, abs=4 * error)
    assert result["phase"] == pytest.approx(1, abs=4 * error / expected)
    assert result["low"] < expected**2 < result["high"] < result["low"] + 10 * error * expected
    assert result["trials"] == 150
    # Each trial has its own phase, so the locking disappears if the trace's trials are mismatched.
    shuffled = trace.assign_coords(trial=np.roll(trace["trial"], 1))
    assert abs(fields.compute_field_locking(recording, shuffled, (25, 60)).loc[0, "trial_ppc"]) < 0.01


def test_field_locking_agrees_with_elephant_and_with_mean_over_spike_pairs():
    recording, trace = create_oscillation(np.random.default_rng(4), 5, lambda x: np.exp(np.cos(x + 2) - 1), 60)
    result, phases = fields.compute_field_locking(recording, trace, (25, 60), edge_s=0.15).loc[0], []
    for start_s, values in zip(recording.trials["start_s"], trace, strict=True):
        signal = create_signal(values.dropna("time_s").values)
        filtered = signal_processing.butter(signal, 25 * pq.Hz, 60 * pq.Hz, order=3, filter_function="sosfiltfilt")
        times = recording.train(0) - start_s
        train = neo.SpikeTrain(times[(times >= 0.15) & (times < (len(signal) - 151) / RATE_HZ)] * pq.s, signal.t_stop)
        analytic = signal_processing.hilbert(filtered, padding=None)
        phases.append(np.ravel(phase_analysis.spike_triggered_phase(analytic, train, interpolate=True)[0][0]))
    angle, length = phase_analysis.mean_phase_vector(np.concatenate(phases))
    assert result["spikes"] == sum(map(len, phases))
    assert (result["phase"], result["strength"]) == pytest.approx((angle, length), abs=0.003)  # Padding differs.

    def compute_ppc(trials):
        return np.concatenate([np.cos(a[:, None] - b).ravel() for a, b in permutations(trials, 2)]).mean()

    jackknife = [compute_ppc(phases[:trial] + phases[trial + 1 :]) for trial in range(5)]
    assert result["trial_ppc"] == pytest.approx(compute_ppc(phases), abs=0.003)
    assert result["high"] - result["trial_ppc"] == pytest.approx(
        stats.t.ppf(0.975, 4) * 2 * np.std(jackknife), rel=0.03
    )


def test_bursts_inflate_ppc_but_not_trial_ppc():
    rng = np.random.default_rng(5)
    trains = [[np.full(10, rng.uniform(0.1, 0.4)) for _ in range(20)] for _ in range(200)]
    trace = create_trace([np.cos(80 * np.pi * np.arange(500) / RATE_HZ)] * 20)
    result = fields.compute_field_locking(create_trial_recording(trains, [0.5] * 20), trace, (25, 60))
    tolerance = 4 / 20 / np.sqrt(200)
    assert result["ppc"].mean() == pytest.approx(9 / 199, abs=tolerance)
    assert result["trial_ppc"].mean() == pytest.approx(0, abs=tolerance)


def test_coherence_agrees_with_elephant_and_is_nan_for_silent_unit():
    rng = np.random.default_rng(6)
    (train,), values = sample_poisson_trains(rng, [3], 50), rng.normal(size=3000)
    result = fields.compute_field_coherence(create_trial_recording([[train], [[]]], [3]), create_trace([values]), 0.2)
    expected, _ = sta.spike_field_coherence(create_signal(values), neo.SpikeTrain(train * pq.s, 3 * pq.s), nperseg=200)
    assert result["coherence"].values[0] == pytest.approx(expected.magnitude[:, 0])
    assert result["coherence"][1].isnull().all()
    assert (result["trials"][0], result["segments"][0]) == (1, 29)


def test_coherence_of_train_with_itself_plus_equal_noise_is_one_half():
    rng = np.random.default_rng(7)
    sizes = rng.integers(300, 900, 100)
    trains = sample_poisson_trains(rng, sizes / RATE_HZ, 100)
    rows = [
        np.bincount((train * RATE_HZ).astype(int), minlength=size) + rng.normal(0, np.sqrt(0.1), size)
        for train, size in zip(trains, sizes, strict=True)
    ]
    recording = create_trial_recording([trains], sizes / RATE_HZ)
    result = fields.compute_field_coherence(recording, create_trace(rows), 0.25).isel(unit=0)
    assert result["coherence"].mean() == pytest.approx(0.5, abs=4 * 0.25 * np.sqrt(2 / len(recording.time_s)) + 0.002)
    assert 0.88 < ((result["low"] < 0.5) & (result["high"] > 0.5)).mean() < 1


def test_split_field_pads_with_nan_and_uses_trial_ids():
    recording = create_trial_recording([[[], [], []]], [0.3, 0.2, 0.3], trial=[7, 8, 9])
    trace = fields.split_field(recording, np.arange(6), 10, start_s=0.1)
    np.testing.assert_equal(trace.values[..., 0], [[np.nan, 0, 1], [2, 3, np.nan], [4, 5, np.nan]])
    assert trace["trial"].values.tolist() == [7, 8, 9]


@pytest.mark.slow
def test_measures_match_trials_of_partly_recorded_run():
    model = tb.Model({"Dog": [2, -2], "Cat": [-2, 2]}, {"class": ["Dog", "Cat"]})
    steps = [tb.Repeat([tb.Sample("class", beta=0)], until=3, max_cycles=9)]
    run = tb.simulate(model, steps, 12, record=["z", "interneurons"], record_trials=[3, 5, 6, 10], record_every_ms=1)
    trace, recording = run.trace("z"), tb.Recording.of_run(run)
    assert trace.isnull().any()
    segment_counts = 2 * run.trials["cycles"][[3, 5, 6, 10]] - 1
    for layer in "index", "interneurons":  # The index layer is recorded in all trials.
        result = fields.compute_field_coherence(tb.Recording.of_run(run, layer), trace, run.cycle_s)
        assert set(result["segments"].values) == {segment_counts.sum()}
    # The normaliser and the index cells both follow the pacemaker.
    locking = fields.compute_field_locking(recording, trace, (1 / run.cycle_s, 1.5 / run.cycle_s))
    assert locking["low"].median() > 0


TRACE, RECORDING = create_trace([np.ones(500), np.ones(300)]), create_trial_recording([[[0.1], []]], [0.5, 0.3])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (spectra.compute_trace_spectrum, (np.ones(9), 0.1), "must be a non-empty DataArray"),
        (spectra.compute_trace_spectrum, (TRACE[:, [0, 1, 5]], 0.1), "equal intervals"),
        (spectra.compute_trace_spectrum, (TRACE, 0.6), r"longest trial \(0.5 s\), not 0.6"),
        (spectra.compute_trace_spectrum, (TRACE, np.nan), "segment_s must be"),
        (spectra.compute_trace_spectrum, (TRACE[1], 0.4), "contains NaN"),
        (spectra.compute_spike_spectrum, (RECORDING, 0.1, 0), "bin_s must be"),
        (spectra.compute_spike_spectrum, (RECORDING, 0.1, 0.001, (2, 3)), "No trial has a whole bin"),
        (spectra.compute_spike_spectrum, (RECORDING, 0.1, 0.001, (1, 0)), "window_s must be"),
        (fields.compute_field_locking, (RECORDING, TRACE, (30, 600)), "band_hz must increase"),
        (fields.compute_field_locking, (RECORDING, TRACE, (2, 8)), "1.5 s of finite values"),
        (fields.compute_field_locking, (RECORDING, TRACE, (30, 60), -1), "edge_s must be"),
        (fields.compute_field_coherence, (RECORDING, TRACE[..., [0, 0]], 0.1), "one channel, not 2"),
        (fields.compute_field_coherence, (RECORDING, TRACE.assign_coords(trial=[5, 6]), 0.1), "no trial in common"),
        (fields.split_field, (RECORDING, np.ones(9), 10, 50), "No trial overlaps"),
        (fields.split_field, (RECORDING, np.ones(9), 0), "rate_hz must be"),
    ],
)
def test_invalid_input_is_rejected(function, arguments, message):
    with pytest.raises(tb.InputError, match=message):
        function(*arguments)
