"""A stage opened from a path has the files as they were at that moment, and shares nothing with any other."""

import os
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from pxr import Sdf, Tf, Usd, UsdGeom, UsdUtils, Vt

from sensor_sim import SensorSimError
from sensor_sim.scene import Scene, open_stage

CLIPS = 'dictionary default = {{ string primPath = "/Room"\n {} }}'
ARCS = {
    "sublayer": '(subLayers = [@{}@])\nover "Room" {{}}',
    "reference": 'def "Room" (references = @{}@</Room>) {{}}',
    "payload": 'def "Room" (payload = @{}@</Room>) {{}}',
    "variant": 'def "Room" (variants = {{string v = "a"}}\n variantSets = "v") '
    '{{\n variantSet "v" = {{\n "a" (references = @{}@</Room>) {{\n}}\n}}\n}}',
    "clip": 'def Sphere "Room" (clips = {{ dictionary default = {{ string primPath = "/Room"\n'
    "asset[] assetPaths = [@{}@]\n double2[] active = [(0, 0)]\n}}\n}}) {{\n double radius\n}}",
}


def write_room(path, radius):
    stage = Usd.Stage.CreateInMemory()
    room = UsdGeom.Sphere.Define(stage, "/Room")
    room.CreateRadiusAttr().Set(radius, 0)
    heavy = room.GetPrim().CreateAttribute("heavy", Sdf.ValueTypeNames.FloatArray)
    heavy.Set(Vt.FloatArray.FromNumpy(np.linspace(0, radius, 50_000, dtype=np.float32)), 0)
    stage.SetDefaultPrim(room.GetPrim())
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name("draft" + path.suffix.replace("usdz", "usdc"))
    stage.GetRootLayer().Export(str(draft))
    if path.suffix == ".usdz":
        top = path.with_name("top.usda")
        top.write_text('#usda 1.0\n(defaultPrim = "Room")\ndef "Room" (references = @./draft.usdc@) {}')
        UsdUtils.CreateNewUsdzPackage(str(top), str(draft := path.with_name("draft.usdz")))
    shutil.copyfile(draft, path)  # in place, as `cp` does


def write_world(folder, arc, asset):
    (folder / "world.usda").write_text("#usda 1.0\n" + ARCS[arc].format(asset))
    return folder / "world.usda"


def radius(stage):
    return stage.GetPrimAtPath("/Room").GetAttribute("radius").Get(0)


@pytest.mark.parametrize(  # a clip's own references are not composed, and the package has one
    ("arc", "suffix"), [pair for pair in product(ARCS, ["usda", "usdc", "usd", "usdz"]) if pair != ("clip", "usdz")]
)
def test_each_stage_keeps_the_files_as_they_were_when_it_opened(tmp_path, arc, suffix):
    room, world = tmp_path / "assets" / f"room.{suffix}", write_world(tmp_path, arc, f"./assets/room.{suffix}")
    stages = []
    for size in (1, 2, 3):
        write_room(room, size)
        stages.append(open_stage(world))
    room.write_bytes(b"")
    assert [radius(stage) for stage in stages] == [1, 2, 3]
    shutil.rmtree(room.parent)
    for stage in stages:  # which composes it anew
        stage.GetPrimAtPath("/Room").SetActive(False)
        stage.GetPrimAtPath("/Room").SetActive(True)
    assert [radius(stage) for stage in stages] == [1, 2, 3]
    if arc != "clip":
        assert [stage.GetAttributeAtPath("/Room.heavy").Get(0)[-1] for stage in stages] == [1, 2, 3]


@pytest.mark.parametrize("suffix", ["usdc", "usdz"])
def test_a_binary_root_may_be_overwritten(tmp_path, suffix):
    write_room(path := tmp_path / f"room.{suffix}", 1)
    first = open_stage(path)
    write_room(path, 2)
    second = open_stage(path)
    path.write_bytes(b"")
    assert [stage.GetAttributeAtPath("/Room.heavy").Get(0)[-1] for stage in (first, second)] == [1, 2]


@pytest.mark.parametrize("asset", ["room.usda", "{}/room.usda", "../{.name}/room.usda"])
@pytest.mark.parametrize("arc", ["sublayer", "reference"])
def test_edits_to_any_layer_stay_on_their_own_stage(tmp_path, arc, asset):
    write_room(tmp_path / "room.usda", 1)
    world = write_world(tmp_path, arc, asset.format(tmp_path))
    users, edited, other = Usd.Stage.Open(str(world)), open_stage(world), open_stage(world)
    for stage, size in ((users, 5), (edited, 7)):
        spec = stage.GetAttributeAtPath("/Room.radius").GetPropertyStack(0)[0]
        spec.layer.SetTimeSample(spec.path, 0, float(size))
    edited.DefinePrim("/Extra")
    stages = users, edited, other, open_stage(world)
    assert [radius(stage) for stage in stages] == [5, 7, 1, 1]
    assert [bool(stage.GetPrimAtPath("/Extra")) for stage in stages] == [False, True, False, False]


