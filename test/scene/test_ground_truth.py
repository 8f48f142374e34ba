import numpy as np
from flattening import stage_of
from scipy.spatial.transform import Rotation

from sensor_sim.scene import Scene

STREET = """
    def Cube "Ground" {}
    def Xform "Car" (apiSchemas = ["SemanticsLabelsAPI:class", "SemanticsLabelsAPI:a_colour"]) {
        token[] semantics:labels:a_colour = ["red"]
        token[] semantics:labels:class = ["car", "sedan"]
        double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 1: (10, 0, 0)}
        float xformOp:rotateZ = 30
        uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateZ"]
        def Cube "Body" {
            float3 xformOp:scale = (2, 1, 0.5)
            uniform token[] xformOpOrder = ["xformOp:scale"]
        }
        def Sphere "Dome" {
            double3 xformOp:translate = (0, 0, 1)
            uniform token[] xformOpOrder = ["xformOp:translate"]
        }
        def Cube "Plate" {
            string semantic:Semantics_ab12:params:semanticType = "class"
            string semantic:Semantics_ab12:params:semanticData = "plate"
        }
    }
    def PointInstancer "Trees" {
        token[] semantics:labels:class = ["tree"]
        rel prototypes = [</Trees/Oak>, </Trees/Sign>]
        int[] protoIndices = [0, 1, 0]
        point3f[] positions = [(0, 5, 0), (0, 10, 0), (0, 15, 0)]
        float3[] scales = [(1, 1, 1), (1, 1, 1), (1, 2, 3)]
        def Xform "Oak" {
            def Cylinder "Trunk" {}
            def Sphere "Crown" {
                double3 xformOp:translate = (0, 0, 2)
                uniform token[] xformOpOrder = ["xformOp:translate"]
            }
        }
        def Cube "Sign" { token[] semantics:labels:kind = ["sign"]
        }
    }
"""


def test_objects_are_labelled_subtrees_lone_gprims_and_instances():
    scene = Scene(stage_of(STREET))
    table = {found.path: scene.classes[found.class_id] for found in scene.objects()}
    trees = {"/Trees[0]": "tree", "/Trees[1]": "sign", "/Trees[2]": "tree"}
    assert table == {"/Ground": "", "/Car": "car", "/Car/Plate": "plate", **trees}
    assert {found.path for found in scene.objects(labelled_only=True)} == table.keys() - {"/Ground"}
    rows = scene.snapshot(0)
    assert set(zip(rows.instance_id, rows.class_id, strict=True)) == {found[:2] for found in scene.objects()}
    assert rows.instance_id.min() > 0
    assert len(rows.shape) == 9


def test_ids_are_the_same_in_every_run_and_survive_edits():
    scene = Scene(stage_of(STREET))
    before = scene.objects()
    assert Scene(stage_of(STREET)).objects() == before
    for visibility in ("invisible", "inherited"):
        for path in ("/Ground", "/Trees"):
            scene.stage.GetAttributeAtPath(f"{path}.visibility").Set(visibility)
        scene.sync()
    assert scene.objects() == before
    scene.stage.RemovePrim("/Ground")
    scene.stage.DefinePrim("/Added", "Cube")
    scene.stage.GetPrimAtPath("/Car").AddAppliedSchema("CollectionAPI:anything")
    scene.stage.GetAttributeAtPath("/Trees.positions").Set([(1, 1, 1)] * 3)
    scene.sync()
    *kept, added = scene.objects()
    assert kept == before[1:]
    assert added.instance_id > before[-1].instance_id


def test_boxes_lie_along_each_objects_own_axes_at_the_time_asked():
    scene = Scene(stage_of(STREET))
    names = {found.instance_id: found.path for found in scene.objects()}
    boxes = {names[box["instance_id"]]: box for box in scene.boxes(5 * 10**8)}
    assert boxes.keys() == set(names.values()) - {"/Ground"}
    car, tree = boxes["/Car"], boxes["/Trees[2]"]
    np.testing.assert_allclose([car["center"], car["size"]], [(5, 0, 0.75), (4, 2, 2.5)], atol=1e-9)
    np.testing.assert_allclose(car["rotation"], Rotation.from_euler("z", 30, degrees=True).as_matrix(), atol=1e-9)
    np.testing.assert_allclose([tree["center"], tree["size"]], [(0, 15, 3), (2, 4, 12)], atol=1e-9)
    assert scene.classes[tree["class_id"]] == "tree"
    assert len(scene.boxes(0, labelled_only=False)) == 6


def test_a_box_follows_a_deforming_part_and_goes_when_its_object_is_hidden():
    scene = Scene(
        stage_of("""
        def Xform "Flag" {
            token[] semantics:labels:class = ["flag"]
            def Cube "Post" {}
            def Mesh "Cloth" {TRIANGLE
                point3f[] points.timeSamples = {0: [(0, 0, 0), (1, 0, 0), (0, 1, 0)],
                    1: [(0, 0, 0), (9, 0, 0), (0, 1, 0)]}
            }
        }""")
    )
    np.testing.assert_allclose([scene.boxes(ns)["size"][0] for ns in (0, 5 * 10**8)], [(2, 2, 2), (6, 2, 2)])
    scene.stage.GetAttributeAtPath("/Flag.visibility").Set("invisible")
    scene.sync()
    assert not len(scene.boxes(0))


def test_a_box_on_a_y_up_stage_has_its_height_along_z():
    text = """def Cube "Door" {
        token[] semantics:labels:class = ["door"]
        float3 xformOp:scale = (50, 100, 5)
        uniform token[] xformOpOrder = ["xformOp:scale"]
    }"""
    (box,) = Scene(stage_of(text, '#usda 1.0\n(metersPerUnit = 0.01\nupAxis = "Y")\n')).boxes(0)
    np.testing.assert_allclose(box["size"], (1, 0.1, 2))
    np.testing.assert_allclose(box["rotation"], np.eye(3), atol=1e-12)


def test_an_instance_that_changes_its_prototype_has_the_objects_of_both():
    scene = Scene(
        stage_of("""
        def PointInstancer "P" {
            rel prototypes = [</P/Egg>, </P/Hen>]
            int[] protoIndices.timeSamples = {0: [0], 1: [1]}
            point3f[] positions = [(0, 0, 0)]
            def Cube "Egg" {}
            def Xform "Hen" {
                def Cube "Beak" { token[] semantics:labels:class = ["beak"]
                }
            }
        }""")
    )
    names = {found.instance_id: found.path for found in scene.objects()}
    assert [names[scene.snapshot(time_ns).instance_id[0]] for time_ns in (0, 2 * 10**9)] == ["/P[0]", "/P[0]/Beak"]
