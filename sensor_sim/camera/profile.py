"""A camera's validated settings."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar

from sensor_sim.camera import attributes as tables
from sensor_sim.camera.lens import Lens
from sensor_sim.camera.stereo import TRUE_DEPTH, DepthModel
from sensor_sim.errors import NotSimulatedError, SensorSimError, suggestion
from sensor_sim.sensors.attributes import Authored, Values
from sensor_sim.sensors.reference import OWN_TABLE, Reference, read_axes
from sensor_sim.sensors.schedule import NS_PER_S, Schedule, fraction

MAX_PIXELS = 2**27  # of one product or batch
_LONGEST_EXPOSURE_S = 1

Colour = tuple[float, float, float]  # linear


@dataclass(frozen=True)
class Shutter:
    """Line i of `lines` is seen at one instant, `exposure_ns` + i `offset_ns` after its frame starts."""

    order: str = "none"
    lines: int = 1
    offset_ns: Fraction = Fraction(0)
    exposure_ns: int = 0

    @cached_property
    def span_ns(self) -> int:
        """From the start of a frame to its last line."""
        return self.exposure_ns + round((self.lines - 1) * self.offset_ns)

    def window_ns(self, start_ns: int) -> tuple[int, int]:
        """When the first and the last line of a frame are seen."""
        return start_ns + self.exposure_ns, start_ns + self.span_ns

    def lines_by(self, elapsed_ns: int) -> int:
        """How many lines have been seen this long after a frame's start."""
        if elapsed_ns >= self.span_ns:
            return self.lines
        return 0 if elapsed_ns < self.exposure_ns else 1 + (elapsed_ns - self.exposure_ns) // self.offset_ns


@dataclass(frozen=True)
class Shading:
    """How `LdrColor` is lit."""

    constant: Colour | None  # every surface's, in place of its own
    casts_shadows: bool
    ambient: Colour
    background: Colour
    gain: float


@dataclass(frozen=True, eq=False)
class CameraProfile:
    """The cameras of one product, which share a lens. Their tiles fill its image row by row."""

    schedule: Schedule
    axes: str
    resolution: tuple[int, int]  # of the whole image: width and height
    tiles: int
    columns: int  # of tiles
    lens: Lens
    near_m: float
    far_m: float
    depth: DepthModel
    shutter: Shutter
    partial: bool
    is_gazebos: bool
    shading: Shading
    outputs: tuple[str, ...]  # where no RenderProduct names them
    usd: Values  # of `PROJECTION`
    reference: ClassVar[Reference] = Reference()

    def window(self, tile: int) -> tuple[slice, slice]:
        """The rows and the columns of the image that one camera fills."""
        (row, column), width, height = divmod(tile, self.columns), self.lens.width, self.lens.height
        return slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)

    @cached_property
    def delay_ns(self) -> int:
        """From a frame's start to its delivery. An instant belongs to the step that starts at it."""
        return max(1, self.shutter.span_ns)

    def delivery_ns(self, stamp_ns: int) -> int | None:
        frame = self.schedule.first_from(stamp_ns)
        is_stamp = self.schedule.start_ns(frame) == stamp_ns and self.schedule.runs(frame)
        return stamp_ns + self.delay_ns if is_stamp else None


def read(authored: Authored) -> CameraProfile:
    own, usd, tiles = tables.OWN.read(authored), tables.PROJECTION.read(authored), authored.tiles
    (width, height), columns = own.resolution, math.isqrt(tiles - 1) + 1
    size = width // columns, height // -(-tiles // columns)
    if not min(size):
        raise own.refuse("resolution", f"is too small for {tiles} cameras, as it covers them all")
    if width * height > MAX_PIXELS:
        raise own.refuse("resolution", f"must have at most {MAX_PIXELS:,} pixels")
    in_metres = any(own.clippingRangeM)
    near_m, far_m = own.clippingRangeM if in_metres else (end * authored.metres_per_unit for end in usd.clippingRange)
    if near_m >= far_m:
        values, name = (own, "clippingRangeM") if in_metres else (usd, "clippingRange")
        raise values.refuse(name, "must have its near limit below its far one")
    if len((published := OWN_TABLE.read(authored)).topics) and published.layout == "native":
        raise published.refuse("topics", "needs a sensorSim:layout that says what each holds, such as `depth`")
    lens = _lens(authored, own, usd, *size)
    return CameraProfile(
        schedule=Schedule.read(tables.SHARED, authored),
        axes=read_axes(authored),
        resolution=own.resolution,
        tiles=tiles,
        columns=columns,
        lens=lens,
        near_m=near_m,
        far_m=far_m,
        depth=DepthModel.read(authored, lens),
        shutter=_shutter(tables.SHUTTER.read(authored), lens),
        partial=tables.DELIVERY.read(authored).partialOutputs,
        is_gazebos=own.gazeboCamera,
        shading=_shading(vars(tables.SHADING.read(authored)), own.backgroundColor, 2**usd.exposure),
        outputs=tuple(dict.fromkeys(own.outputs)) or (TRUE_DEPTH,),
        usd=usd,
    )


