"""Reads a user's script with TVM's parser, in a `HelperProcess`. Importing this imports TVM."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from ...core.errors import InvalidProgram, Unevaluable
from ..tvmscript import parsing
from ..tvmscript.verbatim import Verbatim
from . import parser, printer
from .meaning import MeaningReader, index_type
from .nodes import Kernel
from .program import TirScript
from .reader import Names


def script_of(verbatim: Verbatim, module: Any) -> TirScript:
    """Return the script with as much of its meaning as can be read, and the reason for what is missing."""
    function = module["main"]
    script = TirScript(**asdict(verbatim), kernel=Kernel((), ()))
    index = index_type(function)
    try:
        script = replace(
            script, kernel=Kernel(MeaningReader(Names(), index).parameters(function), (), (), index)
        )
    except Unevaluable as error:
        return replace(script, unrunnable=str(error))
    try:
        return replace(script, kernel=MeaningReader(Names(), index).kernel(function))
    except Unevaluable as error:
        return replace(script, unevaluable=str(error))


def portable(script: TirScript, module: Any) -> TirScript:
    """Return the script with our own print as its text, which older releases parse too, if that is the very same module."""
    with suppress(InvalidProgram):
        text = printer.script(parser.parse(script.text))
        if parsing.parses_as(text, module):
            return replace(script, text=text)
    return script


def parse(verbatim: bytes, as_typed: str, our_print: str) -> bytes | None:
    """Return the JSON of the `TirScript`, or None if our print of it, which may be "", is the very same module."""
    given = msgspec.json.decode(verbatim, type=Verbatim)
    module = parsing.module(given.text, as_typed)
    if our_print and parsing.parses_as(our_print, module):
        return None
    return msgspec.json.encode(script_of(given, module))
