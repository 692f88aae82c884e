"""What `robotrl reward` prints."""

from typing import Any

from robotrl.core.logging import count


def describe_classifier(report: dict[str, Any]) -> str:
    low, high = report["false_success_interval"]
    interval = f"(95% interval {low:.0%} to {high:.0%})"
    lines = [
        "a success is a probability of {threshold:.0%} or more, in "
        + count(report["consecutive_frames"], "consecutive frame"),
        "episodes: {fitted_episodes} fitted on, {tuning_episodes} tuned on, {held_out_episodes} held out",
        "false successes in held-out episodes: {false_successes} of {held_out_episodes} " + interval,
        "missed successes: {missed_successes} of {held_out_successes}",
        "the frames that it judges worst, outside the fitted episodes:",
    ]
    lines = [line.format(**report) for line in lines]
    return "\n".join([*lines, *_worst_frames(report), f"use it with classifier={report['classifier']}"])


def describe_reward(report: dict[str, Any]) -> str:
    lines = (
        [f"fitted by {report['by']}, on {report['fitted_on']} episodes or files"] if "by" in report else []
    )
    if "pairs" in report:
        who = {"human": "you answered", "scripted": "a script answered", "model": "the model labelled"}
        pairs = count(report["pairs"], "pair")
        lines.append(f"{who[report['labelled_by']]} {pairs}, and {report['usable_pairs']} count")
    if "ok" not in report:
        lines.append(
            "it is unchecked, as too few episodes could be held out. Record 4 or more new successes and "
            f"failures, and run `robotrl reward check {report['reward']} DIR`"
        )
    else:
        templates = [
            "held out: {successes} successes and {failures} failures, which end at scores of about "
            "{success_score:.2f} and {failure_score:.2f}",
            "a success outscores a failure {auc:.0%} of the time, where chance is 50% (p = {p_value:.2g})",
            "failures with a frame that scores like a success: {failures_that_peak_as_high} of {failures}",
            "the frames that it judges worst:",
        ]
        lines += [*(line.format(**report) for line in templates), *_worst_frames(report)]
    if report.get("ok") is False:
        return "\n".join(
            [
                *lines,
                "refused: that is not clearly better than chance. Add episodes or answers, and try again",
            ]
        )
    return "\n".join([*lines, f"use it with reward_model={report['reward']}"])


def _worst_frames(report: dict[str, Any]) -> list[str]:
    lines = []
    for rank, frame in enumerate(report["worst_frames"], 1):
        truth = "a success" if frame["success"] else "no success"
        place = "{folder}, episode {episode}, step {step}".format(**frame)
        lines.append(f"  {rank}. {place}: {truth}, given {frame['probability']:.0%}")
    lines += [f"they are pictured in {report['picture']}"] if report["picture"] else []
    return lines
