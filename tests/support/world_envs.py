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


class Shove(gymnasium.Env):
    """A large blue pusher on a line, and a small red puck that follows its action while the second is up."""

    action_space = spaces.Box(-1, 1, (2,), np.float32)
    observation_space = spaces.Dict(
        {"pusher": spaces.Box(-1, 1, (1,), np.float32), "view": spaces.Box(0, 255, (16, 32, 3), np.uint8)}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pusher, self.puck = self.np_random.uniform(-0.5, 0.5, 2)
        return self._observe(), {}

    def step(self, action):
        self.pusher = np.clip(self.pusher + 0.15 * action[0], -0.8, 0.8)
        self.puck = np.clip(self.puck + (action[1] > 0.4) * 0.15 * action[0], -0.8, 0.8)
        return self._observe(), float(self.puck), False, False, {}

    def _observe(self):
        return {"pusher": np.array([self.pusher], np.float32), "view": self.picture(self.pusher, self.puck)}

    @staticmethod
    def picture(pusher, puck):
        view, across = np.full((16, 32, 3), 30, np.uint8), np.linspace(-1, 1, 32)
        view[:10, np.abs(across - pusher) < 0.2] = 20, 20, 220
        view[12:14, np.abs(across - puck) < 0.07] = 220, 20, 20
        return view


gymnasium.register("Shove-v0", Shove, max_episode_steps=20)
