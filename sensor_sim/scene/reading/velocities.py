"""The velocities that live edits imply. They move nothing: a prim stays just where the stage says it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pxr import Gf, UsdGeom

from sensor_sim.rigid import Floats, quaternions
from sensor_sim.scene.arrays import Mesh, Motion, Movers
from sensor_sim.scene.content.groups import deforms
from sensor_sim.scene.content.instancers import Instancer
from sensor_sim.scene.content.meshes import Deforming
from sensor_sim.scene.content.rows import Part
from sensor_sim.scene.reading.tree import MOVED, RESHAPED, Node, Tree
from sensor_sim.scene.transforms.links import Link, Linkage, constant
from sensor_sim.scene.transforms.matrices import columns
from sensor_sim.scene.transforms.timeline import Timeline, Times

TELEPORT_SPEED_MPS = 75.0  # 270 km/h
LONGEST_GAP_NS = 1_000_000_000  # between edits that are not at consecutive steps
_NUDGE_S = 1e-5  # velocities are found by taking the edited transforms this much further


class MoverVelocities(NamedTuple):
    """The velocities that edits give movers and deforming points, laid out as in a `View`; None if all are zero."""

    fields: NDArray[np.float32] | None
    points: NDArray[np.float32] | None


class _Value(NamedTuple):
    """Something that edits set: a mesh's points [n, 3], or transforms [n, 3, 4] with their ids."""

    array: Floats
    ids: NDArray[np.int64] = np.zeros(1, np.int64)
    keyed: bool = False  # it is a transform with time samples


@dataclass(slots=True)
class _History:
    """The last edit of a prim's transform, or of its content."""

    value: _Value
    time_ns: int
    step: int
    to_metres: Floats  # [3, 3], from the value's space to the world
    gap_steps: int = 0  # since the edit before
    gap_ns: int = 0
    until_step: int = 0  # when the next edit is overdue, and the motion ends
    before: tuple[_Value, int] | None = None  # the edit that it goes on from and its time, until `rate` is worked out
    rate: Floats | None = None  # the change of `value` in a second
    expected: _Value | None = None  # what time samples make of `value` by the next step


