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
from ..core.files.merging import Merge, copy_times, require_plain_file
from ..core.files.result_directory import CORPUS_ENTRIES, ResultDirectory
from ..core.files.versioned import UnreadableFile, Versioned, VersionedReader
from ..core.format import format_of, load_format
from ..core.messages import clip
from ..core.settings import Selection

SCHEMA = 1
#: For the corpus of one test.
MAX_ENTRIES = 1000
MAX_ENTRY_BYTES = 2**19
#: For the corpora of all tests together.
MAX_BYTES = 256 * 2**20
_READER = VersionedReader(SCHEMA, MAX_ENTRY_BYTES)
_SUFFIX = ".msgpack"
_PRUNE_EVERY = 50


class _StoredCase(msgspec.Struct):
    """A case with its program as its format encodes it."""

    program: bytes
    inputs: dict[str, Packed]
    origin: str

    @classmethod
    def of(cls, case: Case) -> _StoredCase:
        inputs = {name: pack(array) for name, array in case.inputs.items()}
        return cls(format_of(case).encode(definition(case)), inputs, case.origin)

    def load(self, format_name: str) -> Case:
        """Return the case, after its program has been screened like any other file of its format."""
        format = load_format(format_name)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, format.filename)
            path.write_bytes(self.program)
            program = format.read(path)
        return format.bind(program, {key: unpack(packed) for key, packed in self.inputs.items()}, self.origin)


class _EntryFile(Versioned):
    """The content of one file: a case, its weight in the search, and what it was aimed at."""

    case: _StoredCase
    worth: float
    passes: tuple[str, ...]
    near_miss: bool
    #: By id, the mined patterns that are in it.
    mined_patterns: dict[str, _StoredCase] = msgspec.field(name="donors")


class _ListedFile(NamedTuple):
    """A file in the folder of a corpus. These sort from the longest unused to the last used."""

    last_used: float
    size: int
    path: str


def _name_for(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20] + _SUFFIX


