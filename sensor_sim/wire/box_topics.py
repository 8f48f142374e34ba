"""Ground-truth boxes in the types that other tools draw: markers, and vision_msgs' detections."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from sensor_sim import rigid
from sensor_sim.rigid import Floats
from sensor_sim.scene.materials import Table
from sensor_sim.scene.truth import BOX
from sensor_sim.wire.messages import CDR_START, FOREIGN_TYPES, MARKERS, Topic, header_of, stamped, typestore
from sensor_sim.wire.truth import BOXES

FOREIGN_TYPES |= {
    "vision_msgs/msg/ObjectHypothesis": "string class_id, float64 score",
    "vision_msgs/msg/ObjectHypothesisWithPose": "ObjectHypothesis hypothesis, geometry_msgs/PoseWithCovariance pose",
    "vision_msgs/msg/BoundingBox3D": "geometry_msgs/Pose center, geometry_msgs/Vector3 size",
    "vision_msgs/msg/Detection3D": "std_msgs/Header header, ObjectHypothesisWithPose[] results, BoundingBox3D bbox, "
    "string id",
    "vision_msgs/msg/Detection3DArray": "std_msgs/Header header, Detection3D[] detections",
}
BOX_MARKERS = Topic("ground_truth/markers", MARKERS.type)
DETECTIONS = Topic("ground_truth/detections", "vision_msgs/msg/Detection3DArray")
BOX_TOPICS = (BOX_MARKERS, DETECTIONS)

MOST_BOXES = 1000  # a box takes eight times the bytes here that it does in ObjectBoxes
BACKDROP_M, BACKDROP_M2 = 25, 60  # a length and an area of ground that no lorry has
LINE_WIDTH_M = 0.04
LINE_LIST, ADD, DELETE_ALL = 5, 0, 3
# What follows a marker's points, all empty: its colors, texture, text and mesh. The size of an empty string is 1.
MARKER_END = struct.pack("<I I4x 8x I4x I4x I I I4x I4x I4x I ?", 0, 1, 1, 1, 0, 0, 1, 1, 1, 0, False)
CORNERS = np.array([(x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])
EDGES = np.array([(corner, corner | bit) for bit in (4, 2, 1) for corner in range(8) if not corner & bit])
UNLABELLED = (130, 135, 145)
GOLDEN = (5**0.5 - 1) / 2  # steps of this share of a turn keep any number of hues apart


def class_colours(class_ids: NDArray[np.integer]) -> NDArray[np.uint8]:
    """The colour [n, 3] that a class has wherever it is drawn."""
    ids, each = np.unique(class_ids, return_inverse=True)
    sextants = (ids[:, None] * GOLDEN * 6 + (0, 4, 2)) % 6
    saturation, value = np.where(ids % 2, 0.8, 0.55)[:, None], np.where(ids % 3, 255, 205)[:, None]
    colours = value * (1 - saturation * (2 - abs(sextants - 3)).clip(0, 1))
    colours[ids == 0] = UNLABELLED
    return colours.astype(np.uint8).take(each, axis=0)


def nearest(boxes: Table, position: Floats) -> Table:
    """The `MOST_BOXES` that come nearest to a position, in their order."""
    if len(boxes) <= MOST_BOXES:
        return boxes
    gaps_m = np.linalg.norm(boxes["center"] - position, axis=1) - np.linalg.norm(boxes["size"], axis=1) / 2
    return boxes[np.sort(np.argpartition(gaps_m, MOST_BOXES)[:MOST_BOXES])]


def backdrop_classes(boxes: Table) -> set[int]:
    """The classes that have a very large box, such as roads and buildings. Their boxes only get in the way."""
    x, y, _ = boxes["size"].T
    return set(boxes["class_id"][(np.maximum(x, y) > BACKDROP_M) | (x * y > BACKDROP_M2)].tolist())


def edges_of(boxes: Table) -> Floats:
    """The ends [boxes, 12, 2, 3] of the boxes' edges."""
    corners = (CORNERS * boxes["size"][:, None]) @ boxes["rotation"].swapaxes(1, 2) + boxes["center"][:, None]
    return corners[:, EDGES]


