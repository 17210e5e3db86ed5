"""Gets the program of a case, whether it was generated or a user made it of TVM's objects."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ...core.case import Case, definition
from ...core.errors import InvalidProgram, Unevaluable
from .program import Program, from_text

#: It only pads memory.
_ALIGNMENT = re.compile(r'(?m)^ *T\.sblock_attr\(\{"buffer_dim_align": [][\d, ]*\}\)\n')


class Transformed(NamedTuple):
    """What a user's pass has made of a program. It may be too far lowered to be read."""

    program: Program
    module: Any


def lifted(module: Any) -> Program:
    """Return the program of an IRModule or a PrimFunc, by parsing its print. Raises `Unevaluable`."""
    try:
        return from_text(_ALIGNMENT.sub("", module.script()))
    except InvalidProgram as error:
        raise Unevaluable(f"the interpreter cannot read this TIR: {error}") from error


def program_of(case: Case) -> Program:
    """Return the case's program. After a user's pass, that is the one from before the pass."""
    program = definition(case)
    if isinstance(program, Transformed):
        return program.program
    return program if isinstance(program, Program) else lifted(program)
