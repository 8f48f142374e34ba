"""Runs the real node, on a thread or in a process, and talks to it over DDS."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TransformStamped
from rcl_interfaces.msg import Log
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter, parameter_value_to_python
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

import sensor_sim
from sensor_sim.ros.node import SensorSimNode
from sensor_sim.ros.topics import message_class
from sensor_sim.ros.transport import PROFILE_VARIABLE, USER_VARIABLES
from sensor_sim.srv import Step

PATIENCE_S = float(
    os.environ.get("SENSOR_SIM_TEST_PATIENCE_S", "180")
)  # a node may have to compile its kernels on a busy machine
FIELD_TYPES = [None, "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
BEST_EFFORT = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)


def confine_to_loopback(log_folder):
    """Call it before the first node. Child processes inherit it."""
    for name in (*USER_VARIABLES, "ROS_DISCOVERY_SERVER", "ROS_STATIC_PEERS", "ROS_LOCALHOST_ONLY"):
        os.environ.pop(name, None)
    os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    os.environ[PROFILE_VARIABLE] = str(Path(__file__).with_name("loopback.xml"))
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SYSTEM_DEFAULT"  # LOCALHOST would add a transport on every interface
    worker = os.environ.get("PYTEST_XDIST_WORKER")  # no two of one run may share a domain
    os.environ["ROS_DOMAIN_ID"] = str(10 + (os.getppid() + int(worker[2:]) if worker else os.getpid()) % 90)
    os.environ["ROS_LOG_DIR"] = str(log_folder)


@contextmanager
def node_thread(words, values, waits_for_kernels=True):
    """By default its sensors wait for their kernels, so that a test sees the same scans whatever is in the cache."""
    node, stop = SensorSimNode(words, {}, values), threading.Event()
    try:
        node.load()
        node.sim.waits_for_kernels |= waits_for_kernels
        with ThreadPoolExecutor(1) as pool:
            spinning = pool.submit(node.spin, stop)
            try:
                yield node
            finally:
                stop.set()
                spinning.result()
    finally:
        node.close()


def child_environment():
    """In which a child process imports the same sensor_sim."""
    paths = [str(Path(sensor_sim.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


@contextmanager
def node_process(*words, **options):
    """`sensor-sim` with these words. Its output is the test's, unless `options` say otherwise."""
    environment = child_environment() | options.pop("env", {})
    command = [sys.executable, "-m", "sensor_sim.cli", *map(str, words)]
    with subprocess.Popen(command, env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(10)
            finally:
                process.kill()


def nanoseconds(stamp):
    return stamp.sec * 10**9 + stamp.nanosec


def set_stamp(stamp, time_ns):
    stamp.sec, stamp.nanosec = divmod(time_ns, 10**9)


def stamps_ms(messages):
    return [nanoseconds(message.header.stamp) / 10**6 for message in messages]


def decode(cloud):
    """A PointCloud2 as a structured array, by its declared offsets and types alone."""
    layout = {
        "names": [field.name for field in cloud.fields],
        "formats": [FIELD_TYPES[field.datatype] for field in cloud.fields],
        "offsets": [field.offset for field in cloud.fields],
        "itemsize": cloud.point_step,
    }
    return np.frombuffer(cloud.data, np.dtype(layout), cloud.width * cloud.height)


def xyz(cloud):
    points = decode(cloud)
    return np.stack([points[axis] for axis in "xyz"], axis=-1).astype(float)


def set_vector(vector, values):
    for name, value in zip("xyzw", values, strict=False):
        setattr(vector, name, float(value))


def transform(parent, child, time_ns, position, quaternion=(0, 0, 0, 1)):
    entry = TransformStamped(child_frame_id=child)
    entry.header.frame_id = parent
    set_stamp(entry.header.stamp, time_ns)
    set_vector(entry.transform.translation, position)
    set_vector(entry.transform.rotation, quaternion)
    return TFMessage(transforms=[entry])


class Probe:
    """A user's node. It takes messages only while it waits for something."""

    def __init__(self):
        self.context = rclpy.Context()
        rclpy.init(args=[], context=self.context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("probe", context=self.context, start_parameter_services=False)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self._publishers, self._clients, self._heard = {}, {}, {}
        self._introduced = 0  # how many of our endpoints the nodes are sure to know

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.executor.shutdown()
        self.node.destroy_node()
        self.context.shutdown()
        self.context.destroy()

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            assert time.monotonic() < deadline, "the condition never held"
            self.executor.spin_once(0.01)
        return result

    def idle(self, seconds=0.15):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def listen(self, topic, kind=PointCloud2, qos=100, callback=None, **options):
        """A list that fills with the topic's messages. It returns once there is a publisher."""
        messages = []
        kind = message_class(kind) if isinstance(kind, str) else kind
        subscription = self.node.create_subscription(kind, topic, callback or messages.append, qos, **options)
        self.until(subscription.get_publisher_count)
        return messages

    def publisher(self, topic, kind, qos=1000):
        """It returns once there is a subscriber other than this probe."""
        if topic not in self._publishers:
            made = self._publishers[topic] = self.node.create_publisher(kind, topic, qos)
            own = sum(each.topic_name == made.topic_name for each in self.node.subscriptions)
            self.until(lambda: made.get_subscription_count() > own)
        return self._publishers[topic]

    def send(self, topic, message, qos=1000):
        publisher = self.publisher(topic, type(message), qos)
        self.introduce()
        publisher.publish(message)

    def introduce(self):
        """We may know a node's endpoint before it knows ours, and lose messages. But endpoints are announced in order,
        so a node that answers a new client knows all that we made before."""
        count = len([*self.node.publishers, *self.node.subscriptions, *self._clients])
        if count != self._introduced:
            self._introduced = count
            for name, _ in self.node.get_service_names_and_types():
                if name.endswith("/get_parameters"):
                    self._ask(self.node.create_client(GetParameters, name), GetParameters.Request(), repeat_s=0.3)

    def _ask(self, client, request, repeat_s=PATIENCE_S):
        self.until(client.service_is_ready)
        futures, began_s = [], time.monotonic()

        def answered():
            if time.monotonic() >= began_s + len(futures) * repeat_s:
                futures.append(client.call_async(request))
            return [future.result() for future in futures if future.done()]

        return self.until(answered)[0]

    def clock(self, *times_ms):
        for time_ms in times_ms:
            message = Clock()
            set_stamp(message.clock, time_ms * 10**6)
            self.send("/clock", message)

    def call(self, name, kind, **fields):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(kind, name)
            self.until(self._clients[name].service_is_ready)
        self.introduce()
        return self._ask(self._clients[name], kind.Request(**fields))

    def step(self, seconds):
        return self.call("/sensor_sim/step", Step, duration_s=float(seconds))

    def set_parameters(self, values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call("/sensor_sim/set_parameters_atomically", SetParametersAtomically, parameters=parameters).result

    def parameter(self, name, node="/sensor_sim"):
        return parameter_value_to_python(self.call(f"{node}/get_parameters", GetParameters, names=[name]).values[0])

    def logged(self, text):
        """Waits for a line on /rosout that holds `text`, and returns it."""
        lines = self._history("/rosout", Log, LATCHED)
        return self.until(lambda: next((line.msg for line in lines if text in line.msg), None))

    def status(self, name, condition=lambda status, values: True):
        """Waits for a status on /diagnostics, and returns it with its values."""
        arrays = self._history("/diagnostics", DiagnosticArray, 100)

        def find():
            for status in (status for array in arrays for status in array.status if status.name.endswith(f": {name}")):
                values = {pair.key: pair.value for pair in status.values}
                if condition(status, values):
                    return status, values
            return None

        return self.until(find)

    def transforms(self, namespace=""):
        """Lists that fill with the entries of /tf and of /tf_static."""
        moving, fixed = [], []
        for topic, entries, qos in ((f"{namespace}/tf", moving, 1000), (f"{namespace}/tf_static", fixed, LATCHED)):
            self.node.create_subscription(TFMessage, topic, lambda sent, to=entries: to.extend(sent.transforms), qos)
        self.introduce()
        return moving, fixed

    def _history(self, topic, kind, qos):
        if topic not in self._heard:
            self._heard[topic] = self.listen(topic, kind, qos)
        return self._heard[topic]
