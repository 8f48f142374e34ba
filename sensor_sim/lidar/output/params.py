"""The params that describe how a lidar's outputs are laid out."""

import numpy as np

from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.sensors.model import Modality
from sensor_sim.sensors.params import Params, constant_params, scalars


def layout_params(profile: LidarProfile, tiles: int, capacity: int, is_startup: bool) -> Params:
    params = constant_params(Modality.LIDAR, profile.reference, capacity)
    params |= scalars(np.uint16, motionCompensationState=profile.reference.compensated)
    params |= scalars(np.uint32, compactionType=1 if profile.dense else 2)
    if not profile.has_tile_outputs:
        return params
    return params | scalars(
        np.uint32,
        tileIndex=0,
        tileCount=tiles,
        receiversPerTile=profile.receivers,
        maxReturns=profile.max_returns,
        validPointCount=0 if is_startup else capacity,
        tileStridePoints=profile.receivers * profile.max_returns * profile.dense,
        receiverStridePoints=profile.max_returns * profile.dense,
    )
