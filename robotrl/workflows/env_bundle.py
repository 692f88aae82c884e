"""Opens the env and the operator that a config names, and closes them whatever happens."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from robotrl.boards.settings import SerialSettings
from robotrl.config.origin import base_origin
from robotrl.config.schema import Config, Options
from robotrl.config.settings import to_values
from robotrl.core import registry
from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.protocols import BaseSupply, Env, HasHelp, Operator, VectorEnv
from robotrl.envs.gaps import Gaps
from robotrl.envs.protocols import BuildsBatch, GoesOn, HasGaps, HasTeam, turns_of
from robotrl.envs.reset_free import ResetFreeEnv
from robotrl.envs.vector import SyncVectorEnv
from robotrl.envs.wrappers import EnvWrapper, unwrapped
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.shown import as_shown

# By default another thread may keep the interpreter for 5 ms, half a period at 100 Hz.
_SWITCH_INTERVAL_S = 0.0002


@dataclass(frozen=True)
class EnvBundle:
    env: Env
    operator: Operator | None = None
    # The `task` and `robot` settings, stored with data and policies so the env can be built again.
    origin: dict[str, Any] = field(default_factory=dict)
    # With `envs` above 1, what the actor steps in place of `env`.
    batch: VectorEnv | None = None
    base: BaseSupply | None = None

    @property
    def real(self) -> bool:
        return self.env.interlock is not None

    @property
    def has_person(self) -> bool:
        return self.operator is not None and self.operator.kind == "human"

    def open_store(self, folder: Path) -> EpisodeStore:
        """For what an actor does here. The caller holds the folder's lock."""
        return EpisodeStore.for_writing(folder, self.env.spec, self.origin, durable=False, robot=self.real)


@contextmanager
def open_envs(
    config: Config, *, demonstrating: bool = False, envs: int = 1, training: bool = False
) -> Iterator[EnvBundle]:
    """Moves nothing. Only `training` does without resets, so a policy is judged from true starts."""
    config = config if demonstrating else as_shown(config)
    task, robot, teleop = config.task_settings(), config.robot_settings(), config.teleop_settings()
    if isinstance(robot, SerialSettings):
        robot.open()
    if envs > 1 and (teleop or not robot.simulated):
        single = "a teleop steers" if teleop else "a real robot is"
        raise UserError(f"envs={envs} runs that many simulations at once, but {single} one env. Set envs=1.")
    options = config.options
    if envs > 1 and options.classifier:
        raise UserError(f"a classifier judges one env, not envs={envs}. Set envs=1.")
    with ExitStack() as stack:

        def build() -> Env:
            return _with_gaps(
                stack.enter_context(closing(task.build(robot))),
                task.gaps if isinstance(task, HasGaps) else Gaps(),
            )

        env = judged(build(), options)
        env = for_training(env, config) if training else env
        if envs > 1 and isinstance(env, ResetFreeEnv):
            raise UserError(f"resets={options.resets} is for one robot, not envs={envs}. Set envs=1.")
        if envs > 1 and (turns := turns_of(env)) and turns.alternates:
            raise UserError(f"one arm takes turns, not envs={envs}. Set envs=1, or task.turns=forward.")
        operator = teleop.build(env, demonstrating=demonstrating) if teleop else None
        if operator:
            stack.callback(operator.close)
            if isinstance(operator, HasHelp):
                log.info(operator.help_text)
        batch = None
        if isinstance(env, HasTeam):
            if operator or options.base or options.serves_console:
                raise UserError("a team of robots takes no teleop, console or base. Leave those out.")
            batch = env.teams(envs)
        elif envs > 1 and isinstance(task, BuildsBatch):
            batch = task.build_batch(envs)
        elif envs > 1:
            batch = SyncVectorEnv(
                [env, *(for_training(build(), config) if training else build() for _ in range(envs - 1))]
            )
        bundle = stack.enter_context(with_base(EnvBundle(env, operator, config.origin(), batch), config))
        if env.interlock:
            stack.enter_context(punctual())
        yield bundle


@contextmanager
def with_base(bundle: EnvBundle, config: Config) -> Iterator[EnvBundle]:
    if not config.options.base:
        yield bundle
        return
    from robotrl.bases.env import BasedEnv
    from robotrl.bases.opening import Base

    with closing(Base(config, bundle.env.spec)) as base, closing(BasedEnv(bundle.env, base)) as env:
        origin = bundle.origin | base_origin(to_values(config.options))
        yield replace(bundle, env=env, base=env, origin=origin)


def without_base(bundle: EnvBundle) -> EnvBundle:
    """The same env, as it is inside `with_base`."""
    return replace(bundle, env=cast(EnvWrapper, bundle.env).env, base=None) if bundle.base else bundle


def _with_gaps(env: Env, gaps: Gaps) -> Env:
    if gaps == Gaps():
        return env
    if env.interlock:
        log.info("task.gaps are for simulators, and do not apply to a real robot")
        return env
    gapped: Env = registry.load("adapter", "gaps")(env, gaps)
    return gapped


def for_training(env: Env, config: Config) -> Env:
    options = config.options
    if options.reward_model and isinstance(inner := unwrapped(env), GoesOn):
        from robotrl.rewards.live import reward_of

        # The simulator's truth must not end an episode where a lab would have none.
        if (found := reward_of(config)) and not found[0].note.shapes:
            inner.ends_on_success = False
    return env if options.resets == "task" else ResetFreeEnv(env, curriculum=options.resets == "curriculum")


def judged(env: Env, options: Options) -> Env:
    if options.classifier is None:
        return env
    from robotrl.learning.devices import choose_device
    from robotrl.rewards.classified import ClassifiedEnv
    from robotrl.rewards.classifier import read_classifier

    classifier = read_classifier(options.classifier).to(choose_device(options.device))
    return ClassifiedEnv(env, classifier, options.classifier)


@contextmanager
def punctual() -> Iterator[None]:
    """Keeps other threads and the garbage collector from delaying a control step."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    # A full collection over torch's objects takes longer than a control period.
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(before)
