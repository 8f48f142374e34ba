"""`sensor-sim repair`, judged by two independent readers."""

import contextlib
import lzma
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import mcap.reader
import mcap.writer
import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader

from sensor_sim.bag import BagWriter
from sensor_sim.cli import main
from sensor_sim.wire.messages import TF_STATIC, Message, Topic, clock_message, serialize, typestore

FIRST_RELEASE = Path(__file__).with_name("first_release.mcap.xz")  # of `messages()`, as version 0.1.0 wrote them
TEXT, LATE = Topic("/text", "std_msgs/msg/String"), Topic("/late", "std_msgs/msg/UInt8MultiArray")


def messages():
    """Three seconds of small and large messages, some of which end in zeros."""
    yield Message(TF_STATIC, 0, serialize(TF_STATIC.type, transforms=[]))
    for tick in range(60):
        time_ns = tick * 50_000_000
        yield clock_message(time_ns)
        yield Message(TEXT, time_ns, serialize(TEXT.type, data=f"{tick:02}" * (300_000 if tick % 20 == 9 else 20)))
        if tick > 30:
            yield Message(LATE, time_ns, b"\0\1\0\0" + bytes(12))


WRITTEN = [(each.topic.name, each.time_ns, each.data) for each in messages()]


@pytest.fixture(scope="module", params=["this version", "the first release"])
def content(request, tmp_path_factory):
    """The bytes of a whole MCAP file."""
    if request.param == "the first release":
        return lzma.decompress(FIRST_RELEASE.read_bytes())
    with BagWriter(tmp_path_factory.mktemp("whole") / "bag") as bag:
        for message in messages():
            bag.write(message)
    return (bag.path / "bag.mcap").read_bytes()


@pytest.fixture
def bag(tmp_path):
    (tmp_path / "a renamed bag").mkdir()
    return tmp_path / "a renamed bag"


def repair(bag):
    return main(["repair", str(bag)])


def leave(bag, content):
    (bag / "metadata.yaml").unlink(missing_ok=True)
    (bag / "bag.mcap").write_bytes(content)


def files(bag):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in bag.iterdir()}


def read(bag):
    """Every message, once rosbags, and mcap with and without the index, agree on them and on their count."""
    with AnyReader([bag]) as reader:
        found = [(connection.topic, time_ns, bytes(data)) for connection, time_ns, data in reader.messages()]
        assert sum(topic.msgcount for topic in reader.topics.values()) == reader.message_count == len(found)
    for reader_class in (mcap.reader.SeekingReader, mcap.reader.NonSeekingReader):
        with (bag / "bag.mcap").open("rb") as file:
            stored = reader_class(file, validate_crcs=True).iter_messages(log_time_order=False)
            in_order = [(channel.topic, message.log_time, message.data) for _, channel, message in stored]
        assert sorted(in_order) == sorted(found)
    with (bag / "bag.mcap").open("rb") as file:
        assert mcap.reader.make_reader(file).get_summary().statistics.message_count == len(found)
    return in_order


def ends(content):
    """The offset at which each message ends."""
    offsets = [0]
    for _, time_ns, data in WRITTEN:
        record = 2 * time_ns.to_bytes(8, "little") + data
        offsets.append(content.index(record, offsets[-1]) + len(record))
    return np.array(offsets[1:])


