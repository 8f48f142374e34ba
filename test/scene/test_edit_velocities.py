"""What edits move from step to step has the velocity that they imply, and is just where the stage says."""

import numpy as np
import pytest
from pxr import Gf, UsdGeom, Vt
from stages import LEVEL, add_box, add_room, add_sensor, add_wall, author, distance_to_room, new_stage, place, read

from sensor_sim import SensorSimError, Simulator

CORE = "omni:sensor:Core:"


def add_lidar(stage, path="/Lidar"):
    """One level ring of 360 beams that give their hits' positions and velocities."""
    lidar = add_sensor(stage, path, "OmniLidar", "OmniSensorGenericLidarCoreAPI")
    beams = {"numberOfEmitters": 1, "numberOfChannels": 1, "rotPatternFiringResDeg": 1}
    author(lidar, "omni:sensor:", frameRate=(10, 1))
    author(lidar, CORE, **beams, azimuthErrorStd=0, rangeAccuracyM=0, elementsCoordsType="CARTESIAN")
    state = {"azimuthDeg": [0.0], "elevationDeg": [0.0], "fireTimeNs": [0], "channelId": [1]}
    return author(lidar, f"{CORE}emitterState:s001:", **state)


def scans(sim, edits, seconds=0.1):
    """A step after each edit; the clouds of the steps that give one."""
    for edit in edits:
        edit()
        yield from map(read, sim.step(seconds)[sim.scene.sensor_paths[0]].frames)


def wall_speeds(device, xs, seconds=0.1, prepare=lambda sim: None):
    """The range and speed at each scan of a wall that is put at these x in turn; None leaves it."""
    stage = new_stage()
    wall = add_wall(stage, "/Wall", (30, 0, 0), size=(10, 10))
    add_lidar(stage)
    prepare(sim := Simulator(stage, device))
    edits = [lambda x=x: x is None or place(wall, (x, 0, 0)) for x in xs]
    found = [(cloud["Coordinates"][0, 0], cloud["Velocity"][0, 0]) for cloud in scans(sim, edits, seconds)]
    return np.transpose(found).astype(float).round(2).tolist()


def test_a_prim_moves_from_its_second_edit_and_rests_as_soon_as_they_stop(device):
    ranges_m, speeds_mps = wall_speeds(device, [29, 28, 26, None, None, None, 25, None])
    assert ranges_m == [29, 28, 26, 26, 26, 26, 25, 25]
    assert speeds_mps == [0, -10, -20, 0, 0, 0, 0, 0]


def test_a_teleport_has_no_velocity_and_the_motion_goes_on_after_it(device):
    assert wall_speeds(device, [29, 28, 50, 49])[1] == [0, -10, 0, -10]

    def allow(speed_mps):
        return lambda sim: setattr(sim.scene, "teleport_speed_mps", speed_mps)

    assert wall_speeds(device, [29, 28, 50], prepare=allow(300))[1] == [0, -10, 220]
    assert wall_speeds(device, [29, 28, 27], prepare=allow(0))[1] == [0, 0, 0]
    for bad in (-1, np.nan, "fast"):
        with pytest.raises(SensorSimError, match="teleport_speed_mps must be a number"):
            wall_speeds(device, [], prepare=allow(bad))


def test_edits_at_every_third_step_give_a_velocity_that_holds_until_the_next_is_due(device):
    xs = [x for edit in (29, 26, 23, 20) for x in (edit, None, None)]
    assert wall_speeds(device, [*xs, None])[1] == [0] * 6 + [-10] * 6 + [0]


def test_steps_shorter_than_a_scan_give_the_last_steps_place_and_velocity(device):
    assert wall_speeds(device, 30 - 0.1 * np.arange(1, 11), seconds=0.02) == [[29.5, 29], [-5, -5]]


@pytest.mark.parametrize("jump", [lambda sim: sim.reset(0.2), lambda sim: sim.seek_ns(10**9)])
def test_a_jump_of_the_clock_forgets_the_motion(device, jump):
    stage = new_stage()
    wall = add_wall(stage, "/Wall", (30, 0, 0))
    add_lidar(stage)
    sim = Simulator(stage, device)
    edits = [lambda x=x: (place(wall, (x, 0, 0)), x == 27 and jump(sim)) for x in (29, 28, 27, 26)]
    assert [round(cloud["Velocity"][0, 0]) for cloud in scans(sim, edits)] == [0, -10, 0, -10]


@pytest.mark.parametrize("far", [(0, 0, 0), (7e7, 5e8, 0)])
@pytest.mark.parametrize("mover", ["/Site/Carrier", "/Site/Robot"])
def test_an_ancestor_that_drives_and_turns_carries_walls_or_sensors_in_any_units(device, far, mover):
    stage = new_stage()
    UsdGeom.SetStageMetersPerUnit(stage, 0.01)
    place(stage.DefinePrim("/Site", "Xform"), far)
    carrier, robot = (place(stage.DefinePrim(f"/Site/{name}", "Xform")) for name in ("Carrier", "Robot"))
    add_box(stage, f"{carrier.GetPath()}/Room", (100, 0, 0), (2000, 1200, 600))
    place(add_lidar(stage, f"{robot.GetPath()}/Lidar"), (0, 50, 0), LEVEL)
    edits = [lambda k=k: place(stage.GetPrimAtPath(mover), (40 * k, 0, 0), (0, 0, 30 * k)) for k in (-2, -1, 0)]
    *_, cloud = scans(Simulator(stage, device), edits)
    points = cloud["Coordinates"] + (0, 0.5, 0)
    assert len(points) == 360
    assert distance_to_room(points - (1, 0, 0)).max() < 1e-3
    carried = (4, 0, 0) + np.cross((0, 0, np.radians(300)), points)
    np.testing.assert_allclose(cloud["Velocity"], carried if mover == "/Site/Carrier" else -carried, atol=0.02)


