"""Ground truth as messages: what the ids in a cloud mean, and where the objects are."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sensor_sim import rigid
from sensor_sim.engine.products import Product
from sensor_sim.scene import Scene
from sensor_sim.wire.messages import LATCHED, Topic, header, serialize

IDS = Topic("ground_truth/ids", "sensor_sim/msg/IdTable", LATCHED)
BOXES = Topic("ground_truth/boxes", "sensor_sim/msg/ObjectBoxes")


class BoxStamps:
    """Chooses the stamps that get boxes here: each once, however many sensors, nodes or parts of a drive have it."""

    def __init__(self, start_ns: int) -> None:
        self._start_ns = self._end_ns = start_ns
        self._sent: deque[int] = deque(maxlen=4096)  # a slow scan comes after many quick ones with later stamps

    def due(
        self, stamps_ns: set[int], start_ns: int, end_ns: int, senders: Callable[[], Iterable[tuple[Product, bool]]]
    ) -> Iterator[int]:
        """Those of a step's stamps that get boxes here. Each belongs to the first of `senders` with a scan at it."""
        if start_ns < self._end_ns:  # the clock jumped back
            self._start_ns = 0
            self._sent.clear()
        self._end_ns = end_ns
        for stamp_ns in sorted(each for each in stamps_ns if each not in self._sent):
            self._sent.append(stamp_ns)
            if stamp_ns < self._start_ns and any(
                at_ns <= self._start_ns for at_ns, _ in _scans_at(stamp_ns, senders())
            ):
                continue  # the part before this one had it
            if next((ours for _, ours in _scans_at(stamp_ns, senders())), True):
                yield stamp_ns


def _scans_at(stamp_ns: int, senders: Iterable[tuple[Product, bool]]) -> Iterator[tuple[int, bool]]:
    """When each scan with this stamp is delivered, and whether it is ours."""
    for product, ours in senders:
        if (at_ns := product.profile.delivery_ns(stamp_ns)) is not None:
            yield at_ns, ours


def id_table(scene: Scene, frame_id: str) -> bytes:
    objects = scene.objects()
    return serialize(
        IDS.type,
        header=header(0, frame_id),
        instance_ids=np.array([each[0] for each in objects], np.uint32),
        instance_class_ids=np.array([each[1] for each in objects], np.uint32),
        instance_paths=[each[2] for each in objects],
        class_ids=np.arange(len(scene.classes), dtype=np.uint32),
        class_names=list(scene.classes),
    )


def boxes(scene: Scene, time_ns: int, frame_id: str) -> bytes:
    found = scene.boxes(time_ns)
    return serialize(
        BOXES.type,
        header=header(time_ns, frame_id),
        instance_ids=found["instance_id"].astype(np.uint32),
        class_ids=found["class_id"].astype(np.uint32),
        centers_m=found["center"].astype(np.float64).ravel(),
        orientations=rigid.quaternions(found["rotation"].astype(np.float64)).ravel(),
        sizes_m=found["size"].astype(np.float32).ravel(),
    )
