"""Estimates from few samples: the fallacies of a Bayesian sampler (7.3.6), and the fusion of two memories (9.1)."""

from itertools import takewhile

import numpy as np
import pandas as pd
from scipy.special import entr

import snn_tb as tb
from snn_tb.measures import intervals

SAMPLE_COUNTS = [1, 2, 4, 8, 16, 32]
BELIEFS = {
    "occupation": {"feminist teller": 0.1, "other teller": 0.2, "feminist": 0.5, "neither": 0.2},
    "few engineers": {"rare engineer": 0.3, "common lawyer": 0.7},
    "many engineers": {"common engineer": 0.7, "rare lawyer": 0.3},
}
PERSISTENCE = 1.0
"""The odds that a sample repeats the previous one instead of being a new draw from the beliefs."""
QUESTIONS = {
    "packed": ("occupation", None, ["feminist teller", "other teller"]),
    "unpacked": ("occupation", "feminist teller", ["feminist teller", "other teller"]),
    "conjunction": ("occupation", "feminist teller", ["feminist teller"]),
    "rare": ("few engineers", "rare engineer", ["rare engineer"]),
    "common": ("many engineers", "common engineer", ["common engineer"]),
}
"""For each question, its domain, the example that it mentions, and the labels whose probability it asks for."""
SATURATING_WEIGHT = 20.0

PRIOR_COUNT, EPISODE_COUNTS = 4, [0, 1, 2, 4, 8]
OBSERVATION_GAIN = 3.0
UNIFORM_TEMPERATURE = 1e6


def create_belief_model() -> tb.Model:
    """Return a model whose successive samples form a Markov chain with the stationary distributions `BELIEFS`."""
    beliefs = pd.concat(map(pd.Series, BELIEFS.values()))
    self_excitation, identity = (
        np.log1p(PERSISTENCE / beliefs),
        pd.DataFrame(np.eye(len(beliefs)), columns=beliefs.index),
    )
    upward = 2 * self_excitation * identity
    biases = np.log(beliefs) - self_excitation
    return tb.Model(dict(SATURATING_WEIGHT * identity), BELIEFS, dict(biases), upward=dict(upward))


def measure_fallacies(experiment: tb.Experiment) -> pd.DataFrame:
    """Measure three errors of probability estimates, by the number of samples behind each estimate."""
    questions = experiment.conditions(question=QUESTIONS)["question"]
    domains, examples, targets = zip(*map(QUESTIONS.__getitem__, questions), strict=True)
    model = create_belief_model()
    cue = tb.Activate([example or model.labels[0] for example in examples], beta=pd.notna(list(examples)))
    steps = [cue, *[tb.Sample(domains, alpha=0)] * SAMPLE_COUNTS[-1]]
    base_rate_effect = BELIEFS["many engineers"]["common engineer"] - BELIEFS["few engineers"]["rare engineer"]

    def compute_errors(run: tb.Run) -> pd.Series:
        labels = run.labels.to_numpy(object)
        is_target = np.array([[label in target for label in row] for row, target in zip(labels, targets, strict=True)])
        estimates = (is_target.cumsum(axis=1) / np.arange(1, labels.shape[1] + 1))[:, np.subtract(SAMPLE_COUNTS, 1)]
        packed, unpacked, conjunction, rare, common = np.split(estimates, len(QUESTIONS))
        errors = {
            "conjunction fallacy": conjunction > packed,
            "unpacking effect": unpacked - packed,
            "base-rate neglect": 1 - (common - rare) / base_rate_effect,
        }
        tables = {name: pd.DataFrame(values, columns=SAMPLE_COUNTS) for name, values in errors.items()}
        return intervals.stack_trials(pd.concat(tables, axis=1, names=["error", "samples"]))

    return experiment.measure(model, steps, compute_errors, trials=len(questions))[1]


def measure_fusion(experiment: tb.Experiment, model: tb.Model, recall_steps: list[tb.Step]) -> tuple[str, pd.DataFrame]:
    """Measure the recall of an unusual label as episodes that contain it accumulate.

    The semantic state is stored `PRIOR_COUNT` times. One of these indices or of the episodes fires at random and
    restores its state, so the label's probability is the posterior mean under a Dirichlet prior of that strength.

    Returns
    -------
    label
        The second most probable label of the most uncertain domain that `recall_steps` sample first.
    table
        Its probability by the number of episodes, with the posterior mean as the column `formula`.
    """
    cue = [*takewhile(lambda step: not isinstance(step, tb.Sample), recall_steps)]
    samples = [*takewhile(lambda step: isinstance(step, tb.Sample), recall_steps[len(cue) :])]

    def compute_probabilities(*steps: tb.Step) -> pd.Series:
        table = tb.exact_probabilities(model, [*cue, *steps])
        return table.set_index(table.columns[0])["probability"]

    sample = max(samples, key=lambda step: entr(compute_probabilities(step)).sum())
    label = compute_probabilities(sample).nlargest(2).index[-1]
    observation = tb.Activate(label, beta=OBSERVATION_GAIN)
    semantic, episodic = compute_probabilities(sample)[label], compute_probabilities(observation, sample)[label]

    source = model.free_name("source")
    while source in model.domains:
        source += "′"
    stores = [tb.Store(f"{source} {number}", source) for number in range(PRIOR_COUNT + EPISODE_COUNTS[-1])]
    steps, recall = [*cue, *stores[:PRIOR_COUNT]], [tb.Sample(source, UNIFORM_TEMPERATURE, alpha=0), sample]
    for earlier_count, count in zip([0, *EPISODE_COUNTS], EPISODE_COUNTS, strict=False):
        episodes = stores[PRIOR_COUNT + earlier_count : PRIOR_COUNT + count]
        steps += [tb.Activate(f"{source} 0", alpha=0), observation, *episodes, *recall] if episodes else recall

    def score_recalls(run: tb.Run) -> pd.Series:
        is_recalled = run.labels.iloc[:, 1::2] == label
        return intervals.stack_trials(is_recalled.set_axis(pd.Index(EPISODE_COUNTS, name="episodes"), axis=1))

    table, counts = experiment.measure(model, steps, score_recalls)[1], np.array(EPISODE_COUNTS)
    return label, table.assign(formula=(PRIOR_COUNT * semantic + counts * episodic) / (PRIOR_COUNT + counts))
