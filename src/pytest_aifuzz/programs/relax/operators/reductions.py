"""Defines reductions, scans, sorts and products of matrices."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import Dim, Tensor
from ..registry import Solution, Solver, define
from .choices import MAX_RANK, NUMBERS, any_axis, either_end, extent, static_axis, when, with_extent


def _unreduced(goal: Tensor, rng: random.Random, most: int) -> tuple[list[Dim], list[int], bool]:
    """Return a shape that reduces to the goal's, with the axes and `keepdims`."""
    shape, units = list(goal.shape), [axis for axis, n in enumerate(goal.shape) if n == 1]
    if units and (rng.random() < 0.6 or goal.ndim >= MAX_RANK):
        axes = rng.sample(units, rng.randint(1, min(most, len(units))))
        return [extent(goal, rng) if axis in axes else n for axis, n in enumerate(shape)], axes, True
    rank = goal.ndim + rng.randint(1, most if goal.ndim < MAX_RANK - 1 else 1)
    axes = sorted(rng.sample(range(rank), rank - goal.ndim))
    for axis in axes:
        shape.insert(axis, extent(goal, rng))
    return shape, axes, False


def _reduction(kinds: str, limits: tuple[int, int] | None = None) -> Solver:
    """Return a solver that reduces one or two axes of an operand, whose values lie within `limits`."""

    @when(kinds, ranks=range(MAX_RANK + 1))
    def solve(goal: Tensor, rng: random.Random) -> Solution:
        shape, axes, keepdims = _unreduced(goal, rng, 2)
        everything = len(axes) == len(shape) and rng.random() < 0.5
        operand = goal.like(shape).within(*limits) if limits else goal.like(shape)
        return Solution(
            operand,
            axis=None if everything else [either_end(a, len(shape), rng) for a in axes],
            keepdims=keepdims,
        )

    return solve


