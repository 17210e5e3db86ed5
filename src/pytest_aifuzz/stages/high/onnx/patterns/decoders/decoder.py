"""The configuration of one small language model, and the layers that all its blocks are made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ......core.case import Array
from ......programs.onnx.operators.node_builder import Value
from ..template import Template
from . import weights

#: The fewest elements that a tensor must be allowed, for heads of 16 features and blocks of 32 weights.
ROOM = 2**14
#: The lowest value of each dtype, with which exporters hide a score.
LOWEST = {"float32": -3.4028234663852886e38, "float16": -65504.0, "bfloat16": -3.3895313892515355e38}
BATCH, SEQUENCE, PAST = "batch_size", "sequence_length", "past_sequence_length"
TOTAL = f"{PAST} + {SEQUENCE}"

Layer = Callable[[Value], Value]


class Decoder:
    """Draws the sizes, the dtype and the form of the weights, and builds layers that keep to them."""

    def __init__(
        self, t: Template, forms: Sequence[str] = (), halves: Sequence[str] = ("float16", "bfloat16")
    ):
        """`forms` are those of `_layer` to draw from, and `halves` the dtypes to draw beside float32."""
        self.t = t
        self.dtype = self._dtype(halves)
        t.stray_scale = 0.1
        large, t.room = t.room > ROOM, max(t.room, ROOM)
        widest = math.isqrt(t.room // 4)
        self.head_size = t.one_of(
            *(n for n in ((32, 64, 80, 96, 128) if large else (16, 16, 32)) if n <= widest)
        )
        layouts = [(1, 1), (2, 1), (2, 1), (2, 2), (3, 1), (4, 1), (4, 2), (4, 2), (6, 2), (8, 2)]
        self.heads, self.groups = t.one_of(*(pair for pair in layouts if pair[0] * self.head_size <= widest))
        self.width = self.heads * self.head_size
        #: The width inside a feed-forward block.
        self.inner = 16 * t.rng.randint(1, self.width // 8)
        self.batch = t.one_of(1, 1, 2, 3)
        longest = min(
            math.isqrt(t.room // (4 * self.batch * self.heads)), t.room // (4 * self.batch * self.width)
        )
        self.length = min(t.small_extent(), longest)
        self.past = min(t.one_of(0, *(t.small_extent() for _ in range(5))), longest)
        #: Whether the batch and the lengths are symbolic, and so computed from shapes.
        self.dynamic = t.chance(0.8)
        self.form = t.one_of(*(forms or self._standard_forms()))
        self._layers: dict[str, Layer] = {}

    def _dtype(self, halves: Sequence[str]) -> str:
        t = self.t
        allowed = [dtype for dtype in halves if dtype in t.dtypes()]
        # No selection can name bfloat16, and `Cast` has it since opset 13.
        if "bfloat16" in halves and not t.selection.dtypes and t.opset >= 13 and t.chance(0.5):
            allowed.append("bfloat16")
        if allowed and ("float32" not in t.dtypes() or t.strays(0.55)):
            t.strayed = True
            return t.one_of(*allowed)
        return t.dtype(["float32"])

    def _standard_forms(self) -> list[str]:
        if self.t.selection.dtypes or self.t.selection.ops:
            return ["float"]
        forms = ["float", "float", "float", "adapted", "decompressed"]
        if self.t.opset >= 21:
            forms += ["blocks", "blocks", "blocks", "columns"]
        return [*forms, "half"] if self.dtype == "float32" and self.t.opset >= 13 else forms

    # Inputs and outputs.

    def input(self, array: Array, *symbols: str | None) -> Value:
        """Add an input. Python has no bfloat16, so floats for that dtype come as float32 and are cast."""
        x = self.t.symbolic(array, *(symbols if self.dynamic else ()))
        return self.t.cast(x, self.dtype) if self.dtype == "bfloat16" and x.dtype == "float32" else x

    def activations(self, shape: tuple[int, ...], *symbols: str | None) -> Value:
        t, dtype = self.t, "float32" if self.dtype == "bfloat16" else self.dtype
        values = t.tensors.values(dtype, shape) if t.chance(0.15) else weights.normal(t, dtype, shape)
        return self.input(values, *symbols)

    def hidden_states(self, length: int = 0, symbol: str | None = SEQUENCE) -> Value:
        return self.activations((self.batch, length or self.length, self.width), BATCH, symbol)

    def tokens(self, rows: int, dtype: str = "int64") -> Value:
        return self.input(
            self.t.tensors.uniform(dtype, (self.batch, self.length), 0, rows - 1), BATCH, SEQUENCE
        )

    def cache(self) -> list[Value]:
        """Add the keys and the values of the tokens so far."""
        shape = (self.batch, self.groups, self.past, self.head_size)
        return [self.activations(shape, BATCH, None, PAST) for _ in range(2)]

    def outputs(self, *values: Value) -> list[Value]:
        return [self.t.cast(y, "float32") if y.dtype == "bfloat16" else y for y in values]

    def constant(self, data: Array | float) -> Value:
        return self.t.constant(np.asarray(data).astype(self.dtype))

    # Shape arithmetic.

    def extent(self, x: Value, axis: int) -> Value:
        """Add an extent of `x` as a scalar."""
        t = self.t
        if not self.dynamic:
            return t.ints(x.shape[axis])
        return t.op("Gather", t.op("Shape", x), t.ints(axis), axis=0)

    def shape(self, *extents: Value | int) -> Value:
        """Add a shape of scalars and numbers."""
        t = self.t
        if not self.dynamic:
            return t.ints([n if isinstance(n, int) else n.array.item() for n in extents])
        parts = [t.ints([n]) if isinstance(n, int) else t.with_axes("Unsqueeze", n, [0]) for n in extents]
        return t.op("Concat", *parts, axis=0)

    def view(self, x: Value, *extents: Value | int) -> Value:
        return self.t.op("Reshape", x, self.shape(*extents))

    def part(self, x: Value, start: int, end: int | None, step: int = 1) -> Value:
        """Add a slice along the last axis."""
        bounds = (start, 2**63 - 1 if end is None else end, x.rank - 1, step)
        return self.t.op("Slice", x, *(self.t.ints([n]) for n in bounds))

    # Layers.

    def linear(self, name: str, x: Value, columns: int, biased: bool = False) -> Value:
        """Apply a linear layer. One name stands for the same weights in each step."""
        if name not in self._layers:
            product = self._layer(x.shape[-1], columns)
            added = weights.bias(self.t, self.dtype, columns) if biased else None
            self._layers[name] = lambda h: self.t.commuted("Add", product(h), added) if added else product(h)
        return self._layers[name](x)

    def _layer(self, depth: int, columns: int) -> Layer:
        """Add the weights of a product in the model's form, and return what multiplies by them."""
        t, dtype, form = self.t, self.dtype, self.form
        if form in ("packed", "packed for int8"):
            bits, block = t.one_of(4, 4, 4, 4, 8, 8, 2), weights.block_size(t, depth)
            level = 4 if form == "packed for int8" else t.one_of(0, 0, 1)
            return weights.Packed(t, dtype, depth, columns, bits, block, level).times
        if form in ("blocks", "columns"):
            size = weights.block_size(t, depth) if form == "blocks" else None
            stored = t.one_of("int4", "uint4", "int8", "uint8")
            w = weights.dequantised(t, dtype, (depth, columns), 0, stored, size)
        elif form == "decompressed":
            w = t.op("Transpose", weights.decompressed(t, dtype, columns, depth), perm=[1, 0])
        elif form == "half":
            w = t.cast(weights.dense(t, t.one_of("float16", "bfloat16"), depth, columns), dtype)
        else:
            w = weights.dense(t, dtype, depth, columns)
        if form != "adapted":
            return lambda x: t.op("MatMul", x, w)
        # A low-rank adapter beside the layer.
        rank = t.one_of(2, 4, 8)
        down, up = weights.dense(t, dtype, depth, rank), weights.dense(t, dtype, rank, columns)
        return lambda x: t.op(
            "Add", t.op("MatMul", x, w), t.binary("Mul", t.op("MatMul", t.op("MatMul", x, down), up), 0.5)
        )

    def rms_norm(self, x: Value) -> Value:
        """Build an RMS normalisation, which takes its statistics in float32."""
        t = self.t
        scale, epsilon = weights.gain(t, self.dtype, x.shape[-1]), t.one_of(1e-5, 1e-6)
        if t.opset >= 23 and t.chance(0.5):
            return t.op("RMSNormalization", x, scale, axis=-1, epsilon=epsilon)
        wide = t.cast(x, "float32") if self.dtype != "float32" or t.chance(0.5) else x
        variance = t.with_axes("ReduceMean", t.binary("Pow", wide, 2), [-1], keepdims=1)
        root = t.op("Sqrt", t.binary("Add", variance, epsilon))
        inverse = (
            t.op("Reciprocal", root)
            if t.opset >= 18 and t.chance(0.5)
            else t.op("Div", t.scalar(root, 1), root)
        )
        y = t.binary("Mul", wide, inverse)
        return t.op("Mul", scale, y if wide is x else t.cast(y, self.dtype))

    def silu(self, x: Value) -> Value:
        return self.t.binary("Mul", x, self.t.op("Sigmoid", x))

    def gated_mlp(self, x: Value, activation: Layer | None = None, name: str = "") -> Value:
        """Build a gated feed-forward block, whose first two projections may be one."""
        t = self.t
        if t.chance(0.3):
            both = self.linear(f"{name}gate and up", x, 2 * self.inner)
            halves = t.ints([self.inner] * 2) if t.opset >= 13 else None
            gate, up = t.multi("Split", 2, both, halves, axis=-1)
        else:
            gate, up = (self.linear(name + part, x, self.inner) for part in ("gate", "up"))
        return self.linear(f"{name}down", t.binary("Mul", (activation or self.silu)(gate), up), x.shape[-1])

    def angles(self, positions: int, features: int) -> Array:
        """Return the rotary angle of each pair of features at each position."""
        frequencies = 10000.0 ** -(np.arange(0, features, 2) / features)
        return np.outer(np.arange(positions), frequencies)

    def rotary_tables(self, features: int) -> list[Value]:
        """Add the cosines and the sines of the angles, for more positions than the steps need."""
        positions = min(2 * (self.past + self.length) + 16, self.t.room // features)
        return [self.constant(wave(self.angles(positions, features))) for wave in (np.cos, np.sin)]

    def steps(self) -> list[tuple[int, str | None]]:
        """Draw the length and its symbol for each step: a prompt, and perhaps some single tokens after it."""
        return [(self.length, SEQUENCE), *[(1, None)] * self.t.one_of(0, 0, 0, 1, 1, 2)]
