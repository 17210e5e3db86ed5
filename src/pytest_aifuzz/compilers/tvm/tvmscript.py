"""Implements what the handlers of TVM's own formats, Relax and TIR, share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace

from ...core.case import Array, Case, definition
from ...core.context import RunContext
from ...core.format import format_of
from ...core.pipeline import PRODUCTION, THREADS, USUAL_CONDITIONS, Condition, Pipeline, RunPlan
from ...oracles.routes import ROUTE
from ...programs.tvmscript.answers import WrongAnswer, returning_wrong_answers
from ...programs.tvmscript.verbatim import Verbatim
from ...remote import reuse
from . import baseline, without_script
from .handler import Handler
from .script_writer import ScriptWriter
from .targets import NATIVE, NATIVE_CONDITION


class TvmScriptHandler(Handler):
    """Runs a program in this process, or sends another interpreter the script that a reproducer would have."""

    @abstractmethod
    def _run_here(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        """Do the work of `run` in this process."""

    @abstractmethod
    def _write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        """Write the body of `run(model, inputs)`, where `model` is TVMScript."""

    @abstractmethod
    def _remote_errors(
        self, case: Case, pipeline: Pipeline, trace: RunContext
    ) -> AbstractContextManager[None]:
        """Give the errors of another interpreter the meaning that they have in this one."""

    @abstractmethod
    def _suits_production(self, case: Case, route: Pipeline) -> bool:
        """Say whether the route builds the case for the processor, and its outputs can be judged."""

    @abstractmethod
    def _run_in_turn_here(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        """Do the work of `run_in_turn` in this process."""

    @abstractmethod
    def _write_compiled(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        """Write the body of `compiled(model, inputs)`, which returns the function that `run_in_turn` executes."""

    def _has_parallel_loop(self, case: Case) -> bool:
        return False

    def _why_unjudged(self, case: Case, verbatim: Verbatim) -> str:
        """Return why a user's script has no value to compare, so that only a crash can be found, or else ""."""
        return "it builds, but was not run" if verbatim.unrunnable else ""

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        verbatim: Verbatim | None = getattr(definition(case), "verbatim", None)
        if verbatim:
            for note in verbatim.notes():
                trace.note(note)
            trace.undefined = trace.undefined or self._why_unjudged(case, verbatim)
        if not self.backend.is_remote:
            return list(self._run_here(case, pipeline, trace))
        if trace.run_options.without_script:
            return without_script.run(self.backend, case, pipeline, trace)
        outputs = self._run_remotely(case, pipeline, trace)
        if not pipeline.runs:
            return case.expected
        if verbatim and verbatim.unevaluable:
            baseline.count(outputs, trace)
            return []
        return outputs

    def _run_remotely(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        """Run the pipeline's script in the other interpreter, and return what it returns."""
        script = ScriptWriter(remote=True)
        self._write(script, case, pipeline)
        with self._remote_errors(case, pipeline, trace):
            return self._run_script(case, script, trace)

    def _run_script(self, case: Case, script: ScriptWriter, trace: RunContext) -> list[Array]:
        """Run a script on the case in the other interpreter. Raises `WrongAnswer` or a `RemoteError`."""
        ending = f"run = {script.call(returning_wrong_answers, 'run')}"
        source = "\n".join([format_of(case).script(case), script.source(), ending])
        return self._reply_to(source, case.inputs, trace)

    def _reply_to(self, source: str, argument: Any, trace: RunContext) -> list[Any]:
        """Return what the script's `run(model, argument)` does in the other interpreter."""
        reply = self.backend._call("run_script", source, argument, trace=trace)
        if isinstance(reply, dict):
            raise WrongAnswer(**reply)
        return list(reply)

    def script(self, case: Case, pipeline: Pipeline) -> str:
        script = ScriptWriter()
        self._write(script, case, pipeline)
        return script.source()

    def conditions(self, case: Case) -> Mapping[str, Condition]:
        native = {NATIVE: NATIVE_CONDITION} if self.backend.target == "llvm" else {}
        threads = USUAL_CONDITIONS[THREADS]._replace(share=1.0 if self._has_parallel_loop(case) else 0.0)
        return native | USUAL_CONDITIONS | {THREADS: threads}

    def production_of_route(
        self, case: Case, route: Pipeline, conditions: tuple[str, ...]
    ) -> Pipeline | None:
        if not (route.runs and self._suits_production(case, route)):
            return None
        return replace(
            route, name=PRODUCTION, options=route.options | {ROUTE: route.name}, conditions=conditions
        )

    def run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        if not self.backend.is_remote:
            return self._run_in_turn_here(case, pipeline, plan, trace)
        script = ScriptWriter(remote=True)
        self._write_compiled(script, case, pipeline)
        in_turn = (
            f"lambda model, plan: {script.name(reuse.run_in_turn)}(compiled(model, plan['inputs']), **plan)"
        )
        ending = f"run = {script.call(returning_wrong_answers, in_turn)}"
        source = "\n".join([format_of(case).script(case), script.source("compiled"), ending])
        with self._remote_errors(case, pipeline, trace):
            return [(outputs, count) for outputs, count in self._reply_to(source, plan._asdict(), trace)]

    def production_script(self, case: Case, pipeline: Pipeline) -> str:
        script = ScriptWriter()
        self._write_compiled(script, case, pipeline)
        return script.source("compiled")
