"""The `robot` of a rig: a URDF's links as prims, and its joints as links of the pose tree."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pxr import Gf, Sdf, Usd, UsdGeom

from sensor_sim import rigid
from sensor_sim.errors import SensorSimError
from sensor_sim.files import expand_user
from sensor_sim.importers import report_missing, urdf
from sensor_sim.importers.authoring import Author
from sensor_sim.importers.kinematics import MOVING, Kinematics
from sensor_sim.importers.locate import AssetRoots, Locator
from sensor_sim.importers.sdf.neighbours import settled_stage
from sensor_sim.importers.xacro import expanded
from sensor_sim.rig.mounts import ROBOT, sensors_under
from sensor_sim.rig.poses import PoseTree
from sensor_sim.rig.settings import Options
from sensor_sim.scene.usd.stage import stage_to_world
from sensor_sim.scene.xml import parse_xml, read_xml
from sensor_sim.sensors.attributes import Authored

TOUCH_M = 0.001  # a sensor this near a visual's box is in it


class Robot:
    """`frames` has the tf frame of each link, and `root` is that of the root link."""

    def __init__(self, options: Options, description: str, poses: PoseTree, asset_roots: AssetRoots) -> None:
        """`description` is what the topic gave, if `options.robot` names one."""
        self._poses, self._locator = poses, Locator(asset_roots, options.xacro_arguments)
        self._file = Path.cwd() / "robot_description"
        if not options.robot_topic:
            self._file = self._locator.find(options.robot, Path.cwd()) or expand_user(options.robot)
            root = read_xml(self._file)
        elif description:
            root = parse_xml(description, options.robot_topic)
        else:
            raise SensorSimError(
                f"parameter robot: '{options.robot}' is a topic, which only the node hears, or a bag that --poses "
                "names. Give the URDF or xacro file, as in -p robot:=robot.urdf"
            )
        self._urdf = expanded(root, self._file, self._locator)
        tree, world = Kinematics(self._urdf), options.world_frame
        self.frames = {link: link if link == world else options.frame_prefix + link for link in tree.links}
        self.root = self.frames[tree.links[0]]
        for joint in tree.joints:
            ends = self.frames[joint.parent], self.frames[joint.child]
            poses.add_joint(*ends, joint.track(), is_fixed=joint.type == "fixed")
        self._moving = [joint for joint in tree.joints if joint.type in MOVING]

    def stand(self, pose: rigid.Floats) -> None:
        """Gives the root a pose in the world, which holds for as long as nothing else gives it one."""
        if self.root != (world := self._poses.world_frame):
            self._poses.add_joint(world, self.root, [*pose[:, 3], *rigid.quaternions(pose)], is_fixed=False)

    def add_joint_states(self, stamp_ns: int, names: Sequence[str], positions: ArrayLike) -> None:
        """Takes a JointState's positions, in radians or metres. Names of no joint are passed over."""
        given = dict(zip(names, np.ravel(positions).tolist(), strict=False))  # a message may have velocities alone
        for joint in self._moving:
            parent, child = self.frames[joint.parent], self.frames[joint.child]
            if joint.source in given and self._poses.parent_of(child) != parent:
                self._poses.move_joint(parent, child, stamp_ns, joint.track(given[joint.source]))

    def add_to(self, stage: Usd.Stage, skips_missing: bool) -> dict[str, Usd.Prim]:
        """Puts the robot at rest at a stage's origin, at the edit target. Gives its links' prims by tf frame."""
        if stage.GetPrimAtPath(ROBOT):
            raise SensorSimError(f"the robot cannot be added, because the stage already has a prim {ROBOT}")
        author = Author()
        links = urdf.add_robot(author, self._urdf, self._file, self._locator)
        report_missing(self._locator, "the robot", skips_missing)
        settled_stage(author)
        root = UsdGeom.Xform.Define(stage, ROBOT)
        root.GetPrim().GetReferences().AddReference(author.layer.identifier)
        root.MakeMatrixXform().Set(stage_to_world(stage).GetInverse())
        paths = {link: spec.path.ReplacePrefix(author.root.path, Sdf.Path(ROBOT)) for link, spec in links.items()}
        return {self.frames[link]: stage.GetPrimAtPath(path) for link, path in paths.items()}


def clear_views(links: Iterable[Usd.Prim]) -> None:
    """Makes each sensor on a robot's links, root first, ignore the visuals of its own link that it is in."""
    nearest = {path: link for link in links for path in sensors_under(link)}
    for path, link in nearest.items():
        sensor = link.GetPrimAtPath(path)
        if not Authored.of(sensor).values.get("sensorSim:keepHousing"):
            for visual in _visuals_around(sensor, link):
                sensor.CreateRelationship("sensorSim:ignore").AddTarget(visual)


def _visuals_around(sensor: Usd.Prim, link: Usd.Prim) -> list[Sdf.Path]:
    """The visuals of a link whose boxes hold a sensor. Meshes are often open, so they need not enclose it."""
    origin, prim = Gf.Vec3d(0), sensor
    while prim != link:
        origin, prim = UsdGeom.Xformable(prim).GetLocalTransformation().Transform(origin), prim.GetParent()
    boxes = UsdGeom.BBoxCache(Usd.TimeCode.Default(), [UsdGeom.Tokens.default_])
    found = []
    for visual in (each for each in link.GetChildren() if each.GetCustomDataByKey(urdf.VISUAL)):
        box = boxes.ComputeLocalBound(visual)
        nearest = np.clip(box.GetInverseMatrix().Transform(origin), box.GetRange().min, box.GetRange().max)
        if (box.GetMatrix().Transform(Gf.Vec3d(*nearest)) - origin).GetLength() <= TOUCH_M:
            found.append(visual.GetPath())
    return found
