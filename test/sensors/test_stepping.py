"""The clock, the schedule, and discovery."""

from fractions import Fraction

import numpy as np
import pytest
from pxr import Sdf, UsdGeom
from stages import WPM, add_lidar, add_product, add_room, add_wall, author, new_stage, read, scan

from sensor_sim import SensorSimError, Simulator
from sensor_sim.sensors.schedule import Schedule


def lidar_with(**shared):
    stage = new_stage()
    return stage, author(add_lidar(stage, scanType="solidState"), "omni:sensor:", **shared)


def starts(result):
    return [round(frame.start_time, 9) for frame in result["/Lidar"].frames]


def test_a_step_gives_zero_one_or_several_frames_with_their_own_windows(device):
    sim = Simulator(lidar_with(frameRate=(20, 1))[0], device)
    assert sim.step(0)["/Lidar"].frames == sim.step(0.025)["/Lidar"].frames == []
    assert sim.next_due() == (0, 50_000_000)
    result = sim.step(0.025)
    assert (result.simulation_start_time, result.simulation_end_time) == (0.025, 0.05)
    assert [(frame.start_time, frame.end_time) for frame in result["/Lidar"].frames] == [(0, 0.05)]
    assert starts(sim.step(0.17)) == [0.05, 0.1, 0.15]
    assert (sim.time, sim.due_ns()) == (0.22, {"/Lidar": 250_000_000})


@pytest.mark.parametrize(("rate", "steps_per_scan"), [((10, 1), 3), ((10, 1), 24), ((30, 1), 1), ((30000, 1001), 7)])
def test_steps_that_divide_the_period_deliver_on_time_for_good(device, rate, steps_per_scan):
    sim = Simulator(lidar_with(frameRate=rate)[0], device, lazy_outputs=True)
    frames = [len(sim.step(rate[1] / rate[0] / steps_per_scan)["/Lidar"].frames) for _ in range(40 * steps_per_scan)]
    assert frames == ([0] * (steps_per_scan - 1) + [1]) * 40


