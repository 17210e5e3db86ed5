"""Decoders as the builder of onnxruntime-genai writes them, with ONNX Runtime's own operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from ......programs.onnx.operators.node_builder import Value
from ..template import Template, vendor_pattern
from . import weights
from .decoder import BATCH, SEQUENCE, TOTAL, Decoder

_FORMS = ("float", "float", "packed", "packed", "packed for int8")


def _decoder(t: Template, forms: tuple[str, ...] = _FORMS) -> Decoder:
    """Draw a model. On the CPU, the attention and the packed product have no kernel for bfloat16."""
    return Decoder(t, ("float",) if t.selection.dtypes else forms, halves=("float16",))


def _rms_norm(d: Decoder, x: Value) -> Value:
    scale = weights.gain(d.t, d.dtype, x.shape[-1])
    return d.t.vendor("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=1e-6, stash_type=1)[0]


def _skip_norm(d: Decoder, x: Value, skip: Value, with_sum: bool = True) -> list[Value]:
    """Add the normalised sum of a block's result and its residual, and perhaps that sum too."""
    scale, results = weights.gain(d.t, d.dtype, d.width), "y__s" if with_sum else "y"
    return d.t.vendor("SkipSimplifiedLayerNormalization", skip, x, scale, results=results, epsilon=1e-5)


