"""The folder for what is slow to make, and is the same for every project."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs


def folder() -> Path:
    return Path(os.environ.get("AIFUZZ_CACHE") or platformdirs.user_cache_path("pytest-aifuzz"))


@contextmanager
def making(path: Path) -> Iterator[None]:
    """xdist's workers wait for the first. Without a lock each makes the file for itself, which is only slower."""
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path.with_suffix(".lock")))
        yield
