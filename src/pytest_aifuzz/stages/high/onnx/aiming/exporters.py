"""Edits that write shapes and indices as exporters do: computed from other tensors, or known only at run time."""

from __future__ import annotations

import numpy as np

from .....core.case import Array
from .....programs.onnx.graph import mutable_operands
from .....programs.onnx.graph.graph import symbolic_type
from .....programs.onnx.nodes.node import Node, with_attribute
from .....programs.onnx.nodes.schemas import element_type
from .....programs.onnx.operators.common.defaults import with_defaults
from .....programs.onnx.operators.node_builder import Value
from ..mutations import move_before, rewire
from .builder import FocusedBuilder

_LARGEST_EXTENT = 6
#: What these do depends on the extents of their operand, and not only on its rank.
_SHAPE_READERS = (
    "Squeeze", "Flatten", "Reshape", "Split", "Slice", "Expand", "Pad", "Max", "MatMul", "Gather", "Shape", "Size",
)  # fmt: skip


def shape_from_shapes(b: FocusedBuilder) -> None:
    """Let a list of extents be that of another tensor, or be put together from single extents."""
    graph, count = b.graph, len(b.graph.nodes)
    slots = [
        (index, 0 if node.op == "ConstantOfShape" else 1)
        for index, node in enumerate(graph.nodes)
        if node.op in ("Reshape", "Expand", "ConstantOfShape")
    ]
    index, position = b.any_of([(i, p) for i, p in slots if graph.nodes[i].inputs[p] in graph.constants])
    extents = graph.constants[graph.nodes[index].inputs[position]].tolist()
    if b.chance(0.6):  # Without the zeros and the -1 that stand for other extents.
        extents = list(graph.values[graph.nodes[index].outputs[0]].shape)
    b.require(extents)
    b.offer_edges(index)
    tensors, way = list(b.edges), b.one_of("whole", "whole", "each", "each", "mixed", "mixed", "mixed")
    if way != "mixed" and min(extents) > 0:
        same = [x for x in tensors if list(x.shape) == extents]
        model = (
            b.any_of(same)
            if same and b.chance(0.7)
            else b.input(b.tensors.values(b.dtype(b.dtypes()), tuple(extents)))
        )
        result = shape = b.op("Shape", model)
        if way == "each":
            spelling = b.one_of("scalar", "scalar", "scalar", "list", "")
            parts = [_extent_of(b, model, shape, axis, spelling) for axis in range(model.rank)]
            if b.chance(0.25):
                parts[b.rng.randrange(len(parts))] = _any_extent(b, [], extents[0])
            result = b.op("Concat", *parts, axis=0)
    else:
        computed = b.rng.sample(range(len(extents)), b.one_of(1, 1, b.rng.randint(1, len(extents))))
        parts = [
            _any_extent(b, tensors, n) if place in computed else b.ints([n])
            for place, n in enumerate(extents)
        ]
        result = b.op("Concat", *parts, axis=0)
    b.require(result.array.tolist() == extents)
    rewire(graph, index, position, result.name)
    move_before(graph, index, count)


def _any_extent(b: FocusedBuilder, tensors: list[Value], extent: int) -> Value:
    """Add a list of this one extent, which is read from a tensor that has it, or is an input or a constant."""
    places = [(x, axis) for x in tensors for axis, n in enumerate(x.shape) if n == extent]
    if not places or b.chance(0.25):
        return b.either(np.array([extent], np.int64), runtime=0.7 if tensors else 0)
    x, axis = b.any_of(places)
    if b.opset >= 15 and b.chance(0.2):
        return b.op("Shape", x, start=axis, end=axis + 1)
    return _extent_of(b, x, b.op("Shape", x), axis, "")


