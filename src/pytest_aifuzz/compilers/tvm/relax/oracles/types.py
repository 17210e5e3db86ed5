"""The oracle for type inference."""

from __future__ import annotations

from .....core.case import Array, Case, definition
from .....core.pipeline import Pipeline
from .....programs.relax.nodes import Program
from ...script_writer import ScriptWriter
from ..building import NOTHING_WRONG
from ..inferred_types import must_infer
from ..standalone import must_be_well_formed, parse
from .oracle import CheckRequest, CheckTask, Oracle, ProgramKind


class TypesOracle(Oracle):
    """TVM must accept a well-typed program, and infer the type that the generator aimed for at each binding."""

    name = "types"

    def applies_to(self, request: CheckRequest) -> bool:
        return request.kind is ProgramKind.WELL_TYPED

    def check(self, task: CheckTask) -> list[Array]:
        case, program = task.case, definition(task.case)
        if isinstance(program, Program) and not program.verbatim:
            case._program = must_infer(program)  # The other oracles then need not build the module again.
        must_be_well_formed(case.program)
        return case.expected

    def write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        # `must_infer` needs our trees. The text has their types as annotations instead.
        script.add("# The parser compares each annotation with the type that it infers.")
        script.add(script.call(parse, "model"), NOTHING_WRONG)
