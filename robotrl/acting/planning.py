"""Gets a slow policy ready to act, and gives a planner its deadline."""

from robotrl.acting.rig import Rig
from robotrl.agents.contracts import Planning, Policy
from robotrl.agents.cqn_policy import CqnPolicy
from robotrl.agents.guided import GuidedPolicy
from robotrl.agents.visual_policy import VisualPolicy
from robotrl.config.schema import Options
from robotrl.learning.compute import COMPILE_FROM_UPDATES, choose_device

SHARE_OF_PERIOD = 0.5
# The watchdog holds the robot when a command is 0.1 s late, however long the period.
LONGEST_S = 0.08


def time_limit_s(options: Options, rig: Rig) -> float | None:
    spec = rig.env.spec
    if options.planning_ms is not None:
        return options.planning_ms / 1000
    return min(SHARE_OF_PERIOD / spec.rate_hz, LONGEST_S) if rig.real and spec.rate_hz else None


def prepare_to_act(policy: Policy, options: Options, rig: Rig, decisions: int | None = None) -> None:
    """`decisions` is about how many steps the policy will take, where that is known."""
    if isinstance(policy, GuidedPolicy):
        for part in (policy.guide, policy.student):
            prepare_to_act(part, options, rig, decisions)
    if isinstance(policy, VisualPolicy | CqnPolicy):
        policy.prepare(choose_device(options.device))
    if isinstance(policy, Planning):
        worth_it = rig.real or decisions is None or decisions >= COMPILE_FROM_UPDATES / 2
        policy.time_limit_s = time_limit_s(options, rig)
        policy.prepare(
            choose_device(options.device), worth_it if options.compile == "auto" else bool(options.compile)
        )
