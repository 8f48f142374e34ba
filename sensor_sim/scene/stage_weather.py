"""The `sensorSim:weather:*` attributes of a stage, on whichever prims they are."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from pxr import Sdf, Usd

from sensor_sim.errors import SensorSimError, listed
from sensor_sim.scene.reading.tree import Tree
from sensor_sim.scene.truth import SceneObject
from sensor_sim.scene.usd.stage import Problem, just_after
from sensor_sim.scene.weather import CLEAR, OVERRIDES, PARTICLES, PREFIX, QUANTITIES, Weather

Curve = Callable[[float], float]  # of a time code

_ATTRIBUTES = {quantity.attribute: name for name, quantity in QUANTITIES.items()}
_NAMES = _ATTRIBUTES | {name: name for name in QUANTITIES}  # a parameter's spelling will do


@dataclass(frozen=True)
class _Samples:
    codes: list[float]
    values: list[float]
    held: bool

    def __call__(self, code: float) -> float:
        after = bisect_right(self.codes, just_after(code))
        if self.held or after in (0, len(self.codes)):
            return self.values[max(after - 1, 0)]
        (start, end), (first, last) = self.codes[after - 1 : after + 1], self.values[after - 1 : after + 1]
        way = max(code - start, 0) / (end - start)
        if math.inf not in (first, last):
            return first + (last - first) * way
        density = (1 - way) / first + way / last  # fog that comes out of clear air thickens steadily
        return 1 / density if density else math.inf


class StageWeather:
    """A copy of the stage's weather, so that it still holds after an edit that is refused."""

    def __init__(self, world: Tree) -> None:
        self._world = world
        self._paths: set[str] = set()  # of the prims that may have weather
        self._recomposed = ["/"]  # the prims that have yet to be searched for those
        self.outdated = True
        self.problems: list[Problem] = []
        self.animated: dict[str, Curve] = {}
        self.steady = CLEAR  # with the defaults of the animated quantities
        self.particles: list[SceneObject] = []  # the labels of `PARTICLES`, from when there first are any

    @property
    def is_expected(self) -> bool:
        """Whether there is any weather, now or in the stage's animation."""
        return bool(self.animated) or not self.steady.is_clear

    def at(self, code: float) -> Weather:
        return Weather(**vars(self.steady) | {name: curve(code) for name, curve in self.animated.items()})

    def hear(self, edits: Iterable[tuple[Sdf.Path, str | None]]) -> None:
        """Note the edits, as `Edits.pending` lists them, that may change the weather."""
        for prim, name in edits:
            if name is None:
                self._recomposed.append(prim.pathString)
            elif name.startswith(PREFIX):
                self._paths.add(prim.pathString)
                self.outdated = True
            elif self._paths and (prim == Sdf.Path.absoluteRootPath or name == "clips"):
                self.outdated = True

    def update(self) -> None:
        """Read what is outdated. The tree must be up to date."""
        for top in self._recomposed:
            nodes = node.subtree() if (node := self._world.find(top)) else ()
            self._paths.update(each.path for each in nodes if each.info and _has_weather(each.info.authored))
            self.outdated |= any(Sdf.Path(path).HasPrefix(top) for path in self._paths)
        self._recomposed = []
        if self.outdated:
            self.outdated, self.problems = False, []
            self._read()

    def _read(self) -> None:
        stage, sources = self._world.cache.stage, dict[str, Usd.Attribute]()
        self._paths = {path for path in self._paths if self._world.find(path) and stage.GetPrimAtPath(path)}
        for path in sorted(self._paths, key=lambda path: (path != OVERRIDES, path.count("/"), path)):
            for attribute in stage.GetPrimAtPath(path).GetAuthoredPropertiesInNamespace(PREFIX):
                self._choose(sources, path, attribute)
        curves = {}
        for name, attribute in sources.items():
            try:
                curves[name] = _curve(name, attribute)
            except SensorSimError as error:
                self.problems.append(Problem(str(attribute.GetPrimPath()), str(error), error=True))
                curves[name] = self.animated.get(name, getattr(self.steady, name))
        self.animated = {name: curve for name, curve in curves.items() if callable(curve)}
        self.steady = Weather(**{name: value for name, value in curves.items() if not callable(value)})
        if not self.particles and (self.steady.has_particles or self.animated.keys() - {"wetness"}):
            self._label_particles()

    def _choose(self, sources: dict[str, Usd.Attribute], path: str, attribute: Usd.Property) -> None:
        """Make an attribute the source of its quantity, unless that has one already."""
        full = attribute.GetName()
        name = _NAMES.get(full.removeprefix(PREFIX))
        if name is None or not isinstance(attribute, Usd.Attribute):
            self.problems.append(Problem(path, f"{full} has no effect; the weather has {listed(_ATTRIBUTES)}"))
        elif attribute.HasAuthoredValue():
            first = sources.setdefault(name, attribute)
            if first != attribute and first.GetPrimPath() != OVERRIDES:
                self.problems.append(Problem(path, f"{full} has no effect, as {first.GetPath()} gives it already"))

    def _label_particles(self) -> None:
        world = self._world
        world.objects_revision += 1
        for number, kind in zip(world.reserve_ids(len(PARTICLES), "the weather"), PARTICLES, strict=True):
            label = f"weather:{kind}"
            self.particles.append(SceneObject(number, world.cache.class_id(label), label))


@lru_cache(1024)
def _has_weather(names: frozenset[str]) -> bool:
    return any(name.startswith(PREFIX) for name in names)


def _curve(name: str, attribute: Usd.Attribute) -> Curve | float:
    """An attribute's checked value, or its values over time."""
    quantity, full, clear = QUANTITIES[name], attribute.GetName(), float(getattr(CLEAR, name))

    def checked(value: object, code: float) -> float:
        return clear if value is None else quantity.checked(f"{full} at time code {code:g}", value)

    source = attribute.GetResolveInfo().GetSource()
    if source == Usd.ResolveInfoSourceSpline:
        spline = attribute.GetSpline()
        for code in spline.GetKnots().keys():  # noqa: SIM118 (it is no dict)
            checked(spline.Eval(code), code)
        low, high = quantity.low, quantity.high
        return lambda code: clear if (value := spline.Eval(code)) is None else min(max(value, low), high)
    if codes := attribute.GetTimeSamples():
        held = attribute.GetStage().GetInterpolationType() == Usd.InterpolationTypeHeld
        return _Samples(codes, [checked(attribute.Get(code), code) for code in codes], held)
    value = attribute.Get()
    return clear if value is None else quantity.checked(full, value)
