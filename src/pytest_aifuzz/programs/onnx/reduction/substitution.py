"""The same ONNX case with another dtype or operator, to learn how far a bug reaches."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import helper

from ....core.case import Array, Case
from ....core.errors import Unevaluable
from ....core.format.properties import Substitute
from ....core.format.value_classes import BEYOND_24_BITS, BEYOND_32_BITS, NO_WRAP_AROUND
from ... import changes
from ..graph import mutable_operands
from ..graph.editing import edited, leaves, set_leaves
from ..graph.graph import Graph, evaluated
from ..nodes.node import Node, attributes_of, encode_attributes, with_attribute
from ..nodes.schemas import DTYPES, element_type
from .ordinary import formal_operands
from .value_classes import value_class

#: The first few of each are the most telling, since a costly compiler is tried on no more.
_UNARY = (
    *("Neg", "Abs", "Relu", "Transpose", "Floor", "Ceil", "Round", "Sign", "Exp", "Log", "Sqrt"),
    *("Reciprocal", "Sin", "Cos", "Tanh", "Sigmoid", "Erf", "Softmax", "Flatten", "ReduceSum", "ReduceMax"),
)
_BINARY = ("Add", "Sub", "Mul", "Max", "Div", "Min", "Pow", "Sum", "Less", "Greater", "Equal")
#: These read the large integers x, the small ones z, and the constants below.
_INTEGER_PROBES = (
    *(
        Node(op, ("x", "z"), ("y",))
        for op in ("Add", "Mul", "Max", "Div", "Mod", "MatMul", "PRelu", "BitwiseOr")
    ),
    Node("Sub", ("z", "x"), ("y",)),
    Node("Min", ("x", "x"), ("y",)),
    *(
        Node(op, ("x",), ("y",))
        for op in ("Neg", "Abs", "Relu", "Clip", "Shrink", "Transpose", "Flatten", "Trilu")
    ),
    *(Node(op, ("x",), ("y",)) for op in ("ReduceMax", "ArgMin", "Identity")),
    *(Node(op, ("x", "pair"), ("y",)) for op in ("Reshape", "Expand", "Tile")),
    *(Node(op, ("x", "first"), ("y",)) for op in ("Gather", "CumSum")),
    Node("Pad", ("x", "pads"), ("y",)),
    Node("Where", ("mask", "x", "z"), ("y",)),
    Node("Concat", ("x", "z"), ("y",), encode_attributes({"axis": 0})),
)
_PROBE_CONSTANTS = {
    "pair": np.array([2, 2]),
    "first": np.array(0),
    "pads": np.array([0, 1, 0, 1]),
    "mask": np.array([True, False]),
}
#: A bug that takes more nodes than this is about their pattern, and not about any one of them.
_MAX_NODES = 3
#: The attributes that name an element type.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def _is_index(formal_name: str) -> bool:
    return "indices" in formal_name or formal_name == "condition"


def _data(graph: Graph) -> set[str]:
    """Return the operands and outputs that hold data, and those indices and parameters that need not be int64."""
    names = set(graph.outputs)
    for node in graph.nodes:
        data = mutable_operands.data_operands(graph, node)
        names.update(node.captures)
        for formal, name in formal_operands(graph, node):
            usual = getattr(graph.values[name], "dtype", None) in ("int64", "bool")
            if not usual or (name in data and not _is_index(formal.name)):
                names.add(name)
    return {name for name in names if isinstance(graph.values[name], np.ndarray)}


def data_dtypes(case: Case) -> list[str]:
    """Return the dtypes of the tensors that hold data."""
    try:
        graph = evaluated(case)
    except Unevaluable:
        return []
    return sorted({graph.values[name].dtype.name for name in _data(graph)})


def retyped(case: Case, old: str, new: str) -> Case | None:
    """Return the case with its data of one dtype in another, or None if that is not valid."""
    graph = evaluated(case)
    # Quantised values mean something only in the narrow types, and their scales only as floats.
    quantised = any("Linear" in node.op or "Integer" in node.op for node in graph.nodes)
    if quantised and not (("float" in old and "float" in new) or ("int" in old and new in ("int8", "uint8"))):
        return None
    if old == "object" or new not in DTYPES:
        return None
    result = edited(graph, partial(_retype, old, new), case.origin)
    return result if result and old not in data_dtypes(result) else None


def _retype(old: str, new: str, graph: Graph) -> None:
    """Change the dtype in the leaves, and in the attributes that name it."""
    data = _data(graph)
    set_leaves(
        graph,
        {n: changes.retyped(x, new) for n, x in leaves(graph).items() if n in data and x.dtype.name == old},
    )
    for index, node in enumerate(graph.nodes):
        if node.nested:
            continue
        for name, attribute in attributes_of(node).items():
            if (
                name in _TYPE_ATTRIBUTES
                and attribute.i
                and helper.tensor_dtype_to_np_dtype(attribute.i).name == old
            ):
                graph.nodes[index] = with_attribute(node, name, element_type(new))


def substitutes(case: Case) -> Iterator[Substitute]:
    """Yield each operator of a small case, replaced in turn by a few plain ones."""
    try:
        graph = evaluated(case)
    except Unevaluable:
        return
    if len(graph.nodes) > _MAX_NODES or any(node.nested for node in graph.nodes):
        return
    if len(graph.nodes) == 1 and value_class(graph) in (BEYOND_24_BITS, BEYOND_32_BITS, NO_WRAP_AROUND):
        yield from _integer_probes(graph, case.origin)
        return
    for index, node in enumerate(graph.nodes):
        if node.op == "Identity" or not node.inputs or not node.inputs[0]:
            continue
        two_operands = len(node.inputs) == 2 and all(mutable_operands.data_operands(graph, node))
        is_binary = two_operands and mutable_operands.takes_any_extent(node.op)
        replacements = (*_BINARY, *_UNARY) if is_binary else _UNARY
        for op in replacements:
            plain = Node(op, node.inputs[: 2 if op in _BINARY else 1], node.outputs[:1])
            if op != node.op:
                yield Substitute(
                    node.op, op, partial(edited, graph, partial(_replace, index, plain), case.origin)
                )


def _replace(index: int, node: Node, graph: Graph) -> None:
    """Put a node with one result in the place of the one at `index`."""
    gone = set(graph.nodes[index].outputs) - {"", *node.outputs}
    if not node.outputs[0] or any(not gone.isdisjoint(other.reads) for other in graph.nodes):
        raise Unevaluable("another result of the node is needed")
    graph.nodes[index] = node
    graph.outputs = [name for name in graph.outputs if name not in gone]
    graph.outputs += graph.unused()


def _integer_probes(graph: Graph, origin: str) -> Iterator[Substitute]:
    """Yield plain operators on integers of the kind that the node gets wrong, which its own operands may not be."""
    (node,), kind = graph.nodes, value_class(graph)
    tensors = [graph.values[name] for name in sorted(_data(graph))]
    integers = [x for x in tensors if x.dtype.kind in "iu" and x.size]
    if not integers:
        return
    widest = max(integers, key=lambda x: np.abs(x.astype(np.float64)).max())
    operands = _integers_of_kind(kind, widest.dtype)
    if not operands:
        return
    for probe in _INTEGER_PROBES:
        if probe.op != node.op:
            alone = Graph(graph.opsets, [probe], operands, dict(_PROBE_CONSTANTS), ["y"])
            yield Substitute(node.op, probe.op, partial(edited, alone, lambda unchanged: None, origin))


def _integers_of_kind(kind: str, dtype: np.dtype[np.generic]) -> dict[str, Array]:
    """Return the probes' inputs for a value class, or none if the dtype cannot hold such values."""
    limit = np.iinfo(dtype.name).max
    by_kind = {NO_WRAP_AROUND: min(limit, 2**31 - 1), BEYOND_24_BITS: 2**25 + 1, BEYOND_32_BITS: 2**54 + 1}
    large = by_kind[kind]
    if large > limit:
        return {}
    return {"x": np.array([[large, large - 2]] * 2, dtype), "z": np.array([[3, 5]] * 2, dtype)}
