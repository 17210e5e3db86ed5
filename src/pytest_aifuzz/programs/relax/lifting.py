"""Gets the program of a case, whether that holds one of ours or a real IRModule."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary

from ...core.case import Case, definition
from . import editing, reader
from .nodes import Program

_READ: WeakKeyDictionary[Case, Program] = WeakKeyDictionary()


def program_of(case: Case) -> Program:
    """Return the case's program as our trees. Raises `Unevaluable` for a module that has what the interpreter lacks."""
    if isinstance(program := definition(case), Program):
        return program
    if case not in _READ:
        _READ[case] = _with_names_of_inputs(reader.read(program), program, case.inputs)
    return _READ[case]


def _with_names_of_inputs(program: Program, module: Any, inputs: Collection[str]) -> Program:
    """Give parameters back the names by which the inputs go, such as `input`, which the reader has had to change."""
    if inputs and not set(program.main.parameters) <= set(inputs) and "main" in module:
        own = [str(parameter.name) for parameter in module["main"].params]
        taken = editing.names(program) - set(program.main.parameters)
        if (
            sorted(own) == sorted(inputs)
            and taken.isdisjoint(own)
            and len(own) == len(program.main.parameters)
        ):
            return editing.renamed(program, dict(zip(program.main.parameters, own, strict=True)))
    return program
