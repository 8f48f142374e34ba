"""What the launch files share. It runs in launch's process, which may have none of our dependencies."""

import os
import signal
from contextlib import suppress
from typing import Protocol


class Process(Protocol):
    """The part of launch's `ExecuteProcess` that is used here."""

    process_details: dict[str, int] | None
    return_code: int | None


_nodes: list[Process] = []


def stop_on_sigterm(node: Process) -> None:
    """Have a SIGTERM to launch, as from `docker stop`, end this node first, so that it closes its recording.

    Launch installs no handler for that signal. So it dies and leaves its nodes behind or, as a container's first
    process, ignores it until all are killed. Once there is a handler, launch hears the signal too, and exits.
    """
    _nodes.append(node)
    signal.signal(signal.SIGTERM, _stop_nodes)


def _stop_nodes(*_: object) -> None:
    running = [node.process_details["pid"] for node in _nodes if node.process_details and node.return_code is None]
    for pid in running:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    for pid in running:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)  # launch reaps it
