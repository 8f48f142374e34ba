"""The host's side of presentation: tensor layouts, frames of reference, and the launches."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.compute import LANES, DeviceArray, Launch, Nested, Prefix, Struct, padded
from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.output import place_kernel as kernels
from sensor_sim.lidar.output.params import layout_params
from sensor_sim.lidar.output.present_kernel import present
from sensor_sim.lidar.photons.job import PhotonTracing
from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.lidar.tracer import Run, Trace
from sensor_sim.lidar.tracing.structs import DETAILS, NORMAL
from sensor_sim.outputs.channels import TENSORS
from sensor_sim.outputs.memory import Pool, TensorLayout, Tensors
from sensor_sim.rigid import compose, invert
from sensor_sim.sensors.reference import FrameOfReference, Reference
from sensor_sim.sensors.trajectory import SensorTrajectory

_DETAILS_NEEDED = {
    "InstanceId": NORMAL,
    "ClassId": NORMAL,
    "ObjectId": NORMAL,
    "HitNormal": DETAILS,
    "Velocity": DETAILS,
    "RadialVelocityMs": DETAILS,
}
_KEPT = 64  # of what is cached by a scan's size, which varies between slices


@dataclass(frozen=True)
class Request:
    """One way to present scans."""

    channels: tuple[str, ...]
    reference: Reference
    dense: bool
    echoes: range
    as_contract: bool  # else as wire formats need it: point first, NaN for misses, tile tensors always
    in_first_tile: bool = False  # every tile's points are in the first one's frame

    def __hash__(self) -> int:
        return hash(self.channels)  # it is a key at every scan, and requests seldom differ in the rest

    @cached_property
    def details(self) -> int:
        """How many of each return's details the tracing must keep."""
        return max((_DETAILS_NEEDED.get(name, 0) for name in self.channels), default=0)

    @cached_property
    def least_details(self) -> int:
        """How many it cannot do without. A layout's radial velocity is 0 on a lidar that does not measure it."""
        return max((_DETAILS_NEEDED.get(name, 0) for name in self.channels if name != "RadialVelocityMs"), default=0)


class Source(NamedTuple):
    """The returns of one or more products that follow one another in a trace."""

    trace: Trace | None  # None in a startup output
    trajectory: SensorTrajectory  # of just these tiles
    first_tile: int
    receivers: int  # the rows of a dense tile
    until_ns: int  # the table's time up to which beams have fired


