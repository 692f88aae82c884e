"""Runs a stored policy with no learner, and says how well it does unassisted."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from robotrl.acting.recorder import Identity
from robotrl.acting.seeds import Seeds
from robotrl.compile.cpu import torch_threads
from robotrl.config.schema import Config, Options
from robotrl.config.stored import is_run
from robotrl.core.errors import UserError
from robotrl.core.files import lock_folder
from robotrl.core.logging import count
from robotrl.core.progress import ProgressLine
from robotrl.core.signals import Stop
from robotrl.core.stats import wilson_interval
from robotrl.core.video import VideoWriter
from robotrl.envs.protocols import Measured, PreparesRendering
from robotrl.envs.wrappers import unwrapped
from robotrl.evaluation.plotting import plotter
from robotrl.policies.based import BaseAlone
from robotrl.policies.folder import FORMAT, Description, StoredPolicy, require_fit
from robotrl.storage.figures import LISTED_EPISODES
from robotrl.storage.inspection import store_stats
from robotrl.storage.outcome import Outcome
from robotrl.storage.progress_text import planning_text
from robotrl.storage.scoring import Scores
from robotrl.storage.store import EpisodeStore
from robotrl.workflows.acting import open_actor
from robotrl.workflows.env_bundle import EnvBundle, open_envs
from robotrl.workflows.judge import judge_name
from robotrl.workflows.planning import prepare_to_act

VIDEO_EPISODES = 10


def run_policy(
    stored: StoredPolicy | None,
    config: Config,
    episodes: int | None,
    stop: Stop,
    video: str | None,
    plot: str | None,
    out: str | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Opens the env and files around `evaluate`, which gets the `flags`. With no policy, the base acts."""
    options = config.options
    with ExitStack() as stack:
        stack.enter_context(torch_threads(options.threads))
        bundle = stack.enter_context(open_envs(config))
        stored = stored or _base_alone(bundle)
        writer = stack.enter_context(closing(VideoWriter(video, stored.description.spec))) if video else None
        if writer and isinstance(env := unwrapped(bundle.env), PreparesRendering):
            env.prepare_rendering()
        draw = plotter(bundle.env, plot) if plot else None
        decisions = episodes and episodes * (bundle.env.spec.horizon or 1)
        prepare_to_act(stored.policy, options, bundle, decisions, stored.version)
        require_fit(stored, bundle.env.spec)
        store = stack.enter_context(_stored_in(Path(out).expanduser(), bundle)) if out else None
        robot = str(config.name("robot"))
        result = evaluate(
            stored, bundle, episodes, options.seed, stop, options, writer, store=store, robot=robot, **flags
        )
        if draw:
            draw()
    return result | {"judge": judge_name(config)}


@contextmanager
def _stored_in(folder: Path, bundle: EnvBundle) -> Iterator[EpisodeStore]:
    if is_run(folder):
        raise UserError(f"{folder} is a training run. Store the episodes in another folder.")
    with (
        lock_folder(folder, "pass another --out"),
        bundle.open_store(folder) as store,
    ):
        store.require_sound()
        yield store


def _base_alone(bundle: EnvBundle) -> StoredPolicy:
    policy = BaseAlone(bundle.env.spec, None)
    return StoredPolicy(
        policy, Description(FORMAT, policy.kind, policy.kind, {}, policy.spec, bundle.origin), 0
    )


