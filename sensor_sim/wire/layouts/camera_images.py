"""A camera's depth (REP 118), colour and labels as Images, and its lens as a CameraInfo."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sensor_sim.camera.attributes import FISHEYE, ORTHOGRAPHIC
from sensor_sim.camera.lens import Lens
from sensor_sim.camera.scan import CameraScan
from sensor_sim.compute import Input, Value, i32, minimum, rint, select
from sensor_sim.engine.products import Product
from sensor_sim.errors import SensorSimError
from sensor_sim.wire.encoder import Encoder, Messages, TopicBinding
from sensor_sim.wire.images import IMAGE, CameraEncoder, asks_for, has_depth, image_message, is_pinned
from sensor_sim.wire.messages import STAMPED, build, header, serialize, stamped
from sensor_sim.wire.point import PackJob, Point
from sensor_sim.wire.records import Column, PointFormat

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
_LABELS = "SemanticSegmentation", "NonStableInstanceSegmentation", "ClassId", "InstanceId"


class _Pixels(PackJob):
    depths_m = Input(np.float32)
    colours = Input(np.uint32)


def _millimetres(point: Point) -> Value:
    millimetres = rint(1000 * point.job.depths_m[point.slot])
    return select((millimetres > 0) & (millimetres < 2**16), millimetres, 0)


def _rgb_word(word: int) -> Column:
    """One of the three words that hold four pixels."""

    def value(point: Point) -> Value:
        last = i32(point.job.colours.size) - 1
        first, second = (point.job.colours[minimum(4 * point.slot + word + each, last)] for each in range(2))
        return (first & 0xFFFFFF) >> 8 * word | second << 24 - 8 * word

    return Column(str(word), np.uint32, 4 * word, value)


class ImageEncoder(CameraEncoder):
    message_type = IMAGE
    encoding: ClassVar[str]
    source: ClassVar[str] = ""  # the image that it holds, unless that is the depth

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source or self.profile.depth.source,)

    def pixels(self, scan: CameraScan) -> NDArray[Any]:
        """The whole image on the host, as [height, width, parts] in the layout's encoding."""
        (name,) = self.sources
        tensors = scan.image(name).on_host()
        return np.asarray(tensors.export(name).data)  # through a buffer, so that each slice keeps it out of the pool

    def messages(self, scan: CameraScan, bindings: Sequence[TopicBinding]) -> Messages:
        whole = self.pixels(scan)
        for each in bindings:
            own = np.ascontiguousarray(whole[scan.profile.window(each.tile or 0)])
            yield each.topic, image_message(scan.timestamp_ns, each.frame_id, self.encoding, own)
        return None


class DepthEncoder(ImageEncoder):
    layout, topic_end, encoding = "depth", "depth/image_raw", "32FC1"

    @classmethod
    def is_default(cls, product: Product) -> bool:
        return has_depth(product) and not is_pinned(product)


class MillimetreEncoder(ImageEncoder):
    layout, topic_end, encoding = "depth_mm", "depth/image_raw", "16UC1"
    formats = (PointFormat(__name__, 2, (), (Column("", np.uint16, 0, _millimetres),), job=_Pixels, variant="mm"),)

    def pixels(self, scan: CameraScan) -> NDArray[Any]:
        (name,), (width, height) = self.sources, scan.profile.resolution
        image = scan.image(name)
        records = self.packer.pack_all(self.formats[0], width * height, image, depths_m=image[name])
        return records.view(np.uint16).reshape(height, width)


