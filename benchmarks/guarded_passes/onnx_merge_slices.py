"""Merges two slices of one axis."""

from typing import NamedTuple

import numpy as np
from protos import Types, add_constant, chains, constant, operand


class Window(NamedTuple):
    axis: int
    indices: range


def window(graph, node, shape):
    """Return what a forward slice of one static axis selects, or None."""
    bounds = []
    for index, default in ((1, None), (2, None), (3, 0), (4, 1)):
        value = constant(graph, node.input[index]) if operand(node, index) else np.array([default])
        if value is None or value.size != 1:
            return None
        bounds.append(value.item())
    start, end, axis, step = bounds
    if not shape or not isinstance(shape[axis], int) or step < 1:
        return None
    return Window(axis % len(shape), range(shape[axis])[start:end:step])


def transform(model):
    graph, types = model.graph, Types(model)
    for inner, outer in chains(graph, "Slice", "Slice"):
        first, second = (window(graph, node, types.shape(node.input[0])) for node in (inner, outer))
        if first is None or second is None or first.axis != second.axis:
            continue
        # Guard: the second slice counts in the steps of the first.
        if first.indices.step != 1:
            continue
        offset, kept = first.indices.start, second.indices
        bounds = (offset + kept.start, offset + kept.stop, first.axis, kept.step)
        outer.input[:] = [
            inner.input[0],
            *(add_constant(graph, np.array([each], np.int64)) for each in bounds),
        ]
