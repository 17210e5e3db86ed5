"""The oracle for TVM's parser."""

from __future__ import annotations

from contextlib import suppress

from .....core.case import Array, Case, definition
from .....core.pipeline import Pipeline
from .....programs.relax.format import text
from ...script_writer import ScriptWriter
from ..building import NOTHING_WRONG
from .oracle import CheckRequest, CheckTask, Oracle, ProgramKind


class ParserOracle(Oracle):
    """The parser must answer a faulty script with a diagnostic, unless the fault happens to be harmless."""

    name = "parser"
    judges_diagnostics = True

    def applies_to(self, request: CheckRequest) -> bool:
        return request.kind is ProgramKind.MISPRINTED

    def check(self, task: CheckTask) -> list[Array]:
        must_answer(text(definition(task.case)))
        return task.case.expected

    def write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        script.add(script.call(must_answer, "model"), NOTHING_WRONG)


def must_answer(source: str) -> None:
    """Parse a script, and let out any error other than a diagnostic."""
    import tvm

    with suppress(tvm.error.DiagnosticError):
        tvm.script.from_source(source)
