"""Reads the program that a user names, whatever its format."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..core import registry
from ..core.errors import InvalidProgram, UsageError
from ..programs.tvmscript.verbatim import format_of_script


class Named(NamedTuple):
    """A program from the command line."""

    format: str
    program: Any
    #: What to call it in a finding.
    origin: str


def read(path: Path) -> Named:
    name = _format_of(path)
    registry.require_format(name)
    format = registry.load_format(name)
    program = format.read(path)
    try:
        if name in ("torch", "keras"):  # Only their library can say what is an operator.
            format.validate(program)
    except InvalidProgram as error:
        raise UsageError(f"cannot run {path}: {error}") from error
    return Named(name, program, path.name)


def _format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".py"):
        return "onnx"
    start = b""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(2**20).replace(b"\0", b"")
    if suffix == ".py":
        return format_of_script(start.decode(errors="replace").replace("\r", "\n").lstrip("\ufeff\ufffd"))
    if own := re.search(rb'"format"\s*:\s*"(relax|tir)"', start):
        return own[1].decode()
    from ..programs.calls.format import read as read_call

    return read_call(path).library
