"""The addresses by which worlds name their assets, and what to tell a user about those that lead nowhere."""

import re
from collections.abc import Iterable, Mapping, Sequence

from sensor_sim.errors import listed

ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
FUEL = re.compile(r"(fuel\.[^/]+)/(?:[\d.]+/)?([^/]+)/(models|worlds)/([^/]+)(?:/(\d+|tip))?(?:/files)?(/.*)?")
OR_SKIP = "To run without it, set skip_missing_assets to true."
_URI = re.compile(r"(?:([A-Za-z][\w+.-]+)://)?(.*)", re.DOTALL)


def plain(uri: str) -> str:
    """Without the space around it, and with the slashes of Windows turned."""
    return uri.strip().replace("\\", "/")


def split(uri: str) -> tuple[str, str]:
    """The scheme, which is empty for a path or a `file:` URI, and the rest."""
    scheme, rest = _URI.findall(plain(uri))[0]
    if scheme.lower() in ("", "file"):
        return "", re.sub(r"^(file:)?(localhost(?=/))?(/(?=[A-Za-z]:/))?", "", rest)
    return scheme.lower(), rest


def by_remedy(uris: Iterable[str]) -> dict[str, list[str]]:
    """Missing assets, under the sentence that says how to supply them."""
    groups: dict[str, list[str]] = {}
    for uri in uris:
        groups.setdefault(_remedy(uri), []).append(uri)
    return groups


def not_found(uses: Mapping[str, Sequence[str]], remedy: str) -> str:
    """One line on assets that are missing for one cause. `uses` says where each is named."""
    named = (f"{uri} ({listed(places, at_most=1)})" for uri, places in uses.items())
    count = f"{len(uses):,} assets are" if len(uses) > 1 else "an asset is"
    return f"{count} not found: {listed(named)}. {remedy}"


def _remedy(uri: str) -> str:
    scheme, rest = split(uri)
    if scheme == "model":
        return "Add the folder that holds the models to asset_roots or to GZ_SIM_RESOURCE_PATH."
    if scheme == "package":
        return "Source the workspace that has the package, or add the folder that holds it to asset_roots."
    if scheme and FUEL.fullmatch(rest):
        return "Nothing is fetched: run `gz fuel download -u URL`, or open the world in Gazebo once."
    if scheme:
        entry = f"{scheme}://{rest.partition('/')[0]}=FOLDER"
        return f"Nothing is fetched: download the files, and add their folder, or {entry}, to asset_roots."
    if ABSOLUTE.match(rest):
        return "If the path is another machine's, add ITS_FOLDER=YOUR_FOLDER to asset_roots."
    return "Restore the file, or add the folder that its path starts from to asset_roots."
