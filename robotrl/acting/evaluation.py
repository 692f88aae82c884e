"""Runs a stored policy with no learner, and says how well it does unassisted."""

import dataclasses
from collections.abc import Callable
from statistics import fmean, pstdev
from typing import Any

from robotrl.acting.actor import Actor
from robotrl.acting.rig import Rig
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import DirectWriter
from robotrl.acting.video import VideoWriter
from robotrl.config.schema import Options
from robotrl.console.opening import desk_for, open_console
from robotrl.data.tally import Outcome
from robotrl.errors import UserError
from robotrl.messages import count
from robotrl.odds import wilson_interval
from robotrl.policies.folder import StoredPolicy
from robotrl.progress import ProgressLine, planning_text
from robotrl.signals import Stop
from robotrl.spec import TaskSpec

VIDEO_EPISODES = 10


def require_fit(stored: StoredPolicy, spec: TaskSpec, name: str = "the policy") -> None:
    trained_on = stored.description.spec
    if not stored.description.origin.get("task"):
        # An env made in Python had no id of its own, so only its spaces can be compared.
        trained_on = dataclasses.replace(trained_on, name=spec.name, details=spec.details)
    if difference := trained_on.difference(spec):
        raise UserError(f"{name} was trained on another task than this one: {difference}. Use its settings.")


def evaluate(
    stored: StoredPolicy,
    rig: Rig,
    episodes: int | None,
    seed: int,
    stop: Stop,
    *,
    steps: int | None = None,
    video: VideoWriter | None = None,
    enable_motion: bool = False,
    options: Options | None = None,
) -> dict[str, Any]:
    """With no number of episodes or steps, it runs until it is stopped."""
    spec, options = rig.env.spec, options or Options()
    require_fit(stored, spec)
    desk = desk_for(options, rig)
    outcomes: list[Outcome] = []
    line = ProgressLine(lambda: _progress(outcomes, episodes))

    def after_step() -> None:
        if video and len(outcomes) < VIDEO_EPISODES:
            video.add(rig.env.render)
        line.refresh()

    actor = Actor(
        rig.env,
        lambda: (stored.policy, stored.version),
        DirectWriter(lambda records: None),
        Seeds(seed, "eval"),
        operator=rig.operator,
        explore=False,
        stop=stop,
        enable_motion=enable_motion,
        after_step=after_step,
        desk=desk,
    )
    with open_console(options, "eval", spec, actor.tally, desk):
        while (episodes is None or len(outcomes) < episodes) and (outcome := actor.episode(steps)):
            if outcome.end and outcome.end.reason not in ("stopped", "discarded"):
                outcomes.append(outcome)
    line.finish()
    # A task may measure more of its own episodes, such as a tracking error.
    measures = rig.env.measures() if hasattr(rig.env, "measures") else {}
    if actor.tally.takes_turns:
        measures = {**measures, "manual_resets": actor.tally.manual_resets}
    return (
        summarise(outcomes, spec.rate_hz)
        | actor.tally.planning
        | ({"measures": measures} if measures else {})
    )


def summarise(outcomes: list[Outcome], rate_hz: float | None = None) -> dict[str, Any]:
    """An episode with a takeover is a failure. Success is None where the task has no such notion."""
    judged = any(outcome.end and outcome.end.success is not None for outcome in outcomes)
    wins = [outcome for outcome in outcomes if outcome.autonomous_success]

    def over(values: list[float], statistic: Callable[[list[float]], float] = fmean) -> float | None:
        return statistic(values) if values else None

    returns = [outcome.total_reward for outcome in outcomes]
    return {
        "episodes": len(outcomes),
        "return_mean": over(returns),
        "return_std": over(returns, pstdev),
        "success_rate": len(wins) / len(outcomes) if judged else None,
        "success_interval": list(wilson_interval(len(wins), len(outcomes))) if judged else None,
        "steps_mean": over([outcome.env_steps for outcome in outcomes]),
        "takeovers": sum(outcome.intervened > 0 for outcome in outcomes),
        "cycle_time_s": over([outcome.env_steps / rate_hz for outcome in wins]) if rate_hz else None,
        "peak_force_n": over([o.peak_force_n for o in outcomes if o.peak_force_n is not None], max),
    }


def describe(result: dict[str, Any]) -> str:
    if not result["episodes"]:
        return "no episode finished"
    text = count(
        result["episodes"], "episode"
    ) + ": return {return_mean:.2f}, {steps_mean:.1f} steps each".format(**result)
    for name, value in result.get("measures", {}).items():
        text += "" if value is None else f", {name} {value:.3g}".replace("manual_resets", "manual resets")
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


def _progress(outcomes: list[Outcome], episodes: int | None) -> str:
    return f"finished {len(outcomes)}{f'/{episodes}' if episodes else ''} episodes"
