"""Encoders and cross attention as ONNX Runtime's transformer optimiser and its quantiser leave them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ......programs.onnx.operators.node_builder import Value
from ......programs.onnx.operators.quantisation import scale_and_zero
from ..template import Template, vendor_pattern
from . import weights
from .decoder import BATCH, PAST, SEQUENCE, TOTAL, Decoder


def _encoder(t: Template) -> Decoder:
    """Draw a model, whose heads may have any size."""
    d = Decoder(t, ("float",), halves=("float16",))
    d.head_size = min(d.head_size, t.one_of(d.head_size, t.small_extent()))
    d.groups, d.width = d.heads, d.heads * d.head_size
    return d


def _padding(d: Decoder, keys: int, symbol: str, as_lengths: bool) -> Value:
    """Add a mask that hides the last keys of some rows."""
    lengths = d.t.tensors.uniform("int32", (d.batch,), 1, keys)
    if as_lengths:
        return d.input(lengths, BATCH)
    return d.input((np.arange(keys) < lengths[:, None]).astype(np.int32), BATCH, symbol)


def _score_bias(d: Decoder, keys: int, symbol: str) -> Value | None:
    if not d.t.chance(0.3):
        return None
    batch = d.t.one_of(None, BATCH)
    return d.activations((d.batch if batch else 1, d.heads, d.length, keys), batch, None, SEQUENCE, symbol)


def _projections(d: Decoder, columns: int) -> list[Value]:
    return [weights.dense(d.t, d.dtype, d.width, columns), weights.bias(d.t, d.dtype, columns)]


@vendor_pattern()
def multi_head_attention(t: Template) -> list[Value]:
    """Build self-attention with a cache, or cross attention, whose keys may be split into heads already."""
    d = _encoder(t)
    x, kind = d.hidden_states(), t.one_of("self", "cached", "cached", "cross", "split")
    d.past = max(d.past, 1)
    keys, symbol = {"self": (d.length, SEQUENCE), "cached": (d.past + d.length, TOTAL)}.get(
        kind, (d.past, PAST)
    )
    if kind == "split":
        k, v = d.cache()
    else:
        source = d.hidden_states(keys, symbol) if kind == "cross" else x
        k, v = d.linear("key", source, d.width), d.linear("value", source, d.width)
    bias = weights.bias(t, d.dtype, 3 * d.width) if kind != "split" and t.chance(0.5) else None
    mask = _padding(d, keys, symbol, t.chance(0.4)) if t.chance(0.5) else None
    cache = d.cache() if kind == "cached" else []
    return t.vendor(
        "MultiHeadAttention",
        *(d.linear("query", x, d.width), k, v, bias, mask, _score_bias(d, keys, symbol), *cache),
        results="ykv" if cache else "y",
        num_heads=d.heads,
        scale=t.one_of(None, None, 0.2),
        unidirectional=t.one_of(None, 1) if kind in ("self", "cached") else None,
    )


@vendor_pattern()
def projected_attention(t: Template) -> list[Value]:
    """Build attention with its projections inside, as in BERT, or with a cache, as in GPT-2."""
    d = _encoder(t)
    cached = d.past > 0 and t.chance(0.4)
    keys, symbol = (d.past + d.length, TOTAL) if cached else (d.length, SEQUENCE)
    values = d.width if cached or t.chance(0.7) else d.heads * t.one_of(2, 8)
    mask = _padding(d, keys, symbol, t.chance(0.4)) if t.chance(0.6) else None
    past = (
        d.activations((2, d.batch, d.heads, d.past, d.head_size), None, BATCH, None, PAST) if cached else None
    )
    bias = None if cached else _score_bias(d, keys, symbol)
    return t.vendor(
        "Attention",
        *(d.hidden_states(), *_projections(d, 2 * d.width + values), mask, past, bias),
        results="yp" if cached else "y",
        num_heads=d.heads,
        unidirectional=1 if t.chance(0.8 if cached else 0.2) else None,
        qkv_hidden_sizes=None if values == d.width else [d.width, d.width, values],
    )


def _activation(d: Decoder, x: Value) -> Value:
    t = d.t
    op = t.one_of("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
    biased = op == "BiasGelu" or (op == "FastGelu" and t.chance(0.5))
    bias = weights.bias(t, d.dtype, x.shape[-1]) if biased else None
    return t.vendor(op, x, bias, alpha=t.one_of(None, 1.0) if op == "QuickGelu" else None)[0]


@vendor_pattern()
def fused_encoder_layer(t: Template) -> Value:
    """Build an encoder of one layer, from the tokens on."""
    d = _encoder(t)
    d.width, d.head_size = (d.width, d.head_size) if d.width > 1 else (2, 2)

    def table(rows: int) -> Value:
        return weights.dense(t, d.dtype, rows, d.width, depth=1)

    def norm() -> list[Value]:
        return [weights.gain(t, d.dtype, d.width), weights.bias(t, d.dtype, d.width)]

    segments = (d.tokens(2, "int32"), table(2)) if t.chance(0.6) else (None, None)
    operands = (d.tokens(11, "int32"), segments[0], table(11), table(d.length + 8), segments[1], *norm())
    mask = _padding(d, d.length, SEQUENCE, as_lengths=False)
    x, lengths = t.vendor("EmbedLayerNormalization", *operands, mask, results="ym", epsilon=1e-5)
    (y,) = t.vendor("Attention", x, *_projections(d, 3 * d.width), lengths, num_heads=d.heads)
    (x,) = t.vendor("SkipLayerNormalization", d.linear("output", y, d.width), x, *norm(), epsilon=1e-5)
    return d.linear("down", _activation(d, d.linear("up", x, d.inner)), d.width, biased=True)


@vendor_pattern("BiasGeluFusion")
def fused_activation(t: Template) -> Value:
    """Add a bias in front of ONNX Runtime's own `Gelu`, or of another of its activations."""
    x = t.tensor(dtypes=("float32", "float16"))
    x = t.commuted("Add", x, t.weight(x, t.broadcast(x, x.shape[-1:])))
    op = t.one_of("FastGelu", "QuickGelu") if t.strays(0.5) else "Gelu"
    return t.buffer(t.vendor(op, x)[0])


