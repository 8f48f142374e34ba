"""Actors follow their scripts, and their skins their animations."""

import numpy as np
import pytest
from sdf_text import ALONG_X, link, pose, ranges, world

from sensor_sim import SensorSimError


def matrix(x=0):
    return f"1 0 0 {x} 0 1 0 0 0 0 1 0 0 0 0 1 "


def source(name, values, kind="float"):
    count, stride = len(values.split()), 3 if name == "points" else 1
    params = "".join(f'<param name="{axis}" type="float"/>' for axis in "XYZ"[:stride])
    return f"""<source id="{name}"><{kind}_array id="{name}s" count="{count}">{values}</{kind}_array><technique_common>
    <accessor source="#{name}s" count="{count // stride}" stride="{stride}">{params}</accessor>
    </technique_common></source>"""


def channel(joint, reach):
    return f"""<animation>{source(f"{joint}-in", "0 1")}{source(f"{joint}-out", matrix() + matrix(reach))}
    <sampler id="{joint}-sampler"><input semantic="INPUT" source="#{joint}-in"/>
    <input semantic="OUTPUT" source="#{joint}-out"/></sampler>
    <channel source="#{joint}-sampler" target="{joint}/transform"/></animation>"""


# A triangle across the x axis, on a hand that reaches 1 m in a second, while the hips stride 4 m.
SKIN = f"""<COLLADA><library_geometries><geometry id="shape"><mesh>{source("points", "0 -1 -1 0 1 -1 0 0 1")}
    <vertices id="corners"><input semantic="POSITION" source="#points"/></vertices>
    <triangles count="1"><input semantic="VERTEX" source="#corners" offset="0"/><p>0 1 2</p></triangles>
  </mesh></geometry></library_geometries>
  <library_animations>{channel("hips", 4)}{channel("hand", 1)}</library_animations>
  <library_controllers><controller id="rig"><skin source="#shape"><bind_shape_matrix>{matrix(7)}</bind_shape_matrix>
    {source("names", "hips hand", "Name")}{source("binds", matrix() + matrix(-7))}{source("weight", "1")}
    <joints><input semantic="JOINT" source="#names"/><input semantic="INV_BIND_MATRIX" source="#binds"/></joints>
    <vertex_weights><input semantic="JOINT" source="#names" offset="0"/>
      <input semantic="WEIGHT" source="#weight" offset="1"/><vcount>1 1 1</vcount><v>1 0 1 0 1 0</v></vertex_weights>
  </skin></controller></library_controllers>
  <library_visual_scenes><visual_scene id="scene"><node id="hips"><node id="hand"/></node>
    <node><instance_controller url="#rig"/></node></visual_scene></library_visual_scenes></COLLADA>"""


def trajectory(*waypoints, attributes=""):
    keys = "".join(f"<waypoint><time>{time}</time>{pose(f'{x} 0 0 0 0 0')}</waypoint>" for time, x in waypoints)
    return f'<trajectory type="walk" {attributes}>{keys}</trajectory>'


def distances(tmp_path, content, script, seconds, others=""):
    actor = f'<actor name="walker">{pose("10 0 0 0 0 0")}{content}<script>{script}</script></actor>'
    return ranges(world(tmp_path, actor + others), (0, 0, 0), ALONG_X, seconds)[:, 0] - 10


def skinned(tmp_path, more="", text=SKIN):
    (tmp_path / "walk.dae").write_text(text)
    file = "<filename>walk.dae</filename>"
    return f'<skin>{file}</skin><animation name="walk">{file}{more}</animation>'


def test_trajectories_follow_each_other_and_loop(tmp_path):
    script = trajectory((0, 0), (1, 2), (2, 4), (3, 6)) + trajectory((5, 20), (6, 24), attributes='tension="1"')
    eased = 20 + 4 * (3 * 0.25**2 - 2 * 0.25**3)
    found = (
        distances(
            tmp_path, link() + "<skin><filename>__default__</filename></skin>", script, [1.25, 2.999, 3.25, 4001.25]
        )
        + 0.5
    )
    assert found == pytest.approx([2.5, 6, eased, 2.5], abs=0.005)


def test_a_script_may_wait_and_stop_while_another_loops(tmp_path):
    script = "<loop>false</loop><delay_start>2</delay_start>" + trajectory((0, 0), (2, 4))
    other = f'<actor name="other"><script>{trajectory((0, 0), (3, 1))}</script></actor>'
    assert distances(tmp_path, link(), script, [1, 3, 100], other) + 0.5 == pytest.approx([0, 2, 4], abs=0.005)


def test_a_skin_plays_its_animation(tmp_path):
    assert distances(tmp_path, skinned(tmp_path), "", [0.2, 7.6]) == pytest.approx([1, 3], abs=0.005)


@pytest.mark.parametrize(("more", "reach"), [("", 0.3), ("<interpolate_x>true</interpolate_x>", 2.6 / 4)])
def test_a_trajectory_carries_the_hips_and_may_set_the_pace(tmp_path, more, reach):
    script = trajectory(*((time, 2 * time) for time in range(4)))
    assert distances(tmp_path, skinned(tmp_path, more), script, [1.3]) == pytest.approx([2.6 + reach], abs=0.005)


def test_a_broken_skin_is_named(tmp_path):
    with pytest.raises(SensorSimError, match=r"walk.dae: its <skin> or <animation> is broken"):
        distances(tmp_path, skinned(tmp_path, text=SKIN.replace("1 0 1 0 1 0</v>", "9 0</v>")), "", np.zeros(1))
