"""Envs with every kind of space, whose best action is known."""

import gymnasium
import numpy as np
from gymnasium import spaces

# By cue. No line through the cues fits it, so a choice's number is no use as a quantity.
TOOLS = (4, 1, 5, 2)


class Workshop(gymnasium.Env):
    """Two steps. Each earns 1 for the cue's tool, and 1 for pushing as that tool needs."""

    observation_space = spaces.Discrete(4, start=10)
    action_space = spaces.Dict(push=spaces.Box(-2, 2, (1,)), tool=spaces.Discrete(5, start=1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._cue(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, self.steps = self.worth(action), self.steps + 1
        return self._cue(), reward, self.steps == 2, False, {}

    def worth(self, action):
        return float(action["tool"] == TOOLS[self.cue]) + 1 - abs(action["push"][0] - (self.cue - 1.5)) / 2

    def _cue(self):
        self.cue = int(self.np_random.integers(4))
        return 10 + self.cue


class Switchboard(Workshop):
    """Only choices, in a tuple."""

    action_space = spaces.Tuple((spaces.MultiBinary(2), spaces.MultiDiscrete([6, 2])))

    def worth(self, action):
        flags, dials = action
        return ((flags == divmod(self.cue, 2)).mean() + (dials == (TOOLS[self.cue], 1)).mean()).item()


def craftsman(observation):
    cue = observation["state"] - 10
    return {"push": [cue - 1.5], "tool": TOOLS[cue]}


def clumsy(observation):
    return {"push": [0], "tool": 0}


def switcher(observation):
    cue = observation["state"] - 10
    return divmod(cue, 2), (TOOLS[cue], 1)


def stacked(count, picture):
    return np.stack([picture] * count)


def rgb(grey):
    return stacked(3, grey).transpose(1, 2, 0)


# From a grey picture of 0 and 1, and then the bounds of its space.
LAYOUTS = {
    "channels last": (lambda x: (255 * rgb(x)).astype(np.uint8), 0, 255),
    "channels first": (lambda x: (255 * stacked(3, x)).astype(np.uint8), 0, 255),
    "grey": (lambda x: (255 * x).astype(np.uint8), 0, 255),
    "stacked grey": (lambda x: (255 * stacked(4, x)).astype(np.uint8), 0, 255),
    "stacked colour": (lambda x: (255 * stacked(2, rgb(x))).astype(np.uint8), 0, 255),
    "stacked channels first": (lambda x: (255 * stacked(2, stacked(3, x))).astype(np.uint8), 0, 255),
    "float": (lambda x: rgb(x).astype(np.float32), 0, 1),
    "signed float first": (lambda x: (2 * stacked(3, x) - 1).astype(np.float32), -1, 1),
    "depth": (lambda x: (700 - 40 * x).astype(np.uint16), 0, 65535),
    "depth in metres": (lambda x: (0.7 - 0.04 * x[..., None]).astype(np.float32), 0, np.inf),
}


class Pictured(gymnasium.Env):
    """One step, which earns 1 for naming the side of a square."""

    action_space = spaces.Discrete(2)

    def __init__(self, layout):
        self._draw, low, high = LAYOUTS[layout]
        first = self.reset(seed=0)[0]
        self.observation_space = spaces.Box(low, high, first.shape, first.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, grey = int(self.np_random.integers(2)), np.zeros((16, 24))
        grey[self.np_random.integers(10) :, 3 + 12 * self.side :][:6, :6] = 1
        self._picture = self._draw(grey)
        return self._picture, {}

    def step(self, action):
        return self._picture, float(action == self.side), True, False, {}


class Walker(gymnasium.Env):
    """A point with a goal, which random steps all but never reach."""

    action_space = spaces.Box(-1, 1, (3,))
    observation_space = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(-3, 3, (3,))))

    def __init__(self, reward="sparse", ends=False):
        self._kind, self._ends = reward, ends

    def compute_reward(self, achieved, desired, info):
        offset = np.abs(achieved - desired)
        distance = np.linalg.norm(offset, axis=-1)
        return {
            "sparse": -1.0 * (distance > 0.15),
            "box": 1.0 * (offset.max(-1) < 0.15),
            "dense": np.exp(-distance),
            "weighted": -(offset * [1, 5, 0]).sum(-1),
        }[self._kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = np.zeros(3), self.np_random.uniform(-1, 1, 3)
        return self._seen(), {}

    def step(self, action):
        self.place = self.place + 0.2 * action
        reached = bool(np.linalg.norm(self.place - self.goal) <= 0.15)
        reward = self.compute_reward(self.place, self.goal, {})
        return self._seen(), reward, reached and self._ends, False, {"is_success": reached}

    def _seen(self):
        return {"achieved_goal": np.float32(self.place), "desired_goal": np.float32(self.goal)}


for kind in (Workshop, Switchboard, Pictured):
    gymnasium.register(f"{kind.__name__}-v0", kind)
gymnasium.register("Walker-v0", Walker, max_episode_steps=10)
