"""Draws the constants that optimisers look for: those that change nothing, absorb everything or are in their code."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ..core.case import Array

_NEAT = (0, 0, 0, 1, 1, 1, -1, -1, 2, 2, 0.5, 3, 4, -2)


def neat_number(dtype: np.dtype[Any], numbers: Sequence[float], rng: random.Random) -> float:
    """Draw one of the usual numbers or of `numbers`, or now and then one that just misses it, as the dtype can hold it."""
    number = rng.choice(numbers if numbers and rng.random() < 0.4 else _NEAT)
    if rng.random() < 0.12:
        number = rng.choice((-number, number + 1, number - 1, number + 1e-3, 2 * number))
    if dtype.kind == "b":
        return bool(number)
    if dtype.kind == "f":
        if rng.random() < 0.03:
            return rng.choice((-0.0, np.inf, -np.inf))
        most = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        return float(min(max(number, -most), most))
    limits = np.iinfo(dtype)
    return min(max(int(abs(number) if dtype.kind == "u" else number), limits.min), limits.max)


def neat_array(
    shape: tuple[int, ...], dtype: np.dtype[Any], numbers: Sequence[float], rng: random.Random
) -> Array:
    """Draw a tensor of one neat number, or an identity or permutation matrix. At times one element is off."""
    array = np.full(shape, neat_number(dtype, numbers, rng), dtype)
    if len(shape) > 1 and min(shape[-2:]) > 1 and rng.random() < 0.2:
        rows = list(range(shape[-2])) if rng.random() < 0.7 else rng.sample(range(shape[-2]), shape[-2])
        array = np.broadcast_to(np.eye(shape[-2], shape[-1], dtype=dtype)[rows], shape).copy()
    if array.size > 1 and rng.random() < 0.15:
        array.flat[rng.choice((-1, rng.randrange(array.size)))] = neat_number(dtype, numbers, rng)
    return array
