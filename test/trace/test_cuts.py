"""Whatever makes a wall jump, rays find it on its path and at its true speed."""

from functools import partial

import numpy as np
import probing
import pytest
from pxr import Gf, Usd, UsdGeom, UsdSkel
from stages import add_wall, new_stage

from sensor_sim.scene import Scene

SPEED_MPS = 2.0
TIMES = np.linspace(0, 1, 2001)


def path(jump_s, hop_m, speed_mps=SPEED_MPS):
    return lambda time_s: 10 + speed_mps * time_s + hop_m * (time_s >= jump_s)


def by_transform(stage, keys):
    add_wall(stage, "/Wall", {time: (x, 0, 0) for time, x in keys.items()})


def by_points(stage, keys):
    points = add_wall(stage, "/Wall", (0, 0, 0), (4, 4)).GetAttribute("points")
    for time, x in keys.items():
        points.Set([(x, y, z) for _, y, z in points.Get()], time)


def by_instancer(stage, keys, crowd=0):
    instancer = UsdGeom.PointInstancer.Define(stage, "/Many")
    instancer.CreatePrototypesRel().AddTarget(add_wall(stage, "/Many/Wall", (0, 0, 0)).GetPath())
    instancer.CreateProtoIndicesAttr([0] * (1 + crowd))
    for time, x in keys.items():
        instancer.CreatePositionsAttr().Set([(x, 0, 0)] + [(-9, 0, 0)] * crowd, time)


def by_joint(stage, keys, method="classicLinear"):
    UsdSkel.Root.Define(stage, "/Rig")
    skeleton, animation = UsdSkel.Skeleton.Define(stage, "/Rig/Bones"), UsdSkel.Animation.Define(stage, "/Rig/Moves")
    skeleton.CreateJointsAttr(["a"])
    skeleton.CreateBindTransformsAttr([Gf.Matrix4d(1)])
    skeleton.CreateRestTransformsAttr([Gf.Matrix4d(1)])
    animation.CreateJointsAttr(["a"])
    animation.CreateRotationsAttr([Gf.Quatf(1)])
    animation.CreateScalesAttr([Gf.Vec3h(1)])
    for time, x in keys.items():
        animation.CreateTranslationsAttr().Set([(x, 0, 0)], time)
    UsdSkel.BindingAPI.Apply(skeleton.GetPrim()).CreateAnimationSourceRel().AddTarget("/Rig/Moves")
    binding = UsdSkel.BindingAPI.Apply(add_wall(stage, "/Rig/Wall", (0, 0, 0), (4, 4)))
    binding.CreateSkeletonRel().AddTarget("/Rig/Bones")
    binding.CreateJointIndicesPrimvar(True, 1).Set([0])
    binding.CreateJointWeightsPrimvar(True, 1).Set([1.0])
    binding.CreateSkinningMethodAttr(method)


def by_dual_quaternion(stage, keys):
    by_joint(stage, keys, "dualQuaternion")


MOVES = [by_transform, by_points, by_instancer, by_joint, by_dual_quaternion]


def jumping(move, jump_s, hop_m, backend):
    stage, x_at = new_stage(), path(jump_s, hop_m)
    move(stage, {time: x_at(time) for time in (-1, jump_s - 1e-6, jump_s, 1)})
    return Scene(stage, backend)


def assert_on_path(backend, scene, jump_s, hop_m, speed_mps=SPEED_MPS, late_s=0.0005):
    found = probing.cast(backend, scene, np.zeros((len(TIMES), 3)), (1, 0, 0), TIMES)
    times_s = TIMES * probing.WINDOW_NS / 1e9
    before = path(np.inf, 0, speed_mps)(times_s)
    jumped = abs(found.distance_m - before) > abs(hop_m) / 2
    np.testing.assert_allclose(found.distance_m, before + hop_m * jumped, atol=0.007)
    np.testing.assert_allclose(found.velocity_mps[:, 0], speed_mps, atol=0.05)
    clear = abs(times_s - jump_s) > late_s
    np.testing.assert_array_equal(jumped[clear], times_s[clear] >= jump_s)


@pytest.mark.parametrize(("jump_s", "hop_m"), [(0.0437, 20), (0.05, -5), (0.0500005, 3), (0.0713, 0.08)])
@pytest.mark.parametrize("move", MOVES)
def test_close_keys_are_a_jump(move, jump_s, hop_m, backend):
    assert_on_path(backend, jumping(move, jump_s, hop_m, backend), jump_s, hop_m)


def test_a_small_hop_in_a_crowd_is_a_jump(backend):
    scene = jumping(partial(by_instancer, crowd=3000), 0.0437, 0.09, backend)
    assert_on_path(backend, scene, 0.0437, 0.09, late_s=0.002)


@pytest.mark.parametrize("hop_m", [20, 0.03])
@pytest.mark.parametrize("move", MOVES)
def test_held_samples_are_jumps(move, hop_m, backend):
    stage = new_stage()
    stage.SetInterpolationType(Usd.InterpolationTypeHeld)
    move(stage, {0: 10, 0.0437: 10 + hop_m, 1: 0})
    assert_on_path(backend, Scene(stage, backend), 0.0437, hop_m, 0)


@pytest.mark.parametrize("jump_s", [1e-6, 0.00043, 0.001])
@pytest.mark.parametrize("move", MOVES)
def test_a_radars_brief_window_finds_the_true_speed(move, jump_s, backend, monkeypatch):
    monkeypatch.setattr(probing, "WINDOW_NS", 1_000_000)
    assert_on_path(backend, jumping(move, jump_s, 0.05, backend), jump_s, 0.05, late_s=0.00013)


@pytest.mark.parametrize("window_ns", [1_000_000, 100_000_000])
@pytest.mark.parametrize("hop_m", [30, 0.03])
def test_a_followed_prim_may_come_back_elsewhere(hop_m, window_ns, backend, monkeypatch):
    monkeypatch.setattr(probing, "WINDOW_NS", window_ns)
    stage, jump_s = new_stage(), 0.37 * window_ns / 1e9
    add_wall(stage, "/Wall", (0, 0, 0))
    scene = Scene(stage, backend)
    scene.drive("/Wall", lambda times_ns: np.array([probing.at(path(jump_s, hop_m)(ns / 1e9)) for ns in times_ns]))
    assert_on_path(backend, scene, jump_s, hop_m)


@pytest.mark.parametrize("move", MOVES)
def test_the_loops_wrap_is_a_jump(move, backend):
    stage = new_stage()
    move(stage, {0: 10 - 1.9, 1: 10.1})
    scene = Scene(stage, backend)
    scene.set_timeline(-950_000_000, 1_000_000_000)
    found = probing.cast(backend, scene, np.zeros((len(TIMES), 3)), (1, 0, 0), TIMES)
    clear = abs(TIMES - 0.5) > 1e-4
    expected = path(0.05, -2)(TIMES / 10)
    np.testing.assert_allclose(found.distance_m[clear], expected[clear], atol=0.007)
    np.testing.assert_allclose(found.velocity_mps[abs(TIMES - 0.5) > 0.01, 0], SPEED_MPS, atol=0.05)
    assert 0 <= found.velocity_mps[:, 0].min() <= found.velocity_mps.max() < SPEED_MPS + 0.05  # its keys end there
