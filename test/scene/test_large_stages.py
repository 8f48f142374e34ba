"""Among many prims, an edit patches the tables instead of making them anew, and gives what a fresh load gives."""

import numpy as np
import pytest
from flattening import assert_same_triangles, by_scene, stage_of
from pxr import Sdf, Usd, UsdGeom, UsdSemantics
from stages import add_box, add_lidar, add_mesh, add_sensor, label, new_stage, place, read

from sensor_sim import Simulator
from sensor_sim.scene import Scene, kinds, mirror, problems
from sensor_sim.scene.content import static
from sensor_sim.scene.reading import reader

PRIMS = 400
CHANNELS = ["InstanceId", "ClassId"]


def spot(rng):
    angle, distance_m = rng.uniform(0, 2 * np.pi), rng.uniform(8, 40)
    return distance_m * np.cos(angle), distance_m * np.sin(angle), rng.uniform(-1, 1)


def add_something(stage, path, rng):
    if rng.random() < 0.5:
        return add_box(stage, path, spot(rng), material=str(rng.choice(["steel", "wood"])))
    if rng.random() < 0.2:
        return place(UsdGeom.Sphere.Define(stage, path), spot(rng))
    return add_mesh(stage, path, rng.normal(size=(3, 3)), [(0, 1, 2)], spot(rng))


def crowded(rng, per_group=20):
    stage = new_stage()
    for number in range(PRIMS):
        add_something(
            stage, f"{UsdGeom.Xform.Define(stage, f'/World/G{number // per_group}').GetPath()}/P{number}", rng
        )
    lidar = add_lidar(stage, elevation=[-2, 0, 2])
    lidar.CreateRelationship("sensorSim:ignore").SetTargets(["/World/G0"])
    return stage


def edit(stage, rng):
    prims = list(Usd.PrimRange.AllPrims(stage.GetPrimAtPath("/World")))[1:]
    few = prims[: 60 if rng.random() < 0.7 else None]  # so that some are edited again
    prim, kind = few[rng.integers(len(few))], rng.integers(8)
    if kind < 2:
        place(prim, spot(rng) if prim.IsA(UsdGeom.Gprim) else rng.normal(size=3))
    elif kind == 2:
        visibility = UsdGeom.Imageable(prim).GetVisibilityAttr()
        visibility.Set("invisible" if visibility.Get() == "inherited" else "inherited")
    elif kind == 3:
        add_something(stage, prim.GetPath().ReplaceName(f"New{rng.integers(10**6)}"), rng)
    elif kind == 4 and prim.IsA(UsdGeom.Gprim):
        stage.RemovePrim(prim.GetPath())
    elif kind == 5:
        prim.SetActive(not prim.IsActive())
    elif kind == 6:
        label(prim, "concrete")
    elif kind == 7:
        UsdSemantics.LabelsAPI.Apply(prim, "class").CreateLabelsAttr([rng.choice(["car", "tree"])])


def observed(sim):
    """A scan and the boxes, with names in place of ids."""
    cloud, scene = read(*sim.step(0.1)["/Lidar"].frames), sim.scene
    names, boxes = {found.instance_id: found.path for found in scene.objects()}, scene.boxes(0, labelled_only=False)
    labels = zip(cloud["InstanceId"], cloud["ClassId"], cloud["MaterialId"], strict=True)
    hits = [(names[instance], scene.classes[kind], material) for instance, kind, material in labels]
    by_name = sorted(boxes, key=lambda box: names[box["instance_id"]])
    labelled = sorted(names[number] for number in scene.boxes(0)["instance_id"])
    return hits, labelled, cloud["Coordinates"], [(*box["center"], *box["size"]) for box in by_name]


@pytest.mark.parametrize("seed", range(3))
def test_scans_and_boxes_after_random_edits_equal_those_of_a_fresh_load(seed, device, monkeypatch):
    monkeypatch.setattr(mirror, "REVIEW_WINDOWS", 4)
    rng = np.random.default_rng(seed)
    sim = Simulator(stage := crowded(rng), device, extra_channels=CHANNELS)
    patched = 0
    for step in range(24):
        for _ in range(rng.integers(1, 6)):
            edit(stage, rng)
        hits, labelled, points, boxes = observed(sim)
        patched += len(sim.scene.static_table.tables) > 1
        if step % 4 == 3:
            fresh = observed(Simulator(stage, device, extra_channels=CHANNELS))
            assert (hits, labelled) == fresh[:2]
            np.testing.assert_allclose(points, fresh[2], atol=1e-3)
            np.testing.assert_allclose(boxes, fresh[3], atol=1e-6)
    assert patched > 12


