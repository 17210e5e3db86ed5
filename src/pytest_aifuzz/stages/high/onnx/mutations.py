"""Near misses: one change to any graph, wherever it came from. Optimisers go wrong a step from their pattern."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from onnx import helper, numpy_helper

from ....core.case import Array
from ....core.errors import Unevaluable
from ....programs import changes
from ....programs.onnx.generation import seeds
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph import mutable_operands, versions
from ....programs.onnx.graph.graph import Graph
from ....programs.onnx.nodes.node import Node, attributes_of, encode_attributes, with_attribute
from ....programs.onnx.nodes.schemas import FLOATS, defaults, element_type, operand_dtypes
from ....programs.onnx.operators.common.computed_operands import computed
from ....programs.onnx.operators.node_builder import Invalid, Value
from . import mutants

T = TypeVar("T")
Mutation = Callable[[Builder], None]
#: By name, an edit of the builder's graph in place, and how often it is tried.
MUTATIONS: dict[str, tuple[Mutation, float]] = {}
_ATTEMPTS = 6

_BROADCASTING = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "Mean", "Where"),
    *("And", "Or", "Xor", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}
_SWAPPABLE = {*_BROADCASTING, "Concat", "Gemm", "MatMul"}
#: Operators that take the same operands.
_SIBLINGS = [
    family.split()
    for family in (
        "Add Sub Mul Div Min Max",
        "Abs Neg Relu Sigmoid Tanh Erf Exp Sqrt Reciprocal Softplus LeakyRelu HardSigmoid Elu Identity",
        "Floor Ceil Round",
        "Equal Less Greater LessOrEqual GreaterOrEqual",
        "And Or Xor",
        "Sum Mean",
        "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare",
        "Softmax LogSoftmax",
        "ArgMax ArgMin",
        "MaxPool AveragePool",
        "GlobalMaxPool GlobalAveragePool",
    )
]
_UNUSUAL = {"alpha": (0.0, 1.0, -1.0, 0.5, 2.0), "beta": (0.0, 1.0, -1.0, 0.5), "epsilon": (1e-6, 1e-2, 0.5)}
#: By operator, the value of its second operand with which it changes nothing.
_NEUTRAL = {"Pad": 0, "Tile": 1, "Expand": 1}


def mutated(graph: Graph, context: Builder, among: Sequence[str] = ()) -> tuple[Graph, str] | None:
    """Return a valid mutant of an evaluated graph, with the name of its mutation."""
    names = among or list(MUTATIONS)
    for name in context.rng.choices(names, [MUTATIONS[name][1] for name in names], k=_ATTEMPTS):
        b = mutants.editor(graph, context)
        try:
            MUTATIONS[name][0](b)
            return mutants.settled(b, graph), name
        except (Invalid, Unevaluable):
            continue
    return None


def _mutation(name: str, weight: float = 1.0) -> Callable[[Mutation], Mutation]:
    """Enter the decorated edit in `MUTATIONS`."""

    def register(edit: Mutation) -> Mutation:
        MUTATIONS[name] = edit, weight
        return edit

    return register


def _any(b: Builder, choices: Sequence[T]) -> T:
    if not choices:
        raise Invalid
    return b.rng.choice(choices)


def _value(b: Builder, name: str) -> Value:
    return Value(name, b.graph.values[name])


def _slots(graph: Graph, ops: set[str] | None = None) -> list[tuple[int, int]]:
    """Return the node and the position of each operand that may hold any value."""
    return [
        (index, position)
        for index, node in enumerate(graph.nodes)
        if ops is None or node.op in ops
        for position, name in enumerate(mutable_operands.open_operands(graph, node))
        if name
    ]


def rewire(graph: Graph, index: int, position: int, name: str) -> None:
    """Give the node at `index` another operand."""
    inputs = list(graph.nodes[index].inputs)
    inputs[position] = name
    graph.nodes[index] = replace(graph.nodes[index], inputs=tuple(inputs))


def move_before(graph: Graph, index: int, first: int) -> None:
    """Put the nodes from `first` on in front of the one at `index`."""
    graph.nodes = graph.nodes[:index] + graph.nodes[first:] + graph.nodes[index:first]


def _leaves(graph: Graph) -> dict[str, Array]:
    read = {name for node in graph.nodes for name in node.reads}
    return {name: x for name, x in (graph.inputs | graph.constants).items() if name in read}


def free_leaves(graph: Graph) -> dict[str, Array]:
    """Return the leaves that hold numbers, and not shapes, indices or scales."""
    fixed = mutable_operands.constrained(graph)
    return {name: x for name, x in _leaves(graph).items() if name not in fixed and x.dtype.kind in "fiub"}


def _set(graph: Graph, arrays: dict[str, Array]) -> None:
    if not arrays:
        raise Invalid
    for name, x in arrays.items():
        (graph.inputs if name in graph.inputs else graph.constants)[name] = np.array(x, order="C")


def _interior(graph: Graph) -> list[str]:
    return [name for node in graph.nodes for name in node.outputs if name and name not in graph.outputs]


@_mutation("another dtype", 2)
def _dtype(b: Builder) -> None:
    """Move the data of one dtype to another, with the casts that give it."""
    graph, data = b.graph, free_leaves(b.graph)
    old = _any(b, [x.dtype.name for x in data.values() if x.dtype != bool and x.itemsize > 1])
    others = [dtype for dtype in b.dtypes() if dtype not in (old, "bool")]
    new = b.dtype([dtype for dtype in others if dtype in FLOATS] if b.chance(0.6) else others)
    # An operand of a fixed type, such as the scales of Resize, keeps it.
    kept = {
        name
        for node in graph.nodes
        if (accepted := operand_dtypes(node.op, b.opset))
        for position, name in enumerate(node.inputs)
        if new not in accepted[min(position, len(accepted) - 1)]
    }
    leaves = _leaves(graph) if old in FLOATS else data
    _set(graph, {n: changes.retyped(x, new) for n, x in leaves.items() if x.dtype == old and n not in kept})
    for index, node in enumerate(graph.nodes):
        if node.op == "Cast" and attributes_of(node)["to"].i == element_type(old):
            graph.nodes[index] = with_attribute(node, "to", element_type(new))


@_mutation("another rank", 1.5)
def _rank(b: Builder) -> None:
    """Add unit axes to one leaf, or change the rank of all that have the highest."""
    graph, data = b.graph, free_leaves(b.graph)
    if b.chance(0.4):
        name = _any(b, list(data))
        highest = max(x.ndim for x in data.values())
        added = b.rng.randint(1, highest + 1 - data[name].ndim)
        _set(graph, {name: data[name].reshape((1,) * added + data[name].shape)})
        return
    changed = changes.new_rank(data, b.rng)
    _set(graph, changed)
    name, x = next(iter(changed.items()))
    if x.shape[1:] == data[name].shape:
        for index, node in enumerate(graph.nodes):
            if node.op == "Transpose" and (perm := attributes_of(node).get("perm")):
                graph.nodes[index] = with_attribute(node, "perm", [0, *(axis + 1 for axis in perm.ints)])


@_mutation("another extent")
def _extent(b: Builder) -> None:
    changed = changes.new_extent(free_leaves(b.graph), b.rng)
    if not all(0 < x.size <= b.room for x in changed.values()):
        raise Invalid
    _set(b.graph, changed)


@_mutation("another opset")
def _opset(b: Builder) -> None:
    """Convert the graph to another opset at which it means the same."""
    graph = b.graph
    ops = [node.op for node in graph.nodes]
    opset = _any(b, [n for n in seeds.OPSETS if n != b.opset])
    # What these leave unspecified in old versions, such as the mask of Dropout, differs from today.
    if opset < 13 and not {"Clip", "Dropout"}.isdisjoint(ops):
        raise Invalid
    if not all(mutable_operands.comparable(op, opset, b.opset) for op in ops):
        raise Invalid
    versions.convert(graph, opset)
    if not mutants.documented(graph):
        raise Invalid


@_mutation("swapped operands", 1.5)
def _swap(b: Builder) -> None:
    """Swap two operands of a node."""
    slots = _slots(b.graph, _SWAPPABLE)
    index, position = _any(b, slots)
    inputs = b.graph.nodes[index].inputs
    other = _any(b, [p for i, p in slots if i == index and inputs[p] != inputs[position]])
    rewire(b.graph, index, position, inputs[other])
    rewire(b.graph, index, other, inputs[position])


@_mutation("a runtime operand", 1.5)
def _runtime(b: Builder) -> None:
    """Turn a constant into an input.

    Few importers take shapes or axes that are known only at run time, so those are rare.
    """
    graph = b.graph
    leaves = free_leaves(graph) if b.chance(0.85) else _leaves(graph)
    name = _any(b, [n for n, x in leaves.items() if n in graph.constants and x.dtype.name in b.dtypes()])
    graph.inputs[name] = graph.constants.pop(name)


@_mutation("a computed operand")
def _computed(b: Builder) -> None:
    """Let a shape, an index or the like come out of other nodes, with the value that it had."""
    graph, count = b.graph, len(b.graph.nodes)
    integers = {name for name, x in graph.constants.items() if x.dtype == np.int64}
    nodes = enumerate(graph.nodes)
    index, position = _any(b, [(i, p) for i, n in nodes for p, x in enumerate(n.inputs) if x in integers])
    rewire(graph, index, position, computed(b, graph.constants[graph.nodes[index].inputs[position]]).name)
    move_before(graph, index, count)


@_mutation("a constant operand")
def _constant(b: Builder) -> None:
    name = _any(b, [name for name in _leaves(b.graph) if name in b.graph.inputs])
    b.graph.constants[name] = b.graph.inputs.pop(name)


@_mutation("a Constant node", 0.5)
def _literal(b: Builder) -> None:
    graph = b.graph
    name = _any(b, [name for name in _leaves(graph) if name in graph.constants])
    value = numpy_helper.from_array(graph.constants.pop(name))
    graph.nodes.insert(0, Node("Constant", (), (name,), encode_attributes({"value": value})))


@_mutation("other constant values", 1.5)
def _values(b: Builder) -> None:
    """Give a constant a neutral, a slightly different or a random value."""
    graph = b.graph
    name, x = _any(
        b, [(n, x) for n, x in free_leaves(graph).items() if n in graph.constants and x.itemsize > 1]
    )
    roll = b.rng.random()
    if roll < 0.5:
        new = np.full_like(x, b.one_of(0, 1, 1, 2, 1 if x.dtype.kind == "u" else -1))
    elif roll < 0.7 and x.dtype.kind == "f":
        with np.errstate(over="ignore"):
            new = np.asarray(x * b.one_of(1.002, 1.05, -1.0), x.dtype)
    else:
        new = b.tensors.values(x.dtype.name, x.shape)
    if np.array_equal(new, x):
        raise Invalid
    _set(graph, {name: new})


def attribute_choices(b: Builder, node: Node) -> list[tuple[str, Any]]:
    """Draw a new value for each attribute of the node that can have one."""
    given = {name: helper.get_attribute_value(a) for name, a in attributes_of(node).items()}
    rank = b.graph.values[node.inputs[0]].ndim
    choices: list[tuple[str, Any]] = []
    for name, usual in defaults(node.op, b.opset).items():
        now = given.get(name, usual and helper.get_attribute_value(usual))
        new: Any = now
        if name in mutable_operands.SWITCHES and not (name == "ceil_mode" and "auto_pad" in given):
            new = int(not now)
        elif name in _UNUSUAL and node.op not in ("Celu", "LRN"):
            new = b.one_of(*_UNUSUAL[name])
        elif name == "perm" and rank:
            new = list(range(rank)) if b.chance(0.5) else b.rng.sample(range(rank), rank)
        elif name == "axis" and rank and mutable_operands.takes_any_rank(node.op):
            new = b.axis(rank)
        elif name == "axes" and rank and node.op.startswith("Reduce"):
            new = b.axes(rank)
        elif name == "pads" and now and any(now):
            new = [0] * len(now)
        if new != now:
            choices.append((name, new))
    return choices


@_mutation("an identity or unusual attribute", 2.5)
def _attribute(b: Builder) -> None:
    """Change one attribute, or an operand that used to be one."""
    graph = b.graph
    edits: list[tuple[int, Node]] = []
    for index, node in enumerate(graph.nodes):
        if node.nested or node.domain or not node.inputs:
            continue
        edits += [(index, with_attribute(node, *choice)) for choice in attribute_choices(b, node)]
        # Newer opsets take these as operands.
        if len(node.inputs) > 1 and (old := graph.constants.get(node.inputs[1])) is not None:
            rank = graph.values[node.inputs[0]].ndim
            new = np.full_like(old, _NEUTRAL[node.op]) if node.op in _NEUTRAL else old
            if node.op.startswith("Reduce") and rank:
                new = np.array(b.axes(rank), np.int64)
            if new is not old and not np.array_equal(new, old):
                inputs = (node.inputs[0], b.constant(new).name, *node.inputs[2:])
                edits.append((index, replace(node, inputs=inputs)))
    index, node = _any(b, edits)
    graph.nodes[index] = node


@_mutation("an enlarging broadcast", 2)
def _broadcast(b: Builder) -> None:
    """Replace a leaf with one that makes the node's result larger."""
    graph = b.graph
    slots = [(i, p) for i, p in _slots(graph, _BROADCASTING) if len(graph.nodes[i].inputs) > 1]
    leaves = _leaves(graph)
    index, position = _any(b, [(i, p) for i, p in slots if graph.nodes[i].inputs[p] in leaves])
    node = graph.nodes[index]
    name = node.inputs[position]
    larger = np.resize(leaves[name], b.tensors.enlarging(graph.values[node.outputs[0]].shape))
    rewire(graph, index, position, (b.input if name in graph.inputs else b.constant)(larger).name)


