"""What a pattern is, and the choices that all patterns vary in the same way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .....core.case import Array
from .....core.errors import InvalidProgram
from .....programs.onnx.generation.builder import Builder
from .....programs.onnx.graph.graph import Graph, symbolic_type
from .....programs.onnx.graph.validation import validate
from .....programs.onnx.nodes.node import Node, encode_attributes
from .....programs.onnx.nodes.schemas import FLOATS, MICROSOFT, VENDOR_SCHEMAS, element_type, schema
from .....programs.onnx.nodes.tensors import Shape
from .....programs.onnx.operators.node_builder import Invalid, Value

NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")
#: The compilers that read ONNX Runtime's own operators.
VENDOR_READERS = ("onnxruntime", "openvino")
#: The share of instances that may stray. The others keep to what their target accepts.
_STRAYING = 0.6


class Template(Builder):
    """Builds one instance. Bugs sit a step away from the canonical form, so each helper sometimes strays."""

    def __init__(self, context: Builder, stray: bool) -> None:
        super().__init__(context.rng, context.opset, context.selection, context.tensors)
        self._context = context
        self._stray = stray
        self.strayed = False
        #: Scales the chance of each step. A large pattern lowers it, or no instance would be just one step away.
        self.stray_scale = 1.0

    def strays(self, probability: float = 0.08) -> bool:
        """Decide whether to take a step that may rightly stop the pass. What the pass accepts is left to `chance`."""
        taken = self._stray and self.chance(probability * self.stray_scale)
        self.strayed |= taken
        return taken

    def tensor(self, least: int = 1, most: int = 4, dtypes: Collection[str] = FLOATS) -> Value:
        """Add the main input. It often has the type of an edge in the seed, which can then feed it directly."""
        dtypes = dtypes if self._stray else ("float32",)
        # Canonical instances cover float32, and what holds for it often fails for integers.
        if "int32" in dtypes and not self.selection.dtypes and self.chance(0.4):
            dtypes = [dtype for dtype in dtypes if dtype != "float32"]
        like = self._context.find(lambda v: v.dtype in dtypes and least <= v.rank <= most and v.array.size)
        if like and self.chance(0.65):
            dtype, shape = like.dtype, like.shape
        else:
            dtype, shape = self.dtype(dtypes), self.tensors.shape(least, most)
        self.strayed |= dtype != "float32"
        return self.input(self.tensors.values(dtype, shape))

    def shaped(self, *shape: int, dtypes: Collection[str] = FLOATS) -> Value:
        """Add the main input, where the pattern needs certain extents."""
        dtype = self.dtype(dtypes if self.strays(0.5) or "float32" not in self.dtypes() else ("float32",))
        return self.input(self.tensors.values(dtype, shape))

    def extent(self, least: int = 1) -> int:
        return max(least, self.channels(self.one_of(1, 2, 2, 3, 3, 4, 5, 8)))

    def opaque(self, x: Value) -> Value:
        """Return `x` again, but with extents that no shape inference can tell, so that `Shape` is not folded."""
        any_number = self.input(self.tensors.uniform("float32", (x.rank,), -1, 1))
        ones = self.op("Greater", self.op("Abs", any_number), self.constant(-1, "float32"))
        return self.op("Tile", x, self.cast(ones, "int64"))

    def cast(self, x: Value, dtype: str) -> Value:
        return self.op("Cast", x, to=element_type(dtype))

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.op("Reshape", x, self.ints(shape))

    def unchecked(self, op: str, *operands: Value | None, domain: str = "", **attributes: Any) -> Value:
        """Add a node whose domain or element types are beyond those that seeds are made of."""
        if self.selection.ops and op not in self.selection.ops:
            raise Invalid
        inputs = tuple(operand.name for operand in operands if operand)
        return self.add(Node(op, inputs, (self.fresh_name("v"),), encode_attributes(attributes), domain))[0]

    def vendor(self, op: str, *operands: Value | None, results: str = "y", **attributes: Any) -> list[Value]:
        """Add a node of one of ONNX Runtime's own operators. `results` has a letter for each, or "_" to omit it."""
        while operands[-1] is None:
            operands = operands[:-1]
        inputs = tuple(operand.name if operand else "" for operand in operands)
        outputs = tuple("" if letter == "_" else self.fresh_name("v") for letter in results)
        domain = "" if ("", op) in VENDOR_SCHEMAS else MICROSOFT
        return self.add(Node(op, inputs, outputs, encode_attributes(attributes), domain))

    def symbolic(self, array: Array, *symbols: str | None) -> Value:
        """Add an input whose leading axes have these symbols. An axis with None keeps its extent."""
        value = self.input(array)
        if named := {axis: symbol for axis, symbol in enumerate(symbols) if symbol}:
            self.graph.symbolic[value.name] = symbolic_type(array, named)
        return value

    def _accepts_dtypes(self, op: str, operands: Sequence[Value | None]) -> bool:
        """Take bfloat16 too, which seeds are not made of, where the schema does."""
        rules = schema(op, self.opset)
        assert rules
        stand_ins = list(operands)
        for index, operand in enumerate(operands):
            if operand and operand.dtype == "bfloat16":
                if "tensor(bfloat16)" not in rules.inputs[min(index, len(rules.inputs) - 1)].types:
                    return False
                stand_ins[index] = Value(operand.name, np.empty(0, np.float16))
        return super()._accepts_dtypes(op, stand_ins)

    def data(self, like: Value, shape: Sequence[int]) -> Value:
        """Add a further operand that is known only at run time."""
        return self.either(self.tensors.values(like.dtype, tuple(shape)), runtime=0 if self.strays() else 1)

    def weight(self, like: Value, shape: Sequence[int]) -> Value:
        """Add a constant operand."""
        shape = tuple(shape)
        return self.either(self.tensors.values(like.dtype, shape), runtime=1 if self.strays(0.05) else 0)

    def broadcast(self, like: Value, usual: Sequence[int]) -> Shape:
        """Return the `usual` shape for an operand beside `like`, or another that broadcasts with it."""
        if not self.strays(0.3):
            return tuple(usual)
        return (
            self.tensors.enlarging(like.shape) if self.chance(0.4) else self.tensors.broadcasting(like.shape)
        )

    def scalar(self, like: Value, value: float) -> Value:
        """Add a constant of one element, which may have any rank, or be a little off."""
        shape = (1,) * self.rng.randint(1, like.rank + 1) if self.strays(0.12) else ()
        if self.strays(0.03):
            value = self.one_of(-value, value * 2, value + 0.5, 0, 1)
        if like.dtype[0] == "u":
            value = abs(value)
        return self.either(np.full(shape, value, like.dtype), runtime=1 if self.strays(0.03) else 0)

    def binary(self, op: str, x: Value, y: Value | float) -> Value:
        """Add a node whose operands may be swapped if that keeps the meaning, and rarely if it does not."""
        other = y if isinstance(y, Value) else self.scalar(x, y)
        swap = self.strays(0.4 if op in ("Add", "Mul") else 0.03)
        return self.op(op, other, x) if swap else self.op(op, x, other)

    def commuted(self, op: str, x: Value, y: Value | float) -> Value:
        """Add a node with its operands in either order, where the pass takes both."""
        return self.op(op, *self.rng.sample([x, y if isinstance(y, Value) else self.scalar(x, y)], 2))

    def buffer(self, x: Value) -> Value:
        """Add some unary node. Many rewrites leave a node alone if it touches the graph's inputs or outputs."""
        if x.dtype == "bool":
            return self.op("Not", x)
        return self.op("Abs" if x.dtype[0] == "u" else self.one_of("Neg", "Abs"), x)

    def last_axis(self, x: Value) -> list[int]:
        return self.axes(x.rank) if self.strays(0.15) else [self.signed(x.rank - 1, x.rank)]

    def permutation(self, usual: Sequence[int]) -> list[int]:
        return self.rng.sample(usual, len(usual)) if self.strays(0.3) else list(usual)


