"""The files that say why mined patterns have been set aside, one for each pattern and target."""

from __future__ import annotations

import hashlib
from pathlib import Path

import msgspec

from ..core.case import RecordedPattern
from ..core.files import write_atomically
from ..core.files.private_paths import without_paths
from ..stages.high.mined import FOLDER

SCHEMA = 1


class Reason(msgspec.Struct, kw_only=True):
    """The content of one file."""

    schema: int = SCHEMA
    pattern: str
    origin: str
    #: The compiler, or the test.
    subject: str
    reason: str


class SetAside:
    """The patterns that are set aside for one compiler or test. Methods that write raise `OSError`."""

    def __init__(self, directory: Path, target_name: str) -> None:
        self.folder = directory / FOLDER / "set-aside"
        self._target_name = target_name

    def _path(self, pattern: RecordedPattern) -> Path:
        return self.folder / f"{pattern.id}-{hashlib.sha256(self._target_name.encode()).hexdigest()[:6]}.json"

    def has(self, pattern: RecordedPattern) -> bool:
        return self._path(pattern).exists()

    def add(self, pattern: RecordedPattern, reason: str) -> None:
        record = Reason(
            pattern=pattern.id,
            origin=pattern.case.origin,
            subject=self._target_name,
            reason=without_paths(reason),
        )
        write_atomically(self._path(pattern), msgspec.json.format(msgspec.json.encode(record)) + b"\n")

    def remove(self, pattern: RecordedPattern) -> None:
        self._path(pattern).unlink(missing_ok=True)
