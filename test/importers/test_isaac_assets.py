"""USD stages whose assets are on a server or another machine."""

import numpy as np
import pytest
from pxr import Usd

from sensor_sim import SensorSimError, Simulator
from sensor_sim.cli import main
from sensor_sim.importers import open_world
from sensor_sim.scene import Scene

SERVER = "omniverse://host.invalid/Library"
HEADER = '#usda 1.0\n(metersPerUnit = 1; upAxis = "Z"; defaultPrim = "A"; subLayers = [{}])\n'


@pytest.fixture
def layer(tmp_path):
    def write(name, text, sublayers=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER.format(sublayers) + text)
        return path

    return write


@pytest.fixture
def world(layer):
    """Each kind of arc, to a server and to other machines, and one within another."""
    layer("copy/props/box.usda", 'def Cube "A" {}')
    layer("copy/props/shelf.usda", f'def "A" {{ def "Near" (references = @./box.usda@) {{}}\n'
          f'def "Far" (payload = @{SERVER}/props/box.usda@) {{}}\n}}')  # fmt: skip
    layer("copy/hall.usda", 'def Sphere "Hall" (references = @D:/Library/props/box.usda@) {}')
    text = f'def "Shelf" (instanceable = true; references = @{SERVER}/props/shelf.usda@) {{}}'
    return layer("mine/world.usda", text, f"@{SERVER}/hall.usda@")


def paths(stage):
    return sorted(each.path for each in Scene(stage).objects())


def test_asset_roots_apply_to_every_arc_at_any_depth(tmp_path, world):
    for roots in ([tmp_path / "copy"], {SERVER: tmp_path / "copy", "D:\\Library": tmp_path / "copy"}):
        assert paths(open_world(world, roots)) == ["/Hall", "/Shelf/Far", "/Shelf/Near"]


def test_asset_roots_apply_to_a_reference_that_an_edit_adds(tmp_path, world):
    stage = open_world(world, [tmp_path / "copy"])
    stage.DefinePrim("/New").GetReferences().AddReference(f"{SERVER}/props/box.usda")
    assert "/New" in paths(stage)


def test_a_stock_sensor_that_an_edit_references_is_not_lost_in_silence(layer):
    stage = open_world(layer("world.usda", ""))
    stage.DefinePrim("/Lidar").GetReferences().AddReference(f"{SERVER}/Sensors/OS1.usd")
    with pytest.raises(SensorSimError, match="OS1.usd"):
        Scene(stage)


def test_a_file_that_is_where_the_stage_says_wins(tmp_path, layer):
    layer("mine/a.usda", 'def "A" { def Cube "Mine" {}\n}')
    layer("copy/a.usda", 'def "A" { def Cube "Copy" {}\n}')
    world = layer("mine/world.usda", 'def "A" (references = @a.usda@) {}')
    assert paths(open_world(world, [tmp_path / "copy"])) == ["/A/Mine"]


def test_a_thousand_missing_parts_are_a_line_for_each_cause_with_the_url_intact(layer):
    arcs = [f"@{SERVER}/a%20b/{n % 50}.usd@" for n in range(1000)] + [f"</visuals/link{n}>" for n in range(59)]
    text = "\n".join(f'def "P{n}" (references = {arc}) {{}}' for n, arc in enumerate([*arcs, "@./gone.usd@"]))
    with pytest.raises(SensorSimError) as caught:
        open_world(layer("world.usda", text))
    lines = str(caught.value).splitlines()
    (remote,) = (line for line in lines if f"50 assets are not found: {SERVER}/a%20b/" in line)
    assert "omniverse://host.invalid=FOLDER" in remote
    assert sum("./gone.usd (/P1059 in world.usda)" in line for line in lines) == 1
    assert sum("/visuals/link" in line and "54 more" in line for line in lines) == 1
    assert [len(line) < 1500 and "skip_missing_assets" in line for line in lines] == [True] * 3


