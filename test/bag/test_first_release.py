"""What users stored with version 0.1.0: three converted sensors, a rig of them, and the bag that it recorded."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from messages import decoded_bag, records, stamp_ns
from rosbags.rosbag2 import Reader

from sensor_sim.cli import main
from sensor_sim.wire.messages import typestore


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("first_release_run.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    monkeypatch.chdir(tmp_path)


def test_its_bag_is_whole_and_has_todays_message_types(capsys):
    assert main(["repair", "bag"]) == 0
    assert "needs no repair" in capsys.readouterr().out
    with Reader(Path("bag")) as bag:
        digests = {each.msgtype: each.digest for each in bag.connections}
    assert sum(name.startswith("sensor_sim/") for name in digests) == 4
    assert digests == {name: typestore().hash_rihs01(name) for name in digests}
    assert sum(map(len, decoded_bag(Path("bag")).values())) == 57


@pytest.mark.parametrize("poses", ["drive.tum", "bag"])
def test_its_rig_and_sensors_give_the_same_run(device, poses):
    assert (
        main(["record", "room.usda", "again", "--params-file", "rig.yaml", "--poses", poses, "--device", device]) == 0
    )
    old, new = decoded_bag(Path("bag")), decoded_bag(Path("again"))
    for topic in ("/scan", "/laser/scan_info", "/top/scan_info", "/radar/scan_info"):
        headers = [[(stamp_ns(each), each.header.frame_id) for each in run[topic]] for run in (old, new)]
        assert headers[0] == headers[1]
    for before, after in zip(old["/scan"], new["/scan"], strict=True):
        assert np.median(abs(before.ranges - after.ranges)) < 0.03  # noise
        assert (before.angle_min, before.range_max) == (after.angle_min, after.range_max)
    for before, after in zip(old["/top/scan_info"], new["/top/scan_info"], strict=True):
        np.testing.assert_allclose(after.frame_end_pos_m, before.frame_end_pos_m, atol=1e-6)
        assert records(new["/top/points"][0]).size > 0.95 * before.max_points
    assert np.unique(records(new["/top/points"][0])["ring"]).tolist() == list(range(16))
    assert records(new["/radar/points"][0]).size > 0
