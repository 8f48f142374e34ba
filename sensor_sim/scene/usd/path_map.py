"""A mapping from prim paths that finds the paths beneath a prim without looking at the others."""

from collections.abc import Iterator
from typing import Generic, TypeVar

V = TypeVar("V")


def path_and_ancestors(path: str) -> Iterator[str]:
    """A path and those above it, up to "/"."""
    while len(path) > 1:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


class PathMap(Generic[V]):
    """`values` may be read freely, but is changed only through `set` and `remove`."""

    def __init__(self) -> None:
        self.values: dict[str, V] = {}
        self._beneath: dict[str, dict[str, None]] = {}

    def set(self, path: str, value: V) -> V:
        self.values[path] = value
        for ancestor in path_and_ancestors(path):
            self._beneath.setdefault(ancestor, {})[path] = None
        return value

    def remove(self, path: str) -> None:
        del self.values[path]
        for ancestor in path_and_ancestors(path):
            del self._beneath[ancestor][path]
            if not self._beneath[ancestor]:
                del self._beneath[ancestor]

    def under(self, path: str) -> list[str]:
        """The keys at or beneath a path."""
        return list(self._beneath.get(path, ()))
