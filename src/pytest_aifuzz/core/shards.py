"""Divides the cases of a test between machines and workers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from .errors import UsageError

_MOST = 100_000


class Shard(NamedTuple):
    """Every `step`th case, from the case `first` on."""

    first: int = 0
    step: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        """I/N. Part 0 is part N, so that a CI matrix may count from either."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text, re.ASCII)
        if not match or not max(int(match[1]), 1) <= int(match[2]) <= _MOST:
            raise UsageError(f"expected I/N, with I from 1 to N and N at most {_MOST:,}, but got {text!r}")
        return cls((int(match[1]) - 1) % int(match[2]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.first + 1}/{self.step}"

    def divided(self, shard: int, shards: int) -> Shard:
        return Shard(self.first + shard * self.step, self.step * shards)

    def size(self, total: int) -> int:
        return len(range(self.first, total, self.step))

    def indices(self, total: int | None) -> Iterator[int]:
        return itertools.islice(itertools.count(), self.first, total, self.step)
