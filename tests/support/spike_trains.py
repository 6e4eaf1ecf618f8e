"""Recordings from spike times that are given per trial."""

import numpy as np
import pandas as pd

import snn_tb as tb


def create_trial_recording(trains, durations_s, observed=None, **columns):
    """Create a recording of contiguous trials. `trains[unit][trial]` has times in seconds from the trial's start."""
    edges = np.r_[0, np.cumsum(durations_s)]
    times = [
        np.concatenate([start + np.asarray(train) for start, train in zip(edges, unit, strict=False)])
        for unit in trains
    ]
    position = np.repeat(np.arange(len(times)), [len(unit) for unit in times])
    trials = pd.DataFrame({"start_s": edges[:-1], "stop_s": edges[1:], **columns})
    intervals = None if observed is None else pd.DataFrame(observed, columns=["position", "start_s", "stop_s"])
    units = pd.DataFrame({"unit": range(len(trains))})
    return tb.Recording.of_spikes(position, np.concatenate(times), units, trials, intervals)


def sample_poisson_trains(rng, durations_s, rate_hz, get_fraction=None):
    """Sample one unit's trains. `get_fraction(trial, times)` is the rate as a fraction of `rate_hz`, by default 1."""
    trains = [np.sort(rng.uniform(0, duration, rng.poisson(rate_hz * duration))) for duration in durations_s]
    if get_fraction is None:
        return trains
    return [train[rng.random(len(train)) < get_fraction(trial, train)] for trial, train in enumerate(trains)]
