"""The share of ranges that are within 3 mm of `mj_ray`'s, for each MJCF file that is named.

Rays are aimed at random geoms from 0.5 to 4 m away, and start in front of every plane. Those that both miss do not
count. Each model is traced as a world, and then through `add_mujoco` after 50 steps from random velocities.
"""

import sys

import mujoco
import numpy as np

import sensor_sim
from sensor_sim.importers import open_world

RAYS, FAR_M, WITHIN_M = 5000, 100, 0.003


def agreement(sim: sensor_sim.Simulator, model: mujoco.MjModel, data: mujoco.MjData) -> str:
    rng, is_plane = np.random.default_rng(0), model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    geoms = rng.choice(np.flatnonzero(~is_plane), RAYS)
    targets = data.geom_xpos[geoms] + rng.normal(size=(RAYS, 3)) * np.minimum(model.geom_rbound[geoms, None], 3) / 2
    directions = rng.normal(size=(RAYS, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    origins = targets - directions * rng.uniform(0.5, 4, (RAYS, 1))
    heights = ((origins[:, None] - data.geom_xpos[is_plane]) * data.geom_xmat[is_plane, 2::3]).sum(axis=2)
    origins, directions = (each[(heights > 0).all(axis=1)] for each in (origins, directions))

    rays = sim.add_sensors(sensor_sim.Rays(directions, origins, far_m=FAR_M))
    rays.set_poses(np.zeros((1, 3)))
    sim.step(0.01)
    ours = np.minimum(np.asarray(rays.ranges)[0], FAR_M)
    beams = zip(origins, directions, strict=True)
    theirs = np.array([mujoco.mj_ray(model, data, *beam, None, 1, -1, np.zeros(1, np.int32)) for beam in beams])
    theirs = np.where(theirs < 0, FAR_M, np.minimum(theirs, FAR_M))
    hit = np.minimum(ours, theirs) < FAR_M
    return f"{np.mean(abs(ours - theirs)[hit] < WITHIN_M):.2%} of {hit.sum():,}"


def main() -> None:
    for path in sys.argv[1:]:
        data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(path))
        mujoco.mj_forward(model, data)
        as_world = agreement(sensor_sim.Simulator(open_world(path)), model, data)
        data.qvel = np.random.default_rng(0).normal(size=model.nv)
        mujoco.mj_step(model, data, 50)
        sim = sensor_sim.Simulator(None)
        sim.add_mujoco(model).sync(data)
        print(f"| {path} | {model.ngeom} | {as_world} | {agreement(sim, model, data)} |")


if __name__ == "__main__":
    main()
