"""Gazebo's services and topics, through its `gz` command. That comes with every Gazebo, and Python bindings do not."""

import codecs
import json
import logging
import re
import shutil
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from sensor_sim.errors import SensorSimError, listed
from sensor_sim.sensors.schedule import NS_PER_S

logger = logging.getLogger(__name__)

SEARCH_S = 30.0  # for a Gazebo that starts with us
ASK_S = 2.0  # of each try in that search
ANSWER_S = 20.0
QUEUED_MESSAGES = 3600  # a minute of them
NO_GZ = (
    "Gazebo's `gz` command is not on the PATH. Install Gazebo Harmonic or newer, as with "
    "`sudo apt install ros-jazzy-ros-gz`, and source ROS's setup file again"
)
NO_SERVER = "no Gazebo is running. Start one, as with `gz sim -r world.sdf`, with the same GZ_PARTITION as this node"
QUOTED = rb'"([^"\\]*(?:\\.[^"\\]*)*)"'  # a string in protobuf's text format

Pose = tuple[float, ...]  # x, y, z and a quaternion
Entry = dict[str, Any]  # an entity's name and pose in protobuf's JSON, which leaves out what is zero
Lines = deque[tuple[float, bytes]]  # messages, each with the time that it came


class Poses(NamedTuple):
    """One message of `pose/info`: every model, link, visual and light, each in its parent."""

    stamp_ns: int
    entries: dict[int, Entry]  # by entity

    @classmethod
    def parse(cls, line: bytes) -> "Poses":
        message = json.loads(line.decode(errors="replace"))
        stamp = message.get("header", {}).get("stamp", {})
        stamp_ns = int(stamp.get("sec", 0)) * NS_PER_S + stamp.get("nsec", 0)
        return cls(stamp_ns, {entry["id"]: entry for entry in message.get("pose", ())})

    def pose(self, entity: int) -> Pose:
        position, turn = (self.entries[entity].get(key, {}) for key in ("position", "orientation"))
        return *(float(position.get(axis, 0)) for axis in "xyz"), *(float(turn.get(axis, 0)) for axis in "xyzw")


def pose_entry(name: str, position: list[float], quaternion: list[float]) -> Entry:
    parts = dict(zip("xyz", position, strict=True)), dict(zip("xyzw", quaternion, strict=True))
    return {"name": name, "position": parts[0], "orientation": parts[1]}


def unquoted(text: bytes) -> bytes:
    return codecs.decode(text, "unicode_escape").encode("latin-1")


def strings(reply: bytes) -> list[str]:
    """The strings in a StringMsg or a StringMsg_V."""
    return [unquoted(each).decode(errors="replace") for each in re.findall(rb"(?m)^data:\s*" + QUOTED, reply)]


def call(service: str, reply: str, request: str = "Empty", text: str = "", timeout_s: float = ANSWER_S) -> bytes:
    """A service's reply in protobuf's text format. It is empty if none comes."""
    types = "--reqtype", f"gz.msgs.{request}", "--reptype", f"gz.msgs.{reply}"
    command = _gz(), "service", "-s", service, *types, "--timeout", str(round(timeout_s * 1e3)), "--req", text
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True, check=False)
    if done.returncode:
        said = (done.stderr + done.stdout).decode(errors="replace").strip()
        raise SensorSimError(f"`{command[0]} service` failed, and must be Gazebo Harmonic's or newer: {said:.300}")
    return done.stdout


def find_world(name: str) -> str:
    """The running world of this name or, with no name, the only one."""
    deadline_s = time.monotonic() + SEARCH_S
    if not (worlds := _worlds()):
        logger.warning("waiting up to %g s for Gazebo", SEARCH_S)
    while not worlds and time.monotonic() < deadline_s:
        worlds = _worlds()
    if not worlds:
        raise SensorSimError(NO_SERVER)
    if name in worlds or (not name and len(worlds) == 1):
        return name or worlds[0]
    problem = f"Gazebo has no world '{name}'" if name else "Gazebo has several worlds"
    raise SensorSimError(f"{problem}; set `gazebo_world` to one of: {listed(worlds)}")


def _worlds() -> list[str]:
    return strings(call("/gazebo/worlds", "StringMsg_V", timeout_s=ASK_S))


def _gz() -> str:
    if not (path := shutil.which("gz")):
        raise SensorSimError(NO_GZ)
    return path


class Subscription:
    """A topic's messages as lines of JSON. A thread queues them, each with the time that it came, and calls `wake`."""

    def __init__(self, topic: str, wake: Callable[[], object] = object) -> None:
        self.queue: Lines = deque(maxlen=QUEUED_MESSAGES)
        self.started = threading.Event()  # by the first message
        self._is_closed = False
        command = _gz(), "topic", "-e", "--json-output", "-t", topic
        # In a session of its own, it does not get the terminal's Ctrl-C before we do.
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, bufsize=1 << 16, start_new_session=True
        )
        self._reader = threading.Thread(target=self._read, args=[wake], name="gz topic", daemon=True)
        self._reader.start()

    @property
    def has_failed(self) -> bool:
        return not self._is_closed and not self._reader.is_alive()

    def close(self) -> None:
        self._is_closed = True
        self._process.kill()
        self._process.wait()
        self._reader.join()

    def _read(self, wake: Callable[[], object]) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(b"{") and line.endswith(b"\n"):
                    self.queue.append((time.monotonic(), line))
                    self.started.set()
                    wake()
