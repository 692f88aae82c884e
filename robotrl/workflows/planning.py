"""Gets a slow policy ready to act, and gives a planner its deadline."""

from robotrl.compile.stages import without_waiting
from robotrl.config.schema import Options
from robotrl.learning.compute import COMPILE_FROM_UPDATES
from robotrl.learning.devices import CPU, choose_device, multiplications_per_s
from robotrl.policies.protocols import Policy
from robotrl.workflows.env_bundle import EnvBundle

SHARE_OF_PERIOD = 0.5
# The watchdog holds the robot when a command is 0.1 s late, however long the period.
LONGEST_S = 0.08


def time_limit_s(options: Options, bundle: EnvBundle) -> float | None:
    spec = bundle.env.spec
    if options.planning_ms is not None:
        return options.planning_ms / 1000
    return min(SHARE_OF_PERIOD / spec.rate_hz, LONGEST_S) if bundle.real and spec.rate_hz else None


def step_budget(options: Options, bundle: EnvBundle) -> float:
    """The multiplications that a policy has time for at each step. Simulated actors may share a GPU."""
    device = choose_device(options.device) if bundle.real or options.device != "auto" else CPU
    return multiplications_per_s(device) * (time_limit_s(options, bundle) or LONGEST_S)


def prepare_to_act(
    policy: Policy, options: Options, bundle: EnvBundle, decisions: int | None = None, updates: int = 0
) -> None:
    """`decisions` is about how many steps the policy will take, where that is known.

    With enough `updates`, its training has already compiled it.
    """
    worth_it = bundle.real or decisions is None or max(2 * decisions, updates) >= COMPILE_FROM_UPDATES
    compiled = worth_it if options.compile == "auto" else bool(options.compile)
    # Trying a GPU takes some of its memory, which a small policy would never use.
    is_large = policy.plans or policy.spec.cameras or options.device != "auto"
    device = choose_device(options.device) if is_large else CPU
    if compiled and policy.plans:
        with without_waiting():  # its parts then compile side by side
            policy.prepare(device, None, compiled)
    policy.prepare(device, time_limit_s(options, bundle), compiled)
