"""The command line of a benchmark whose cases are the public methods of a class."""

import argparse


def parse_cases(parser: argparse.ArgumentParser, owner: type, city_size: bool = True) -> argparse.Namespace:
    """Add the options that all share, and parse. `cases` then names the methods to run."""
    cases = [name for name in vars(owner) if not name.startswith("_")]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}; all by default")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    if city_size:
        parser.add_argument("--size", type=float, default=1, help="of the city, in 2 million triangles")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"no case is named {', '.join(unknown)}")
    options.cases = options.cases or cases
    return options
