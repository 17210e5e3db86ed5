"""Runs a compiled model as users do: several times, with other values and sizes, on several threads, and tuned.

All of these *conditions* are met in one further pipeline, so that they cost one compilation. If that fails, triage
finds out which of them the failure needs.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from ..core.case import Array, Case
from ..core.context import PHASES
from ..core.errors import Unevaluable, Unsupported
from ..core.format import format_of
from ..core.outcome import Failed
from ..core.pipeline import OTHER_SIZES, SECOND_RUN, THREADS, Pipeline, RunPlan
from .pipeline_runner import PipelineRunner

#: With fewer elements in its inputs, a model is not worth a compiler's threads, so there is no race to wait for.
LARGE_ELEMENTS = 4096
_MOST_SLOWNESS = 10
#: How often the same inputs are run on several threads, and for how many CPU seconds at most: to confirm a failure,
#: and while fuzzing or shrinking. The time is then in proportion to the case, up to this.
_FULL_REPEATS, _FULL_SECONDS = 300, 1.0
_FAST_REPEATS, _FAST_SECONDS = 24, 0.1
_SECONDS_PER_ELEMENT = 4e-7


def is_large(case: Case) -> bool:
    """Say whether a compiler is likely to share the case's work among threads."""
    return input_elements(case) >= LARGE_ELEMENTS


def slowness(case: Case) -> float:
    """Return how many times the usual time limit a large case gets, before it counts as a hang."""
    return min(2 * input_elements(case) / LARGE_ELEMENTS, _MOST_SLOWNESS)


def input_elements(case: Case) -> int:
    """Return how many elements the inputs have together."""
    return sum(getattr(x, "size", 0) for x in case.inputs.values())


def other_cases(case: Case, conditions: tuple[str, ...]) -> list[Case]:
    """Return the cases whose inputs a compiled model gets beside the case's own, under these conditions."""
    format = format_of(case)
    others = format.with_other_sizes(case) if OTHER_SIZES in conditions else []
    if SECOND_RUN in conditions and (revalued := format.with_other_values(case)):
        others = [*others, revalued]
    return others


def plan_for(case: Case, conditions: tuple[str, ...], fast: bool = False) -> RunPlan:
    """Return the runs that these conditions ask for.

    Only the case's own inputs are judged. So they come after each of the others, and never first.
    """
    others = [other.inputs for other in other_cases(case, conditions)]
    order = [index for other in range(len(others)) for index in (other + 1, 0)] or [0]
    if SECOND_RUN in conditions:
        order += order[:2]
    if THREADS not in conditions:
        return RunPlan(case.inputs, others, order, 0, 0.0)
    if not fast:
        return RunPlan(case.inputs, others, order, _FULL_REPEATS, _FULL_SECONDS)
    seconds = min(_FAST_SECONDS, _SECONDS_PER_ELEMENT * input_elements(case))
    return RunPlan(case.inputs, others, order, _FAST_REPEATS, seconds)


class ProductionCheck:
    """Checks one case in a compiler's production pipeline."""

    def __init__(
        self, runner: PipelineRunner, compare: Callable[[Case, list[Array], Pipeline], None]
    ) -> None:
        """`compare` raises `Failed` for outputs that are wrong."""
        self._runner = runner
        self._options = runner.context.run_options
        self._compare = compare

    def check(
        self, case: Case, last_phase: str = PHASES[-1], compares: bool = True, route: Pipeline | None = None
    ) -> None:
        """Raise `Failed` if a run goes wrong, or `Unsupported` if the compiler declines some of the inputs."""
        conditions = self._conditions(case)
        if (pipeline := self._pipeline(case, conditions, route)) is None:
            return
        # Shrinking goes by few runs, so that it keeps to cases which the confirmation cannot miss.
        fast = self._options.fast_settings or not (self._options.conditions or is_large(case))
        results = self._runner.run_in_turn(case, pipeline, plan_for(case, conditions, fast), last_phase)
        failures: list[tuple[list[Array], int]] = []
        for outputs, count in results if compares else ():
            try:
                self._judge(case, outputs, pipeline)
            except Failed:
                failures.append((outputs, count))
        if not failures:
            return
        try:  # This leaves the wrong outputs as the last that were observed.
            self._judge(case, failures[0][0], pipeline)
        except Failed as failed:
            if len(results) == 1:
                raise
            wrong, runs = (sum(count for _, count in each) for each in (failures, results))
            raise Failed(replace(failed.failure, wrong_runs=wrong, runs=runs)) from None

    def _pipeline(self, case: Case, conditions: tuple[str, ...], route: Pipeline | None) -> Pipeline | None:
        if route:
            return self._runner.backend._production_of_route(case, route, conditions)
        return self._runner.backend._production(case, conditions)

    def _judge(self, case: Case, outputs: list[Array], pipeline: Pipeline) -> None:
        """Compare one result. Elements that have been counted as compared are not counted again."""
        seen = self._runner.context.observations
        elements, undecided = seen.elements, seen.undecided
        try:
            with suppress(Unevaluable):
                self._compare(case, outputs, pipeline)
        finally:
            if elements:
                seen.elements, seen.undecided = elements, undecided

    def check_if_supported(self, case: Case) -> None:
        """Do what `check` does, for a case that the compiler has taken. It may still decline other sizes."""
        with suppress(Unsupported):
            self.check(case)

    def _conditions(self, case: Case) -> tuple[str, ...]:
        """Return the conditions that triage asks for, or else the usual ones and some of the optional ones."""
        if self._options.conditions is not None:
            return self._options.conditions
        format = format_of(case)
        rng = random.Random(" ".join(format.ops(case)))
        impossible = set() if format.has_symbolic_sizes(case) else {OTHER_SIZES}
        if self._options.without_reference:  # Only the reference can tell that other inputs are valid.
            impossible = {OTHER_SIZES, SECOND_RUN}
        return tuple(
            name
            for name, condition in self._runner.backend._conditions(case).items()
            if rng.random() < condition.share and name not in impossible
        )
