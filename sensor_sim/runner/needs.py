"""Which followed frames each product needs, and what becomes of a scan that lacks one.

A sensor with no pose of its own skips the scan. Any other followed prim is held where it was, and the scan goes on.
"""

import numpy as np
from pxr import Sdf

from sensor_sim.engine import Engine
from sensor_sim.errors import listed
from sensor_sim.outputs import StepResult
from sensor_sim.rig import Rig
from sensor_sim.rig.poses import Window
from sensor_sim.rig.tracks import ALWAYS_NS, Mask


class PoseNeeds:
    """The followed frames that each product needs, as masks over `rig.poses.frames`."""

    def __init__(self, engine: Engine, rig: Rig) -> None:
        self._poses = rig.poses
        numbers = {frame: number for number, frame in enumerate(rig.poses.frames)}
        frames = {path: numbers[follow.tf_frame] for path, follow in rig.followed.items()}
        self._seen_prims = {number: path for path, number in frames.items() if engine.scene.prims_under([path]).any()}
        self._carriers: dict[str, list[int]] = {key: [] for key in engine.products}
        for key, product in engine.products.items():
            for sensor in product.sensor_paths:
                above = [frames[path] for path in map(str, Sdf.Path(sensor).GetPrefixes()) if path in frames]
                self._carriers[key] += above[-1:]  # the nearest gives the whole pose
        self.seen = self._mask(list(self._seen_prims))  # those that move geometry, which any sensor may see

    def carriers(self, *keys: str) -> Mask:
        """The frames that carry the sensors of these products."""
        return self._mask([number for key in keys for number in self._carriers[key]])

    def carried_by(self, frames: Mask) -> set[str]:
        """The products that have a sensor on any of these frames."""
        return {key for key, numbers in self._carriers.items() if frames[numbers].any()} if frames.any() else set()

    def posed_spans_ns(self) -> dict[str, Window]:
        """For each product that followed frames move: from when to when all of those have poses."""
        first_ns, last_ns = self._poses.bounds_ns()
        spans = {key: (first_ns[each].max(), last_ns[each].min()) for key, each in self._carriers.items() if each}
        return {key: (int(first), int(last)) for key, (first, last) in spans.items() if ALWAYS_NS < first <= last}

    def span_ns(self) -> Window | None:
        """The span from the first to the last pose of any sensor or, if none of them moves, of any followed frame."""
        of_frames = zip(*(each.tolist() for each in self._poses.bounds_ns()), strict=True)
        spans = list(self.posed_spans_ns().values()) or [each for each in of_frames if ALWAYS_NS < each[0] <= each[1]]
        return (min(first for first, _ in spans), max(last for _, last in spans)) if spans else None

    def is_posed(self, key: str, window: Window) -> bool:
        """Whether a product's sensors have their poses throughout a window."""
        return not self._carriers[key] or bool(self._poses.coverage(window).posed[self._carriers[key]].all())

    def drop_unposed(self, result: StepResult) -> None:
        """Takes out of a step's result the scans whose sensors had no pose."""
        posed: dict[Window, Mask] = {}
        for key, output in result.items():
            if output.frames and (numbers := self._carriers[key]):
                for window in {frame.scan.firing_window_ns for frame in output.frames} - posed.keys():
                    posed[window] = self._poses.coverage(window).posed
                output.frames = [each for each in output.frames if posed[each.scan.firing_window_ns][numbers].all()]

    def holding(self, window: Window, frames: Mask) -> str:
        """Says that these frames' prims stand still, and why."""
        prims = listed(self._seen_prims[number] for number in np.flatnonzero(frames).tolist())
        return f"holding {prims} in place: {self._poses.explain(window, frames)}"

    def _mask(self, numbers: list[int]) -> Mask:
        mask = np.zeros(len(self._poses.frames), bool)
        mask[numbers] = True
        return mask
