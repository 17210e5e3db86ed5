"""Transposes, reshapes, slices and gathers that cancel or merge."""

from __future__ import annotations

import math

import numpy as np

from .....programs.onnx.generation.seeds import grow
from .....programs.onnx.nodes.schemas import element_type
from .....programs.onnx.operators import (
    pooling,
)
from .....programs.onnx.operators.common.windows import window
from .....programs.onnx.operators.node_builder import Invalid, Value
from .template import NUMBERS, Template, pattern

_NAMING_AXES = (
    *("ArgMax", "ArgMin", "Concat", "Gather", "Hardmax", "LogSoftmax", "Pad", "ReduceL2", "ReduceMax"),
    *("ReduceMean", "ReduceSum", "Slice", "Softmax", "Split", "Squeeze", "Tile", "Unsqueeze"),
)


@pattern("TransposeOptimizer")
def transpose_sandwich(t: Template) -> Value:
    """Build any operators between a transpose and its inverse, which makes it pay to push one through them."""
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


def _transposed(t: Template, x: Value, perm: list[int]) -> Value:
    return t.op("Transpose", x, perm=perm)


@pattern("TransposeOptimizer")
def transposed_operands(t: Template) -> Value:
    """Build a node whose operands come transposed, or are constants that can be transposed ahead of time."""
    x = t.tensor(2, 5, NUMBERS)
    perm = t.rng.sample(range(x.rank), x.rank)
    y = _transposed(t, x, perm)
    op = t.one_of("Add", "Mul", "Sub", "Max", "Concat", "Where", "Less")
    if t.chance(0.5):
        other = _transposed(t, t.data(x, x.shape), t.permutation(perm))
    else:
        other = t.weight(y, y.shape if op == "Concat" else t.tensors.broadcasting(y.shape, enlarge=False))
    if op == "Where":
        z = t.op(op, t.op("Less", y, other), y, other)
    else:
        z = t.op(op, *t.rng.sample([y, other], 2), axis=t.axis(x.rank) if op == "Concat" else None)
    return _transposed(t, z, t.permutation(np.argsort(perm).tolist()))


@pattern("TransposeOptimizer")
def transposed_axes(t: Template) -> Value:
    """Build a transpose before an operator that names axes. Pushing it through has to renumber them."""
    x = t.tensor(2, 5, NUMBERS)
    y = _transposed(t, x, t.rng.sample(range(x.rank), x.rank))
    t.edges[:] = [y]
    op = t.one_of(*_NAMING_AXES)
    if (t.selection.ops and op not in t.selection.ops) or not grow(t, 1, op):
        raise Invalid
    z = t.edges[-1]
    if y.name not in t.graph.nodes[-1].inputs or z.rank < 2:
        raise Invalid
    return _transposed(t, z, t.rng.sample(range(z.rank), z.rank))


@pattern("TransposeOptimizer")
def transposed_reshape(t: Template) -> Value:
    """Build a transpose before a reshape that only moves unit axes, and so is a transpose too."""
    shape = [t.extent(2), t.extent(2), 1, *[1] * t.one_of(0, 1)]
    x = t.shaped(*t.rng.sample(shape, len(shape)), dtypes=NUMBERS)
    y = _transposed(t, x, t.rng.sample(range(x.rank), x.rank))
    wanted = [n for n in y.shape if n != 1]
    if t.strays(0.3):
        wanted.reverse()
    while len(wanted) < y.rank:
        wanted.insert(t.rng.randint(0, len(wanted)), 1)
    axis = t.rng.randrange(y.rank)
    wanted[axis] = t.one_of(wanted[axis], -1, 0 if wanted[axis] == y.shape[axis] else -1)
    return t.buffer(t.reshape(y, *wanted))


@pattern("TransposeOptimizer_CPUExecutionProvider")
def channels_last_kernel(t: Template) -> Value:
    """Build a `MaxPool` between transposes.

    Pooling of bytes has a kernel for channels last, which is known only once nodes have a provider.
    """
    x = t.input(t.tensors.values(t.dtype(["uint8", "int8"]), t.tensors.shape(4, 4)))
    y = _transposed(t, x, t.permutation([0, 3, 1, 2]))
    y = pooling.pool(t, "MaxPool", y) if t.strays(0.3) else t.op("MaxPool", y, **window(t, "MaxPool", y))
    return _transposed(t, y, t.permutation([0, 2, 3, 1]))


