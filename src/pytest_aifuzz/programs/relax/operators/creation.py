"""Defines the operators that make a tensor from little or nothing."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import DTYPES, Shape, ShapeType, Tensor
from ..registry import Solution, define
from .choices import extent, when


def _filled(goal: Tensor, rng: random.Random) -> Solution:
    return Solution(Shape(goal.shape), dtype=goal.dtype)


def _like(*operands: Callable[[Tensor, random.Random], Any]) -> Any:
    """Return a solver for an operator that takes its shape from its first operand. `operands` draw the others."""

    def solve(goal: Tensor, rng: random.Random) -> Solution:
        others = [operand(goal, rng) for operand in operands]
        if rng.random() < 0.7:
            return Solution(goal, *others)
        return Solution(goal.like(dtype=rng.choice(DTYPES)), *others, dtype=goal.dtype)

    return solve


def _full_like(x: Array, value: Any, dtype: str | None = None) -> Array:
    return np.full(x.shape, value, dtype or x.dtype)


@when("fi", ranks=[1], static=True)
def _arange(goal: Tensor, rng: random.Random) -> Solution:
    count: Any = goal.shape[0]
    start, step = rng.randint(-3, 3), rng.choice((1, 1, 2, -1))
    return Solution(start, start + count * step, step, dtype=goal.dtype)


def _shape_to_tensor(goal: Tensor, rng: random.Random) -> Solution | None:
    if goal.dtype != "int64" or goal.ndim != 1 or not isinstance(count := goal.shape[0], int) or count > 4:
        return None
    return Solution(ShapeType(tuple(extent(goal, rng) for _ in range(count))))


_matrix = when("fiu", ranks=[2], static=True)
_CREATIONS: dict[str, tuple[Any, Any]] = {
    "arange": (lambda start, end, step, dtype: np.arange(start, end, step).astype(dtype), _arange),
    "eye": (
        lambda n, m, k, dtype="float32": np.eye(n, m, k, dtype),
        _matrix(lambda goal, rng: Solution(*goal.shape, rng.randint(-1, 1), dtype=goal.dtype)),
    ),
    "eye_like": (
        lambda x, k, dtype=None: np.eye(x.shape[0], x.shape[1], k, dtype or x.dtype),
        _matrix(_like(lambda goal, rng: rng.randint(-1, 1))),
    ),
    "full": (
        lambda shape, value, dtype=None: np.full(shape, value, dtype or value.dtype),
        lambda goal, rng: Solution(Shape(goal.shape), goal.like(())),
    ),
    "full_like": (_full_like, _like(lambda goal, rng: goal.like(()))),
    "ones": (np.ones, _filled),
    "ones_like": (lambda x, dtype=None: _full_like(x, 1, dtype), _like()),
    "shape_to_tensor": (lambda shape: np.array(shape, np.int64), _shape_to_tensor),
    "zeros": (np.zeros, _filled),
    "zeros_like": (lambda x, dtype=None: _full_like(x, 0, dtype), _like()),
}
for _name, (_reference, _solver) in _CREATIONS.items():
    define(_name, _reference, "Identity", _solver)
