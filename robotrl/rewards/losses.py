"""Fits a reward to its evidence. The ways differ in what evidence they bring, and not in how it is fitted."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits

from robotrl.core.progress import ProgressLine
from robotrl.core.specs import Array
from robotrl.rewards.evidence import FRAMES_OF_A_CLIP, Evidence
from robotrl.rewards.fitting import LEARNING_RATE, WEIGHT_DECAY
from robotrl.rewards.frames import Frames
from robotrl.rewards.model import RewardModel
from robotrl.rewards.network import drawn_views

FRAMES, PAIRS, VETOED_FRAMES = 48, 8, 8
# In each input's deviations. It smooths what a few episodes say.
INPUT_NOISE = {"examples": 0.03, "progress": 0.3, "preferences": 0.1, "description": 0.1}
# The weight of "the robot's other steps are no success". It keeps what nobody vouched for from paying.
REST_WEIGHT = {"examples": 1.0, "progress": 0.1, "preferences": 0.1, "description": 0.1}
# The logit of a preference for a clip that scores 1 throughout, over one that scores 0.
SHARPNESS = 8.0
# The share of answers that are taken to be random.
CARELESS = 0.2


def target_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy. With examples as 1 and the rest as 0, exp(logit) is p(s | success) / p(s).

    That ratio is the reward whose value RCE's recursive classifier converges to (Eysenbach et al. 2021).
    """
    return binary_cross_entropy_with_logits(logits, targets.to(logits).expand_as(logits))


def preference_loss(logits: Tensor, preferred: Tensor) -> Tensor:
    """Bradley-Terry: P(first) = sigmoid(k (mean r(first) - mean r(second))). Christiano et al. 2017.

    `logits` is (members, pairs, 2, frames).
    """
    first, second = logits.sigmoid().mean(-1).unbind(-1)
    chance = CARELESS / 2 + (1 - CARELESS) * (SHARPNESS * (first - second)).sigmoid()
    return binary_cross_entropy(chance, preferred.to(chance).expand_as(chance))


def fit_reward(model: RewardModel, evidence: Evidence, updates: int, rng: np.random.Generator) -> None:
    groups = evidence.shown, evidence.rest, evidence.vetoed, evidence.compared
    frames, firsts = Frames.joined(model.spec, groups), np.cumsum([0, *map(len, groups)])[:-1]
    model.normaliser.observe(frames.vectors)
    blur = INPUT_NOISE[model.note.by]
    if model.note.by == "examples":
        # Where examples vary, as in speed, a difference from the robot's own successes must not count.
        blur = blur + model.normaliser.of_array(evidence.shown.vectors).std(0) / 2
    images = {key: model.views(x) for key, x in frames.images.items()}
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    line, clips = (
        ProgressLine(lambda: f"fitting the reward: {done}/{updates} updates", updates),
        2 * FRAMES_OF_A_CLIP,
    )

    def draw(available: int, count: int) -> Array:
        return rng.integers(available or 1, size=count if available else 0)

    for done in range(1, updates + 1):
        shown, pairs = draw(len(evidence.shown), FRAMES), draw(len(evidence.preferences), PAIRS)
        compared = (pairs[:, None] * clips + np.arange(clips)).ravel()
        parts = shown, draw(len(evidence.rest), FRAMES), draw(len(evidence.vetoed), VETOED_FRAMES), compared
        rows = np.concatenate([first + part for first, part in zip(firsts, parts, strict=True)])
        vectors = torch.from_numpy(frames.vectors[rows])
        noise = torch.from_numpy(blur * rng.standard_normal(vectors.shape))
        batch = {key: drawn_views(views, rows, rng) for key, views in images.items()}
        logits = model(vectors, batch, noise).split(list(map(len, parts)), dim=1)
        losses = (
            target_loss(logits[0], torch.from_numpy(evidence.targets[shown])),
            REST_WEIGHT[model.note.by] * target_loss(logits[1], torch.zeros(())),
            target_loss(logits[2], torch.zeros(())),
            preference_loss(
                logits[3].unflatten(1, (len(pairs), 2, FRAMES_OF_A_CLIP)),
                torch.from_numpy(evidence.preferences[pairs]),
            ),
        )
        optimiser.zero_grad()
        torch.stack([loss for loss, part in zip(losses, parts, strict=True) if len(part)]).sum().backward()
        optimiser.step()
        schedule.step()
        line.refresh(done)
