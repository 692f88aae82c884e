"""CPU seconds from process start until a policy scores 800 on cartpole-swingup, each with its own defaults.

    python benchmarks/race.py

All get the same env, with an action repeat of 2, on one core. Every 2,000 steps each acts without noise for
3 episodes, which are not timed. A peer is stopped once it has taken --patience times as long as we did.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial

from commands import kept

GOAL, INTERVAL, EPISODES, MOST_STEPS = 800, 2000, 3, 200_000
REPEAT = 2


def cartpole(seed: int, repeat: int = REPEAT):
    import gymnasium
    import numpy as np
    from dm_control import suite

    class Cartpole(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float32)
        action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
        inner = suite.load("cartpole", "swingup", task_kwargs={"random": seed})

        def reset(self, *, seed=None, options=None):
            return self.observe(self.inner.reset()), {}

        def step(self, action):
            results = [self.inner.step(action) for _ in range(repeat)]
            return self.observe(results[-1]), sum(r.reward for r in results), False, False, {}

        def observe(self, result):
            return np.concatenate(list(result.observation.values()), dtype=np.float32)

    spec = gymnasium.envs.registration.EnvSpec("Cartpole-v0", Cartpole, max_episode_steps=1000 // repeat)
    return gymnasium.make(spec)


class Finished(BaseException):
    pass


def race(library: str, seed: int, limit_s: float) -> dict:
    import gymnasium

    result = {"reached": False, "cpu_s": 0.0, "steps": 0, "returns": []}
    # We repeat actions ourselves, as task=dmc does by default. The env does it for the peers.
    repeat = 1 if library == "robotrl" else REPEAT

    class Judged(gymnasium.Wrapper):
        untimed_s = 0.0

        def step(self, action):
            result["steps"] += repeat
            if result["steps"] % INTERVAL == 0:
                paused = time.process_time()
                result["returns"].append(round(total := evaluate(policy(), seed + 1), 1))
                result.update(reached=total >= GOAL, cpu_s=round(paused - self.untimed_s, 1))
                self.untimed_s += time.process_time() - paused
                if result["reached"] or result["cpu_s"] > limit_s:
                    raise Finished
            return super().step(action)

    env = Judged(cartpole(seed, repeat))
    with suppress(Finished), tempfile.TemporaryDirectory() as run:
        if library == "robotrl":
            import robotrl
            from robotrl.learning.learner import Learner
            from robotrl.policies.loaded import LoadedPolicy

            def policy():
                (learner,) = (item for item in gc.get_objects() if type(item) is Learner)
                return LoadedPolicy(learner.agent.policy).act

            gymnasium.register("Judged-v0", lambda: env, max_episode_steps=1000)
            robotrl.train(
                "Judged-v0", steps=MOST_STEPS, seed=seed, run=run, overrides={"task.action_repeat": REPEAT}
            )
        else:
            model = __import__(library.replace("-", "_")).SAC("MlpPolicy", env, seed=seed, device="cpu")

            def policy():
                return lambda observation: model.predict(observation, deterministic=True)[0]

            model.learn(MOST_STEPS // REPEAT)
    return result


def evaluate(act, seed: int) -> float:
    env, total = cartpole(seed), 0.0
    for _ in range(EPISODES):
        observation, over = env.reset()[0], False
        while not over:
            observation, reward, _, over, _ = env.step(act(observation))
            total += float(reward) / EPISODES
    return total


def in_own_process(python: str, library: str, seed: int, limit_s: float) -> dict:
    command = [python, __file__, "--measure", library, "--seeds", str(seed), "--patience", str(limit_s)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu", "MUJOCO_GL": "disable"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{library} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has both peers")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--patience", type=float, default=3.2)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print(json.dumps(race(arguments.measure, arguments.seeds[0], arguments.patience)))
        return
    in_own_process(sys.executable, "robotrl", 0, 0)  # warms the cache of compiled updates
    for seed in arguments.seeds:
        ours = kept(f"race/robotrl-{seed}", partial(in_own_process, sys.executable, "robotrl", seed, 3600))
        print(f"seed {seed}, robotrl: {ours}", flush=True)
        for library in ("sbx", "stable-baselines3"):
            limit_s = arguments.patience * ours["cpu_s"]
            theirs = kept(
                f"race/{library}-{seed}", partial(in_own_process, arguments.peers, library, seed, limit_s)
            )
            print(f"seed {seed}, {library}: {theirs}", flush=True)


if __name__ == "__main__":
    main()
