"""What the tracer reads of a stage. World space is in metres with Z up; matrices act on column vectors.

Every value here is immutable and compared by identity: the tracer rebuilds only what it has not seen before.
"""

from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import DeviceArray, Event, Stream

Singles = NDArray[np.float32]

NO_WORLD = -1
CUT_AT_START, CUT_AT_END = -1.0, 2.0  # a cut of 0 is none


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles in the prim's own space, counter-clockwise from the front. Points are finite, indices in range."""

    points: NDArray[np.float32]  # [points, 3]; a deforming mesh gives a typical pose
    triangles: NDArray[np.int32]  # [triangles, 3], at least one
    normals: NDArray[np.float32] | None = None  # [triangles, 3 corners, 3]; None shades flat
    subsets: NDArray[np.int32] | None = None  # [triangles], added to the instance's `surface`
    deforms: bool = False  # then only movers place it, each with its points in `Motion.points`
    uvs: NDArray[np.float32] | None = None  # [triangles, 3 corners, 2]: texture coordinates, or NaN
    colours: NDArray[np.int32] | None = None  # [triangles, 3 corners], or [triangles, 1]: `colour.packed` words


@dataclass(frozen=True, eq=False)
class Revolved:
    """An exact surface of revolution about Z, made of patches.

    A patch (k, a, b, c, z_low, z_high, radius) holds the points with k (x² + y²) + a z² + b z + c = 0, z within its
    limits and x² + y² <= radius². The left side grows outwards. A unit sphere is (1, 1, 0, -1, -1, 1, 1), and a
    unit disc that faces up at height h is (0, 0, 1, -h, h, h, 1).
    """

    patches: NDArray[np.float32]  # [patches, 7]


Shape = Mesh | Revolved


@dataclass(frozen=True, eq=False)
class Instances:
    """Placements of shapes; every array has one row for each."""

    shapes: tuple[Shape, ...]
    shape: NDArray[np.int32]  # index into `shapes`
    transform: NDArray[np.float64]  # [n, 3, 4], finite: shape to world or, for a mover, shape to its track
    surface: NDArray[np.int32]  # row of `Scene.surfaces`
    prim: NDArray[np.int32]  # index into the masks of `Scene.prims_under`
    instance_id: NDArray[np.uint32]  # ground truth
    class_id: NDArray[np.uint32]


@runtime_checkable
class DevicePoses(Protocol):
    """Poses in the world that live on the tracer's device, so that sampling them makes the host wait for nothing."""

    count: int

    def intervals(self, start_ns: int, end_ns: int, most: int) -> int:
        """How many even intervals a window needs."""

    def write(self, stream: Stream, start_ns: int, end_ns: int, poses: DeviceArray, cuts: DeviceArray) -> None:
        """Queue the filling of the first `count` tracks of poses and cuts, which are as `Motion` has them."""

    def runs(self, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        """[count, times], as `Scene.runs` has them."""

    def __call__(self, times_ns: NDArray[np.int64]) -> NDArray[np.float64]:
        """The poses [count, times, 3, 4] on the host, which does wait for the device."""


@dataclass(frozen=True, eq=False)
class BodyRows:
    """Which movers are bodies that an application poses. The arrays have one row for each mover."""

    number: NDArray[np.uint32]  # of the body that it is part of, from 1; 0 for none
    world: NDArray[np.int32]  # or NO_WORLD
    first: int  # from this mover on, tracks are the members of `sources` in turn, and not rows of `Motion.poses`
    sources: tuple[DevicePoses, ...]


@dataclass(frozen=True, eq=False)
class Movers:
    """The instances that may change with time. It stays the same object for as long as its rows hold."""

    instances: Instances
    track: NDArray[np.int32]  # row of `Motion.poses`
    first_point: NDArray[np.int32]  # where a deforming mesh starts in `Motion.points`
    bodies: BodyRows | None = None


@dataclass(frozen=True, eq=False)
class Motion:
    """The movers over one time window, sampled at evenly spaced knots that include both its ends.

    The tracer interpolates linearly between knots, so the scene picks as many as the motion needs, and at least two.
    `poses`, `points` and `cuts` are NumPy arrays, or arrays on the tracer's device.

    An interval that holds a jump is not interpolated. Its first knot has a cut: the fraction of the interval from which
    the second knot takes over from the first. A mesh's cuts are in the padding of its first point.
    """

    movers: Movers
    poses: DeviceArray  # float64 [tracks, knots, 3, 4]: track to world, or NaN where the track is not there
    points: DeviceArray | None = None  # float32 [point knots, points, 4]: x, y, z in the shape's space, and padding
    alive: NDArray[np.float32] | None = None  # [movers, 2]: seen in [from, until), as fractions of the window
    ready: Event = field(default_factory=Event)  # the end of the work that writes the device arrays
    cuts: DeviceArray | None = None  # float32 [tracks, knots]
    points_have_cuts: bool = False
    window_ns: tuple[int, int] = (0, 0)  # over which the bodies' sources are sampled
