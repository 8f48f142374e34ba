import tracemalloc

import numpy as np
import pytest
from flattening import HEADER, TRIANGLE, by_scene, stage_of, triangles
from pxr import Usd, UsdGeom, Vt
from stages import add_box, add_mesh, new_stage

from sensor_sim.errors import SensorSimError
from sensor_sim.scene import Scene
from sensor_sim.scene.limits import LIMITS

GOOD = 'def Mesh "Good" {TRIANGLE}\n'


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.usda", None, "does not exist"),
        ("empty.usda", b"", "empty file"),
        ("world.sdf", b"<sdf/>", "not USD"),
        ("picture.usd", b"\x89PNG\r\n\x1a\n\xff\xfe" * 20, "cannot be read as USD"),
        ("archive.usdz", b"PK\x03\x04 and no more", "cannot be read as USD"),
        ("cut.usda", (HEADER + f'def Mesh "M" {{{TRIANGLE}').encode()[:-9], "cannot be read as USD"),
        (
            "pointer.usdc",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
            "cannot be read as USD",
        ),
    ],
)
def test_a_file_that_is_no_stage_is_named_with_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SensorSimError, match=f"{name}.*{cause}") as caught:
        Scene(tmp_path / name)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_a_truncated_crate_file_is_refused(tmp_path, share):
    stage_of(GOOD).Export(str(tmp_path / "whole.usdc"))
    data = (tmp_path / "whole.usdc").read_bytes()
    (tmp_path / "cut.usdc").write_bytes(data[: int(share * len(data))])
    with pytest.raises(SensorSimError, match="cut.usdc cannot be read"):
        Scene(tmp_path / "cut.usdc")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (HEADER + 'def "A" (references = @gone.usda@) {}', "gone.usda"),
        (HEADER + 'def "A" (payload = @gone.usda@) {}', "gone.usda"),
        ("#usda 1.0\n(subLayers = [@gone.usda@])", "gone.usda"),
        (
            HEADER + 'class "P" { def "A" (references = @gone.usda@) {}\n}\n'
            'def "I" (instanceable = true; references = </P>) {}',
            "gone.usda",
        ),
        (HEADER + 'def "A" (references = </Nowhere>) {}', "/Nowhere"),
        (HEADER + 'def "A" (references = </B>) {}\ndef "B" (references = </A>) {}', "Cycle"),
        ("#usda 1.0\n(subLayers = [@stage.usda@])", "stage.usda"),
        ("#usda 1.0\n(metersPerUnit = 0)", "metersPerUnit"),
        ("#usda 1.0\n(timeCodesPerSecond = 0)", "timeCodesPerSecond"),
    ],
)
def test_a_stage_with_parts_missing_is_refused(tmp_path, text, named):
    (tmp_path / "stage.usda").write_text(text)
    with pytest.raises(SensorSimError, match=named):
        Scene(tmp_path / "stage.usda")


def mesh(counts="3", indices="0, 1, 2", points="point3f[] points = [(0, 0, 0), (1, 0, 0), (0, 1, 0)]"):
    return f'Mesh "Bad" {{ int[] faceVertexCounts = [{counts}]\nint[] faceVertexIndices = [{indices}]\n{points}\n}}'


def moved(op):
    name = op.split()[1].removesuffix(".timeSamples")
    return f'Xform "Bad" {{ {op}\nuniform token[] xformOpOrder = ["{name}"]\ndef Cube "C" {{}}\n}}'


