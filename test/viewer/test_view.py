"""The view in a browser, as the recording that Rerun's own reader finds, and as the server that a browser meets."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tarfile
import threading
from collections import defaultdict
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from pxr import UsdGeom
from stages import add_mesh, add_room, distance_to_room, new_stage

from sensor_sim import rigid
from sensor_sim.bag.writer import BagWriter
from sensor_sim.cli import main
from sensor_sim.errors import SensorSimError
from sensor_sim.rig.node_settings import Address, address
from sensor_sim.runner import RunConfig, Runner
from sensor_sim.scene import Scene
from sensor_sim.wire.messages import Message, Topic, header, serialize, typestore

rr = pytest.importorskip("rerun")
psutil = pytest.importorskip("psutil")

from sensor_sim.viewer import decode, live, playback, scenery, server  # noqa: E402
from sensor_sim.viewer.display import Display  # noqa: E402


@pytest.fixture
def view(tmp_path, monkeypatch, device, caplog):
    """Runs the command into a file, and gives each component's rows by entity and name."""

    class Saver:
        url = "nowhere"

        def __init__(self, *_):
            self.recording = rr.RecordingStream("test")
            self.recording.save(tmp_path / "view.rrd")
            self.close = self.recording.disconnect

    monkeypatch.setattr(server, "Server", Saver)
    monkeypatch.setattr(live, "Server", Saver)
    monkeypatch.setattr("sensor_sim.commands.view._wait_for_ctrl_c", lambda: None)

    def run(*words):
        assert main(["view", *map(str, words), "--device", device, "-p", "real_time_factor:=0"]) == 0
        assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
        return logged(tmp_path / "view.rrd")

    return run


def logged(path):
    from rerun.chunk import RrdReader

    found = defaultdict(lambda: defaultdict(list))
    for chunk in RrdReader(path).stream():
        batch = chunk.to_record_batch()
        for name in (name for name in batch.schema.names if ":" in name):
            rows = (np.array(row) for row in batch[name].to_pylist() if row is not None)
            found[chunk.entity_path][name.partition(":")[2]] += rows
    return found


def on_walls(points, size=(20, 12, 6)):
    return (distance_to_room(points, size) < 0.02).mean()


def test_a_world_shows_its_points_on_its_walls_and_its_car_in_its_box(view, saved):
    found = view(saved(), "--duration", 0.4, "--colour", "class")
    clouds, colours = found["/sensors/lidar"]["positions"], found["/sensors/lidar"]["colors"]
    assert [len(each) for each in clouds] == [16 * 360] * 4
    room = np.bincount(np.unique(colours[-1], return_inverse=True)[1]).argmax()
    assert on_walls(clouds[-1][colours[-1] == np.unique(colours[-1])[room]]) == 1
    assert found["/boxes/car"]["colors"][-1] in colours[-1]
    assert found["/boxes/car"]["centers"][-1][0] == pytest.approx([4.3, 0, 0])
    assert found["/scene/moving/0"]["translations"][-1][0] == pytest.approx([4.3, 0, 0])
    assert len(found["/scene/still"]["vertex_positions"][0]) == 2 * 36
    assert found["/follower"]["translation"][-1][0] == pytest.approx([-4.1, 0, 0])


def test_a_bag_shows_each_layouts_points_on_the_walls_whatever_places_them(view, hall, saved, tmp_path, device):
    hall.RemovePrim("/Car")
    hall.RemovePrim("/Crate")
    words = ["record", saved(), "--device", device, "--duration", "0.3"]
    layouts = "lidar.layout:=native,velodyne,ouster,autoware,livox,livox_custom,robosense,hesai"
    assert main([*words, str(tmp_path / "tf"), "-p", layouts, "-p", "stage_xyz:=[5,0,0]"]) == 0
    clouds = {name: rows["positions"] for name, rows in view(tmp_path / "tf").items() if name.startswith("/sensors")}
    assert not len(clouds.pop("/sensors/lidar/points_ouster2")[-1])  # no beam has a second return
    assert len(clouds) == 8
    assert {name: (len(each), len(each[-1]), on_walls(each[-1])) for name, each in clouds.items()} == dict.fromkeys(
        clouds, (3, 16 * 360, 1)
    )
    for number, more in enumerate(
        ["publish_tf:=false", "world_frame:=map", "lidar.outputMotionCompensationState:=true"]
    ):
        assert main([*words, str(tmp_path / str(number)), "-p", more]) == 0
        assert on_walls(view(tmp_path / str(number))["/sensors/lidar/points"]["positions"][-1]) == 1


