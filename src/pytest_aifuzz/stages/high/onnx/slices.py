"""Seeds cut from real models: a few connected layers, with small extents and new weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from ....core import notices
from ....core.case import Array
from ....core.errors import InvalidProgram, Unevaluable, UsageError
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph import mutable_operands, versions
from ....programs.onnx.graph.graph import Graph
from ....programs.onnx.graph.validation import validate
from ....programs.onnx.nodes.node import Node, attributes_of, with_attribute
from ....programs.onnx.nodes.schemas import DTYPES, FLOATS
from ....programs.onnx.nodes.tensors import Shape
from ....programs.onnx.operators import GENERATED
from ....programs.onnx.operators.node_builder import Invalid, Value
from ....programs.onnx.user_models import storage
from . import mutants

BUNDLED = Path(onnx.__file__).parent / "backend/test/data/light"
MAX_BYTES = 512 * 2**20
#: A constant up to this size is a parameter, and keeps its values. A larger one is a weight.
_SMALL = 16
_KEPT_EXTENT = 4


@dataclass(frozen=True)
class _Outline:
    """A model without its weights."""

    name: str
    #: Has the nodes that depend on an input and that we can generate, and the small constants.
    graph: Graph
    types: dict[str, tuple[str, Shape]]
    constant: frozenset[str]
    neighbours: list[list[int]]


class Models:
    """The models that seeds are cut from. Each is read when it is first drawn."""

    def __init__(self, folder: Path | None) -> None:
        self._files = storage.find_models(folder) if folder else sorted(BUNDLED.glob("*.onnx"))

    def slice(self, context: Builder, nodes: int) -> tuple[Builder, str] | None:
        """Return a builder that holds about this many connected nodes of some model, and the model's name."""
        if not self._files or (outline := _outline(context.rng.choice(self._files))) is None:
            return None
        b = context.anew()
        chosen = [b.rng.randrange(len(outline.neighbours))]
        for _ in range(nodes - 1):
            if near := [n for index in chosen for n in outline.neighbours[index] if n not in chosen]:
                chosen.append(b.rng.choice(near))
        miniature = _SliceCopier(b, outline)
        for index in sorted(chosen):
            with b.attempt():
                miniature.add(outline.graph.nodes[index])
        try:
            if b.graph.nodes and mutants.documented(b.graph):
                mutants.check(b.graph)
                return b, outline.name
        except Invalid:
            pass
        return None


@cache
def _outline(path: Path) -> _Outline | None:
    """Return a model's outline, or warn and return None if nothing can be cut from it."""
    try:
        outline = _read(path)
    except (UsageError, InvalidProgram, onnx.shape_inference.InferenceError, ValueError, TypeError) as error:
        notices.warn(f"no seeds are sliced from {path}: {error}")
        return None
    if not outline.neighbours:
        notices.warn(f"no seeds are sliced from {path}: it has no standard operator with known shapes")
        return None
    return outline


def _strip(model: onnx.ModelProto) -> dict[str, Array]:
    """Make inputs of the weights, and fix symbolic extents. Returns the small constants."""
    graph, small = model.graph, {}
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [info for info in graph.input if info.name not in tensors]
    for dim in (dim for info in inputs for dim in info.type.tensor_type.shape.dim if dim.dim_value < 1):
        dim.dim_value = 2
    literals = [node for node in graph.node if node.op_type == "Constant" and node.attribute[0].HasField("t")]
    tensors.update((node.output[0], node.attribute[0].t) for node in literals)
    for name, tensor in tensors.items():
        if math.prod(tensor.dims) <= _SMALL and tensor.data_location != onnx.TensorProto.EXTERNAL:
            small[name] = numpy_helper.to_array(tensor)
        else:
            inputs.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    nodes = [node for node in graph.node if not (node.output and node.output[0] in tensors)]
    constants = [numpy_helper.from_array(x, name) for name, x in small.items()]
    graph.CopyFrom(helper.make_graph(nodes, "outline", inputs, [], constants))
    model.ir_version = max(model.ir_version, 4)
    return small


def _read(path: Path) -> _Outline:
    """Read a model, and keep the nodes that depend on an input and that can be generated."""
    model = storage.read_unchecked(path, MAX_BYTES)
    weights = {tensor.name for tensor in model.graph.initializer}
    variable = {info.name for info in model.graph.input} - weights
    small = _strip(model)
    validate(model, types=False)
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    types = {name: (x.dtype.name, x.shape) for name, x in small.items()} | _static_types(inferred)

    nodes, read = [], {name for node in inferred.node for name in node.input}
    for proto in inferred.node:
        if not variable.isdisjoint(proto.input):
            variable.update(filter(None, proto.output))
            node = Node.of(proto)
            if node.op == "Dropout" and read.isdisjoint(node.outputs[1:]):
                node = replace(node, outputs=node.outputs[:1])
            typed = all(name in types and types[name][0] in DTYPES for name in node.inputs if name)
            if typed and node.op in GENERATED and not node.domain:
                nodes.append(node)
    opset = next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), 1)
    graph = Graph((("", opset),), nodes, constants=small, values=small)
    return _Outline(path.name, graph, types, frozenset(types.keys() - variable), _neighbours(nodes))