@pattern("SliceConcatToSpaceToDepthFusion")
def space_to_depth(t: Template) -> Value:
    """Build `SpaceToDepth` as four strided slices and a `Concat`."""
    x = t.shaped(t.one_of(1, 2), t.extent(), 2 * t.one_of(1, 2, 3), 2 * t.one_of(1, 2), dtypes=NUMBERS)
    x = t.opaque(x) if t.strays(0.15) else x
    phases = [(0, 0), (0, 1), (1, 0), (1, 1)]
    if t.chance(0.6):
        phases = t.rng.choices(phases, k=4) if t.strays(0.15) else t.rng.sample(phases, 4)
    ends = [2, 2] if t.strays() else t.one_of([2**63 - 1] * 2, list(x.shape[2:]))
    axes = [t.signed(axis, 4) for axis in ((3, 2) if t.strays() else (2, 3))]
    parts = [t.op("Slice", x, t.ints(phase), t.ints(ends), t.ints(axes), t.ints([2, 2])) for phase in phases]
    return t.op("Concat", *parts, axis=t.axis(4) if t.strays() else t.signed(1, 4))


@pattern("EliminateSlice")
def whole_slice(t: Template) -> Value:
    """Build a `Slice` that takes everything."""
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
    """Build an `Unsqueeze` of a constant."""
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
    """Build reshapes in a row."""
    x = t.tensor(2, dtypes=NUMBERS)
    shape = x.shape
    for _ in range(t.one_of(2, 3)):
        if t.strays(0.3):
            x = t.with_axes("Unsqueeze", x, [t.axis(x.rank + 1)])
        else:
            x = t.op("Reshape", x, t.ints(t.one_of([-1], [0, -1], [1, -1], t.rng.sample(shape, len(shape)))))
    return t.buffer(x)


@pattern("ReshapeFusion")
def computed_reshape(t: Template) -> Value:
    """Build a reshape whose target is put together from the old shape, as exporters write `x.view(x.size(0), ...)`."""
    x = t.opaque(t.tensor(2, dtypes=NUMBERS))
    source = t.opaque(t.data(x, x.shape)) if t.strays(0.15) else x

    def extent(axis: int) -> Value:
        shape = t.op("Shape", source)
        if t.strays(0.15):
            return t.op("Slice", shape, t.ints([axis]), t.ints([axis + 1]))
        return t.with_axes("Unsqueeze", t.op("Gather", shape, t.ints(axis), axis=t.one_of(None, 0)), [0])

    kept = t.rng.randint(1, x.rank - 1)
    pieces = [extent(axis) for axis in t.permutation(range(kept))]
    rest = t.one_of([-1], [math.prod(x.shape[kept:])], [1, -1], list(x.shape[kept:]))
    pieces += [t.ints([n]) for n in rest] if t.chance(0.6) else [t.ints(rest)]
    if t.strays(0.2):
        pieces[kept:] = [t.op("Mul", extent(kept), t.ints([math.prod(x.shape[kept + 1 :])]))]
    allowzero = t.one_of(0, 1) if t.opset >= 14 and t.strays(0.3) else None
    return t.op("Reshape", x, t.op("Concat", *pieces, axis=0), allowzero=allowzero)


@pattern("GatherToSliceFusion")
def gathered_range(t: Template) -> Value:
    """Build a `Gather` whose indices are a `Range`, which is a slice."""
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
    """Build gathers and slices that together take an axis apart, as a `Split` does."""
    x = t.tensor(2, dtypes=NUMBERS)
    short = [axis for axis, extent in enumerate(x.shape) if 2 <= extent <= 4]
    if not short:
        raise Invalid
    axis = t.one_of(*short)
    extent = x.shape[axis]
    x = t.buffer(x)
    parts = []
    count = extent - 1 if t.strays() else extent
    for index in t.rng.sample(range(extent), count):
        if t.chance(0.3):
            bounds = (t.ints([n]) for n in (index, index + 1, t.signed(axis, x.rank)))
            parts.append(t.op("Slice", x, *bounds, t.ints([2]) if t.strays() else None))
        else:
            position = t.ints(np.full(t.one_of((), (), (1,)), t.signed(index, extent)))
            parts.append(t.op("Gather", x, position, axis=t.signed(axis, x.rank)))
    return parts
