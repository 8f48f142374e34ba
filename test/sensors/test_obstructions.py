"""Scans from inside a housing, and the warnings that name whatever else blinds a sensor."""

import numpy as np
import pytest
from pxr import UsdGeom
from stages import add_box, add_room, new_stage, place, read

from sensor_sim import Simulator
from sensor_sim.presets.authoring import define_sensor

MODELS = ["sick_tim781", "velodyne_vlp16", "continental_ars430"]
DRIVE = {0: (0, 0, 0), 1: (2, 0, 0)}


def robot(model, at=(0, 0, 0), parent="/Ego", room=(20, 12, 6)):
    stage = new_stage()
    place(UsdGeom.Xform.Define(stage, parent), at)
    define_sensor(stage, f"{parent}/Sensor", model)
    if room:
        add_room(stage, room)
    return stage


def seen(sim, key="/Ego/Sensor"):
    """The prims that the last scan of a step has points on."""
    paths = {each.instance_id: each.path for each in sim.scene.objects()}
    return {paths[each] for each in read(sim.step(0.2)[key].frames[-1])["InstanceId"]}


def warnings(sim, seconds=0.1):
    return sim.obstructions(sim.step(seconds))


@pytest.mark.parametrize("at", [(0, 0, 0), DRIVE])
@pytest.mark.parametrize("model", MODELS)
def test_sensor_sees_out_of_its_housing_as_if_it_had_none(device, model, at):
    stage = robot(model, at)
    bare = read(Simulator(stage, device).step(0.1)["/Ego/Sensor"].frames[0])["Coordinates"]
    add_box(stage, "/Ego/Housing", size=(0.3, 0.3, 0.3), material="steel")
    sim = Simulator(stage, device)
    result = sim.step(0.1)
    assert len(bare) > 0
    assert np.array_equal(read(result["/Ego/Sensor"].frames[0])["Coordinates"], bare)
    assert sim.obstructions(result) == []


def test_housing_is_seen_by_others_and_when_kept_and_its_children_always(device):
    stage = robot("sick_tim781")
    add_box(stage, "/Ego/Housing", size=(0.3, 0.3, 0.3))
    add_box(stage, "/Ego/Housing/Arm", (4, 0, 0))
    place(UsdGeom.Xform.Define(stage, "/Other"), (0, 2, 0))
    define_sensor(stage, "/Other/Sensor", "sick_tim781")
    sim = Simulator(stage, device, extra_channels="InstanceId")
    assert seen(sim) == {"/Room", "/Ego/Housing/Arm"}
    assert "/Ego/Housing" in seen(sim, "/Other/Sensor")
    sim.set_attributes("/Ego/Sensor", {"sensorSim:keepHousing": True})
    assert seen(sim) == {"/Ego/Housing"}


def test_edits_add_and_part_a_housing_with_no_scan_lost(device):
    stage = robot("sick_tim781")
    sim = Simulator(stage, device, extra_channels="InstanceId")
    sim.step(0.1)
    housing = add_box(stage, "/Ego/Housing", size=(0.3, 0.3, 0.3))
    assert len(sim.step(0.1)["/Ego/Sensor"].frames) == 2  # at 15 Hz
    assert seen(sim) == {"/Room"}
    place(housing, (5, 0, 0), scale=(0.3,) * 3)
    assert seen(sim) == {"/Room", "/Ego/Housing"}


def test_sensor_on_a_followed_frame_sees_out_of_the_followed_robots_housing(device, tmp_path):
    stage = new_stage()
    add_room(stage)
    UsdGeom.Xform.Define(stage, "/Robot")
    add_box(stage, "/Robot/Housing", (0.5, 0, 0), (0.3, 0.3, 0.3))
    (tmp_path / "lap.tum").write_text("".join(f"{k / 10} {k / 10} 2 0 0 0 0 1\n" for k in range(11)))
    follow = {"prim": "/Robot", "frame": "base_link", "trajectory": str(tmp_path / "lap.tum")}
    rig = {"lidar": {"model": "sick_tim781", "parent": "base_link", "xyz": [0.5, 0, 0]}, "follow": {"robot": follow}}
    sim = Simulator(stage, device, rig=rig, extra_channels="InstanceId")
    assert seen(sim, *sim.products) == {"/Room"}


@pytest.mark.parametrize("at", [(0, 0, 0), DRIVE])
@pytest.mark.parametrize("model", MODELS)
def test_body_around_a_sensor_is_named_once(device, model, at):
    stage = robot(model, at)
    add_box(stage, "/Ego/Body", size=(4, 1.8, 1.4))
    sim = Simulator(stage, device)
    (message,) = warnings(sim)
    assert message.startswith("/Ego/Sensor: 100% of its beams are blocked by /Ego/Body")
    sim.reset(10)
    assert warnings(sim) == []


def test_plate_in_front_is_named_when_it_appears_and_not_when_ignored(device):
    stage = robot("continental_ars430", parent="/World")
    sim = Simulator(stage, device)
    assert warnings(sim) == []
    add_box(stage, "/Plate", (0.04, 0, 0), (0.01, 0.2, 0.2))
    sim.reset(6)
    assert "blocked by /Plate" in warnings(sim)[0]
    stage.GetPrimAtPath("/World/Sensor").CreateRelationship("sensorSim:ignore").AddTarget("/Plate")
    assert warnings(Simulator(stage, device)) == []


@pytest.mark.parametrize(("at", "room"), [((0, 0, 0), (3, 2, 2)), (DRIVE, (20, 0.6, 2))])
def test_small_room_and_narrow_passage_block_nothing(device, at, room):
    assert warnings(Simulator(robot("sick_tim781", at, room=room), device)) == []


@pytest.mark.parametrize(("room", "cause"), [(None, "its beams meet nothing"), ((900,) * 3, "beams meet /Room, about")])
@pytest.mark.parametrize("model", ["sick_tim781", "continental_ars430"])
def test_scan_with_no_valid_point_says_what_its_beams_meet(device, model, room, cause):
    (message,) = warnings(Simulator(robot(model, room=room), device))
    assert message.startswith("/Ego/Sensor: a scan has no valid point")
    assert cause in message


def test_each_step_looks_at_a_few_products_and_all_get_their_turn(device):
    stage = new_stage()
    for k in range(6):
        define_sensor(stage, f"/Sensor{k}", "sick_tim781")
    sim = Simulator(stage, device)
    assert [len(warnings(sim)) for _ in range(3)] == [4, 2, 0]
