"""Cases that reached something new, kept from one run to the next.

Each is a file that is named after its content and never changes, so workers and runs need no lock. What it reached is
not stored, since that holds for one binary only: a later run finds out by running it.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..core import notices
from ..core.arrays import Packed, pack, unpack
from ..core.case import Aim, Case, RecordedPattern, aim_of, definition, with_aim
from ..core.errors import HarnessError
from ..core.files import write_atomically
from ..core.files.versioned import Versioned, require_known
from ..core.format import format_of, load_format
from ..core.messages import clip
from ..core.settings import Selection

SCHEMA = 1
FOLDER = "search"
MAX_ENTRIES = 1000
MAX_ENTRY_BYTES = 2**19
#: For the corpora of all tests together.
MAX_BYTES = 256 * 2**20
_SUFFIX = ".msgpack"
_PRUNE_EVERY = 50


class _Program(msgspec.Struct):
    program: bytes
    inputs: dict[str, Packed]
    origin: str

    @classmethod
    def of(cls, case: Case) -> _Program:
        inputs = {name: pack(array) for name, array in case.inputs.items()}
        return cls(format_of(case).encode(definition(case)), inputs, case.origin)

    def case(self, name: str) -> Case:
        """It is screened like any other file of this format."""
        format = load_format(name)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, format.filename)
            path.write_bytes(self.program)
            program = format.read(path)
        return format.bind(program, {key: unpack(packed) for key, packed in self.inputs.items()}, self.origin)


class _Entry(Versioned):
    case: _Program
    worth: float
    passes: tuple[str, ...]
    near_miss: bool
    donors: dict[str, _Program]


class _File(NamedTuple):
    #: When it was last of use.
    used: float
    size: int
    path: str


def _name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20] + _SUFFIX


def _files(folder: Path) -> Iterator[_File]:
    """Drafts too, since a run that is killed leaves one behind."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if _SUFFIX in entry.name:
                    yield _File(entry.stat().st_mtime, entry.stat().st_size, entry.path)


def _remove(file: _File) -> None:
    with suppress(OSError):
        os.unlink(file.path)


class Bounds:
    """Decides which entries stay. Offer it those that were last of use first."""

    def __init__(self) -> None:
        self._entries: Counter[Path] = Counter()
        self._bytes = 0

    def admits(self, folder: Path, size: int) -> bool:
        self._entries[folder] += 1
        if self._entries[folder] > MAX_ENTRIES:
            return False
        self._bytes += size
        return self._bytes <= MAX_BYTES


def _prune(folder: Path) -> None:
    for file in sorted(_files(folder), reverse=True)[MAX_ENTRIES:]:
        _remove(file)


def prune(directory: Path) -> None:
    """Bring all corpora within their bounds."""
    bounds = Bounds()
    files = [(file, folder) for folder in directory.glob(f"{FOLDER}/*") for file in _files(folder)]
    for file, folder in sorted(files, reverse=True):
        if not bounds.admits(folder, file.size):
            _remove(file)


class Corpus:
    """Of one test, which has one compiler and format, under one selection."""

    def __init__(self, directory: Path, test: str, format: str, selection: Selection) -> None:
        key = msgspec.json.encode([test, *map(sorted, (selection.ops, selection.dtypes, selection.passes))])
        self.folder = directory / FOLDER / f"{format}-{hashlib.sha256(key).hexdigest()[:12]}"
        #: Its entries, but for what others have added since the folder was last listed.
        self.size = 0
        self._format = format
        self._known: set[str] = set()
        self._added = 0

    def _names(self) -> list[str]:
        names = [os.path.basename(f.path) for f in sorted(_files(self.folder)) if f.path.endswith(_SUFFIX)]
        self.size = len(names)
        return names

    def unread(self) -> list[str]:
        """The entries that earlier runs and other workers have added since the last call, the latest last."""
        names = [name for name in self._names() if name not in self._known]
        self._known.update(names)
        return names

    def read(self, name: str) -> tuple[Case, float] | None:
        """The case and its worth, unless it is gone or damaged."""
        path = self.folder / name
        try:
            with path.open("rb") as file:
                data = file.read(MAX_ENTRY_BYTES + 1)
        except OSError:  # Another run has pruned it.
            return None
        try:
            if len(data) > MAX_ENTRY_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_ENTRY_BYTES >> 10} KB")
            require_known(msgspec.msgpack.decode(data, type=Versioned).schema, SCHEMA)
            entry = msgspec.msgpack.decode(data, type=_Entry)
            if _name(data) != name or not 0 < entry.worth < 1e9:
                raise ValueError("its content has changed")
            donors = tuple(
                RecordedPattern(id, donor.case(self._format)) for id, donor in entry.donors.items()
            )
            return with_aim(
                entry.case.case(self._format), Aim(entry.passes, entry.near_miss, donors)
            ), entry.worth
        except HarnessError:
            raise
        except Exception as error:  # Decoders, NumPy and the format each have their own types.
            notices.warn(f"the corpus entry {path} is skipped: {clip(str(error), 200)}")
            return None

    def add(self, case: Case, worth: float) -> str | None:
        """Its name, or None if it is too large to keep."""
        aim = aim_of(case)
        donors = {donor.id: _Program.of(donor.case) for donor in aim.donors}
        data = msgspec.msgpack.encode(
            _Entry(SCHEMA, _Program.of(case), worth, aim.passes, aim.near_miss, donors)
        )
        if len(data) > MAX_ENTRY_BYTES:
            return None
        self._known.add(name := _name(data))
        try:
            write_atomically(self.folder / name, data, durable=False)
            self.size = min(self.size + 1, MAX_ENTRIES)
        except OSError as error:
            notices.warn(f"cannot keep the corpus in {self.folder}: {error.strerror}")
        self._added += 1
        if self._added % _PRUNE_EVERY == 0:
            _prune(self.folder)
        return name

    def touch(self, name: str) -> None:
        """It has been of use, so it is the last to go."""
        with suppress(OSError):
            os.utime(self.folder / name)

    def close(self) -> None:
        prune(self.folder.parents[1])
        self._names()
