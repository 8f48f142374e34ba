"""Core lidars for tests."""

import numpy as np
from stages import LEVEL, add_sensor, author, new_stage

from sensor_sim.lidar.core import model as core
from sensor_sim.sensors.attributes import Authored

CORE = "omni:sensor:Core:"
SCHEMA = "OmniSensorGenericLidarCoreAPI"
TIM781 = {
    "rate": (15, 1),
    "rotationDirection": "CCW",
    "rotPatternFiringResDeg": 0.3333333,
    "validStartAzimuthDeg": 44.9999,
    "validEndAzimuthDeg": 315.0001,
    "startAzimuthOffsetDeg": 90,
}


def add_state(lidar, name, azimuth=0, elevation=0, time_ns=0, **arrays):
    """Scalars hold for every emitter, and channels count from 1."""
    azimuth, elevation, time_ns = np.broadcast_arrays(*map(np.atleast_1d, (azimuth, elevation, time_ns)))
    lidar.AddAppliedSchema(f"OmniSensorGenericLidarCoreEmitterStateAPI:{name}")
    required = {"azimuthDeg": 1.0 * azimuth, "elevationDeg": 1.0 * elevation, "fireTimeNs": time_ns}
    author(lidar, f"{CORE}emitterState:{name}:", **{**required, "channelId": 1 + np.arange(len(azimuth)), **arrays})
    return len(azimuth)


def add_core_lidar(stage, at=(0, 0, 0), rotate=LEVEL, rate=(10, 1), state=None, **attributes):
    """At /Lidar: rotary at 1 degree, Cartesian and free of noise unless `attributes` say not."""
    lidar = add_sensor(stage, "/Lidar", "OmniLidar", SCHEMA, at, rotate)
    count = add_state(lidar, "s001", **(state or {}))
    author(lidar, "omni:sensor:", frameRate=rate)
    usual = {"numberOfEmitters": count, "numberOfChannels": count, "rotPatternFiringResDeg": 1}
    usual |= {"azimuthErrorStd": 0, "rangeAccuracyM": 0, "elementsCoordsType": "CARTESIAN"}
    return author(lidar, CORE, **(usual | attributes))


def core_profile(more_states=(), **options):
    stage = new_stage()
    lidar = add_core_lidar(stage, **options)
    for number, state in enumerate(more_states, 2):
        add_state(lidar, f"s{number:03}", **state)
    return core.read(Authored.of(lidar))
