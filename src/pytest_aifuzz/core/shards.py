"""Divides the cases of a test between machines and workers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from .errors import UsageError

_MOST = 100_000


class Shard(NamedTuple):
    """A share of a test's cases: every `step`th one, from the case `first` on."""

    first: int = 0
    step: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        """Read a text of the form I/N. Shard 0 is shard N, so that a CI matrix may count from either 0 or 1."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text, re.ASCII)
        if not match or not max(int(match[1]), 1) <= int(match[2]) <= _MOST:
            raise UsageError(f"expected I/N, with I from 1 to N and N at most {_MOST:,}, but got {text!r}")
        return cls((int(match[1]) - 1) % int(match[2]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.first + 1}/{self.step}"

    def divided(self, shard: int, shards: int) -> Shard:
        """Return one of the shares into which this one is divided again, as between a machine's workers."""
        return Shard(self.first + shard * self.step, self.step * shards)

    def size(self, total: int) -> int:
        """Return how many of `total` cases are this shard's."""
        return len(range(self.first, total, self.step))

    def indices(self, total: int | None) -> Iterator[int]:
        """Return the indices of this shard's cases, which never end if `total` is None."""
        return itertools.islice(itertools.count(), self.first, total, self.step)
