"""Wraps a node that takes or gives sequences, so that the model's inputs and outputs are tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from ....core.case import Case
from ....core.errors import Unevaluable
from ....programs.onnx.graph.graph import Graph
from ....programs.onnx.graph.validation import validate
from ....programs.onnx.nodes.node import Node


def with_tensors_only(model: onnx.ModelProto, feed: Mapping[str, Any]) -> Case:
    """Return a case that builds each input sequence from tensors, and takes each output sequence apart."""
    if any(info.type.HasField("optional_type") for info in (*model.graph.input, *model.graph.output)):
        raise Unevaluable("an optional value cannot be fed or compared")
    graph = Graph.of(Case(model, feed))
    graph.symbolic = {}
    for name, value in feed.items():
        if isinstance(value, list):
            items = {f"{name}_{index}": x for index, x in enumerate(graph.inputs.pop(name))}
            graph.inputs |= items
            graph.nodes.insert(0, Node("SequenceConstruct", tuple(items), (name,)))
    graph.evaluate()
    outputs = []
    for name in graph.outputs:
        if not isinstance(graph.values[name], list):
            outputs.append(name)
            continue
        for index in range(len(graph.values[name])):
            graph.constants[f"at_{index}"] = np.array(index, np.int64)
            graph.nodes.append(Node("SequenceAt", (name, f"at_{index}"), (f"{name}_{index}",)))
            outputs.append(f"{name}_{index}")
    graph.outputs = outputs
    case = graph.evaluate().to_case("")
    validate(case.program)
    return case
