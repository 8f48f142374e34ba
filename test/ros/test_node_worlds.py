"""The node on a world that is imported as it starts."""

import pytest

WORLD = """#usda 1.0
(metersPerUnit = 1; upAxis = "Z")
def "Room" (references = @omniverse://host.invalid/props/room.usda@) {}
def Lidar "Scanner" { bool highLod = 0; float horizontalResolution = 1; float rotationRate = 10; }
"""


def test_an_isaac_stage_runs_with_its_assets_found_by_a_parameter(tmp_path, probe, start):
    (tmp_path / "props").mkdir()
    (tmp_path / "props/room.usda").write_text('#usda 1.0\n(defaultPrim = "A")\ndef Sphere "A" { double radius = 3; }')
    (tmp_path / "world.usda").write_text(WORLD)
    start(tmp_path / "world.usda", asset_roots=[f"omniverse://host.invalid={tmp_path}"])
    scans = probe.listen("/scanner/scan", "sensor_msgs/msg/LaserScan")
    probe.clock(0, 70, 200)
    probe.until(lambda: scans)
    assert list(scans[0].ranges) == pytest.approx([3] * 360, abs=1e-4)
