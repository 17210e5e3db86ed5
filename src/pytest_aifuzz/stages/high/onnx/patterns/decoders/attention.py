"""Rotary embeddings and grouped-query attention with a key-value cache, in the standard's operators."""

from __future__ import annotations

import numpy as np

from ......programs.onnx.operators.node_builder import Value
from ..template import Template, pattern
from .decoder import BATCH, LOWEST, SEQUENCE, TOTAL, Decoder


def _counted(d: Decoder, start: Value, x: Value) -> tuple[Value, Value]:
    """Add the positions of the tokens of `x` from `start` on, and the position after the last."""
    end = d.t.op("Add", start, d.extent(x, 1))
    return d.t.op("Range", start, end, d.t.ints(1)), end


def _waves(d: Decoder, positions: Value, features: int) -> list[Value]:
    """Build the cosines and the sines for rows of positions, from a table or from the frequencies."""
    t = d.t
    if t.chance(0.4):
        angles = np.tile(d.angles(int(positions.array.max()) + 16, features), 2)
        waves = [t.op("Gather", d.constant(wave(angles)), positions) for wave in (np.cos, np.sin)]
    else:
        frequencies = t.constant(d.angles(2, features)[1].reshape(1, -1, 1), "float32")
        frequencies = t.op("Expand", frequencies, d.shape(d.extent(positions, 0), 1, 1))
        places = t.cast(t.with_axes("Unsqueeze", positions, [1]), "float32")
        half = t.op("Transpose", t.op("MatMul", frequencies, places), perm=[0, 2, 1])
        whole = t.op("Concat", half, half, axis=-1)
        waves = [t.cast(t.op(op, whole), d.dtype) for op in ("Cos", "Sin")]
    return [t.with_axes("Unsqueeze", wave, [1]) for wave in waves]


