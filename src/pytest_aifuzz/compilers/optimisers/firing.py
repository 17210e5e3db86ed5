"""Finds the passes that fire in a native optimiser, which does not say so itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache


def changing_passes(passes: Sequence[str], result_without: Callable[[Sequence[str]], object]) -> list[str]:
    """Return each pass that changes the result when it is added to those before it.

    Few passes fire, so a stretch of them is halved only if the result differs between its two ends.
    """

    @cache
    def result_of_first(count: int) -> object:
        return result_without(passes[count:])

    def search(start: int, stop: int) -> Iterator[str]:
        if result_of_first(start) == result_of_first(stop):
            return
        if stop - start == 1:
            yield passes[start]
            return
        middle = (start + stop) // 2
        yield from search(start, middle)
        yield from search(middle, stop)

    return list(search(0, len(passes)))
