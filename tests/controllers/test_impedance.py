import numpy as np
import pytest

from robotrl_controllers.impedance import (
    Gains,
    equivalent_wrench,
    impedance_torque,
    limit_torque,
    pose_error,
    smooth_target,
)
from robotrl_controllers.poses import Pose

GAINS = Gains(2000.0, 89.0, 150.0, 7.0, 30.0, 10.0, 5.0, 4.0, 0.02, 1000.0)


def packed(pose):
    return np.r_[pose.position, pose.quaternion]


def random_pose(rng):
    return Pose.of(rng.normal(size=3), rng.normal(size=4))


def test_the_compiled_error_is_the_step_between_poses():
    rng, error = np.random.default_rng(0), np.empty(6)
    for _ in range(100):
        pose, target = random_pose(rng), random_pose(rng)
        pose_error(packed(pose), packed(target), error)
        np.testing.assert_allclose(error, pose.step_to(target), atol=1e-12)


@pytest.mark.parametrize("scale", [0.001, 0.02, 0.5])
def test_the_torque_is_the_textbook_law_with_springs_clipped_by_norm(scale):
    rng, torque = np.random.default_rng(1), np.empty(7)
    for _ in range(50):
        pose, error, jacobian = random_pose(rng), rng.normal(size=6) * scale, rng.normal(size=(6, 7))
        joints, velocities, posture = rng.normal(size=(3, 7))
        target = packed(pose.moved_by(error))
        impedance_torque(GAINS, packed(pose), target, jacobian, joints, velocities, posture, torque)

        springs = [(2000 * error[:3], 30), (150 * error[3:], 10)]
        wrench = np.concatenate([pull * min(1, limit / np.linalg.norm(pull)) for pull, limit in springs])
        wrench -= np.repeat([89, 7], 3) * (jacobian @ velocities)
        null_space = np.eye(7) - np.linalg.pinv(jacobian) @ jacobian
        expected = jacobian.T @ wrench + null_space @ (5 * (posture - joints) - 4 * velocities)
        np.testing.assert_allclose(torque, expected, atol=5e-3)


def test_a_wrench_is_recovered_from_its_torques_and_stays_finite_at_a_singularity():
    rng, found = np.random.default_rng(2), np.empty(6)
    jacobian, wrench = rng.normal(size=(6, 7)), rng.normal(size=6)
    equivalent_wrench(jacobian, jacobian.T @ wrench, found)
    np.testing.assert_allclose(found, wrench, atol=1e-4)
    jacobian[5] = jacobian[4]
    equivalent_wrench(jacobian, jacobian.T @ wrench, found)
    np.testing.assert_allclose(jacobian.T @ found, jacobian.T @ wrench, atol=1e-4)


def test_no_sequence_of_wanted_torques_passes_either_limit():
    rng, applied, limits = np.random.default_rng(3), np.zeros(3), np.array([87.0, 12.0, 1.0])
    peak = np.zeros(3)
    for _ in range(200):
        wanted = rng.choice([-np.inf, -1e9, -5.0, 0.0, 50.0, np.inf, np.nan], 3)
        for _ in range(rng.integers(1, 60)):
            before = applied.copy()
            limit_torque(wanted, applied, limits, 2.5)
            assert (np.abs(applied - before) <= 2.5).all()
            peak = np.maximum(peak, np.abs(applied))
    assert (peak == limits).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_smoothing_has_its_time_constant_and_ignores_the_quaternions_sign(sign):
    start = Pose.of([0, 0, 0], [0, 1, 0, 0])
    smoothed, target = packed(start), packed(start.moved_by([0.1, 0, 0, 0, 0, 0.1]))
    target[3:] *= sign
    for _ in range(20):
        smooth_target(smoothed, target, 0.02, 0.001)
    covered = start.step_to(Pose(smoothed[:3], smoothed[3:]))
    np.testing.assert_allclose(covered, (1 - 1 / np.e) * np.array([0.1, 0, 0, 0, 0, 0.1]), atol=1e-4)
    smooth_target(smoothed, target, 0.0, 0.001)
    assert start.angle_to(Pose(smoothed[:3], smoothed[3:])) == pytest.approx(0.1)
