"""Non-visual materials: the vocabulary, `MaterialId`, and what light and radio waves do at each (docs/materials.md)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensor_sim.scene.colour import BLENDED, INFRARED, MEAN, UNCHANGED, WHITE_ALBEDO, infrared

Table = NDArray[Any]  # a structured array

SURFACE = np.dtype(
    [
        ("material_id", "u4"),
        ("laser_retro", "f4"),
        ("measured", "u4"),  # a point of a map, whose `laser_retro` is all that is known of it
        ("guessed_base", "u4"),  # by its name and its shader
        ("one_sided", "?"),  # Gazebo's own sensors see through its back
        ("uncut", "?"),  # they pass none of its cut-outs
        # The rest is filled only once a sensor needs it: see `Scene.read_textures`.
        ("car_paint", "?"),
        ("visual_roughness", "f4"),  # or NaN
        ("colour", "f4", 3),  # linear; NaN if it has none, and white if a map or its triangles give it
        ("opacity", "f4"),
        ("threshold", "f4"),  # of opacity
        # Each of these is for the colour, and then for the opacity.
        ("takes", "?", 2),  # a prim's primvar would replace it
        ("varies", "?", 2),  # its triangles' corners give it
        ("maps", object, 2),  # a `Map`, or None
    ]
)
_PLAIN = np.zeros(1, SURFACE)
_PLAIN["visual_roughness"], _PLAIN["colour"], _PLAIN["opacity"], _PLAIN["maps"] = np.nan, np.nan, 1, None
OPTICAL = np.dtype([(name, "f4") for name in ("diffuse", "specular", "roughness", "retro", "transmission")])
RADIO = np.dtype([(name, "f4") for name in ("reflectance", "roughness_m", "slope", "diffuse", "transmittance")])

TABLE = np.genfromtxt(Path(__file__).with_suffix(".csv"), delimiter=",", names=True, dtype=None, encoding="utf-8")
BASES = {str(name): index for index, name in enumerate(TABLE["base"])}
COATINGS = {"none": 0, "paint": 1, "clearcoat": 2, "paint_clearcoat": 3}
FLAGS = {"none": 0, "emissive": 1, "retroreflective": 2, "single_sided": 4, "visually_transparent": 8}

_COATING_SHIFT, _FLAG_SHIFT = 8, 11
_LIGHT_MM_GHZ = 299.792458
_LOSS_GHZ_M_PER_S = 17.98  # 1 / (2 pi epsilon_0)
_GRAIN_MM = 0.45  # RMS height over RMS slope
_COAT_ROUGHNESS_MM, _COAT_FILLS_MM = 0.06, 0.2  # a coating smooths a fine surface, and follows a coarse one
_PAINT = {"diffuse": 0.45, "specular": 0.04, "roughness": 0.3, "transmission": 0.0}
_CLEARCOAT = {"specular": 0.04, "roughness": 0.05}
_RETRO = 20.0
_INTENSITY_LEVELS = 256
_SEE_THROUGH = 0.85
_COLOURLESS = 0.1  # a base that is a mirror or a pane, and scatters less than this, has no colour to light
_UNSEEN, _HALF_CLEAR = 1 / 512, 0.5  # the opacities below which a uniform and a varying surface are cut out


def material_id(base: str = "none", coating: str = "none", flags: Iterable[str] = ()) -> int:
    """The `MaterialId` of valid labels."""
    bits = sum({FLAGS[flag] for flag in flags})
    return BASES[base] | COATINGS[coating] << _COATING_SHIFT | bits << _FLAG_SHIFT


def surfaces_of(material_ids: ArrayLike) -> Table:
    """Surface rows with these ids and no visual inputs."""
    surfaces = _PLAIN.repeat(np.size(material_ids))
    surfaces["material_id"] = np.ravel(material_ids)
    return surfaces


def intensity_surfaces() -> Table:
    """A row for each of `intensity_levels`. None is black, which would be a hole."""
    surfaces = surfaces_of(np.zeros(_INTENSITY_LEVELS, int))
    surfaces["measured"], surfaces["laser_retro"] = True, np.maximum(np.arange(_INTENSITY_LEVELS), 1)
    return surfaces


def intensity_levels(intensity: NDArray[np.float32]) -> NDArray[np.int32]:
    """A cloud's intensities as whole percents of reflectivity. Their scale is told by all but the brightest few."""
    intensity = np.nan_to_num(intensity, posinf=0, neginf=0)
    bright = np.percentile(intensity[:: len(intensity) // 100_000 + 1], 99.9)
    percent = 100 if bright <= 2.551 else 1 if bright <= 255 else 100 / bright
    return np.rint(np.clip(intensity, 0, (_INTENSITY_LEVELS - 1) / percent) * percent).astype(np.int32)


def optical(surfaces: Table, wavelength_nm: float, visual: bool = False, coloured: bool = False) -> Table:
    """What light does at each surface, as `OPTICAL` rows. Shares are of the power that arrives face on.

    `diffuse` is the Lambertian albedo; `specular` the share in the glossy lobe and `roughness` that lobe's RMS slope
    (0 is a mirror); `retro` the light sent back to its source, in units of a white Lambertian target; `transmission`
    the share that crosses one whole pane. With `coloured`, colour and opacity count. `visual` is ovrtx's
    `useVisualMaterialInputs`: they count too, and paint takes its colour's plain mean and its shader's roughness.
    """
    base, coating, flags = _fields(surfaces)
    rows, out = TABLE[base], np.zeros(len(surfaces), OPTICAL)
    blend = np.interp(wavelength_nm, (905, 1550), (0, 1))
    for name in ("diffuse", "transmission"):
        out[name] = (1 - blend) * rows[f"{name}_905"] + blend * rows[f"{name}_1550"]
    for name in ("specular", "roughness"):
        out[name] = rows[name]

    painted = np.isin(coating, (COATINGS["paint"], COATINGS["paint_clearcoat"]))
    for name, value in _PAINT.items():
        out[name][painted] = value
    if visual:
        slope = surfaces["visual_roughness"] ** 2  # shaders author the square root of the slope
        np.copyto(out["roughness"], slope, where=painted & np.isfinite(slope))

    retro = np.full(len(surfaces), _RETRO)
    if visual or coloured:
        retro *= _apply_colours(out, surfaces, visual)

    glossy = np.isin(coating, (COATINGS["clearcoat"], COATINGS["paint_clearcoat"]))
    out["specular"][glossy] = np.maximum(out["specular"][glossy], _CLEARCOAT["specular"])
    out["roughness"][glossy] = np.minimum(out["roughness"][glossy], _CLEARCOAT["roughness"])
    out["diffuse"][glossy] *= 1 - _CLEARCOAT["specular"]

    np.copyto(out["diffuse"], surfaces["laser_retro"] / 100, where=surfaces["measured"] != 0)
    np.copyto(out["retro"], retro, where=flags & FLAGS["retroreflective"] != 0)
    np.maximum(out["retro"], np.minimum(surfaces["laser_retro"] / 100, _RETRO) - out["diffuse"], out=out["retro"])
    opened = (flags & FLAGS["visually_transparent"] != 0) & (out["transmission"] == 0)
    out["transmission"][opened] = _SEE_THROUGH * (1 - out["specular"][opened])
    out["diffuse"][opened] *= 1 - _SEE_THROUGH
    return out


def has_colour(surfaces: Table) -> NDArray[np.bool_]:
    """Whether each surface has a colour or a texture."""
    return np.isfinite(surfaces["colour"][:, 0])  # type: ignore[no-any-return]


def colour_responses(surfaces: Table, visual: bool = False) -> NDArray[np.int32]:
    """How each surface's albedo follows its colour. `visual` is as for `optical`."""
    base, coating, _ = _fields(surfaces)
    painted = np.isin(coating, (COATINGS["paint"], COATINGS["paint_clearcoat"]))
    colourless = (TABLE["diffuse_905"] < _COLOURLESS) & ((TABLE["transmission_905"] > 0) | (TABLE["roughness"] == 0))
    rules = [
        (~has_colour(surfaces) | (surfaces["laser_retro"] > 0), UNCHANGED),
        ((base == BASES["calibration_lambertian"]) | (painted & visual), MEAN),
        (painted | (base == BASES["none"]), INFRARED),
        (colourless[base], UNCHANGED),
    ]
    return np.select(*zip(*rules, strict=True), BLENDED).astype(np.int32)  # type: ignore[call-overload, no-any-return]


def cutoffs(surfaces: Table) -> NDArray[np.float32]:
    """The opacity below which each surface is not there. A label that lets light through says how much, instead."""
    base, _, flags = _fields(surfaces)
    clear = (TABLE["transmission_905"][base] > 0) | (flags & FLAGS["visually_transparent"] != 0)
    varies, threshold = is_textured(surfaces)[:, 1], surfaces["threshold"]
    cutoff = np.where(threshold > 0, threshold, np.where(varies, _HALF_CLEAR, _UNSEEN))
    return np.where(~clear & (varies | (surfaces["opacity"] < cutoff)), cutoff, 0).astype(np.float32)


def is_textured(surfaces: Table) -> NDArray[np.bool_]:
    """Whether the colour, and the opacity, [surfaces, 2] change from place to place."""
    return surfaces["varies"] | np.not_equal(surfaces["maps"], None)  # type: ignore[call-overload, no-any-return]


def _apply_colours(out: Table, surfaces: Table, visual: bool) -> NDArray[np.float64]:
    """Change `OPTICAL` rows by their surfaces' colours and opacities. It gives each albedo over that of white."""
    responses, colour = colour_responses(surfaces, visual), np.nan_to_num(surfaces["colour"], nan=1)
    share = infrared(*colour.T, np.maximum) / WHITE_ALBEDO  # type: ignore[call-arg]
    share = np.choose(responses, [1, share, np.sqrt(share), colour.mean(axis=1)])
    blended = out["diffuse"] * np.sqrt(WHITE_ALBEDO / TABLE["diffuse_905"][bases_of(surfaces)])
    white = np.choose(responses, [out["diffuse"], WHITE_ALBEDO, blended, 1])
    is_blended = responses == BLENDED  # a metal has little room beside its gloss, and its colours share that
    out["diffuse"] = np.minimum(
        np.where(is_blended, np.minimum(white, 1 - out["specular"]), white) * share, 1 - out["specular"]
    )
    is_pane = (surfaces["material_id"] == 0) & (surfaces["threshold"] <= 0)
    out["transmission"][is_pane] = 1 - surfaces["opacity"][is_pane]
    out["diffuse"][is_pane] *= surfaces["opacity"][is_pane]
    return share  # type: ignore[no-any-return]


def radio(surfaces: Table, wavelength_mm: float) -> Table:
    """What radio waves do at each surface, as `RADIO` rows.

    `reflectance` is the share of power that a smooth surface sends back face on; `roughness_m` and `slope` are the
    surface's RMS height and slope; `diffuse` is a further Lambertian albedo, from within the material; and
    `transmittance` is the share of the unreflected power that crosses one face.
    """
    base, coating, _ = _fields(surfaces)
    rows, out, ghz = TABLE[base], np.zeros(len(surfaces), RADIO), _LIGHT_MM_GHZ / wavelength_mm
    conductivity = rows["conductivity"] * ghz ** rows["exponent"]
    index = np.sqrt(rows["permittivity"] - 1j * _LOSS_GHZ_M_PER_S * conductivity / ghz)
    out["reflectance"] = abs((1 - index) / (1 + index)) ** 2
    roughness_mm = rows["roughness_mm"]
    smoothed = (coating != COATINGS["none"]) & (roughness_mm < _COAT_FILLS_MM)
    roughness_mm = np.where(smoothed, np.minimum(roughness_mm, _COAT_ROUGHNESS_MM), roughness_mm)
    out["roughness_m"], out["slope"] = roughness_mm / 1000, np.clip(roughness_mm / _GRAIN_MM, 0.1, 1)
    out["diffuse"], out["transmittance"] = rows["radio_albedo"], rows["radio_transmittance"]
    return out


def bases_of(surfaces: Table) -> NDArray[np.uint32]:
    """Each surface's row of `TABLE`, which is 0 if it has no label."""
    return _fields(surfaces)[0]


def coatings_of(surfaces: Table) -> NDArray[np.uint32]:
    """Each surface's value in `COATINGS`."""
    return _fields(surfaces)[1]


def _fields(surfaces: Table) -> tuple[NDArray[np.uint32], NDArray[np.uint32], NDArray[np.uint32]]:
    ids = surfaces["material_id"]
    return ids & 0xFF, ids >> _COATING_SHIFT & 0x7, ids >> _FLAG_SHIFT
