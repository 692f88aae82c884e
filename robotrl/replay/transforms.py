"""Transforms of a sampled batch. Replay keeps steps as stored, so these apply to old and new alike."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from robotrl.core.actions import PAUSE_SIZE
from robotrl.core.batch import POTENTIAL, REACHES_GOAL, SUCCESS_REWARD, Batch
from robotrl.core.specs import Array
from robotrl.replay.steps import StepTable

HESITANT_STEPS = 3
# It is given the batch's slots, (batch, window), so that it can look along their episodes.
Transform = Callable[[Batch, StepTable, Array], Batch]


def rlif(batch: Batch, steps: StepTable, slots: Array) -> Batch:
    """RLIF (Luo et al., 2024): the only reward is -1, for the policy's last step before each takeover.

    Nothing terminates, as an ending with no penalty to come would give the task's success away.
    """
    rewards = np.minimum(steps.is_expert.take(slots) - steps.is_expert.take(steps.next.take(slots)), 0)
    extras = {
        name: x * 0 if name in (REACHES_GOAL, SUCCESS_REWARD) else x for name, x in batch.extras.items()
    }
    return batch._replace(
        rewards=torch.from_numpy(rewards), terminated=torch.zeros_like(batch.terminated), extras=extras
    )


def learned_reward(discount: float, batch: Batch, steps: StepTable, slots: Array) -> Batch:
    """Each step earns the score of where it leads, and the task's own reward is never seen.

    An episode that ends in a success stays there for good, or ending would forfeit its scores. Any other
    termination earns 0, which is the least that going on could earn.
    """
    following, terminated = steps.next.take(slots), steps.terminated.take(slots) > 0
    failed = terminated & (steps.rewards.take(slots) <= 0)
    absorbed = terminated & ~failed & ~steps.has_step(following)
    counts = steps.has_step(slots) & ~steps.vetoed.take(slots) & ~failed
    rewards = steps.scores.take(following) * counts * np.where(absorbed, 1 / max(1 - discount, 1e-3), 1)
    return batch._replace(
        rewards=torch.from_numpy(rewards.astype(np.float32)),
        terminated=torch.from_numpy((failed | absorbed).astype(np.float32)),
        extras={name: x * 0 if name == SUCCESS_REWARD else x for name, x in batch.extras.items()},
    )


def without_reward(batch: Batch, steps: StepTable, slots: Array) -> Batch:
    """For learning from preferences alone. Nothing terminates, as that would give a success away."""
    return batch._replace(rewards=batch.rewards * 0, terminated=batch.terminated * 0)


def shape_reward(
    discount: float, size: float, bonus: float, batch: Batch, steps: StepTable, slots: Array
) -> Batch:
    """r + gamma P(s') - P(s), with P = 0 after an ending, keeps the best policy (Ng et al. 1999).

    A critic soon learns to cancel that, and is then led nowhere until a first success. So for as long as
    there is a `bonus`, a step also earns that share of (1 - gamma) P(s'), and a success 1.
    """
    scale, ended = (
        np.float32(size) * (steps.has_step(slots) & ~steps.vetoed.take(slots)),
        steps.terminated.take(slots),
    )
    before = scale * steps.scores.take(slots)
    after = scale * steps.scores.take(steps.next.take(slots)) * (1 - ended)
    lead = (1 - discount) * after + scale * ended * (steps.rewards.take(slots) > 0)
    return batch._replace(
        rewards=batch.rewards + torch.from_numpy(discount * after - before + bonus * lead),
        extras=batch.extras | {POTENTIAL: torch.from_numpy(before[:, 0].copy())},
    )


def skip_hesitation(batch: Batch, steps: StepTable, slots: Array) -> Batch:
    """An operator's pauses, and the first steps of a takeover, are not cloned. Critics still see them."""
    settled, earlier = np.abs(steps.actions.take(slots, axis=0)).max(-1) > PAUSE_SIZE, slots
    for _ in range(HESITANT_STEPS):
        earlier = steps.previous.take(earlier)
        settled &= steps.is_expert.take(earlier) > 0
    return batch._replace(is_expert=batch.is_expert * torch.from_numpy(settled))


def weigh_terms(shares: Sequence[float], batch: Batch, steps: StepTable, slots: Array) -> Batch:
    """A reward curriculum: each term counts with only its share."""
    change = steps.reward_terms.take(slots.ravel(), axis=0).dot(np.array(shares, np.float32) - 1)
    return batch._replace(rewards=torch.from_numpy(batch.rewards.numpy() + change.reshape(slots.shape)))


def replace_spikes(limit: float, usual: float, batch: Batch, steps: StepTable, slots: Array) -> Batch:
    """A stored reward that is larger in size than `limit` counts as `usual`."""
    spiked = torch.from_numpy(np.abs(steps.rewards.take(slots)) > limit)
    return batch._replace(rewards=batch.rewards.masked_fill(spiked, usual))


def smooth_rewards(
    weights: Sequence[float], earlier: Sequence[Transform], batch: Batch, steps: StepTable, slots: Array
) -> Batch:
    """DreamSmooth (Lee et al., 2024): spreads each reward by `weights`, over the steps from -n to n.

    A share that would fall outside its episode stays where it is, so each return is unchanged. `earlier`
    are the transforms that the batch has been through, which its neighbours' rewards need too.
    """

    def rewards_at(others: Array) -> Array:
        neighbours = batch._replace(rewards=torch.from_numpy(steps.rewards.take(others)))
        for transform in earlier:
            neighbours = transform(neighbours, steps, others)
        return neighbours.rewards.numpy()

    reach, own = len(weights) // 2, batch.rewards.numpy()
    total = own.copy()
    for links, direction in ((steps.next, 1), (steps.previous, -1)):
        other, inside = slots, np.ones(slots.shape, bool)
        for distance in range(1, reach + 1):
            other, before = links.take(other), other
            inside &= (other != before) & steps.has_step(other)
            given, taken = weights[reach + direction * distance], weights[reach - direction * distance]
            total += inside * (taken * rewards_at(other) - given * own)
    return batch._replace(rewards=torch.from_numpy(total * steps.has_step(slots)))
