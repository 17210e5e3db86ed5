"""Elementwise functions of one operand, and the activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ....core.case import Array
from .common import ranges
from .common.checks import (
    overflowing_elements,
)
from .common.presets import (
    ANY_EXTENT,
    APPROXIMATED,
    ELEMENTWISE,
    EXACT,
    ORDERING,
)
from .node_builder import NodeBuilder, Value
from .registry import (
    NOISE,
    Attributes,
    Integers,
    NodeSpec,
    Operands,
    Operator,
    Rounding,
    Rule,
    declare,
    describe,
)

#: Beyond this, an exponential leaves the range of float32, and kernels take a short cut.
_LARGEST_EXPONENT = 88


def generate(b: NodeBuilder, op: str, x: Value | None = None) -> Value:
    """Add a node with one operand, and with attributes from the operator's `attribute_choices`."""
    attributes = {name: b.one_of(*choices) for name, choices in describe(op).attribute_choices.items()}
    return b.op(op, x or b.pick(op), **attributes)


def _finite_between(low: float, high: float) -> Callable[[NodeBuilder, str], None]:
    """Return the generator of a function that is finite only between these ends. It seldom leaves them."""

    def generate_within(b: NodeBuilder, op: str) -> None:
        x = b.pick(op)
        wide = x.array.astype(np.float64)
        if not ((wide >= low) & (wide <= high)).all() and b.chance(0.9):
            if b.chance(0.7) and not b.selection.ops:
                x = b.op(_function_above(b, low), x)
            else:
                x = b.either(b.tensors.uniform(x.dtype, x.shape, low, min(high, 20)), runtime=0.9)
        b.op(op, x)

    return generate_within


def _function_above(b: NodeBuilder, low: float) -> str:
    """Choose an operator whose results start at about `low`."""
    if low < 0:
        return "Tanh"
    return "Cosh" if low == 1 else b.one_of("Abs", "Exp")


_UNARY = replace(ELEMENTWISE, generate=generate)
_UNIT = ranges.between(-1, 1)
_HALF_TURN = ranges.between(-math.pi / 2, math.pi / 2)

# Functions that never round.

_EXACT = replace(_UNARY, ieee=True, plain=True, rounding=EXACT)
_SIGNED = replace(_EXACT, weight=2, integers=Integers(), ambiguous_elements=overflowing_elements)
_ORDERING = replace(ORDERING, generate=generate, elementwise=True, mutable=ANY_EXTENT)

declare("Abs", replace(_SIGNED, float_range=ranges.NOT_NEGATIVE))
declare("Neg", replace(_SIGNED, float_range=lambda node, operands, given: ranges.negated(given[0])))
declare("Ceil Floor Round", _EXACT)
declare("IsNaN", replace(_EXACT, weight=0.5))
declare(
    "IsInf",
    replace(
        _EXACT, weight=0.5, attribute_choices={"detect_negative": (None, 0), "detect_positive": (None, 0)}
    ),
)
declare("Sign", replace(_ORDERING, float_range=_UNIT))
declare("Not", replace(_UNARY, plain=True))
declare("BitwiseNot", replace(_UNARY, weight=0.5, plain=True))

# Powers and logarithms.

_APPROXIMATED = replace(_UNARY, rounding=APPROXIMATED)

declare("Reciprocal", replace(_UNARY, ieee=True, plain=True))
declare(
    "Sqrt",
    replace(
        _UNARY, generate=_finite_between(0.0, 1e30), ieee=True, plain=True, float_range=ranges.NOT_NEGATIVE
    ),
)
declare("Exp", replace(_UNARY, plain=True, float_range=ranges.NOT_NEGATIVE))
declare("Log", replace(_APPROXIMATED, generate=_finite_between(1e-30, 1e30), plain=True))
declare("Expm1 Log1p", replace(ELEMENTWISE, rounding=APPROXIMATED))

# Circular and hyperbolic functions.

_INVERSE = replace(_APPROXIMATED, weight=0.4)

declare("Cos Sin", replace(_APPROXIMATED, weight=0.5, plain=True, float_range=_UNIT))
declare("Asinh Sinh Tan", replace(_APPROXIMATED, weight=0.5))
declare("Cosh", replace(_UNARY, weight=0.5, float_range=ranges.NOT_NEGATIVE))
declare("Tanh", replace(_APPROXIMATED, weight=2, plain=True, float_range=_UNIT))
declare("Atan", replace(_APPROXIMATED, weight=0.5, float_range=_HALF_TURN))
declare(
    "Acos", replace(_INVERSE, generate=_finite_between(-1.0, 1.0), float_range=ranges.between(0, math.pi))
)
declare("Asin", replace(_INVERSE, generate=_finite_between(-1.0, 1.0), float_range=_HALF_TURN))
declare("Acosh", replace(_INVERSE, generate=_finite_between(1.0, 1e30), float_range=ranges.NOT_NEGATIVE))
declare("Atanh", replace(_INVERSE, generate=_finite_between(-0.999, 0.999)))

