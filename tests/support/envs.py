"""Small Gymnasium envs whose right answers are known. Named as task.id=support.envs:Stamp-v0."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces


class Stamp(gymnasium.Env):
    """Observes (episode's tag, step). With `diary`, it notes each call there before it answers."""

    observation_space = spaces.Box(0, 2**24, (2,), np.float32)
    action_space = spaces.Box(-2, 2, (1,), np.float32)
    dt = 0.1

    def __init__(self, diary=None, nan_at=None, raise_at=None, chatty=False):
        self._diary = diary and os.open(diary, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._nan_at, self._raise_at, self._chatty = nan_at, raise_at, chatty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._tag, self._step = int(self.np_random.integers(2**24)), 0
        return self._observe(), {}

    def step(self, action):
        self._step += 1
        if self._step == self._raise_at:
            raise RuntimeError("the belt snapped")
        if self._chatty:
            os.write(1, b"chatter\n")
        return self._observe(), float(self._step), False, False, {}

    def _observe(self):
        if self._diary:
            os.write(self._diary, f"{os.getpid()} {self._tag} {self._step}\n".encode())
        return np.array([self._tag, np.nan if self._step == self._nan_at else self._step], np.float32)


class LastStepReward(gymnasium.Env):
    """Three steps. Only the last is rewarded, and only for the first action's match with a cue."""

    observation_space = spaces.Box(-3, 3, (3,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = np.array([0, self.np_random.choice([-1, 1]), 0], np.float32)
        return self._state.copy(), {}

    def step(self, action):
        if self._state[0] == 0:
            self._state[2] = action[0]
        self._state[0] += 1
        done = bool(self._state[0] == 3)
        won = done and self._state[1] * self._state[2] > 0.3
        return self._state.copy(), float(won), done, False, {"is_success": won}


class Nested(gymnasium.Env):
    """Doubles in a nested Dict, written in place, and a matrix of actions with uneven bounds."""

    observation_space = spaces.Dict(
        {"arm": spaces.Dict({"joints": spaces.Box(-9, 9, (2, 2), np.float64)}), "mode": spaces.Discrete(3)}
    )
    action_space = spaces.Box(
        np.array([[0.0, -5], [0.1, 2]]), np.array([[1.0, -3], [0.3, 2]]), dtype=np.float64
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._joints = np.full((2, 2), 0.1)
        return {"arm": {"joints": self._joints}, "mode": 0}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self._joints[:] = action
        return {"arm": {"joints": self._joints}, "mode": 1}, 0.1, False, False, {}


class Lamp(gymnasium.Env):
    """A dot, seen only by a camera, that must be pushed to the lamp on the right."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)
    dt = 0.1

    def __init__(self, side=32):
        self._side = side
        self.observation_space = spaces.Dict({"view": spaces.Box(0, 255, (side, side, 3), np.uint8)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = self.np_random.uniform(0.1, 0.5)
        return self._observe(), {}

    def step(self, action):
        self._place = float(np.clip(self._place + 0.25 * action[0], 0.05, 0.95))
        won = self._place > 0.75
        return self._observe(), float(won), won, False, {"is_success": won}

    def _observe(self):
        picture, middle = np.full((self._side, self._side, 3), 40, np.uint8), round(self._side * self._place)
        picture[:, max(0, middle - 2) : middle + 2] = (250, 200, 0) if self._place > 0.75 else (0, 90, 250)
        return {"view": picture}


gymnasium.register("Stamp-v0", Stamp, max_episode_steps=25)
gymnasium.register("LastStepReward-v0", LastStepReward)
gymnasium.register("Nested-v0", Nested, max_episode_steps=5)
gymnasium.register("Lamp-v0", Lamp, max_episode_steps=12)
