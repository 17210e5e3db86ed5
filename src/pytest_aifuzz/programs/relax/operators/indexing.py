"""Defines the operators that read or write at indices.

Their references raise `IndexError` where TVM promises nothing.
"""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import Tensor
from ..registry import Solution, define
from .choices import MAX_RANK, either_end, kind, static_axis, when, with_extent

_RANKED = range(1, MAX_RANK + 1)
_REDUCTIONS: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _indices(shape: Any, count: int, rng: random.Random) -> Tensor:
    return Tensor(tuple(shape), rng.choice(("int64", "int64", "int32"))).within(0, count - 1)


def _not_negative(indices: Array) -> Array:
    if (indices < 0).any():
        raise IndexError("an index is negative")
    return indices


def _slice(goal: Tensor, rng: random.Random) -> Solution | None:
    """Slice one static axis of a larger tensor, forwards or backwards."""
    if not (found := static_axis(goal, rng)):
        return None
    (axis, n), step, first = found, rng.choice((1, 1, 2, -1, -2)), rng.randint(0, 2)
    last = first + (n - 1) * abs(step)
    size = last + rng.randint(1, abs(step))
    if step > 0:
        begin, end = first, rng.choice((last + 1, size + 7))
    else:
        begin, end = last, first - 1 if first else -size - 1
    if rng.random() < 0.3:
        begin -= size
    return Solution(with_extent(goal, axis, size), [either_end(axis, goal.ndim, rng)], [begin], [end], [step])


def _slice_reference(
    x: Array, axes: Any, begin: Any, end: Any, strides: Any = None, assume_inbound: bool = False
) -> Array:
    index = [slice(None)] * x.ndim
    for axis, *limits in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
        index[axis] = slice(*limits)
    return x[tuple(index)]


@when(ranks=range(MAX_RANK))
def _take(goal: Tensor, rng: random.Random) -> Solution:
    """Let some of the goal's axes come from the indices, and the rest from the data."""
    start = rng.randint(0, goal.ndim)
    end = rng.randint(start, min(start + 2, goal.ndim))
    count = rng.randint(1, 4)
    mode = rng.choice(("fast", "fast", "wrap", "clip"))
    indices = _indices(goal.shape[start:end], count, rng)
    data = goal.like([*goal.shape[:start], count, *goal.shape[end:]])
    return Solution(
        data,
        indices if mode == "fast" else indices.within(-9, 9),
        axis=either_end(start, data.ndim, rng),
        mode=mode,
    )


def _take_reference(x: Array, indices: Any, axis: int | None = None, mode: str = "fast") -> Any:
    if mode in ("wrap", "clip"):
        return np.take(x, indices, axis, mode="wrap" if mode == "wrap" else "clip")
    return np.take(x, _not_negative(np.asarray(indices)), axis)


@when(ranks=_RANKED)
def _gather_elements(goal: Tensor, rng: random.Random) -> Solution:
    """Gather along one axis, with indices of the goal's shape."""
    axis, count = rng.randrange(goal.ndim), rng.randint(1, 4)
    return Solution(
        with_extent(goal, axis, count),
        _indices(goal.shape, count, rng),
        axis=either_end(axis, goal.ndim, rng),
    )


def _places(indices: Array, axis: int) -> tuple[Array, ...]:
    grid: list[Any] = list(np.indices(indices.shape))
    grid[axis] = _not_negative(indices)
    return tuple(grid)


@when(ranks=range(MAX_RANK))
def _gather_nd(goal: Tensor, rng: random.Random) -> Solution:
    cut, depth, count = rng.randint(0, goal.ndim), rng.randint(1, 2), rng.randint(1, 3)
    indices = Tensor((*goal.shape[:cut], depth), "int64").within(0, count - 1)
    return Solution(goal.like([*[count] * depth, *goal.shape[cut:]]), indices)


def _gather_nd_reference(x: Array, indices: Array, batch_dims: int = 0) -> Any:
    batch = np.indices(indices.shape[:-1])[:batch_dims]
    return x[(*batch, *np.moveaxis(_not_negative(indices), -1, 0))]


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    """Return `x` with the updates at their places. Without a reduction, no place may come twice."""
    result = x.copy()
    if reduction in _REDUCTIONS:
        _REDUCTIONS[reduction].at(result, places, updates)
        return result
    writes = np.zeros(x.shape, int)
    np.add.at(writes, places, 1)
    if reduction != "update" or (writes > 1).any():
        raise IndexError("one element is written twice")
    result[places] = updates
    return result


@when("fi", ranks=_RANKED, static=True)
def _scatter_elements(goal: Tensor, rng: random.Random) -> Solution | None:
    """Scatter along one axis. A plain update has one index there, so that no element is written twice."""
    axis, count = static_axis(goal, rng) or (0, 1)
    reduction = rng.choice(("update", "add", "max", "min"))
    updates = with_extent(goal, axis, 1 if reduction == "update" else rng.randint(1, 3))
    return Solution(
        goal,
        _indices(updates.shape, count, rng),
        updates,
        axis=either_end(axis, goal.ndim, rng),
        reduction=reduction,
    )


