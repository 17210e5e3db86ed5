"""A builder that can be told which value the next node must read, and the parts that its edits share."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from .....core.case import Array
from .....core.settings import Focus, Selection
from .....programs.onnx.generation.builder import Builder
from .....programs.onnx.nodes.node import Node
from .....programs.onnx.nodes.schemas import schema
from .....programs.onnx.nodes.tensors import Shape, Tensors
from .....programs.onnx.operators import describe
from .....programs.onnx.operators.node_builder import Invalid, Value
from .....programs.onnx.reference.kernels import kernel

T = TypeVar("T")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max")
#: In a plain graph, how often a further operand and a main one are inputs.
_PLAIN_RUNTIME = (0.07, 0.98)
_MOST_ELEMENTS = 96
_EQUAL_EXTENTS = 0.3


class SmallTensors(Tensors):
    """Draws small shapes, often with equal extents. A pass that mixes those up still gives a valid graph."""

    def shape(self, least: int = 0, most: int = 5, empty: bool = False) -> Shape:
        extents = list(super().shape(least, most, empty))
        if len(extents) > 1 and self.rng.random() < _EQUAL_EXTENTS:
            return (self.rng.randint(2, 3 if len(extents) > 3 else 4),) * len(extents)
        while math.prod(extents) > _MOST_ELEMENTS:
            extents[extents.index(max(extents))] //= 2
        return tuple(extents)


class FocusedBuilder(Builder):
    """Builds with the operators and numbers of a focus."""

    def __init__(
        self,
        rng: random.Random,
        opset: int,
        selection: Selection,
        focus: Focus,
        tensors: Tensors | None = None,
        is_plain: bool = False,
    ) -> None:
        super().__init__(rng, opset, selection, tensors or SmallTensors(rng))
        self.focus = focus
        #: Write nodes as exporters mostly do, and so as patterns expect them. Near misses then bring the unusual.
        self.is_plain = is_plain
        self._feed: Value | None = None

    def signed(self, axis: int, rank: int) -> int:
        """Return the axis. In a plain graph, only the last is often counted from the end."""
        return axis if self.is_plain and axis < rank - 1 and self.chance(0.8) else super().signed(axis, rank)

    def anew(self, opset: int | None = None) -> FocusedBuilder:
        return FocusedBuilder(
            self.rng, opset or self.opset, self.selection, self.focus, self.tensors, self.is_plain
        )

    def dtype(self, among: Collection[str]) -> str:
        """Draw a dtype, with more integers than seeds have, since what holds for floats often fails for them."""
        if self.is_plain and "float32" in among and "float32" in self.dtypes() and self.chance(0.6):
            return "float32"
        integers = [name for name in self.dtypes() if name in among and name in ("int32", "int64")]
        return self.rng.choice(integers) if integers and self.chance(0.15) else super().dtype(among)

    def find(self, fits: Callable[[Value], Any]) -> Value | None:
        """Return the value that is to be fed, the first time that it fits, and else any edge."""
        if self._feed and fits(self._feed):
            found, self._feed = self._feed, None
            return found
        return None if self.is_plain and self.edges and self.chance(0.93) else super().find(fits)

    def either(self, array: Array, runtime: float = 0.3) -> Value:
        """Add the array as an input or a constant. In a plain graph, only the main operands are inputs."""
        return super().either(array, _PLAIN_RUNTIME[runtime >= 0.9] if self.is_plain and runtime else runtime)

    def op(self, op: str, *operands: Value | None, **attributes: Any) -> Value:
        """Add a node. In a plain graph, a constant is most often its second operand, and a scalar or a bias."""
        if self.is_plain and op in _ARITHMETIC and len(operands) == 2 and self.chance(0.9):
            x, y = sorted(filter(None, operands), key=lambda value: value.name in self.graph.constants)
            if y.name in self.graph.constants and x.name not in self.graph.constants and self.chance(0.9):
                shape = self.one_of(
                    (), (), (), (1,), self.along_one_axis(x.shape), self.along_one_axis(x.shape)
                )
                y = self.constant(np.resize(y.array, shape)) if y.array.size else y
            operands = x, y
        return super().op(op, *operands, **attributes)

    def along_one_axis(self, shape: Shape) -> Shape:
        """Draw the shape of a bias for a tensor: one of its extents, most often the last or the second, and else ones."""
        if not shape:
            return ()
        axis = self.one_of(len(shape) - 1, min(1, len(shape) - 1), self.rng.randrange(len(shape)))
        return (1,) * self.one_of(0, axis) + (shape[axis],) + (1,) * (len(shape) - 1 - axis)

    def regrouped(self, shape: Shape) -> Shape:
        """Draw a shape with two neighbouring axes merged, one axis split, or an axis of 1 added or taken away."""
        extents = list(shape)
        for _ in range(self.one_of(1, 1, 1, 2)):
            axis, way = (
                self.rng.randint(0, len(extents)),
                self.one_of("merge", "merge", "split", "add", "add", "remove"),
            )
            if way == "remove" and 1 in extents:
                extents.remove(1)
            elif way == "merge" and len(extents) > 1:
                axis = min(self.one_of(0, axis), len(extents) - 2)
                extents[axis : axis + 2] = [extents[axis] * extents[axis + 1]]
            elif way == "split" and axis < len(extents) and extents[axis]:
                factor = self.one_of(*(n for n in range(1, extents[axis] + 1) if extents[axis] % n == 0))
                extents[axis : axis + 1] = [factor, extents[axis] // factor]
            else:
                extents.insert(self.one_of(0, axis), 1)
        return tuple(extents)

    def attribute(self, node: Node, name: str) -> Any:
        """Return an attribute of a node, or its default."""
        return kernel(node, self.graph.opsets).attributes[name]

    def any_of(self, choices: Sequence[T]) -> T:
        """Return one of the choices, or raise `Invalid` if there is none."""
        if not choices:
            raise Invalid
        return self.rng.choice(choices)

    def require(self, condition: object) -> None:
        """Give the step up unless the condition holds."""
        if not condition:
            raise Invalid

    def value(self, name: str) -> Value:
        return Value(name, self.graph.values[name])

    def operator(self) -> str:
        """Return one of the focus, or if that has none, one of the graph."""
        return self.any_of(self.focus.ops or [node.op for node in self.graph.nodes])

    def generate(self, op: str, feed: Value | None = None) -> Node:
        """Append a node of `op` that reads `feed`, with any helpers before it, and return it. Raises `Invalid`."""
        generate, start = describe(op).generate, len(self.graph.nodes)
        if generate is None or schema(op, self.opset) is None:
            raise Invalid
        self._feed = feed
        try:
            if op == "Reshape" and self.chance(0.75 if self.is_plain else 0.3):
                x = self.pick(op, empty=False)
                self.op(op, x, self.ints(self.regrouped(x.shape)))
            else:
                generate(self, op)
        finally:
            self._feed = None
        added = [node for node in self.graph.nodes[start:] if node.op == op]
        return self.any_of([node for node in added[-1:] if feed is None or feed.name in node.inputs])

    def generate_until(
        self, op: str, feed: Callable[[], Value | None], fits: Callable[[Node], object], tries: int
    ) -> Node:
        """Do what `generate` does, until the node `fits`."""
        for _ in range(tries):
            with self.attempt():
                if not fits(node := self.generate(op, feed())):
                    raise Invalid
                return node
        raise Invalid

    def offer_edges(self, before: int) -> None:
        """Let new nodes read the inputs, and the results of the nodes before this place."""
        made = [name for node in self.graph.nodes[:before] for name in node.outputs if name]
        read = {name for node in self.graph.nodes for name in node.reads}
        self.edges = [self.value(name) for name in (*filter(read.__contains__, self.graph.inputs), *made)]