def _extent_of(b: FocusedBuilder, x: Value, shape: Value, axis: int, spelling: str) -> Value:
    """Add a list of one extent of `x`, from the value that holds its shape."""
    index = axis if spelling else b.signed(axis, x.rank)
    spelling = spelling or b.one_of("scalar", "scalar", "list", "slice")
    if spelling == "slice":
        return b.op("Slice", shape, b.ints([axis]), b.ints([axis + 1]))
    if spelling == "list":
        return b.op("Gather", shape, b.ints([index]), axis=0)
    return b.with_axes("Unsqueeze", b.op("Gather", shape, b.ints(index), axis=0), [0])


def operand_from_shape(b: FocusedBuilder) -> None:
    """Let a small constant of whole numbers, such as a count or a bound, be computed from the extents of an input."""
    graph, count = b.graph, len(b.graph.nodes)
    slots = [
        (index, position)
        for index, node in enumerate(graph.nodes)
        for position, name in enumerate(node.inputs)
        if name in graph.constants and _could_be_extents(graph.constants[name])
    ]
    index, position = b.any_of(slots)
    wanted = graph.constants[graph.nodes[index].inputs[position]]
    numbers = wanted.astype(np.int64).reshape(-1)
    extents = np.clip(numbers, 1, _LARGEST_EXTENT)
    result = b.op("Shape", b.input(b.tensors.values(b.dtype(b.dtypes()), tuple(extents.tolist()))))
    if not wanted.ndim:
        result = b.op("Gather", result, b.ints(0))
    if (extents != numbers).any():
        result = b.op("Add", result, b.ints((numbers - extents).reshape(wanted.shape)))
    if wanted.dtype != np.int64:
        result = b.op("Cast", result, to=element_type(wanted.dtype))
    rewire(graph, index, position, result.name)
    move_before(graph, index, count)


def _could_be_extents(x: Array) -> bool:
    is_short_list = x.dtype.kind in "if" and x.ndim <= 1 and 0 < x.size <= 4
    return bool(is_short_list and (np.abs(x.astype(np.float64)) <= 64).all() and (x % 1 == 0).all())


def every_index(b: FocusedBuilder) -> None:
    """Let a `ScatterND` or a `Gather` take each index of an axis in order, as `x[:] = y` does."""
    graph, count = b.graph, len(b.graph.nodes)
    index = b.any_of([i for i, node in enumerate(graph.nodes) if node.op in ("ScatterND", "Gather")])
    node = graph.nodes[index]
    x, axis = b.value(node.inputs[0]), 0 if node.op == "ScatterND" else b.attribute(node, "axis")
    positions = np.arange(x.shape[axis], dtype=np.int64)
    if b.chance(0.5):
        indices = b.ints(positions[:, None] if node.op == "ScatterND" else positions)
    else:
        b.offer_edges(index)
        model, place = b.any_of(
            [(y, a) for y in (x, *b.edges) for a, n in enumerate(y.shape) if n == positions.size]
        )
        shape = b.op("Shape", model, start=0 if b.opset >= 15 and b.chance(0.6) else None)
        indices = b.op("Range", b.ints(0), b.op("Gather", shape, b.ints(place), axis=0), b.ints(1))
        if node.op == "ScatterND":
            indices = b.with_axes("Unsqueeze", indices, [b.one_of(-1, -1, 1)])
    rewire(graph, index, 1, indices.name)
    if node.op == "ScatterND":
        if b.has_attribute(node.op, "reduction") and b.chance(0.6):
            graph.nodes[index] = with_attribute(graph.nodes[index], "reduction", "none")
        rewire(graph, index, 2, b.input(b.tensors.values(x.dtype, x.shape)).name)
    move_before(graph, index, count)


def runtime_operand(b: FocusedBuilder) -> None:
    """Turn any constant into an input, one that holds axes, bounds or indices too."""
    graph = b.graph
    read = [name for node in graph.nodes for name in node.inputs if name in graph.constants]
    name = b.any_of([name for name in read if graph.constants[name].dtype.name in b.dtypes()])
    graph.inputs[name] = graph.constants.pop(name)


