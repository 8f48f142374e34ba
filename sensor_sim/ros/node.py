"""The node: it joins a clock, the poses and the simulator to ROS topics, all on one thread."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import rclpy
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from rosgraph_msgs.msg import Clock as ClockMessage

from sensor_sim.demo import with_street
from sensor_sim.errors import SensorSimError, listed
from sensor_sim.files import expand_user
from sensor_sim.outputs import StepResult
from sensor_sim.registry import TYPES_IN_WORDS
from sensor_sim.rig import Options
from sensor_sim.rig.node_settings import address
from sensor_sim.rig.parameters import NODE_NAME
from sensor_sim.rig.settings import read_settings
from sensor_sim.rig.values import fill
from sensor_sim.ros import diagnostics, transport
from sensor_sim.ros.bridged import Bridged
from sensor_sim.ros.clocks import TICK_S, Clock, OwnClock, WallClock
from sensor_sim.ros.description import with_description
from sensor_sim.ros.gazebo import SCHEME, GazeboClock
from sensor_sim.ros.lockstep import StepService
from sensor_sim.ros.logs import RosHandler
from sensor_sim.ros.markers import scene_markers
from sensor_sim.ros.packets import PacedTopics, UdpOutputs
from sensor_sim.ros.parameters import LiveParameters, declare_settings
from sensor_sim.ros.poses import SEARCH_S, PoseFeeds
from sensor_sim.ros.rviz import write_view
from sensor_sim.ros.topics import Publishers, subscribe
from sensor_sim.ros.weather_kernels import preparing_weather
from sensor_sim.runner import RunConfig, Runner
from sensor_sim.runner.config import merge_parameters, split_ros_arguments
from sensor_sim.runner.logs import Throttle
from sensor_sim.runner.pacer import Pacer
from sensor_sim.scene.arrays import Instances
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.viewer import why_no_rerun
from sensor_sim.wire.messages import CLOCK, DIAGNOSTICS, MARKERS, Message, Qos, Topic, clock_message
from sensor_sim.wire.packets.ouster import PACKET_MESSAGE

if TYPE_CHECKING:
    from sensor_sim.ros.recorder import Recorder
    from sensor_sim.viewer.live import LiveView

logger = logging.getLogger(__name__)

# Best effort matches every publisher. The queue keeps the instant that a jump lands on.
HEARD_CLOCK = Topic(CLOCK.name, CLOCK.type, Qos(reliable=False, depth=100))
GIVE_WAY_S = 0.05  # the longest that building the markers waits, so that it ends on a node that never rests
READ_AHEAD_NS = 100_000_000  # of an IMU whose poses are known; a new subscriber may miss as much
DRAIN_S = 0.05  # the longest that queued input may hold up a scan


class SensorSimNode:
    """Make it, `load` it, `spin` it, and `close` it. `close` may come from another thread, at any time."""

    def __init__(self, words: Sequence[str], defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
        """`words` follow `--ros-args`. Their parameters override `defaults`, and `fixed` overrides them."""
        self._assignments, others = split_ros_arguments(words)
        self._defaults, self._fixed = defaults, fixed
        self._context = rclpy.Context()
        self._recorder: Recorder | None = None
        self._view: LiveView | None = None
        self._background = ExitStack()
        self._gazebo: GazeboClock | None = None
        self._throttle = Throttle(logger)
        self._stop = threading.Event()
        self._between_scans = threading.Event()
        self._between_scans.set()
        words = [NODE_NAME, "--ros-args", *others]
        try:
            with transport.large_segment():
                rclpy.init(args=words, context=self._context, signal_handler_options=SignalHandlerOptions.NO)
                # Undeclared names reach our own check, since rclpy's refusal does not say what was wrong.
                self.node = Node(NODE_NAME, context=self._context, allow_undeclared_parameters=True)
        except RuntimeError as error:
            raise SensorSimError(f"ROS did not start: {str(error).partition(', at ')[0]}") from None
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._log_handler = RosHandler(self.node.get_logger())
        logging.getLogger("sensor_sim").addHandler(self._log_handler)
        logging.getLogger("sensor_sim").propagate = False

    def load(self) -> None:
        """Read the parameters and the stage, compile the kernels, and advertise."""
        given = merge_parameters(self._assignments, self.node.get_fully_qualified_name())
        values = with_street({**self._defaults, **given, **self._fixed})
        config = RunConfig(values, self.node.get_namespace())
        self.settings = settings = config.settings
        declare_settings(self.node, values, settings, fill(Options, values))
        self._publishers = self._background.enter_context(closing(Publishers(self.node, settings.clock == "step")))
        self._open_clock()

        logger.info("loading %s", settings.stage or "the stage")
        stage = None
        if self._gazebo:
            wake = self.node.create_guard_condition(lambda: None).trigger
            stage = self._gazebo.connect(settings.stage.removeprefix(SCHEME), read_settings(values)[0], wake)
        # Another's clock may be waiting for us, and a recording should be whole, so those start all sensors together.
        starts_early = settings.keeps_pace and settings.clock != "external" and not settings.record
        self._runner = runner = Runner(with_description(self.node, config), stage, starts_early)
        runner.check_node_topics()
        self.sim, self.rig, self.wire = runner.sim, runner.rig, runner.wire
        self._bridged = Bridged(self.wire, self.sim.stage)
        self._udp = self._background.enter_context(closing(UdpOutputs(self.sim, self.wire)))
        self._paced = self._background.enter_context(closing(PacedTopics(self._publishers.send)))
        self._udp.open()
        if self._gazebo:
            self._gazebo.attach(runner, self._editing_models)
            self._warn_of_absent_sensors()
        elif not self.sim.scene.sensor_paths:
            logger.error("%s has no sensor: no active %s prim, and none in the rig", settings.stage, TYPES_IN_WORDS)
        self.wire.count_publishers = lambda topic: self.node.count_publishers(self.node.resolve_topic_name(topic.name))
        if not settings.owns_clock or self._udp.is_open:  # another's clock or driver would not wait for the compiler
            self.sim.prepare_obstructions()
        if settings.clock != "step":  # a stepped clock can wait for the compiler
            self._background.enter_context(preparing_weather(self.sim))
        self.pacer, self._streams = Pacer(runner), runner.streams
        self._read_state: object = None  # the time and the poses when readings were last sent
        self._diagnostics = diagnostics.Diagnostics(self.node, runner, self.clock, self.pacer)
        self._parameters = LiveParameters(self.node, self.sim.scene, self.rig, self.wire.sensors, values, self._retune)
        self._publishers.advertise([*self.wire.topics, DIAGNOSTICS])
        self._markers_due = settings.marker_triangles > 0
        if self._markers_due:
            self._publishers.advertise([MARKERS])
        if settings.clock == "wall":
            runner.start_animation(time.time_ns())
        if settings.rviz_view:
            write_view(expand_user(settings.rviz_view), self.wire, self.rig, self._publishers)
        if settings.view:
            self._open_view()
        self._open_inputs()
        self.sim.waits_for_kernels = not settings.keeps_pace
        self._report_s, self._search_s = time.monotonic() + diagnostics.PERIOD_S, 0.0
        publishers = [self._publishers.get(output.topic) for output in self.wire.outputs if not output.is_tile]
        topics = listed((publisher.topic_name for publisher in publishers if publisher), at_most=20)
        logger.info("ready on %s, publishing %s", self.sim.backend.name, topics or "nothing")
        if self._view:
            logger.info("see it in a browser at %s", self._view.url)

    def spin(self, stop: threading.Event) -> None:
        self._stop = stop
        while self._turn():
            pass

    def close(self) -> None:
        logging.getLogger("sensor_sim").removeHandler(self._log_handler)
        logging.getLogger("sensor_sim").propagate = True
        try:
            self._background.close()
            if self._gazebo:
                self._gazebo.close()
            if self._recorder:
                self._recorder.close()
        finally:
            self._executor.shutdown(0)
            self.node.destroy_node()
            self._context.try_shutdown()
            self._context.destroy()

    def _open_clock(self) -> None:
        kind = self.settings.clock
        clocks = {
            "internal": OwnClock(self.settings.real_time_factor),
            "step": OwnClock(0, stop_ns=0),
            "wall": WallClock(),
        }
        if self.settings.stage.startswith(SCHEME):
            if kind != "external":
                raise SensorSimError(f"a running Gazebo keeps the time, so `clock` cannot be {kind}")
            self._gazebo = GazeboClock()
        self.clock = self._gazebo or clocks.get(kind, Clock())
        if isinstance(self.clock, OwnClock):
            self._publishers.advertise([CLOCK])
        self.node.set_parameters([Parameter("use_sim_time", value=kind != "wall")])
        for subscription in list(self.node.subscriptions):  # rclpy's own, of /clock, would double the cost of a tick
            self.node.destroy_subscription(subscription)

    def _open_view(self) -> None:
        if problem := why_no_rerun():
            raise SensorSimError(problem)
        from sensor_sim.viewer.live import LiveView

        self._view = LiveView(self._runner, address(self.settings.view_address), waits_for_browser=True)
        self._background.callback(self._view.close)

    def _open_inputs(self) -> None:
        """Opens the bag and subscribes. It comes last, so that a failed start leaves no bag in the way of the next."""
        if self.settings.record:
            from sensor_sim.ros.recorder import Recorder  # the bag library takes a tenth of the start

            self._recorder = Recorder(self.node, self.clock, self.settings.record)
        self._feeds = PoseFeeds(self.node, self.rig, self._recorder.listen if self._recorder else lambda _: None)
        if self.settings.clock == "external" and not self._gazebo:
            subscribe(self.node, HEARD_CLOCK, self._on_clock)
        elif self.settings.clock == "step":
            StepService(self.node, self.clock, self.pacer, self._publishers, self._turn)

    def _turn(self) -> bool:
        """Move the clock, take input, and run the scans that are due. Returns whether to go on."""
        clock, pacer = self.clock, self.pacer
        before_ns = clock.now_ns
        due_ns = pacer.due_ns
        if due_ns == math.inf and self.sim.streams:  # else IMUs alone would run flat out at only real time
            due_ns = (before_ns or 0) + round(TICK_S * NS_PER_S)
        sleep_s = clock.tick(due_ns, pacer.grace_ns)
        if isinstance(clock, WallClock) and (reading_ns := self._streams.due_ns - (clock.now_ns or 0)) > 0:
            sleep_s = min(sleep_s, reading_ns / NS_PER_S)
        if isinstance(clock, OwnClock) and clock.now_ns != before_ns:
            self._send(clock_message(clock.now_ns or 0))
        elif self._gazebo and self._recorder and clock.now_ns != before_ns:
            self._recorder.add(clock_message(clock.now_ns or 0))
        self._send_readings()
        if not self._is_due() or pacer.missing:
            self._handle_input(sleep_s)
            self._send_readings()
        if self._is_due():
            woke_s = time.monotonic()
            while self._handle_input(0, everything=True) and time.monotonic() < woke_s + DRAIN_S:
                pass
            self._between_scans.clear()
            self._advance(woke_s)
            self._between_scans.set()
        self._do_chores()
        return not self._stop.is_set()

    def _is_due(self) -> bool:
        return self.clock.now_ns is not None and (self.clock.now_ns >= self.pacer.due_ns or self.clock.jump is not None)

    def _handle_input(self, timeout_s: float, everything: bool = False) -> bool:
        """Run one callback, or one for each source that is ready. Returns whether there was any."""
        handled = False
        try:
            while everything or not handled:
                task, _, _ = self._executor.wait_for_ready_callbacks(timeout_s)
                task()
                task.result()
                handled = True
        except TimeoutException:
            pass
        return handled

    def _on_clock(self, message: ClockMessage) -> None:
        time_ns = message.clock.sec * NS_PER_S + message.clock.nanosec
        if time_ns < 0:
            self._throttle.warn("ignoring /clock at a negative time, %.3f s", time_ns / NS_PER_S)
            return
        self.clock.tell(time_ns)
        if self._recorder:
            self._recorder.add(clock_message(time_ns))

    def _advance(self, woke_s: float) -> None:
        if self.clock.jump:
            self._restart(*self.clock.jump)
            self.clock.jump = None
        result = self.pacer.advance(self.clock.now_ns or 0)
        if result is not None:
            if not self._gazebo:  # Gazebo may spawn a robot, with its frames, at any time
                self._feeds.drop_unneeded_tf()
            self._udp.send_scans(result)
            self._send_scans(result)
            self._diagnostics.count(result, time.monotonic() - woke_s)
            self._runner.log_obstructions(result)

    def _send_readings(self) -> None:
        now_ns, state = self.clock.now_ns, (self.clock.now_ns, self.rig.poses.revision)
        if now_ns is not None and now_ns >= self._streams.due_ns and state != self._read_state and not self.clock.jump:
            self._read_state = state
            ahead_ns = 0 if self._gazebo or self.settings.clock == "step" else READ_AHEAD_NS
            messages = self._streams.messages(now_ns, self._wanted, ahead_ns, self.pacer.max_lag_ns)
            self._udp.send_readings(messages)
            for message in messages:
                self._publishers.send(message)
                if self._recorder:
                    self._recorder.add(message, now_ns - message.time_ns)

    def _wanted(self, topic: Topic) -> bool:
        if (self._recorder and self._recorder.is_open) or topic in self._udp.reading_senders:
            return True
        return self._publishers.wanted(topic) and not self._bridged.is_left_to_other(topic)

    def _restart(self, from_ns: int | None, to_ns: int) -> None:
        if from_ns is not None:
            self._throttle.warn("the clock jumped back from %.3f s to %.3f s", from_ns / NS_PER_S, to_ns / NS_PER_S)
            self.rig.poses.clear((from_ns + to_ns) // 2)
        self.pacer.restart(to_ns)

    def _send_scans(self, result: StepResult) -> None:
        recorder, paced = self._recorder if self._recorder and self._recorder.is_open else None, []
        with self._publishers.overlapped() as send:
            for message in (self._view or self.wire).messages(result, self._wanted):
                if message.topic.type == PACKET_MESSAGE and self.settings.clock != "step":
                    paced.append(message)
                elif not (recorder and self._bridged.is_left_to_other(message.topic)):
                    send(message)
                if recorder:
                    recorder.add(message, result.end_ns - message.time_ns)
        self._paced.send(paced)

    def _send(self, message: Message) -> None:
        self._publishers.send(message)
        if self._recorder:
            self._recorder.add(message)

    def _retune(self, sensor: str, values: Mapping[str, Any]) -> None:
        with self.pacer.editing(None if self.clock.jump else self.clock.now_ns):
            self.rig.set_attributes(sensor, values)
        self._publishers.advertise(self.wire.topics)

    @contextmanager
    def _editing_models(self) -> Iterator[None]:
        """Gazebo's models, and so their sensors, come and go inside this."""
        before = self.wire.sensors
        with self.pacer.editing(self.clock.now_ns):
            yield
        self._publishers.advertise(self.wire.topics)
        if self.wire.sensors != before:
            self._udp.open()
            self._bridged.refresh()
            self._parameters.offer(self.wire.sensors)
            self._warn_of_absent_sensors()

    def _warn_of_absent_sensors(self) -> None:
        running = self.rig.names(self.sim.scene.sensor_paths).values()
        if absent := self.rig.sensors.keys() - running:
            message = "waiting for Gazebo to spawn the rig's %s. The sensors so far are: %s"
            logger.warning(message, listed(sorted(absent)), listed(running) or "none")
        elif not running:
            logger.warning("waiting for Gazebo to spawn a model that has a lidar or a depth camera")

    def _do_chores(self) -> None:
        now_s = time.monotonic()
        if now_s >= self._search_s:
            self._search_s = now_s + SEARCH_S
            self._feeds.search()
            if self._markers_due and (self._recorder or self._publishers.has_subscribers(MARKERS)):
                self._markers_due = False
                threading.Thread(target=self._send_markers, args=[self.sim.scene.static], daemon=True).start()
        if now_s >= self._report_s:
            self._report_s = now_s + diagnostics.PERIOD_S
            self._send(self._diagnostics.report(uses_clock_topic=self.settings.clock != "wall"))
            self._bridged.log(follows_gazebo=bool(self._gazebo))
            if self.settings.clock == "step":  # for nodes that join during a pause
                self._send(clock_message(self.clock.now_ns or 0))

    def _send_markers(self, instances: Instances) -> None:
        def give_way() -> None:
            self._between_scans.wait(GIVE_WAY_S)

        message = scene_markers(instances, self.settings.marker_triangles, self.wire.stage_frame, give_way)
        with suppress(InvalidHandle):  # the node has closed meanwhile
            self._send(message)
