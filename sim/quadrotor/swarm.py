"""`task.vehicles=N`: quadrotors on a circle swap places (Huang et al. 2023, QuadSwarm).

Each is a hovering quadrotor whose state is measured from its own moving reference.
"""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.protocols import BatchResult
from robotrl.core.specs import REWARD_TERM, Array, Observation, ObservationSpec
from robotrl_sim.quadrotor.dynamics import POSITION, QUATERNION, RATE_HZ, VELOCITY
from robotrl_sim.quadrotor.task import Quadrotors, QuadrotorSettings

LEAST_RADIUS_M, SPACING_M = 0.5, 0.4
# They set off after this, reach the other side in this, and the flight lasts this long.
WAIT_S, CROSSING_S, FLIGHT_S = 0.5, 2.0, 3.0
# Two arm lengths are a collision. A neighbour costs within the second, and is seen within the third.
COLLISION_M, NEAR_M, SIGHT_M = 0.08, 0.3, 1.6
# A neighbour also counts where it will pass nearest within this time, at the present velocities.
FORESIGHT_S = 0.6
NEARNESS_COST = 3.0
_FLIGHT_STEPS = round(RATE_HZ * FLIGHT_S)
_NEARNESS = f"{REWARD_TERM}nearness"
_OBSERVATIONS = (
    ObservationSpec("neighbours", (6,)),
    ObservationSpec("true_neighbours", (6,), role="privileged"),
    ObservationSpec(_NEARNESS, (1,), role="logged"),
)


def _toward(offsets: Array, distances_m: Array, reach_m: float) -> Array:
    """For each vehicle, the sum of the directions to its neighbours, in which the nearer count more."""
    weights = np.square((1 - distances_m / reach_m).clip(0)) / (distances_m + 0.02)
    return (weights[..., None] * offsets).sum(axis=2).reshape(-1, 3).astype(np.float32)


