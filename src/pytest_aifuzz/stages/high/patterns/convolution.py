"""Convolution and pooling with the neighbours that fold into them."""

from __future__ import annotations

from ....programs.onnx.builder import Value
from ....programs.onnx.operators import layers
from .activations import activation
from .template import Template, pattern


def _conv(t: Template, x: Value | None = None) -> Value:
    return layers.conv(t, "Conv", x or t.tensor(3, 5), runtime=0.3 if t.strays() else 0)


def _channelwise(t: Template, op: str) -> Value:
    y = _conv(t)
    shape = (*t.one_of((), (1,)), y.shape[1], *[1] * (y.rank - 2))
    return t.binary(op, y, t.weight(y, t.broadcast(y, shape)))


@pattern("ConvAddFusion")
def conv_add(t: Template) -> Value:
    return _channelwise(t, "Add")


@pattern("ConvMulFusion")
def conv_mul(t: Template) -> Value:
    return _channelwise(t, "Mul")


@pattern("ConvBNFusion")
def conv_batch_norm(t: Template) -> Value:
    return layers.batch_normalization(t, "BatchNormalization", _conv(t), runtime=0.3 if t.strays() else 0)


@pattern("ConvActivationFusion")
def conv_activation(t: Template) -> Value:
    return activation(t, _conv(t))


@pattern("ConvAddActivationFusion", "NchwcTransformer")
def conv_residual(t: Template) -> Value:
    y = _conv(t, t.tensor(4, 4))
    return activation(t, t.binary("Add", y, t.data(y, t.broadcast(y, y.shape))))


@pattern("Pad_Fusion")
def padded_window(t: Template) -> Value:
    x = t.tensor(3, 5)
    pads = [t.rng.randint(0, 1) if axis > 1 or t.strays(0.03) else 0 for axis in [*range(x.rank)] * 2]
    value = t.constant(t.one_of(0, 0, 1, -1), x.dtype) if t.strays(0.3) else None
    x = t.op("Pad", x, t.ints(pads), value, mode="edge" if t.strays() else None)
    op = t.one_of("Conv", "Conv", "MaxPool", "AveragePool")
    return layers.conv(t, op, x, auto_pad=t.strays()) if op == "Conv" else layers.pool(t, op, x, t.strays())
