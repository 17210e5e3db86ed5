"""Matrix products."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ....core.case import Array
from .common.checks import (
    optional,
)
from .common.presets import (
    ANY_EXTENT,
    ANY_RANK,
    WEIGHTED_SUM,
)
from .node_builder import NodeBuilder, Value
from .registry import (
    Attributes,
    Integers,
    Mutable,
    NodeSpec,
    Operands,
    Operator,
    Rounding,
    Rule,
    declare,
)

# MatMul.


def matmul(b: NodeBuilder, op: str) -> None:
    """Add a product with a matrix, a batch of matrices or a vector, on either side."""
    x = b.pick(op, 1, 4)
    batch = b.tensors.broadcasting(x.shape[:-2]) if b.chance(0.5) else ()
    vector = b.chance(0.1)
    if b.chance(0.75):
        k = x.shape[-1]
        b.op(op, x, b.operand(x.dtype, (k,) if vector else (*batch, k, b.small_extent())))
    else:
        k = x.shape[-min(2, x.rank)]
        b.op(op, b.operand(x.dtype, (k,) if vector else (*batch, b.small_extent(), k)), x)


declare(
    "MatMul",
    Operator(
        generate=matmul,
        weight=3,
        integers=Integers(),
        plain=True,
        rounding=replace(WEIGHTED_SUM, terms=lambda operands, y: operands[0].shape[-1], only_sums=True),
        mutable=ANY_EXTENT,
    ),
)

# Gemm.


def gemm(b: NodeBuilder, op: str, x: Value | None = None, bias: float = 0.7) -> Value:
    """Add a `Gemm`, which has a third operand with the probability `bias`."""
    x = x or b.pick(op, 2, 2)
    flip_x, flip_w = b.one_of(None, 0, 1), b.one_of(None, 0, 1)
    m, k = x.shape[::-1] if flip_x else x.shape
    n = b.small_extent()
    w = b.operand(x.dtype, (n, k) if flip_w else (k, n))
    c = b.operand(x.dtype, b.tensors.broadcasting((m, n), enlarge=False)) if b.chance(bias) else None
    alpha, beta = (b.one_of(None, None, 1.0, 0.5, 2.0, -1.0, 0.0) for _ in range(2))
    return b.op(op, x, w, c, transA=flip_x, transB=flip_w, alpha=alpha, beta=beta)


def _bias_fits(attributes: Attributes, operands: Operands) -> bool:
    rows = operands[0].shape[1 if attributes["transA"] else 0]
    columns = operands[1].shape[0 if attributes["transB"] else 1]
    bias = optional(operands, 2)
    return bias is None or np.broadcast_shapes((rows, columns), bias.shape) == (rows, columns)


declare(
    "Gemm",
    Operator(
        generate=gemm,
        weight=2,
        rules=(Rule(_bias_fits, "has a bias that is larger than the product"),),
        integers=Integers(real_valued=True),
        plain=True,
        rounding=replace(WEIGHTED_SUM, terms=lambda operands, y: operands[0].size / y.shape[0]),
        mutable=Mutable(axes="mk kn mn"),
    ),
)

# Products of quantised matrices.


def matmul_integer(b: NodeBuilder, op: str) -> None:
    """Add a product of bytes, with or without zero points, which may be for each row or column."""
    x = b.pick(op, 2, 3, empty=False)
    # Seven-bit weights: with eight, x86 kernels without VNNI saturate, as their makers document.
    dtype = b.one_of("int8", "uint8")
    w = b.either(b.tensors.uniform(dtype, (x.shape[-1], b.small_extent()), -63 if dtype == "int8" else 0, 63))
    rows = x.shape[:1] if x.rank == 2 else (*x.shape[:-1], 1)
    zeros = [
        b.either(b.tensors.uniform(v.dtype, b.one_of((), (), shape), 0, 5), 0.2) if b.chance(0.6) else None
        for v, shape in ((x, rows), (w, w.shape[1:]))
    ]
    b.op(op, x, w, *zeros)


def _compute_matmul_integer(opset: int, x: Array, w: Array, x_zero: Any = None, w_zero: Any = None) -> Any:
    """Subtract the zero points and multiply. A list of them is for the rows of `x`, or for the columns of `w`."""
    if x_zero is not None and x_zero.ndim == 1 and x.ndim > 1:
        x_zero = x_zero[:, None]
    x, w = (v.astype(np.int32) - (0 if zero is None else zero) for v, zero in ((x, x_zero), (w, w_zero)))
    return x @ w


def _zero_points_fit(attributes: Attributes, operands: Operands) -> bool:
    """Say whether each zero point is one number, or one for each row of the first or column of the second matrix."""
    x, w = operands[0].shape, operands[1].shape
    allowed = ((x[:-1] if len(x) == 2 else (*x[:-1], 1)), (w[1:] if len(w) == 2 else (*w[:-2], 1, w[-1])))
    zeros = (optional(operands, 2), optional(operands, 3))
    return all(z is None or z.shape in ((), (1,), shape) for z, shape in zip(zeros, allowed, strict=True))


declare(
    "MatMulInteger",
    Operator(
        generate=matmul_integer,
        weight=0.2,
        compute=_compute_matmul_integer,
        rules=(Rule(_zero_points_fit, "has zero points that do not fit its matrices"),),
        mutable=Mutable(axes="_k k_", all_constrained=True),
    ),
)
declare("QLinearMatMul", Operator(mutable=Mutable(all_constrained=True)))

# Einsum and Det.


def einsum(b: NodeBuilder, op: str) -> None:
    """Add an `Einsum` of one or two operands, with an explicit or an implicit result."""
    x = b.pick(op, 1, 4, empty=False)
    extents = dict(zip("ijkl", x.shape, strict=False))
    terms, operands = ["".join(extents)], [x]
    if b.chance(0.75):
        extents["m"] = b.small_extent()
        terms.append("".join(b.rng.sample(list(extents), b.rng.randint(1, min(3, len(extents))))))
        operands.append(b.operand(x.dtype, tuple(extents[letter] for letter in terms[1])))
    letters = sorted(set("".join(terms)))
    result = "->" + "".join(b.rng.sample(letters, b.rng.randint(0, len(letters)))) if b.chance(0.85) else ""
    b.op(op, *operands, equation=",".join(terms) + result)


def _einsum_terms(node: NodeSpec, operands: Operands) -> float:
    """Return how many products are summed: that of the extents whose letters the result lacks."""
    terms, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    extents: dict[str, int] = {}
    for term, x in zip(terms.split(","), operands, strict=True):
        first, _, last = term.partition("...")
        extents |= dict(zip(first, x.shape, strict=False)) | dict(
            zip(last[::-1], x.shape[::-1], strict=False)
        )
    summed = [letter for letter in extents if (letter not in result if arrow else terms.count(letter) > 1)]
    return float(np.prod([extents[letter] for letter in summed]))


declare(
    "Einsum",
    Operator(
        generate=einsum,
        weight=0.7,
        integers=Integers(),
        rounding=Rounding(only_sums=True, inner_terms=_einsum_terms),
    ),
)
declare("Det", Operator(mutable=ANY_RANK))
