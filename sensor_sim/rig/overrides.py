"""Sensor attributes as ROS parameters: `omni:sensor:LidarWpm:farRangeM` is `<sensor>.farRangeM`."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from sensor_sim.errors import SensorSimError, suggestion
from sensor_sim.rig.settings import SensorSettings
from sensor_sim.rig.values import flag, number, parsed, setting_names
from sensor_sim.sensors.attributes import Attribute, Authored
from sensor_sim.sensors.model import model_of

_NAMESPACE = re.compile(r"^(omni:sensor:([A-Z]\w*:)?|sensorSim:|omni:(rtx:)?)")


def parameter_name(attribute_name: str) -> str:
    return _NAMESPACE.sub("", attribute_name).replace(":", ".")


def attribute_edits(name: str, authored: Authored, values: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters `<name>.*` in `values`, by full attribute name. They may add firing patterns and radar scans."""
    model = model_of(authored)
    edits = {}
    for parameter, value in values.items():
        short = parameter_name(parameter)
        *_, instance, _ = f".{short}".split(".")
        rows = {
            table.prefix + (f"{instance}:" if table.schema else "") + row.name: row
            for table in model.tables
            for row in table.attributes
        }
        full = next((each for each in rows if parameter_name(each) == short), None)
        if full is None:
            known = [*map(parameter_name, model.attributes(authored)), *setting_names(SensorSettings)]
            hint = suggestion(short, known)
            if f"{name}.{short}" in known:  # a sensor that is named as a group of its settings, such as `radar`
                hint = f" (did you mean {name}.{name}.{short}?)"
            raise SensorSimError(f"parameter {name}.{parameter}: a {model.name} has no such setting{hint}")
        edits[full] = parsed(f"{name}.{parameter}", value, partial(_typed, row=rows[full]))
    return edits


def _typed(value: Any, row: Attribute) -> Any:
    """YAML gives `1e-3` and quoted numbers as text, and one number where a list of one is meant."""
    if row.off_on and isinstance(value, str):
        return value if value in row.off_on else flag(value)
    if row.type.startswith(("token", "string")):
        return [value] if row.type == "token[]" and isinstance(value, str) else value
    if isinstance(value, list | tuple):
        return [_scalar(item, row) for item in value]
    is_lone_item = row.type.endswith("[]") and isinstance(value, str | int | float)
    return [_scalar(value, row)] if is_lone_item else _scalar(value, row)


def _scalar(value: Any, row: Attribute) -> Any:
    if isinstance(value, list):
        raise ValueError("it cannot hold lists")
    if not isinstance(value, str):
        return value
    return flag(value) if row.type.startswith("bool") else number(value)
