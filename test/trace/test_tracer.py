import contextlib

import numpy as np
import pytest
from probing import (
    WALL,
    WINDOW_NS,
    at,
    ball,
    brute_force,
    cast,
    mesh_of,
    moving,
    placed,
    scene_of,
    soup,
    transformed,
    unit,
)
from stages import add_box, new_stage

from sensor_sim.scene import Scene
from sensor_sim.scene.arrays import Mesh, Revolved
from sensor_sim.trace import World
from sensor_sim.trace.building.build import build
from sensor_sim.trace.nodes import MAX_LEVELS, Fanout

TOLERANCE_M = 2e-4
SPHERE = Revolved(np.array([[1, 1, 0, -1, -1, 1, 1]], np.float32))
CAN = Revolved(np.array([[1, 0, 0, -1, -1, 1, 1], [0, 0, 1, -1, 1, 1, 1], [0, 0, -1, -1, -1, -1, 1]], np.float32))


def random_transforms(rng, *shape):
    return np.concatenate([np.eye(3) + rng.normal(size=(*shape, 3, 3)) * 0.6, rng.normal(size=(*shape, 3, 1)) * 6], -1)


def random_rays(rng, count):
    origins = rng.normal(size=(count, 3)) * 10
    return origins, rng.normal(size=(count, 3)) * 4 - origins


def assert_same_hits(found, distances, far_m=1e4):
    expected = np.minimum(distances.min(axis=1), far_m)
    assert np.mean(expected < far_m) > 0.2
    np.testing.assert_allclose(found.distance_m, expected, atol=TOLERANCE_M, rtol=2e-5)


