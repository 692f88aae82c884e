"""gym-hil's pick task, with a script at its gamepad. It needs .venv-lowest."""

import json
from pathlib import Path

import gym_hil
import gymnasium
import numpy as np
from gym_hil.wrappers import intervention_utils


class ScriptedPad:
    """It picks the cube in the first episode, presses Success in the second, and Rerecord in the third."""

    env = None

    def __init__(self, **_):
        self.episode = -1

    def reset(self):
        self.episode, self.step, self.closed = self.episode + 1, 0, 0

    def update(self):
        self.step += 1
        data = self.env.unwrapped.data
        self.offset = data.sensor("block_pos").data - data.sensor("2f85/pinch_pos").data
        self.closed += bool(self.closed or np.linalg.norm(self.offset) < 0.012)

    def should_intervene(self):
        return self.episode == 0 and self.step > 2

    def get_deltas(self):
        return (0, 0, 1) if self.closed > 4 else np.clip(self.offset / 0.05, -1, 1)

    def gripper_command(self):
        return "open" if self.closed else "close"  # gym-hil's names are the other way round

    def get_episode_end_status(self):
        return {1: "success", 2: "rerecord_episode"}.get(self.episode) if self.step == 5 else None

    def start(self):
        pass

    stop = start


class Reporting(gymnasium.Wrapper):
    def step(self, action):
        *_, info = answer = self.env.step(action)
        with Path("reported.jsonl").open("a") as file:
            told = [info["is_intervention"], info["teleop_action"].tolist(), bool(info["succeed"])]
            print(json.dumps(told), file=file)
        return answer


def make(**_):
    intervention_utils.GamepadController = ScriptedPad
    env = gym_hil.make_env(
        "gym_hil/PandaPickCubeBase-v0", use_inputs_control=True, use_gamepad=True, reset_delay_seconds=0
    )
    ScriptedPad.env = env
    return Reporting(env)


gymnasium.register("ScriptedPick-v0", make, max_episode_steps=100)
