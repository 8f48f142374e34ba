"""Stamped poses of many sources, which may come late, stop for a while or start over. All are held in two arrays."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sensor_sim import rigid
from sensor_sim.rig.spline import Spline
from sensor_sim.rigid import Floats
from sensor_sim.scene.reading.velocities import TELEPORT_SPEED_MPS
from sensor_sim.scene.transforms.curves import ABRUPT, LOOK_BACK, follow

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

ALWAYS_NS, NEVER_NS = -(2**62), 2**62  # before and after every stamp
HISTORY_NS = 30_000_000_000  # of a live source
RESTART_NS = 50_000_000  # a live source that goes back by more may have been reset
RESTART_SAMPLES = 20  # and it has, after so many of those in a row
REACH_NS = 2_000_000  # a radar reads its velocity just past the newest pose
SILENCE_NS, SILENCE_INTERVALS = 100_000_000, 5  # a source has dropped out when it is silent for longer than both
USUAL_OF = 10  # the intervals whose median is the usual one
SPARE_SLOTS = 4
FEW_TRACKS = 8  # up to this many are quicker to search one by one
FIXED, UNKNOWN = 0, 1  # two tracks that are always there: the identity, and one that never has a pose

TRACK = np.dtype(
    [
        ("first", np.int64),  # its samples are in the slots from `first` to `end`, and it has room up to `limit`
        ("end", np.int64),
        ("limit", np.int64),
        ("born_ns", np.int64),  # its first stamp, which stays when old samples are dropped
        ("kept_ns", np.int64),  # the samples before this were dropped as old
        ("stopped_ns", np.int64),  # its newest stamp when a scan last went on without it
        ("static", bool),  # one sample holds for all time
        ("live", bool),  # it keeps only a recent history, and can start over
    ],
    align=True,
)


def ranges(starts: Ints, counts: Ints) -> Ints:
    """The ranges of `counts` numbers from each of `starts`, one after another."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)


