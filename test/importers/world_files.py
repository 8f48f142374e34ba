"""What the tests of world formats share: writing a file, and casting rays at a world."""

import numpy as np

import sensor_sim
from sensor_sim.importers import open_world


def write(folder, name, text, encoding="utf-8"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def simulator(path, device, **options):
    return sensor_sim.Simulator(open_world(path, **options), device=device)


def cast(sim, origins, directions):
    """The range along each ray, and the class of what it hits."""
    origins, directions = np.broadcast_arrays(np.atleast_2d(origins), np.atleast_2d(directions))
    rays = sim.add_sensors(sensor_sim.Rays(np.array(directions, float), np.array(origins, float)))
    rays.set_poses(np.zeros((1, 3)))
    sim.step(0.01)
    classes = {each.instance_id: sim.scene.classes[each.class_id] for each in sim.scene.objects()}
    return np.asarray(rays.ranges)[0], [classes.get(each) for each in np.asarray(rays.instance_ids)[0]]


def shader_inputs(stage, path):
    """The colour, opacity and texture file of the material that is bound at a path."""
    material = stage.GetPrimAtPath(stage.GetPrimAtPath(path).GetRelationship("material:binding").GetTargets()[0])
    surface, texture = material.GetChild("UsdPreviewSurface"), material.GetChild("UsdUVTexture")
    colour, opacity = (surface.GetAttribute(f"inputs:{name}").Get() for name in ("diffuseColor", "opacity"))
    return colour and tuple(colour), opacity, texture.GetAttribute("inputs:file").Get().path if texture else None
