"""The parameters in a rig's file that say how the node runs. The other commands check them too."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sensor_sim.errors import suggestion
from sensor_sim.rig.settings import Options
from sensor_sim.rig.values import flag, number, one_of, parsed, setting, setting_names, text, whole
from sensor_sim.rig.weather import WEATHER_PARAMETERS

LARGEST = 1e9  # of seconds, or of a factor
LOOPBACK = "127.0.0.1"
ROS_PARAMETERS = ("use_sim_time", "start_type_description_service")  # every node has these


def queue_depth(value: Any) -> int:
    if whole(value) >= 2**31:
        raise ValueError(f"it must be at most {2**31 - 1}")
    return whole(value)


QOS_POLICIES: dict[str, Callable[[Any], str | int]] = {
    "reliability": one_of("reliable", "best_effort", "best_available", "system_default"),
    "durability": one_of("volatile", "transient_local", "best_available", "system_default"),
    "history": one_of("keep_last", "keep_all", "system_default"),
    "depth": queue_depth,
}


def not_negative(value: Any) -> float:
    if not 0 <= number(value) <= LARGEST:
        raise ValueError(f"it must be 0 or more, up to {LARGEST:g}")
    return number(value)


def new_path(value: Any) -> str:
    """Beside `rviz:=true`, people type `record:=true` and `record:=false`."""
    word = str(value).strip().lower()
    if word == "true":
        raise ValueError("it must be the path to write to, such as my_run")
    return "" if word == "false" else text(value)


class Address(NamedTuple):
    host: str = LOOPBACK
    port: int = 0  # for the usual one, or a free one if that is taken


def address(value: Any) -> Address:
    """A port, a host, or both. The view takes the next port too."""
    match = re.fullmatch(r"(?:http://)?(?:(\d+)|([\w.-]*)(?::(\d+))?)/?", text(value), re.ASCII)
    port = match and (match[1] or match[3])
    if not match or (port and not 0 < int(port) < 65535):
        raise ValueError("it must be PORT, HOST or HOST:PORT, with a port from 1 to 65534")
    return Address(match[2] or LOOPBACK, int(port or 0))


def address_text(value: Any) -> str:
    address(value)
    return text(value)


@dataclass(frozen=True)
class NodeSettings:
    stage: str = setting("", text, "The world: USD, SDF, URDF, MJCF, a mesh or a map")
    clock: str = setting("external", one_of("external", "internal", "step", "wall"), "Where time comes from")
    real_time_factor: float = setting(1.0, not_negative, "Speed of the internal clock; 0 is flat out")
    max_lag: float = setting(2.0, not_negative, "Seconds behind the clock past which scans are skipped; 0 is never")
    pose_timeout: float = setting(0.5, not_negative, "Seconds that a scan waits for its poses")
    marker_triangles: int = setting(100_000, whole, "The most triangles in the scene's markers; 0 turns them off")
    record: str = setting("", new_path, "A new folder in which to record a rosbag2")
    rviz_view: str = setting("", new_path, "A new file in which to write an rviz2 view of the node's topics")
    view: bool = setting(False, flag, "Serve a view of the scene and the scans to a browser")
    view_address: str = setting("", address_text, "Where to serve it: PORT, HOST or HOST:PORT; on loopback by default")

    @property
    def owns_clock(self) -> bool:
        return self.clock in ("internal", "step")

    @property
    def keeps_pace(self) -> bool:
        """Whether time is to go on whatever the node does, so that it must not stop to compile."""
        return self.real_time_factor > 0 if self.clock == "internal" else self.clock != "step"


def unknown_parameters(names: Iterable[str]) -> dict[str, str]:
    """A message for each undotted name that is no parameter. Dotted names are checked when the rig is read."""
    known = [*setting_names(Options), *setting_names(NodeSettings), *ROS_PARAMETERS]
    unknown = (name for name in names if "." not in name and name not in known)
    return {name: f"there is no parameter {name}{suggestion(name, [*known, *WEATHER_PARAMETERS])}" for name in unknown}


def qos_overrides(parameters: Mapping[str, Any]) -> dict[str, str | int]:
    """ROS's `qos_overrides.*` among the parameters, each with its checked value."""
    return {
        name: parsed(name, value, QOS_POLICIES.get(name.rpartition(".")[2], text))
        for name, value in parameters.items()
        if name.startswith("qos_overrides.")
    }
