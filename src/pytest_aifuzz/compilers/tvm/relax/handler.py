"""Takes Relax programs to their oracles, and says what the errors of those mean."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from ....core.case import Array, Case, definition
from ....core.context import RunContext
from ....core.errors import RemoteError, Unsupported
from ....core.messages import first_line, headline
from ....core.outcome import Failed
from ....core.pipeline import Pipeline, RunPlan
from ....core.run_options import RunOptions
from ....oracles.errors import raise_if_our_fault
from ....programs.relax import contracts
from ....programs.relax.nodes import Program
from ....programs.tvmscript import without_stacks
from ....programs.tvmscript.answers import WrongAnswer
from ....programs.tvmscript.verbatim import is_for_a_gpu
from ....remote import reuse
from ..handler import PRELIMINARY
from ..messages import NOT_LOWERED, SCRIPT_FAULTS, WRONG_ANNOTATION
from ..script_writer import ScriptWriter
from ..tvmscript import TvmScriptHandler
from . import stepping
from .building import NOTHING_WRONG, BuildRunner, write_machine
from .limits import declined_by_a_legaliser, left_for_an_unknown_shape
from .oracles import ORACLES, oracle_of
from .oracles.builds import BuildOracle, BytecodeOracle
from .oracles.oracle import CheckRequest, CheckTask, Oracle, ProgramKind
from .standalone import executor, parse


class RelaxHandler(TvmScriptHandler):
    """Gives a program one pipeline for each oracle that applies to it."""

    @cached_property
    def _builder(self) -> BuildRunner:
        return BuildRunner()

    def pipelines(self, case: Case, run_options: RunOptions) -> Sequence[Pipeline]:
        request = CheckRequest(definition(case), self.backend.target, self.backend.relax_passes, run_options)
        oracles = [oracle for oracle in ORACLES if oracle.applies_to(request)]
        if request.kind is ProgramKind.SCRIPT:
            if is_for_a_gpu(request.program.verbatim.text) and request.target == "llvm":
                raise Unsupported("the module is for a GPU, and the target is llvm")
            # A user asks first of all about passes and builds, so no other check may hide their failure.
            oracles.sort(key=lambda oracle: not oracle.compiles)
        if self.backend.is_remote:
            # These would otherwise be charged with the bugs of every build.
            oracles.sort(key=lambda oracle: oracle.builds_in_script_only)
        return [_pipeline(oracle, request) for oracle in oracles]

    def plainest(self, case: Case) -> Pipeline:
        return BytecodeOracle().plain_pipeline(self.backend.target)

    def variants(self, case: Case, pipeline: Pipeline) -> Sequence[Case]:
        program = definition(case)
        if not isinstance(program, Program) or program.trials == 1:
            return [case]
        return oracle_of(pipeline).variants(case, program)

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return [] if self.backend.is_remote else oracle_of(pipeline).passes(pipeline)

    def watched_passes(self) -> Sequence[str]:
        return list(self.backend._call("watched", True))

    def _run_here(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        with trace.active(), without_stacks(), _explaining_errors(case, pipeline, trace):
            return oracle_of(pipeline).check(CheckTask(case, pipeline, trace, self._builder))

    def _write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        oracle_of(pipeline).write(script, case, pipeline)

    def _suits_production(self, case: Case, route: Pipeline) -> bool:
        program = definition(case)
        if not (isinstance(oracle_of(route), BuildOracle) and isinstance(program, Program)):
            return False
        # A program that must fail has no outputs, and with other values for its extents it may have to.
        return program.is_interpreted and all(each.expected for each in self.variants(case, route))

    def _run_in_turn_here(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        with trace.active(), without_stacks(), _explaining_errors(case, pipeline, trace):
            results = reuse.run_in_turn(self._builder.executor(case, pipeline, trace), *plan)
        return [(outputs, count) for outputs, count in results]

    def _write_compiled(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        stepping.write_steps(script, case, pipeline)
        write_machine(script, pipeline)
        script.phase("run")
        script.add(f"return {script.call(executor, 'module', 'machine', 'device')}")

    @contextmanager
    def _remote_errors(self, case: Case, pipeline: Pipeline, trace: RunContext) -> Iterator[None]:
        try:
            with _explaining_errors(case, pipeline, trace):
                yield
        except RemoteError as error:
            raise_if_our_fault(error, self.backend.name)
            is_diagnostic = type(error).__name__ == "DiagnosticError" and trace.site.phase == "import"
            if not is_diagnostic or oracle_of(pipeline).judges_diagnostics or _is_about_types(error, case):
                raise
            # Another release may spell an operator or an attribute in another way, or lack it.
            if not self._parses_remotely(case, trace):
                raise Unsupported(f"TVM refuses the program: {headline(error)}") from error
            raise

    def _parses_remotely(self, case: Case, trace: RunContext) -> bool:
        """Return whether the other interpreter parses the program's text. If so, a diagnostic came from a later step."""
        script = ScriptWriter(remote=True)
        script.add(script.call(parse, "model"), NOTHING_WRONG)
        try:
            self._run_script(case, script, trace)
        except RemoteError:
            return False
        return True


def _pipeline(oracle: Oracle, request: CheckRequest) -> Pipeline:
    """Return the oracle's pipeline. If TVM declines every build of a script, no other check makes a pass of it."""
    pipeline = oracle.pipeline(request)
    if request.kind is ProgramKind.SCRIPT and not isinstance(oracle, BuildOracle):
        return replace(pipeline, options=pipeline.options | {PRELIMINARY: True})
    return pipeline


@contextmanager
def _explaining_errors(case: Case, pipeline: Pipeline, trace: RunContext) -> Iterator[None]:
    """Turn a limit that TVM states into `Unsupported`, and a wrong answer into `Failed`. The rest are crashes."""
    try:
        yield
    except (Failed, Unsupported):
        raise
    except Exception as error:
        if limit := _stated_limit(error, case, trace):
            raise Unsupported(limit) from error
        if isinstance(error, WrongAnswer):
            raise Failed(oracle_of(pipeline).failure(error, case, trace.site)) from None
        raise


def _stated_limit(error: Exception, case: Case, trace: RunContext) -> str:
    """Return the limit, if the program asks for what TVM says that it cannot build, or else ""."""
    program = definition(case)
    if limit := declined_by_a_legaliser(error, program.bindings if isinstance(program, Program) else ()):
        return limit
    if limit := left_for_an_unknown_shape(error, case):
        return limit
    if not (isinstance(program, Program) and program.verbatim):
        return ""
    cannot_lower = trace.site.phase == "compile" and NOT_LOWERED.search(str(error))
    if cannot_lower and (reason := contracts.not_lowered(program)):
        return f"TVM cannot lower {reason}"
    return headline(error) if SCRIPT_FAULTS.search(first_line(error)) else ""


def _is_about_types(error: Exception, case: Case) -> bool:
    """Return whether the parser has inferred another type than the one that a generated program expects."""
    return not getattr(definition(case), "verbatim", None) and bool(WRONG_ANNOTATION.search(str(error)))
