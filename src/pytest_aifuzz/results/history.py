"""Which recorded instances earlier runs have covered. It loads no NumPy, because any pytest run may call it."""

from __future__ import annotations

from pathlib import Path

import msgspec

from ..core import notices
from ..core.files import write_atomically
from ..core.files.merging import Merge
from ..core.files.result_directory import HISTORY, ResultDirectory
from ..core.files.versioned import NewerFormat, UnreadableFile, Versioned, VersionedReader, reading

SCHEMA = 1
_READER = VersionedReader(SCHEMA, max_bytes=64 * 2**20)

#: By test and operator, the ids of instances.
History = dict[str, dict[str, list[int]]]


class _HistoryFile(Versioned):
    """The content of `covered.json`."""

    tests: History


def _load(path: Path) -> History:
    """Return what the file lists, or nothing if there is none. Raises `UnreadableFile`."""
    with reading():
        return _READER.read_json(path, _HistoryFile).tests if path.exists() else {}


def read(directory: Path) -> History:
    """Return the history in a result directory. If it cannot be read, warn and return an empty one."""
    path = ResultDirectory(directory).history
    try:
        return _load(path)
    except UnreadableFile as error:
        notices.warn(f"cannot read {path}, so the instances that it lists are run again: {error}")
        return {}


def add(directory: Path, covered: History) -> bool:
    """Add to the stored history, and return whether that worked. Only a damaged file is replaced."""
    path = ResultDirectory(directory).history
    try:
        history = _load(path)
    except NewerFormat:
        return False
    except UnreadableFile as error:
        if isinstance(error.__cause__, OSError):  # Its content may be whole.
            notices.warn(f"cannot add to {path}: {error}")
            return False
        history = {}
    _extend(history, covered)
    try:
        write_atomically(path, msgspec.json.encode(_HistoryFile(SCHEMA, history)))
    except OSError as error:
        notices.warn(f"cannot write {path}: {error.strerror}")
        return False
    return True


def merge(job: Merge) -> None:
    """Add the instances that any of the sources has covered."""
    covered: History = {}
    for path, _ in job.files(HISTORY):
        with job.trying(path):
            _extend(covered, read(path.parent))
    if not covered:
        return
    with job.trying(job.out.history):
        before = read(job.out.root)
        _extend(covered, before)
        gain = _count(covered) - _count(before)
        if gain and add(job.out.root, covered):
            job.added["covered instance"] += gain


def _extend(history: History, more: History) -> None:
    for test, operators in more.items():
        for operator, ids in operators.items():
            known = history.setdefault(test, {})
            known[operator] = sorted({*known.get(operator, ()), *ids})


def _count(history: History) -> int:
    return sum(len(set(ids)) for operators in history.values() for ids in operators.values())
