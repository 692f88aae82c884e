import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robotrl_controllers.poses import Pose, from_rotation_vector, to_rotation_vector


def random_poses(seed, count=200):
    rng = np.random.default_rng(seed)
    poses = [Pose.of(rng.normal(size=3), rng.normal(size=4)) for _ in range(count - 5)]
    # No turn at all, and exact half turns, such as a tool that points down.
    return poses + [Pose.of(rng.normal(size=3), quaternion) for quaternion in [*np.eye(4), [-1, 0, 0, 0]]]


def assert_same(pose, other):
    assert pose.distance_to(other) < 1e-12
    assert pose.angle_to(other) < 1e-12


def test_matrices_and_rotation_vectors_agree_with_scipy():
    for pose in random_poses(0):
        reference = Rotation.from_quat(pose.quaternion, scalar_first=True)
        np.testing.assert_allclose(pose.matrix()[:3, :3], reference.as_matrix(), atol=1e-12)
        rotation = to_rotation_vector(pose.quaternion)
        assert Rotation.from_rotvec(rotation).approx_equal(reference, atol=1e-12)
        assert np.linalg.norm(rotation) <= np.pi + 1e-12
        assert_same(Pose(pose.position, from_rotation_vector(rotation)), pose)
        assert_same(Pose.from_matrix(pose.matrix()), pose)


def test_compose_inverse_and_relative_frames_match_matrix_algebra():
    for a, b in zip(random_poses(1), random_poses(2), strict=True):
        np.testing.assert_allclose(a.compose(b).matrix(), a.matrix() @ b.matrix(), atol=1e-12)
        np.testing.assert_allclose(a.inverse().matrix(), np.linalg.inv(a.matrix()), atol=1e-12)
        assert_same(b.compose(a.relative_to(b)), a)


def test_a_pure_translation_commands_no_rotation_and_the_reverse():
    rng = np.random.default_rng(3)
    for pose in random_poses(3):
        step = rng.normal(size=3) * 0.3
        shifted, rotated = pose.moved_by([*step, 0, 0, 0]), pose.moved_by([0, 0, 0, *step])
        assert pose.angle_to(shifted) < 1e-15
        np.testing.assert_allclose(shifted.position - pose.position, step, atol=1e-15)
        assert pose.distance_to(rotated) == 0
        expected = Rotation.from_rotvec(step).as_matrix() @ pose.matrix()[:3, :3]
        np.testing.assert_allclose(rotated.matrix()[:3, :3], expected, atol=1e-12)


def test_interpolation_takes_the_shorter_arc_whatever_the_quaternions_sign():
    for a, b in zip(random_poses(4), random_poses(5), strict=True):
        for end in (b, Pose(b.position, -b.quaternion)):
            assert_same(a.interpolate(end, 1), b)
            part = a.interpolate(end, 0.25)
            assert a.angle_to(part) == pytest.approx(a.angle_to(b) / 4, abs=1e-12)
            assert a.distance_to(part) == pytest.approx(a.distance_to(b) / 4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("entry", range(6))
def test_a_non_finite_step_gives_a_pose_that_says_so(bad, entry):
    step = np.zeros(6)
    assert Pose.of([0, 0, 0]).moved_by(step).is_finite()
    step[entry] = bad
    assert not Pose.of([0, 0, 0]).moved_by(step).is_finite()
