"""Changes to operands that mean the same in every library. Each returns the arrays that it has changed."""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..core.case import Array
from . import large

Arrays = Mapping[str, Array]
#: Axes that change together, each with the name of its array.
Axes = Sequence[tuple[str, int]]

_MAX_ELEMENTS = 2**16
#: A case is first tried at this extent, to see how it grows. It is cheap, and no multiple of a usual one.
PROBE = 37
_MOST_PROBED = 2**21
#: The share of long operands that hold small whole numbers, among those that may.
_SUMMABLE = 0.45
_FLOAT_EDGES = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-3, -1e-4, 20.0, -20.0, 100.0, -100.0, 1e4)
_INTEGER_EDGES = (0, 1, -1, 2, -2, 7, -7, 127, -128, 255)


def retyped(x: Array, dtype: str) -> Array:
    """Convert an array to another dtype.

    Values move into the new type's range, and fractions grow until they differ as integers.
    """
    if dtype == "bool":
        return np.asarray(x > np.median(x) if x.size and x.dtype != bool else x, bool)
    wide = x.astype(np.float64)
    if "float" in dtype:
        with np.errstate(over="ignore"):
            return wide.astype(dtype)
    wide = np.nan_to_num(wide, posinf=9, neginf=-9)
    if (wide != wide.round()).any() and np.abs(wide).max() < 3:
        wide = wide * 4
    limits = np.iinfo(dtype)
    wide = np.abs(wide) if limits.min == 0 else wide
    return np.asarray(wide.round().clip(max(limits.min, -(2**53)), min(limits.max, 2**53)), dtype)


def resized(x: Array, axis: int, extent: int, rng: random.Random) -> Array:
    """Give an axis a new extent. Slices are repeated, so that values keep whatever property they had."""
    count = x.shape[axis]
    return np.take(x, [i if i < count else rng.randrange(count) for i in range(extent)], axis)


def new_extent(arrays: Arrays, rng: random.Random) -> dict[str, Array]:
    """Give some axes a new extent."""
    tied = tied_axes(arrays, rng)
    return with_extent(arrays, tied, rng, zero=True) if tied else {}


def tied_axes(arrays: Arrays, rng: random.Random) -> list[tuple[str, int]]:
    """Draw axes that may belong together: all of one length, those of them in one place, or a single one."""
    axes = [(name, axis) for name, x in arrays.items() for axis in range(x.ndim) if x.shape[axis]]
    if not axes:
        return []
    name, axis = rng.choice(axes)
    old, from_end = arrays[name].shape[axis], axis - arrays[name].ndim
    tied = [(other, a) for other, a in axes if arrays[other].shape[a] == old]
    return rng.choice(
        [
            tied,
            [(other, a) for other, a in tied if a == axis],
            [(other, a) for other, a in tied if a - arrays[other].ndim == from_end],
            [(name, axis)],
        ]
    )


def can_probe(arrays: Arrays, tied: Axes, elements: int) -> bool:
    """Say whether the `tied` axes are short, and the arrays stay affordable with `PROBE` as the extent of them all.

    Those that grow must also stay within the `elements` that are aimed at, or the probe would be run in vain.
    """
    if not tied or arrays[tied[0][0]].shape[tied[0][1]] >= PROBE:
        return False
    sizes = {
        name: math.prod(PROBE if (name, axis) in tied else extent for axis, extent in enumerate(x.shape))
        for name, x in arrays.items()
    }
    return max(sizes.values()) <= _MOST_PROBED and all(sizes[name] <= elements for name, _ in tied)


