"""Fits a classifier's weights, and picks its threshold and its run of frames."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from robotrl.core.errors import UserError
from robotrl.core.progress import ProgressLine
from robotrl.core.specs import Array
from robotrl.rewards.classifier import Classifier, Rule
from robotrl.rewards.examples import FAILURE, SUCCESS, Example
from robotrl.rewards.network import CHUNK, drawn_views

BATCH_SIZE = 64
LEARNING_RATE, WEIGHT_DECAY = 1e-3, 0.05
# An episode's last frames that are no success look most like one, so they are drawn more often.
LAST_FRAMES, LAST_FRAMES_WEIGHT = 5, 4.0
THRESHOLDS, RUNS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99), (1, 2, 3, 4, 5)
PREFERRED = Rule(0.9, 2)  # among rules that are equally good
# A false success teaches the policy the wrong thing. A missed one only wastes an episode.
FALSE_SUCCESS_COST = 3


def fit(classifier: Classifier, examples: Sequence[Example], updates: int, rng: np.random.Generator) -> None:
    vectors = np.concatenate([example.vectors for example in examples])
    truth = np.concatenate([example.truth for example in examples])
    weights = np.concatenate([_negative_weights(example.truth) for example in examples])
    if not weights.any():
        raise UserError("these episodes hold no frame that is not a success. Record some failures too.")
    classifier.normaliser.observe(vectors)
    images = {
        key: classifier.views(np.concatenate([e.images[key] for e in examples])) for key in examples[0].images
    }
    positives, half = np.flatnonzero(truth == SUCCESS), BATCH_SIZE // 2
    optimiser = torch.optim.AdamW(
        classifier.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    line = ProgressLine(lambda: f"{done}/{updates} updates", total=updates)
    for done in range(1, updates + 1):
        rows = np.concatenate(
            [rng.choice(positives, half), rng.choice(len(weights), half, p=weights / weights.sum())]
        )
        batch = {key: drawn_views(views, rows, rng) for key, views in images.items()}
        logits = classifier(torch.from_numpy(vectors[rows]), batch)
        loss = nn.functional.binary_cross_entropy_with_logits(
            logits, torch.from_numpy(truth[rows]).to(logits)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        line.refresh(done)


@torch.inference_mode()
def probabilities(classifier: Classifier, example: Example) -> Array:
    parts = []
    for first in range(0, len(example.truth), CHUNK):
        rows = slice(first, first + CHUNK)
        images = {key: torch.from_numpy(frames[rows, None]) for key, frames in example.images.items()}
        parts.append(classifier(torch.from_numpy(example.vectors[rows]), images).sigmoid())
    return torch.cat(parts).cpu().numpy()


def errors(rule: Rule, scored: Sequence[tuple[Example, Array]]) -> tuple[int, int]:
    """The episodes that it would end in a false success, and the successes that it would miss."""
    ends = [(example, rule.first_success(scores)) for example, scores in scored]
    false = sum(end is not None and example.truth[end] == FAILURE for example, end in ends)
    return int(false), sum(end is None and example.succeeds for example, end in ends)


def choose_rule(scored: Sequence[tuple[Example, Array]]) -> Rule:
    def cost(rule: Rule) -> tuple[int, int, float]:
        false, missed = errors(rule, scored)
        distance = abs(rule.run - PREFERRED.run), abs(rule.threshold - PREFERRED.threshold)
        return FALSE_SUCCESS_COST * false + missed, *distance

    return min(itertools.starmap(Rule, itertools.product(THRESHOLDS, RUNS)), key=cost)


def _negative_weights(truth: Array) -> Array:
    weights = (truth == FAILURE).astype(float)
    weights[np.flatnonzero(weights)[-LAST_FRAMES:]] = LAST_FRAMES_WEIGHT
    return weights