def test_scans_in_flight_do_not_see_later_edits(device):
    stage = crowded(np.random.default_rng(0))
    place(stage.GetPrimAtPath("/Lidar"), (0, 0, 50), (90, 0, -90))
    sim, frames = Simulator(stage, device, lazy_outputs=True), []
    table = sim.scene.static_table
    for step in range(8):
        stage.RemovePrim(f"/World/Target{step - 1}")
        add_box(stage, f"/World/Target{step}", (10.5 + step, 0, 50))
        frames += sim.step(0.1)["/Lidar"].frames
    assert sim.scene.static_table is table
    assert [round(read(frame)["Coordinates"][:, 0].min(), 2) for frame in frames] == list(range(10, 18))


def test_a_radar_finds_added_targets_and_no_trace_of_removed_ones(device):
    stage = new_stage()
    add_sensor(stage, "/Radar", "OmniRadar", "OmniSensorGenericRadarWpmDmatAPI")
    for number in range(PRIMS):
        add_box(stage, f"/P{number}", (20 if number == 0 else -number, 0, 0), (0.2, 0.2, 0.2), material="steel")
    sim = Simulator(stage, device)
    stage.RemovePrim("/P0")
    add_box(stage, "/New", (30, 0, 0), (0.2, 0.2, 0.2), material="steel")
    edited, fresh = (read(*each.step(0.05)["/Radar"].frames) for each in (sim, Simulator(stage, device)))
    assert sim.scene.static_table.removed
    assert edited["Coordinates"][0, 2] == pytest.approx(29.9, abs=0.1)
    for channel in ("Coordinates", "RCS"):
        np.testing.assert_allclose(edited[channel], fresh[channel], atol=0.01)


def test_movers_that_edits_leave_alone_are_not_fitted_again(device):
    stage = crowded(np.random.default_rng(0))
    sim = Simulator(stage, device)
    for x in (5, 6):
        place(stage.GetPrimAtPath("/World/G1/P20"), (x, 0, 0))
        sim.step(0.1)
    first, second = (sim.world.view(sim.backend.stream(), start_ns, start_ns + 10**8) for start_ns in (10**9, 10**10))
    assert first.moving.count == 1
    assert first.moving.nodes is second.moving.nodes


@pytest.mark.parametrize("per_group", [20, PRIMS])
def test_an_edit_reads_only_its_own_prims(monkeypatch, per_group):
    stage = crowded(np.random.default_rng(0), per_group)
    scene, visit, visited = Scene(stage), reader._Reader._visit, []
    monkeypatch.setattr(reader._Reader, "_visit", lambda *arguments: (visited.append(0), visit(*arguments)))
    monkeypatch.setattr(problems, "composition_problems", None)
    table, listed, prim = scene.static_table, scene.sensor_paths, stage.GetPrimAtPath("/World/G0/P7")
    scene.slots_under(["/Lidar"])
    slot_revision = scene.slot_revision
    for change, count in (
        (UsdGeom.Imageable(prim).MakeInvisible, PRIMS - 1),
        (UsdGeom.Imageable(prim).MakeVisible, PRIMS),
        (lambda: place(prim, (1, 2, 3)), PRIMS),
        (lambda: add_box(stage, "/World/G0/New", material="steel"), PRIMS + 1),
        (lambda: add_box(stage, "/New"), PRIMS + 2),
        (lambda: stage.RemovePrim(prim.GetPath()), PRIMS + 1),
    ):
        visited.clear()
        with Usd.EditContext(stage, stage.GetSessionLayer() if count == PRIMS + 2 else stage.GetRootLayer()):
            change()
        assert scene.sync()
        assert len(visited) < 8
        assert (len(scene.static), scene.motion(0, 1)) == (count, None)
    assert (scene.static_table, scene.slot_revision) == (table, slot_revision)
    assert scene.sensor_paths is listed


@pytest.mark.parametrize("added", [1, 1500])
def test_only_new_prims_are_asked_what_kind_of_thing_they_are(monkeypatch, added):
    stage = crowded(np.random.default_rng(0))
    scene, meaning_of, asked = Scene(stage), kinds.meaning_of, []
    known = kinds.Kinds(scene)
    known.update()
    revision = known.revision
    monkeypatch.setattr(kinds, "meaning_of", lambda name, meanings: (asked.append(name), meaning_of(name, meanings))[1])
    add_box(stage, "/Thing")
    scene.sync()
    known.update()
    assert (asked, known.revision) == (["Thing"], revision)

    stage.RemovePrim("/Thing")
    scene.sync()
    for number in range(added):
        stage.DefinePrim(f"/Parked/Car_{number}", "Cube")
    scene.sync()
    known.update()
    assert known.revision > revision
    assert sorted(scene.slots_under(["/Parked"])) == list(
        np.flatnonzero(known.of_prims == known.names.index("vehicle"))
    )


