"""What to run, from parameter files and `-p` words.

The node's parameters are read here and not by rcl, so that a file means the same to every command, and so that
`xyz: [0, 0, 1.8]`, which rcl refuses for its mixed types, works.
"""

import logging
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensor_sim.errors import SensorSimError, listed
from sensor_sim.rig.node_settings import NodeSettings, unknown_parameters
from sensor_sim.rig.parameters import NODE_NAME, located, read_parameters, typed_parameter
from sensor_sim.rig.values import fill

logger = logging.getLogger(__name__)

FILE_FLAG = "--params-file"
Assignment = tuple[str, str]  # a flag that sets parameters, and the word after it


@dataclass(frozen=True)
class RunConfig:
    """All that a process needs in order to start the same run."""

    parameters: Mapping[str, Any]  # by dotted name, with `stage` among them
    namespace: str = "/"
    poses: str = ""  # a TUM file or a bag that stands in for live poses
    description: str = ""  # the URDF that the node heard on the topic that `robot` names

    @property
    def settings(self) -> NodeSettings:
        return fill(NodeSettings, self.parameters)


def split_ros_arguments(words: Sequence[str]) -> tuple[list[Assignment], list[str]]:
    """The words after `--ros-args`, as those that set parameters and the others, which are left to rcl."""
    assignments, others = [], []
    remaining = iter(words)
    for word in remaining:
        if word in (FILE_FLAG, "-p", "--param"):
            if (value := next(remaining, None)) is None:
                raise SensorSimError(f"{word} needs a value")
            assignments.append((word, value))
        elif word not in ("--ros-args", "--"):
            others.append(word)
    return assignments, others


def merge_parameters(
    assignments: Iterable[Assignment], node: str | None = None, namespace: str = "/"
) -> dict[str, Any]:
    """The parameters by dotted name. As in ROS, the last value given wins.

    `node` is the full name of a running node, and `namespace` stands in for it in the other commands. Those refuse
    an unknown name that was typed.
    """
    values: dict[str, Any] = {}
    for flag, word in assignments:
        if flag == FILE_FLAG:
            if not (found := read_parameters(word, node, namespace)) and node:
                logger.warning("%s sets nothing for the node %s; a section named '/**' fits any node", word, node)
        else:
            found = _typed_value(word, node or posixpath.join(namespace, NODE_NAME))
            if node is None and (unknown := unknown_parameters(found)):
                raise SensorSimError(listed(unknown.values()))
        values |= found
    return {name: located(name, value, Path.cwd()) for name, value in values.items()}


def _typed_value(word: str, node: str) -> dict[str, Any]:
    """Reads `name:=value`, or `node:name:=value`."""
    target, value = typed_parameter(word)
    if addressed := re.fullmatch(r"([\w/]+):(.+)", target):
        return {addressed[2]: value} if addressed[1] in (node, node.rpartition("/")[2]) else {}
    return {target: value}
