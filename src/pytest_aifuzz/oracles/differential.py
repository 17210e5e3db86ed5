"""The differential oracle: compares what each pipeline of a compiler computes with the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from ..core.arrays import pack
from ..core.case import Array, Case
from ..core.context import PHASES, PastFocus
from ..core.errors import ExportFailed, Unevaluable, Unsupported
from ..core.outcome import Failed, FailureSite, NoVerdict, Tolerance, Verdict
from ..core.pipeline import Pipeline
from . import exports, results
from .limits import DocumentedLimits
from .outputs import compare
from .pipeline_runner import PipelineRunner
from .support import Support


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
        if self._passes_at_focus(case, first, others) or self._passes_without_baseline(case, others):
            return
        self._check_in_order(case, [first, *others], self._runner.run_unoptimised)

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

    def _passes_without_baseline(self, case: Case, others: list[Pipeline]) -> bool:
        """Try only the optimising pipelines. If anything goes wrong, the whole check says where it does so first."""
        if self._options.skip_baseline and others and others[0].runs:
            with suppress(Failed, Unsupported):
                self._check_in_order(case, others, lambda part: self._runner.run(part, others[0]))
                return True
        return False

    def _check_in_order(
        self, case: Case, pipelines: list[Pipeline], run_first: Callable[[Case], list[Array]]
    ) -> None:
        """Run and compare each pipeline. `run_first` stands for the first, which alone may decline the case."""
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

    def check_routes(self, case: Case, routes: list[Pipeline]) -> None:
        """Try pipelines that do not depend on each other.

        The case is judged if any of them takes it, other than one that only prepares for the rest.
        """
        focus, last_phase = self._options.focus, PHASES[-1]
        if focus and focus.pipeline and focus.pipeline.export:
            routes = [route for route in routes if route.name == focus.pipeline.name]
            last_phase = focus.phase
        declined: list[Exception] = []
        judged = False
        for route in routes:
            try:
                with suppress(PastFocus), exports.cleared(case, route, self._context):
                    for variant in self._backend._variants(case, route):
                        self._compare(variant, self._runner.run(variant, route, last_phase=last_phase), route)
                if not self._backend._is_preliminary(route):
                    judged = True
            except (Unsupported, ExportFailed) as error:
                declined.append(error)
        if declined and not judged:
            # The compiler's own refusal says more than an exporter's failure.
            raise min(declined, key=lambda error: isinstance(error, ExportFailed))

    def _compare(self, case: Case, outputs: list[Array], pipeline: Pipeline) -> None:
        """Compare with the reference, and excuse what the vendor documents as a limit."""
        site = FailureSite(self._backend.name, pipeline, "run")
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
            results.note(case, outputs)
