"""torch as the engine sees it. A program is one call, or a whole program of stage high, and each kind has its class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...core.case import Case, definition
from ...core.errors import InvalidProgram, UsageError
from ...core.format.reductions import Reducer, Reduction
from ...core.installation.formats import FormatEntry
from ..calls.call import Call
from ..calls.format import CallFormat
from ..torch_programs import passes
from ..torch_programs.format import ProgramFormat, is_stored_program
from ..torch_programs.program import Program


def _by_kind(name: str) -> Any:
    """Return a method that hands a whole program, or its case, to the method of this name in `ProgramFormat`."""

    def method(self: Torch, subject: Any, /, *arguments: Any, **keywords: Any) -> Any:
        program = definition(subject) if isinstance(subject, Case) else subject
        owner = self._programs if isinstance(program, Program) else super(Torch, self)
        return getattr(owner, name)(subject, *arguments, **keywords)

    return method


def _only_for(kind: type, reducer: Reducer) -> Reducer:
    return lambda case: (
        reducer(case) if isinstance(definition(case), kind) else Reduction(0, lambda kept: case)
    )


class _Keys(msgspec.Struct):
    """As much of a stored program as tells its kind."""

    body: msgspec.Raw = msgspec.Raw()


class Torch(CallFormat):
    """The format torch. What it inherits serves single calls, and the modules that a user's pass gives."""

    absolute = "torch.abs"
    support_modules = ("torch", "sympy")

    def __init__(self, entry: FormatEntry) -> None:
        super().__init__(entry)
        self._programs = ProgramFormat(entry)

    bind = _by_kind("bind")
    build = _by_kind("build")
    copy = _by_kind("copy")
    cut = _by_kind("cut")
    data_dtypes = _by_kind("data_dtypes")
    diagram = _by_kind("diagram")
    encode = _by_kind("encode")
    evaluate = _by_kind("evaluate")
    families = _by_kind("families")
    isolate = _by_kind("isolate")
    jittered = _by_kind("jittered")
    long_extents = _by_kind("long_extents")
    names = _by_kind("names")
    ops = _by_kind("ops")
    output_names = _by_kind("output_names")
    properties = _by_kind("properties")
    render = _by_kind("render")
    retyped = _by_kind("retyped")
    script = _by_kind("script")
    sees_changes = _by_kind("sees_changes")
    shortened = _by_kind("shortened")
    subcases = _by_kind("subcases")
    support_keys = _by_kind("support_keys")
    tensors = _by_kind("tensors")
    to_default_format = _by_kind("to_default_format")
    undefined = _by_kind("undefined")
    value_class = _by_kind("value_class")

    def decode(self, data: bytes) -> Any:
        is_whole = bool(msgspec.json.decode(data, type=_Keys).body)
        return self._programs.decode(data) if is_whole else super().decode(data)

    def read(self, path: Path) -> Any:
        return self._programs.read(path) if is_stored_program(path) else super().read(path)

    def validate(self, program: Any) -> None:
        if isinstance(program, Program):
            self._programs.validate(program)
        else:
            super().validate(program)
            passes.validate(program)

    def structural_reducers(self) -> Sequence[Reducer]:
        return _of_both(super().structural_reducers(), self._programs.structural_reducers())

    def cosmetic_reducers(self) -> Sequence[Reducer]:
        return _of_both(super().cosmetic_reducers(), self._programs.cosmetic_reducers())

    def adopted(self, case: Case) -> Case:
        """Return the case of a user's own module as a program, which can go to another process and be shrunk."""
        if isinstance(definition(case), Call | Program):
            return case
        from ..torch_programs.objects import of_module

        try:
            program, inputs = of_module(case.program, case.inputs)
        except InvalidProgram as error:
            raise UsageError(f"cannot make a program of {type(case.program).__name__}: {error}") from error
        return Case(program, inputs, origin=case.origin, format=self.name)

    def apply_pass(self, case: Case, program: Any, transform: Any, call: Callable[..., Any]) -> Any:
        return passes.applied(case, program, transform, call)

    def has_changed(self, case: Case, program: Any) -> bool:
        return passes.has_changed(program)

    def terms(self, program: Any) -> list[str]:
        return passes.operators(program)


def _of_both(of_calls: Sequence[Reducer], of_programs: Sequence[Reducer]) -> list[Reducer]:
    return [
        *(_only_for(Call, each) for each in of_calls),
        *(_only_for(Program, each) for each in of_programs),
    ]
