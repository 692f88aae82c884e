"""The settings of a command: a few of its own, and one group each for agent, task, robot and teleop."""

import math
import shlex
import shutil
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from robotrl.config.named import admit_module, recall, remember
from robotrl.config.origin import judge_origin
from robotrl.config.own_tasks import admit_task, is_own_task
from robotrl.config.settings import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    UnknownSetting,
    parse_named,
    parse_value,
    to_values,
)
from robotrl.core.errors import UserError

MAX_SOURCES = 8
GROUPS = ("agent", "task", "robot", "teleop")


@dataclass(frozen=True)
class ReplaySettings:
    """Replay holds as many online steps as both limits allow, and pages frames to the disk."""

    # The most online steps that replay holds.
    capacity: Annotated[int, msgspec.Meta(ge=16, le=1_000_000_000)] = 1_000_000
    # The most memory that replay takes, in GB. It keeps the newest steps that fit.
    memory_gb: Positive = 4.0
    # By the name of an actor's robot: its weight in the online part of a batch, and its own room in replay.
    sources: dict[str, NonNegative] = field(default_factory=dict)
    # In a task with goals, the share of each batch whose goal becomes one that its episode went on to reach.
    hindsight: Fraction = 0.8
    # While few steps move the achieved goal, one that does earns up to this share of a sparse goal's reward.
    goal_bonus: Fraction = 0.5


@dataclass(frozen=True)
class EvaluationSettings:
    """During `train`: unassisted episodes from fixed starts, in an env of their own."""

    # Steps between evaluations during `train`, which keeps the best checkpoint. Null never evaluates.
    interval: PositiveCount | None = None
    # Unassisted episodes in each evaluation.
    episodes: PositiveCount = 10


@dataclass(frozen=True)
class FinetuneSettings:
    """What `init` is used for."""

    # rlpd continues the agent of `init` and keeps its data, wsrl continues it without its data, and jsrl lets
    # its policy guide the start of each episode for a new agent.
    method: Literal["rlpd", "wsrl", "jsrl"] = "rlpd"
    # For wsrl: decisions that the unchanged policy takes before the first update.
    warmup_steps: Count = 1000
    # For jsrl: the number of stages in which the guide hands the episode over.
    stages: PositiveCount = 10
    # For jsrl: the episodes over which the return is averaged before the next stage.
    episodes: PositiveCount = 5
    # For jsrl: how far that return may fall short of the guide's, as a share of it.
    tolerance: NonNegative = 0.2


@dataclass(frozen=True)
class BaseMap:
    """What the policy of `base` is given."""

    # By the base's name for an input: the observations that are joined into it. Empty keeps the task's names.
    inputs: dict[str, Any] = field(default_factory=dict)
    # Pictures are resized to a square of this side, between black bars.
    image_size: Annotated[int, msgspec.Meta(ge=1, le=2048)] | None = None
    # The instruction for a model that takes one.
    prompt: str | None = None

    def __post_init__(self) -> None:
        self.sources()

    def sources(self) -> dict[str, tuple[str, ...]]:
        """A name with dots, as LeRobot's have, arrives from a command line as nested keys."""
        flat, waiting = {}, list(self.inputs.items())
        for name, keys in waiting:
            if isinstance(keys, dict):
                waiting += [(f"{name}.{inner}", item) for inner, item in keys.items()]
                continue
            where = f"base_map.inputs.{name}"
            flat[name] = parse_value(tuple[str, ...], [keys] if isinstance(keys, str) else keys, where)
            if not flat[name]:
                raise UserError(f"{where} is empty. List the observations that go into it.")
        return flat


@dataclass(frozen=True)
class AloneSettings:
    """For a run that is left alone. At a limit the robot holds, and the command saves and ends."""

    # The longest that this command drives: by the clock for a real robot, and in robot minutes otherwise.
    minutes: Positive | None = None
    # It ends at this many protective stops, faults and manual resets.
    stops: PositiveCount | None = None
    # A command to run when a person is needed. The reason is added as its last argument.
    call: str | None = None

    def command(self) -> list[str]:
        try:
            words = shlex.split(self.call or "")
        except ValueError as error:
            raise UserError(f"alone.call cannot be read: {error}. Quote it as for a shell.") from None
        if self.call and not (words and shutil.which(words[0])):
            raise UserError(
                f"alone.call={self.call} starts with no program that can be run. Give its whole path."
            )
        return words


@dataclass(frozen=True)
class RefitSettings:
    """How a `reward_model` goes on learning during a run."""

    # Decisions between fits, or a tenth of the run so far if that is more. Null keeps the reward as it is.
    interval: PositiveCount | None = 1000
    # Updates in each fit.
    updates: PositiveCount = 300
    # For preferences and descriptions: the pairs that are asked about at each fit.
    pairs: Annotated[int, msgspec.Meta(ge=0, le=100)] = 10
    # No more than this many are asked about in the whole run.
    max_pairs: Count = 100
    # For a description: the server that may be sent pictures, in place of the one that it was made with.
    server: str | None = None


