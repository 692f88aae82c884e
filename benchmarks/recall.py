"""Whether `dreamer` recalls a cue after 100 steps, with each core's default settings.

    python benchmarks/recall.py block_gru state_space ffm transformer

A result that exists is kept: delete it, and its folder under --runs, to measure again.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from commands import kept, robotrl, train

CUE_STEPS, BLANK_STEPS, ANSWER_STEPS = 2, 100, 8
# The GRU also runs with as long a sequence as the other cores.
LONG = (
    "agent.sequence=128",
    "agent.batch_size=8",
    "agent.imagine_from=8",
    "agent.reconstruction_weight=1",
    "agent.learning_rate=2e-3",
)
VARIANTS = {
    **{core: (f"agent.core={core}",) for core in ("block_gru", "state_space", "ffm", "transformer")},
    "long_gru": LONG,
    "burn_in": ("agent.core=state_space", "agent.sequence=32", "agent.burn_in=112"),
}


class Recall(gymnasium.Env):
    """A sign is shown, then nothing, and then a flag. While that is up, an action with that sign is paid."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time, self.total = self.np_random.choice([-1, 1]), 0, 0.0
        return self.observation(), {}

    def step(self, action):
        reward = float(self.observation()[1] * self.cue * action[0])
        self.time, self.total = self.time + 1, self.total + reward
        over = self.time == CUE_STEPS + BLANK_STEPS + ANSWER_STEPS
        return self.observation(), reward, over, False, {"is_success": over and self.total > 0}

    def observation(self):
        return np.array(
            [self.cue * (self.time < CUE_STEPS), self.time >= CUE_STEPS + BLANK_STEPS], np.float32
        )


gymnasium.register("Recall-v0", Recall, max_episode_steps=CUE_STEPS + BLANK_STEPS + ANSWER_STEPS)


def measure(variant: str, seed: int, steps: int, runs: Path) -> dict:
    run, task = runs / f"recall-{variant}-{seed}", ("task=gym", "task.id=recall:Recall-v0")
    minutes = train(run, *task, "agent=dreamer", *VARIANTS[variant], f"steps={steps}", f"seed={seed}")
    return {"cpu_minutes": minutes, "evaluation": robotrl("eval", run, "--episodes", 100, "--seed", seed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [str(Path(__file__).parent), *filter(None, [os.getenv("PYTHONPATH")])]
    )
    for variant in arguments.variants:
        for seed in arguments.seeds:
            result = kept(
                f"recall/{variant}-{seed}", partial(measure, variant, seed, arguments.steps, arguments.runs)
            )
            print(f"{variant}, seed {seed}: {result['evaluation']['success_rate']:.0%}", flush=True)


if __name__ == "__main__":
    main()
