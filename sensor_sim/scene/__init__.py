"""USD in, arrays out: geometry, instances, materials and motion.

`usd` opens the stage, and `reading` mirrors its prims as a tree of `content` that `transforms` place. `motion` samples
what moves over a window. `Scene` joins these, and gives the tracer the types in `arrays`.
"""

from sensor_sim.scene.scene import Scene
from sensor_sim.scene.usd.stage import open_stage

__all__ = ["Scene", "open_stage"]
