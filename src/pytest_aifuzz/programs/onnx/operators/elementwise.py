"""Elementwise operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..generation.builder import Builder, Invalid, Value
from ..nodes.node import FLOATS, element_type
from .table import operator

ATTRIBUTES: dict[str, dict[str, tuple[Any, ...]]] = {
    "Celu": {"alpha": (None, 0.5, 2.0)},
    "Elu": {"alpha": (None, 0.5, 2.0, -1.0)},
    "Gelu": {"approximate": (None, "none", "tanh")},
    "HardSigmoid": {"alpha": (None, 1 / 6, 0.5, -0.25), "beta": (None, 0.5, 0.25, 0.0)},
    "IsInf": {"detect_negative": (None, 0), "detect_positive": (None, 0)},
    "LeakyRelu": {"alpha": (None, 0.1, 0.0, 1.0, 2.0, -0.5)},
    "Selu": {"alpha": (None, 1.0, 2.0), "gamma": (None, 1.0, 3.0)},
    "Shrink": {"bias": (None, 1.0, -0.5), "lambd": (None, 0.0, 1.5)},
    "Swish": {"alpha": (None, 0.5, 2.0)},
    "ThresholdedRelu": {"alpha": (None, 0.0, 0.5, -1.0)},
}
#: Where a function is finite.
_DOMAINS = {
    "Acos": (-1.0, 1.0),
    "Acosh": (1.0, 1e30),
    "Asin": (-1.0, 1.0),
    "Atanh": (-0.999, 0.999),
    "Log": (1e-30, 1e30),
    "Sqrt": (0.0, 1e30),
}


@operator("Relu Sigmoid Tanh Neg Abs Identity", weight=2)
@operator("Exp Erf Floor Ceil Round Sign Reciprocal Not LeakyRelu Softplus HardSigmoid HardSwish Gelu")
@operator("Sin Cos Tan Atan Sinh Cosh Asinh Softsign Mish BitwiseNot IsNaN IsInf", weight=0.5)
@operator("Celu Elu Selu Shrink Swish ThresholdedRelu", weight=0.5)
def unary(b: Builder, op: str, x: Value | None = None) -> Value:
    attributes = {name: b.one_of(*choices) for name, choices in ATTRIBUTES.get(op, {}).items()}
    return b.op(op, x or b.pick(op), **attributes)


@operator("Log Sqrt")
@operator("Acos Acosh Asin Atanh", weight=0.4)
def bounded(b: Builder, op: str) -> None:
    low, high = _DOMAINS[op]
    x = b.pick(op)
    wide = x.array.astype(np.float64)
    if not ((wide >= low) & (wide <= high)).all() and b.chance(0.9):
        if b.chance(0.7) and not b.selection.ops:
            x = b.op("Tanh" if low < 0 else "Cosh" if low == 1 else b.one_of("Abs", "Exp"), x)
        else:
            x = b.either(b.tensors.uniform(x.dtype, x.shape, low, min(high, 20)), runtime=0.9)
    b.op(op, x)


def _broadcasts(one: Value, other: Value) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(one.shape[::-1], other.shape[::-1], strict=False))


def partner(b: Builder, x: Value, dtype: str | None = None) -> Value:
    """Something that broadcasts with `x`, which may be `x` itself."""
    dtype = dtype or x.dtype
    twice = b.chance(0.15)
    if b.chance(0.55):
        found = b.find(lambda v: v.dtype == dtype and (twice or v is not x) and _broadcasts(v, x))
        if found:
            return found
    shape = b.tensors.broadcasting(x.shape)
    if b.chance(0.1):
        return b.constant(np.full(shape, b.one_of(0, 1, 1, 2)), dtype)
    return b.either(b.tensors.values(dtype, shape), runtime=0.4)


@operator("Add Mul", weight=5)
@operator("Sub", weight=3)
@operator("And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual", weight=0.6)
@operator("BitwiseAnd BitwiseOr BitwiseXor", weight=0.3)
def binary(b: Builder, op: str) -> None:
    x = b.pick(op)
    b.op(op, *b.rng.sample([x, partner(b, x)], 2))


@operator("Div", weight=3)
@operator("Mod", weight=0.7)
def division(b: Builder, op: str) -> None:
    x = b.pick(op)
    y = partner(b, x)
    if not y.array.all() and b.chance(0.95):
        y = b.either(np.where(y.array == 0, 3, y.array).astype(y.dtype))
    elif b.chance(0.3) and x.array.all():
        x, y = y, x
    fmod = 1 if x.dtype in FLOATS else b.one_of(None, 0, 1)
    b.op(op, x, y, fmod=fmod if op == "Mod" else None)


@operator("Pow", weight=1.5)
def power(b: Builder, op: str) -> None:
    x = b.pick(op)
    dtype = b.dtype(b.dtypes(op, 1)) if b.opset >= 12 and b.chance(0.15) else x.dtype
    shape = b.tensors.broadcasting(x.shape) if b.chance(0.4) else ()
    if dtype in FLOATS and x.dtype in FLOATS and (x.array > 0).all():
        exponent = np.full(shape, b.one_of(0.5, -0.5, -1, 1.5, 2, -2), dtype)
        b.op(op, x, partner(b, x, dtype) if b.chance(0.4) else b.either(exponent))
    else:
        b.op(op, x, b.either(b.tensors.uniform("int64", shape, 0, 4).astype(dtype)))


@operator("BitShift", weight=0.3)
def shift(b: Builder, op: str) -> None:
    x = b.pick(op)
    amount = b.tensors.uniform(x.dtype, b.tensors.broadcasting(x.shape), 0, 8 * x.array.itemsize - 1)
    b.op(op, x, b.either(amount), direction=b.one_of("LEFT", "RIGHT"))


@operator("Min Max")
@operator("Sum Mean", weight=0.7)
def variadic(b: Builder, op: str) -> None:
    x = b.pick(op)
    operands = [x, *(partner(b, x) for _ in range(b.one_of(0, 1, 1, 1, 1, 2, 2, 3)))]
    b.op(op, *b.rng.sample(operands, len(operands)))


@operator("PRelu", weight=0.7)
def prelu(b: Builder, op: str) -> None:
    x = b.pick(op)
    b.op(op, x, b.operand(x.dtype, b.tensors.broadcasting(x.shape, enlarge=False), runtime=0.2))


@operator("Where", weight=2)
def where(b: Builder, op: str) -> None:
    x = b.pick("Identity")
    b.op(op, partner(b, x, "bool"), *b.rng.sample([x, partner(b, x)], 2))


@operator("Clip", weight=2)
def clip(b: Builder, op: str, x: Value | None = None) -> Value:
    x = x or b.pick(op)
    bounds = sorted(
        b.rng.sample((-3, -1, -0.5, 0, 0, 0.5, 1, 2, 6), 2), reverse=b.opset >= 13 and b.chance(0.03)
    )
    if x.dtype[0] == "u":
        bounds = sorted(map(abs, bounds))
    low, high = (b.either(np.asarray(n, x.dtype), 0.12) if b.chance(0.8) else None for n in bounds)
    return b.op(op, x, low, high)


@operator("Cast", weight=4)
@operator("CastLike", weight=0.4)
def cast(b: Builder, op: str) -> None:
    x = b.pick(op)
    dtype = b.dtype(b.dtypes()) if b.chance(0.85) else b.one_of(*b.dtypes())
    if op == "Cast":
        b.op(op, x, to=element_type(dtype))
    else:
        b.op(op, x, b.operand(dtype, ()))


@operator("Dropout", weight=0.5)
def dropout(b: Builder, op: str) -> None:
    """In inference mode. Before opset 12 the mask is not specified there."""
    x = b.pick(op)
    if b.opset < 12:
        b.op(op, x, ratio=b.one_of(None, 0.0, 0.25))
        return
    ratio = b.constant(b.one_of(0.0, 0.25), "float32") if b.chance(0.6) else None
    b.multi(op, b.one_of(1, 1, 2), x, ratio, b.constant(False) if ratio and b.chance(0.5) else None)


def quantisation(b: Builder, dtype: str | None = None, shape: tuple[int, ...] = ()) -> tuple[Value, Value]:
    """A scale and a zero point."""
    dtype = dtype or b.one_of("uint8", "int8")
    low, high = (0, 255) if dtype == "uint8" else (-128, 127)
    zero = b.tensors.uniform(dtype, shape, low, high) if b.chance(0.4) else np.full(shape, low + 128)
    scale = b.tensors.uniform("float32", shape, 0.01, 0.2) if b.chance(0.7) else np.full(shape, 0.125)
    return b.constant(scale, "float32"), b.constant(zero, dtype)


@operator("QuantizeLinear DequantizeLinear", weight=0.6)
def quantize(b: Builder, op: str) -> None:
    x = b.pick(op, empty=False)
    if x.dtype not in (("float32",) if op == "QuantizeLinear" else ("uint8", "int8")):
        raise Invalid
    axis = b.axis(x.rank) if b.opset >= 13 and x.rank and b.chance(0.3) else None
    shape = () if axis is None else (x.shape[axis],)
    scale, zero = quantisation(b, None if op == "QuantizeLinear" else x.dtype, shape)
    b.op(op, x, scale, zero if b.chance(0.85) else None, axis=axis)
