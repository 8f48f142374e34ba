"""A prim that jumps is in one place or the other, and never between."""

import numpy as np
import pytest
from flattening import by_scene
from pxr import Usd
from stages import add_box, add_lidar, add_mesh, add_wall, new_stage, scan

from sensor_sim.scene import Scene

CORNERS = [(0, 0, 0), (0, 1, 0), (0, 0, 1)]
HOPS = {0: 10, 0.0301: 30, 0.05: 20, 0.0873: 40}  # the x that holds from each time


def hopping(stage, how):
    if how == "held":
        stage.SetInterpolationType(Usd.InterpolationTypeHeld)
        return {time: (x, 0, 0) for time, x in HOPS.items()}
    before = {time - how: (x, 0, 0) for time, x in zip(list(HOPS)[1:], HOPS.values(), strict=False)}
    return before | {time: (x, 0, 0) for time, x in HOPS.items()}


@pytest.mark.parametrize("how", ["held", 1e-9, 3e-4])
def test_no_ray_hits_a_wall_in_mid_jump(how, device):
    stage = new_stage()
    add_wall(stage, "/Wall", at=hopping(stage, how))
    add_box(stage, "/Cart", at={0: (-9, 0, 0), 1: (-9, 5, 0)})
    lidar = add_lidar(stage, scanType="solidState", azimuth=np.zeros(5000))
    times_ns = np.arange(5000) * 20_000
    lidar.GetAttribute("omni:sensor:LidarWpm:firingPattern:p001:fireTimeNs").Set(times_ns.tolist())
    found = scan(stage, device)["Coordinates"][:, 0]
    starts, places = np.array(list(HOPS.items())).T
    assert set(found.round(2)) == set(places)
    clear = abs(times_ns[:, None] / 1e9 - starts).min(axis=1) > 0.0007
    expected = places[np.searchsorted(starts, times_ns / 1e9, "right") - 1]
    np.testing.assert_allclose(found[clear], expected[clear], atol=0.005)


def test_a_jump_keeps_to_the_prims_visibility(backend):
    stage = new_stage()
    visibility = add_mesh(stage, "/M", CORNERS, [(0, 1, 2)], at=hopping(stage, 1e-9)).GetAttribute("visibility")
    for time, value in ((0, "inherited"), (0.04, "invisible"), (0.06, "inherited")):
        visibility.Set(value, time)
    motion = Scene(stage, backend).motion(0, 10**8)
    assert [sum(a <= at < b for a, b in motion.alive) for at in (0.1, 0.35, 0.45, 0.55, 0.7, 0.9)] == [1, 1, 0, 0, 1, 1]


def test_a_bullet_is_not_taken_for_a_jump():
    stage = new_stage()
    add_mesh(
        stage, "/M", CORNERS, [(0, 1, 2)], at={0: (0, 0, 0), 0.05: (45, 0, 0), 0.0501: (45.09, 0, 0), 1: (900, 0, 0)}
    )
    np.testing.assert_allclose(by_scene(Scene(stage), 0, 0.503)[..., 0], 45.27)
