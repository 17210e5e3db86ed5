"""Edits that make one operator feed another, whichever they are and at whichever operand."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .....programs.onnx.generation import seeds
from .....programs.onnx.graph import mutable_operands
from .....programs.onnx.nodes.node import Node, attributes_of
from .....programs.onnx.nodes.tensors import Shape
from .....programs.onnx.operators import GENERATED
from .....programs.onnx.operators.arithmetic import partner
from .....programs.onnx.operators.common.computed_operands import computed
from .....programs.onnx.operators.node_builder import Invalid, Value
from ..mutations import move_before, rewire
from .builder import FocusedBuilder

_TRIES = 8
#: Attributes that mean the same in all operators that have them.
_SHARED_ATTRIBUTES = ("axis", "axes", "blocksize", "keepdims", "perm")
#: A cast or a comparison may give its result from data of any type.
_OTHER_DTYPE = 0.25


def add_reader(b: FocusedBuilder, op: str = "") -> None:
    """Append a node that reads a result, most often the last."""
    graph = b.graph
    results = [name for node in graph.nodes for name in node.outputs if name]
    x = b.value(b.any_of(graph.outputs[-2:] if b.chance(0.97 if b.is_plain else 0.85) else results))
    source = next(node for node in graph.nodes if x.name in node.outputs)
    b.offer_edges(len(graph.nodes))
    op = op or b.operator()
    if op == "Where" and x.dtype == "bool" and b.chance(0.8):
        _choose_by(b, x, source)
        return
    if op in ("Add", "Mul", "Sub", "Div") and source.inputs and source.inputs[0] and b.chance(0.2):
        with b.attempt():  # As in a gate or a residual connection.
            b.op(op, *b.rng.sample([x, b.value(source.inputs[0])], 2))
            read_outputs(b)
            return
    restores, agrees = bool(source.inputs) and b.chance(0.2), op == source.op and b.chance(0.4)

    def fits(node: Node) -> bool:
        """Say whether the node gives the type that the one before it got, and has its modes, as far as is wanted."""
        if agrees and (_modes(node) != _modes(source) or len(node.inputs) != len(source.inputs)):
            return False
        return not restores or _has_type(b.value(node.outputs[0]), b.value(source.inputs[0]))

    with b.attempt():
        b.generate_until(op, lambda: x, fits, _TRIES)
    if not any(x.name in node.inputs for node in graph.nodes[-1:]):
        b.generate_until(op, lambda: x, lambda node: True, 3)
        if b.chance(0.3):
            _echo(b, source)
    read_outputs(b)


def _choose_by(b: FocusedBuilder, condition: Value, source: Node) -> None:
    """Append a `Where` with this condition, often between the very values that were compared for it."""
    arms = [b.value(name) for name in source.inputs if name]
    if len(arms) != 2 or b.chance(0.4):
        first = (
            b.any_of(arms) if arms and b.chance(0.5) else b.operand(b.dtype(b.dtypes()), condition.shape, 0.7)
        )
        arms = [first, partner(b, first)]
    b.op("Where", condition, *b.rng.sample(arms, 2))
    read_outputs(b)


def read_outputs(b: FocusedBuilder) -> None:
    """Let the loose ends be the outputs, in place of most of those that the last node has come to read."""
    graph = b.graph
    if b.chance(0.93):
        graph.outputs = [name for name in graph.outputs if name not in graph.nodes[-1].inputs]
    seeds.finish(b)


def _has_type(one: Value, other: Value) -> bool:
    return (one.shape, one.dtype) == (other.shape, other.dtype)


def _modes(node: Node) -> dict[str, object]:
    """Return the attributes that are one word or one integer."""
    return {name: a.s or a.i for name, a in attributes_of(node).items() if a.type in (a.STRING, a.INT)}


def _echo(b: FocusedBuilder, source: Node) -> None:
    """Give the last node the axes or the second operand of the one before it, as in `x + c - c`, if that is valid."""
    graph, node = b.graph, b.graph.nodes[-1]
    if not mutable_operands.takes_any_rank(node.op):
        return
    own, theirs = attributes_of(node), attributes_of(source)
    shared = {name: theirs[name] for name in _SHARED_ATTRIBUTES if name in own and name in theirs}
    inputs = list(node.inputs)
    if len(inputs) == len(source.inputs) == 2:
        kinds = [
            [bool(name) for name in mutable_operands.open_operands(graph, each)] for each in (node, source)
        ]
        other = 0 if inputs[1] in source.outputs else 1
        wanted = b.any_of([name for name in source.inputs if name in graph.constants] or source.inputs[1:])
        if (
            kinds[0] == kinds[1]
            and wanted
            and graph.values[wanted].dtype == graph.values[inputs[other]].dtype
        ):
            inputs[other] = wanted
    attributes = tuple(attribute.SerializeToString() for attribute in (own | shared).values())
    graph.nodes.pop()
    with b.attempt():
        b.add(replace(node, inputs=tuple(inputs), attributes=attributes))
        return
    b.add(node)


def add_source(b: FocusedBuilder, op: str = "") -> None:
    """Let a new node give some operand of an old one, most often an operand that no node gave."""
    graph, op, count = b.graph, op or b.operator(), len(b.graph.nodes)
    slots = [(i, p) for i, node in enumerate(graph.nodes) for p, name in enumerate(node.inputs) if name]
    data = [(i, p) for i, p in slots if mutable_operands.open_operands(graph, graph.nodes[i])[p]]
    data += [(i, p) for i, p in slots if graph.values[graph.nodes[i].inputs[p]].dtype == bool]
    is_computing = op in ("Shape", "Size", "Gather", "Cast", "Reshape", "Squeeze") and b.chance(0.3)
    if not is_computing:
        slots = data
        if b.chance(0.8):
            made = {name for node in graph.nodes for name in node.outputs}
            slots = [(i, p) for i, p in data if graph.nodes[i].inputs[p] not in made] or data
        if b.is_plain and b.chance(0.7):
            slots = [(i, p) for i, p in slots if p] or slots
    index, position = b.any_of(slots)
    old = b.value(graph.nodes[index].inputs[position])
    b.offer_edges(index if b.chance(0.3) else 0)
    new = _data_source(b, op, old) if (index, position) in data else _computing(b, op, old)
    rewire(graph, index, position, new)
    move_before(graph, index, count)


def _computing(b: FocusedBuilder, op: str, old: Value) -> str:
    """Add nodes, with one of `op` among them, that give the very shape or indices that `old` holds."""
    start = len(b.graph.nodes)
    for _ in range(_TRIES if old.dtype == "int64" else 0):
        with b.attempt():
            result = computed(b, old.array)
            b.require(any(node.op == op for node in b.graph.nodes[start:]))
            return result.name
    raise Invalid


def _data_source(b: FocusedBuilder, op: str, old: Value) -> str:
    """Add a node of `op` whose result has the type of `old`, and return that result."""
    is_leaf = old.name in b.graph.inputs or old.name in b.graph.constants
    if is_leaf and op in ("Reshape", "Expand", "Transpose") and old.array.size and b.chance(0.8):
        return _moved_into(b, op, old).name
    accepted = b.dtypes(op) if b.graph.schema(Node(op, (), ())) and op != "Constant" else []

    def operand() -> Value | None:
        if not accepted or op in ("ConstantOfShape", "Range"):
            return None
        if not is_leaf and b.chance(0.7):
            return old
        dtype = old.dtype if old.dtype in accepted and not b.chance(_OTHER_DTYPE) else b.dtype(accepted)
        return b.either(b.tensors.values(dtype, _related_shape(b, old.shape)), runtime=0.9)

    def fitting(node: Node) -> list[str]:
        return [name for name in node.outputs if name and _has_type(b.value(name), old)]

    return b.any_of(fitting(b.generate_until(op, operand, fitting, 3 * _TRIES)))


def _moved_into(b: FocusedBuilder, op: str, old: Value) -> Value:
    """Add a node that reshapes, expands or transposes a new leaf to the shape of `old`, which chance would seldom do."""

    def leaf(shape: Shape) -> Value:
        return b.either(b.tensors.values(old.dtype, shape), runtime=0.9)

    if op == "Transpose":
        order = b.rng.sample(range(old.rank), old.rank)
        if old.rank > 1 and b.chance(0.5):
            order = [*range(old.rank - 2), old.rank - 1, old.rank - 2]
        return b.op(
            op, leaf(tuple(old.shape[order.index(axis)] for axis in range(old.rank))), perm=order or None
        )
    shape = b.regrouped(old.shape) if op == "Reshape" else b.tensors.broadcasting(old.shape, enlarge=False)
    return b.op(op, leaf(shape), b.ints(old.shape))


def _related_shape(b: FocusedBuilder, shape: Shape) -> Shape:
    """Draw a shape from which some operator is likely to make this one."""
    extents, axis = list(shape), b.rng.randint(0, len(shape))
    way = b.one_of("same", "same", "same", "permuted", "other extent", "broadcast", "another axis", "flat")
    if way == "permuted":
        b.rng.shuffle(extents)
    elif way == "other extent" and axis < len(shape):
        extents[axis] = max(1, b.one_of(1, shape[axis] - 1, shape[axis] + 1, 2 * shape[axis]))
    elif way == "broadcast":
        return b.tensors.broadcasting(shape, enlarge=False)
    elif way == "another axis":
        extents.insert(axis, b.one_of(1, 1, 2, 3))
    elif way == "flat":
        extents[axis - 1 :] = [math.prod(shape[axis - 1 :])]
    return tuple(extents)


def redraw(b: FocusedBuilder) -> None:
    """Draw one node anew, with the operator of its own or of the focus."""

    def drawn(old: Node) -> Node:
        made = [name for node in b.graph.nodes for name in node.outputs if name in old.inputs]
        feed, shape = b.value(b.any_of(made or old.inputs[:1])), b.value(old.outputs[0]).shape
        op, keeps_shape = b.operator() if b.chance(0.12) else old.op, b.chance(0.5)
        return b.generate_until(
            op, lambda: feed, lambda node: not keeps_shape or b.value(node.outputs[0]).shape == shape, _TRIES
        )

    replace_node(b, b.any_of(plain_nodes(b)), drawn)


def plain_nodes(b: FocusedBuilder) -> list[int]:
    """Return the places of the nodes that have operands, and that a generator can make."""
    return [
        i for i, node in enumerate(b.graph.nodes) if node.inputs and node.op in GENERATED and not node.domain
    ]


def replace_node(b: FocusedBuilder, index: int, add: Callable[[Node], Node]) -> None:
    """Put in the place of a node the one that `add` appends, and draw anew those of its readers that no longer fit."""
    graph = b.graph
    b.require(not any(node.nested for node in graph.nodes))
    chosen, later, before = graph.nodes[index], graph.nodes[index + 1 :], dict(graph.values)
    b.offer_edges(index)
    del graph.nodes[index:]
    names, gone = dict(zip(chosen.outputs, add(chosen).outputs, strict=False)), set(chosen.outputs) - {""}
    for node in later:
        changed = [name for name in node.inputs if name in gone]
        b.require(set(changed) <= names.keys())
        if changed:
            gone.update(filter(None, node.outputs))
            names.update(zip(node.outputs, _refitted(b, node, names, before), strict=False))
        else:
            graph.nodes.append(node)
    graph.outputs = [names.get(name, name) for name in graph.outputs if name in names or name not in gone]
    seeds.finish(b)


def _refitted(
    b: FocusedBuilder, node: Node, names: dict[str, str], before: dict[str, np.ndarray]
) -> tuple[str, ...]:
    """Add the node again on its new operands if those have their old types, or else another of its operator."""
    changed = [name for name in node.inputs if name and name in names]
    data = mutable_operands.open_operands(b.graph, node)
    b.require(node.op == "Where" or set(changed) <= set(data))
    same = all(_has_type(b.value(names[name]), Value(name, before[name])) for name in changed)
    if same or (mutable_operands.takes_any_extent(node.op) and b.chance(0.6)):
        with b.attempt():
            outputs = tuple(name and b.fresh_name("v") for name in node.outputs)
            b.add(replace(node.renamed(names), outputs=outputs))
            return outputs
    return b.generate_until(node.op, lambda: b.value(names[changed[0]]), lambda node: True, 3).outputs
