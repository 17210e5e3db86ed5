"""Edits that bring about what optimisers look for, and chance seldom gives: neat constants, twins and inverses."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
from onnx.defs import OpSchema

from .....programs import changes
from .....programs.onnx.generation import seeds
from .....programs.onnx.graph import mutable_operands
from .....programs.onnx.graph.editing import set_leaves
from .....programs.onnx.graph.graph import symbolic_type
from .....programs.onnx.nodes.node import Node, attributes_of, with_attribute
from .....programs.onnx.nodes.schemas import defaults, element_type
from .....programs.onnx.operators import describe
from .....programs.onnx.operators.node_builder import Invalid, Value
from ....constants import neat_array, neat_number
from ..mutations import attribute_choices, free_leaves, rewire
from .builder import FocusedBuilder
from .links import read_outputs, replace_node

#: What undoes each of these, given the same other operands and attributes.
_INVERSES = {
    **{op: op for op in ("Neg", "Not", "Reciprocal", "BitwiseNot", "Xor", "BitwiseXor")},
    **dict(
        map(str.split, ("Add Sub", "Mul Div", "Exp Log", "Squeeze Unsqueeze", "DepthToSpace SpaceToDepth"))
    ),
    **dict(
        map(str.split, ("Sub Add", "Div Mul", "Log Exp", "Unsqueeze Squeeze", "SpaceToDepth DepthToSpace"))
    ),
    **dict(map(str.split, ("QuantizeLinear DequantizeLinear", "DequantizeLinear QuantizeLinear"))),
}
#: Attributes that may have any value.
_FREE_FLOATS = ("alpha", "beta")


def neat_constant(b: FocusedBuilder) -> None:
    """Let some operand be a constant that changes nothing, absorbs everything, or is in the pass's code."""
    graph = b.graph
    slots = [
        (index, position)
        for index, node in enumerate(graph.nodes)
        for position, name in enumerate(node.inputs)
        if name and len(node.inputs) > 1 and _may_be_neat(b, node, position)
    ]
    made = {name for node in graph.nodes for name in node.outputs}
    leaves = [(i, p) for i, p in slots if graph.nodes[i].inputs[p] not in made]
    constants = [(i, p) for i, p in leaves if graph.nodes[i].inputs[p] in graph.constants]
    index, position = b.any_of(constants if constants and b.chance(0.6) else leaves)
    node = graph.nodes[index]
    old = graph.values[node.inputs[position]]
    shape = old.shape
    if describe(node.op).elementwise and mutable_operands.takes_any_extent(node.op) and node.op != "Clip":
        whole = graph.values[node.outputs[0]].shape
        shape = b.one_of(shape, shape, (), (), (1,), b.tensors.broadcasting(whole), b.along_one_axis(whole))
        shape = (1,) * (len(whole) + 1 - len(shape)) + shape if b.chance(0.12) else shape
        if b.chance(0.25):  # Only its shape is neat, as that of a bias is.
            rewire(graph, index, position, b.constant(b.tensors.values(old.dtype.name, shape)).name)
            return
    rewire(graph, index, position, b.constant(neat_array(shape, old.dtype, b.focus.numbers, b.rng)).name)


def _may_be_neat(b: FocusedBuilder, node: Node, position: int) -> bool:
    """Say whether an operand may hold any number. The reference knows which bounds, exponents and fills are valid."""
    if node.nested or b.graph.values[node.inputs[position]].dtype.kind not in "fiub":
        return False
    is_free = node.op in ("Clip", "Where", "Pow") or (node.op, position) == ("Pad", 2)
    return is_free or bool(mutable_operands.open_operands(b.graph, node)[position])


def neat_attribute(b: FocusedBuilder) -> None:
    """Give a coefficient a neat value."""
    graph = b.graph
    slots = [
        (index, name)
        for index, node in enumerate(graph.nodes)
        for name in _FREE_FLOATS
        if name in defaults(node.op, b.opset) and node.op not in ("Celu", "LRN")
    ]
    index, name = b.any_of(slots)
    number = neat_number(np.dtype("float32"), b.focus.numbers, b.rng)
    if abs(number) > 100:
        raise Invalid
    graph.nodes[index] = with_attribute(graph.nodes[index], name, float(number))


