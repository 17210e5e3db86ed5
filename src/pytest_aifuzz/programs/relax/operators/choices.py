"""Makes the random choices that many solvers share."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

import numpy as np

from ..nodes import Dim, Tensor
from ..registry import Solution, Solver

MAX_RANK = 4
NUMBERS = ("float32", "float32", "float64", "float16", "int32", "int64", "int8", "uint8")


def kind(goal: Tensor) -> str:
    """Return the kind of the goal's elements as NumPy has it: "f", "i", "u" or "b"."""
    return np.dtype(goal.dtype).kind


def when(
    kinds: str = "fiub", ranks: Sequence[int] = range(9), static: bool = False
) -> Callable[[Solver], Solver]:
    """Return a decorator that lets only goals of these kinds and ranks through to a solver."""

    def guard(solve: Solver) -> Solver:
        def guarded(goal: Tensor, rng: random.Random) -> Solution | None:
            fits = kind(goal) in kinds and goal.ndim in ranks and (goal.static or not static)
            return solve(goal, rng) if fits else None

        return guarded

    return guard


def either_end(axis: int, rank: int, rng: random.Random) -> int:
    """Return the axis, at times counted from the end."""
    return axis - rank if rng.random() < 0.3 else axis


def any_axis(goal: Tensor, rng: random.Random) -> int:
    return either_end(rng.randrange(goal.ndim), goal.ndim, rng)


def static_axis(goal: Tensor, rng: random.Random) -> tuple[int, int] | None:
    """Return a random axis whose extent is a number, with that number, or None if there is none."""
    axes = [(axis, n) for axis, n in enumerate(goal.shape) if isinstance(n, int)]
    return rng.choice(axes) if axes else None


def extent(goal: Tensor, rng: random.Random) -> Dim:
    """Return a random extent for an axis that the goal does not fix."""
    options: list[Dim] = [1, 2, 2, 3, 4, *(n for n in goal.shape if isinstance(n, str))]
    return rng.choice(options)


def with_extent(goal: Tensor, axis: int, n: Dim) -> Tensor:
    return goal.like([n if index == axis % goal.ndim else old for index, old in enumerate(goal.shape)])


def broadcasting(goal: Tensor, rng: random.Random, count: int = 2) -> list[Tensor]:
    """Return `count` types that broadcast to exactly the goal."""
    types = [goal.like()]
    for _ in range(count - 1):
        tail = goal.shape[rng.randint(0, goal.ndim) :]
        types.append(
            goal.like(None if rng.random() < 0.6 else [1 if rng.random() < 0.3 else n for n in tail])
        )
    return rng.sample(types, count)


def values(dtype: str, shape: Sequence[int], rng: random.Random, low: int, high: int) -> np.ndarray:
    return np.array([rng.randint(low, high) for _ in range(int(np.prod(shape)))], dtype).reshape(shape)
