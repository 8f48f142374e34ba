"""The IMUs that other simulators' files declare. They run only when a rig names them, as their own may run too."""

from collections.abc import Collection

from pxr import Usd

from sensor_sim.engine.editing import author_attributes
from sensor_sim.registry import GAZEBO_IMU, IMU_TYPE, ISAAC_IMU
from sensor_sim.rig.names import distinct_names
from sensor_sim.scene.usd.stage import editable

_ISAAC_HZ = 60  # of its usual physics, for a sensor that has no period


def declared_imus(root: Usd.Prim) -> dict[str, str]:
    """The names of the declared IMUs at or beneath a prim, by path."""
    prims = Usd.PrimRange(root, Usd.TraverseInstanceProxies())
    return distinct_names(str(prim.GetPath()) for prim in prims if prim.GetTypeName() in (GAZEBO_IMU, ISAAC_IMU))


def start_imus(root: Usd.Prim, names: Collection[str]) -> dict[str, str]:
    """Makes sensors, at the edit target, of the declared IMUs with these names. Returns their names by path."""
    chosen = {path: name for path, name in declared_imus(root).items() if name in names} if names else {}
    for path in chosen:
        prim = editable(root.GetStage().GetPrimAtPath(path))
        is_isaacs = prim.GetTypeName() == ISAAC_IMU
        prim.SetTypeName(IMU_TYPE)
        if is_isaacs:  # it has no noise
            period_s = prim.GetAttribute("sensorPeriod").Get() if prim.HasAttribute("sensorPeriod") else None
            rate_hz = float(f"{1 / period_s:.5g}") if isinstance(period_s, float) and period_s > 0 else _ISAAC_HZ
            values = {"omni:sensor:frameRate": (rate_hz, 1), "sensorSim:noise": False, "sensorSim:orientation": True}
            author_attributes(prim.GetStage(), path, values)
    return chosen
