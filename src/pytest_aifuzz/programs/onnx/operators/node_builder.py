"""What an operator's generator works with: random choices, operands that fit, and a way to add a node."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from ....core.case import Array
from ....core.settings import Selection
from ... import large
from ..nodes.node import Node, encode_attributes
from ..nodes.schemas import DTYPES, defaults, operand_dtypes, schema, tied_operands
from ..nodes.tensors import MAX_ELEMENTS, Invalid, Shape, Tensors

__all__ = ["MAX_ELEMENTS", "Invalid", "NodeBuilder", "Value"]

#: Real models have few channels beyond this.
_MOST_CHANNELS = 320
#: How often each dtype is drawn. Those that are not listed are rare.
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
T = TypeVar("T")


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


class Value:
    """A tensor of the graph that is being built, with its name there."""

    __slots__ = ("array", "dtype", "name", "rank", "shape")

    def __init__(self, name: str, array: Array) -> None:
        self.name = name
        self.array = array
        self.dtype = _dtype_name(array.dtype)
        self.shape: Shape = array.shape
        self.rank = array.ndim


class NodeBuilder(ABC):
    """Draws operands and makes nodes of them.

    `generation.builder.Builder` adds the graph and runs each node. That needs the operators' declarations, so the
    generators in those declarations know only this half.
    """

    def __init__(self, rng: random.Random, opset: int, selection: Selection, tensors: Tensors | None = None):
        self.rng = rng
        self.opset = opset
        self.selection = selection
        self.tensors = tensors or Tensors(rng)
        #: The values that later nodes may read, oldest first.
        self.edges: list[Value] = []
        #: The most elements in one tensor. A mined pattern may need more than usual.
        self.room = self.tensors.room

    @abstractmethod
    def fresh_name(self, prefix: str) -> str:
        """Return a name that no value of the graph has."""

    @abstractmethod
    def add(self, node: Node) -> list[Value]:
        """Append a node and return its results, or raise `Invalid`."""

    @abstractmethod
    def _add_leaf(self, array: Array, is_input: bool) -> Value:
        """Add an input or a constant to the graph, or raise `Invalid`."""

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *choices: T) -> T:
        return self.rng.choice(choices)

    def axis(self, rank: int) -> int:
        return self.signed(self.rng.randrange(rank), rank)

    def signed(self, axis: int, rank: int) -> int:
        """Return the axis, or sometimes the same one counted from the end."""
        return axis - rank if self.chance(0.4) else axis

    def axes(self, rank: int) -> list[int]:
        """Draw up to three distinct axes."""
        chosen = self.rng.sample(range(rank), min(rank, self.one_of(1, 1, 1, 2, 2, 3)))
        return [self.signed(axis, rank) for axis in (sorted(chosen) if self.chance(0.7) else chosen)]

    def small_extent(self) -> int:
        """Draw an extent that an operator adds, such as the columns of a product. In a large graph it is often long."""
        return self.channels(self.one_of(1, 2, 3, 3, 4, 5, 8))

    def channels(self, usual: int) -> int:
        """Return `usual`, or in a large graph often as many channels as a real layer has."""
        if not self.tensors.elements or self.chance(0.3):
            return usual
        most = min(_MOST_CHANNELS, 2 * self.tensors.elements**0.5)
        return large.extent(self.rng, most ** self.rng.uniform(0.55, 1))

    def count(self, usual: int, each: int = 1) -> int:
        """Return `usual`, or in a large graph often as many indices or updates as fit, with `each` element for one."""
        if not self.tensors.elements or self.chance(0.4):
            return usual
        return large.extent(self.rng, self.tensors.elements / each)

    def has_attribute(self, op: str, name: str) -> bool:
        return name in defaults(op, self.opset)

    def dtypes(self, op: str | None = None, operand: int = 0) -> list[str]:
        """Return the selected element types that this operand accepts."""
        accepted = operand_dtypes(op, self.opset)[operand] if op else DTYPES
        return [dtype for dtype in self.selection.dtypes or DTYPES if dtype in accepted]

    def dtype(self, among: Collection[str]) -> str:
        """Draw one of these dtypes that is selected, most often a common one."""
        choices = [dtype for dtype in self.dtypes() if dtype in among]
        if not choices:
            raise Invalid
        return self.rng.choices(choices, [_WEIGHTS.get(dtype, 0.3) for dtype in choices])[0]

    def input(self, array: Array) -> Value:
        value = self._add_leaf(array, is_input=True)
        self.edges.append(value)
        return value

    def constant(self, data: Any, dtype: str | None = None) -> Value:
        try:
            return self._add_leaf(np.asarray(data, dtype), is_input=False)
        except OverflowError:
            raise Invalid from None

    def ints(self, data: Any) -> Value:
        """Add an int64 constant, such as a shape or axes."""
        return self.constant(data, "int64")

    def either(self, array: Array, runtime: float = 0.3) -> Value:
        """Add the array as a constant, or with the probability `runtime` as an input."""
        selected = not self.selection.dtypes or _dtype_name(array.dtype) in self.selection.dtypes
        return self.input(array) if selected and self.chance(runtime) else self.constant(array)

    def find(self, fits: Callable[[Value], Any]) -> Value | None:
        """Return an edge that fits, most often the newest, so that graphs grow deep."""
        skip = self.one_of(0, 0, 0, 0, 0, 0, 1, 1, 2, 4, 8)
        found = None
        for value in self.edges[:-48:-1]:
            if fits(value):
                found = value
                skip -= 1
                if skip < 0:
                    break
        return found

    def pick(self, op: str, least: int = 0, most: int = 5, empty: bool = True) -> Value:
        """Return a first operand for `op` with a rank from `least` to `most`.

        It is usually a value that the graph has, and else a new input or constant. With `empty`, it may have no
        elements.
        """
        dtypes = self.dtypes(op)
        found = self.find(lambda v: v.dtype in dtypes and least <= v.rank <= most and (empty or v.array.size))
        if found and self.chance(0.95):
            return found
        array = self.tensors.values(self.dtype(dtypes), self.tensors.shape(least, most, empty))
        return self.either(array, runtime=0.9)

    def operand(self, dtype: str, shape: Shape, runtime: float = 0.4) -> Value:
        """Return a further operand of exactly this type: an edge, an input or a constant."""
        found = self.chance(runtime) and self.find(lambda v: v.shape == shape and v.dtype == dtype)
        return found or self.either(self.tensors.values(dtype, shape), runtime)

    def op(self, op: str, *operands: Value | None, **attributes: Any) -> Value:
        """Add a node with one result, as `multi` does."""
        return self.multi(op, 1, *operands, **attributes)[0]

    def multi(self, op: str, results: int, *operands: Value | None, **attributes: Any) -> list[Value]:
        """Add a node with this many results, or raise `Invalid`. An operand or attribute that is None is left out."""
        while operands and operands[-1] is None:
            operands = operands[:-1]
        if schema(op, self.opset) is None or self._miscounted(op, len(operands)):
            raise Invalid
        if not all(value is None or self.has_attribute(op, name) for name, value in attributes.items()):
            raise Invalid
        if not self._accepts_dtypes(op, operands):
            raise Invalid
        inputs = tuple(operand.name if operand else "" for operand in operands)
        outputs = tuple(self.fresh_name("v") for _ in range(results))
        return self.add(Node(op, inputs, outputs, encode_attributes(attributes)))

    def _accepts_dtypes(self, op: str, operands: Sequence[Value | None]) -> bool:
        """Say whether the schema allows each operand's dtype, and those that it ties together are the same."""
        accepted = operand_dtypes(op, self.opset)
        for index, operand in enumerate(operands):
            if operand and operand.dtype not in accepted[min(index, len(accepted) - 1)]:
                return False
        for first, second in tied_operands(op, self.opset):
            one, other = (operands[first], operands[second]) if second < len(operands) else (None, None)
            if one and other and one.dtype != other.dtype:
                return False
        return True

    def _miscounted(self, op: str, operands: int) -> bool:
        rules = schema(op, self.opset)
        return rules is not None and not rules.min_input <= operands <= rules.max_input

    def with_axes(self, op: str, x: Value, axes: Sequence[int] | None, **attributes: Any) -> Value:
        """Pass `axes` as an attribute or an operand, whichever this opset wants."""
        if self.has_attribute(op, "axes"):
            return self.op(op, x, axes=axes, **attributes)
        return self.op(op, x, None if axes is None else self.ints(axes), **attributes)
