"""Reads the program that a user names, whatever its format."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..core import registry
from ..core.case import Array
from ..core.errors import InvalidProgram, UsageError
from ..programs.tvmscript.verbatim import format_of_script

_IMPORT = re.compile(r"(.+\.py):([^/]*)", re.IGNORECASE | re.DOTALL)


class Named(NamedTuple):
    """A program from the command line."""

    format: str
    program: Any
    #: What to call it in a finding.
    origin: str
    #: Those of the file's own `example_inputs()`.
    inputs: dict[str, Array] | None = None


def read(path: Path, with_examples: bool = True) -> Named:
    """Only the form `FILE.py:NAME` executes a file, and only it can have example inputs."""
    # A file that really has such a name is data like any other.
    if (form := _IMPORT.fullmatch(str(path))) and not path.exists():
        return _imported(Path(form[1]), form[2].strip(), with_examples)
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


def _imported(path: Path, name: str, with_examples: bool) -> Named:
    from ..programs.importing import load

    if not all(word.isidentifier() for word in name.split(".")):
        raise UsageError(f"expected FILE.py:NAME with the name of a variable of the file, got {name!r}")
    format, program, inputs = load(path, name, with_examples)
    return Named(format, program, f"{path.name}:{name}", inputs)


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
