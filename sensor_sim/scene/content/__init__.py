"""What prims hold, as tables of placed shapes: meshes, implicit shapes, instancers and skins."""
