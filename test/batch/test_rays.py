"""`Rays`, posed from arrays, against closed forms and brute force."""

import weakref

import numpy as np
import pytest
from pxr import UsdGeom
from stages import add_box, add_mesh, add_room, new_stage, place

from sensor_sim import Rays, SensorSimError, Simulator
from sensor_sim.rigid import from_xyz_rpy, rotations

ROOM = np.array([20, 12, 6])


def fan(beams):
    angles = np.linspace(-np.pi, np.pi, beams, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros(beams)])


def random_poses(rng, count):
    quaternions = rng.normal(size=(count, 4))
    return rng.uniform(-0.4, 0.4, (count, 3)) * ROOM, quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)


def in_world(positions, quaternions, rays):
    turn = rotations(quaternions).swapaxes(1, 2)
    return positions[:, None] + rays.origins @ turn, rays.directions @ turn


def to_walls(origins, directions):
    with np.errstate(divide="ignore"):
        return ((np.copysign(ROOM / 2, directions) - origins) / directions).min(axis=-1)


def brute_force(origins, directions, triangles):
    """Möller and Trumbore's test of every ray against every triangle."""
    first, u_edge, v_edge = triangles[:, 0], triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]
    offset, direction = origins[..., None, :] - first, directions[..., None, :]
    p, q = np.cross(direction, v_edge), np.cross(offset, u_edge)
    u, v, distance = ((a * b).sum(-1) / (p * u_edge).sum(-1) for a, b in ((offset, p), (direction, q), (v_edge, q)))
    return np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (distance > 0), distance, np.inf).min(axis=-1)


def room(device, **options):
    stage = new_stage()
    add_room(stage)
    return Simulator(stage, device, **options)


@pytest.mark.parametrize(("count", "beams"), [(1, 1), (3, 31), (40, 64), (7, 360), (2, 1025)])
def test_ranges_and_points_are_the_closed_forms_at_every_step(device, count, beams):
    rng, sim = np.random.default_rng(beams), room(device)
    rays = Rays(rng.normal(size=(beams, 3)), rng.uniform(-0.2, 0.2, (beams, 3)) if count % 2 else None)
    batch = sim.add_sensors(rays, count=count)
    for _ in range(3):
        poses = random_poses(rng, count)
        batch.set_poses(*poses)
        sim.step(0.02)
        expected = to_walls(*in_world(*poses, rays))
        assert (batch.ranges.shape, batch.ranges.dtype, batch.timestamp_ns) == ((count, beams), "float32", sim.time_ns)
        np.testing.assert_allclose(batch.ranges, expected, atol=2e-4)
        np.testing.assert_allclose(batch.points, rays.origins + rays.directions * expected[..., None], atol=2e-4)


def test_a_batch_equals_brute_force_and_its_sensors_run_one_by_one(device):
    rng, stage = np.random.default_rng(0), new_stage()
    triangles = (rng.uniform(-6, 6, (120, 1, 3)) + rng.normal(size=(120, 3, 3))).astype(np.float32)
    for number, some in enumerate(np.split(triangles, 12)):
        add_mesh(stage, f"/Mesh{number}", some.reshape(-1, 3), np.arange(30).reshape(-1, 3))
    sim, rays, poses = Simulator(stage, device), Rays(fan(90)), random_poses(rng, 12)
    batch, singles = sim.add_sensors(rays, count=12), [sim.add_sensors(rays) for _ in range(12)]
    batch.set_poses(*poses)
    for number, single in enumerate(singles):
        single.set_poses(*(each[number : number + 1] for each in poses))
    sim.step(0.1)
    expected = brute_force(*in_world(*poses, rays), triangles.astype(float))
    assert 0.1 < np.isinf(expected).mean() < 0.9
    np.testing.assert_allclose(batch.ranges, expected, atol=1e-3)
    for name in ("ranges", "points", "instance_ids"):
        np.testing.assert_array_equal(getattr(batch, name), np.concatenate([getattr(each, name) for each in singles]))
    assert np.array_equal(np.asarray(batch.instance_ids) == 0, np.isinf(expected))
    assert np.array_equal(np.isnan(batch.points).all(axis=-1), np.isinf(expected))


