"""Reads the ranges that a user gives as `nodes=`, `elements=` and `opsets=`."""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.strategies import SearchStrategy

from ..core.errors import UsageError
from ..core.settings import Selection

#: One number, a pair of the least and the most, a `range`, or a strategy of any of these.
Range: TypeAlias = int | tuple[int, int] | range | SearchStrategy[Any]

#: A case is held several times: as drawn, in the reference with its inner values, and by the compiler.
_BYTES_PER_ELEMENT = 32
#: A strategy stands for this many of its examples, since a run has to draw its cases by index.
_EXAMPLES = 64


def read_all(**keywords: Range | None) -> dict[str, tuple[range, ...]]:
    """Return, for each keyword that is given, the ranges of which each case gets one. Raises `UsageError`."""
    found = {}
    for name, value in keywords.items():
        if value is not None:
            values = _examples(value) if isinstance(value, SearchStrategy) else [value]
            found[name] = tuple(dict.fromkeys(_one(name, each) for each in values))
    return found


def applied(selection: Selection, chosen: Mapping[str, Any]) -> Selection:
    """Return the selection with the ranges that `read_all` has given."""
    return dataclasses.replace(selection, **chosen)


def _one(name: str, value: object) -> range:
    match value:
        case int() if not isinstance(value, bool):
            found = range(value, value + 1)
        case [int() as least, int() as most]:
            found = range(least, most + 1)
        case range():
            found = value if value.step > 0 else value[::-1]
        case _:
            raise UsageError(
                f"{name} must be a whole number, a pair of the least and the most, a range, "
                f"or a strategy of those, not {value!r}"
            )
    if not found:
        raise UsageError(f"{name}={value!r} cannot be met: its least is above its most")
    if found[0] < 0 or found[-1] < 1:
        raise UsageError(f"{name}={value!r} cannot be met: it must be 1 or more")
    return found


def _examples(strategy: SearchStrategy[Any]) -> list[object]:
    """Return some examples of a strategy, which are the same in every process."""
    found: list[object] = []

    @settings(
        settings.get_profile("default"),
        database=None,
        deadline=None,
        derandomize=True,
        max_examples=_EXAMPLES,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def keep(value: object) -> None:
        found.append(value)

    keep()
    return found


def require_memory(elements: Sequence[range], memory: int) -> None:
    """Raise `UsageError` if a case with so many elements would not fit into `memory` bytes."""
    most = max((each[-1] for each in elements), default=0)
    if most * _BYTES_PER_ELEMENT > memory:
        raise UsageError(
            f"elements up to {most:,} are beyond the memory limit of {memory >> 20:,} MB, "
            f"which allows {memory // _BYTES_PER_ELEMENT:,}"
        )


def allows(ranges: Sequence[range], number: int) -> bool:
    """Say whether the number is within the ends of one of the ranges. With none, any is."""
    return not ranges or any(each[0] <= number <= each[-1] for each in ranges)


def spread_over(rng: random.Random, numbers: range) -> int:
    """Draw a number from a range that may span several orders of magnitude, each of them as often."""
    least, most = max(numbers[0], 1), numbers[-1]
    return round(least * math.pow(most / least, rng.random()))


def spelt(ranges: Sequence[range]) -> str:
    """Return ranges in words, as in "3 to 5"."""
    least, most = min(each[0] for each in ranges), max(each[-1] for each in ranges)
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"
