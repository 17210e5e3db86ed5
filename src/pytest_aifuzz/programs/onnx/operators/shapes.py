"""Operators that rearrange elements or make tensors from shapes."""

from __future__ import annotations

import math

import numpy as np
from onnx import numpy_helper

from ..generation.builder import Builder
from ..nodes.node import element_type
from .common.computed_operands import steering
from .table import operator


def _factorise(b: Builder, size: int, rank: int) -> list[int]:
    extents = []
    for _ in range(rank - 1):
        extents.append(b.one_of(*(n for n in range(1, min(size, 16) + 1) if size % n == 0)))
        size //= extents[-1]
    return b.rng.sample([*extents, size], rank)


@operator("Reshape", weight=3)
def reshape(b: Builder, op: str) -> None:
    x = b.pick(op, empty=b.opset >= 14)
    if not x.array.size:
        b.op(op, x, b.ints(b.rng.sample([0, b.rng.randint(1, 3)], 2)), allowzero=1)
        return
    target = list(x.shape) if b.chance(0.1) else _factorise(b, x.array.size, b.one_of(1, 2, 2, 3, 3, 4, 4))
    target = [0 if x.shape[i : i + 1] == (n,) and b.chance(0.3) else n for i, n in enumerate(target)]
    if target and b.chance(0.4):
        target[b.rng.randrange(len(target))] = -1
    b.op(op, x, steering(b, target))


@operator("Flatten")
def flatten(b: Builder, op: str) -> None:
    x = b.pick(op, 1)
    b.op(op, x, axis=b.one_of(None, b.rng.randint(-x.rank, x.rank)))


@operator("Squeeze", weight=1.5)
def squeeze(b: Builder, op: str) -> None:
    x = b.find(lambda v: 1 in v.shape) or b.pick(op, 1)
    units = [b.signed(axis, x.rank) for axis, n in enumerate(x.shape) if n == 1]
    b.with_axes(
        op, x, b.rng.sample(units, b.rng.randint(1, len(units))) if units and b.chance(0.85) else None
    )


@operator("Unsqueeze", weight=1.5)
def unsqueeze(b: Builder, op: str) -> None:
    x = b.pick(op, 0, 4)
    rank = x.rank + b.one_of(1, 1, 1, 2)
    b.with_axes(op, x, [b.signed(axis, rank) for axis in b.rng.sample(range(rank), rank - x.rank)])


@operator("Transpose", weight=4)
def transpose(b: Builder, op: str) -> None:
    x = b.pick(op, 1 if b.chance(0.1) else 2)
    b.op(op, x, perm=b.rng.sample(range(x.rank), x.rank) if b.chance(0.88) else None)


@operator("Concat", weight=2.5)
def concat(b: Builder, op: str) -> None:
    x = b.pick(op, 1)
    axis = b.rng.randrange(x.rank)
    parts = [x]
    for _ in range(b.one_of(0, 1, 1, 1, 1, 1, 2, 2)):
        extent = x.shape[axis] if b.chance(0.6) else b.one_of(0, 1, 1, 1, 2, 2, 3, 3)
        parts.append(b.operand(x.dtype, (*x.shape[:axis], extent, *x.shape[axis + 1 :]), runtime=0.6))
    b.op(op, *b.rng.sample(parts, len(parts)), axis=b.signed(axis, x.rank))


