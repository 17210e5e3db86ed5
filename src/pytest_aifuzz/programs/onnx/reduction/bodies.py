"""Simplifications of `If`, `Loop` and `Scan`, for the reducers. Each changes an evaluated graph in place."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from ....core.case import Array
from ....core.errors import Unevaluable
from ..graph.graph import Graph
from ..nodes.control import Body, Unrolling, bodies, with_bodies
from ..nodes.node import Node
from ..nodes.schemas import element_type
from ..reference.kernels import evaluate

_MAX_INLINED = 400


class Inner(NamedTuple):
    """A node inside a body."""

    outer: int
    attribute: str
    position: int


def nested(graph: Graph) -> list[int]:
    return [index for index, node in enumerate(graph.nodes) if node.nested]


def inline(graph: Graph, indices: list[int], otherwise: bool = False) -> None:
    """Put the taken branch, or each trip of the loop, in the node's place.

    A compiler also fails on what never runs, so `otherwise` takes the other branch, or just one trip.
    """
    nodes: list[Node] = []
    before = set(graph.values)
    for index, node in enumerate(graph.nodes):
        if index not in indices:
            nodes.append(node)
            continue
        forced = []
        if otherwise and node.op == "If":
            forced = [int(not graph.values[node.inputs[0]].item())]
        elif otherwise and node.op == "Loop":
            forced = [1 for name in node.inputs[:2] if name] + [0]
        unrolling = Unrolling(graph.values, graph.opset, forced)
        nodes += evaluate(unrolling.once(node), graph.values, graph.opsets)
        graph.constants.update(unrolling.constants)
    if len(nodes) > len(graph.nodes) + _MAX_INLINED:
        raise Unevaluable("the loop is too long to unroll")
    # Names that tell the trip and the body would clutter a finding.
    names = {name: _named(graph, x) for name, x in list(graph.values.items()) if name not in before}
    graph.nodes = [node.renamed(names) for node in nodes]
    graph.constants = {names.get(name, name): x for name, x in graph.constants.items()}
    graph.values = {name: x for name, x in graph.values.items() if name not in names}
    graph.prune()


def _named(graph: Graph, value: Array) -> str:
    """Record a value under a new, short name."""
    name = next(name for n in itertools.count(len(graph.values)) if (name := f"u{n}") not in graph.values)
    graph.values[name] = value
    return name


def inner_nodes(graph: Graph) -> list[Inner]:
    """Return the nodes in bodies that can be cut.

    A copy that gives a body its result is what `cut_inside` leaves behind, and so it stays.
    """
    return [
        Inner(index, attribute, position)
        for index, node in enumerate(graph.nodes)
        if node.op != "Scan"
        for attribute, body in bodies(node).items()
        for position, inner in enumerate(body.nodes)
        if inner.op != "Identity" or all(info.name != inner.outputs[0] for info in body.outputs)
    ]


def _first_run(graph: Graph, node: Node, body: Body) -> dict[str, Any]:
    """Return the values that the body has on its first trip."""
    operands = [graph.values.get(name) for name in node.inputs]
    if node.op == "Loop":
        operands = [np.array(0, np.int64), np.array(True), *operands[2:]]
    names = (info.name for info in body.inputs)
    values = {**graph.values, **body.constants, **dict(zip(names, operands, strict=False))}
    evaluate(body.nodes, values, graph.opsets)
    return values


def cut_inside(graph: Graph, parts: list[Inner]) -> None:
    """Remove nodes from bodies.

    A removed node's results, as they are on the first trip, become inputs of the whole graph.
    """
    for outer, attribute in dict.fromkeys(part[:2] for part in parts):
        node = graph.nodes[outer]
        body = bodies(node)[attribute]
        values, results = _first_run(graph, node, body), [info.name for info in body.outputs]
        constant = {"", *graph.constants, *body.constants}
        names: dict[str, str] = {}
        nodes = []
        for position, inner in enumerate(body.nodes):
            if fixed := constant.issuperset(inner.reads):
                constant.update(inner.outputs)
            if (outer, attribute, position) not in parts:
                nodes.append(inner.renamed(names))
                continue
            for name in filter(None, inner.outputs):
                if not isinstance(values[name], np.ndarray):
                    raise Unevaluable(f"{name} is not a tensor")
                leaf = _named(graph, values[name])
                (graph.constants if fixed else graph.inputs)[leaf] = values[name]
                if name in results:
                    nodes.append(Node("Identity", (leaf,), (name,)))
                else:
                    names[name] = leaf
        graph.nodes[outer] = with_bodies(node, {attribute: body._replace(nodes=tuple(nodes))})
        for name in Graph((), nodes, outputs=results).unused():
            _add_result(graph, outer, attribute, name, values[name])
    graph.outputs += graph.unused()


def _add_result(graph: Graph, outer: int, attribute: str, name: str, value: Array) -> None:
    """Make an output of a loose end in a body. The other branch copies an input for it."""
    if not isinstance(value, np.ndarray):
        raise Unevaluable(f"{name} is not a tensor")
    node, new = graph.nodes[outer], {}
    for key, body in bodies(node).items():
        result, nodes = name, body.nodes
        if key != attribute:
            result, leaf = f"{name}_copy", _named(graph, value)
            graph.inputs[leaf] = value
            nodes += (Node("Identity", (leaf,), (result,)),)
        declared = helper.make_tensor_value_info(result, element_type(value.dtype), value.shape)
        new[key] = body._replace(nodes=nodes, outputs=(*body.outputs, declared))
    graph.nodes[outer] = with_bodies(replace(node, outputs=(*node.outputs, f"{name}_out")), new)
    graph.outputs.append(f"{name}_out")


def _pruned(body: Body) -> Body:
    graph = Graph((), list(body.nodes), outputs=[info.name for info in body.outputs])
    graph.prune()
    return body._replace(nodes=tuple(graph.nodes))


def results(graph: Graph) -> list[str]:
    """Return the results that no node reads, of each `If` or `Loop` that has several."""
    read = {"", *(name for node in graph.nodes for name in node.reads)}
    several = (node for node in graph.nodes if node.nested and node.op != "Scan" and len(node.outputs) > 1)
    return [name for node in several for name in node.outputs if name not in read]


def drop_results(graph: Graph, names: list[str]) -> None:
    """Remove results of control flow. A value that a loop no longer carries keeps its first value."""
    for index, node in enumerate(graph.nodes):
        gone = {position for position, name in enumerate(node.outputs) if name in names}
        if not gone:
            continue
        if len(gone) == len(node.outputs):
            raise Unevaluable(f"{node.op} has no result left")
        # A loop's body takes the counter and the condition before the carried values, and gives the condition first.
        conditions = 1 if node.op == "Loop" else 0
        new = {}
        for attribute, body in bodies(node).items():
            first = {x.name: node.inputs[i] for i, x in enumerate(body.inputs) if i - 2 in gone}
            new[attribute] = _pruned(
                Body(
                    tuple(inner.renamed(first) for inner in body.nodes),
                    tuple(info for info in body.inputs if info.name not in first),
                    body.constants,
                    tuple(info for i, info in enumerate(body.outputs) if i - conditions not in gone),
                )
            )
        inputs = tuple(name for i, name in enumerate(node.inputs) if i - 2 not in gone)
        outputs = tuple(name for name in node.outputs if name not in names)
        graph.nodes[index] = with_bodies(replace(node, inputs=inputs, outputs=outputs), new)
    graph.outputs = [name for name in graph.outputs if name not in names]
    graph.outputs += graph.unused()
