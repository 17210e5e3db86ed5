"""Holds the buffers of one run of a kernel, and records who has touched them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.case import Array
from ...core.errors import Unevaluable

#: Of one buffer, if it is a list and if it is an array.
MAX_ELEMENTS, MAX_LANE_ELEMENTS = 4_000_000, 2**24


class UndefinedBehaviour(Unevaluable):
    """The kernel does something that gives it no meaning. The text starts with the kind of fault."""


class OutOfBounds(UndefinedBehaviour, IndexError):
    """An index lies outside its buffer."""


class Overflow(UndefinedBehaviour):
    """A value leaves the range of its type. Other inputs may avoid that."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"overflow: {problem}")


class Written(NamedTuple):
    """A buffer after a run."""

    values: Array
    #: Which of them have been written, or were given.
    mask: Array


class Cells:
    """The elements of one buffer, with None for those that have no value yet."""

    def __init__(self, name: str, shape: Sequence[int], dtype: str, fill: Any = None) -> None:
        if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
            raise Unevaluable(
                f"{name} has a negative extent, or more than the limit of {MAX_ELEMENTS:,} elements"
            )
        self.name, self.shape, self.dtype = name, tuple(shape), dtype
        self.values: list[Any] = [fill] * math.prod(shape)

    @classmethod
    def of(cls, name: str, array: Array) -> Cells:
        cells = cls(name, array.shape, array.dtype.name)
        cells.values = (array.astype(float) if "float" in cells.dtype else array).ravel().tolist()
        return cells

    def result(self) -> Written:
        values = np.array([0 if value is None else value for value in self.values], self.dtype)
        mask = np.array([value is not None for value in self.values], bool)
        return Written(values.reshape(self.shape), mask.reshape(self.shape))

    def place(self, indices: Sequence[Callable[[], int]]) -> int:
        """Compute the indices, and return where that element is in `values`. Raises `OutOfBounds`."""
        place = 0
        for index, extent in zip(indices, self.shape, strict=True):
            if not 0 <= (value := index()) < extent:
                where = [index() for index in indices]
                raise OutOfBounds(f"out of bounds: {self.name}{where}, whose shape is {list(self.shape)}")
            place = place * extent + value
        return place


class Claims:
    """Records what the iterations of a parallel, vectorized or bound loop have touched. They may run in any order."""

    def __init__(self, loop: str) -> None:
        self.iteration = 0
        self._loop = loop
        self._writers: dict[tuple[Cells, int], int] = {}
        self._first_readers: dict[tuple[Cells, int], int] = {}

    def touch(self, cells: Cells, place: int, writes: bool) -> None:
        """Record an access. Raises `UndefinedBehaviour` if one iteration writes what another uses."""
        key, now = (cells, place), self.iteration
        if self._writers.get(key, now) != now or (writes and self._first_readers.get(key, now) != now):
            raise UndefinedBehaviour(
                f"a race: iterations of the loop {self._loop} share an element of {cells.name}"
            )
        users = self._writers if writes else self._first_readers
        users.setdefault(key, now)
