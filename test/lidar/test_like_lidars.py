"""Like lidars are traced together, and each gives what it would give alone."""

import threading

import numpy as np
import pytest
from pxr import Gf
from stages import WPM, add_box, add_lidar, add_product, add_room, add_sensor, author, new_stage, read

from sensor_sim import Simulator
from sensor_sim.presets.authoring import define_sensor

NOISY = {
    "jitterAzimuthStdDevDeg": 0.02,
    "detectorNoiseVariance": 1,
    "elevation": [-5, 0, 5],
    "rotPatternFiringResDeg": 3,
}


def fleet(count=4, **attributes):
    stage = new_stage()
    add_room(stage)
    add_box(stage, "/Crate", (4, 1, 0))
    for k in range(count):
        add_lidar(stage, f"/Lidar{k}", at=(k, -k, 0), **NOISY | {"farRangeM": 9} | attributes)
    return stage


def launches(sim):
    return sorted(map(sorted, sim._sensors.sensors.values()))


def outputs(sim, steps, edit=lambda sim, step: None):
    found = {}
    for number, seconds in enumerate(steps):
        edit(sim, number)
        for key, output in sim.step(seconds).items():
            for frame in output.frames:
                points = frame.scan.points(["TimeOffsetNs"], dense=False).on_host()
                count = frame.scan.count()
                found.setdefault(key, []).append(read(frame) | {"points": points["Coordinates"][:count].copy()})
    return found


def assert_each_is_as_if_alone(make_stage, device, steps, edit=lambda sim, step: None, **options):
    together = outputs(Simulator(make_stage(), device, **options), steps, edit)
    assert len(together) > 1
    for key, frames in together.items():
        alone = outputs(Simulator(make_stage(), device, products=[key], **options), steps, edit)
        np.testing.assert_equal(frames, alone[key], err_msg=key)


@pytest.mark.parametrize("options", [{}, {"lazy_outputs": True}, {"motion": False}], ids=str)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"includeInvalidPoints": True},
        {"partialOutputs": True},
        {"instantLidar": True},
        {"outputFrameOfReference": "WORLD", "outputMotionCompensationState": True, "elementsCoordsType": "SPHERICAL"},
    ],
    ids=str,
)
def test_each_product_is_what_it_would_be_alone(device, attributes, options):
    def make_stage():
        stage = fleet(8, **attributes)
        for k in (2, 3):
            translate = stage.GetAttributeAtPath(f"/Lidar{k}.xformOp:translate")
            translate.Set(Gf.Vec3d(0, k, 0), 0), translate.Set(Gf.Vec3d(5, 0, k), 1)
        add_product(stage, "/PairA", ["/Lidar4", "/Lidar5"], PointCloud=["Coordinates", "InstanceId"])
        add_product(stage, "/PairB", ["/Lidar6", "/Lidar7"], PointCloud=["Coordinates", "Intensity"])
        return stage

    assert launches(Simulator(make_stage(), device)) == [
        ["/Lidar0", "/Lidar1"],
        ["/Lidar2", "/Lidar3"],
        ["/PairA", "/PairB"],
    ]
    assert_each_is_as_if_alone(make_stage, device, [0.06, 0.15], **options)


@pytest.mark.parametrize("partial", [False, True])
def test_core_lidars_keep_their_own_frame_ids_as_they_come_and_go(device, partial):
    def make_stage():
        stage = fleet(0)
        for k in range(3):
            author(define_sensor(stage, f"/Lidar{k}", "rplidar_s2e"), "omni:sensor:Core:", partialOutputs=partial)
        return stage

    def edit(sim, step):
        if step in (1, 2):
            sim.stage.GetPrimAtPath("/Lidar1").SetActive(step == 2)
        if step == 4:
            author(sim.stage.GetPrimAtPath("/Lidar0"), "sensorSim:", channels=["Coordinates"])

    assert_each_is_as_if_alone(make_stage, device, [0.07] * 8, edit)


