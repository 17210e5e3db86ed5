"""Operators that take indices or bounds."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ....core.case import Array
from ....core.errors import Unevaluable
from .common.checks import (
    are_distinct_axes,
    optional,
    too_many_elements,
)
from .common.computed_operands import steering
from .common.presets import (
    ANY_EXTENT,
    ANY_RANK,
    EXACT,
    REARRANGEMENT,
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

_FAR = 2**63 - 1
_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
#: The rounding of so few updates is within that of any other operator.
_FEW = 16


def _indices(b: NodeBuilder, positions: Array, extents: int | tuple[int, ...], narrow: bool = True) -> Value:
    """Make an operand of positions, some of which count from the end. With `narrow`, it may be int32."""
    if b.chance(0.4):
        positions = positions - b.tensors.uniform("int64", positions.shape, 0, 1) * np.asarray(extents)
    return b.either(np.asarray(positions, "int32" if narrow and b.chance(0.3) else "int64"))


def _reduction(b: NodeBuilder, x: Value) -> str | None:
    """Draw how a scatter combines its updates with the data."""
    if x.dtype == "bool":
        return None
    known: list[str | None] = [None, None]
    if b.opset >= 16:
        known += ["add", "mul"]
    if b.opset >= 18:
        known += ["max", "min"]
    return b.one_of(*known)


def indexed_extents(node: NodeSpec, operands: Operands) -> Any:
    """Return the extent, or the extents, that the indices run over."""
    shape = np.array(operands[0].shape)
    if node.op.endswith("ND"):
        return shape[node.attributes.get("batch_dims", 0) :][: operands[1].shape[-1]]
    return shape[node.attributes["axis"]]


def _index_out_of_range(node: NodeSpec, operands: Operands) -> str:
    """Find an index that lies outside the data, from whichever end it counts."""
    try:
        extents = indexed_extents(node, operands)
        outside_the_data = ((operands[1] < -extents) | (operands[1] >= extents)).any()
    except (IndexError, ValueError) as error:
        raise Unevaluable(f"the operands of {node.op} do not fit together") from error
    return f"an index of {node.op} is out of range" if outside_the_data else ""


# Slice.


def _slice_bounds(b: NodeBuilder, extent: int) -> tuple[int, int, int]:
    """Draw the start, the end and the step for one axis."""
    first, last = sorted(b.rng.choices(range(extent), k=2))
    step = b.one_of(1, 1, 1, 1, 1, 2, 3, -1, -1, -2)
    if b.chance(0.015):
        # The step leads away from the end, so nothing is taken.
        start, end = (last, first) if step > 0 else (first, last)
        return b.signed(start, extent), b.signed(end, extent), step
    if step > 0:
        end = b.one_of(extent, extent + 3, _FAR) if last == extent - 1 else b.signed(last + 1, extent)
        return b.signed(first, extent), first if b.chance(0.01) else end, step
    end = b.one_of(-extent - 1, -_FAR) if first == 0 else b.signed(first - 1, extent)
    return b.signed(last, extent), end, step


def slice_(b: NodeBuilder, op: str) -> None:
    """Add a `Slice` of some or all axes."""
    x = b.pick(op, 1, empty=False)
    axes = b.axes(x.rank) if b.chance(0.85) else None
    rows = [_slice_bounds(b, x.shape[axis]) for axis in axes or range(x.rank)]
    starts, ends, steps = zip(*rows, strict=True)
    dtype = "int32" if b.chance(0.15) and _FAR not in map(abs, ends) else "int64"
    limits = steering(b, ends) if dtype == "int64" else b.constant(ends, dtype)
    rest = (axes, None if set(steps) == {1} and b.chance(0.6) else steps)
    b.op(op, x, b.constant(starts, dtype), limits, *(b.constant(n, dtype) if n else None for n in rest))


def _compute_slice(
    opset: int, x: Array, *operands: Array | None, starts: Any = None, ends: Any = None, axes: Any = None
) -> Any:
    """Slice with the bounds of the operands, or before opset 10 with those of the attributes."""
    steps = None
    if opset >= 10:
        starts, ends, axes, steps = (*(None if o is None else o.tolist() for o in operands), None, None)[:4]
    index = [slice(None)] * x.ndim
    count = len(starts)
    for start, end, axis, step in zip(starts, ends, axes or range(count), steps or [1] * count, strict=True):
        # Going backwards, ONNX clamps a start before the first element to it, where Python finds nothing.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _slice_fits(attributes: Attributes, operands: Operands) -> bool:
    """Say whether there are bounds and a step other than zero for each of some distinct axes."""
    starts, ends, axes, steps = (
        attributes.get(name, optional(operands, place))
        for place, name in enumerate(("starts", "ends", "axes", "steps"), 1)
    )
    if axes is None:
        axes = range(operands[0].ndim)
    lengths = {len(x) for x in (starts, ends, axes, steps) if x is not None}
    return len(lengths) == 1 and are_distinct_axes(axes, operands[0].ndim) and (steps is None or steps.all())


declare(
    "Slice",
    replace(
        REARRANGEMENT,
        generate=slice_,
        weight=3,
        compute=_compute_slice,
        rules=(Rule(_slice_fits, "has bounds that do not fit its axes, an axis twice, or a step of zero"),),
        has_huge_bounds=True,
        mutable=ANY_EXTENT,
    ),
)

# Gather, GatherElements, GatherND and Compress.


def gather(b: NodeBuilder, op: str) -> None:
    """Add a `Gather`, whose indices may be a result of earlier nodes."""
    x = b.pick(op, 1, empty=False)
    axis = b.one_of(None, b.axis(x.rank), b.axis(x.rank))
    extent = x.shape[axis or 0]
    computed = b.chance(0.3) and b.find(lambda v: v.dtype == "int64" and (np.abs(v.array) < extent).all())
    shape = b.one_of((), (), (1,), (2,), (3,), (extent,), (2, 2), (1, 3))
    if shape:
        shape = (*shape[:-1], b.count(shape[-1], x.array.size // extent))
    b.op(op, x, computed or _indices(b, b.tensors.uniform("int64", shape, 0, extent - 1), extent), axis=axis)


def elements(b: NodeBuilder, op: str) -> None:
    """Add a `GatherElements`, or a `ScatterElements` that writes twice only if it has a reduction."""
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


def _elements_fit(attributes: Attributes, operands: Operands) -> bool:
    others = np.arange(operands[0].ndim) != attributes["axis"] % operands[0].ndim
    has_an_update_each = len(operands) < 3 or operands[2].shape == operands[1].shape
    return has_an_update_each and bool(np.less_equal(operands[1].shape, operands[0].shape)[others].all())


def gather_nd(b: NodeBuilder, op: str) -> None:
    """Add a `GatherND`, sometimes with batch axes."""
    x = b.pick(op, 1, empty=False)
    batch = b.rng.randrange(x.rank) if b.opset >= 12 and b.chance(0.3) else 0
    extents = x.shape[batch : b.rng.randint(batch + 1, x.rank)]
    shape = (*x.shape[:batch], *b.one_of((), (1,), (3,), (2, 2)))
    positions = np.stack([b.tensors.uniform("int64", shape, 0, n - 1) for n in extents], -1)
    b.op(op, x, _indices(b, positions, extents, narrow=False), batch_dims=batch or None)


def compress(b: NodeBuilder, op: str) -> None:
    """Add a `Compress` that keeps at least one slice. Its condition may be shorter than the axis."""
    x = b.pick(op, 1, empty=False)
    axis = b.one_of(None, b.axis(x.rank), b.axis(x.rank))
    extent = x.array.size if axis is None else x.shape[axis]
    condition = b.tensors.numpy.random(b.one_of(extent, extent, b.rng.randint(1, extent))) < 0.5
    condition[b.rng.randrange(condition.size)] = True
    b.op(op, x, b.either(condition, runtime=0.6), axis=axis)


def _condition_fits(attributes: Attributes, operands: Operands) -> bool:
    x, condition = operands
    extent = x.shape[attributes["axis"]] if "axis" in attributes else x.size
    return bool(x.ndim and condition.ndim == 1 and condition.size <= extent)


_GATHER = replace(REARRANGEMENT, trap=_index_out_of_range)
_ELEMENTS_FIT = Rule(_elements_fit, "has more indices than data along an axis")

declare("Gather", replace(_GATHER, generate=gather, weight=2.5, mutable=Mutable(any_rank=True, axes="?* ?*")))
declare(
    "GatherElements",
    replace(_GATHER, generate=elements, weight=0.6, rules=(_ELEMENTS_FIT,), mutable=Mutable(axes="#* #*")),
)
declare("GatherND", replace(_GATHER, generate=gather_nd, weight=0.6))
declare(
    "Compress",
    replace(
        REARRANGEMENT,
        generate=compress,
        weight=0.2,
        rules=(Rule(_condition_fits, "has a condition that does not fit its axis"),),
    ),
)

# Scatter, ScatterElements and ScatterND.


def scatter_nd(b: NodeBuilder, op: str) -> None:
    """Add a `ScatterND` that writes an element twice only if it has a reduction."""
    x = b.pick(op, 1, empty=False)
    extents = x.shape[: b.rng.randint(1, x.rank)]
    reduction = _reduction(b, x)
    places = math.prod(extents)
    count = b.count(b.rng.randint(1, min(4, places)), max(x.array.size // places, len(extents)))
    if reduction:
        # As in a histogram or the gradient of an embedding, many updates often meet in a few places.
        flat = b.tensors.numpy.integers(min(places, b.one_of(places, b.rng.randint(1, 16))), size=count)
    else:
        flat = b.tensors.numpy.choice(places, min(count, places), replace=False)
    indices = _indices(b, np.stack(np.unravel_index(flat, extents), -1), extents, narrow=False)
    b.op(op, x, indices, b.operand(x.dtype, (len(flat), *x.shape[len(extents) :])), reduction=reduction)


def _along(indices: Array, axis: int) -> tuple[Array, ...]:
    """Return the index of the elements that `indices` name along one axis."""
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _scattered(x: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    """Apply the updates one after another. onnx.reference does that in a loop of Python."""
    y = x.copy()
    if reduction == "none":
        y[index] = updates
    else:
        _REDUCTIONS[reduction].at(y, index, updates)
    return y


def _compute_scatter(
    opset: int, x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    if indices.shape != updates.shape:
        raise ValueError("the indices and the updates differ in shape")
    return _scattered(x, _along(indices, axis), updates, reduction)


def _compute_scatter_nd(opset: int, x: Array, indices: Array, updates: Array, reduction: str = "none") -> Any:
    if not indices.shape[-1]:
        return NotImplemented
    return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


def _updates_fit(attributes: Attributes, operands: Operands) -> bool:
    x, indices, updates = operands
    return bool(updates.shape == (*indices.shape[:-1], *x.shape[indices.shape[-1] :]))


def _most_updates(operands: Operands, y: Array) -> float:
    """Return a bound on how many updates meet in one element."""
    indices = operands[1]
    return float(np.unique(indices, return_counts=True)[1].max(initial=1)) if indices.size > _FEW else 1.0


def _overwrites(node: NodeSpec, operands: Operands) -> bool:
    return bool(node.attributes.get("reduction", "none") == "none")


def _repeats(node: NodeSpec, operands: Operands) -> bool:
    """Say whether two indices name the same element."""
    indices = operands[1] % indexed_extents(node, operands)
    if node.op == "ScatterND":
        rows = indices.reshape(math.prod(indices.shape[:-1]), indices.shape[-1])
        places = rows @ np.cumprod([1, *operands[0].shape])[: rows.shape[1]]
        return len(np.unique(places)) < len(rows)
    axis = node.attributes["axis"]
    return not np.diff(np.sort(indices, axis), axis=axis).all()


def _scatter_ambiguity(node: NodeSpec, operands: Operands, results: Operands) -> str:
    if _overwrites(node, operands) and _repeats(node, operands):
        return f"{node.op} writes one element twice"
    return ""


_SCATTER = Operator(
    trap=_index_out_of_range,
    ambiguity=_scatter_ambiguity,
    rounding=Rounding(exact_for=_overwrites, terms=_most_updates),
)
_REDUCING_SCATTER = replace(_SCATTER, weight=0.6, integers=Integers(index_operand=1))

declare("Scatter", replace(_SCATTER, compute=_compute_scatter))
declare(
    "ScatterElements",
    replace(
        _REDUCING_SCATTER,
        generate=elements,
        compute=_compute_scatter,
        rules=(_ELEMENTS_FIT,),
        mutable=Mutable(axes="#* #* #*"),
    ),
)
declare(
    "ScatterND",
    replace(
        _REDUCING_SCATTER,
        generate=scatter_nd,
        compute=_compute_scatter_nd,
        rules=(Rule(_updates_fit, "has not one update for each index"),),
        mutable=Mutable(axes="_* n_* n_*"),
    ),
)

# OneHot.


def one_hot(b: NodeBuilder, op: str) -> None:
    """Add a `OneHot`, whose indices may be out of range."""
    depth = b.rng.randint(1, 5)
    indices = b.find(lambda v: v.dtype == "int64" and 1 <= v.rank <= 3)
    indices = indices or b.either(b.tensors.uniform("int64", b.tensors.shape(1, 2), -depth, depth), 0.9)
    values = b.constant(b.one_of([0, 1], [1, 0], [2, 5]), b.dtype(b.dtypes()))
    b.op(op, indices, b.ints(depth), values, axis=b.one_of(None, b.axis(indices.rank + 1)))


def _one_hot_fits(attributes: Attributes, operands: Operands) -> bool:
    return bool(operands[1].size == 1 and operands[1].item() >= 1 and operands[2].shape == (2,))


declare(
    "OneHot",
    Operator(
        generate=one_hot,
        weight=0.4,
        asks_for_too_much=too_many_elements(1),
        sized_by_values=True,
        rules=(Rule(_one_hot_fits, "has no positive depth, or not two values"),),
        rounding=EXACT,
        mutable=ANY_RANK,
    ),
)

# NonZero and Unique, whose results have extents that depend on the data.


def _with_repeats(b: NodeBuilder, op: str) -> Value:
    """Return a first operand, which is often a new one with zeros and with equal elements."""
    if b.chance(0.5):
        return b.pick(op, 1, empty=False)
    values = b.tensors.uniform("int64", b.tensors.shape(1, 3), 0, 2)
    return b.either(values.astype(b.dtype(b.dtypes(op))), runtime=0.9)


def non_zero(b: NodeBuilder, op: str) -> None:
    b.op(op, _with_repeats(b, op))


def unique(b: NodeBuilder, op: str) -> None:
    """Add a `Unique` of elements or of slices, with some of its optional results."""
    x = _with_repeats(b, op)
    b.multi(op, b.rng.randint(1, 4), x, axis=b.one_of(None, b.axis(x.rank)), sorted=b.one_of(None, None, 0))


def _compute_unique(opset: int, x: Array, *, axis: int | None = None, **attributes: Any) -> Any:
    """Return the distinct elements or slices, where each first occurs, which each of `x` is, and their counts."""
    y, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(first.size) if attributes["sorted"] else first.argsort()
    positions = (first[order], order.argsort()[inverse.ravel()], counts[order])
    return np.take(y, order, axis or 0), *(each.astype(np.int64) for each in positions)


declare("NonZero", Operator(generate=non_zero, weight=0.2, rounding=EXACT, mutable=ANY_EXTENT))
declare("Unique", Operator(generate=unique, weight=0.2, compute=_compute_unique, rounding=EXACT))

# ReverseSequence.


def reverse_sequence(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 2, empty=False)
    batch, time = b.one_of((0, 1), (1, 0))
    lengths = b.tensors.uniform("int64", (x.shape[batch],), 1, x.shape[time])
    b.op(op, x, b.either(lengths), batch_axis=batch, time_axis=time)


def _length_out_of_range(node: NodeSpec, operands: Operands) -> str:
    """Find a length that is negative, or longer than the time axis."""
    if operands[0].ndim > 1:
        longest = operands[0].shape[node.attributes["time_axis"]]
        if ((operands[1] < 0) | (operands[1] > longest)).any():
            return "a length of ReverseSequence is out of range"
    return ""


def _lengths_fit(attributes: Attributes, operands: Operands) -> bool:
    batch = attributes["batch_axis"]
    return bool(batch != attributes["time_axis"] and operands[1].shape == (operands[0].shape[batch],))


declare(
    "ReverseSequence",
    replace(
        REARRANGEMENT,
        generate=reverse_sequence,
        weight=0.3,
        trap=_length_out_of_range,
        rules=(Rule(_lengths_fit, "has not one length for each sequence"),),
    ),
)
