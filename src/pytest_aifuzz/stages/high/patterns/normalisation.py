"""Normalisations written out as exporters write them."""

from __future__ import annotations

from ....programs.onnx.builder import Value
from .template import Template, pattern


def _normalise(t: Template, x: Value, centre: bool) -> Value:
    axes = t.last_axis(x)
    shape = x.shape[-1:]
    if centre:
        x = t.binary("Sub", x, t.with_axes("ReduceMean", x, axes))
    square = t.with_axes("ReduceMean", t.binary("Pow", x, 2), t.last_axis(x) if t.strays() else axes)
    x = t.binary("Div", x, t.op("Sqrt", t.binary("Add", square, t.one_of(1e-5, 1e-3, 0.1))))
    y = t.binary("Mul", x, t.weight(x, t.broadcast(x, shape)))
    return t.binary("Add", y, t.weight(y, t.broadcast(y, shape))) if centre else y


@pattern("LayerNormFusionL1", "LayerNormFusionL2")
def layer_norm(t: Template) -> Value:
    return _normalise(t, t.tensor(), centre=True)


@pattern("SimplifiedLayerNormFusion")
def rms_norm(t: Template) -> Value:
    return _normalise(t, t.tensor(), centre=False)


@pattern("SkipLayerNormFusion", since=17)
def skip_layer_norm(t: Template) -> Value:
    x = t.tensor(2, 4) if t.strays() else t.tensor(3, 3)
    biased = t.binary("Add", x, t.weight(x, t.broadcast(x, x.shape[-1:]))) if t.chance(0.4) else x
    total = t.binary("Add", biased, t.data(biased, t.broadcast(biased, biased.shape)))
    axis = t.last_axis(total)[0]
    scale, bias = (t.weight(x, total.shape[axis:]) for _ in range(2))
    epsilon = t.one_of(None, 1e-3, 0.1)
    return t.op("LayerNormalization", total, scale, None if t.strays() else bias, axis=axis, epsilon=epsilon)
