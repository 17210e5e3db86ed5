"""Quantise and dequantise pairs around operators."""

from __future__ import annotations

from ....programs.onnx.builder import Value
from ....programs.onnx.operators import elementwise, layers
from .template import Template, pattern

_FLOAT = ("float32",)


def _fake_quantise(t: Template, x: Value, parameters: tuple[Value, Value]) -> Value:
    return t.op("DequantizeLinear", t.op("QuantizeLinear", x, *parameters), *parameters)


@pattern("ReluQuantRewrite")
def quantised_relu(t: Template) -> Value:
    scale, zero = elementwise.quantisation(t)
    lowest = t.constant(0 if zero.dtype == "uint8" else -128, zero.dtype)
    return _fake_quantise(
        t, t.op("Relu", t.tensor(dtypes=_FLOAT)), (scale, zero if t.strays(0.3) else lowest)
    )


@pattern("ClipQuantRewrite")
def quantised_clip(t: Template) -> Value:
    x = t.buffer(t.tensor(dtypes=_FLOAT))
    clipped = (
        elementwise.clip(t, "Clip", x)
        if t.strays(0.5)
        else t.op("Clip", x, *map(t.constant, (-64.0, 64.0), _FLOAT * 2))
    )
    return _fake_quantise(t, clipped, elementwise.quantisation(t))


@pattern("QDQSelectorActionTransformer")
def quantised_operator(t: Template) -> Value:
    op = t.one_of("Add", "Mul", "Sigmoid", "LeakyRelu", "Transpose", "Concat", "MaxPool", "AveragePool")
    dtype = t.one_of("uint8", "uint8", "int8")

    def parameters() -> tuple[Value, Value]:
        return elementwise.quantisation(t, None if t.strays() else dtype)

    first = parameters()
    x = _fake_quantise(t, t.tensor(3 if op.endswith("Pool") else 1, dtypes=_FLOAT), first)
    if op in ("Add", "Mul"):
        y = t.binary(op, x, _fake_quantise(t, t.data(x, t.broadcast(x, x.shape)), parameters()))
    elif op == "Concat":
        y = t.op(op, x, _fake_quantise(t, t.data(x, x.shape), parameters()), axis=t.axis(x.rank))
    else:
        y = layers.pool(t, op, x) if op.endswith("Pool") else elementwise.unary(t, op, x)
    moves_only = op in ("Transpose", "MaxPool") and not t.strays(0.3)
    return _fake_quantise(t, y, first if moves_only else parameters())
