"""The oracle for TVM's printer."""

from __future__ import annotations

import re
from typing import Any

from .....core.case import Array, Case
from .....core.pipeline import Pipeline
from .....programs.tvmscript.answers import WrongAnswer
from ...script_writer import ScriptWriter
from ..building import NOTHING_WRONG
from ..inferred_types import module_of
from ..standalone import parse
from .oracle import CheckRequest, CheckTask, Oracle, ProgramKind


class RoundTripOracle(Oracle):
    """Printing a program and parsing the text must give the same program."""

    name = "round trip"

    def applies_to(self, request: CheckRequest) -> bool:
        return request.kind in (ProgramKind.WELL_TYPED, ProgramKind.SCRIPT)

    def check(self, task: CheckTask) -> list[Array]:
        must_round_trip(module_of(task.case))
        return task.case.expected

    def write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        script.add(script.call(must_round_trip, script.call(parse, "model")), NOTHING_WRONG)


def must_round_trip(module: Any) -> None:
    """Raise `WrongAnswer` unless the module's own print parses as the module."""
    import tvm

    parsed = tvm.script.from_source(module.script(show_meta=True))
    try:
        tvm.ir.assert_structural_equal(parsed, module)
    except ValueError as error:
        field = re.search(r"<root>\S*\.(\w+)", str(error))
        part = field[1] if field else "some part"
        raise WrongAnswer(f"the printed program parses as another, in {part}\n{error}") from None