def instancer(prototype="</Good>", indices="0", positions="(0, 0, 0)"):
    return (
        f'PointInstancer "Bad" {{ rel prototypes = {prototype}\nint[] protoIndices = [{indices}]\n'
        f"point3f[] positions = [{positions}]\n}}"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (mesh(indices="0, 1, 3"), "from 0 to 3, but it has 3 points"),
        (mesh(indices="0, 1, -1"), "from -1 to 1"),
        (mesh(counts="4"), "do not add up"),
        (mesh(counts="5, -2"), "do not add up"),
        (mesh(counts=""), "do not add up"),
        (mesh(counts="2, 1"), "no face has three corners"),
        (mesh(points=""), "0 points"),
        (mesh(points='string points = "here"'), "wrong type"),
        (mesh(points="point3f[] points = [(0, 0, nan), (1, 0, 0), (0, inf, 0)]"), "NaN or infinite"),
        (moved("double3 xformOp:translate = (nan, 0, 0)"), "not finite"),
        (moved("float xformOp:rotateZ.timeSamples = {0: 0, 1: inf}"), "not finite"),
        (moved("float3 xformOp:scale = (0, 0, 0)"), "scaled to nothing"),
        ('Sphere "Bad" { double radius = nan\n}', "radius is nan"),
        ('Cone "Bad" { uniform token axis = "W"\n}', "axis is 'W'"),
        ('BasisCurves "Bad" {}', "no points"),
        ('Xform "Bad" { rel material:binding = </Gone>\n}', "/Gone, which does not exist"),
        (moved("double xformOp:orient = 1"), "USD cannot evaluate its transform"),
        (mesh().replace("Mesh", "mesh"), "type is 'mesh'"),
        ('Cube "Bad" { uniform token purpose = "Render"\n}', "purpose is 'Render'"),
        ('"Bad" (variantSets = "v"; variants = {string v = "c"}) { variantSet "v" = { "a" {} }\n}', "no variant 'c'"),
        (instancer().replace("point3f", "double3"), "positions must be a point3f[]"),
        ('Points "Bad" {}', "no points"),
        ('cube "Bad" {}', "'cube' rather than 'Cube'"),
        ('Mesh "Bad" { point3f[] points = [(0, 0, 0)]\n}', "points but no faces"),
        ('"Bad" (variantSets = "v") { variantSet "v" = { "a" { def Cube "C" {}\n} }\n}', "no selection"),
        ('Volume "Bad" {}', "no surface"),
        (instancer(indices="1"), "outside its 1 prototypes"),
        (instancer(indices="0, 0"), "2 protoIndices but 1 positions"),
        (instancer(positions="(0, nan, 0)"), "not finite"),
        (instancer().replace("point3f[]", "float3[] scales = [(nan, 1, 1)]\npoint3f[]"), "scales are not finite"),
        (instancer(prototype="</Nowhere>"), "/Nowhere does not exist"),
        (instancer(prototype="</Bad>"), "contains it"),
    ],
)
def test_a_broken_prim_is_named_and_the_rest_is_kept(text, cause, caplog):
    scene = Scene(stage_of(f"{GOOD}def {text}"))
    (problem,) = scene.problems
    assert problem.path.startswith("/Bad")
    assert cause in problem.message
    assert str(problem) in caplog.text
    assert len(by_scene(scene)) == len(scene.static.shape) == 1


SHIFTED = "double3 xformOp:translate = (5, 0, 0)"
SUBSET = 'def GeomSubset "S" { float[] indices = [0]\nrel material:binding = </Bad>\n}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (moved(SHIFTED).replace("Xform", "Scope"), "'Scope' rather than 'Xform'"),
        (moved(SHIFTED).replace("Xform", ""), "'' rather than 'Xform'"),
        (f'Cube "Bad" {{ {SHIFTED}\n}}', "no xformOpOrder"),
        (moved(SHIFTED).replace('"xformOp:translate"', '"xformOp:translation"'), "names xformOp:translation"),
        (moved(SHIFTED).replace("token[]", "string[]"), "must be a token[]"),
        (moved("matrix4d xformOp:transform = ((1, 0, 0, 5), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))"), "last row"),
        ('Mesh "Bad" {TRIANGLE int[] normals = [1, 2, 3]\n}', "normals has the wrong type"),
        (f'Mesh "Bad" {{TRIANGLE {SUBSET}\n}}', "subset S is ignored"),
    ],
)
def test_a_prim_with_a_slip_is_named_and_still_seen(text, cause):
    scene = Scene(stage_of(f"def {text}"))
    (problem,) = scene.problems
    assert cause in problem.message
    assert len(scene.static.shape) == 1


def test_a_materialx_file_that_cannot_be_read_loses_no_geometry():
    scene = Scene(stage_of(GOOD + 'def "Looks" (references = @looks.mtlx@</MaterialX>) {}'))
    (problem,) = scene.problems
    assert "looks.mtlx" in problem.message
    assert len(scene.static.shape) == 1


@pytest.mark.parametrize(("axis", "taken"), [("y", "Y"), ("X", "Z")])
def test_an_up_axis_that_usd_does_not_have_is_named(axis, taken):
    odd, proper = (Scene(stage_of(GOOD, HEADER.replace('"Z"', f'"{name}"'))) for name in (axis, taken))
    assert f"upAxis is '{axis}'" in odd.problems[0].message
    np.testing.assert_array_equal(by_scene(odd), by_scene(proper))


