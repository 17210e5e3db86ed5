"""Operators that work along axes."""

from __future__ import annotations

from ..generation.builder import Builder
from .table import operator


@operator("ReduceSum ReduceMean ReduceMax", weight=1.5)
@operator("ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", weight=0.5)
def reduce(b: Builder, op: str) -> None:
    x = b.pick(op, 0 if b.chance(0.1) else 1)
    axes = b.axes(x.rank) if x.rank and b.chance(0.88) else None
    noop = b.one_of(None, None, 0, 1) if b.has_attribute(op, "noop_with_empty_axes") else None
    b.with_axes(op, x, axes, keepdims=b.one_of(None, 1, 0), noop_with_empty_axes=noop)


@operator("ArgMax ArgMin", weight=0.7)
def arg_extreme(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    last = b.one_of(None, 0, 1) if b.opset >= 12 else None
    b.op(op, x, axis=b.one_of(None, b.axis(x.rank)), keepdims=b.one_of(None, 0, 1), select_last_index=last)


@operator("Softmax", weight=2)
@operator("LogSoftmax Hardmax", weight=0.5)
def softmax(b: Builder, op: str) -> None:
    x = b.pick(op, 1)
    b.op(op, x, axis=None if x.rank > 1 and b.chance(0.3) else b.axis(x.rank))


@operator("CumSum", weight=0.7)
def cumulative(b: Builder, op: str) -> None:
    x = b.pick(op, 1)
    axis = b.constant(b.axis(x.rank), b.one_of("int32", "int64"))
    b.op(op, x, axis, exclusive=b.one_of(None, 1), reverse=b.one_of(None, 1))


@operator("TopK", weight=0.7)
def top_k(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    axis = b.one_of(None, b.axis(x.rank))
    k = b.rng.randint(1, x.shape[-1 if axis is None else axis])
    b.multi(op, 2, x, b.ints([k]), axis=axis, largest=b.one_of(None, 0))
