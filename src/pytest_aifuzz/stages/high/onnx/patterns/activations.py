"""Activations written out as exporters write them."""

from __future__ import annotations

import math

from .....programs.onnx.operators import (
    arithmetic,
    unary,
)
from .....programs.onnx.operators.node_builder import Value
from .template import NUMBERS, Template, pattern


def activation(t: Template, x: Value, clips: bool = True) -> Value:
    """Add an activation that a fusion takes in. `clips` says that the pass takes `Clip` too."""
    ops = ["Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid"]
    if clips or t.strays(0.5):
        ops.append("Clip")
    op = t.one_of(*ops)
    if t.strays(0.3):
        op = t.one_of("Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu", "HardSwish", "Celu", "Gelu")
    return (arithmetic.clip if op == "Clip" else unary.generate)(t, op, x)


def _half_gated(t: Template, x: Value, gate: Value) -> Value:
    """Build `0.5 * x * (1 + gate)` in one of its groupings."""
    gate = t.commuted("Add", gate, 1)
    if t.strays():
        return t.commuted("Mul", x, t.commuted("Mul", gate, 0.5))
    if t.chance(0.5):
        return t.commuted("Mul", t.commuted("Mul", x, 0.5), gate)
    return t.commuted("Mul", t.commuted("Mul", x, gate), 0.5)


def _gelu(t: Template, x: Value) -> Value:
    scaled = t.binary("Mul", x, math.sqrt(0.5)) if t.strays() else t.binary("Div", x, math.sqrt(2))
    return _half_gated(t, x, t.op("Erf", scaled))


def _biased(t: Template, x: Value) -> Value:
    return t.commuted("Add", x, t.weight(x, t.broadcast(x, x.shape[-1:])))


@pattern("GeluFusionL1", "GeluFusionL2")
def gelu(t: Template) -> Value:
    return _gelu(t, t.tensor())


@pattern("BiasGeluFusion", until=19)
def bias_gelu(t: Template) -> Value:
    x = t.tensor(2)
    return _gelu(t, _biased(t, x))


@pattern("GeluApproximation", until=19)
def projected_gelu(t: Template) -> Value:
    x = t.tensor(2, 3)
    y = t.op("MatMul", x, t.weight(x, (*x.shape[:-2], x.shape[-1], t.extent())))
    return _gelu(t, _biased(t, y) if t.chance(0.5) else y)


def _tanh_gelu(t: Template, x: Value) -> Value:
    """Build the approximation of GELU through `tanh`, with its cubic written in one of two ways."""
    slope = math.sqrt(2 / math.pi)
    if t.chance(0.5):
        cubic = t.commuted("Add", x, t.commuted("Mul", t.binary("Pow", x, 3), 0.044715))
        inner = t.commuted("Mul", cubic, slope)
    else:
        quadratic = t.commuted("Add", t.commuted("Mul", t.commuted("Mul", x, 0.044715), x), 1)
        inner = t.commuted("Mul", t.commuted("Mul", x, slope), quadratic)
    if t.strays(0.2):
        return _half_gated(t, x, t.op("Tanh", inner))
    return t.commuted("Mul", t.commuted("Mul", x, 0.5), t.commuted("Add", t.op("Tanh", inner), 1))


@pattern("FastGeluFusion")
def tanh_gelu(t: Template) -> Value:
    x = t.tensor()
    if t.chance(0.4):
        x = _biased(t, x) if t.chance(0.6) else t.cast(t.cast(x, "float16"), x.dtype)
    return t.buffer(_tanh_gelu(t, x))


def _swish(t: Template, x: Value) -> Value:
    scaled = t.commuted("Mul", x, t.one_of(1.702, 0.5, -1.0)) if t.chance(0.6) else x
    return t.commuted("Mul", x, t.op("Sigmoid", scaled))


@pattern("QuickGeluFusion")
def swish(t: Template) -> Value:
    return _swish(t, t.tensor())


@pattern("QuickGeluFusion")
def gated_swish(t: Template) -> Value:
    """Build `swish(x) * y`, where both may be halves of one tensor."""
    x = t.tensor()
    if t.chance(0.3):
        axis = t.axis(x.rank)
        both = t.op("Concat", x, t.data(x, x.shape), axis=axis)
        x, linear = t.multi("Split", 2, both, axis=axis, num_outputs=2 if t.opset >= 18 else None)
    else:
        linear = x if t.strays() else t.data(x, t.broadcast(x, x.shape))
    return t.commuted("Mul", _swish(t, x), linear)


@pattern("FuseReluClip")
def relu_clip(t: Template) -> Value:
    x = t.op("Relu", t.tensor(dtypes=NUMBERS))
    low = t.constant(t.one_of(-2, -1, 0, 1), x.dtype) if t.chance(0.8) else None
    high = t.constant(t.one_of(1, 2, 6), x.dtype) if t.chance(0.8) else None
    return arithmetic.clip(t, "Clip", x) if t.strays(0.3) else t.op("Clip", x, low, high)
