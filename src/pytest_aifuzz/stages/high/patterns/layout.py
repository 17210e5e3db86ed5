"""Transposes, reshapes, slices and gathers that cancel or merge."""

from __future__ import annotations

import numpy as np

from ....programs.onnx.builder import Invalid, Value
from ....programs.onnx.graph import element_type
from ....programs.onnx.seeds import grow
from .template import NUMBERS, Template, pattern


@pattern("TransposeOptimizer")
def transpose_sandwich(t: Template) -> Value:
    """Any operators between a transpose and its inverse, which makes it pay to push one through them."""
    x = t.tensor(2, 5, NUMBERS)
    perm = t.rng.sample(range(x.rank), x.rank)
    y = t.op("Transpose", x, perm=perm)
    if t.strays(0.95):
        t.edges[:] = [y]
        grow(t, t.one_of(1, 1, 2))
        y = t.edges[-1]
    else:
        y = t.buffer(y)
    inverse = np.argsort(perm).tolist() if y.rank == x.rank else t.rng.sample(range(y.rank), y.rank)
    return t.op("Transpose", y, perm=t.permutation(inverse) or None)


@pattern("EliminateSlice")
def whole_slice(t: Template) -> Value:
    x = t.buffer(t.tensor(dtypes=NUMBERS))
    axes = t.axes(x.rank)
    starts = [t.one_of(1, -1) if t.strays() else 0 for _ in axes]
    steps = t.ints([t.one_of(1, 2, -1) for _ in axes]) if t.strays(0.3) else None
    return t.buffer(t.op("Slice", x, t.ints(starts), t.ints([2**63 - 1] * len(axes)), t.ints(axes), steps))


@pattern("ExpandElimination")
def idle_expand(t: Template) -> Value:
    x = t.buffer(t.tensor(dtypes=NUMBERS))
    return t.buffer(t.op("Expand", x, t.ints(t.broadcast(x, x.shape))))


@pattern("UnsqueezeElimination", until=12)
def unsqueezed_constant(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    rank = x.rank + t.one_of(1, 2)
    axes = [t.signed(axis, rank) for axis in t.rng.sample(range(rank), rank - x.rank)]
    y = t.with_axes("Unsqueeze", t.weight(x, x.shape), axes)
    return t.binary("Add", y, t.data(y, y.shape))


@pattern("PreShapeNodeElimination")
def shape_of_cast(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    return t.op("Reshape", x, t.op("Shape", t.op("Cast", x, to=element_type(t.dtype(NUMBERS)))))


@pattern("ReshapeFusion")
def reshape_chain(t: Template) -> Value:
    x = t.tensor(2, dtypes=NUMBERS)
    shape = x.shape
    for _ in range(t.one_of(2, 3)):
        if t.strays(0.3):
            x = t.with_axes("Unsqueeze", x, [t.axis(x.rank + 1)])
        else:
            x = t.op("Reshape", x, t.ints(t.one_of([-1], [0, -1], [1, -1], t.rng.sample(shape, len(shape)))))
    return t.buffer(x)


@pattern("GatherToSliceFusion")
def gathered_range(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    axis = t.axis(x.rank)
    extent = x.shape[axis]
    start, limit, step = t.rng.randrange(extent), extent, t.one_of(1, 1, 2)
    if t.strays(0.3):
        start, limit, step = t.one_of((start - extent, 0, 1), (start, -1, -1), (-1, extent, 1))
    # A limit that is known only at run time keeps the range from being folded first.
    indices = t.op("Range", t.ints(start), t.either(np.asarray(limit, "int64"), runtime=1), t.ints(step))
    return t.op("Gather", x, indices, axis=axis)


@pattern("GatherSliceToSplitFusion")
def unstack(t: Template) -> list[Value]:
    x = t.tensor(2, dtypes=NUMBERS)
    short = [axis for axis, extent in enumerate(x.shape) if 2 <= extent <= 4]
    if not short:
        raise Invalid
    axis = t.one_of(*short)
    extent = x.shape[axis]
    x = t.buffer(x)
    parts = []
    for index in t.rng.sample(range(extent), extent - t.strays()):
        if t.chance(0.3):
            bounds = (t.ints([n]) for n in (index, index + 1, t.signed(axis, x.rank)))
            parts.append(t.op("Slice", x, *bounds, t.ints([2]) if t.strays() else None))
        else:
            position = t.ints(np.full(t.one_of((), (), (1,)), t.signed(index, extent)))
            parts.append(t.op("Gather", x, position, axis=t.signed(axis, x.rank)))
    return parts