def _list_files(folder: Path) -> Iterator[_ListedFile]:
    """Yield the entries in a folder, and the half-written ones that a killed run leaves behind."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if _SUFFIX in entry.name:
                    yield _ListedFile(entry.stat().st_mtime, entry.stat().st_size, entry.path)


def _remove(file: _ListedFile) -> None:
    with suppress(OSError):
        os.unlink(file.path)


class Corpus:
    """The corpus of one test, which has one compiler and format, under one selection."""

    def __init__(self, directory: Path, test: str, format: str, selection: Selection) -> None:
        names = map(sorted, (selection.ops, selection.dtypes, selection.passes))
        sizes = (selection.nodes, selection.elements, selection.opsets)
        key = msgspec.json.encode([test, *names, *([repr(sizes)] if any(sizes) else [])])
        self.folder = ResultDirectory(directory).corpora / f"{format}-{hashlib.sha256(key).hexdigest()[:12]}"
        #: The number of its entries, but for what others have added since the folder was last listed.
        self.size = 0
        self._directory = directory
        self._format = format
        self._seen: set[str] = set()
        self._added = 0

    def _names(self) -> list[str]:
        """Return the names of the entries, the last used last."""
        files = sorted(_list_files(self.folder))
        return [os.path.basename(file.path) for file in files if file.path.endswith(_SUFFIX)]

    def unread(self) -> list[str]:
        """Return the entries that earlier runs and other workers have added since the last call, the latest last."""
        names = self._names()
        self.size = len(names)
        unseen = [name for name in names if name not in self._seen]
        self._seen.update(unseen)
        return unseen

    def read(self, name: str) -> tuple[Case, float] | None:
        """Return the case of an entry and its worth, or None if it is gone or damaged."""
        path = self.folder / name
        try:
            return self._load(path)
        except HarnessError:
            raise
        except Exception as error:  # Decoders, NumPy and the format each have their own types.
            if os.path.exists(path):  # Else another run has pruned it.
                notices.warn(f"the corpus entry {path} is skipped: {clip(str(error), 200)}")
            return None

    def _load(self, path: Path) -> tuple[Case, float]:
        data = _READER.read_bytes(path)
        entry = _READER.decode_msgpack(data, _EntryFile)
        if _name_for(data) != path.name or not 0 < entry.worth < 1e9:
            raise UnreadableFile("its content has changed")
        patterns = tuple(
            RecordedPattern(id, stored.load(self._format)) for id, stored in entry.mined_patterns.items()
        )
        aim = Aim(entry.passes, entry.near_miss, patterns)
        return with_aim(entry.case.load(self._format), aim), entry.worth

    def add(self, case: Case, worth: float) -> str | None:
        """Store a case and return its name, or None if it is too large to keep."""
        aim = aim_of(case)
        patterns = {pattern.id: _StoredCase.of(pattern.case) for pattern in aim.mined_patterns}
        entry = _EntryFile(SCHEMA, _StoredCase.of(case), worth, aim.passes, aim.near_miss, patterns)
        data = msgspec.msgpack.encode(entry)
        if len(data) > MAX_ENTRY_BYTES:
            return None
        name = _name_for(data)
        self._seen.add(name)
        try:
            write_atomically(self.folder / name, data, durable=False)
            self.size = min(self.size + 1, MAX_ENTRIES)
        except OSError as error:
            notices.warn(f"cannot keep the corpus in {self.folder}: {error.strerror}")
        self._added += 1
        if self._added % _PRUNE_EVERY == 0:
            for file in sorted(_list_files(self.folder), reverse=True)[MAX_ENTRIES:]:
                _remove(file)
        return name

    def touch(self, name: str) -> None:
        """Mark an entry as just used, so that it is the last to go."""
        with suppress(OSError):
            os.utime(self.folder / name)

    def close(self) -> None:
        """Bring all corpora within their limits, and count what is left of this one."""
        prune(self._directory)
        self.size = len(self._names())


class _Quota:
    """Decides which entries fit within the limits. Offer it the last used first."""

    def __init__(self) -> None:
        self._entries: Counter[Path] = Counter()
        self._bytes = 0

    def admits(self, folder: Path, size: int) -> bool:
        self._entries[folder] += 1
        if self._entries[folder] > MAX_ENTRIES:
            return False
        self._bytes += size
        return self._bytes <= MAX_BYTES


def prune(directory: Path) -> None:
    """Remove the longest unused entries of all corpora, until the rest are within the limits."""
    quota = _Quota()
    folders = ResultDirectory(directory).corpora.glob("*")
    files = [(file, folder) for folder in folders for file in _list_files(folder)]
    for file, folder in sorted(files, reverse=True):
        if not quota.admits(folder, file.size):
            _remove(file)


class _Candidate(NamedTuple):
    """An entry that a merge may keep. Of two copies that were last used together, the one in place sorts last."""

    last_used: int
    is_in_place: bool
    target: Path
    path: Path


def merge(job: Merge) -> None:
    """Join the corpora. Within the limits, the entries that were last of use stay."""
    in_place = [(path, path) for path in job.out.files(CORPUS_ENTRIES)]
    candidates = []
    for path, target in [*in_place, *job.files(CORPUS_ENTRIES)]:
        with job.trying(path):
            _check_entry(path)
            candidates.append(_Candidate(path.stat().st_mtime_ns, path == target, target, path))
    kept: set[Path] = set()
    quota = _Quota()
    for _, is_in_place, target, path in sorted(candidates, reverse=True):
        if target in kept:
            continue
        with job.trying(path):
            if not quota.admits(target.parent, path.stat().st_size):
                target.unlink(missing_ok=True)
                continue
            if not is_in_place:
                if not target.exists():
                    job.added["corpus case"] += 1
                write_atomically(target, path.read_bytes(), durable=False)
                copy_times(path, target)
            kept.add(target)


def _check_entry(path: Path) -> None:
    """Raise `ValueError` unless the file is as it was written. Its program is screened by the run that reads it."""
    require_plain_file(path)
    data = _READER.read_bytes(path)
    _READER.decode_msgpack(data, Versioned)
    if not hashlib.sha256(data).hexdigest().startswith(path.stem):
        raise UnreadableFile("its content has changed")
