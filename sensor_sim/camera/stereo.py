"""What a depth camera makes of the true depth: its limits, its noise, and the shadows of a stereo pair.

The camera is the pair's left imager. Shadows are found in its own image, so they cost no ray.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sensor_sim.camera.attributes import ORTHOGRAPHIC
from sensor_sim.camera.lens import Lens
from sensor_sim.compute import (
    LANES,
    Array,
    Buffer,
    Field,
    Input,
    Launch,
    Struct,
    Value,
    f32,
    floor,
    formula,
    i32,
    kernel,
    lane,
    lerp,
    maximum,
    minimum,
    normal_pair,
    padded,
    rint,
    select,
    sqrt,
)
from sensor_sim.outputs.memory import Pool, TensorLayout, Tensors
from sensor_sim.sensors.attributes import Attribute, Authored, Table

TRUE_DEPTH, MEASURED_DEPTH = "DistanceToImagePlaneSD", "MeasuredDepth"
_RUN = 16  # a shadow's cause is sought in so many runs of so many pixels
_SLIVER_PX = 0.5  # a pixel that the second imager sees half of is matched

DEPTH_TABLE = Table(
    "Camera's `MeasuredDepth`",
    "sensorSim:",
    (
        Attribute("minDepthM", "float", 0, "A surface nearer than this along the axis is too near", at_least=0),
        Attribute("maxDepthM", "float", 0, "One beyond this along the axis is too far; 0 is no limit", at_least=0),
        Attribute("maxDistanceM", "float", 0, "Likewise, in a straight line", at_least=0),
        Attribute("depthNoiseM", "float", 0, "The standard deviation of a noise that no depth changes", at_least=0),
        Attribute("depthBiasM", "float", 0, "Added to every depth"),
        Attribute("baselineM", "float", 0, "From here to a stereo pair's right imager; 0 is no pair", at_least=0),
        Attribute(
            "maxDisparityPx",
            "uint",
            126,
            "How far the pair searches. A surface with a greater disparity is too near",
            at_least=1,
            at_most=_RUN * _RUN,
        ),
        Attribute("disparityNoisePx", "float", 0.08, "The standard deviation of the pair's matches", at_least=0),
        Attribute("disparityStepPx", "float", 1 / 32, "Disparities are multiples of this; 0 allows any", at_least=0),
        Attribute("noisePatchPx", "uint", 8, "The distance over which their errors are alike", at_least=1, at_most=256),
    ),
)


@dataclass(frozen=True)
class DepthModel:
    """How a camera's measured depth differs from the true one."""

    min_m: float
    max_m: float
    max_distance_m: float
    noise_m: float
    bias_m: float
    disparity_px_m: float  # a disparity times its depth; 0 without a pair
    noise_px: float
    step_px: float
    patch_px: int

    @property
    def source(self) -> str:
        """The image that holds its depths. A camera with no limits or errors need not measure."""
        has_limits = np.isfinite([self.min_m, self.max_m, self.max_distance_m]).any()
        return MEASURED_DEPTH if has_limits or self.noise_m or self.bias_m or self.disparity_px_m else TRUE_DEPTH

    @classmethod
    def read(cls, authored: Authored, lens: Lens) -> "DepthModel":
        values = DEPTH_TABLE.read(authored)
        for name in ("baselineM", "maxDistanceM"):
            if getattr(values, name) and (lens.bends or lens.model == ORTHOGRAPHIC):
                raise values.refuse(name, "needs a pinhole lens with no distortion; set it to 0 for any other")
        disparity_px_m = lens.fx * values.baselineM
        min_m = max(values.minDepthM, disparity_px_m / values.maxDisparityPx)
        for name in ("maxDepthM", "maxDistanceM"):
            if 0 < getattr(values, name) <= min_m:
                raise values.refuse(name, f"must be above the least depth, {min_m:.3g} m")
        return cls(
            min_m or -np.inf,  # a fisheye sees behind itself
            values.maxDepthM or np.inf,
            values.maxDistanceM or np.inf,
            values.depthNoiseM,
            values.depthBiasM,
            disparity_px_m,
            values.disparityNoisePx,
            values.disparityStepPx,
            values.noisePatchPx,
        )


