"""Small envs for the world models. Named as task.id=support.world_envs:Recall-v0."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Recall(gymnasium.Env):
    """A cue, shown at the start only, says whether a bet wins or loses. The fourth action is the stake."""

    observation_space = spaces.Box(-9, 9, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._step = self.np_random.choice([-1, 1]), 0
        return np.array([self._cue, 0], np.float32), {}

    def step(self, action):
        self._step += 1
        done = self._step == 4
        reward, right = float(done * self._cue * (action[0] + 1) / 2), bool(self._cue * action[0] > 0)
        return np.array([0, self._step], np.float32), reward, done, False, {"is_success": done and right}


class Slide(gymnasium.Env):
    """A dot that is pushed along a line, and rewarded for being near its middle."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)
    dt = 0.1

    def __init__(self, keys=("position",)):
        every = {
            "position": spaces.Box(-9, 9, (1,), np.float32),
            "top.view": spaces.Box(0, 255, (18, 21, 3), np.uint8),
        }
        self.observation_space = spaces.Dict({key: every[key] for key in keys})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._position = self.np_random.uniform(-1, 1)
        return self._observe(), {}

    def step(self, action):
        self._position = float(np.clip(self._position + 0.3 * action[0], -1, 1))
        return self._observe(), 1 - 2 * abs(self._position), False, False, {}

    def _observe(self):
        picture = np.zeros((18, 21, 3), np.uint8)
        picture[:, round(10 + 10 * self._position)] = 255
        every = {"position": np.array([self._position], np.float32), "top.view": picture}
        return {key: every[key] for key in self.observation_space}


gymnasium.register("Recall-v0", Recall)
gymnasium.register("Slide-v0", Slide, max_episode_steps=10)