def test_meshes_that_come_and_go_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(static, "SPARE_TRIANGLES", 0)
    rng = np.random.default_rng(0)
    scene = Scene(stage := crowded(rng))
    for step in range(8):
        stage.RemovePrim(f"/Big{step - 1}")
        add_mesh(stage, f"/Big{step}", rng.normal(size=(3, 3)), [(0, 1, 2)] * 1000)
        scene.sync()
        assert sum(len(rows.shapes) for rows in scene.static_table.tables[1:]) <= 1


def test_sensors_stay_in_the_stages_order_when_one_comes_back():
    stage = stage_of("".join(f'def OmniRadar "{name}" {{}}\n' for name in "BAC"))
    scene = Scene(stage)
    for active, paths in ((False, ("/A", "/C")), (True, ("/B", "/A", "/C"))):
        stage.GetPrimAtPath("/B").SetActive(active)
        scene.sync()
        assert scene.sensor_paths == paths


@pytest.mark.parametrize("instanceable", [False, True])
@pytest.mark.parametrize(
    "part",
    [
        '(subLayers = [@./lost.usda@])\ndef Xform "Part" {}',
        'def Xform "Part" { def "Inner" (references = @./lost.usda@</Inner>) {}\n}',
        'def Xform "Other" {}',
    ],
)
def test_composition_problems_come_and_go_with_their_prims(tmp_path, part, instanceable):
    (tmp_path / "part.usda").write_text(f"#usda 1.0\n{part}")
    scene = Scene(stage := stage_of('def Xform "World" {}'), strict=False)
    prim = stage.DefinePrim("/World/Thing")
    prim.SetInstanceable(instanceable)
    prim.GetReferences().AddReference(Sdf.Reference(str(tmp_path / "part.usda"), "/Part"))
    scene.sync()
    assert any(problem.error for problem in scene.problems)
    stage.RemovePrim("/World/Thing")
    scene.sync()
    assert scene.problems == Scene(stage, strict=False).problems


def test_small_meshes_with_the_same_faces_are_each_cut_and_checked_as_if_alone():
    square, dart = [(0, 0, 0), (2, 0, 0), (2, 2, 0), (0, 2, 0)], [(0, 0, 0), (1, 1.5, 0), (2, 2, 0), (0, 2, 0)]
    outlines = [square, square, np.multiply(square, 3), dart, np.roll(dart, 1, 0), [*square[:3], (np.nan, 0, 0)]]
    for ordered in (outlines, outlines[::-1]):
        together, alone = new_stage(), []
        for number, points in enumerate(ordered):
            for stage in (together, own := new_stage()):
                add_mesh(stage, f"/M{number}", points, [range(4)], (10 * number, 0, 0))
            alone.append(Scene(own))
        scene = Scene(together)
        assert_same_triangles(by_scene(scene), np.concatenate([by_scene(each) for each in alone]))
        assert scene.problems == [problem for each in alone for problem in each.problems]
        assert len(scene.problems) == 1


@pytest.mark.parametrize(("interpolation", "count"), [("vertex", 5), ("faceVarying", 7), ("uniform", 2), (None, 5)])
def test_small_meshes_with_the_same_faces_keep_their_own_normals(interpolation, count):
    rng, together, alone = np.random.default_rng(0), new_stage(), []
    for number in range(6):
        points, normals = rng.normal(size=(5, 3)), rng.normal(size=(count, 3)) * (number != 3)
        for stage in (together, own := new_stage()):
            mesh = UsdGeom.Mesh(add_mesh(stage, f"/M{number}", points, [(0, 1, 2, 3, 3, 2, 4)]))
            mesh.GetFaceVertexCountsAttr().Set([4, 3])
            mesh.CreateNormalsAttr(normals)
            if interpolation:
                mesh.SetNormalsInterpolation(interpolation)
        alone.append(Scene(own))
    scene = Scene(together)
    for mesh, each in zip(scene.static.shapes, alone, strict=True):
        np.testing.assert_array_equal(mesh.triangles, each.static.shapes[0].triangles)
        np.testing.assert_array_equal(mesh.normals, each.static.shapes[0].normals)
    assert [problem.path for problem in scene.problems] == ["/M3"]


def test_only_new_classes_are_asked_what_kind_of_thing_they_are(monkeypatch):
    scene, meaning_of, asked = Scene(new_stage()), kinds.meaning_of, []
    known, car = kinds.Kinds(scene), scene.class_id("car")
    known.update()
    monkeypatch.setattr(kinds, "meaning_of", lambda name, meanings: (asked.append(name), meaning_of(name, meanings))[1])
    person = scene.class_id("pedestrian_7")
    known.update()
    assert asked == ["pedestrian_7"]
    assert [known.names[kind] for kind in known.of_classes[[car, person]]] == [kinds.VEHICLE, kinds.PERSON]
