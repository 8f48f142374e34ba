"""A stand-in for Gazebo's `gz` command. It answers in Harmonic's formats, from files that a test writes."""

import json
import os
from itertools import count

from sensor_sim.ros.gazebo.state import component_type

SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
if [ "$1" = topic ]; then exec cat poses; fi
cat "$(basename "$3")" 2>/dev/null || echo "Service call timed out" >&2
"""


def quoted(text):
    """As protobuf's text format has it."""
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b"\"'\\" else f"\\{b:03o}" for b in text.encode()) + '"'


class FakeGazebo:
    """Its world is `site`. Entities are known by their scoped names."""

    def __init__(self, folder):
        self.folder, self.ids, self.components, self.poses, self._ids = folder, {}, {}, {}, count(2)
        folder.mkdir()
        (folder / "gz").write_text(SCRIPT)
        (folder / "gz").chmod(0o755)
        os.mkfifo(folder / "poses")
        self._pipe = os.open(folder / "poses", os.O_RDWR)
        self.answer("worlds", "site")
        self._write_state()

    def close(self):
        os.close(self._pipe)

    def answer(self, service, *strings):
        (self.folder / service).write_text("".join(f"data: {quoted(each)}\n" for each in strings))

    def add(self, name, kind, xyz=(0, 0, 0), **components):
        parent, _, own = name.rpartition("::")
        self.ids[name] = next(self._ids)
        pose = " ".join(map(str, [*xyz, 0, 0, 0]))
        self.components[name] = {kind: "-", "Name": own, "ParentEntity": str(self.ids.get(parent, 1)), "Pose": pose}
        self.components[name] |= components
        if kind != "Actor":
            self.move(name, xyz)
        self._write_state()

    def spawn(self, name, xyz, inside, link="link", **components):
        """A model of one link."""
        text = f"<sdf version='1.11'><model name='as_in_its_file'><link name='{link}'>{inside}</link></model></sdf>"
        self.add(name, "Model", xyz, **{"ModelSdf": text, **components})
        self.add(f"{name}::{link}", "Link")

    def delete(self, model):
        for name in [name for name in self.ids if f"{name}::".startswith(f"{model}::")]:
            del self.ids[name], self.components[name], self.poses[name]
        self._write_state()

    def move(self, name, xyz, xyzw=(0, 0, 0, 1)):
        self.poses[name] = {
            key: {axis: value for axis, value in zip("xyzw", values, strict=False) if value}
            for key, values in (("position", xyz), ("orientation", xyzw))
        }

    def send(self, *times_ms):
        for time_ms in times_ms:
            stamp = {"sec": str(time_ms // 1000), "nsec": time_ms % 1000 * 10**6}
            header = {"stamp": {key: value for key, value in stamp.items() if int(value)}}
            poses = [{"name": key.rpartition("::")[2], "id": self.ids[key], **pose} for key, pose in self.poses.items()]
            os.write(self._pipe, json.dumps({"header": header, "pose": poses}).encode() + b"\n")

    def _write_state(self):
        lines = ["stats {", "}", "state {"]
        for name, components in reversed(self.components.items()):
            lines += ["entities {", f"key: {self.ids[name]}", "value {", f"id: {self.ids[name]}"]
            for kind, text in components.items():
                data = [f"component: {quoted(text)}"] if text else []
                lines += ["components {", "key: -1", "value {", f"type: {component_type(kind)}", *data, "}", "}"]
            lines += ["}", "}"]
        (self.folder / "next").write_text("\n  ".join([*lines, "}"]))
        (self.folder / "next").replace(self.folder / "state")
