"""Draws the shapes and the values of a program's inputs."""

from __future__ import annotations

import math
import random

import numpy as np

from ....core.case import Array
from ....programs import changes, large

Shape = tuple[int, ...]

_SHORT = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8)
#: A build costs the same at any size, so many axes are long enough for a vector loop with a remainder.
_VECTORISED = (9, 12, 15, 16, 17, 18, 20, 24, 31, 32, 33, 40, 64, 67)
_VERY_LONG_SHARE = 0.04
_STYLES = {
    "whole": 3.0,
    "eighths": 2.0,
    "normal": 2.0,
    "positive": 1.5,
    "negative": 0.7,
    "distinct": 1.0,
    "edges": 0.6,
}


def palette(rng: random.Random) -> list[int]:
    """Draw the few extents of one program. Tensors that share extents fit together, and their loops can be fused."""
    extents = [*rng.choices(_SHORT, k=2), rng.choice(_SHORT + _VECTORISED), rng.choice(_VECTORISED)]
    if rng.random() < _VERY_LONG_SHARE:
        extents.append(large.extent(rng, 2 ** rng.uniform(8, 13.3)))
    return extents


def shape(rng: random.Random, extents: list[int], rank: int, room: int) -> Shape:
    """Draw a shape of these extents, with at most `room` elements."""
    found = rng.choices(extents, k=rank)
    while math.prod(found) > room:
        longest = found.index(sorted(found)[-2 if rank > 1 and sorted(found)[-2] > 2 else -1])
        found[longest] = min(found[longest] - 1, rng.choice(_SHORT))
    return tuple(found)


def values(rng: random.Random, dtype: str, shape: Shape) -> Array:
    """Draw moderate values. Most are exact in every dtype, and some have one sign, so that a stray zero shows."""
    numpy = np.random.default_rng(rng.getrandbits(64))
    if dtype == "bool":
        return np.asarray(numpy.random(shape) < rng.choice((0.5, 0.5, 0.5, 0.5, 0.0, 1.0)))
    (style,) = rng.choices(list(_STYLES), list(_STYLES.values()))
    is_float, size = "float" in dtype, math.prod(shape)
    x: Array
    if style in ("positive", "negative"):
        x = numpy.integers(1, 10, shape) * (1 if style == "positive" else -1) / (4 if is_float else 1)
    elif style == "distinct" and size <= 200:
        x = (numpy.permutation(size).reshape(shape) - size // 2) / (16 if is_float else 1)
    elif is_float and style in ("eighths", "normal"):
        x = numpy.integers(-24, 25, shape) / 8 if style == "eighths" else numpy.normal(0, 1, shape)
    else:
        x = numpy.integers(-4, 5, shape)
    x = np.asarray(np.abs(x) if dtype == "uint8" else x).astype(dtype)
    return changes.with_edges(x, rng) if style == "edges" else x
