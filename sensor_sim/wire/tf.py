"""The tf frames that we own: those of sensors and their clouds, of an offset stage and of a replayed trajectory."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from pxr import Sdf, UsdGeom

from sensor_sim import rigid
from sensor_sim.errors import SensorSimError
from sensor_sim.rig import Rig
from sensor_sim.rig.mounts import body_axes, pose_in_host
from sensor_sim.rigid import Floats
from sensor_sim.scene import Scene
from sensor_sim.sensors.reference import FrameOfReference, Mount
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.wire.messages import CDR_START, TF, build, header, serialize
from sensor_sim.wire.plan import Plan

SAMPLE_NS = 5_000_000  # tf interpolates between samples: 10 rad/s² of angular acceleration costs 2 mm at 50 m
SAME_POSE = 1e-6
AT_ZERO = np.zeros(1, np.int64)
STAMP_BYTES, POSE_BYTES = 8, 7 * 8


@dataclass(frozen=True)
class Links:
    """Frames with one parent, whose poses are sampled together."""

    parent: str
    children: tuple[str, ...]
    poses: Callable[[np.ndarray], Floats]  # [children, times, 3, 4], in the parent
    static: bool

    def without(self, children: Set[str]) -> "Links":
        if children.isdisjoint(self.children):
            return self
        kept = [index for index, child in enumerate(self.children) if child not in children]
        return replace(
            self, children=tuple(self.children[index] for index in kept), poses=lambda t: self.poses(t)[kept]
        )


def _fixed(parent: str, child: str, pose: Floats) -> Links:
    return Links(parent, (child,), lambda _: pose[None, None], static=True)


def stage_links(rig: Rig) -> list[Links]:
    world = rig.options.world_frame
    return [] if rig.stage_frame == world else [_fixed(world, rig.stage_frame, rig.stage_pose)]


def links_of(plan: Plan, rig: Rig, scene: Scene) -> Iterator[Links]:
    profile = plan.product.profile
    groups: dict[tuple[str | None, bool], dict[str, str]] = {}
    for path, frame in zip(plan.product.sensor_paths, plan.frames, strict=True):
        if plan.host_frame:
            yield _fixed(plan.host_frame, frame, pose_in_host(path, profile.axes, scene))
        else:
            groups.setdefault(_anchor(path, rig, scene), {})[path] = frame
    for (body, static), frames in groups.items():
        on_stage = Mount(scene, list(frames), profile.axes).poses
        if static:
            on_stage(AT_ZERO)  # raises now, for this product alone, if a transform is broken
        links = Links(rig.stage_frame, tuple(frames.values()), on_stage, static)
        yield from [links] if body is None else _on_body(links, body, rig, scene)
    for each in {each.frame_id: each for each in plan.bindings}.values():
        if each.pose is not None and not _is_placed(each.frame_id, rig, scene):
            own = plan.frames[each.tile or 0]
            if each.via and not _is_placed(each.via, rig, scene):
                yield _fixed(own, each.via, rigid.IDENTITY)
            yield _fixed(each.via or own, each.frame_id, each.pose)
    if profile.reference.frame == FrameOfReference.CUSTOM:
        yield _fixed(plan.frames[0], plan.cloud_frame, rigid.invert(profile.reference.transforms(rigid.IDENTITY)))


def _is_placed(frame: str, rig: Rig, scene: Scene) -> bool:
    """Whether a frame has its parent already, as a robot's link has. Of a trajectory we publish only the carriers."""
    return any(
        not follow.trajectory or any(path.startswith(f"{prim}/") for path in scene.sensor_paths)
        for prim, follow in rig.followed.items()
        if follow.tf_frame == frame
    )


def _anchor(path: str, rig: Rig, scene: Scene) -> tuple[str | None, bool]:
    """The prim whose tf frame a sensor hangs from, or None for the stage; and whether it is fixed there."""
    upwards = [str(prefix) for prefix in reversed(Sdf.Path(path).GetPrefixes())]
    for depth, prefix in enumerate(upwards):
        if follow := rig.followed.get(prefix):
            if not follow.frame and (follow.topic or follow.trajectory):  # it names nothing in anyone's tf tree
                break
            between = (UsdGeom.Xformable(scene.stage.GetPrimAtPath(each)) for each in upwards[:depth])
            return prefix, not any(each.TransformMightBeTimeVarying() for each in between)
    return None, not scene.moves(path)