@pytest.mark.parametrize("options", [{}, {"motion": False}], ids=str)
@pytest.mark.parametrize("values", [{"farRangeM": 8}, {"elementsCoordsType": "SPHERICAL"}], ids=str)
def test_an_edit_of_one_leaves_the_scans_in_progress_of_the_others(device, values, options):
    def edit(sim, step):
        if step == 1:
            author(sim.stage.GetPrimAtPath("/Lidar1"), WPM, **values)
            add_box(sim.stage, "/Late", (-3, 2, 0), (2, 2, 2))

    assert_each_is_as_if_alone(lambda: fleet(partialOutputs=True), device, [0.07] * 4, edit, **options)


def test_lidars_are_like_however_they_are_spelt_and_gather_again_after_an_edit(device):
    stage = fleet(3)
    author(stage.GetPrimAtPath("/Lidar1"), WPM, maxReturns=2, nearRangeM=0.3)
    author(stage.GetPrimAtPath("/Lidar2"), "omni:sensor:", marketName="Another")
    sim, every = Simulator(stage, device), ["/Lidar0", "/Lidar1", "/Lidar2"]
    assert launches(sim) == [every]
    sim.step(0.05)
    sim.set_attributes("/Lidar1", {WPM + "farRangeM": 8})
    sim.step(0.01)
    assert launches(sim) == [["/Lidar0", "/Lidar2"], ["/Lidar1"]]
    sim.set_attributes("/Lidar1", {WPM + "farRangeM": 9})
    assert [len(output.frames) for output in sim.step(0.04).values()] == [1, 0, 1]
    assert [len(output.frames) for output in sim.step(0.1).values()] == [1, 1, 1]
    assert launches(sim) == [every]


def test_one_that_loses_its_pose_is_silent_alone(device, caplog):
    sim = Simulator(fleet(3), device)
    translate = sim.stage.GetAttributeAtPath("/Lidar1.xformOp:translate")
    translate.Set(Gf.Vec3d(np.nan, 0, 0))
    for _ in range(2):
        assert [len(output.frames) for output in sim.step(0.1).values()] == [1, 0, 1]
    assert caplog.text.count("/Lidar1 has no pose") == 1
    translate.Set(Gf.Vec3d(0, 0, 0))
    assert [len(output.frames) for output in sim.step(0.1).values()] == [1, 1, 1]


def test_a_held_frame_keeps_its_points_while_its_like_are_reused(device):
    sim = Simulator(fleet(3), device)
    held = read(sim.step(0.1)["/Lidar1"].frames[0])["Coordinates"]
    before = held.copy()
    for _ in range(12):
        sim.step(0.1)
    np.testing.assert_array_equal(held, before)


def test_threads_that_step_one_simulator_take_turns_and_lose_no_scan(device):
    sim, stamps = Simulator(fleet(1), device), []

    def run():
        for _ in range(25):
            stamps.extend(frame.start_ns for frame in sim.step(0.1)["/Lidar0"].frames)

    threads = [threading.Thread(target=run) for _ in range(4)]
    for call in (threading.Thread.start, threading.Thread.join):
        list(map(call, threads))
    assert sorted(stamps) == list(range(0, 10**10, 10**8))


def test_isaac_sims_nested_product_is_no_error_and_leaves_the_sensor_its_own(device, caplog):
    stage = fleet(0)
    add_sensor(stage, "/Lidar", "OmniLidar", "OmniSensorGenericLidarCoreAPI")
    add_product(stage, "/Lidar/RenderedOutputs", ["/Lidar"], Gmo=[], Metadata=[])
    for name, source in (("Gmo", "GenericModelOutput"), ("Metadata", "RtxSensorMetadata")):
        stage.GetAttributeAtPath(f"/Lidar/RenderedOutputs/{name}.sourceName").Set(source)
    sim = Simulator(stage, device)
    assert [key for key, output in sim.step(0.1).items() if output.frames] == ["/Lidar"]
    assert [key for key, product in sim.products.items() if product.sensor_paths or product.errors] == ["/Lidar"]
    assert not caplog.text
