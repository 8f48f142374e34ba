"""The materials of glTF and OBJ files. trimesh would read every image, and forget how each is used."""

import base64
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sensor_sim.importers.looks import Image, Look

Find = Callable[[str], Path | None]
Json = dict[str, Any]

_MALFORMED = ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError
_WRAPS = {33071: "clamp", 33648: "mirror"}
_GLASS = 0.9  # the share of light that passes what transmits fully
_MAP_OPTION = re.compile(r"\s*-(?:([ost]|mm)((?:\s+[-+.\d]+(?=\s)){1,3})|(\w+)\s+(\S+))")


def gltf_looks(gltf: Json, binary: memoryview, find: Find) -> dict[str, Look]:
    """Leaves a file's materials only numbers, as their names, and gives the look of each that can be read."""
    looks: dict[str, Look] = {}
    uv_sets: dict[int | None, int] = {}
    materials = gltf.get("materials") or []
    for number, material in enumerate(materials):
        with suppress(*_MALFORMED):  # a material is no reason to refuse a mesh
            looks[str(number)], uv_sets[number] = _gltf_look(material, gltf, binary, find)
    for primitive in (each for mesh in gltf.get("meshes", ()) for each in mesh["primitives"]):
        attributes = primitive["attributes"]
        if (name := f"TEXCOORD_{uv_sets.get(primitive.get('material'), 0)}") in attributes:
            attributes["TEXCOORD_0"] = attributes[name]
    gltf |= {"materials": [{"name": str(number)} for number in range(len(materials))], "images": [], "textures": []}
    return looks


def _gltf_look(material: Json, gltf: Json, binary: memoryview, find: Find) -> tuple[Look, int]:
    """A material, and the number of its texture coordinates."""
    extensions = material.get("extensions", {})
    pbr = material.get("pbrMetallicRoughness") or extensions.get("KHR_materials_pbrSpecularGlossiness", {})
    red, green, blue, alpha = map(float, pbr.get("baseColorFactor") or pbr.get("diffuseFactor") or (1, 1, 1, 1))
    used, mode = pbr.get("baseColorTexture") or pbr.get("diffuseTexture"), material.get("alphaMode")
    cutoff = {"BLEND": 0.0, "MASK": float(material.get("alphaCutoff", 0.5)) or None}.get(str(mode))
    opacity = 1.0 if cutoff is None else float(alpha >= cutoff) if cutoff and not used else alpha
    if cutoff is None:
        opacity -= _GLASS * float(extensions.get("KHR_materials_transmission", {}).get("transmissionFactor", 0))
    look = Look(
        (red, green, blue),
        opacity,
        name=str(material.get("name", "")),
        metallic=0 if "metallicRoughnessTexture" in pbr else float(pbr.get("metallicFactor", 0)),
        clearcoat=float(extensions.get("KHR_materials_clearcoat", {}).get("clearcoatFactor", 0)),
        cutoff=cutoff,
    )
    if not used:
        return look, 0
    texture, moved = gltf["textures"][used["index"]], used.get("extensions", {}).get("KHR_texture_transform", {})
    sources = [each["source"] for each in (texture, *texture.get("extensions", {}).values()) if "source" in each]
    sampler = gltf["samplers"][texture["sampler"]] if "sampler" in texture else {}
    (across, down), (left, top) = map(float, moved.get("scale", (1, 1))), map(float, moved.get("offset", (0, 0)))
    turn_rad = float(moved.get("rotation", 0))
    look = look._replace(
        texture=_gltf_image(gltf["images"][sources[0]], gltf, binary, find),
        wraps=(_WRAPS.get(sampler.get("wrapS", 0), "repeat"), _WRAPS.get(sampler.get("wrapT", 0), "repeat")),
        uv_scale=(across, down),
        uv_turn_deg=math.degrees(turn_rad),
        uv_offset=(left + down * math.sin(turn_rad), 1 - top - down * math.cos(turn_rad)),  # glTF's v runs down
    )
    return look, moved.get("texCoord", used.get("texCoord", 0))


def _gltf_image(image: Json, gltf: Json, binary: memoryview, find: Find) -> Image:
    if "uri" in image:
        return _at_uri(image["uri"], find)
    view = gltf["bufferViews"][image["bufferView"]]
    uri, start = gltf["buffers"][view["buffer"]].get("uri"), view.get("byteOffset", 0)
    source = binary if uri is None else _at_uri(uri, find)
    if not isinstance(source, Path):
        return source if isinstance(source, str) else bytes(source[start : start + view["byteLength"]])
    with source.open("rb") as file:
        file.seek(start)
        return file.read(min(view["byteLength"], source.stat().st_size))


def _at_uri(uri: str, find: Find) -> Image:
    return base64.b64decode(uri.partition(",")[2]) if uri.startswith("data:") else find(uri) or uri


def mtl_looks(text: str, find: Find) -> dict[str, Look]:
    """The materials of an OBJ's library, by name."""
    entries: dict[str, dict[str, str]] = {}
    entry: dict[str, str] = {}
    for word, *rest in filter(None, map(str.split, text.splitlines())):
        if word.lower() == "newmtl":
            entry = entries[" ".join(rest)] = {}
        entry[word.lower()] = " ".join(rest)
    return {name: _mtl_look(name, entry, find) for name, entry in entries.items()}


def _mtl_look(name: str, entry: dict[str, str], find: Find) -> Look:
    colour, clear = _numbers(entry.get("kd", "")), _numbers(entry.get("tr", "")) or [0]
    opacity = (_numbers(entry.get("d", "")) or [1 - clear[0]])[0]  # exporters that invert it would leave nothing
    look = Look(tuple((colour * 3)[:3]) if colour else None, min(max(opacity, 0), 1) or 1.0, name=name)
    (image, options), (mask, _) = (_mtl_map(entry.get(key, "")) for key in ("map_kd", "map_d"))
    if mask:
        look = look._replace(cutoff=0.0, opacity=1.0, mask=None if mask == image else find(mask) or mask)
    if not image:
        return look
    scale, offset = ([*_numbers(options.get(key, "")), rest, rest] for key, rest in (("s", 1.0), ("o", 0.0)))
    wrap = "clamp" if options.get("clamp") == "on" else "repeat"
    # Exporters write any Kd beside a map, black included.
    look = look._replace(colour=None, texture=find(image) or image, wraps=(wrap, wrap))
    return look._replace(uv_scale=(scale[0], scale[1]), uv_offset=(offset[0], offset[1]))


def _mtl_map(text: str) -> tuple[str, dict[str, str]]:
    """The file that a map's statement names, and its options."""
    options = {}
    while found := _MAP_OPTION.match(text):
        options[found[1] or found[3]], text = found[2] or found[4], text[found.end() :]
    return text.strip(), options


def _numbers(text: str) -> list[float]:
    try:
        return list(filter(math.isfinite, map(float, text.partition("#")[0].replace(",", ".").split())))
    except ValueError:
        return []
