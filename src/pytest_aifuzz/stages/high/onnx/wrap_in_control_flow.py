"""Moves a run of nodes into the body of an `If` or a `Loop`, from where they read the outer graph's values."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

from ....core.case import Array
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph import mutable_operands
from ....programs.onnx.graph.graph import Graph
from ....programs.onnx.nodes.control import Body, with_bodies
from ....programs.onnx.nodes.node import Node, encode_attributes
from ....programs.onnx.nodes.schemas import FLOATS, element_type
from ....programs.onnx.operators.node_builder import Invalid, Value
from . import mutants
from .mutations import mutated

CONTROL_FLOW = ("If", "Loop")


def wrapped(graph: Graph, context: Builder, op: str, span: range) -> Graph | None:
    """Return the graph with the nodes in `span` inside an `If` or a `Loop`, or None if that is not valid.

    `graph` must be evaluated, and have its outputs.
    """
    b = mutants.editor(graph, context)
    with suppress(Invalid):
        wrapper = _Wrapper(b, span)
        b.graph.nodes = graph.nodes[: span.start]
        node = wrapper.branch() if op == "If" else wrapper.loop()
        b.graph.nodes += [node, *graph.nodes[span.stop :]]
        return mutants.settled(b, graph)
    return None


class _Wrapper:
    """Makes the `If` or the `Loop` that takes the place of a run of nodes."""

    def __init__(self, b: Builder, span: range) -> None:
        self._b = b
        graph = b.graph
        nodes = graph.nodes[span.start : span.stop]
        made = [name for node in nodes for name in node.outputs if name]
        self._read_later = {name for node in graph.nodes[span.stop :] for name in node.reads}
        read = [name for node in nodes for name in node.reads if name and name not in made]
        #: The nodes as a graph of their own, whose inputs are the outer values.
        self._inside = Graph(
            graph.opsets,
            nodes,
            {name: graph.values[name] for name in read if name not in graph.constants},
            {name: graph.values[name] for name in read if name in graph.constants},
            [name for name in made if name in self._read_later or name in graph.outputs],
            {name: graph.values[name] for name in (*read, *made)},
        )
        if not self._inside.outputs:
            raise Invalid
        earlier = (name for node in graph.nodes[: span.start] for name in node.outputs if name)
        self._outer = [Value(n, graph.values[n]) for n in dict.fromkeys((*self._inside.inputs, *earlier))]
        self._constrained = mutable_operands.constrained(graph)
        self._static = b.chance(0.6)

    def _body(self, graph: Graph, inputs: Sequence[str] = ()) -> Body:
        """Turn a graph into a body.

        Constants are the body's own, or stay outside. No name in a body may be one of the outer graph's.
        """
        b = self._b
        own = b.chance(0.65)
        constants = {n: x for n, x in graph.constants.items() if own or b.graph.constants.get(n) is not x}
        tag = f"{b.rng.getrandbits(12):03x}"
        made = (name for node in graph.nodes for name in node.outputs if name)
        names = {name: f"{name}_{tag}" for name in (*inputs, *constants, *made)}
        return Body(
            tuple(node.renamed(names) for node in graph.nodes),
            tuple(self._declared(names[name], graph.values[name]) for name in inputs),
            {names[name]: x for name, x in constants.items()},
            tuple(self._declared(names[name], graph.values[name]) for name in graph.outputs),
        )

    def _declared(self, name: str, x: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, element_type(x.dtype), x.shape if self._static else [None] * x.ndim
        )

    def _alike(self, x: Array) -> list[Value]:
        return [v for v in self._outer if (v.shape, v.array.dtype) == (x.shape, x.dtype)]

    def _condition(self, wanted: bool) -> Value:
        """Add a condition with the wanted value, as a leaf or computed from the outer data."""
        b = self._b
        usable = [v for v in self._outer if v.dtype in FLOATS and v.array.size and np.isfinite(v.array).all()]
        if usable and b.chance(0.3):
            with b.attempt():
                largest = b.op("ReduceMax", b.one_of(*usable), keepdims=0)
                margin = (1 + abs(float(largest.array)) / 4) * (1 if wanted else -1)
                with np.errstate(over="ignore"):
                    return b.op("Less", largest, b.constant(largest.array + margin, largest.dtype))
        return b.either(np.full(b.one_of((), (), (1,)), wanted), runtime=0.55)

    def _alternative(self) -> Graph:
        """Return another way to results of the same types: a relative of the nodes, or copies of other values."""
        b, inside = self._b, self._inside
        if b.chance(0.4) and (found := mutated(inside, b, ("other constant values", "a sibling operator"))):
            types = [[(g.values[y].shape, g.values[y].dtype) for y in g.outputs] for g in (inside, found[0])]
            if types[0] == types[1]:
                return found[0]
        other = Graph(inside.opsets, outputs=inside.outputs, values=inside.values)
        for name in inside.outputs:
            y = inside.values[name]
            alike = self._alike(y)
            if alike and b.chance(0.8):
                source = b.one_of(*alike).name
            else:
                source = f"{name}_else"
                other.constants[source] = np.full_like(y, "1" if y.dtype.hasobject else 1)
            op = b.one_of("Identity", "Neg") if y.dtype.name in FLOATS else "Identity"
            other.nodes.append(Node(op, (source,), (name,)))
        return other

    def branch(self) -> Node:
        """Return an `If` that has the nodes in one branch and an alternative in the other."""
        b = self._b
        # Other results would be of the right type, but need not be valid shapes or indices.
        free = self._constrained.isdisjoint(self._inside.outputs)
        first = b.chance(0.5)
        condition = self._condition(first if not free or b.chance(0.85) else not first)
        pair = [self._body(self._inside), self._body(self._alternative())]
        branches = dict(zip(("then_branch", "else_branch"), pair if first else pair[::-1], strict=True))
        return with_bodies(Node("If", (condition.name,), tuple(self._inside.outputs)), branches)

    def loop(self) -> Node:
        """Return a `Loop` over the nodes, which carries some of their results and stacks the others."""
        b, inside = self._b, self._inside
        body = inside.copy()
        counter, going = b.fresh_name("i"), b.fresh_name("go")
        body.values.update({counter: np.array(0, np.int64), going: np.array(True)})
        stacked = [y for y in inside.outputs if y not in self._read_later and b.chance(0.4)]
        carried = [y for y in inside.outputs if y not in stacked]
        feedable = [name for name in inside.inputs if name not in self._constrained]
        states = [self._carry(body, y, feedable, counter) for y in carried]

        limit, start, still = self._termination(body, counter, going)
        body.outputs = [still, *(result for _, _, result in states), *stacked]
        operands = (limit, start, *(first for first, _, _ in states))
        inputs = (counter, going, *(name for _, name, _ in states))
        return with_bodies(Node("Loop", operands, (*carried, *stacked)), {"body": self._body(body, inputs)})

    def _termination(self, body: Graph, counter: str, going: str) -> tuple[str, str, str]:
        """Draw how the loop ends. Return the names of its trip count, its first condition and the body's condition."""
        b = self._b
        trips = b.one_of(1, 1, 2, 2, 2, 3, 3, 0)
        limit = b.either(np.array(trips, np.int64), runtime=0.4).name
        start = b.either(np.array(True), runtime=0.3).name if b.chance(0.7) else ""
        still = going
        if start and trips and b.chance(0.3):
            # The body ends the loop, before the trip count if there is one.
            body.constants[f"{counter}_last"] = np.array(trips - 1, np.int64)
            still = _append(body, "Less", counter, f"{counter}_last", like=going)
            limit = b.one_of("", b.ints(trips + 1).name)
        elif b.chance(0.85):
            still = _append(body, "Identity", going, like=going)
        return limit, start, still

    def _carry(self, body: Graph, result: str, feedable: list[str], counter: str) -> tuple[str, str, str]:
        """Carry a result from trip to trip. Return the outer value to start from, the body's input, and its output."""
        b, y = self._b, body.values[result]
        state = b.fresh_name("s")
        body.values[state] = y
        fed = [v.name for v in self._alike(y) if v.name in feedable and v.dtype in FLOATS]
        if fed and b.chance(0.75):
            first = b.one_of(*fed)
            feedable.remove(first)
            body.nodes = [node.renamed({first: state}) for node in body.nodes]
            return first, state, result
        if y.dtype.name not in FLOATS or result in self._constrained:
            return b.either(y.copy(), runtime=0.5).name, state, result
        if b.chance(0.3):
            step = _append(body, "Cast", counter, like=result, to=element_type(y.dtype))
            result = _append(body, "Add", result, step, like=result)
        first = b.either(b.tensors.values(y.dtype.name, y.shape), runtime=0.5).name
        return first, state, _append(body, "Add", state, result, like=result)


def _append(body: Graph, op: str, *operands: str, like: str, **attributes: object) -> str:
    """Add a node without running it. `like` gives the type to declare, should it be an output."""
    name = f"{op.lower()}{len(body.nodes)}"
    body.nodes.append(Node(op, operands, (name,), encode_attributes(attributes)))
    body.values[name] = body.values[like]
    return name
