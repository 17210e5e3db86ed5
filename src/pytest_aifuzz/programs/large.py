"""Draws the sizes of real models: extents at and around vector widths, tiles and blocks, and values for long sums."""

from __future__ import annotations

import math
import random

import numpy as np

from ..core.case import Array

#: The share of cases that are large, unless the user has chosen the sizes.
SHARE = 0.2
#: The ranges of a large case's elements, as powers of two, with their weights. The dearest are the rarest, but
#: a runtime shares the work of a cheap operator among threads only from about 2^18 elements on.
_SCALES = {(8, 12): 0.42, (12, 15): 0.38, (15, 18): 0.1, (18, 19): 0.08, (19, 20): 0.02}
#: float16 holds every integer up to 2,048, so a sum of this many terms of at most 2 is exact in any order.
_HALF_TERMS = 900
#: The last elements of an axis are those that a vectorised loop has left over.
_TAIL = 32


def elements(rng: random.Random) -> int:
    """Draw about how many elements the largest tensor of a large case has."""
    (scale,) = rng.choices(list(_SCALES), list(_SCALES.values()))
    return round(2 ** rng.uniform(*scale))


def extent(rng: random.Random, most: float) -> int:
    """Draw an extent of at most `most`, and not far below: a multiple of a block, one beside that, or a ragged one."""
    if most < 8:
        return max(1, int(most))
    block: int = 2 ** (int(math.log2(most)) - rng.choice((0, 1, 1, 2)))
    whole = int(most // block) * block
    offset = rng.choice((0, 0, 0, 1, 1, -1, -1, rng.randint(2, 15), -rng.randrange(block // 2)))
    return whole + offset if whole + offset <= most else whole - abs(offset) % (block // 2)


def shape(rng: random.Random, rank: int, most: int) -> tuple[int, ...]:
    """Draw a shape of at most `most` elements, and not far below. One, two or all of its axes are long."""
    if not rank:
        return ()
    # The last axis is vectorised, and the second holds the channels.
    preferred = rng.choices([rank - 1, min(1, rank - 1), rng.randrange(rank)], (3, 2, 3), k=2)
    long = list(dict.fromkeys(rng.choice([preferred[:1], preferred, [*preferred, *range(rank)]])))
    extents = [1] * rank
    for axis in range(rank):
        if axis not in long and math.prod(extents) * 64 <= most:
            extents[axis] = rng.choice((1, 1, 2, 2, 3, 4, 5, 7))
    for place, axis in enumerate(long):
        left, axes = most / math.prod(extents), len(long) - place
        extents[axis] = extent(rng, left ** min(1, rng.uniform(1, 1.5) / axes))
    return tuple(extents)


def summable(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> Array:
    """Draw small whole numbers, whose sums along an axis are exact in any order, so that one lost term shows."""
    values = rng.integers(1, 3, shape, np.int8) * (rng.integers(0, 2, shape, np.int8) * 2 - 1)
    if np.dtype(dtype).itemsize <= 2 and max(shape, default=0) > _HALF_TERMS:
        axis = int(np.argmax(shape))
        kept = rng.random(shape[axis]) < (_HALF_TERMS - _TAIL) / shape[axis]
        kept[-_TAIL:] = True
        np.moveaxis(values, axis, -1)[..., ~kept] = 0
    return np.asarray(np.abs(values) if dtype.startswith("u") else values, dtype)
