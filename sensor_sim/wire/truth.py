"""Ground truth as messages: what the ids in a cloud mean, and where the objects are."""

import numpy as np

from sensor_sim import rigid
from sensor_sim.scene import Scene
from sensor_sim.wire.messages import LATCHED, Topic, header, serialize

IDS = Topic("ground_truth/ids", "sensor_sim/msg/IdTable", LATCHED)
BOXES = Topic("ground_truth/boxes", "sensor_sim/msg/ObjectBoxes")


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