class Tracks:
    """A track is the pose of one frame in its parent over time, and is known by its row in `table`.

    A pose is x, y, z and a unit quaternion. A dropout longer than `timeout_ns` is a hole. In one, and until the
    sample that ends a teleport, a track stands where it last was.
    """

    def __init__(self, timeout_ns: int) -> None:
        self.timeout_ns = timeout_ns
        self.table = np.zeros(0, TRACK)
        self.stamps_ns, self.poses = np.zeros(0, np.int64), np.zeros((0, 7))  # by slot
        self._rows, self._used_slots = self.table, 0  # `table` is the part of `_rows` that is in use
        self._behind: dict[int, list[tuple[int, Sequence[float]]]] = {}  # late samples or a new run: the next will tell
        self._splines: dict[int, Spline | None] = {}  # of the tracks that were filled, once they are asked for
        self.add(self.new(static=True), 0, (0, 0, 0, 0, 0, 0, 1))
        self.new()

    def new(self, static: bool = False, live: bool = True) -> int:
        """Adds an empty track, and returns its row."""
        row = len(self.table)
        if row == len(self._rows):
            self._rows = np.resize(self._rows, 2 * row + 2)
        self.table = self._rows[: row + 1]
        self.table[row] = 0, 0, 0, NEVER_NS, ALWAYS_NS, NEVER_NS, static, live and not static
        self._make_room(np.array([row]))
        return row

    def fill(self, row: int, stamps_ns: Ints, poses: Floats) -> None:
        """Gives an empty track all its samples, in order."""
        self._make_room(np.array([row]), len(stamps_ns))
        track, self._splines[row] = self.table[row], None
        track["end"], track["born_ns"] = track["first"] + len(stamps_ns), stamps_ns[0]
        self.stamps_ns[track["first"] : track["end"]], self.poses[track["first"] : track["end"]] = stamps_ns, poses

    def add(self, row: int, stamp_ns: int, pose: Sequence[float]) -> None:
        first, end, *_, static, live = self.table[row].item()
        if static:
            self._clear(row)
        elif live and first < end and stamp_ns < self.stamps_ns[end - 1] - RESTART_NS:
            behind = self._behind.setdefault(row, [])
            behind.append((stamp_ns, pose))
            if (len(behind) > 1 and stamp_ns < self.stamps_ns[first]) or len(behind) >= RESTART_SAMPLES:
                self.start_over(row)
            return
        for sample in (*self._behind.pop(row, ()), (stamp_ns, pose)):
            self._insert(row, *sample)

    def append(self, rows: Ints, stamps_ns: Ints, poses: Floats) -> Mask:
        """Adds a sample to each of distinct tracks, if it simply continues that track. Returns which did."""
        first, end = self.table["first"][rows], self.table["end"][rows]
        newest_ns = self.stamps_ns[end - 1]
        continues = (first < end) & (stamps_ns >= newest_ns) & (newest_ns > 0) & ~self.table["static"][rows]
        if self._behind:
            continues &= ~np.isin(rows, list(self._behind))
        rows, stamps_ns, is_later = rows[continues], stamps_ns[continues], (stamps_ns > newest_ns)[continues]
        if len(full := rows[self.table["end"][rows] == self.table["limit"][rows]]):
            self._make_room(full)
        self.table["end"][rows] += is_later
        slots = self.table["end"][rows] - 1
        self.stamps_ns[slots], self.poses[slots] = stamps_ns, poses[continues]
        return continues

    def renew(self, row: int, static: bool, live: bool) -> None:
        """Empties a track, for poses of another kind or in another parent."""
        self._clear(row)
        self._behind.pop(row, None)
        self.table["static"][row], self.table["live"][row] = static, live and not static

    def start_over(self, row: int) -> None:
        """Forgets a track's old run, and keeps what has come of the new one."""
        self._clear(row)
        self.table["born_ns"][row] = self.table["stopped_ns"][row] = NEVER_NS
        self.table["kept_ns"][row] = ALWAYS_NS
        for sample in self._behind.pop(row, ()):
            self._insert(row, *sample)

    def newest_ns(self, row: int) -> int | None:
        first, end, *_ = self.table[row].item()
        return int(self.stamps_ns[end - 1]) if first < end else None

    def are_empty(self, rows: Ints) -> Mask:
        return self.table["first"][rows] == self.table["end"][rows]

    def bounds_ns(self, rows: Ints) -> tuple[Ints, Ints]:
        """The first and the last time at which each track is known."""
        first, end, static = self.table["first"][rows], self.table["end"][rows], self.table["static"][rows]
        return (
            np.where(first == end, NEVER_NS, np.where(static, ALWAYS_NS, self.stamps_ns[first])),
            np.where(first == end, ALWAYS_NS, np.where(static, NEVER_NS, self.stamps_ns[end - 1])),
        )

    def gaps(self, rows: Ints, start_ns: int, end_ns: int) -> tuple[Ints, Ints]:
        """The intervals of over `SILENCE_NS` that reach into a window: each one's row and first slot."""
        lowest, highest = self._slots_at(rows, np.array([start_ns, end_ns - 1])).T
        counts = (np.minimum(highest + 1, self.table["end"][rows] - 1) - lowest).clip(0)
        slots = ranges(lowest, counts)
        from_ns, to_ns = self.stamps_ns[slots], self.stamps_ns[slots + 1]
        chosen = (to_ns - from_ns > SILENCE_NS) & (from_ns < end_ns)
        return rows.repeat(counts)[chosen], slots[chosen]

    def are_dropouts(self, rows: Ints, slots: Ints) -> Mask:
        """Whether in each of these `gaps` a source missed its usual rate by far, or was given up on, and moved."""
        first, end = self.table["first"][rows, None], self.table["end"][rows, None]
        earliest = np.maximum(slots[:, None] + 1 - USUAL_OF, first)
        nearby = earliest + np.arange(USUAL_OF) % (end - 1 - earliest)
        usual_ns = np.sort(self.stamps_ns[nearby + 1] - self.stamps_ns[nearby])[:, USUAL_OF // 2 - 1]
        is_silent = self.lengths_ns(slots) // SILENCE_INTERVALS > usual_ns
        is_silent |= self.stamps_ns[slots] == self.table["stopped_ns"][rows]
        return is_silent & (self.poses[slots] != self.poses[slots + 1]).any(axis=1)

    def lengths_ns(self, slots: Ints) -> Ints:
        """The time from each slot's sample to the next."""
        return self.stamps_ns[slots + 1] - self.stamps_ns[slots]

    def sample(self, rows: Ints, times_ns: Ints, smooth: Mask | None = None) -> Floats:
        """Poses [rows, times, 3, 4] of tracks that have samples. Beyond its ends and in a hole, one stands still.

        Those that `smooth` marks move along curves, and the others from sample to sample in straight lines.
        """
        first, last = self.table["first"][rows, None], self.table["end"][rows, None] - 1
        before = self._slots_at(rows, times_ns)
        breaks = self._breaks(rows, before, 1 if smooth is None else LOOK_BACK)
        if smooth is None:
            return self._straight(first, last, before, breaks, times_ns)
        curves = smooth[:, None] & (times_ns >= self.stamps_ns[first]) & (times_ns <= self.stamps_ns[last])
        curves |= first == last
        if len(breaks):
            curves &= ~np.isin(before, breaks[self.lengths_ns(breaks) > SILENCE_NS])
        poses = (
            np.empty((*before.shape, 3, 4)) if curves.all() else self._straight(first, last, before, breaks, times_ns)
        )
        for index in [index for index, row in enumerate(rows.tolist()) if row in self._splines and smooth[index]]:
            poses[index, curves[index]] = self._spline(int(rows[index])).poses(times_ns[curves[index]])
            curves[index] = False
        follow(
            self.stamps_ns, self.poses, breaks, np.hstack([first, last]), times_ns, np.where(curves, before, -1), poses
        )
        return poses

    def _spline(self, row: int) -> Spline:
        if (spline := self._splines[row]) is None:
            first, end, *_ = self.table[row].item()
            breaks = np.isin(np.arange(first, end - 1), self._breaks(np.array([row]), np.array([[first, end]]), 0))
            spline = self._splines[row] = Spline(self.stamps_ns[first:end], self.poses[first:end], breaks)
        return spline

    def _straight(self, first: Ints, last: Ints, before: Ints, breaks: Ints, times_ns: Ints) -> Floats:
        since_ns = times_ns - self.stamps_ns[before]
        has_stopped = (before == last) | np.isin(before, breaks)
        start = np.where(has_stopped, np.maximum(before - 1, first), before)
        stop = np.minimum(start + 1, last)
        moves = (stop > start) & (since_ns >= -REACH_NS)
        moves &= ~has_stopped | ((since_ns <= REACH_NS) & ~np.isin(start, breaks))
        start_ns = self.stamps_ns[start]
        fraction = np.where(moves, (times_ns - start_ns) / (self.stamps_ns[stop] - start_ns).clip(1), before - start)
        fraction, earlier, later = fraction.ravel(), self.poses[start.ravel()], self.poses[stop.ravel()]
        positions = earlier[:, :3] + fraction[:, None] * (later[:, :3] - earlier[:, :3])
        rotations = rigid.rotations(rigid.slerp(earlier[:, 3:], later[:, 3:], fraction))
        return rigid.pose(rotations, positions).reshape(*before.shape, 3, 4)

    def _breaks(self, rows: Ints, around: Ints, lead: int) -> Ints:
        """The slots at which a hole or a teleport starts, from `lead` before each row's `around` to their last."""
        first, end = self.table["first"][rows], self.table["end"][rows]
        lowest = np.maximum(around.min(axis=1, initial=len(self.poses)) - lead, first)
        counts = (np.minimum(around.max(axis=1, initial=0) + 1, end - 1) - lowest).clip(0)
        rows, slots = rows.repeat(counts), ranges(lowest, counts)
        breaks = self.lengths_ns(slots) > max(SILENCE_NS, self.timeout_ns)
        if breaks.any():
            breaks[breaks] = self.are_dropouts(rows[breaks], slots[breaks])
        speeds_mps = self._speeds_mps(slots)
        if (are_fast := speeds_mps >= TELEPORT_SPEED_MPS).any():
            earlier = np.maximum(slots - 1, first.repeat(counts))  # not later too, which a live source has yet to give
            breaks |= are_fast & (speeds_mps > ABRUPT * self._speeds_mps(earlier))
        return slots[breaks]

    def _speeds_mps(self, slots: Ints) -> Floats:
        """The speed from each slot's sample to the next."""
        return 1e9 * np.linalg.norm(self.poses[slots + 1, :3] - self.poses[slots, :3], axis=1) / self.lengths_ns(slots)

    def _slots_at(self, rows: Ints, times_ns: Ints) -> Ints:
        """[rows, times]: each track's last sample at or before each time, or else its first. Many bisect together."""
        first = self.table["first"][rows, None]
        last = np.maximum(self.table["end"][rows, None] - 1, first)
        slots = first + np.zeros_like(times_ns)
        if len(rows) <= FEW_TRACKS and times_ns.ndim == 1:
            for own, start, stop in zip(slots, first[:, 0].tolist(), last[:, 0].tolist(), strict=True):
                own += self.stamps_ns[start + 1 : stop + 1].searchsorted(times_ns, "right")
            return slots
        for bit in reversed(range(int((last - first).max(initial=0)).bit_length())):
            later = np.minimum(slots + (1 << bit), last)
            np.copyto(slots, later, where=self.stamps_ns[later] <= times_ns)
        return slots

    def _clear(self, row: int) -> None:
        self.table["end"][row] = self.table["first"][row]

    def _insert(self, row: int, stamp_ns: int, pose: Sequence[float]) -> None:
        track = self.table[row]
        if track["end"] == track["limit"]:
            self._make_room(np.array([row]))
        first, end, _, born_ns, *_, static, _ = track.item()
        slot = first + int(self.stamps_ns[first:end].searchsorted(stamp_ns))
        if slot == end or self.stamps_ns[slot] != stamp_ns:
            track["end"] = end + 1
            for values in (self.stamps_ns, self.poses) if slot < end else ():
                values[slot + 1 : end + 1] = values[slot:end]
        self.stamps_ns[slot], self.poses[slot] = stamp_ns, pose
        track["born_ns"] = ALWAYS_NS if static else min(born_ns, stamp_ns)

    def _make_room(self, rows: Ints, spare: int = SPARE_SLOTS) -> None:
        """Moves tracks to slots that hold twice their samples, less those that have grown old."""
        table, stamps_ns, poses = self.table, self.stamps_ns, self.poses
        if len(aging := rows[table["live"][rows] & (table["end"][rows] > table["first"][rows])]):
            kept = self._slots_at(aging, stamps_ns[table["end"][aging, None] - 1] - HISTORY_NS)[:, 0]
            table["kept_ns"][aging] = np.where(kept > table["first"][aging], stamps_ns[kept], table["kept_ns"][aging])
            table["first"][aging] = kept
        counts = table["end"][rows] - table["first"][rows]
        sizes = 2 * counts + spare
        if self._used_slots + sizes.sum() > len(stamps_ns):  # all move to new arrays, which closes up the old places
            every = table["limit"] - table["first"]
            every[rows] = sizes
            rows, counts, sizes = np.arange(len(table)), table["end"] - table["first"], every
            self.stamps_ns, self.poses = np.zeros(2 * sizes.sum(), np.int64), np.zeros((2 * sizes.sum(), 7))
            self._used_slots = 0
        limits = self._used_slots + sizes.cumsum()
        old, new = ranges(table["first"][rows], counts), ranges(limits - sizes, counts)
        self.stamps_ns[new], self.poses[new] = stamps_ns[old], poses[old]
        table["first"][rows], table["end"][rows], table["limit"][rows] = limits - sizes, limits - sizes + counts, limits
        self._used_slots = int(limits[-1])
