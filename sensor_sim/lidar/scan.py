"""One delivery of a lidar: its records, and the tensors and params that are made from them on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sensor_sim.lidar.firing import Firing, FiringTable
from sensor_sim.lidar.presenter import Presenter, Request
from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.lidar.structs import UNFIRED_NS
from sensor_sim.lidar.sweep import Sweep
from sensor_sim.lidar.tracer import Run, Trace
from sensor_sim.outputs import Scan
from sensor_sim.outputs.memory import Tensors
from sensor_sim.outputs.params import time_params
from sensor_sim.sensors.reference import Reference


@dataclass(eq=False)
class LidarScan(Scan):
    presenter: Presenter
    request: Request  # the product's
    firing: Firing
    trace: Trace | None  # None in a startup output
    sweep: Sweep
    window_ns: tuple[int, int]  # its start is the timestamp
    receivers: int  # the rows of a dense tile
    until_ns: int = UNFIRED_NS  # the table's time up to which beams have fired; less while the scan is not over
    frame_id: int = 0
    _tensors: Tensors | None = None
    _offsets: Tensors | None = None  # of any compact output of all the returns

    def __post_init__(self) -> None:
        self.profile: LidarProfile = self.presenter.profile
        self.tiles, self.timestamp_ns = self.presenter.tiles, self.window_ns[0]

    @property
    def firing_window_ns(self) -> tuple[int, int]:
        return self.window_ns

    @property
    def table(self) -> FiringTable:
        return self.firing.table

    @property
    def tensors(self) -> Tensors:
        if self._tensors is None:
            self.encode()
        assert self._tensors is not None
        return self._tensors

    def encode(self, after: Run | None = None) -> None:
        self._tensors = self.presenter.present(self, self.request, after=after)

    def count(self) -> int:
        return int(self.tile_offsets()[-1])

    def tile_offsets(self) -> NDArray[np.uint64]:
        """[tiles + 1]: where each tile's returns start in compact output, and where the last one's end. It waits."""
        if self._offsets is None:
            self._offsets = self.presenter.present(self, Request((), Reference(), False, self.request.echoes, False))
        return self._offsets.read("TilePointOffsets")

    def points(
        self,
        channels: Sequence[str],
        sensor_frame: bool = False,
        dense: bool | None = None,
        order: NDArray | None = None,
        echoes: range | None = None,
    ) -> Tensors:
        """As `Scan.points`, with the tile tensors. The further channel `Row` gives each point's row of `table`.

        `order` lists the rows to give, with -1 for an empty cell; pass the same array for each scan of a table.
        `echoes` chooses a run of each beam's returns. With `dense`, which follows the product by default, the slot of
        a return is (tile x cells + cell) x len(echoes) + echo, and an empty slot has NaN coordinates.
        """
        request = Request(
            channels=tuple(dict.fromkeys(("Coordinates", "Flags", *channels))),
            reference=Reference() if sensor_frame else replace(self.profile.reference, spherical=False),
            dense=self.profile.dense if dense is None else dense,
            echoes=self.request.echoes if echoes is None else echoes,
            as_contract=False,
            in_first_tile=not sensor_frame,
        )
        tensors = self.presenter.present(self, request, order)
        if order is None and not request.dense and request.echoes == self.request.echoes:
            self._offsets = tensors
        return tensors

    @cached_property
    def params(self) -> dict[str, np.ndarray]:
        capacity = self.tiles * max(self.receivers, self.profile.receivers) * self.profile.max_returns
        return (
            time_params(self.frame_id, self.window_ns[0], self.window_ns)
            | self.presenter.layout_params(capacity, self.trace is None)
            | self.presenter.sweep_params(self.sweep)
        )
