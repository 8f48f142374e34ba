"""What the layouts of cameras share: optical frames, and images as messages."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sensor_sim.camera.depth_kernel import DEPTH_IMAGES
from sensor_sim.camera.lens import OPTICAL_POSE
from sensor_sim.camera.profile import CameraProfile
from sensor_sim.camera.scan import CameraScan
from sensor_sim.camera.stereo import MEASURED_DEPTH
from sensor_sim.engine.products import Product
from sensor_sim.sensors.model import Modality
from sensor_sim.wire.encoder import Encoder, TopicBinding
from sensor_sim.wire.messages import STAMPED, Spliced, header, serialize, stamped, with_elements

IMAGE = "sensor_msgs/msg/Image"


class CameraEncoder(Encoder[CameraScan]):
    """A camera's layout. Its messages are in the optical frame of its `stream`, named as by realsense-ros."""

    serves = (Modality.CAMERA,)
    stream: ClassVar[str] = "depth"  # if empty, the colour's for a camera that gives no depth

    @property
    def profile(self) -> CameraProfile:
        profile: CameraProfile = self.product.profile
        return profile

    def expand(self) -> Iterator[Encoder[Any]]:
        yield replace(self, bindings=[self._in_optical_frame(each) for each in self.bindings])

    def _in_optical_frame(self, binding: TopicBinding) -> TopicBinding:
        values = self.product.tiles[binding.tile or 0].values
        if given := values.get("sensorSim:opticalFrameId"):
            if given == values.get("sensorSim:frameId"):
                return binding
            return binding._replace(frame_id=self.options.frame_prefix + given, pose=OPTICAL_POSE)
        is_colour_only = asks_for(self.product, "LdrColor") and not has_depth(self.product)
        stream = self.stream or ("color" if is_colour_only else "depth")
        stem = binding.frame_id.removesuffix("_link").removesuffix("_frame").removesuffix(f"_{stream}")
        level, optical = f"{stem}_{stream}_frame", f"{stem}_{stream}_optical_frame"
        return binding._replace(frame_id=optical, pose=OPTICAL_POSE, via="" if level == binding.frame_id else level)


def image_message(stamp_ns: int, frame_id: str, encoding: str, pixels: NDArray[Any]) -> Spliced:
    """`pixels` are [height, width] or [height, width, parts], with no gaps."""
    empty = _empty_image(frame_id, encoding, *pixels.shape[:2], pixels[0].nbytes)
    return with_elements(stamped(stamp_ns) + empty, pixels.nbytes, pixels.reshape(-1).view(np.uint8))


@lru_cache(4096)
def _empty_image(frame_id: str, encoding: str, height: int, width: int, step: int) -> bytes:
    """What follows the stamp."""
    shape = {"height": height, "width": width, "step": step, "encoding": encoding, "is_bigendian": 0}
    return serialize(IMAGE, header=header(0, frame_id), data=np.empty(0, np.uint8), **shape)[STAMPED.size :]


def asks_for(product: Product, *names: str) -> bool:
    """Whether a product has any of these outputs."""
    return any(var.source_name in names for var in product.render_vars)


def has_depth(product: Product) -> bool:
    return asks_for(product, MEASURED_DEPTH, *DEPTH_IMAGES, "Camera3dPositionSD")


def is_pinned(product: Product) -> bool:
    """Whether a camera names its own layouts, which its outputs then do not add to."""
    return product.tiles[0].values.get("sensorSim:layout", "native") != "native"
