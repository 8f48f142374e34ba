"""The pages about sensors stay true."""

import re
from pathlib import Path

from pxr import Sdf
from stages import add_room, new_stage, scan

from scripts import attribute_page
from sensor_sim.lidar.wpm import model as wpm

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_attribute_page_is_what_the_tables_give():
    assert page("attributes.md") == attribute_page.page(), "run: python scripts/attribute_page.py > docs/attributes.md"


def test_the_attribute_page_has_no_empty_code_span_and_uses_the_manual_s_words():
    assert not re.findall("``|sonar", attribute_page.page())


def test_the_conformance_page_names_real_tests_and_every_idle_attribute():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "test").rglob("test_*.py"))
    text = page("conformance.md")
    assert set(re.findall(r"`(test_\w+)`", text)) <= set(re.findall(r"def (test_\w+)", sources))
    idle = [row.name for table in wpm.MODEL.tables for row in table.attributes if row.no_effect]
    assert [name for name in idle if f"`{name}`" not in text] == []


def test_the_lidar_pages_sensor_is_level_and_fires_its_three_rows(device, caplog):
    stage, layer = new_stage(), Sdf.Layer.CreateAnonymous(".usda")
    layer.ImportFromString("#usda 1.0\n" + re.search(r"```usda\n(.*?)```", page("lidar.md"), re.DOTALL)[1])
    Sdf.CopySpec(layer, "/Lidar", stage.GetRootLayer(), "/Lidar")
    add_room(stage)
    assert scan(stage, device)["ChannelId"].tolist() == [1, 2, 3] * 1800
    assert not caplog.records