def other_values(b: FocusedBuilder) -> None:
    """Draw the values of some data anew, with edge cases or the numbers of the focus among them."""
    data = free_leaves(b.graph)
    name = b.any_of([name for name in data if name in b.graph.inputs and b.chance(0.8)] or list(data))
    x = b.tensors.values(data[name].dtype.name, data[name].shape)
    if x.size and x.dtype != bool and b.chance(0.5):
        x = changes.with_edges(x, b.rng)
        x.flat[b.rng.randrange(x.size)] = neat_number(x.dtype, b.focus.numbers, b.rng)
    set_leaves(b.graph, {name: x})


def special_values(b: FocusedBuilder) -> None:
    """Put NaN, an infinity, a negative zero or a value of another operand into some input, or an integer's limit."""
    data = {name: x for name, x in free_leaves(b.graph).items() if x.size and x.dtype != bool}
    name = b.any_of([name for name in data if name in b.graph.inputs] or list(data))
    x = data[name].copy()
    ties = [other.flat[0] for other in data.values() if other.dtype == x.dtype]
    if x.dtype.kind == "f":
        limits = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
        special = [np.nan, np.nan, np.inf, -np.inf, -0.0, limits.max, limits.tiny]
    else:
        special = [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max]
    x.flat[b.one_of(0, b.rng.randrange(x.size))] = b.one_of(*special, *ties[:3])
    set_leaves(b.graph, {name: x})


def permuted_leaf(b: FocusedBuilder) -> None:
    """Give a leaf its extents in another order."""
    data = {name: x for name, x in free_leaves(b.graph).items() if len(set(x.shape)) > 1}
    name = b.any_of(list(data))
    set_leaves(b.graph, {name: data[name].transpose(b.rng.sample(range(data[name].ndim), data[name].ndim))})


def shared_operands(b: FocusedBuilder) -> None:
    """Let a node read, in the place of its leaves, what an earlier node reads, as `Where(a < b, a, b)` does."""
    graph = b.graph
    index = b.any_of(
        [i for i, node in enumerate(graph.nodes) if i and len(node.inputs) > 1 and not node.nested]
    )
    node, made = graph.nodes[index], {name for node in graph.nodes for name in node.outputs}
    sources = [other for other in graph.nodes[:index] if not set(other.outputs).isdisjoint(node.inputs)]
    other = b.any_of(sources if sources and b.chance(0.8) else graph.nodes[:index])
    offered = [b.value(name) for name in other.inputs if name]
    b.rng.shuffle(offered)
    inputs, broadcasts = list(node.inputs), describe(node.op).elementwise and node.op not in ("Clip", "PRelu")
    retypes = node.op == "Where" and len(offered) > 1  # Its arms can take any dtype together.
    for position, name in enumerate(inputs):
        if not name or name in made or not _may_be_neat(b, node, position):
            continue
        old = b.value(name)
        fitting = [
            x
            for x in offered
            if (x.dtype == old.dtype or (retypes and position)) and (broadcasts or x.shape == old.shape)
        ]
        if fitting:
            inputs[position] = fitting[0].name
            offered.remove(fitting[0])
    b.require(tuple(inputs) != node.inputs)

    def added(old: Node) -> Node:
        b.add(
            replace(
                old, inputs=tuple(inputs), outputs=tuple(name and b.fresh_name("v") for name in old.outputs)
            )
        )
        return graph.nodes[-1]

    replace_node(b, index, added)


def twin(b: FocusedBuilder) -> None:
    """Add a second node like some other, which is the same or differs in one attribute, operand or their order."""
    graph = b.graph
    index = b.any_of([i for i, node in enumerate(graph.nodes) if node.inputs and not node.nested])
    node, way = (
        graph.nodes[index],
        b.one_of("same", "attribute", "attribute", "drawn", "drawn", "order", "operand", "one more"),
    )
    copy = replace(node, outputs=tuple(name and b.fresh_name("v") for name in node.outputs))
    if node.op == "Slice" and b.chance(0.4):
        _halves(b, index)
    elif way == "drawn":
        _drawn_twin(b, node)
    else:
        if way == "attribute":
            copy = with_attribute(copy, *b.any_of(attribute_choices(b, node)))
        elif way == "order":
            b.require(_takes_any_operands(b, node))
            copy = replace(copy, inputs=node.inputs[::-1])
        elif way == "one more":
            copy = _with_other_count(b, copy)
        elif way == "operand":
            copy = _with_equal_operand(b, copy)
        b.add(copy)
    first, second = b.value(node.outputs[0]), b.value(graph.nodes[-1].outputs[0])
    if first.shape == second.shape and b.chance(0.5):
        with b.attempt():
            b.op(b.one_of(*b.focus.ops, "Add", "Sub", "Mul"), first, second)
            b.require(_takes_any_operands(b, graph.nodes[-1]))
            read_outputs(b)
    seeds.finish(b)