class EditVelocities:
    """Hears of each batch of edits and of each step, and knows how fast edits are moving things in the current step."""

    def __init__(self, world: Tree) -> None:
        self.teleport_speed_mps = TELEPORT_SPEED_MPS
        self._world = world
        self._edited: dict[tuple[Node, int], None] = {}  # since the last step
        self._histories: dict[tuple[Node, int], _History] = {}
        self._moving: dict[tuple[Node, int], _History] = {}
        self._step, self._start_ns = 0, -1
        self._carried = lru_cache(1)(self._carried_movers)

    @property
    def any(self) -> bool:
        """Whether edits may be moving anything."""
        return bool(self._moving)

    def note(self, edited: Mapping[Node, int]) -> None:
        for node, kinds in edited.items():
            if node.tree is self._world:
                self._edited.update(((node, kind), None) for kind in (MOVED, RESHAPED) if kinds & kind)

    def forget(self) -> bool:
        """Put everything at rest. True if anything was moving."""
        moving, self._histories, self._moving = self.any, {}, {}
        return moving

    def advance(self, timeline: Timeline, start_ns: int, end_ns: int) -> bool:
        """Begin a step, or begin the last one again. True if any velocity changes."""
        self._step, self._start_ns = self._step + (start_ns != self._start_ns), start_ns
        if not (self._edited or self._histories):
            return False
        code = timeline.at(np.array([start_ns])).codes[0]
        edited, self._edited = self._edited, {}
        for key in edited:
            self._record(key, _value_of(*key, code))
        was_moving, self._moving, step = self._moving, {}, self._step
        for key, history in list(self._histories.items()):
            if key[0].inherited and step < history.until_step:
                self._moving[key] = history
            elif not key[0].inherited or (step > history.step and end_ns - history.time_ns > LONGEST_GAP_NS):
                del self._histories[key]
                continue
            if history.value.keyed:  # the next edit is measured from where its samples alone take it by then
                history.expected = _value_of(*key, timeline.at(np.array([end_ns])).codes[0])
        return bool(edited and self._moving) or len(self._moving) != len(was_moving)

    def of_frames(self, linkage: Linkage, times: Times) -> Floats | None:
        """The linear and angular velocities [links, 2, 3] of rigid frames at one time, or None if all are zero."""
        self._find_rates()
        if (found := self._derivatives(linkage, times)) is None:
            return None
        poses, rates = found
        spin = rates[..., :3] @ poses[..., :3].swapaxes(1, 2)
        return np.stack([rates[..., 3], (spin - spin.swapaxes(1, 2))[:, (2, 0, 1), (1, 2, 0)] / 2], axis=1)

    def pace(self, linkage: Linkage) -> tuple[int, float, bool]:
        """Of the edits that move some frames: when the next is due, their period in seconds, and if one teleports."""
        self._find_rates()
        moving = self._moving.items()
        edits = [each for (node, kind), each in moving if kind == MOVED and node.live_link in linkage.given_rows]
        due_ns, gap_ns = max(((each.time_ns + each.gap_ns, each.gap_ns) for each in edits), default=(0, 0))
        return due_ns, gap_ns / 1e9, any(each.rate is not None and not each.rate.any() for each in edits)

    def of_movers(self, motion: Motion, times: Times) -> MoverVelocities:
        """The velocities of the movers of a window that starts at `times`."""
        self._find_rates()
        movers, points = motion.movers, None
        fields = np.zeros((len(movers.track), 4, 4))
        rows, frames, linkage = self._carried(movers)
        if len(rows) and (found := self._derivatives(linkage, times)):
            fields[rows] = _fields(*found)[frames]
        for (node, kind), history in self._moving.items():
            item = self._world.group.items.get(-1 if node.slot is None else node.slot) if kind == RESHAPED else None
            if item is None or history.rate is None:
                continue
            rows = np.flatnonzero(movers.instances.prim == item.prim)
            if history.rate.ndim == 3:
                frame = Linkage([Link(item.link, constant(item.offset))]).evaluate(times)[-1, 0]
                stride = item.content.stride if isinstance(item.content, Instancer) else 1
                ranks = (movers.instances.instance_id[rows] - item.instance_id) // stride
                poses, rates = frame[:, :3] @ history.value.array[ranks], frame[:, :3] @ history.rate[ranks]
                poses[..., 3] += frame[:, 3]
                fields[rows] = _sum(_fields(poses, rates), fields[rows])
            elif motion.points is not None and isinstance(item.content, Part) and deforms(item.content.shape):
                points = np.zeros((motion.points.shape[1], 4), np.float32) if points is None else points
                for first in movers.first_point[rows].tolist():
                    points[first : first + len(history.rate), :3] = history.rate
        return MoverVelocities(fields.astype(np.float32) if fields.any() else None, points)

    def _record(self, key: tuple[Node, int], value: _Value | None) -> None:
        """Remember an edit. It is a motion if it goes on from the one before, at the next step or at a steady pace."""
        last = self._histories.get(key)
        if value is None:
            self._histories.pop(key, None)
        elif last is None:
            self._histories[key] = _History(value, self._start_ns, self._step, _to_metres(*key))
        elif value.array.tobytes() != (old := last.expected or last.value).array.tobytes():
            gap = self._step - last.step
            history = _History(value, self._start_ns, self._step, last.to_metres, gap, self._start_ns - last.time_ns)
            self._histories[key] = history
            steady = 0 < last.gap_steps <= 2 * gap <= 4 * last.gap_steps
            if steady or gap == 1:
                history.before = old, last.time_ns
                history.until_step = self._step + (max(gap, last.gap_steps) if steady else 1)
        elif value.keyed and self._step >= last.until_step:  # a sample at rest is one that the next goes on from
            last.value, last.time_ns, last.step = value, self._start_ns, self._step

    def _find_rates(self) -> None:
        """Work out the rates that are not yet known, which most steps never need. Transforms are done together."""
        batch: list[tuple[_History, Floats, float]] = []
        for history in self._moving.values():
            if history.before is None:
                continue
            (old, old_ns), new, history.before = history.before, history.value, None
            seconds = (history.time_ns - old_ns) / 1e9
            if new.array.ndim == old.array.ndim == 3:
                batch.append((history, _matched(old, new), seconds))
            elif new.array.shape == old.array.shape:
                rate = (new.array - old.array) / seconds
                if np.linalg.norm(rate @ history.to_metres.T, axis=1).max() < self.teleport_speed_mps:
                    history.rate = rate
        if not batch:
            return
        histories, olds, gaps_s = zip(*batch, strict=True)
        counts, news = list(map(len, olds)), np.concatenate([history.value.array for history in histories])
        rates = _change(np.concatenate(olds), news) / np.repeat(gaps_s, counts)[:, None, None]
        to_metres = np.repeat([history.to_metres for history in histories], counts, axis=0)
        rates[~(np.linalg.norm(to_metres @ rates[..., 3:], axis=(1, 2)) < self.teleport_speed_mps)] = 0
        for history, count, end in zip(histories, counts, accumulate(counts), strict=True):
            history.rate = rates[end - count : end]

    def _derivatives(self, linkage: Linkage, times: Times) -> tuple[Floats, Floats] | None:
        """The poses [links, 3, 4] of a linkage's links, and how much edits change them in a second."""
        nudges = None
        for (node, kind), history in self._moving.items():
            row = linkage.given_rows.get(node.live_link) if kind == MOVED and node.live_link else None
            # Before a time sample's edit, the samples themselves give the velocity.
            if row is None or history.rate is None or (history.value.keyed and times.ns[0] < history.time_ns):
                continue
            nudges = np.zeros((linkage.given_count, 1, 3, 4)) if nudges is None else nudges
            nudges[row] = history.rate * _NUDGE_S
        if nudges is None:
            return None
        behind, ahead = (linkage.evaluate(times, sign * nudges)[linkage.rows, 0] for sign in (-1, 1))
        return (behind + ahead) / 2, (ahead - behind) / (2 * _NUDGE_S)

    def _carried_movers(self, movers: Movers) -> tuple[NDArray[np.intp], NDArray[np.intp], Linkage]:
        """The movers that edits can carry, the number of each one's link, and those links."""
        links: dict[Link, int] = {}
        items = [item for item in self._world.group.steered.values() if item.link and item.link.editable]
        numbers = np.full(self._world.slots.count, -1)
        numbers[[item.prim for item in items]] = [
            links.setdefault(item.link, len(links)) for item in items if item.link
        ]
        rows = np.flatnonzero(numbers[movers.instances.prim] >= 0)
        return rows, numbers[movers.instances.prim[rows]], Linkage(links)


