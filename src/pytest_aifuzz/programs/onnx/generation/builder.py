"""Builds a graph and runs it at the same time, so that each step can look at real shapes and values."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx

from ....core.case import Array
from ....core.errors import Unevaluable
from ....core.settings import Selection
from ..graph.graph import Graph
from ..nodes.control import Unrolling
from ..nodes.node import Node
from ..nodes.schemas import MICROSOFT
from ..nodes.tensors import MAX_ELEMENTS, Tensors
from ..operators.node_builder import Invalid, NodeBuilder, Value
from ..reference.kernels import kernel, results_of
from ..reference.sizes import may_fit
from ..reference.undefined import ambiguity, trap

MAX_RANK = 6
_MAX_STEPS = 300


class Builder(NodeBuilder):
    """Holds a growing graph, and takes only nodes that have one right answer."""

    def __init__(self, rng: random.Random, opset: int, selection: Selection, tensors: Tensors | None = None):
        super().__init__(rng, opset, selection, tensors)
        self.graph = Graph((("", opset),))
        #: The latest operator that was refused because it is not selected.
        self.unselected = ""
        self._names = 0

    def anew(self, opset: int | None = None) -> Builder:
        """Return an empty builder with the same randomness and selection."""
        return Builder(self.rng, opset or self.opset, self.selection, self.tensors)

    def adopt(self, graph: Graph) -> None:
        """Make room for the tensors and the domains of `graph`."""
        self.room = max([self.room, *(x.size for x in graph.values.values() if isinstance(x, np.ndarray))])
        self.graph.opsets += tuple(pair for pair in graph.opsets if pair[0] not in dict(self.graph.opsets))

    def fresh_name(self, prefix: str) -> str:
        while (name := f"{prefix}{self._names}") in self.graph.values:
            self._names += 1
        self._names += 1
        return name

    def _add_leaf(self, array: Array, is_input: bool) -> Value:
        if array.size > self.room:
            raise Invalid
        name = self.fresh_name("x" if is_input else "c")
        table = self.graph.inputs if is_input else self.graph.constants
        table[name] = self.graph.values[name] = array
        return Value(name, array)

    def add(self, node: Node, known: Sequence[Array] | None = None) -> list[Value]:
        """Append `node` if it has one right answer of a modest size. `known` results are taken on trust."""
        if node.domain == "ai.onnx.ml" and node.domain not in dict(self.graph.opsets):
            self.graph.opsets += ((node.domain, 2 if self.opset < 19 else 4),)
        if MICROSOFT not in dict(self.graph.opsets) and node.is_vendors:
            self.graph.opsets += ((MICROSOFT, 1),)
        selection = self.selection
        if selection.ops and node.op not in selection.ops:
            self.unselected = node.op
            raise Invalid
        results = self._evaluate(node, self.graph.values) if known is None else known
        if not all(isinstance(y, np.ndarray) for name, y in zip(node.outputs, results, strict=True) if name):
            raise Invalid
        values = [Value(name, y) for name, y in zip(node.outputs, results, strict=True) if name]
        named = node.op in selection.ops or node.op == selection.focus
        if selection.dtypes and not named and any(v.dtype not in selection.dtypes for v in values):
            raise Invalid
        self.graph.nodes.append(node)
        self.graph.values.update((value.name, value.array) for value in values)
        self.edges.extend(reversed(values))
        return values

    def _evaluate_nested(self, node: Node, outer: dict[str, Array]) -> list[Array]:
        """Return the results of control flow, and hold each node that runs inside it to `_evaluate`."""
        values = {name: outer[name] for name in node.reads if name}
        try:
            for count, inner in enumerate(Unrolling(values, self.opset).once(node)):
                if count > _MAX_STEPS:
                    raise Invalid
                values.update(results_of(inner, self._evaluate(inner, values)))
        except Unevaluable as error:
            raise Invalid from error
        return [values[name] if name else np.empty(0) for name in node.outputs]

    def _evaluate(self, node: Node, values: dict[str, Array]) -> list[Array]:
        """Return the node's results, or raise `Invalid` unless they are defined and of a modest size."""
        if node.nested:
            return self._evaluate_nested(node, values)
        if not node.domain and self._miscounted(node.op, len(node.inputs)):
            raise Invalid
        step = kernel(node, self.graph.opsets)
        operands = [values[name] if name else None for name in node.reads]
        try:
            # Splicing can feed any value to an operand that sets a size, and the result is checked only once it exists.
            asks_for_too_much = step.operator.asks_for_too_much
            if trap(step, operands) or (asks_for_too_much and asks_for_too_much(operands)):
                raise Invalid
            if self.room > MAX_ELEMENTS and not may_fit(
                node.write(onnx.NodeProto()), self.opset, operands, self.room
            ):
                raise Invalid
            results = step.run(operands)
        except Unevaluable as error:
            raise Invalid from error
        if any(not isinstance(y, np.ndarray) or y.size > self.room or y.ndim > MAX_RANK for y in results):
            raise Invalid
        first = results[0]
        # What rounds to NaN or infinity decides nothing, so only a few such nodes are worth their place.
        rounds = not step.operator.rounding.exact
        if rounds and first.dtype.kind == "f" and not np.isfinite(first).all() and self.chance(0.85):
            raise Invalid
        if ambiguity(step, operands, results):
            raise Invalid
        return results

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undo the block's nodes if it raises `Invalid`. Unread leaves vanish when the case is made."""
        nodes, edges = len(self.graph.nodes), len(self.edges)
        try:
            yield
        except Invalid:
            del self.graph.nodes[nodes:], self.edges[edges:]
