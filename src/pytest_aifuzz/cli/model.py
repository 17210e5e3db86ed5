"""Reads the program that a user names, whatever its format."""

from __future__ import annotations

import argparse
import re
from contextlib import suppress
from pathlib import Path

from ..core import registry
from ..core.case import Case
from ..core.errors import InvalidProgram, UsageError


def _format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".py"):
        return "onnx"
    start = b""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(2**20).replace(b"\0", b"")
    if suffix == ".py":
        return (
            "tir" if b"prim_func" in start and not re.search(rb"@\s*(R|relax)\.function", start) else "relax"
        )
    if own := re.search(rb'"format"\s*:\s*"(relax|tir)"', start):
        return own[1].decode()
    from ..programs.calls.format import read

    return read(path).library


def case(options: argparse.Namespace) -> Case:
    from ..core.arrays import read_npz

    name = _format_of(options.model)
    registry.require_format(name)
    format = registry.load_format(name)
    program = format.read(options.model)
    try:
        if name in ("torch", "keras"):  # Only their library can say what is an operator.
            format.validate(program)
    except InvalidProgram as error:
        raise UsageError(f"cannot run {options.model}: {error}") from error
    return format.bind(program, options.inputs and read_npz(options.inputs), options.model.name)


def stage(case: Case) -> str:
    return "load" if case.format in ("torch", "keras") else "low" if case.format == "tir" else "high"
