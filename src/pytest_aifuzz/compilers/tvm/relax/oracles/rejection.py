"""The oracle for programs that break a rule of type."""

from __future__ import annotations

import re

from msgspec.structs import replace

from .....core.case import Array, Case, definition
from .....core.outcome import Failure, FailureSite
from .....core.pipeline import Pipeline
from .....programs.relax import bad_operands
from .....programs.relax.format import label, text
from .....programs.relax.nodes import Program
from .....programs.tvmscript.answers import WrongAnswer
from ...script_writer import ScriptWriter
from ..building import NOTHING_WRONG
from .oracle import CheckRequest, CheckTask, Oracle, ProgramKind

#: The parser wraps whatever comes out of a type rule, so a failed check that explains nothing shows only so.
_UNEXPLAINED = r"(?m)\) is false: *$|Index -?\d+ out of bounds \d+|Check failed: [^:\n]*\) *: *$"


class RejectionOracle(Oracle):
    """TVM must reject an ill-typed program, with a diagnostic that explains the fault.

    For a well-typed program of one operator, it runs on variants that each have one bad operand.
    """

    name = "rejection"
    judges_diagnostics = True

    def applies_to(self, request: CheckRequest) -> bool:
        program = request.program
        if request.kind is ProgramKind.WELL_TYPED and isinstance(program, Program):
            return program.trials > 1 and bad_operands.only_call(program) is not None
        return request.kind is ProgramKind.ILL_TYPED

    def variants(self, case: Case, program: Program) -> list[Case]:
        return list(bad_operands.variants(program, case.origin))

    def check(self, task: CheckTask) -> list[Array]:
        must_reject(text(definition(task.case)), required=_is_required(task.case))
        return task.case.expected

    def write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        script.add(script.call(must_reject, "model", required=_is_required(case)), NOTHING_WRONG)

    def failure(self, wrong: WrongAnswer, case: Case, site: FailureSite) -> Failure:
        failure = super().failure(wrong, case, site)
        # The faulty binding alone says which check is missing.
        faulty = next(binding for binding in definition(case).bindings if binding.fault)
        message, key = f"{failure.message} ({faulty.fault})", f"{faulty.fault} in {label(faulty)}"
        return replace(failure, message=message, key=key)


def _is_required(case: Case) -> bool:
    """Return whether TVM must notice the fault at once, and may not leave it to a later check."""
    return bool(definition(case).fault != bad_operands.ODD)


def must_reject(source: str, required: bool) -> None:
    """Parse an ill-typed script. An error must explain itself, and with `required` there must be one."""
    import tvm

    try:
        tvm.script.from_source(source)
    except tvm.error.DiagnosticError as error:
        if re.search(_UNEXPLAINED, str(error)):
            raise
    else:
        if required:
            raise WrongAnswer("an ill-typed program is accepted")
