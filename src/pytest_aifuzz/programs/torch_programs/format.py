"""Whole torch programs as the engine sees them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ...core.case import Array, Case, definition
from ...core.errors import InvalidProgram, UsageError
from ...core.files import read_text
from ...core.files.versioned import UnreadableFile, VersionedReader
from ...core.format.diagram import Diagram
from ...core.format.properties import Property
from ...core.format.reductions import Reducer, Reduction, Reductions
from ...core.format.reference import Undefined
from ...core.messages import clip
from ..calls.format import CallFormat, family, refusal
from ..calls.helper import ask
from . import printing, properties, reducers, reference
from .editing import arrays_of
from .program import SCHEMA, Program, check
from .spelling import VIEWS, VIEWS_IF_THEY_CAN

MAX_FILE_BYTES = 64 * 2**20
_READER = VersionedReader(SCHEMA, MAX_FILE_BYTES)
_BODY = re.compile(r'(?<!\\)"body"\s*:\s*\[')


def is_stored_program(path: Path) -> bool:
    """Say whether a file has a whole program, and not one call. If it has neither, the reader of calls says why."""
    with suppress(OSError, ValueError):
        return bool(_BODY.search(read_text(path, MAX_FILE_BYTES)))
    return False


class ProgramFormat(CallFormat):
    """The part of the format torch that serves a `Program`. Eager is the reference."""

    _reference = reference

    def encode(self, program: Program) -> bytes:
        return msgspec.json.encode(program)

    def decode(self, data: bytes) -> Any:
        return msgspec.json.decode(data, type=Program)

    def read(self, path: Path) -> Any:
        try:
            program = _READER.read_json(path, Program)
            check(program)
        except (UnreadableFile, InvalidProgram) as error:
            raise UsageError(f"cannot read {path} as a torch program: {error}") from error
        return program

    def validate(self, program: Program) -> None:
        ask(reference.validate, self.name, self.encode(program), {})

    def copy(self, program: Program) -> Program:
        return program

    def build(self, program: Program) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return reference.build(program)
        except InvalidProgram as error:
            raise refusal(error) from error

    def bind(self, program: Any, inputs: dict[str, Array] | None, origin: str) -> Case:
        return self._bound(program, {name: program.tensors[name] for name in program.inputs}, inputs, origin)

    def script(self, case: Case) -> str:
        self._ask(reference.validate, case)
        return printing.source(definition(case)).rstrip()

    def render(self, case: Case) -> str:
        shapes = "".join(f"# {name}: {x.dtype}{list(x.shape)}\n" for name, x in case.inputs.items())
        return clip(shapes + re.sub(r"(?m)^(import .*|)\n", "", printing.source(definition(case))).strip())

    def diagram(self, case: Case) -> Diagram:
        return printing.diagram(definition(case))

    def ops(self, case: Case) -> list[str]:
        """Return the operators that are compiled. Those of the caller run in eager."""
        return reducers.operators(case)

    def families(self, case: Case, shapes: bool = False) -> list[str]:
        """Return `ops`, with one name for all views and one for all writes.

        Shrinking leaves a write only where a copy would not do, and then it hardly matters what is written.
        """
        return [
            "write"
            if statement.results is None
            else "view"
            if op in VIEWS | VIEWS_IF_THEY_CAN
            else family(op)
            for op, statement in zip(self.ops(case), definition(case).body, strict=True)
        ]

    def support_keys(self, case: Case) -> list[str]:
        return self.ops(case)

    def names(self, case: Case) -> set[str]:
        program = definition(case)
        return {*program.tensors, *(name for statement in program.statements for name in statement.defines)}

    def output_names(self, case: Case) -> list[str]:
        return list(definition(case).output_names)

    def tensors(self, case: Case) -> list[Array]:
        return [*arrays_of(case).values(), *case.expected]

    def undefined(self, case: Case) -> Undefined:
        return Undefined((self._ask(reference.why_undefined, case),) * len(self.output_names(case)))

    def value_class(self, case: Case) -> str:
        """Return none, since one odd value among many operators does not say which of them is at fault."""
        return ""

    def sees_changes(self, case: Case) -> bool:
        return True

    def subcases(self, case: Case) -> list[Case]:
        return []

    def cut(self, case: Case) -> Reduction:
        return reducers.cut(case)

    def isolate(self, case: Case, ops: Collection[str]) -> Case | None:
        return Reductions.isolate(self, case, ops)

    def structural_reducers(self) -> Sequence[Reducer]:
        return reducers.STRUCTURAL

    def cosmetic_reducers(self) -> Sequence[Reducer]:
        return reducers.COSMETIC

    def long_extents(self, case: Case) -> list[int]:
        return reducers.long_extents(case)

    def shortened(self, case: Case, old: int, new: int, last: bool = False) -> Case | None:
        return reducers.shortened(case, old, new, last)

    def properties(self, case: Case) -> list[Property]:
        return properties.properties(case)

    def data_dtypes(self, case: Case) -> list[str]:
        return properties.data_dtypes(case)

    def retyped(self, case: Case, old: str, new: str) -> Case | None:
        return properties.retyped(case, old, new)
