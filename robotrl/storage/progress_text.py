"""A run's figures as one line."""

from collections.abc import Mapping
from typing import Any

from robotrl.storage.figures import Figures
from robotrl.storage.run_stats import RunStats


def planning_text(shares: Mapping[str, Any]) -> str:
    """Empty while every plan has been finished in time."""
    cut, skipped = shares.get("plans_cut_short"), shares.get("plans_skipped")
    return f"plans cut short {cut:.1%}, left to the prior {skipped:.1%}" if cut or skipped else ""


def progress_text(
    stats: RunStats,
    target: int | None,
    update_ratio: float | None,
    sent: int,
    stored: int,
    figures: Figures | None = None,
) -> str:
    """An actor counts its own steps and minutes, and takes the other `figures` from the learner's store."""
    figures = figures or stats.figures()
    minutes, success, recent_return = stats.robot_minutes, figures.recent_success, figures.recent_return
    parts = [
        f"{stats.env_steps}{'' if target is None else f'/{target}'} steps",
        minutes is not None and f"{minutes:.1f} robot min",
        success is not None and f"autonomous success {success:.0%}",
        success is None and recent_return is not None and f"return {recent_return:.1f}",
        f"intervened {figures.intervention_share:.0%}",
        figures.reported_stops is not None and f"protective stops {figures.protective_stops}",
        figures.peak_force_n is not None and f"peak force {figures.peak_force_n:.0f} N",
        figures.invalid_episodes and f"invalid episodes {figures.invalid_episodes}",
        stats.counts_resets and f"manual resets {stats.manual_resets}",
        planning_text(stats.planning),
        update_ratio is not None and f"update ratio {update_ratio:.2f}",
        f"sent {sent}, stored {stored}",
    ]
    return " | ".join(str(part) for part in parts if part)
