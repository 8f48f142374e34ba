"""Write the node's topics, tf and /clock to a rosbag2 (MCAP), flat out and with no ROS."""

import argparse
import logging
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from sensor_sim.bag.cluster import connect, shared_batches
from sensor_sim.bag.offline import TICK_NS, Batch, OfflineRun
from sensor_sim.bag.writer import BagWriter, refuse_existing
from sensor_sim.cli import INTERRUPTED
from sensor_sim.commands.offline_arguments import add_offline_arguments, count, offline_config, seconds
from sensor_sim.errors import listed
from sensor_sim.wire.messages import Topic

logger = logging.getLogger(__name__)

PROGRESS = "{l_bar}{bar}| {n:.1f} of {total:.1f} s [{elapsed}<{remaining}]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_offline_arguments(parser)
    parser.add_argument("output", type=Path, help="the bag: a folder that does not exist yet")
    parser.add_argument("--duration", type=seconds, metavar="S", help="by default, that of the poses or the animation")
    parser.add_argument("--topics", nargs="+", default=[], metavar="PATTERN", help="only these, such as '*/points' /tf")
    parser.add_argument("--clock-hz", type=count, default=10**9 // TICK_NS, metavar="HZ", help="the rate of /clock")
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument("--workers", type=count, metavar="N", help="split the time over N local Dask processes")
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="split it over a running Dask cluster")


def run(arguments: argparse.Namespace) -> int:
    refuse_existing(arguments.output)  # before the stage takes its time to load
    tick_ns = max(10**9 // arguments.clock_hz, 1)
    offline = OfflineRun(offline_config(arguments), arguments.topics, tick_ns)
    start_ns, end_ns = offline.span(arguments.start, arguments.duration)
    with ExitStack() as stack:
        batches = offline.batches(start_ns, end_ns, start_ns)
        if arguments.workers or arguments.scheduler:
            offline.first_scans(start_ns)  # for the log, which the workers' own lines do not reach
            client = stack.enter_context(connect(arguments.workers, arguments.scheduler))
            batches = shared_batches(client, offline, start_ns, end_ns)
        reached_ns, seen = _write(batches, arguments.output, arguments.namespace, start_ns, end_ns)
    chosen = [each.topic for each in offline.wire.outputs if each.topic in offline.topics]
    if silent := [topic.name for topic in chosen if topic not in seen]:
        logger.warning("no whole scan fell in this time for %s", listed(silent))
    logger.info("%s holds %.2f s", arguments.output, (reached_ns - start_ns) / 1e9)
    return 0 if reached_ns == end_ns else INTERRUPTED


def _write(batches: Iterable[Batch], path: Path, namespace: str, start_ns: int, end_ns: int) -> tuple[int, set[Topic]]:
    """Returns the time that it reached, and the topics that have messages."""
    seen: set[Topic] = set()
    reached_ns, interval_s = start_ns, 0.1 if sys.stderr.isatty() else 10
    bar = tqdm(total=end_ns - start_ns, unit_scale=1e-9, bar_format=PROGRESS, mininterval=interval_s)
    with bar, logging_redirect_tqdm(), _stop_requests() as stop, BagWriter(path, namespace) as bag:
        for batch in batches:
            for message in batch.messages:
                bag.write(message)
                seen.add(message.topic)
            bar.update(batch.end_ns - reached_ns)
            reached_ns = batch.end_ns
            if stop.is_set():
                break
    return reached_ns, seen


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first signal lets a step finish, so that no scan lacks its tf or its info. A second Ctrl-C does not."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as nohup leaves it
    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM, *hangup)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
