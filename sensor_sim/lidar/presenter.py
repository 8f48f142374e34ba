"""The host's side of presentation: tensor layouts, frames of reference, and the launches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import DeviceArray, Launch, Nested, Prefix, Struct, padded
from sensor_sim.errors import SensorSimError
from sensor_sim.lidar import place_kernel as kernels
from sensor_sim.lidar.params import layout_params, sweep_params
from sensor_sim.lidar.present_kernel import present
from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.lidar.structs import DETAILS, NORMAL, renew
from sensor_sim.lidar.sweep import Sweep
from sensor_sim.lidar.trace_kernel import Tracing
from sensor_sim.lidar.tracer import Run
from sensor_sim.outputs.channels import TENSORS
from sensor_sim.outputs.memory import Layout, Pool, Tensors
from sensor_sim.rigid import compose, invert
from sensor_sim.sensors.reference import FrameOfReference, Reference

if TYPE_CHECKING:
    from sensor_sim.lidar.scan import LidarScan

_DETAILS_NEEDED = {
    "InstanceId": NORMAL,
    "ClassId": NORMAL,
    "ObjectId": NORMAL,
    "HitNormal": DETAILS,
    "Velocity": DETAILS,
}
_KEPT = 64  # of what is cached by a scan's size, which varies between slices


def details_needed(channels: Sequence[str]) -> int:
    return max((_DETAILS_NEEDED.get(name, 0) for name in channels), default=0)


@dataclass(frozen=True)
class Request:
    """One way to present scans."""

    channels: tuple[str, ...]
    reference: Reference
    dense: bool
    echoes: range
    as_contract: bool  # else as wire formats need it: point first, NaN for misses, tile tensors always
    in_first_tile: bool = False  # every tile's points are in the first one's frame


class Presenter:
    """Presents the scans of one profile."""

    def __init__(self, pool: Pool, profile: LidarProfile, tiles: int) -> None:
        self.pool, self.profile, self.tiles = pool, profile, tiles
        backend, intensity = pool.backend, profile.intensity
        self._intensities = kernels.Intensities(
            quantity=kernels.QUANTITIES[intensity.quantity],
            gain=min(intensity.gain, 1e30),
            scale=intensity.scale,
            table=backend.upload(intensity.table, np.float32) if len(intensity.table) else None,
            table_adds=intensity.table_adds,
        )
        self.layout_params = lru_cache(1)(partial(layout_params, profile, tiles))
        self.sweep_params = lru_cache(1)(partial(sweep_params, profile))  # a sensor at rest has one sweep
        self._plans: dict[tuple, _Plan] = {}
        self._sources = lru_cache(_KEPT)(lambda slots: backend.empty(slots, np.int32))
        self._prefix = lru_cache(_KEPT)(lambda count: Prefix.over(backend, count))

    def present(
        self, scan: "LidarScan", request: Request, rows: NDArray | None = None, after: Run | None = None
    ) -> Tensors:
        """`after` is the scan's tracing, if that is not queued yet: one replay of both costs the host less."""
        trace = scan.trace
        if trace is None:
            return self._empty(request)
        with self.pool.lock:
            table = trace.table
            if rows is not None:
                cells, order = len(rows), table.in_order(rows)
            elif request.dense:
                cells, order = scan.receivers, table.in_receiver_order(scan.receivers)
            else:
                cells, order = table.rows, table.in_row_order()
            room = max(cells, self.profile.receivers) if rows is None else cells
            plan = self._plan(request, room, order.size)
            if plan.details > trace.records.details_kept:
                raise SensorSimError(f"{', '.join(request.channels)}: this scan holds only its product's channels")

            tensors = self.pool.take(plan.layout)
            block, job = tensors.block, plan.job
            if block.arguments is None:
                block.arguments = kernels.Output(**tensors)
            renew(job, output=block.arguments, records=trace.records, beams=table.beams, shift=trace.shift, order=order)
            job.cells, job.beam_bits, job.until_ns = cells, (table.count - 1).bit_length(), scan.until_ns
            if plan.sweep is not scan.sweep:
                self._place(plan, request, scan.sweep)
            if after is None:
                tensors.ready = self.pool.stream.run(job, plan.launches)
            else:
                plan.both.tracing, plan.both.presentation = after[0], job
                tensors.ready = self.pool.stream.run(plan.both, after[1] + plan.launches)
            return tensors

    def _plan(self, request: Request, room: int, padded_cells: int) -> "_Plan":
        key = request, room, padded_cells
        if key not in self._plans:
            if len(self._plans) >= _KEPT:
                del self._plans[next(iter(self._plans))]
            capacity, count = self.tiles * room * len(request.echoes), self.tiles * padded_cells
            job = kernels.Presentation(
                intensities=self._intensities,
                tiles=self.tiles,
                sources=self._sources(padded(capacity)) if request.channels else None,
                tile_bits=(self.tiles - 1).bit_length(),
                slot_patterns=self._slot_patterns if request.dense and request.as_contract else None,
                first_echo=request.echoes.start,
                echoes=len(request.echoes),
                timed=not self.profile.instant,
                dense=request.dense,
                marks_misses=not request.as_contract,
                spherical=request.reference.spherical,
                point_first=self._is_point_first(request),
            )
            launches: list[Launch] = [
                (kernels.place, count),
                (present, padded(max(self.tiles, capacity if request.channels else 0))),
            ]
            both = _TraceAndPresent()
            if not request.dense:
                job.prefix = both.prefix = prefix = self._prefix(count)
                launches = [(kernels.tally, count), *prefix.launches(), *launches]
            layout = self._layout(request, capacity)
            self._plans[key] = _Plan(layout, job, both, launches, details_needed(request.channels))
        return self._plans[key]

    def _place(self, plan: "_Plan", request: Request, sweep: Sweep) -> None:
        """Tell the job how to take points from the sensor's frame to the presented one."""
        reference, moves = request.reference, sweep.poses.shape[1] > 1 and sweep.span_ns > 0
        compensated, in_first_tile = reference.compensated and moves, request.in_first_tile and self.tiles > 1
        plan.sweep = sweep
        if moves and in_first_tile and not compensated and reference.frame != FrameOfReference.WORLD:
            # Tiles may move apart, so each point goes to the first one's frame as that is at its firing time.
            sweep = plan.relative = replace(sweep, poses=compose(invert(sweep.poses[:1]), sweep.poses))
            compensated = True
        starts, plan.job.compensated, plan.job.transforms = sweep.starts, compensated, None
        if reference.frame == FrameOfReference.SENSOR and not compensated and not in_first_tile:
            return
        frames = starts[:1] if in_first_tile else starts
        source = starts
        if compensated:  # knots give world axes about the anchor
            source, plan.job.knots = starts.copy(), sweep.knots
            source[..., :3], source[..., 3] = np.eye(3), sweep.anchors_m
        transforms = compose(reference.transforms(frames), compose(invert(frames), source))
        plan.transforms = self.pool.upload(self._transforms_layout, transforms=transforms.astype(np.float32))
        plan.job.transforms = plan.transforms["transforms"]

    def _is_point_first(self, request: Request) -> bool:
        return self.profile.contract == "wpm" or not request.as_contract

    def _layout(self, request: Request, capacity: int) -> Layout:
        if unknown := set(request.channels) - TENSORS.keys():
            raise SensorSimError(f"a lidar has no channel {unknown.pop()!r}")
        shapes = {name: TENSORS[name].shape(capacity) for name in request.channels}
        if "Coordinates" in shapes and not self._is_point_first(request):
            shapes["Coordinates"] = 3, capacity
        shapes["Counts"] = (1,)
        if not request.as_contract or (self.profile.contract == "wpm" and not request.dense):
            shapes.update(TilePointCounts=(self.tiles,), TilePointOffsets=(self.tiles + 1,))
        return _shared_layout(tuple(shapes.items()))

    def _empty(self, request: Request) -> Tensors:
        with self.pool.lock:
            tensors = self.pool.take(self._layout(request, 0))
            self.pool.stream.clear(tensors.block.memory)
            tensors.ready = self.pool.stream.record()
            return tensors

    @cached_property
    def _transforms_layout(self) -> Layout:
        return Layout({"transforms": (np.float32, (self.tiles, 3, 4))})

    @cached_property
    def _slot_patterns(self) -> DeviceArray | None:
        if self.profile.receiver_patterns is None:
            return None
        of_tile = np.repeat(self.profile.receiver_patterns().astype(np.uint8), self.profile.max_returns)
        return self.pool.backend.upload(np.resize(of_tile, padded(self.tiles * len(of_tile))))


class _TraceAndPresent(Struct):
    tracing = Nested(Tracing)
    presentation = Nested(kernels.Presentation)
    prefix = Nested(Prefix)  # again: a kernel's struct must be nested directly


@dataclass
class _Plan:
    """What stays the same from scan to scan for one request."""

    layout: Layout
    job: kernels.Presentation
    both: _TraceAndPresent
    launches: list[Launch]
    details: int
    sweep: Sweep | None = None  # the one that `job` places points by
    relative: Sweep | None = None  # that, as the first tile sees it
    transforms: Tensors | None = None


@lru_cache(_KEPT)
def _shared_layout(shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Layout:
    """Equal layouts are one object, so that their memory is pooled together."""
    return Layout({name: (TENSORS[name].dtype, shape) for name, shape in shapes})