def boxes_of(data: bytes) -> Table:
    """A serialized ObjectBoxes as `BOX` rows."""
    message = typestore().deserialize_cdr(data, BOXES.type)
    boxes = np.zeros(len(message.instance_ids), BOX)
    boxes["instance_id"], boxes["class_id"] = message.instance_ids, message.class_ids
    boxes["center"], boxes["size"] = message.centers_m.reshape(-1, 3), message.sizes_m.reshape(-1, 3)
    boxes["rotation"] = rigid.rotations(message.orientations.reshape(-1, 4))
    return boxes


class _Cdr(bytearray):
    """The body of a message. It is written by hand, since an object for each of its numbers would outlast a scan."""

    def put(self, alignment: int, data: bytes | bytearray) -> None:
        self += bytes(-len(self) % alignment)
        self += data

    def text(self, text: str) -> None:
        encoded = text.encode() + b"\0"
        self.put(4, struct.pack("<I", len(encoded)) + encoded)

    def header(self, time_ns: int, frame_id: str) -> None:
        self.put(4, stamped(time_ns)[len(CDR_START) :])
        self.text(frame_id)


def detections(boxes: Table, classes: Sequence[str], time_ns: int, frame_id: str) -> bytes:
    """A Detection3DArray. Each box has its instance's id, and one hypothesis: its class's name, with a score of 1."""
    poses = np.column_stack([boxes["center"], rigid.quaternions(boxes["rotation"])])
    count = len(boxes)
    numbers = np.column_stack([np.ones(count), poses, np.zeros((count, 36)), poses, boxes["size"]])
    numbers = np.ascontiguousarray(numbers, "<f8")
    head, body = _Cdr(), _Cdr()
    head.header(time_ns, frame_id)
    body.put(4, bytes(head))
    body.put(4, struct.pack("<I", count))
    head.put(4, struct.pack("<I", 1))
    starts = {class_id: _Cdr(head) for class_id in set(boxes["class_id"].tolist())}
    for class_id, start in starts.items():
        start.text(classes[class_id])
    rows = numbers.view(f"V{numbers.shape[1] * numbers.itemsize}").ravel().tolist()
    for (instance_id, class_id), row in zip(boxes[["instance_id", "class_id"]].tolist(), rows, strict=True):
        body.put(4, starts[class_id])
        body.put(8, row)
        body.text(str(instance_id))
    return CDR_START + body


def markers(boxes: Table, classes: Sequence[str], time_ns: int, frame_id: str) -> bytes:
    """A marker that clears the last ones, and then the edges of each class's boxes, in a namespace of its name."""
    ids, edges, body = np.unique(boxes["class_id"]), edges_of(boxes).astype("<f8"), _Cdr()
    lists = [
        (classes[number], ADD, colour / 255, edges[boxes["class_id"] == number].reshape(-1, 3))
        for number, colour in zip(ids, class_colours(ids), strict=True)
    ]
    body.put(4, struct.pack("<I", 1 + len(lists)))
    for name, action, colour, points in [("", DELETE_ALL, np.zeros(3), edges[:0]), *lists]:
        body.header(time_ns, frame_id)
        body.text(name)
        body.put(4, struct.pack("<3i", 0, LINE_LIST, action))
        body.put(8, struct.pack("<10d4f", 0, 0, 0, 0, 0, 0, 1, LINE_WIDTH_M, 0, 0, *colour, 1))  # pose, scale, color
        body.put(4, struct.pack("<iI?3xI", 0, 0, False, len(points)))  # lifetime, frame_locked
        body.put(8 if len(points) else 1, points.tobytes())
        body.put(4, MARKER_END)
    return CDR_START + body


def box_messages(
    data: bytes, classes: Sequence[str], position: Floats, topics: Sequence[Topic]
) -> Iterator[tuple[Topic, bytes]]:
    """A serialized ObjectBoxes on some of `BOX_TOPICS`. They hold the boxes that are nearest to a position."""
    boxes, header = nearest(boxes_of(data), position), header_of(data)
    for topic in topics:
        yield topic, (markers if topic == BOX_MARKERS else detections)(boxes, classes, header.stamp_ns, header.frame_id)
