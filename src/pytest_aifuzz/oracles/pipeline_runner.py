"""Runs a case through one pipeline of a compiler. This is the crash oracle: an internal error becomes `Failed`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from ..core.backend import Backend
from ..core.case import Array, Case, definition
from ..core.context import ALL_PASSES, EXPORT, PHASES, RunContext
from ..core.errors import ExportFailed, HarnessError, Refused, Unevaluable, Unsupported, UsageError
from ..core.format import format_of
from ..core.messages import first_line, headline
from ..core.outcome import CompilerDeclined, Failed, Failure, FailureSite, Verdict
from ..core.pipeline import Pipeline, RunPlan
from ..remote.reuse import Overwritten
from . import exports, narrowing
from .errors import failure_of


class PipelineRunner:
    """Runs one build of a compiler, and notes in `context` where it is and what it does."""

    def __init__(self, backend: Backend, context: RunContext) -> None:
        self.backend = backend
        self.context = context

    def pipelines(self, case: Case) -> Sequence[Pipeline]:
        """Return the pipelines that this run should try, the least optimising first."""
        return self.backend._pipelines_for(case, self.context.run_options)

    def admitted(self, case: Case) -> Case:
        """Return the case in the form in which the compiler takes it, or raise `Unsupported`."""
        if case.format not in self.backend.formats:
            raise Unsupported(f"{self.backend.name} does not take {case.format}")
        if self.backend._takes_exported(case.format):
            return exports.exported_case(case, self.backend.name, self.context)
        return case

    def run(
        self, case: Case, pipeline: Pipeline, accepted: bool = False, last_phase: str = PHASES[-1]
    ) -> list[Array]:
        """Return the outputs of one pipeline. Raises `PastFocus` once it gets beyond `last_phase`.

        If the program has been `accepted` without optimisation, then declining it means that a pass broke it.
        """
        with self._running(case, pipeline, accepted, last_phase) as asked:
            return self.backend.run(case, asked, self.context)

    def run_equivalent(self, case: Case, pipeline: Pipeline) -> list[Array] | None:
        """Return the outputs of the program in the form that the pipeline names, or None if it gives none.

        That form is of our making, and an operator may insist on a constant or a static shape in any words.
        So an error is no finding here.
        """
        format = format_of(case)

        def run(program: bytes, inputs: dict[str, Array]) -> list[Array]:
            return self.run(Case(format.decode(program), inputs, format=case.format), pipeline)

        with suppress(Failed, Unsupported):
            outputs = format.equivalents()[pipeline.name](run, format.encode(definition(case)), case.inputs)
            return None if outputs is None else list(outputs)
        return None

    def run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, last_phase: str = PHASES[-1]
    ) -> list[tuple[list[Array], int]]:
        """Compile once and run as planned. Return each distinct result for the case's inputs, with its count."""
        with self._running(case, pipeline, False, last_phase) as asked:
            return self.backend._run_in_turn(case, asked, plan, self.context)

    @contextmanager
    def _running(self, case: Case, pipeline: Pipeline, accepted: bool, last_phase: str) -> Iterator[Pipeline]:
        """Give the pipeline to run in the block, and turn an error there into what it means."""
        context = self.context
        context.last_phase = last_phase if last_phase in PHASES else PHASES[-1]
        with context.at(FailureSite(self.backend.name, pipeline, PHASES[0])):
            try:
                yield replace(pipeline, disabled=self._disabled(pipeline))
            except (HarnessError, UsageError, CompilerDeclined, Unevaluable, Failed):
                raise
            except Unsupported as error:
                raise CompilerDeclined(str(error), context.site) from error.__cause__
            except Exception as error:
                raise self._meaning_of(error, case, pipeline, accepted) from error

    def _disabled(self, pipeline: Pipeline) -> tuple[str, ...]:
        """Return the passes to leave out. If triage asks for all of them, it is also told their names."""
        disabled = self.context.run_options.disabled
        if disabled == ALL_PASSES:
            disabled = tuple(self.backend.passes(pipeline))
            self.context.observations.passes[pipeline.name] = disabled
        return disabled

    def _meaning_of(self, error: Exception, case: Case, pipeline: Pipeline, accepted: bool) -> Exception:
        """Say whether an error is the exporter's, a limit that the compiler states, or a crash."""
        backend, site = self.backend, self.context.site
        if site.phase == EXPORT:
            return ExportFailed(exports.reason(case, pipeline.export, error))
        # From another interpreter, only the name of the type comes back.
        if type(error).__name__ == Overwritten.__name__:
            message, _, detail = str(error).partition("\n")
            return Failed(Failure(Verdict.MISMATCH, site, message, detail=detail))
        if not accepted and backend.is_unsupported(site.phase, f"{type(error).__name__}: {error}"):
            return CompilerDeclined(headline(error, backend.summarise(str(error))), site)
        if not accepted and (limit := self._unstated_limit(error, case)):
            return CompilerDeclined(limit, site)
        return Failed(failure_of(error, case, site, backend))

    def _unstated_limit(self, error: Exception, case: Case) -> str:
        """Return the limit of the standard or of the vendor that an error follows from without naming it, or ""."""
        if self.context.site.phase == "run":
            is_narrowed = self.backend.narrows_int64 and narrowing.is_invalid_once_narrowed(case)
            return f"{narrowing.NARROWED_INTEGERS}, and the inputs then do not fit" if is_narrowed else ""
        if op := format_of(case).ill_typed_function(case, str(error)):
            return f"{op} is expanded, and the standard's own function body does not take these types"
        return ""

    def run_unoptimised(self, case: Case, last_phase: str = PHASES[-1]) -> list[Array]:
        """Return the outputs of the least optimising pipeline."""
        return self.run(case, self.backend._plainest(case), last_phase=last_phase)

    def run_optimised(self, case: Case) -> list[Array]:
        """Return the outputs of the most optimising pipeline, or of the first route that takes the case."""
        *earlier, last = pipelines = self.pipelines(case)
        if not last.runs:
            raise Unsupported(f"{self.backend.name} can build here, but not run")
        if pipelines[0].export:
            return self._run_first_route(case, earlier if format_of(case).needs_export else [], last)
        try:
            return self.run(case, last)
        except Unsupported:
            if not earlier:
                raise
        self.run_unoptimised(case)
        return self.run(case, last, accepted=True)

    def _run_first_route(self, case: Case, alternatives: Sequence[Pipeline], last: Pipeline) -> list[Array]:
        for route in alternatives:
            with suppress(Unsupported, ExportFailed), exports.cleared(case, route, self.context):
                return self.run(case, route)
        with exports.cleared(case, last, self.context):
            return self.run(case, last)


def stand_in_for_reference(backend: Backend, case: Case) -> list[Array]:
    """Run a node that the reference lacks, without optimisation and outside the case that is being judged."""
    try:
        with (context := RunContext()).active():
            if backend._plainest(case).runs:
                return PipelineRunner(backend, context).run_unoptimised(case)
    except (Failed, Unsupported) as error:
        problem = f"the reference lacks an operator, and {backend.name} fails on it: {first_line(error)}"
        if isinstance(error, Failed) and error.failure.site.phase == "run":
            raise Refused(problem) from error
        raise Unevaluable(problem) from error
    raise Unevaluable(f"the reference lacks an operator, and {backend.name} cannot run it here")