def _static_types(graph: onnx.GraphProto) -> dict[str, tuple[str, Shape]]:
    """Return the dtype and the shape of each tensor whose extents are all known."""
    types = {}
    for info in (*graph.input, *graph.value_info):
        tensor = info.type.tensor_type
        shape = tuple(dim.dim_value for dim in tensor.shape.dim)
        if tensor.elem_type and tensor.HasField("shape") and all(n > 0 for n in shape):
            types[info.name] = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape
    return types


def _neighbours(nodes: list[Node]) -> list[list[int]]:
    """Return for each node the places of those that feed it or that it feeds."""
    maker = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    neighbours: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        for other in (maker[name] for name in node.inputs if name in maker):
            neighbours[index].append(other)
            neighbours[other].append(index)
    return neighbours


class _SliceCopier:
    """Copies nodes of a model into a builder. Each long extent gets a short one, which later nodes follow."""

    def __init__(self, b: Builder, outline: _Outline) -> None:
        self._b = b
        self._outline = outline
        self._values: dict[str, Value] = {}
        self._extents: dict[int, int] = {}

    def add(self, node: Node) -> None:
        """Copy a node, with new leaves for the operands that no copied node gives."""
        b, types = self._b, self._outline.types
        if node.inputs[0] not in self._values:
            self._values[node.inputs[0]] = self._leaf(node, 0)
        for name in reversed(node.inputs):
            if name in self._values:
                self._extents.update(zip(types[name][1], self._values[name].shape, strict=False))
        if node.op == "Conv":
            node = self._regrouped(node)
        names = {
            name: (self._values.get(name) or self._leaf(node, i)).name
            for i, name in enumerate(node.inputs)
            if name
        }
        names.update((name, b.fresh_name("v")) for name in node.outputs if name)
        old = replace(b.graph, opsets=self._outline.graph.opsets)
        try:
            results = b.add(versions.moved(old, node.renamed(names), b.opset))
        except Unevaluable as error:
            raise Invalid from error
        if not all(result.array.size for result in results):
            raise Invalid
        self._values.update(zip(filter(None, node.outputs), results, strict=True))

    def _short(self, extent: int) -> int:
        """Return the short extent that stands for one of the model's."""
        if extent not in self._extents:
            self._extents[extent] = (
                extent if extent <= _KEPT_EXTENT else min(extent, self._b.one_of(4, 6, 8, 8))
            )
        return self._extents[extent]

    def _regrouped(self, node: Node) -> Node:
        """Fit a convolution to its short operand, and draw its weights.

        A depthwise one stays so, and a grouped one keeps as many groups as fit.
        """
        b, (x, w, *bias) = self._b, node.inputs
        dtype, (maps, depth, *kernel) = self._outline.types[w]
        group, channels = getattr(attributes_of(node).get("group"), "i", 1), self._values[x].shape[1]
        group = channels if group > 1 and depth == 1 else math.gcd(group, channels)
        maps = -(-self._short(maps) // group) * group
        self._values[w] = b.constant(self._weights(dtype, (maps, channels // group, *kernel)))
        if any(bias):
            self._values[bias[0]] = b.constant(self._weights(dtype, (maps,)))
        return with_attribute(node, "group", group if group > 1 else None)

    def _weights(self, dtype: str, shape: Shape, positive: bool = False) -> Array:
        """Draw values in this dtype, or for floats in another one if that is not selected."""
        b = self._b
        if math.prod(shape) > b.room:
            raise Invalid
        if dtype in FLOATS and dtype not in b.dtypes():
            dtype = next((other for other in FLOATS if other in b.dtypes()), dtype)
        if dtype not in b.dtypes():
            raise Invalid
        if dtype in FLOATS:
            return b.tensors.uniform(dtype, shape, 0.1, 2) if positive else b.tensors.values(dtype, shape)
        return b.tensors.uniform(dtype, shape, 0, 1 if positive or dtype == "bool" else 9)

    def _leaf(self, node: Node, position: int) -> Value:
        """Add a leaf for an operand. A small constant keeps its values, and anything else is drawn."""
        b, outline, name = self._b, self._outline, node.inputs[position]
        if node.op == "Reshape" and position == 1:
            return self._target(node)
        dtype, old = outline.types[name]
        shape, known = tuple(map(self._short, old)), outline.graph.constants.get(name)
        steers = not mutable_operands.data_operands(outline.graph, node)[position]
        if known is not None and (steers or known.shape == shape):
            return b.constant(known)
        if steers:
            raise Invalid
        array = self._weights(
            dtype, shape, positive=not mutable_operands.open_operands(outline.graph, node)[position]
        )
        return b.constant(array) if name in outline.constant else b.input(array)

    def _target(self, node: Node) -> Value:
        """Add the target of a `Reshape`. The extent that the operand does not have takes up what is left."""
        types = self._outline.types
        if node.outputs[0] not in types:
            raise Invalid
        before, after = types[node.inputs[0]][1], types[node.outputs[0]][1]
        left = max(range(len(after)), key=lambda axis: (after[axis] not in before, after[axis]), default=None)
        return self._b.ints([-1 if axis == left else self._short(n) for axis, n in enumerate(after)])
