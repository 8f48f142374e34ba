"""An rviz2 view of the node's topics: lidars by intensity, radars by radial velocity, the scene and its boxes."""

from pathlib import Path
from typing import Any

import yaml
from rclpy.qos import ReliabilityPolicy

from sensor_sim.rig import Rig
from sensor_sim.ros.topics import Publishers
from sensor_sim.sensors.model import Modality
from sensor_sim.wire import TopicBinding, Wire
from sensor_sim.wire.box_topics import BOX_MARKERS
from sensor_sim.wire.messages import MARKERS

DISPLAYABLE = ("PointCloud2", "LaserScan", "Image", "Range")
ID_IMAGES = ("_instances", "_classes")  # layouts whose 32-bit integers rviz2 does not draw
VELOCITY_FIELDS = {"native": "RadialVelocityMs", "ars548": "range_rate", "ti_mmwave": "velocity"}  # by layout
FASTEST_MPS = 15  # the ends of the radar's colour scale


def _display(kind: str, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {"Class": f"rviz_default_plugins/{kind}", "Name": name, "Enabled": True, **settings}


def _sensor_display(output: TopicBinding, publisher: Any) -> dict[str, Any]:
    is_reliable = publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE
    topic = {"Value": publisher.topic_name, "Reliability Policy": "Reliable" if is_reliable else "Best Effort"}
    if (kind := output.topic.type.rpartition("/")[2]) == "Image":
        return _display(kind, publisher.topic_name, {"Topic": topic, "Normalize Range": True})
    if kind == "Range":
        return _display(kind, publisher.topic_name, {"Topic": topic})
    lidar = {"Channel Name": "intensity", "Style": "Points", "Size (Pixels)": 2, "Autocompute Intensity Bounds": True}
    radar = {
        "Channel Name": VELOCITY_FIELDS.get(output.layout, "intensity"),
        "Style": "Spheres",
        "Size (m)": 0.5,
        "Autocompute Intensity Bounds": output.layout not in VELOCITY_FIELDS,
        "Min Intensity": -FASTEST_MPS,
        "Max Intensity": FASTEST_MPS,
    }
    shared = {"Topic": topic, "Position Transformer": "XYZ", "Color Transformer": "Intensity", "Use rainbow": True}
    settings = shared | (radar if output.modality == Modality.RADAR else lidar)
    if output.modality == Modality.CAMERA:  # its points have no intensity
        settings["Color Transformer"] = "RGB8" if output.layout == "color_points" else "AxisColor"
    return _display(kind, publisher.topic_name, settings)


def write_view(path: Path, wire: Wire, rig: Rig, publishers: Publishers) -> None:
    """Write a new .rviz file, whose camera follows the first sensor."""
    shown = [output for output in wire.outputs if output.topic.type.endswith(DISPLAYABLE) and not output.is_tile]
    shown = [output for output in shown if not output.layout.endswith(ID_IMAGES)]
    displays = [_sensor_display(output, publishers.get(output.topic)) for output in shown]
    if markers := publishers.get(MARKERS):
        topic = {"Value": markers.topic_name, "Depth": 1, "Durability Policy": "Transient Local"}
        displays.append(_display("MarkerArray", "Scene", {"Topic": topic}))
    if boxes := publishers.get(BOX_MARKERS):
        displays.append(_display("MarkerArray", "Boxes", {"Topic": {"Value": boxes.topic_name, "Depth": 1}}))
    fixed = target = rig.options.world_frame
    if shown:
        target = shown[0].frame_id
        for prim, follow in () if rig.options.publish_true_pose else rig.followed.items():
            if follow.topic and follow.frame and f"{shown[0].sensor_path}/".startswith(f"{prim}/"):
                fixed = follow.frame  # a pose from a topic does not link it to the world in tf
    camera = {"Class": "rviz_default_plugins/Orbit", "Target Frame": target, "Distance": 40, "Pitch": 0.5, "Yaw": 3.4}
    manager = {
        "Global Options": {"Fixed Frame": fixed, "Background Color": "24; 24; 28"},
        "Displays": displays,
        "Tools": [{"Class": f"rviz_default_plugins/{name}"} for name in ("MoveCamera", "Select", "Measure")],
        "Views": {"Current": camera},
    }
    panels = [{"Class": "rviz_common/Displays", "Name": "Displays"}]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x") as file:
        yaml.safe_dump({"Panels": panels, "Visualization Manager": manager}, file, sort_keys=False)
