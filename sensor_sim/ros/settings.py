"""The node's own parameters, and the reading of `--ros-args`.

Parameters are read here and not by rcl, so that a file means the same to the node as to `record` and `check`, and so
that `xyz: [0, 0, 1.8]`, which rcl refuses for its mixed types, works.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sensor_sim.errors import SensorSimError
from sensor_sim.rig.parameters import read_parameters, typed_parameter

logger = logging.getLogger(__name__)

FILE_FLAG = "--params-file"


class Arguments:
    """The words after `--ros-args`, split into those that set parameters and `others`, which are left to rcl."""

    def __init__(self, words: Sequence[str]) -> None:
        self.others: list[str] = []
        self._given: list[tuple[str, str]] = []
        remaining = iter(words)
        for word in remaining:
            if word in (FILE_FLAG, "-p", "--param"):
                if (value := next(remaining, None)) is None:
                    raise SensorSimError(f"{word} needs a value")
                self._given.append((word, value))
            elif word not in ("--ros-args", "--"):
                self.others.append(word)

    def parameters(self, node: str) -> dict[str, Any]:
        """By dotted name, for the node of this full name. As in ROS, the last value given wins."""
        values: dict[str, Any] = {}
        for flag, word in self._given:
            values |= _read_file(word, node) if flag == FILE_FLAG else _read_value(word, node)
        return {name: value for name, value in values.items() if value is not None}  # as `ros2 param dump` has them


def _read_file(path: str, node: str) -> dict[str, Any]:
    values = read_parameters(Path(path).expanduser(), node)
    if not values:
        logger.warning("%s sets nothing for the node %s; a section named '/**' fits any node", path, node)
    return values


def _read_value(word: str, node: str) -> dict[str, Any]:
    """`name:=value`, or `node:name:=value`."""
    target, value = typed_parameter(word)
    owner, _, name = target.rpartition(":")
    return {name: value} if owner in ("", node, node.rpartition("/")[2]) else {}
