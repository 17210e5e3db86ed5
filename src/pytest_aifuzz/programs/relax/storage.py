"""Reads and checks programs that come from outside."""

from __future__ import annotations

import atexit
import functools
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ...core.errors import InvalidProgram, UsageError
from ...core.files import read_text
from ...core.messages import clip
from ..aside import Aside, Lost
from ..tvmscript.screen import screened
from . import contracts, misprints, printer
from .nodes import SCHEMA, Program
from .registry import operators

MAX_FILE_BYTES = 64 * 2**20
_SCRIPTS = f"{__package__}.scripts"
#: Names, operators, numbers, and the values of attributes, such as "NCHW" or "ab,bc->ac".
_PLAIN = re.compile(r"[\w .,+*/%<>=!-]*", re.ASCII)


def read(path: Path) -> Program:
    """TVMScript, or our own JSON."""
    try:
        text = read_text(path, MAX_FILE_BYTES)
        program = msgspec.json.decode(text if path.suffix.lower() == ".json" else _parse(text), type=Program)
        check(program)
    except (
        OSError,
        ValueError,
        RecursionError,
        msgspec.MsgspecError,
        InvalidProgram,
        Lost,
    ) as error:
        raise UsageError(f"cannot read {path} as a Relax program: {clip(str(error), 1000)}") from error
    return program


def _parse(text: str) -> bytes:
    """In a process of its own, since TVM may crash."""
    source = screened(text)
    with closing(Aside()) as tvm:
        return bytes(tvm.call(_SCRIPTS, "parse", source))


class Printed(NamedTuple):
    text: str
    #: TVMScript that parses as the same module, or else TVM's JSON.
    exact: str


@functools.cache
def _printer() -> Aside:
    atexit.register((tvm := Aside()).close)
    return tvm


@functools.lru_cache(maxsize=16)
def _printed(program: bytes) -> Printed:
    try:
        return Printed(*_printer().call(_SCRIPTS, "show", program))
    except Lost:
        return Printed(*[printer.script(msgspec.json.decode(program, type=Program))] * 2)


def printed(program: Program) -> Printed:
    """Only TVM can print a program with a foreign part, which it does in a process of its own."""
    return _printed(msgspec.json.encode(program))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for part in (
        [*value, *value.values()]
        if isinstance(value, dict)
        else value
        if isinstance(value, list | tuple)
        else ()
    ):
        yield from _strings(part)


def check(program: Program) -> None:
    """Raise `InvalidProgram` unless the program's script is safe to parse."""
    if program.schema != SCHEMA:
        raise InvalidProgram(f"it has format {program.schema}, and this pytest-aifuzz reads only {SCHEMA}")
    if "main" not in program.functions or (program.misprint and program.misprint.kind not in misprints.KINDS):
        raise InvalidProgram("it has no function main, or an unknown misprint")
    for text in _strings(msgspec.to_builtins(program, builtin_types=[bytes])):
        if not _PLAIN.fullmatch(text.replace("|", "")):
            raise InvalidProgram(f"{text[:80]!r} is neither a name nor a plain value")
    if problem := contracts.hazard(program):
        raise InvalidProgram(problem)
    try:
        screened(printer.script(program, standalone=True), operators())
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidProgram(f"it is malformed: {error!r}") from error
