"""The attributes that scale the light of a core lidar, against the closed forms of the manual."""

import numpy as np
import pytest
from stages import add_sensor, add_wall, author, new_stage, scan

MATT = 0.15  # the reflectivity of a surface with no material
CORE = "omni:sensor:Core:"


def intensity_by_range(stage, device, **attributes):
    """The returns of one ideal ray along +X, by their range in whole metres."""
    lidar = add_sensor(stage, "/Lidar", "OmniLidar", "OmniSensorGenericLidarCoreAPI")
    lidar.AddAppliedSchema("OmniSensorGenericLidarCoreEmitterStateAPI:s001")
    author(lidar, f"{CORE}emitterState:s001:", azimuthDeg=[0.0], elevationDeg=[0.0], fireTimeNs=[0], channelId=[1])
    author(lidar, CORE, scanType="SOLID_STATE", numberOfEmitters=1, numberOfChannels=1)
    author(lidar, CORE, azimuthErrorStd=0, rangeAccuracyM=0, **attributes)
    cloud = scan(stage, device)
    return dict(zip(np.rint(cloud["Coordinates"][:, 2]).tolist(), cloud["Intensity"].tolist(), strict=True))


@pytest.mark.parametrize("fraction", [0.0, 0.8, 1.0])
def test_a_ghost_in_a_mirror_is_weighed_by_the_reflection_fraction_both_ways(device, fraction):
    stage = new_stage()
    add_wall(stage, "/Mirror", (4, 0, 0), (1, 1), (0, 0, 45), "mirror")
    for side in (-1, 1):
        add_wall(stage, f"/Wall{side + 1}", (4, 6 * side, 0), (2, 2), (0, 0, 90))
    mirrored = 0.92 + 0.08 * (1 - np.sqrt(0.5)) ** 5
    found = intensity_by_range(stage, device, reflectionPowerFraction=fraction)
    assert found.get(10, 0) == pytest.approx(MATT * (mirrored * fraction) ** 2, rel=1e-3)


@pytest.mark.parametrize("fraction", [0.0, 0.8, 1.0])
def test_a_wall_behind_glass_is_weighed_by_the_transmission_fraction_both_ways(device, fraction):
    stage = new_stage()
    add_wall(stage, "/Pane", (4, 0, 0), material="clear_glass")
    add_wall(stage, "/Wall", (10, 0, 0))
    found = intensity_by_range(stage, device, transmissionPowerFraction=fraction)
    assert found.get(10, 0) == pytest.approx(MATT * (0.88 * fraction) ** 2, rel=1e-3)


@pytest.mark.parametrize(("processing", "factor"), [("RAW", 0.25), ("NORMALIZATION", 1)])
def test_the_aspect_ratio_scales_the_signal_but_not_the_reflectivity(device, processing, factor):
    found = []
    for ratio in (1.0, 0.25):
        add_wall(stage := new_stage(), "/Wall", (10, 0, 0))
        found.append(intensity_by_range(stage, device, aspectRatio=ratio, intensityProcessing=processing)[10])
    assert found[0] > 0
    assert found[1] == pytest.approx(found[0] * factor, rel=1e-3)
