"""A file through which records leave a process that may die at any moment. Each follows its length in bytes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

_LENGTH_BYTES = 4
T = TypeVar("T")


class _Record(Protocol):
    """What a spool can hold: anything with an id."""

    @property
    def id(self) -> int: ...


class Spool:
    """The writing end, which a recorder holds while the tests of a library run."""

    def __init__(self, path: Path, test: str = "") -> None:
        #: Where records come from, unless pytest says which test is running.
        self.test = test
        #: True inside an operator or a pass, whose own calls are not the test's, and inside the recorder.
        self.busy = False
        #: Adds what the recorder has been holding back.
        self.at_end: Callable[[], None] = lambda: None
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._ids: set[int] = set()
        self._inherited = os.environ.get("PYTEST_CURRENT_TEST")

    @property
    def origin(self) -> str:
        """The name of the test that is running."""
        running = os.environ.get("PYTEST_CURRENT_TEST")
        if running is None or running == self._inherited:
            return self.test
        return running.rpartition(" (")[0][-200:]  # Without the phase, as in "test_it (call)".

    def add(self, record: _Record) -> None:
        """Append a record with one write, unless one with its id has been added."""
        if record.id not in self._ids:
            self._ids.add(record.id)
            data = msgspec.msgpack.encode(record)
            os.write(self._descriptor, len(data).to_bytes(_LENGTH_BYTES) + data)

    def has(self, id: int) -> bool:
        return id in self._ids

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Mark the spool as busy, so that the calls that are made meanwhile are not recorded."""
        before, self.busy = self.busy, True
        try:
            yield
        finally:
            self.busy = before


def _records(path: Path, start: int = 0) -> Iterator[memoryview]:
    """Yield the bytes of each record from this position on. One that was cut short ends the file."""
    rest = memoryview(b"")
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        rest = memoryview(file.read())
    while True:
        end = _LENGTH_BYTES + int.from_bytes(rest[:_LENGTH_BYTES])
        if not _LENGTH_BYTES < end <= len(rest):
            return
        yield rest[_LENGTH_BYTES:end]
        rest = rest[end:]


def count(path: Path) -> int:
    """Return how many whole records the file has so far."""
    return sum(1 for _ in _records(path))


def read(path: Path, kind: type[T]) -> Iterator[T]:
    """Decode the whole records in a file."""
    return map(msgspec.msgpack.Decoder(kind).decode, _records(path))


def read_from(path: Path, kind: type[T], start: int) -> tuple[list[T], int]:
    """Decode the whole records from a position on, and return them with the position after them."""
    records = list(_records(path, start))
    end = start + sum(_LENGTH_BYTES + len(record) for record in records)
    return list(map(msgspec.msgpack.Decoder(kind).decode, records)), end
