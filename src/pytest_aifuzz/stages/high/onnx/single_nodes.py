"""The small strategies from which users build their own: shapes, tensors, and single ONNX nodes.

Unlike those for whole programs, these draw each decision from Hypothesis, which shrinks them as it does any other.
"""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Sequence

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ....core.case import Array, Case
from ....core.errors import InvalidProgram, UsageError
from ....core.settings import Selection
from ....programs.onnx.generation.builder import Builder
from ....programs.onnx.graph.graph import evaluated
from ....programs.onnx.graph.validation import validate
from ....programs.onnx.nodes.tensors import Shape, Tensors
from ....programs.onnx.operators import describe
from ....programs.onnx.operators.node_builder import Invalid, Value

_ATTEMPTS = 5
#: Values are moderate, so that few results overflow or drown in rounding.
_LARGEST = 8


def shapes(min_rank: int, max_rank: int, min_extent: int, max_extent: int) -> st.SearchStrategy[Shape]:
    return arrays.array_shapes(min_dims=min_rank, max_dims=max_rank, min_side=min_extent, max_side=max_extent)


def elements(dtype: str, low: float = -_LARGEST, high: float = _LARGEST) -> st.SearchStrategy[object]:
    """Return the strategy for the values of a dtype from `low` to `high`."""
    if dtype == "bool":
        return st.booleans()
    if dtype.startswith("float"):
        # Sixteenths are exact in every dtype. Hypothesis's own floats are mostly tiny or at the ends of their range.
        first, last = math.ceil(low * 16), math.floor(high * 16)
        if first > last:
            return st.just((low + high) / 2)
        return st.integers(first, last).map(lambda sixteenths: sixteenths / 16)
    limits = np.iinfo(dtype)
    return st.integers(max(math.ceil(low), int(limits.min)), min(int(high), int(limits.max)))


class _DrawnTensors(Tensors):
    """Takes shapes and values from Hypothesis."""

    def __init__(self, rng: random.Random, draw: st.DrawFn) -> None:
        super().__init__(rng)
        self._draw = draw

    def shape(self, least: int = 0, most: int = 5, empty: bool = False) -> Shape:
        return self._draw(shapes(least, max(least, min(most, 4)), 1, 4))

    def uniform(self, dtype: str, shape: Shape, low: float, high: float) -> Array:
        return self._draw(arrays.arrays(dtype, shape, elements=elements(dtype, low, high)))

    def values(self, dtype: str, shape: Shape) -> Array:
        return self.uniform(dtype, shape, -_LARGEST, _LARGEST)


class _DrawnBuilder(Builder):
    """Takes its decisions from Hypothesis, and gives the first operand that it is told to."""

    def __init__(self, draw: st.DrawFn, opset: int, selection: Selection) -> None:
        rng = draw(st.randoms(use_true_random=False))
        super().__init__(rng, opset, selection, _DrawnTensors(rng, draw))
        self._draw = draw
        self.first: Value | None = None

    def chance(self, probability: float) -> bool:
        """Decide at random, and shrink towards the likelier answer."""
        is_unlikely = self._draw(st.integers(0, 99)) >= 100 * max(probability, 1 - probability)
        return is_unlikely != (probability > 0.5)

    def dtype(self, among: Collection[str]) -> str:
        """Draw a selected dtype, which is float32 about half of the time and shrinks towards it."""
        choices = [dtype for dtype in self.dtypes() if dtype in among]
        if not choices:
            raise Invalid
        if "float32" in choices and not self._draw(st.booleans()):
            return "float32"
        return self._draw(st.sampled_from(choices))

    def pick(self, op: str, least: int = 0, most: int = 5, empty: bool = True) -> Value:
        if self.first is None:
            return self.input(
                self.tensors.values(self.dtype(self.dtypes(op)), self.tensors.shape(least, most))
            )
        if not (least <= self.first.rank <= most and (empty or self.first.array.size)):
            raise Invalid
        return self.first

    def start_from(self, operand: Array | Case) -> None:
        """Have the node read a new input, or the first output of a case, whose graph it then joins."""
        if isinstance(operand, Case):
            self.graph = evaluated(operand).copy()
            self.adopt(self.graph)
            name = self.graph.outputs.pop(0)
            self.first = Value(name, self.graph.values[name])
            self.edges.append(self.first)
        else:
            self.room = max(self.room, operand.size)
            self.first = self.input(operand)


def require_operand(operand: object) -> Array | Case:
    """Return what a node is to read, or raise `UsageError`."""
    if isinstance(operand, np.ndarray) or (isinstance(operand, Case) and operand.format == "onnx"):
        return operand
    raise UsageError(
        f"operand= takes an array or an ONNX case, or a strategy for one, not {type(operand).__name__}"
    )


@st.composite
def nodes(
    draw: st.DrawFn,
    ops: Sequence[str],
    operands: st.SearchStrategy[object] | None,
    dtypes: tuple[str, ...],
    opset: int,
) -> Case:
    """Draw a case that ends in a node of one of `ops`, or reject the draw if a few tries give none."""
    operand = None if operands is None else require_operand(draw(operands))
    if isinstance(operand, Case):
        opset = evaluated(operand).opset
    for _ in range(_ATTEMPTS):
        op = draw(st.sampled_from(ops))
        # To select the one operator refuses the helper nodes that its generator may put around it.
        builder = _DrawnBuilder(draw, opset, Selection(ops=(op,), dtypes=dtypes))
        if operand is not None:
            builder.start_from(operand)
        if case := _with_node(
            builder, op, f"{operand.origin}, then {op}" if isinstance(operand, Case) else op
        ):
            return case
    return reject()


def _with_node(builder: _DrawnBuilder, op: str, origin: str) -> Case | None:
    """Add one node that reads the builder's first operand, and return the case. None if this try has failed."""
    graph, generate = builder.graph, describe(op).generate
    before = len(graph.nodes)
    assert generate
    with builder.attempt():
        generate(builder, op)
    added = graph.nodes[before:]
    if len(added) != 1 or (builder.first and builder.first.name not in added[0].inputs):
        return None
    graph.outputs[:0] = filter(None, added[0].outputs)
    case = graph.to_case(origin)
    try:
        validate(case.program)
    except InvalidProgram:
        return None
    return case