def test_scan_times_do_not_drift_in_a_day_or_at_epoch_times(device):
    sim = Simulator(lidar_with(frameRate=(30000, 1001))[0], device)
    for seconds in (86_400, 1_800_000_000):
        sim.reset(seconds)
        number = -(-seconds * 30000 // 1001)
        assert read(sim.step(0.07)["/Lidar"].frames[0])["timestampNs"][0] == round(
            Fraction(number * 1001, 30000) * 10**9
        )


def test_a_schedule_finds_the_scan_of_any_instant():
    rng = np.random.default_rng(0)
    for _ in range(200):
        period, origin, number = (Fraction(*map(int, rng.integers(1, [10**9, 99]))) for _ in range(3))
        schedule, number = Schedule(period, origin), int(number)
        start_ns = schedule.start_ns(number)
        assert abs(start_ns - origin - number * period) <= 0.5
        assert [schedule.first_from(start_ns + late) - number for late in (-1, 0, 1)] == [0, 0, 1]
        assert [schedule.scan_at(start_ns + late) - number for late in (-1, 0, 1)] == [-1, 0, 0]


def test_scans_are_counted_from_the_start_time_up_to_the_limit(device):
    stage, lidar = lidar_with(startTime=(1, 4), frameLimit=2)
    sim = Simulator(stage, device)
    assert starts(sim.step(0.3)) == []
    assert starts(sim.step(0.7)) == [0.25, 0.35]
    assert sim.next_due() is None
    author(lidar, "omni:sensor:", frameLimit=10)
    assert starts(sim.step(1)) == [1.05, 1.15]


@pytest.mark.parametrize(("type_name", "frames"), [("int", 0), ("uint", 2)])
def test_a_frame_limit_of_zero_pauses_unless_it_is_the_older_uint(device, type_name, frames):
    stage, lidar = lidar_with()
    lidar.CreateAttribute("omni:sensor:frameLimit", Sdf.ValueTypeNames.Find(type_name)).Set(0)
    assert len(starts(Simulator(stage, device).step(0.2))) == frames


def test_reset_drops_the_scan_in_progress_and_seek_keeps_it(device):
    sim = Simulator(lidar_with()[0], device)
    sim.reset(0.35)
    assert starts(sim.step(0.2)) == [0.4]
    sim.seek_ns(350_000_000)
    assert starts(sim.step(0.2)) == [0.3, 0.4]


@pytest.mark.parametrize("seconds", [-0.1, np.nan, np.inf, 1e12, "0.1", None])
def test_a_bad_time_is_refused_and_changes_nothing(device, seconds):
    sim = Simulator(lidar_with()[0], device)
    for call in (sim.step, sim.reset):
        with pytest.raises(SensorSimError, match="must be"):
            call(seconds)
    assert starts(sim.step(0.1)) == [0]


@pytest.mark.parametrize(("attributes", "seconds"), [({"scanType": "solidState"}, 1e6), ({"maxReturns": 255}, 900)])
def test_a_step_with_too_many_scans_is_refused_and_changes_nothing(device, attributes, seconds):
    stage = new_stage()
    add_lidar(stage, **attributes)
    sim = Simulator(stage, device)
    with pytest.raises(SensorSimError, match="scans of /Lidar, and the limit is"):
        sim.step(seconds)
    assert starts(sim.step(0.1)) == [0]


def test_products_are_render_products_of_sensors_and_sensors_that_have_none(device, caplog):
    stage = new_stage()
    for path in ("/Named", "/Alone", "/Isaac"):
        add_lidar(stage, path)
    UsdGeom.Camera.Define(stage, "/Camera")
    for key, camera in (("/Product", "/Named"), ("/Picture", "/Camera"), ("/Lost", "/Nothing"), ("/Old", "/Isaac")):
        add_product(stage, key, [camera])
    stage.GetAttributeAtPath("/Old/PointCloud.sourceName").Set("GenericModelOutput")
    frames = {key: len(product.frames) for key, product in Simulator(stage, device).step(0.1).items()}
    assert frames == {"/Product": 1, "/Lost": 0, "/Old": 0, "/Alone": 1, "/Isaac": 1}
    assert "/Lost: its camera /Nothing is not an active OmniLidar" in caplog.text
    assert list(Simulator(stage, device, products=["/Alone"]).step(0.1)) == ["/Alone"]
    with pytest.raises(SensorSimError, match="no product /Named; it has /Product"):
        Simulator(stage, device, products=["/Named"])


def test_sensors_may_come_and_go_while_it_runs(device, caplog):
    stage = new_stage()
    add_room(stage)
    sim = Simulator(stage, device)
    assert sim.step(0.05) == {}
    assert "has no sensor" in caplog.text
    lidar = add_lidar(stage)
    assert starts(sim.step(0.15)) == [0.1]
    lidar.SetActive(False)
    assert sim.step(0.1) == {}


def test_a_sensor_inside_an_instance_runs_and_follows_edits_of_its_source(device):
    stage = new_stage()
    add_room(stage)
    stage.CreateClassPrim("/Robot")
    source = add_lidar(stage, "/Robot/Lidar")
    for name in ("/A", "/B"):
        stage.DefinePrim(name).GetReferences().AddInternalReference("/Robot")
        stage.GetPrimAtPath(name).SetInstanceable(True)
    sim = Simulator(stage, device)
    author(source, WPM, rotPatternFiringResDeg=10)
    counts = {key: read(product.frames[0])["Counts"] for key, product in sim.step(0.1).items()}
    assert counts == {"/A/Lidar": 36, "/B/Lidar": 36}


def test_the_axes_of_a_prim_can_be_overridden(device):
    stage = new_stage()
    add_wall(stage, "/Wall", (5, 0, 0))
    lidar = add_lidar(stage, rotate=(0, 0, 0), scanType="solidState")
    assert scan(stage, device)["Counts"] == 0
    author(lidar, "sensorSim:", axes="iso")
    assert scan(stage, device)["Coordinates"].tolist() == [[5, 0, 0]]


@pytest.mark.parametrize(("rate_hz", "times"), [(30, [1 / 30, 2 / 30]), (20, [1700000000.05, 1700000000.15])])
def test_after_a_reset_to_a_scans_start_each_period_gives_one_scan(device, rate_hz, times):
    sim = Simulator(lidar_with(frameRate=(rate_hz, 1))[0], device)
    for time in times:
        sim.reset(time)
        assert [len(sim.step(1 / rate_hz)["/Lidar"].frames) for _ in range(6)] == [1] * 6


def test_a_step_that_runs_out_of_memory_can_be_taken_again_and_loses_nothing(device, monkeypatch):
    stage = new_stage()
    add_room(stage)
    add_lidar(stage, "/Small", scanType="solidState", partialOutputs=True)
    add_lidar(stage, "/Large", elevation=np.linspace(-10, 10, 64))
    sim = Simulator(stage, device)
    sim.step(0.05)
    empty = sim.backend.empty

    def scarce(shape, dtype):
        if np.prod(shape) > 100_000:
            raise MemoryError
        return empty(shape, dtype)

    with monkeypatch.context() as patch:
        patch.setattr(sim.backend, "empty", scarce)
        with pytest.raises(SensorSimError, match="out of memory"):
            sim.step(0.25)
    result = sim.step(0.25)
    assert [read(frame)["Counts"][0] for frame in result["/Small"].frames] == [1] * 3
    assert [read(frame)["Counts"][0] for frame in result["/Large"].frames] == [360 * 64] * 3


def test_one_extra_channel_may_be_given_as_a_string(device):
    assert "InstanceId" in scan(lidar_with()[0], device, extra_channels="InstanceId")


def test_a_viewports_product_is_passed_over_although_its_camera_was_not_saved(device, caplog):
    stage = lidar_with()[0]
    add_product(stage, "/Viewport", ["/OmniverseKit_Persp"], Color=[])
    author(stage.GetPrimAtPath("/Viewport/Color"), sourceName="LdrColor")
    assert list(Simulator(stage, device).step(0.1)) == ["/Lidar"]
    assert "Viewport" not in caplog.text


def test_a_float32_step_is_taken_as_it_was_typed(device):
    sim = Simulator(lidar_with(frameRate=(10, 1))[0], device, lazy_outputs=True)
    assert [len(sim.step(np.float32(0.02))["/Lidar"].frames) for _ in range(10)] == [0, 0, 0, 0, 1] * 2


@pytest.mark.parametrize("method", ["step", "reset"])
@pytest.mark.parametrize("seconds", [np.array([0.1, 0.2]), 10**400], ids=["array", "huge"])
def test_a_time_that_is_not_one_float_is_refused(device, method, seconds):
    with pytest.raises(SensorSimError, match="must be a finite number of seconds"):
        getattr(Simulator(None, device), method)(seconds)
