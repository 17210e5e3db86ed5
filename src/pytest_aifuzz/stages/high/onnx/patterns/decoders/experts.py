"""Mixtures of experts: as a loop over the experts, as one batched product, and as ONNX Runtime's operators."""

from __future__ import annotations

from typing import Any

from ......programs.onnx.operators.node_builder import Value
from ..template import Template, pattern, vendor_pattern
from . import weights
from .decoder import Decoder


def _router(d: Decoder, x: Value, experts: int) -> tuple[Value, Value]:
    """Add the tokens as rows, and each expert's logit for them."""
    tokens = d.t.reshape(x, -1, d.width)
    return tokens, d.t.op("MatMul", tokens, weights.dense(d.t, d.dtype, d.width, experts))


def _best(d: Decoder, logits: Value, count: int) -> tuple[Value, Value]:
    """Build the shares and the numbers of each token's best experts."""
    t = d.t
    if t.chance(0.5):
        top, chosen = t.multi("TopK", 2, logits, t.ints([count]), axis=-1)
        return t.op("Softmax", top, axis=1), chosen
    top, chosen = t.multi("TopK", 2, t.op("Softmax", logits, axis=1), t.ints([count]), axis=-1)
    return t.op("Div", top, t.with_axes("ReduceSum", top, [-1], keepdims=1)), chosen


@pattern("QuickGeluFusion", since=16)
def routed_experts(t: Template) -> list[Value]:
    """Let each expert gather its own tokens, which may be none, and add its results to theirs."""
    d, experts = Decoder(t, halves=("float16",)), t.one_of(2, 2, 3)
    x = d.hidden_states()
    tokens, logits = _router(d, x, experts)
    shares, chosen = _best(d, logits, t.one_of(1, 2))
    masks = t.op(
        "Transpose", t.op("OneHot", chosen, t.ints(experts), t.ints([0, 1]), axis=-1), perm=[2, 1, 0]
    )
    total = t.op("Expand", d.constant(0), t.op("Shape", tokens))
    for expert in range(experts):
        places = t.op("NonZero", t.op("Gather", masks, t.ints(expert), axis=0))
        rows = t.op("Gather", places, t.ints(1), axis=0)
        own = t.op("GatherND", t.op("Transpose", shares, perm=[1, 0]), t.op("Transpose", places, perm=[1, 0]))
        y = d.gated_mlp(t.op("Gather", tokens, rows, axis=0), name=str(expert))
        y = t.binary("Mul", y, t.with_axes("Unsqueeze", own, [1]))
        indices = t.with_axes("Unsqueeze", rows, [1])
        if t.chance(0.5):
            total = t.op("ScatterND", total, indices, y, reduction="add")
        else:
            total = t.op(
                "ScatterElements", total, t.op("Expand", indices, t.op("Shape", y)), y, reduction="add"
            )
    return d.outputs(t.op("Reshape", total, t.op("Shape", x)))


@pattern("QuickGeluFusion", since=14)
def batched_experts(t: Template) -> list[Value]:
    """Run every expert on every token, and weight with shares that are zero for most."""
    d, experts = Decoder(t), t.one_of(2, 3, 4)
    x, inner = d.hidden_states(), min(d.inner, d.width)
    tokens, logits = _router(d, x, experts)
    shares, chosen = _best(d, logits, t.one_of(1, 2))
    shares = t.op(
        "ScatterElements", t.op("Expand", d.constant(0), t.op("Shape", logits)), chosen, shares, axis=1
    )

    def layer(h: Value, columns: int) -> Value:
        return t.op("MatMul", h, weights.dense(t, d.dtype, experts, h.shape[-1], columns, depth=h.shape[-1]))

    copies = t.reshape(t.op("Tile", tokens, t.ints([experts, 1])), experts, -1, d.width)
    y = layer(t.binary("Mul", d.silu(layer(copies, inner)), layer(copies, inner)), d.width)
    batch = d.extent(x, 0)
    shares = d.view(t.op("Transpose", shares, perm=[1, 0]), experts, batch, -1)
    y = t.binary("Mul", d.view(y, experts, batch, -1, d.width), t.with_axes("Unsqueeze", shares, [3]))
    return d.outputs(t.with_axes("ReduceSum", y, [0], keepdims=0))


def fused_mixture(t: Template, x: Value, logits: Value, inner: int, packed: bool) -> Value:
    """Add a `MoE`, or a `QMoE` if its weights are to be `packed`."""
    experts, width = logits.shape[1], x.shape[-1]
    activation = "swiglu" if packed else t.one_of("swiglu", "swiglu", "relu", "silu", "identity")
    attributes: dict[str, Any] = {"k": t.rng.randint(1, min(experts, 4)), "activation_type": activation}
    attributes["normalize_routing_weights"] = int(t.chance(0.85))
    if activation == "swiglu":
        attributes["swiglu_fusion"] = 1
        if t.chance(0.5):
            attributes.update(activation_alpha=1.702, activation_beta=1.0, swiglu_limit=t.one_of(7.0, 1.0))
    bits = t.one_of(4, 4, 8)
    blocks = [
        size for size in (16, 32, 64) if not (width % size or inner % size) and size < min(width, inner)
    ]
    block = t.one_of(None, *blocks)
    operands: list[Value | None] = []
    for rows, depth in ((inner * 2 if activation == "swiglu" else inner, width), (width, inner)):
        if packed:
            extents = (experts, rows, depth // block) if block else (experts, rows)
            operands.append(weights.steps(t, "uint8", (experts, rows, depth * bits // 8)))
            operands.append(weights.scales(t, x.dtype, extents, bits, depth))
        else:
            operands.append(weights.dense(t, x.dtype, experts, rows, depth, depth=depth))
        operands.append(weights.bias(t, x.dtype, experts, rows) if t.chance(0.5) else None)
    if packed:
        attributes.update(expert_weight_bits=bits, block_size=block)
    return t.vendor("QMoE" if packed else "MoE", x, logits, *operands, **attributes)[0]


@vendor_pattern(openvino=False)
def fused_experts(t: Template) -> list[Value]:
    d, packed = Decoder(t, halves=("float16",)), t.chance(0.6)
    x, experts = d.hidden_states(), t.one_of(2, 3, 4, 8)
    inner = 16 * t.rng.randint(1, max(1, min(d.inner, t.room // (2 * experts * d.width)) // 16))
    tokens, logits = _router(d, x, experts)
    return d.outputs(fused_mixture(t, t.one_of(x, x, tokens), logits, inner, packed))
