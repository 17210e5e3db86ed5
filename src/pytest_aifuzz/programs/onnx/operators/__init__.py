"""All that is known about each ONNX operator, declared in its family's module.

The builder, the reference, the search for undefined values, the jitter and the reducers look an operator up with
`describe`. The fields of `Operator` in `registry.py` list what can be said of one. Each has a default, so an operator
that is not declared is computed by onnx.reference, rounds as arithmetic does, and is never generated.

To add an operator, edit its family's module and nothing else. This would add `Det` to `matrices.py`, in place of
the short declaration that it has there:

    def determinant(b: NodeBuilder, op: str) -> None:
        size = b.one_of(1, 2, 3)
        b.op(op, b.operand(b.dtype(b.dtypes(op)), (size, size), runtime=0.9))

    def _is_square(attributes: Attributes, operands: Operands) -> bool:
        return bool(operands[0].shape[-1] == operands[0].shape[-2])

    declare(
        "Det",
        Operator(
            generate=determinant,
            weight=0.3,
            rules=(Rule(_is_square, "has no square matrix"),),
            mutable=ANY_RANK,
        ),
    )

`b.op` runs the new node on the reference, and raises `Invalid` unless it has one right answer. Another node is then
drawn, so a generator only has to be right most of the time. To start from the facts that a kind of operator shares,
use `replace` on one of `common/presets.py`, as `unary.py` does.

Then look at some graphs with `aifuzz sample --stage=high --format=onnx --op=Det --out=graphs`, and fuzz a compiler
with `ops=["Det"]` in the marker. If that raises a false alarm, the declaration lacks a fact: a rule, an ambiguity or
a source of rounding.
"""

from . import (
    arithmetic,
    casts,
    convolution,
    creation,
    indexing,
    matrices,
    normalisation,
    others,
    pooling,
    quantisation,
    reductions,
    resizing,
    sequence_models,
    shapes,
    softmax,
    unary,
    vendor,
)
from .registry import DECLARED, GENERATED, describe

__all__ = [
    "DECLARED",
    "GENERATED",
    "arithmetic",
    "casts",
    "convolution",
    "creation",
    "describe",
    "indexing",
    "matrices",
    "normalisation",
    "others",
    "pooling",
    "quantisation",
    "reductions",
    "resizing",
    "sequence_models",
    "shapes",
    "softmax",
    "unary",
    "vendor",
]
