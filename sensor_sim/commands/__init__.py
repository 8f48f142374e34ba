"""The subcommands of `sensor-sim`: each has a docstring, `add_arguments(parser)` and `run(arguments) -> int`.

The `*_arguments` modules are not commands: they hold the options that several commands share.
"""
