import numpy as np
import stages
from messages import read_bag

from sensor_sim.cli import main
from sensor_sim.demo import STREET

RIG = """/**:
  ros__parameters:
    seed: 7
    ground_truth: true
    lidar:
      layout: [native, velodyne, ouster, autoware, livox]
      rotPatternFiringResDeg: 4
    radar:
      scan.s001.raysPerDeg: 1
"""
TOPICS = ["/radar/points", *(f"/lidar/points{end}" for end in ("", "_velodyne", "_ouster", "_autoware", "_livox"))]


def test_the_node_and_record_give_identical_bytes(probe, start, device, tmp_path):
    rig = tmp_path / "rig.yaml"
    rig.write_text(RIG)
    words = "--params-file", str(rig)
    assert main(["record", str(STREET), str(tmp_path / "bag"), "--duration", "0.3", "--device", device, *words]) == 0
    start(STREET, words=words, max_lag=0)
    heard = {topic: probe.listen(topic, raw=True) for topic in TOPICS}
    probe.clock(0, 37, 250, 300)
    probe.until(lambda: all(len(clouds) >= 3 for clouds in heard.values()))
    stored = read_bag(tmp_path / "bag")
    for topic, clouds in heard.items():
        recorded = [data for name, _, data in stored if name == topic]
        assert len(recorded) == 3
        for data, sent in zip(recorded, clouds, strict=False):
            assert 0 <= len(sent) - len(data) < 4  # DDS pads a message to whole words
            assert sent.startswith(data)


def test_large_and_small_clouds_arrive_whole_and_in_order(probe, start, device, save, tmp_path):
    stage = stages.new_stage()
    stages.add_room(stage)
    for name, rows in (("First", 128), ("Small", 2), ("Last", 120)):
        stages.add_lidar(stage, f"/{name}", elevation=np.linspace(-20, 20, rows))
    path = save(stage)
    assert main(["record", str(path), str(tmp_path / "bag"), "--duration", "0.4", "--device", device]) == 0
    start(path, clock="step")
    heard = {topic: probe.listen(topic, raw=True) for topic in ("/first/points", "/small/points", "/last/points")}
    probe.step(0.4)
    probe.until(lambda: all(len(clouds) == 4 for clouds in heard.values()))
    stored = read_bag(tmp_path / "bag")
    assert [len(clouds[0]) > 1 << 20 for clouds in heard.values()] == [True, False, True]
    for topic, clouds in heard.items():
        recorded = [data for name, _, data in stored if name == topic]
        assert [sent.startswith(data) for data, sent in zip(recorded, clouds, strict=True)] == [True] * 4