@pytest.mark.parametrize("seed", range(4))
def test_instanced_triangles_agree_with_brute_force(backend, seed):
    rng = np.random.default_rng(seed)
    soups, shape = [soup(rng, count) for count in (1, 3, 40, 300)], rng.integers(0, 4, 12)
    transforms, (origins, directions) = random_transforms(rng, 12), random_rays(rng, 400)
    found = cast(backend, scene_of(placed([*map(mesh_of, soups)], transforms, shape)), origins, directions, 0, 3, 25)
    corners = np.concatenate([transformed(t, soups[k]) for t, k in zip(transforms, shape, strict=True)])
    distances = brute_force(corners, origins, directions)
    distances[(distances < 3) | (distances > 25)] = np.inf
    assert_same_hits(found, distances, 25)
    hit, first = np.isfinite(distances.min(axis=1)), distances.argmin(axis=1)
    owner = np.repeat(np.arange(12), [len(soups[k]) for k in shape])[first]
    np.testing.assert_array_equal(found.instance, np.where(hit, owner, -1))
    np.testing.assert_array_equal(found.instance_id, np.where(hit, owner + 100, 0))
    a, b, c = corners[first].transpose(1, 0, 2)
    points = a + (b - a) * found.u[:, None] + (c - a) * found.v[:, None]
    np.testing.assert_allclose(points[hit], (origins + unit(directions) * found.distance_m[:, None])[hit], atol=1e-3)
    normals = unit(np.cross(b - a, c - a))
    normals *= -np.sign(np.sum(normals * directions, axis=1))[:, None]
    np.testing.assert_allclose(found.normal[hit], normals[hit], atol=1e-4)
    np.testing.assert_allclose(found.facet_m2[hit], np.linalg.norm(np.cross(b - a, c - a), axis=1)[hit] / 2, rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_each_ray_sees_movers_at_its_own_time(backend, seed):
    rng = np.random.default_rng(seed)
    rigid, fixed = soup(rng, 30), soup(rng, 20)
    skin = soup(rng, 50) + rng.normal(size=(2, 50, 3, 3)).astype(np.float32) * 0.3
    poses = random_transforms(rng, 6, 1) + rng.normal(size=(6, 3, 3, 4)) * [0.03, 0.03, 0.03, 1]
    points = np.pad(skin.reshape(2, -1, 3), [(0, 0), (7, 0), (0, 1)])
    movers = placed([mesh_of(rigid), mesh_of(skin[0], deforms=True)], at(1, 2, 3), [0, 0, 0, 0, 0, 1])
    (origins, directions), times = random_rays(rng, 300), rng.uniform(size=300)
    scene = scene_of(placed([mesh_of(fixed)]), moving(movers, poses, points, first_point=7))
    found = cast(backend, scene, origins, directions, times)

    def corners_at(time):
        knot = int(time * 2)
        now = poses[:, knot] + (poses[:, knot + 1] - poses[:, knot]) * (time * 2 - knot)
        shapes = [rigid] * 5 + [skin[0] + (skin[1] - skin[0].astype(float)) * time]
        return np.concatenate(
            [fixed, *(transformed(t, s + np.array([1.0, 2, 3])) for t, s in zip(now, shapes, strict=True))]
        )

    corners = np.array([corners_at(time) for time in times])
    distances = brute_force(corners, origins, directions)
    assert_same_hits(found, distances)
    rays, first, hit = np.arange(300), distances.argmin(axis=1), found.instance >= 0
    change = (np.array([corners_at(time + 1e-6) for time in times]) - corners)[rays, first] / 1e-7
    weights = np.column_stack([1 - found.u - found.v, found.u, found.v])
    np.testing.assert_allclose(found.velocity_mps[hit], np.einsum("nk,nki->ni", weights, change)[hit], atol=0.01)


@pytest.mark.parametrize("origin", [(0, 0, 0), (1.3, -2.1, 0.7)])
def test_no_ray_leaks_through_an_edge_or_a_corner(backend, origin):
    sphere, rng = ball(40_000, 20.0), np.random.default_rng(1)
    corners = sphere.points[sphere.triangles].astype(float)
    on_edges = corners[:, 0] + (corners[:, 1] - corners[:, 0]) * rng.uniform(size=(len(corners), 1))
    targets = np.concatenate([sphere.points, on_edges, np.eye(3) + origin, -np.eye(3) + origin])
    found = cast(backend, scene_of(placed([sphere])), origin, targets - origin)
    assert np.all(found.instance == 0)
    np.testing.assert_allclose(found.distance_m[:-6], np.linalg.norm(targets - origin, axis=1)[:-6], atol=TOLERANCE_M)


def test_no_ray_enters_a_small_far_mesh_through_a_corner(backend):
    pebble = ball(2000, 0.05)
    facing = pebble.points[pebble.points[:, 0] < -0.01]
    found = cast(backend, scene_of(placed([pebble], at(900, 40, 3))), (0, 0, 0), facing + np.array([900.0, 40, 3]))
    np.testing.assert_allclose(found.distance_m, np.linalg.norm(facing + np.array([900.0, 40, 3]), axis=1), atol=2e-3)


def test_no_ray_leaks_through_the_rim_of_a_can(backend):
    angle = np.linspace(0, 2 * np.pi, 5000)
    rim = np.column_stack([np.cos(angle), np.sin(angle), np.ones_like(angle)]) - (0.2, 0.1, -0.3)
    found = cast(backend, scene_of(placed([CAN])), (0.2, 0.1, -0.3), rim)
    np.testing.assert_allclose(found.distance_m, np.linalg.norm(rim, axis=1), atol=TOLERANCE_M)


@pytest.mark.parametrize(
    "sizes", [np.ones(100_000), 1.5 ** np.arange(-100, 100.0), np.repeat(1.5 ** np.arange(90.0), 500)]
)
@pytest.mark.parametrize("arity", [2, 16])
def test_hostile_boxes_give_a_tree_that_fits_the_stack(sizes, arity):
    boxes = np.outer(sizes, [1, 1, 1, 0, -1.1, -1.1, -1.1, 0]).astype(np.float32)
    forest = build(boxes, [len(boxes)], [0], Fanout(arity, 1))
    assert forest.levels.max() <= MAX_LEVELS
    np.testing.assert_array_equal(np.sort(forest.order), np.arange(len(boxes)))


def test_a_sphere_has_its_exact_range_normal_and_curvature(backend):
    offsets = np.random.default_rng(0).uniform(-1.3, 1.3, (200, 2))
    origins = np.column_stack([np.zeros(200), offsets])
    found = cast(backend, scene_of(placed([SPHERE], at(50, matrix=2 * np.eye(3)))), origins, (1, 0, 0))
    depth = np.sqrt(4 - np.sum(offsets**2, axis=1))
    normals = np.column_stack([-depth, offsets]) / 2
    np.testing.assert_allclose(found.distance_m, 50 - depth, atol=2e-5)
    np.testing.assert_allclose(found.shading_normal, normals, atol=1e-5)
    steps = np.cross(normals, (0, 0, 1))
    again = cast(backend, scene_of(placed([SPHERE], at(50, matrix=2 * np.eye(3)))), origins, (1, 0, 0), step=steps)
    np.testing.assert_allclose(again.normal_change, steps / 2, atol=1e-5)
    assert found.front.all()


@pytest.mark.parametrize("deforms", [False, True])
def test_corner_normals_make_a_mesh_as_round_as_its_sphere(backend, deforms):
    coarse, turn = ball(800, 1.0), np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])
    mesh = Mesh(coarse.points, coarse.triangles, coarse.points[coarse.triangles], deforms=deforms)
    instances = placed([mesh], at(0, matrix=2 * np.eye(3)))
    points = np.tile(np.pad(coarse.points @ turn, [(0, 0), (0, 1)]), (2, 1, 1)).astype(np.float32)
    scene = scene_of(motion=moving(instances, [[at(0)] * 2], points)) if deforms else scene_of(instances)
    outward = unit(np.random.default_rng(0).normal(size=(100, 3)))
    steps = unit(np.cross(outward, (0, 0, 1)))
    found = cast(backend, scene, outward * 5, -outward, step=steps)
    np.testing.assert_allclose(found.shading_normal, outward, atol=1e-4)
    np.testing.assert_allclose(found.normal_change, steps / 2, atol=0.03)
    np.testing.assert_allclose(found.distance_m - found.bulge_m, 3, atol=1e-3)


