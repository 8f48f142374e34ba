"""One unit's packets, scan after scan."""

import datetime
import math
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import Backend, DeviceArray, Kernel, Launch, padded
from sensor_sim.lidar.firing import FiringTable
from sensor_sim.lidar.output.scan import LidarScan
from sensor_sim.outputs.memory import Tensors
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.wire.packer import Packer
from sensor_sim.wire.packets import kernels
from sensor_sim.wire.packets.parts import FINE_PER_DEG, size_of
from sensor_sim.wire.packets.tables import Tables, crc_table
from sensor_sim.wire.packets.unit import Protocol, Unit

_NS_PER_DAY = 86_400 * NS_PER_S
_PLANS_KEPT = 128  # a VLP-16 has 24 phases, and two lengths of scan


class Packets(NamedTuple):
    """The packets that one scan completes, on the host."""

    rows: NDArray[np.uint8]  # each in its driver's envelope
    payload: slice  # of a row: what goes over UDP
    times_ns: NDArray[np.int64]  # when each one's last laser fires
    window_ns: tuple[int, int]  # of the scan

    @property
    def payloads(self) -> NDArray[np.uint8]:
        return self.rows[:, self.payload]


class _Plan(NamedTuple):
    """Where a scan's firings go. It is the same for scans that have one table and start alike within a packet."""

    first_ticks: DeviceArray
    places: DeviceArray
    times_ns: NDArray[np.int64]  # from tick 0, of the packets that it completes; the last may be left for the next
    has_window: bool
    launches: list[Launch]


class _Unfinished(NamedTuple):
    next_scan: int
    row: DeviceArray
    block: Tensors  # holding it keeps the row


