"""The poses that an application gives a batch as arrays, step after step. They stay on the simulator's device."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sensor_sim.compute import Backend, DeviceArray, Event, Stream
from sensor_sim.compute.exchange import borrow, hold_writes
from sensor_sim.compute.structs import address_of
from sensor_sim.errors import SensorSimError
from sensor_sim.rigid import Floats
from sensor_sim.sensors import pose_kernels as kernels
from sensor_sim.sensors.pose_kernels import Intake, PoseTrack, Sampling, Strided

_REFUSALS = {
    kernels.BAD_POSITION: f"positions[{{}}] is NaN, infinite or over {kernels.FARTHEST_M:g} m from the origin",
    kernels.BAD_QUATERNION: f"quaternions[{{}}] is NaN, or its length is not within {kernels.UNIT_WITHIN} of 1",
}
_ABSENT = Strided()
_TIME = attrgetter("time_ns")


class _Entry(NamedTuple):
    time_ns: int
    records: DeviceArray  # [count, RECORD_SIZE], never written again, so work in flight may go on reading it
    ready: Event


class PoseHistory:
    """The poses of `count` members at the end of each recent step.

    `set` takes the poses for the next step. The simulator calls `begin_step`, runs the step, and calls `end_step`.
    """

    def __init__(self, backend: Backend, count: int, name: str) -> None:
        self.backend, self.count, self.name = backend, count, name
        self.stream = backend.stream()
        self._entries: list[_Entry] = []
        self._committed = 0  # the entries of the steps that succeeded
        self._pending: _Entry | None = None
        self._restarts = True  # the next poses are a jump from nowhere
        self.since_ns = 0  # the start of the step that brought the first poses
        self._job = Intake()
        # A GPU reports bad poses into host memory. Steps take turns, as each reads the report of the one before.
        self._refused = list(backend.pinned((2, len(_REFUSALS)), np.int32))
        self._checked = [Event(), Event()]
        for report in self._refused:
            report.fill(0)

    @property
    def is_posed(self) -> bool:
        """Whether any step has had poses, the one under way included."""
        return bool(self._entries)

    @property
    def changes(self) -> bool:
        """Whether the next step, or the one under way, has new poses."""
        return self._pending is not None

    def set(
        self, now_ns: int, positions: Any, quaternions: Any = None, scalar_first: bool = False, jump: Any = False
    ) -> None:
        """Check and copy the poses for the end of the step that starts at `now_ns`."""
        job, count, pending = self._job, self.count, self._pending
        given = {"positions": (positions, (count, 3))}
        if quaternions is not None:
            given["quaternions"] = quaternions, (count, 4)
        if not isinstance(jump, bool | np.bool_):
            given["jump"] = jump, (count,)
        views = {name: self._borrow(name, array, shape) for name, (array, shape) in given.items()}
        on_gpu = [given[name][0] for name, view in views.items() if not isinstance(view, np.ndarray)]
        views = {name: self.stream.on_device(view) for name, view in views.items()}

        previous = self._entries[self._committed - 1].records if self._committed else None
        job.positions, job.quaternions, job.jumps = (
            _strided(views[name]) if name in views else _ABSENT for name in ("positions", "quaternions", "jump")
        )
        job.scalar_first, job.now_ns = scalar_first, now_ns
        job.all_jump = self._restarts or ("jump" not in views and jump)
        job.previous, job.latest = previous, pending.records if pending else previous
        job.records = self.backend.empty((count, kernels.RECORD_SIZE), np.float64)
        job.refused = self._refused[0] if on_gpu else self._immediate_report()
        job.keep(views)
        ready = self.stream.run(job, [(kernels.take_poses, count)])
        if on_gpu:
            hold_writes(on_gpu, self.backend, ready)
            self._checked[0] = ready
        else:
            ready.synchronize()
            self._raise_if_refused(job.refused, "")
        self._pending = _Entry(now_ns, job.records, ready)

    def begin_step(self, start_ns: int, end_ns: int) -> None:
        """Make the poses up to `end_ns` readable. After a step that failed, it may be called again."""
        self._checked[1].synchronize()
        self._raise_if_refused(self._refused[1], ", so that member was left out of the last step")
        entries, pending = self._entries, self._pending
        del entries[self._committed :]
        if pending and self._restarts:
            self.since_ns = self.since_ns if entries else start_ns
            entries.clear()
            self._committed = 0
        if pending or entries:
            entries.append((pending or entries[-1])._replace(time_ns=end_ns))

    def end_step(self, keep_from_ns: int) -> None:
        """Forget the poses that no window from `keep_from_ns` on will need."""
        entries = self._entries
        if len(entries) > 2 and entries[-3].records is entries[-1].records:  # one entry covers a stretch at rest
            del entries[-2]
        del entries[: max(bisect_right(entries, keep_from_ns, key=_TIME) - 1, 0)]
        self._restarts &= self._pending is None
        self._committed, self._pending = len(entries), None
        self._refused.reverse()
        self._checked.reverse()

    def restart(self, now_ns: int) -> None:
        """For when the clock jumps: the members stand where they are, and their next poses are a jump."""
        self._entries = [entry._replace(time_ns=now_ns) for entry in self._entries[: self._committed][-1:]]
        self._committed, self._restarts, self.since_ns = len(self._entries), True, 0

    def steps_within(self, start_ns: int, end_ns: int) -> int:
        """Into how many stretches of steady motion a window falls."""
        return max(len(self._around(start_ns, end_ns)) - 1, 1)

    def track(self, stream: Stream, start_ns: int, end_ns: int) -> PoseTrack:
        """The poses over a window, for work that is then queued on `stream`. The batch must be posed."""
        first, *later = entries = self._around(start_ns, end_ns)
        if stream is not self.stream:
            stream.wait(entries[-1].ready)
        track = PoseTrack(count=self.count, entries=len(entries), first=(first.time_ns, address_of(first.records)))
        if later:
            table = np.array([(entry.time_ns, address_of(entry.records)) for entry in later], np.int64)
            track.later = stream.on_device(table)
        track.keep(entries)
        return track

    def poses(self, times_ns: ArrayLike) -> Floats:
        """[members, times, 3, 4] on the host, which waits for the device. They are NaN before the first poses."""
        times_ns = np.ascontiguousarray(times_ns, np.int64)
        shape = self.count, len(times_ns), 3, 4
        if not (self._entries and len(times_ns)):
            return np.full(shape, np.nan)
        job = Sampling(
            track=self.track(self.stream, int(times_ns.min()), int(times_ns.max())),
            times_ns=self.stream.on_device(times_ns),
            poses=self.backend.empty(shape, np.float64),
        )
        self.stream.run(job, [(kernels.sample_poses, self.count * len(times_ns))]).synchronize()
        return self.backend.download(job.poses)

    def _around(self, start_ns: int, end_ns: int) -> list[_Entry]:
        entries = self._entries
        first = bisect_right(entries, start_ns, key=_TIME) - 1
        if first < 0:  # before their first poses, members stand at those
            entries, first = [entries[0]._replace(time_ns=start_ns), *entries], 0
        elif first == len(entries) - 1 and entries[first].time_ns < end_ns:  # the last step's motion goes on
            first = max(first - 1, 0)
        return entries[first : max(bisect_left(entries, end_ns, key=_TIME), first) + 1]

    def _borrow(self, name: str, array: Any, shape: tuple[int, ...]) -> DeviceArray:
        try:
            view = borrow(array, self.backend, self.stream)
        except (ValueError, TypeError, BufferError, RuntimeError) as error:
            raise SensorSimError(f"{self.name}: {name} is not an array that can be read: {error}") from None
        if view.shape != shape:
            raise SensorSimError(f"{self.name}: {name} must have the shape {list(shape)}, not {list(view.shape)}")
        types = ("bool",) if name == "jump" else ("float32", "float64")
        if view.dtype.char in ("?" if name == "jump" else "fd") and view.dtype.isnative:
            return view
        if isinstance(view, np.ndarray) and view.dtype.kind in "iuf" and name != "jump":
            return view.astype(np.float64)
        raise SensorSimError(f"{self.name}: {name} must be {' or '.join(types)}, not {view.dtype}")

    def _immediate_report(self) -> np.ndarray:
        report = self.backend.pinned(len(_REFUSALS), np.int32)
        report.fill(0)
        return report

    def _raise_if_refused(self, report: np.ndarray, outcome: str) -> None:
        for kind, number in enumerate(report.tolist()):
            if number:
                report.fill(0)
                raise SensorSimError(f"{self.name}: {_REFUSALS[kind].format(number - 1)}{outcome}")


def _strided(view: DeviceArray) -> Strided:
    return Strided(address=address_of(view), strides_bytes=(*view.strides, 0)[:2], itemsize=view.itemsize)
