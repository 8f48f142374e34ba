"""Frames in, messages out: all that the node publishes of a simulator, and all that `record` writes."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any

from sensor_sim.camera.scan import CameraScan
from sensor_sim.engine import Engine
from sensor_sim.engine.products import Product
from sensor_sim.errors import listed
from sensor_sim.outputs import Frame, Scan, StepResult
from sensor_sim.rig import Rig
from sensor_sim.rig.poses import Window
from sensor_sim.wire import tf, truth
from sensor_sim.wire.box_topics import BOX_TOPICS, box_messages
from sensor_sim.wire.catalog import Catalog
from sensor_sim.wire.encoder import TopicBinding
from sensor_sim.wire.info import scan_info
from sensor_sim.wire.messages import CLOCK, TF, TF_STATIC, Cdr, Message, Topic
from sensor_sim.wire.plan import Encoder, Plan

logger = logging.getLogger(__name__)

Wanted = Callable[[Topic], bool]
Encoded = Iterator[tuple[Topic, Cdr] | Message]


class Wire:
    """A simulator's topics, across edits. A message depends only on its scan, unless latched or with a lead-in."""

    def __init__(self, sim: Engine, rig: Rig, namespace: str = "/") -> None:
        self._sim, self._rig, self._catalog = sim, rig, Catalog(sim, rig)
        self.stage_frame = rig.stage_frame
        self.count_publishers: Callable[[Topic], int] = lambda _: 0  # a node sets it, to share ground truth with others
        self._latched: dict[Topic, tuple[object, bytes]] = {}  # what each was made from, and what was sent
        self._refused: set[str] = set()
        self._box_stamps = truth.BoxStamps(sim.time_ns)
        self._catalog.check_distinct([CLOCK, TF, TF_STATIC, *self._own_topics()], namespace)

    @property
    def sensors(self) -> dict[str, str]:
        """The prim path of each selected sensor, by name."""
        self._catalog.refresh()
        return {
            self._catalog.names[path]: path for product in self._sim.products.values() for path in product.sensor_paths
        }

    @property
    def names(self) -> dict[str, str]:
        """The name of each selected sensor, by prim path."""
        return {path: name for name, path in self.sensors.items()}

    @property
    def errors(self) -> dict[str, str]:
        """Why a product that runs has no topics, by its key."""
        self._catalog.refresh()
        return self._catalog.errors

    @property
    def outputs(self) -> list[TopicBinding]:
        self._catalog.refresh()
        return [binding for plan in self._catalog.plans.values() for binding in plan.bindings]

    @property
    def topics(self) -> tuple[Topic, ...]:
        self._catalog.refresh()
        return (*[TF, TF_STATIC] * self._rig.options.publish_tf, *self._own_topics())

    @property
    def lead_in_ns(self) -> int:
        """How much earlier a part of a recording must start to make messages, for its own to be whole."""
        self._catalog.refresh()
        return max((each.lead_in_ns for plan in self._catalog.plans.values() for each in plan.encoders), default=0)

    def messages(self, result: StepResult, wanted: Wanted = lambda _: True) -> Iterator[Message]:
        """A step's messages, tf first. Nothing is packed for a topic that is not `wanted`, unless it is latched."""
        if frames := [(key, frame) for key, output in result.items() for frame in output.frames]:
            self._catalog.refresh()
            planned = [each for each in frames if each[0] in self._catalog.plans]
            yield from self._timed(self._encode(planned, result, wanted), repeat(result.end_ns))

    def encoders(self, key: str) -> list[Encoder]:
        """A product's present encoders. A silent product has none."""
        self._catalog.refresh()
        return plan.encoders if (plan := self._catalog.plans.get(key)) else []

    def stream(self, key: str, read: Callable[[], Scan], times_ns: list[int], wanted: Wanted) -> Iterator[Message]:
        """The messages of some readings, each with the time at which it is complete. They are `read` only if wanted."""
        self._catalog.refresh()
        if plan := self._catalog.plans.get(key):
            chosen = [(encoder, each) for encoder in plan.encoders for each in encoder.bindings if wanted(each.topic)]
            scan = read() if chosen else None
            for encoder, binding in chosen:
                yield from self._timed(encoder.messages(scan, [binding]), times_ns)

    def latched(self, time_ns: int) -> Iterator[Message]:
        """The latched messages that have changed since they were last given."""
        self._catalog.refresh()
        return self._timed(self._latched_messages(), repeat(time_ns))

    def moving_tf(self, key: str, windows: list[Window], wanted: Wanted) -> Iterator[Message]:
        """A product's moving frames over some windows, each in a message at its end."""
        if windows and self._rig.options.publish_tf and wanted(TF):
            self._catalog.refresh()
            for window in windows if key in self._catalog.plans else ():
                yield from self._timed(self._moving_tf([(key, window)]), [window[1]])

    def repeat_latched(self) -> None:
        """Start a part of a recording here: the next scan's messages include the latched ones again."""
        self._latched.clear()
        self._box_stamps = truth.BoxStamps(self._sim.time_ns)

    def _timed(self, encoded: Encoded, times_ns: Iterable[int]) -> Iterator[Message]:
        """Gives each message its time, unless it has its own."""
        for each, time_ns in zip(encoded, times_ns, strict=False):
            if not isinstance(each, Message):
                yield Message(each[0], time_ns, each[1])
            elif not each.topic.qos.transient_local or self._is_news(each):
                yield each

    def _own_topics(self) -> Iterator[Topic]:
        yield from (truth.IDS, truth.BOXES, *BOX_TOPICS) if self._rig.options.ground_truth else ()
        for plan in self._catalog.plans.values():
            yield from plan.topics

    def _encode(self, frames: list[tuple[str, Frame]], result: StepResult, wanted: Wanted) -> Encoded:
        yield from self._latched_messages()
        if self._rig.options.publish_tf and wanted(TF):
            yield from self._moving_tf([(key, frame.scan.firing_window_ns) for key, frame in frames])
        for key, frame in frames:
            yield from self._while_compiled(self._encode_scan(self._catalog.plans[key], frame.scan, wanted))
        if self._rig.options.ground_truth and (topics := list(filter(wanted, (truth.BOXES, *BOX_TOPICS)))):
            plans = self._catalog.plans
            stamps_ns = {frame.scan.timestamp_ns for key, frame in frames if plans[key].modality.sees_objects}
            for time_ns in self._box_stamps.due(stamps_ns, result.start_ns, result.end_ns, self._truth_senders):
                yield from self._boxes(time_ns, topics)

    def _boxes(self, time_ns: int, topics: list[Topic]) -> Encoded:
        scene, first = self._sim.scene, next(iter(self._catalog.plans.values())).product.sensor_paths[:1]
        data = truth.boxes(scene, time_ns, self.stage_frame)
        yield from [(truth.BOXES, data)] if truth.BOXES in topics else ()
        if others := [topic for topic in topics if topic != truth.BOXES]:
            yield from box_messages(data, scene.classes, scene.poses(first, [time_ns])[0, 0, :, 3], others)

    def _moving_tf(self, windows: list[tuple[str, Window]]) -> Encoded:
        moving = [(links, window) for key, window in windows for links in self._catalog.links[key] if not links.static]
        taken, samples = self._claimed([links for links, _ in moving]), {}  # keyed, because products may share frames
        if self._rig.options.publish_true_pose and windows:
            ours = [*self._catalog.static_links, *chain(*self._catalog.links.values())]
            roots = tf.true_pose_links(self._rig, ours, min(window[0] for _, window in windows))
            moving += [(links, window) for links in roots for _, window in windows]
        for links, window in moving:
            if (free := links.without(taken)).children:
                samples[free.children, window] = free, tf.sample_times(*window)
        if samples:
            yield TF, tf.tf_message(samples.values())

    def _while_compiled(self, encoded: Encoded) -> Encoded:
        """Passes messages on, until one needs a kernel that is still compiling and is not waited for."""
        taken: list[Any] = []
        while self._sim.attempt(lambda: taken.extend(islice(encoded, 1))) and taken:
            yield taken.pop()

    def _encode_scan(self, plan: Plan, scan: Scan, wanted: Wanted) -> Encoded:
        offsets = None
        due = [(encoder, [each for each in encoder.bindings if wanted(each.topic)]) for encoder in plan.encoders]
        if isinstance(scan, CameraScan):
            scan.render(dict.fromkeys(name for encoder, bindings in due if bindings for name in encoder.sources))
        for encoder, bindings in due:
            if bindings:
                found = yield from encoder.messages(scan, bindings)
                offsets = offsets if found is None else found
        if plan.info and wanted(plan.info):
            params = scan.params | scan.tile_params(offsets)
            yield plan.info, scan_info(plan.info.type, scan.timestamp_ns, plan.cloud_frame, params)

    def _latched_messages(self) -> Encoded:
        static = self._catalog.static_links if self._rig.options.publish_tf else []
        taken = self._claimed(static)
        links = [free for each in static if (free := each.without(taken)).children]
        if links or TF_STATIC in self._latched:  # an empty message takes back frames that another has claimed since
            source = static, taken
            yield from self._if_changed(TF_STATIC, source, lambda: tf.tf_message((each, tf.AT_ZERO) for each in links))
        if self._rig.options.ground_truth and next((ours for _, ours in self._truth_senders()), True):
            scene, revision = self._sim.scene, self._sim.scene.objects_revision
            yield from self._if_changed(truth.IDS, revision, lambda: truth.id_table(scene, self.stage_frame))

    def _if_changed(self, topic: Topic, source: object, make: Callable[[], bytes]) -> Encoded:
        last_source, last_data = self._latched.get(topic, (None, b""))
        if source != last_source:
            self._latched[topic] = source, (data := make())
            if data != last_data:
                yield topic, data

    def _is_news(self, latched: Message) -> bool:
        before, self._latched[latched.topic] = self._latched.get(latched.topic), (None, latched.data)
        return before != (None, latched.data)

    def _claimed(self, groups: list[tf.Links]) -> set[str]:
        """The frames among these links to which someone else gives a parent."""
        parent_of = self._rig.poses.parent_of
        taken = {child: parent for links in groups for child in links.children if (parent := parent_of(child))}
        if fresh := [frame for frame in taken if frame not in self._refused]:
            self._refused.update(taken)
            logger.warning(
                "tf already gives %s, so we do not publish it. To put a sensor where tf says, make that frame its "
                "`parent`; or else give it another `frame_id`",
                listed(f"'{frame}' the parent '{taken[frame]}'" for frame in fresh),
            )
        return set(taken)

    def _truth_senders(self) -> Iterator[tuple[Product, bool]]:
        """In the stage's order, the products that run here or in another node with ground truth; and which are ours."""
        is_shared = self.count_publishers(truth.BOXES) > 1
        for key, product in self._sim.stage_products.items():
            if not (product.runs and product.model and product.model.modality.sees_objects):
                continue
            if key in self._catalog.plans:
                yield product, True
            elif is_shared and self.count_publishers(self._catalog.planner.presence_topic(product)):
                yield product, False
