"""Shapes, bounds and counts that the graph works out for itself, as exporters write them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .....core.case import Array
from ...nodes.schemas import element_type
from ..node_builder import Invalid, NodeBuilder, Value

#: Importers decline many such operands, and the rest of the graph then goes untested.
_COMPUTED = 0.04
_LARGEST = 2**31 - 1
_MAX_LENGTH = 5


def steering(b: NodeBuilder, data: Any) -> Value:
    """Add integers that steer an operator: a constant, or now and then the result of some nodes."""
    return computed(b, np.asarray(data, np.int64)) if b.chance(_COMPUTED) else b.ints(data)


def computed(b: NodeBuilder, array: Array) -> Value:
    """Add nodes whose result is the int64 scalar or list `array`."""
    if array.ndim > 1 or not 0 < array.size <= _MAX_LENGTH or np.abs(array.astype(float)).max() > _LARGEST:
        raise Invalid
    edges = len(b.edges)
    result = b.one_of(_moved, _measured)(b, array)
    # Later nodes should go on from the data.
    del b.edges[edges:]
    return result


def _moved(b: NodeBuilder, array: Array) -> Value:
    """Compute the array from the same numbers in another shape or type."""
    roll = b.rng.random()
    if roll < 0.5:
        return b.op("Reshape", b.either(array.reshape(1, -1), runtime=0.6), b.ints(array.shape))
    if roll < 0.75:
        return b.with_axes("Squeeze", b.either(array[None]), [0])
    return b.op("Cast", b.either(array.astype(np.int32)), to=element_type("int64"))


def _measured(b: NodeBuilder, array: Array) -> Value:
    """Compute the array from the extents of an input that is read for nothing else."""
    flat = array.reshape(-1)
    factor = b.one_of(1, 1, 2)
    fits = flat.min() > 0 and (flat * float(factor)).prod() <= b.room / 8
    extents = flat * factor if fits else np.array(b.rng.choices((1, 2, 3), k=flat.size))
    x = b.input(b.tensors.values(b.dtype(b.dtypes()), tuple(extents.tolist())))
    if flat.size == 1 and b.chance(0.5):
        y = b.op("Size", x)
        y = b.op("Reshape", y, b.ints([1])) if array.ndim else y
    else:
        y = b.op("Shape", x)
        y = y if array.ndim else b.op("Gather", y, b.ints(0))
    if not fits:
        return b.op("Sub", y, b.ints((extents - flat).reshape(array.shape)))
    return b.op("Div", y, b.ints(factor)) if factor > 1 else y
