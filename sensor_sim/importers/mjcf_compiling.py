"""MJCF files through MuJoCo's own compiler, which is shown nothing that would crash or stall it."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from sensor_sim.errors import SensorSimError, install_line
from sensor_sim.importers.locate import Locator
from sensor_sim.scene.limits import check_limit
from sensor_sim.scene.xml import numbers, read_text, read_xml, where

try:
    import mujoco
except ImportError:
    raise SensorSimError(f"MuJoCo's models need its library: {install_line('mujoco')}") from None

logger = logging.getLogger(__name__)

_WIDEST_TEXTURE = 4096


def compile_model(path: Path, locator: Locator | None = None) -> mujoco.MjModel:
    """The model of a file. With a `locator`, one that MuJoCo refuses is compiled again with only what rays need."""
    _check(path, path.parent, (), set())
    model = _compiled(path, locator)
    for field in map(model.hfield, range(model.nhfield)):
        check_limit("triangles", 2 * field.data.size, f'{path}: <hfield name="{field.name}">')
    return model


def _compiled(path: Path, locator: Locator | None) -> mujoco.MjModel:
    alias = path.absolute().with_name(f"{path.name}.in-memory.xml")  # MuJoCo opens no other suffix, and only UTF-8
    try:
        spec = _parsed(path, alias)
        try:
            return spec.compile()
        except ValueError:
            if locator is None:
                raise
        spec = _parsed(path, alias)  # MuJoCo 3 remembers which meshes needed a convex hull
        _reduce_to_shapes(spec, path, locator)
        for texture in [each for each in spec.textures if each.file]:
            if found := locator.find(_uri(spec.texturedir, texture.file), path.parent):
                texture.file = str(found.absolute())
            else:
                _drop_texture(spec, texture, path, "is not found")
        with suppress(ValueError):
            return spec.compile()
        for texture in spec.textures:
            _drop_texture(spec, texture, path, "is left out, as MuJoCo does not compile the model with its textures")
        return spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        cause = " ".join(str(error).replace(alias.name, path.name).split()).removeprefix("Error: ")
        raise SensorSimError(f"{path} cannot be compiled by MuJoCo: {cause}") from None


def _parsed(path: Path, alias: Path) -> mujoco.MjSpec:
    spec = mujoco.MjSpec.from_file(str(alias), include={alias.name: read_text(path).encode()})
    for texture in spec.textures:  # a built-in one may ask for any size
        texture.width, texture.height = min(texture.width, _WIDEST_TEXTURE), min(texture.height, _WIDEST_TEXTURE)
    return spec


def _check(path: Path, top: Path, within: tuple[Path, ...], seen: set[Path]) -> None:
    """Refuse by its element what would crash or stall MuJoCo's parser, and broken XML."""
    root, within = read_xml(path), (*within, path.resolve())
    seen.add(path.resolve())
    _count_copies(root)
    for element in root.iter():
        if element.tag == "hfield":
            rows, columns = (int(numbers(element, [0], name)[0]) for name in ("nrow", "ncol"))
            check_limit("triangles", 2 * rows * columns, where(element))
        elif element.tag in ("include", "model") and (name := element.get("file", "")).lower().endswith(".xml"):
            found = next(filter(os.path.isfile, (top / name, path.parent / name)), None)
            if found and found.resolve() in within:
                raise SensorSimError(f"{where(element)}: {found} is part of itself; the includes form a cycle")
            if found and found.resolve() not in seen:
                _check(found, top if element.tag == "include" else found.parent, within, seen)
                if b"\0" in found.read_bytes()[:4]:
                    raise SensorSimError(f"{where(element)}: MuJoCo cannot include UTF-16; save {found} as UTF-8")


def _count_copies(element: Element) -> int:
    inside = sum(map(_count_copies, element))
    count = 1 + inside * (int(numbers(element, [1], "count")[0]) if element.tag == "replicate" else 1)
    check_limit("prims", count, where(element))
    return count


def _reduce_to_shapes(spec: mujoco.MjSpec, path: Path, locator: Locator) -> None:
    """Drop physics, and look further for the files that are missing."""
    for kind in ("keys", "sensors", "actuators", "equalities", "tendons", "pairs", "excludes", "skins"):
        for element in getattr(spec, kind):
            spec.delete(element)
    for body in spec.bodies[1:]:
        body.explicitinertial, body.mass, body.inertia, body.ipos = True, 1, (1, 1, 1), (0, 0, 0)
        body.fullinertia = [np.nan] * 6
    for mesh in spec.meshes:
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0  # so that no convex hull is needed
    for tag, assets in (("mesh", spec.meshes), ("hfield", spec.hfields)):
        for asset in [each for each in assets if each.file]:
            name = asset.name or Path(asset.file).stem
            if found := locator.require(_uri(spec.meshdir, asset.file), path, f'<{tag} name="{name}">'):
                asset.file = str(found.absolute())
                continue
            for element in [*(geom for geom in spec.geoms if getattr(geom, f"{tag}name") == name), asset]:
                spec.delete(element)


def _uri(folder: str, file: str) -> str:
    return file if "://" in file else str(Path(folder, file))


def _drop_texture(spec: mujoco.MjSpec, texture: mujoco.MjsTexture, path: Path, why: str) -> None:
    name = texture.name or Path(texture.file).stem
    logger.warning("%s: the texture %s %s; its surfaces do without it", path, texture.file or name, why)
    for material in spec.materials:
        material.textures = ["" if each == name else each for each in material.textures]
    spec.delete(texture)