def traced_for(names: Iterable[str]) -> tuple[str, ...]:
    """The images that rays must give for these."""
    return tuple(dict.fromkeys(TRUE_DEPTH if name == MEASURED_DEPTH else name for name in names))


class Measuring(Struct):
    """A line is one row of one tile. It takes `stride` indices, so that no packet lies in two."""

    true_m = Input(np.float32)
    measured_m = Array(np.float32)
    disparities_px = Array(np.float32)  # by index
    reaches_px = Array(np.float32)  # by index: the greatest disparity of a run, each less its distance from the start
    errors = Array(np.float32)  # standard normal, at the corners of patches
    key = Field(np.uint64)

    stride = Field(np.int32)
    columns = Field(np.int32)  # of tiles
    image_width = Field(np.int32)
    tile_size = Field(np.int32, 2)
    centre = Field(np.float32, 2)
    per_pixel = Field(np.float32, 2)
    patches_across = Field(np.int32)
    patches_per_pixel = Field(np.float32)

    min_m = Field(np.float32)
    max_m = Field(np.float32)
    max_distance_m = Field(np.float32)
    noise_m = Field(np.float32)
    bias_m = Field(np.float32)
    disparity_px_m = Field(np.float32)
    noise_px = Field(np.float32)
    step_px = Field(np.float32)


class _Pixel:
    """Device code: where an index lies. The last tile of a row also holds the columns that are left over."""

    def __init__(self, job: Measuring, index: Value) -> None:
        line = lane(index, 0) // job.stride
        self.row, self.tile = line // job.columns, line % job.columns
        self.column, start = index - line * job.stride, self.tile * job.tile_size[0]
        self.exists = self.column < select(self.tile == job.columns - 1, job.image_width - start, job.tile_size[0])
        self.place = self.column + (self.row * job.image_width + start)
        self.true_m = job.true_m[minimum(self.place, i32(job.true_m.size) - 1)]


@formula
def _farthest_reach(job: Measuring, values: Buffer, index: Value, first: int, step: int) -> Value:
    """The greatest of some values to the right in a line, each less its distance."""
    left, reach = job.tile_size[0] - _Pixel(job, index).column, f32(0)
    for distance in range(first, first + _RUN * step, step):
        reach = maximum(reach, select(left > distance, values[index + distance] - distance, 0))
    return reach


@formula
def _true_disparity(job: Measuring, index: Value) -> Value:
    return job.disparity_px_m / maximum(_Pixel(job, index).true_m, 1e-6)


@formula
def _error(job: Measuring, pixel: _Pixel) -> Value:
    """Standard normal, and smooth from pixel to pixel."""
    x = f32(pixel.column + pixel.tile * job.stride) * job.patches_per_pixel
    y = f32(pixel.row) * job.patches_per_pixel
    corner, right, down = i32(x) + i32(y) * job.patches_across, x - floor(x), y - floor(y)
    upper, lower = (lerp(job.errors[at], job.errors[at + 1], right) for at in (corner, corner + job.patches_across))
    return lerp(upper, lower, down) / sqrt((1 - 2 * right * (1 - right)) * (1 - 2 * down * (1 - down)))


@formula
def _matched_m(job: Measuring, index: Value) -> Value:
    pixel, true_px = _Pixel(job, index), job.disparities_px[index]
    is_hidden = _farthest_reach(job, job.reaches_px, index, 1, _RUN) > true_px + _SLIVER_PX
    is_outside = f32(pixel.column) + _SLIVER_PX < true_px
    found_px = true_px + job.noise_px * _error(job, pixel)
    found_px = select(job.step_px > 0, rint(found_px / maximum(job.step_px, 1e-9)) * job.step_px, found_px)
    depth_m = select(found_px > 0, job.disparity_px_m / maximum(found_px, 1e-9), np.inf)
    return select(is_hidden | is_outside, np.nan, depth_m)