def _lens_model(authored: Authored) -> str:
    choice, known = tables.LENS_CHOICE.read(authored), (tables.PINHOLE, *tables.LENSES)
    applied = [tables.SCHEMAS.get(name, name) for name in authored.schemas if name.startswith("OmniLensDistortion")]
    given = [
        model for model, table in tables.LENSES.items() if any(n.startswith(table.prefix) for n in authored.values)
    ]
    old = str(authored.values.get(tables.OLD_LENS_CHOICE, tables.PINHOLE))
    model, *others = [choice.model] if choice.model else applied or given or [old]
    if others:
        raise choice.refuse("model", f"must choose between {model} and {others[0]}, as the camera has both")
    if model not in known:
        cause = f"{authored.path}: its lens is {model:.60}, but must be one of {', '.join(known)}"
        is_typo = model == choice.model and model not in tables.OTHER_LENSES
        raise SensorSimError(cause + suggestion(model, known)) if is_typo else NotSimulatedError(cause)
    return str(model)


def _lens(authored: Authored, own: Values, usd: Values, width: int, height: int) -> Lens:
    model, scale = _lens_model(authored), width / usd.horizontalAperture
    if own.fovDeg >= 180 and model != tables.FISHEYE:
        raise own.refuse("fovDeg", f"must be below 180, unless the lens is {tables.FISHEYE}")
    half_rad = math.radians(own.fovDeg / 2)
    edge = half_rad if model == tables.FISHEYE else math.tan(half_rad)  # from the middle, in focal lengths
    focal = width / 2 / edge if edge else usd.focalLength * scale
    cx = (width - 1) / 2 - usd.horizontalApertureOffset * scale
    cy = (height - 1) / 2 + usd.verticalApertureOffset * scale
    if model == tables.PINHOLE and usd.projection == tables.ORTHOGRAPHIC:
        model, focal = tables.ORTHOGRAPHIC, 10 * scale / authored.metres_per_unit
    lens = Lens(model, width, height, focal, focal, cx, cy)
    return _calibrated(lens, authored) if model in tables.LENSES else lens


def _calibrated(plain: Lens, authored: Authored) -> Lens:
    """At any shape of image the horizontal field holds. The schema's defaults hold only where it is applied."""
    table, names = tables.LENSES[plain.model], tables.COEFFICIENTS[plain.model]
    values, has_schema = table.read(authored), plain.model in map(tables.SCHEMAS.get, authored.schemas)
    given = {
        name: value for name, value in vars(values).items() if has_schema or table.prefix + name in authored.values
    }
    full_width, full_height = given.get("imageSize", (plain.width, plain.height))
    for name, size in (("cx", full_width), ("cy", full_height)):
        if "imageSize" not in given and given.get(name, 0) >= size:
            cause = f"is outside its {full_width} x {full_height} image; give the calibration's `imageSize` too"
            raise values.refuse(name, cause)
    scale = plain.width / full_width
    fx = given["fx"] * scale if "fx" in given else plain.fx

    def centre(name: str, size: int, full_size: int) -> float:
        return float((size - 1) / 2 + (given[name] - (full_size - 1) / 2) * scale)

    return replace(
        plain,
        fx=fx,
        fy=given["fy"] * scale if "fy" in given else fx,
        cx=centre("cx", plain.width, full_width) if "cx" in given else plain.cx,
        cy=centre("cy", plain.height, full_height) if "cy" in given else plain.cy,
        coefficients=tuple(given.get(name, 0.0) for name in names),
    )


def _shutter(values: Values, lens: Lens) -> Shutter:
    if values.scanOrder == "none":
        return Shutter()
    lines = lens.height if values.scanOrder in tables.SCAN_ORDERS[:2] else lens.width
    offset_s, exposure_s = fraction(values, "lineOffset"), fraction(values, "lineExposure")
    if (span_s := exposure_s + (lines - 1) * offset_s) > _LONGEST_EXPOSURE_S:
        raise values.refuse(
            "lineExposure" if exposure_s > _LONGEST_EXPOSURE_S else "lineOffset",
            f"is in seconds, and {lines} lines would take {float(span_s):g} s; the limit is {_LONGEST_EXPOSURE_S} s",
        )
    return Shutter(values.scanOrder, lines, offset_s * NS_PER_S, round(exposure_s * NS_PER_S))


def _shading(values: dict[str, Any], background: Colour, gain: float) -> Shading:
    constant = {0: (0, 0, 0), 1: values["minimal:constantColor"]}.get(values["minimal:mode"])
    red, green, blue = (part * values["sceneDb:ambientLightIntensity"] for part in values["sceneDb:ambientLightColor"])
    return Shading(constant, values["minimal:castShadows"], (red, green, blue), background, gain)