class ColourEncoder(ImageEncoder):
    layout, topic_end, encoding, source, stream = "color", "color/image_raw", "rgb8", "LdrColor", "color"
    formats = (PointFormat(__name__, 12, (), tuple(map(_rgb_word, range(3))), job=_Pixels, variant="rgb"),)

    @classmethod
    def is_default(cls, product: Product) -> bool:
        return asks_for(product, cls.source) and not is_pinned(product)

    def pixels(self, scan: CameraScan) -> NDArray[Any]:
        image, (width, height) = scan.image("LdrColor"), scan.profile.resolution
        colours = image["LdrColor"].view(np.uint32)
        records = self.packer.pack_all(self.formats[0], -(-width * height // 4), image, colours=colours)
        return records.reshape(-1)[: 3 * width * height].reshape(height, width, 3)


class InstanceEncoder(ImageEncoder):
    layout, topic_end, encoding, source, stream = "color_instances", "color/instance_id", "32SC1", "InstanceId", "color"

    @classmethod
    def joins(cls, product: Product, layouts: Collection[str], ground_truth: bool) -> bool:
        stream = "color" if ColourEncoder.layout in layouts else "depth"
        is_asked = asks_for(product, *_LABELS) and not is_pinned(product)
        return (ground_truth or is_asked) and stream == cls.stream


class ClassEncoder(InstanceEncoder):
    layout, topic_end, source = "color_classes", "color/class_id", "ClassId"


class DepthInstanceEncoder(InstanceEncoder):
    layout, topic_end, stream = "depth_instances", "depth/instance_id", "depth"


class DepthClassEncoder(ClassEncoder):
    layout, topic_end, stream = "depth_classes", "depth/class_id", "depth"


class InfoEncoder(CameraEncoder):
    """The sensor's own lens. Each stream has it once more, beside its images, where image_transport looks."""

    layout, message_type, topic_end, stream = "camera_info", CAMERA_INFO, "camera_info", ""

    @classmethod
    def is_default(cls, product: Product) -> bool:
        return not cls.beside and product.profile.lens.model != ORTHOGRAPHIC and not is_pinned(product)

    @classmethod
    def joins(cls, product: Product, layouts: Collection[str], ground_truth: bool) -> bool:
        values = product.tiles[0].values
        has_topic = not len(values.get("sensorSim:topics", ())) or cls.layout in values["sensorSim:layout"].split()
        return any(name in layouts for name in cls.beside) and has_topic and product.profile.lens.model != ORTHOGRAPHIC

    def expand(self) -> Iterator[Encoder[Any]]:
        if self.profile.lens.model == ORTHOGRAPHIC:
            raise SensorSimError(f"the {self.layout} layout cannot describe an orthographic camera")
        return super().expand()

    def message(self, scan: CameraScan, binding: TopicBinding) -> bytes:
        return stamped(scan.timestamp_ns) + _camera_info(scan.profile.lens, binding.frame_id)


class DepthInfoEncoder(InfoEncoder):
    layout, topic_end, stream = "depth_info", "depth/camera_info", "depth"
    beside = "depth", "depth_mm", "depth_classes"


class ColourInfoEncoder(InfoEncoder):
    layout, topic_end, beside, stream = "color_info", "color/camera_info", ("color", "color_classes"), "color"


@lru_cache(4096)
def _camera_info(lens: Lens, frame_id: str) -> bytes:
    """What follows the stamp. It has the shortest of OpenCV's models that holds the lens."""
    coefficients = np.array(lens.coefficients or (0,) * 5, float)
    count = next(count for count in (5, 8, 12) if not coefficients[count:].any())
    pinhole_model = "rational_polynomial" if count > 5 else "plumb_bob"
    projection = np.array([[lens.fx, 0, lens.cx, 0], [0, lens.fy, lens.cy, 0], [0, 0, 1, 0]])
    return serialize(
        CAMERA_INFO,
        header=header(0, frame_id),
        height=lens.height,
        width=lens.width,
        distortion_model="equidistant" if lens.model == FISHEYE else pinhole_model,
        d=coefficients[:count],
        k=projection[:, :3].ravel(),
        r=np.eye(3).ravel(),
        p=projection.ravel(),
        binning_x=0,
        binning_y=0,
        roi=build("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False),
    )[STAMPED.size :]


ENCODERS = (
    *(DepthEncoder, MillimetreEncoder, ColourEncoder),
    *(InstanceEncoder, ClassEncoder, DepthInstanceEncoder, DepthClassEncoder),
    *(InfoEncoder, DepthInfoEncoder, ColourInfoEncoder),
)
