"""What a layout is made of: an encoder that turns scans into messages, and the topics that it is bound to."""

import struct
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sensor_sim.engine.products import Product
from sensor_sim.outputs import Scan
from sensor_sim.rigid import Floats
from sensor_sim.scene import Scene
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.messages import STAMPED, Cdr, Message, Spliced, Topic, build, header, serialize, stamped
from sensor_sim.wire.packer import Packed, Packer, Records
from sensor_sim.wire.records import PointFormat

POINT_CLOUD = "sensor_msgs/msg/PointCloud2"

_FIELD_TYPES = ("", "int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")  # by PointField code
_PAIR = struct.Struct("<II")
S = TypeVar("S", bound=Scan)
# A scan's messages: a `Message` has a time of its own, and the others that of the step's end.
# It returns the tiles' offsets in the product's own output, if it came by them on the way.
Messages = Generator[tuple[Topic, Cdr] | Message, None, NDArray[np.uint64] | None]


class TopicBinding(NamedTuple):
    """A topic that carries a sensor's output."""

    topic: Topic
    frame_id: str
    sensor_path: str
    modality: Modality
    layout: str
    tile: int | None  # None for all tiles together
    is_tile: bool = False  # its points are also in another topic of the same layout
    pose: Floats | None = None  # of its frame in the sensor's, if the layout adds that frame
    via: str = ""  # a further frame that it adds between those two, where the sensor's is
    part: int = 0  # which of the layout's topics it is, if a sensor has several


@dataclass(frozen=True)
class LayoutOptions:
    """What a rig says about a sensor's layout. A layout's subclass adds a `setting` for each `<sensor>.<option>`."""

    frame_is_given: bool = False  # the rig names the sensor's frame or leaves tf to others, so none should be added
    frame_prefix: str = ""


@dataclass(eq=False)
class Encoder(Generic[S]):
    """Makes the messages of a product's scans. A layout is a subclass of this, with `message` or `messages`."""

    layout: ClassVar[str]  # its name in a rig
    serves: ClassVar[tuple[Modality, ...]]
    message_type: ClassVar[str]
    topic_end: ClassVar[str]  # follows the sensor's name
    beside: ClassVar[tuple[str, ...]] = ()  # layouts whose topic its own stays next to, when a rig renames that
    options_type: ClassVar[type[LayoutOptions]] = LayoutOptions
    in_host_frame: ClassVar[bool] = False  # a built-in sensor's messages name the frame of its host

    packer: Packer
    product: Product
    bindings: Sequence[TopicBinding]
    options: LayoutOptions = LayoutOptions()
    scene: Scene | None = field(default=None, kw_only=True)  # for what a product does not say, as it is planned

    @classmethod
    def is_default(cls, product: Product) -> bool:
        """Whether a sensor whose rig names no layout gets this one beside its own."""
        return False

    @classmethod
    def joins(cls, product: Product, layouts: Collection[str], ground_truth: bool) -> bool:
        """Whether it comes with the layouts that a sensor has so far, in a rig with or without ground truth."""
        return False

    @classmethod
    def follows_host(cls, product: Product) -> bool:
        """Whether a built-in sensor gets this layout when the rig gives its host the one of the same name."""
        return False

    def expand(self) -> Iterator["Encoder[Any]"]:
        """The encoders that run in its place, which may have other bindings.

        Raises SensorSimError if the layout cannot hold the product's scans.
        """
        yield self

    @property
    def formats(self) -> tuple[PointFormat, ...]:
        """The formats whose kernels it runs."""
        return ()

    @property
    def sources(self) -> tuple[str, ...]:
        """The images that it reads. Those of all the wanted topics are traced together."""
        return ()

    @property
    def lead_in_ns(self) -> int:
        """How long before a scan the scans begin that its messages also depend on."""
        return 0

    def messages(self, scan: S, bindings: Sequence[TopicBinding]) -> Messages:
        """A scan's messages for those of its bindings that are wanted."""
        for binding in bindings:
            yield binding.topic, self.message(scan, binding)
        return None

    def message(self, scan: S, binding: TopicBinding) -> Cdr:
        raise NotImplementedError


class CloudEncoder(Encoder[S]):
    """A layout of points: it packs a product's scans once, and makes the message of each binding from that."""

    message_type, topic_end = POINT_CLOUD, "points"

    @property
    def format(self) -> PointFormat:
        raise NotImplementedError

    @property
    def formats(self) -> tuple[PointFormat, ...]:
        return (self.format,)

    def messages(self, scan: S, bindings: Sequence[TopicBinding]) -> Messages:
        packed = self.pack(scan)
        for each in bindings:
            yield each.topic, self.encode(scan, packed.of_tile(each.tile), each.frame_id)
        return packed.offsets if packed.has_all_returns else None

    def pack(self, scan: S) -> Packed:
        return self.packer.pack(self.format, scan.points(self.format.channels, sensor_frame=True))

    def encode(self, scan: S, records: Records, frame_id: str) -> Cdr:
        return point_cloud(scan.timestamp_ns, frame_id, self.format, records)


def point_cloud(stamp_ns: int, frame_id: str, record: PointFormat, records: Records, grid_width: int = 0) -> Spliced:
    """A PointCloud2. With a `grid_width`, it is organised and may hold NaN."""
    height, width = (len(records) // grid_width, grid_width) if grid_width else (1, len(records))
    frame, fields = _cloud_template(frame_id, record)
    shape, sizes = _PAIR.pack(height, width), _PAIR.pack(width * record.step, records.size)
    is_dense = bytes([not grid_width])
    return Spliced(stamped(stamp_ns) + frame + shape + fields + sizes, records.ravel(), is_dense)


@lru_cache(4096)
def _cloud_template(frame_id: str, record: PointFormat) -> tuple[bytes, bytes]:
    """The bytes that no scan changes: those between the stamp and the height, and between the width and row_step."""
    top, no_data = header(0, frame_id), np.empty(0, np.uint8)
    fields = [
        build("sensor_msgs/msg/PointField", name, offset, _FIELD_TYPES.index(np.dtype(dtype).name), 1)
        for name, dtype, offset, _ in record.columns
    ]
    shape = {"height": 0, "width": 0, "point_step": record.step, "row_step": 0}
    empty = serialize(POINT_CLOUD, header=top, fields=fields, is_bigendian=False, data=no_data, is_dense=True, **shape)
    header_bytes = len(serialize("std_msgs/msg/Header", stamp=top.stamp, frame_id=frame_id))
    height_at = header_bytes + -header_bytes % 4
    return empty[STAMPED.size : height_at], empty[height_at + _PAIR.size : -_PAIR.size - 1]
