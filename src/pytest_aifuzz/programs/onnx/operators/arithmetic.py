"""Elementwise operators with several operands, which broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....core.errors import Unevaluable
from ..nodes.schemas import FLOATS
from .common import ranges
from .common.checks import (
    always,
    first_is_largest,
    overflowing_elements,
)
from .common.presets import (
    ANY_EXTENT,
    ELEMENTWISE,
    EXACT,
    MOVEMENT,
    ORDERING,
)
from .node_builder import NodeBuilder, Value
from .registry import (
    Attributes,
    Integers,
    Mutable,
    NodeSpec,
    Operands,
    Range,
    Rounding,
    Rule,
    declare,
)


def _broadcasts(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(one[::-1], other[::-1], strict=False))


def partner(b: NodeBuilder, x: Value, dtype: str | None = None) -> Value:
    """Find or make an operand that broadcasts with `x`, which may be `x` itself."""
    dtype = dtype or x.dtype
    twice = b.chance(0.15)
    if b.chance(0.55):
        found = b.find(lambda v: v.dtype == dtype and (twice or v is not x) and _broadcasts(v.shape, x.shape))
        if found:
            return found
    shape = b.tensors.broadcasting(x.shape)
    if b.chance(0.1):
        return b.constant(np.full(shape, b.one_of(0, 1, 1, 2)), dtype)
    return b.either(b.tensors.values(dtype, shape), runtime=0.4)


def binary(b: NodeBuilder, op: str) -> None:
    x = b.pick(op)
    b.op(op, *b.rng.sample([x, partner(b, x)], 2))


# Add, Sub and Mul.

_BINARY = replace(ELEMENTWISE, generate=binary, plain=True)
_ARITHMETIC = replace(
    _BINARY,
    takes_any_integer=True,
    ambiguous_elements=overflowing_elements,
    integers=Integers(wraps=True),
    ieee=True,
)

declare(
    "Add",
    replace(
        _ARITHMETIC,
        weight=5,
        rounding=Rounding(adds=True),
        float_range=lambda node, operands, given: ranges.total(*given),
    ),
)
declare(
    "Sub",
    replace(
        _ARITHMETIC,
        weight=3,
        rounding=Rounding(adds=True, exact_on_masks=True),
        float_range=lambda node, operands, given: ranges.total(given[0], ranges.negated(given[1])),
    ),
)
declare(
    "Mul",
    replace(
        _ARITHMETIC,
        weight=5,
        rounding=Rounding(exact_on_masks=True),
        float_range=lambda node, operands, given: ranges.product(*given),
    ),
)

# Comparisons and logic.

_COMPARISON = replace(_BINARY, weight=0.6, ieee=True)

declare(
    "Equal GreaterOrEqual LessOrEqual", replace(_COMPARISON, rounding=Rounding(exact=True, on_a_tie=True))
)
declare("Greater Less", replace(_COMPARISON, rounding=Rounding(exact=True, on_a_tie=False)))
declare("And Or Xor", replace(_BINARY, weight=0.6))
declare("BitwiseAnd BitwiseOr BitwiseXor", replace(_BINARY, weight=0.3))

# Div and Mod.


def division(b: NodeBuilder, op: str) -> None:
    """Add a division, whose divisor is seldom left with a zero."""
    x = b.pick(op)
    y = partner(b, x)
    if not y.array.all() and b.chance(0.95):
        y = b.either(np.where(y.array == 0, 3, y.array).astype(y.dtype))
    elif b.chance(0.3) and x.array.all():
        x, y = y, x
    fmod = 1 if x.dtype in FLOATS else b.one_of(None, 0, 1)
    b.op(op, x, y, fmod=fmod if op == "Mod" else None)


def _integer_division_trap(node: NodeSpec, operands: Operands) -> str:
    """Find the divisions of integers at which a processor raises a signal."""
    if operands[0].dtype.kind not in "iu":
        return ""
    x, y = operands
    if not _broadcasts(x.shape, y.shape):
        raise Unevaluable(f"the operands of {node.op} do not fit together")
    if not y.all():
        return "integer division by zero"
    if x.dtype.kind == "i" and ((x == np.iinfo(x.dtype).min) & (y == -1)).any():
        return "integer division overflows"
    return ""


def _has_fmod_for_floats(attributes: Attributes, operands: Operands) -> bool:
    return operands[0].dtype.kind in "iu" or bool(attributes["fmod"])


_DIVISION = replace(ELEMENTWISE, generate=division, trap=_integer_division_trap, ieee=True, plain=True)

declare("Div", replace(_DIVISION, weight=3))
declare(
    "Mod",
    replace(_DIVISION, weight=0.7, rules=(Rule(_has_fmod_for_floats, "of floats has no fmod", before=28),)),
)

# Pow.


def power(b: NodeBuilder, op: str) -> None:
    """Add a power. Only a positive base of floats gets a fractional or negative exponent."""
    x = b.pick(op)
    dtype = b.dtype(b.dtypes(op, 1)) if b.opset >= 12 and b.chance(0.15) else x.dtype
    shape = b.tensors.broadcasting(x.shape) if b.chance(0.4) else ()
    if dtype in FLOATS and x.dtype in FLOATS and (x.array > 0).all():
        exponent = np.full(shape, b.one_of(0.5, -0.5, -1, 1.5, 2, -2), dtype)
        b.op(op, x, partner(b, x, dtype) if b.chance(0.4) else b.either(exponent))
    else:
        b.op(op, x, b.either(b.tensors.uniform("int64", shape, 0, 4).astype(dtype)))


declare(
    "Pow",
    replace(
        ELEMENTWISE,
        generate=power,
        weight=1.5,
        compute=lambda opset, x, y, **_: np.power(x, y) if opset < 7 else NotImplemented,
        integers=Integers(real_valued=True),
        plain=True,
        rounding=Rounding(exact_operands=(1,)),
    ),
)

# BitShift.


def shift(b: NodeBuilder, op: str) -> None:
    x = b.pick(op)
    amount = b.tensors.uniform(x.dtype, b.tensors.broadcasting(x.shape), 0, 8 * x.array.itemsize - 1)
    b.op(op, x, b.either(amount), direction=b.one_of("LEFT", "RIGHT"))


def _shift_ambiguity(node: NodeSpec, operands: Operands, results: Operands) -> str:
    if node.opset < 28 and (operands[1] >= 8 * operands[0].itemsize).any():
        return "a shift by the whole width"
    return ""


declare("BitShift", replace(ELEMENTWISE, generate=shift, weight=0.3, ambiguity=_shift_ambiguity))

# Max, Min, Sum and Mean.


def variadic(b: NodeBuilder, op: str) -> None:
    x = b.pick(op)
    operands = [x, *(partner(b, x) for _ in range(b.one_of(0, 1, 1, 1, 1, 2, 2, 3)))]
    b.op(op, *b.rng.sample(operands, len(operands)))


def _have_one_shape(attributes: Attributes, operands: Operands) -> bool:
    return len({x.shape for x in operands}) <= 1


def _range_of_extreme(node: NodeSpec, operands: Operands, given: Sequence[Range]) -> Range:
    pick = max if node.op == "Max" else min
    return pick(low for low, _ in given), pick(high for _, high in given)


_VARIADIC = replace(
    ELEMENTWISE,
    generate=variadic,
    rules=(Rule(_have_one_shape, "does not broadcast before opset 8", before=8),),
)

declare(
    "Max Min",
    replace(
        _VARIADIC,
        takes_any_integer=True,
        takes_infinity=always,
        plain=True,
        rounding=EXACT,
        float_range=_range_of_extreme,
    ),
)
declare("Sum", replace(_VARIADIC, weight=0.7, plain=True, rounding=Rounding(adds=True)))
declare("Mean", replace(_VARIADIC, weight=0.7, compute=lambda opset, *xs: sum(xs[1:], xs[0]) / len(xs)))

# PRelu.


def prelu(b: NodeBuilder, op: str) -> None:
    x = b.pick(op)
    b.op(op, x, b.operand(x.dtype, b.tensors.broadcasting(x.shape, enlarge=False), runtime=0.2))


declare(
    "PRelu",
    replace(
        ELEMENTWISE,
        generate=prelu,
        weight=0.7,
        rules=(Rule(first_is_largest, "has a slope that is larger than its input", since=7),),
        integers=Integers(),
        mutable=Mutable(axes="$* $*"),
    ),
)

# Where.


def where(b: NodeBuilder, op: str) -> None:
    x = b.pick("Identity")
    b.op(op, partner(b, x, "bool"), *b.rng.sample([x, partner(b, x)], 2))


declare(
    "Where",
    replace(
        MOVEMENT,
        generate=where,
        weight=2,
        takes_any_integer=True,
        elementwise=True,
        selection_range=lambda node, operands, given, place: ranges.hull(given[1:]),
        mutable=ANY_EXTENT,
    ),
)

# Clip.


def clip(b: NodeBuilder, op: str, x: Value | None = None) -> Value:
    """Add a `Clip`, whose bounds may be omitted, known only at run time, or the wrong way round."""
    x = x or b.pick(op)
    bounds = sorted(
        b.rng.sample((-3, -1, -0.5, 0, 0, 0.5, 1, 2, 6), 2), reverse=b.opset >= 13 and b.chance(0.03)
    )
    if x.dtype[0] == "u":
        bounds = sorted(map(abs, bounds))
    low, high = (b.either(np.asarray(n, x.dtype), 0.12) if b.chance(0.8) else None for n in bounds)
    return b.op(op, x, low, high)


def _clip_fits(attributes: Attributes, operands: Operands) -> bool:
    ordered = attributes.get("min", -np.inf) <= attributes.get("max", np.inf)
    return ordered and all(bound is None or bound.size == 1 for bound in operands[1:])


def _has_both_bounds(operands: Operands) -> bool:
    return len(operands) == 3 and all(operand is not None for operand in operands)


def _range_of_clip(node: NodeSpec, operands: Operands, given: Sequence[Range]) -> Range:
    return ranges.hull(given[1:]) if _has_both_bounds(operands) else ranges.ANY


declare(
    "Clip",
    replace(
        ORDERING,
        generate=clip,
        weight=2,
        rules=(
            Rule(_clip_fits, "has bounds that are no scalars, or attributes that are the wrong way round"),
        ),
        # An omitted bound is the largest finite value in the text, and none in the function.
        takes_infinity=lambda node, operands, place: _has_both_bounds(operands),
        elementwise=True,
        float_range=_range_of_clip,
        mutable=ANY_EXTENT,
    ),
)
