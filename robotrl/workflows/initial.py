"""`init=RUN`: what a new run takes from an earlier one."""

import dataclasses
from pathlib import Path
from typing import cast

from robotrl.agents.protocols import Agent, Schedule
from robotrl.config.schema import Options
from robotrl.core.errors import UserError
from robotrl.core.specs import TaskSpec
from robotrl.learning.checkpoint import Progress, read_checkpoint
from robotrl.learning.jsrl import Guided
from robotrl.policies.folder import find_policy, read_description, read_policy, require_fit
from robotrl.policies.guided import GuidedPolicy
from robotrl.policies.mlp import MlpPolicy
from robotrl.policies.protocols import Policy
from robotrl.workflows.starting import init_checkpoint

_CLONE_LOG_STD = -2.0


def read_init(init: str, run: Path, spec: TaskSpec) -> Policy:
    if Path(init).expanduser().resolve() == run.resolve():
        raise UserError(f"{run} cannot start from itself. Leave init out to resume it, or set run=DIR.")
    stored = read_policy(init)
    require_fit(stored, spec, init)
    return stored.policy


def take_over(init: str, agent: Agent, progress: Progress, fixed: tuple[str, ...]) -> None:
    """Its networks, critics, optimisers and statistics. Counters start again.

    A guide gives none of these, and a cloned policy comes later, by `take_over_clone`.
    """
    if progress.finetune == "jsrl":
        return
    if progress.agent["name"] == "rlpd" and read_description(find_policy(init)).agent == "bc":
        if progress.agent["actor_averaging"]:
            raise UserError("a cloned policy cannot start an average. Leave agent.actor_averaging out.")
        progress.from_clone = True
        return
    tensors, earlier = read_checkpoint(init_checkpoint(init))
    cure = "Leave that setting out, or let its policy guide a new agent with finetune.method=jsrl."
    for key in ("name", *fixed):
        if key in earlier.agent and earlier.agent[key] != progress.agent.get(key):
            setting = f"agent.{key}".removesuffix(".name")
            raise UserError(
                f"{init} has {setting}={earlier.agent[key]}, not {progress.agent.get(key)}. {cure}"
            )
    if earlier.reward != progress.reward:
        progress.from_play = earlier.reward == "explore"
        tensors |= {name: x for name, x in agent.state_dict().items() if name.startswith(agent.OF_THE_TASK)}
    try:
        agent.load_state_dict(tensors)
    except RuntimeError:
        raise UserError(f"{init} does not fit this agent. {cure}") from None
    progress.observed = earlier.observed


def schedule_for(options: Options, progress: Progress, own: Schedule) -> Schedule:
    """Offline, all updates are pretraining. An agent that was taken over needs no warm-up of its own."""
    if not options.online:
        return Schedule(0.0, pretrain_updates=options.steps or 0)
    if progress.finetune == "wsrl":
        return Schedule(own.update_ratio, options.finetune.warmup_steps)
    goes_on = progress.finetune == "rlpd" and not (progress.from_clone or progress.from_play)
    return Schedule(own.update_ratio) if goes_on else own


def behaviour_for(options: Options, progress: Progress, guide: Policy | None, own: Policy) -> Guided | None:
    if guide and progress.finetune == "jsrl":
        return Guided(GuidedPolicy.of(guide, own), progress.handover, options.finetune)
    return None


def take_over_clone(init: str, clone: Policy, policy: Policy) -> None:
    """The cloned policy has no noise of its own, and needs some to find better actions."""
    cure = "Leave the agent's settings out, or let it guide a new agent with finetune.method=jsrl."
    student = cast(MlpPolicy, policy)
    smooth = student.architecture.smooth_noise
    own = dataclasses.asdict(student.architecture)
    exploration = {key: own[key] for key in ("smooth_noise", "epsilon_greedy") if key in own}
    if dataclasses.asdict(clone.architecture) | exploration != own:
        raise UserError(f"the policy of {init} does not fit this agent. {cure}")
    log_std = student.network.head.bias[-1].item() if smooth else _CLONE_LOG_STD
    student.load_state_dict(clone.state_dict())
    student.pin_deviation(log_std)