@dataclass(frozen=True)
class WandbSettings:
    # Whether metrics also go to Weights & Biases. Offline needs no account.
    mode: Literal["disabled", "offline", "online"] = "disabled"
    # The Weights & Biases project.
    project: str = "robotrl"
    # The Weights & Biases user or team. Null is the account's default.
    entity: str | None = None


@dataclass(frozen=True)
class Ramp:
    """The share of a reward term that training counts. It grows by `factor` every `interval` steps."""

    # The share of the reward term that counts at first.
    start: Fraction
    # The share is multiplied by this after each interval, up to 1.
    factor: Annotated[float, msgspec.Meta(ge=1)] = 1.0
    # Steps between increases of the share.
    interval: PositiveCount = 100_000

    def share(self, steps: int) -> float:
        """Never more than all of it."""
        growth = steps // self.interval * math.log(self.factor)
        return math.exp(min(math.log(self.start) + growth, 0)) if self.start else 0.0


@dataclass(frozen=True)
class Options:
    # The random seed. Training, recording and evaluation draw different starts from it.
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] = 0
    # Environment steps to run for. Null is 10,000 for `train`, and no limit for a learner or an actor.
    steps: Count | None = None
    # The run's folder, which is resumed if it exists. Null is runs/TASK-AGENT-seedS for `train`.
    run: str | None = None
    # A recording or another run, whose episodes are the prior data.
    demos: str | None = None
    # A layer that `robotrl reward label` has made, in place of the demonstrations' own rewards.
    demos_reward: str | None = None
    # False trains on `demos` alone, and `steps` then counts updates.
    online: bool = True
    # An earlier run to fine-tune.
    init: str | None = None
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)
    # A frozen policy to learn on top of: a run, an ONNX file, a LeRobot checkpoint, module:function or ws://.
    base: str | None = None
    base_map: BaseMap = field(default_factory=BaseMap)
    # For a LeRobot checkpoint: the Python of your LeRobot install.
    base_python: str | None = None
    # The time that a base is given for its next chunk. Null is 0.2 for a server or LeRobot, and else 0.
    base_delay_s: Annotated[float, msgspec.Meta(ge=0, le=60)] | None = None
    # A base that has not answered in this time has failed.
    base_timeout_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 2.0
    # For `train` and `actor`: the number of simulated envs that step together.
    envs: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 1
    # For `train` and `actor`: a time limit in steps that is shorter than the task's.
    episode_steps: PositiveCount | None = None
    # For `train` and `actor`, in a task with goals: its own resets, or else plain turns or a curriculum.
    resets: Literal["task", "turns", "curriculum"] = "task"
    alone: AloneSettings = field(default_factory=AloneSettings)
    # By the name of a reward term: how its weight in training grows.
    curriculum: dict[str, Ramp] = field(default_factory=dict)
    # The folder of a success classifier, which then gives the reward wherever a policy or a person acts.
    classifier: str | None = None
    # The folder of a learned reward, which training sees in place of the task's, or beside it for progress.
    reward_model: str | None = None
    refit: RefitSettings = field(default_factory=RefitSettings)
    # For agent=iql offline: a folder with answers, which it learns from with no reward at all (IPL).
    preferences: str | None = None
    # What is sought: the task's reward, or with explore whatever a world model is unsure of.
    reward: Literal["task", "explore"] = "task"
    # Learn with takeovers as the only reward (RLIF).
    rlif: bool = False
    # Serve the operator's web page on this host, as --console does.
    console: bool = False
    # Serve that page on this port. Null takes any free port.
    console_port: Annotated[int, msgspec.Meta(ge=1, le=65_535)] | None = None
    # The torch device of a learner or a planner, such as cpu or cuda:1. Auto is CUDA if there is one.
    device: str = "auto"
    # Whether updates and planners are compiled. Auto compiles for 3,000 updates or more.
    compile: bool | Literal["auto"] = "auto"
    # The precision of an update's matmuls. bf16 is meant for GPUs.
    precision: Literal["float32", "bf16"] = "float32"
    # CPU threads for an update. Unless it is given, compiled kernels also use a second core that is idle.
    threads: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1
    # A planner's time for one step, in ms. Null is half a real robot's control period, or else no limit.
    planning_ms: NonNegative | None = None
    # Seconds between checkpoints.
    checkpoint_interval_s: Positive = 30.0
    # Decisions between rows of metrics.
    log_interval: PositiveCount = 100
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    # How many updates old a simulated actor's weights may be when its step is stored. Null is no limit.
    max_staleness: Count | None = None
    # An actor pauses when this many GB of its steps are waiting for the learner.
    spool_gb: Positive = 20.0
    # Seconds that a real robot may run ahead of its disk, and so the most that killing its actor can cost.
    writer_queue_s: Positive = 0.2
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)

    @property
    def serves_console(self) -> bool:
        return self.console or self.console_port is not None

    def __post_init__(self) -> None:
        if self.finetune != FinetuneSettings() and not self.init:
            raise UserError("the finetune settings need a run to start from. Add init=RUN.")
        if not self.online and self.finetune.method != "rlpd":
            raise UserError(
                f"finetune.method={self.finetune.method} needs new episodes. Leave online=false out."
            )
        if self.base and self.envs > 1:
            raise UserError(f"a base policy drives one env, not envs={self.envs}. Set envs=1.")
        if self.reward == "explore" and (self.rlif or self.curriculum or not self.online):
            raise UserError(
                "reward=explore gathers new steps and sees no reward, so it takes no rlif, curriculum or "
                "online=false. Leave those out."
            )
        rewards = {
            "reward_model": self.reward_model,
            "preferences": self.preferences,
            "rlif": self.rlif,
            "curriculum": self.curriculum,
            "reward=explore": self.reward == "explore",
        }
        given = [name for name, value in rewards.items() if value]
        if len(given) > 1 and (self.reward_model or self.preferences):
            raise UserError(f"{given[0]} and {given[1]} each decide the reward. Leave one out.")
        if self.preferences and self.online:
            raise UserError(
                "preferences= is for online=false. To go on online, use reward_model= in its place."
            )
        if self.rlif and self.curriculum:
            raise UserError("rlif=true leaves no reward for a curriculum to weigh. Set curriculum=null.")
        if len(self.replay.sources) > MAX_SOURCES:
            raise UserError(f"replay.sources names more than {MAX_SOURCES} robots. Name fewer.")
        if self.replay.capacity < 4 * self.envs:
            raise UserError(
                f"replay.capacity={self.replay.capacity} is too small to hold consecutive steps of "
                f"envs={self.envs}. Make it at least {4 * self.envs}."
            )