def test_a_model_s_folder_is_a_world_and_not_a_bag(view, tmp_path):
    (tmp_path / "crate").mkdir()
    link = "<link name='a'><visual name='a'><geometry><box><size>1 1 1</size></box></geometry></visual></link>"
    (tmp_path / "crate/model.sdf").write_text(f"<sdf version='1.9'><model name='crate'>{link}</model></sdf>")
    assert any(entity.startswith("/scene/") for entity in view(tmp_path / "crate", "--duration", 0.02))


def test_a_long_bag_stops_at_the_budget_and_says_where_to_go_on(view, saved, tmp_path, device, monkeypatch, caplog):
    assert main(["record", saved(), str(tmp_path / "bag"), "--device", device, "-p", "ground_truth:=true"]) == 0
    found = view(tmp_path / "bag", "--start", 0.45, "--duration", 0.3, "--world", saved())
    assert [each[0][0] for each in found["/boxes/car"]["centers"]] == pytest.approx([4.2, 4.0, 3.8])
    assert found["/scene/moving/0"]["translations"][-1][0] == pytest.approx([3.8, 0, 0])
    monkeypatch.setattr(playback, "BAG_BYTES", 250_000)
    assert len(view(tmp_path / "bag")["/sensors/lidar/points"]["positions"]) == 3
    assert "pass --start 0.3" in caplog.text


def test_the_first_releases_bag_opens(view, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "bag/first_release_run.tar.xz") as archive:
        (tmp_path / "old.mcap").write_bytes(archive.extractfile("bag/bag.mcap").read())
        (tmp_path / "room.usda").write_bytes(archive.extractfile("room.usda").read())
    found = view(tmp_path / "old.mcap", "--world", tmp_path / "room.usda")
    corners = found["/scene/still"]["vertex_positions"][0]
    low, high = corners.min(axis=0), corners.max(axis=0)
    scans = found["/sensors/scan"]["positions"]
    assert len(scans) == 3
    assert np.median(distance_to_room(np.vstack(scans) - (low + high) / 2, high - low)) < 0.03


def test_a_radars_detections_are_the_same_in_each_layout(view, saved, tmp_path, device):
    rig = ["-p", "radar.model:=ti_iwr6843", "-p", "radar.layout:=native,radar_scan,ars548,ti_mmwave"]
    words = ["--device", device, "--duration", "0.1", "--topics", "/radar/*", "/tf_static"]
    assert main(["record", saved(), str(tmp_path / "bag"), *rig, *words]) == 0
    native, *others = (rows for name, rows in view(tmp_path / "bag").items() if name.startswith("/sensors"))
    assert len(others) == 2  # its RadarScan is shown only where it has no cloud
    assert main(["record", saved(), str(tmp_path / "alone"), *rig[:3], "radar.layout:=radar_scan", *words]) == 0
    others.append(view(tmp_path / "alone")["/sensors/radar/scan"])
    assert 0xFF3CC8FF in native["colors"][0]  # the car, which is closing
    for rows in others:
        np.testing.assert_allclose(rows["positions"][0], native["positions"][0], atol=1e-4)
        assert (rows["colors"][0].tolist(), rows["radii"][0]) == (native["colors"][0].tolist(), native["radii"][0])


def test_images_and_ranges_are_shown_and_a_bad_message_is_named_and_passed_over(view, tmp_path, caplog):
    top, depth_mm = header(10**9, "a"), np.arange(12, dtype=">u2").reshape(2, 6)
    image = {"header": top, "height": 2, "width": 4, "step": 12, "is_bigendian": 1, "data": depth_mm.view("u1").ravel()}
    echo = {"header": top, "radiation_type": 0, "field_of_view": 1.0, "min_range": 0.1, "max_range": 4.0, "variance": 0}
    echo = {name: value for name, value in echo.items() if name in typestore().types[decode.RANGE].__annotations__}
    image_type = "sensor_msgs/msg/Image"
    with BagWriter(tmp_path / "bag") as bag:
        for name, kind, fields in [
            ("eye/depth/image_raw", image_type, {**image, "encoding": "16UC1"}),
            ("eye/color/image_raw", image_type, {**image, "encoding": "bgr8"}),
            ("odd", image_type, {**image, "encoding": "yuv422"}),
            ("sonar/range", decode.RANGE, {**echo, "range": 2.0}),
            ("sonar/range", decode.RANGE, {**echo, "range": np.inf}),
        ]:
            bag.write(Message(Topic(name, kind), 10**9, serialize(kind, **fields)))
        bag.write(Message(Topic("cut", decode.POINT_CLOUD), 10**9, b"\0\1\0\0"))
    found = view(tmp_path / "bag")
    depth, colour = (found[f"/images/eye/{name}/image_raw"]["buffer"][0][0].astype("u1") for name in ("depth", "color"))
    assert depth.view("u2").tolist() == depth_mm[:, :4].ravel().tolist()
    assert colour[:6].tolist() == [0, 0, 0, 2, 0, 1]
    fan, none = found["/sensors/sonar/range"]["strips"]
    assert fan[0, [1, -2]] == pytest.approx(2 * np.array([(np.cos(0.5), sign * np.sin(0.5), 0) for sign in (-1, 1)]))
    assert not len(none)
    assert found["/plots/range_m/sonar"]["scalars"][0] == pytest.approx([2])
    assert all(words in caplog.text for words in ("/odd: its encoding, yuv422", "a message of /cut"))