class PacketStream:
    """Packets run on across the ends of scans, so a scan's last firings may wait here for the next one's first."""

    def __init__(self, packer: Packer, unit: Unit, protocol: Protocol) -> None:
        self.unit, self.protocol, self._packer = unit, protocol, packer
        envelope, upload = protocol.envelope, packer.backend.upload
        self._tables = tables = Tables([*envelope.head, *protocol.parts, *envelope.tail, bytes(envelope.padding)])
        self._payload = slice(size_of(envelope.head), size_of([*envelope.head, *protocol.parts]))
        self._tick_ns = float(unit.profile.schedule.period_ns / unit.ticks_per_scan)
        self._tick_deg = float(360 / unit.ticks_per_scan) / (2 if protocol.mirror_faces else 1)
        laser_of_emitter = np.argsort(unit.emitters)
        range_offsets_m = np.broadcast_to(protocol.range_offsets_m, unit.lasers)
        self._job = kernels.PacketJob(
            **{name: upload(getattr(tables, name)) for name in ("template", "counters", "fields")},
            in_words=tables.in_words,
            checksums=upload(tables.checksums) if len(tables.checksums) else None,
            crc_table=upload(crc_table()),
            emitter_offsets=upload(tables.laser_offsets[laser_of_emitter], np.int32),
            range_offsets_m=upload(range_offsets_m[laser_of_emitter], np.float32),
            steps_per_m=1 / protocol.range_step_m,
            most_steps=tables.most_steps,
            dual=unit.returns == 2,
            farthest_first=protocol.farthest_first,
            percent_per_intensity=unit.profile.intensity.percent_per_unit,
            tick_ns=self._tick_ns,
            azimuth_per_tick=self._tick_deg * FINE_PER_DEG,
        )
        self._plan = lru_cache(_PLANS_KEPT)(self._make_plan)
        self._fired = lru_cache(4)(lambda table, ticks: np.bincount(table.tick, minlength=ticks) > 0)
        self._packed: WeakKeyDictionary[LidarScan, Packets] = WeakKeyDictionary()
        self._unfinished: _Unfinished | None = None
        for each, _ in self._launches(0, 0):
            _compile(packer.backend, each)

    @property
    def lead_in_ns(self) -> int:
        """A period, if a scan's first packet may hold firings of the scan before."""
        return math.ceil(self.unit.profile.schedule.period_ns) * bool(self.unit.ticks_per_scan % self.protocol.firings)

    def packets(self, scan: LidarScan) -> Packets:
        """The packets that a scan completes. Scans must come in order, and each is packed only once."""
        if scan not in self._packed:
            self._packed[scan] = self._pack(scan)
        return self._packed[scan]

    def _pack(self, scan: LidarScan) -> Packets:
        protocol, job, stride = self.protocol, self._job, self._tables.template.nbytes
        number, ticks = self.unit.profile.schedule.scan_at(scan.timestamp_ns), self.unit.ticks_per_scan
        first, end = (-(-each * ticks.numerator // ticks.denominator) for each in (number, number + 1))
        carried = self._unfinished if self._unfinished and self._unfinished.next_scan == number else None
        plan = self._plan(scan.table, end - first, first % protocol.firings, carried is not None)
        count, complete = len(plan.first_ticks), len(plan.times_ns)

        start_ns = scan.timestamp_ns + scan.firing.delay_ns
        start_deg = protocol.start_deg + self._tick_deg * (first - number * ticks)
        start_deg += number % protocol.mirror_faces * 360 / protocol.mirror_faces if protocol.mirror_faces else 0
        job.start_ns, job.first_number = start_ns, first
        job.start_azimuth = (start_deg % 360 + 360) * FINE_PER_DEG  # a turn ahead, as a carried tick is negative
        job.first_sequence = number * count if plan.has_window else first // protocol.firings
        job.midnight_ns, job.dates = _around_midnight((start_ns + _NS_PER_DAY // 2) // _NS_PER_DAY)
        job.first_ticks, job.places, job.carried = plan.first_ticks, plan.places, carried.row if carried else None

        block, returns = self._packer.room((count + 1) * stride), scan.traced()
        job.octets, job.words = block["records"], block["records"].view(np.uint32)
        job.renew(beams=returns.beams, records=returns.records, intensities=returns.intensities)
        job.first_record, job.beam_count = returns.first_record, len(scan.table)
        with returns.pool.lock:
            returns.pool.stream.run(job, plan.launches)
            rows = self._packer.on_host(block, complete * stride, returns.pool.stream).reshape(complete, stride)
        last_row = job.words[complete * stride // 4 : count * stride // 4]
        self._unfinished = _Unfinished(number + 1, last_row, block) if complete < count else None
        times_ns = np.minimum(start_ns + plan.times_ns, scan.firing_window_ns[1])
        return Packets(rows, self._payload, times_ns, scan.firing_window_ns)

    def _make_plan(self, table: FiringTable, ticks: int, phase: int, is_carried: bool) -> _Plan:
        """`phase` is the place of tick 0 in its packet. A packet is sent if any of its firings is in the window."""
        firings, fired, upload = self.protocol.firings, self._fired(table, ticks), self._packer.backend.upload
        packet, firing = np.divmod(np.arange(ticks) + phase, firings)
        is_sent = np.bincount(packet, fired) > 0
        is_sent[0] |= is_carried
        row = np.cumsum(is_sent)[packet] - 1
        places = np.where(fired, row * self._tables.template.nbytes + self._tables.firing_offsets[firing], -1)
        first_ticks = np.flatnonzero(is_sent) * firings - phase
        last_ticks = first_ticks[first_ticks + firings <= ticks] + firings - 1
        times_ns = np.rint(last_ticks * self._tick_ns + self.unit.fire_ns.max()).astype(np.int64)
        launches = list(self._launches(len(first_ticks), len(table)))
        return _Plan(upload(first_ticks, np.int32), upload(places, np.int32), times_ns, not is_sent.all(), launches)

    def _launches(self, packets: int, beams: int) -> Iterator[Launch]:
        yield kernels.begin_packets, padded(len(self._tables.template)) if packets else 0
        yield kernels.write_counters, packets * len(self._tables.counters)
        yield kernels.write_pixels, padded(beams)
        if len(self._tables.checksums):
            yield kernels.write_checksums, packets


@cache
def _compile(backend: Backend, kernel: Kernel) -> None:
    """Compiles a kernel now, so that the first subscriber does not stall a scan."""
    backend.stream().run(kernels.PacketJob(), [(kernel, 0)]).synchronize()


@lru_cache(4)
def _around_midnight(day: int) -> tuple[int, tuple[int, ...]]:
    """When a day since 1970 starts, and the dates of the day before and of that day, as `Source.DATE` has them."""
    dates = (datetime.date(1970, 1, 1) + datetime.timedelta(max(each, 0)) for each in (day - 1, day))
    return day * _NS_PER_DAY, tuple((date.year - 1900) << 16 | date.day << 8 | date.month for date in dates)
