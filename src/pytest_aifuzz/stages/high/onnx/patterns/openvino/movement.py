"""Data movement that OpenVINO merges, reorders or drops."""

from __future__ import annotations

import numpy as np

from ......programs.onnx.operators.node_builder import Value
from ..template import NUMBERS, Template
from .fusions import pattern

_REDUCTIONS = ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceL2")


@pattern("CommonFusions")
def channel_shuffle(t: Template) -> Value:
    """Build a shuffle of channels from two reshapes and a transpose."""
    groups, each = t.one_of(2, 3), t.one_of(2, 3, 4)
    x = t.shaped(t.one_of(1, 2), groups * each, t.extent(), t.one_of(2, 3), dtypes=NUMBERS)
    rest = t.one_of(x.shape[2:], (x.shape[2] * x.shape[3],))
    y = t.reshape(x, x.shape[0], groups, each, *rest)
    y = t.op("Transpose", y, perm=t.permutation([0, 2, 1, *range(3, y.rank)]))
    image = x.shape[2:][::-1] if t.strays(0.2) else x.shape[2:]
    return t.reshape(y, *x.shape[:2], *image)


@pattern("CommonFusions")
def pixel_shuffle(t: Template) -> Value:
    """Build `DepthToSpace` from two reshapes and a transpose."""
    block, channels, (height, width) = t.one_of(2, 2, 3), t.one_of(1, 2, 3), t.rng.choices((1, 2, 3), k=2)
    x = t.shaped(t.one_of(1, 2), channels * block**2, height, width, dtypes=NUMBERS)
    split, perm = t.one_of(
        ((block, block, channels), [0, 3, 4, 1, 5, 2]), ((channels, block, block), [0, 1, 4, 2, 5, 3])
    )
    y = t.op("Transpose", t.reshape(x, x.shape[0], *split, height, width), perm=t.permutation(perm))
    if t.strays(0.2):
        height, width = width, height
    return t.reshape(y, x.shape[0], channels, height * block, width * block)


@pattern("CommonFusions")
def reduced_twice(t: Template) -> Value:
    x, op, keep = t.tensor(3, 5, NUMBERS), t.one_of(*_REDUCTIONS), t.one_of(0, 1)
    y = t.with_axes(op, x, [t.axis(x.rank)], keepdims=keep)
    op = t.one_of(*_REDUCTIONS) if t.strays() else op
    return t.with_axes(op, y, t.axes(y.rank), keepdims=1 - keep if t.strays(0.2) else keep)


