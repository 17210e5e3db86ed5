"""Makes programs of the TVM objects in a user's file, for `importing`. Importing this imports TVM."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from msgspec.structs import replace

from ...core.errors import InvalidProgram, choose
from ..relax import scripts as relax_scripts
from ..relax import storage
from ..tir import reading, schedules, trees
from ..tir import scripts as tir_scripts
from ..tir.program import Program, checked
from . import parsing
from .screen import screened
from .verbatim import Verbatim, with_main

KINDS = "an IRModule, a PrimFunc, a Relax function or a Schedule"
#: A schedule does not keep the module that it started from. Holding the schedule keeps its handle from being reused.
_STARTS: dict[int, tuple[Any, Any]] = {}


class Member(NamedTuple):
    """A function of a module, which may call the others."""

    module: Any
    name: str


@contextmanager
def watching() -> Iterator[None]:
    """Note the module that each schedule starts from."""
    kind = tvm.s_tir.Schedule
    construct, copy = kind.__init__, kind.copy

    def constructed(self: Any, *arguments: Any, **keywords: Any) -> None:
        construct(self, *arguments, **keywords)
        _STARTS[self.__chandle__()] = self, copy(self).mod

    def copied(self: Any) -> Any:
        other = copy(self)
        if self.__chandle__() in _STARTS:
            _STARTS[other.__chandle__()] = other, _STARTS[self.__chandle__()][1]
        return other

    kind.__init__, kind.copy = constructed, copied
    try:
        yield
    finally:
        kind.__init__, kind.copy = construct, copy


def takes(thing: object) -> bool:
    """Return whether `converted` can make a program of this object."""
    return isinstance(
        thing, (tvm.IRModule, tvm.tirx.PrimFunc, tvm.relax.Function, tvm.s_tir.Schedule, Member)
    )


def member(thing: Any, name: str) -> Any:
    """Return a function of a module, or the module of a schedule."""
    if isinstance(thing, tvm.IRModule):
        return Member(thing, choose("function", name, list(_functions(thing))))
    return getattr(thing, choose("member", name, ["mod"] if isinstance(thing, tvm.s_tir.Schedule) else []))


def converted(thing: Any) -> tuple[str, Any, list[list[str]]]:
    """Return the format, the program, and the lists of names that its inputs may have. Raises `InvalidProgram`."""
    if isinstance(thing, tvm.s_tir.Schedule):
        return _tir(_of_schedule(thing))
    thing, entry = thing if isinstance(thing, Member) else (thing, "")
    if entry:
        functions = [thing[entry]]
    elif isinstance(thing, tvm.IRModule):
        functions = list(_functions(thing).values())
    else:
        functions = [thing]
    if not any(isinstance(function, tvm.relax.Function) for function in functions):
        return _tir(_of_kernel(thing, entry))
    verbatim = _verbatim(thing, "relax", entry)
    module = parsing.module(verbatim.text)
    program = relax_scripts.portable(relax_scripts.program_of(verbatim, module), module)
    storage.check(program)
    return "relax", program, [list(program.main.parameters)]


def _functions(module: Any) -> dict[str, Any]:
    return {str(name.name_hint): function for name, function in module.functions_items()}


def _verbatim(thing: Any, format: str, entry: str) -> Verbatim:
    """Return the object's print. A program is stored as text, so that must pass the screen like any other."""
    try:
        text = screened(thing.script(show_meta=True))
    except InvalidProgram as error:
        raise InvalidProgram(f"it cannot be stored safely, since in TVM's print of it, {error}") from error
    module = thing if isinstance(thing, tvm.IRModule) else tvm.IRModule({"main": thing})
    try:
        exact = tvm_ffi.structural_equal(parsing.module(text), module)
    except tvm.error.DiagnosticError as error:
        raise InvalidProgram(
            f"it cannot be stored, since TVM does not parse its own print of it:\n{error}"
        ) from error
    return replace(with_main(text, format, entry), inexact=not exact)


def _of_kernel(thing: Any, entry: str) -> Program:
    """Return the program of a PrimFunc, or of the kernels of a module."""
    if isinstance(thing, tvm.IRModule):
        thing = tvm.IRModule({k: f for k, f in thing.functions_items() if isinstance(f, tvm.tirx.PrimFunc)})
    verbatim = _verbatim(thing, "tir", entry)
    module = parsing.module(verbatim.text)
    return reading.of_script(tir_scripts.portable(tir_scripts.script_of(verbatim, module), module))


def _of_schedule(schedule: Any) -> Program:
    """Return the program that a schedule started from, with its steps, or else with the scheduled module as text."""
    if schedule.__chandle__() not in _STARTS:
        raise InvalidProgram("the function that it started from is not known; name its module, as NAME.mod")
    start = _STARTS[schedule.__chandle__()][1]
    before = {name: f for name, f in _functions(start).items() if isinstance(f, tvm.tirx.PrimFunc)}
    changed = [
        name for name in sorted(before) if not tvm_ffi.structural_equal(before[name], schedule.mod[name])
    ]
    if len(changed) > 1:
        raise InvalidProgram(
            f"it changes several functions, {', '.join(changed)}; give each a schedule of its own"
        )
    entry = changed[0] if changed else ""
    program, scheduled = _of_kernel(start, entry), _of_kernel(schedule.mod, entry)
    assert program.verbatim
    wanted = parsing.module(scheduled.text)
    steps = schedules.steps_of(schedule.trace, parsing.module(program.text), wanted) if changed else ()
    if steps is None:
        return replace(program, verbatim=replace(program.verbatim, scheduled=scheduled.text))
    return replace(program, steps=steps)


def _tir(program: Program) -> tuple[str, Program, list[list[str]]]:
    kernel = program.kernel
    names = [[buffer.name for buffer in buffers] for buffers in (trees.inputs(kernel), kernel.parameters)]
    return "tir", checked(reading.on_its_target(program)), names
