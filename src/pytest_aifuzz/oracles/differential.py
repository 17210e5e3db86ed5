"""The differential oracle: compares what each pipeline of a compiler computes with the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ..core.arrays import pack
from ..core.case import Array, Case
from ..core.context import PHASES, PastFocus
from ..core.errors import ExportFailed, Unevaluable, Unsupported
from ..core.format import format_of
from ..core.outcome import Failed, FailureSite, NoVerdict, Tolerance, Verdict
from ..core.pipeline import PRODUCTION, Pipeline
from . import exports, results
from .limits import DocumentedLimits
from .outputs import compare
from .pipeline_runner import PipelineRunner
from .production import ProductionCheck
from .routes import RouteCheck, route_name
from .support import Support
from .without_reference import OwnBaseline


def _are_tensors(*outputs: object) -> bool:
    return all(isinstance(y, np.ndarray | np.generic) for y in outputs)


def _are_identical(these: list[Array], those: list[Array]) -> bool:
    return _are_tensors(*these, *those) and [*map(pack, these)] == [*map(pack, those)]


class DifferentialCheck:
    """Checks one case on one compiler, and raises `Failed` for the first thing that is wrong."""

    def __init__(self, runner: PipelineRunner, tolerance: Tolerance, support: Support | None = None) -> None:
        """With `support`, nodes that the compiler declines are cut out, so that the rest is still judged."""
        self._runner = runner
        self._backend = runner.backend
        self._context = runner.context
        self._options = runner.context.run_options
        self._tolerance = tolerance
        self._support = support
        self._production = ProductionCheck(runner, self._compare_if_new)
        self._own_baseline = OwnBaseline(runner.run_unoptimised, tolerance, runner.context)
        #: The latest outputs that were right.
        self._accepted: list[Array] = []

    def check(self, case: Case) -> None:
        """Try the pipelines in order, leaving out what the run's options allow."""
        first, *others = self._runner.pipelines(case)
        if first.export:
            self.check_routes(case, [first, *others])
            return
        if self._options.import_only:
            with suppress(PastFocus):
                self._runner.run_unoptimised(case, last_phase=PHASES[0])
            raise NoVerdict(Verdict.IMPORTED, "only the importer was tried")
        if self._options.skip_optimised:
            others = []
        else:
            others += self._backend._further_pipelines_for(case, self._options)
        focus = self._options.focus
        if (
            focus
            and focus.pipeline
            and (focus.compiler, focus.pipeline.name) == (self._backend.name, PRODUCTION)
        ):
            self._check_production_first(case, [first, *others], focus.phase)
            return
        at_equivalent = bool(focus and focus.pipeline and focus.pipeline.equivalent)
        if not at_equivalent and self._passes_at_focus(case, first, others):
            return
        supported = self._passing_without_baseline(case, others) or self._check_in_order(
            case, [first, *others], self._runner.run_unoptimised
        )
        if self._options.skip_optimised or (focus and not at_equivalent):
            return
        self._check_equivalents(supported)
        if not (focus or self._options.skip_production):
            self._production.check_if_supported(supported)

    def _check_equivalents(self, case: Case) -> None:
        """Where the compiler has stood in for the reference, compare it with itself on equivalent programs.

        Its kernels have then been taken on trust, and another form of the program leads to other kernels.
        """
        options, optimised = self._options, self._runner.pipelines(case)[-1]
        if not (
            options.equivalents or options.without_reference or self._context.observations.beyond_reference
        ):
            return
        for name in format_of(case).equivalents() if optimised.runs else ():
            pipeline = replace(optimised, name=name, equivalent=True)
            if (outputs := self._runner.run_equivalent(case, pipeline)) is not None:
                self._compare_if_new(case, outputs, pipeline)

    def _check_production_first(self, case: Case, earlier: list[Pipeline], last_phase: str) -> None:
        """Try the production pipeline for triage. Its failure counts only if the earlier pipelines pass."""
        try:
            self._production.check(case, last_phase, compares=not self._options.skip_comparison)
        except PastFocus:
            return
        except Unsupported:
            self._production.check_if_supported(
                self._check_in_order(case, earlier, self._runner.run_unoptimised)
            )
        except Failed:
            observations = self._context.observations
            wrong = observations.outputs, observations.wrong_output
            self._check_in_order(case, earlier, self._runner.run_unoptimised)
            observations.outputs, observations.wrong_output = wrong
            raise

    def _passes_at_focus(self, case: Case, first: Pipeline, others: Sequence[Pipeline]) -> bool:
        """Try only the pipeline that triage asks about. If that fails, it matters whether earlier ones do too."""
        focus = self._options.focus
        if not (focus and focus.pipeline and focus.compiler == self._backend.name):
            return False
        pipeline = next((other for other in others if other.name == focus.pipeline.name), first)
        try:
            outputs = self._runner.run(case, pipeline, last_phase=focus.phase)
            if not self._options.skip_comparison:
                self._compare(case, outputs, pipeline)
        except PastFocus:
            return True
        except Failed:
            if pipeline is first:
                raise
            return False
        except Unsupported:
            return False
        return True

    def _passing_without_baseline(self, case: Case, others: list[Pipeline]) -> Case | None:
        """Try only the optimising pipelines, and return the part of the case that has passed them.

        If anything goes wrong, the whole check says where it does so first.
        """
        if self._options.skip_baseline and self._backend._has_baseline and others and others[0].runs:
            with suppress(Failed, Unsupported):
                return self._check_in_order(case, others, lambda part: self._runner.run(part, others[0]))
        return None

    def _check_in_order(
        self, case: Case, pipelines: list[Pipeline], run_first: Callable[[Case], list[Array]]
    ) -> Case:
        """Run and compare each pipeline, and return the part of the case that the compiler supports.

        `run_first` stands for the first pipeline, which alone may decline the case.
        """
        if self._support:
            case, outputs = self._support.run(case, run_first, self._runner)
        else:
            outputs = run_first(case)
        unjudged = None
        for pipeline in pipelines:
            if pipeline is not pipelines[0]:
                judged, outputs = outputs, self._runner.run(case, pipeline, accepted=True)
                if _are_identical(judged, outputs):
                    continue
            try:
                self._compare(case, outputs, pipeline)
            except Unevaluable as error:
                unjudged = error  # The other pipelines can still crash.
        if unjudged:
            raise unjudged
        return case

    def check_routes(self, case: Case, routes: list[Pipeline]) -> None:
        """Try pipelines that do not depend on each other.

        The case is judged if any of them takes it, other than one that only prepares for the rest.
        """
        focus, last_phase = self._options.focus, PHASES[-1]
        if focus and focus.pipeline and focus.pipeline.export:
            routes = [route for route in routes if route.name == route_name(focus.pipeline)]
            last_phase = focus.phase
        declined: list[Exception] = []
        judged = False
        check = RouteCheck(self._runner, self._compare, case, routes)
        for route in routes:
            try:
                with suppress(PastFocus), exports.cleared(case, route, self._context):
                    check.check(route, last_phase)
                if not self._backend._is_preliminary(route):
                    judged = True
            except (Unsupported, ExportFailed) as error:
                declined.append(error)
        if declined and not judged:
            # The compiler's own refusal says more than an exporter's failure.
            raise min(declined, key=lambda error: isinstance(error, ExportFailed))

    def _compare_if_new(self, case: Case, outputs: list[Array], pipeline: Pipeline) -> None:
        if not (self._accepted and _are_identical(self._accepted, outputs)):
            self._compare(case, outputs, pipeline)

    def _compare(self, case: Case, outputs: list[Array], pipeline: Pipeline) -> None:
        """Compare with the reference, and excuse what the vendor documents as a limit."""
        site = FailureSite(self._backend.name, pipeline, "run")
        if self._options.without_reference:
            if pipeline.coarseness == 1:
                self._own_baseline.compare(case, outputs, site)
            return
        try:
            compare(case, outputs, site, self._tolerance, self._context)
        except Failed as failed:
            limits = DocumentedLimits(self._runner, pipeline, self._tolerance)
            limit = limits.explaining(case, outputs, failed.failure) if _are_tensors(*outputs) else ""
            if not limit:
                raise
            self._context.limit = limit
            return
        if pipeline.runs and pipeline.coarseness == 1:
            self._accepted = outputs
            results.note(case, outputs)
