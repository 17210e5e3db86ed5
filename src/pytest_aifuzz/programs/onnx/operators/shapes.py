"""Operators that rearrange, repeat or pad the elements of tensors."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ....core.case import Array
from . import unary
from .common import ranges
from .common.checks import (
    are_distinct_axes,
    names_each_axis_once,
    optional,
    too_many_elements,
)
from .common.computed_operands import steering
from .common.presets import (
    ANY_EXTENT,
    ANY_RANK,
    MOVEMENT,
    REARRANGEMENT,
)
from .node_builder import NodeBuilder
from .registry import (
    Attributes,
    NodeSpec,
    Operands,
    Rule,
    declare,
)

_OF_ANY_EXTENT = replace(REARRANGEMENT, mutable=ANY_EXTENT)

# Identity and Dropout.


def dropout(b: NodeBuilder, op: str) -> None:
    """Add a `Dropout` in inference mode. Before opset 12 its mask is not specified there."""
    x = b.pick(op)
    if b.opset < 12:
        b.op(op, x, ratio=b.one_of(None, 0.0, 0.25))
        return
    ratio = b.constant(b.one_of(0.0, 0.25), "float32") if b.chance(0.6) else None
    b.multi(op, b.one_of(1, 1, 2), x, ratio, b.constant(False) if ratio and b.chance(0.5) else None)


def _is_training(operands: Operands) -> bool:
    return bool(optional(operands, 2))


declare("Identity", replace(_OF_ANY_EXTENT, generate=unary.generate, weight=2))
declare(
    "Dropout", replace(MOVEMENT, generate=dropout, weight=0.5, is_random=_is_training, mutable=ANY_EXTENT)
)

# Reshape and Flatten.


def _factorise(b: NodeBuilder, size: int, rank: int) -> list[int]:
    """Draw `rank` extents whose product is `size`."""
    extents = []
    for _ in range(rank - 1):
        extents.append(b.one_of(*(n for n in range(1, min(size, 16) + 1) if size % n == 0)))
        size //= extents[-1]
    return b.rng.sample([*extents, size], rank)


def reshape(b: NodeBuilder, op: str) -> None:
    """Add a `Reshape`, whose target may copy extents with 0 and leave one open with -1."""
    x = b.pick(op, empty=b.opset >= 14)
    if not x.array.size:
        b.op(op, x, b.ints(b.rng.sample([0, b.rng.randint(1, 3)], 2)), allowzero=1)
        return
    target = list(x.shape) if b.chance(0.1) else _factorise(b, x.array.size, b.one_of(1, 2, 2, 3, 3, 4, 4))
    target = [0 if x.shape[i : i + 1] == (n,) and b.chance(0.3) else n for i, n in enumerate(target)]
    if target and b.chance(0.4):
        target[b.rng.randrange(len(target))] = -1
    b.op(op, x, steering(b, target))


def _reshape_fits(attributes: Attributes, operands: Operands) -> bool:
    """Say whether the target is a list of extents in which -1 has a meaning."""
    shape = np.asarray(attributes.get("shape", optional(operands, 1)))
    return (
        shape.ndim == 1
        and bool((shape >= -1).all())
        and not (attributes.get("allowzero") and 0 in shape and -1 in shape)
    )


def flatten(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1)
    b.op(op, x, axis=b.one_of(None, b.rng.randint(-x.rank, x.rank)))


declare(
    "Reshape",
    replace(
        REARRANGEMENT,
        generate=reshape,
        weight=3,
        rules=(Rule(_reshape_fits, "has a shape with a negative extent"),),
        mutable=ANY_RANK,
    ),
)
declare("Flatten", replace(_OF_ANY_EXTENT, generate=flatten))

# Squeeze.


def squeeze(b: NodeBuilder, op: str) -> None:
    """Add a `Squeeze` of some axes of extent 1, or of all."""
    x = b.find(lambda v: 1 in v.shape) or b.pick(op, 1)
    units = [b.signed(axis, x.rank) for axis, n in enumerate(x.shape) if n == 1]
    b.with_axes(
        op, x, b.rng.sample(units, b.rng.randint(1, len(units))) if units and b.chance(0.85) else None
    )


def _compute_squeeze(opset: int, x: Array, operand: Array | None = None, *, axes: Any = None) -> Any:
    axes = axes if operand is None else operand.ravel().tolist()
    return np.squeeze(x, None if axes is None else tuple(axes))


def _squeeze_fits(attributes: Attributes, operands: Operands) -> bool:
    axes = attributes.get("axes", optional(operands, 1))
    return axes is None or all(operands[0].shape[axis] == 1 for axis in np.ravel(axes))


declare(
    "Squeeze",
    replace(
        _OF_ANY_EXTENT,
        generate=squeeze,
        weight=1.5,
        compute=_compute_squeeze,
        rules=(Rule(_squeeze_fits, "removes an axis whose extent is not 1"),),
    ),
)

# Unsqueeze.


def unsqueeze(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 0, 4)
    rank = x.rank + b.one_of(1, 1, 1, 2)
    b.with_axes(op, x, [b.signed(axis, rank) for axis in b.rng.sample(range(rank), rank - x.rank)])


def _compute_unsqueeze(opset: int, x: Array, operand: Array | None = None, *, axes: Any = None) -> Any:
    return np.expand_dims(x, tuple(axes if operand is None else operand.ravel().tolist()))


def _unsqueeze_fits(attributes: Attributes, operands: Operands) -> bool:
    axes = attributes.get("axes", optional(operands, 1))
    return are_distinct_axes(axes, operands[0].ndim + np.size(axes))


declare(
    "Unsqueeze",
    replace(
        _OF_ANY_EXTENT,
        generate=unsqueeze,
        weight=1.5,
        compute=_compute_unsqueeze,
        rules=(Rule(_unsqueeze_fits, "has an axis twice, or one that is out of range"),),
    ),
)

# Transpose, DepthToSpace and SpaceToDepth.


def transpose(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1 if b.chance(0.1) else 2)
    b.op(op, x, perm=b.rng.sample(range(x.rank), x.rank) if b.chance(0.88) else None)


def blocks(b: NodeBuilder, op: str) -> None:
    """Add a move between depth and space, on an image that the block size divides."""
    size = b.one_of(1, 2, 2, 2, 3)
    divisors = (1, size * size, 1, 1) if op == "DepthToSpace" else (1, 1, size, size)
    x = b.find(lambda v: v.rank == 4 and v.array.size and not np.mod(v.shape, divisors).any())
    x = x or b.operand(b.dtype(b.dtypes(op)), tuple(n * b.rng.randint(1, 2) for n in divisors), runtime=0.9)
    b.op(op, x, blocksize=size, mode=b.one_of(None, "DCR", "CRD") if op == "DepthToSpace" else None)


declare("Transpose", replace(_OF_ANY_EXTENT, generate=transpose, weight=4))
declare("DepthToSpace SpaceToDepth", replace(REARRANGEMENT, generate=blocks, weight=0.5))

# Concat.


def concat(b: NodeBuilder, op: str) -> None:
    """Add a `Concat` of up to three parts, of which some may be empty."""
    x = b.pick(op, 1)
    axis = b.rng.randrange(x.rank)
    parts = [x]
    for _ in range(b.one_of(0, 1, 1, 1, 1, 1, 2, 2)):
        extent = x.shape[axis] if b.chance(0.6) else b.one_of(0, 1, 1, 1, 2, 2, 3, 3)
        parts.append(b.operand(x.dtype, (*x.shape[:axis], extent, *x.shape[axis + 1 :]), runtime=0.6))
    b.op(op, *b.rng.sample(parts, len(parts)), axis=b.signed(axis, x.rank))


declare(
    "Concat",
    replace(
        MOVEMENT,
        generate=concat,
        weight=2.5,
        takes_any_integer=True,
        moves_all_operands=True,
        selection_range=lambda node, operands, given, place: ranges.hull(given),
        mutable=ANY_EXTENT,
    ),
)

# Split.


def split(b: NodeBuilder, op: str) -> None:
    """Add a `Split` in one of the ways in which its opset can give the parts."""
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


def _bad_split(node: NodeSpec, operands: Operands) -> str:
    """Find a wrong number of parts, which the checker sees only if the extent is a constant."""
    axis, parts = node.attributes["axis"], node.attributes.get("num_outputs")
    extent = operands[0].shape[axis] if -operands[0].ndim <= axis < operands[0].ndim else 0
    if not parts:
        sized = "split" in node.attributes or any(x is not None for x in operands[1:])
        equal = node.opset < 18 and not extent % node.results
        return "" if sized or equal else "Split does not say how long its parts are"
    if parts != node.results:
        return "Split has not as many outputs as it says"
    if parts > 1 and -(-extent // parts) * (parts - 1) >= extent:
        return "Split has nothing left for its last output"
    return ""


def _split_fits(attributes: Attributes, operands: Operands) -> bool:
    parts = attributes.get("split", optional(operands, 1))
    return parts is None or bool(
        np.min(parts) >= 0 and np.sum(parts) == operands[0].shape[attributes.get("axis", 0)]
    )


declare(
    "Split",
    replace(
        REARRANGEMENT,
        generate=split,
        weight=1.5,
        trap=_bad_split,
        rules=(Rule(_split_fits, "has parts that do not add up to its input"),),
        mutable=ANY_RANK,
    ),
)

# Pad.


def pad(b: NodeBuilder, op: str) -> None:
    """Add a `Pad` in any mode, with widths for which that mode is well defined."""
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


def _compute_pad(
    opset: int, x: Array, *operands: Array | None, mode: Any, pads: Any = None, value: Any = 0
) -> Any:
    """Pad, and crop where a width is negative."""
    axes = None
    if opset >= 11:
        pads, value, axes = (*operands, None, None)[:3]
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    crop = tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in widths)
    if not x.ndim:
        return x
    if mode == "constant":
        return np.pad(x, np.maximum(widths, 0), constant_values=0 if value is None else value)[crop]
    return np.pad(x[crop], np.maximum(widths, 0), mode)


def _pad_fits(attributes: Attributes, operands: Operands) -> bool:
    """Say whether there are two widths for each axis, which leave enough for the mode to work with."""
    pads = attributes.get("pads", attributes.get("paddings", optional(operands, 1)))
    axes = optional(operands, 3)
    extents = np.array(operands[0].shape, np.int64)[slice(None) if axes is None else axes]
    if len(pads) != 2 * len(extents) or not names_each_axis_once(attributes, operands, 3):
        return False
    widths = np.reshape(pads, (2, -1))
    left = extents + np.minimum(widths, 0).sum(0)
    if attributes["mode"] == "constant":
        return bool((extents + widths.sum(0) >= 0).all())
    return bool((left > 0).all() and (attributes["mode"] != "reflect" or (widths < left).all()))


_PADDING = replace(MOVEMENT, sized_by_values=True, plain=False)

declare(
    "Pad",
    replace(
        _PADDING,
        generate=pad,
        weight=2,
        compute=_compute_pad,
        rules=(Rule(_pad_fits, "has pads that do not fit its input"),),
    ),
)

# CenterCropPad.


def _crop_fits(attributes: Attributes, operands: Operands) -> bool:
    axes = len(attributes.get("axes", operands[0].shape))
    return operands[1].size == axes and names_each_axis_once(attributes, operands, None)


declare("CenterCropPad", replace(_PADDING, rules=(Rule(_crop_fits, "has not one extent for each axis"),)))

# Tile and Expand.


def tile(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1)
    b.op(op, x, steering(b, b.rng.choices((1, 1, 1, 2, 2, 3), k=x.rank)))


def _tile_fits(attributes: Attributes, operands: Operands) -> bool:
    return len(operands) != 2 or bool(operands[1].size == operands[0].ndim)


def expand(b: NodeBuilder, op: str) -> None:
    x = b.pick(op)
    target = b.tensors.enlarging(x.shape) if b.chance(0.65) else b.tensors.broadcasting(x.shape)
    b.op(op, x, steering(b, target))


_REPETITION = replace(_OF_ANY_EXTENT, asks_for_too_much=too_many_elements(1), sized_by_values=True)

declare(
    "Tile", replace(_REPETITION, generate=tile, rules=(Rule(_tile_fits, "has not one count for each axis"),))
)
declare("Expand", replace(_REPETITION, generate=expand, weight=1.5))

# Trilu.


def trilu(b: NodeBuilder, op: str) -> None:
    k = b.either(np.asarray(b.rng.randint(-3, 3), "int64"), runtime=0.1) if b.chance(0.7) else None
    b.op(op, b.pick(op, 2), k, upper=b.one_of(None, 0))


declare("Trilu", replace(MOVEMENT, generate=trilu, weight=0.5, mutable=ANY_EXTENT))
