"""The kernels that run only in weather. A sensor would be silent while they compile, when the weather comes."""

from contextlib import AbstractContextManager, nullcontext

from sensor_sim.compute.builds import compiling_idly
from sensor_sim.compute.workers import Build
from sensor_sim.engine import Engine
from sensor_sim.lidar.profile import LidarProfile
from sensor_sim.lidar.tracing.full_kernel import trace_in_full
from sensor_sim.radar.profile import RadarProfile
from sensor_sim.radar.propagation.rain import rain

_KERNELS = {"lidar": trace_in_full, "radar": rain}


def preparing_weather(sim: Engine) -> AbstractContextManager[None]:
    """Load the kernels now if they are cached or needed. Else a process compiles them, for as long as this lasts."""
    profiles = [product.profile for product in sim.products.values() if product.runs]
    awaits_sensors = not profiles  # Gazebo's, which take the lidar's kernel in any weather
    has_plain_lidar = any(isinstance(each, LidarProfile) and not each.photons for each in profiles)
    names = ["lidar"] * (awaits_sensors or has_plain_lidar)
    names += ["radar"] * any(isinstance(each, RadarProfile) for each in profiles)
    is_needed = awaits_sensors or sim.scene.weather.is_expected
    later = [name for name in names if not (is_needed or sim.backend.has_compiled(_KERNELS[name]))]
    for name in names:
        if name not in later:
            sim.backend.stream().run(_KERNELS[name].struct(), [(_KERNELS[name], 0)]).synchronize()
    return compiling_idly([Build(_KERNELS[name], sim.backend.target) for name in later]) if later else nullcontext()
