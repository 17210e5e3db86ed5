"""Reads and checks programs that come from outside."""

from __future__ import annotations

import ast
import atexit
import functools
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ...core.errors import InvalidProgram, UsageError
from ...core.files import read_text
from ...core.files.versioned import VersionedReader
from ...core.messages import clip
from ...remote.helper import HelperFailed, HelperProcess
from ..tvm_process import tvm_process
from ..tvmscript.directives import directives
from ..tvmscript.screen import screened
from ..tvmscript.verbatim import IMPORT_HINT, with_main
from . import contracts, misprints, printer
from .nodes import SCHEMA, Program, Step
from .registry import operators

MAX_FILE_BYTES = 64 * 2**20
_READER = VersionedReader(SCHEMA, MAX_FILE_BYTES, schema_required=False)
_SCRIPTS = f"{__package__}.scripts"
#: Names, operators, numbers, and the values of attributes, such as "NCHW" or "ab,bc->ac".
_PLAIN = re.compile(r"[\w .,+*/%<>=!-]*", re.ASCII)


def read(path: Path) -> Program:
    """Read a file of TVMScript, or of our own JSON. Raises `UsageError`."""
    try:
        text = read_text(path, MAX_FILE_BYTES)
        if path.suffix.lower() == ".json":
            program = _READER.decode_json(text, Program)
            check(program)
            return program
        with closing(tvm_process()) as tvm:
            return from_script(text, tvm)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError, InvalidProgram, HelperFailed) as error:
        raise UsageError(f"cannot read {path} as a Relax program: {clip(str(error), 1000)}") from error


def from_script(text: str, tvm: HelperProcess) -> Program:
    """Return the program of a script, which TVM parses in a process of its own, since it may crash.

    Raises `InvalidProgram` or `HelperFailed`.
    """
    try:
        typed = screened(text, operators())
        verbatim = with_main(typed, "relax")
    except InvalidProgram as error:
        raise InvalidProgram(f"{error}{IMPORT_HINT}") from error
    steps = [step for line, _, value in directives(typed, ["passes"]) for step in _steps(line, value)]
    program = msgspec.json.decode(
        tvm.call(_SCRIPTS, "parse", msgspec.json.encode(verbatim), typed), type=Program
    )
    if steps:
        unknown = sorted({step.name for step in steps} - set(tvm.call(_SCRIPTS, "passes")))
        if unknown:
            raise InvalidProgram(f"the comment 'passes' names {unknown[0][:40]}, which is no Relax pass")
    program = replace(program, steps=tuple(steps))
    check(program)
    return program


def _steps(line: int, text: str) -> Iterator[Step]:
    """Yield the passes of a comment such as `# passes: FoldConstant, BindSymbolicVars(binding_map=['n'])`."""
    try:
        listed = ast.parse(f"[{text}]", mode="eval").body
        if not isinstance(listed, ast.List):
            raise ValueError
        for item in listed.elts:
            match item:
                case ast.Name(name):
                    yield Step(name)
                case ast.Call(ast.Name(name), [], keywords):
                    arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
                    yield Step(name, msgspec.json.decode(msgspec.json.encode(arguments)))
                case _:
                    raise ValueError
    except (SyntaxError, ValueError, TypeError, MemoryError):
        problem = "the comment 'passes' must list names of passes, with commas, and with literals as keywords"
        raise InvalidProgram(f"line {line}: {problem}") from None


class Printed(NamedTuple):
    """A program as TVM prints it, for people and for reproducers."""

    text: str
    #: TVMScript that parses as the same module, or else TVM's JSON.
    exact: str


@functools.cache
def _printer() -> HelperProcess:
    tvm = tvm_process()
    atexit.register(tvm.close)
    return tvm


@functools.lru_cache(maxsize=16)
def _printed(program: bytes) -> Printed:
    try:
        return Printed(*_printer().call(_SCRIPTS, "show", program))
    except HelperFailed:
        ours = printer.script(msgspec.json.decode(program, type=Program))
        return Printed(ours, ours)


def printed(program: Program) -> Printed:
    """Return TVM's print of a program, from a process of its own. Only TVM can print one with a foreign part."""
    return _printed(msgspec.json.encode(program))


def _strings(value: Any) -> Iterator[str]:
    """Yield every string in a nest of plain values, keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _strings(part)


def check(program: Program) -> None:
    """Raise `InvalidProgram` unless the program's script is safe to parse."""
    if program.schema != SCHEMA:
        raise InvalidProgram(f"it has format {program.schema}, and this pytest-aifuzz reads only {SCHEMA}")
    if "main" not in program.functions or (program.misprint and program.misprint.kind not in misprints.KINDS):
        raise InvalidProgram("it has no function main, or an unknown misprint")
    # The trees of a user's script are only interpreted.
    printed_part = program.steps if program.verbatim else program
    for text in _strings(msgspec.to_builtins(printed_part, builtin_types=[bytes])):
        if not _PLAIN.fullmatch(text.replace("|", "")):
            raise InvalidProgram(f"{text[:80]!r} is neither a name nor a plain value")
    if problem := contracts.unsafe_request(program):
        raise InvalidProgram(problem)
    if program.verbatim:
        if program.foreign or screened(program.verbatim.text, operators()) != program.verbatim.text:
            raise InvalidProgram("its script is not in the form that has passed the allow-list")
        return
    try:
        screened(printer.script(program, standalone=True), operators())
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidProgram(f"it is malformed: {error!r}") from error
