"""Takes models that ONNX's checker refuses for a formality, since runtimes run them and exporters write them."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

import onnx

from ..nodes.node import Node

#: ONNX Runtime's optimiser writes these into the standard's domain, whatever the opset.
_MISPLACED = ("LayerNormalization", "SimplifiedLayerNormalization")


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, if it is not there already."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    before = {
        index: {makers[name] for name in Node.of(node).reads if name in makers}
        for index, node in enumerate(graph.node)
    }
    if all(maker < index for index, earlier in before.items() for maker in earlier):
        return
    try:
        nodes = [graph.node[index].SerializeToString() for index in TopologicalSorter(before).static_order()]
    except CycleError:
        raise ValueError("its nodes form a cycle") from None
    for node, data in zip(graph.node, nodes, strict=True):
        node.ParseFromString(data)


def with_formalities(model: onnx.ModelProto) -> tuple[onnx.ModelProto, bool]:
    """Return a copy for the checker with the formalities filled in, and whether its types can be checked too."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    graph.name = graph.name or "main"
    # Before version 4, each constant had to be listed as an input too.
    copy.ir_version = 4 if copy.ir_version == 3 else copy.ir_version
    opset = next((entry.version for entry in copy.opset_import if not entry.domain), 1)
    misplaced = [
        n for n in graph.node if n.op_type in _MISPLACED and not onnx.defs.has(n.op_type, opset, n.domain)
    ]
    for node in misplaced:
        node.domain = "com.microsoft"
    if misplaced and all(entry.domain != "com.microsoft" for entry in copy.opset_import):
        copy.opset_import.add(domain="com.microsoft", version=1)
    shapeless = [
        info.type.tensor_type
        for info in (*graph.input, *graph.output)
        if info.type.HasField("tensor_type") and not info.type.tensor_type.HasField("shape")
    ]
    for tensor in shapeless:
        tensor.shape.SetInParent()
    return copy, not shapeless
