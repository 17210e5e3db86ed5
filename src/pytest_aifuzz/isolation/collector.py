"""Makes Python's garbage collector run rarely, since cases make many small objects and hardly any cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

#: So many more containers are made than freed between two collections. Python's own number is 700 or 2,000.
_ALLOCATIONS = 20_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Raise the collector's threshold for the block, unless it is higher already or switched off."""
    before = gc.get_threshold()
    if before[0]:
        gc.set_threshold(max(before[0], _ALLOCATIONS), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
