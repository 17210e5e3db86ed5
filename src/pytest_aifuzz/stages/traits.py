"""Sorts the values of attributes and constants into the few classes that the guards of passes tell apart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.case import Array

#: An operator, and one thing that is true of some node of it.
Trait = tuple[str, str]
_HUGE = 2**31 - 1
_MOST_ELEMENTS = 256


def classes_of(value: Any) -> Iterator[str]:
    """Yield the classes of a word, a number, or a list or an array of numbers."""
    if isinstance(value, bytes | str) or value is None:
        yield str(value)
        return
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.size > _MOST_ELEMENTS:
        return
    numbers = set(array.ravel().tolist())
    if len(numbers) == 1:
        (number,) = numbers
        yield f"all {number:g}" if number in (-1, 0, 1) else "all alike"
    for name, holds in (
        ("negative", lambda n: n < 0),
        ("zero", lambda n: n == 0),
        ("huge", lambda n: abs(n) >= _HUGE),
    ):
        if any(map(holds, numbers)):
            yield name
    if any(1 < number < _HUGE for number in numbers):
        yield "above 1"


def shape_classes(x: Array) -> Iterator[str]:
    """Yield the rank of a tensor, and what is special about its extents."""
    yield f"rank {x.ndim}"
    if 1 in x.shape:
        yield "an extent of 1"
    if 0 in x.shape:
        yield "empty"
    if x.ndim > 1 and len(set(x.shape)) == 1:
        yield "equal extents"
