"""Draws docs/world-models.png from the results of world_models.py.

python benchmarks/world_model_curves.py
"""

import json
from pathlib import Path

from matplotlib.figure import Figure
from world_models import FOUR_TASKS, RESULTS

COLOURS = {"tdmpc2": "#1f6fd0", "dreamer": "#e8830c"}
PANELS = [
    *(("dmc", task, task) for task in FOUR_TASKS),
    *(("pixels", task, f"{task}, images") for task in ("cup-catch", "reacher-easy")),
]


def main() -> None:
    figure = Figure(figsize=(15, 2.9), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (experiment, task, title) in zip(panels, PANELS, strict=True):
        for agent, colour in COLOURS.items():
            for index, path in enumerate(sorted(RESULTS.glob(f"{experiment}_{agent}-{task}-*.json"))):
                returns = json.loads(path.read_text())["training_returns"]
                label = None if index else agent
                axes.plot(range(1, len(returns) + 1), returns, color=colour, lw=1.2, alpha=0.8, label=label)
        axes.set(title=title, xlabel="thousand steps", ylim=(0, 1020))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("training episode's return")
    panels[0].legend(frameon=False, loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs/world-models.png", dpi=100)


if __name__ == "__main__":
    main()
