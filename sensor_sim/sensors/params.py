"""The params that every point cloud has."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensor_sim.rigid import quaternions
from sensor_sim.sensors.reference import Reference

Params = dict[str, np.ndarray]


def scalars(dtype: type[np.generic], **values: Any) -> Params:
    """Params of shape [1] and one type."""
    return {name: np.array([value], dtype) for name, value in values.items()}


def shared_params(
    *,
    modality: int,
    reference: Reference,
    frame_id: int,
    timestamp_ns: int,
    window_ns: tuple[int, int],
    poses: NDArray[np.float64],
    max_points: int,
) -> Params:
    """The params that ovrtx gives every cloud. `poses` [2, 3, 4] are the sensor's at the two ends of the window."""
    return (
        constant_params(modality, reference, max_points)
        | time_params(frame_id, timestamp_ns, window_ns)
        | pose_params(poses[..., 3].astype(np.float32), quaternions(poses).astype(np.float32))
    )


def constant_params(modality: int, reference: Reference, max_points: int) -> Params:
    return {
        **scalars(np.uint32, modality=modality, coordsType=reference.spherical, maxPoints=max_points),
        **scalars(np.uint16, frameOfReference=reference.frame),
        "modelToAppTransform": np.eye(4, dtype=np.float32),
    }


def time_params(frame_id: int, timestamp_ns: int, window_ns: tuple[int, int]) -> Params:
    start_ns, end_ns = window_ns
    return scalars(
        np.uint64,
        frameId=frame_id,
        timestampNs=timestamp_ns,
        frameStartTimeStampNs=start_ns,
        frameEndTimeStampNs=end_ns,
    )


def pose_params(positions_m: NDArray[np.float32], orientations: NDArray[np.float32]) -> Params:
    """The params for a sensor's positions [2, 3] and quaternions [2, 4] at the two ends of a window."""
    return {
        "frameStartPosM": positions_m[0],
        "frameStartOrientation": orientations[0],
        "frameEndPosM": positions_m[1],
        "frameEndOrientation": orientations[1],
    }
