"""Tells apart the formats whose files have the same suffix. These are the detectors of their `FormatEntry`."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from ..core.files import read_text
from .tvmscript.verbatim import format_of_script

_MAX_BYTES = 64 * 2**20
_TRITON_KERNEL = re.compile(r"(?m)^@triton\.jit\b")
_TVM_PROGRAM = re.compile(r'"format"\s*:\s*"(relax|tir)"')


def _text(path: Path) -> str:
    """Return the text of a file, or "" if it has none. The reader of the format then says what is wrong."""
    with suppress(OSError, ValueError):
        return read_text(path, _MAX_BYTES)
    return ""


def format_of_tvm_file(path: Path) -> str:
    """Return "relax" or "tir" for TVMScript and for a stored program of either, and else ""."""
    if path.suffix.lower() == ".py":
        return format_of_script(_text(path).replace("\r", "\n"))
    match = _TVM_PROGRAM.search(_text(path))
    return match[1] if match else ""


def format_of_triton_file(path: Path) -> str:
    """Return "triton" for a file with a kernel of Triton, and else ""."""
    return "triton" if _TRITON_KERNEL.search(_text(path).replace("\r", "\n")) else ""


def library_of_call(path: Path) -> str:
    """Return "torch" or "keras" for a stored call or torch program, or raise `UsageError`."""
    from .calls.format import read
    from .torch_programs.format import is_stored_program

    return "torch" if is_stored_program(path) else read(path).library
