"""Activations written out as exporters write them."""

from __future__ import annotations

import math

from ....programs.onnx.builder import Value
from ....programs.onnx.operators import elementwise
from .template import NUMBERS, Template, pattern


def activation(t: Template, x: Value) -> Value:
    op = t.one_of("Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip")
    if t.strays(0.3):
        op = t.one_of("Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu", "HardSwish", "Celu", "Gelu")
    return (elementwise.clip if op == "Clip" else elementwise.unary)(t, op, x)


def _half_gated(t: Template, x: Value, gate: Value) -> Value:
    gate = t.binary("Add", gate, 1)
    if t.chance(0.5):
        return t.binary("Mul", t.binary("Mul", x, 0.5), gate)
    return t.binary("Mul", t.binary("Mul", x, gate), 0.5)


def _gelu(t: Template, x: Value) -> Value:
    return _half_gated(t, x, t.op("Erf", t.binary("Div", x, math.sqrt(2))))


@pattern("GeluFusionL1", "GeluFusionL2")
def gelu(t: Template) -> Value:
    return _gelu(t, t.tensor())


@pattern("BiasGeluFusion", until=19)
def bias_gelu(t: Template) -> Value:
    x = t.tensor(2)
    return _gelu(t, t.binary("Add", x, t.weight(x, t.broadcast(x, x.shape[-1:]))))


@pattern("FastGeluFusion")
def tanh_gelu(t: Template) -> Value:
    x = t.tensor()
    inner = t.binary("Add", x, t.binary("Mul", t.binary("Pow", x, 3), 0.044715))
    gate = t.binary("Add", t.op("Tanh", t.binary("Mul", inner, math.sqrt(2 / math.pi))), 1)
    return t.buffer(t.binary("Mul", t.binary("Mul", x, 0.5), gate))


@pattern("QuickGeluFusion")
def swish(t: Template) -> Value:
    x = t.tensor()
    scaled = t.binary("Mul", x, t.one_of(1.702, 0.5, -1.0)) if t.chance(0.6) else x
    return t.binary("Mul", x, t.op("Sigmoid", scaled))


@pattern("FuseReluClip")
def relu_clip(t: Template) -> Value:
    x = t.op("Relu", t.tensor(dtypes=NUMBERS))
    low = t.constant(t.one_of(-2, -1, 0, 1), x.dtype) if t.chance(0.8) else None
    high = t.constant(t.one_of(1, 2, 6), x.dtype) if t.chance(0.8) else None
    return elementwise.clip(t, "Clip", x) if t.strays(0.3) else t.op("Clip", x, low, high)
