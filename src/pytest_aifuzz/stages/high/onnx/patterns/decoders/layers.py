"""Feed-forward blocks, quantised layers and whole decoder layers, in the standard's operators."""

from __future__ import annotations

from ......programs.onnx.operators.node_builder import Value
from ..template import Template, pattern
from . import weights
from .attention import attention_step, padding_mask
from .decoder import Decoder


@pattern("QuickGeluFusion", since=13)
def gated_feed_forward(t: Template) -> list[Value]:
    """Build an RMS normalisation, a gated feed-forward block and the residual around them."""
    d = Decoder(t)
    x = d.hidden_states()
    by_gelu = t.opset >= 20 and t.strays(3)
    y = d.gated_mlp(d.rms_norm(x), (lambda gate: t.op("Gelu", gate, approximate="tanh")) if by_gelu else None)
    return d.outputs(t.binary("Add", x, y))


@pattern("ConvertFullyConnectedToFullyConnectedCompressed", since=21, compiler="openvino")
def compressed_projection(t: Template) -> list[Value]:
    d = Decoder(t, ("blocks", "blocks", "columns", "decompressed"))
    return d.outputs(
        d.linear("", d.hidden_states(), t.one_of(d.inner, t.small_extent()), biased=t.chance(0.5))
    )


@pattern("CompressedGatherTransformation", since=21, compiler="openvino")
def compressed_embedding(t: Template) -> list[Value]:
    """Look tokens up in a quantised table, which may give the logits too."""
    d = Decoder(t)
    rows = min(t.small_extent() + 8, t.room // d.width)
    if t.chance(0.5):
        table = weights.decompressed(t, d.dtype, rows, d.width)
    else:
        stored = t.one_of("int4", "uint4", "int8", "uint8")
        block = weights.block_size(t, d.width) if t.strays(7) else None
        table = weights.dequantised(t, d.dtype, (rows, d.width), 1, stored, block)
    y = d.rms_norm(t.op("Gather", table, d.tokens(rows)))
    return d.outputs(t.op("MatMul", y, t.op("Transpose", table, perm=[1, 0])) if t.strays(3) else y)


@pattern("QuickGeluFusion", since=14)
def decoder_layer(t: Template) -> list[Value]:
    """Build a language model of one layer, from the tokens to the logits."""
    d = Decoder(t)
    rows = min(t.small_extent() + 8, d.width)
    x = t.op("Gather", weights.dense(t, d.dtype, rows, d.width, depth=1), d.tokens(rows))
    y, *cache = attention_step(d, d.rms_norm(x), d.cache(), padding_mask(d))
    x = t.binary("Add", x, y)
    x = t.binary("Add", x, d.gated_mlp(d.rms_norm(x)))
    return d.outputs(d.linear("logits", d.rms_norm(x), rows), *cache)
