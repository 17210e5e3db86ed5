"""The files of mined patterns: JSON Lines, with a label first and then one pattern on each line."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ...core import notices
from ...core.arrays import Packed
from ...core.files import write_atomically
from ...core.files.merging import Merge, protecting, require_room
from ...core.files.result_directory import MINED_PATTERNS, ResultDirectory
from ...core.files.versioned import Line, UnreadableFile, Versioned, VersionedReader, reading

SCHEMA = 1
_READER = VersionedReader(SCHEMA, max_bytes=256 * 2**20)


class PatternFileLabel(msgspec.Struct, frozen=True, kw_only=True):
    """The first line of a file, which says where its patterns come from."""

    schema: int = SCHEMA
    format: str
    #: What was mined, and with which release of the compiler.
    source: str
    version: str


class PatternRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of a file: a small program that gave some passes work."""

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
    """Return the file for the patterns from one source. Mining it again replaces what it gave before."""
    name = f"{format}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:10]}.jsonl"
    return ResultDirectory(directory).mined_patterns / name


def write(path: Path, label: PatternFileLabel, patterns: Iterable[PatternRecord]) -> list[PatternRecord]:
    """Write a file of patterns without repeats, and return those that are in it."""
    distinct = _distinct(patterns)
    write_atomically(path, msgspec.json.Encoder().encode_lines([label, *distinct]))
    return distinct


def _distinct(patterns: Iterable[PatternRecord]) -> list[PatternRecord]:
    return list({pattern.id: pattern for pattern in patterns}.values())


def set_aside(what: str, reason: object) -> None:
    """Warn that a file, a line or a pattern is not used."""
    notices.warn(f"{what} is set aside: {reason}")


def _read_lines(path: Path) -> list[Line]:
    """Return the lines of a file whose first has a version that we know. Raises `UnreadableFile`."""
    lines = _READER.read_lines(path)
    if not lines:
        raise UnreadableFile("it is empty")
    _READER.decode_json(lines[0].text, Versioned)
    return lines


def read_file(path: Path) -> list[PatternRecord]:
    """Return the patterns in one file. What cannot be read is named in a warning, and left where it is."""
    try:
        lines = _read_lines(path)
    except UnreadableFile as error:
        set_aside(str(path), error)
        return []
    patterns = []
    for line in lines[1:]:
        try:
            with reading():
                patterns.append(msgspec.json.decode(line.text, type=PatternRecord))
        except UnreadableFile as error:
            set_aside(f"line {line.number} of {path}", error)
    return patterns


def read(directory: Path | None, format: str) -> list[PatternRecord]:
    """Return the patterns of one format in a result directory, without repeats."""
    if directory is None:
        return []
    paths = sorted(ResultDirectory(directory).mined_patterns.glob(f"{format}-*.jsonl"))
    return _distinct(pattern for path in paths for pattern in read_file(path))


def merge(job: Merge) -> None:
    """Add the patterns that are new to each file. Lines are only appended, so those that cannot be read stay."""
    for path, target in job.files(MINED_PATTERNS):
        with job.trying(path):
            start = msgspec.json.encode(_read_label(path))
            present: set[str] = set()
            if target.exists():
                with protecting(target):
                    _read_label(target)
                start = _READER.read_text(target).rstrip().encode()
                present = {pattern.id for pattern in read_file(target)}
            if new := _distinct(pattern for pattern in read_file(path) if pattern.id not in present):
                data = start + b"\n" + msgspec.json.Encoder().encode_lines(new)
                require_room(target, len(data), _READER.max_bytes)
                write_atomically(target, data)
                job.added["mined pattern"] += len(new)


def _read_label(path: Path) -> PatternFileLabel:
    return _READER.decode_json(_read_lines(path)[0].text, PatternFileLabel)