@pytest.mark.parametrize("session", [False, True])
def test_an_asset_that_an_edit_references_is_private_too(tmp_path, session):
    (world := tmp_path / "world.usda").write_text("#usda 1.0\n")
    room, stages = tmp_path / "room.usdc", []
    for size in (1, 2):
        write_room(room, size)
        stages.append(stage := open_stage(world))
        stage.SetEditTarget(stage.GetSessionLayer() if session else stage.GetRootLayer())
        stage.DefinePrim("/Room").GetReferences().AddReference(str(room))
    room.write_bytes(b"")
    assert [stage.GetAttributeAtPath("/Room.heavy").Get(0)[-1] for stage in stages] == [1, 2]
    stage.GetPrimAtPath("/Room").GetReferences().RemoveReference(Sdf.Reference(str(room)))
    assert not stage.GetAttributeAtPath("/Room.heavy")


@pytest.mark.parametrize(("template", "stride", "offset"), [("###", 2, None), ("#.##", 0.5, 0.25), ("##", 1, -0.5)])
def test_a_template_of_clips_plays_as_in_usd(tmp_path, template, stride, offset):
    for code in np.arange(1, 6, stride)[[0, 2, -1]].tolist():
        name = f"{code:.2f}" if "." in template else f"{code:0{len(template)}d}"
        samples = f"{{{code - 1}: {code * 10}, {code + 1}: {code * 10 + 3}}}"
        (tmp_path / f"clip.{name}.usda").write_text(
            f'#usda 1.0\ndef "Room" {{\ndouble radius.timeSamples = {samples}\n}}'
        )
    settings = f'string templateAssetPath = "./clip.{template}.usda"\n double templateStride = {stride}\n'
    settings += "double templateStartTime = 1\n double templateEndTime = 6\n"
    settings += f"double templateActiveOffset = {offset}\n" * bool(offset)
    (world := tmp_path / "world.usda").write_text(
        f'#usda 1.0\ndef Sphere "Room" (clips = {{{CLIPS.format(settings)}\n}}) {{\n double radius\n}}'
    )

    def play(stage):
        return [stage.GetAttributeAtPath("/Room.radius").Get(code) for code in np.arange(0, 7, 0.1)]

    expected, stage = play(Usd.Stage.Open(str(world))), open_stage(world)
    for clip in tmp_path.glob("clip.*"):
        clip.unlink()
    assert len(set(expected)) > 5
    assert play(stage) == pytest.approx(expected)


def test_saving_is_refused_and_an_export_stands_alone(tmp_path):
    write_room(tmp_path / "room.usda", 4)
    world = write_world(tmp_path, "reference", "room.usda")
    before, stage = world.read_text(), open_stage(world)
    stage.DefinePrim("/Extra")
    with pytest.raises(Tf.ErrorException, match="saving not allowed"):
        stage.Save()
    assert world.read_text() == before
    stage.Export(str(tmp_path / "flat.usda"))
    stage.GetRootLayer().Export(str(tmp_path / "root.usda"))
    for name in ("flat.usda", "root.usda"):
        for again in (Usd.Stage.Open(str(tmp_path / name)), open_stage(tmp_path / name)):
            assert (radius(again), bool(again.GetPrimAtPath("/Extra"))) == (4, True)


@pytest.mark.parametrize("content", [None, b"PXR-USDC but damaged"])
def test_a_lost_asset_is_named_by_its_file(tmp_path, content):
    if content:
        (tmp_path / "room.usdc").write_bytes(content)
    with pytest.raises(SensorSimError, match=r"room\.usdc") as refusal:
        Scene(write_world(tmp_path, "reference", "room.usdc"))
    assert "SDF_FORMAT_ARGS" not in str(refusal.value)
    assert "sensor_sim-" not in str(refusal.value)


def test_an_accented_path_opens_in_an_ascii_locale(tmp_path):
    write_room(tmp_path / "dé" / "room.usdc", 4)
    world = write_world(tmp_path / "dé", "reference", "room.usdc")
    program = "import sys, sensor_sim.scene as s; assert s.Scene(sys.argv[1]).static.shapes"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", program, world], env=os.environ | locale, check=True)


def test_a_path_that_is_not_utf8_is_refused(tmp_path):
    (path := tmp_path / os.fsdecode(b"d\xe9.usda")).write_text("#usda 1.0\n")
    with pytest.raises(SensorSimError, match="not UTF-8"):
        open_stage(path)
