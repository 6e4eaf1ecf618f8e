"""Measures the CPU time of the spectral and pairwise measures, on Poisson trains in trials of unequal length.

Run `uv run python -m benchmarks.spike_measures [UNIT_COUNT TRIAL_COUNT]`.
"""

import sys
import time

import numpy as np
import pandas as pd

import snn_tb as tb
from snn_tb.measures import correlations, correlograms, fields, histograms, spectra

RATE_HZ, FIELD_RATE_HZ = 10, 1000


def main(unit_count=300, trial_count=1000):
    rng = np.random.default_rng(0)
    edges_s = np.r_[0, np.cumsum(rng.uniform(0.5, 1.5, trial_count))]
    spike_count = round(unit_count * RATE_HZ * edges_s[-1])
    trials = pd.DataFrame({"start_s": edges_s[:-1], "stop_s": edges_s[1:]})
    spikes = rng.integers(unit_count, size=spike_count), rng.uniform(0, edges_s[-1], spike_count)
    recording = tb.Recording.of_spikes(*spikes, pd.DataFrame({"unit": range(unit_count)}), trials)
    trace = fields.split_field(recording, rng.normal(size=round(edges_s[-1] * FIELD_RATE_HZ)), FIELD_RATE_HZ)
    responses = histograms.window_counts(histograms.aligned_counts(recording, (0, 0.5)))
    print(recording)
    for function, *arguments in [
        (spectra.compute_trace_spectrum, trace, 0.25),
        (spectra.compute_spike_spectrum, recording, 0.25),
        (fields.compute_field_locking, recording, trace, (30, 60)),
        (fields.compute_field_coherence, recording, trace, 0.25),
        (correlations.compute_noise_correlations, responses),
        (correlations.compute_mean_noise_correlation, responses),
        (correlograms.compute_correlograms, recording),
    ]:
        start = time.process_time()
        function(*arguments)
        print(f"{function.__name__}: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
