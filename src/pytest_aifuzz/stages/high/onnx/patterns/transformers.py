"""The embedding and the attention of an encoder."""

from __future__ import annotations

import math

import numpy as np

from .....programs.onnx.operators.node_builder import Value
from .normalisation import layer_normalised
from .template import Template, pattern


def _dense(t: Template, x: Value) -> Value:
    width = x.shape[-1]
    return t.binary("Add", t.op("MatMul", x, t.weight(x, (width, width))), t.weight(x, (width,)))


def _mask_bias(t: Template, like: Value, batch: int, length: int) -> Value:
    """Build the bias that hides masked scores.

    The fused kernel takes the mask for zeros and ones, so it is made to be, whatever feeds the pattern.
    """
    kept = t.op(
        "Greater", t.data(like, (1 if t.strays(0.2) else batch, length)), t.constant(-0.7, like.dtype)
    )
    mask = t.cast(kept, t.one_of("int32", "int64"))
    mask = t.with_axes("Unsqueeze", t.with_axes("Unsqueeze", mask, [1]), [3 if t.strays(0.2) else 2])
    hidden = t.op("Sub", t.scalar(like, 1), t.cast(mask, like.dtype))
    return t.binary("Mul", hidden, t.one_of(-1, -100, 2) if t.strays(0.4) else -10000)


def _attention(t: Template, x: Value, heads: int) -> Value:
    """Build a block of self-attention, from its layer normalisation to its residual."""
    batch, length, width = x.shape
    x = layer_normalised(t, x)

    def split(perm: list[int]) -> Value:
        parts = t.reshape(_dense(t, x), 0, t.one_of(0, -1), heads, width // heads)
        return t.op("Transpose", parts, perm=t.permutation(perm))

    scores = t.binary(
        "Div", t.op("MatMul", split([0, 2, 1, 3]), split([0, 2, 3, 1])), math.sqrt(width // heads)
    )
    scores = t.binary("Add", scores, _mask_bias(t, x, batch, length))
    weights = t.op("Softmax", scores, axis=t.axis(4) if t.strays(0.5) else 3)
    merged = t.op("Transpose", t.op("MatMul", weights, split([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return t.binary("Add", _dense(t, t.reshape(merged, 0, 0, width)), x)


@pattern("AttentionFusion", until=12)
def self_attention(t: Template) -> Value:
    """Build self-attention, mostly with hidden extents.

    With all extents known, recent releases turn the projections into `Gemm` first.
    """
    t.stray_scale = 0.15
    heads = t.one_of(1, 2, 3)
    x = t.shaped(t.one_of(1, 2), t.extent(2), heads * t.one_of(2, 4))
    return _attention(t, x if t.strays(1) else t.opaque(x), heads)


def _positions(t: Template, ids: Value) -> Value:
    """Build 0, 1, 2, ... in each row, from the shape of `ids`."""
    length = t.op("Gather", t.op("Shape", ids), t.ints(1))
    counted = t.op("Range", t.ints(int(t.strays(0.5))), length, t.ints(1))
    return t.op("Expand", t.with_axes("Unsqueeze", counted, [0]), t.op("Shape", ids))


@pattern("EmbedLayerNormFusion", until=12)
def embedding(t: Template) -> Value:
    """Build the embeddings of words and positions, and an attention after them.

    They are fused only in front of a fused attention.
    """
    t.stray_scale = 0.1
    batch, length, heads = t.one_of(1, 2), t.extent(2), t.one_of(1, 2)
    like, dtype, static = t.shaped(1), t.dtype(("int32", "int64")), t.strays(3)
    width = heads * t.one_of(2, 4)

    def looked_up(rows: int) -> tuple[Value, Value]:
        ids = t.input(t.tensors.uniform(dtype, (batch, length), -rows if t.strays(1) else 0, rows - 1))
        ids = ids if static else t.opaque(ids)
        return ids, t.op("Gather", t.weight(like, (rows, width)), ids)

    ids, words = looked_up(t.one_of(10, 16))
    if static and t.chance(0.5):
        placed = t.weight(like, t.one_of((batch, length, width), (1, length, width), (length, width)))
    else:
        positions = t.ints(np.tile(np.arange(length), (batch, 1))) if static else _positions(t, ids)
        placed = t.op("Gather", t.weight(like, (length + t.one_of(0, 3), width)), positions)
    total = t.binary("Add", words, placed)
    if t.chance(0.6):
        total = t.binary("Add", total, looked_up(t.one_of(2, 10))[1])
    return _attention(t, total, heads)
