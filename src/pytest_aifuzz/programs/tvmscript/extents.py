"""Chooses sizes for the symbolic extents of a user's program."""

from __future__ import annotations

import itertools
import math
import random
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

_Made = TypeVar("_Made")
Sizes = dict[str, int]

#: Vector widths and unrolled loops of the compiler's own are factors too.
_LEAST_FACTOR, _GREATEST_FACTOR = 8, 1024
#: If the product of the sizes would be larger, the extents are large one at a time.
_MAX_VOLUME = 2**17
_MAX_GUESSES = 40
#: Of the processor. After that no further sizes are tried.
_MAX_SECONDS = 30


def _primes(start: int) -> Iterator[int]:
    return (n for n in itertools.count(start) if all(n % d for d in range(2, math.isqrt(n) + 1)))


def _plans(names: Sequence[str], factors: Collection[int]) -> Iterator[list[Sizes]]:
    """Yield for each kind of size that is worth a run some ways to have it, the most telling first."""

    def ways(values: Iterable[int], large: Sequence[str] = names) -> list[Sizes]:
        different = dict(zip(large, values, strict=False))
        rest = dict(zip(names, itertools.cycle((3, 4, 2)), strict=False))
        if len(large) < len(names):
            return [rest | different]
        return [rest | different, dict.fromkeys(names, different[large[0]])]

    yield ways(itertools.count(3))
    greatest = max([_LEAST_FACTOR, *factors])
    multiple = math.lcm(_LEAST_FACTOR, *factors)
    multiple = multiple if multiple <= _GREATEST_FACTOR else greatest
    # Past two whole tiles with a rest, and then whole tiles alone.
    for series in (_primes(2 * greatest + 3), itertools.count(2 * multiple, multiple)):
        values = list(itertools.islice(series, len(names)))
        if math.prod(values) <= _MAX_VOLUME:
            yield ways(values)
        else:
            together = dict.fromkeys(names, min(values[0], int(_MAX_VOLUME ** (1 / len(names)))))
            yield from ([*ways(values, [name]), together] for name in names)


def _guesses(names: Sequence[str], factors: Collection[int]) -> Iterator[Sizes]:
    """Yield sizes made of the program's own numbers. One that holds only at particular sizes tends to name them."""
    values, rng = [*sorted(factors, reverse=True), 4, 2, 1], random.Random(0)
    yield from (dict.fromkeys(names, value) for value in values)
    while len(names) > 1:
        yield {name: rng.choice(values) for name in names}


def are_all_equal(sizes: Sizes, fixed: Collection[str]) -> bool:
    """Return whether the chosen sizes are equal. That is the safe choice for a script that cannot be interpreted."""
    return len({size for name, size in sizes.items() if name not in fixed}) <= 1


def at_several_sizes(
    make: Callable[[Sizes], _Made | None],
    symbols: Sequence[str],
    numbers: Collection[int],
    fixed: Mapping[str, int],
    bounds: Mapping[str, Sequence[int]] = {},
) -> list[tuple[_Made, Sizes]]:
    """Return what `make` gives for small sizes, for some beyond all `numbers` that none divides, and for their multiples.

    It gives None for sizes that the program does not accept. `numbers` are the program's split factors, windows
    and the like, and `bounds` has the least and greatest size that it allows for an extent.
    """
    names = [name for name in symbols if name not in fixed]
    factors = {number for number in numbers if 1 < number <= _GREATEST_FACTOR}
    tried: dict[tuple[int, ...], tuple[_Made | None, Sizes]] = {}

    deadline = time.process_time() + _MAX_SECONDS

    def accepts(choice: Sizes) -> bool:
        within = {
            k: min(max(size, bounds[k][0]), bounds[k][1]) if k in bounds else size
            for k, size in choice.items()
        }
        sizes = {name: fixed[name] if name in fixed else within[name] for name in symbols}
        if (key := tuple(sizes.values())) not in tried:
            if tried and time.process_time() > deadline:
                return False
            tried[key] = make(sizes), sizes
        return tried[key][0] is not None

    plans: list[list[Sizes]] = list(_plans(names, factors)) if names else [[{}]]
    # `any` stops at the first way of each plan that the program accepts.
    accepted = [any(map(accepts, plan)) for plan in plans]
    if not any(accepted):
        for guess in itertools.islice(_guesses(names, factors), _MAX_GUESSES):
            if accepts(guess):
                break
    return [(made, sizes) for made, sizes in tried.values() if made is not None]
