"""From the `origin` that data and policies carry, back to settings."""

from typing import Any

# These say how a simulator is watched, not what it simulates.
_DISPLAY_SETTINGS = ("viewer", "realtime")


def trained_with(origin: dict[str, Any]) -> dict[str, Any]:
    """The policy's task, and its simulator. A real robot moves only when it is asked for by name."""
    base = {"task": origin["task"]} if origin.get("task") else {}
    robot = origin.get("robot")
    if isinstance(robot, dict) and robot.get("name") == "sim":
        base["robot"] = {key: value for key, value in robot.items() if key not in _DISPLAY_SETTINGS}
    return base
