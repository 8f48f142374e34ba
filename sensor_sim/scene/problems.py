"""What is wrong with a live stage, gathered from all that reads it."""

import logging
from itertools import chain

from pxr import Sdf, Usd

from sensor_sim.errors import SensorSimError
from sensor_sim.scene.reading.tree import Tree
from sensor_sim.scene.usd.composition import composition_problems, may_change_problems
from sensor_sim.scene.usd.stage import Problem, unit_problems

logger = logging.getLogger(__name__)

_LOGGED_PROBLEMS = 10


class ProblemList:
    """With `strict`, a stage with a missing layer is refused, and each other problem is logged once."""

    def __init__(self, stage: Usd.Stage, strict: bool) -> None:
        self._stage, self._strict = stage, strict
        self.found: list[Problem] = []
        self._of_stage: list[Problem] = []
        self._composition = composition_problems(stage)
        self.refuse_if_missing(self._composition)

    def refuse_if_missing(self, problems: list[Problem]) -> None:
        if self._strict and (errors := [problem for problem in problems if problem.error]):
            more = f" ({len(errors) - 1} more: see `sensor-sim check`)" if len(errors) > 1 else ""
            raise SensorSimError(f"part of the stage is missing: {errors[0]}{more}")

    def recompose(self, prims: list[Sdf.Path]) -> None:
        """Look again for missing layers, if composing these prims anew may have changed which there are."""
        if prims and may_change_problems(self._stage, prims, self._composition):
            self._composition = composition_problems(self._stage)

    def update(self, world: Tree, of_weather: list[Problem]) -> None:
        palette, of_stage = world.cache.palette, [*self._composition, *unit_problems(self._stage), *of_weather]
        if world.notes_changed or palette.problems_changed or of_stage != self._of_stage:
            world.notes_changed, palette.problems_changed, self._of_stage = False, False, of_stage
            # A prim that lacks part of itself would be warned of all that follows from that.
            incomplete = {path for each in self._composition for path in (each.path, *each.other_paths)}
            own = [problem for problem in world.problems() if problem.error or problem.path not in incomplete]
            self._report([*of_stage, *own, *chain(*palette.problems.values())])

    def _report(self, problems: list[Problem]) -> None:
        known, self.found = set(self.found), list(dict.fromkeys(problems))
        fresh = [problem for problem in self.found if problem not in known and self._strict]
        for problem in fresh[:_LOGGED_PROBLEMS]:
            logger.log(logging.ERROR if problem.error else logging.WARNING, "%s", problem)
        if len(fresh) > _LOGGED_PROBLEMS:
            logger.warning("The stage has %d more problems: see `sensor-sim check`", len(fresh) - _LOGGED_PROBLEMS)
