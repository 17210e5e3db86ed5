"""Checks one route of a compiler, and where the compiler can, that route as in production.

A build is the dearest part of a case. So while fuzzing, the production pipeline takes its route's place, and the route
itself is built only to see whether it shares a failure.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..core.case import Array, Case
from ..core.errors import Unsupported
from ..core.outcome import Failed
from ..core.pipeline import PRODUCTION, Pipeline
from .pipeline_runner import PipelineRunner
from .production import ProductionCheck

#: The option of a production pipeline that names the route which it stands for. Findings store it.
ROUTE = "route"


def route_name(pipeline: Pipeline) -> str:
    """Return the name of a route, or of the one that a production pipeline stands for."""
    return str(pipeline.options.get(ROUTE, pipeline.name))


class RouteCheck:
    """Checks the routes of one case, one at a time."""

    def __init__(
        self,
        runner: PipelineRunner,
        compare: Callable[[Case, list[Array], Pipeline], None],
        case: Case,
        routes: Sequence[Pipeline],
    ) -> None:
        """`compare` raises `Failed` for outputs that are wrong."""
        self._runner, self._compare, self._case = runner, compare, case
        self._options = runner.context.run_options
        self._production = ProductionCheck(runner, compare)
        self._in_production = self._chosen_for_production(routes)

    def _chosen_for_production(self, routes: Sequence[Pipeline]) -> Sequence[Pipeline]:
        """Return the last route that has a production pipeline, or all such if a failure is to be shown again."""
        options, backend = self._options, self._runner.backend
        if options.focus:
            is_wanted = bool(options.focus.pipeline and options.focus.pipeline.name == PRODUCTION)
        else:
            is_wanted = not (options.skip_production or options.skip_optimised)
        if not is_wanted:
            return []
        able = [route for route in routes if backend._production_of_route(self._case, route, ())]
        return able if options.conditions is not None else able[-1:]

    def check(self, route: Pipeline, last_phase: str) -> None:
        """Raise `Failed` for the first thing that is wrong. The route's own failure comes before one of production."""
        if route not in self._in_production:
            self._check_plainly(route, last_phase)
        elif self._options.fast_settings:
            self._check_production_first(route, last_phase)
        else:
            self._check_plainly(route, last_phase)
            with suppress(Unsupported):
                self._check_in_production(route, last_phase)

    def _check_plainly(self, route: Pipeline, last_phase: str) -> None:
        for variant in self._runner.backend._variants(self._case, route):
            self._compare(variant, self._runner.run(variant, route, last_phase=last_phase), route)

    def _check_in_production(self, route: Pipeline, last_phase: str) -> None:
        for variant in self._runner.backend._variants(self._case, route):
            self._production.check(variant, last_phase, route=route)

    def _check_production_first(self, route: Pipeline, last_phase: str) -> None:
        context = self._runner.context
        try:
            self._check_in_production(route, last_phase)
        except Unsupported:
            self._check_plainly(route, last_phase)
        except Failed:
            observations = context.observations
            wrong = observations.outputs, observations.wrong_output
            # Without its optimiser, the route would seem to be free of that optimiser's bugs.
            context.run_options = replace(self._options, as_shipped=True)
            try:
                self._check_plainly(route, last_phase)
            finally:
                context.run_options = self._options
            observations.outputs, observations.wrong_output = wrong
            raise
