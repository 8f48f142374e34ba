import numpy as np
import pytest
from flattening import HEADER, TRIANGLE, assert_agrees_with_usd, assert_same_triangles, stage_of, triangles
from pxr import Sdf, Usd, UsdGeom, UsdUtils
from stages import add_mesh, new_stage

from sensor_sim.scene import Scene
from sensor_sim.scene.content.implicits import tessellate


def area_vectors(corners):
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2


def only_mesh(stage):
    (shape,) = Scene(stage).static.shapes
    return shape


def polygon_mesh(points):
    stage = new_stage()
    add_mesh(stage, "/Face", points, [range(len(points))])
    return triangles(Scene(stage).static)


@pytest.mark.parametrize("seed", range(20))
def test_concave_faces_are_covered_exactly_once(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 40)
    angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * 2 * np.pi / count
    outline = rng.uniform(0.1, 1, count) * np.exp(1j * angles)
    area = (outline.conj() * np.roll(outline, -1)).imag.sum() / 2
    u, v = np.linalg.qr(rng.normal(size=(3, 2)))[0].T
    areas = area_vectors(polygon_mesh(np.outer(outline.real, u) + np.outer(outline.imag, v))) @ np.cross(u, v)
    assert len(areas) == count - 2
    assert areas.min() > -1e-6
    assert areas.sum() == pytest.approx(area, rel=1e-5)


def test_a_face_bridged_to_a_hole_leaves_the_hole_open():
    outer, inner = [(0, 0), (4, 0), (4, 4), (2, 4), (0, 4), (0, 0)], [(1, 1), (1, 3), (3, 3), (3, 1), (1, 1)]
    areas = area_vectors(polygon_mesh([(x, y, 0) for x, y in outer + inner]))[:, 2]
    assert areas.min() >= 0
    assert areas.sum() == pytest.approx(12)


def test_a_face_that_crosses_itself_still_gives_its_triangles():
    assert len(polygon_mesh(np.random.default_rng(0).normal(size=(60, 3)))) == 58


def test_mixed_faces_and_holes_agree_with_usd():
    scene = Scene(
        stage_of("""
        def Mesh "M" {
            int[] faceVertexCounts = [4, 3, 2, 5, 3]
            int[] faceVertexIndices = [0, 1, 2, 3, 0, 1, 5, 0, 1, 0, 1, 2, 4, 3, 1, 2, 5]
            int[] holeIndices = [1]
            point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0.5, 2, 0), (0, 0, 1)]
        }""")
    )
    assert len(triangles(scene.static)) == 6
    assert_agrees_with_usd(scene)


def test_left_handed_faces_point_the_other_way():
    right = triangles(Scene(stage_of('def Mesh "M" {TRIANGLE}')).static)
    left = triangles(Scene(stage_of('def Mesh "M" {TRIANGLE uniform token orientation = "leftHanded"\n}')).static)
    np.testing.assert_allclose(area_vectors(right), [(3, 1.5, 1)])
    np.testing.assert_allclose(area_vectors(left), -area_vectors(right))


def test_a_triangle_mesh_is_not_copied():
    stage = stage_of('def Mesh "M" {TRIANGLE}')
    mesh, usd = only_mesh(stage), UsdGeom.Mesh.Get(stage, "/M")
    assert np.shares_memory(mesh.points, np.asarray(usd.GetPointsAttr().Get()))
    assert np.shares_memory(mesh.triangles, np.asarray(usd.GetFaceVertexIndicesAttr().Get()))


X, Y, Z = np.eye(3).tolist()


