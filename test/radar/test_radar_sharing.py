"""Radars share their tables and the memory that they work in, and no radar can tell."""

import gc
import tracemalloc

import pytest
from radar_stages import NARROW, add_ground, add_radar, add_target, detections, tune
from stages import new_stage

from sensor_sim import Simulator
from sensor_sim.radar import pipeline

KINDS = [
    {},
    {"cfarMode": "4D", "rangeResM": 1.0},
    {"datacubeMode": "WAVEFORM", "slowTimeSamples": 32, "slowTimePaddingSamples": 64},
    {"waveLengthMm": 12.0, "rangeNoiseSDev": 0.1},
    {"outputFrameOfReference": "WORLD"},
]


def fleet(kinds):
    stage = new_stage()
    for number, kind in enumerate(kinds):
        add_radar(stage, (0, number / 4, 1), path=f"/R{number}", **NARROW, **kind)
    add_ground(stage)
    add_target(stage, "/Near", 15, 3, 3, -4)
    add_target(stage, "/Far", 40, -5, 2, 6)
    return stage


def contents(output):
    return [detections(frame).rows.tobytes() for frame in output.frames]


def test_radars_give_together_what_each_gives_alone_and_held_frames_keep_it(device):
    stage = fleet(KINDS)
    simulator = Simulator(stage, device=device)
    held = simulator.step(0.1)
    simulator.step(0.2)
    for key, output in held.items():
        assert all(contents(output))
        assert contents(output) == contents(Simulator(stage, device=device, products=[key]).step(0.1)[key])


def test_retuning_one_radar_to_a_larger_cube_leaves_the_others_as_they_were(device):
    stage = fleet([{}, {}])
    expected = contents(Simulator(stage, device=device).step(0.15)["/R0/Product"])
    simulator, found = Simulator(stage, device=device), []
    for mode in ("WAVEFORM", "FAST", "FAST"):
        found += contents(simulator.step(0.05)["/R0/Product"])
        tune(stage.GetPrimAtPath("/R1"), datacubeMode=mode)
    assert found == expected


def test_sixteen_radars_take_little_more_memory_than_one_and_give_it_back():
    def allocated(count):
        stage = fleet([{}] * count)
        tracemalloc.start()
        simulator = Simulator(stage, device="cpu")
        simulator.step(0.05)
        running = tracemalloc.get_traced_memory()[0]
        del simulator
        gc.collect()
        left = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return running, left

    Simulator(fleet([{}]), device="cpu").step(0.05)  # it loads the kernels
    (one, _), (sixteen, left) = allocated(1), allocated(16)
    assert one > 10e6
    assert sixteen - one < 15 * 0.3e6  # the tensors of a frame take 0.15 MB, and the antenna tables 0.5 MB
    assert left < 2e6


def test_scan_that_is_interrupted_leaves_nothing_in_the_next(monkeypatch):
    stage = fleet([{}, {}])
    expected = contents(Simulator(stage, device="cpu").step(0.05)["/R1/Product"])
    simulator, launches = Simulator(stage, device="cpu"), pipeline.launches

    def interrupted(*arguments):
        yield from launches(*arguments)[:-3]  # the cube is still full
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(pipeline, "launches", interrupted)
        simulator.step(0.05)
    assert contents(simulator.step(0.05)["/R1/Product"]) == expected
