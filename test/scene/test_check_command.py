import pytest
from flattening import HEADER
from pxr import UsdGeom
from stages import add_box, add_lidar, add_product, add_room, new_stage

from sensor_sim.cli import main


@pytest.fixture
def check(tmp_path, capsys):
    def run(stage, *options):
        path = tmp_path / "stage.usda"
        path.write_text(stage if isinstance(stage, str) else stage.GetRootLayer().ExportToString())
        return main(["check", str(path), *options]), capsys.readouterr().out

    return run


def test_it_reports_geometry_extent_and_where_each_sensor_looks(check):
    stage = new_stage()
    add_box(stage, "/A", size=(20, 12, 6))
    add_box(stage, "/B", at={0: (0, 0, 4.5), 1: (9, 0, 0)})
    UsdGeom.Sphere.Define(stage, "/Ball")
    UsdGeom.Points.Define(stage, "/Dust")
    add_lidar(stage, "/Left", at=(1, 2, 3), rotate=(80, 0, 0))
    add_lidar(stage, "/Unturned", rotate=(0, 0, 0))
    status, text = check(stage)
    assert status == 0
    for expected in (
        "Triangles  24 (12 stored)",
        "Instances  3 (1 moving, 1 exact",
        "20 x 12 x 8 m, from (-10, -6, -3) to (10, 6, 5)",
        "/Left: wpm lidar at 10 Hz",
        "at (1, 2, 3) m, looking along (0, 0.985, -0.174): heading 90, elevation -10, roll 0",
        "looking straight down",
        "warning: /Dust: skipped",
    ):
        assert expected in text


def test_it_says_when_units_are_left_to_the_default(check):
    status, text = check('#usda 1.0\ndef Cube "C" {}')
    assert status == 0
    assert "metersPerUnit, so USD takes its lengths as centimetres" in text
    assert "0.02 x 0.02 x 0.02 m" in text
    assert "no sensor" in text


def test_every_unresolved_layer_is_an_error_that_names_it(check):
    status, text = check(HEADER + 'def "A" (payload = @one.usda@) {}\ndef "B" (references = @two.usda@) {}')
    errors = [line for line in text.splitlines() if line.startswith("error")]
    assert status == 1
    assert [("one.usda (/A" in line, "two.usda (/B" in line) for line in errors] == [(True, True)]  # one cause


def test_invalid_sensors_and_products_are_errors(check):
    stage = new_stage()
    add_lidar(stage, "/Lidar", farRangeM=-1.0)
    add_lidar(stage, "/Blind").CreateRelationship("sensorSim:ignore").SetTargets(["/Robbot"])
    add_product(stage, "/Product", ["/Nothing"])
    status, text = check(stage)
    assert status == 1
    assert "error: /Lidar: omni:sensor:LidarWpm:farRangeM" in text
    assert "error: /Product: its camera /Nothing" in text
    assert "warning: /Blind: sensorSim:ignore names /Robbot" in text


def test_it_mounts_the_rig_of_a_parameter_file(check, tmp_path):
    stage = new_stage()
    add_box(stage, "/Robot", at=(5, 0, 0))
    top = "{model: velodyne_vlp16, parent: /Robot, xyz: [0, 0, 1], rpy: [0, 0, 3.14159265]}"
    (tmp_path / "rig.yaml").write_text(f"/**:\n  ros__parameters:\n    top: {top}\n")
    status, text = check(stage, "--params-file", str(tmp_path / "rig.yaml"))
    assert status == 0
    assert "at (5, 0, 1) m, looking along (-1, 0, 0)" in text


@pytest.fixture
def room():
    stage = new_stage()
    add_room(stage)
    add_lidar(stage, "/Lidar", elevation=[-5, 5])
    add_lidar(stage, "/Other")
    return stage


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        (["lidar.topic:=other/points"], "is used 2 times"),
        (["lidar.frame_id:=other"], "is used 2 times"),
        (["lidar.layout:=radar_scan"], "its layout is 'radar_scan'"),
        (["products:=lidr"], "no product lidr"),
        (["device:=tpu"], "tpu"),
        (["qos_overrides./tf.publisher.reliability:=always"], "must be one of reliable"),
        (["qos_overrides./tf.publisher.depth:=9999999999"], "must be at most"),
        (["record:=/"], "already exists"),
        ([f"record:={__file__}/runs/bag"], "is not a folder that can be written"),
        ([f"rviz_view:={__file__}/view.rviz"], "is not a folder that can be written"),
        (["lidar.topic:=scene"], "another use for '/scene'"),
        (["lidar.topic:=diagnostics"], "another use for '/diagnostics'"),
        (["lidar.topic:=/rosout"], "another use for '/rosout'"),
        (["lidar.topic:=pose", "follow.robot.prim:=/Other", "follow.robot.topic:=/pose"], "another use for '/pose'"),
    ],
)
def test_it_refuses_what_the_node_or_record_would(check, room, parameters, cause):
    status, text = check(room, *(word for parameter in parameters for word in ("-p", parameter)))
    assert status == 1
    assert [cause in line for line in text.splitlines() if line.startswith("error")] == [True]
    assert "/Lidar: wpm lidar" in text


@pytest.mark.parametrize("parameter", ["clock:=sundial", "pose_timeout:=-1", "publish_tff:=false", "lidar.farRange:=9"])
def test_it_refuses_a_parameter_that_cannot_be_read(room, tmp_path, capsys, parameter):
    room.Export(str(tmp_path / "room.usda"))
    assert main(["check", str(tmp_path / "room.usda"), "-p", parameter]) == 1
    assert f"parameter {parameter.partition(':=')[0]}" in capsys.readouterr().err


def test_poses_are_needed_only_if_they_are_to_come_from_a_file(check, room, tmp_path):
    follow = "-p", "follow.robot.prim:=/Lidar"
    assert check(room, *follow)[1].endswith("0 errors, 0 warnings\n")
    (tmp_path / "path.tum").write_text("7 1 2 0 0 0 0 1\n8 2 2 0 0 0 0 1\n")
    status, text = check(room, *follow, "--poses", str(tmp_path / "path.tum"), "--start", "0.5")
    assert (status, "at (1.5, 2, 0) m" in text) == (0, True)
    status, text = check(room, *follow, "--poses", str(tmp_path / "path.tum"), "--start", "5", "-p", "products:=lidar")
    assert (status, "ends at 8.000 s" in text) == (1, True)


def test_a_rig_that_leaves_the_stage_with_no_sensor_is_refused(check):
    assert check(new_stage(), "-p", "seed:=1")[0] == 1


def test_it_names_what_blinds_a_sensor(check, room):
    room.DefinePrim("/Car", "Xform")
    add_box(room, "/Car/Body", at=(5, 0, 0), size=(4, 2, 1.5))
    add_lidar(room, "/Car/Inside", at=(5, 0, 0))
    add_lidar(room, "/Short", at=(-5, 0, 0), farRangeM=1.0)
    status, text = check(room)
    warnings = [line for line in text.splitlines() if line.startswith("warning")]
    assert (status, len(warnings)) == (0, 2)
    assert any("/Car/Inside" in line and "blocked by /Car/Body" in line for line in warnings)
    assert any("/Short: a scan has no valid point" in line for line in warnings)
