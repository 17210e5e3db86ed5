"""Holds an edited graph to the standard: it must be valid, and have one right answer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....core.errors import InvalidProgram, Unevaluable
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph import mutable_operands
from ....programs.onnx.graph.graph import Graph
from ....programs.onnx.graph.validation import validate
from ....programs.onnx.nodes.node import Node
from ....programs.onnx.nodes.schemas import schema
from ....programs.onnx.operators.node_builder import Invalid

#: For these, the reference refuses every value of a steering operand that the standard does.
_FREELY_STEERED = ("Clip", "Expand", "Pad", "Range", "Reshape")


def editor(graph: Graph, context: Builder) -> Builder:
    """Return a builder that works on a copy of `graph`."""
    b = context.anew(graph.opset)
    b.graph = graph.copy()
    b.adopt(graph)
    return b


def settled(edited: Builder, before: Graph) -> Graph:
    """Return the edited graph with its new values, or raise `Invalid`.

    Only what the edit touched is evaluated again.
    """
    graph = edited.graph
    b = edited.anew(graph.opset)
    b.room = edited.room
    b.graph = replace(graph.copy(), nodes=[], values={**graph.constants, **graph.inputs})
    old, values = set(before.nodes), b.graph.values
    for node in graph.nodes:
        untouched = node in old and all(values.get(n) is before.values.get(n) for n in node.reads)
        if untouched and graph.opsets == before.opsets:
            b.add(node, known=[before.values[name] if name else np.empty(0) for name in node.outputs])
            continue
        if node in old and not _fits(node, b.graph, before):
            raise Invalid
        # Empty tensors have bugs of their own, which seeds look for.
        for result in b.add(node):
            if not result.array.size and np.size(before.values.get(result.name, ())):
                raise Invalid
    b.graph.outputs += b.graph.unused()
    check(b.graph)
    return b.graph


def _fits(node: Node, graph: Graph, before: Graph) -> bool:
    """Say whether the operands of an unchanged node have changed only as they may."""
    for name, data in zip(node.inputs, mutable_operands.data_operands(graph, node), strict=True):
        if name and not data:
            new, old = graph.values[name], before.values[name]
            if new.shape != old.shape or not (node.op in _FREELY_STEERED or np.array_equal(new, old)):
                return False
    return mutable_operands.still_fits(node, graph, before)


def documented(graph: Graph) -> bool:
    """Say whether each node's modes exist at the graph's opset."""
    found = ((node, schema(node.op, graph.opset)) for node in graph.nodes if not node.domain)
    return all(rules and mutable_operands.documented(graph, node, rules) for node, rules in found)


def check(graph: Graph) -> None:
    """Raise `Invalid` unless the checker takes the graph.

    It only sees into constants, and only compares the types of outputs with those it infers, so it is given every
    leaf as a constant and every result as an output.
    """
    if any(node.is_vendors for node in graph.nodes):
        graph = graph.standard_part()
    made = [name for node in graph.nodes for name in node.outputs if name]
    frozen = replace(graph, inputs={}, constants=graph.constants | graph.inputs, outputs=made, symbolic={})
    try:
        validate(frozen.to_model())
        # Where it knows neither a value nor its length, it sometimes infers a wrong shape.
        if graph.outputs and any(node.nested for node in graph.nodes):
            validate(graph.to_model())
    except (InvalidProgram, Unevaluable) as error:
        raise Invalid from error
