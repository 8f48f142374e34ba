"""The camera, as the simulator knows it."""

import math

import numpy as np

from sensor_sim.camera import attributes as tables
from sensor_sim.camera.batch import CameraBatch
from sensor_sim.camera.profile import CameraProfile, read
from sensor_sim.camera.scan import SOURCES
from sensor_sim.camera.sensor import Camera
from sensor_sim.camera.stereo import DEPTH_TABLE
from sensor_sim.errors import suggestion
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.model import Modality, Model
from sensor_sim.sensors.reference import OWN_TABLE

_CHECKED = tuple(table.prefix for table in (*tables.LENSES.values(), tables.SHUTTER))  # for misspelt names


def _own_sources(authored: Authored) -> tuple[str, ...]:
    (row,) = (row for row in tables.OWN.attributes if row.name == "outputs")
    try:
        return tuple(dict.fromkeys(row.convert(authored.values.get("sensorSim:outputs", row.default)))) or row.default
    except ValueError:  # reading the profile reports it
        return ()


def _warnings(authored: Authored) -> list[str]:
    values, known = authored.values, MODEL.attributes(authored)
    found = [
        f"a camera has no attribute {name}{suggestion(name, known)}"
        for name in values
        if name.startswith(_CHECKED) and name not in known
    ]
    shutter = tables.SHUTTER.prefix
    if f"{shutter}lineOffset" in values and f"{shutter}scanOrder" not in values:
        found.append(f"its shutter does not roll until it has a {shutter}scanOrder")
    if np.size(values.get("clippingPlanes", ())):
        found.append("its clippingPlanes are ignored; only its clippingRange clips")
    if "clippingRange" in values and np.any(values.get("sensorSim:clippingRangeM")):
        found.append("its clippingRange is overruled by its sensorSim:clippingRangeM")
    return [f"{authored.path}: {text}" for text in found]


def _describe(profile: CameraProfile) -> str:
    lens = profile.lens
    is_parallel = lens.model == tables.ORTHOGRAPHIC
    field = f"{lens.width / lens.fx:.4g} m" if is_parallel else f"{math.degrees(lens.fov_x_rad):.4g} degrees"
    shutter = f", rolling for {profile.shutter.span_ns / 1e6:.4g} ms" if profile.shutter.span_ns else ""
    reach = f"from {profile.near_m:.6g} to {profile.far_m:.7g} m"
    depth = profile.depth
    limits_m = max(profile.near_m, depth.min_m), min(profile.far_m, depth.max_m)
    if limits_m != (profile.near_m, profile.far_m):
        reach += ", measuring depths from {:.3g} to {:.5g} m".format(*limits_m)
    return f"{lens.width} x {lens.height} {lens.model}, {field} wide, {reach}{shutter}"


MODEL = Model(
    name="camera",
    modality=Modality.CAMERA,
    tables=(
        tables.SHARED,
        tables.OWN,
        DEPTH_TABLE,
        tables.PROJECTION,
        tables.LENS_CHOICE,
        *tables.LENSES.values(),
        tables.SHUTTER,
        tables.DELIVERY,
        tables.SHADING,
        OWN_TABLE,
    ),
    read=read,
    start=Camera,
    sources=SOURCES,
    own_sources=_own_sources,
    fails_unknown_outputs=True,  # stages that were made for a renderer ask for much else, and must still pass `check`
    from_product=tables.FROM_PRODUCT,
    requested_channels=(),
    check_tiles=lambda *_: None,  # `read` checks them
    warnings=_warnings,
    describe=_describe,
    batch=CameraBatch,
)
