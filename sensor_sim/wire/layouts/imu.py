"""sensor_msgs/Imu: as REP 145 has it, and as Ouster's and Livox's drivers send it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from sensor_sim.engine.products import Product
from sensor_sim.imu.profile import STANDARD_GRAVITY_MPS2, ImuProfile
from sensor_sim.imu.scan import ImuScan
from sensor_sim.sensors.model import Modality
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.wire.encoder import Encoder, Messages, TopicBinding
from sensor_sim.wire.messages import STAMPED, build, header, serialize

IMU = "sensor_msgs/msg/Imu"
_BODY = [("xyzw", "<f8", 4), ("", "V72"), ("gyro", "<f8", 3), ("", "V72"), ("accel", "<f8", 3), ("", "V72")]

Covariances = tuple[tuple[float, ...], ...]  # 3 x 3 of the orientation, the gyroscope and the accelerometer


def _diagonal(variance: float) -> tuple[float, ...]:
    return tuple((variance * np.eye(3)).ravel().tolist())


@dataclass(eq=False)
class ImuEncoder(Encoder[ImuScan]):
    layout, serves, message_type, topic_end = "imu", (Modality.IMU,), IMU, "imu"
    unit_mps2: ClassVar[float] = 1

    @classmethod
    def is_default(cls, product: Product) -> bool:
        return cls is ImuEncoder and not (product.accepted and "sensorSim:layout" in product.accepted.values)

    def covariances(self, profile: ImuProfile) -> Covariances:
        """A first element of -1 says that there is no orientation, and zeros that a covariance is not known."""
        unknown = (0.0 if profile.orientation else -1.0, *[0.0] * 8)
        return unknown, *(_diagonal(deviation**2) for deviation in profile.deviations)

    def messages(self, scan: ImuScan, bindings: Sequence[TopicBinding]) -> Messages:
        """A message for each reading, filled into a template, as a Python object for each would be slow."""
        arrays = scan.arrays
        for binding in bindings:
            rows = _template(self, binding.frame_id, scan.profile).repeat(scan.count())
            rows["sec"], rows["nanosec"] = divmod(scan.stamps_ns, NS_PER_S)
            rows["gyro"], rows["accel"] = arrays["AngularVelocity"], arrays["LinearAcceleration"] / self.unit_mps2
            if "Orientation" in arrays:
                rows["xyzw"] = arrays["Orientation"]
            for data in rows.view(f"V{rows.itemsize}").tolist():
                yield binding.topic, data
        return None


class OusterImuEncoder(ImuEncoder):
    """The driver's covariances are constants."""

    layout = "ouster"

    def covariances(self, profile: ImuProfile) -> Covariances:
        return (0.0 if profile.orientation else -1.0,) * 9, _diagonal(6e-4), _diagonal(0.01)


class LivoxImuEncoder(ImuEncoder):
    """The driver gives g, no covariances, and the frame of the cloud although the chip lies a little way off."""

    layout, unit_mps2, in_host_frame = "livox", STANDARD_GRAVITY_MPS2, True

    def covariances(self, profile: ImuProfile) -> Covariances:
        return (_diagonal(0),) * 3


@lru_cache(256)
def _template(encoder: ImuEncoder, frame_id: str, profile: ImuProfile) -> np.ndarray:
    """One message as a record, with all that no reading changes."""
    zero, level = build("geometry_msgs/msg/Vector3", 0, 0, 0), build("geometry_msgs/msg/Quaternion", 0, 0, 0, 1)
    values = {"orientation": level, "angular_velocity": zero, "linear_acceleration": zero}
    covariances = {
        f"{name}_covariance": np.array(c) for name, c in zip(values, encoder.covariances(profile), strict=True)
    }
    data = serialize(IMU, header=header(0, frame_id), **values, **covariances)
    frame = f"V{len(data) - STAMPED.size - np.dtype(_BODY).itemsize}"
    return np.frombuffer(data, [("", "V4"), ("sec", "<i4"), ("nanosec", "<u4"), ("", frame), *_BODY])


ENCODERS = ImuEncoder, OusterImuEncoder, LivoxImuEncoder
