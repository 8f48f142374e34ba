import numpy as np
import pytest
from flattening import by_scene
from stages import add_box, new_stage

from sensor_sim import SensorSimError
from sensor_sim.scene import Scene

PATHS = [f"/Row/Box{k}" for k in range(20)]


@pytest.fixture
def scene():
    stage = new_stage()
    for path in PATHS:
        add_box(stage, path)
    return Scene(stage)


def lanes(times_ns):
    """Prim k drives along y = k at k metres a second."""
    poses = np.tile(np.eye(3, 4), (len(PATHS), len(times_ns), 1, 1))
    poses[..., 0, 3], poses[..., 1, 3] = np.outer(range(len(PATHS)), times_ns / 1e9), np.c_[: len(PATHS)]
    return poses


def test_many_prims_follow_one_source_that_is_asked_once(scene):
    asked, revision, times_ns = [], scene.revision, np.array([0, 2 * 10**9])
    scene.drive(PATHS, lambda times_ns: asked.append(times_ns) or lanes(times_ns))
    assert scene.revision == revision + 1
    np.testing.assert_allclose(scene.poses(PATHS[::-3], times_ns), lanes(times_ns)[::-3], atol=1e-12)
    assert len(asked) == 1
    centres = by_scene(scene, 1.0).reshape(len(PATHS), -1, 3)
    np.testing.assert_allclose((centres.min(1) + centres.max(1)) / 2, [(k, k, 0) for k in range(20)], atol=1e-9)


def test_some_may_be_let_go_and_a_nan_pose_hides_only_its_own_prim(scene):
    scene.drive(PATHS, lambda times_ns: lanes(times_ns) * np.where(np.arange(20) == 7, np.nan, 1)[:, None, None, None])
    scene.drive(PATHS[:5], None)
    assert [scene.moves(path) for path in PATHS] == [False] * 5 + [True] * 15
    assert len(by_scene(scene)) == 19 * 12
    assert scene.poses(PATHS[-1:], [0])[0, 0, 1, 3] == 19


def test_a_bad_drive_is_refused_and_changes_nothing(scene):
    for paths, message in (([PATHS[0], "/Nobody"], "/Nobody is not an active"), (PATHS[:1] * 2, "more than once")):
        with pytest.raises(SensorSimError, match=message):
            scene.drive(paths, lanes)
        assert not scene.is_driven
    scene.drive(PATHS[:3], lanes)
    with pytest.raises(SensorSimError, match=r"\(3, 1, 3, 4\), but it gave \(20, 1, 3, 4\)"):
        scene.poses(PATHS[:1], [0])
