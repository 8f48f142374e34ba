"""Report what a stage will simulate, where each sensor looks, and every problem. Exits with 1 if any is an error."""

import argparse
import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pxr import UsdGeom

from sensor_sim.commands.offline_arguments import add_offline_arguments, offline_config
from sensor_sim.demo import STREET
from sensor_sim.engine.products import Product, find_products
from sensor_sim.errors import SensorSimError, listed
from sensor_sim.files import expand_user
from sensor_sim.importers import MissingAssetsError
from sensor_sim.rig import Rig
from sensor_sim.rig.node_settings import qos_overrides
from sensor_sim.rigid import Floats
from sensor_sim.runner import RunConfig, Runner
from sensor_sim.scene import Scene
from sensor_sim.scene.arrays import Mesh
from sensor_sim.scene.content.rows import bounds, boxes_of
from sensor_sim.scene.materials import has_colour
from sensor_sim.scene.weather import CLEAR
from sensor_sim.sensors.attributes import Authored
from sensor_sim.sensors.reference import Mount

NO_SENSOR = "the stage has no sensor: add a sensor prim, such as an OmniLidar, or mount one with --params-file"


class _Warnings(logging.Handler):
    """Keeps the warnings that a run logs, in place of printing them. Errors are asked of the runner."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def __enter__(self) -> list[str]:
        logging.getLogger("sensor_sim").addHandler(self)
        logging.getLogger("sensor_sim").propagate = False
        return self.messages

    def __exit__(self, *_: object) -> None:
        logging.getLogger("sensor_sim").removeHandler(self)
        logging.getLogger("sensor_sim").propagate = True

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and "`sensor-sim check`" not in record.getMessage():
            self.messages += record.getMessage().splitlines()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_offline_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    errors: list[str] = []
    with _Warnings() as warnings:
        config = offline_config(arguments)
        scene, rig, start_ns = _try_to_run(config, arguments.start, errors)
        if not scene.sensor_paths:  # as most sensors will need them
            scene.read_textures()
    errors += [str(problem) for problem in scene.problems if problem.error]
    warnings += [str(problem) for problem in scene.problems if not problem.error]

    print(f"Stage {STREET if arguments.stage == 'demo' else arguments.stage}")
    for title, text in _summary(scene, warnings):
        print(f"  {title:<11}{text}")
    print("Sensors" if scene.sensor_paths else "Sensors: none")
    if not scene.sensor_paths:  # a world may be checked before it has a rig
        typed = [word for word in arguments.param if not word.startswith(("asset_roots", "skip_missing_assets"))]
        has_rig = arguments.params_file or arguments.poses or typed
        (errors if has_rig and not errors else warnings).append(NO_SENSOR)
    for sensor in scene.sensor_paths:
        for ignored in Authored.of(scene.stage.GetPrimAtPath(sensor)).ignored_paths:
            if not scene.stage.GetPrimAtPath(ignored):
                warnings.append(f"{sensor}: sensorSim:ignore names {ignored}, which does not exist")
    for product in find_products(scene).values():
        errors += product.errors
        warnings += product.warnings
        try:
            print(*_sensors(scene, product, rig, start_ns), sep="", end="")
        except SensorSimError as error:
            errors.append(str(error))

    if idle := [path for path in scene.camera_paths if path not in scene.sensor_paths]:
        print(f"Idle cameras, which no RenderProduct but a viewport's names: {listed(idle)}")

    errors, warnings = list(dict.fromkeys(errors)), list(dict.fromkeys(warnings))
    for level, messages in (("warning", warnings), ("error", errors)):
        for message in messages:
            print(f"{level}: {message}")
    print(f"{_counted(len(errors), 'error')}, {_counted(len(warnings), 'warning')}")
    return 1 if errors else 0


def _try_to_run(config: RunConfig, start_s: float, errors: list[str]) -> tuple[Scene, Rig, int]:
    """Starts as the node and `record` do, and traces a scan of each sensor. Returns the scene, the rig and the time."""
    try:
        qos_overrides(config.parameters)
        for name in ("record", "rviz_view"):
            if (path := getattr(config.settings, name)) and (reason := _why_not_creatable(expand_user(path))):
                errors.append(f"parameter {name}: {reason}")
        runner = Runner(config)
        errors += runner.errors
        runner.check_node_topics()
        start_ns, recorded = runner.start_after(start_s), runner.needs.span_ns()
        if config.poses:  # without them, the node's poses are still to come
            runner.check_poses((start_ns, max(start_ns, recorded[1] if recorded else 0)))
        runner.first_scans(start_ns)
    except SensorSimError as refusal:  # the stage is still reported, with all its problems and not only the first
        rig = Rig(config.parameters)
        stage = rig.open(config.parameters["stage"], strict=False)
        # A sensor's parent may be among what is missing, or on a robot that only a bag describes.
        if not (isinstance(refusal, MissingAssetsError) or rig.options.robot_topic):
            rig.mount(stage)
        scene = Scene(stage, strict=False)
        if not any(problem.error for problem in scene.problems):
            errors += str(refusal).splitlines()
        return scene, rig, 0
    return runner.sim.scene, runner.rig, start_ns


def _why_not_creatable(path: Path) -> str:
    if os.path.lexists(path):
        return f"{path} already exists, and the node does not overwrite it"
    above = next(each for each in path.absolute().parents if os.path.lexists(each))
    is_open = above.is_dir() and os.access(above, os.W_OK | os.X_OK)
    return "" if is_open else f"cannot create {path}, as {above} is not a folder that can be written"


def _summary(scene: Scene, warnings: list[str]) -> Iterator[tuple[str, str]]:
    stage, rows = scene.stage, scene.snapshot(0)
    yield "Units", f"{UsdGeom.GetStageMetersPerUnit(stage):g} m, {UsdGeom.GetStageUpAxis(stage)} up"
    if scene.duration_ns:
        yield "Time", f"{scene.duration_ns / 1e9:g} s at {stage.GetTimeCodesPerSecond():g} time codes a second"

    stored = np.array([len(shape.triangles) if isinstance(shape, Mesh) else 0 for shape in rows.shapes], np.int64)
    placed = stored[rows.shape]
    yield "Triangles", f"{placed.sum():,} ({stored[np.unique(rows.shape)].sum():,} stored)"
    moving = len(placed) - len(scene.static.shape)
    yield "Instances", f"{len(placed):,} ({moving:,} moving, {np.count_nonzero(placed == 0):,} exact curved shapes)"
    if len(placed):
        centres, halves = bounds(rows.transform, boxes_of(rows))
        low, high = (centres - halves).min(axis=0), (centres + halves).max(axis=0)
        yield "Extent", f"{' x '.join(map(_number, high - low))} m, from {_point(low)} to {_point(high)}"
        plain = (scene.surfaces["material_id"] == 0) & (scene.surfaces["measured"] == 0)
        coloured = has_colour(scene.surfaces)
        if unlabelled := int(np.count_nonzero((plain & ~coloured)[rows.surface])):
            yield "Materials", f"{_counted(unlabelled, 'instance')} with no non-visual label: 15% Lambertian"
        if unlabelled := int(np.count_nonzero((plain & coloured)[rows.surface])):
            yield "Colours", f"{_counted(unlabelled, 'instance')} with no non-visual label, as bright as their colours"
        if scene.atlas and scene.atlas.places:
            size_mib = scene.atlas.texels.nbytes / 2**20
            yield "Textures", f"{_counted(len(scene.atlas.places), 'image')}, {size_mib:.1f} MiB"
    else:
        warnings.append("the stage has nothing that rays can hit at its start")
    given = [f"{name} {value:g}" for name, value in vars(scene.weather.steady).items() if value != getattr(CLEAR, name)]
    if given := [*given, *(f"{name} animated" for name in scene.weather.animated)]:
        yield "Weather", ", ".join(given)
    if scene.classes[1:]:
        yield "Classes", ", ".join(scene.classes[1:])


def _sensors(scene: Scene, product: Product, rig: Rig, time_ns: int) -> Iterator[str]:
    if product.profile is None or product.model is None:
        return
    poses = Mount(scene, product.sensor_paths, product.profile.axes).poses([time_ns])[:, 0]
    schedule = product.profile.schedule
    for path, pose in zip(product.sensor_paths, poses, strict=True):
        carriers = [follow.tf_frame for prim, follow in rig.followed.items() if f"{path}/".startswith(f"{prim}/")]
        motion = f", follows {carriers[-1]}" if carriers else ", moving" if scene.moves(path) else ""
        output = "" if product.key == path else f", in {product.key}"
        yield f"  {path}: {product.model.name} at {1e9 / schedule.period_ns:g} Hz{output}{motion}\n"
        yield f"    at {_point(pose[:, 3])} m, {_heading(pose)}\n"
    if product.model.describe:
        yield f"    {product.model.describe(product.profile)}\n"


def _heading(pose: Floats) -> str:
    """Where a pose looks, in words. Its X is forward and its Z up."""
    forward = pose[:, 0]
    if abs(forward[2]) > 0.9999:
        return f"looking straight {'up' if forward[2] > 0 else 'down'}"
    radians = math.atan2(forward[1], forward[0]), math.asin(forward[2]), math.atan2(pose[2, 1], pose[2, 2])
    heading, elevation, roll = (_number(round(math.degrees(angle), 1)) for angle in radians)
    return f"looking along {_point(forward)}: heading {heading}, elevation {elevation}, roll {roll} degrees"


def _number(value: float) -> str:
    return f"{round(float(value), 3) + 0:.10g}"


def _point(values: Floats) -> str:
    return f"({', '.join(map(_number, values))})"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
