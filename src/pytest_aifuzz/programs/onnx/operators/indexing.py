"""Operators that take indices."""

from __future__ import annotations

import math

import numpy as np

from ....core.case import Array
from ..generation.builder import Builder, Value
from .common.computed_operands import steering
from .table import operator

_FAR = 2**63 - 1


def _indices(b: Builder, positions: Array, extents: int | tuple[int, ...], narrow: bool = True) -> Value:
    """Some count from the end."""
    if b.chance(0.4):
        positions = positions - b.tensors.uniform("int64", positions.shape, 0, 1) * np.asarray(extents)
    return b.either(np.asarray(positions, "int32" if narrow and b.chance(0.3) else "int64"))


def _reduction(b: Builder, x: Value) -> str | None:
    known = [
        None,
        None,
        *(["add", "mul"] if b.opset >= 16 else ()),
        *(["max", "min"] if b.opset >= 18 else ()),
    ]
    return None if x.dtype == "bool" else b.one_of(*known)


@operator("Slice", weight=3)
def slice_(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    axes = b.axes(x.rank) if b.chance(0.85) else None
    rows = []
    for axis in axes or range(x.rank):
        extent = x.shape[axis]
        first, last = sorted(b.rng.choices(range(extent), k=2))
        step = b.one_of(1, 1, 1, 1, 1, 2, 3, -1, -1, -2)
        if b.chance(0.015):
            # The step leads away from the end, so nothing is taken.
            start, end = (last, first) if step > 0 else (first, last)
            rows.append((b.signed(start, extent), b.signed(end, extent), step))
        elif step > 0:
            end = b.one_of(extent, extent + 3, _FAR) if last == extent - 1 else b.signed(last + 1, extent)
            rows.append((b.signed(first, extent), first if b.chance(0.01) else end, step))
        else:
            end = b.one_of(-extent - 1, -_FAR) if first == 0 else b.signed(first - 1, extent)
            rows.append((b.signed(last, extent), end, step))
    starts, ends, steps = zip(*rows, strict=True)
    dtype = "int32" if b.chance(0.15) and _FAR not in map(abs, ends) else "int64"
    limits = steering(b, ends) if dtype == "int64" else b.constant(ends, dtype)
    rest = (axes, None if set(steps) == {1} and b.chance(0.6) else steps)
    b.op(op, x, b.constant(starts, dtype), limits, *(b.constant(n, dtype) if n else None for n in rest))


@operator("Gather", weight=2.5)
def gather(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    axis = b.one_of(None, b.axis(x.rank), b.axis(x.rank))
    extent = x.shape[axis or 0]
    computed = b.chance(0.3) and b.find(lambda v: v.dtype == "int64" and (np.abs(v.array) < extent).all())
    shape = b.one_of((), (), (1,), (2,), (3,), (extent,), (2, 2), (1, 3))
    b.op(op, x, computed or _indices(b, b.tensors.uniform("int64", shape, 0, extent - 1), extent), axis=axis)


@operator("GatherElements ScatterElements", weight=0.6)
def elements(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    axis = b.axis(x.rank)
    extent = x.shape[axis]
    shape = list(x.shape)
    shape[axis] = b.rng.randint(1, extent)
    reduction = _reduction(b, x) if op == "ScatterElements" else None
    if op == "GatherElements" or reduction:
        positions = b.tensors.uniform("int64", tuple(shape), 0, extent - 1)
    else:
        positions = b.tensors.numpy.random(x.shape).argsort(axis)[tuple(map(slice, shape))]
    updates = b.operand(x.dtype, tuple(shape)) if op == "ScatterElements" else None
    b.op(op, x, _indices(b, positions, extent), updates, axis=axis, reduction=reduction)


@operator("GatherND", weight=0.6)
def gather_nd(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    batch = b.rng.randrange(x.rank) if b.opset >= 12 and b.chance(0.3) else 0
    extents = x.shape[batch : b.rng.randint(batch + 1, x.rank)]
    shape = (*x.shape[:batch], *b.one_of((), (1,), (3,), (2, 2)))
    positions = np.stack([b.tensors.uniform("int64", shape, 0, n - 1) for n in extents], -1)
    b.op(op, x, _indices(b, positions, extents, narrow=False), batch_dims=batch or None)


@operator("ScatterND", weight=0.6)
def scatter_nd(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    extents = x.shape[: b.rng.randint(1, x.rank)]
    reduction = _reduction(b, x)
    places = range(math.prod(extents))
    count = b.rng.randint(1, min(4, len(places)))
    flat = b.rng.choices(places, k=count) if reduction else b.rng.sample(places, count)
    indices = _indices(b, np.stack(np.unravel_index(flat, extents), -1), extents, narrow=False)
    b.op(op, x, indices, b.operand(x.dtype, (count, *x.shape[len(extents) :])), reduction=reduction)


@operator("OneHot", weight=0.4)
def one_hot(b: Builder, op: str) -> None:
    depth = b.rng.randint(1, 5)
    indices = b.find(lambda v: v.dtype == "int64" and 1 <= v.rank <= 3)
    indices = indices or b.either(b.tensors.uniform("int64", b.tensors.shape(1, 2), -depth, depth), 0.9)
    values = b.constant(b.one_of([0, 1], [1, 0], [2, 5]), b.dtype(b.dtypes()))
    b.op(op, indices, b.ints(depth), values, axis=b.one_of(None, b.axis(indices.rank + 1)))


@operator("ReverseSequence", weight=0.3)
def reverse_sequence(b: Builder, op: str) -> None:
    x = b.pick(op, 2, empty=False)
    batch, time = b.one_of((0, 1), (1, 0))
    lengths = b.tensors.uniform("int64", (x.shape[batch],), 1, x.shape[time])
    b.op(op, x, b.either(lengths), batch_axis=batch, time_axis=time)
