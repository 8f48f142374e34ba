import numpy as np
import pytest
from flattening import assert_agrees_with_usd, by_scene, stage_of
from pxr import Sdf

from sensor_sim.scene import Scene

ARM = """
def SkelRoot "Root" (apiSchemas = ["SkelBindingAPI"]) {
    rel skel:skeleton = </Root/Holder/Skeleton>
    def Mesh "Skin" (apiSchemas = ["SkelBindingAPI"]) {
        int[] faceVertexCounts = [4, 3]
        int[] faceVertexIndices = [0, 1, 2, 3, 1, 4, 2]
        point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 0.3, 0), (0, 0.3, 0), (2, 0, 0)]
        normal3f[] normals = [(0, 0, 1), (0, 0, 1), (0, 0, 1), (0, 0, 1), (0, 0, 1)]
        int[] primvars:skel:jointIndices = [0, 1, 0, 1, 0, 1, 0, 1, 1, 2] (elementSize = 2; interpolation = "vertex")
        float[] primvars:skel:jointWeights = [1, 0, 0.5, 0.5, 0.3, 0.7, 1, 0, 0.6, 0.4] (
            elementSize = 2; interpolation = "vertex")
        matrix4d primvars:skel:geomBindTransform = ((1, 0, 0, 0), (0, 2, 0, 0), (0, 0, 1, 0), (0.1, 0, 0, 1))
        double3 xformOp:translate = (0, 0, 9)
        uniform token[] xformOpOrder = ["xformOp:translate"]
        MESH
    }
    def Xform "Holder" {
        double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 1: (0, 2, 0)}
        uniform token[] xformOpOrder = ["xformOp:translate"]
        def Skeleton "Skeleton" (apiSchemas = ["SkelBindingAPI"]) {
            uniform token[] joints = ["a", "a/b", "a/b/c"]
            uniform matrix4d[] bindTransforms = [AT(0), AT(1), AT(2)]
            uniform matrix4d[] restTransforms = [AT(0), AT(1), AT(1)]
            rel skel:animationSource = </Root/Animation>
        }
    }
    def SkelAnimation "Animation" {
        uniform token[] joints = ["a/b", "a"]
        float3[] translations = [(1, 0, 0), (0, 0, 0.5)]
        quatf[] rotations.timeSamples = {0: [(1, 0, 0, 0), (0.8, 0.6, 0, 0)], 1: [(0, 0, 1, 0), (0.6, 0, 0, 0.8)]}
        half3[] scales = [(1, 1, 1), (1, 1.5, 1)]
        uniform token[] blendShapes = ["unused", "bulge"]
        float[] blendShapeWeights.timeSamples = {0: [0, 0], 1: [0, 1]}
    }
}"""
for x in range(3):
    ARM = ARM.replace(f"AT({x})", f"((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), ({x}, 0, 0, 1))")
BLEND_SHAPE = """
    uniform token[] skel:blendShapes = ["bulge"]
    rel skel:blendShapeTargets = </Root/Skin/Bulge>
    def BlendShape "Bulge" {
        uniform vector3f[] offsets = [(0, 0, 1)]
        uniform int[] pointIndices = [2]
        uniform point3f[] inbetweens:half = [(0, 0.4, 0)] (weight = 0.3)
    }"""


def arm(mesh=""):
    return stage_of(ARM.replace("MESH", mesh))


@pytest.mark.parametrize(
    "mesh",
    [
        "",
        'uniform token[] skel:joints = ["a/b/c", "a", "a/b"]',
        'uniform token primvars:skel:skinningMethod = "dualQuaternion"',
        BLEND_SHAPE,
    ],
)
def test_skinned_points_agree_with_usds_own_baking(mesh, backend):
    assert_agrees_with_usd(Scene(arm(mesh), backend), (0.1, 0.6), 1e-3, backend)


def test_plain_and_exotic_skins_share_one_array(backend):
    stage, other = arm(), arm(BLEND_SHAPE)
    for name in ("Copy", "Twin"):
        source = other if name == "Copy" else stage
        stage.DefinePrim(f"/{name}").GetReferences().AddReference(source.GetRootLayer().identifier, "/Root")
    scene = Scene(stage, backend)
    motion = scene.motion(0, 10**8)
    assert motion.points.shape[1:] == (15, 4)
    assert [mesh.skin is not None for mesh in motion.movers.instances.shapes] == [True, False, True]
    assert_agrees_with_usd(scene, (0.4,), 1e-3, backend)


def test_props_beneath_a_skel_root_are_plain_or_ride_on_one_joint():
    props = """
        def Mesh "Plain" {TRIANGLE}
        def KIND "Held" (apiSchemas = ["SkelBindingAPI"]) {TRIANGLE
            int[] primvars:skel:jointIndices = [1] (interpolation = "constant")
            float[] primvars:skel:jointWeights = [1] (interpolation = "constant")
        }
        def Xform "Holder" """
    mesh, cube = (
        Scene(stage_of(ARM.replace("MESH", "").replace('def Xform "Holder"', props.replace("KIND", kind))))
        for kind in ("Mesh", "Cube")
    )
    assert len(mesh.static.shape) == 1
    assert_agrees_with_usd(mesh, (0.3,), 1e-3)
    # The triangle's corners are 1, 2 and 3 along the axes of the cube, whose own corners are at +-1.
    corners, box = by_scene(mesh, 0.3)[-1], by_scene(cube, 0.3)[-12:].reshape(-1, 3)
    centre = (box.min(axis=0) + box.max(axis=0)) / 2
    assert np.linalg.norm(box - centre - (1, 1 / 2, 1 / 3) @ (corners - centre), axis=1).min() < 1e-4


