"""Turns `If`, `Loop` and `Scan` into the plain nodes that one run goes through.

The reference, the jitter, the search for undefined values and the reducers all see control flow this way.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....core.case import Array
from ....core.errors import Unevaluable
from .node import Node, attributes_of, encode_attributes

MAX_TRIPS = 10_000


class Body(NamedTuple):
    """The subgraph of an `If`, a `Loop` or a `Scan`."""

    nodes: tuple[Node, ...]
    inputs: tuple[onnx.ValueInfoProto, ...]
    constants: dict[str, Array]
    outputs: tuple[onnx.ValueInfoProto, ...]

    def proto(self, name: str) -> onnx.GraphProto:
        """Return the body as a protobuf, without the constants that nothing reads."""
        read = {n for node in self.nodes for n in node.reads}.union(info.name for info in self.outputs)
        constants = [numpy_helper.from_array(x, n) for n, x in self.constants.items() if n in read]
        nodes = [node.write(onnx.NodeProto()) for node in self.nodes]
        return helper.make_graph(nodes, name, self.inputs, self.outputs, constants)

    @property
    def names(self) -> list[str]:
        """The names of the values that the body defines."""
        made = (name for node in self.nodes for name in node.outputs if name)
        return [*(info.name for info in self.inputs), *self.constants, *made]


def bodies(node: Node) -> dict[str, Body]:
    """Return the node's bodies by attribute. They are cached, and must not be changed."""
    return _bodies(node.attributes) if node.nested else {}


@lru_cache(maxsize=256)
def _bodies(attributes: tuple[bytes, ...]) -> dict[str, Body]:
    """Parse the attributes that hold a graph."""
    return {
        a.name: Body(
            tuple(map(Node.of, a.g.node)),
            tuple(a.g.input),
            {tensor.name: numpy_helper.to_array(tensor) for tensor in a.g.initializer},
            tuple(a.g.output),
        )
        for a in map(onnx.AttributeProto.FromString, attributes)
        if a.type == onnx.AttributeProto.GRAPH
    }


def with_bodies(node: Node, new: dict[str, Body]) -> Node:
    """Return the node with these bodies in place of its own."""
    proto = node.write(onnx.NodeProto())
    kept = [attribute for attribute in proto.attribute if attribute.name not in new]
    del proto.attribute[:]
    proto.attribute.extend([*kept, *(helper.make_attribute(k, body.proto(k)) for k, body in new.items())])
    return Node.of(proto)