@dataclass(frozen=True)
class Config:
    """A group is parsed when it is asked for, so a command imports only what it uses."""

    options: Options
    groups: dict[str, dict[str, Any] | None]
    # The top-level keys that the user set, on the command line or in a file.
    given: frozenset[str] = frozenset()
    # The same as whole dotted keys, without those of a run's own config.yaml, which anyone may have written.
    explicit: frozenset[str] = frozenset()
    # Of those, the ones that were typed, or passed in Python. Only these loosen a limit of training.
    typed: frozenset[str] = frozenset()

    def name(self, group: str) -> str | None:
        values = self.groups.get(group)
        return None if values is None else str(values["name"])

    def agent_settings(self) -> Any:
        return self._settings("agent")

    def admit_task(self) -> None:
        """Imports the class of `task=module:Class`, unless only stored settings name it."""
        if is_own_task(name := str(self.name("task"))):
            admit_task(name, named_now="task.name" in self.explicit)

    def admit_call(self) -> None:
        """Refuses an `alone.call` that only stored settings name."""
        if not (call := self.options.alone.call):
            return
        if "alone.call" in self.explicit:
            remember("call", call)
        elif not recall("call", call):
            raise UserError(
                "the stored settings would run a command that you have not named on this host. Add "
                f"alone.call=null or, if you trust it, {shlex.quote(f'alone.call={call}')}."
            )
        self.options.alone.command()

    def task_settings(self) -> Any:
        """To build the task with, so it refuses a stored module that the user never named."""
        settings = self._settings("task")
        if self.name("task") == "gym" and (module := settings.id.rpartition(":")[0]):
            admit_module(module, f"task.id={settings.id}", named_now="task.id" in self.explicit)
        return settings

    def robot_settings(self) -> Any:
        return self._settings("robot")

    def teleop_settings(self) -> Any:
        """None without a teleop."""
        settings = self._settings("teleop")
        if self.name("teleop") == "function":
            named_now = bool({"teleop.function", "teleop.name"} & self.explicit)
            admit_module(
                settings.function.partition(":")[0], f"teleop={settings.function}", named_now=named_now
            )
        return settings

    def resolved(self, *groups: str) -> dict[str, Any]:
        """Plain values of those groups, with every default filled in."""
        return {
            group: {"name": self.name(group), **to_values(self._settings(group))}
            if self.name(group)
            else None
            for group in groups
        }

    def origin(self) -> dict[str, Any]:
        """What data and policies carry: the task, the robot, the judge, and which limits the user gave."""
        origin = self.resolved("task", "robot") | judge_origin(self.options.classifier)
        given = sorted(
            key for key in self.typed if key.startswith(("robot.limits.", "robot.joints.", "task.workspace."))
        )
        return origin | {"given": given} if given and not self.robot_settings().simulated else origin

    def _settings(self, group: str) -> Any:
        values = self.groups.get(group)
        if group == "task":
            self.admit_task()
        try:
            return None if values is None else parse_named(group, values, group)
        except UnknownSetting as error:
            raise UserError(f"with {group}={self.name(group)}, {error}") from None
