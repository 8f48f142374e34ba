"""Frames in, messages out: all that the node publishes of a simulator, and all that `record` writes."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from sensor_sim.errors import SensorSimError
from sensor_sim.lidar.scan import LidarScan
from sensor_sim.outputs import Frame, Scan, StepResult
from sensor_sim.rig import Rig
from sensor_sim.sensors.reference import PoseError
from sensor_sim.simulator import Simulator
from sensor_sim.wire import tf, truth
from sensor_sim.wire.encoder import TopicBinding
from sensor_sim.wire.info import scan_info
from sensor_sim.wire.messages import CLOCK, TF, TF_STATIC, Cdr, Message, Topic
from sensor_sim.wire.packer import Packer
from sensor_sim.wire.plan import Plan, Planner

logger = logging.getLogger(__name__)

Wanted = Callable[[Topic], bool]
Encoded = Iterator[tuple[Topic, Cdr]]


class Wire:
    """It follows live edits of the stage. Messages depend only on their scan, apart from the latched ones."""

    def __init__(self, sim: Simulator, rig: Rig, namespace: str = "/") -> None:
        self._namespace = namespace
        self._sim, self._rig, self._packer = sim, rig, Packer(sim.backend)
        self.stage_frame = rig.stage_frame
        self._latched: dict[Topic, tuple[Any, bytes]] = {}  # what each was made from, and what was sent
        self._refused: set[str] = set()
        self._source: tuple[Any, int] = (None, 0)
        self._refresh(strict=True)

    @property
    def sensors(self) -> dict[str, str]:
        """The prim path of each selected sensor, by name."""
        self._refresh()
        return {self._names[path]: path for product in self._sim.products.values() for path in product.sensor_paths}

    @property
    def errors(self) -> dict[str, str]:
        """Why a product that runs has no topics, by its key."""
        self._refresh()
        return self._errors

    @property
    def outputs(self) -> list[TopicBinding]:
        self._refresh()
        return [binding for plan in self._plans.values() for each in plan.encoders for binding in each.bindings]

    @property
    def topics(self) -> tuple[Topic, ...]:
        self._refresh()
        return (*[TF, TF_STATIC] * self._rig.options.publish_tf, *self._own_topics())

    def messages(self, result: StepResult, wanted: Wanted = lambda _: True) -> Iterator[Message]:
        """A step's messages, tf first. Nothing is packed for a topic that is not `wanted`, unless it is latched."""
        if frames := [(key, frame) for key, output in result.items() for frame in output.frames]:
            self._refresh()
            for topic, data in self._encode([each for each in frames if each[0] in self._plans], wanted):
                yield Message(topic, result.end_ns, data)

    def repeat_latched(self) -> None:
        """Makes the next scan's messages include the latched ones again."""
        self._latched.clear()

    def _own_topics(self) -> Iterator[Topic]:
        yield from (truth.IDS, truth.BOXES) if self._sends_truth else ()
        for plan in self._plans.values():
            yield from (binding.topic for encoder in plan.encoders for binding in encoder.bindings)
            yield plan.info

    def _encode(self, frames: list[tuple[str, Frame]], wanted: Wanted) -> Encoded:
        yield from self._latched_messages()
        if self._rig.options.publish_tf and wanted(TF):
            yield from self._moving_tf(frames)
        for key, frame in frames:
            yield from self._encode_scan(self._plans[key], frame.scan, wanted)
        if self._sends_truth and wanted(truth.BOXES):
            for time_ns in sorted({frame.scan.timestamp_ns for _, frame in frames}):
                yield truth.BOXES, truth.boxes(self._sim.scene, time_ns, self.stage_frame)

    def _moving_tf(self, frames: list[tuple[str, Frame]]) -> Encoded:
        samples = {}  # keyed, because products may share frames
        for key, frame in frames:
            for links in self._unclaimed(each for each in self._links[key] if not each.static):
                window = frame.scan.firing_window_ns
                samples[links.children, window] = links, tf.sample_times(*window)
        if samples:
            yield TF, tf.tf_message(samples.values())

    def _encode_scan(self, plan: Plan, scan: Scan, wanted: Wanted) -> Encoded:
        offsets = None
        for encoder in plan.encoders:
            if bindings := [each for each in encoder.bindings if wanted(each.topic)]:
                packed = encoder.pack(scan)
                offsets = packed.offsets if packed.has_all_returns else offsets
                for each in bindings:
                    yield each.topic, encoder.encode(scan, packed.of_tile(each.tile), each.frame_id)
        if wanted(plan.info):
            params = scan.params | _tile_params(scan, offsets)
            yield plan.info, scan_info(plan.info.type, scan.timestamp_ns, plan.cloud_frame, params)

    def _latched_messages(self) -> Encoded:
        links = self._unclaimed(self._static_links) if self._rig.options.publish_tf else []
        if links or TF_STATIC in self._latched:  # an empty message takes back frames that another has claimed since
            source = self._static_links, [each.children for each in links]
            yield from self._if_changed(TF_STATIC, source, lambda: tf.tf_message((each, tf.AT_ZERO) for each in links))
        if self._sends_truth:
            scene = self._sim.scene
            yield from self._if_changed(truth.IDS, scene.revision, lambda: truth.id_table(scene, self.stage_frame))

    def _if_changed(self, topic: Topic, source: Any, make: Callable[[], bytes]) -> Encoded:
        last_source, last_data = self._latched.get(topic, (None, b""))
        if source != last_source:
            self._latched[topic] = source, (data := make())
            if data != last_data:
                yield topic, data

    def _unclaimed(self, groups: Iterable[tf.Links]) -> list[tf.Links]:
        """Without the frames that have a parent from someone else."""
        free = (links.only({child for child in links.children if self._is_ours(child)}) for links in groups)
        return [links for links in free if links.children]

    def _is_ours(self, frame: str) -> bool:
        parent = self._rig.poses.parent_of(frame)
        if parent is not None and frame not in self._refused:
            self._refused.add(frame)
            logger.warning(
                "tf already gives '%s' the parent '%s', so we do not publish it. To put the sensor where tf says, "
                "make that frame its `parent`; or else give it another `frame_id`",
                frame,
                parent,
            )
        return parent is None

    def _refresh(self, strict: bool = False) -> None:
        """Plans anew after an edit. A product that cannot be planned falls silent; a faulty rig stops the start."""
        sim, rig = self._sim, self._rig
        if self._source[0] is sim.products and self._source[1] == sim.scene.revision:
            return
        self._source = sim.products, sim.scene.revision
        self._names = rig.names(sim.scene.sensor_paths)
        planner = Planner(rig, self._names, sim.stage_products, self._packer)
        self._plans: dict[str, Plan] = {}
        self._links: dict[str, list[tf.Links]] = {}
        self._errors: dict[str, str] = {}
        for key, product in sim.products.items():
            try:
                if product.runs:
                    plan = planner.plan(product)
                    self._links[key], self._plans[key] = list(tf.links_of(plan, rig, sim.scene)), plan
            except PoseError:  # the simulator reports it
                continue
            except SensorSimError as error:
                if strict and any(self._names[path] in rig.sensors for path in product.sensor_paths):
                    raise
                self._errors[key] = str(error)
                logger.error("%s; it is silent until this is corrected", error)

        # Of several nodes that share a stage, the one with its first product publishes what is common to all.
        leads = next((key for key, each in sim.stage_products.items() if each.runs), None) in sim.products
        self._sends_truth = leads and rig.options.ground_truth
        groups = [*(tf.stage_links(rig) if leads else []), *chain(*self._links.values())]
        self._static_links = list({links.children: links for links in groups if links.static}.values())
        for links in groups:
            for child in links.children:
                rig.poses.own(links.parent, child)
        if strict:
            self._check_distinct(planner)
        for record in {encoder.format for plan in self._plans.values() for encoder in plan.encoders}:
            self._packer.compile(record)

    def _check_distinct(self, planner: Planner) -> None:
        topics = Counter(topic.resolved(self._namespace) for topic in (CLOCK, TF, TF_STATIC, *self._own_topics()))
        frames = Counter(planner.frame_of(path) for path in self._names)
        frames.update({self._rig.options.world_frame, self.stage_frame})
        for kind, setting, uses in (("topic", "topic", topics), ("tf frame", "frame_id", frames)):
            for name, count in uses.items():
                if count > 1:
                    raise SensorSimError(
                        f"the {kind} '{name}' is used {count} times; give each sensor its own `{setting}`"
                    )


def _tile_params(scan: Scan, offsets: np.ndarray | None) -> dict[str, np.ndarray]:
    """`offsets`, from a cloud of all the returns, save a wait for the device."""
    if not isinstance(scan, LidarScan) or "tileCount" not in scan.params or scan.profile.dense:
        return {}
    offsets = scan.tile_offsets() if offsets is None else offsets
    return {"TilePointCounts": offsets[1:] - offsets[:-1], "TilePointOffsets": offsets}