@pattern("TransposeMatMul")
def sinking_transpose(t: Template) -> Value:
    """Build a transpose, a reduction and a product.

    Sinking is not reported, but the product can take in the transpose only once it is past the reduction.
    """
    x = t.shaped(*t.rng.choices((2, 3, 4), k=t.one_of(3, 4)), dtypes=NUMBERS)
    y = t.op("Transpose", x, perm=t.permutation([*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    axes = t.axes(x.rank) if t.strays(0.5) else [t.signed(t.rng.randrange(x.rank - 2), x.rank)]
    y = t.with_axes(t.one_of(*_REDUCTIONS), y, axes, keepdims=t.one_of(0, 1))
    return t.op("MatMul", y, t.data(y, (y.shape[-1], t.extent(2)))) if y.rank else y


@pattern("PullThroughReduce")
def unsqueezed_reduction(t: Template) -> Value:
    """Build a reduction after an `Unsqueeze` of another axis."""
    x = t.tensor(2, 4, NUMBERS)
    new, reduced = t.rng.sample(range(x.rank + 1), 2)
    y = t.with_axes("Unsqueeze", x, [t.signed(new, x.rank + 1)])
    axes = t.axes(y.rank) if t.strays(0.2) else [t.signed(reduced, y.rank)]
    return t.with_axes(t.one_of(*_REDUCTIONS), y, axes, keepdims=t.one_of(0, 1))


@pattern("ConcatReduceFusion")
def stacked_extreme(t: Template) -> Value:
    """Build `Max` or `Min` as a reduction over two stacked operands."""
    x = t.tensor(1, 3, NUMBERS) if t.strays(0.4) else t.shaped(t.extent(2), t.extent(2), dtypes=NUMBERS)
    axis = t.axis(x.rank + 1) if t.strays(0.4) else t.rng.randrange(x.rank + 1)
    parts = [t.with_axes("Unsqueeze", y, [axis]) for y in (x, t.data(x, x.shape))]
    stacked = t.op("Concat", *parts, axis=t.axis(x.rank + 1) if t.strays() else axis)
    axes = t.axes(stacked.rank) if t.strays(0.2) else [axis]
    return t.with_axes(t.one_of("ReduceMax", "ReduceMin"), stacked, axes, keepdims=int(t.strays(0.3)))


@pattern("GroupedSliceToVSplitOptimization")
def sliced_apart(t: Template) -> list[Value]:
    """Build slices that together cover an axis, as a `Split` does."""
    x = t.shaped(*t.rng.sample([t.extent(), t.extent(), t.one_of(9, 12)], 3), dtypes=NUMBERS)
    axis = int(np.argmax(x.shape))
    extent = x.shape[axis]
    cuts = sorted(t.rng.sample(range(1, extent), t.one_of(1, 2)))
    ends = [*(t.signed(cut, extent) for cut in cuts), t.one_of(extent, 2**63 - 1)]
    parts = []
    for start, end in zip([0, *cuts], ends, strict=True):
        bounds = (start + 1 if t.strays() else start, end, t.signed(axis, 3), 2 if t.strays() else 1)
        parts.append(t.buffer(t.op("Slice", x, *(t.ints([n]) for n in bounds))))
    return parts


@pattern("SliceSequenceToSingleSlice")
def sliced_twice(t: Template) -> Value:
    """Build two slices in a row."""
    x = t.shaped(*(t.extent(3) for _ in range(t.one_of(2, 3))), dtypes=NUMBERS)
    for axis in t.rng.choices(range(x.rank), k=2) if t.strays(0.4) else t.rng.sample(range(x.rank), 2):
        bounds = t.one_of((1, 2**63 - 1, 1), (0, -1, 1), (0, 8, 2), (-1, -9, -1))
        x = t.op("Slice", x, *(t.ints([n]) for n in (*bounds[:2], t.signed(axis, x.rank), bounds[2])))
    return x


@pattern("NopElimination")
def split_and_joined(t: Template) -> Value:
    """Build a `Split` whose parts are concatenated again."""
    count = t.one_of(2, 3)
    x = t.shaped(count * t.one_of(1, 2), count * t.one_of(1, 2), t.extent(), dtypes=NUMBERS)
    axis = t.one_of(0, 1)
    parts = t.multi(
        "Split", count, t.buffer(x), axis=t.signed(axis, 3), num_outputs=count if t.opset >= 18 else None
    )
    parts = [parts[index] for index in t.permutation(range(count))]
    return t.buffer(t.op("Concat", *parts, axis=t.axis(3) if t.strays(0.2) else t.signed(axis, 3)))


@pattern("ConcatToBroadcast")
def repeated_operand(t: Template) -> Value:
    shape = [t.extent(), t.extent(), 2 if t.strays(0.3) else 1]
    order = t.rng.sample(range(3), 3)
    x = t.shaped(*(shape[axis] for axis in order), dtypes=NUMBERS)
    return t.op("Concat", *[x] * t.one_of(2, 3, 4), axis=t.signed(order.index(2), 3))


@pattern("AnalyzeBroadcastableInputs")
def expanded_operand(t: Template) -> Value:
    """Build arithmetic on an expanded operand.

    The `Expand` goes without a report, and the kernel then broadcasts by itself.
    """
    x = t.tensor(2, dtypes=NUMBERS)
    small = t.data(x, t.tensors.broadcasting(x.shape, enlarge=False))
    wide = t.op("Expand", small, t.ints(t.broadcast(x, x.shape)))
    return t.commuted(t.one_of("Add", "Mul", "Sub", "Max"), wide, t.data(x, t.broadcast(x, x.shape)))


@pattern("MoveEltwiseUpThroughDataMov")
def arithmetic_after_movement(t: Template) -> Value:
    """Build arithmetic with a scalar after some moves, which can go before them."""
    x = t.tensor(2, dtypes=NUMBERS)
    y = t.op("Transpose", t.buffer(x), perm=t.permutation(range(x.rank)[::-1]))
    if t.chance(0.5):
        y = t.reshape(y, -1, y.shape[-1])
    if t.strays(0.4):
        y = t.op("Gather", y, t.ints([0, -1])) if t.chance(0.5) else t.op("Pad", y, t.ints([1] * 2 * y.rank))
    return t.binary(t.one_of("Add", "Mul", "Max"), y, t.weight(y, t.broadcast(y, ())))
