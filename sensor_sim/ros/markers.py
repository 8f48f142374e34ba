"""The still part of the scene as one latched marker for rviz2."""

import struct
from collections.abc import Callable

import numpy as np
from geometry_msgs.msg import Point
from numpy.typing import NDArray
from rclpy.serialization import serialize_message
from visualization_msgs.msg import Marker, MarkerArray

from sensor_sim.scene.arrays import Instances, Mesh
from sensor_sim.scene.content.implicits import tessellate
from sensor_sim.wire.messages import CDR_START, MARKERS, Message

# A MarkerArray up to its first marker's points, whose sizes depend on its two strings. CDR aligns as C does.
# The fields: count, stamp, frame_id, ns, id, type and action, pose and scale, color, lifetime, frame_locked, count.
BEFORE_POINTS = "@I iI I{}s I{}s 3i 10d 4f iI ? I"
COUNT = struct.Struct("=I")
BISECTIONS = 24
CHUNK_TRIANGLES = 1 << 16
GiveWay = Callable[[], object]  # called between small pieces of work; it blocks while the node has better to do


def _areas(mesh: Mesh, give_way: GiveWay) -> NDArray[np.float64]:
    areas = []
    for first in range(0, len(mesh.triangles), CHUNK_TRIANGLES):
        give_way()
        a, b, c = mesh.points[mesh.triangles[first : first + CHUNK_TRIANGLES].T].astype(np.float64)
        areas.append(np.linalg.norm(np.cross(b - a, c - a), axis=1))
    return np.concatenate(areas)


def largest_triangles(instances: Instances, budget: int, give_way: GiveWay = lambda: None) -> NDArray[np.float64]:
    """World-space corners [triangles, 3, 3] of the largest triangles, at most `budget` of them.

    Instances are never expanded beyond the budget, so a forest costs no more than its trees' list.
    """
    scales = np.abs(np.linalg.det(instances.transform[:, :, :3])) ** (2 / 3)  # of area
    order = np.argsort(instances.shape, kind="stable")
    numbers, firsts = np.unique(instances.shape[order], return_index=True)
    meshes, rankings, areas = [], [], []
    for number in numbers:
        shape = instances.shapes[number]
        mesh = shape if isinstance(shape, Mesh) else tessellate(shape)
        area = _areas(mesh, give_way)
        ranking = np.argsort(-area)[: min(budget, np.count_nonzero(area))]
        meshes.append(mesh)
        rankings.append(ranking)
        areas.append(area[ranking])
    groups = np.split(order, firsts[1:]) if len(order) else []

    def counts(log_area: float) -> NDArray[np.int64]:
        """How many of each instance's triangles are larger than an area."""
        result = np.zeros(len(order), np.int64)
        for rows, area in zip(groups, areas, strict=True):
            give_way()
            result[rows] = np.searchsorted(-area, -np.exp(log_area) / np.maximum(scales[rows], 1e-100))
        return result

    low, high = -40.0, 40.0
    for _ in range(BISECTIONS if counts(low).sum() > budget else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if counts(middle).sum() > budget else (low, middle)
    kept = counts(high)
    ties = counts(low) - kept  # equal triangles, of which as many fit as there is room for
    kept += np.clip(budget - kept.sum() - (ties.cumsum() - ties), 0, ties)

    corners = [np.empty((0, 3, 3))]
    for rows, mesh, ranking in zip(groups, meshes, rankings, strict=True):
        give_way()
        ranks = np.arange(kept[rows].sum()) - np.repeat(kept[rows].cumsum() - kept[rows], kept[rows])
        transforms = instances.transform[np.repeat(rows, kept[rows])]
        local = mesh.points[mesh.triangles[ranking[ranks]]]
        corners.append(local @ transforms[:, :, :3].swapaxes(1, 2) + transforms[:, None, :, 3])
    return np.concatenate(corners)


def scene_markers(instances: Instances, budget: int, frame_id: str, give_way: GiveWay) -> Message:
    corners = largest_triangles(instances, budget, give_way).reshape(-1, 3)
    if not len(corners):  # rviz2 takes a marker with no points for an error
        return Message(MARKERS, 0, serialize_message(MarkerArray()))
    marker = Marker(ns="scene", type=Marker.TRIANGLE_LIST, frame_locked=True)
    marker.header.frame_id = frame_id
    marker.scale.x = marker.scale.y = marker.scale.z = marker.pose.orientation.w = 1.0
    marker.color.r, marker.color.g, marker.color.b, marker.color.a = 0.45, 0.47, 0.5, 0.5
    marker.points = [Point()]  # an object for each corner would hold the interpreter for a second
    data = serialize_message(MarkerArray(markers=[marker]))
    count_end = len(CDR_START) + struct.calcsize(BEFORE_POINTS.format(len(frame_id.encode()) + 1, len(marker.ns) + 1))
    head, tail = data[: count_end - COUNT.size], data[count_end + corners[0].nbytes :]
    return Message(MARKERS, 0, b"".join([head, COUNT.pack(len(corners)), corners.tobytes(), tail]))
