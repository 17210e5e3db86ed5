"""Copies layers of a model into a builder, with short extents and new weights."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import helper

from .....core.case import Array
from .....core.errors import Unevaluable
from .....programs.onnx.generation.builder import Builder
from .....programs.onnx.graph import mutable_operands, versions
from .....programs.onnx.graph.graph import symbolic_type
from .....programs.onnx.nodes.node import Node, attributes_of, with_attribute
from .....programs.onnx.nodes.schemas import FLOATS
from .....programs.onnx.nodes.tensors import Shape
from .....programs.onnx.operators import GENERATED
from .....programs.onnx.operators.node_builder import Invalid, Value
from .....programs.onnx.reference.kernels import kernel
from ..patterns.decoders import weights
from ..patterns.decoders.decoder import ROOM
from ..patterns.decoders.experts import fused_mixture
from ..patterns.template import VENDOR_READERS, Template
from .outline import Outline
from .tracing import BATCH, PAST, SEQUENCE, SYMBOLS

_KEPT_EXTENT = 4
#: The attributes whose values are extents.
_EXTENTS = ("kv_num_heads", "num_heads", "q_num_heads", "qkv_hidden_sizes", "rotary_embedding_dim", "split")
#: The operators whose weights are packed, and so cannot be drawn one by one.
_PACKED = ("GatherBlockQuantized", "MatMulNBits", "MoE", "QMoE")
#: Shape arithmetic is followed back through at most this many nodes.
_DEEPEST = 12


class SliceCopier:
    """Gives each long extent a short one, which later nodes, shapes and attributes follow."""

    def __init__(self, context: Builder, outline: Outline) -> None:
        self._b = b = Template(context, stray=False)
        b.room = max(context.room, ROOM)
        self._outline = outline
        self._values: dict[str, Value] = {}
        self._extents = dict(outline.pinned)
        #: Whether symbolic extents stay so, and shapes are computed from them as in the model.
        self._dynamic = b.chance(0.7)
        # With a past, `GroupQueryAttention` takes several new tokens only for a batch of one.
        self._extents[BATCH] = 1 if outline.pinned else b.one_of(1, 2, 2, 3)
        self._extents.update((length, b.small_extent()) for length in (SEQUENCE, PAST))

    def copy(self, layers: list[Node]) -> Builder:
        """Return a builder with those of the layers that fit."""
        b, graph = self._b, self._b.graph
        for layer in layers:
            with suppress(Invalid):
                self._attempt(layer)
        if graph.symbolic:
            made = (name for node in graph.nodes for name in node.outputs if name)
            graph.symbolic.update((name, symbolic_type(graph.values[name])) for name in made)
        return b

    def _attempt(self, node: Node, depth: int = 0) -> None:
        """Copy a node, or leave no trace of it and raise `Invalid`."""
        before = dict(self._values)
        with self._b.attempt():
            results = self._add(node, depth)
            if not all(result.array.size for result in results):
                raise Invalid
            self._values.update(zip(filter(None, node.outputs), results, strict=True))
            return
        self._values = before
        raise Invalid

    def _add(self, node: Node, depth: int) -> list[Value]:
        """Copy a node, with new leaves for the operands that no copied node gives."""
        b, outline = self._b, self._outline
        if node.is_vendors and (b.selection.compiler not in VENDOR_READERS or b.selection.ops):
            raise Invalid
        if node.op != "GatherBlockQuantized":
            self._operand(node, 0, depth)
        for name in reversed(node.inputs):
            if name in self._values:
                self._extents.update(zip(outline.types[name].shape, self._values[name].shape, strict=False))
        if node.is_vendors and node.op in _PACKED:
            return [self._repacked(node)]
        if node.op == "Conv":
            node = self._regrouped(node)
        for name, attribute in attributes_of(node).items():
            if name in _EXTENTS:
                shortened = self._shortened(np.array(helper.get_attribute_value(attribute)))
                node = with_attribute(node, name, shortened.tolist())
        inputs = tuple(name and self._operand(node, i, depth).name for i, name in enumerate(node.inputs))
        copy = replace(
            node, inputs=inputs, outputs=tuple(name and b.fresh_name("v") for name in node.outputs)
        )
        if node.op == "Reshape" and len(inputs) > 1:
            with b.attempt():
                return self._append(copy)
            copy = replace(copy, inputs=(inputs[0], self._target(node).name))
        return self._append(copy)

    def _append(self, node: Node) -> list[Value]:
        """Add a node that is written for the model's opset."""
        b = self._b
        old = replace(b.graph, opsets=self._outline.graph.opsets)
        try:
            return b.add(node if node.domain else versions.moved(old, node, b.opset))
        except Unevaluable as error:
            raise Invalid from error

    # Extents.

    def _short(self, extent: int) -> int:
        """Return the short extent that stands for one of the model's."""
        b = self._b
        if extent <= _KEPT_EXTENT:
            return self._extents.get(extent, extent)
        if extent not in self._extents:
            if composition := self._outline.compositions.get(extent):
                self._extents[extent] = composition.combine(map(self._short, composition.parts))
            else:
                self._extents[extent] = min(extent, max(b.one_of(4, 6, 8, 8), b.small_extent()))
        return self._extents[extent]

    def _shortened(self, numbers: Array) -> Array:
        """Return extents, or bounds of slices, for the short tensors. Axes and open ends stay as they are."""

        def shortened(n: int) -> int:
            if not _KEPT_EXTENT < abs(n) < 2**31 - 1:
                return n
            return self._short(n) if n > 0 else -self._short(-n)

        return np.array([shortened(n) for n in numbers.ravel().tolist()], numbers.dtype).reshape(
            numbers.shape
        )

    def _target(self, node: Node) -> Value:
        """Add a target for a `Reshape` in which the extent that the operand does not have takes up what is left."""
        before, after = (self._outline.types[name].shape for name in (node.inputs[0], node.outputs[0]))
        left = max(range(len(after)), key=lambda axis: (after[axis] not in before, after[axis]), default=None)
        return self._b.ints([-1 if axis == left else self._short(n) for axis, n in enumerate(after)])

    # Operands.

    def _operand(self, node: Node, position: int, depth: int = 0) -> Value:
        name = node.inputs[position]
        if node.is_vendors and (fitted := self._bookkeeping(node, position)):
            return fitted
        if name not in self._values:
            self._values[name] = self._computed(name, depth) or self._leaf(node, position)
        return self._values[name]

    def _computed(self, name: str, depth: int) -> Value | None:
        """Copy the shape arithmetic that gives an operand, if there is any and it gives the short extents too."""
        outline = self._outline
        known = outline.graph.constants.get(name)
        if known is None or name not in outline.variable or not self._dynamic or depth > _DEEPEST:
            return None
        before = dict(self._values)
        with self._b.attempt():
            if outline.makers[name].op not in GENERATED:
                raise Invalid
            self._attempt(outline.makers[name], depth + 1)
            if known.dtype == np.int64 and not np.array_equal(
                self._values[name].array, self._shortened(known)
            ):
                raise Invalid
            return self._values[name]
        self._values = before
        return None

    def _leaf(self, node: Node, position: int) -> Value:
        """Add a leaf for an operand. A small constant keeps its values, and anything else is drawn."""
        b, outline, name = self._b, self._outline, node.inputs[position]
        dtype, old = outline.types[name]
        shape, known = tuple(map(self._short, old)), outline.graph.constants.get(name)
        steers = not mutable_operands.data_operands(outline.graph, node)[position]
        if known is not None and dtype == "int64":
            return b.constant(self._shortened(known))
        if known is not None and (steers or known.shape == shape):
            return b.constant(known)
        if steers and not node.is_vendors:
            raise Invalid
        if name not in outline.variable and (stored := self._dequantised(name, shape)):
            return stored
        # Such integers are tokens, positions or masks, which later nodes use as indices.
        is_index = name in outline.variable and dtype in ("int32", "int64")
        is_open = mutable_operands.open_operands(outline.graph, node)[position] and node.op not in (
            "Log",
            "Sqrt",
        )
        array = self._drawn(dtype, shape, positive=is_index or not is_open)
        if name not in outline.variable:
            return b.constant(array)
        return b.symbolic(array, *(SYMBOLS.get(n) for n in old if self._dynamic))

    def _drawn(self, dtype: str, shape: Shape, positive: bool = False) -> Array:
        """Draw values in this dtype, or for floats in another one if that is not selected."""
        b = self._b
        if math.prod(shape) > b.room:
            raise Invalid
        if dtype in FLOATS and dtype not in b.dtypes():
            dtype = next((other for other in FLOATS if other in b.dtypes()), dtype)
        if dtype not in b.dtypes():
            raise Invalid
        if dtype in FLOATS:
            return b.tensors.uniform(dtype, shape, 0.1, 2) if positive else b.tensors.values(dtype, shape)
        return b.tensors.uniform(dtype, shape, 0, 1 if positive or dtype == "bool" else 9)

    def _dequantised(self, name: str, shape: Shape) -> Value | None:
        """Draw a matrix of weights in the quantised form that the model stores it in, if it does."""
        b, outline = self._b, self._outline
        maker = outline.makers.get(name)
        if not maker or maker.op != "DequantizeLinear" or len(shape) != 2 or b.opset < 21:
            return None
        attributes, stored = (
            kernel(maker, outline.graph.opsets).attributes,
            outline.types[maker.inputs[0]].dtype,
        )
        if stored not in ("int4", "uint4", "int8", "uint8"):
            return None
        axis, block = attributes.get("axis", 1) % 2, attributes.get("block_size")
        dtype = outline.types[name].dtype
        return weights.dequantised(
            b, dtype, shape, axis if block else 1 - axis, stored, 16 if block else None
        )

    def _bookkeeping(self, node: Node, position: int) -> Value | None:
        """Add an operand of a vendor's attention that must agree with the short lengths, if this is one."""
        b, outline = self._b, self._outline
        rules = outline.graph.schema(node)
        formal = rules.inputs[position].name if rules and position < len(rules.inputs) else ""
        dtype, old = outline.types[node.inputs[position]]
        if formal in ("mask", "mask_index", "key_padding_mask"):
            shape = tuple(map(self._short, old))
            return b.input(np.full(shape, self._short(SEQUENCE) if len(shape) == 1 else 1, dtype))
        if formal in ("cos_cache", "sin_cache", "position_embedding"):
            return b.constant(self._drawn(dtype, (self._short(PAST + SEQUENCE) + 1, self._short(old[-1]))))
        if formal in ("seqlens_k", "total_sequence_length") and node.outputs[1:2] and node.outputs[1]:
            past = self._short(outline.types[node.inputs[3]].shape[2]) if node.inputs[3] else 0
            batch, length = self._values[node.inputs[0]].shape[:2]
            if formal == "seqlens_k":
                return b.input(np.full(batch, past + length - 1, np.int32))
            return b.input(np.array(past + length, np.int32))
        return None

    # Operators whose weights must fit each other.

    def _regrouped(self, node: Node) -> Node:
        """Fit a convolution to its short operand, and draw its weights.

        A depthwise one stays so, and a grouped one keeps as many groups as fit.
        """
        b, (x, w, *bias) = self._b, node.inputs
        dtype, (maps, depth, *window) = self._outline.types[w]
        group, channels = getattr(attributes_of(node).get("group"), "i", 1), self._values[x].shape[1]
        group = channels if group > 1 and depth == 1 else math.gcd(group, channels)
        maps = -(-self._short(maps) // group) * group
        self._values[w] = b.constant(self._drawn(dtype, (maps, channels // group, *window)))
        if any(bias):
            self._values[bias[0]] = b.constant(self._drawn(dtype, (maps,)))
        return with_attribute(node, "group", group if group > 1 else None)

    def _repacked(self, node: Node) -> Value:
        """Add an operator of the same kind for the short extents, with new packed weights."""
        b = self._b
        dtype, result = self._outline.types[node.outputs[0]]
        if node.op == "GatherBlockQuantized":
            return weights.packed_lookup(b, dtype, self._operand(node, 1), 10, self._short(result[-1]))
        x = self._values[node.inputs[0]]
        if node.op != "MatMulNBits":
            return fused_mixture(b, x, self._operand(node, 1), 16, packed=node.op == "QMoE")
        attributes = kernel(node, self._outline.graph.opsets).attributes
        form = attributes["bits"], min(attributes["block_size"], 32), attributes["accuracy_level"]
        return weights.Packed(b, x.dtype, x.shape[-1], self._short(result[-1]), *form).times(x)
