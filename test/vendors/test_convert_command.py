"""`sensor-sim convert` and `sensor-sim presets`."""

import os
import resource
import subprocess
import sys

import numpy as np
import pytest
from pxr import Usd
from stages import add_room, author, distance_to_room, new_stage, scan
from vendor_files import FIRETIMES, HESAI, ISAAC, SAMPLES, authored_from, write

from sensor_sim import presets
from sensor_sim.cli import main
from sensor_sim.lidar.core import model as core
from sensor_sim.lidar.core.settings import is_from_isaac
from sensor_sim.sensors.attributes import Authored


def convert(*arguments):
    return main(["convert", *map(str, arguments)])


@pytest.mark.parametrize("name", [*SAMPLES, "livox_avia"])
def test_a_converted_file_stands_alone_with_documented_attributes_of_their_own_types(tmp_path, name):
    source = write(tmp_path / name, SAMPLES[name]) if name in SAMPLES else name
    assert convert(source, tmp_path / "out.usda") == 0
    stage = Usd.Stage.Open(str(tmp_path / "out.usda"))
    authored = Authored.of(stage.GetDefaultPrim())
    known = core.MODEL.attributes(authored)
    assert (authored.path, authored.type_name) == ("/Lidar", "OmniLidar")
    assert authored.types == {full: known[full].type for full in authored.values}
    assert not is_from_isaac(authored)
    assert not authored.changed_names(authored_from(source))
    assert not stage.GetRootLayer().GetCompositionAssetDependencies()


def test_a_converted_file_is_a_level_sensor_when_referenced(tmp_path, device):
    firetimes = write(tmp_path / "times.csv", FIRETIMES)
    out = tmp_path / "new folder" / "it's.usdc"
    assert convert(write(tmp_path / "unit.csv", HESAI), out, "--firetimes", firetimes, "--rate", 20) == 0
    stage = new_stage()
    add_room(stage)
    lidar = stage.DefinePrim("/Robot/Lidar")
    lidar.GetReferences().AddReference(str(out))
    author(lidar, "omni:sensor:Core:", elementsCoordsType="CARTESIAN", rangeAccuracyM=0)
    cloud = scan(stage, device, seconds=0.05)
    assert cloud["Counts"][0] == 3 * 900
    assert distance_to_room(cloud["Coordinates"]).max() < 1e-4
    assert np.diff(cloud["TimeOffsetNs"][:3]).tolist() == [31_488, 19_560]


def test_a_name_in_a_file_stays_text(tmp_path):
    name = 'a"\n}\ndef Cube "B" { \N{DEGREE SIGN}'
    assert convert(write(tmp_path / "profile.json", ISAAC | {"name": name}), tmp_path / "out.usda") == 0
    stage = Usd.Stage.Open(str(tmp_path / "out.usda"))
    assert [prim.GetAttribute("omni:sensor:marketName").Get() for prim in stage.Traverse()] == [name]


def test_an_existing_file_is_replaced_only_on_request_and_only_by_a_good_one(tmp_path, capsys):
    out = write(tmp_path / "out.usda", "mine")
    assert convert("hesai_xt32", out) == 1
    assert "--force" in capsys.readouterr().err
    assert convert(write(tmp_path / "bad.csv", "nothing"), out, "--force") == 1
    assert out.read_text() == "mine"
    assert convert("hesai_xt32", out, "--force") == 0
    assert "PandarXT-32" in out.read_text()


@pytest.mark.parametrize("name", ["out.usda", "out.usdc"])
def test_a_full_disk_leaves_the_old_file_and_a_later_success_keeps_its_permissions(tmp_path, capsys, name):
    out = write(tmp_path / name, "mine")
    out.chmod(0o640)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        status = convert("hesai_xt32", out, "--force")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, [file.read_text() for file in tmp_path.iterdir()]) == (1, ["mine"])
    assert "cannot write it" in capsys.readouterr().err
    assert (convert("hesai_xt32", out, "--force"), out.stat().st_mode & 0o777) == (0, 0o640)


def test_accents_in_an_ascii_locale(tmp_path):
    source, out = write(tmp_path / "é.json", ISAAC | {"name": "Télémètre"}), tmp_path / "dé" / "é.usda"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-m", "sensor_sim.cli", "convert", source, out], env=ascii_only)
    assert printed.decode().startswith(rf"{out}: T\xe9l\xe9m\xe8tre at /Lidar")
    assert "Télémètre" in out.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("source", "out", "cause"),
    [
        ("hesai_xt32", "a.txt", "must end in"),
        ("a.usda", "b.usda", "does not exist"),
        ("hesai_xt32", "file/a.usda", "write"),
    ],
)
def test_a_bad_command_is_one_line(tmp_path, capsys, source, out, cause):
    write(tmp_path / "file", "")
    assert convert(source, tmp_path / out) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_presets_lists_them_all_and_shows_one_in_full(capsys):
    assert main(["presets"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:-2]] == presets.names()
    assert main(["presets", "ouster_os1"]) == 0
    figures, shown = presets.figures("ouster_os1"), capsys.readouterr().out
    assert all(part in shown for part in (figures.source, figures.approximated, str(presets.path("ouster_os1"))))


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_early_ends_the_command_in_silence(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    command = sys.executable, "-m", "sensor_sim.cli", "presets", "ouster_os1"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": unbuffered}
    with os.fdopen(writer, "w") as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, env=environment, check=False)
    assert (result.returncode, result.stderr) == (141, b"")


def test_any_other_broken_pipe_is_reported(monkeypatch, capfd):
    def run(_):
        raise BrokenPipeError("a worker has gone")

    monkeypatch.setattr("sensor_sim.commands.presets.run", run)
    assert main(["presets"]) == 1
    assert "a worker has gone" in capfd.readouterr().err