@when("fi", ranks=_RANKED, static=True)
def _scatter_nd(goal: Tensor, rng: random.Random) -> Solution:
    """Scatter whole rows, at constant indices."""
    count: Any = goal.shape[0]
    reduction = rng.choice(("update", "add", "max", "min"))
    rows = (
        rng.sample(range(count), rng.randint(1, count))
        if reduction == "update"
        else rng.choices(range(count), k=3)
    )
    return Solution(
        goal, np.array(rows, "int64")[:, None], with_extent(goal, 0, len(rows)), reduction=reduction
    )


@when(ranks=_RANKED, static=True)
def _slice_scatter(goal: Tensor, rng: random.Random) -> Solution:
    axis, n = static_axis(goal, rng) or (0, 1)
    start, step = rng.randrange(n), rng.randint(1, 2)
    end = rng.randint(start + 1, n)
    return Solution(goal, with_extent(goal, axis, len(range(start, end, step))), start, end, step, axis=axis)


def _slice_scatter_reference(
    x: Array, source: Array, start: int, end: int, step: int, axis: int = 0
) -> Array:
    result = x.copy()
    result[(*[slice(None)] * (axis % x.ndim), slice(start, end, step))] = source
    return result


def _one_hot(goal: Tensor, rng: random.Random) -> Solution | None:
    """Let one static axis of the goal be the depth."""
    if goal.dtype not in ("int64", "float64") or not (found := static_axis(goal, rng)):
        return None
    (axis, depth), number = found, float if kind(goal) == "f" else int
    indices = _indices(goal.shape[:axis] + goal.shape[axis + 1 :], depth, rng)
    return Solution(
        indices, number(rng.randint(1, 3)), number(0), depth=depth, axis=-1 if axis == goal.ndim - 1 else axis
    )


def _one_hot_reference(indices: Array, on: Any, off: Any, depth: int, axis: int = -1) -> Any:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


@when(ranks=range(1, MAX_RANK))
def _index_tensor(goal: Tensor, rng: random.Random) -> Solution:
    count = rng.randint(1, 4)
    return Solution(with_extent(goal, 0, count), [Tensor(goal.shape[:1], "int64").within(0, count - 1)])


@when("fi", ranks=_RANKED, static=True)
def _index_put(goal: Tensor, rng: random.Random) -> Solution:
    """Write or add a few values, at constant places that differ."""
    shape: Any = goal.shape
    size = math.prod(shape)
    places = np.unravel_index(rng.sample(range(size), min(size, rng.randint(1, 4))), shape)
    indices = [(each - n if rng.random() < 0.3 else each) for each, n in zip(places, shape, strict=True)]
    return Solution(goal, indices, goal.like(indices[0].shape), accumulate=rng.random() < 0.5)


@when(ranks=range(2, MAX_RANK + 1))
def _reverse_sequence(goal: Tensor, rng: random.Random) -> Solution | None:
    if not (found := static_axis(goal, rng)):
        return None
    axis, n = found
    batch = rng.choice([other for other in range(goal.ndim) if other != axis])
    lengths = _indices([goal.shape[batch]], n, rng).within(1, n)
    return Solution(goal, lengths, seq_axis=axis, batch_axis=batch)


def _reverse_sequence_reference(x: Array, lengths: Array, seq_axis: int = 1, batch_axis: int = 0) -> Array:
    if (lengths > x.shape[seq_axis]).any():
        raise IndexError("a sequence is longer than its axis")
    grid = np.indices(x.shape)
    place, length = grid[seq_axis], _not_negative(lengths)[grid[batch_axis]]
    return np.take_along_axis(x, np.where(place < length, length - 1 - place, place), seq_axis)


def _dynamic_slice_reference(x: Array, begin: Array, end: Array, strides: Array) -> Array:
    return x[tuple(map(slice, begin, end, strides))]


define("dynamic_strided_slice", _dynamic_slice_reference, "Identity")
define("reverse_sequence", _reverse_sequence_reference, "Identity", _reverse_sequence)
define(
    "index_put",
    lambda x, indices, updates, accumulate=False: _scattered(
        x, tuple(indices), updates, "add" if accumulate else "update"
    ),
    "Sum",
    _index_put,
)
define("strided_slice", _slice_reference, "Identity", _slice)
define("take", _take_reference, "Identity", _take)
define("gather_elements", lambda x, indices, axis=0: x[_places(indices, axis)], "Identity", _gather_elements)
define("gather_nd", _gather_nd_reference, "Identity", _gather_nd)
define("index_tensor", lambda x, indices: x[tuple(indices)], "Identity", _index_tensor)
define("one_hot", _one_hot_reference, "Identity", _one_hot)
define("slice_scatter", _slice_scatter_reference, "Identity", _slice_scatter)
define(
    "scatter_elements",
    lambda x, indices, updates, axis=0, reduction="update": _scattered(
        x, _places(indices, axis), updates, reduction
    ),
    "Sum",
    _scatter_elements,
)
define(
    "scatter_nd",
    lambda x, indices, updates, reduction="update": _scattered(
        x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction
    ),
    "Sum",
    _scatter_nd,
)
