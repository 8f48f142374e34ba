"""Opening a stage, its units and axes, and reading its attributes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pxr import Gf, Usd, UsdGeom, UsdUtils

from sensor_sim.errors import SensorSimError
from sensor_sim.files import expand_user
from sensor_sim.scene.usd.layers import Relocate, UnreadableError, one_line, open_private_stage, usd_path

FAR = 1e15  # a length beyond this is as useless as an infinite one, and its square would overflow


class Problem(NamedTuple):
    """Something about a prim that the user should know. An error stops the stage from loading."""

    path: str
    message: str
    error: bool = False
    other_paths: tuple[str, ...] = ()  # of the prims that have the same problem

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class UnusableError(Exception):
    """A prim's data cannot be simulated, so the prim is skipped. The message says why."""


def open_stage(source: Usd.Stage | str | os.PathLike[str], relocate: Relocate | None = None) -> Usd.Stage:
    """A private stage of a USD file as it is now, with every payload loaded. A stage is returned as it is."""
    if isinstance(source, Usd.Stage):
        return source
    path = expand_user(source)
    if not path.is_file():
        raise SensorSimError(f"stage {path} {'is not a file' if path.exists() else 'does not exist'}")
    if not path.stat().st_size:
        raise SensorSimError(f"stage {path} is an empty file")
    if not Usd.Stage.IsSupportedFile(usd_path(path)):
        raise SensorSimError(f"stage {path} is not USD: convert it to .usd, .usda, .usdc or .usdz")
    try:
        with quietly():  # `composition_problems` says the same, better
            return open_private_stage(usd_path(path), relocate)
    except UnreadableError as error:
        raise SensorSimError(f"stage {path} cannot be read as USD: {one_line(str(error))}") from None
    except UnicodeDecodeError:  # USD's message quotes the file's bytes
        raise SensorSimError(f"stage {path} cannot be read as USD: it is damaged, or not UTF-8 text") from None


def editable(prim: Usd.Prim) -> Usd.Prim:
    """The same prim, after the USD instances that hold it have been made ordinary prims."""
    stage, path = prim.GetStage(), prim.GetPath()
    for prefix in path.GetPrefixes():
        if (ancestor := stage.GetPrimAtPath(prefix)).IsInstance():
            ancestor.SetInstanceable(False)
    return stage.GetPrimAtPath(path)


@contextmanager
def quietly() -> Iterator[None]:
    """Keeps USD's own warnings off the terminal."""
    listener = UsdUtils.CoalescingDiagnosticDelegate()
    try:
        yield
    finally:
        del listener


def unit_problems(stage: Usd.Stage) -> list[Problem]:
    """Units and axes that the stage leaves to USD's defaults, which are seldom what a roboticist means."""
    defaults = {"metersPerUnit": "its lengths as centimetres", "upAxis": f"{UsdGeom.GetFallbackUpAxis()} as up"}
    problems = [
        Problem("/", f"the stage does not set {name}, so USD takes {meaning}")
        for name, meaning in defaults.items()
        if not stage.HasAuthoredMetadata(name)
    ]
    if (axis := UsdGeom.GetStageUpAxis(stage)) not in ("Y", "Z"):
        problems.append(Problem("/", f"upAxis is {axis!r}, not 'Y' or 'Z', so {_up_axis(stage)} is taken as up"))
    return problems


def _up_axis(stage: Usd.Stage) -> str:
    return "Y" if UsdGeom.GetStageUpAxis(stage) in ("Y", "y") else "Z"


def stage_axes(stage: Usd.Stage) -> NDArray[np.float64]:
    """The rotation from the stage's axes to the world's, where Z is up."""
    if _up_axis(stage) == "Y":
        return np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
    return np.eye(3)


def stage_metres(stage: Usd.Stage) -> float:
    """The length of the stage's unit."""
    metres: float = UsdGeom.GetStageMetersPerUnit(stage)
    if not 0 < metres < np.inf:
        raise SensorSimError(f"the stage's metersPerUnit is {metres}; it must be positive")
    return metres


def prim_metres(prim: Usd.Prim, code: float) -> float:
    """The length in the world of one of a prim's own units, along the axis on which that is longest."""
    matrix = UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(code)
    scale = max(matrix.GetRow3(axis).GetLength() for axis in range(3))
    return float(scale * UsdGeom.GetStageMetersPerUnit(prim.GetStage()))


def stage_to_world(stage: Usd.Stage) -> Gf.Matrix4d:
    return Gf.Matrix4d(Gf.Matrix3d(*(stage_metres(stage) * stage_axes(stage).T).ravel()), Gf.Vec3d(0))


def read_array(attribute: Usd.Attribute, code: float, dtype: Any, width: int = 0) -> NDArray[Any]:
    """An array attribute as [n] or [n, width], with no copy if it has that type. It is empty if it has no value."""
    value = attribute.Get(code) if attribute else None
    tail = (width,) if width else ()
    if value is None:
        return np.empty((0, *tail), dtype)
    array = np.asarray(value)
    kinds = "iuf" if np.dtype(dtype).kind == "f" else "iu"
    if array.dtype.kind not in kinds or array.ndim == 0 or array.shape[1:] != tail:
        raise UnusableError(f"{attribute.GetName()} has the wrong type")
    return array.astype(dtype, copy=False)


def sample_codes(*attributes: Usd.Attribute) -> NDArray[np.float64]:
    """The time codes at which any of these attributes has a sample, in order."""
    return np.array(Usd.Attribute.GetUnionedTimeSamples([attribute for attribute in attributes if attribute]))


def just_after(code: float) -> float:
    """When to ask for a sample that is held. At its own code, rounding in a layer's offset may give the one before."""
    return code + 1e-9 + abs(code) * 1e-14
