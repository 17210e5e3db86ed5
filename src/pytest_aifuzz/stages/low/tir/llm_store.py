"""What `aifuzz llm` has had accepted: `DIR/low/{seeds,patterns,mutants}.jsonl`, with one entry on each line."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ....core import notices
from ....core.errors import InvalidProgram, UsageError
from ....core.files import cause_of, decode_text, write_atomically
from ....core.files.merging import Merge, require_room
from ....core.files.result_directory import LLM_PROGRAMS, ResultDirectory
from ....core.files.versioned import UnreadableFile, Versioned, VersionedReader, reading
from ....programs.tir import program as programs
from ....programs.tir.program import Program
from . import pattern
from .pattern import TirPattern
from .seed import TirSeed

SCHEMA = 1
_READER = VersionedReader(SCHEMA, max_bytes=64 * 2**20)


class Mutant(msgspec.Struct, frozen=True, kw_only=True):
    """A seed that a model has changed so that it gives one pass work."""

    name: str
    #: That of its seed.
    operator: str
    #: The pass that changes it, and does not change its seed.
    target: str
    program: Program
    model: str


Entry = TypeVar("Entry", TirSeed, TirPattern, Mutant)
_NAMES = {TirSeed: "seeds", TirPattern: "patterns", Mutant: "mutants"}


class _StoredLine(Versioned):
    """One line. Each has a version of its own, since different releases may append to one file."""

    entry: msgspec.Raw = msgspec.Raw(b"null")


def path_of(directory: Path, kind: type[Entry]) -> Path:
    return ResultDirectory(directory).llm_programs / f"{_NAMES[kind]}.jsonl"


def _checked(entry: Any) -> Any:
    """Return an entry once its program has been screened, whoever wrote the file. Raises `InvalidProgram`."""
    if isinstance(entry, TirPattern):
        pattern.check(entry)
    elif isinstance(entry, Mutant):
        return msgspec.structs.replace(entry, program=programs.checked(entry.program))
    else:
        programs.checked(Program(source=entry.source))
    return entry


def read(directory: Path | None, kind: type[Entry]) -> list[Entry]:
    """Return the entries of one kind, without repeats. What cannot be read is named in a warning, and left."""
    if directory is None:
        return []
    path = path_of(directory, kind)
    try:
        lines = _READER.read_lines(path) if path.exists() else []
    except UnreadableFile as error:
        notices.warn(f"{path} is set aside: {error}")
        return []
    entries: dict[bytes, Entry] = {}
    for line in lines:
        try:
            with reading():
                stored = _READER.decode_json(line.text, _StoredLine)
                entry = _checked(msgspec.json.decode(stored.entry, type=kind))
                entries[msgspec.json.encode(entry)] = entry
        except (UnreadableFile, InvalidProgram) as error:
            notices.warn(f"line {line.number} of {path} is set aside: {error}")
    return list(entries.values())


def _line_of(entry: object) -> bytes:
    return msgspec.json.encode(_StoredLine(SCHEMA, msgspec.Raw(msgspec.json.encode(entry)))) + b"\n"


def add(directory: Path, entry: Entry) -> bool:
    """Append an entry, or return False if it is there already. Raises `UsageError`."""
    path, line = path_of(directory, type(entry)), _line_of(entry)
    try:
        content = _rewrite_as_utf8(path)
        if line.rstrip() in content:
            return False
        if content and not content.endswith(b"\n"):
            line = b"\n" + line  # A line that an interruption has cut short must not take this one with it.
        with path.open("ab") as file:
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write to {path}: {cause_of(error)}") from error
    return True


def _rewrite_as_utf8(path: Path) -> bytes:
    """Make sure that the file exists in the encoding in which lines are appended, and return its content."""
    data = path.read_bytes() if path.exists() else b""
    content = decode_text(data).encode()
    if content != data or not data:
        write_atomically(path, content)
    return content


def merge(job: Merge) -> None:
    """Append the entries that are new. `built_ins.MERGE_STEPS` names this function."""
    kinds: dict[str, Any] = {name: kind for kind, name in _NAMES.items()}
    for path, target in job.files(LLM_PROGRAMS):
        if path.stem not in kinds:
            continue
        with job.trying(path):
            for entry in read(path.parents[1], kinds[path.stem]):
                size = target.stat().st_size if target.exists() else 0
                require_room(target, size + 1 + len(_line_of(entry)), _READER.max_bytes)
                if add(job.out.root, entry):
                    job.added["model-written item"] += 1
