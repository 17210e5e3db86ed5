"""The files of mined patterns: JSON Lines, with a label first and then one pattern on each line."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from ...core import notices
from ...core.arrays import Packed
from ...core.files import read_text, write_atomically
from ...core.files.versioned import require_known_json

SCHEMA = 1
FOLDER = "patterns"
MAX_BYTES = 256 * 2**20


class Label(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    format: str
    #: What was mined, and with which release of the compiler.
    source: str
    version: str


class Mined(msgspec.Struct, frozen=True, omit_defaults=True):
    #: The passes that it was found to trigger.
    passes: tuple[str, ...]
    #: As its format encodes it.
    program: bytes
    #: The test, or the model's file.
    origin: str
    #: Empty if any values will do.
    inputs: dict[str, Packed] = {}
    #: The test's pass left it alone.
    near_miss: bool = False

    @property
    def id(self) -> str:
        return hashlib.sha256(" ".join(self.passes).encode() + self.program).hexdigest()[:12]


def path_for(directory: Path, format: str, source: Path | str) -> Path:
    """Mining a source again replaces what it gave before."""
    return directory / FOLDER / f"{format}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:10]}.jsonl"


def write(path: Path, label: Label, patterns: Iterable[Mined]) -> list[Mined]:
    """Returns those that differ."""
    distinct = list({pattern.id: pattern for pattern in patterns}.values())
    write_atomically(path, msgspec.json.Encoder().encode_lines([label, *distinct]))
    return distinct


def set_aside(what: str, reason: object) -> None:
    notices.warn(f"{what} is set aside: {reason}")


def _patterns(path: Path) -> Iterator[Mined]:
    lines = [pair for pair in enumerate(read_text(path, MAX_BYTES).split("\n"), 1) if pair[1].strip()]
    if not lines:
        raise ValueError("it is empty")
    require_known_json(lines[0][1], SCHEMA)
    for number, line in lines[1:]:
        try:
            yield msgspec.json.decode(line, type=Mined)
        except (msgspec.MsgspecError, RecursionError) as error:
            set_aside(f"line {number} of {path}", error)


def read_file(path: Path) -> list[Mined]:
    """What cannot be read is named in a warning, and left where it is."""
    try:
        return list(_patterns(path))
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        set_aside(str(path), error)
        return []


def read(directory: Path | None, format: str) -> list[Mined]:
    paths = sorted((directory / FOLDER).glob(f"{format}-*.jsonl")) if directory else ()
    return list({pattern.id: pattern for path in paths for pattern in read_file(path)}.values())
