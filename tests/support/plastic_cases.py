"""A small model, and steps that use every plasticity rule on it."""

import numpy as np

import snn_tb as tb


def create_plastic_model():
    embeddings = dict(zip("abcd", np.random.default_rng(0).normal(0, 0.5, (4, 8)), strict=True))
    return tb.Model(embeddings, {"class": [*"abc"], "other": ["d"]}, links=[("a", "r", "b", 2.0)])


def create_plastic_steps(presentation_count, seed=0):
    generator, steps = np.random.default_rng(seed), []
    states = generator.normal(0, 3, (3, 8))
    for number in range(presentation_count):
        label = "abc"[number % 3]
        steps += [tb.Clear(), tb.Show(states[number % 3] + generator.normal(0, 0.3, 8))]
        steps += [tb.Teach("class", label, 0.5), tb.Reward("class", "a", 0.5), tb.Bind("r", "c", 1)]
        steps += [tb.Categorize("kind", 0.05, 0.3, capacity=3), tb.Bind("r", label, 3), tb.Prime("r")]
        steps += [tb.Sample("class"), tb.Teach("class", None, 0.2)]
    steps += [tb.Sample("kind"), tb.Store("first"), tb.Bind("s", "b"), tb.Store("second")]
    return [*steps, tb.Teach("episode", "first", 0.5)]