def cuts(content, count):
    """Seeded offsets. Most of the bytes are in a few large messages, so most cuts are put near the end of one."""
    rng = np.random.default_rng(0)
    near = rng.choice(ends(content), count) + rng.integers(-40, 700, count) * rng.integers(0, 2, count)
    return [*near, *rng.integers(0, len(content), count // 8), *(len(content) - rng.integers(1, 5000, count // 8))]


def test_a_bag_that_is_cut_anywhere_gets_back_every_whole_message(content, bag):
    offsets = ends(content)
    for size in (0, 5, 20, 50, 90, 200, len(content) - 1, len(content), *cuts(content, 40)):
        leave(bag, content[:size])
        assert repair(bag) == 0
        assert read(bag) == WRITTEN[: np.sum(offsets <= size)], size


def test_a_repaired_bag_has_the_types_and_qos_of_a_closed_one(content, bag):
    leave(bag, content[:-9000])
    assert repair(bag) == 0
    metadata = yaml.safe_load((bag / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    topics = {each["topic_metadata"]["name"]: each["topic_metadata"] for each in metadata["topics_with_message_count"]}
    assert len(topics) == 4
    assert all(each["type_description_hash"] == typestore().hash_rihs01(each["type"]) for each in topics.values())
    with AnyReader([bag]) as reader:
        (qos,) = reader.topics["/tf_static"].connections[0].ext.offered_qos_profiles
    assert (qos.durability.name, qos.reliability.name, qos.history.name) == ("TRANSIENT_LOCAL", "RELIABLE", "KEEP_LAST")


def test_zeros_after_a_power_cut_never_become_a_message(content, bag):
    offsets = ends(content)
    for size in cuts(content, 8):
        leave(bag, content[:size] + bytes(1_300_000))
        assert repair(bag) == 0
        assert read(bag) == WRITTEN[: np.sum(offsets <= len(content[:size].rstrip(b"\0")))], size


def test_old_metadata_beside_a_cut_file_is_replaced(content, bag):
    leave(bag, content)
    assert repair(bag) == 0
    assert (bag / "bag.mcap").read_bytes() == content
    os.truncate(bag / "bag.mcap", ends(content)[9])
    assert (repair(bag), read(bag)) == (0, WRITTEN[:10])
    os.truncate(bag / "metadata.yaml", 100)
    assert (repair(bag), read(bag)) == (0, WRITTEN[:10])


def test_a_whole_bag_is_not_touched(content, bag, capsys):
    leave(bag, content)
    assert repair(bag) == 0
    before = files(bag)
    assert (repair(bag), files(bag)) == (0, before)
    assert "needs no repair" in capsys.readouterr().out


@contextlib.contextmanager
def room_up_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_repair_that_is_stopped_at_any_point_loses_nothing(content, bag, capsys):
    """A full disk stops it part-way, in the same states as a kill would."""
    end = ends(content)[100]
    leave(bag, content[: end + 20])
    for size in (0, end, end, end + 1, end + 30, end + 1000, end + 4000):
        with room_up_to(size):
            status = repair(bag)
        assert (status, list(files(bag))) == (1, ["bag.mcap"])
        assert "File too large; no message is lost" in capsys.readouterr().err
    assert (repair(bag), read(bag)) == (0, WRITTEN[:101])


def test_damage_in_the_middle_never_costs_what_follows_it(content, bag):
    rng, offsets = np.random.default_rng(0), ends(content)
    for at in (*rng.integers(0, 1500, 20), *(rng.choice(offsets[:-20], 30) + rng.integers(0, 12, 30))):
        damaged = bytearray(content[: offsets[-1]])
        damaged[at] ^= rng.integers(1, 256)
        leave(bag, damaged)
        status = repair(bag)
        now = (bag / "bag.mcap").read_bytes()
        assert now == damaged if status else now.startswith(damaged), at


def foreign(bag):
    with (bag / "bag.mcap").open("wb") as file:
        writer = mcap.writer.Writer(file, use_chunking=False)
        writer.start("ros2", "libmcap")
        writer.add_message(writer.register_channel("/a", "cdr", 0), 0, bytes(range(200)), 0)


@pytest.mark.parametrize(
    ("fill", "cause"),
    [
        (lambda bag: None, "0 .mcap files"),
        (lambda bag: [(bag / name).touch() for name in ("a.mcap", "b.mcap")], "2 .mcap files"),
        (lambda bag: leave(bag, b"my notes"), "not an MCAP file"),
        (foreign, "written by 'libmcap'"),
    ],
)
def test_what_is_not_our_bag_is_refused_and_unchanged(bag, capsys, fill, cause):
    fill(bag)
    before = files(bag)
    assert (repair(bag), files(bag)) == (1, before)
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_file_or_nothing_is_refused(bag, capsys):
    leave(bag, b"")
    assert [repair(bag / "bag.mcap"), repair(bag / "absent")] == [1, 1]
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == ["folder", "exist"]


def test_a_bag_that_is_being_written_is_refused(tmp_path, capsys):
    with BagWriter(tmp_path / "bag") as writer:
        for message in messages():
            writer.write(message)
        assert repair(writer.path) == 1
    assert "still being written" in capsys.readouterr().err
    assert read(writer.path) == WRITTEN


@pytest.mark.parametrize("name", ["é: #1".encode(), "é".encode("latin-1")])
def test_a_bag_s_name_may_be_any_bytes(tmp_path, name):
    with BagWriter(tmp_path / os.fsdecode(name)) as writer:
        writer.write(clock_message(7))
    with AnyReader([writer.path]) as reader:
        assert len(list(reader.messages())) == 1


def test_the_file_keeps_within_a_second_of_the_bag_s_time_on_a_slow_disk(tmp_path, monkeypatch):
    store = BagWriter._store
    monkeypatch.setattr(BagWriter, "_store", lambda *arguments: (time.sleep(0.02), store(*arguments)))
    with BagWriter(tmp_path / "bag") as writer:
        for tenth in range(47):
            writer.write(clock_message(tenth * 10**8))
        shutil.copytree(writer.path, tmp_path / "copy")
    assert repair(tmp_path / "copy") == 0
    assert read(tmp_path / "copy")[-1][1] >= 36 * 10**8


def test_one_small_message_reaches_the_file_although_no_other_follows(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        writer.write(clock_message(7))
        deadline = time.monotonic() + 30
        while clock_message(7).data not in (writer.path / "bag.mcap").read_bytes():
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_a_killed_recording_is_the_start_of_one_that_was_not(world, record, tmp_path, device):
    words = "-p", "products:=lidar", "--duration"
    expected, bag = read(record(*words, "2")), tmp_path / "killed" / "bag"
    command = sys.executable, "-m", "sensor_sim.cli", "record", world, bag, "--device", device, *words, "10000"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and sum(path.stat().st_size for path in bag.glob("*.mcap")) < 4_000_000:
            time.sleep(0.01)
        refused = repair(bag)
        process.kill()
    assert (refused, process.returncode, repair(bag)) == (1, -signal.SIGKILL, 0)
    assert read(bag)[: len(expected)] == expected