@pytest.mark.parametrize(
    ("authored", "expected"),
    [
        ("normals = [(2, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0, 0), (0, 0, 1)]", [X, Y, Z, X, Z, X, Y, Z, Z]),
        ('normals = [(1, 0, 0), (0, 1, 0)] (interpolation = "uniform")', [X] * 6 + [Y] * 3),
        ('primvars:normals = [(0, 1, 0)] (interpolation = "constant")\nnormal3f[] normals = [(1, 0, 0)]', [Y] * 9),
        (
            'primvars:normals = [(1, 0, 0), (0, 1, 0)] (interpolation = "faceVarying")\n'
            "int[] primvars:normals:indices = [0, 0, 1, 1, 1, 0, 1]",
            [X, X, Y, X, Y, Y, Y, X, Y],
        ),
    ],
)
def test_authored_normals_reach_each_corner(authored, expected):
    mesh = only_mesh(
        stage_of(f"""
        def Mesh "M" {{
            int[] faceVertexCounts = [4, 3]
            int[] faceVertexIndices = [0, 1, 2, 3, 1, 4, 2]
            point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (2, 0, 0)]
            normal3f[] {authored}
        }}""")
    )
    np.testing.assert_allclose(mesh.normals.reshape(-1, 3), expected)


def test_a_tet_mesh_gives_its_outer_faces():
    corners = triangles(
        Scene(
            stage_of("""
        def TetMesh "T" {
            point3f[] points = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, -1)]
            int4[] tetVertexIndices = [(0, 1, 2, 3), (0, 2, 1, 4)]
        }""")
        ).static
    )
    assert len(corners) == 6
    assert np.sum(area_vectors(corners) * corners[:, 0]) / 3 == pytest.approx(2 / 6)


def surface_of(stage):
    static = Scene(stage).static
    (shape,), (transform,) = static.shapes, static.transform
    mesh = tessellate(shape, 256) if hasattr(shape, "patches") else shape
    return mesh.points[mesh.triangles] @ transform[:, :3].T + transform[:, 3]