def _rotated(d: Decoder, x: Value, cos: Value, sin: Value) -> Value:
    """Rotate the halves of the leading features of each head, and pass the others through."""
    t, features = d.t, cos.shape[-1]
    if features < x.shape[-1]:
        return t.op(
            "Concat", _rotated(d, d.part(x, 0, features), cos, sin), d.part(x, features, None), axis=-1
        )
    turned = t.op("Concat", t.op("Neg", d.part(x, features // 2, None)), d.part(x, 0, features // 2), axis=-1)
    return t.binary("Add", t.binary("Mul", x, cos), t.binary("Mul", turned, sin))


def _heads(d: Decoder, name: str, x: Value, count: int, normalised: bool = False) -> Value:
    y = d.linear(name, x, count * d.head_size)
    y = d.view(y, d.extent(x, 0), d.extent(x, 1), d.t.one_of(count, -1), d.head_size)
    return d.t.op("Transpose", d.rms_norm(y) if normalised else y, perm=[0, 2, 1, 3])


def _repeated(d: Decoder, x: Value) -> Value:
    """Repeat each head of keys or values for the query heads of its group."""
    t = d.t
    if d.heads == d.groups:
        return x
    batch, total = d.extent(x, 0), d.extent(x, 2)
    shape = d.shape(batch, d.groups, d.heads // d.groups, total, d.head_size)
    if d.dynamic and t.chance(0.5):
        # The TorchScript exporter turns each -1 of `expand` into 1.
        ones = t.ints([1] * 5)
        shape = t.op("Where", t.op("Equal", shape, t.op("Mul", ones, t.ints(-1))), ones, shape)
    return d.view(t.op("Expand", t.with_axes("Unsqueeze", x, [2]), shape), batch, d.heads, total, d.head_size)


def _causal_bias(d: Decoder, positions: Value, total: Value, padding: Value | None) -> Value:
    """Build the bias that hides later keys, padding, and perhaps the keys before a window."""
    t = d.t
    keys, queries = t.op("Range", t.ints(0), total, t.ints(1)), t.reshape(positions, -1, 1)
    hidden = t.op("Greater", keys, queries)
    if t.chance(0.25):
        window = t.ints(t.small_extent())
        hidden = t.op("Or", hidden, t.op("Greater", t.op("Sub", queries, keys), window))
    hidden = t.with_axes("Unsqueeze", hidden, [0, 1])
    if padding:
        hidden = t.op("Or", hidden, t.op("Equal", t.with_axes("Unsqueeze", padding, [1, 2]), t.ints(0)))
    return t.op("Where", hidden, d.constant(LOWEST[d.dtype]), d.constant(0))


def _attended(d: Decoder, q: Value, k: Value, v: Value, bias: Value) -> Value:
    """Build eager attention, or what `scaled_dot_product_attention` is exported as."""
    t, scale = d.t, d.head_size**-0.5
    k = t.op("Transpose", _repeated(d, k), perm=[0, 1, 3, 2])
    if t.chance(0.5):
        scores = t.op("MatMul", t.binary("Mul", q, scale**0.5), t.binary("Mul", k, scale**0.5))
    else:
        scores = t.binary("Mul", t.op("MatMul", q, k), scale)
    if t.chance(0.1):
        scores = t.binary("Mul", t.op("Tanh", t.binary("Div", scores, 30)), 30)
    scores = t.binary("Add", scores, bias)
    if d.dtype != "float32" and t.chance(0.5):
        shares = t.cast(t.op("Softmax", t.cast(scores, "float32"), axis=-1), d.dtype)
    else:
        shares = t.op("Softmax", scores, axis=-1)
    return t.op("MatMul", shares, _repeated(d, v))


def _merged(d: Decoder, y: Value, like: Value) -> Value:
    y = d.view(d.t.op("Transpose", y, perm=[0, 2, 1, 3]), d.extent(like, 0), d.extent(like, 1), -1)
    return d.linear("output", y, d.width)


def attention_step(d: Decoder, x: Value, cache: list[Value], padding: Value | None = None) -> list[Value]:
    """Build one step of attention. Return its result, and the keys and values that the next step starts from."""
    t, normalised = d.t, d.t.chance(0.15)
    positions, total = _counted(d, d.extent(cache[0], 2), x)
    cos, sin = _waves(d, t.with_axes("Unsqueeze", positions, [0]), d.head_size)
    q = _rotated(d, _heads(d, "query", x, d.heads, normalised), cos, sin)
    k = _rotated(d, _heads(d, "key", x, d.groups, normalised), cos, sin)
    k = t.op("Concat", cache[0], k, axis=-2)
    v = t.op("Concat", cache[1], _heads(d, "value", x, d.groups), axis=-2)
    return [_merged(d, _attended(d, q, k, v, _causal_bias(d, positions, total, padding)), x), k, v]


def padding_mask(d: Decoder) -> Value:
    """Add an attention mask that hides some of the past on the left."""
    starts = d.t.tensors.uniform("int64", (d.batch, 1), 0, d.past)
    return d.input((np.arange(d.past + d.length) >= starts).astype(np.int64), BATCH, TOTAL)


@pattern("RoPEFusionGPTNEOX", since=14, compiler="openvino")
def cached_attention(t: Template) -> list[Value]:
    """Build attention over some steps, each of which reads the cache that the one before has left."""
    d = Decoder(t)
    cache, results, steps = d.cache(), [], d.steps()[:2]
    padding = padding_mask(d) if len(steps) == 1 and t.chance(0.6) else None
    for length, symbol in steps:
        y, *cache = attention_step(d, d.hidden_states(length, symbol), cache, padding)
        results.append(y)
    return d.outputs(*results, *cache)


def _position_ids(d: Decoder) -> Value:
    return d.input(np.tile(np.arange(d.past, d.past + d.length), (d.batch, 1)), BATCH, SEQUENCE)


@pattern("RoPEFusionGPTNEOX", since=13, compiler="openvino")
def rotated_queries_and_keys(t: Template) -> list[Value]:
    """Rotate all features of each head, or the first ones, with angles that queries and keys share."""
    d = Decoder(t)
    x, waves = d.hidden_states(), _waves(d, _position_ids(d), d.head_size // t.one_of(1, 1, 2, 4))
    heads = (_heads(d, "query", x, d.heads), _heads(d, "key", x, d.groups))
    return d.outputs(*(_rotated(d, y, *waves) for y in heads))


@pattern(since=13)
def interleaved_rotation(t: Template) -> list[Value]:
    """Rotate neighbouring features, as GPT-J does."""
    d = Decoder(t)
    x = d.activations((d.batch, d.length, d.heads, d.head_size), BATCH, SEQUENCE)
    angles = d.angles(d.past + d.length + 16, d.head_size)
    table = t.op("Gather", d.constant(np.hstack([np.sin(angles), np.cos(angles)])), _position_ids(d))
    twice = t.ints(np.arange(d.head_size) // 2)
    sin, cos = (
        t.op("Gather", t.with_axes("Unsqueeze", half, [2]), twice, axis=3)
        for half in t.multi("Split", 2, table, t.ints([d.head_size // 2] * 2), axis=-1)
    )
    pairs = [t.op("Neg", d.part(x, 1, None, 2)), d.part(x, 0, None, 2)]
    turned = t.op("Concat", *(t.with_axes("Unsqueeze", half, [-1]) for half in pairs), axis=-1)
    turned = t.reshape(turned, 0, 0, d.heads, d.head_size)
    return d.outputs(t.binary("Add", t.binary("Mul", x, cos), t.binary("Mul", turned, sin)))


def _rotary_operator(d: Decoder, tables: list[Value], x: Value, positions: Value, heads: int) -> Value:
    features = 2 * tables[0].shape[1]
    return d.t.op(
        "RotaryEmbedding",
        x,
        *tables,
        positions,
        num_heads=heads if x.rank == 3 else None,
        rotary_embedding_dim=features if features < d.head_size else None,
        interleaved=d.t.one_of(None, None, 1),
    )


@pattern(since=23)
def attention_operator(t: Template) -> list[Value]:
    """Build attention with the operators of opset 23, on heads that are split or still merged."""
    d = Decoder(t)
    cache, results, split = d.cache(), [], t.chance(0.5)
    tables = d.rotary_tables(d.head_size // t.one_of(1, 1, 2))
    counts = {"query": d.heads, "key": d.groups, "value": d.groups}
    attributes = {"scale": t.one_of(None, None, 0.1), "softcap": t.one_of(None, None, None, 2.0, 30.0)}
    if not split:
        attributes.update(q_num_heads=d.heads, kv_num_heads=d.groups)
    for length, symbol in d.steps():
        x = d.hidden_states(length, symbol)
        positions, total = _counted(d, d.extent(cache[0], 2), x)
        rows = t.op("Expand", positions, d.shape(d.extent(x, 0), 1))
        q, k, v = (
            _heads(d, name, x, count) if split else d.linear(name, x, count * d.head_size)
            for name, count in counts.items()
        )
        q, k = _rotary_operator(d, tables, q, rows, d.heads), _rotary_operator(d, tables, k, rows, d.groups)
        mask = _causal_bias(d, positions, total, None) if t.chance(0.5) else None
        if mask and d.dtype != "bfloat16" and t.chance(0.5):
            mask = t.op("Equal", mask, d.constant(0))
        y, *cache = t.multi(
            "Attention", 3, q, k, v, mask, *cache, is_causal=None if mask else 1, **attributes
        )
        results.append(y)
    return d.outputs(*results, *cache)


@pattern(since=16)
def static_cache(t: Template) -> list[Value]:
    """Write new keys and values into a cache of a fixed length, and attend to it."""
    d = Decoder(t)
    x, capacity = d.hidden_states(), d.past + d.length + t.small_extent()
    cache = [d.activations((d.batch, d.groups, capacity, d.head_size), BATCH) for _ in range(2)]
    positions, _ = _counted(d, t.ints(d.past), x)
    written = []
    for name, old in zip(("key", "value"), cache, strict=True):
        new = _heads(d, name, x, d.groups)
        if t.opset >= 24:
            starts = t.op("Expand", t.ints([d.past]), d.shape(d.extent(x, 0)))
            written.append(t.op("TensorScatter", old, new, starts))
        else:
            by_position = [t.op("Transpose", y, perm=[2, 1, 0, 3]) for y in (old, new)]
            updated = t.op(
                "ScatterND", by_position[0], t.with_axes("Unsqueeze", positions, [-1]), by_position[1]
            )
            written.append(t.op("Transpose", updated, perm=[2, 1, 0, 3]))
    bias = _causal_bias(d, positions, t.ints(capacity), None)
    y = _attended(d, _heads(d, "query", x, d.heads), written[0], written[1], bias)
    return d.outputs(_merged(d, y, x), *written)
