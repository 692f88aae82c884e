"""A tenth-scale car in MuJoCo, with steered front wheels, four driven ones and a forward camera."""

import math

import mujoco
import numpy as np

from robotrl.core.specs import Array
from robotrl.robots.rovers import RoverRequirements, RoverState
from robotrl_sim.cameras import Painter
from robotrl_sim.car.circuits import WIDTH_M, centre_line

TOP_SPEED_M_PER_S, TOP_TURN_RAD_PER_S = 3.0, 4.5
WHEELBASE_M, WHEEL_M, TIMESTEP_S = 0.3, 0.05, 0.004
PICTURE, VIDEO = (32, 64), (360, 480)
_SEGMENTS = 72
# The two walls differ, as a circuit's boards do, so that a picture shows which way the lap goes.
_WALLS = {1: ("0.85 0.15 0.1 1", "0.95 0.6 0.5 1"), -1: ("0.1 0.25 0.85 1", "0.5 0.7 0.95 1")}
_MODEL = """
<mujoco>
  <option timestep="{timestep}" integrator="implicitfast" cone="elliptic"/>
  <visual>
    <headlight ambient=".6 .6 .6" diffuse=".3 .3 .3" specular="0 0 0"/>
    <quality offsamples="0" numslices="10" numstacks="4" numquads="1"/>
    <map znear=".002"/>
  </visual>
  <default><geom friction="0.6" contype="1" conaffinity="0"/></default>
  <worldbody>
    <light pos="0 0 10" dir="0 0 -1" directional="true" diffuse=".4 .4 .4" specular="0 0 0"/>
    <geom type="plane" size="20 20 20" rgba=".35 .35 .35 1" contype="0" conaffinity="1"/>
    {walls}
    <body name="car" pos="0 0 {wheel}">
      <freejoint/>
      <geom type="box" size=".21 .09 .02" pos="0 0 .01" mass="2.5" rgba="1 .8 .1 1"/>
      <camera name="front" pos=".2 0 .14" xyaxes="0 -1 0 .2 0 1" fovy="65"/>
      <camera name="chase" pos="-1.1 0 .8" xyaxes="0 -1 0 .45 0 1" fovy="65"/>
      {wheels}
    </body>
  </worldbody>
  <actuator>{actuators}</actuator>
</mujoco>"""


class SimCar:
    top_speed_m_per_s, top_turn_rad_per_s = TOP_SPEED_M_PER_S, TOP_TURN_RAD_PER_S
    interlock, speed, on_known_circuit = None, 1.0, True

    def __init__(self, needs: RoverRequirements) -> None:
        self._model = mujoco.MjModel.from_xml_string(_scene(needs.circuit))
        self._data, self._needs = mujoco.MjData(self._model), needs
        self._painter = Painter(self._model, self._data, [PICTURE, VIDEO])
        self.put_back()

    def read(self, *, picture: bool = True) -> RoverState:
        data = self._data
        mujoco.mj_kinematics(self._model, data)
        mujoco.mj_camlight(self._model, data)
        axes = data.body("car").xmat.reshape(3, 3)
        return RoverState(
            data.qpos[:2].copy(),
            heading_rad=math.atan2(axes[1, 0], axes[0, 0]),
            tilt_rad=math.acos(min(1.0, max(-1.0, axes[2, 2]))),
            velocity_m_per_s=(data.qvel[:3] @ axes)[:2],
            yaw_rate_rad_per_s=float(data.qvel[5]),
            picture=self._painter.paint("front", PICTURE) if self._needs.pixels and picture else None,
        )

    @property
    def quaternion(self) -> Array:
        return np.array(self._data.qpos[3:7])

    def drive(self, throttle: float, steering: float, *, resetting: bool = False) -> RoverState:
        self.advance(throttle, steering, 1 / self._needs.rate_hz)
        return self.read()

    def advance(self, throttle: float, steering: float, seconds: float) -> None:
        angle = math.atan(WHEELBASE_M * steering * TOP_TURN_RAD_PER_S / TOP_SPEED_M_PER_S)
        self._data.ctrl[:2], self._data.ctrl[2:] = angle, throttle * TOP_SPEED_M_PER_S / WHEEL_M
        mujoco.mj_step(self._model, self._data, max(1, round(seconds / TIMESTEP_S)))

    def start_episode(self) -> None:
        pass

    def put_back(self) -> None:
        mujoco.mj_resetData(self._model, self._data)
        mujoco.mj_forward(self._model, self._data)

    def render(self) -> Array:
        return self._painter.paint("chase", VIDEO)

    def close(self) -> None:
        self._painter.close()


def _scene(circuit: str) -> str:
    line, left = centre_line(circuit, _SEGMENTS)
    walls, wheels, steering, driving = [], [], [], []
    for side, colours in _WALLS.items():
        edge = line + side * left * (WIDTH_M / 2 + 0.05)
        for index, (first, last) in enumerate(zip(edge, np.roll(edge, -1, axis=0), strict=True)):
            (x, y), (dx, dy) = (first + last) / 2, last - first
            walls.append(
                f'<geom type="box" size="{math.hypot(dx, dy) / 2 + 0.005} .05 .15" pos="{x} {y} .15" '
                f'xyaxes="{dx} {dy} 0 {-dy} {dx} 0" rgba="{colours[index % 2]}" contype="0" conaffinity="1"/>'
            )
    for index, (x, y) in enumerate((x, y) for x in (WHEELBASE_M / 2, -WHEELBASE_M / 2) for y in (0.1, -0.1)):
        pivot = f'<joint name="pivot{index}" axis="0 0 1" damping=".1" armature=".002"/>' * (x > 0)
        wheels.append(
            f'<body pos="{x} {y} 0">{pivot}<joint name="axle{index}" axis="0 1 0" armature=".0005"/>'
            f'<geom type="sphere" size="{WHEEL_M}" mass=".1" rgba=".1 .1 .1 1"/></body>'
        )
        steering += [f'<position joint="pivot{index}" kp="4"/>'] * (x > 0)
        driving.append(f'<velocity joint="axle{index}" kv=".03" forcerange="-.2 .2"/>')
    parts = {"walls": walls, "wheels": wheels, "actuators": steering + driving}
    return _MODEL.format(timestep=TIMESTEP_S, wheel=WHEEL_M, **{key: "".join(x) for key, x in parts.items()})
