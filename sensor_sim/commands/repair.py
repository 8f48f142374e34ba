"""Make a bag readable again after its recording was killed, in place. A bag that is whole is left as it is."""

import argparse
from pathlib import Path

from sensor_sim.bag.repair import repair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", metavar="BAG", type=Path, help="the folder that `record` or the node wrote")


def run(arguments: argparse.Namespace) -> int:
    if index := repair(arguments.bag):
        print(f"{arguments.bag} is repaired: {index.counts.total():,} messages in {index.duration_ns / 1e9:.2f} s")
    else:
        print(f"{arguments.bag} is whole, and needs no repair")
    return 0
