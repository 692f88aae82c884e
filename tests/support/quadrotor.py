"""The Crazyflie's equations again, sharing no code or constant with the simulator, and a scripted pilot."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

from robotrl_sim.quadrotor.task import QuadrotorSettings

ARMS = 0.028 * np.array([[1, -1, 0], [-1, -1, 0], [-1, 1, 0], [1, 1, 0]])
YAW_M = 0.005964552 * np.array([-1, 1, -1, 1])
INERTIA = np.diag([3.85e-6, 3.85e-6, 5.9675e-6])
UP = np.array([0, 0, 1.0])
TORQUES_M = np.cross(ARMS, UP) + np.outer(YAW_M, UP)  # of each rotor, for each newton
PARTS = {"position_m": 3, "rotation": 9, "velocity_m_s": 3, "spin_rad_s": 3, "rpm": 4}
_ENDS = np.cumsum(list(PARTS.values()))[:-1]


def slope(time, state, action, disturbance, vehicle):
    """With a rotation matrix where the simulator has a quaternion."""
    _, rotation, velocity, spin, rpm = np.split(state, _ENDS)
    mass, inertia, thrust, lag = vehicle
    rotation, inertia, forces = rotation.reshape(3, 3), inertia * INERTIA, thrust * 3.16e-10 * rpm**2
    torque = forces @ TORQUES_M + disturbance[3:] - np.cross(spin, inertia @ spin)
    return np.concatenate(
        [
            velocity,
            np.cross(rotation, spin).ravel(),
            (rotation @ UP * forces.sum() + disturbance[:3]) / (mass * 0.027) - 9.81 * UP,
            np.linalg.solve(inertia, torque),
            (21702 * (np.clip(action, -1, 1) + 1) / 2 - rpm) / (lag * 0.15),
        ]
    )


def integration_errors(flights, steps, randomise=0.0):
    """The largest gaps between the simulator and SciPy's DOP853, both given the same random actions."""
    batch, rng = QuadrotorSettings(randomise=randomise).build_batch(1), np.random.default_rng(0)

    def simulated():
        state = batch.states[0]
        rotation = Rotation.from_quat(state[3:7], scalar_first=True).as_matrix()
        return np.concatenate([state[:3], rotation.ravel(), state[7:]])

    worst = 0.0
    for seed in range(flights):
        batch.reset(0, seed)
        state = simulated()
        # Throttle beyond its range, and differences between the rotors that tumble the vehicle.
        for action in rng.uniform(-0.6, 1.2, (steps, 1)) + rng.uniform(-0.2, 0.2, (steps, 4)):
            batch.step(action[None], np.ones(1, bool))
            arguments = (action, batch.disturbances[0], batch.vehicles[0])
            state = solve_ivp(slope, (0, 0.01), state, "DOP853", args=arguments, rtol=1e-11, atol=1e-11).y[
                :, -1
            ]
            worst = np.maximum(worst, np.abs(state - simulated()))
    return {name: float(part.max()) for name, part in zip(PARTS, np.split(worst, _ENDS), strict=True)}


def steady_action(observation):
    """A cascade of proportional controllers that reads the rotors' speeds. It loses the hardest starts."""
    rotation, spin = observation["rotation"].reshape(3, 3), observation["angular_velocity"]
    push = 9.81 * UP - 5 * observation["position"] - 4 * observation["velocity"]
    tilt = np.cross(UP, rotation.T @ push / np.linalg.norm(push))
    wrench = [0.027 * push @ rotation[:, 2], *INERTIA @ (200 * tilt - 25 * spin)]
    forces = np.linalg.solve(np.vstack([np.ones(4), TORQUES_M.T]), wrench)
    wanted = np.sqrt(forces.clip(0) / 3.16e-10) / 10851 - 1
    return np.clip(wanted + 6 * (wanted - observation["rotor_speeds"]), -1, 1).astype(np.float32)