@pytest.mark.parametrize("moves", [False, True])
def test_map_coordinates_cost_no_accuracy(backend, moves):
    rng, shift = np.random.default_rng(5), np.array([5e6 + 0.123, -3e6 + 0.456, 789.0])
    mesh, transforms, (origins, directions) = mesh_of(soup(rng, 100)), random_transforms(rng, 8), random_rays(rng, 300)

    def ranges(offset):
        shifted = transforms + at(*offset, matrix=np.zeros((3, 3)))
        scene = scene_of(placed([mesh, SPHERE], np.concatenate([shifted, [at(0, 0, -900)]]), [0] * 8 + [1]))
        if moves:
            scene = scene_of(
                motion=moving(
                    placed([mesh], shape=[0] * 8), np.stack([shifted, shifted + at(1, matrix=np.zeros((3, 3)))], 1)
                )
            )
        return cast(backend, scene, origins + offset, directions, 0.4, far_m=100).distance_m

    np.testing.assert_allclose(ranges(shift), ranges(np.zeros(3)), atol=TOLERANCE_M)


def test_a_huge_floor_is_exact_and_a_bounce_leaves_it(backend):
    floor = mesh_of(np.array([[[-1, -1, 0], [1, -1, 0], [1, 1, 0]], [[-1, -1, 0], [1, 1, 0], [-1, 1, 0]]]) * 1e4)
    down = unit(np.random.default_rng(0).uniform((-1, -1, -1), (1, 1, -0.02), (500, 3)))
    found = cast(backend, scene_of(placed([floor])), (3, 4, 2), down)
    np.testing.assert_allclose(found.distance_m, -2 / down[:, 2], rtol=1e-6)
    starts = (3, 4, 2) + down * found.distance_m[:, None] + found.normal * found.margin_m[:, None]
    assert np.all(cast(backend, scene_of(placed([floor])), starts, down * (1, 1, -1)).instance == -1)


def test_ignored_prims_and_absent_movers_are_passed_through(backend):
    wall = mesh_of(WALL, subsets=np.array([3], np.int32))
    motion = moving(placed([wall]), [[at(1)] * 2], alive=np.array([[0.5, 1]], np.float32))
    scene = scene_of(placed([wall], [at(2), at(3)], [0, 0]), motion, hidden=[True, False])
    rays = np.zeros((4, 3)), (1, 0, 0), [0, 0.49, 0.5, 1]
    np.testing.assert_allclose(cast(backend, scene, *rays).distance_m, [2, 2, 1, 1])
    found = cast(backend, scene, *rays, ignored=(("/first",),))
    np.testing.assert_allclose(found.distance_m, 3)
    assert set(found.row) == {13}


