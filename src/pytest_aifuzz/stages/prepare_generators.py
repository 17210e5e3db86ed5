"""A program that fills the cache for the generators that its arguments name, each as `STAGE:FORMAT`."""

from __future__ import annotations

import signal
import sys
from contextlib import suppress

import filelock

from ..core.errors import HarnessError, UsageError
from ..core.files import cache
from . import load_generator


def main(names: list[str]) -> None:
    """Prepare each generator. Every worker starts this, so all but the first only wait until that has ended."""
    signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(1)
    )  # This ends the recorders, and removes their folders.
    cache.folder().mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(cache.folder() / "preparing.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        lock.acquire()
        return
    for name in names:
        stage, _, format = name.partition(":")
        with suppress(UsageError, HarnessError):
            load_generator(stage, format).prepare()


if __name__ == "__main__":
    main(sys.argv[1:])