def _reducing(function: Callable[..., Any]) -> Callable[..., Array]:
    """Return the reference for a NumPy reduction, which keeps the dtype."""

    def run(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        return np.asarray(function(x, axis=None if axis is None else tuple(axis), keepdims=keepdims)).astype(
            x.dtype
        )

    return run


def _search(goal: Tensor, rng: random.Random) -> Solution | None:
    """Solve for `argmax` and `argmin`."""
    if goal.dtype != "int64" or goal.ndim > MAX_RANK:
        return None
    shape, (axis,), keepdims = _unreduced(goal, rng, 1)
    return Solution(
        goal.like(shape, rng.choice(NUMBERS)), axis=either_end(axis, len(shape), rng), keepdims=keepdims
    )


define("sum", _reducing(np.sum), "ReduceSum", _reduction("fiu"))
define("prod", _reducing(np.prod), "ReduceProd", _reduction("fi", (-2, 2)))
define("max", _reducing(np.max), "ReduceMax", _reduction("fiu"))
define("min", _reducing(np.min), "ReduceMin", _reduction("fiu"))
define("mean", _reducing(np.mean), "ReduceMean", _reduction("f"))
define("variance", _reducing(np.var), "ReduceLogSum", _reduction("f"))
define("std", _reducing(np.std), "ReduceLogSum", _reduction("f"))
define(
    "argmax", lambda x, axis=None, keepdims=False: np.argmax(x, axis, keepdims=keepdims), "ArgMax", _search
)
define(
    "argmin", lambda x, axis=None, keepdims=False: np.argmin(x, axis, keepdims=keepdims), "ArgMin", _search
)


def _scanning(function: Callable[..., Any], neutral: int) -> Callable[..., Array]:
    """Return the reference for a NumPy scan. An exclusive one starts with `neutral`."""

    def run(x: Array, axis: int | None = None, dtype: str | None = None, exclusive: bool = False) -> Array:
        x, axis = (x.ravel(), 0) if axis is None else (x, axis)
        if exclusive:
            x = np.delete(np.insert(x, 0, neutral, axis), -1, axis)
        return np.asarray(function(x, axis, dtype or x.dtype))

    return run


def _scan(limits: tuple[int, int]) -> Solver:
    return when("fi", ranks=range(1, 9))(
        lambda goal, rng: Solution(
            goal.within(*limits), axis=any_axis(goal, rng), exclusive=rng.random() < 0.3
        )
    )


def _log_softmax(x: Array, axis: int = -1) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


_along = when("f", ranks=range(1, 9))(lambda goal, rng: Solution(goal, axis=any_axis(goal, rng)))
define("cumsum", _scanning(np.cumsum, 0), "CumSum", _scan((-9, 9)))
define("cumprod", _scanning(np.cumprod, 1), "CumSum", _scan((-2, 2)))
define("nn.softmax", lambda x, axis=-1: np.exp(_log_softmax(x, axis)), "Softmax", _along)
define("nn.log_softmax", _log_softmax, "LogSoftmax", _along)

#: TVM's sorting routines have no others.
_SORTABLE = ("float32", "float64", "int32", "int64")


def _argsort(x: Array, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Array:
    return np.argsort(-x.astype(np.float64) if descending else x, axis, kind="stable").astype(dtype)


def _topk(
    x: Array, k: int = 1, axis: int = -1, ret_type: str = "both", largest: bool = True, dtype: str = "int32"
) -> Any:
    indices = _argsort(x, axis, largest, dtype).take(range(k), axis)
    values = np.take_along_axis(x, indices, axis)
    return {"both": (values, indices), "values": values, "indices": indices}[ret_type]


def _sorting(goal: Tensor, rng: random.Random) -> Solution | None:
    fits = goal.ndim and goal.dtype in _SORTABLE
    return Solution(goal, axis=any_axis(goal, rng), descending=rng.random() < 0.5) if fits else None


def _ranking(goal: Tensor, rng: random.Random) -> Solution | None:
    """Solve for `argsort`."""
    if not goal.ndim or goal.dtype not in ("int32", "int64"):
        return None
    return Solution(
        goal.like(dtype=rng.choice(_SORTABLE)),
        axis=any_axis(goal, rng),
        descending=rng.random() < 0.5,
        dtype=goal.dtype,
    )


def _top(goal: Tensor, rng: random.Random) -> Solution | None:
    """Let the goal be the values of `topk`, with or without the indices beside them."""
    if goal.dtype not in _SORTABLE or not (found := static_axis(goal, rng)):
        return None
    axis, k = found
    operand = with_extent(goal, axis, k + rng.randint(0, 2))
    options = {"k": k, "axis": axis, "largest": rng.random() < 0.5}
    if rng.random() < 0.5:
        return Solution(operand, ret_type="values", **options)
    return Solution(operand, **options).item(0, [goal, goal.like(dtype="int32")])


define(
    "sort",
    lambda x, axis=-1, descending=False: np.take_along_axis(x, _argsort(x, axis, descending), axis),
    "TopK",
    _sorting,
)
define("argsort", _argsort, "TopK", _ranking)
define("topk", _topk, "TopK", _top)


@when("fi", ranks=range(2, 9))
def _matrices(goal: Tensor, rng: random.Random) -> Solution:
    *batch, rows, columns = goal.shape
    inner, other = extent(goal, rng), batch[rng.randint(0, len(batch)) :]
    left, right = rng.sample([batch, other], 2)
    return Solution(goal.like([*left, rows, inner]), goal.like([*right, inner, columns]))


@when("fi", ranks=range(MAX_RANK))
def _matrix_and_vector(goal: Tensor, rng: random.Random) -> Solution:
    inner = extent(goal, rng)
    if goal.ndim and rng.random() < 0.5:
        return Solution(goal.like([inner]), goal.like([*goal.shape[:-1], inner, goal.shape[-1]]))
    return Solution(goal.like([*goal.shape, inner]), goal.like([inner]))


@when("f", ranks=range(1, MAX_RANK))
def _einsum(goal: Tensor, rng: random.Random) -> Solution:
    """Divide the goal's axes among two operands, which share one more that is summed."""
    extents = dict(zip("abcd", goal.shape, strict=False))
    result = "".join(extents)
    extents["k"] = extent(goal, rng)
    cut = rng.randint(0, goal.ndim)
    terms = ["".join(rng.sample(part + "k", len(part) + 1)) for part in (result[:cut], result[cut:])]
    return Solution(
        [goal.like([extents[c] for c in term]) for term in terms], subscripts=f"{','.join(terms)}->{result}"
    )


def _matmul(a: Array, b: Array, out_dtype: str | None = None) -> Any:
    return np.matmul(a.astype(out_dtype or a.dtype), b.astype(out_dtype or b.dtype))


define("matmul", _matmul, "MatMul", _matrices, _matrix_and_vector)
define(
    "outer",
    np.outer,
    "Mul",
    when("fi", ranks=[2])(lambda goal, rng: Solution(*(goal.like([n]) for n in goal.shape))),
)
define("einsum", lambda operands, subscripts: np.einsum(subscripts, *operands), "Einsum", _einsum)
