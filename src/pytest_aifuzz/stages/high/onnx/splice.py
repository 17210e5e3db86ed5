"""Puts a pattern into a seed graph. Both are plain graphs, wherever they came from."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ....core.case import Array
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph import mutable_operands
from ....programs.onnx.graph.graph import Graph
from ....programs.onnx.nodes.control import bodies, everywhere
from ....programs.onnx.nodes.node import Node
from ....programs.onnx.nodes.schemas import DTYPES, element_type
from ....programs.onnx.operators.node_builder import Invalid, Value

#: Operators whose later operands are data too, and not shapes, indices or variances.
_ALL_DATA = {
    *("Add", "Sub", "Mul", "Min", "Max", "Sum", "Mean"),
    *("Concat", "MatMul", "Gemm", "Where", "Equal", "Less"),
}


class Splice:
    """Copies `seed` into a builder, and stops before node `point` for a pattern to be inserted."""

    def __init__(self, b: Builder, seed: Graph, point: int) -> None:
        self._b = b
        self._seed = seed
        self._rest = seed.nodes[point:]
        b.adopt(seed)
        b.graph.symbolic = dict(seed.symbolic)
        b.graph.inputs.update(seed.inputs)
        b.graph.constants.update(seed.constants)
        b.graph.values.update(seed.values)
        read = {name for node in seed.nodes for name in node.reads}
        b.graph.outputs += [name for name in seed.outputs if name in read]
        b.edges.extend(Value(name, array) for name, array in seed.inputs.items() if name in read)
        for node in seed.nodes[:point]:
            self._copy(node)

    def insert(self, pattern: Graph, eager: bool = False) -> range:
        """Feed the pattern from the seed, then the rest of the seed from the pattern. Returns its nodes' places.

        If `eager`, at least one edge feeds it. If this raises `Invalid`, the builder is of no more use.
        """
        b = self._b
        b.adopt(pattern)
        read = {name for node in pattern.nodes for name in node.reads}
        names = self._bind_leaves(pattern, read, eager)
        start = len(b.graph.nodes)
        for node in pattern.nodes:
            names.update((name, b.fresh_name("v")) for name in node.outputs if name)
            if node.nested:
                inner = (
                    name for n in everywhere([node]) for body in bodies(n).values() for name in body.names
                )
                names.update((name, f"{b.fresh_name('t')}_{b.rng.getrandbits(12):03x}") for name in inner)
            b.add(node.renamed(names))
        span = range(start, len(b.graph.nodes))
        made = [name for node in pattern.nodes for name in node.outputs if name in pattern.outputs]
        b.graph.symbolic.update(
            (names[n], declared) for n, declared in pattern.symbolic.items() if n in names
        )
        b.graph.outputs += [names[name] for name in made if name in read]
        results = [Value(names[name], b.graph.values[names[name]]) for name in made if name not in read]
        # The seed's extents are fixed, so a pattern that feeds it can no longer be run with other sizes.
        self._resume([] if pattern.symbolic and b.chance(0.8) else results)
        return span

    def _bind_leaves(self, pattern: Graph, read: set[str], eager: bool) -> dict[str, str]:
        """Give the pattern's constants, and the inputs that it reads, a value in the builder. Return their names there."""
        b = self._b
        before = list(b.edges)
        # Shapes, indices and scales need their own values, and symbolic extents their own declaration.
        own = mutable_operands.constrained(pattern).union(pattern.symbolic)
        names = {"": ""}
        for name, array in pattern.constants.items():
            names[name] = b.constant(array).name
        for name, array in pattern.inputs.items():
            if name not in read:
                continue
            if name in own:
                names[name] = b.input(array).name
                continue
            # Operands tend to be fed from separate edges, as in the models that the pattern stands for.
            unused = [edge for edge in before if edge.name not in names.values()]
            names[name] = self._feed(array, before if b.chance(0.1) else unused, eager).name
            eager = False
        if eager:
            raise Invalid
        return names

    def _feed(self, wanted: Array, edges: list[Value], eager: bool) -> Value:
        """Return a value for a pattern's input: a compatible edge, else any edge through auxiliary nodes, else a
        new input.
        """
        b = self._b
        usable = [edge for edge in edges if edge.array.size and edge.dtype in DTYPES]
        usable = [edge for edge in usable if np.isfinite(edge.array).all()]
        fitting = [edge for edge in usable if (edge.shape, edge.array.dtype) == (wanted.shape, wanted.dtype)]
        if fitting and (eager or b.chance(0.85)):
            return b.one_of(*fitting[-3:])
        if usable and wanted.size and wanted.dtype.name in DTYPES and (eager or b.chance(0.55)):
            with b.attempt():
                return self._bridge(b.one_of(*usable[-4:]), wanted)
        if eager:
            raise Invalid
        return b.input(wanted)

    def _bridge(self, value: Value, wanted: Array) -> Value:
        """Cast, flatten, pad or slice, and reshape, as far as needed."""
        b = self._b
        if value.array.dtype != wanted.dtype:
            value = b.op("Cast", value, to=element_type(wanted.dtype))
        if missing := wanted.size - value.array.size:
            if value.rank != 1:
                value = b.op("Reshape", value, b.ints([-1]))
            if missing < 0:
                value = b.op("Slice", value, b.ints([0]), b.ints([wanted.size]))
            elif missing <= value.array.size:
                value = b.op("Pad", value, b.ints([0, missing]))
            else:  # Padding would leave the pattern mostly zeros to work on.
                value = b.op("Tile", value, b.ints([math.ceil(wanted.size / value.array.size)]))
                return self._bridge(value, wanted)
        return value if value.shape == wanted.shape else b.op("Reshape", value, b.ints(wanted.shape))

    def _resume(self, results: list[Value]) -> None:
        """Copy the rest of the seed, in which each result may replace an operand.

        One that finds no place stays a loose end.
        """
        b = self._b
        rest = list(self._rest)
        for result in results:
            slots = self._slots(rest)
            fitting = [s for s in slots if (s[2].shape, s[2].dtype) == (result.shape, result.array.dtype)]
            if slots and result.array.size and result.dtype in DTYPES and b.chance(0.85 if fitting else 0.5):
                index, position, wanted = b.one_of(*(fitting or slots))
                with b.attempt():
                    inputs = list(rest[index].inputs)
                    inputs[position] = self._bridge(result, wanted).name
                    rest[index] = replace(rest[index], inputs=tuple(inputs))
        for node in rest:
            self._copy(node)

    def _slots(self, nodes: list[Node]) -> list[tuple[int, int, Array]]:
        """Return the node, the position and the seed's value of each operand that a result could replace."""
        slots = []
        for index, node in enumerate(nodes):
            if node.op == "Loop":
                continue
            data = node.inputs if node.op in _ALL_DATA else node.inputs[:1]
            for position, name in enumerate(data):
                value = self._seed.values.get(name)
                if value is not None and value.size and not value.dtype.hasobject:
                    slots.append((index, position, value))
        return slots

    def _copy(self, node: Node) -> None:
        """Evaluate a seed node again only if its operands changed, and cut it out if it no longer fits."""
        b, recorded = self._b, self._seed.values
        old = {name: recorded[name] for name in node.outputs if name}
        if all(not name or b.graph.values[name] is recorded.get(name) for name in node.reads):
            b.add(node, known=[old.get(name, np.empty(0)) for name in node.outputs])
            return
        with b.attempt():
            if [value.shape for value in b.add(node)] != [y.shape for y in old.values()]:
                raise Invalid
            return
        b.graph.inputs.update(old)
        b.graph.values.update(old)
        b.graph.outputs = [name for name in b.graph.outputs if name not in old]
