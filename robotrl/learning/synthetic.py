"""Made-up tasks and batches, for trying and timing an agent with no env."""

import torch

from robotrl.agents.protocols import Agent
from robotrl.core.batch import (
    FOLLOWS,
    GOAL_STATE,
    REACHES_GOAL,
    SUCCESS_DELAY,
    SUCCESS_REWARD,
    UNREWARDED,
    Batch,
    name_observations,
)
from robotrl.core.specs import ObservationSpec, TaskSpec


def synthetic_task(cameras: int = 0, side: int = 64, numbers: int = 24, actions: int = 6) -> TaskSpec:
    pictures = (ObservationSpec(f"camera{index}", (side, side, 3), "uint8") for index in range(cameras))
    observations = ObservationSpec("state", (numbers,)), *pictures
    return TaskSpec("synthetic", observations, (-1.0,) * actions, (1.0,) * actions)


def random_batch(agent: Agent, seed: int) -> Batch:
    """Noise, in the form that the agent asks of replay."""
    sampling, generator = agent.sampling, torch.Generator().manual_seed(seed)
    size, window, spec = sampling.batch_size, sampling.window, agent.policy.spec
    times = 2 if sampling.endpoints_only else window + 1
    frames = times + sampling.image_history * (1 + sampling.endpoints_only)

    remembered = sampling.action_history * spec.action_size
    remembered += len(sampling.averages) * (spec.vector_size("policy") + spec.action_size)

    def uniform(*shape: int) -> torch.Tensor:
        return torch.rand(size, *shape, generator=generator) * 2 - 1

    batch = Batch(
        observations=name_observations(
            state=uniform(times, spec.vector_size("policy") + remembered),
            privileged=uniform(times, spec.vector_size("privileged")),
            images={entry.key: (uniform(frames, *entry.shape).abs() * 255).byte() for entry in spec.images},
        ),
        actions=uniform(window + sampling.next_action, spec.action_size),
        rewards=uniform(window),
        terminated=(uniform(window) > 0.8).float(),
        valid=torch.ones(size, window + sampling.next_action),
        is_offline=(uniform() > 0).float(),
        is_expert=(uniform(window) > 0).float(),
        extras={name: 60 * uniform(window).abs() for name in sampling.signals},
    )
    if UNREWARDED in batch.extras:
        batch.extras[UNREWARDED] = (uniform(window) > 0).float()
    if sampling.priority_exponent:
        batch.extras["weight"] = torch.ones(size)
    if sampling.in_order:
        batch.extras[FOLLOWS] = torch.ones(size)
        batch.is_expert.zero_()
    if sampling.goals:
        batch.extras.update({GOAL_STATE: uniform(spec.vector_size("policy")), REACHES_GOAL: torch.ones(size)})
    if sampling.successes:
        batch.extras.update({SUCCESS_REWARD: uniform().relu(), SUCCESS_DELAY: uniform().abs()})
    return batch
