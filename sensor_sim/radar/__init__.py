"""The radar (docs/radar.md).

`attributes` and `profile` read a prim, and `settings` turns them into the numbers that kernels take. In a scan,
`propagation` follows rays and adds their echoes to a sparse cube, `processing` finds the cube's peaks, and `output`
ranks them and writes the tensors.

`arguments` and `scene_arguments` declare the kernels' structs, `pipeline` lists their launches, and a `scanner` queues
them after the one of `placement`. `model` runs the scan cycle of a radar on the stage, and `batch` that of
`add_sensors`. All share their tables and memory in a `workspace`.
"""
