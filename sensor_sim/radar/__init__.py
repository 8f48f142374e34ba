"""The radar (docs/radar.md).

`attributes` and `profile` read a prim, and `settings` turns them into the numbers that kernels take. In a scan,
`propagation` follows rays and adds their echoes to a sparse cube, `processing` finds the cube's peaks, and `output`
ranks them and writes the tensors. `arguments` declares the kernels' structs and `pipeline` lists their launches.
`model` runs the scan cycle, with the tables and memory that radars share in a `workspace`.
"""
