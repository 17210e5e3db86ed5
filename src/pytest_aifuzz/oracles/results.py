"""Gathers what the code under test computed for one case, for the user's own oracles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import NamedTuple

from ..core.case import Array, Case, copy_for_test


class Result(NamedTuple):
    """The outputs that the code under test gave for a case."""

    #: As the code under test got it, which may be exported, or without its unsupported nodes.
    case: Case
    outputs: list[Array]


_GATHERED: ContextVar[list[Result] | None] = ContextVar("aifuzz_results", default=None)


@contextmanager
def gathered() -> Iterator[list[Result]]:
    """Collect the results that are noted within the block."""
    results: list[Result] = []
    token = _GATHERED.set(results)
    try:
        yield results
    finally:
        _GATHERED.reset(token)


def note(case: Case, outputs: Sequence[Array]) -> None:
    """Keep a copy of a result if results are being gathered. The test body may go on to edit the originals."""
    if (results := _GATHERED.get()) is not None:
        results.append(Result(copy_for_test(case), deepcopy(list(outputs))))
