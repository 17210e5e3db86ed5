"""Operators that make a tensor from shapes, from attributes or at random."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from ..nodes.schemas import element_type
from . import unary
from .common.checks import (
    always,
    too_many_elements,
)
from .common.presets import (
    ANY_EXTENT,
    MOVEMENT,
)
from .node_builder import MAX_ELEMENTS, NodeBuilder
from .registry import (
    Mutable,
    Operands,
    Operator,
    Rounding,
    Rule,
    declare,
)

# Shape and Size.


def shape(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1)
    start, end = (b.one_of(None, None, b.rng.randint(-x.rank - 1, x.rank + 1)) for _ in range(2))
    b.op(op, x, **({"start": start, "end": end} if b.opset >= 15 else {}))


declare("Shape", replace(MOVEMENT, generate=shape, mutable=ANY_EXTENT))
declare("Size", replace(MOVEMENT, generate=unary.generate, weight=0.3, mutable=ANY_EXTENT))

# Constant, ConstantOfShape and EyeLike.


def constant(b: NodeBuilder, op: str) -> None:
    x = b.pick("Identity")
    b.op(op, value=numpy_helper.from_array(b.tensors.values(x.dtype, b.tensors.broadcasting(x.shape))))


def constant_of_shape(b: NodeBuilder, op: str) -> None:
    """Add a `ConstantOfShape`, whose extents are constant or those of another value."""
    x = b.pick("Identity")
    extents = b.op("Shape", x) if b.chance(0.5) else b.ints(x.shape)
    b.op(
        op, extents, value=numpy_helper.from_array(b.tensors.values(x.dtype, (1,))) if b.chance(0.8) else None
    )


def eye_like(b: NodeBuilder, op: str) -> None:
    dtype = element_type(b.dtype(b.dtypes(op))) if b.chance(0.4) else None
    b.op(op, b.pick(op, 2, 2), k=b.one_of(None, -1, 1, 3), dtype=dtype)


declare("Constant", replace(MOVEMENT, generate=constant, weight=0.5))
declare(
    "ConstantOfShape",
    replace(
        MOVEMENT,
        generate=constant_of_shape,
        weight=0.5,
        asks_for_too_much=too_many_elements(0),
        sized_by_values=True,
        mutable=Mutable(all_constrained=True),
    ),
)
declare("EyeLike", replace(MOVEMENT, generate=eye_like, weight=0.2))

# Range.


def arange(b: NodeBuilder, op: str) -> None:
    """Add a short `Range`, upwards or downwards."""
    dtype = b.dtype(b.dtypes(op))
    start, step = b.rng.randint(-4, 4), b.one_of(1, 2, -1, -3, 0.5 if dtype[0] == "f" else 3)
    limit = start + b.rng.randint(1, 8) * math.copysign(1, step)
    b.op(op, *(b.constant(n, dtype) for n in (start, limit, step)))


def _is_too_long(operands: Operands) -> bool:
    start, limit, step = (np.abs(x.astype(np.float64)) for x in operands)
    return not start + limit <= MAX_ELEMENTS * step


declare(
    "Range",
    Operator(
        generate=arange,
        weight=0.3,
        asks_for_too_much=_is_too_long,
        sized_by_values=True,
        rules=(Rule(lambda attributes, operands: bool(operands[2].all()), "has a step of zero"),),
        rounding=Rounding(exact_operands=(0, 1, 2)),
    ),
)

# Random numbers.

declare(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    Operator(is_random=always),
)
