"""Draws a model's weights, as floats or in the forms that quantisers leave. All keep activations near 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from ......core.case import Array
from ......programs.onnx.nodes.tensors import Shape
from ......programs.onnx.operators.node_builder import Invalid, Value
from ..template import Template


def normal(t: Template, dtype: str, shape: Shape, spread: float = 1, mean: float = 0) -> Array:
    if np.prod(shape) > t.room:
        raise Invalid
    return t.tensors.numpy.normal(mean, spread, shape).astype(dtype)


def dense(t: Template, dtype: str, *shape: int, depth: int = 0) -> Value:
    """Add float weights for sums of `depth` terms, by default as many as the first axis has."""
    return t.constant(normal(t, dtype, shape, (depth or shape[0]) ** -0.5))


def gain(t: Template, dtype: str, width: int) -> Value:
    """Add the scale of a normalisation."""
    return t.constant(normal(t, dtype, (width,), 0.3, mean=1))


def bias(t: Template, dtype: str, *shape: int) -> Value:
    return t.constant(normal(t, dtype, shape, 0.5))


def steps(t: Template, dtype: str, shape: Shape) -> Value:
    """Add integers from the whole range of a type of 4 or 8 bits."""
    if np.prod(shape) > t.room:
        raise Invalid
    count = 2 ** int(dtype[-1])
    low = 0 if dtype.startswith("u") else -count // 2
    return t.constant(t.tensors.numpy.integers(low, low + count, shape).astype(dtype))


def scales(t: Template, dtype: str, shape: Shape, bits: int, depth: int) -> Value:
    """Add the scales for weights of so many bits, in sums of `depth` terms."""
    usual = 3 / 2**bits / depth**0.5
    return t.constant(t.tensors.numpy.uniform(usual / 2, usual * 1.5, shape).astype(dtype))


def block_size(t: Template, depth: int) -> int:
    """Draw a block size, which may leave a remainder but is seldom above the depth."""
    return t.one_of(*(size for size in (16, 32, 32, 64, 128, 256) if size <= max(depth, 32)))


def dequantised(t: Template, dtype: str, shape: Shape, axis: int, stored: str, block: int | None) -> Value:
    """Add a `DequantizeLinear` of a matrix, with a scale for each block along `axis`, or else for all along it."""
    depth = shape[axis]
    extents: Shape = (shape[1 - axis],)
    if block:
        extents = tuple(-(-n // block) if at == axis else n for at, n in enumerate(shape))
    zero = steps(t, stored, extents) if stored.startswith("u") or t.chance(0.3) else None
    operands = steps(t, stored, shape), scales(t, dtype, extents, int(stored[-1]), depth), zero
    return t.unchecked("DequantizeLinear", *operands, axis=axis if block else 1 - axis, block_size=block)


def decompressed(t: Template, dtype: str, rows: int, depth: int) -> Value:
    """Add a matrix that is cast from bytes, shifted and scaled, for each row or for groups within it."""
    group = t.one_of(*(size for size in (16, 32, 64, depth) if depth % size == 0))
    shape = (rows, depth) if group == depth else (rows, depth // group, group)
    stored = t.one_of("uint8", "int8")
    w = t.cast(steps(t, stored, shape), dtype)
    if stored == "uint8":
        w = t.op("Sub", w, t.cast(steps(t, stored, (*shape[:-1], 1)), dtype))
    w = t.op("Mul", w, scales(t, dtype, (*shape[:-1], 1), 8, depth))
    return w if group == depth else t.reshape(w, rows, depth)


class Packed:
    """The operands and attributes of a `MatMulNBits`."""

    def __init__(
        self, t: Template, dtype: str, depth: int, columns: int, bits: int, block: int, level: int
    ) -> None:
        blocks = -(-depth // block)
        self._t = t
        packed = steps(t, "uint8", (columns, blocks, block * bits // 8))
        # Older exporters flatten the scales and the zero points.
        flat = t.chance(0.3)
        scale = scales(t, dtype, (columns * blocks,) if flat else (columns, blocks), bits, depth)
        zero = None
        if t.chance(0.4):
            width = -(-blocks * bits // 8)
            zero = steps(t, "uint8", (columns * width,) if flat else (columns, width))
        elif bits == 4 and t.chance(0.15):
            zero = t.constant(normal(t, dtype, scale.shape, mean=8))
        self._operands = packed, scale, zero
        self._attributes: dict[str, Any] = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        self._attributes["accuracy_level"] = level or None

    def times(self, x: Value, added: Value | None = None) -> Value:
        return self._t.vendor("MatMulNBits", x, *self._operands, None, added, **self._attributes)[0]


def packed_lookup(t: Template, dtype: str, ids: Value, rows: int, width: int) -> Value:
    """Add a `GatherBlockQuantized` from a table with a scale for each block of a row."""
    block = block_size(t, width)
    blocks = -(-width // block)
    stored, bits = t.one_of(
        ("uint8", 4), ("uint8", 8), *([("int4", 4), ("uint4", 4)] if t.opset >= 21 else [])
    )
    in_bytes = stored == "uint8"
    table = steps(t, stored, (rows, width * bits // 8 if in_bytes else width))
    zero = steps(t, stored, (rows, -(-blocks * bits // 8) if in_bytes else blocks)) if t.chance(0.5) else None
    scale = scales(t, dtype, (rows, blocks), bits, 1)
    attributes: dict[str, Any] = {
        "block_size": block,
        "gather_axis": 0,
        "quantize_axis": 1,
        "bits": 8 if bits == 8 else None,
    }
    return t.vendor("GatherBlockQuantized", table, ids, scale, zero, **attributes)[0]