def test_an_instanced_figure_moves_like_its_source():
    stage = arm()
    expected = by_scene(Scene(stage), 0.4)
    copy = stage.DefinePrim("/Copy")
    copy.GetReferences().AddInternalReference("/Root")
    copy.SetInstanceable(True)
    np.testing.assert_allclose(by_scene(Scene(stage), 0.4), np.tile(expected, (2, 1, 1)), atol=1e-6)


def test_a_still_pose_is_baked_and_its_normals_turn_with_it():
    stage = arm()
    for path in ("Animation.rotations", "Animation.blendShapeWeights", "Holder.xformOp:translate"):
        stage.GetAttributeAtPath(f"/Root/{path}").ClearAtTime(1)
    scene = Scene(stage)
    assert scene.motion(0, 10**8) is None
    assert_agrees_with_usd(scene)
    (mesh,) = scene.static.shapes
    np.testing.assert_allclose(mesh.normals, np.tile((0, -0.96, 0.28), (3, 3, 1)), atol=1e-5)


def test_edits_to_the_animation_and_above_the_skeleton_reach_the_skin():
    scene = Scene(arm())
    scene.stage.GetAttributeAtPath("/Root/Animation.translations").Set([(2, 0, 0), (0, 1, 0)])
    assert scene.sync()
    assert_agrees_with_usd(scene, (0.3,), 1e-3)
    for y in (3, 4, 5):
        scene.stage.GetAttributeAtPath("/Root/Holder.xformOp:translate").Set((0, y, 0), 1)
        assert scene.sync()
        assert_agrees_with_usd(scene, (0.3,), 1e-3)


@pytest.mark.parametrize("path", ["/Root/Animation", "/Root/Holder/Skeleton"])
def test_a_skin_says_what_it_lacks_and_moves_once_that_is_there(path):
    stage = arm()
    stage.GetPrimAtPath(path).SetActive(False)
    scene = Scene(stage)
    assert [problem.path for problem in scene.problems] == ["/Root/Skin"]
    stage.GetPrimAtPath(path).SetActive(True)
    assert scene.sync()
    assert not scene.problems
    assert_agrees_with_usd(scene, (0.3,), 1e-3)


@pytest.mark.parametrize("interpolation", ["constant", "vertex"])
def test_a_growing_cube_rides_on_a_joint_or_says_why_not(interpolation):
    cube = f"""
        def Cube "Held" (apiSchemas = ["SkelBindingAPI"]) {{
            SIZE
            int[] primvars:skel:jointIndices = [1] (interpolation = "{interpolation}")
            float[] primvars:skel:jointWeights = [1] (interpolation = "{interpolation}")
        }}
        def Xform "Holder" """
    growing, steady = (
        Scene(stage_of(ARM.replace("MESH", "").replace('def Xform "Holder"', cube.replace("SIZE", size))))
        for size in ("double size.timeSamples = {0: 1, 1: 3}", "double size = 2")
    )
    np.testing.assert_allclose(by_scene(growing, 0.5), by_scene(steady, 0.5), atol=1e-6)
    assert len(by_scene(growing)) == (15 if interpolation == "constant" else 3)
    assert ["constant joint" in problem.message for problem in growing.problems] == [True] * (interpolation == "vertex")


def test_a_skin_outside_a_skel_root_is_pointed_out():
    (problem,) = Scene(stage_of(ARM.replace("MESH", "").replace("SkelRoot", "Xform"))).problems
    assert "not beneath a SkelRoot" in problem.message


def test_a_skin_goes_with_a_skeleton_that_has_no_finite_place():
    stage = arm()
    stage.GetAttributeAtPath("/Root/Holder.xformOp:translate").Set((np.nan, 0, 0), 1)
    scene = Scene(stage)
    assert [problem.path for problem in scene.problems] == ["/Root/Holder"]
    assert scene.motion(0, 10**8) is None


def test_a_skin_with_the_wrong_number_of_weights_is_named():
    stage = arm()
    stage.GetAttributeAtPath("/Root/Skin.primvars:skel:jointWeights").Set([1, 0])
    (problem,) = Scene(stage).problems
    assert problem.path == "/Root/Skin"
    assert "joint influences" in problem.message


@pytest.mark.parametrize("mesh", ["", BLEND_SHAPE])
def test_a_skinned_mesh_is_gone_while_its_points_are_blocked(mesh, backend):
    stage, expected = arm(mesh), Scene(arm(mesh), backend)
    points = stage.GetAttributeAtPath("/Root/Skin.points")
    for time, value in ((0, points.Get()), (0.35, Sdf.ValueBlock()), (0.62, points.Get())):
        points.Set(value, time)
    scene = Scene(stage, backend)
    for start_s, fraction, seen in ((0.3, 0.4, True), (0.3, 0.6, False), (0.6, 0.1, False), (0.6, 0.3, True)):
        found, whole = (by_scene(each, start_s, fraction, backend) for each in (scene, expected))
        np.testing.assert_allclose(found, whole if seen else whole[:0], atol=1e-3)