def test_a_height_scanner_reads_a_step_on_a_vast_floor_far_from_the_origin(device):
    stage, far = new_stage(), np.array([5e5, -4e6, 0])
    add_mesh(stage, "/Floor", [(-1e5, -1e5, 0), (1e5, -1e5, 0), (1e5, 1e5, 0), (-1e5, 1e5, 0)], [(0, 1, 2, 3)], far)
    add_box(stage, "/Step", far + (1, 0, 0.1), (2, 2, 0.2))
    grid = np.array([(x, y, 0) for x in np.linspace(-0.75, 0.75, 16) for y in np.linspace(-0.5, 0.5, 11)])
    sim = Simulator(stage, device)
    batch = sim.add_sensors(Rays((0, 0, -1), grid), xyz=(0, 0, 0.5))
    batch.set_poses([far + (0, 0, 0.5)])
    sim.step(0.02)
    np.testing.assert_allclose(np.asarray(batch.ranges)[0], np.where(grid[:, 0] > 0, 0.8, 1), atol=1e-4)
    paths = {each.instance_id: each.path for each in sim.scene.objects()}
    assert [paths[each] for each in np.asarray(batch.instance_ids)[0, [0, -1]]] == ["/Floor", "/Step"]


def test_near_and_far_bound_what_is_seen(device):
    stage = new_stage()
    add_room(stage)
    add_box(stage, "/Near", (0.2, 0, 0), (0.02, 0.1, 0.1))
    sim = Simulator(stage, device)
    batch = sim.add_sensors(Rays([(1, 0, 0), (0, 5, 0), (0, 0, 1)], near_m=0.3, far_m=8))
    batch.set_poses([[0, 0, 0]])
    sim.step(0)
    np.testing.assert_allclose(batch.ranges, [[np.inf, 6, 3]], rtol=1e-6)


def test_rays_see_the_stage_as_it_is_at_the_end_of_each_step(device):
    stage = new_stage()
    place(UsdGeom.Sphere.Define(stage, "/Ball"), {0: (5, 0, 0), 1: (9, 0, 0)})
    sim = Simulator(stage, device)
    batch = sim.add_sensors(Rays((1, 0, 0)))
    batch.set_poses([[0, 0, 0]])
    for expected in (5, 6):
        sim.step(0.25)
        np.testing.assert_allclose(batch.ranges, [[expected]], rtol=1e-5)
    add_box(sim.stage, "/New", (2, 0, 0))
    sim.step(0.25)
    np.testing.assert_allclose(batch.ranges, [[1.5]], rtol=1e-5)


def test_poses_may_be_of_any_float_type_stride_or_quaternion_order_and_are_copied(device):
    rng, sim, rays = np.random.default_rng(1), room(device), Rays(fan(8))
    batch, (positions, quaternions) = sim.add_sensors(rays, count=5, rpy=(0, 0.2, 0)), random_poses(rng, 5)
    tilted = Rays(rays.directions @ from_xyz_rpy((0, 0, 0), (0, 0.2, 0))[:, :3].T)
    state = np.asfortranarray(np.hstack([positions, np.roll(quaternions * 1.02, 1, axis=1)]), np.float32)
    batch.set_poses(state[:, :3], state[:, 3:], scalar_first=True)
    state[:] = np.nan
    sim.step(0.02)
    np.testing.assert_allclose(batch.ranges, to_walls(*in_world(positions, quaternions, tilted)), atol=1e-3)
    batch.set_poses(np.zeros((5, 3), int).tolist())  # each keeps its rotation
    sim.step(0.02)
    np.testing.assert_allclose(batch.ranges, to_walls(*in_world(positions * 0, quaternions, tilted)), atol=1e-3)


def test_arrays_keep_their_values_through_later_steps(backend):
    sim = room(backend.name)
    batch, held = sim.add_sensors(Rays((1, 0, 0))), []
    for x in range(6):
        batch.set_poses([[x, 0, 0]])
        sim.step(0.02)
        held.append(backend.xp.from_dlpack(batch.ranges))
    assert [each.tolist()[0][0] for each in held] == pytest.approx([10, 9, 8, 7, 6, 5])