def lengthened(
    arrays: Arrays, tied: Axes, extent: int, rng: random.Random, free: Collection[str]
) -> dict[str, Array]:
    """Give the `tied` axes a long extent. Slices are repeated in their order, and the `free` floats drawn anew."""
    generator = np.random.default_rng(rng.getrandbits(64))
    changed: dict[str, Array] = {}
    for name, axis in tied:
        x = changed.get(name, arrays[name])
        changed[name] = x.take(np.arange(extent) * x.shape[axis] // extent, axis)
    for name, x in changed.items():
        old = arrays[name]
        if name not in free or old.dtype.kind != "f" or not old.size or not np.isfinite(old).all():
            continue
        # An operator may need its operand to be positive, or within some other range.
        low, high = float(old.min()), float(old.max())
        if low <= -1 and high > 1 and rng.random() < _SUMMABLE:
            changed[name] = large.summable(generator, x.dtype.name, x.shape)
        elif low < high and math.isfinite(high - low):
            changed[name] = generator.uniform(low, high, x.shape).astype(x.dtype)
    return changed


def greatest_extent(old: int, growth: Sequence[tuple[float, float, float]]) -> float:
    """Return up to where an extent may grow.

    `growth` has, for each quantity such as a tensor's elements, its amount at the extent `old`, its amount at `PROBE`,
    and its limit. Each is taken to grow with a whole power of the extent. If none grows, the result is 0.
    """
    found = []
    for before, probed, limit in growth:
        if probed > before > 0 and old < PROBE:
            power = max(1, math.ceil(math.log(probed / before, PROBE / old) - 0.25))
            found.append(PROBE * (limit / probed) ** (1 / power))
    return min(found, default=0)


def with_extent(
    arrays: Arrays, tied: list[tuple[str, int]], rng: random.Random, zero: bool
) -> dict[str, Array]:
    """Draw one new extent for all the `tied` axes. With `zero`, it may be 0."""
    old = arrays[tied[0][0]].shape[tied[0][1]]
    choices = [1, 1, 2, 3, old + 1, 17]
    if zero:
        choices.insert(0, 0)
    extent = rng.choice([n for n in choices if n != old])
    changed: dict[str, Array] = {}
    for other, a in tied:
        changed[other] = resized(changed.get(other, arrays[other]), a, extent, rng)
    return changed if all(x.size <= _MAX_ELEMENTS for x in changed.values()) else {}


def new_rank(arrays: Arrays, rng: random.Random) -> dict[str, Array]:
    """Remove an axis at one end of the operands of the highest rank, or add up to three."""
    rank = max((x.ndim for x in arrays.values()), default=0)
    highest = {name: x for name, x in arrays.items() if x.ndim == rank}
    axis = rng.choice((0, 0, -1))
    if rank and (rank > 5 or rng.random() < 0.5):
        return {name: np.asarray(x.take(0, axis)) for name, x in highest.items() if x.size}
    for _ in range(rng.randint(1, 3) if rank < 3 else 1):
        extent = rng.choice((1, 1, 2))
        highest = {name: np.stack([x] * extent, axis) for name, x in highest.items()}
    return highest


def with_edges(x: Array, rng: random.Random) -> Array:
    """Return a copy in which some elements are edge cases of the dtype."""
    if x.dtype.kind == "f":
        edges: list[float] = list(_FLOAT_EDGES)
        if rng.random() < 0.1:
            edges += [np.inf, -np.inf, np.nan]
    else:
        limits = np.iinfo(x.dtype)
        edges = [n for n in _INTEGER_EDGES if limits.min <= n <= limits.max]
    flat = x.flatten()
    for index in rng.sample(range(flat.size), min(flat.size, 2 + flat.size // 6, 32)):
        flat[index] = rng.choice(edges)
    return flat.reshape(x.shape)


def free_axes(arrays: Arrays, rng: random.Random) -> list[tuple[str, int]]:
    """Draw axes to hide from the compiler: the first ones, those of one length, or all."""
    axes = [(name, axis) for name, x in arrays.items() for axis in range(x.ndim) if x.shape[axis] > 1]
    if not axes:
        return []
    name, axis = rng.choice(axes)
    same = [(other, a) for other, a in axes if arrays[other].shape[a] == arrays[name].shape[axis]]
    return rng.choice([[(other, a) for other, a in axes if not a] or same, same, axes])


def other_sizes(sizes: Mapping[str, int], least: int = 1) -> list[dict[str, int]]:
    """Return smaller and larger values for some symbolic sizes. Those that are equal stay so, as a program may demand."""
    smaller = {name: max(size // 2, min(size, least)) for name, size in sizes.items()}
    larger = {name: size + 3 for name, size in sizes.items()}
    return [each for each in (smaller, larger) if each != sizes]
