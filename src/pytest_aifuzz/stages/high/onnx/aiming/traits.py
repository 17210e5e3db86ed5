"""Describes the nodes of an ONNX case in the terms in which a pass may tell them apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
from onnx import helper

from .....core.case import Case
from .....programs.onnx.graph.graph import Graph, evaluated
from .....programs.onnx.nodes.node import Node, attributes_of
from ....traits import Trait, classes_of, shape_classes


def traits(case: Case, ops: Collection[str]) -> set[Trait]:
    """Return the traits of the case's nodes of these operators."""
    graph = evaluated(case)
    readers = Counter([*(name for node in graph.nodes for name in node.reads), *graph.outputs])
    found = {
        (node.op, trait) for node in graph.nodes if node.op in ops for trait in _of(graph, node, readers)
    }
    return {*found, ("", "old opset" if graph.opset < 13 else "new opset")}


def _of(graph: Graph, node: Node, readers: Counter[str]) -> Iterator[str]:
    yield f"{min(len(node.inputs), 5)} operands"
    yield f"{min(len(node.outputs), 3)} results"
    for name, attribute in attributes_of(node).items():
        if attribute.type not in (attribute.GRAPH, attribute.TENSOR, attribute.STRINGS):
            yield from (f"{name} {each}" for each in classes_of(helper.get_attribute_value(attribute)))
    for position, name in enumerate(node.inputs[:5]):
        if not isinstance(x := graph.values.get(name), np.ndarray):
            continue
        facts = [*shape_classes(x), "read twice" if readers[name] > 1 else "read once"]
        if name in graph.constants:
            facts += ["constant", *classes_of(x)]
        else:
            facts.append(
                ("symbolic" if name in graph.symbolic else "input") if name in graph.inputs else "computed"
            )
        if position == 0:
            facts.append(x.dtype.name)
        yield from (f"operand {position} {fact}" for fact in facts)
