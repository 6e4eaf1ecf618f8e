"""The settings, weights and steps of `free-recall`, and the logits that they give at recall."""

import math

import numpy as np
from pydantic import Field
from scipy.special import expit

import snn_tb as tb

START_LABEL, STOP_LABEL = "list start", "stop"
FAILURE_LABELS = ("failure 1", "failure 2", "failure 3")
CONTROL_LABELS = (*FAILURE_LABELS, STOP_LABEL)
"""The indices that compete with the episodes. After a failure, only that index and the next one are enabled."""
STAGE_COUNT = len(FAILURE_LABELS)

FACILITATION_CYCLES = 10
SUPPRESSION = 100.0
"""The adaptation that prevents a recalled episode from winning again. A failure index's bias cancels it."""
NO_DECAY_CYCLES = 1e9
DISABLED_LOG_ODDS = -12.0
"""The log odds of a disabled control index against an enabled one."""
SILENCING_INPUT = -20.0
MIN_REINSTATEMENT = 1e-3
"""The lower limit of β at recall, because the failure indices must write their embeddings with the same β."""
MAX_CYCLES = 10_000


class Settings(tb.Settings):
    """Settings of `free-recall`."""

    list_lengths: tb.Counts = Field((16,), min_length=1, max_length=32, description="Words per list, without --data")
    persistence: float = Field(0.62, ge=0, le=1, description="α: the fraction of the state retained at each word")
    word_strength: float = Field(2.68, gt=0, le=100, description="Input of a word to its ensemble")
    start_strength: float = Field(7.8, ge=0, le=100, description="Input to the start ensemble before the first word")
    facilitation: float = Field(0.277, ge=0, le=50, description="Added to a new episode's logit; decay time 10 cycles")
    end_cue: float = Field(0.341, ge=0, le=1, description="Fraction of the final state that cues the first recall")
    reinstatement: float = Field(0.516, ge=0, le=10, description="β: the weight of a recalled episode in the next cue")
    start_cue: float = Field(1.03, ge=0, le=100, description="Input to the start ensemble after a failed retrieval")
    temperature: float = Field(0.2, ge=0.01, le=100, description="Sampling temperature at recall")
    stopping: float = Field(
        3.08, ge=-50, le=50, description="Log odds of advancing one stage towards stopping against one uncued episode"
    )
    failure: float = Field(1.24, ge=-10, le=5, description="Log odds of a failed retrieval against advancing one stage")


def build_model(length: int, settings: Settings) -> tb.Model:
    """Build a model with an ensemble per word, one for the start of the list, and one per stage of failure."""
    words = [f"word {position + 1}" for position in range(length)]
    embeddings = dict(zip([*CONTROL_LABELS, START_LABEL, *words], _compute_embeddings(length, settings), strict=True))
    logits, stages = _compute_control_logits(length, settings), np.eye(length + 1 + STAGE_COUNT)[length + 1 :]
    weights = 2 * (logits[0] - logits[1:]).T @ stages  # Silencing an ensemble lowers its γ from ½ to 0.
    biases = logits[0] - weights.sum(axis=1) / 2 + SUPPRESSION * np.isin(CONTROL_LABELS, FAILURE_LABELS)
    return tb.Model(
        embeddings,
        {"word": [START_LABEL, *words], "episode": CONTROL_LABELS},
        dict(zip(CONTROL_LABELS, biases, strict=True)),
        upward=dict(zip(CONTROL_LABELS, weights, strict=True)),
    )


def _compute_embeddings(length: int, settings: Settings) -> np.ndarray:
    """Compute the embeddings of `CONTROL_LABELS`, the start index and the words, in that order."""
    words, start, stages = np.split(np.eye(length + 1 + STAGE_COUNT), [length, length + 1])
    # A failure replaces the cue by the start of the list, and silences the ensemble of its stage.
    failures = (settings.start_cue * start + SILENCING_INPUT * stages) / get_recall_gain(settings)
    return np.vstack([failures, 0 * start, settings.start_strength * start, settings.word_strength * words])


def _compute_control_logits(length: int, settings: Settings) -> np.ndarray:
    """Compute the logits of `CONTROL_LABELS`: in row 0 before a failure, and then in each stage of failure."""
    failing = settings.stopping + settings.failure
    log_odds = np.full((STAGE_COUNT + 1,) * 2, min(failing, settings.stopping) + DISABLED_LOG_ODDS)
    stages = np.arange(1, STAGE_COUNT + 1)
    log_odds[0, 0] = log_odds[stages, stages - 1] = failing
    log_odds[stages, stages] = settings.stopping
    # The logit of an episode that does not overlap the state is its bias, −2|γ − ½|².
    uncued_logit = -2 * ((expit(settings.word_strength * settings.persistence ** np.arange(length)) - 0.5) ** 2).sum()
    return uncued_logit + settings.temperature * log_odds


def get_recall_gain(settings: Settings) -> float:
    """Return the β of the samples at recall."""
    return max(settings.reinstatement, MIN_REINSTATEMENT)


def count_max_cycles(length: int, settings: Settings) -> int:
    """Return a limit on the cycles of recall: the mean duration of passing all stages, for each word and four more."""
    return min(math.ceil((length + 4) * (1 + STAGE_COUNT * (1 + math.exp(settings.failure)))), MAX_CYCLES)


def build_steps(model: tb.Model, settings: Settings) -> list[tb.Step]:
    """Build the steps of study and recall. The last step is the `Repeat` of retrievals."""
    words = model.domains["word"][1:]
    steps = [tb.Activate(START_LABEL), tb.ShortTerm(settings.facilitation, facilitation_cycles=FACILITATION_CYCLES)]
    for position, word in enumerate(words, 1):
        steps += [tb.Activate(word, alpha=settings.persistence), tb.Store(f"episode {position}")]
    steps.append(tb.ShortTerm(0, SUPPRESSION, NO_DECAY_CYCLES, NO_DECAY_CYCLES))
    # A win sets the adaptation instead of adding to it, so a failure index that has fired once keeps a constant logit.
    steps += [tb.Activate(label, settings.end_cue ** (1 / STAGE_COUNT), beta=0) for label in FAILURE_LABELS]
    retrieval = tb.Sample("episode", settings.temperature, alpha=0, beta=get_recall_gain(settings))
    return [*steps, tb.Repeat([retrieval], STOP_LABEL, count_max_cycles(len(words), settings))]


def compute_recall_logits(length: int, settings: Settings) -> np.ndarray:
    """Compute the logits over the temperature that `build_steps` gives at recall, before any episode is suppressed.

    With α = 0, the last winner alone determines q. The columns are the episodes and then `CONTROL_LABELS`. Row i
    applies after index i has won, except that the row of the stop index applies at the start of recall.
    """
    controls, inputs = np.split(_compute_embeddings(length, settings), [len(CONTROL_LABELS)])
    ages = np.arange(1, length + 1)[:, None] - np.arange(length + 1)
    episodes = (settings.persistence ** ages.clip(0) * (ages >= 0)) @ inputs
    cues = get_recall_gain(settings) * np.vstack([episodes, controls])
    cues[-1] = settings.end_cue * episodes[-1]
    # A trace decays in the cycle of its Store, and in the two cycles of each later word.
    facilitation = settings.facilitation * np.exp(-np.arange(2 * length - 1, 0, -2) / FACILITATION_CYCLES)
    stages = np.r_[np.zeros(length, int), 1 : STAGE_COUNT + 1, 0]
    logits = tb.compute_cued_logits(episodes, cues) + facilitation, _compute_control_logits(length, settings)[stages]
    return np.hstack(logits) / settings.temperature