@_mutation("one value used twice", 1.5)
def _twice(b: Builder) -> None:
    """Replace an operand with a value that this node or an earlier one reads already."""
    graph = b.graph
    index, position = _any(b, [(i, p) for i, p in _slots(graph) if len(graph.nodes[i].inputs) > 1])
    node = graph.nodes[index]
    old = _value(b, node.inputs[position])
    earlier = (
        name for other in graph.nodes[: index + 1] for name in mutable_operands.open_operands(graph, other)
    )
    alike = [
        name
        for name in earlier
        if name and name != old.name and graph.values[name].dtype == old.array.dtype
        if graph.values[name].shape == old.shape or (name in node.inputs and node.op in _BROADCASTING)
    ]
    own = [name for name in alike if name in node.inputs]
    rewire(graph, index, position, _any(b, own if own and b.chance(0.6) else alike))


_NO_OPS: tuple[Callable[[Builder, Value], Value], ...] = (
    lambda b, x: b.op("Identity", x),
    lambda b, x: b.op("Cast", x, to=element_type(x.array.dtype)),
    lambda b, x: b.op("Cast", b.op("Cast", x, to=element_type("float64")), to=element_type(x.array.dtype)),
    lambda b, x: b.op("Dropout", x),
    lambda b, x: b.op("Reshape", x, b.ints(x.shape)),
    lambda b, x: b.op("Expand", x, b.ints(x.shape)),
    lambda b, x: b.op("Transpose", x, perm=list(range(x.rank)) or None),
    lambda b, x: b.op("Slice", x, b.ints([0]), b.ints([2**63 - 1]), b.ints([0])),
    lambda b, x: b.op("Pad", x, b.ints([0, 0] * max(x.rank, 1))),
    lambda b, x: b.op("Concat", x, axis=0),
    lambda b, x: b.op(b.one_of("Add", "Sub"), x, b.constant(0, x.dtype)),
    lambda b, x: b.op(b.one_of("Mul", "Div"), x, b.constant(1, x.dtype)),
)


