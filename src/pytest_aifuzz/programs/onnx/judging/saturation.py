"""Cases that tell whether a wrong result is the saturation of x86 processors without VNNI.

Their instruction for products of uint8 and int8 adds each two neighbouring products in 16 bits.
"""

from __future__ import annotations

import numpy as np
import onnx

from ....core.case import Case
from ..graph.editing import edited, leaves, set_leaves
from ..graph.graph import evaluated

#: Twice the product of this and 255 still fits into 16 bits.
_SAFE_WEIGHT = 64
_PRODUCTS = ("Attention", "Conv", "Gemm", "LSTM", "MatMul")
#: What `probe` gives where both of its two sums saturate.
SATURATED_PROBE = [[2 * 32767] * 2]


def probe() -> Case:
    """Return a product whose sums saturate on such a processor."""
    text = """<ir_version: 7, opset_import: ["": 13]>
    main (uint8[1,4] x) => (int32[1,2] y) <int8[4,2] w = {127, 127, 127, 127, 127, 127, 127, 127}> {
        y = MatMulInteger(x, w)
    }"""
    return Case(onnx.parser.parse_model(text), {"x": np.full((1, 4), 255, np.uint8)})


def with_seven_bit_weights(case: Case) -> Case | None:
    """Return the case with the int8 weights of its products halved, or None if they are too small to saturate."""
    graph = evaluated(case)
    weights = {
        name for node in graph.nodes if any(op in node.op for op in _PRODUCTS) for name in node.inputs[1:]
    }
    for node in reversed(graph.nodes):
        if node.op in ("DequantizeLinear", "Transpose") and node.outputs[0] in weights:
            weights.add(node.inputs[0])
    halved = {
        name: x // 2
        for name, x in leaves(graph).items()
        if name in weights
        and x.dtype == np.int8
        and x.ndim > 1
        and (np.abs(x.astype(int)) > _SAFE_WEIGHT).any()
    }
    return edited(graph, lambda variant: set_leaves(variant, halved), case.origin) if halved else None
