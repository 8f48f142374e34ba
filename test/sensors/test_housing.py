"""Small geometry that is fixed to a sensor and encloses its origin is its housing. Nothing else is."""

import numpy as np
import pytest
from pxr import Gf, UsdGeom
from scipy.spatial.transform import Rotation
from stages import add_box, add_mesh, add_room, add_wall, new_stage, place

from sensor_sim.engine.housing.housings import MAX_PARTS, Housings
from sensor_sim.rigid import from_xyz_rpy
from sensor_sim.scene import Scene

DRIVE = {0: (0, 0, 0), 1: (5, 0, 0)}


def add_sensor(stage, path="/Ego/Sensor", at=(0, 0, 0), rotate=(0, 0, 0)):
    return place(stage.DefinePrim(path, "OmniLidar"), at, rotate)


def add_shape(stage, path, kind="Cylinder", at=(0, 0, 0), scale=(0.05, 0.05, 0.05)):
    return place(stage.DefinePrim(path, kind), at, scale=scale)


def add_tube(stage, path, from_deg=0, to_deg=360, radius=0.05, height=0.04, tilt=(0, 0, 0)):
    """A mesh with open ends, whose tilt is in its points."""
    angles = np.radians(np.linspace(from_deg, to_deg, 13))
    points = [(radius * np.cos(a), radius * np.sin(a), z * height) for a in angles for z in (-0.5, 0.5)]
    faces = [(2 * k, 2 * k + 2, 2 * k + 3, 2 * k + 1) for k in range(12)]
    return add_mesh(stage, path, Rotation.from_euler("xyz", tilt, degrees=True).apply(points), faces)