class OutputEncoder:
    """Turns the records of one profile's scans into tensors, for products of `tiles` tiles each."""

    def __init__(self, pool: Pool, profile: LidarProfile, tiles: int) -> None:
        self.pool, self.profile, self.tiles = pool, profile, tiles
        backend, intensity = pool.backend, profile.intensity
        self.intensities = kernels.Intensities(
            quantity=kernels.QUANTITIES[intensity.quantity],
            gain=min(intensity.gain, 1e30),
            scale=intensity.scale,
            table=backend.upload(intensity.table, np.float32) if len(intensity.table) else None,
            table_adds=intensity.table_adds,
            step=intensity.step,
            photons_per_signal=intensity.photons_per_signal,
        )
        self.layout_params = lru_cache(1)(partial(layout_params, profile, tiles))
        self._plans: dict[tuple, _Plan] = {}
        self._sources = lru_cache(_KEPT)(lambda slots: backend.empty(slots, np.int32))
        # One packet to spare tells where the last product's returns end.
        self._prefix = lru_cache(_KEPT)(lambda count: Prefix.over(backend, count + LANES))

    def encode(
        self, source: Source, request: Request, rows: NDArray | None = None, after: Run | None = None
    ) -> Tensors:
        """Queue the encoding of each product into its own part of the tensors.

        `after` is the scan's tracing, if that is not queued yet: one replay of both costs the host less.
        """
        trace, products = source.trace, len(source.trajectory.poses) // self.tiles
        if trace is None:
            return self._empty(request)
        with self.pool.lock:
            table = trace.table
            if rows is not None:
                cells, order = len(rows), table.in_order(rows)
            elif request.dense:
                cells, order = source.receivers, table.in_receiver_order(source.receivers)
            else:
                cells, order = table.rows, table.in_row_order()
            room = max(cells, self.profile.receivers) if rows is None else cells
            plan = self._plan(request, products, room, order.size)
            if request.least_details > trace.records.details_kept:
                raise SensorSimError(f"{', '.join(request.channels)}: this scan holds only its product's channels")

            tensors = self.pool.take(plan.layout)
            block, job = tensors.block, plan.job
            if block.arguments is None:
                block.arguments = kernels.LidarTensors(**tensors)
            job.renew(output=block.arguments, records=trace.records, beams=table.beams, shift=trace.shift)
            job.order = order
            job.cells, job.beam_bits = cells, (table.count - 1).bit_length()
            job.first_tile, job.until_ns = source.first_tile, source.until_ns
            if plan.trajectory is not source.trajectory:
                self._place(plan, request, source.trajectory)
            if after is None:
                tensors.ready = self.pool.stream.run(job, plan.launches)
            else:
                plan.both.tracing, plan.both.presentation = after[0], job
                tensors.ready = self.pool.stream.run(plan.both, after[1] + plan.launches)
            return tensors

    def _plan(self, request: Request, products: int, room: int, padded_cells: int) -> "_Plan":
        key = request, products, room, padded_cells
        if key not in self._plans:
            if len(self._plans) >= _KEPT:
                del self._plans[next(iter(self._plans))]
            capacity, count = self.tiles * room * len(request.echoes), products * self.tiles * padded_cells
            if not (request.dense or request.as_contract):
                capacity = padded(capacity)  # so that a kernel may load whole packets of points
            layout = self._layout(request, capacity, products)
            slots = padded(max(self.tiles, capacity if request.channels else 0))
            job = kernels.Presentation(
                intensities=self.intensities,
                tiles=self.tiles,
                slots=slots,
                product_bytes=layout.size_bytes,
                sources=self._sources(products * slots) if request.channels else None,
                tile_bits=(self.tiles - 1).bit_length(),
                slot_patterns=self._slot_patterns if request.dense and request.as_contract else None,
                first_echo=request.echoes.start,
                echoes=len(request.echoes),
                timed=not self.profile.instant,
                dense=request.dense,
                marks_misses=not request.as_contract,
                spherical=request.reference.spherical,
                point_first=self._is_point_first(request),
                velocity_std_mps=self.profile.photons.velocity_std_mps if self.profile.photons else 0,
            )
            launches: list[Launch] = [(kernels.place, count), (present, products * slots)]
            both = _TraceAndPresent()
            if not request.dense:
                job.prefix = both.prefix = prefix = self._prefix(count)
                launches = [(kernels.tally, count), *prefix.launches(), *launches]
            self._plans[key] = _Plan(layout, job, both, launches)
        return self._plans[key]

    def _place(self, plan: "_Plan", request: Request, trajectory: SensorTrajectory) -> None:
        """Tell the job how to take points from the sensor's frame to the presented one."""
        reference, moves = request.reference, trajectory.poses.shape[1] > 1 and trajectory.span_ns > 0
        compensated, in_first_tile = reference.compensated and moves, request.in_first_tile and self.tiles > 1
        plan.trajectory = trajectory
        if moves and in_first_tile and not compensated and reference.frame != FrameOfReference.WORLD:
            # Tiles may move apart, so each point goes to the first one's frame as that is at its firing time.
            trajectory = plan.relative = replace(
                trajectory, poses=compose(invert(trajectory.poses[:1]), trajectory.poses)
            )
            compensated = True
        starts, plan.job.compensated, plan.job.transforms = trajectory.starts, compensated, None
        if reference.frame == FrameOfReference.SENSOR and not compensated and not in_first_tile:
            return
        frames = starts[:1] if in_first_tile else starts
        source = starts
        if compensated:  # knots give world axes about the anchor
            source, plan.job.knots = starts.copy(), trajectory.samples
            source[..., :3], source[..., 3] = np.eye(3), trajectory.anchors_m
        transforms = compose(reference.transforms(frames), compose(invert(frames), source))
        plan.transforms = self.pool.upload(
            _transforms_layout(len(transforms)), transforms=transforms.astype(np.float32)
        )
        plan.job.transforms = plan.transforms["transforms"]

    def _is_point_first(self, request: Request) -> bool:
        return self.profile.has_tile_outputs or not request.as_contract

    def _layout(self, request: Request, capacity: int, products: int = 1) -> TensorLayout:
        if unknown := set(request.channels) - TENSORS.keys():
            raise SensorSimError(f"a lidar has no channel {unknown.pop()!r}")
        shapes = {name: TENSORS[name].shape(capacity) for name in request.channels}
        if "Coordinates" in shapes and not self._is_point_first(request):
            shapes["Coordinates"] = 3, capacity
        shapes["Counts"] = (1,)
        if not request.as_contract or (self.profile.has_tile_outputs and not request.dense):
            shapes.update(TilePointCounts=(self.tiles,), TilePointOffsets=(self.tiles + 1,))
        return _shared_layout(tuple(shapes.items()), products)

    def _empty(self, request: Request) -> Tensors:
        with self.pool.lock:
            tensors = self.pool.take(self._layout(request, 0))
            self.pool.stream.clear(tensors.block.memory)
            tensors.ready = self.pool.stream.record()
            return tensors

    @cached_property
    def _slot_patterns(self) -> DeviceArray | None:
        if self.profile.receiver_patterns is None:
            return None
        of_tile = np.repeat(self.profile.receiver_patterns().astype(np.uint8), self.profile.max_returns)
        return self.pool.backend.upload(np.resize(of_tile, padded(self.tiles * len(of_tile))))


class _TraceAndPresent(Struct):
    tracing = Nested(PhotonTracing)
    presentation = Nested(kernels.Presentation)
    prefix = Nested(Prefix)  # again: a kernel's struct must be nested directly


@dataclass
class _Plan:
    """What stays the same from scan to scan for one request."""

    layout: TensorLayout
    job: kernels.Presentation
    both: _TraceAndPresent
    launches: list[Launch]
    trajectory: SensorTrajectory | None = None  # the one that `job` places points by
    relative: SensorTrajectory | None = None  # that, as the first tile sees it
    transforms: Tensors | None = None


@lru_cache(_KEPT)
def _shared_layout(shapes: tuple[tuple[str, tuple[int, ...]], ...], products: int) -> TensorLayout:
    """Equal layouts are one object, so that their memory is pooled together."""
    return TensorLayout({name: (TENSORS[name].dtype, shape) for name, shape in shapes}, products)


@lru_cache(_KEPT)
def _transforms_layout(tiles: int) -> TensorLayout:
    return TensorLayout({"transforms": (np.float32, (tiles, 3, 4))})
