"""The files that say why mined patterns have been set aside, one for each pattern and target."""

from __future__ import annotations

import hashlib
from pathlib import Path

import msgspec

from ..core.case import RecordedPattern
from ..core.files import write_atomically
from ..core.files.merging import Merge
from ..core.files.private_paths import without_paths
from ..core.files.result_directory import SET_ASIDE_PATTERNS, ResultDirectory
from ..core.files.versioned import Versioned, VersionedReader

SCHEMA = 1
_READER = VersionedReader(SCHEMA, max_bytes=2**20)


class _SetAsideFile(msgspec.Struct, kw_only=True):
    """The content of one file. It is for people: a run only asks whether the file is there."""

    schema: int = SCHEMA
    pattern: str
    origin: str
    #: The compiler, or the test.
    subject: str
    reason: str


class SetAside:
    """The patterns that are set aside for one compiler or test. Methods that write raise `OSError`."""

    def __init__(self, directory: Path, target_name: str) -> None:
        self.folder = ResultDirectory(directory).set_aside_patterns
        self._target_name = target_name

    def _path(self, pattern: RecordedPattern) -> Path:
        return self.folder / f"{pattern.id}-{hashlib.sha256(self._target_name.encode()).hexdigest()[:6]}.json"

    def has(self, pattern: RecordedPattern) -> bool:
        return self._path(pattern).exists()

    def add(self, pattern: RecordedPattern, reason: str) -> None:
        record = _SetAsideFile(
            pattern=pattern.id,
            origin=pattern.case.origin,
            subject=self._target_name,
            reason=without_paths(reason),
        )
        write_atomically(self._path(pattern), msgspec.json.format(msgspec.json.encode(record)) + b"\n")

    def remove(self, pattern: RecordedPattern) -> None:
        self._path(pattern).unlink(missing_ok=True)


def merge(job: Merge) -> None:
    """Take the newest file for each pattern and target."""
    job.take_newest(SET_ASIDE_PATTERNS, _read_checked, "set-aside pattern")


def _read_checked(path: Path) -> bytes:
    data = _READER.read_bytes(path)
    _READER.decode_json(data, Versioned)
    return data