def test_what_cannot_be_shown_is_refused_with_the_cause(tmp_path, capsys, monkeypatch):
    with BagWriter(tmp_path / "text") as bag:
        bag.write(Message(Topic("chatter", "std_msgs/msg/String"), 0, serialize("std_msgs/msg/String", data="")))
    (tmp_path / "cut.mcap").write_bytes((tmp_path / "text/text.mcap").read_bytes()[:-50])
    for words, cause in [
        ([tmp_path / "text"], "has no clouds, scans, images or ranges; it has /chatter"),
        ([tmp_path / "cut.mcap"], "run `sensor-sim repair`"),
        ([tmp_path / "absent.mcap"], "absent.mcap"),
        (["demo", "--address", "70000"], "a port from 1 to 65534"),
        (["demo", "--world", "demo"], "--world goes with a bag"),
    ]:
        assert main(["view", *map(str, words)]) == 1
        assert cause in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "rerun", None)
    assert main(["view", "demo"]) == 1
    assert "pip install 'rerun-sdk" in capsys.readouterr().err


def test_a_forest_is_sent_as_copies_of_one_tree_and_a_deforming_mesh_anew(tmp_path, monkeypatch):
    stage = new_stage()
    add_room(stage)
    forest = UsdGeom.PointInstancer.Define(stage, "/Forest")
    forest.CreatePrototypesRel().AddTarget(UsdGeom.Sphere.Define(stage, "/Forest/Tree").GetPath())
    forest.CreateProtoIndicesAttr([0] * 3000)
    forest.CreatePositionsAttr([(x, 0, 0) for x in range(3000)])
    flag = UsdGeom.Mesh(add_mesh(stage, "/Flag", np.eye(3), [(0, 1, 2)]))
    for second in (0, 1):
        flag.GetPointsAttr().Set(np.eye(3) * (1 + second), second)
    monkeypatch.setattr(scenery, "MOST_COPIES", 2000)
    monkeypatch.setattr(scenery, "STILL_TRIANGLES", 100)
    scene, recording = Scene(stage), rr.RecordingStream("test")
    recording.save(tmp_path / "view.rrd")
    drawn = scenery.Scenery(display := Display(recording))
    drawn.still(scene.static, scene.surfaces)
    for time_ns in (0, 250_000_000, 500_000_000):
        display.set_time(time_ns)
        drawn.moving(scene.movers_at(time_ns), scene.surfaces, time_ns)
    recording.disconnect()
    found = logged(tmp_path / "view.rrd")
    assert found["/scene/repeated/0"]["translations"][0][:, 0].tolist() == list(range(2000))  # the nearest
    assert (distance_to_room(found["/scene/still"]["vertex_positions"][0]) < 1e-6).sum() == 36
    assert [each.max() for each in found["/scene/moving/deforming"]["vertex_positions"]] == [1, 1.25, 1.5]


def test_a_run_far_from_the_origin_keeps_its_millimetres():
    display = Display(rr.RecordingStream("test"))
    positions = np.array([500_000, 5_000_000, 0]) + np.eye(3) * 0.001
    assert np.ptp(display.local(positions), axis=0) == pytest.approx([0.001] * 3, rel=0.1)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [(8000, Address(port=8000)), ("0.0.0.0", Address("0.0.0.0")), (":81", Address(port=81)), ("", Address()),
     (" http://robot-1:81/ ", Address("robot-1", 81))],
)  # fmt: skip
def test_an_address_is_on_loopback_unless_it_names_a_host(typed, meant):
    assert address(typed) == meant


def get(url, path):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.headers, response.read()


