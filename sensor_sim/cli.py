"""The `sensor-sim` command."""

import argparse
import codecs
import io
import logging
import os
import select
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from sensor_sim.errors import SensorSimError

# Each is a module of `sensor_sim.commands`. Only the chosen one is imported, which keeps `--help` instant.
COMMANDS = {
    "demo": "run the node on the bundled street",
    "run": "run the ROS 2 node on a stage",
    "check": "report what a stage will simulate, and its problems",
    "record": "write a rosbag2, with no ROS running",
    "export": "write clouds and labels as files, such as a KITTI or nuScenes training set",
    "repair": "make a recording that was killed readable again",
    "preview": "draw the scans into a picture",
    "view": "show a world's scans, or a bag, in a browser",
    "presets": "list the sensor presets",
    "calibration": "write the files that drivers need to decode the lidars' packets",
    "convert": "turn a world or a vendor's calibration file into USD",
}
INTERRUPTED, READER_GONE = 130, 141  # the shell's statuses for SIGINT and SIGPIPE


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="sensor-sim", description="Simulate a robot's sensors in a world.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if words and words[0] == name:
            module = import_module(f"sensor_sim.commands.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser.parse_args(words or ["--help"])


def _spell(error: UnicodeEncodeError) -> tuple[str | bytes, int]:
    """What to print for text that the locale lacks: a file name's own bytes, or else escapes."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


def _has_lost_its_reader(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, 0)  # errors are reported unasked
    return bool(poll.poll(0))


def main(argv: Sequence[str] | None = None) -> int:
    codecs.register_error("sensor_sim", _spell)  # type: ignore[arg-type]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="sensor_sim")
    if os.getpid() == 1:  # a container's first process ignores a signal that it has no handler for
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("sensor_sim").setLevel(logging.INFO)
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        status = arguments.run(arguments)
        print(end="", flush=True)  # at exit, a failure could not be caught
        return status
    except (SensorSimError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _has_lost_its_reader(1):  # as with `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes again at exit
            return READER_GONE
        print(f"sensor-sim: {error}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "start new thread" not in str(error):
            raise
        print(f"sensor-sim: out of memory. {error}".rstrip(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
