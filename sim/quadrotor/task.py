"""`task=quadrotor`: hover from a hard start, or follow a figure eight."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.protocols import BatchResult, Env, StepResult
from robotrl.core.specs import Array, Observation, TaskSpec
from robotrl.robots.protocols import RobotSettings
from robotrl_sim.gym import require_simulator
from robotrl_sim.quadrotor import dynamics, episodes
from robotrl_sim.quadrotor.dynamics import RATE_HZ
from robotrl_sim.quadrotor.flights import FlightLog
from robotrl_sim.quadrotor.pictures import draw_vehicle, plot_flights

HOVER_S = 5.0
LAPS = 2
# How far a vehicle may stray from its reference, on any axis.
LIMITS_M = {"hover": 0.6, "figure_eight": 1.5}

Scale = Annotated[float, msgspec.Meta(ge=0, le=100)]


@dataclass(frozen=True)
class QuadrotorSettings:
    """A small quadrotor that hovers or flies a figure eight.

    Apart from `vehicles`, no setting changes what is observed, so one policy can be tried under all of them.
    """

    # What to fly: a hover from a hard start, or two laps of a figure eight.
    trajectory: Literal["hover", "figure_eight"] = "hover"
    # Seconds for one lap of the figure eight.
    period_s: Annotated[float, msgspec.Meta(ge=1, le=600)] = 5.5
    # A factor on the published standard deviations of the sensor noise.
    noise: Scale = 1.0
    # A factor on the published standard deviations of each episode's constant force and torque.
    disturbance: Scale = 1.0
    # Each episode's mass, inertia, thrust and motor lag are within this share of the nominal ones.
    randomise: Annotated[float, msgspec.Meta(ge=0, le=0.5)] = 0.0

    # Above 1, this many fly together and swap places. Each has the same policy, and also sees its neighbours.
    vehicles: Annotated[int, msgspec.Meta(ge=1, le=16)] = 1
    # In a swarm: whether they see each other. Without it the same entries are zero.
    neighbours: bool = True

    def build(self, robot: RobotSettings) -> Env:
        require_simulator("quadrotor", robot)
        if self.vehicles == 1:
            return Quadrotor(self)
        if self.trajectory != "hover":
            raise UserError("a swarm swaps places, and flies no figure eight. Leave task.trajectory out.")
        from robotrl_sim.quadrotor.swarm import Swarm

        return Swarm(self)

    def build_batch(self, size: int) -> "Quadrotors":
        return Quadrotors(self, size)


class Quadrotors:
    def __init__(self, settings: QuadrotorSettings, size: int) -> None:
        self.size = size
        hovers = settings.trajectory == "hover"
        self.period_s = 0.0 if hovers else float(settings.period_s)
        self._horizon = round(RATE_HZ * (HOVER_S if hovers else episodes.RAMP_S + LAPS * self.period_s))
        self.spec = TaskSpec(
            name="quadrotor",
            observations=episodes.OBSERVATIONS,
            action_low=(-1.0,) * 4,
            action_high=(1.0,) * 4,
            action_names=("front_right", "back_right", "back_left", "front_left"),
            rate_hz=float(RATE_HZ),
            horizon=self._horizon,
            # Rotors off: at any other fixed speed, the vehicle flies away or tumbles under power.
            safe_action=(-1.0,) * 4,
        )
        self.states = np.zeros((size, dynamics.STATE_SIZE))
        self.disturbances = np.zeros((size, dynamics.DISTURBANCE_SIZE))
        self.vehicles = np.ones((size, dynamics.VEHICLE_SIZE))
        self.steps = np.zeros(size, np.int64)
        # With each env's random stream.
        self._arrays = (self.states, self.disturbances, self.vehicles, self.steps, np.zeros(size, np.uint64))
        self._noise, self._limit_m = float(settings.noise), LIMITS_M[settings.trajectory]
        self._variation = float(settings.disturbance), float(settings.randomise)
        self._faults, self._single_steps = (None,) * size, (1,) * size

    def reset(self, index: int, seed: int, start: Array | None = None) -> Observation:
        """`start` takes the place of the first entries of the state that is drawn."""
        if not 0 <= index < self.size:
            raise IndexError(f"there is no quadrotor {index} among {self.size}")
        row = np.zeros(episodes.ROW_SIZE, np.float32)
        episodes.start(*self._arrays, index, seed, self.period_s, self._noise, *self._variation, row)
        if start is not None:
            self.states[index, : len(start)] = start
            states, disturbances, vehicles, steps, streams = (x[index : index + 1] for x in self._arrays)
            episodes.observe(
                states, disturbances, vehicles, steps, streams, _ALONE, self.period_s, self._noise, row[None]
            )
        return {key: row[columns] for key, columns in episodes.COLUMNS.items()}

    def step(self, actions: Array, active: Array) -> BatchResult:
        if actions.shape != (self.size, 4) or active.shape != (self.size,):  # compiled code checks no bounds
            raise ValueError(f"{self.size} quadrotors need actions of shape ({self.size}, 4) and a flag each")
        actions = np.ascontiguousarray(actions, np.float64)
        rows = np.zeros((self.size, episodes.ROW_SIZE), np.float32)
        rewards, lost = np.empty(self.size), np.empty(self.size, bool)
        episodes.charge(self.states, actions, self.steps, self.period_s, rows)
        dynamics.integrate(self.states, actions, self.disturbances, self.vehicles, active)
        self.steps += active
        episodes.judge(self.states, self.steps, self.period_s, self._limit_m, rows, rewards, lost)
        episodes.observe(*self._arrays, active, self.period_s, self._noise, rows)
        lasted = ((self.steps >= self._horizon) & ~lost).tolist()
        return BatchResult(
            {key: rows[:, columns] for key, columns in episodes.COLUMNS.items()},
            rewards.tolist(),
            terminated=lost.tolist(),
            truncated=lasted,
            success=lasted,
            faults=self._faults,
            steps=self._single_steps,
        )


class Quadrotor:
    """A batch of one, which also keeps a log of its flights."""

    interlock = None
    reset_seconds = 0.0

    def __init__(self, settings: QuadrotorSettings) -> None:
        self._batch = Quadrotors(settings, 1)
        self.spec = self._batch.spec
        self._log = FlightLog()

    def reset(self, seed: int) -> Observation:
        observation = self._batch.reset(0, seed)
        self._log.take_off(*self._places())
        return observation

    def step(self, action: Array) -> StepResult:
        result = self._batch.step(action[None], _ALONE)
        lost, lasted = result.terminated[0], result.truncated[0]
        self._log.add(*self._places())
        if lost or lasted:
            self._log.land(lasted)
        observation = {key: rows[0] for key, rows in result.observation.items()}
        return StepResult(observation, result.rewards[0], lost, lasted, success=lasted)

    def measures(self) -> dict[str, float | None]:
        return {"position_rmse_m": self._log.position_rmse_m}

    def plot(self, path: Path) -> None:
        plot_flights(self._log.flights, path)

    def render(self) -> Array:
        return draw_vehicle(self._batch.states[0], self._log.current, 1.3 if self._batch.period_s else 0.7)

    def close(self) -> None:
        pass

    def _places(self) -> tuple[list[float], tuple[float, ...]]:
        batch = self._batch
        position = batch.states[0, dynamics.POSITION : dynamics.POSITION + 3].tolist()
        return position, episodes.reference(batch.steps[0], batch.period_s)[0]


_ALONE = np.ones(1, bool)
