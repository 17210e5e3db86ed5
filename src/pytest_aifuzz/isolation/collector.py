"""Manages memory around an item: garbage is collected rarely while it runs, and given back to the system after it."""

from __future__ import annotations

import ctypes
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

#: So many more containers are made than freed between two collections. Python's own number is 700 or 2,000.
_ALLOCATIONS = 20_000
#: A full collection takes most of a second once torch is imported, so it follows only an item that took this long.
_LONG_SECONDS = 20.0


@contextmanager
def rare_collections() -> Iterator[None]:
    """Raise the collector's threshold for the block, unless it is higher already or switched off.

    Cases make many small objects and hardly any cycles. But a search is a cycle, and holds hundreds of cases. So after a
    long block, memory is released.
    """
    before, start = gc.get_threshold(), time.monotonic()
    if before[0]:
        gc.set_threshold(max(before[0], _ALLOCATIONS), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
        if time.monotonic() - start >= _LONG_SECONDS:
            _release_memory()


def _release_memory() -> None:
    """Collect all garbage, and have glibc give back the free pages in the middle of its heap."""
    gc.collect()
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "malloc_trim"):
        ctypes.CDLL(None).malloc_trim(0)
