"""Reads the TIR programs that users bring."""

from __future__ import annotations

import ast
import re
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...core.errors import InvalidProgram, UsageError
from ...core.files import read_text
from ...core.messages import clip
from ...remote.helper import HelperFailed, HelperProcess
from ..tvm_process import tvm_process
from ..tvmscript.directives import directives
from ..tvmscript.screen import screened
from ..tvmscript.verbatim import IMPORT_HINT, with_main
from . import printer
from .parser import parse
from .program import MAX_FILE_BYTES, Program, TirScript, decode, with_directives


def read(path: Path) -> Program:
    """Read a file of TVMScript, or of our own JSON. Raises `UsageError`."""
    try:
        text = read_text(path, MAX_FILE_BYTES)
        if path.suffix.lower() == ".json":
            return decode(text)
        with closing(tvm_process()) as tvm:
            return from_script(text, tvm)
    except (OSError, ValueError, InvalidProgram, HelperFailed) as error:
        raise UsageError(f"cannot read {path} as a TIR program: {clip(str(error), 1000)}") from error


def from_script(text: str, tvm: HelperProcess) -> Program:
    """Return the program of a script as TVM parses it, or else as our own parser does, which also knows outdated names.

    Raises `InvalidProgram` or `HelperFailed`.
    """
    text = re.sub(r"\r\n?", "\n", text)
    names_a_target = "target" in {directive.key for directive in directives(text)}
    ours = _our_print(text)
    try:
        program = _parsed_by_tvm(text, ours, tvm)
    except InvalidProgram as error:
        if not ours:
            raise InvalidProgram(f"{error}{IMPORT_HINT}") from error
        program = Program(source=ours)
    except HelperFailed:
        if not ours:
            raise
        program = Program(source=ours)
    program = with_directives(program, text)
    return program if names_a_target else on_its_target(program)


def _our_print(text: str) -> str:
    """Return our print of the script, or "" if our parser cannot read it."""
    try:
        kernel = parse(text)
    except InvalidProgram:
        return ""
    return printer.script(kernel) if kernel.parameters else ""


def _parsed_by_tvm(text: str, ours: str, tvm: HelperProcess) -> Program:
    """Return a program that keeps the user's text, unless our print `ours` is the very same module."""
    typed = screened(text)
    if ours and ast.dump(ast.parse(typed)) == ast.dump(ast.parse(ours)):
        return Program(source=ours)
    answer = tvm.call(
        f"{__package__}.scripts", "parse", msgspec.json.encode(with_main(typed, "tir")), typed, ours
    )
    return (
        Program(source=ours)
        if answer is None
        else of_script(msgspec.json.decode(answer, type=TirScript), ours)
    )


def of_script(script: TirScript, source: str = "") -> Program:
    return Program(source=source or printer.script(script.kernel), verbatim=script)


def on_its_target(program: Program) -> Program:
    """Return the program for CUDA if it has the threads of a GPU, since it cannot be built for the CPU."""
    scheduled = program.verbatim.scheduled if program.verbatim else ""
    bound = re.search("(thread|block)Idx", "".join([*program.steps, scheduled]))
    by_default = "DefaultGPUSchedule" in program.passes
    return replace(program, target="cuda") if program.is_for_a_gpu or bound or by_default else program