def test_the_command_serves_on_loopback_a_page_that_reports_to_nobody_until_ctrl_c(tmp_path):
    stage = new_stage()
    add_room(stage)
    stage.Export(str(tmp_path / "room.usda"))
    command = [sys.executable, "-m", "sensor_sim.cli", "view", tmp_path / "room.usda", "--device", "cpu"]
    command += "--duration", "0.02"
    environment = {name: value for name, value in os.environ.items() if name != "CI"}  # which Rerun takes for a no
    environment |= {"XDG_CONFIG_HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process, ExitStack() as cleanup:
        cleanup.callback(process.kill)  # or Popen would wait for ever on a child that outlives the timeout
        try:
            url = process.stdout.readline().split()[1]
            assert any("the run has ended" in line for line in process.stderr)
            target = get(url, "/")[0]["Location"]
            headers, page = get(url, target)
            sockets = psutil.Process(process.pid).net_connections()
        finally:
            os.kill(psutil.Process(process.pid).threads()[-1].id, signal.SIGINT)  # any thread may be given it
        assert process.wait(60) == 0
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
    ports = [each.laddr.port for each in sockets if each.status == "LISTEN"]
    relay_port = urlsplit(parse_qs(urlsplit(target).query)["url"][0]).port
    assert len(ports) == 3
    assert {urlsplit(url).port, relay_port} < set(ports)
    assert b'<meta name="rerun-analytics" content="off"' in page
    assert b"fonts.g" not in page
    assert headers["Content-Security-Policy"].endswith(f"'unsafe-eval' data: blob: http://*:{relay_port}")


def test_a_port_that_is_taken_is_named_if_it_was_asked_for_and_else_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SensorSimError, match=f"127.0.0.1:{port}: Address already in use"):
            server.Server(Address(port=port), 1000)
        monkeypatch.setattr(server, "USUAL_PORT", port)
        with closing(server.Server(Address(), 1000)) as other:
            assert urlsplit(other.url).port != port


def test_a_run_pays_nothing_before_a_visit_and_does_not_wait_for_a_browser_that_stalls(saved, device, monkeypatch):
    calls, stalled = [], threading.Event()
    monkeypatch.setattr(Display, "cloud", lambda *_: (calls.append(1), stalled.wait()))
    runner = Runner(RunConfig({"stage": saved(), "device": device}))
    with closing(live.LiveView(runner, Address(), waits_for_browser=True)) as shown:

        def run(steps):
            return [len(list(shown.messages(runner.sim.step(0.1), lambda _: True))) for _ in range(steps)]

        run(2)
        shown.wait()
        assert not calls
        get(shown.url, "/index.html")
        assert run(2 * live.WAITING_STEPS) == [3] * 2 * live.WAITING_STEPS  # tf, the cloud and its info
        stalled.set()
        shown.wait()
    assert live.WAITING_STEPS <= len(calls) <= live.WAITING_STEPS + 1


def test_a_depth_cloud_in_any_byte_order_with_padded_rows_is_read():
    points = np.zeros((2, 3), [("x", ">f8"), ("y", ">f4"), ("z", ">i2")])
    points["x"], points["x"][0, 0] = np.arange(1, 7).reshape(2, 3), np.nan
    build = typestore().types["sensor_msgs/msg/PointField"]
    fields = [build("x", 0, 8, 1), build("y", 8, 7, 1), build("z", 12, 3, 1)]
    shape = {"height": 2, "width": 2, "point_step": 14, "row_step": 42, "is_bigendian": True, "is_dense": False}
    data = serialize(decode.POINT_CLOUD, header=header(0, "a"), fields=fields, data=points.view("u1").ravel(), **shape)
    cloud = decode.cloud_of(decode.POINT_CLOUD, data, lambda times: np.tile(rigid.IDENTITY, (len(times), 1, 1)))
    assert cloud.points[:, 0].tolist() == [2, 4, 5]


def test_a_camera_and_a_sonar_look_the_same_live_and_from_their_bag(view, saved, others, tmp_path, device):
    words = [*others, "--duration", "0.2", "-p", "products:=[eye,sonar,imu]"]
    assert main(["record", saved(), str(tmp_path / "bag"), "--device", device, *words]) == 0
    for found in (view(saved(), *words), view(tmp_path / "bag")):
        assert len(found["/images/eye/depth/image_raw"]["buffer"][-1][0]) == 32 * 24 * 4
        points = found["/sensors/eye/points"]["positions"][-1]
        assert len(points) == 32 * 24
        assert on_walls(points[points[:, 0] > 5]) == 1
        assert points[:, 0].min() == pytest.approx(3.7, abs=0.11)  # the car's front
        assert found["/sensors/sonar/range"]["strips"][-1][0, 17] == pytest.approx([3.7, 0, 0], abs=0.15)
