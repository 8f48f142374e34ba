"""Helpers that write small SDF files and measure what rays find in them."""

import numpy as np

import sensor_sim
from sensor_sim.importers import open_world

CUBE = "<box><size>1 1 1</size></box>"
DOWN, ALONG_X = (0, 0, -1), (1, 0, 0)


def pose(text, **attributes):
    return f"<pose {' '.join(f'{name}={value!r}' for name, value in attributes.items())}>{text}</pose>"


def visual(geometry=CUBE, more="", name="visual"):
    return f'<visual name="{name}"><geometry>{geometry}</geometry>{more}</visual>'


def link(content=None, name="link"):
    return f'<link name="{name}">{visual() if content is None else content}</link>'


def model(content=None, name="model", attributes=""):
    return f'<model name="{name}" {attributes}>{link() if content is None else content}</model>'


def include(uri, more="", attributes=""):
    return f"<include {attributes}><uri>{uri}</uri>{more}</include>"


def write(path, content, version="1.10"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<?xml version="1.0"?>\n<sdf version="{version}">\n{content}\n</sdf>')
    return path


def world(folder, content, **options):
    return open_world(write(folder / "world.sdf", f'<world name="site">{content}</world>'), **options)


def ranges(stage, origins, direction, seconds=0):
    """What parallel rays find at a time."""
    sim, origins = sensor_sim.Simulator(stage, device="cpu"), np.array(origins, float).reshape(-1, 3)
    rays = sim.add_sensors(sensor_sim.Rays(np.broadcast_to(direction, origins.shape), origins, far_m=100))
    rays.set_poses(np.zeros((1, 3)))
    found = []
    for time_s in np.atleast_1d(seconds):
        sim.reset(float(time_s))
        sim.step(1e-4)
        found.append(np.from_dlpack(rays.ranges)[0].copy())
    return np.array(found) if np.ndim(seconds) else found[0]


def heights(stage, places):
    """The height of the topmost surface over each (x, y); -inf where there is none."""
    return 50 - ranges(stage, [(x, y, 50) for x, y in places], DOWN)