def test_coincident_instances_go_to_the_first(backend):
    directions = np.random.default_rng(0).uniform((1, -0.5, -0.5), (1, 0.5, 0.5), (200, 3))
    assert set(cast(backend, scene_of(placed([mesh_of(WALL)], at(7), [0] * 40)), (0, 0, 0), directions).instance) == {0}


def test_an_empty_scene_and_an_idle_lane_miss(backend):
    assert cast(backend, scene_of(), (0, 0, 0), (1, 0, 0)).instance == -1
    found = cast(backend, scene_of(placed([SPHERE])), np.zeros((3, 3)), (1, 0, 0), far_m=[0, -1, 2])
    assert found.instance.tolist() == [-1, -1, 0]


def test_edits_keep_old_shapes_and_do_not_pile_up(backend):
    rng, wall = np.random.default_rng(0), mesh_of(WALL)
    scene = scene_of()
    world = World(scene, backend)
    for step in range(1, 40):
        scene.static = placed([wall, mesh_of(soup(rng, 1000))], [at(step), at(-100)])
        scene.revision += 1
        assert cast(backend, world, (0, 0, 0), (1, 0, 0)).distance_m == pytest.approx(step)
    assert len(world.view(backend.stream(), 0, 0).primitives) < 8000


def test_a_window_prepared_early_is_used_unless_an_edit_comes_first(backend):
    scene, asked = scene_of(), []
    wall = placed([mesh_of(WALL)])

    def motion(start_ns, _):
        asked.append(start_ns)
        return moving(wall, [[at(1 + scene.revision)] * 2])

    scene.motion, world = motion, World(scene, backend)

    def scan(number):
        found = cast(backend, world, (0, 0, 0), (1, 0, 0), start_ns=number * WINDOW_NS)
        world.expect((number + 1) * WINDOW_NS, (number + 2) * WINDOW_NS)
        return found.distance_m[0]

    assert [scan(0), scan(1), scan(2)] == pytest.approx([1, 1, 1])
    scene.revision += 1
    assert scan(3) == pytest.approx(2)
    assert [start_ns // WINDOW_NS for start_ns in asked] == [0, 1, 2, 3, 3]


def test_an_edit_is_not_lost_when_memory_runs_out(backend, monkeypatch):
    wall, upload, budget = mesh_of(WALL), backend.upload, [np.inf]

    def scarce(*arguments):
        budget[0] -= 1
        if budget[0] == -1:
            raise MemoryError
        return upload(*arguments)

    monkeypatch.setattr(backend, "upload", scarce)
    rays = np.zeros((3, 3)), [(1, 0, 0), (-1, 0, 0), (0, 1, 0)]
    for uploads in range(20):
        scene = scene_of()
        world = World(scene, backend)
        cast(backend, world, *rays)
        motion = moving(placed([wall]), [[at(-3)] * 2])
        scene.static, scene.revision = placed([wall, SPHERE], [at(2), at(0, 5)]), 1
        scene.motion, budget[0] = lambda *_, motion=motion: motion, uploads
        with contextlib.suppress(MemoryError):
            world.view(backend.stream(), 0, WINDOW_NS)
        budget[0] = np.inf
        np.testing.assert_allclose(cast(backend, world, *rays).distance_m, [2, 3, 4], atol=TOLERANCE_M)


def test_rows_that_edits_add_and_remove_give_the_hits_of_a_fresh_table(backend):
    rng, stage = np.random.default_rng(0), new_stage()
    for number in range(400):
        add_box(stage, f"/P{number}", rng.uniform(-20, 20, 3))
    scene, directions = Scene(stage, backend), rng.normal(size=(2000, 3))
    world, table = World(scene, backend), scene.static_table
    for step in range(5):
        for number in range(step * step):
            stage.RemovePrim(f"/P{step * 20 + number}")
            add_box(stage, f"/P{step * 20 + 20 + number}_new", rng.uniform(-5, 5, 3))
        stage.RemovePrim(f"/P{step * 20}_new")
        scene.sync()
        found, fresh = (cast(backend, each, (0, 0, 0), directions) for each in (world, scene_of(scene.static)))
        np.testing.assert_array_equal(found.instance_id, fresh.instance_id)
        np.testing.assert_allclose(found.distance_m, fresh.distance_m, atol=1e-4)
    assert scene.static_table is table