def add_plates(stage, parent, side=0.1, sides=range(6)):
    """A box of separate plates, by axis and then by sign."""
    for k in sides:
        axis = np.eye(3)[k // 2]
        add_box(stage, f"{parent}/Plate{k}", axis * side * (k % 2 - 0.5), tuple(side - axis * (side - 0.002)))
    return [f"{parent}/Plate{k}" for k in sides]


class Watched:
    def __init__(self, stage):
        self.scene = Scene(stage)
        self.housings = Housings(self.scene)
        self.housings.sync()

    def of(self, sensor="/Ego/Sensor"):
        self.scene.sync()
        self.housings.sync()
        return list(self.housings.of(sensor))


def housing(stage, sensor="/Ego/Sensor"):
    return Watched(stage).of(sensor)


@pytest.fixture
def stage():
    stage = new_stage()
    UsdGeom.Xform.Define(stage, "/Ego")
    add_sensor(stage)
    add_room(stage)
    return stage


@pytest.mark.parametrize("kind", ["Cube", "Sphere", "Cylinder", "Cone", "Capsule"])
def test_shape_is_a_housing_if_it_holds_the_origin(stage, kind):
    shape = add_shape(stage, "/Ego/Housing", kind)
    assert housing(stage) == ["/Ego/Housing"]
    place(shape, (0.06, 0, 0), scale=(0.05,) * 3)
    assert housing(stage) == []


def test_corner_of_a_balls_box_is_not_inside_the_ball(stage):
    add_shape(stage, "/Ego/Ball", "Sphere", (0.04, 0.04, 0.04))
    assert housing(stage) == []


def test_origin_may_lie_on_the_housings_base(stage):
    add_shape(stage, "/Ego/Housing", at=(0, 0, 0.05))
    assert housing(stage) == ["/Ego/Housing"]


@pytest.mark.parametrize(("size", "is_small"), [((0.5, 0.5, 0.5), True), ((0.1, 0.52, 0.1), False)])
@pytest.mark.parametrize("metres_per_unit", [1, 0.01])
def test_housing_is_at_most_half_a_metre_on_each_side(stage, size, is_small, metres_per_unit):
    UsdGeom.SetStageMetersPerUnit(stage, metres_per_unit)
    add_box(stage, "/Ego/Box", np.array(size) * 0.4 / metres_per_unit, tuple(np.divide(size, metres_per_unit)))
    place(stage.GetPrimAtPath("/Ego"), (1e6, -3, 0.4), (10, 20, 30))
    assert housing(stage) == ["/Ego/Box"] * is_small


@pytest.mark.parametrize("seed", range(8))
def test_open_tube_is_a_housing_at_any_tilt(stage, seed):
    add_tube(stage, "/Ego/Tube", tilt=np.random.default_rng(seed).uniform(0, 180, 3))
    assert housing(stage) == ["/Ego/Tube"]


@pytest.mark.parametrize("count", [2, 3, 8])
def test_tube_in_several_parts_is_a_housing_with_its_lid_and_lens(stage, count):
    shells = [add_tube(stage, f"/Ego/Shell{k}", k * 360 / count + 1, (k + 1) * 360 / count) for k in range(count)]
    add_shape(stage, "/Ego/Lid", at=(0, 0, 0.025), scale=(0.052, 0.052, 0.005))
    add_box(stage, "/Ego/Lens", (0.02, 0, 0), (0.002, 0.02, 0.02))
    add_box(stage, "/Ego/Flag", (0.07, 0, 0), (0.002, 0.05, 0.05))
    assert housing(stage) == ["/Ego/Lens", "/Ego/Lid", *(shell.GetPath() for shell in shells)]


@pytest.mark.parametrize("sides", [range(6), range(1, 6), range(4)])
def test_box_of_plates_is_a_housing_around_an_inner_one(stage, sides):
    plates = add_plates(stage, "/Ego", sides=sides)
    assert housing(stage) == plates
    add_shape(stage, "/Ego/Core", scale=(0.02,) * 3)
    assert housing(stage) == ["/Ego/Core", *plates]


def test_what_is_merely_close_is_no_housing(stage):
    add_box(stage, "/Ego/Plate", (0.04, 0, 0), (0.01, 0.2, 0.2))
    assert housing(stage) == []
    add_box(stage, "/Ego/Pedestal", (0, 0, -0.1), (0.1, 0.1, 0.1))
    add_tube(stage, "/Ego/Shield", 100, 260)
    add_wall(stage, "/Ego/Wall", (0.02, 0, 0))
    assert housing(stage) == []
    add_shape(stage, "/Ego/Housing")
    assert "/Ego/Housing" in housing(stage)
    assert not {"/Ego/Plate", "/Ego/Pedestal", "/Ego/Wall"} & set(housing(stage))


def test_small_things_that_make_a_large_ring_are_no_housing(stage):
    for k, at in enumerate([(0.3, 0, 0), (-0.3, 0, 0), (0, 0.3, 0), (0, -0.3, 0)]):
        add_box(stage, f"/Crate{k}", at, (0.3, 0.3, 0.3))
    assert housing(stage) == []


@pytest.mark.parametrize("at", [(1, 2, 3), DRIVE])
@pytest.mark.parametrize(
    ("sensor", "shell"),
    [("/Ego/S", "/Ego/H"), ("/Ego/H/S", "/Ego/H"), ("/Ego/S", "/Ego/S/H"), ("/Ego/A/S", "/Ego/B/C/H")],
)
def test_housing_may_be_any_relative_on_a_still_or_moving_mount(sensor, shell, at):
    stage = new_stage()
    place(UsdGeom.Xform.Define(stage, "/Ego"), at, (0, 0, 40))
    add_shape(stage, shell)
    add_sensor(stage, sensor)
    assert housing(stage, sensor) == [shell]


def test_each_native_instance_has_its_own_housing_and_follows_edits_of_the_prototype():
    stage = new_stage()
    stage.CreateClassPrim("/Model")
    add_sensor(stage, "/Model/Sensor")
    shell = add_shape(stage, "/Model/Housing")
    for k in range(3):
        robot = place(UsdGeom.Xform.Define(stage, f"/Robot{k}"), (k, 0, 0), (0, 0, 30 * k))
        robot.GetReferences().AddInternalReference("/Model")
        robot.SetInstanceable(True)
    watched = Watched(stage)
    assert [watched.of(f"/Robot{k}/Sensor") for k in range(3)] == [[f"/Robot{k}/Housing"] for k in range(3)]
    shell.GetAttribute("radius").Set(20)
    assert [watched.of(f"/Robot{k}/Sensor") for k in range(3)] == [[]] * 3


def test_instancer_is_never_a_housing(stage):
    instancer = UsdGeom.PointInstancer.Define(stage, "/Stones")
    instancer.CreatePrototypesRel().AddTarget(add_shape(stage, "/Stones/Stone").GetPath())
    for positions in ([(0, 0, 0)], [(0, 0, 0), (3, 0, 0)]):
        instancer.CreateProtoIndicesAttr([0] * len(positions))
        instancer.CreatePositionsAttr(positions)
        assert housing(stage) == []


def test_keyframes_decide_whether_two_prims_are_fixed_to_each_other(stage):
    sensor, ball = stage.GetPrimAtPath("/Ego/Sensor"), add_shape(stage, "/Ball", "Sphere", DRIVE)
    assert housing(stage) == []  # it starts on the sensor, and leaves
    place(sensor, DRIVE)
    assert housing(stage) == ["/Ball"]
    place(sensor, DRIVE, {0: (0, 0, 0), 1: (0, 0, 720)})
    assert housing(stage) == ["/Ball"]
    ball.GetAttribute("xformOp:translate").Clear()
    assert housing(stage) == []  # the sensor leaves


def test_what_edits_move_over_a_sensor_is_never_its_housing(stage):
    ball, watched = add_shape(stage, "/Ball", "Sphere", (1, 0, 0)), Watched(stage)
    for x in (0, 0.01, 0.02, 1):
        ball.GetAttribute("xformOp:translate").Set((x, 0, 0))
        ball.GetAttribute("radius").Set(1 + x)
        assert watched.of() == []
    place(stage.GetPrimAtPath("/Ego"), (1, 0, 0))
    assert watched.of() == []


def test_housing_comes_and_goes_with_edits(stage):
    watched, ego = Watched(stage), stage.GetPrimAtPath("/Ego")
    shell = add_shape(stage, "/Ego/Housing")
    assert watched.of() == ["/Ego/Housing"]
    for x in range(4):
        place(ego, (x, 0, 0))
        place(stage.GetPrimAtPath("/Ego/Sensor"), (0, 0, x / 100), (0, 0, x))
        assert watched.of() == ["/Ego/Housing"]
    for change, found in ((UsdGeom.Imageable.MakeInvisible, []), (UsdGeom.Imageable.MakeVisible, ["/Ego/Housing"])):
        change(UsdGeom.Imageable(shell))
        assert watched.of() == found
    add_sensor(stage, "/Ego/Second")
    assert watched.of("/Ego/Second") == ["/Ego/Housing"]
    shell.GetAttribute("xformOp:translate").Set((0.2, 0, 0))
    assert watched.of() == watched.of("/Ego/Second") == []
    stage.RemovePrim("/Ego/Housing")
    for k in range(4):
        assert watched.of() == []
        add_plates(stage, "/Ego", sides=[k])
    assert watched.of() == [f"/Ego/Plate{k}" for k in range(4)]
    stage.RemovePrim("/Ego")
    assert watched.of() == []


def following(x_mps, y_m=0):
    return lambda times_ns: np.array([from_xyz_rpy((x_mps * ns / 1e9, y_m, 0), (0, 0, 1)) for ns in times_ns])


def test_followed_sensor_keeps_what_rides_with_it_and_leaves_the_rest(stage):
    add_shape(stage, "/Ego/Housing")
    add_shape(stage, "/Bucket", scale=(0.1,) * 3)
    watched = Watched(stage)
    assert watched.of() == ["/Bucket", "/Ego/Housing"]
    watched.scene.drive("/Ego", following(1))
    assert watched.of() == ["/Ego/Housing"]


def test_housing_that_follows_other_poses_is_one_for_as_long_as_they_agree(stage):
    place(UsdGeom.Xform.Define(stage, "/Robot"), (7, 7, 0))
    add_shape(stage, "/Robot/Housing")
    add_shape(stage, "/Drone")
    watched = Watched(stage)
    watched.scene.drive("/Ego", following(1, 3))
    watched.scene.drive("/Robot", lambda times_ns: following(1, 3)(np.minimum(times_ns, 10**9)))
    watched.scene.drive("/Drone", lambda times_ns: following(1, 3)(2 * times_ns - 10**8))  # it overtakes at 0.1 s
    for end_ms, found in ((100, ["/Robot/Housing"]), (1000, ["/Robot/Housing"]), (1100, []), (500, ["/Robot/Housing"])):
        watched.of()
        watched.housings.follow(["/Ego/Sensor"], (end_ms - 100) * 10**6, end_ms * 10**6)
        assert watched.of() == found
    stage.RemovePrim("/Robot")
    assert watched.of() == []
    assert not watched.housings.follow(["/Ego/Sensor"], 5 * 10**8, 6 * 10**8)


def test_robots_that_start_in_one_place_each_keep_their_own_housing():
    stage, robots = new_stage(), [f"/Robot{k}" for k in range(2 * MAX_PARTS)]
    for robot in robots:
        UsdGeom.Xform.Define(stage, robot)
        add_sensor(stage, f"{robot}/Sensor")
        add_shape(stage, f"{robot}/Housing")
    watched = Watched(stage)
    watched.scene.drive(robots, lambda times_ns: np.array([following(1, k)(times_ns) for k in range(len(robots))]))
    assert [watched.of(f"{robot}/Sensor") for robot in robots] == [[f"{robot}/Housing"] for robot in robots]


def test_broken_transforms_give_no_housing_and_no_error(stage):
    add_shape(stage, "/Ego/Housing")
    UsdGeom.Xformable(stage.GetPrimAtPath("/Ego/Sensor")).MakeMatrixXform().Set(Gf.Matrix4d(np.nan))
    assert housing(stage) == []


def test_nothing_is_kept_of_robots_that_have_come_and_gone():
    stage = new_stage()
    add_sensor(stage), add_shape(stage, "/Ego/Shell")
    watched = Watched(stage)
    for robot in ("/Passing0", "/Passing1"):
        add_sensor(stage, f"{robot}/Sensor"), add_shape(stage, f"{robot}/Shell")
        place(stage.GetPrimAtPath(robot), (5, 0, 0))
        assert watched.of(f"{robot}/Sensor") == [f"{robot}/Shell"]
        place(stage.GetPrimAtPath(robot), (9, 0, 0))
        assert watched.of() == ["/Ego/Shell"]
        stage.RemovePrim(robot)
        assert watched.of() == ["/Ego/Shell"]
    assert "Passing" not in repr(vars(watched.housings))
    stage.RemovePrim("/Ego/Shell")
    assert watched.of() == []