def evaluate(
    stored: StoredPolicy,
    bundle: EnvBundle,
    episodes: int | None,
    seed: int,
    stop: Stop,
    options: Options | None = None,
    video: VideoWriter | None = None,
    *,
    enable_motion: bool = False,
    command: str = "eval",
    store: EpisodeStore | None = None,
    robot: str = "sim",
) -> dict[str, Any]:
    """Until the episodes are done or it is stopped. The command "run" also ends at the setting `steps`."""
    spec, options = bundle.env.spec, options or Options()
    steps = options.steps if command == "run" else None
    require_fit(stored, spec)
    # An episode is scored once the console no longer lists it, since a label can change it until then.
    scores, listed = Scores(), deque[Outcome]()

    def counted() -> int:
        return scores.episodes + sum(map(counts_in_evaluation, listed))

    line = ProgressLine(
        lambda: f"finished {counted()}{f'/{episodes}' if episodes else ''} episodes", episodes
    )

    def after_step() -> None:
        if video and actor.stats.starts <= VIDEO_EPISODES:
            video.add(bundle.env.render)
        line.refresh(scores.episodes + len(listed))

    with open_actor(
        command,
        options,
        bundle,
        lambda: (stored.policy, stored.version),
        store,
        # Starts that are stored already are not given again.
        Seeds(seed, "eval", first=store_stats(store).starts if store else 0),
        stop,
        explore=False,
        identity=lambda: Identity(robot),
        enable_motion=enable_motion,
        after_step=after_step,
    ) as actor:
        while (episodes is None or counted() < episodes) and (outcome := actor.episode(steps)):
            listed.append(outcome)
            if len(listed) > (LISTED_EPISODES if options.serves_console else 1) and counts_in_evaluation(
                old := listed.popleft()
            ):
                scores.add(old)
    line.finish()
    for outcome in filter(counts_in_evaluation, listed):
        scores.add(outcome)
    measures = env.measures() if isinstance(env := unwrapped(bundle.env), Measured) else {}
    if actor.stats.counts_resets:
        measures = {**measures, "manual_resets": actor.stats.manual_resets}
    return (
        summarise(scores, spec.rate_hz) | actor.stats.planning | ({"measures": measures} if measures else {})
    )


def counts_in_evaluation(outcome: Outcome) -> bool:
    """A real robot's pause counts as a failure, so that pausing a bad episode cannot flatter a policy."""
    return outcome.counts or (outcome.reason == "paused" and outcome.decisions > 0)


def summarise(scores: Scores, rate_hz: float | None = None) -> dict[str, Any]:
    """An episode with a takeover is a failure. Success is None where the task has no such notion."""
    episodes, wins, success = scores.episodes, scores.successes, scores.success_rate
    return {
        "episodes": episodes,
        "return_mean": scores.return_mean,
        "return_std": scores.return_std,
        "success_rate": success,
        "success_interval": None if success is None else list(wilson_interval(wins, episodes)),
        "steps_mean": scores.env_steps / episodes if episodes else None,
        "takeovers": scores.takeovers,
        "invalid_episodes": scores.invalid,
        "protective_stops": scores.protective_stops,
        "cycle_time_s": scores.success_env_steps / wins / rate_hz if success and rate_hz else None,
        "peak_force_n": scores.peak_force_n,
    }


def describe(result: dict[str, Any]) -> str:
    if not result["episodes"]:
        return "no episode finished"
    mean = "none ran to its end" if result["return_mean"] is None else f"return {result['return_mean']:.2f}"
    text = f"{count(result['episodes'], 'episode')}: {mean}, {result['steps_mean']:.1f} steps each"
    if result["invalid_episodes"]:
        text += f", {count(result['invalid_episodes'], 'invalid episode')}"
    if result["protective_stops"] or result["peak_force_n"] is not None:
        text += f", {count(result['protective_stops'], 'protective stop')}"
    for name, value in result.get("measures", {}).items():
        if value is not None and name.startswith("flights_with"):
            text += f", {value:.1%} of {name.replace('_', ' ')}"
        elif value is not None:
            text += f", {name} {value:.3g}".replace("manual_resets", "manual resets")
    if planning := planning_text(result):
        text += f", {planning}"
    if result["cycle_time_s"] is not None:
        text += f", cycle time {result['cycle_time_s']:.1f} s"
    if result["peak_force_n"] is not None:
        text += f", peak force {result['peak_force_n']:.0f} N"
    if result["success_rate"] is None:
        return text
    low, high = result["success_interval"]
    return f"{text}, unassisted success {result['success_rate']:.0%} (95% interval {low:.0%} to {high:.0%})"