@pytest.mark.parametrize(
    "clips",
    [
        "asset[] assetPaths = [@./walk.1.usda@]\ndouble2[] active = [(0, 0)]",
        'string templateAssetPath = "./walk.#.usda"\n'
        "double templateStartTime = 1\ndouble templateEndTime = 2\ndouble templateStride = 1",
    ],
)
def test_a_stage_is_refused_until_its_value_clips_are_there(tmp_path, clips):
    text = f'def Cube "C" (clips = {{ dictionary default = {{ string primPath = "/C"\n{clips}\n}}\n}}) {{}}'
    (tmp_path / "root.usda").write_text(HEADER + text)
    with pytest.raises(SensorSimError, match=r"/C: .*value clip .*walk"):
        Scene(tmp_path / "root.usda")
    (tmp_path / "walk.1.usda").write_text('#usda 1.0\ndef "C" { double size.timeSamples = {0: 6}\n}')
    assert by_scene(Scene(tmp_path / "root.usda")).max() == 3


def test_clips_that_name_no_files_and_an_endless_stage_do_no_harm():
    text = 'def Cube "C" (clips = { dictionary default = {}\nint other = 1 }) {}'
    scene = Scene(stage_of(text, HEADER.replace("(", "(endTimeCode = inf\n")))
    assert (len(scene.static.shape), scene.duration_ns) == (1, 0)


def test_only_the_triangles_with_bad_points_are_lost():
    stage = new_stage()
    add_mesh(stage, "/M", [*np.eye(3), (np.nan, 0, 0)], [(0, 1, 2), (1, 2, 3)])
    static = Scene(stage).static
    np.testing.assert_array_equal(triangles(static), [np.eye(3)])
    assert np.isfinite(static.shapes[0].points).all()


def test_a_box_flattened_to_a_sheet_is_still_seen():
    stage = new_stage()
    add_box(stage, "/Sheet", size=(4, 2, 0), rotate=(0, 0, 90))
    static = Scene(stage).static
    assert np.linalg.det(static.transform[0, :, :3]) != 0
    np.testing.assert_allclose(triangles(static).max(axis=(0, 1)), (1, 2, 0), atol=1e-6)


def test_bad_samples_never_reach_the_tracer(backend):
    positions = "positions.timeSamples = {0: [(0, 0, 0)], 1: [(inf, 0, 0)], 2: []}"
    scene = Scene(
        stage_of(f"""
        def Mesh "M" {{TRIANGLE
            point3f[] points.timeSamples = {{0: [(0, 0, 0), (1, 0, 0), (0, 1, 0)],
                1: [(0, 0, nan), (1, 0, 0), (0, 1, 0)],
                2: [(0, 0, 0)], 3: None, 4: [(0, 0, 0), (1, 0, 0), (0, 1, 0), (5, 5, 5)]}}
        }}
        def {instancer().replace("positions = [(0, 0, 0)]", positions)}
        {GOOD}"""),
        backend,
    )
    for second in range(5):
        motion = scene.motion(second * 10**9, second * 10**9 + 10**8)
        if second in (2, 3):  # the mesh has too few points, and then none
            assert motion is None
            continue
        assert motion.points.shape[1] == (4 if second == 4 else 3)
        motion.ready.synchronize()
        assert np.isfinite(backend.download(motion.points)).all()
        assert np.isfinite(backend.download(motion.poses)).all()


def test_a_prim_that_is_scaled_to_nothing_has_no_pose():
    scene = Scene(stage_of(GOOD + "def " + moved("float3 xformOp:scale = (0, 0, 0)")))
    assert np.isfinite(scene.poses(["/Good", "/Bad/C"], [0])).all(axis=(1, 2, 3)).tolist() == [True, False]


def nested_instancers(stage, levels, count):
    UsdGeom.Cube.Define(stage, "/I" * levels + "/I")
    for level in range(1, levels + 1):
        usd = UsdGeom.PointInstancer.Define(stage, "/I" * level)
        usd.CreatePrototypesRel().SetTargets(["/I" * (level + 1)])
        usd.CreateProtoIndicesAttr(Vt.IntArray(count))
        usd.CreatePositionsAttr(Vt.Vec3fArray(count))
    return stage


