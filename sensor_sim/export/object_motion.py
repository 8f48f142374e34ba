"""How the labelled objects move during some scans. Many scans at once cost little more than one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensor_sim import rigid
from sensor_sim.rigid import Floats
from sensor_sim.scene.scene import Scene

SEGMENTS = 12  # of a window; at 10 Hz, a knot falls on every keyframe of 30, 60 and 120 Hz animation
INSTANT_NS = 1_000_000  # velocities at an instant are taken over this long
FASTEST_MPS, FASTEST_DRIFT_MPS = 200, 50  # what seems quicker, over one segment or a whole window, has jumped


@dataclass
class Objects:
    """Boxes are `truth.BOX` rows. One whose object is not there at the start of a window is zeros."""

    still: NDArray[Any]  # the boxes that never change
    boxes: NDArray[Any]  # [windows, others], at each start, with room for where the parts are on them at the end
    velocities_mps: Floats  # of their centres then, in the world
    times_ns: NDArray[np.int64]  # [windows, knots]
    poses: Floats  # [windows, others, knots, 3, 4]: each of those boxes, as its object carries it
    poses_at: Callable[[int, ArrayLike], Floats]  # the same for one window, at any times in it


def objects_during(scene: Scene, windows_ns: Sequence[tuple[int, int]]) -> Objects:
    """The objects' boxes and poses over windows that follow one another, of which all or none are instants.

    An object moves with its own frame. If that stands still, it moves as far as both ends of its box do.
    """
    starts_ns, ends_ns = np.array(windows_ns, np.int64).T
    segments, spans_ns = (SEGMENTS, ends_ns - starts_ns) if ends_ns[0] > starts_ns[0] else (1, np.array([INSTANT_NS]))
    times_ns = starts_ns[:, None] + np.arange(segments + 1) * spans_ns[:, None] // segments
    times_ns[:, -1] -= 1  # a jump at the very end belongs to the next window
    edges_ns = np.union1d(starts_ns, ends_ns)
    still, at_edges = scene.boxes_over(edges_ns)
    boxes, later = (at_edges[np.searchsorted(edges_ns, each)] for each in (starts_ns, ends_ns))
    ids, is_there = at_edges["instance_id"].max(axis=0), boxes["instance_id"] != 0

    def frames_at(at_ns: NDArray[np.int64]) -> Floats:
        """[windows, objects, times, 3, 4], for times [windows, times]."""
        framed_ids, found = scene.object_frames(at_ns.ravel())
        _, rows, own = np.intersect1d(ids, framed_ids, assume_unique=True, return_indices=True)
        frames = np.full((len(ids), *at_ns.shape, 3, 4), rigid.IDENTITY)
        frames[rows] = _held(found[own].reshape(-1, at_ns.shape[1], 3, 4)).reshape(-1, *frames.shape[1:])
        return frames.swapaxes(0, 1)

    frames = frames_at(times_ns)
    is_framed: Any = (abs(frames - frames[:, :, :1]) > 1e-9).any(axis=(2, 3, 4))
    drifts_mps = _make_room(boxes, later, is_framed, spans_ns[:, None, None] / 1e9)
    starts = np.where(is_there[..., None, None], rigid.pose(boxes["rotation"], boxes["center"]), rigid.IDENTITY)
    in_frames = rigid.compose(rigid.invert(frames[:, :, 0]), starts)

    def carried(own: slice, frames: Floats, at_ns: NDArray[np.int64]) -> Floats:
        poses = rigid.compose_paths(frames, in_frames[own])
        poses[..., 3] += drifts_mps[own, :, None] * ((at_ns - starts_ns[own, None]) / 1e9)[:, None, :, None]
        return poses

    def poses_at(window: int, at_ns: ArrayLike) -> Floats:
        at_ns = np.append(starts_ns[window], at_ns)[None]
        return carried(slice(window, window + 1), frames_at(at_ns), at_ns)[0, :, 1:]

    poses = carried(slice(None), frames, times_ns)
    first_mps = (poses[:, :, 1, :, 3] - poses[:, :, 0, :, 3]) * 1e9 / np.diff(times_ns[:, :2])[..., None]
    velocities_mps = np.where(np.linalg.norm(first_mps, axis=-1, keepdims=True) < FASTEST_MPS, first_mps, 0)
    return Objects(still, boxes, velocities_mps, times_ns, poses, poses_at)


def _make_room(boxes: NDArray[Any], later: NDArray[Any], is_framed: NDArray[np.bool_], spans_s: Floats) -> Floats:
    """Widens boxes for the parts that swing out of them. Gives the velocities of those that move in a still frame."""
    shifts, growths = later["offset"] - boxes["offset"], (later["size"] - boxes["size"]) / 2
    changed = (abs(shifts) + abs(growths) > 1e-4).any(axis=-1) & (later["instance_id"] == boxes["instance_id"])
    shifts, growths = shifts * changed[..., None], growths * changed[..., None]
    together = np.sign(shifts) * np.maximum(abs(shifts) - abs(growths), 0)
    jumped = np.linalg.norm(together, axis=-1, keepdims=True) > FASTEST_DRIFT_MPS * spans_s
    together *= ~is_framed[..., None] | jumped
    below, above = np.maximum(growths - shifts + together, 0), np.maximum(growths + shifts - together, 0)
    boxes["size"] += below + above
    boxes["center"] += np.einsum("...ij,...j", boxes["rotation"], (above - below) / 2)
    return np.einsum("...ij,...j", boxes["rotation"], together * ~jumped) / spans_s


def _held(frames: Floats) -> Floats:
    """An object that vanishes stays where it was last, and one that is not there at first stands still."""
    is_there: Any = np.isfinite(frames).all(axis=(2, 3))
    if is_there.all():
        return frames
    latest = np.maximum.accumulate(np.where(is_there, np.arange(frames.shape[1]), 0), axis=1)
    return np.where(is_there[:, :1, None, None], frames[np.arange(len(frames))[:, None], latest], rigid.IDENTITY)
