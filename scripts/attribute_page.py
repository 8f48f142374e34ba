"""The reference page of the attribute tables: `python scripts/attribute_page.py > docs/attributes.md`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sensor_sim.registry import SENSOR_TYPES
from sensor_sim.sensors.attributes import Attribute, Table
from sensor_sim.sensors.model import models_of
from sensor_sim.sensors.reference import OWN_TABLE

_SHOWN_ENTRIES = 6
_TITLES = {"sonar": "ultrasonic sensor"}  # where the manual's word is not the model's name
_INTRODUCTION = """# Sensor attributes

Generated from the tables in the source by `python scripts/attribute_page.py > docs/attributes.md`.

A name is its section's prefix and the name in the table. Numbers must be finite, and limits hold for each entry of an
array. Any numeric type will do for a number, a string for a token, and one number for a fraction. An edit of a
*presentation* attribute keeps the scan in progress. Besides these, the relationship `sensorSim:ignore` names the
subtrees that a sensor does not see.
"""


def page() -> str:
    lines = [_INTRODUCTION, "## Every sensor\n", *_table(OWN_TABLE)]
    for model in (model for type_name in SENSOR_TYPES for model in models_of(type_name)):
        lines.append(f"## The {_TITLES.get(model.name, model.name)}\n")
        for table in model.tables:
            if table is not OWN_TABLE:
                lines.extend(_table(table))
    return "\n".join(lines)


def _table(table: Table) -> Iterator[str]:
    prefix = table.prefix + ("<name>:" if table.schema else "")
    yield f"### {table.title}: `{prefix}`\n" if prefix else f"### {table.title}\n"
    if table.schema:
        always = f"; `{table.first_instance}` always exists" if table.first_instance else ""
        yield f"One for each instance of `{table.schema}:<name>`{always}.\n"
    yield "| Name | Type | Default | Allowed | Meaning |\n|---|---|---|---|---|"
    yield from map(_row, table.attributes)
    yield ""


def _row(row: Attribute) -> str:
    note = "*No effect on a scan.* " if row.no_effect else "*Presentation.* " if row.presentation else ""
    return f"| `{row.name}` | {row.type} | {_shown(row.default)} | {row.rule} | {note}{row.doc} |"


def _shown(value: Any) -> str:
    if np.ndim(value):
        more = f", ... ({len(value)} entries)" if len(value) > _SHOWN_ENTRIES else ""
        return f"[{', '.join(map(_shown, value[: 3 if more else None]))}{more}]"
    if isinstance(value, str):
        return f"`{value}`" if value else '""'
    return str(value).lower() if isinstance(value, bool) else f"{value:.10g}"


if __name__ == "__main__":
    print(page(), end="")
