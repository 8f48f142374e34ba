import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from sensor_sim import rigid

TURNS = Rotation.concatenate(
    [Rotation.from_quat(np.random.default_rng(0).normal(size=(200, 4))), Rotation.from_rotvec(np.pi * np.eye(3))]
)


def test_quaternions_and_matrices_agree_with_scipy():
    np.testing.assert_allclose(rigid.rotations(TURNS.as_quat()), TURNS.as_matrix(), atol=1e-12)
    found = rigid.quaternions(rigid.pose(TURNS.as_matrix()))
    assert (Rotation.from_quat(found) * TURNS.inv()).magnitude().max() < 1e-12
    assert (found[:, 3] >= 0).all()


def test_rpy_turns_about_fixed_axes():
    expected = Rotation.from_euler("xyz", [0.3, -0.7, 2.0]).as_matrix()
    np.testing.assert_allclose(rigid.from_xyz_rpy([1, 2, 3], [0.3, -0.7, 2.0]), np.c_[expected, [1, 2, 3]], atol=1e-12)


def test_a_pose_composed_with_its_inverse_is_the_identity():
    poses = rigid.pose(TURNS.as_matrix(), np.random.default_rng(1).normal(size=(len(TURNS), 3)))
    assert np.abs(rigid.compose(rigid.invert(poses), poses) - rigid.IDENTITY).max() < 1e-12


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 1), (0, 4), (3, 0)])
def test_paths_compose_as_their_poses_do_one_by_one(shape):
    rng = np.random.default_rng(0)
    paths, inner = rng.normal(size=(*shape, 3, 4)), rng.normal(size=(*shape[:-1], 3, 4))
    np.testing.assert_allclose(
        rigid.compose_paths(paths, inner), rigid.compose(paths, inner[..., None, :, :]), atol=1e-12
    )


def test_slerp_agrees_with_scipy_whatever_the_sign():
    fractions = np.linspace(0, 1, 7)
    for index in range(20):
        pair = TURNS[[index, index + index % 2]]
        start, end = pair.as_quat() * [[1], [-1]]
        found = rigid.slerp(np.tile(start, (7, 1)), np.tile(end, (7, 1)), fractions)
        assert (Rotation.from_quat(found) * Slerp([0, 1], pair)(fractions).inv()).magnitude().max() < 1e-9
