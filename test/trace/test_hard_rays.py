"""Rays and shapes at the edge of what float32 can tell apart."""

import itertools

import numpy as np
import pytest
from probing import WALL, at, ball, brute_force, cast, mesh_of, moving, placed, scene_of, soup, transformed
from scipy.spatial import ConvexHull

from sensor_sim.scene.arrays import Mesh, Revolved

CONE = Revolved(np.array([[1, -0.25, 0.5, -0.25, -1, 1, 1], [0, 0, -1, -1, -1, -1, 1]], np.float32))


def test_a_ray_in_a_triangles_plane_hits_nothing_beside_it(backend):
    corners = np.array([[2, -3, 0], [9, 4, 0], [8, 5, 0]], float)
    angle = np.linspace(-1.5, 1.5, 20_000)
    directions = np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])
    found = cast(backend, scene_of(placed([mesh_of(corners)])), (0, 0, 0), directions)
    hit = found[found.instance >= 0]
    on_triangle = np.column_stack([1 - hit.u - hit.v, hit.u, hit.v]) @ corners
    np.testing.assert_allclose(directions[found.instance >= 0] * hit.distance_m[:, None], on_triangle, atol=1e-4)


def test_no_ray_enters_a_cone_through_its_apex(backend):
    origins = np.random.default_rng(0).uniform((-1, -1, 5), (1, 1, 9), (2000, 3))
    origins[:100, :2] = 0
    found = cast(backend, scene_of(placed([CONE])), origins, (0, 0, 1) - origins)
    np.testing.assert_allclose(found.distance_m, np.linalg.norm(origins - (0, 0, 1), axis=1), atol=2e-3)
    np.testing.assert_allclose(np.linalg.norm(found.normal, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_ray_that_is_not_finite_misses_and_leaves_its_neighbours_alone(backend, bad):
    rng, scene = np.random.default_rng(0), scene_of(placed([ball(4000, 20.0)]))
    rays = rng.uniform(-0.04, 0.04, (2, 2048, 3)) + np.array([1, 0, 0])
    expected, spoilt = cast(backend, scene, *rays).distance_m, rng.uniform(size=rays.shape) < 0.03
    found = cast(backend, scene, *np.where(spoilt, bad, rays))
    np.testing.assert_array_equal(found.distance_m, np.where(spoilt.any(axis=(0, 2)), 1e4, expected))


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize(("unit_m", "mirror"), [(1e-8, 1), (1e8, -1)])
def test_a_meshs_own_unit_does_not_matter(backend, unit_m, mirror, moves):
    rng = np.random.default_rng(0)
    corners, directions = soup(rng, 100), rng.normal(size=(300, 3))
    expected = cast(backend, scene_of(placed([mesh_of(corners)])), (0, 0, 0), directions)
    instances = placed([mesh_of(corners / (unit_m * mirror))], at(0, matrix=np.eye(3) * unit_m * mirror))
    scene = scene_of(motion=moving(instances, [[at(0)] * 2])) if moves else scene_of(instances)
    found = cast(backend, scene, (0, 0, 0), directions)
    for name in ("distance_m", "normal", "margin_m", "facet_m2"):
        hit = expected.instance >= 0
        np.testing.assert_allclose(found[name][hit], expected[name][hit], rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("thickness", [1e-4, 1e-8])
def test_a_shape_squashed_flat_is_still_seen(backend, thickness, moves):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    transform = at(9, 1, 2, turn * (2, 2, thickness))
    instances = placed([ball(200, 1.0)], transform)
    scene = scene_of(motion=moving(instances, [[at(0)] * 2])) if moves else scene_of(instances)
    targets = transformed(transform, rng.uniform(-0.6, 0.6, (500, 3)))
    found = cast(backend, scene, (0, 0, 0), targets)
    np.testing.assert_allclose(found.distance_m, np.linalg.norm(targets, axis=1), atol=1e-3)


@pytest.mark.parametrize("rest_m", [0.0, 1e-3])
def test_a_mesh_far_from_its_rest_pose_does_not_leak(backend, rest_m):
    posed = ball(3000, 20.0)
    rest = Mesh(posed.points * np.float32(rest_m), posed.triangles, deforms=True)
    points = np.tile(np.pad(posed.points - posed.points[0], [(0, 0), (0, 1)]), (2, 1, 1))
    scene = scene_of(motion=moving(placed([rest]), [[at(0)] * 2], points))
    found = cast(backend, scene, -posed.points[0], posed.points)
    np.testing.assert_allclose(found.distance_m, 20, atol=2e-4)


def test_movers_a_continent_apart_are_each_exact(backend):
    places = np.array([[0, 0, 0], [5e6, 1e6, 0], [-4e6, 0, 3e3]]) + 0.123
    motion = moving(placed([mesh_of(WALL)], shape=[0] * 3), [[at(x + 4, y, z), at(x + 6, y, z)] for x, y, z in places])
    np.testing.assert_allclose(cast(backend, scene_of(motion=motion), places, (1, 0, 0), 0.25).distance_m, 4.5, 1e-6)


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_rays_along_the_lines_of_a_grid_of_cubes_stop_at_the_first(backend, zero):
    points = np.array(list(itertools.product((-1, 1), repeat=3)), np.float32)
    cube, places = Mesh(points, ConvexHull(points).simplices.astype(np.int32)), itertools.product((-2, 0, 2), repeat=3)
    scene = scene_of(placed([cube], [at(*place) for place in places], [0] * 27))
    origins = np.array(list(itertools.product(np.arange(-2.5, 3, 0.5), repeat=3)))
    for axis, way in itertools.product(range(3), (1, -1)):
        found = cast(backend, scene, origins, np.where(np.arange(3) == axis, way, zero), near_m=1e-3)
        np.testing.assert_allclose(found.distance_m, 2 - (way * origins[:, axis] + 1) % 2, atol=1e-5)


@pytest.mark.parametrize("curved", [False, True])
def test_a_near_limit_inside_a_shape_gives_its_far_side(backend, curved):
    shape = Revolved(np.array([[1, 1, 0, -1, -1, 1, 1]], np.float32)) if curved else ball(4000, 1.0)
    found = cast(backend, scene_of(placed([shape], at(50))), np.zeros((4, 3)), (1, 0, 0), near_m=[48.9, 49.1, 50.9, 52])
    np.testing.assert_allclose(found.distance_m, [49, 51, 51, 1e4], atol=0.01)


def test_a_million_coincident_triangles_are_one_wall(backend):
    mesh = Mesh(np.array(WALL[0], np.float32), np.tile(np.arange(3, dtype=np.int32), (1_000_000, 1)))
    np.testing.assert_allclose(cast(backend, scene_of(placed([mesh], at(3))), (0, 0, 0), (1, 0, 0)).distance_m, 3)


def test_scattered_rays_find_the_innermost_of_many_nested_shells(backend):
    """Each shell is half as large again as the last, so a ray leaves work on its stack at every level of both trees."""
    sizes, shell = 1.5 ** np.arange(60), ball(12, 1.0)
    corners = shell.points[shell.triangles]
    onion = mesh_of(corners * (sizes[:20, None, None, None] / 1.5**19))
    scene = scene_of(placed([onion], [at(0, matrix=np.eye(3) * size * 1.5**9) for size in sizes], [0] * len(sizes)))
    origins, directions = np.zeros((256, 3)), np.random.default_rng(0).normal(size=(256, 3))
    expected = brute_force(corners, origins, directions).min(axis=1) / 1.5**10
    np.testing.assert_allclose(cast(backend, scene, origins, directions).distance_m, expected, rtol=1e-4)
