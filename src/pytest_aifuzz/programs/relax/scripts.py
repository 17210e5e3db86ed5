"""Runs TVM's own parser and printer, in a `HelperProcess`. Importing this imports TVM."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec
import tvm
from msgspec.structs import asdict, replace

from ...core.errors import InvalidProgram, Unevaluable
from ..tir.meaning import MeaningReader
from ..tvmscript import parsing
from ..tvmscript.screen import screened
from ..tvmscript.verbatim import Verbatim
from . import nodes as n
from . import printer
from .builder import build
from .editing import with_flat_parameters
from .reader import ModuleReader


def program_of(verbatim: Verbatim, module: Any) -> n.Program:
    """Return the program of a user's script.

    If the trees cannot hold the module, they have just the signature of `main`.
    """
    members = {str(name.name_hint): function for name, function in module.functions_items()}
    script = n.RelaxScript(**asdict(verbatim), bounds=_bounds(members["main"]))
    reader = ModuleReader(members, MeaningReader)
    try:
        reader.member("main")
        return with_flat_parameters(
            n.Program(functions=reader.functions, kernels=reader.kernels, verbatim=script)
        )
    except Unevaluable as error:
        script = replace(script, unevaluable=str(error))
    reader, parameters = ModuleReader({}), {}
    try:
        parameters = {reader.names.of(p): reader.type(p.ty) for p in members["main"].params}
    except Unevaluable as error:
        script = replace(script, unrunnable=str(error))
    main = n.Function(parameters, n.Body((), n.Tuple(())))
    return with_flat_parameters(n.Program(functions={"main": main}, verbatim=script))


def _bounds(function: Any) -> dict[str, tuple[int, int]]:
    """Return the least and the greatest size that a function's attributes allow for each symbolic variable."""

    def numbers(end: str) -> dict[str, int]:
        table = function.attrs.get(f"tir_var_{end}_bound")
        if not hasattr(table, "items"):
            return {}
        values = {str(name): getattr(x, "value", x) for name, x in table.items()}
        return {name: value for name, value in values.items() if isinstance(value, int)}

    lower, upper = numbers("lower"), numbers("upper")
    return {name: (lower.get(name, 0), upper.get(name, 2**31)) for name in {*lower, *upper}}


def parse(verbatim: bytes, as_typed: str) -> bytes:
    """Return the JSON of a script's program. Errors quote `as_typed`."""
    given = msgspec.json.decode(verbatim, type=Verbatim)
    return msgspec.json.encode(program_of(given, parsing.module(given.text, as_typed)))


def passes() -> list[str]:
    return [name for name in dir(tvm.relax.transform) if name[0].isupper()]


def portable(program: n.Program, module: Any) -> n.Program:
    """Return the program with our own print as its script, which older releases parse too, if that is the very same module."""
    if not program.verbatim or program.verbatim.unevaluable or "metadata[" in program.verbatim.text:
        return program
    with suppress(InvalidProgram):
        text = screened(printer.script(program, standalone=True))
        if parsing.parses_as(text, module):
            return replace(program, verbatim=replace(program.verbatim, text=text))
    return program


def show(program: bytes) -> list[str]:
    """Return the two texts of a `storage.Printed`, for the JSON of a program."""
    module = build(msgspec.json.decode(program, type=n.Program))
    text = module.script(show_meta=True)
    with suppress(InvalidProgram):
        if parsing.parses_as(screened(text), module):
            return [text, text]
    return [text, tvm.ir.save_json(module)]