def rotated(
    t: Template, x: Value, positions: Value, tables: list[Value], heads: int, interleaved: int
) -> Value:
    """Add a `RotaryEmbedding`. It is told of the heads only if the tables cover a part of each."""
    features = 2 * tables[0].shape[1]
    is_partial = features < (x.shape[3] if x.rank == 4 else x.shape[2] // heads)
    partial: dict[str, Any] = {"num_heads": heads, "rotary_embedding_dim": features} if is_partial else {}
    return t.vendor("RotaryEmbedding", x, positions, *tables, interleaved=interleaved, **partial)[0]


class _Attention:
    """The options and the weights of one `GroupQueryAttention`, which all steps share."""

    def __init__(self, d: Decoder) -> None:
        t = d.t
        self._d = d
        # Exporters hardly ever give a cache that grows a fixed length.
        d.dynamic = d.dynamic or t.chance(0.75)
        # With a past, the operator takes several new tokens only for a batch of one.
        if d.past and d.batch > 1 and d.length > 1:
            d.batch, d.length = t.one_of((1, d.length), (d.batch, 1))
        self._rotation = t.one_of("inside", "inside", "before", None)
        self._normalised = t.chance(0.15)
        self._packed = self._rotation != "before" and not self._normalised and t.chance(0.5)
        self._tables = d.rotary_tables(
            d.head_size // 2 if d.head_size % 32 == 0 and t.chance(0.3) else d.head_size
        )
        self._interleaved = t.one_of(0, 0, 1)
        self._sink = weights.bias(t, d.dtype, d.heads) if t.chance(0.12) else None
        self._attributes: dict[str, Any] = {
            "num_heads": d.heads,
            "kv_num_heads": d.groups,
            "scale": t.one_of(d.head_size**-0.5, d.head_size**-0.5, None, 0.1),
            "softcap": t.one_of(None, None, None, 2.0, 50.0),
            "local_window_size": t.small_extent() if t.chance(0.3) else -1,
            "smooth_softmax": 1 if t.chance(0.06) else None,
            "do_rotary": int(self._rotation == "inside"),
            "rotary_interleaved": self._interleaved,
        }

    def lengths(self, mask: Value) -> list[Value]:
        """Build each row's last position and the total length from the attention mask."""
        t = self._d.t
        last = t.op("Sub", t.with_axes("ReduceSum", mask, [1], keepdims=t.one_of(0, 1)), t.ints([1]))
        return [
            t.cast(last, "int32"),
            t.cast(t.op("Gather", t.op("Shape", mask), t.ints(1), axis=0), "int32"),
        ]

    def _projected(self, name: str, x: Value, heads: int, positions: Value) -> Value:
        """Build the queries or the keys, with what is done to them outside the operator."""
        d, t = self._d, self._d.t
        y = d.linear(name, x, heads * d.head_size)
        if self._normalised:
            y = t.reshape(_rms_norm(d, t.reshape(y, 0, -1, d.head_size)), 0, -1, heads * d.head_size)
        if self._rotation != "before":
            return y
        return rotated(t, y, positions, self._tables, heads, self._interleaved)

    def step(self, x: Value, cache: list[Value], mask: Value) -> list[Value]:
        """Build one step. Return its result, and the keys and values that the next step starts from."""
        d, t = self._d, self._d.t
        total = d.extent(mask, 1)
        counted = t.op("Range", t.op("Sub", total, d.extent(x, 1)), total, t.ints(1))
        positions = t.op("Expand", counted, d.shape(d.extent(x, 0), 1))
        qkv: list[Value | None]
        if self._packed:
            qkv = [
                d.linear("all", x, (d.heads + 2 * d.groups) * d.head_size, biased=t.chance(0.3)),
                None,
                None,
            ]
        else:
            qkv = [
                self._projected("query", x, d.heads, positions),
                self._projected("key", x, d.groups, positions),
            ]
            qkv.append(d.linear("value", x, d.groups * d.head_size))
        rotary: list[Value | None] = [None] * 3
        if self._rotation == "inside":
            rotary = [*self._tables, positions if t.chance(0.2) else None]
        bias = None
        if not self._attributes["softcap"] and t.chance(0.15):
            shape = (t.one_of(1, d.batch), t.one_of(1, d.heads), x.shape[1], mask.shape[1])
            bias = t.input(weights.normal(t, d.dtype, shape))
        operands = (*qkv, *cache, *self.lengths(mask), *rotary, bias, self._sink)
        y, *cache = t.vendor("GroupQueryAttention", *operands, results="ykv", **self._attributes)
        return [d.linear("output", y, d.width), *cache]


def _attention_mask(d: Decoder) -> Value:
    return d.input(np.ones((d.batch, d.past + d.length), np.int64), BATCH, TOTAL)


@vendor_pattern()
def group_query_attention(t: Template) -> list[Value]:
    """Build attention over some steps, each of which reads the cache that the one before has left."""
    d = _decoder(t)
    attention = _Attention(d)
    cache, mask = d.cache(), _attention_mask(d)
    results: list[Value] = []
    for length, symbol in d.steps():
        if results:
            mask = t.op("Concat", mask, d.part(mask, -1, None), axis=1)
        y, *cache = attention.step(d.hidden_states(length, symbol), cache, mask)
        results.append(y)
    return _without_dead_nodes(t, [*results, *cache])


@vendor_pattern("QuickGeluFusion")
def fused_decoder_layer(t: Template) -> list[Value]:
    """Build a language model of one layer, from the tokens to the logits."""
    d = _decoder(t)
    attention, rows = _Attention(d), min(t.small_extent() + 8, d.width)
    if d.form != "float" and t.chance(0.5):
        x = weights.packed_lookup(t, d.dtype, d.tokens(rows), rows, d.width)
    else:
        x = t.op("Gather", weights.dense(t, d.dtype, rows, d.width, depth=1), d.tokens(rows))
    y, *cache = attention.step(_rms_norm(d, x), d.cache(), _attention_mask(d))
    y, residual = _skip_norm(d, y, x)
    (y,) = _skip_norm(d, d.gated_mlp(y), residual, with_sum=False)
    return _without_dead_nodes(t, [d.linear("logits", y, rows), *cache])


def _without_dead_nodes(t: Template, outputs: list[Value]) -> list[Value]:
    """Remove the positions of the steps that turned out not to need them."""
    t.graph.outputs = [value.name for value in outputs]
    t.graph.prune()
    return outputs


@vendor_pattern("MatMulNBitsFusion")
def packed_projection(t: Template) -> Value:
    """Build a product with packed weights of any depth, and a bias."""
    d = Decoder(t, halves=("float16",))
    depth = min(t.one_of(d.width, d.inner, 16 * t.small_extent(), 16 + t.small_extent()), 4 * d.width)
    block, bits = weights.block_size(t, depth), t.one_of(4, 4, 4, 8, 8, 2)
    columns = min(t.one_of(d.width, t.small_extent()), t.room // (depth + block))
    x = d.activations((d.batch, d.length, depth), BATCH, SEQUENCE)
    packed = weights.Packed(t, d.dtype, depth, columns, bits, block, t.one_of(0, 0, 1, 2, 4, 4, 4))
    if t.strays(2):
        return packed.times(x, weights.bias(t, d.dtype, columns))
    y = packed.times(x)
    return t.commuted("Add", y, weights.bias(t, d.dtype, *t.broadcast(y, (columns,))))


@vendor_pattern()
def packed_embedding(t: Template) -> Value:
    d, rows = Decoder(t, halves=("float16",)), 8 + t.extent()
    return weights.packed_lookup(t, d.dtype, d.tokens(rows, t.one_of("int64", "int32")), rows, d.width)


@vendor_pattern()
def fused_rotation(t: Template) -> Value:
    """Rotate heads that are split or still merged, from given positions or from an offset."""
    d = _decoder(t)
    features = d.head_size // t.one_of(1, 1, 2, 4)
    x = d.hidden_states()
    if t.chance(0.4):
        x = d.activations((d.batch, d.heads, d.length, d.head_size), BATCH, None, SEQUENCE)
    positions = t.input(np.array([d.past])) if t.chance(0.3) else d.tokens(d.past + d.length)
    return rotated(t, x, positions, d.rotary_tables(features), d.heads, t.one_of(0, 1))


@vendor_pattern()
def fused_normalisation(t: Template) -> list[Value]:
    """Build a normalisation with its residual, which may lack the batch, and with any of its biases."""
    d = Decoder(t)
    d.width = min(t.one_of(d.width, t.small_extent() + 1), 4 * d.width)
    x, skip = d.hidden_states(), d.hidden_states()
    if t.chance(0.2):
        skip = d.activations((1, d.length, d.width), None, SEQUENCE)
    op = t.one_of("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
    biases = [weights.bias(t, d.dtype, d.width) if t.chance(0.5) else None for _ in range(2)]
    operands = (
        x,
        skip,
        weights.gain(t, d.dtype, d.width),
        *biases[: 2 if op == "SkipLayerNormalization" else 1],
    )
    y, *total = t.vendor(op, *operands, results=t.one_of("y", "y__s"), epsilon=t.one_of(1e-5, 1e-6, 1e-12))
    return d.outputs(_rms_norm(d, y) if t.chance(0.3) else y, *total)


@vendor_pattern(openvino=False)
def gated_normalisation(t: Template) -> list[Value]:
    d = Decoder(t)
    operands = d.hidden_states(), weights.gain(t, d.dtype, t.one_of(d.head_size, d.width)), d.hidden_states()
    return d.outputs(*t.vendor("GatedRMSNorm", *operands, activation=t.one_of(None, "sigmoid")))
