import os

import numpy as np
import pytest
import yaml

from sensor_sim import SensorSimError
from sensor_sim.rig.node_settings import NodeSettings
from sensor_sim.rig.values import fill
from sensor_sim.ros import transport
from sensor_sim.ros.settings import Arguments
from sensor_sim.scene.arrays import Instances, Mesh


def test_later_values_win_and_those_of_other_nodes_are_left(tmp_path):
    sections = {
        "/**": {"seed": 1, "loop": True, "stage": "world.usda"},
        "/a/left": {"seed": 2},
        "right": {"loop": False},
    }
    (tmp_path / "p.yaml").write_text(
        yaml.dump({name: {"ros__parameters": values} for name, values in sections.items()})
    )
    (tmp_path / "world.usda").touch()
    words = [
        "-p",
        "seed:=0",
        "--params-file",
        str(tmp_path / "p.yaml"),
        "--ros-args",
        "-p",
        "right:seed:=9",
        "-r",
        "a:=b",
    ]
    arguments = Arguments(words)
    assert arguments.parameters("/a/left") == {"seed": 2, "loop": True, "stage": str(tmp_path / "world.usda")}
    assert arguments.parameters("/right")["seed"] == "9"
    assert arguments.others == ["-r", "a:=b"]


def test_a_file_for_another_node_is_warned_of_and_a_dumps_empty_values_are_passed_over(tmp_path, caplog):
    (tmp_path / "dump.yaml").write_text(
        "/sensor_sim: {ros__parameters: {seed: 3, lidar: {encryption: {params: null}}}}"
    )
    arguments = Arguments(["--params-file", str(tmp_path / "dump.yaml")])
    assert arguments.parameters("/sensor_sim") == {"seed": 3}
    assert arguments.parameters("/robot/sensor_sim") == {}
    assert "sets nothing for the node /robot/sensor_sim" in caplog.text


@pytest.mark.parametrize("setting", [*transport.USER_VARIABLES, *transport.USER_FILES])
def test_the_users_own_dds_settings_are_left_alone(monkeypatch, tmp_path, setting):
    monkeypatch.chdir(tmp_path)
    for name in transport.USER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with transport.large_segment():
        assert transport.PROFILE_VARIABLE in os.environ
    if setting in transport.USER_FILES:
        (tmp_path / setting).touch()
    else:
        monkeypatch.setenv(setting, "theirs")
    before = dict(os.environ)
    with transport.large_segment():
        assert dict(os.environ) == before


@pytest.mark.parametrize("budget", [0, 1, 37, 500, 10**6])
def test_markers_keep_the_largest_triangles_within_the_budget(ros, budget):
    from sensor_sim.ros.markers import largest_triangles

    def areas(corners):
        return np.sort(np.linalg.norm(np.cross(*(corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)), axis=1))[::-1]

    random = np.random.default_rng(budget)
    triangles = np.arange(60, dtype=np.int32).reshape(20, 3)
    meshes = tuple(Mesh(random.normal(size=(60, 3)).astype(np.float32), triangles) for _ in range(4))
    shape = random.integers(1, 4, 40).astype(np.int32)
    transform = np.eye(3, 4) * random.choice([-1.0, 1.0, 3.0], (40, 1, 1))
    transform[:, :, 3] = random.normal(size=(40, 3))
    instances = Instances(meshes, shape, transform, *[np.zeros(40, np.int32)] * 4)
    everything = [meshes[k].points[triangles] @ t[:, :3].T + t[:, 3] for k, t in zip(shape, transform, strict=True)]
    expected = areas(np.concatenate(everything))[:budget]
    assert areas(largest_triangles(instances, budget)) == pytest.approx(expected, rel=1e-4)


def test_record_takes_a_path_or_false_and_never_makes_a_bag_named_true():
    assert [fill(NodeSettings, {"record": value}).record for value in ("false", False, "run")] == ["", "", "run"]
    with pytest.raises(SensorSimError, match="record is 'True', but it must be the path"):
        fill(NodeSettings, {"record": "True"})


def test_a_timeout_that_no_stamp_could_hold_is_refused():
    with pytest.raises(SensorSimError, match="pose_timeout"):
        fill(NodeSettings, {"pose_timeout": "1e300"})