Build = Callable[[Template], Any]


@dataclass(frozen=True)
class ShippedPattern:
    """A template, with the passes that it aims at and the opsets at which they fire."""

    name: str
    #: The passes of `compiler` that it aims at. Which of them fires may depend on the opset. A pattern without
    #: any is there for its kernels.
    targets: tuple[str, ...]
    opsets: range
    #: Returns the pattern's output, or a list of them.
    build: Build
    compiler: str = "onnxruntime"
    #: The only compilers that it is drawn for, if others do not read its operators or do nothing with them.
    only_for: tuple[str, ...] = ()


class PatternInstance(NamedTuple):
    """One graph that a template has built."""

    graph: Graph
    #: It left the canonical form in a way that may rightly stop the pass.
    strayed: bool


#: The patterns that keep to the standard.
PATTERNS: list[ShippedPattern] = []
#: The patterns with ONNX Runtime's own operators.
VENDOR_PATTERNS: list[ShippedPattern] = []


def pattern(
    *targets: str,
    since: int = 11,
    until: int = 99,
    compiler: str = "onnxruntime",
    only_for: tuple[str, ...] = (),
) -> Callable[[Build], Build]:
    """Enter the decorated template in `PATTERNS`, for these passes and opsets."""

    def register(build: Build) -> Build:
        PATTERNS.append(
            ShippedPattern(build.__name__, targets, range(since, until + 1), build, compiler, only_for)
        )
        return build

    return register


def vendor_pattern(*targets: str, since: int = 14, openvino: bool = True) -> Callable[[Build], Build]:
    """Enter the decorated template in `VENDOR_PATTERNS`, for ONNX Runtime, and for OpenVINO if that reads it."""
    compilers = VENDOR_READERS if openvino else ("onnxruntime",)

    def register(build: Build) -> Build:
        VENDOR_PATTERNS.append(
            ShippedPattern(build.__name__, targets, range(since, 100), build, only_for=compilers)
        )
        return build

    return register


def instantiate(pattern: ShippedPattern, context: Builder, stray: bool = True) -> PatternInstance | None:
    """Return one instance at the opset of `context`, or None if this draw does not give a valid one."""
    # Canonical instances are of float32, so a selection without it can only be met by straying.
    template = Template(context, stray and (context.chance(_STRAYING) or "float32" not in context.dtypes()))
    try:
        results = pattern.build(template)
    except Invalid:
        context.unselected = template.unselected
        return None
    template.graph.outputs = [value.name for value in (results if isinstance(results, list) else [results])]
    graph = template.graph
    if graph.symbolic:
        graph.symbolic.update((name, symbolic_type(graph.values[name])) for name in graph.outputs)
    if context.opset in pattern.opsets:
        return PatternInstance(graph, template.strayed)
    # The reference takes attributes and element types that this opset does not have.
    try:
        validate(graph.standard_part().to_model())
    except InvalidProgram:
        return None
    return PatternInstance(graph, strayed=True)
