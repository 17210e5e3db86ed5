"""Shortens the extents of an ONNX case together with the attributes and operands that repeat them."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import onnx

from ....core.case import Case
from ....core.errors import Unevaluable
from ....core.format.reductions import LONGEST_SHORT, Reducer
from ..graph.editing import edited, leaves, set_leaves
from ..graph.graph import Graph, evaluated
from ..nodes.node import Node, attributes_of, with_attribute
from ..operators.indexing import indexed_extents
from ..reference.kernels import evaluate, kernel
from .reducers import data_leaves, graph_reducer

#: The attributes and formal operands whose values are extents, or add to them.
_EXTENTS = frozenset(
    {"blocksize", "dilations", "group", "hidden_size", "kernel_shape", "num_groups", "output_shape"}
    | {"pads", "repeats", "shape", "size", "sizes", "split", "strides"}
)


def _extent_attributes(node: Node) -> dict[str, int | list[int]]:
    found: dict[str, int | list[int]] = {}
    for name, attribute in attributes_of(node).items():
        if name in _EXTENTS and attribute.type == onnx.AttributeProto.INT:
            found[name] = attribute.i
        elif name in _EXTENTS and attribute.ints:
            found[name] = list(attribute.ints)
    return found


def _extent_operands(graph: Graph) -> list[str]:
    """Return the leaves that some node reads as a list of extents."""
    found, given = [], leaves(graph)
    for node in graph.nodes:
        rules = graph.schema(node)
        for formal, name in zip(rules.inputs if rules else (), node.inputs, strict=False):
            if formal.name in _EXTENTS and name in given and given[name].dtype.kind == "i":
                found.append(name)
    return list(dict.fromkeys(found))


def _tensors(graph: Graph) -> list[str]:
    lists = _extent_operands(graph)
    # A list of axes or bounds is short, so a longer one holds data, such as indices or a bias.
    long = [name for name, x in leaves(graph).items() if getattr(x, "size", 0) > LONGEST_SHORT]
    names = dict.fromkeys([*data_leaves(graph), *long])
    return [name for name in names if name not in lists]


def _all_extents(graph: Graph) -> list[int]:
    given = leaves(graph)
    lists = [given[name].shape for name in _tensors(graph)]
    listed = [
        *(given[name] for name in _extent_operands(graph)),
        *(value for node in graph.nodes for value in _extent_attributes(node).values()),
    ]
    return sorted({int(n) for extents in (*lists, *listed) for n in np.ravel(extents)})


def _refit_reshapes(graph: Graph) -> None:
    """Give each `Reshape` with a given shape one that holds the elements of its operand, and resembles the old one."""
    values = leaves(graph)
    for node in graph.nodes:
        if node.op == "Reshape" and node.inputs[1:] and node.inputs[1] in leaves(graph):
            shape, left = values[node.inputs[1]].copy(), values[node.inputs[0]].size
            if shape.size and shape.min() > 0:
                for axis, extent in enumerate(shape):
                    shape[axis] = math.gcd(int(extent), left)
                    left //= int(shape[axis])
                shape[shape.argmax()] *= left
                values[node.inputs[1]] = shape
                set_leaves(graph, {node.inputs[1]: shape})
        # Running a node that may trap is safe only once the graph has been checked.
        if Graph(graph.opsets, [node], values, outputs=[node.outputs[0]]).undefined().trap:
            return
        evaluate([node], values, graph.opsets)


def _refit_indices(graph: Graph) -> None:
    """Bring the given indices into the range of the given data that they select from."""
    given = leaves(graph)
    for node in graph.nodes:
        step, rules = kernel(node, graph.opsets), graph.schema(node)
        takes_indices = (
            rules and not node.domain and [formal.name for formal in rules.inputs[:2]] == ["data", "indices"]
        )
        if takes_indices and given.keys() >= set(node.inputs[:2]):
            operands = [given[name] for name in node.inputs[:2]]
            with suppress(IndexError, ValueError):  # The shapes do not fit, which the checker will say.
                extents = np.maximum(indexed_extents(step, operands), 1)
                set_leaves(graph, {node.inputs[1]: np.fmod(operands[1], extents).astype(operands[1].dtype)})


def _replace_extents(graph: Graph, new: Callable[[int], int], last: bool = False) -> None:
    """Give each extent its `new` length wherever it occurs. The first elements stay, or the `last`."""
    given, each = leaves(graph), np.vectorize(new, otypes=[int])
    lists = {name: each(given[name]).astype(given[name].dtype) for name in _extent_operands(graph)}
    tensors = {
        name: given[name][tuple(slice(n - new(n), n) if last else slice(new(n)) for n in given[name].shape)]
        for name in _tensors(graph)
    }
    set_leaves(graph, lists | tensors)
    for index, node in enumerate(graph.nodes):
        for name, value in _extent_attributes(node).items():
            if not np.array_equal(each(value), value):
                graph.nodes[index] = with_attribute(graph.nodes[index], name, each(value).tolist())
    _refit_indices(graph)
    _refit_reshapes(graph)


def long_extents(case: Case) -> list[int]:
    """Return the long extents of the inputs and constants that hold data."""
    try:
        graph = evaluated(case)
    except Unevaluable:
        return []
    given = leaves(graph)
    return sorted({n for name in _tensors(graph) for n in given[name].shape if n > LONGEST_SHORT})


def shortened(case: Case, old: int, new: int, last: bool) -> Case | None:
    """Return the case with one extent replaced wherever it occurs, or None if that is not valid."""
    change = partial(_replace_extents, new=lambda n: new if n == old else n, last=last)
    return edited(evaluated(case), change, case.origin)


def _shortener(shorter: Callable[[int], int]) -> Reducer:
    """Make a reducer whose parts are the extents of a graph. It replaces one wherever it occurs."""

    def shorten(graph: Graph, extents: list[int]) -> None:
        _replace_extents(graph, lambda n: shorter(n) if n in extents else n)

    return graph_reducer(lambda graph: [n for n in _all_extents(graph) if 0 < shorter(n) < n], shorten)


def _long_axes(graph: Graph) -> list[tuple[str, int]]:
    """Return the axes that `_crop_before_reshape` could halve."""
    if all(node.op != "Reshape" for node in graph.nodes):
        return []
    given = leaves(graph)
    return [(name, axis) for name in _tensors(graph) for axis, n in enumerate(given[name].shape) if n > 1]


def _crop_before_reshape(graph: Graph, axes: list[tuple[str, int]]) -> None:
    for name, axis in axes:
        x = leaves(graph)[name]
        set_leaves(graph, {name: x.take(range(x.shape[axis] // 2), axis)})
    _refit_reshapes(graph)


SHORTENING = (
    *map(_shortener, (lambda n: 1, lambda n: 2, lambda n: n // 2, lambda n: n - 1)),
    graph_reducer(_long_axes, _crop_before_reshape),
)
