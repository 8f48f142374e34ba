"""Meshes and clouds as editors and exporters really save them."""

import numpy as np
import pytest
from world_files import write

from sensor_sim import SensorSimError
from sensor_sim.importers import open_world
from sensor_sim.importers.locate import Locator
from sensor_sim.importers.meshes import read_mesh

CORNERS = [[0, 0, 0], [1.5, 0, 0], [0, 1.25, 2.5]]
ROWS = "0 0 0\n1.5 0 0\n0 1.25 2.5\n"
HEADER = (
    "ply\nformat ascii 1.0\ncomment Größe\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n"
)
PLY_CLOUD = f"{HEADER}end_header\n{ROWS}"
PLY_MESH = f"{HEADER}element face 1\nproperty list uchar int vertex_indices\nend_header\n{ROWS}3 0 1 2\n"
PCD = f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 3\nHEIGHT 1\nDATA ascii\n{ROWS}"
FACET = "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1 0\nendloop\nendfacet\n"
SAVED = {
    "with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Latin-1": lambda text: text.encode("cp1252"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"\n{text}".replace("\n", "\n \n").encode(),
    "decimal commas": lambda text: text.replace(".5", ",5").replace(".25", ",25").encode(),
}


def mesh_points(path):
    (submesh,) = read_mesh(path).submeshes
    return submesh.geometry.points[submesh.geometry.triangles[0]].tolist()


def cloud_points(path):
    stage = open_world(path)
    return np.array(stage.GetAttributeAtPath("/World/cloud/points.points").Get()).tolist()


@pytest.mark.parametrize("form", SAVED)
def test_a_text_ply_is_read_however_it_was_saved(tmp_path, form):
    (tmp_path / "mesh.ply").write_bytes(SAVED[form](PLY_MESH))
    (tmp_path / "cloud.ply").write_bytes(SAVED[form](PLY_CLOUD))
    assert mesh_points(tmp_path / "mesh.ply") == cloud_points(tmp_path / "cloud.ply") == CORNERS
    assert open_world(tmp_path / "mesh.ply").GetPrimAtPath("/World/mesh/mesh")


def test_a_binary_ply_may_have_a_comment_in_latin_1(tmp_path):
    path = write(tmp_path, "cloud.ply", HEADER.replace("ascii", "binary_little_endian") + "end_header\n", "cp1252")
    path.write_bytes(path.read_bytes() + np.array(CORNERS, "<f4").tobytes())
    assert cloud_points(path) == CORNERS


@pytest.mark.parametrize("form", SAVED)
def test_a_text_stl_is_read_however_it_was_saved(tmp_path, form):
    corners = "".join(f"vertex {row}\n" for row in ROWS.splitlines())
    text = f"solid Größe\nfacet normal 0 0 1\nouter loop\n{corners}endloop\nendfacet\nendsolid\n"
    (tmp_path / "mesh.stl").write_bytes(SAVED[form](text))
    assert mesh_points(tmp_path / "mesh.stl") == CORNERS


@pytest.mark.parametrize("form", SAVED)
def test_an_obj_and_its_materials_are_read_however_they_were_saved(tmp_path, form):
    corners = "".join(f"v {row}\n" for row in ROWS.splitlines())
    (tmp_path / "mesh.obj").write_bytes(SAVED[form](f"mtllib mesh.mtl\n{corners}usemtl grün\nf 1 2 3\n"))
    (tmp_path / "mesh.mtl").write_bytes(SAVED[form]("newmtl grün\nKd 0.25 0.5 0\n"))
    assert mesh_points(tmp_path / "mesh.obj") == CORNERS
    assert read_mesh(tmp_path / "mesh.obj").submeshes[0].look.colour == (0.25, 0.5, 0)


def test_a_pcd_in_utf_16_is_refused_as_such(tmp_path):
    assert cloud_points(write(tmp_path, "cloud.pcd", PCD, "utf-8-sig")) == CORNERS
    with pytest.raises(SensorSimError, match="saved as UTF-16"):
        open_world(write(tmp_path, "cloud.pcd", PCD, "utf-16"))


def test_a_pcd_with_cr_line_ends_is_read_if_it_is_text(tmp_path):
    (path := tmp_path / "cloud.pcd").write_bytes(SAVED["CR"](PCD))
    assert cloud_points(path) == CORNERS
    path.write_bytes(SAVED["CR"](PCD.replace(f"ascii\n{ROWS}", "binary\n")) + np.array(CORNERS, "<f4").tobytes())
    with pytest.raises(SensorSimError, match="binary, but its lines end in CR"):
        open_world(path)


@pytest.mark.parametrize("form", SAVED)
def test_a_package_is_found_however_its_manifest_was_saved(tmp_path, form):
    (checkout := tmp_path / "checkout").mkdir()
    (checkout / "package.xml").write_bytes(SAVED[form]("<package>\n<name>arm</name>\n<!-- Größe -->\n</package>\n"))
    assert Locator().find("package://arm/package.xml", checkout) == checkout / "package.xml"


@pytest.mark.parametrize("form", ["with a mark", "UTF-16", "Latin-1", "CR"])
def test_a_text_pgm_is_read_however_it_was_saved(tmp_path, form):
    settings = "image: map.pgm\nresolution: 1\norigin: [0, 0, 0]\nnegate: 0\nfree_thresh: 0.2\noccupied_thresh: 0.6\n"
    path, text = write(tmp_path, "map.yaml", settings), "P2\n# Größe\n2 2\n255\n0 255\n255 255\n"
    write(tmp_path, "map.pgm", text)
    clean = open_world(path).ExportToString(addSourceFileComment=False)
    (tmp_path / "map.pgm").write_bytes(SAVED[form](text))
    assert "walls" in clean
    assert open_world(path).ExportToString(addSourceFileComment=False) == clean


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.stl", f"solid a\n{FACET}", "before its `endsolid`"),
        ("a.stl", f"solid a\n{FACET}{FACET[:40]}", "before its `endsolid`"),
        ("a.stl", f"solid a\n{FACET}endsolid a\nsolid b\n{FACET}".upper(), "before its `endsolid`"),
        ("a.ply", PLY_MESH.partition("end_header")[0], "before its `end_header`"),
        ("a.ply", PLY_MESH.removesuffix("0 1.25 2.5\n3 0 1 2\n"), "after 2 of its 4 rows"),
        ("a.ply", PLY_MESH.removesuffix("3 0 1 2\n"), "after 3 of its 4 rows"),
        ("a.ply", PLY_MESH.removesuffix(" 2\n"), "after 3 of its 4 rows"),
    ],
    ids=range(7),
)
def test_a_text_mesh_that_is_cut_short_is_refused_as_such(tmp_path, name, text, cause):
    with pytest.raises(SensorSimError, match=f"{name} cannot be read as a mesh: it ends {cause}"):
        open_world(write(tmp_path, name, text))