@pytest.mark.parametrize("axis", "XYZ")
@pytest.mark.parametrize(
    ("kind", "sizes", "volume"),
    [
        ("Cube", {"size": 3}, 27),
        ("Sphere", {"radius": 2}, 32 / 3 * np.pi),
        ("Cylinder", {"radius": 2, "height": 5}, 20 * np.pi),
        ("Cone", {"radius": 2, "height": 6}, 8 * np.pi),
        ("Capsule", {"radius": 2, "height": 5}, (20 + 32 / 3) * np.pi),
        ("Capsule", {"radius": 2, "height": 0}, 32 / 3 * np.pi),
        ("Cylinder_1", {"radiusBottom": 2, "radiusTop": 2, "height": 3}, 12 * np.pi),
        ("Capsule_1", {"radiusBottom": 1, "radiusTop": 1, "height": 3}, (3 + 4 / 3) * np.pi),
        ("Plane", {"width": 2, "length": 7}, 0),
    ],
)
def test_implicit_shapes_have_usds_extent_and_the_textbook_volume(kind, sizes, volume, axis):
    stage = new_stage()
    prim = stage.DefinePrim("/Shape", kind)
    for name, value in {**sizes, "axis": axis}.items():
        if prim.HasAttribute(name):
            prim.GetAttribute(name).Set(value)
    corners = surface_of(stage)
    extent = UsdGeom.Boundable.ComputeExtentFromPlugins(UsdGeom.Boundable(prim), Usd.TimeCode.Default())
    np.testing.assert_allclose([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))], extent, atol=1e-3)
    assert np.sum(area_vectors(corners) * corners[:, 0]) / 3 == pytest.approx(volume, rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("axis", range(3))
def test_tapered_shapes_are_wide_at_the_bottom_of_their_axis(axis):
    def points(kind, sizes):
        text = f'def {kind} "S" {{\n{sizes}\ndouble height = 4\nuniform token axis = "{"XYZ"[axis]}"\n}}'
        return surface_of(stage_of(text)).reshape(-1, 3)

    def radii(points):
        return np.linalg.norm(np.delete(points, axis, 1), axis=1)

    both = "double radiusBottom = 2\ndouble radiusTop = 1"
    for rims, top in ((points("Cone", "double radius = 2"), 0), (points("Cylinder_1", both), 1)):
        assert radii(rims[rims[:, axis] < 0]).max() == pytest.approx(2)
        assert radii(rims[rims[:, axis] > 0]).max() == pytest.approx(top, abs=1e-3)
    # The hull of two balls reaches, in any direction, as far as the further of them.
    directions = np.random.default_rng(0).normal(size=(20, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    reach = np.maximum(2 - 2 * directions[:, axis], 1 + 2 * directions[:, axis])
    np.testing.assert_allclose((points("Capsule_1", both) @ directions.T).max(axis=0), reach, atol=2e-3)


def test_prims_share_their_unit_shapes():
    text = "".join(
        f'def {kind} "{kind}{k}" {{\ndouble radius = {k}\n}}\n' for kind in ("Sphere", "Cone") for k in (1, 2)
    )
    assert len(Scene(stage_of(text)).static.shapes) == 2


@pytest.mark.parametrize("header", [HEADER, '#usda 1.0\n(metersPerUnit = 0.01\nupAxis = "Y")\n', "#usda 1.0\n"])
def test_transforms_units_and_axes_agree_with_usd(header):
    text = """
        def Xform "A" {
            float3 xformOp:scale = (-1, 2, 3)
            float3 xformOp:rotateZXY = (10, 20, 30)
            uniform token[] xformOpOrder = ["xformOp:scale", "xformOp:rotateZXY"]
            def Scope "Ignored" {
                double3 xformOp:translate = (50, 0, 0)
                uniform token[] xformOpOrder = ["xformOp:translate"]
                def Mesh "M" {TRIANGLE
                    def Mesh "Child" {TRIANGLE
                        double3 xformOp:translate = (1, 2, 3)
                        uniform token[] xformOpOrder = ["xformOp:translate"]
                    }
                }
            }
            def Mesh "Reset" {TRIANGLE
                double3 xformOp:translate = (4, 5, 6)
                uniform token[] xformOpOrder = ["!resetXformStack!", "xformOp:translate"]
            }
        }"""
    scene = Scene(stage_of(text, header))
    assert len(scene.static.shape) == 3
    assert_agrees_with_usd(scene)


def test_only_visible_active_prims_of_default_and_render_purpose_are_seen():
    scene = Scene(
        stage_of("""
        def Xform "Hidden" { token visibility = "invisible"
            def Cube "C" {}
            def OmniLidar "Lidar" {}
        }
        def Xform "Guide" { uniform token purpose = "guide"
            def Cube "C" {}
            def Cube "Overrides" { uniform token purpose = "render"
            }
        }
        def Cube "Proxy" { uniform token purpose = "proxy"
        }
        def Cube "Inactive" (active = false) {}
        over "Undefined" { def Cube "C" {}
        }
        class "Class" { def Cube "C" {}
        }
        def Xform "Varied" (variantSets = "v"; variants = {string v = "b"}) {
            variantSet "v" = { "a" { def Cube "A" {}
            } "b" { def Cube "B" {}
            } }
        }""")
    )
    assert [found.path for found in scene.objects()] == ["/Guide/Overrides", "/Varied/B"]
    assert len(scene.static.shape) == 2
    assert scene.sensor_paths == ("/Hidden/Lidar",)


@pytest.mark.parametrize("suffix", ["usda", "usdc", "usd", "usdz"])
def test_every_file_format_loads_with_its_payloads(tmp_path, suffix):
    (tmp_path / "part.usda").write_text(f'#usda 1.0\ndef Mesh "M" {{{TRIANGLE}}}')
    (tmp_path / "root.usda").write_text(HEADER + 'def "P" (payload = @./part.usda@</M>) {}')
    path = str(tmp_path / f"it's a stage.{suffix}")
    if suffix == "usdz":
        UsdUtils.CreateNewUsdzPackage(str(tmp_path / "root.usda"), path)
    else:
        Sdf.Layer.FindOrOpen(str(tmp_path / "root.usda")).Export(path)
    assert_same_triangles(triangles(Scene(path).static), np.diag([1.0, 2, 3])[None])