@formula
def _noise_m(job: Measuring, index: Value) -> Value:
    return job.noise_m * normal_pair(job.key, index, 1)[0]


@formula
def _true_m(job: Measuring, index: Value) -> Value:
    return _Pixel(job, index).true_m


@formula
def _deliver(job: Measuring, index: Value, depth_m: Value) -> None:
    pixel = _Pixel(job, index)
    x = (f32(pixel.column) - job.centre[0]) * job.per_pixel[0]
    y = (f32(pixel.row % job.tile_size[1]) - job.centre[1]) * job.per_pixel[1]
    is_far = (pixel.true_m == np.inf) | (depth_m > job.max_m) | (depth_m * sqrt(x * x + y * y + 1) > job.max_distance_m)
    is_near = (pixel.true_m < job.min_m) | (depth_m < job.min_m)
    job.measured_m.store(pixel.place, select(is_near, -np.inf, select(is_far, np.inf, depth_m)), pixel.exists)


@kernel(lanes=True, grain=32768)
def draw_errors(job: Measuring, index: Value) -> None:
    job.errors[index] = normal_pair(job.key, index, 0)[0]


@kernel(lanes=True, grain=32768)
def find_disparities(job: Measuring, index: Value) -> None:
    job.disparities_px[index] = _true_disparity(job, index)


@kernel(lanes=True, grain=32768)
def find_reaches(job: Measuring, index: Value) -> None:
    job.reaches_px[index] = _farthest_reach(job, job.disparities_px, index, 0, 1)


@kernel(lanes=True, grain=32768)
def measure_depth(job: Measuring, index: Value) -> None:
    depth_m = _matched_m(job, index) if job.disparity_px_m > 0 else _true_m(job, index)
    if job.noise_m > 0:
        depth_m = depth_m + _noise_m(job, index)
    _deliver(job, index, depth_m + job.bias_m)


class DepthMeter:
    """Measures the images of one profile, which have `columns` tiles across their width and height, `size`."""

    def __init__(self, pool: Pool, model: DepthModel, lens: Lens, size: tuple[int, int], columns: int) -> None:
        (width, height), self._pool = size, pool
        stride = padded(width - (columns - 1) * lens.width)
        count, across = stride * columns * height, stride * columns // model.patch_px + 2
        self._job = Measuring(
            stride=stride,
            columns=columns,
            image_width=width,
            tile_size=(lens.width, lens.height),
            centre=(lens.cx, lens.cy),
            per_pixel=(1 / lens.fx, 1 / lens.fy),
            patches_across=across,
            patches_per_pixel=1 / model.patch_px,
            **{name: value for name, value in vars(model).items() if name != "patch_px"},
        )
        self._launches: list[Launch] = [(measure_depth, count)]
        if model.disparity_px_m:
            corners, spare = padded(across * (height // model.patch_px + 2)), _RUN * _RUN + LANES
            self._job.errors = pool.backend.empty(corners, np.float32)
            self._job.disparities_px = pool.backend.zeros(count + spare, np.float32)
            self._job.reaches_px = pool.backend.zeros(count + spare, np.float32)
            self._launches[:0] = (draw_errors, corners), (find_disparities, count), (find_reaches, count)

    def prepare(self) -> None:
        """Load the kernels."""
        self._pool.stream.run(self._job, [(each, 0) for each, _ in self._launches])

    def measure(self, true: Tensors, layout: TensorLayout, key: int) -> Tensors:
        """Queue the measurement of an image that holds the true depth."""
        measured, job = self._pool.take(layout), self._job
        job.true_m, job.measured_m, job.key = true[TRUE_DEPTH], measured[MEASURED_DEPTH], key
        measured.ready = self._pool.stream.run(job, self._launches)
        return measured
