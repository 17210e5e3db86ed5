"""Defines quantisation and its inverse, with one scale and zero point for a tensor or for each index of an axis."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import Tensor
from ..registry import Solution, define
from .choices import any_axis, when

_RANKED = range(1, 9)


def _along(parameter: Array, x: Array, axis: int) -> Array:
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _quantize(x: Array, scale: Array, zero_point: Array, axis: int = -1, out_dtype: str = "int8") -> Any:
    limits = np.iinfo(out_dtype)
    steps = np.rint(x / _along(scale, x, axis)) + _along(zero_point, x, axis)
    return np.clip(steps, limits.min, limits.max).astype(out_dtype)


def _dequantize(x: Array, scale: Array, zero_point: Array, axis: int = -1, out_dtype: str = "float32") -> Any:
    limits = np.finfo(out_dtype)
    steps = x.astype(np.float64) - _along(zero_point, x, axis)
    return np.clip(steps * _along(scale, x, axis), limits.min, limits.max).astype(out_dtype)


def _call(goal: Tensor, data: Tensor, scale: str, zero_point: str, rng: random.Random) -> Solution:
    """Return a call whose scale and zero point have these dtypes, and each one value or one for each index."""
    axis = any_axis(goal, rng)
    shapes = [rng.choice(((), (), (1,), (goal.shape[axis],), (goal.shape[axis],))) for _ in range(2)]
    return Solution(
        data,
        Tensor(shapes[0], scale).within(rng.choice((1 / 64, 0.25)), 2),
        Tensor(shapes[1], zero_point).within(-3, 3),
        axis=axis,
        out_dtype=goal.dtype,
    )


@when("iu", ranks=_RANKED)
def _quantizing(goal: Tensor, rng: random.Random) -> Solution | None:
    if goal.dtype not in ("int8", "uint8"):
        return None
    dtype = rng.choice(("float32", "float32", "float32", "float16"))
    return _call(goal, goal.like(dtype=dtype), dtype, goal.dtype, rng)


@when("f", ranks=_RANKED)
def _dequantizing(goal: Tensor, rng: random.Random) -> Solution | None:
    if goal.dtype == "float64":
        return None
    data = goal.like(dtype=rng.choice(("int8", "uint8", "int32"))).within(-128, 127)
    return _call(goal, data, rng.choice(("float32", goal.dtype)), data.dtype, rng)


define("quantize", _quantize, "QuantizeLinear", _quantizing)
define("dequantize", _dequantize, "DequantizeLinear", _dequantizing)
