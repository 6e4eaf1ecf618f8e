"""Simulated sessions of the three experiments. The pictures are handwritten digits, in ten categories."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from snn_tb.protocols._stimuli import digits

import snn_tb as tb

CATEGORY_COUNT, ENSEMBLE_COUNT = 10, 32
TIMINGS_S = {"screening": (0.6, 1.2), "old-new": (2.0, 3.6), "objects": (0.5, 1.5)}
"""The stimulus duration and the SOA of each experiment."""


class Design(NamedTuple):
    """The size of a session. Depending on the experiment, a stimulus is a picture, a category or an object."""

    experiment: str
    stimulus_count: int
    repeat_count: int


def train_category_model(progress: tb.Progress, seed: int, updates: int) -> tb.Model:
    """Train a model to classify the training digits."""
    train, progress_bar = digits.split_dataset(seed)[0], progress("Learning", updates)
    inputs, labels = digits.encode_images(train.images), {"category": train.digits.astype(str)}
    return tb.learn_perception(inputs, labels, ENSEMBLE_COUNT, updates=updates, seed=seed, progress=progress_bar)


class Subject:
    """A model trained on the categories for `updates` gradient steps, with held-out pictures to present to it."""

    def __init__(self, experiment: tb.Experiment, updates: int) -> None:
        """Train the model, or load it from the cache."""
        self.seed = experiment.seed
        self.test_set = digits.split_dataset(self.seed)[1]
        self.model = experiment.learned(train_category_model, self.seed, updates)

    def simulate_session(self, experiment: tb.Experiment, design: Design, layer: str) -> tb.Run:
        """Store an index per studied picture, then present the design's pictures and record `layer`."""
        generator = np.random.default_rng([self.seed, 1])
        studied, presented, trials = self._create_stimuli(design, generator)
        storage_steps = [tb.Show(digits.encode_images(studied)), tb.Store("picture", "picture")]
        model = experiment.simulate(self.model, storage_steps).joined_model()

        order = generator.permutation(len(trials))
        stimulus_cycles, trial_cycles = (seconds / experiment.cycle_s for seconds in TIMINGS_S[design.experiment])
        samples = [tb.Sample("picture"), tb.Sample("category")] * max(1, round(stimulus_cycles / 2))
        interval = [tb.Read()] * max(1, round(trial_cycles) - len(samples))
        steps = [tb.Show(digits.encode_images(presented[order])), *samples, tb.Clear(), *interval]
        return experiment.simulate(model, steps, record=layer).with_trial_columns(**trials.iloc[order].to_dict("list"))

    def _create_stimuli(
        self, design: Design, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
        """Return the studied pictures, the presented pictures, and the conditions of the presentations."""
        repeat, stimulus = np.divmod(np.arange(design.stimulus_count * design.repeat_count), design.stimulus_count)
        trials = pd.DataFrame({"stimulus": stimulus})
        if design.experiment == "old-new":  # half of the studied pictures are repeated, among as many new ones
            studied, new = np.split(self._sample_pictures(np.tile(stimulus, 2), generator), 2)
            is_old = repeat % 2 == 0
            return studied, np.where(is_old[:, None, None], studied, new), trials.assign(is_old=is_old.astype(int))
        studied = self._sample_pictures(np.arange(design.stimulus_count) % CATEGORY_COUNT, generator)
        if design.experiment == "objects":
            return studied, digits.distort_images(studied[stimulus], generator), trials
        return studied, studied[stimulus], trials

    def _sample_pictures(self, classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Sample a distinct picture for each entry of `classes`. When a class is exhausted, use distorted copies."""
        pictures = np.empty((len(classes), digits.IMAGE_SIZE, digits.IMAGE_SIZE))
        for digit in np.unique(classes):
            originals = generator.permutation(self.test_set.images[self.test_set.digits == digit])
            count = (classes == digit).sum()
            copies = digits.distort_images(np.resize(originals, (count, *originals.shape[1:])), generator)
            pictures[classes == digit] = np.concatenate([originals, copies])[:count]
        return pictures


def draw_onsets_s(run: tb.Run, delay_ms: float, generator: np.random.Generator) -> np.ndarray:
    """Return the onset of each trial's picture on the clocked circuit, relative to the trial's start.

    The pacemaker is not locked to the stimulus. The onset therefore precedes the trial's start by `delay_ms` plus a
    uniform wait of up to the duration of the trial's first cycle.
    """
    return -generator.uniform(0, run.get_cycle_starts(1)) - delay_ms / 1000


def sample_units(
    run: tb.Run, layer: str, unit_count: int, onsets_s: np.ndarray, generator: np.random.Generator
) -> tb.Recording:
    """Sample `unit_count` random cells of `layer`, and add each trial's stimulus onset as `onset_s`."""
    recording = tb.Recording.of_run(run, layer)
    trials = recording.trials.assign(onset_s=recording.trials["start_s"] + onsets_s)
    positions = np.sort(generator.permutation(len(recording.units))[:unit_count])
    trains = [recording.train(position) for position in positions]
    return replace(
        recording,
        time_s=np.concatenate(trains),
        bounds=np.cumsum([0, *map(len, trains)]),
        units=recording.units.iloc[positions].reset_index(drop=True),
        trials=trials,
        observed=pd.DataFrame({"position": range(len(positions)), "start_s": 0.0, "stop_s": trials["stop_s"].max()}),
    )
