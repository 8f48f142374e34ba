"""MuJoCo's bodies, synced in one call, against `mj_ray` from the same frames."""

from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import sensor_sim
from sensor_sim import SensorSimError

XML = """<mujoco><asset><mesh name="wedge" vertex="0 0 0  1 0 0  0 1 0  0 0 1"/></asset><worldbody>
  <geom name="floor" type="plane" size="9 9 1" pos="0 0 -3"/><site name="mast" pos="0 0 2"/>
  <body name="robot"><freejoint/><geom size="0.3"/><site name="lidar" pos="0.1 0 0" euler="10 90 20"/>
    <body name="bare"><body name="arm" pos="1 0 0"><joint/><geom type="capsule" size="0.2 0.4"/></body></body>
  </body>
  <body name="crate" pos="0 2 0"><freejoint/>
    <geom type="box" size="0.5 0.4 0.3"/><geom type="mesh" mesh="wedge"/><geom size="0.7" pos="0 0 -1" group="3"/>
  </body>
  <body name="target" mocap="true" pos="-2 0 0"><geom type="cylinder" size="0.5 0.5"/></body>
</worldbody></mujoco>"""
MODEL = mujoco.MjModel.from_xml_string(XML)
BEAMS = Rotation.random(1000, 0).apply((1, 0, 0))


def state(seed):
    data, rng = mujoco.MjData(MODEL), np.random.default_rng(seed)
    mujoco.mj_integratePos(MODEL, data.qpos, rng.normal(size=MODEL.nv), 0.4)
    data.mocap_pos += rng.normal(size=3) * 0.3
    mujoco.mj_forward(MODEL, data)
    return data


def reference(data, frame, excluded, groups=None, ahead_m=0):
    """Each beam's range, and the body that it hits or -1."""
    axes, geom, found = frame.xmat.reshape(3, 3), np.zeros(1, np.int32), []
    for beam in BEAMS:
        found_m = mujoco.mj_ray(MODEL, data, frame.xpos + ahead_m * axes[:, 0], axes @ beam, groups, 1, excluded, geom)
        found.append((np.inf, -1) if found_m < 0 else (found_m, MODEL.geom_bodyid[geom[0]]))
    return np.transpose(found)


def stacked(states, to_array=np.asarray):
    """As MJX has it."""
    arrays = {name: np.float32([getattr(data, name) for data in states]) for name in ("xpos", "xquat")}
    return SimpleNamespace(**{name: to_array(array) for name, array in arrays.items()})


@pytest.mark.parametrize(("as_arrays", "worlds"), [(False, None), (True, None), (False, [7, 2, 4])])
def test_each_copy_is_seen_in_its_own_world(device, backend, as_arrays, worlds):
    sim = sensor_sim.Simulator(None, device=device)
    physics = sim.add_mujoco(MODEL, 3, worlds)
    lidars = sim.add_sensors(sensor_sim.Rays(BEAMS), on=physics.site("lidar"), xyz=(0.05, 0, 0))
    masts = sim.add_sensors(sensor_sim.Rays(BEAMS), on=physics.site("mast"))
    for step in range(2):
        states = [state(3 * step + copy) for copy in range(3)]
        physics.sync(stacked(states, backend.upload) if as_arrays else states)
        sim.step(0.01)
        for copy, data in enumerate(states):
            ranges, bodies = reference(data, data.site("lidar"), MODEL.body("robot").id, ahead_m=0.05)
            assert np.asarray(lidars.ranges)[copy] == pytest.approx(ranges, abs=1e-3)
            ids = np.asarray(lidars.instance_ids)[copy]
            assert (ids == physics.instance_ids[copy, bodies.astype(int)])[bodies > 0].all()
            assert np.asarray(masts.ranges)[copy] == pytest.approx(reference(data, data.site("mast"), -1)[0], abs=1e-3)
    labels = {each.instance_id: (each.path, sim.scene.classes[each.class_id]) for each in sim.scene.objects()}
    assert labels[physics.instance_ids[2, MODEL.body("arm").id]] == ("mujoco[2]/arm", "arm")
    assert [label for _, label in labels.values()].count("floor") == (3 if worlds else 1)


def test_one_model_is_seen_by_every_sensor_in_its_chosen_groups(tmp_path, device):
    (tmp_path / "model.xml").write_text(XML)
    sim, data = sensor_sim.Simulator(None, device=device), state(0)
    physics = sim.add_mujoco(tmp_path / "model.xml", groups=[0, 1, 2])
    riding = sim.add_sensors(sensor_sim.Rays(BEAMS), on=physics.body("target"))
    free = sim.add_sensors(sensor_sim.Rays(BEAMS))
    free.set_poses([data.site("mast").xpos])
    physics.sync(data)
    sim.step(0.01)
    groups = np.uint8([1, 1, 1, 0, 0, 0])
    for rays, frame, excluded in (
        (riding, data.body("target"), MODEL.body("target").id),
        (free, data.site("mast"), -1),
    ):
        assert np.asarray(rays.ranges)[0] == pytest.approx(reference(data, frame, excluded, groups)[0], abs=1e-3)


def test_only_the_copies_that_were_reset_jump(device):
    sim = sensor_sim.Simulator(None, device=device)
    physics, before, after = sim.add_mujoco(MODEL, 2), state(0), state(1)
    for data in (before, after):
        physics.sync([data, data], jump=[False, True])
        sim.step(0.01)
    halfway = physics.history.poses([15_000_000])[:, 0, :, 3].reshape(2, -1, 3)
    assert halfway == pytest.approx(np.array([(before.xpos + after.xpos) / 2, after.xpos]))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda sim, physics: physics.sync([mujoco.MjData(MODEL)] * 2), "call mj_forward"),
        (lambda sim, physics: physics.sync(state(0)), r"shape \[6, 3\], but there are 2 copies of 6 bodies"),
        (lambda sim, physics: physics.sync(MODEL), "data with xpos and xquat"),
        (lambda sim, physics: physics.sync([state(0)] * 2, jump=[True]), r"jump must have the shape \[2\]"),
        (lambda sim, physics: physics.sync([state(0)] * 2, jump=[True, [False]]), "jump is not an array"),
        (lambda sim, physics: physics.site("lidr"), "no site 'lidr' .did you mean lidar"),
        (lambda sim, physics: sim.add_sensors("rplidar_s2e", on=physics.body("arm"), body_indices=0), "body_indices"),
        (lambda sim, physics: sim.add_mujoco(MODEL, 0), "count must be"),
        (lambda sim, physics: sim.add_mujoco(MODEL, groups=3), "groups must be"),
        (lambda sim, physics: sim.add_mujoco(MODEL, groups=[5]), "no geom"),
        (lambda sim, physics: sim.add_mujoco(state(0)), "not a MjData"),
        (lambda sim, physics: sim.add_mujoco("lost.xml"), "lost.xml does not exist"),
    ],
)
def test_misuse_names_its_cause(device, misuse, message):
    sim = sensor_sim.Simulator(None, device=device)
    with pytest.raises(SensorSimError, match=message):
        misuse(sim, sim.add_mujoco(MODEL, 2))