def native_bomb():
    level = (
        'class "L{0}" {{\n'
        + "".join(f'def "C{k}" (instanceable = true; references = </L{{1}}>) {{{{}}}}\n' for k in range(10))
        + "}}\n"
    )
    text = "".join(level.format(k + 1, k) for k in range(9))
    return stage_of(
        'class "L0" { def Cube "C" {}\n}\n' + text + 'def "Top" (instanceable = true; references = </L9>) {}'
    )


def deep_stage():
    stage = new_stage()
    stage.DefinePrim("/A" * 1000, "Cube")
    return stage


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: nested_instancers(new_stage(), 3, 4000), "instances"),
        (lambda: nested_instancers(new_stage(), 100, 1), "levels of nesting"),
        (native_bomb, "prims"),
        (deep_stage, "levels of nesting"),
    ],
)
def test_a_stage_past_a_limit_is_refused_before_it_is_expanded(make, limit):
    stage = make()
    tracemalloc.start()
    try:
        with pytest.raises(SensorSimError, match=f"{limit}; the limit is {LIMITS[limit]:,}") as caught:
            Scene(stage)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert len(str(caught.value)) < 300


def test_an_edit_past_a_limit_waits_until_it_is_undone(monkeypatch, caplog):
    monkeypatch.setitem(LIMITS, "triangles", 3)
    stage = stage_of(GOOD + "def " + instancer(indices="0, 0, 0, 0", positions="(0, 0, 0), " * 3 + "(0, 0, 0)"))
    scene = Scene(stage)
    add_mesh(stage, "/Big", np.eye(3), [(0, 1, 2)] * 4)
    with pytest.raises(SensorSimError, match="/Big.*triangles"):
        Scene(stage)
    scene.sync()
    assert "/Big" in caplog.text
    assert len(scene.static.shape) == 5
    assert scene.poses(["/Good"], [0]).shape == (1, 1, 3, 4)
    stage.RemovePrim("/Big")
    add_box(stage, "/Box")
    scene.sync()
    assert len(scene.static.shape) == 6


def test_a_native_instance_past_the_limit_is_refused_at_once_when_added_live(caplog):
    scene, bomb = Scene(stage_of(GOOD)), native_bomb()
    scene.stage.GetRootLayer().subLayerPaths.append(bomb.GetRootLayer().identifier)
    scene.sync()
    assert f"/Top brings the stage to {10**9 + sum(10**level for level in range(10)):,} prims" in caplog.text
    assert len(scene.static.shape) == 1


def test_instances_of_a_deforming_mesh_each_count_towards_the_triangle_limit(monkeypatch):
    monkeypatch.setitem(LIMITS, "triangles", 3)
    velocities = "vector3f[] velocities.timeSamples = {0: [(0, 0, 1), (0, 0, 0), (0, 0, 0)]}\n"
    crowd = instancer(indices="0, 0, 0, 0", positions=", ".join(["(0, 0, 0)"] * 4))
    scene = Scene(stage_of(GOOD.replace("TRIANGLE", f"TRIANGLE {velocities}") + f"def {crowd}"))
    with pytest.raises(SensorSimError, match="deforming mesh.* 5 triangles"):
        scene.motion(0, 1)


def test_a_huge_concave_face_is_skipped_but_a_huge_convex_one_is_not():
    stage, count = new_stage(), LIMITS["corners in a concave face"] + 2
    ring = np.exp(2j * np.pi * np.arange(count) / count)
    for name, outline in (("Convex", ring), ("Star", ring * (1 + np.arange(count) % 2))):
        add_mesh(stage, f"/{name}", np.column_stack([outline.real, outline.imag, 0 * ring.real]), [range(count)])
    assert [problem.path for problem in Scene(stage).problems] == ["/Star"]


def test_a_payload_left_unloaded_is_pointed_out(tmp_path):
    (tmp_path / "part.usda").write_text('#usda 1.0\ndef Cube "C" {}')
    (tmp_path / "root.usda").write_text(HEADER + 'def "P" (payload = @./part.usda@</C>) {}')
    (problem,) = Scene(Usd.Stage.Open(str(tmp_path / "root.usda"), Usd.Stage.LoadNone)).problems
    assert str(problem) == "/P: skipped: its payload is not loaded"


def test_a_missing_reference_is_not_also_blamed_for_what_follows_from_it():
    text = 'def "P" (references = @lost.usda@) { double3 xformOp:translate = (1, 0, 0)\n}'
    (problem,) = Scene(stage_of(text), strict=False).problems
    assert "lost.usda" in problem.message
