"""Defines the operators that only move elements."""

from __future__ import annotations

import itertools
import math
import random
from string import ascii_uppercase
from typing import Any

import numpy as np

from ....core.case import Array
from ...tir.nodes import Arith
from .. import layouts
from ..interpreter import ShapeValue
from ..nodes import Shape, Tensor
from ..registry import Solution, define
from .choices import MAX_RANK, any_axis, broadcasting, either_end, static_axis, when, with_extent

_RANKED = range(1, 9)


def _factors(size: int, rng: random.Random) -> list[int]:
    first = rng.choice([n for n in range(1, size + 1) if size % n == 0])
    return [first, size // first]


def _times(symbol: str, factor: Any) -> Any:
    return symbol if factor == 1 else Arith("*", (symbol, factor))


def _reshape(goal: Tensor, rng: random.Random) -> Solution:
    """Take the goal's extents in another order, with the static ones factorised anew or two of them in one."""
    symbolic = [n for n in goal.shape if not isinstance(n, int)]
    shape: list[Any] = [*symbolic, *_factors(math.prod(n for n in goal.shape if isinstance(n, int)), rng)]
    if rng.random() < 0.45:
        shape = [part for n in goal.shape for part in (_product_of(n, rng) if isinstance(n, Arith) else [n])]
        shape = [n for n in shape if n != 1 or n in goal.shape]
    shape = rng.sample(shape, len(shape))
    if len(shape) > 1 and rng.random() < 0.3 and not any(isinstance(n, Arith) for n in shape[:2]):
        first, second = sorted(shape[:2], key=lambda n: isinstance(n, int))
        shape[:2] = [first * second if isinstance(first, int) else _times(first, second)]
    return Solution(goal.like(shape), Shape(goal.shape))


@when(ranks=_RANKED)
def _permute(goal: Tensor, rng: random.Random) -> Solution:
    if rng.random() < 0.2:
        return Solution(goal.like(goal.shape[::-1]))
    axes = rng.sample(range(goal.ndim), goal.ndim)
    shape = [goal.shape[axes.index(axis)] for axis in range(goal.ndim)]
    return Solution(goal.like(shape), axes=[either_end(axis, goal.ndim, rng) for axis in axes])


@when("fiu", ranks=range(1, 6))
def _layout_transform(goal: Tensor, rng: random.Random) -> Solution:
    """Reorder the axes. At times the goal's last axis holds chunks of another, the last of which may be padded."""
    static = [axis for axis, n in enumerate(goal.shape[:-1]) if isinstance(n, int)]
    size = goal.shape[-1]
    if not (static and isinstance(size, int) and size > 1 and rng.random() < 0.6):
        size = 0
    old = ascii_uppercase[: goal.ndim - 1 if size else goal.ndim]
    new, options = "".join(rng.sample(old, len(old))), {}
    if size:
        new += f"{size}{new[rng.choice(static)].lower()}"
    extents = layouts.extents_of(goal.shape, new)
    if rng.random() < 0.5:
        options["pad_value"] = rng.randint(0, 3)
        for letter in layouts.chunks(new):
            extents[letter] -= rng.randrange(size)
    return Solution(goal.like(layouts.shape_in(extents, old)), index_map=f"{old}->{new}", **options)


def _layout_transform_reference(x: Array, index_map: str, pad_value: float | None = None) -> Array:
    old, new = index_map.split("->")
    return layouts.converted(x, old, new, pad_value)


def _expand_dims(goal: Tensor, rng: random.Random) -> Solution | None:
    if not (units := [axis for axis, n in enumerate(goal.shape) if n == 1]):
        return None
    axes = rng.sample(units, rng.randint(1, len(units)))
    shape = [n for axis, n in enumerate(goal.shape) if axis not in axes]
    return Solution(goal.like(shape), axis=[either_end(axis, goal.ndim, rng) for axis in axes])


@when(ranks=range(MAX_RANK))
def _squeeze(goal: Tensor, rng: random.Random) -> Solution:
    """Squeeze one axis of extent 1, which at times is left unnamed."""
    axis = rng.randint(0, goal.ndim)
    every = goal.static and 1 not in goal.shape and rng.random() < 0.3
    return Solution(
        goal.like([*goal.shape[:axis], 1, *goal.shape[axis:]]),
        axis=None if every else [either_end(axis, goal.ndim + 1, rng)],
    )


def _product_of(n: Any, rng: random.Random) -> list[Any]:
    """Return two extents whose product is `n`."""
    if isinstance(n, Arith) and n.op == "*":
        return list(n.operands)
    return _factors(n, rng) if isinstance(n, int) else [n, 1]


@when(ranks=_RANKED)
def _concat(goal: Tensor, rng: random.Random) -> Solution:
    """Cut one of the goal's axes into the extents of the operands."""
    axis = any_axis(goal, rng)
    n = goal.shape[axis]
    sizes: Any = [n]
    if isinstance(n, Arith) and n.op == "+":
        sizes = n.operands
    elif isinstance(n, int) and n > 1:
        cuts = sorted(rng.sample(range(1, n), min(n - 1, rng.randint(1, 2))))
        sizes = [end - start for start, end in itertools.pairwise([0, *cuts, n])]
    return Solution([with_extent(goal, axis, size) for size in sizes], axis=axis)


def _stack(goal: Tensor, rng: random.Random) -> Solution | None:
    """Stack one operand for each element of a short static axis."""
    if not (found := static_axis(goal, rng)) or found[1] > 3:
        return None
    axis, count = found
    return Solution(
        [goal.like(goal.shape[:axis] + goal.shape[axis + 1 :])] * count, axis=either_end(axis, goal.ndim, rng)
    )


def _split(goal: Tensor, rng: random.Random) -> Solution | None:
    """Let the goal be one of two parts."""
    if not (found := static_axis(goal, rng)):
        return None
    (axis, n), index, equal = found, rng.randrange(2), rng.random() < 0.5
    sizes = [n if equal or part == index else rng.randint(1, 2) for part in range(2)]
    call = Solution(
        with_extent(goal, axis, sum(sizes)), indices_or_sections=2 if equal else sizes[:1], axis=axis
    )
    return call.item(index, [with_extent(goal, axis, size) for size in sizes])


def _split_reference(x: Array, indices_or_sections: Any, axis: int = 0) -> Any:
    """Split as TVM does, which unlike NumPy gives a shorter last part if the axis does not divide."""
    if isinstance(cuts := indices_or_sections, int):
        size = -(-x.shape[axis] // cuts)
        cuts = [size * part for part in range(1, cuts)]
    parts = np.split(x, cuts, axis)
    return parts if len(parts) > 1 else parts[0]


def _repeated(n: Any, rng: random.Random) -> list[Any]:
    """Return an extent, and the static number of times that it goes into `n`."""
    part, times = _product_of(n, rng)
    return [part, times] if isinstance(times, int) else [n, 1]


@when(ranks=_RANKED)
def _tile(goal: Tensor, rng: random.Random) -> Solution:
    pairs = [_repeated(n, rng) for n in goal.shape]
    return Solution(goal.like([n for n, _ in pairs]), repeats=[times for _, times in pairs])


@when(ranks=_RANKED)
def _repeat(goal: Tensor, rng: random.Random) -> Solution:
    axis = any_axis(goal, rng)
    n, times = _repeated(goal.shape[axis], rng)
    return Solution(with_extent(goal, axis, n), repeats=times, axis=axis)


@when(ranks=_RANKED)
def _pad(goal: Tensor, rng: random.Random) -> Solution:
    """Let up to a third of each static axis be padding, at either end."""
    mode = rng.choice(("constant", "constant", "reflect", "replicate", "circular"))
    widths = [[rng.randint(0, n // 3) if isinstance(n, int) else 0 for _ in range(2)] for n in goal.shape]
    if mode == "reflect":
        widths = [
            [min(w, max(n - sum(pair) - 1, 0)) if isinstance(n, int) else 0 for w in pair]
            for n, pair in zip(goal.shape, widths, strict=True)
        ]
    shape = [n - sum(pair) if isinstance(n, int) else n for n, pair in zip(goal.shape, widths, strict=True)]
    return Solution(
        goal.like(shape),
        pad_width=[w for pair in widths for w in pair],
        pad_mode=mode,
        pad_value=float(rng.randint(0, 1)),
    )


def _pad_reference(x: Array, pad_width: Any, pad_mode: str = "constant", pad_value: float = 0.0) -> Array:
    widths = np.reshape(pad_width, (-1, 2))
    if pad_mode == "constant":
        return np.pad(x, widths, constant_values=pad_value)
    mode: Any = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
    return np.asarray(np.pad(x, widths, mode))


@when(ranks=(3, 4), static=True)
def _pixel_shuffle(goal: Tensor, rng: random.Random) -> Solution:
    *batch, channels, height, width = map(int, goal.shape)  # type: ignore[arg-type]
    factor = 2 if height % 2 == width % 2 == 0 else 1
    return Solution(
        goal.like([*batch, channels * factor**2, height // factor, width // factor]), upscale_factor=factor
    )


def _pixel_shuffle_reference(x: Array, upscale_factor: int) -> Array:
    *batch, channels, height, width = x.shape
    r = upscale_factor
    blocks = x.reshape(-1, r, r, height, width).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(*batch, channels // r**2, height * r, width * r)


def _collapse(x: Array, shape: Any) -> Array:
    x = x.sum(tuple(range(x.ndim - len(shape))), x.dtype)
    return np.asarray(x.sum(tuple(axis for axis, n in enumerate(shape) if n == 1), x.dtype, keepdims=True))


def _enlarged(goal: Tensor, rng: random.Random) -> Tensor:
    """Return a type that the goal broadcasts to, perhaps with one more axis."""
    size = rng.randint(1, 3)
    leading = [size] if rng.randrange(2) else []
    return goal.like([*leading, *(rng.randint(1, 3) if n == 1 else n for n in goal.shape)])


@when(ranks=(2, 3), static=True)
def _meshgrid(goal: Tensor, rng: random.Random) -> Solution:
    return Solution([goal.like([n]) for n in goal.shape], indexing="ij").item(
        rng.randrange(goal.ndim), [goal] * goal.ndim
    )


_triangle = when(ranks=range(2, 9))(lambda goal, rng: Solution(goal, rng.randint(-2, 2)))
_collapsible = when("fi", ranks=range(MAX_RANK), static=True)
_MOVES: dict[str, tuple[Any, ...]] = {
    "broadcast_to": (
        np.broadcast_to,
        lambda goal, rng: Solution(broadcasting(goal, rng)[0], Shape(goal.shape)),
    ),
    "concat": (lambda xs, axis=0: np.concatenate(xs, axis), _concat),
    "expand_dims": (lambda x, axis: np.expand_dims(x, tuple(axis)), _expand_dims),
    "flatten": (
        np.ravel,
        when(ranks=[1])(lambda goal, rng: Solution(goal.like(_product_of(goal.shape[0], rng)))),
    ),
    "flip": (np.flip, when(ranks=_RANKED)(lambda goal, rng: Solution(goal, axis=any_axis(goal, rng)))),
    "layout_transform": (_layout_transform_reference, _layout_transform),
    "meshgrid": (lambda xs, indexing="ij": np.meshgrid(*xs, indexing=indexing), _meshgrid),
    "nn.batch_flatten": (
        lambda x: x.reshape(len(x), -1),
        when(ranks=[2])(
            lambda goal, rng: Solution(goal.like([goal.shape[0], *_product_of(goal.shape[1], rng)]))
        ),
    ),
    "nn.pad": (_pad_reference, _pad),
    "nn.pixel_shuffle": (_pixel_shuffle_reference, _pixel_shuffle),
    "permute_dims": (lambda x, axes=None: x.transpose(axes), _permute),
    "repeat": (lambda x, repeats, axis=None: np.repeat(x, repeats, axis), _repeat),
    "reshape": (np.reshape, _reshape),
    "shape_of": (lambda x: ShapeValue(x.shape),),
    "split": (_split_reference, _split),
    "squeeze": (
        lambda x, axis=None: x.squeeze(None if axis is None else tuple(a for a in axis if x.shape[a] == 1)),
        _squeeze,
    ),
    "stack": (lambda xs, axis=0: np.stack(xs, axis), _stack),
    "tensor_to_shape": (lambda x: ShapeValue(map(int, x.tolist())),),
    "tile": (lambda x, repeats: np.tile(x, repeats), _tile),
    "tril": (np.tril, _triangle),
    "triu": (np.triu, _triangle),
}
for _name, (_reference, *_solvers) in _MOVES.items():
    define(_name, _reference, "Identity", *_solvers)
define(
    "collapse_sum_to",
    _collapse,
    "ReduceSum",
    _collapsible(lambda goal, rng: Solution(_enlarged(goal, rng), Shape(goal.shape))),
)
define(
    "collapse_sum_like",
    lambda x, like: _collapse(x, like.shape),
    "ReduceSum",
    _collapsible(lambda goal, rng: Solution(_enlarged(goal, rng), goal)),
)
