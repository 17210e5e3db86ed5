"""Draws shapes and tensor values, with many edge cases among them."""

from __future__ import annotations

import math
import random
from functools import cache

import numpy as np

from ....core.case import Array
from ... import large

Shape = tuple[int, ...]

_RANKS = (0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5)
_EXTENTS = (1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 8, 8, 9, 16, 17)
_FRESH_ELEMENTS = 256
#: The most elements in one tensor of a small graph.
MAX_ELEMENTS = 2048
#: A tensor beyond the room is not even drawn, unless it is within this, for which a pattern may have made room.
_CHEAP_ELEMENTS = 2**17
#: The share of a large graph's tensors that hold small whole numbers.
_SUMMABLE = 0.45
_FLOAT_EDGES = (0.0, -0.0, 0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, 6.0, 1e-3, -1e-4)
_FLOAT_EXTREMES = (20.0, -20.0, 100.0, -100.0, 255.0, 1e4, -1e4, 1e-7)


@cache
def _integer_extremes(dtype: str) -> Array:
    limits = np.iinfo(dtype)
    wanted = (127, -128, 255, 256, 2**15, 2**24 + 1, -(2**24) - 3, 2**31 + 1, 2**53 + 1, -(2**53) - 1)
    return np.array([limits.min, limits.max, *(n for n in wanted if limits.min < n < limits.max)], dtype)


class Invalid(Exception):
    """The step does not fit here, and another is tried."""


class Tensors:
    """Draws shapes and values from one seeded generator."""

    def __init__(self, rng: random.Random, elements: int = 0, room: int = 0) -> None:
        """With `elements`, a new shape has about that many. `room` is the most that any tensor is to have."""
        self.rng = rng
        self.elements = elements
        self.room = room or MAX_ELEMENTS
        self.numpy = np.random.default_rng(rng.getrandbits(64))

    def shape(self, least: int = 0, most: int = 5, empty: bool = False) -> Shape:
        """Draw a shape with a rank in this range. With `empty`, an extent of a small one is now and then zero."""
        if self.elements:
            rank = self.rng.choice([r for r in _RANKS if max(least, min(most, 1)) <= r <= most])
            return large.shape(self.rng, rank, self.elements)
        rank = self.rng.choice([r for r in _RANKS if least <= r <= most])
        extents = self.rng.choices(_EXTENTS, k=rank)
        if rank > 1 and self.rng.random() < 0.08:
            # A graph that mixes up two axes of one length stays valid, so a pass may take it for the usual one.
            extents = [self.rng.randint(2, 3 if rank > 4 else 4)] * rank
        while math.prod(extents) > _FRESH_ELEMENTS:
            extents[extents.index(max(extents))] //= 2
        if rank and empty and self.rng.random() < 0.015:
            extents[self.rng.randrange(rank)] = 0
        return tuple(extents)

    def broadcasting(self, shape: Shape, enlarge: bool = True) -> Shape:
        """Draw a shape that broadcasts to `shape` or, now and then, with it to something larger."""
        roll = self.rng.random()
        if roll < 0.35:
            return shape
        if roll < 0.55:
            return (1,) * self.rng.randint(0, len(shape)) if roll < 0.43 else ()
        if roll < 0.88 or not enlarge:
            tail = shape[self.rng.randint(0, len(shape)) :] if roll < 0.75 else shape
            return tuple(1 if self.rng.random() < 0.3 else n for n in tail)
        return self.enlarging(shape)

    def enlarging(self, shape: Shape) -> Shape:
        """Draw a shape that broadcasts with `shape` to something larger."""
        if 1 in shape and self.rng.random() < 0.7:
            return tuple(self.rng.randint(2, 3) if n == 1 else n for n in shape)
        return (self.rng.randint(1, 3), *(self.rng.choice((1, n)) for n in shape))

    def uniform(self, dtype: str, shape: Shape, low: float, high: float) -> Array:
        """Draw values evenly between two ends, which are both included for integers."""
        self._require_room(shape)
        if dtype.startswith("float"):
            return np.asarray(self.numpy.uniform(low, high, shape), dtype)
        return np.asarray(self.numpy.integers(math.ceil(low), int(high) + 1, shape), dtype)

    def values(self, dtype: str, shape: Shape) -> Array:
        """Draw mostly moderate values of both signs, with zeros, ties and extremes among them."""
        self._require_room(shape)
        if self.elements and dtype != "bool" and self.rng.random() < _SUMMABLE:
            return large.summable(self.numpy, dtype, shape)
        roll = self.rng.random()
        if dtype == "bool":
            return np.asarray(self.numpy.random(shape) < (0.5 if roll < 0.9 else self.rng.random() * 2 - 0.5))
        if not dtype.startswith("float"):
            array = self.uniform(dtype, shape, 0 if dtype[0] == "u" else -9, 9)
            return self._sprinkle(array, _integer_extremes(dtype)) if roll < 0.12 else array
        if roll < 0.12:
            # With three levels, most axes have their extreme several times.
            most = 1 if roll < 0.04 else 4
            return np.asarray(self.numpy.integers(-most, most + 1, shape) / self.rng.choice((1, 2)), dtype)
        array = np.asarray(self.numpy.normal(0, self.rng.choice((0.5, 1.0, 1.0, 3.0)), shape), dtype)
        if roll < 0.45:
            return self._sprinkle(array, _FLOAT_EDGES)
        if roll < 0.52:
            return self._sprinkle(array, _FLOAT_EXTREMES + ((2.0**24 + 2,) if dtype != "float16" else ()))
        if roll < 0.535:
            return self._sprinkle(array, (np.nan, np.inf, -np.inf))
        return array

    def _require_room(self, shape: Shape) -> None:
        if self.elements and math.prod(shape) > max(self.room, _CHEAP_ELEMENTS):
            raise Invalid

    def _sprinkle(self, array: Array, edges: tuple[float, ...] | Array) -> Array:
        flat = array.reshape(-1)
        for index in self.rng.sample(range(flat.size), min(flat.size, 1 + flat.size // 8, 6)):
            flat[index] = edges[self.rng.randrange(len(edges))]
        return array