@operator("Split", weight=1.5)
def split(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    axis = b.axis(x.rank)
    extent = x.shape[axis]
    count = min(extent, b.one_of(1, 2, 2, 2, 3))
    if b.chance(0.35) and b.opset >= 18 and math.ceil(extent / count) * (count - 1) < extent:
        b.multi(op, count, x, axis=axis, num_outputs=count)
    elif b.chance(0.35) and b.opset < 18 and extent % count == 0:
        b.multi(op, count, x, axis=axis)
    else:
        sizes = np.diff([0, *sorted(b.rng.sample(range(1, extent), count - 1)), extent]).tolist()
        if b.opset < 13:
            b.multi(op, count, x, axis=axis, split=sizes)
        else:
            b.multi(op, count, x, b.ints(sizes), axis=axis)


@operator("Pad", weight=2)
def pad(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    mode = b.one_of(None, "constant", "constant", "edge", "reflect", "wrap" if b.opset >= 19 else None)
    constant = mode in (None, "constant")
    axes = b.axes(x.rank) if b.opset >= 18 and b.chance(0.3) else None
    widths = []
    for axis in axes or range(x.rank):
        # Mirroring past the far edge is not well defined, and cropping only for the constant mode.
        most = min(2, x.shape[axis] - 1) if mode == "reflect" else 2
        if mode == "wrap" and x.shape[axis] < 4:
            most = 2 * x.shape[axis] + 1
        least = -1 if constant and x.shape[axis] > 2 and b.chance(0.2) else 0
        widths.append([b.rng.randint(least, most) if b.chance(0.5) else 0 for _ in range(2)])
    value = b.operand(x.dtype, (), runtime=0.15) if constant and b.chance(0.5) else None
    b.op(op, x, b.ints(np.ravel(widths, "F")), value, b.ints(axes) if axes else None, mode=mode)


@operator("Tile")
def tile(b: Builder, op: str) -> None:
    x = b.pick(op, 1)
    b.op(op, x, steering(b, b.rng.choices((1, 1, 1, 2, 2, 3), k=x.rank)))


@operator("Expand", weight=1.5)
def expand(b: Builder, op: str) -> None:
    x = b.pick(op)
    target = b.tensors.enlarging(x.shape) if b.chance(0.65) else b.tensors.broadcasting(x.shape)
    b.op(op, x, steering(b, target))


@operator("Trilu", weight=0.5)
def trilu(b: Builder, op: str) -> None:
    k = b.either(np.asarray(b.rng.randint(-3, 3), "int64"), runtime=0.1) if b.chance(0.7) else None
    b.op(op, b.pick(op, 2), k, upper=b.one_of(None, 0))


@operator("DepthToSpace SpaceToDepth", weight=0.5)
def blocks(b: Builder, op: str) -> None:
    size = b.one_of(1, 2, 2, 2, 3)
    divisors = (1, size * size, 1, 1) if op == "DepthToSpace" else (1, 1, size, size)
    x = b.find(lambda v: v.rank == 4 and v.array.size and not np.mod(v.shape, divisors).any())
    x = x or b.operand(b.dtype(b.dtypes(op)), tuple(n * b.rng.randint(1, 2) for n in divisors), runtime=0.9)
    b.op(op, x, blocksize=size, mode=b.one_of(None, "DCR", "CRD") if op == "DepthToSpace" else None)


@operator("Shape")
def shape(b: Builder, op: str) -> None:
    x = b.pick(op, 1)
    start, end = (b.one_of(None, None, b.rng.randint(-x.rank - 1, x.rank + 1)) for _ in range(2))
    b.op(op, x, **({"start": start, "end": end} if b.opset >= 15 else {}))


@operator("Size", weight=0.3)
def size(b: Builder, op: str) -> None:
    b.op(op, b.pick(op))


@operator("ConstantOfShape", weight=0.5)
def constant_of_shape(b: Builder, op: str) -> None:
    x = b.pick("Identity")
    extents = b.op("Shape", x) if b.chance(0.5) else b.ints(x.shape)
    b.op(
        op, extents, value=numpy_helper.from_array(b.tensors.values(x.dtype, (1,))) if b.chance(0.8) else None
    )


@operator("Constant", weight=0.5)
def constant(b: Builder, op: str) -> None:
    x = b.pick("Identity")
    b.op(op, value=numpy_helper.from_array(b.tensors.values(x.dtype, b.tensors.broadcasting(x.shape))))


@operator("Range", weight=0.3)
def arange(b: Builder, op: str) -> None:
    dtype = b.dtype(b.dtypes(op))
    start, step = b.rng.randint(-4, 4), b.one_of(1, 2, -1, -3, 0.5 if dtype[0] == "f" else 3)
    limit = start + b.rng.randint(1, 8) * math.copysign(1, step)
    b.op(op, *(b.constant(n, dtype) for n in (start, limit, step)))


@operator("EyeLike", weight=0.2)
def eye_like(b: Builder, op: str) -> None:
    dtype = element_type(b.dtype(b.dtypes(op))) if b.chance(0.4) else None
    b.op(op, b.pick(op, 2, 2), k=b.one_of(None, -1, 1, 3), dtype=dtype)
