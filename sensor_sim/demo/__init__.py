"""The bundled street: a looping drive round a city block, with a lidar and a radar on the car."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

STREET = Path(__file__).with_name("street.usda")
NAME = "demo"  # by which every command that takes a world knows it


def with_street(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """If `stage` is the demo's name, it becomes the street's file, which loops unless told not to."""
    return {"loop": True, **parameters, "stage": str(STREET)} if parameters.get("stage") == NAME else dict(parameters)
