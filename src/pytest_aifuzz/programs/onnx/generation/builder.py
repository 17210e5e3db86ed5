"""Builds a graph and runs it at the same time, so that each step can look at real shapes and values."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from ....core.case import Array
from ....core.errors import Unevaluable
from ....core.settings import Selection
from ..graph.graph import Graph
from ..nodes.control import Unrolling
from ..nodes.node import DTYPES, Node, defaults, encode_attributes, operand_dtypes, schema, tied_operands
from ..nodes.tensors import Shape, Tensors
from ..reference.kernels import kernel, results_of
from ..reference.undefined import ambiguity, trap

MAX_ELEMENTS = 2048
MAX_RANK = 6
_MAX_STEPS = 300
_WEIGHTS = {
    "float32": 24,
    "float16": 4,
    "float64": 3,
    "int32": 4,
    "int64": 4,
    "bool": 1.5,
    "uint8": 1,
    "int8": 1,
}
_SIZED_BY_SECOND = ("Expand", "OneHot", "Tile")
T = TypeVar("T")


class Invalid(Exception):
    """The step does not fit here, and another is tried."""


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


def _asks_for_too_much(op: str, operands: list[Any]) -> bool:
    """Splicing can feed any value to an operand that sets a size, and the result is checked only once it exists."""
    sizing = (
        operands if op in ("Range", "ConstantOfShape") else operands[1:2] if op in _SIZED_BY_SECOND else ()
    )
    magnitudes = [np.abs(x.astype(np.float64)) for x in sizing if x is not None]
    if op == "Range":
        return not magnitudes[0] + magnitudes[1] <= MAX_ELEMENTS * magnitudes[2]
    return any(not np.maximum(x, 1).prod() <= MAX_ELEMENTS**2 for x in magnitudes)


class Value:
    __slots__ = ("array", "dtype", "name", "rank", "shape")

    def __init__(self, name: str, array: Array) -> None:
        self.name = name
        self.array = array
        self.dtype = _dtype_name(array.dtype)
        self.shape: Shape = array.shape
        self.rank = array.ndim


class Builder:
    def __init__(self, rng: random.Random, opset: int, selection: Selection, tensors: Tensors | None = None):
        self.rng = rng
        self.opset = opset
        self.selection = selection
        self.tensors = tensors or Tensors(rng)
        self.graph = Graph((("", opset),))
        #: The values that later nodes may read, oldest first.
        self.edges: list[Value] = []
        #: The most elements in one tensor. A mined pattern may need more than usual.
        self.room = MAX_ELEMENTS
        #: The latest operator that was refused because it is not selected.
        self.unselected = ""
        self._names = 0

    def anew(self, opset: int | None = None) -> Builder:
        """An empty builder with the same randomness and selection."""
        return Builder(self.rng, opset or self.opset, self.selection, self.tensors)

    def adopt(self, graph: Graph) -> None:
        """Make room for the tensors and the domains of `graph`."""
        self.room = max([self.room, *(x.size for x in graph.values.values() if isinstance(x, np.ndarray))])
        self.graph.opsets += tuple(pair for pair in graph.opsets if pair[0] not in dict(self.graph.opsets))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *choices: T) -> T:
        return self.rng.choice(choices)

    def axis(self, rank: int) -> int:
        return self.signed(self.rng.randrange(rank), rank)

    def signed(self, axis: int, rank: int) -> int:
        return axis - rank if self.chance(0.4) else axis

    def axes(self, rank: int) -> list[int]:
        chosen = self.rng.sample(range(rank), min(rank, self.one_of(1, 1, 1, 2, 2, 3)))
        return [self.signed(axis, rank) for axis in (sorted(chosen) if self.chance(0.7) else chosen)]

    def has_attribute(self, op: str, name: str) -> bool:
        return name in defaults(op, self.opset)

    def dtypes(self, op: str | None = None, operand: int = 0) -> list[str]:
        """The selected element types that this operand accepts."""
        accepted = operand_dtypes(op, self.opset)[operand] if op else DTYPES
        return [dtype for dtype in self.selection.dtypes or DTYPES if dtype in accepted]

    def dtype(self, among: Collection[str]) -> str:
        choices = [dtype for dtype in self.dtypes() if dtype in among]
        if not choices:
            raise Invalid
        return self.rng.choices(choices, [_WEIGHTS.get(dtype, 0.3) for dtype in choices])[0]

    def fresh_name(self, prefix: str) -> str:
        while (name := f"{prefix}{self._names}") in self.graph.values:
            self._names += 1
        self._names += 1
        return name

    def input(self, array: Array) -> Value:
        value = self._leaf(self.graph.inputs, "x", array)
        self.edges.append(value)
        return value

    def constant(self, data: Any, dtype: str | None = None) -> Value:
        try:
            return self._leaf(self.graph.constants, "c", np.asarray(data, dtype))
        except OverflowError:
            raise Invalid from None

    def ints(self, data: Any) -> Value:
        """A shape, axes or the like."""
        return self.constant(data, "int64")

    def either(self, array: Array, runtime: float = 0.3) -> Value:
        """A constant, or with probability `runtime` an input."""
        selected = not self.selection.dtypes or _dtype_name(array.dtype) in self.selection.dtypes
        return self.input(array) if selected and self.chance(runtime) else self.constant(array)

    def _leaf(self, table: dict[str, Array], prefix: str, array: Array) -> Value:
        if array.size > self.room:
            raise Invalid
        name = self.fresh_name(prefix)
        table[name] = self.graph.values[name] = array
        return Value(name, array)

    def find(self, fits: Callable[[Value], Any]) -> Value | None:
        """An edge that fits, most often the newest, so that graphs grow deep."""
        skip = self.one_of(0, 0, 0, 0, 0, 0, 1, 1, 2, 4, 8)
        found = None
        for value in self.edges[:-48:-1]:
            if fits(value):
                found = value
                if (skip := skip - 1) < 0:
                    break
        return found

    def pick(self, op: str, least: int = 0, most: int = 5, empty: bool = True) -> Value:
        """A first operand for `op` with a rank in this range: an edge if there is one, else a new leaf."""
        dtypes = self.dtypes(op)
        found = self.find(lambda v: v.dtype in dtypes and least <= v.rank <= most and (empty or v.array.size))
        if found and self.chance(0.95):
            return found
        array = self.tensors.values(self.dtype(dtypes), self.tensors.shape(least, most, empty))
        return self.either(array, runtime=0.9)

    def operand(self, dtype: str, shape: Shape, runtime: float = 0.4) -> Value:
        """A further operand of exactly this type: an edge, an input or a constant."""
        found = self.chance(runtime) and self.find(lambda v: v.shape == shape and v.dtype == dtype)
        return found or self.either(self.tensors.values(dtype, shape), runtime)

    def op(self, op: str, *operands: Value | None, **attributes: Any) -> Value:
        return self.multi(op, 1, *operands, **attributes)[0]

    def multi(self, op: str, results: int, *operands: Value | None, **attributes: Any) -> list[Value]:
        """Add a node. An operand or attribute that is None is left out."""
        while operands and operands[-1] is None:
            operands = operands[:-1]
        accepted = operand_dtypes(op, self.opset)
        if schema(op, self.opset) is None or self._miscounted(op, len(operands)):
            raise Invalid
        if not all(value is None or self.has_attribute(op, name) for name, value in attributes.items()):
            raise Invalid
        for index, operand in enumerate(operands):
            if operand and operand.dtype not in accepted[min(index, len(accepted) - 1)]:
                raise Invalid
        for first, second in tied_operands(op, self.opset):
            pair = operands[first : second + 1 : second - first]
            if len({operand.dtype for operand in pair if operand}) > 1:
                raise Invalid
        inputs = tuple(operand.name if operand else "" for operand in operands)
        outputs = tuple(self.fresh_name("v") for _ in range(results))
        return self.add(Node(op, inputs, outputs, encode_attributes(attributes)))

    def _miscounted(self, op: str, operands: int) -> bool:
        rules = schema(op, self.opset)
        return rules is not None and not rules.min_input <= operands <= rules.max_input

    def with_axes(self, op: str, x: Value, axes: Sequence[int] | None, **attributes: Any) -> Value:
        """Pass `axes` as an attribute or an operand, whichever this opset wants."""
        if self.has_attribute(op, "axes"):
            return self.op(op, x, axes=axes, **attributes)
        return self.op(op, x, None if axes is None else self.ints(axes), **attributes)

    def add(self, node: Node, known: Sequence[Array] | None = None) -> list[Value]:
        """Append `node` if it has one right answer of a modest size. `known` results are taken on trust."""
        if node.domain == "ai.onnx.ml" and node.domain not in dict(self.graph.opsets):
            self.graph.opsets += ((node.domain, 2 if self.opset < 19 else 4),)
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
        if node.nested:
            return self._evaluate_nested(node, values)
        if not node.domain and self._miscounted(node.op, len(node.inputs)):
            raise Invalid
        step = kernel(node, self.graph.opsets)
        operands = [values[name] if name else None for name in node.reads]
        try:
            if trap(step, operands) or _asks_for_too_much(node.op, operands):
                raise Invalid
            results = step.run(operands)
        except Unevaluable as error:
            raise Invalid from error
        if any(not isinstance(y, np.ndarray) or y.size > self.room or y.ndim > MAX_RANK for y in results):
            raise Invalid
        first = results[0]
        # What rounds to NaN or infinity decides nothing, so only a few such nodes are worth their place.
        if step.rounds and first.dtype.kind == "f" and not np.isfinite(first).all() and self.chance(0.85):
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