def _halves(b: FocusedBuilder, index: int) -> None:
    """Make a `Slice` and a new one take the two parts of an axis, most often its halves."""
    node = b.graph.nodes[index]
    x = b.value(node.inputs[0])
    b.require(x.rank and node.outputs[0] in b.graph.outputs)
    axis = b.one_of(-1, x.rank - 1, b.axis(x.rank))
    middle, axes = x.shape[axis] // 2 if b.chance(0.8) else b.rng.randint(0, x.shape[axis]), b.ints([axis])
    b.require(middle)
    bounds = [b.ints([bound]) for bound in (0, middle, middle, x.shape[axis])]
    b.graph.nodes[index] = replace(node, inputs=(x.name, bounds[0].name, bounds[1].name, axes.name))
    b.op("Slice", x, bounds[2], bounds[3], b.ints([axis]))


def _takes_any_operands(b: FocusedBuilder, node: Node) -> bool:
    """Say whether the node is valid with any operands that the reference can compute with."""
    return mutable_operands.takes_any_extent(node.op) and all(mutable_operands.open_operands(b.graph, node))


def _drawn_twin(b: FocusedBuilder, node: Node) -> None:
    """Add a node of the same operator on the same first operand, if possible with a result of the same shape."""
    x, shape = b.value(node.inputs[0]), b.graph.values[node.outputs[0]].shape
    b.edges = [b.value(name) for name in node.inputs if name]
    with b.attempt():
        b.generate_until(node.op, lambda: x, lambda new: b.value(new.outputs[0]).shape == shape, 4)
        return
    b.generate(node.op, x)


def _with_other_count(b: FocusedBuilder, node: Node) -> Node:
    """Return the node without its last operand if that is optional, or with one more if it takes any number."""
    rules = b.graph.schema(node)
    assert rules
    if rules.inputs[-1].option == OpSchema.FormalParameterOption.Variadic:
        b.require(node.op != "Einsum")
        return replace(node, inputs=(*node.inputs, b.any_of(node.inputs)))
    b.require(len(node.inputs) > rules.min_input and node.op in ("Clip", "Conv", "Gemm", "Pad", "Trilu"))
    return replace(node, inputs=node.inputs[:-1])


def _with_equal_operand(b: FocusedBuilder, node: Node) -> Node:
    """Return the node with a copy of one of its constants, in which one element may differ."""
    position = b.any_of([place for place, name in enumerate(node.inputs) if name in b.graph.constants])
    array = b.graph.constants[node.inputs[position]].copy()
    if array.size and _may_be_neat(b, node, position) and b.chance(0.6):
        array.flat[-1] = neat_number(array.dtype, b.focus.numbers, b.rng)
    return replace(
        node, inputs=(*node.inputs[:position], b.constant(array).name, *node.inputs[position + 1 :])
    )


def undoes(op: str, node: Node) -> bool:
    """Say whether `inverse` may append this operator to the node."""
    usual = {"Transpose": "Transpose", "Cast": "Cast", "Split": "Concat", "Pad": "Slice", **_INVERSES}
    if node.op.startswith("Reduce"):
        return op == "Unsqueeze"
    if node.op == "Concat":
        return op in ("Split", "Slice")
    return op == usual.get(node.op) or (
        op == "Reshape" and node.op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
    )


