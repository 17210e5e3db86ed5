"""The names that ONNX Runtime's `disabled_optimizers` takes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

#: Rewrite rules are not logged one by one, so they are probed. Each is listed with what it cannot fire
#: without: an operator, or an operator that feeds another.
RULES = {
    "EliminateIdentity": "Identity",
    "EliminateSlice": "endless>Slice",
    "UnsqueezeElimination": "constant>Unsqueeze",
    "EliminateDropout": "Dropout",
    "ExpandElimination": "Expand",
    "CastElimination": "idle>Cast",
    "PreShapeNodeElimination": "Cast>Shape",
    "NoopElimination": "neutral>Add neutral>Sub neutral>Mul neutral>Div",
    "DivMulFusion": "Div>Mul",
    "FuseReluClip": "Relu>Clip",
    "GemmSumFusion": "Gemm>Sum",
    "GemmTransposeFusion": "Transpose>Gemm Gemm>Transpose dense>Transpose",
    "NotWhereFusion": "Not>Where",
    "ConvAddFusion": "Conv>Add",
    "ConvMulFusion": "Conv>Mul",
    "ConvBNFusion": "Conv>BatchNormalization",
    "Pad_Fusion": "Pad>Conv Pad>MaxPool Pad>AveragePool",
    "MatMul_BatchNormalization_Fusion": "MatMul>BatchNormalization Reshape>BatchNormalization Transpose>BatchNormalization",
    "LabelEncoderFusion": "LabelEncoder>LabelEncoder",
    "ClipQuantRewrite": "Clip>QuantizeLinear",
    "ReluQuantRewrite": "Relu>QuantizeLinear",
}
#: Rules that exist only with a session setting, which `contracts` names.
OPT_IN_RULES = {"CastChainElimination": "Cast>Cast"}
_NEEDS = {rule: needs.split() for rule, needs in (RULES | OPT_IN_RULES).items()}
#: By rule, the operators in which those end.
_REWRITTEN = {rule: {need.rpartition(">")[2] for need in needs} for rule, needs in _NEEDS.items()}
BROAD = frozenset(
    {
        "ConstantFolding",
        "NchwcTransformer",
        "NhwcTransformer",
        "QDQSelectorActionTransformer",
        "TransposeOptimizer",
    }
)
ALIASES = {
    "GeluFusionL2": "GeluFusionL1",
    "LayerNormFusionL2": "LayerNormFusionL1",
    "TransposeOptimizer_CPUExecutionProvider": "TransposeOptimizer",
}
_SMALL_BYTES = 256


def nodes_of(graph: Any) -> Iterator[Any]:
    """Yield the nodes of a graph, each after those of its subgraphs."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)
        yield node


def candidate_rules(model: Any, familiar: Collection[str] = ()) -> list[str]:
    """Return the rules that may fire on a model, and so are worth probing unless they are `familiar`."""
    nodes = list(nodes_of(model.graph))
    present = {node.op_type for node in nodes}
    rules = [rule for rule, ops in _REWRITTEN.items() if rule not in familiar and not present.isdisjoint(ops)]
    if not rules:
        return []
    # By value, the words that can stand before the ">" in `RULES`.
    kinds = {name: [node.op_type] for node in nodes for name in node.output}
    kinds.update((tensor.name, _kinds_of_constant(tensor)) for tensor in model.graph.initializer)
    for node in nodes:
        # What transformers will have made of the node by the time that the rules run again.
        if node.input and all("constant" in kinds.get(name, ()) for name in node.input):
            kinds.update((name, [*kinds[name], "constant"]) for name in node.output)
        elif node.op_type == "Add" and any("MatMul" in kinds.get(name, ()) for name in node.input):
            kinds.update((name, [*kinds[name], "dense"]) for name in node.output)
        present.update(f"{kind}>{node.op_type}" for name in node.input for kind in kinds.get(name, ()))
    if "CastElimination" in rules and _has_idle_cast(model):
        present.add("idle>Cast")
    return [rule for rule in rules if not present.isdisjoint(_NEEDS[rule])]


def _kinds_of_constant(tensor: Any) -> list[str]:
    """Return "constant", with "neutral" for a lone 0 or 1, and "endless" for the open end of a slice."""
    from onnx import numpy_helper

    kinds = ["constant"]
    if tensor.ByteSize() < _SMALL_BYTES:
        values = numpy_helper.to_array(tensor).ravel().tolist()
        if values in ([0], [1]):
            kinds.append("neutral")
        if 2**63 - 1 in values:
            kinds.append("endless")
    return kinds


def _has_idle_cast(model: Any) -> bool:
    """Return whether the main graph casts a value to the type that it has."""
    from onnx import shape_inference

    graph = shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    return any(n.op_type == "Cast" and types.get(n.input[0]) == types.get(n.output[0]) for n in graph.node)
