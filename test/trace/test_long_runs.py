"""What a world keeps of the shapes that edits have taken away."""

import gc
import weakref

from stages import new_stage

from benchmarks import city
from sensor_sim.scene import Scene
from sensor_sim.trace import World
from sensor_sim.trace.world import SPARE_PRIMITIVES


def test_meshes_that_are_replaced_again_and_again_do_not_pile_up(backend):
    stage, triangles = new_stage(), len(city.body(0, 0)[1])
    scene, seen = Scene(stage, backend), weakref.WeakSet()
    world, most = World(scene, backend), SPARE_PRIMITIVES + 3 * triangles
    for number in range(60):
        stage.RemovePrim("/Crate")
        city.define_mesh(stage, "/Crate", city.body(number, 0))
        scene.sync()
        world.view(backend.stream(), number, number + 1)
        seen.update(world._shapes._rows)
        assert world._shapes.primitives.used <= most
    gc.collect()
    assert 0 < len(seen) <= 2 * most // triangles