@_mutation("a no-op node", 2)
def _no_op(b: Builder) -> None:
    """Put a node that changes nothing in front of an operand."""
    graph, count = b.graph, len(b.graph.nodes)
    index, position = _any(b, _slots(graph))
    x = _value(b, graph.nodes[index].inputs[position])
    if not x.array.size:
        raise Invalid
    rewire(graph, index, position, b.one_of(*_NO_OPS)(b, x).name)
    move_before(graph, index, count)


@_mutation("an interior output", 1.5)
def _expose(b: Builder) -> None:
    b.graph.outputs.append(_any(b, _interior(b.graph)))


@_mutation("a second consumer", 1.5)
def _consumer(b: Builder) -> None:
    """Give an inner value another reader: some new node, or a twin of the first."""
    graph = b.graph
    x = _value(b, _any(b, _interior(graph)))
    first = next((node for node in graph.nodes if x.name in node.inputs and not node.nested), None)
    if first and b.chance(0.3):
        b.add(replace(first, outputs=tuple(name and b.fresh_name("v") for name in first.outputs)))
        return
    b.edges = [x]
    count = len(graph.nodes)
    seeds.grow(b, 1)
    if not any(x.name in node.inputs for node in graph.nodes[count:]):
        raise Invalid


@_mutation("a sibling operator", 1.5)
def _sibling(b: Builder) -> None:
    """Replace an operator with one that takes the same operands."""
    graph = b.graph
    index, family = _any(b, [(i, f) for i, node in enumerate(graph.nodes) for f in _SIBLINGS if node.op in f])
    node = graph.nodes[index]
    op = b.one_of(*(op for op in family if op != node.op))
    shared = (a.SerializeToString() for k, a in attributes_of(node).items() if b.has_attribute(op, k))
    graph.nodes[index] = replace(node, op=op, attributes=tuple(shared))
