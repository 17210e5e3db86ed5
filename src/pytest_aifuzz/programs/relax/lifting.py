"""Gets the program of a case, whether that holds one of ours or a real IRModule."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from ...core.case import Case, definition
from . import reader
from .nodes import Program

_READ: WeakKeyDictionary[Case, Program] = WeakKeyDictionary()


def program_of(case: Case) -> Program:
    """Return the case's program as our trees. Raises `Unevaluable` for a module that has what the interpreter lacks."""
    if isinstance(program := definition(case), Program):
        return program
    if case not in _READ:
        _READ[case] = reader.read(program)
    return _READ[case]