def test_beams_miss_until_the_first_poses_and_after_a_reset_until_a_step(device, caplog):
    sim = room(device)
    batch = sim.add_sensors(Rays(fan(4)), count=2)
    sim.step(0.1)
    assert np.isinf(batch.ranges).all()
    assert "until set_poses is called" in caplog.text
    assert "has no sensor" not in caplog.text
    batch.set_poses(np.zeros((2, 3)))
    sim.step(0.1)
    sim.reset()
    assert (batch.timestamp_ns, np.isnan(batch.points).all()) == (None, True)
    sim.step(0.1)
    np.testing.assert_allclose(batch.ranges, [[10, 6, 10, 6]] * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"positions": np.zeros((3, 3))}, r"positions must have the shape \[2, 3\], not \[3, 3\]"),
        ({"positions": np.zeros(6)}, "positions must have the shape"),
        ({"positions": [[0, 0, 0], [0, 0]]}, "positions is not an array"),
        ({"positions": [["a"] * 3] * 2}, "positions must be float32 or float64"),
        ({"positions": [[0, 0, 0], [0, np.nan, 0]]}, r"positions\[1\] is NaN"),
        ({"positions": [[np.inf, 0, 0], [0, 0, 0]]}, r"positions\[0\] is NaN, infinite"),
        ({"quaternions": np.zeros((2, 3))}, r"quaternions must have the shape \[2, 4\]"),
        ({"quaternions": [[0, 0, 0, 1], [0, 0, 0, 0]]}, r"quaternions\[1\] is NaN, or its length"),
        ({"quaternions": [[0, 0, np.nan, 1], [0, 0, 0, 1]]}, r"quaternions\[0\] is NaN"),
        ({"quaternions": [[0, 0, 90, 1], [0, 0, 0, 1]]}, "not within 0.1 of 1"),
        ({"jump": [0, 1]}, "jump must be bool"),
        ({"jump": [True]}, r"jump must have the shape \[2\]"),
    ],
)
def test_bad_poses_are_refused_by_name_and_change_nothing(device, arguments, cause):
    sim = room(device)
    batch = sim.add_sensors(Rays((1, 0, 0)), count=2)
    batch.set_poses([[1, 0, 0], [2, 0, 0]])
    with pytest.raises(SensorSimError, match=cause):
        batch.set_poses(**{"positions": np.zeros((2, 3)), **arguments})
    sim.step(0.1)
    np.testing.assert_allclose(batch.ranges, [[9], [8]], rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"directions": np.ones((4, 2))}, r"directions must be \[beams, 3\]"),
        ({"directions": np.ones((0, 3))}, "with 1 to"),
        ({"directions": np.broadcast_to(1.0, (10**13, 3))}, "with 1 to"),
        ({"directions": [(1, 0, 0), (0, 0, 0)]}, r"directions\[1\] is zero"),
        ({"directions": [(1, np.nan, 0)]}, r"directions\[0\] is not finite"),
        ({"directions": "ahead"}, "not an array of numbers"),
        ({"origins": np.ones((3, 3))}, "4 directions, but 3 origins"),
        ({"near_m": 5, "far_m": 5}, "far_m above it"),
        ({"far_m": float("nan")}, "far_m above it"),
    ],
)
def test_bad_rays_are_refused(arguments, cause):
    with pytest.raises(SensorSimError, match=cause):
        Rays(**{"directions": fan(4), **arguments})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"count": 0}, "count must be a whole number from 1"),
        ({"count": 2.5}, "count must be a whole number"),
        ({"count": 10**9}, "count must be a whole number from 1 to 4,194,304"),
        ({"count": 10**6}, "the limit is 134,217,728"),
        ({"count": 2, "worlds": [0, 1, 2]}, "worlds must be whole numbers, one for each of count=2"),
        ({"count": 2, "worlds": [0.5, 1]}, "worlds must be whole numbers"),
        ({"count": 2, "worlds": [-1, 1]}, "worlds must be from 0"),
        ({"rate_hz": 10}, "Rays take the settings xyz and rpy"),
        ({"on": "/Cart"}, "`on` must be bodies"),
        ({"model": 7}, "a sensor model is a preset's name"),
        ({"model": "rplidar_s2"}, "rplidar_s2e"),
        ({"model": "rplidar_s2e", "farRangeM": -1}, "farRangeM"),
        ({"model": "rplidar_s2e", "topic": "scan"}, "a batch has no setting topic"),
    ],
)
def test_a_bad_batch_is_refused_and_the_simulator_goes_on(device, arguments, cause):
    sim = Simulator(None, device)
    with pytest.raises(SensorSimError, match=cause):
        sim.add_sensors(**{"model": Rays(fan(360)), **arguments})
    assert sim.step(0.1) == {}


@pytest.mark.parametrize("model", [Rays((1, 0, 0)), "sick_tim781"])
def test_settings_may_be_arrays_and_positions_as_far_as_the_limit(device, model):
    sim, far = Simulator(None, device), np.full((1, 3), 5e8)
    sim.add_bodies(([(5, -9, -9), (5, 9, -9), (5, 0, 9)], [(0, 1, 2)])).set_poses(far)
    batch = sim.add_sensors(model, xyz=np.array([1.0, 0, 0]), rpy=np.zeros(3, np.float32))
    batch.set_poses(far)
    sim.step(0.1)
    assert np.nanmedian(np.asarray(batch.points)[..., 0]) == pytest.approx(4, abs=0.02)


def test_poses_are_let_go_once_they_are_read_so_that_their_library_can_reuse_them():
    batch, positions = Simulator(None, "cpu").add_sensors(Rays((1, 0, 0))), np.zeros((1, 3))
    batch.set_poses(positions)
    held, positions = weakref.ref(positions), None
    assert held() is None


def test_rays_have_no_intensity(device):
    with pytest.raises(SensorSimError, match="the model gives no intensity"):
        _ = Simulator(None, device).add_sensors(Rays((1, 0, 0))).intensity
