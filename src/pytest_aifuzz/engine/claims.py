"""Lets one worker at a time triage the failures of one symptom, so that a bug which all of them meet is shrunk once.

The others go on fuzzing. When their turn comes the finding is on disk, and a few runs show whether theirs is the same.
"""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..core.files import cache
from ..core.outcome import Failure

_POLL_SECONDS = 0.05


class Claims:
    """Grants every claim, as befits a worker that is alone."""

    @contextmanager
    def claim(self, failure: Failure, until: float = 0.0) -> Iterator[bool]:
        """Hold the failure's symptom for the block, if it is free by the time `until`. Gives whether it was."""
        yield True


class SharedClaims(Claims):
    """Claims that hold among the processes of one machine that name the same `subject`.

    Each is a lock on one byte of an empty file. The system frees it if its holder dies, and a fork does not inherit it.
    """

    def __init__(self, subject: str) -> None:
        self._subject = subject

    @contextmanager
    def claim(self, failure: Failure, until: float = 0.0) -> Iterator[bool]:
        try:
            cache.folder().mkdir(parents=True, exist_ok=True)
            descriptor = os.open(cache.folder() / "triage.lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError:  # Each worker then shrinks for itself, which is only slower.
            yield True
            return
        try:
            place = zlib.crc32(repr((self._subject, failure.symptom)).encode()) >> 1
            while not (is_free := _lock(descriptor, place)) and time.monotonic() < until:
                time.sleep(_POLL_SECONDS)
            yield is_free
        finally:
            os.close(descriptor)


def _lock(descriptor: int, place: int) -> bool:
    """Try to lock one byte, and say whether no other process has it. A file system may have no locks at all."""
    os.lseek(descriptor, place, os.SEEK_SET)
    with suppress(OSError):
        try:
            os.lockf(descriptor, os.F_TLOCK, 1)
        except (BlockingIOError, PermissionError):
            return False
    return True
