import random

import pytest

from sensor_sim import SensorSimError
from sensor_sim.rig import Rig, read_parameters

CLEAN = """/**:
  ros__parameters:
    publish_tf: false
    top:
      model: velodyne_vlp16
      xyz: [0, 0, 0.18]
      layout: [ouster, native]
"""


def read_rig(path):
    return Rig(read_parameters(path))


def write(tmp_path, text, encoding="utf-8"):
    (tmp_path / "rig.yaml").write_bytes(text.encode(encoding))
    return tmp_path / "rig.yaml"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("/**", "sensor_sim").replace("false", "'No'").replace("0.18", "18e-2"), "utf-8"),
        (CLEAN.replace("[0, 0, 0.18]", "0 0 0.18").replace("[ouster, native]", "Ouster, native"), "utf-8"),
        (CLEAN.replace("/**", "/robot/sensor_sim") + "amcl:\n  ros__parameters:\n    top: {xyz: 3}\n", "utf-8"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rig(tmp_path, text, encoding):
    clean, other = read_rig(write(tmp_path, CLEAN)), read_rig(write(tmp_path, text, encoding))
    assert (other.options, other.sensors) == (clean.options, clean.sensors)
    assert clean.sensors["top"].xyz == (0, 0, 0.18)


def test_sections_match_a_node_by_ros_wildcards(tmp_path):
    owners = ["/**", "/*/sim", "/a/sim", "/b/sim", "sim", "/**/sim", "/a/*"]
    path = write(tmp_path, "".join(f"{owner}:\n  ros__parameters: {{p{k}: 1}}\n" for k, owner in enumerate(owners)))
    assert list(read_parameters(path, "/a/sim")) == ["p0", "p1", "p2", "p5", "p6"]
    assert list(read_parameters(path, "/sim")) == ["p0", "p4", "p5"]


def test_named_files_are_found_beside_the_parameter_file(tmp_path):
    (tmp_path / "mine.usda").touch()
    path = write(tmp_path, CLEAN.replace("velodyne_vlp16", "mine.usda"))
    assert read_parameters(path)["top.model"] == str(tmp_path / "mine.usda")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "    top:\n      model: x\n", r"'top' is given twice.*line 8"),
        (CLEAN + "    top.model: x\n", "top.model' is given twice"),
        (CLEAN.replace("      xyz", "\txyz"), "line 6"),
        (CLEAN.replace("ros__", "ros_"), "two underscores"),
        ("", "no 'name: value' pairs"),
        ("- 1\n- 2\n", "no 'name: value' pairs"),
        ("a: &a {b: *a}\n", "over 100000 entries"),
        ("a:\n  ros__parameters: {x: 1}\nb:\n  ros__parameters: {x: 1}\n", "no section for 'sensor_sim'"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(SensorSimError, match=cause):
        read_rig(write(tmp_path, text))


def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        at = rng.randrange(len(CLEAN))
        damage = rng.choice(
            ["", "\n", ":", "[", "{", "&x ", "*", "!!", ".", "~", "-", "\0", "1e999", "2001-13-45", "? "]
        )
        try:
            read_rig(write(tmp_path, CLEAN[:at] + damage + CLEAN[at + rng.choice([0, 1, 8]) :]))
        except SensorSimError:
            refused += 1
    assert 100 < refused < 300


TOP = {"model": "velodyne_vlp16", "xyz": (0, 0, 0.18), "layout": ["ouster", "native"]}
NESTED = {"publish_tf": False, "clock": "wall", "top": TOP}


@pytest.mark.parametrize(
    "given",
    [
        NESTED,
        {"publish_tf": False, **{f"top.{name}": value for name, value in TOP.items()}},
        {"/**": {"ros__parameters": NESTED}},
        {"sensor_sim": {"ros__parameters": NESTED}},
    ],
)
def test_a_dict_gives_the_same_rig_as_a_file(tmp_path, given):
    from_file, from_dict = Rig.read(write(tmp_path, CLEAN)), Rig.read(given)
    assert (from_dict.options, from_dict.sensors) == (from_file.options, from_file.sensors)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"publish_tff": False}, "did you mean publish_tf"),
        ({"/**": NESTED}, "must be nested under"),
        ({"top": TOP, "top.model": "other"}, "given twice"),
        ([NESTED], "or a dict"),
    ],
)
def test_an_unclear_dict_is_refused_with_its_cause(given, cause):
    with pytest.raises(SensorSimError, match=cause):
        Rig.read(given)
