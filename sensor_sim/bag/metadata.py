"""What makes an MCAP file a rosbag2: the QoS of its channels, and the metadata.yaml beside it."""

import os
from functools import cache
from pathlib import Path
from textwrap import indent

import yaml
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from sensor_sim.bag.storage import Index
from sensor_sim.files import replacing
from sensor_sim.wire.messages import Qos

METADATA_FILE = "metadata.yaml"
METADATA_KEY = "rosbag2_bagfile_information"
QOS_KEY = "offered_qos_profiles"
BAG_VERSION = 8  # the last that gives QoS as numbers, which every distribution reads


@cache
def offered_qos(qos: Qos) -> str:
    """The profile in rmw's numbers, or nothing for ROS's default."""
    profile = {
        "history": 1,  # keep last
        "depth": qos.depth,
        "reliability": 1 if qos.reliable else 2,
        "durability": 1 if qos.transient_local else 2,
        "liveliness": 1,  # automatic
        "avoid_ros_namespace_conventions": False,
        **{name: {"sec": 0, "nsec": 0} for name in ("deadline", "lifespan", "liveliness_lease_duration")},
    }
    return "" if qos == Qos() else str(yaml.safe_dump([profile])).strip()


def describe(index: Index, file: Path) -> str:
    """The bag's metadata as YAML."""
    types = {key: (schema.name, _type_hash(schema.name, schema.data)) for key, schema in index.schemas.items()}
    topics = [
        {
            "message_count": index.counts[key],
            "topic_metadata": {
                "name": channel.topic,
                "type": types[channel.schema_id][0],
                "type_description_hash": types[channel.schema_id][1],
                "serialization_format": channel.message_encoding,
                QOS_KEY: channel.metadata.get(QOS_KEY, ""),
            },
        }
        for key, channel in index.channels.items()
    ]

    def extent() -> dict[str, object]:  # new objects each time, which YAML would otherwise write as references
        start, duration = {"nanoseconds_since_epoch": index.first_ns}, {"nanoseconds": index.duration_ns}
        return {"starting_time": start, "duration": duration, "message_count": index.counts.total()}

    name = os.fsencode(file.name).decode(errors="replace")  # whatever the locale
    metadata = {
        "version": BAG_VERSION,
        "storage_identifier": "mcap",
        "ros_distro": "jazzy",
        "relative_file_paths": [name],
        "files": [{"path": name, **extent()}],
        "topics_with_message_count": topics,
        "compression_format": "",
        "compression_mode": "",
        "custom_data": None,
        **extent(),
    }
    return str(yaml.safe_dump(metadata))


def write_metadata(folder: Path, metadata: str) -> None:
    with replacing(folder / METADATA_FILE) as draft:
        draft.write_text(f"{METADATA_KEY}:\n{indent(metadata, '  ')}", encoding="utf-8")


@cache
def _type_hash(name: str, definition: bytes) -> str:
    """The hash of the type as the file defines it, which may not be as this version does."""
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg(definition.decode(), name))
    return str(store.hash_rihs01(name))
