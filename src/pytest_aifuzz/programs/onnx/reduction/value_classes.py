"""Kinds of values that one weakness of a compiler gets wrong in many operators."""

from __future__ import annotations

import numpy as np

from ....core.format.value_classes import EMPTY_CONSTANTS, EMPTY_REDUCTION
from ...ranges import range_class, reduces_nothing
from ..graph.graph import Graph
from ..nodes.node import Node
from ..operators import describe
from ..reference.kernels import kernel, operands_of


def empty_constants(graph: Graph) -> list[str]:
    """Return the empty constants that hold data.

    An empty list of integers is a shape, and some operators use others for "omitted".
    """
    data: set[str] = set()
    for node in graph.nodes:
        data.update(node.inputs[:1] if describe(node.op).empty_means_omitted else node.inputs)
    first = {node.inputs[0] for node in graph.nodes if node.inputs and node.op != "ConstantOfShape"}
    return [
        name
        for name, x in graph.constants.items()
        if not x.size and name in data and (name in first or x.shape != (0,) or x.dtype != np.int64)
    ]


def long_shifts(graph: Graph) -> list[str]:
    """Return the amounts of shifts that leave no bit of their operand, for which processors have no common rule."""
    amounts = [node.inputs[1] for node in graph.nodes if node.op == "BitShift"]
    return [name for name in amounts if ((by := graph.values[name]) % (8 * by.itemsize) != by).any()]


def value_class(graph: Graph) -> str:
    """Return the class of unusual values that an evaluated graph has, or ""."""
    literals = (graph.values[node.outputs[0]] for node in graph.nodes if node.op == "Constant")
    if empty_constants(graph) or any(x.ndim > 1 and not x.size for x in literals):
        return EMPTY_CONSTANTS
    if any(_is_empty_reduction(graph, node) for node in graph.nodes):
        return EMPTY_REDUCTION
    if long_shifts(graph):
        return ""
    data: set[str] = set()
    for node in graph.nodes:
        data.update(node.inputs[:1] if describe(node.op).has_huge_bounds else node.inputs, node.outputs)
    arrays = [x for name in data if isinstance(x := graph.values.get(name), np.ndarray)]
    return range_class(arrays, lambda: _wraps(graph))


def _is_empty_reduction(graph: Graph, node: Node) -> bool:
    """Say whether the node reduces or multiplies an empty operand.

    The reductions share their code for an empty operand, whether or not the result is empty too.
    """
    if node.op.startswith("Reduce"):
        return not graph.values[node.inputs[0]].size
    product = node.op in ("Einsum", "Gemm", "MatMul")
    return product and reduces_nothing(operands_of(node, graph.values), [graph.values[node.outputs[0]]])


def _wraps(graph: Graph) -> bool:
    """Say whether integer arithmetic, a shift or a cast leaves its type's range."""
    for node in graph.nodes:
        if node.op == "BitShift":
            x, by = operands_of(node, graph.values)
            left = kernel(node, graph.opsets).attributes["direction"] == "LEFT"
            if left and (x * 2.0**by > np.iinfo(x.dtype).max).any():
                return True
        operator = describe(node.op)
        if operator.casts or (operator.integers and operator.integers.wraps):
            operands, result = operands_of(node, graph.values), graph.values[node.outputs[0]]
            if result.dtype.kind in "iu" and operands[0].dtype.kind in "iu":
                wide = [x.astype(np.float64) for x in operands]
                exact = wide[0] if operator.casts else kernel(node, graph.opsets).run_as_given(wide)[0]
                if (exact != result).any():
                    return True
    return False