def unknown_shape(b: FocusedBuilder) -> None:
    """Pass an operand through a node that leaves it as it is, but hides its extents or even its rank from inference."""
    graph, count = b.graph, len(b.graph.nodes)
    slots = [
        (index, position)
        for index, node in enumerate(graph.nodes)
        for position, name in enumerate(mutable_operands.open_operands(graph, node))
        if name
        and not node.nested
        and graph.values[name].size
        and (name not in graph.constants or b.chance(0.1))
    ]
    index, position = b.any_of(
        [(i, p) for i, p in slots if graph.nodes[i].inputs[p] in graph.inputs and b.chance(0.8)] or slots
    )
    x = b.value(graph.nodes[index].inputs[position])
    extents = b.input(np.array(x.shape, np.int64))
    if x.rank and b.chance(0.5):
        hidden = b.op("Slice", x, b.ints([0] * x.rank), extents)
    else:
        if b.chance(0.7):
            graph.symbolic = graph.symbolic | {extents.name: symbolic_type(extents.array)}
        hidden = b.op("Reshape", x, extents)
    rewire(graph, index, position, hidden.name)
    move_before(graph, index, count)


def shape_reader(b: FocusedBuilder) -> None:
    """Pass an output to a node that depends on its extents, which shows whether a compiler still knows them."""
    graph = b.graph
    place = b.any_of(range(len(graph.outputs)))
    y, op = b.value(graph.outputs[place]), b.one_of(*_SHAPE_READERS)
    graph.outputs[place : place + 1] = filter(None, b.generate_until(op, lambda: y, bool, 3).outputs)


def explicit_defaults(b: FocusedBuilder) -> None:
    """Write out the attributes that a node has left to their defaults, as many exporters do."""
    graph = b.graph
    index = b.any_of([index for index, node in enumerate(graph.nodes) if not node.domain])
    node = with_defaults(graph.nodes[index], graph.opset)
    b.require(node != graph.nodes[index])
    graph.nodes[index] = node


def as_shape_arithmetic(b: FocusedBuilder, op: str) -> None:
    """Start a graph in which a node of `op` computes a shape, from constants or from the shape of an input.

    Importers and optimisers work such values out as they go, with code of their own for each operator.
    """
    x = b.input(b.tensors.values(b.dtype(b.dtypes()), b.tensors.shape(1, 3)))

    def operand() -> Value:
        extents = b.op("Shape", x) if b.chance(0.5) else b.ints(x.shape)
        way = b.one_of("list", "list", "list", "scalar", "matrix")
        if way == "scalar":
            return b.op("Gather", extents, b.ints(b.axis(x.rank)))
        return b.ints([x.shape]) if way == "matrix" else extents

    def is_shape(node: Node) -> bool:
        y = b.graph.values[node.outputs[0]]
        return bool(y.dtype == np.int64 and y.ndim <= 1 and 0 < y.size <= 4 and y.min() > 0 and y.max() <= 8)

    shape = b.value(b.generate_until(op, operand, is_shape, 12).outputs[0])
    shape = shape if shape.rank else b.with_axes("Unsqueeze", shape, [0])
    extents, reader = tuple(shape.array.tolist()), b.one_of("Reshape", "Reshape", "Expand", "ConstantOfShape")
    if reader == "ConstantOfShape":
        b.op(reader, shape)
    else:
        b.op(
            reader,
            b.input(b.tensors.values(x.dtype, b.regrouped(extents) if reader == "Reshape" else (1,))),
            shape,
        )


def only_constants(b: FocusedBuilder) -> None:
    """Let all that some node reads from the inputs be constant, so that it can be folded."""
    graph = b.graph
    node = b.any_of([node for node in graph.nodes if not set(node.inputs).isdisjoint(graph.inputs)])
    for name in dict.fromkeys(node.inputs):
        if name in graph.inputs:
            graph.constants[name] = graph.inputs.pop(name)


#: Each changes what a compiler can know, or has to know, about the operands or the result of a node.
OPERAND_FORMS = (runtime_operand, unknown_shape, operand_from_shape, shape_reader)
