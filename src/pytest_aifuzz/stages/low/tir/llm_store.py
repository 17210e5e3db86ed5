"""What `aifuzz llm` has had accepted: `DIR/low/{seeds,patterns,mutants}.jsonl`, with one entry on each line."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ....core import notices
from ....core.errors import InvalidProgram, UsageError
from ....core.files import decode_text, read_text, write_atomically
from ....programs.tir import program as programs
from ....programs.tir.program import Program
from . import pattern
from .pattern import TirPattern
from .seed import TirSeed

SCHEMA = 1
FOLDER = "low"
MAX_BYTES = 64 * 2**20


class Mutant(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    #: That of its seed.
    operator: str
    #: The pass that changes it, and does not change its seed.
    target: str
    program: Program
    model: str


Entry = TypeVar("Entry", TirSeed, TirPattern, Mutant)
_NAMES = {TirSeed: "seeds", TirPattern: "patterns", Mutant: "mutants"}


class _Line(msgspec.Struct):
    schema: int
    entry: msgspec.Raw = msgspec.Raw(b"null")


def path_of(directory: Path, kind: type[Entry]) -> Path:
    return directory / FOLDER / f"{_NAMES[kind]}.jsonl"


def _checked(entry: Any) -> Any:
    """Whoever wrote the file, nothing in it is trusted."""
    if isinstance(entry, TirPattern):
        pattern.check(entry)
    elif isinstance(entry, Mutant):
        return msgspec.structs.replace(entry, program=programs.checked(entry.program))
    else:
        programs.checked(Program(source=entry.source))
    return entry


def _entries(path: Path, kind: type[Entry]) -> Iterator[Entry]:
    for number, text in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
        try:
            if text.strip():
                if (line := msgspec.json.decode(text, type=_Line)).schema > SCHEMA:
                    raise InvalidProgram(f"it has format {line.schema}, and needs a newer pytest-aifuzz")
                yield _checked(msgspec.json.decode(line.entry, type=kind))
        except (msgspec.MsgspecError, RecursionError, InvalidProgram) as error:
            notices.warn(f"line {number} of {path} is set aside: {error}")


def read(directory: Path | None, kind: type[Entry]) -> list[Entry]:
    """What cannot be read is named in a warning, and left where it is."""
    if directory is None or not (path := path_of(directory, kind)).exists():
        return []
    try:
        return list({msgspec.json.encode(entry): entry for entry in _entries(path, kind)}.values())
    except (OSError, ValueError) as error:
        notices.warn(f"{path} is set aside: {error}")
        return []


def add(directory: Path, entry: Entry) -> bool:
    """Append it, unless it is there. Raises `UsageError`."""
    path = path_of(directory, type(entry))
    line = msgspec.json.encode(_Line(SCHEMA, msgspec.Raw(msgspec.json.encode(entry))))
    try:
        data = path.read_bytes() if path.exists() else b""
        if (plain := decode_text(data).encode()) != data or not data:
            write_atomically(path, plain)
        if line in plain:
            return False
        with path.open("ab") as file:
            # A line that an interruption has cut short must not take this one with it.
            file.write(b"\n" * (plain[-1:] not in b"\n") + line + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write to {path}: {getattr(error, 'strerror', error)}") from error
    return True