@vendor_pattern("MatMulScaleFusion", "MatmulTransposeFusion")
def fused_product(t: Template) -> Value:
    """Build a `FusedMatMul` beside a factor or a transposition that can go into it too."""
    rows, depth, columns = (t.small_extent() for _ in range(3))
    batch = [t.one_of(1, 2, 3) for _ in range(t.one_of(0, 1, 2))]
    flags: dict[str, Any] = {name: t.one_of(0, 1) for name in ("transA", "transB")}
    flags.update((name, int(bool(batch) and t.chance(0.2))) for name in ("transBatchA", "transBatchB"))

    def shape(side: str, *matrix: int) -> list[int]:
        first, second = matrix[::-1] if flags[f"trans{side}"] else matrix
        return [first, *batch, second] if flags[f"transBatch{side}"] else [*batch, first, second]

    *leading, m, n = shape("A", rows, depth)
    if transposed := t.chance(0.5):
        x = t.op(
            "Transpose", t.shaped(*leading, n, m), perm=[*range(len(leading)), len(leading) + 1, len(leading)]
        )
    else:
        x = t.shaped(*leading, m, n)
    w = t.one_of(t.weight, t.data)(x, shape("B", depth, columns))
    (y,) = t.vendor("FusedMatMul", x, w, alpha=t.one_of(None, 0.125, -2.0), **flags)
    return y if transposed and t.chance(0.5) else t.binary(t.one_of("Mul", "Div"), y, 4)


@vendor_pattern()
def dynamically_quantised_layer(t: Template) -> Value:
    """Build a product with 8-bit weights, whose input is quantised inside the operator or in front of it."""
    x = t.tensor(2, 3, dtypes=("float32",))
    columns, stored = t.small_extent(), t.one_of("int8", "uint8")
    extents = t.one_of((), (columns,))
    # Seven-bit weights: with eight, x86 kernels without VNNI saturate, as their makers document.
    w = t.constant(t.tensors.uniform(stored, (x.shape[-1], columns), -63 if stored == "int8" else 0, 63))
    scale = t.constant(t.tensors.uniform("float32", extents, 0.002, 0.02))
    zero = t.constant(t.tensors.uniform(stored, extents, 0, 5)) if t.chance(0.7) else None
    bias = weights.bias(t, "float32", columns) if t.chance(0.5) else None
    if t.chance(0.5):
        return t.vendor("DynamicQuantizeMatMul", x, w, scale, zero, bias)[0]
    steps, x_scale, x_zero = t.multi("DynamicQuantizeLinear", 3, x)
    return t.vendor("MatMulIntegerToFloat", steps, w, x_scale, scale, x_zero, zero, bias)[0]


@vendor_pattern()
def quantised_operators(t: Template) -> Value:
    """Build a short run of operators on 8-bit tensors, each with a grid of its own."""
    dtype = t.dtype(("uint8", "int8"))

    def operand(shape: tuple[int, ...]) -> tuple[Value, ...]:
        return t.either(weights.steps(t, dtype, shape).array, 0.7), *scale_and_zero(t, dtype)

    shape = t.tensors.shape(1, 4)
    x = (t.input(weights.steps(t, dtype, shape).array), *scale_and_zero(t, dtype))
    for _ in range(t.one_of(1, 1, 2, 3)):
        grid, shape = scale_and_zero(t, dtype), x[0].shape
        op = t.one_of("Add", "Add", "Mul", "Mul", "Sigmoid", "LeakyRelu", "Concat", "GlobalAveragePool")
        if op in ("Add", "Mul"):
            first, second = t.rng.sample([x, operand(t.tensors.broadcasting(shape))], 2)
            (y,) = t.vendor(f"QLinear{op}", *first, *second, *grid)
        elif op == "Concat":
            (y,) = t.vendor("QLinearConcat", *grid, *x, *operand(shape), axis=t.axis(len(shape)))
        elif op == "GlobalAveragePool" and len(shape) > 2:
            (y,) = t.vendor("QLinearGlobalAveragePool", *x, *grid, channels_last=t.one_of(0, 1))
        elif op == "LeakyRelu":
            (y,) = t.vendor("QLinearLeakyRelu", *x, *grid, alpha=t.one_of(None, 0.2))
        else:
            (y,) = t.vendor("QLinearSigmoid", *x, *grid)
        x = (y, *grid)
    return x[0]
