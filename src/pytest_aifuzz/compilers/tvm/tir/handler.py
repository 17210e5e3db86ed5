"""Takes TIR programs through their pipelines, here or in another interpreter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ....core.case import Array, Case, definition
from ....core.context import UNOPTIMISED_RUN, RunContext
from ....core.errors import RemoteError
from ....core.format import format_of
from ....core.outcome import Failed
from ....core.pipeline import Pipeline, RunPlan
from ....core.run_options import RunOptions
from ....oracles.errors import raise_if_our_fault
from ....programs.tir.lifting import program_of
from ....programs.tir.program import Program
from ....programs.tir.steps import CPU_TARGETS
from ....programs.tvmscript.answers import WrongAnswer
from ....programs.tvmscript.verbatim import Verbatim
from ..script_writer import ScriptWriter
from ..tvmscript import TvmScriptHandler
from . import passes, pipelines, scripts
from .compilation import Compilation
from .errors import mismatch, raise_if_declined, refusal


class TirHandler(TvmScriptHandler):
    """Schedules, builds and runs a TIR program."""

    @property
    def _choices(self) -> pipelines.UserChoices:
        backend = self.backend
        return pipelines.UserChoices(backend.target, backend.target_is_gpu, backend.tir_passes)

    def pipelines(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        return pipelines.pipelines(program_of(case), self._choices, run_options)

    def plainest(self, case: Case) -> Pipeline:
        return pipelines.plainest(self._choices)

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return pipelines.optional_passes(pipeline)

    def watched_passes(self) -> Sequence[str]:
        return () if self.backend.is_remote else passes.watched()

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        if not trace.run_options.fast_settings:
            program = program_of(case)
            if not pipelines.is_executed(program, self._choices):
                trace.note(f"only its source for {program.target} was generated")
        return super().run(case, pipeline, trace)

    def _why_unjudged(self, case: Case, verbatim: Verbatim) -> str:
        if program_of(case).target not in CPU_TARGETS:
            return ""
        if verbatim.unrunnable or verbatim.unevaluable or format_of(case).output_names(case):
            return super()._why_unjudged(case, verbatim)
        return "it builds and runs, but writes no parameter"

    def _run_here(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        return Compilation(self.backend, case, pipeline, trace).outputs()

    def _write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        scripts.write(script, case, pipeline)

    def _suits_production(self, case: Case, route: Pipeline) -> bool:
        program = definition(case)
        if route.name != pipelines.SCHEDULED or not isinstance(program, Program) or program.target != "llvm":
            return False
        return not (program.verbatim and program.verbatim.unevaluable) and bool(case.expected)

    def _has_parallel_loop(self, case: Case) -> bool:
        return not {"parallel", "parallel loop"}.isdisjoint(format_of(case).ops(case))

    def _run_in_turn_here(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        return Compilation(self.backend, case, pipeline, trace).results(plan)

    def _write_compiled(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        scripts.write_compiled(script, case, pipeline)

    @contextmanager
    def _remote_errors(self, case: Case, pipeline: Pipeline, trace: RunContext) -> Iterator[None]:
        try:
            yield
        except WrongAnswer as wrong:
            raise Failed(mismatch(wrong, trace.site)) from None
        except RemoteError as error:
            raise_if_our_fault(error, self.backend.name)
            if trace.site.phase == "import":
                raise refusal(error) from error
            if trace.site.phase != UNOPTIMISED_RUN:
                raise_if_declined(error, pipelines.planned(case, pipeline), self.backend)
            raise
