"""Operators that onnx.reference 1.24 gets wrong, lacks, or computes in float32 whatever the input.

Each takes the opset, the operands and the attributes, defaults included.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference.ops.op_cast import cast_to
from onnx.reference.ops.op_scatter_elements import scatter_elements

from ....core.case import Array
from . import resizing, windows


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _softmax_family(function: Callable[[Array, int], Array]) -> Callable[..., Array]:
    def run(opset: int, x: Array, *, axis: int) -> Array:
        if not x.size:
            return x
        if opset >= 13:
            return function(x, axis)
        # Older opsets treat all axes from `axis` on as one.
        return function(x.reshape(math.prod(x.shape[:axis]), -1), 1).reshape(x.shape)

    return run


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return result


def _softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    result: Array = powers / powers.sum(axis, keepdims=True)
    return result


def _hardmax(x: Array, axis: int) -> Array:
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _gelu(opset: int, x: Array, *, approximate: str) -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return (0.5 * x * (1 + _erf(np.asarray(x / math.sqrt(2))))).astype(x.dtype)


def _per_channel(parameter: Array, x: Array) -> Array:
    return parameter.reshape(-1, *[1] * (x.ndim - 2))


def _batch_normalization(opset: int, x: Array, *parameters: Array, epsilon: float, **rest: Any) -> Any:
    scale, bias, mean, variance = (_per_channel(p, x) for p in parameters)
    running = []
    if rest.get("training_mode"):
        axes = (0, *range(2, x.ndim))
        old = mean, variance
        mean, variance = _per_channel(x.mean(axes), x), _per_channel(x.var(axes), x)
        keep = rest["momentum"]
        running = [(a * keep + b * (1 - keep)).ravel() for a, b in zip(old, (mean, variance), strict=True)]
    return ((x - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(x.dtype), *running


def _group_normalization(
    opset: int, x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, **_: Any
) -> Any:
    groups = x.reshape(x.shape[0], num_groups, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + epsilon)
    return normal.reshape(x.shape) * _per_channel(scale, x) + _per_channel(bias, x)


def _lp_normalization(opset: int, x: Array, *, axis: int, p: int) -> Any:
    norm = (np.abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    return np.where(norm == 0, 0, x / norm)


def _lrn(opset: int, x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    channels = range(x.shape[1])
    sums = [(x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] ** 2).sum(1) for c in channels]
    return x / (bias + alpha / size * np.stack(sums, 1)) ** beta


def _along(axis: int, x: Array, scale: Array) -> list[int]:
    return [-1 if i == axis % x.ndim else 1 for i in range(x.ndim)] if scale.size > 1 else []


def _dequantize_linear(
    opset: int, x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, **rest: Any
) -> Any:
    if rest.get("block_size") or rest.get("output_dtype") or x.dtype.kind not in "iu":
        return NotImplemented
    shape = _along(axis, x, scale)
    offset = 0 if zero is None else zero.reshape(shape)
    return ((x.astype(np.int64) - offset) * scale.reshape(shape)).astype(scale.dtype)


def _quantize_linear(
    opset: int, x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, **rest: Any
) -> Any:
    zero = np.zeros(scale.shape, np.uint8) if zero is None else zero
    if rest.get("block_size") or rest.get("output_dtype") or zero.dtype.kind not in "iu":
        return NotImplemented
    shape = _along(axis, x, scale)
    limits = np.iinfo(zero.dtype)
    steps = np.rint(x / scale.reshape(shape)) + zero.reshape(shape)
    return np.clip(steps, limits.min, limits.max).astype(zero.dtype)


def _slice(
    opset: int, x: Array, *operands: Array | None, starts: Any = None, ends: Any = None, axes: Any = None
) -> Any:
    steps = None
    if opset >= 10:
        starts, ends, axes, steps = (*(None if o is None else o.tolist() for o in operands), None, None)[:4]
    index = [slice(None)] * x.ndim
    count = len(starts)
    for start, end, axis, step in zip(starts, ends, axes or range(count), steps or [1] * count, strict=True):
        # Going backwards, ONNX clamps a start before the first element to it, where Python finds nothing.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _pad(opset: int, x: Array, *operands: Array | None, mode: Any, pads: Any = None, value: Any = 0) -> Any:
    axes = None
    if opset >= 11:
        pads, value, axes = (*operands, None, None)[:3]
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    crop = tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in widths)
    if not x.ndim:
        return x
    if mode == "constant":
        return np.pad(x, np.maximum(widths, 0), constant_values=0 if value is None else value)[crop]
    return np.pad(x[crop], np.maximum(widths, 0), mode)


def _unsqueeze(opset: int, x: Array, operand: Array | None = None, *, axes: Any = None) -> Any:
    return np.expand_dims(x, tuple(axes if operand is None else operand.ravel().tolist()))


def _squeeze(opset: int, x: Array, operand: Array | None = None, *, axes: Any = None) -> Any:
    axes = axes if operand is None else operand.ravel().tolist()
    return np.squeeze(x, None if axes is None else tuple(axes))


def _cast_like(opset: int, x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast_to(x, helper.np_dtype_to_tensor_dtype(like.dtype), bool(saturate), round_mode)


def _scatter(opset: int, x: Array, indices: Array, updates: Array, *, axis: int) -> Any:
    return scatter_elements(x, indices, updates, axis)  # type: ignore[no-untyped-call]


def _spatial(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


CORRECTIONS: dict[str, Callable[..., Any]] = {
    "AveragePool": windows.average_pool,
    "BatchNormalization": _batch_normalization,
    "CastLike": _cast_like,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "DequantizeLinear": _dequantize_linear,
    "Erf": lambda opset, x: _erf(x).astype(x.dtype),
    "Gelu": _gelu,
    "GlobalLpPool": lambda opset, x, *, p: (np.abs(x) ** p).sum(_spatial(x), keepdims=True) ** (1 / p),
    "GlobalMaxPool": lambda opset, x: x.max(_spatial(x), keepdims=True),
    "GroupNormalization": _group_normalization,
    "Hardmax": _softmax_family(_hardmax),
    "LogSoftmax": _softmax_family(_log_softmax),
    "LpNormalization": _lp_normalization,
    "LpPool": windows.lp_pool,
    "LRN": _lrn,
    "MaxPool": windows.max_pool,
    "Mean": lambda opset, *xs: sum(xs[1:], xs[0]) / len(xs),
    "Mish": lambda opset, x: x * np.tanh(np.logaddexp(0, x)),
    "Optional": lambda opset, x=None, **_: (x,),
    "OptionalGetElement": lambda opset, x: (x,),
    "OptionalHasElement": lambda opset, x=None: np.array(x is not None),
    "Pad": _pad,
    "Pow": lambda opset, x, y, **_: np.power(x, y) if opset < 7 else NotImplemented,
    "QuantizeLinear": _quantize_linear,
    "Resize": resizing.resize,
    "Scatter": _scatter,
    "Slice": _slice,
    "Softmax": _softmax_family(_softmax),
    "Softplus": lambda opset, x: np.logaddexp(0, x),
    "Softsign": lambda opset, x: x / (1 + np.abs(x)),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Upsample": resizing.upsample,
}
