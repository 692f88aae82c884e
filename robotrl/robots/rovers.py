"""What a driving task needs from a wheeled robot, whichever driver is behind it."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from robotrl.core.protocols import Interlock
from robotrl.core.specs import Array


@dataclass(frozen=True)
class RoverState:
    position_m: Array  # (2,) on the ground, in a fixed frame
    heading_rad: float
    tilt_rad: float
    velocity_m_per_s: Array  # (2,) forward and to the left
    yaw_rate_rad_per_s: float
    picture: Array | None = None  # from the forward camera
    fault: str | None = None
    late_s: float = 0.0


@dataclass(frozen=True)
class RoverRequirements:
    rate_hz: float
    pixels: bool
    circuit: str  # for a simulator


class Rover(Protocol):
    top_speed_m_per_s: float
    # The yaw rate at full throttle and full steering.
    top_turn_rad_per_s: float
    # Whether it drives on one of the simulator's circuits, which a script knows.
    on_known_circuit: bool

    @property
    def interlock(self) -> Interlock | None: ...

    @property
    def speed(self) -> float:
        """The share of the throttle that the guard allows in this episode."""

    def read(self) -> RoverState: ...

    def drive(self, throttle: float, steering: float, *, resetting: bool = False) -> RoverState:
        """For one period. Both are in [-1, 1], and positive steering is to the left."""

    def start_episode(self) -> None: ...

    def put_back(self) -> None:
        """A simulator returns it to the start line. A real one has been put back by a person."""

    def render(self) -> Array: ...

    def close(self) -> None: ...


class SimulatedRover(Rover, Protocol):
    """What `ros2-sim` needs to publish one."""

    @property
    def quaternion(self) -> Array: ...

    def read(self, *, picture: bool = True) -> RoverState: ...

    def advance(self, throttle: float, steering: float, seconds: float) -> None: ...


@runtime_checkable
class RoverSettings(Protocol):
    """What the `RobotSettings` of a wheeled robot have as well."""

    def open_rover(self, needs: RoverRequirements) -> Rover:
        """Moves nothing."""
