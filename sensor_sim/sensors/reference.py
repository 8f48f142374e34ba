"""Frames of reference: where a sensor is, and the frame in which its points are given."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pxr import Sdf, Usd, UsdGeom

from sensor_sim.errors import SensorSimError
from sensor_sim.rigid import IDENTITY, from_xyz_rpy
from sensor_sim.scene import Scene
from sensor_sim.scene.usd.stage import stage_axes
from sensor_sim.sensors.attributes import Attribute, Authored, Table, Values

# The columns are the sensor's forward, left and up in the prim's axes.
AXES = {"camera": np.array([[0.0, -1, 0], [0, 0, 1], [-1, 0, 0]]), "iso": np.eye(3)}
MOUNT_OP = "xformOp:transform:mount"  # what a rig places a sensor with

OWN_TABLE = Table(
    "sensor_sim's own",
    "sensorSim:",
    (
        Attribute(
            "axes",
            "token",
            "auto",
            "The prim's axes: `camera` is -Z forward and +Y up, as in ovrtx; `iso` is +X forward and +Z up, as in "
            "Isaac Sim; `auto` takes `iso` only for a prim with Isaac Sim's attribute names",
            tokens=("auto", *AXES),
        ),
        Attribute("channels", "token[]", (), "The channels of a sensor that no RenderProduct names; empty is all"),
        Attribute("layout", "token", "native", "The point layouts that the node publishes unless told others"),
        Attribute("topics", "token[]", (), "A topic for each of those layouts, unless a rig names others"),
        Attribute("frameId", "token", "", "The sensor's tf frame, unless a rig names another"),
        Attribute(
            "keepHousing",
            "bool",
            False,
            "See the small geometry that is fixed to the sensor and encloses its origin, which is otherwise ignored",
        ),
    ),
)

REFERENCE_ATTRIBUTES = (
    Attribute(
        "elementsCoordsType",
        "token",
        "SPHERICAL",
        "x, y, z in metres, or azimuth and elevation in degrees and range in metres",
        tokens=("CARTESIAN", "SPHERICAL"),
        presentation=True,
    ),
    Attribute(
        "outputFrameOfReference",
        "token",
        "SENSOR",
        "The frame of the coordinates",
        tokens=("SENSOR", "WORLD", "CUSTOM"),
        presentation=True,
    ),
    Attribute(
        "customFrameOfReferenceTrafo",
        "float[]",
        (0, 0, 0, 0, 0, 0),
        "x, y, z in metres and roll, pitch, yaw in radians, applied to sensor-frame points under `CUSTOM`",
        length=6,
        presentation=True,
    ),
)


class FrameOfReference(IntEnum):
    SENSOR = 0
    WORLD = 1
    CUSTOM = 2


class PoseError(SensorSimError):
    """A sensor has no usable pose. Its product is silent meanwhile, and the others go on."""


@dataclass(frozen=True)
class Reference:
    """How coordinates are presented."""

    frame: FrameOfReference = FrameOfReference.SENSOR
    spherical: bool = False
    custom: tuple[float, ...] = (0.0,) * 6
    compensated: bool = False

    @classmethod
    def read(cls, values: Values, compensated: bool = False) -> "Reference":
        """Read a reference from the values of a table that holds `REFERENCE_ATTRIBUTES`."""
        frame = FrameOfReference[values.outputFrameOfReference]
        custom = tuple(values.customFrameOfReferenceTrafo.tolist())
        return cls(frame, values.elementsCoordsType == "SPHERICAL", custom, compensated)

    def transforms(self, poses: NDArray[np.float64]) -> NDArray[np.float64]:
        """The transforms [..., 3, 4] from the sensor's frame to the presented one, for sensors at `poses`."""
        if self.frame == FrameOfReference.WORLD:
            return poses
        return self._fixed if poses.ndim == 2 else np.broadcast_to(self._fixed, poses.shape)

    @cached_property
    def _fixed(self) -> NDArray[np.float64]:
        return from_xyz_rpy(self.custom[:3], self.custom[3:]) if self.frame == FrameOfReference.CUSTOM else IDENTITY


class Mount:
    """Gives the poses of some sensors, which lead from their ISO 8855 frames to the world.

    A sensor with no pose raises PoseError if the mount is `strict`, and else has NaN.
    """

    def __init__(self, scene: Scene, paths: Sequence[str], axes: str, strict: bool = True) -> None:
        self._scene, self._paths, self._axes_name, self._strict = scene, tuple(paths), axes, strict
        self._axes = np.eye(4)
        self._axes[:3, :3] = AXES[axes]
        self._revision: int | None = None
        self._fixed: NDArray[np.float64] | None = None

    def fixed(self) -> NDArray[np.float64] | None:
        """[tiles, 1, 3, 4] if no sensor moves, else None. It is the same object until the stage is edited."""
        if self._revision != self._scene.revision:
            self._fixed = None if any(map(self._scene.moves, self._paths)) else self._sample([0])
            self._revision = self._scene.revision
        return self._fixed

    def poses(self, times_ns: Sequence[int] | NDArray[np.int64]) -> NDArray[np.float64]:
        """Each sensor's pose at each time, as [tiles, times, 3, 4]."""
        fixed = self.fixed()
        return self._sample(times_ns) if fixed is None else fixed.repeat(len(times_ns), axis=1)

    def of_tile(self, tile: int) -> "Mount":
        return Mount(self._scene, self._paths[tile : tile + 1], self._axes_name, self._strict)

    def no_pose(self, tile: int) -> str:
        """The message for a sensor whose pose is NaN."""
        return f"{self._paths[tile]} has no pose: its transform is not finite, or is scaled to nothing"

    def _sample(self, times_ns: Sequence[int] | NDArray[np.int64]) -> NDArray[np.float64]:
        try:
            poses = self._scene.poses(self._paths, times_ns)
        except SensorSimError as error:
            raise PoseError(str(error)) from error
        if not np.isfinite(poses).all():
            posed = np.isfinite(poses).all(axis=(1, 2, 3))
            if self._strict:
                raise PoseError(self.no_pose(int(np.argmin(posed))))
            poses[~posed] = np.nan
        return (poses.reshape(-1, 4) @ self._axes).reshape(poses.shape)


def is_authored_on_its_side(stage: Usd.Stage, path: str) -> bool:
    """Whether the stage itself, and no rig, gives a sensor with camera axes a level up axis."""
    if any(stage.GetPrimAtPath(prefix).HasAttribute(MOUNT_OP) for prefix in Sdf.Path(path).GetPrefixes()):
        return False
    code = stage.GetStartTimeCode()
    xformable = UsdGeom.Xformable(stage.GetPrimAtPath(path))
    matrix = xformable.GetLocalTransformation(code) * xformable.ComputeParentToWorldTransform(code)
    up = stage_axes(stage) @ np.array(matrix.GetRow3(1).GetNormalized())
    return bool(abs(up[2]) < 0.1)


def read_axes(authored: Authored, usual: str = "camera") -> str:
    """The key of `AXES` that `sensorSim:axes` names, or `usual` if it is not set."""
    axes: str = OWN_TABLE.read(authored).axes
    return usual if axes == "auto" else axes
