"""The poses that an application gives a batch as arrays, step after step. They stay on the simulator's device."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensor_sim.compute import Backend, DeviceArray, Event, Stream
from sensor_sim.compute.exchange import borrow, hold_writers, wait_for_writers
from sensor_sim.compute.structs import address_of
from sensor_sim.errors import SensorSimError
from sensor_sim.outputs.memory import Pool, TensorLayout, Tensors
from sensor_sim.rigid import Floats
from sensor_sim.scene.transforms.curves import STRETCH_QUADS
from sensor_sim.sensors import pose_kernels as kernels
from sensor_sim.sensors.pose_kernels import Bending, InstantMoves, Intake, PoseTrack, Sampling

_REFUSALS = {
    kernels.BAD_POSITION: f"positions[{{}}] is NaN, infinite or over {kernels.FARTHEST_M:g} m from the origin",
    kernels.BAD_QUATERNION: f"quaternions[{{}}] is NaN, or its length is not within {kernels.UNIT_WITHIN} of 1",
}
_NUMBER_TYPES, _MASK_TYPES = (np.dtype(np.float32), np.dtype(np.float64)), (np.dtype(bool),)
_TIME = attrgetter("time_ns")


class _Entry(NamedTuple):
    time_ns: int
    records: DeviceArray  # [count, RECORD_SIZE]
    memory: Tensors  # it keeps them from being reused, so work in flight holds it
    bends: Tensors | None = None  # the `stretches` that lead to them, if the path is smooth


class PoseHistory:
    """The poses of `count` members at the end of each recent step.

    `set` takes the poses for the next step. The simulator calls `begin_step`, runs the step, and calls `end_step`.
    """

    def __init__(self, backend: Backend, count: int, name: str) -> None:
        self.backend, self.count, self.name = backend, count, name
        self.pool = Pool(backend)
        self.stream = self.pool.stream
        self._layout = TensorLayout({"records": (np.float64, (count, kernels.RECORD_SIZE))})
        self._bends_layout = TensorLayout({"stretches": (np.float64, (count, STRETCH_QUADS, 4))})
        self.smooth = False  # whether the members move along curves from the next step on, as those with an IMU must
        self._launches = [(kernels.take_poses, count)]
        self._entries: list[_Entry] = []
        self._committed = 0  # the entries of the steps that succeeded
        self._pending: _Entry | None = None
        self._restarts = True  # the next poses are a jump from nowhere
        self.since_ns = 0  # the start of the step that brought the first poses
        self._job = Intake()
        # A GPU reports bad poses into host memory. Steps take turns, as each reads the report of the one before.
        reports = backend.pinned((3, len(_REFUSALS)), np.int32)
        reports.fill(0)
        self._refused_at_once, *self._refused = reports
        self._checked = [Event(), Event()]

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
        job, count, stream, on_gpu = self._job, self.count, self.stream, list[Any]()
        views = [self._borrow("positions", positions, (count, 3), on_gpu), None, None]
        if quaternions is not None:
            views[1] = self._borrow("quaternions", quaternions, (count, 4), on_gpu)
        if not isinstance(jump, bool | np.bool_):
            views[2] = self._borrow("jump", jump, (count,), on_gpu)
        for place, view in enumerate(views):
            if isinstance(view, np.ndarray):  # pinned memory is read late, and beside GPU arrays nothing waits for that
                views[place] = stream.on_device(view.copy() if on_gpu else view)
        job.positions, job.quaternions, job.jumps = map(_strided, views)
        job.scalar_first, job.now_ns = scalar_first, now_ns
        job.all_jump = self._restarts or (views[2] is None and jump)

        previous = self._entries[self._committed - 1] if self._committed else None
        latest, memory = self._pending or previous, self.pool.take(self._layout)
        job.previous, job.latest = previous and previous.records, latest and latest.records
        job.records = memory["records"]
        job.refused = self._refused[0] if on_gpu else self._refused_at_once
        job.keep(views)
        writers = wait_for_writers(on_gpu, self.backend, stream)
        memory.ready = stream.run(job, self._launches)
        job.keep(None)  # the stream holds them for as long as it must; JAX cannot reuse an array that is borrowed
        hold_writers(writers, stream, memory.ready)
        if on_gpu:
            self._checked[0] = memory.ready
        else:
            memory.ready.synchronize()
            self._raise_if_refused(self._refused_at_once, "")
        self._pending = _Entry(now_ns, job.records, memory)

    def begin_step(self, start_ns: int, end_ns: int) -> None:
        """Make the poses up to `end_ns` readable. After a step that failed, it may be called again."""
        self._checked[1].synchronize()
        self._raise_if_refused(self._refused[1], ", so that member was left out of the last step")
        entries, pending = self._entries, self._pending
        del entries[self._committed :]
        if pending and not entries:
            self.since_ns = start_ns
        elif pending and self._restarts and entries[0].time_ns == start_ns:  # the poses from before never held
            entries.clear()
            self._committed = 0
        elif pending and start_ns == end_ns:
            job = InstantMoves(now_ns=start_ns, previous=entries[-1].records, records=pending.records)
            pending.memory.ready = self.stream.run(job, [(kernels.mark_moves_as_jumps, self.count)])
        if pending or entries:
            entry = (pending or entries[-1])._replace(time_ns=end_ns, bends=None)
            entries.append(entry._replace(bends=self._bend(entries[-1], entry)) if self.smooth and entries else entry)

    def _bend(self, last: _Entry, entry: _Entry) -> Tensors:
        bends = self.pool.take(self._bends_layout)
        job = Bending(seconds=(entry.time_ns - last.time_ns) / 1e9, is_rest=entry.records is last.records)
        job.previous, job.records, job.stretches = last.records, entry.records, bends["stretches"]
        job.last = last.bends and last.bends["stretches"]
        bends.ready = self.stream.run(job, [(kernels.bend, self.count)])
        return bends

    def end_step(self, keep_from_ns: int) -> None:
        """Forget the poses that no window from `keep_from_ns` on will need."""
        entries = self._entries
        if len(entries) > 2 and (
            (entries[-3].records is entries[-1].records and not self.smooth)
            or entries[-3].time_ns == entries[-1].time_ns
        ):
            del entries[-2]  # the ends of a stretch at rest, or of no time, say all of it
        del entries[: max(bisect_right(entries, keep_from_ns, key=_TIME) - 1, 0)]
        self._restarts &= self._pending is None
        self._committed, self._pending = len(entries), None
        self._refused.reverse()
        self._checked.reverse()

    def restart(self, now_ns: int) -> None:
        """Follow a jump of the clock. The members stand where they are, and their next poses are a jump."""
        self._entries = [entry._replace(time_ns=now_ns, bends=None) for entry in self._entries[: self._committed][-1:]]
        self._committed, self._restarts, self.since_ns = len(self._entries), True, 0

    def steps_within(self, start_ns: int, end_ns: int) -> int:
        """Into how many stretches of steady motion a window falls."""
        return max(len(set(map(_TIME, self._around(start_ns, end_ns)))) - 1, 1)

    def track(self, stream: Stream, start_ns: int, end_ns: int) -> PoseTrack:
        """The poses over a window, for work that is then queued on `stream`. The batch must be posed."""
        first, *later = entries = self._around(start_ns, end_ns)
        if stream is not self.stream:
            stream.wait((entries[-1].bends or entries[-1].memory).ready)
        track = PoseTrack(count=self.count, entries=len(entries), first=(first.time_ns, address_of(first.records)))
        if later:
            bends = (address_of(entry.bends["stretches"]) if entry.bends else 0 for entry in later)
            table = [(entry.time_ns, address_of(entry.records), bent) for entry, bent in zip(later, bends, strict=True)]
            track.later = stream.on_device(np.array(table, np.int64))
        track.keep(entries)
        return track

    def poses(self, times_ns: ArrayLike) -> Floats:
        """The poses [members, times, 3, 4] on the host, which waits for the device. They are NaN until any are set."""
        return self.sample(times_ns)[0]

    def sample(self, times_ns: ArrayLike) -> tuple[Floats, NDArray[np.int64]]:
        """As `poses`, with each one's run [members, times]."""
        times_ns = np.ascontiguousarray(times_ns, np.int64)
        shape = self.count, len(times_ns), 3, 4
        if not (self._entries and len(times_ns)):
            return np.full(shape, np.nan), np.zeros(shape[:2], np.int64)
        job = Sampling(
            track=self.track(self.stream, int(times_ns.min()), int(times_ns.max())),
            times_ns=self.stream.on_device(times_ns),
            poses=self.backend.empty(shape, np.float64),
            runs=self.backend.empty(shape[:2], np.int64),
        )
        self.stream.run(job, [(kernels.sample_poses, self.count * len(times_ns))]).synchronize()
        return self.backend.download(job.poses), self.backend.download(job.runs)

    def _around(self, start_ns: int, end_ns: int) -> list[_Entry]:
        entries = self._entries
        first = bisect_right(entries, start_ns, key=_TIME) - 1
        if first < 0:  # before their first poses, members stand at those
            entries, first = [entries[0]._replace(time_ns=start_ns), *entries], 0
        elif first == len(entries) - 1 and entries[first].time_ns < end_ns:  # the last step's motion goes on
            first = max(first - 1, 0)
        return entries[first : max(bisect_left(entries, end_ns, key=_TIME), first) + 1]

    def _borrow(self, name: str, array: Any, shape: tuple[int, ...], on_gpu: list[Any]) -> DeviceArray:
        """Check an argument, and give a view of it. It is added to `on_gpu` if it is on the GPU."""
        try:
            view = borrow(array, self.backend, self.stream)
        except (ValueError, TypeError, BufferError, RuntimeError) as error:
            raise SensorSimError(f"{self.name}: {name} is not an array that can be read: {error}") from None
        if view.shape != shape:
            raise SensorSimError(f"{self.name}: {name} must have the shape {list(shape)}, not {list(view.shape)}")
        types, on_host = _MASK_TYPES if name == "jump" else _NUMBER_TYPES, isinstance(view, np.ndarray)
        if view.dtype not in types:
            if not (on_host and view.dtype.kind in "iuf" and types is _NUMBER_TYPES):
                raise SensorSimError(f"{self.name}: {name} must be {' or '.join(map(str, types))}, not {view.dtype}")
            view = view.astype(np.float64)
        if not on_host:
            on_gpu.append(array)
        return view

    def _raise_if_refused(self, report: np.ndarray, outcome: str) -> None:
        for kind, number in enumerate(report.tolist()):
            if number:
                report.fill(0)
                raise SensorSimError(f"{self.name}: {_REFUSALS[kind].format(number - 1)}{outcome}")


def _strided(view: DeviceArray | None) -> tuple[int, ...]:
    """An array as `Intake` takes it."""
    return (0, 0, 0, 0) if view is None else (address_of(view), view.strides[0], view.strides[-1], view.itemsize)
