"""Show a world and its scans live, or a bag, in a browser. It needs no ROS, and serves until Ctrl-C."""

import argparse
import logging
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sensor_sim import demo
from sensor_sim.commands.offline_arguments import add_offline_arguments, offline_config, seconds
from sensor_sim.errors import SensorSimError
from sensor_sim.files import expand_user
from sensor_sim.importers import is_model_folder
from sensor_sim.rig import Rig
from sensor_sim.rig.node_settings import Address, address
from sensor_sim.rig.tracks import NEVER_NS
from sensor_sim.runner import Runner
from sensor_sim.runner.replay import is_bag
from sensor_sim.scene import Scene
from sensor_sim.sensors.schedule import NS_PER_S
from sensor_sim.viewer import why_no_rerun
from sensor_sim.viewer.colours import COLOURS, with_truth_for

if TYPE_CHECKING:
    from sensor_sim.viewer.live import LiveView

logger = logging.getLogger(__name__)

INVITATION = "Open {} in a browser. Ctrl-C ends it."
TICK_NS = 20_000_000
CATCH_UP_S = 0.2  # a scan may take longer than a tick


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_offline_arguments(parser)
    parser.add_argument("--duration", type=seconds, metavar="S", help="by default, all of a bag or of the poses")
    parser.add_argument("--colour", "--color", choices=COLOURS, default=COLOURS[0], help="of lidar points")
    parser.add_argument(
        "--address", metavar="[HOST:]PORT", help="127.0.0.1:9090, or a free port; it takes the next too"
    )
    parser.add_argument("--world", help="with a bag: the world to draw around it, or `demo`")


def run(arguments: argparse.Namespace) -> int:
    if problem := why_no_rerun():
        raise SensorSimError(problem)
    try:
        where = address(arguments.address or offline_config(arguments).settings.view_address)
    except ValueError as error:
        raise SensorSimError(f"--address is {arguments.address!r}, but {error}") from None
    path = expand_user(arguments.stage)
    if arguments.stage != demo.NAME and is_bag(path) and not is_model_folder(path):
        _show_bag(arguments, path, where)
    elif arguments.world:
        raise SensorSimError(f"--world goes with a bag, and {arguments.stage} is none")
    else:
        _show_world(arguments, where)
    return 0


def _show_bag(arguments: argparse.Namespace, path: Path, where: Address) -> None:
    from sensor_sim.viewer.display import Display
    from sensor_sim.viewer.playback import BAG_BYTES, Playback
    from sensor_sim.viewer.server import Server

    if arguments.poses:
        raise SensorSimError(f"--poses goes with a world, and {path} is a bag")
    playback, scene = Playback(path, arguments.start, arguments.duration), None
    if arguments.world:
        config = offline_config(argparse.Namespace(**vars(arguments) | {"stage": arguments.world}))
        rig = Rig(config.parameters)
        scene = Scene(rig.open(config.settings.stage))
        rig.set_timeline(scene)
    with closing(Server(where, 2 * BAG_BYTES)) as server, suppress(KeyboardInterrupt):
        print(INVITATION.format(server.url), flush=True)
        playback.show(Display(server.recording, arguments.colour), scene)
        _wait_for_ctrl_c()


def _show_world(arguments: argparse.Namespace, where: Address) -> None:
    from sensor_sim.viewer.live import LiveView

    runner = Runner(with_truth_for(offline_config(arguments), arguments.colour))
    start_ns, end_ns = _span(runner, arguments.start, arguments.duration)
    with closing(LiveView(runner, where, arguments.colour)) as view, suppress(KeyboardInterrupt):
        print(INVITATION.format(view.url), flush=True)
        _play(runner, view, start_ns, end_ns)
        logger.info("the run has ended after %.1f s", (end_ns - start_ns) / NS_PER_S)
        _wait_for_ctrl_c()


def _wait_for_ctrl_c() -> None:
    while True:  # `signal.pause` would sleep through a signal that one of Rerun's threads was given
        time.sleep(0.1)


def _span(runner: Runner, start_s: float, duration_s: float | None) -> tuple[int, int]:
    if not runner.config.poses:
        runner.rig.stand_robot()
    if not runner.sim.scene.sensor_paths:
        logger.warning("%s has no sensor; add one with a rig (--params-file)", runner.settings.stage)
    recorded, start_ns = runner.needs.span_ns(), runner.start_after(start_s)
    end_ns = recorded[1] if recorded else NEVER_NS
    end_ns = end_ns if duration_s is None else start_ns + round(duration_s * NS_PER_S)
    runner.check_poses((start_ns, start_ns if end_ns == NEVER_NS else max(start_ns, end_ns)))
    return start_ns, end_ns


def _play(runner: Runner, view: "LiveView", start_ns: int, end_ns: int) -> None:
    """Steps and shows the run at `real_time_factor`, or as near to it as the machine comes."""
    sim, factor, due_s = runner.sim, runner.settings.real_time_factor, time.monotonic()
    sim.seek_ns(start_ns)
    while sim.time_ns < end_ns:
        result = runner.step_to_ns(min(sim.time_ns + TICK_NS, end_ns))
        list(view.messages(result))
        runner.log_obstructions(result)
        due_s = max(due_s + (factor and TICK_NS / NS_PER_S / factor), time.monotonic() - CATCH_UP_S)
        time.sleep(max(due_s - time.monotonic(), 0))
    view.wait()