def _on_body(on_stage: Links, body: str, rig: Rig, scene: Scene) -> Iterator[Links]:
    follow, axes = rig.followed[body], rigid.pose(body_axes(scene.stage.GetPrimAtPath(body)))
    parent = follow.tf_frame

    def poses(times_ns: np.ndarray) -> Floats:
        return rigid.compose(rigid.invert(rigid.compose(scene.poses([body], times_ns), axes)), on_stage.poses(times_ns))

    if follow.trajectory:
        yield Links(rig.stage_frame, (parent,), lambda times_ns: rig.body_poses(parent, times_ns)[None], static=False)
    links = replace(on_stage, parent=parent, poses=poses).without(rig.borrowed_frames)
    if parent in links.children:
        offset = links.without(set(links.children) - {parent}).poses(AT_ZERO) - rigid.IDENTITY
        if not links.static or np.abs(offset).max() > SAME_POSE:
            raise SensorSimError(f"a sensor is offset from its parent frame '{parent}', so it needs its own frame_id")
    yield links.without({parent})


def true_pose_links(rig: Rig, ours: Sequence[Links], time_ns: int) -> list[Links]:
    """What puts others' tf trees where they truly are: the world as the parent of each tree's root, which has none.

    A tree is placed by its first followed frame, or else by a sensor's frame that we would have published.
    """
    world, tree = rig.options.world_frame, rig.poses
    jointed = set(rig.robot.frames.values()) - {rig.robot.root} if rig.robot else set()  # their parents may yet come
    known = [
        Links(world, (frame,), partial(tree.sample, (frame,)), False) for frame in tree.frames if frame not in jointed
    ]
    taken = {world, tree.ancestry(world)[-1]}
    for links in ours:
        for child in links.children:
            if not tree.parent_of(child):
                taken.add(child)
            elif links.parent == rig.stage_frame:
                known.append(links.without(set(links.children) - {child}))
    found = []
    for links in known:
        root, poses = tree.ancestry(links.children[0])[-1], partial(_root_poses, rig, links)
        if root not in taken and np.isfinite(poses(np.array([time_ns]))).all():
            taken.add(root)
            tree.own(world, root)
            found.append(Links(world, (root,), poses, static=False))
    return found


def _root_poses(rig: Rig, true: Links, times_ns: np.ndarray) -> Floats:
    """The poses of a tf tree's root that put a frame where it truly is, whatever the odometry's drift."""
    poses = true.poses(times_ns)
    in_world = poses if true.parent == rig.options.world_frame else rigid.compose(rig.stage_pose, poses)
    return rigid.compose(in_world, rigid.invert(rig.poses.in_root(true.children[0], times_ns)))


def sample_times(start_ns: int, end_ns: int) -> np.ndarray:
    """Both ends of a scan, and the multiples of SAMPLE_NS between them."""
    between = range(start_ns - start_ns % SAMPLE_NS + SAMPLE_NS, end_ns, SAMPLE_NS)
    return np.array([start_ns, *between, end_ns] if end_ns > start_ns else [start_ns])


def tf_message(samples: Iterable[tuple[Links, np.ndarray]]) -> bytes:
    """A TFMessage, filled into templates, since a Python object for each of many transforms would outlast the scan."""
    blocks: list[bytes] = []
    count = 0
    for links, times_ns in samples:
        poses, (seconds, nanoseconds) = links.poses(times_ns), divmod(times_ns, NS_PER_S)
        for child, own, turns in zip(links.children, poses, rigid.quaternions(poses), strict=True):
            later, first_names = _template(links.parent, child)
            rows = later.repeat(len(times_ns))
            rows["sec"], rows["nanosec"], rows["xyz"], rows["xyzw"] = seconds, nanoseconds, own[..., 3], turns
            block = rows.tobytes()
            if not blocks:
                block = block[:STAMP_BYTES] + first_names + block[rows.itemsize - POSE_BYTES :]
            blocks.append(block)
            count += len(rows)
    return CDR_START + struct.pack("<I", count) + b"".join(blocks)


@lru_cache(4096)
def _template(parent: str, child: str) -> tuple[np.ndarray, bytes]:
    """One transform as a record; and the names in it as a message's first transform has them, with other padding."""
    zeros = build("geometry_msgs/msg/Vector3", 0, 0, 0), build("geometry_msgs/msg/Quaternion", 0, 0, 0, 0)
    pose = build("geometry_msgs/msg/Transform", *zeros)
    entry = build("geometry_msgs/msg/TransformStamped", header(0, parent), child, pose)
    none, one, two = (serialize(TF.type, transforms=[entry] * count) for count in range(3))
    first, later = one[len(none) :], two[len(one) :]
    names = f"V{len(later) - STAMP_BYTES - POSE_BYTES}"
    record = [("sec", "<i4"), ("nanosec", "<u4"), ("names", names), ("xyz", "<f8", 3), ("xyzw", "<f8", 4)]
    return np.frombuffer(later, record), first[STAMP_BYTES:-POSE_BYTES]
