"""Shares an item's time between whole cases and a sweep of the importer, which runs far ahead of them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator

_SWEEP_SHARE = 0.3


class ImportSweepScheduler:
    """Gives each index once, with whether it is to be swept. One that is revisited comes again, whole."""

    def __init__(self, indices: Iterable[int], sweeping: bool) -> None:
        self._indices = iter(indices)
        self._sweeping = sweeping
        self._imported: deque[int] = deque()

    def revisit(self, index: int) -> None:
        self._imported.append(index)

    def __iter__(self) -> Iterator[tuple[int, bool]]:
        began, swept = time.monotonic(), 0.0
        while True:
            start = time.monotonic()
            due = self._sweeping and swept < _SWEEP_SHARE * (start - began)
            if (due or not self._imported) and (index := next(self._indices, None)) is not None:
                yield index, due
                swept += due * (time.monotonic() - start)
            elif self._imported:
                yield self._imported.popleft(), False
            else:
                return