class Swarms:
    """Row i is a vehicle of swarm i // vehicles. The seed of a swarm's first row decides its start.

    A lost vehicle starts again at its reference. If it ended the others' flights, they might never learn what
    comes after the crossing.
    """

    def __init__(self, settings: QuadrotorSettings, swarms: int, tally: dict[str, float]) -> None:
        self._count, self.size, self._tally = settings.vehicles, swarms * settings.vehicles, tally
        self._sees, self._flying = settings.neighbours, Quadrotors(settings, self.size)
        spec = self._flying.spec
        self.spec = replace(spec, observations=spec.observations + _OBSERVATIONS, horizon=_FLIGHT_STEPS)
        self._homes, self._collided = np.zeros((self.size, 3)), np.zeros(self.size, bool)
        self._lost, self._rejoins = np.zeros((2, self.size), bool)
        self._first: dict[int, Observation] = {}

    def reset(self, index: int, seed: int) -> Observation:
        if self._rejoins[index]:
            steps, self._rejoins[index] = self._flying.steps[index], False
            self._place(index, np.random.default_rng(seed))
            self._flying.steps[index] = steps
        elif index not in self._first:
            self._start(index - index % self._count, seed)
        own = self._first.pop(index)
        return {**own, **{key: rows[index] for key, rows in self._sensed()[0].items()}}

    def step(self, actions: Array, active: Array) -> BatchResult:
        flying = self._flying
        (before, speed), (after, new_speed) = (
            self._references(flying.steps),
            self._references(flying.steps + 1),
        )
        result = flying.step(actions, active)
        # Its frame has moved at a constant speed, which now changes.
        flying.states[active, POSITION : POSITION + 3] += (before + speed / RATE_HZ - after)[active]
        flying.states[active, VELOCITY : VELOCITY + 3] += (speed - new_speed)[active]
        sensed, nearest_m = self._sensed()
        lost = np.array(result.terminated) & active
        sensed[_NEARNESS][lost] = 0
        self._collided |= active & (nearest_m < COLLISION_M)
        over = active & (flying.steps >= _FLIGHT_STEPS)
        self._lost |= lost
        self._rejoins |= lost & ~over
        lasted = over & ~self._lost
        for name, flags in (("flights", True), ("collided", self._collided), ("lost", self._lost)):
            self._tally[name] += int((over & flags).reshape(-1, self._count).any(axis=1).sum())
        self._tally["lasted"] += int(lasted.sum())
        self._tally["missed_m"] += float(
            np.linalg.norm(flying.states[lasted, POSITION : POSITION + 3], axis=1).sum()
        )
        return replace(
            result,
            observation={**result.observation, **sensed},
            rewards=(result.rewards + sensed[_NEARNESS][:, 0]).tolist(),
            truncated=(over & ~lost).tolist(),
            success=(lasted & ~self._collided).tolist(),
        )

    def _start(self, first: int, seed: int) -> None:
        """Evenly round a circle, at one height."""
        rng, rows = np.random.default_rng(seed), slice(first, first + self._count)
        angles = 2 * np.pi * (rng.random() + np.arange(self._count) / self._count)
        radius_m = max(LEAST_RADIUS_M, self._count * SPACING_M / (2 * np.pi))
        self._homes[rows] = radius_m * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        self._collided[rows] = self._lost[rows] = self._rejoins[rows] = False
        for index in range(first, first + self._count):
            self._place(index, rng)

    def _place(self, index: int, rng: np.random.Generator) -> None:
        """Level, within 2 cm of its reference, and nearly at its speed."""
        start = np.zeros(VELOCITY + 6)
        start[POSITION : POSITION + 3], start[QUATERNION] = rng.uniform(-0.02, 0.02, 3), 1
        start[VELOCITY:] = rng.uniform(-0.2, 0.2, 6)
        self._first[index] = self._flying.reset(index, int(rng.integers(2**62)), start)

    def _references(self, steps: Array) -> tuple[Array, Array]:
        """Where each should be, and how fast. All pass the centre at the same moment."""
        phase = np.pi * np.clip((steps / RATE_HZ - WAIT_S) / CROSSING_S, 0, 1)[:, None]
        return self._homes * np.cos(phase), self._homes * np.sin(phase) * (-np.pi / CROSSING_S)

    def _sensed(self) -> tuple[dict[str, Array], Array]:
        """The swarm's observations, and each one's distance to its nearest. A sum depends on no order."""
        states, (place, speed) = self._flying.states, self._references(self._flying.steps)
        own = np.hstack(
            [states[:, POSITION : POSITION + 3] + place, states[:, VELOCITY : VELOCITY + 3] + speed]
        )
        own = own.reshape(-1, self._count, 6)
        relative = own[:, None] - own[:, :, None]
        offset, closing = relative[..., :3], relative[..., 3:]
        nearest_s = -(offset * closing).sum(axis=-1) / (np.square(closing).sum(axis=-1) + 1e-6)
        passing = offset + closing * nearest_s.clip(0, FORESIGHT_S)[..., None]
        others = np.diag(np.full(self._count, np.inf))
        apart_m, misses_m = (np.linalg.norm(x, axis=-1) + others for x in (offset, passing))
        seen = np.hstack([_toward(offset, apart_m, SIGHT_M), _toward(passing, misses_m, 2 * NEAR_M)])
        nearest_m = np.stack([apart_m, misses_m]).min(axis=-1)
        cost = NEARNESS_COST * np.square((1 - nearest_m / NEAR_M).clip(0)).sum(axis=0).reshape(-1, 1)
        sensed = {
            "neighbours": seen * self._sees,
            "true_neighbours": seen,
            _NEARNESS: -cost.astype(np.float32),
        }
        return sensed, nearest_m[0].ravel()


class Swarm:
    """The task as a whole. Only its `teams` fly."""

    interlock = None
    reset_seconds = 0.0

    def __init__(self, settings: QuadrotorSettings) -> None:
        self._settings, self._tally = (
            settings,
            dict.fromkeys(("flights", "collided", "lost", "lasted", "missed_m"), 0.0),
        )
        self.spec = self.teams(1).spec

    def teams(self, rows: int) -> Swarms:
        return Swarms(self._settings, -(-rows // self._settings.vehicles), self._tally)

    def measures(self) -> dict[str, float | None]:
        """A flight is a whole swarm's."""
        tally = self._tally
        ratios = {
            "flights_with_a_collision": (tally["collided"], tally["flights"]),
            "flights_with_a_loss": (tally["lost"], tally["flights"]),
            "final_error_m": (tally["missed_m"], tally["lasted"]),
        }
        return {name: part / whole if whole else None for name, (part, whole) in ratios.items()}

    def render(self) -> NoReturn:
        raise UserError("a swarm has no video. Leave --video out.")

    def reset(self, seed: int) -> NoReturn:
        raise UserError("a swarm's vehicles fly only together, as `train`, `actor` and `eval` fly them.")

    def step(self, action: Array) -> NoReturn:
        self.reset(0)

    def close(self) -> None:
        pass
