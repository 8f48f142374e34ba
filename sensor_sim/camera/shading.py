"""Minimal shading: a surface's colour, under one light with hard shadows and an even ambient one."""

import numpy as np
from pxr import UsdGeom, UsdLux

from sensor_sim.camera.profile import Shading
from sensor_sim.compute import (
    Field,
    Struct,
    Value,
    Vec,
    any_lane,
    clamp,
    dot,
    exp,
    formula,
    i32,
    log,
    maximum,
    routine,
    select,
    spread,
)
from sensor_sim.scene import Scene
from sensor_sim.trace import Hit, Ray, Surface, View, colour_at

_SUN_M = 1e6
_SUN_SHARE = 0.8  # so that white in full sun and the usual ambient light is about white
_SHADOW_LIFT_M = 1e-4


class Lighting(Struct):
    to_sun = Field(np.float32, 3)
    has_sun = Field(bool)  # or else the light is at the camera
    casts_shadows = Field(bool)
    light = Field(np.float32, 3)
    ambient = Field(np.float32, 3)
    background = Field(np.float32, 3)
    is_constant = Field(bool)
    constant = Field(np.float32, 3)
    gain = Field(np.float32)


def lighting_at(scene: Scene, shading: Shading, time_ns: int) -> Lighting:
    """The lighting at one time. The stage's first DistantLight that shines gives its direction and colour only."""
    lighting, code = Lighting(light=(_SUN_SHARE,) * 3, gain=shading.gain), scene.time_code(time_ns)
    lighting.ambient, lighting.background = shading.ambient, shading.background
    lighting.is_constant, lighting.constant = shading.constant is not None, shading.constant or (0, 0, 0)
    for path in scene.light_paths:
        sun = UsdLux.DistantLight(scene.stage.GetPrimAtPath(path))
        if sun and sun.GetIntensityAttr().Get(code) and sun.ComputeVisibility(code) != UsdGeom.Tokens.invisible:
            lighting.to_sun = np.nan_to_num(scene.poses([path], [time_ns])[0, 0, :, 2])  # it shines along its -Z
            lighting.light = np.multiply(sun.GetColorAttr().Get(code) or 1, (_SUN_SHARE,) * 3)
            lighting.has_sun, lighting.casts_shadows = True, shading.casts_shadows
            break
    return lighting


@routine
def albedo_at(lighting: Lighting, view: View, hit: Hit, surface: Surface) -> Vec:
    if lighting.is_constant or not any_lane(hit.instance >= 0):
        return spread(lighting.constant, hit.instance)  # type: ignore[no-any-return]
    return colour_at(view, hit, surface.row)


@formula
def shaded(lighting: Lighting, albedo: Vec, surface: Surface, ray: Ray) -> tuple[Vec, Vec]:
    """A hit's linear colour in the light, and in shadow."""
    facing = maximum(-dot(surface.shading_normal, ray.direction), 0)
    unlit = albedo * lighting.ambient * (0.6 + 0.4 * facing)  # or shapes in shadow would have no form
    sunlit = select(dot(surface.normal, lighting.to_sun) > 0, dot(surface.shading_normal, lighting.to_sun), 0)
    return unlit + albedo * lighting.light * select(lighting.has_sun, maximum(sunlit, 0), facing), unlit


@formula
def towards_sun(lighting: Lighting, surface: Surface, ray: Ray, met: Value) -> tuple[Ray, Value, Value]:
    """A hit's shadow ray, with its near and far limits. It starts on the smooth surface that a facet stands for."""
    lift_m = surface.margin_m + maximum(surface.bulge_m, 0) + _SHADOW_LIFT_M
    origin = ray.origin + ray.direction * surface.distance_m + surface.normal * lift_m
    is_cast = met & lighting.casts_shadows & (dot(surface.normal, lighting.to_sun) > 0)
    shadow = Ray(ray.anchor, origin, spread(lighting.to_sun, met), ray.time)
    return shadow, spread(0.0, met), select(is_cast, _SUN_M, 0.0)


@formula
def srgba_word(colour: Vec) -> Value:
    """The bytes of an opaque colour, with red the lowest."""
    parts = (clamp(part, 1e-9, 1) for part in colour)
    curved = (select(part <= 0.0031308, part * 12.92, 1.055 * exp(log(part) * (1 / 2.4)) - 0.055) for part in parts)
    red, green, blue = (i32(part * 255 + 0.5) for part in curved)
    return red | green << 8 | blue << 16 | i32(255) << 24
