"""The node as a process. It works in a thread, so that a signal ends it promptly even while a kernel compiles."""

import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from sensor_sim.errors import SensorSimError

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
GRACE_S = 0.8  # for the scan in progress
NO_ROS = (
    "the node needs ROS 2 and sensor_sim's compiled messages ({error}). Build it with colcon and source the workspace, "
    "or install it with pip and the `ros` extra, which takes a C++ compiler: see docs/install.md. "
    "`sensor-sim record` needs no ROS"
)


def run_node(ros_arguments: Sequence[str], defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> int:
    """Run until a signal says stop. The arguments' parameters override `defaults`, and `fixed` overrides them."""
    stop = threading.Event()
    signalled: list[int] = []  # a handler must take no lock: the thread that it interrupts may hold it
    # A terminal that closes must not cost the recording, but nohup is heeded.
    numbers = STOP_SIGNALS if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (*STOP_SIGNALS, signal.SIGHUP)
    handlers = {number: signal.signal(number, lambda number, _: signalled.append(number)) for number in numbers}
    nodes: list[Any] = []
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            nodes.append(import_node()([*_log_arguments(), *ros_arguments], defaults, fixed))
            nodes[0].load()
            nodes[0].spin(stop)
        except BaseException as error:
            outcome.set_exception(error)

    worker = threading.Thread(target=work, name="sensor_sim", daemon=True)
    worker.start()
    while worker.is_alive() and not signalled:
        worker.join(0.1)
    stop.set()
    worker.join(GRACE_S)
    for node in nodes:
        node.close()
    if signalled:
        sys.stderr.flush()
        os._exit(0)  # all is closed, and the interpreter's own exit would wait on a compiler or take a second
    for number, handler in handlers.items():
        signal.signal(number, handler)
    outcome.result()
    return 0


def _log_arguments() -> list[str]:
    """ROS does not start if it cannot make its log folder. Without a home for one, it logs to the console alone."""
    if os.environ.get("ROS_LOG_DIR") or os.environ.get("ROS_HOME"):
        return []
    home = os.environ.get("HOME")
    writable = home and any(os.access(Path(home, folder), os.W_OK) for folder in (".ros/log", ".ros", "."))
    return [] if writable else ["--disable-external-lib-logs"]


def import_node() -> Any:
    try:
        import rclpy  # noqa: F401
        import tf2_msgs.msg  # noqa: F401

        import sensor_sim.srv  # noqa: F401
    except ImportError as error:
        raise SensorSimError(NO_ROS.format(error=str(error).splitlines()[0])) from None
    from sensor_sim.ros.node import SensorSimNode

    return SensorSimNode