def _value_of(node: Node, kind: int, code: float) -> _Value | None:
    """What edits of this kind have set on a prim, or None if it is nothing that can have a velocity."""
    if node.info is None or node.info.flaw:
        return None
    if kind == MOVED:
        keyed = bool(node.info.transform.ops or node.info.transform.ask_usd)
        matrix = UsdGeom.Xformable(node.prim).GetLocalTransformation(code) if keyed else node.matrix
        return _Value(columns(matrix)[None], keyed=keyed)
    content = node.geometry and node.geometry.content
    if isinstance(content, Instancer):
        placements = content.placements()
        return None if placements is None else _Value(placements, content.usd_ids)
    if not isinstance(content, Part):
        return None
    if node.info.type.name not in ("Mesh", "TetMesh"):
        return _Value(columns(content.matrix)[None])
    assert isinstance(content.shape, Mesh)
    is_keyed = isinstance(content.shape, Deforming) and len(content.shape.keys)
    return None if is_keyed else _Value(content.shape.points.astype(np.float64))


def _to_metres(node: Node, kind: int) -> Floats:
    cache, prim = node.tree.cache, UsdGeom.Xformable(node.prim)
    if kind == RESHAPED:
        matrix = prim.ComputeLocalToWorldTransform(cache.code)
    else:
        matrix = Gf.Matrix4d(1) if prim.GetResetXformStack() else prim.ComputeParentToWorldTransform(cache.code)
    return columns(matrix * cache.to_world)[:, :3]


def _matched(old: _Value, new: _Value) -> Floats:
    """The old transforms in the order of the new. An instance that is new has not moved."""
    if old.ids is new.ids or np.array_equal(old.ids, new.ids):
        return old.array
    matched = np.array(new.array)
    _, in_old, in_new = np.intersect1d(old.ids, new.ids, assume_unique=True, return_indices=True)
    matched[in_new] = old.array[in_old]
    return matched


def _change(old: Floats, new: Floats) -> Floats:
    """The derivative at the end of a steady move between transforms [n, 3, 4], per whole move.

    The origin goes straight, and the axes turn the short way round. A chord would give a spinning wheel a radial speed.
    """
    change = np.nan_to_num(new - old, posinf=0, neginf=0)
    turning = np.flatnonzero(change[..., :3].any(axis=(1, 2)) & np.isfinite(old + new).all(axis=(1, 2)))
    if len(turning):
        before, after = old[turning, :, :3], new[turning, :, :3]
        left, _, right = np.linalg.svd(np.stack([before, after]))
        first, last = left @ right
        turn = last @ first.swapaxes(1, 2)
        quaternion = quaternions(turn)
        half_angle = np.arctan2(np.linalg.norm(quaternion[:, :3], axis=1), quaternion[:, 3])
        axis_angle = 2 * quaternion[:, :3] / np.sinc(half_angle / np.pi)[:, None]
        spin, stretch = np.cross(axis_angle[:, :, None], after, axis=1), after - turn @ before
        change[turning, :, :3] = (spin + stretch) * (np.linalg.det(turn) > 0)[:, None, None]  # a mirroring is a jump
    return change


def _fields(poses: Floats, rates: Floats) -> Floats:
    """Velocity fields [n, 4, 4], as in `View.edit_velocities`, of frames [n, 3, 4] that change at these rates."""
    fields = np.zeros((len(poses), 4, 4))
    sound = np.flatnonzero(np.isfinite(poses + rates).all(axis=(1, 2)))
    sound = sound[np.linalg.det(poses[sound, :, :3]) != 0]
    poses, rates = poses[sound], rates[sound]
    gradient, point = rates[..., :3] @ np.linalg.inv(poses[..., :3]), poses[..., 3:].astype(np.float32)
    fields[sound, :3] = np.concatenate([gradient, point], axis=2)
    fields[sound, 3, :3] = (rates[..., 3:] + gradient @ (point - poses[..., 3:]))[..., 0]
    return fields


def _sum(fields: Floats, others: Floats) -> Floats:
    """The sums of velocity fields, at the points of the first."""
    total = fields.copy()
    total[:, :3, :3] += others[:, :3, :3]
    total[:, 3, :3] += others[:, 3, :3] + (others[:, :3, :3] @ (fields - others)[:, :3, 3:])[..., 0]
    return total
