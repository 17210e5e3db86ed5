"""Conversions between floats and integers with a scale and a zero point."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ....core.case import Array
from .common.checks import (
    optional,
)
from .common.presets import (
    ANY_RANK,
)
from .node_builder import Invalid, NodeBuilder, Value
from .registry import (
    EPSILON_32,
    NOISE,
    Attributes,
    Mutable,
    NodeSpec,
    Operands,
    Operator,
    Rounding,
    Rule,
    declare,
)


def scale_and_zero(
    b: NodeBuilder, dtype: str | None = None, shape: tuple[int, ...] = ()
) -> tuple[Value, Value]:
    """Draw a scale and a zero point, as constants of this shape."""
    dtype = dtype or b.one_of("uint8", "int8")
    low, high = (0, 255) if dtype == "uint8" else (-128, 127)
    zero = b.tensors.uniform(dtype, shape, low, high) if b.chance(0.4) else np.full(shape, low + 128)
    scale = b.tensors.uniform("float32", shape, 0.01, 0.2) if b.chance(0.7) else np.full(shape, 0.125)
    return b.constant(scale, "float32"), b.constant(zero, dtype)


def quantize(b: NodeBuilder, op: str) -> None:
    """Add a conversion between float32 and 8 bits, for the whole tensor or for each slice."""
    x = b.pick(op, empty=False)
    if x.dtype not in (("float32",) if op == "QuantizeLinear" else ("uint8", "int8")):
        raise Invalid
    axis = b.axis(x.rank) if b.opset >= 13 and x.rank and b.chance(0.3) else None
    shape = () if axis is None else (x.shape[axis],)
    scale, zero = scale_and_zero(b, None if op == "QuantizeLinear" else x.dtype, shape)
    b.op(op, x, scale, zero if b.chance(0.85) else None, axis=axis)


def _parameters_fit(attributes: Attributes, operands: Operands) -> bool:
    """Say whether there is one scale and zero point for the tensor, each slice or each block.

    There is no axis before opset 13.
    """
    x, scale, zero = operands[0], operands[1], optional(operands, 2)
    if zero is not None and zero.shape != scale.shape and zero.size * scale.size != 1:
        return False
    if block := attributes.get("block_size"):
        blocked = list(x.shape)
        blocked[attributes["axis"]] = -(-x.shape[attributes["axis"]] // block)
        return bool(scale.shape == tuple(blocked))
    if scale.size == 1:
        return True
    return "axis" in attributes and scale.shape == (x.shape[attributes["axis"]],)


def _zero_scale(node: NodeSpec, operands: Operands) -> str:
    return "" if operands[1].all() else f"{node.op} has a scale of zero"


def _along(axis: int, x: Array, scale: Array) -> list[int]:
    """Return the shape in which a scale broadcasts along an axis of `x`."""
    if scale.size <= 1:
        return []
    return [-1 if i == axis % x.ndim else 1 for i in range(x.ndim)]


_LINEAR = Operator(
    generate=quantize,
    weight=0.6,
    trap=_zero_scale,
    rules=(Rule(_parameters_fit, "has parameters that do not fit its input"),),
)

# QuantizeLinear.


def _compute_quantize(
    opset: int, x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, **rest: Any
) -> Any:
    """Quantise to plain integers, and saturate before the cast."""
    zero = np.zeros(scale.shape, np.uint8) if zero is None else zero
    if rest.get("block_size") or rest.get("output_dtype") or zero.dtype.kind not in "iu":
        return NotImplemented
    shape = _along(axis, x, scale)
    limits = np.iinfo(zero.dtype)
    steps = np.rint(x / scale.reshape(shape)) + zero.reshape(shape)
    return np.clip(steps, limits.min, limits.max).astype(zero.dtype)


def _quantize_with_offset(node: NodeSpec, operands: Operands, rng: np.random.Generator) -> list[Any]:
    """Move the values as far as a kernel does that shifts them to the start of the range before it rounds."""
    x, scale, zero = operands[0], operands[1], optional(operands, 2)
    if x.dtype.kind != "f" or node.attributes.get("block_size"):
        return []
    levels = 256.0 ** min(zero.itemsize if zero is not None else 1, 2)
    error = np.abs(scale).reshape(_along(node.attributes.get("axis", 1), x, scale)) * (levels * EPSILON_32)
    return node.run_as_given([np.asarray(x + rng.uniform(-1, 1, x.shape) * error, x.dtype), *operands[1:]])


declare(
    "QuantizeLinear",
    replace(_LINEAR, compute=_compute_quantize, rounding=Rounding(compute_noisily=_quantize_with_offset)),
)


def _quantize_with_other_ties(node: NodeSpec, operands: Operands, rng: np.random.Generator) -> list[Any]:
    """Round all ties on one side of zero the same way. In a symmetric range both ends are ties, and noise parts them."""
    x = operands[0]
    _, scale, _ = node.run_as_given(operands)
    below, above, origin = rng.choice((-1e-3, 1e-3), 3)
    zero = np.clip(np.rint(origin - x.min(initial=0) / scale), 0, 255)
    y = np.clip(np.rint(x / scale + np.where(x < 0, below, above)) + zero, 0, 255)
    return [np.asarray(y, np.uint8), scale, np.asarray(zero, np.uint8)]


declare(
    "DynamicQuantizeLinear",
    Operator(rounding=Rounding(compute_noisily=_quantize_with_other_ties), mutable=ANY_RANK),
)

# DequantizeLinear.


def _compute_dequantize(
    opset: int, x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, **rest: Any
) -> Any:
    """Dequantise plain integers, and subtract the zero point in 64 bits."""
    if rest.get("block_size") or rest.get("output_dtype") or x.dtype.kind not in "iu":
        return NotImplemented
    shape = _along(axis, x, scale)
    offset = 0 if zero is None else zero.reshape(shape)
    return ((x.astype(np.int64) - offset) * scale.reshape(shape)).astype(scale.dtype)


def _dequantize_error(node: NodeSpec, operands: Operands, y: Array) -> Any:
    """Return the error of computing a value from the ends of its range, as low + k * step."""
    x, scale = operands[:2]
    if x.dtype.kind not in "iu" or x.itemsize >= 4:
        return None
    return np.abs(scale).max(initial=0) * 256.0**x.itemsize / NOISE


declare(
    "DequantizeLinear",
    replace(
        _LINEAR,
        compute=_compute_dequantize,
        own_precision=True,
        rounding=Rounding(hidden_error=_dequantize_error),
        mutable=Mutable(all_constrained=True),
    ),
)