def test_edits_add_to_keyframes_above_and_below_them(device):
    stage = new_stage()
    place(stage.DefinePrim("/A", "Xform"), {0: (0, 0, 0), 1: (0, 2, 0)})
    pushed = place(stage.DefinePrim("/A/B", "Xform"))
    add_wall(stage, "/A/B/Wall", {0: (30, 0, 0), 1: (30, 0, 3)})
    add_lidar(stage)
    *_, cloud = scans(Simulator(stage, device), [lambda x=x: place(pushed, (x, 0, 0)) for x in (1, 2, 3)])
    np.testing.assert_allclose(cloud["Velocity"] - (10, 2, 3), 0, atol=0.01)


@pytest.mark.parametrize("ahead_s", [0, 0.1])
def test_time_samples_added_at_each_step_give_the_velocity_once(device, ahead_s):
    stage = new_stage()
    wall = add_wall(stage, "/Wall", (30, 0, 0))
    add_lidar(stage)
    sim = Simulator(stage, device)
    edits = [lambda k=k: place(wall, {k / 10 + ahead_s: (29 - k, 0, 0)}) for k in range(5)]
    assert [round(cloud["Velocity"][0, 0], 2) for cloud in scans(sim, edits)][1:] == [-10] * 4


def test_edited_points_have_their_own_velocities(device):
    stage = new_stage()
    points = UsdGeom.Mesh(add_wall(stage, "/Wall", (20, 0, 0), size=(10, 10))).GetPointsAttr()
    add_lidar(stage)
    rest = np.array(points.Get())
    sheared = [Vt.Vec3fArray.FromNumpy(rest + k * 0.1 * rest[:, [1]] * np.float32([1, 0, 0])) for k in (1, 2, 3)]
    edits = [*(lambda value=value: points.Set(value) for value in sheared), lambda: None]
    *_, moving, resting = scans(Simulator(stage, device), edits)
    x, y, _ = moving["Coordinates"].T
    np.testing.assert_allclose(x, 20 + 0.3 * y, atol=1e-3)
    np.testing.assert_allclose(moving["Velocity"], np.outer(y, (1, 0, 0)), atol=0.01)
    np.testing.assert_allclose(resting["Velocity"], 0, atol=1e-6)


def test_each_instance_has_its_own_velocity_and_follows_its_id(device):
    stage = new_stage()
    instancer = UsdGeom.PointInstancer.Define(stage, "/Crowd")
    instancer.GetPrototypesRel().SetTargets([add_box(stage, "/Crowd/Box").GetPath()])
    add_lidar(stage)

    def arrange(k, ids):
        places = {1: (10 + k, 0, 0), 2: (-10, 0, 0), 3: (0, 10 - 0.5 * k, 0), 4: (0, -5 - 15 * k, 0)}
        instancer.GetIdsAttr().Set(ids)
        instancer.GetProtoIndicesAttr().Set([0] * len(ids))
        instancer.GetPositionsAttr().Set([places[each] for each in ids])

    arrange(-1, [1, 2])
    *_, cloud = scans(Simulator(stage, device), [lambda: arrange(0, [1, 3, 4]), lambda: arrange(1, [4, 3, 2, 1])])
    for direction, velocity in {(1, 0): (10, 0, 0), (0, 1): (0, -5, 0), (-1, 0): 0, (0, -1): 0}.items():
        ahead = cloud["Coordinates"][:, :2] @ direction > 5
        assert ahead.any()
        np.testing.assert_allclose(cloud["Velocity"][ahead] - velocity, 0, atol=0.01)


def test_a_shape_that_edits_grow_moves_outwards(device):
    stage = new_stage()
    ball = UsdGeom.Sphere.Define(stage, "/Ball")
    add_lidar(stage)
    *_, cloud = scans(Simulator(stage, device), [lambda r=r: ball.GetRadiusAttr().Set(r) for r in (4, 5)])
    np.testing.assert_allclose(cloud["Velocity"], 2 * cloud["Coordinates"], atol=0.01)


def test_other_edits_and_a_new_matrix_op_do_not_confuse_the_count(device):
    stage = new_stage()
    room = UsdGeom.Xformable(add_room(stage))
    add_lidar(stage)

    def put(x):
        room.MakeMatrixXform().Set(Gf.Matrix4d().SetScale((20, 12, 6)).SetTranslateOnly((x, 0, 0)))

    edits = [lambda: room.GetPurposeAttr().Set("render"), lambda: put(1), lambda: put(1.5)]
    assert [round(cloud["Velocity"][0, 0], 2) for cloud in scans(Simulator(stage, device), edits)] == [0, 0, 5]


@pytest.mark.parametrize(("path", "step_m"), [("/Target", -0.5), ("/Radar", 0.5)])
def test_a_radar_reads_the_doppler_of_an_edited_target_and_its_own(device, path, step_m):
    stage = new_stage()
    add_sensor(stage, "/Radar", "OmniRadar", "OmniSensorGenericRadarWpmDmatAPI")
    add_box(stage, "/Target", (30.5, 0, 0), material="steel")
    sim, translate = Simulator(stage, device), stage.GetAttributeAtPath(f"{path}.xformOp:translate")
    edits = [lambda: translate.Set(translate.Get() + Gf.Vec3d(step_m, 0, 0))] * 3 + [lambda: None]
    found = [(cloud["Coordinates"][0, 2], cloud["RadialVelocityMs"][0]) for cloud in scans(sim, edits, 0.05)]
    np.testing.assert_allclose(found, [(29.5, 0), (29, -10), (28.5, -10), (28.5, 0)], atol=0.2)