def everywhere(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield each node, and after it those in its bodies."""
    for node in nodes:
        yield node
        for body in bodies(node).values():
            yield from everywhere(body.nodes)


class Decision(NamedTuple):
    """A condition or a trip count, and the value that the run went by."""

    name: str
    taken: int


class Unrolling:
    """Yields the plain nodes that one run of control flow goes through.

    Whoever iterates must put the results of each node into `values` before asking for the next.
    """

    def __init__(self, values: dict[str, Any], opset: int, forced: Sequence[int] = ()) -> None:
        """Start from `values`. The first decisions are overruled by `forced`."""
        self._values = values
        self._opset = opset
        self._forced = forced
        #: The bodies' own constants and counters, which are also put into `values`.
        self.constants: dict[str, Array] = {}
        self.decisions: list[Decision] = []

    def plain(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """Yield the nodes, with all control flow unrolled."""
        for node in nodes:
            # The first Scan had a batch axis, and is left to onnx.reference.
            if node.nested and (node.op != "Scan" or self._opset >= 9):
                yield from self.plain(self.once(node))
            else:
                yield node

    def once(self, node: Node) -> Iterator[Node]:
        """Yield the nodes that run in place of this one. Control flow inside its bodies stays as it is."""
        tag = next(filter(None, node.outputs))
        steps = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[node.op]
        try:
            yield from steps(node, tag)
        except (IndexError, KeyError, ValueError, TypeError) as error:
            raise Unevaluable(f"the operands of {node.op} do not fit its body: {error!r}") from error

    def _decide(self, name: str) -> int:
        position = len(self.decisions)
        taken = self._forced[position] if position < len(self._forced) else int(self._values[name].item())
        self.decisions.append(Decision(name, taken))
        return taken

    def _constant(self, name: str, value: Array) -> str:
        self.constants[name] = self._values[name] = value
        return name

    def _enter(self, body: Body, operands: Sequence[str], tag: str) -> tuple[list[Node], list[str]]:
        """Return the body's nodes and results, under names of their own."""
        names = {name: f"{tag}_{name}" for name in body.names}
        names.update(zip((info.name for info in body.inputs), operands, strict=True))
        for name, value in body.constants.items():
            self._constant(f"{tag}_{name}", value)
        results = [names.get(info.name, info.name) for info in body.outputs]
        return [node.renamed(names) for node in body.nodes], results

    def _branch(self, node: Node, tag: str) -> Iterator[Node]:
        body = bodies(node)["then_branch" if self._decide(node.inputs[0]) else "else_branch"]
        nodes, results = self._enter(body, (), tag)
        yield from nodes
        yield from _copies(results, node.outputs)

    def _loop(self, node: Node, tag: str) -> Iterator[Node]:
        """Yield the body once for each trip, and then the nodes that give the results."""
        body = bodies(node)["body"]
        limit, given, *state = (*node.inputs, *[""] * (2 - len(node.inputs)))
        trips = self._decide(limit) if limit else None
        going = given or self._constant(f"{tag}_going", np.array(True))
        rows: list[list[str]] = []
        for trip in itertools.count():
            if (trips is not None and trip >= trips) or (given and not self._decide(going)):
                break
            if trip == MAX_TRIPS:
                raise Unevaluable(f"a Loop runs more than the limit of {MAX_TRIPS:,} times")
            counter = self._constant(f"{tag}_{trip}", np.array(trip, np.int64))
            nodes, (going, *results) = self._enter(body, [counter, going, *state], counter)
            yield from nodes
            state, rows = results[: len(state)], [*rows, results[len(state) :]]
        yield from _copies(state, node.outputs)
        for column, name in enumerate(node.outputs[len(state) :]):
            declared = body.outputs[1 + len(state) + column]
            yield from self._stack([row[column] for row in rows], 0, name, declared)

    def _scan(self, node: Node, tag: str) -> Iterator[Node]:
        """Yield the body once for each slice of the scanned operands, and then the nodes that give the results."""
        body, given = bodies(node)["body"], attributes_of(node)

        def setting(name: str, position: int) -> int:
            return int(given[name].ints[position]) if name in given else 0

        split = len(node.inputs) - given["num_scan_inputs"].i
        state, scanned = list(node.inputs[:split]), node.inputs[split:]
        trips = self._values[scanned[0]].shape[setting("scan_input_axes", 0)]
        rows: list[list[str]] = []
        for trip in range(trips):
            pieces = [f"{tag}_{trip}_piece{position}" for position in range(len(scanned))]
            for position, (name, piece) in enumerate(zip(scanned, pieces, strict=True)):
                index = trips - 1 - trip if setting("scan_input_directions", position) else trip
                operands = name, self._constant(f"{piece}_at", np.array(index, np.int64))
                axis = encode_attributes({"axis": setting("scan_input_axes", position)})
                yield Node("Gather", operands, (piece,), axis)
            nodes, results = self._enter(body, [*state, *pieces], f"{tag}_{trip}")
            yield from nodes
            state, rows = results[:split], [*rows, results[split:]]
        yield from _copies(state, node.outputs)
        for column, name in enumerate(node.outputs[split:]):
            parts = [row[column] for row in rows]
            if setting("scan_output_directions", column):
                parts.reverse()
            yield from self._stack(
                parts, setting("scan_output_axes", column), name, body.outputs[split + column]
            )

    def _stack(self, parts: list[str], axis: int, name: str, declared: onnx.ValueInfoProto) -> Iterator[Node]:
        """Yield the nodes that stack one result of each trip along a new axis."""
        if not name:
            return
        if not parts:
            yield Node("Identity", (self._constant(f"{name}_none", _no_rows(declared, axis)),), (name,))
            return
        rows = tuple(f"{name}_row{index}" for index in range(len(parts)))
        for part, row in zip(parts, rows, strict=True):
            if self._opset < 13:
                yield Node("Unsqueeze", (part,), (row,), encode_attributes({"axes": [axis]}))
            else:
                yield Node("Unsqueeze", (part, self._constant(f"{name}_axis", np.array([axis]))), (row,))
        yield Node("Concat", rows, (name,), encode_attributes({"axis": axis}))


def _copies(sources: Sequence[str], outputs: Sequence[str]) -> Iterator[Node]:
    return (Node("Identity", (x,), (y,)) for x, y in zip(sources, outputs, strict=False) if y)


def _no_rows(declared: onnx.ValueInfoProto, axis: int) -> Array:
    """Return the empty stack of a body that never runs."""
    tensor = declared.type.tensor_type
    if not tensor.HasField("shape") or not all(dim.HasField("dim_value") for dim in tensor.shape.dim):
        raise Unevaluable("a body that never runs leaves the shape of its rows open")
    row = np.empty(
        [dim.dim_value for dim in tensor.shape.dim], helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    )
    return np.expand_dims(row, axis).take([], axis)
