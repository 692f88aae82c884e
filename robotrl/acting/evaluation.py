"""Runs a stored policy with no learner, and says how well it does unassisted."""

import dataclasses
import math
from collections.abc import Callable
from statistics import fmean, pstdev
from typing import Any

from robotrl.acting.actor import Actor
from robotrl.acting.rig import Rig
from robotrl.acting.seeds import Seeds
from robotrl.acting.sinks import DirectWriter
from robotrl.acting.video import VideoWriter
from robotrl.data.tally import Outcome
from robotrl.errors import UserError
from robotrl.policies.folder import StoredPolicy
from robotrl.progress import ProgressLine, planning_text
from robotrl.signals import Stop

VIDEO_EPISODES = 10
_Z_95 = 1.959964


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a success rate. Unlike the usual one, it holds at 0% and 100%."""
    centre = successes + _Z_95**2 / 2
    radius = _Z_95 * math.sqrt(successes * (trials - successes) / trials + _Z_95**2 / 4)
    low, high = ((centre + sign * radius) / (trials + _Z_95**2) for sign in (-1, 1))
    return 0.0 if successes == 0 else low, 1.0 if successes == trials else high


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
) -> dict[str, Any]:
    """With no number of episodes or steps, it runs until it is stopped."""
    trained_on, spec = stored.description.spec, rig.env.spec
    if not stored.description.origin.get("task"):
        # An env made in Python had no id of its own, so only its spaces can be compared.
        trained_on = dataclasses.replace(trained_on, name=spec.name, details=spec.details)
    if difference := trained_on.difference(spec):
        raise UserError(
            f"the policy was trained on another task than this one: {difference}. Use its settings."
        )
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
    )
    while (episodes is None or len(outcomes) < episodes) and (outcome := actor.episode(steps)):
        if outcome.end and outcome.end.reason not in ("stopped", "discarded"):
            outcomes.append(outcome)
    line.finish()
    # A task may measure more of its own episodes, such as a tracking error.
    measures = rig.env.measures() if hasattr(rig.env, "measures") else {}
    return summarise(outcomes) | actor.tally.planning | ({"measures": measures} if measures else {})


def summarise(outcomes: list[Outcome]) -> dict[str, Any]:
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
    }


def describe(result: dict[str, Any]) -> str:
    if not result["episodes"]:
        return "no episode finished"
    text = "{episodes} episodes: return {return_mean:.2f}, {steps_mean:.1f} steps each".format(**result)
    for name, value in result.get("measures", {}).items():
        text += "" if value is None else f", {name} {value:.3g}"
    if planning := planning_text(result):
        text += f", {planning}"
    if result["success_rate"] is None:
        return text
    low, high = result["success_interval"]
    return f"{text}, unassisted success {result['success_rate']:.0%} (95% interval {low:.0%} to {high:.0%})"


def _progress(outcomes: list[Outcome], episodes: int | None) -> str:
    return f"finished {len(outcomes)}{f'/{episodes}' if episodes else ''} episodes"
