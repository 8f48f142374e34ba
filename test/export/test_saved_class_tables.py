"""Class tables as spreadsheets and people save them."""

import pytest

from sensor_sim import SensorSimError
from sensor_sim.export.classes import read_classes

TABLE = "labels,semantic_kitti,las\nforklift gerät,truck,64\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace("\n", ",\n"),
        TABLE.replace("\n", " \n"),
        TABLE.replace("labels,semantic_kitti,las", "Labels , Semantic KITTI , LAS"),
        TABLE.replace("64", "64.0"),
        f"\n,,\n{TABLE},,\n",
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "classes.csv").write_bytes(text.encode())
    row = {"semantic_kitti": "truck", "las": "64"}
    assert read_classes(tmp_path / "classes.csv") == {"forklift": row, "gerät": row}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TABLE.encode("utf-16"), "save it as CSV UTF-8"),
        (TABLE.encode("cp1252"), "save it as CSV UTF-8"),
        (b"labels,las,\nforklift,64,65\n", "line 2 has more cells than there are columns"),
        (b"labels;las\nforklift;64.5\n", "the las class '64.5' must be a number"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, cause):
    (tmp_path / "classes.csv").write_bytes(content)
    with pytest.raises(SensorSimError, match=cause):
        read_classes(tmp_path / "classes.csv")
