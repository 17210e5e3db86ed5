"""The functions of `triton.language` that make, rearrange, reduce and multiply whole blocks.

Their parameters have Triton's names, since kernels may give them by keyword.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...core.case import Array
from . import elementwise
from .rounding import Rounding, holds_exactly, quantum
from .values import (
    MAX_ELEMENTS,
    Tensor,
    UndefinedBehaviour,
    as_tensor,
    bits_of,
    is_float,
    is_signed,
    require,
    tensor,
)

#: tf32 has 13 bits fewer than float32.
_TF32_EPSILON = 2.0**13


def _extents(given: Any) -> tuple[int, ...]:
    """Return numbers that were given one by one, or as one tuple."""
    numbers = tuple(given[0] if len(given) == 1 and isinstance(given[0], tuple) else given)
    require(all(type(n) is int for n in numbers), "a shape or an order consists of constants")
    return numbers


def _shape(given: Any) -> tuple[int, ...]:
    shape = _extents(given)
    require(all(n > 0 and not n & (n - 1) for n in shape), "each extent of a block is a power of two")
    require(math.prod(shape) <= MAX_ELEMENTS, f"a block has at most {MAX_ELEMENTS:,} elements")
    return shape


def arange(rounding: Rounding, start: int, end: int) -> Tensor:
    _shape([end - start])
    require(type(start) is int and start >= 0, "arange starts at a constant that is not negative")
    return tensor(np.arange(start, end), "int32")


def full(rounding: Rounding, shape: Any, value: Any, dtype: str) -> Tensor:
    return elementwise.converted(rounding, value, dtype).broadcast_to(_shape(shape))


def reshape(rounding: Rounding, input: Tensor, *shape: Any) -> Tensor:
    return input.moved(lambda x: x.reshape(_shape(shape)))


def broadcast_to(rounding: Rounding, input: Tensor, *shape: Any) -> Tensor:
    require(len(input.shape) in (0, len(_shape(shape))), "broadcast_to keeps the rank of a block")
    return input.broadcast_to(_shape(shape))


def permute(rounding: Rounding, input: Tensor, *dims: Any) -> Tensor:
    return input.moved(lambda x: x.transpose(_extents(dims)) if dims else x.swapaxes(-1, -2))


def expand_dims(rounding: Rounding, input: Tensor, axis: Any) -> Tensor:
    return input.moved(lambda x: np.expand_dims(x, axis))


def flip(rounding: Rounding, x: Tensor, dim: int | None = None) -> Tensor:
    return x.moved(lambda each: np.flip(each, -1 if dim is None else dim))


def _combined(combine: Any, a: Tensor, b: Tensor) -> Tensor:
    require(a.dtype == b.dtype and not a.buffer and not b.buffer, "blocks that are joined have one dtype")
    return tensor(combine([a.data, b.data]), a.dtype, a, b, undefined=combine([a.undefined, b.undefined]))


def join(rounding: Rounding, a: Tensor, b: Tensor) -> Tensor:
    return _combined(lambda pair: np.stack(np.broadcast_arrays(*pair), -1), a, b)


def cat(rounding: Rounding, input: Tensor, other: Tensor, *, dim: int = 0) -> Tensor:
    return _combined(lambda pair: np.concatenate(pair, dim), input, other)


def interleave(rounding: Rounding, a: Tensor, b: Tensor) -> Tensor:
    return join(rounding, a, b).moved(lambda x: x.reshape(*x.shape[:-2], -1))


def split(rounding: Rounding, a: Tensor) -> tuple[Tensor, Tensor]:
    require(a.shape[-1:] == (2,), "split takes a last extent of 2")
    return a.moved(lambda x: x[..., 0]), a.moved(lambda x: x[..., 1])


def gather(rounding: Rounding, src: Tensor, index: Tensor, axis: int) -> Tensor:
    others = [np.delete(each.shape, axis).tolist() for each in (src, index)]
    require("int" in index.dtype and others[0] == others[1], "the indices of gather match the other extents")
    if (index.undefined | (index.data < 0) | (index.data >= src.shape[axis])).any():
        raise UndefinedBehaviour("an index of gather is out of bounds")
    return src.moved(lambda x: np.take_along_axis(x, index.data.astype(np.int64), axis))


def histogram(rounding: Rounding, input: Tensor, num_bins: int, mask: Tensor | None = None) -> Tensor:
    require(input.dtype == "int32" and len(input.shape) == 1, "the reference counts a row of int32")
    counted = np.broadcast_to(mask.data if mask else True, input.shape)
    outside = input.undefined | (input.data < 0) | (input.data >= _shape([num_bins])[0])
    undefined = (outside & counted).any() or bool(mask and mask.undefined.any())
    return tensor(
        np.bincount(input.data[counted & ~outside], minlength=num_bins), "int32", input, undefined=undefined
    )


def _widened(rounding: Rounding, x: Tensor, dtype: str | None) -> Tensor:
    """Return a block in the dtype in which it is summed."""
    require(x.shape and not x.buffer, "only a block of numbers is reduced")
    if dtype is None and not is_float(x.dtype) and bits_of(x.dtype) < 32:
        dtype = "int32" if is_signed(x.dtype) else "uint32"
    return elementwise.cast(rounding, x, dtype or x.dtype)


def _error_of_sum(magnitudes: Array, terms: Any) -> Array:
    """Return in multiples of epsilon what a sum typically loses. A thread adds a few dozen terms in a row, at most."""
    return np.asarray(magnitudes * np.sqrt(terms / 64 + 1) / 2)


def _added(rounding: Rounding, x: Tensor, add: Any) -> Tensor:
    """Return a sum or a running sum, whose terms may be added in any order."""
    undefined, magnitudes = add(x.undefined) > 0, add(np.abs(x.data.astype(np.float64)))
    if not is_float(x.dtype):
        beyond = elementwise.overflows(magnitudes, x.dtype)
        return tensor(np.asarray(add(x.data)).astype(x.dtype), x.dtype, x, undefined=undefined | beyond)
    is_exact = holds_exactly(magnitudes, quantum(x.data), x.dtype)
    error = 0 if is_exact else _error_of_sum(magnitudes, add(np.ones(x.shape)))
    return rounding.result(add(x.data), x.dtype, x, error=error, undefined=undefined)


def total(
    rounding: Rounding,
    input: Tensor,
    axis: int | None = None,
    keep_dims: bool = False,
    dtype: str | None = None,
) -> Tensor:
    return _added(rounding, _widened(rounding, input, dtype), lambda x: x.sum(axis, keepdims=keep_dims))


def cumsum(
    rounding: Rounding, input: Tensor, axis: int = 0, reverse: bool = False, dtype: str | None = None
) -> Tensor:
    def add(x: Array) -> Array:
        return np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)

    return _added(rounding, _widened(rounding, input, dtype), add)


def reduced(
    operate: Any, rounding: Rounding, input: Tensor, axis: int | None = None, *, keep_dims: bool = False
) -> Tensor:
    """Reduce with an operator that gives the same result in any order."""
    require(input.shape and not input.buffer, "only a block of numbers is reduced")
    if operate in (np.maximum, np.minimum) and bits_of(input.dtype) < 32:
        input = elementwise.cast(rounding, input, "float32" if is_float(input.dtype) else "int32")
    data = operate.reduce(input.data, axis, keepdims=keep_dims)
    return tensor(data, input.dtype, input, undefined=input.undefined.any(axis, keepdims=keep_dims))


def place_of(find: Any, rounding: Rounding, input: Tensor, axis: int, *, keep_dims: bool = False) -> Tensor:
    """Return the index of the first largest or smallest element."""
    rounding.decide_on(input)
    undefined = input.undefined.any(axis, keepdims=keep_dims)
    return tensor(find(input.data, axis, keepdims=keep_dims), "int32", input, undefined=undefined)


def sort(rounding: Rounding, x: Tensor, dim: int = -1, descending: bool = False) -> Tensor:
    require(dim in (-1, len(x.shape) - 1), "only the last axis is sorted")
    data = np.sort(x.data)[..., :: -1 if descending else 1]
    return tensor(data, x.dtype, x, undefined=x.undefined.any(-1, keepdims=True))


def softmax(rounding: Rounding, x: Tensor, dim: int | None = None) -> Tensor:
    dim = dim or 0
    centred = elementwise.binary(rounding, "-", x, reduced(np.maximum, rounding, x, dim, keep_dims=True))
    powers = elementwise.approximated("exp", rounding, centred)
    return elementwise.divide(rounding, powers, total(rounding, powers, dim, keep_dims=True))


def dot(
    rounding: Rounding,
    input: Tensor,
    other: Tensor,
    acc: Tensor | None = None,
    input_precision: str = "tf32",
    *,
    out_dtype: str | None = None,
) -> Tensor:
    require(
        input.dtype == other.dtype and (is_float(input.dtype) or input.dtype == "int8"), "dot takes one dtype"
    )
    require(
        len(input.shape) in (2, 3) and input.shape[:-2] == other.shape[:-2],
        "dot takes two matrices or batches",
    )
    asked = out_dtype or (acc.dtype if acc else "float32")
    dtype = {"int8": "int32", "float64": "float64", "float16": asked}.get(input.dtype, "float32")
    shape = (*input.shape[:-1], other.shape[-1])
    acc = acc or full(rounding, shape, 0, dtype)
    require(
        (acc.shape, acc.dtype) == (shape, dtype) and dtype != "bfloat16",
        "the accumulator of dot fits its result",
    )
    a, b = (np.where(each.undefined, 0, each.data).astype(np.float64) for each in (input, other))
    undefined = (
        acc.undefined | input.undefined.any(-1, keepdims=True) | other.undefined.any(-2, keepdims=True)
    )
    exact, magnitudes = _product(a, b) + acc.data, _product(np.abs(a), np.abs(b)) + np.abs(acc.data)
    if dtype == "int32":
        beyond = elementwise.overflows(magnitudes, dtype)
        return tensor(exact, dtype, input, other, acc, undefined=undefined | beyond)
    error = _error_of_sum(magnitudes, a.shape[-1])
    # Hopper adds products of 8-bit floats with hardly more digits than float16 has.
    adds_in = "float16" if input.dtype.startswith("float8") else dtype
    if holds_exactly(magnitudes, min(quantum(a) * quantum(b), quantum(acc.data)), adds_in):
        error = error * 0
    elif adds_in != dtype:
        error = error * _TF32_EPSILON
    if input.dtype == "float32" and input_precision != "ieee" and not (_is_short(a) and _is_short(b)):
        error = magnitudes * _TF32_EPSILON
    return rounding.result(exact, dtype, input, other, acc, error=error, undefined=undefined)


def _product(a: Array, b: Array) -> Array:
    """Multiply matrices without BLAS, whose threads would keep the worker from forking."""
    return np.asarray(np.einsum("...ik,...kj->...ij", a, b))


def _is_short(x: Array) -> bool:
    """Say whether each element has so few digits that every `input_precision` keeps them all."""
    return bool((x.astype("bfloat16").astype(np.float64) == x).all())


def multiple_of(rounding: Rounding, input: Any, values: int) -> Any:
    """Check the promise that a scalar is a multiple of a number, or that each run of that length in a row starts at one."""
    x = as_tensor(input)
    require(
        len(x.shape) <= 1 and "int" in x.dtype and not x.buffer,
        "the reference takes hints on a scalar or a row",
    )
    if (x.data % values).any():
        max_contiguous(rounding, x, values)
        if (x.data.ravel()[::values] % values).any():
            raise UndefinedBehaviour("the hint multiple_of is not true")
    return input


def max_contiguous(rounding: Rounding, input: Tensor, values: int) -> Tensor:
    require(len(input.shape) == 1 and not input.buffer, "the reference takes hints on a scalar or a row")
    if input.shape[0] % values or (np.diff(input.data.reshape(-1, values)) != 1).any():
        raise UndefinedBehaviour("a hint on consecutive values is not true")
    return input


def assume(rounding: Rounding, cond: Any) -> None:
    promise = as_tensor(cond)
    if promise.undefined.any() or not promise.data.all():
        raise UndefinedBehaviour("the condition of assume is not true")
