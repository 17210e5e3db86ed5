"""Follows the shapes through a model without its weights, and the values of its shape arithmetic.

ONNX's own inference loses track at the first computed shape or vendor's operator, which in an exported transformer
is in the first layer.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .....core.case import Array
from .....core.errors import Unevaluable
from .....programs.onnx.nodes.node import Node
from .....programs.onnx.nodes.schemas import element_type, schema
from .....programs.onnx.nodes.tensors import Shape
from .....programs.onnx.operators import GENERATED
from .....programs.onnx.reference.kernels import Opsets, kernel

#: A constant up to this size is a parameter, and keeps its values. A larger one is a weight.
SMALL = 16
#: The sizes that symbolic extents are given. Hardly any model has them as fixed ones, so they can be told apart later.
BATCH, SEQUENCE, PAST = 11, 37, 46
SYMBOLS = {
    BATCH: "batch_size",
    SEQUENCE: "sequence_length",
    PAST: "past_sequence_length",
    PAST + SEQUENCE: "past_sequence_length + sequence_length",
}


class Type(NamedTuple):
    dtype: str
    shape: Shape


def _size_of(name: str, axis: int, symbol: str, has_past: bool) -> int:
    """Return the size for an input's symbolic extent.

    That goes by its role, since exporters give one extent several symbols, and write `past + 1` for the whole length.
    """
    if axis == 0 or "batch" in symbol:
        return BATCH
    words = f"{name} {symbol}"
    if "encoder" in words or not has_past:
        return SEQUENCE
    if "mask" in name or "total" in symbol or ("+" in symbol and "past" in symbol):
        return PAST + SEQUENCE
    return PAST if "past" in words else SEQUENCE


class Trace:
    """The types of a model's tensors, and the values of the small ones that no input's values decide."""

    def __init__(self, graph: onnx.GraphProto, opsets: Opsets) -> None:
        self.opsets = opsets
        self.types: dict[str, Type] = {}
        self.known: dict[str, Array] = {}
        #: The nodes that run, with those of one branch in the place of each `If`.
        self.nodes: list[Node] = []
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [info for info in graph.input if info.name not in weights]
        #: The tensors that depend on an input, if only on its shape.
        self.variable = {info.name for info in inputs}
        has_past = any("past" in f"{info.name} {info.type}" for info in inputs)
        for info in inputs:
            tensor = info.type.tensor_type
            if tensor.elem_type and tensor.HasField("shape"):
                dims = enumerate(tensor.shape.dim)
                shape = (
                    max(d.dim_value, 0) or _size_of(info.name, i, d.dim_param, has_past) for i, d in dims
                )
                self.types[info.name] = Type(_dtype(tensor.elem_type), tuple(shape))
        self._follow(graph)

    def _follow(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._enter_constant(tensor.name, tensor)
        for proto in graph.node:
            if proto.op_type == "Constant" and proto.attribute[0].HasField("t"):
                self._enter_constant(proto.output[0], proto.attribute[0].t)
            elif proto.op_type == "If":
                self._follow_branch(proto)
            elif not any(attribute.HasField("g") for attribute in proto.attribute):
                self._visit(proto)

    def _follow_branch(self, proto: onnx.NodeProto) -> None:
        """Follow the branch that is taken. If an input decides, take the first, which in a decoder uses the cache."""
        taken = "then_branch" if self.known.get(proto.input[0], np.array(True)).all() else "else_branch"
        branch = helper.get_node_attr_value(proto, taken)
        self._follow(branch)
        for inner, outer in zip(branch.output, proto.output, strict=True):
            self._visit(helper.make_node("Identity", [inner.name], [outer]))

    def _enter_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self.types[name] = Type(_dtype(tensor.data_type), tuple(tensor.dims))
        if math.prod(tensor.dims) <= SMALL and tensor.data_location != onnx.TensorProto.EXTERNAL:
            self.known[name] = numpy_helper.to_array(tensor).astype(self.types[name].dtype)

    def _visit(self, proto: onnx.NodeProto) -> None:
        if proto.op_type == "Cast":
            to = next(attribute for attribute in proto.attribute if attribute.name == "to")
            to.i = element_type(_dtype(to.i))
        node = Node.of(proto)
        if not self.variable.isdisjoint(node.inputs):
            self.variable.update(filter(None, node.outputs))
        if not all(name in self.types for name in node.inputs if name):
            return
        results = self._of_vendor(node) if node.is_vendors else self._inferred(proto)
        self.types.update((name, found) for name, found in results if name)
        self.nodes.append(node)
        small = all(
            name in self.types and math.prod(self.types[name].shape) <= SMALL for name in node.outputs
        )
        if small and not node.domain and (node.op in GENERATED or node.op == "Constant"):
            self._evaluate(node)

    def _evaluate(self, node: Node) -> None:
        """Record the node's values, if those of its operands are known, or it reads only a shape."""
        if node.op in ("Shape", "Size"):
            operands = [np.broadcast_to(np.uint8(0), self.types[node.inputs[0]].shape)]
        elif all(name in self.known for name in node.inputs if name):
            operands = [self.known.get(name) for name in node.inputs]  # type: ignore[misc]
        else:
            return
        with suppress(Unevaluable):
            self.known.update(zip(node.outputs, kernel(node, self.opsets).run(operands), strict=True))

    def _inferred(self, proto: onnx.NodeProto) -> Iterable[tuple[str, Type]]:
        """Yield the types that ONNX infers for one node. An extent that depends on values is taken for a sequence."""
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        if (rules := schema(proto.op_type, dict(self.opsets).get(domain, 1), domain)) is None:
            return
        given = {name: self.types[name] for name in proto.input if name}
        types = {
            name: helper.make_tensor_type_proto(element_type(t.dtype), t.shape) for name, t in given.items()
        }
        values = {name: numpy_helper.from_array(self.known[name]) for name in given if name in self.known}
        imports = [helper.make_opsetid(*pair) for pair in self.opsets]
        try:
            found = onnx.shape_inference.infer_node_outputs(
                rules, proto, types | {"": onnx.TypeProto()}, values, opset_imports=imports
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return
        for name, result in found.items():
            tensor = result.tensor_type
            if tensor.elem_type and tensor.HasField("shape"):
                shape = tuple(d.dim_value if d.HasField("dim_value") else SEQUENCE for d in tensor.shape.dim)
                yield name, Type(_dtype(tensor.elem_type), shape)

    def _of_vendor(self, node: Node) -> Iterable[tuple[str, Type]]:
        """Return the types of the results of one of ONNX Runtime's operators. Most are like its first operand."""
        operands = [self.types.get(name, Type("", ())) for name in node.inputs]
        try:
            results = _vendor_types(node.op, operands, kernel(node, self.opsets).attributes)
        except (IndexError, KeyError, ZeroDivisionError):  # Its operands or attributes do not fit.
            return []
        return zip(node.outputs, results, strict=False)


def _vendor_types(op: str, operands: list[Type], attributes: dict[str, int]) -> list[Type]:
    dtype, shape = first = operands[0]
    if op == "MatMulNBits":
        return [Type(dtype, (*shape[:-1], attributes["N"]))]
    if op in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
        return [Type("float32", (*shape[:-1], operands[1].shape[-1]))]
    if op == "FusedMatMul":
        rows = shape[-1 if attributes["transA"] else -2]
        return [Type(dtype, (*shape[:-2], rows, operands[1].shape[-2 if attributes["transB"] else -1]))]
    if op == "GatherBlockQuantized":
        width = shape[-1] * 8 // attributes["bits"] if dtype == "uint8" else shape[-1]
        return [Type(operands[2].dtype, (*operands[1].shape, width))]
    if op == "EmbedLayerNormalization":
        embedded = Type(operands[2].dtype, (*shape, operands[2].shape[1]))
        return [embedded, Type("int32", shape[:1]), embedded]
    if op == "GroupQueryAttention":
        heads, groups = attributes["num_heads"], attributes["kv_num_heads"]
        size = shape[2] // (heads if operands[1].shape else heads + 2 * groups)
        past = operands[3].shape[2] if operands[3].shape else 0
        present = Type(dtype, (shape[0], groups, past + shape[1], size))
        return [Type(dtype, (*shape[:2], heads * size)), present, present]
    return [first] * 4 if op.startswith("Skip") else [first]


def _dtype(number: int) -> str:
    """Return the name of an element type. Seeds have no bfloat16, so a model in it is read as one in float32."""
    return "float32" if number == onnx.TensorProto.BFLOAT16 else helper.tensor_dtype_to_np_dtype(number).name
