"""Runs a model on the reference, and only the nodes that the reference lacks on something else."""

from __future__ import annotations

from collections.abc import Callable

from ...core.case import Array, Case
from ...core.errors import Unevaluable
from .graph import Graph
from .node import Node
from .reference import evaluate


def outputs(case: Case, run: Callable[[Case], list[Array]]) -> list[Array]:
    """`run` is given a case of one node, and returns its outputs."""
    graph = Graph.of(case)
    for node in graph.nodes:
        try:
            evaluate([node], graph.values, graph.opsets)
        except Unevaluable:
            results = run(_alone(node, graph, case))
            graph.values.update(zip(filter(None, node.outputs), results, strict=True))
    return [graph.values[name] for name in graph.outputs]


def _alone(node: Node, graph: Graph, case: Case) -> Case:
    operands = {name: graph.values[name] for name in node.reads if name}
    constants = {name: x for name, x in operands.items() if name in graph.constants}
    inputs = {name: x for name, x in operands.items() if name not in constants}
    model = Graph(graph.opsets, [node], inputs, constants, [], operands).to_model()
    for name in filter(None, node.outputs):
        model.graph.output.add(name=name)  # Only the runtime knows its type.
    return Case(model, inputs, origin=case.origin)
