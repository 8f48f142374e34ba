"""A camera's depth as an organised cloud: a point for each pixel, with NaN where there is no depth."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from sensor_sim.camera.attributes import FISHEYE, ORTHOGRAPHIC
from sensor_sim.camera.lens import OPTICAL_POSE
from sensor_sim.camera.scan import CameraScan
from sensor_sim.compute import DeviceArray, Field, Input, Value, Vec, bits_of, from_bits, select, xyz
from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError
from sensor_sim.wire import records
from sensor_sim.wire.encoder import POINT_CLOUD, Encoder, TopicBinding, point_cloud
from sensor_sim.wire.images import CameraEncoder, asks_for, has_depth, is_pinned
from sensor_sim.wire.messages import Cdr
from sensor_sim.wire.point import PackJob, Point
from sensor_sim.wire.records import Column, PointFormat


class _Deprojection(PackJob):
    rays = Input(np.float32)  # for each pixel of a tile: its point at a depth of 1, and the bits of its place
    first_pixel = Field(np.int32)  # of the tile
    depths_m = Input(np.float32)
    colours = Input(np.uint32)
    has_colours = Field(bool)


class _Pixel(Point):
    @cached_property
    def ray(self) -> tuple[Value, ...]:
        return self.job.rays.quad(self.slot)

    @cached_property
    def place(self) -> Value:
        return self.job.first_pixel + bits_of(self.ray[3])

    @cached_property
    def xyz(self) -> Vec:
        depth_m = self.job.depths_m[self.place]
        return xyz(self.ray) * select(abs(depth_m) < np.inf, depth_m, np.nan)

    @property
    def rgb(self) -> Value:
        """The colour as PCL has it: a float's bits, with blue in the lowest. It is white if the camera has none."""
        rgba = select(self.job.has_colours, self.job.colours[select(self.job.has_colours, self.place, 0)], 0xFFFFFF)
        return from_bits((rgba & 0xFF) << 16 | rgba & 0xFF00 | rgba >> 16 & 0xFF)


def _format(step: int) -> PointFormat:
    colour = (Column("rgb", np.float32, 16, lambda point: point.rgb),) * (step > 16)
    return PointFormat(__name__, step, (), (*records.xyz(), *colour), _Pixel, _Deprojection, variant=str(step))


class PointsEncoder(CameraEncoder):
    layout, message_type, topic_end = "points", POINT_CLOUD, "points"
    formats = (_format(16),)
    is_coloured: ClassVar[bool] = False

    @classmethod
    def is_default(cls, product: Product) -> bool:
        suits = asks_for(product, "LdrColor") == cls.is_coloured and product.profile.lens.model != ORTHOGRAPHIC
        return suits and has_depth(product) and not is_pinned(product)

    @property
    def sources(self) -> tuple[str, ...]:
        """A fisheye may see at right angles to its axis, where a depth does not place a point."""
        depth = "DistanceToCameraSD" if self.profile.lens.model == FISHEYE else self.profile.depth.source
        return (depth, "LdrColor") if self.has_colours else (depth,)

    @property
    def has_colours(self) -> bool:
        return self.is_coloured

    def expand(self) -> Iterator[Encoder[Any]]:
        if self.profile.lens.model == ORTHOGRAPHIC:
            raise SensorSimError(f"the {self.layout} layout cannot hold an orthographic camera's points")
        return super().expand()

    def message(self, scan: CameraScan, binding: TopicBinding) -> Cdr:
        lens, (rows, columns) = scan.profile.lens, scan.profile.window(binding.tile or 0)
        depth, *colour = (scan.image(name) for name in self.sources)
        packed = self.packer.pack_all(
            self.formats[0],
            lens.width * lens.height,
            depth,
            rays=self._rays,
            first_pixel=rows.start * scan.profile.resolution[0] + columns.start,
            depths_m=depth[self.sources[0]],
            colours=(colour[0]["LdrColor"] if colour else self._rays).view(np.uint32),
            has_colours=bool(colour),
        )
        return point_cloud(scan.timestamp_ns, binding.frame_id, self.formats[0], packed, lens.width)

    @cached_property
    def _rays(self) -> DeviceArray:
        lens, is_optical = self.profile.lens, self.bindings[0].pose is not None
        rays = lens.directions if lens.model == FISHEYE else lens.directions / lens.directions[..., 2:]
        table = np.empty((lens.height, lens.width, 4), np.float32)
        table[..., :3] = rays if is_optical else rays @ OPTICAL_POSE[:, :3].T
        table.view(np.int32)[..., 3] = np.add.outer(
            self.profile.resolution[0] * np.arange(lens.height), range(lens.width)
        )
        return self.packer.backend.upload(table)


class ColourPointsEncoder(PointsEncoder):
    """Coloured points as realsense-ros lays them out."""

    layout, formats, is_coloured = "color_points", (_format(20),), True


class GazeboPointsEncoder(PointsEncoder):
    """Points as Gazebo lays them out."""

    layout, formats = "gazebo", (_format(24),)

    @classmethod
    def is_default(cls, product: Product) -> bool:
        return False

    @property
    def has_colours(self) -> bool:
        return asks_for(self.product, "LdrColor")


ENCODERS = PointsEncoder, ColourPointsEncoder, GazeboPointsEncoder
