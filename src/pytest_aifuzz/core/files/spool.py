"""Records on their way out of a process that may die at any moment."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

_LENGTH_BYTES = 4
T = TypeVar("T")


class _Record(Protocol):
    @property
    def id(self) -> int: ...


class Spool:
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
        running = os.environ.get("PYTEST_CURRENT_TEST")
        return self.test if running in (None, self._inherited) else str(running).rpartition(" (")[0][-200:]

    def add(self, record: _Record) -> None:
        if record.id not in self._ids:
            self._ids.add(record.id)
            data = msgspec.msgpack.encode(record)
            os.write(self._descriptor, len(data).to_bytes(_LENGTH_BYTES) + data)

    def has(self, id: int) -> bool:
        return id in self._ids

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self.busy = self.busy, True
        try:
            yield
        finally:
            self.busy = before


def _records(path: Path) -> Iterator[memoryview]:
    """A record that was cut short ends the file."""
    rest = memoryview(path.read_bytes() if path.exists() else b"")
    while _LENGTH_BYTES < (end := _LENGTH_BYTES + int.from_bytes(rest[:_LENGTH_BYTES])) <= len(rest):
        yield rest[_LENGTH_BYTES:end]
        rest = rest[end:]


def count(path: Path) -> int:
    return sum(1 for _ in _records(path))


def read(path: Path, kind: type[T]) -> Iterator[T]:
    return map(msgspec.msgpack.Decoder(kind).decode, _records(path))