# Activations.

_APPROXIMATED_IN_FLOAT32 = Rounding(absolute_error=True, float32_inside=True)
_EXPONENTIAL_UNIT = replace(_UNARY, weight=0.5, rounding=_APPROXIMATED_IN_FLOAT32)
_GATED = Rounding(absolute_error=True, gated=True)
_GATED_IN_FLOAT32 = replace(_GATED, float32_inside=True)

declare("Relu", replace(_ORDERING, weight=2, float_range=ranges.NOT_NEGATIVE))
declare(
    "ThresholdedRelu", replace(_ORDERING, weight=0.5, attribute_choices={"alpha": (None, 0.0, 0.5, -1.0)})
)
declare(
    "LeakyRelu",
    replace(
        _UNARY,
        attribute_choices={"alpha": (None, 0.1, 0.0, 1.0, 2.0, -0.5)},
        rounding=Rounding(float32_inside=True),
    ),
)
declare("Celu", replace(_EXPONENTIAL_UNIT, attribute_choices={"alpha": (None, 0.5, 2.0)}))
declare("Elu", replace(_EXPONENTIAL_UNIT, attribute_choices={"alpha": (None, 0.5, 2.0, -1.0)}))
declare(
    "Selu",
    replace(_EXPONENTIAL_UNIT, attribute_choices={"alpha": (None, 1.0, 2.0), "gamma": (None, 1.0, 3.0)}),
)
declare("Sigmoid", replace(_APPROXIMATED, weight=2, plain=True, float_range=ranges.between(0, 1)))
declare(
    "HardSigmoid",
    replace(
        _UNARY,
        attribute_choices={"alpha": (None, 1 / 6, 0.5, -0.25), "beta": (None, 0.5, 0.25, 0.0)},
        rounding=_APPROXIMATED_IN_FLOAT32,
        float_range=ranges.between(0, 1),
    ),
)
declare("HardSwish", replace(_UNARY, rounding=_GATED_IN_FLOAT32))
declare("Swish", replace(_UNARY, weight=0.5, attribute_choices={"alpha": (None, 0.5, 2.0)}, rounding=_GATED))
declare(
    "Mish",
    replace(_UNARY, weight=0.5, compute=lambda opset, x: x * np.tanh(np.logaddexp(0, x)), rounding=_GATED),
)


def _softplus_error(node: NodeSpec, operands: Operands, y: Array) -> Any:
    """Return the error of a kernel that takes out the exponent and adds it back, in terms as large as the operand."""
    return np.minimum(np.abs(np.nan_to_num(operands[0])), _LARGEST_EXPONENT) / NOISE


declare(
    "Softplus",
    replace(
        _APPROXIMATED,
        compute=lambda opset, x: np.logaddexp(0, x),
        rounding=replace(
            APPROXIMATED,
            hidden_error=_softplus_error,
            inner_value=lambda node, operands, y: np.exp(operands[0]),
        ),
        float_range=ranges.NOT_NEGATIVE,
    ),
)
declare(
    "Softsign", replace(_UNARY, weight=0.5, compute=lambda opset, x: x / (1 + np.abs(x)), float_range=_UNIT)
)


def _attributes_fit_dtype(attributes: Attributes, operands: Operands) -> bool:
    """Say whether `bias` and `lambd` are in the range of an integer operand's type, to which the standard casts them."""
    dtype = operands[0].dtype
    if dtype.kind not in "iu":
        return True
    return all(np.iinfo(dtype).min <= attributes[name] <= np.iinfo(dtype).max for name in ("bias", "lambd"))


declare(
    "Shrink",
    replace(
        _UNARY,
        weight=0.5,
        attribute_choices={"bias": (None, 1.0, -0.5), "lambd": (None, 0.0, 1.5)},
        rules=(Rule(_attributes_fit_dtype, "has a bias or a lambd that its type cannot hold"),),
        integers=Integers(real_valued=True),
    ),
)


def _erf(x: Array) -> Array:
    """Compute the error function in float64."""
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _compute_gelu(opset: int, x: Array, *, approximate: str) -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return (0.5 * x * (1 + _erf(np.asarray(x / math.sqrt(2))))).astype(x.dtype)


declare(
    "Erf",
    replace(
        _APPROXIMATED,
        compute=lambda opset, x: _erf(x).astype(x.dtype),
        integers=Integers(real_valued=True),
        float_range=_UNIT,
    ),
)
declare(
    "Gelu",
    replace(
        _UNARY,
        attribute_choices={"approximate": (None, "none", "tanh")},
        compute=_compute_gelu,
        rounding=_GATED_IN_FLOAT32,
    ),
)
declare("GeGLU", Operator(rounding=APPROXIMATED))
