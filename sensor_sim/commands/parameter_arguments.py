"""The arguments that set parameters. It imports nothing slow, so that the node heeds signals from the start."""

import argparse


def add_parameter_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--params-file", action="append", default=[], metavar="FILE", help="a parameter file, such as a rig"
    )
    parser.add_argument("-p", "--param", action="append", default=[], metavar="NAME:=VALUE", help="one parameter")
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")


def assignments(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    return [*(("--params-file", path) for path in arguments.params_file), *(("-p", word) for word in arguments.param)]