def inverse(b: FocusedBuilder, op: str = "") -> None:
    """Append what undoes some node, or comes close to that. With `op`, the node is one that it `undoes`."""
    graph = b.graph
    node = b.any_of(
        [node for node in graph.nodes if node.inputs and not node.nested and (not op or undoes(op, node))]
    )
    x, y = b.value(node.inputs[0]), b.value(node.outputs[0])
    attributes = {name: onnx.helper.get_attribute_value(a) for name, a in attributes_of(node).items()}
    if node.op == "Transpose":
        b.op("Transpose", y, perm=np.argsort(attributes["perm"]).tolist() if "perm" in attributes else None)
    elif node.op in ("Cast", "CastLike"):
        b.op("Cast", y, to=element_type(x.dtype))
    elif node.op == "Split":
        parts = [b.value(name) for name in node.outputs]
        parts = parts if b.chance(0.7) else b.rng.sample(parts, b.rng.randint(1, len(parts)))
        b.op("Concat", *parts, axis=attributes.get("axis", 0) if b.chance(0.75) else b.axis(x.rank))
    elif node.op.startswith("Reduce"):
        b.require(y.rank < x.rank)
        given = graph.values[node.inputs[1]].tolist() if any(node.inputs[1:]) else attributes.get("axes")
        b.with_axes("Unsqueeze", y, given or list(range(x.rank)))
    elif node.op in ("Concat", "Pad") and x.rank:
        _cut_back(b, node, x, y, attributes.get("axis", 0))
    elif node.op in _INVERSES and (b.chance(0.7) or "Reshape" not in b.focus.ops):
        op = _INVERSES[node.op]
        shared = {name: value for name, value in attributes.items() if b.has_attribute(op, name)}
        b.op(op, y, *(b.value(name) if name else None for name in node.inputs[1:]), **shared)
    elif describe(node.op).moves and x.array.size == y.array.size > 0:
        b.op("Reshape", y, b.ints(x.shape if b.chance(0.7) else b.rng.sample(x.shape, x.rank)))
    else:
        raise Invalid
    read_outputs(b)


def _cut_back(b: FocusedBuilder, node: Node, x: Value, y: Value, axis: int) -> None:
    """Take out of a concatenation or a padded tensor a part as large as its first operand."""
    sizes = [b.graph.values[name].shape[axis] for name in node.inputs] if node.op == "Concat" else []
    if sizes and all(sizes) and b.chance(0.5):
        sizes = sizes if b.chance(0.7) else b.rng.sample(sizes, len(sizes))
        operand, attribute = (None, sizes) if b.opset < 13 else (b.ints(sizes), None)
        b.multi("Split", len(sizes), y, operand, axis=axis, split=attribute)
        return
    starts = np.array(
        [b.rng.randint(0, max(after - before, 0)) for before, after in zip(x.shape, y.shape, strict=True)]
    )
    b.op("Slice", y, b.ints(starts), b.ints(starts + x.shape))


def symbolic_extents(b: FocusedBuilder) -> None:
    """Hide some extents of the inputs. Equal ones may share a symbol, have one each, or have none."""
    graph = b.graph
    inputs = [name for name in free_leaves(graph) if name in graph.inputs and graph.inputs[name].size]
    b.require(inputs)
    naming, share = b.one_of("by size", "by size", "apart", "none", "none"), b.one_of(0.3, 0.6, 1.0)
    symbolic = {name: type for name, type in graph.symbolic.items() if name not in inputs}
    for name in inputs:
        x = graph.inputs[name]
        hidden = [axis for axis, n in enumerate(x.shape) if b.chance(share if n > 1 else share / 4)]
        symbols = {
            "by size": [f"n{n}" for n in x.shape],
            "apart": [f"{name}_{axis}" for axis in range(x.ndim)],
        }
        if hidden:
            symbolic[name] = symbolic_type(
                x, {a: symbols[naming][a] if naming in symbols else None for a in hidden}
            )
    graph.symbolic = symbolic


def lookalike_shapes(b: FocusedBuilder) -> None:
    """Of some inputs of one shape, give one its extents in another order. Hide those, so that all still look alike."""
    graph = b.graph
    inputs = {name: graph.inputs[name] for name in free_leaves(graph) if name in graph.inputs}
    shapes = Counter(x.shape for x in inputs.values() if len(set(x.shape)) > 1 and x.size)
    shape = b.any_of([shape for shape, count in shapes.items() if count > 1])
    alike = [name for name, x in inputs.items() if x.shape == shape]
    other = tuple(b.rng.sample(shape, len(shape)))
    hidden = [axis for axis, extent in enumerate(shape) if extent != other[axis]]
    b.require(hidden)
    odd, has_symbols = b.any_of(alike), b.chance(0.7)
    set_leaves(graph, {odd: inputs[odd].reshape(other)})
    for name in alike:
        x = graph.inputs[name]
        symbols = {axis: f"n{x.shape[axis]}" if has_symbols else None for axis in hidden}
        graph.symbolic = graph.symbolic | {name: symbolic_type(x, symbols)}


def declared_types(b: FocusedBuilder) -> None:
    """Declare the types of the inner values, or take such declarations away."""
    b.graph.annotated = not b.graph.annotated
