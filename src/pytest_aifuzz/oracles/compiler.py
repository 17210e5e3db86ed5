"""The `compiler` fixture: the crash and differential oracles around a backend."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ..core.arrays import pack
from ..core.backend import Backend, Build, Pipeline
from ..core.case import Array, Case, original_of
from ..core.context import ALL_PASSES, EXPORT, PHASES, PastFocus, RunContext, current_context
from ..core.errors import ExportFailed, HarnessError, Refused, Unevaluable, Unsupported, UsageError
from ..core.format.fallback import falling_back_on
from ..core.messages import failure_of, first_line, headline
from ..core.outcome import CompilerDeclined, Failed, FailureSite, NoVerdict, RunOptions, Tolerance, Verdict
from ..core.registry import TVM_FORMATS
from . import exports, results
from .limits import DocumentedLimits
from .outputs import compare, tolerance_of
from .support import Support


def _are_tensors(*outputs: object) -> bool:
    return all(isinstance(y, np.ndarray | np.generic) for y in outputs)


class Compiler:
    """A compiler under test."""

    def __init__(self, backend: Backend, *, trim: bool = True) -> None:
        self._change = backend
        self._trim = trim
        self._supports: dict[Build, Support] = {}

    @property
    def _backend(self) -> Backend:
        """The build that the engine has asked for."""
        return self._change._build(current_context().run_options.build)

    @property
    def _support(self) -> Support | None:
        """What that build has been seen to decline, or None if cases must stay whole."""
        run_options = current_context().run_options
        if not self._trim or run_options.must_accept:
            return None
        if run_options.build not in self._supports:
            self._supports[run_options.build] = Support(self._baseline)
        return self._supports[run_options.build]

    @property
    def name(self) -> str:
        return self._backend.name

    def __repr__(self) -> str:
        return f"<Compiler {self.name}>"

    def run(self, case: Case) -> list[Array]:
        """Compile with full optimisation, run, and return the outputs.

        Raises `Unsupported` if the compiler declines the program or cannot run any here, and an
        `AssertionError` if it crashes.
        """
        case = self._admitted(case)
        outputs = self._optimised(case)
        results.note(case, outputs)
        return outputs

    def _optimised(self, case: Case) -> list[Array]:
        pipelines = self._backend.pipelines(case)
        if not pipelines[-1].runs:
            raise Unsupported(f"{self.name} can build here, but not run")
        if pipelines[0].export:
            for route in pipelines[:-1] if case.format not in TVM_FORMATS else ():
                with suppress(Unsupported, ExportFailed), exports.cleared(case, route):
                    return self._execute(case, route)
            with exports.cleared(case, pipelines[-1]):
                return self._execute(case, pipelines[-1])
        try:
            return self._execute(case, pipelines[-1])
        except Unsupported:
            if len(pipelines) == 1:
                raise
        self._baseline(case)
        return self._execute(case, pipelines[-1], accepted=True)

    def check(self, case: Case, *, rtol: float | None = None, atol: float | None = None) -> None:
        """Compare each of the compiler's pipelines, the unoptimised one first, with the reference.

        Nodes that the compiler does not support are cut out, so that the rest is still judged. `rtol` and
        `atol` are as for `check_outputs`.
        """
        case = self._admitted(original_of(case))
        with falling_back_on(self._stand_in):
            self._check(case, tolerance_of(rtol, atol))

    def _stand_in(self, case: Case) -> list[Array]:
        """Run a node that the reference lacks."""
        try:
            with RunContext(RunOptions(build=current_context().run_options.build)).active():
                if self._backend._plainest(case).runs:
                    return self._baseline(case)
        except (Failed, Unsupported) as error:
            refused = isinstance(error, Failed) and error.failure.site.phase == "run"
            problem = f"the reference lacks an operator, and {self.name} fails on it: {first_line(error)}"
            raise (Refused if refused else Unevaluable)(problem) from error
        raise Unevaluable(f"the reference lacks an operator, and {self.name} cannot run it here")

    def _check(self, case: Case, tolerance: Tolerance) -> None:
        context = current_context()
        first, *others = self._backend.pipelines(case)
        if first.export:
            self._check_routes(case, [first, *others], tolerance)
            return
        if context.run_options.import_only:
            with suppress(PastFocus):
                self._baseline(case, PHASES[0])
            raise NoVerdict(Verdict.IMPORTED, "only the importer was tried")
        others = (
            [] if context.run_options.skip_optimised else [*others, *self._backend.further_pipelines(case)]
        )
        focus = context.run_options.focus
        if focus and focus.pipeline and focus.compiler == self.name:
            pipeline = next((p for p in others if p.name == focus.pipeline.name), first)
            try:
                outputs = self._execute(case, pipeline, last_phase=focus.phase)
                if not context.run_options.skip_comparison:
                    self._compare(case, outputs, pipeline, tolerance)
                return
            except PastFocus:
                return
            except Failed:
                # It matters whether the pipelines before this one fail too.
                if pipeline is first:
                    raise
            except Unsupported:
                pass

        if context.run_options.skip_baseline and others and others[0].runs:
            # Whatever goes wrong, the whole check says where it does so first.
            with suppress(Failed, Unsupported):
                self._check_pipelines(case, others, tolerance, lambda part: self._execute(part, others[0]))
                return
        self._check_pipelines(case, [first, *others], tolerance, self._baseline)

    def _check_pipelines(
        self,
        case: Case,
        pipelines: list[Pipeline],
        tolerance: Tolerance,
        start: Callable[[Case], list[Array]],
    ) -> None:
        """`start` stands for the first pipeline, which alone may decline the case."""
        case, outputs = self._support.run(case, start) if self._support else (case, start(case))
        unjudged = None
        for pipeline in pipelines:
            if pipeline is not pipelines[0]:
                judged, outputs = outputs, self._execute(case, pipeline, accepted=True)
                if _are_tensors(*judged, *outputs) and [*map(pack, judged)] == [*map(pack, outputs)]:
                    continue
            try:
                self._compare(case, outputs, pipeline, tolerance)
            except Unevaluable as error:
                unjudged = error  # The other pipelines can still crash.
        if unjudged:
            raise unjudged

    def _admitted(self, case: Case) -> Case:
        if case.format not in self._backend.formats:
            raise Unsupported(f"{self.name} does not take {case.format}")
        return exports.as_onnx(case, self.name) if case.format in self._backend.through_onnx else case

    def _check_routes(self, case: Case, routes: list[Pipeline], tolerance: Tolerance) -> None:
        """The case is judged if any route takes it, other than one that only prepares for the rest."""
        focus = current_context().run_options.focus or FailureSite()
        if focused := focus.pipeline and focus.pipeline.export:
            routes = [route for route in routes if focus.pipeline and route.name == focus.pipeline.name]
        declined: list[Exception] = []
        judged = False
        for route in routes:
            try:
                with suppress(PastFocus), exports.cleared(case, route):
                    for variant in self._backend._variants(case, route):
                        outputs = self._execute(
                            variant, route, last_phase=focus.phase if focused else PHASES[-1]
                        )
                        self._compare(variant, outputs, route, tolerance)
                judged |= not route.options.get("preliminary")
            except (Unsupported, ExportFailed) as error:
                declined.append(error)
        if declined and not judged:
            raise min(declined, key=lambda error: isinstance(error, ExportFailed))

    def _compare(self, case: Case, outputs: list[Array], pipeline: Pipeline, tolerance: Tolerance) -> None:
        site = FailureSite(self.name, pipeline, "run")
        try:
            compare(case, outputs, site, tolerance)
        except Failed as failed:
            limits = DocumentedLimits(self._backend, tolerance, lambda other: self._execute(other, pipeline))
            if not (_are_tensors(*outputs) and (limit := limits.explaining(case, outputs, failed.failure))):
                raise
            current_context().limit = limit
            return
        if pipeline.runs and pipeline.coarseness == 1:
            results.note(case, outputs)

    def _baseline(self, case: Case, last_phase: str = PHASES[-1]) -> list[Array]:
        return self._execute(case, self._backend._plainest(case), last_phase=last_phase)

    def _execute(
        self, case: Case, pipeline: Pipeline, accepted: bool = False, last_phase: str = PHASES[-1]
    ) -> list[Array]:
        """Once a program is `accepted` unoptimised, declining it means that a pass broke it."""
        context = current_context()
        context.last_phase = last_phase if last_phase in PHASES else PHASES[-1]
        with context.at(FailureSite(self.name, pipeline, PHASES[0])):
            try:
                disabled = context.run_options.disabled
                if disabled == ALL_PASSES:
                    disabled = context.observations.passes[pipeline.name] = tuple(
                        self._backend.passes(pipeline)
                    )
                return self._backend.run(case, replace(pipeline, disabled=disabled), context)
            except (HarnessError, UsageError, CompilerDeclined, Unevaluable, Failed):
                raise
            except Unsupported as error:
                raise CompilerDeclined(str(error), context.site) from error.__cause__
            except Exception as error:
                if context.site.phase == EXPORT:
                    raise ExportFailed(exports.reason(case, pipeline.export, error)) from error
                if not accepted and self._backend.is_unsupported(
                    context.site.phase, f"{type(error).__name__}: {error}"
                ):
                    raise CompilerDeclined(
                        headline(error, self._backend.summarise(str(error))), context.site
                    ) from error
                raise Failed(failure_of(error, case, context.site, self._backend)) from error