def test_the_option_runs_without_what_is_missing_and_says_so(layer, caplog):
    text = f'def Cube "A" {{}}\ndef "B" (references = [@{SERVER}/b.usd@, </Gone>]) {{}}'
    assert paths(open_world(layer("world.usda", text, "@gone.usd@"), skip_missing_assets=True)) == ["/A"]
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 3
    assert f"{SERVER}/b.usd" in caplog.text


def test_what_rays_would_not_see_never_refuses_a_stage(layer):
    arc = f"(references = @{SERVER}/gone.usd@)"
    text = f"""def Cube "A" (variants = {{ string size = "small" }}; variantSets = "size") {{
        asset texture = @{SERVER}/wood.png@
        variantSet "size" = {{ "small" {{}} "large" {arc} {{}} }}
    }}
    def "Off" (active = false) {{ def "B" {arc} {{}}\n}}
    def Material "Wood" {arc} {{}}"""
    assert paths(open_world(layer("world.usda", text))) == ["/A"]


def test_an_open_stage_is_told_that_roots_need_a_path(tmp_path, world):
    with pytest.raises(SensorSimError, match="asset_roots needs the stage's path"):
        open_world(Usd.Stage.Open(str(world)), [tmp_path / "copy"])


@pytest.mark.parametrize("roots", ["../copy", "[../copy]", f'{{"{SERVER}": ../copy, "D:/Library": ../copy}}'])
def test_a_rig_gives_roots_from_its_own_folder_to_python_and_the_commands(tmp_path, world, roots, device, capsys):
    rig = tmp_path / "mine/rig.yaml"
    rig.write_text(f"/**:\n  ros__parameters:\n    asset_roots: {roots}\n    top.model: rplidar_s2e\n")
    assert len(Simulator(world, device, rig=rig).scene.objects()) == 3
    assert main(["check", str(world), "--params-file", str(rig)]) == 0
    assert "Instances  3 " in capsys.readouterr().out


def test_check_names_the_missing_robot_and_not_the_link_that_it_would_bring(layer, capsys):
    world = layer("world.usda", f'def "Robot" (references = @{SERVER}/robot.usd@) {{}}')
    assert main(["check", str(world), "-p", "top.model:=rplidar_s2e", "-p", "top.parent:=/Robot/base"]) == 1
    assert f"error: /Robot: an asset is not found: {SERVER}/robot.usd" in capsys.readouterr().out


def test_convert_collects_a_stage_into_one_file(tmp_path, world):
    out, roots = tmp_path / "out.usdc", ["--asset-root", str(tmp_path / "copy")]
    assert main(["convert", str(world), str(out)]) == 1
    assert main(["convert", str(world), str(out), *roots]) == 0
    assert not any(Usd.Stage.Open(str(out)).GetRootLayer().GetCompositionAssetDependencies())
    ours, converted = Scene(open_world(world, tmp_path / "copy")), Scene(out)
    assert paths(out) == paths(ours.stage)
    assert np.array_equal(ours.snapshot(0).transform, converted.snapshot(0).transform)


def test_convert_never_replaces_a_file_of_the_world(tmp_path, world, capsys):
    part = tmp_path / "copy/hall.usda"
    before = part.read_text()
    assert main(["convert", str(world), str(part), "--force", "--asset-root", str(part.parent)]) == 1
    assert "own files" in capsys.readouterr().err
    assert part.read_text() == before


def test_asset_roots_apply_to_value_clips(tmp_path, layer):
    layer("copy/clip.usda", 'over "A" { double radius.timeSamples = {0: 7}; }')
    clips = f'asset[] assetPaths = [@{SERVER}/clip.usda@]; string primPath = "/A"; double2[] active = [(0, 0)]'
    world = layer("mine/world.usda", f'def Sphere "A" (clips = {{ dictionary default = {{ {clips} }} }}) {{}}')
    stage = open_world(world, [tmp_path / "copy"])
    assert stage.GetAttributeAtPath("/A.radius").Get(0) == 7
