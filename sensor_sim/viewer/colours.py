"""The colours of points."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensor_sim.runner import RunConfig
from sensor_sim.viewer.clouds import Cloud
from sensor_sim.wire.box_topics import class_colours

COLOURS = ("height", "intensity", "class", "velocity")
BACKGROUND = (13, 17, 26)
LOW_TO_HIGH = ((70, 110, 235), (40, 205, 215), (130, 230, 120), (250, 215, 80), (250, 130, 90))
DIM_TO_BRIGHT = ((60, 50, 140), (150, 60, 170), (235, 95, 100), (252, 180, 60), (255, 255, 215))
CLOSING_TO_RECEDING = ((255, 60, 200), (255, 255, 255), (255, 90, 30))
LEVELS = 256

Colours = NDArray[np.uint8]  # [n, 3]


class Ramp(NamedTuple):
    """Colours that are evenly spaced from one value to another."""

    name: str
    unit: str
    stops: tuple[tuple[int, int, int], ...]
    low: float
    high: float

    def __call__(self, values: NDArray[Any]) -> Colours:
        at = np.linspace(0, len(self.stops) - 1, LEVELS)
        table = np.column_stack([np.interp(at, range(len(self.stops)), part) for part in np.array(self.stops).T])
        levels = np.nan_to_num((values - self.low) * ((LEVELS - 1) / (self.high - self.low))).clip(0, LEVELS - 1)
        return table.astype(np.uint8).take(levels.astype(np.intp), axis=0)


def with_truth_for(config: RunConfig, colour: str) -> RunConfig:
    """A run that traces what its points are to be coloured by."""
    needs_truth = colour in ("class", "velocity")
    return replace(config, parameters={**config.parameters, "ground_truth": True}) if needs_truth else config


def quantity_of(cloud: Cloud, colour: str) -> str:
    """What colours a cloud when `colour` is asked for. A radar shows its velocity, unless classes are wanted."""
    wanted = "velocity" if cloud.is_radar and colour != "class" else colour
    return next((name for name in (wanted, "velocity" * cloud.is_radar) if name in cloud.values), "height")


def values_of(cloud: Cloud, quantity: str) -> NDArray[Any]:
    return cloud.points[:, 2] if quantity == "height" else cloud.values[quantity]


def ramp_of(quantity: str, clouds: Sequence[Cloud]) -> Ramp:
    """A ramp over all but the outlying values of some clouds."""
    values = np.concatenate([values_of(cloud, quantity) for cloud in clouds], dtype=np.float64)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    if quantity == "velocity":  # a radar's false alarm may have any speed
        usual_mps = max(np.percentile(abs(values), 90 if clouds[0].is_radar else 99.9), 1)
        return Ramp("radial velocity", "m/s", CLOSING_TO_RECEDING, -usual_mps, usual_mps)
    if quantity == "intensity":
        return Ramp("reflectivity", "%", DIM_TO_BRIGHT, 0, np.percentile(values, 98) or 1)
    low, high = np.percentile(values, [2, 99.5])
    return Ramp("height", "m", LOW_TO_HIGH, low, max(high, low + 0.1))


def colours_of(cloud: Cloud, quantity: str, ramp: Ramp | None) -> Colours:
    """A class needs no ramp."""
    values = values_of(cloud, quantity)
    return ramp(values) if ramp else class_colours(values)
