"""USD in, arrays out: geometry, instances, materials and motion.

`tree` mirrors the stage's prims as nodes, and `reader` reads each once (`prim_info`, `geometry`). `groups` turns the
tree into rows of placed shapes, of which those that stand still are in a `static` table. `links` evaluates the
transforms that move the others, and `motion` samples those over a window, with plain keyframes played on the device by
`playback`. `edits` marks the nodes that a live edit outdates, and `velocities` finds the speeds that edits imply.
"""

from sensor_sim.scene.scene import Scene
from sensor_sim.scene.stage import open_stage

__all__ = ["Scene", "open_stage"]
