"""The inner loop: controller and MuJoCo take turns in compiled code, with no Python between them."""

import ctypes
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from robotrl_controllers import impedance
from robotrl_controllers.impedance import (
    Gains,
    equivalent_wrench,
    impedance_torque,
    limit_torque,
    smooth_target,
)
from robotrl_controllers.poses import Vector
from robotrl_sim.scene import ARM_JOINTS, TOOL_SITE, TORQUE_LIMITS_NM

_C_FUNCTIONS = ("mj_step1", "mj_step2", "mj_jacSite", "mju_mat2Quat")


class ControlledPhysics:
    """Steps a model whose arm follows `target`. Poses are (7,) arrays, and all arrays change in place."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, gains: Gains, posture: Vector) -> None:
        self.target, self.smoothed_target, self.pose = np.zeros((3, 7))
        self.twist, self.wrench = np.zeros((2, 6))
        self.jacobian = np.zeros((6, len(ARM_JOINTS)))
        self.torque = np.zeros(len(ARM_JOINTS))  # as applied, gravity included
        self.positions = np.array([model.joint(name).qposadr[0] for name in ARM_JOINTS])  # in qpos
        self.dofs = np.array([model.joint(name).dofadr[0] for name in ARM_JOINTS])
        self._model, self._data = model, data  # the addresses below must stay alive
        site = model.site(TOOL_SITE).id
        self._arguments = (
            np.array([*_addresses(), model._address, data._address, site], np.intp),
            model.opt.timestep,
            np.array(gains, np.float64),
            (data.qpos, data.qvel, data.qfrc_bias, data.qfrc_constraint, data.qfrc_applied),
            (data.site_xpos[site], data.site_xmat[site]),
            (self.positions, self.dofs),
            (posture, TORQUE_LIMITS_NM, self.torque),
            (self.target, self.smoothed_target, self.pose, self.twist, self.wrench),
            self.jacobian,
        )

    def run(self, timesteps: int) -> None:
        """With 0, only brings pose, twist and Jacobian up to date with MuJoCo's last forward pass."""
        _run(timesteps, *self._arguments)


def _addresses() -> list[int]:
    patterns = ("libmujoco.so*", "libmujoco.*dylib", "mujoco.dll")
    files = (file for folder in mujoco.__path__ for name in patterns for file in Path(folder).glob(name))
    library = ctypes.CDLL(str(next(files)))
    return [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _C_FUNCTIONS]


def _c_call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the void C function at `address`. A ctypes function would keep numba from caching the loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        function = ir.FunctionType(ir.VoidType(), [word.type for word in words])
        builder.call(builder.inttoptr(values[0], function.as_pointer()), words)
        return context.get_dummy_value()

    return types.void(address, arguments), generate


_call: Any = intrinsic(_c_call)


def _compile(controller_digest: str) -> Callable[..., None]:
    @njit(cache=True, nogil=True)
    def run(
        timesteps: int,
        handles: Any,
        period_s: float,
        gain: Vector,
        state: tuple[Vector, ...],
        site: tuple[Vector, Vector],
        indices: tuple[Any, Any],
        drive: tuple[Vector, ...],
        tool: tuple[Vector, ...],
        jacobian: Vector,
    ) -> None:
        # Numba keys its cache on this file and this closure, and would miss an edit to the controller.
        _ = controller_digest
        step1, step2, site_jacobian, to_quaternion = handles[0], handles[1], handles[2], handles[3]
        model, data, site_id = handles[4], handles[5], np.int32(handles[6])
        gains = Gains(
            gain[0], gain[1], gain[2], gain[3], gain[4], gain[5], gain[6], gain[7], gain[8], gain[9]
        )
        qpos, qvel, bias, constraint, applied = state
        site_position, site_matrix = site
        positions, dofs = indices
        posture, limits_nm, torque = drive
        target, smoothed, pose, twist, wrench = tool
        count = len(dofs)
        joints, velocities, wanted = np.empty(count), np.empty(count), np.empty(count)
        full = np.empty((6, len(qvel)))

        for step in range(timesteps + 1):
            _call(site_jacobian, (model, data, full.ctypes.data, full[3].ctypes.data, site_id))
            _call(to_quaternion, (pose[3:].ctypes.data, site_matrix.ctypes.data))
            for axis in range(3):
                pose[axis] = site_position[axis]
            for joint in range(count):
                joints[joint], velocities[joint] = qpos[positions[joint]], qvel[dofs[joint]]
                for axis in range(6):
                    jacobian[axis, joint] = full[axis, dofs[joint]]
            if step == timesteps:
                break
            smooth_target(smoothed, target, gains.smoothing_s, period_s)
            impedance_torque(gains, pose, smoothed, jacobian, joints, velocities, posture, wanted)
            for joint in range(count):
                wanted[joint] += bias[dofs[joint]]
            limit_torque(wanted, torque, limits_nm, gains.torque_rate_limit_nm_per_s * period_s)
            for joint in range(count):
                applied[dofs[joint]] = torque[joint]
            # In this order, poses and contacts belong to the newest state whenever the loop ends.
            _call(step2, (model, data))
            _call(step1, (model, data))

        for axis in range(6):
            twist[axis] = 0.0
            for joint in range(count):
                twist[axis] += jacobian[axis, joint] * velocities[joint]
        # Like a Franka, estimate the wrench from the external joint torques.
        for joint in range(count):
            wanted[joint] = constraint[dofs[joint]]
        equivalent_wrench(jacobian, wanted, wrench)

    return run


_run = _compile(hashlib.sha256(Path(impedance.__file__).read_bytes()).hexdigest())
