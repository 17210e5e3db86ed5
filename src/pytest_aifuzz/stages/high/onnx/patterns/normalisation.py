"""Normalisations written out as exporters write them."""

from __future__ import annotations

from .....programs.onnx.operators.node_builder import Value
from .template import Template, pattern


def _normalised(t: Template, x: Value, axes: list[int], centre: bool) -> Value:
    """Build a normalisation up to its scale and bias."""
    numerator = x
    if centre:
        mean = t.with_axes("ReduceMean", x, axes, keepdims=0 if t.strays(0.03) else None)
        # Some exporters subtract the mean once for each use.
        if t.chance(0.2):
            numerator, x = t.binary("Sub", x, mean), t.binary("Sub", x, mean)
        else:
            numerator = x = t.binary("Sub", x, mean)
    square = t.op("Mul", x, x) if t.strays() else t.binary("Pow", x, 2)
    variance = t.with_axes("ReduceMean", square, t.last_axis(x) if t.strays() else axes)
    return t.binary("Div", numerator, t.op("Sqrt", t.binary("Add", variance, t.one_of(1e-5, 1e-3, 0.1))))


def _written_out(t: Template, x: Value, centre: bool, result: str | None = None, span: int = 1) -> Value:
    """Build a normalisation over the last `span` axes, with a cast to `result` before the scale."""
    axes = t.last_axis(x) if span == 1 else list(range(-span, 0))
    y = _normalised(t, x, axes, centre)
    y = t.cast(y, result) if result else y
    y = t.binary("Mul", y, t.weight(y, t.broadcast(y, x.shape[-span:])))
    return t.binary("Add", y, t.weight(y, t.broadcast(y, x.shape[-span:]))) if centre else y


def layer_normalised(t: Template, x: Value) -> Value:
    """Build a layer normalisation, with the operator if the opset has it."""
    if t.opset < 17:
        return _written_out(t, x, centre=True)
    axis = t.last_axis(x)[0]
    scale, bias = (t.weight(x, x.shape[axis:]) for _ in range(2))
    epsilon = t.one_of(None, 1e-3, 0.1)
    return t.op("LayerNormalization", x, scale, None if t.strays() else bias, axis=axis, epsilon=epsilon)


@pattern("LayerNormFusionL1", "LayerNormFusionL2")
def layer_norm(t: Template) -> Value:
    x = t.tensor()
    return _written_out(t, x, centre=True, span=t.rng.randint(1, x.rank) if t.strays(0.4) else 1)


@pattern("SimplifiedLayerNormFusion")
def rms_norm(t: Template) -> Value:
    x = t.tensor()
    return _written_out(t, x, centre=False, span=t.rng.randint(1, x.rank) if t.strays(0.2) else 1)


@pattern("LayerNormFusionL1", "LayerNormFusionL2", "SimplifiedLayerNormFusion")
def widened_norm(t: Template) -> Value:
    """Build a normalisation between casts. Models in half precision take their statistics in single precision."""
    narrow = t.dtype(("float64", "int32", "float16") if t.strays(0.3) else ("float16",))
    x = t.cast(t.input(t.tensors.values(narrow, t.tensors.shape(1, 4))), "float32")
    return _written_out(t, x, t.chance(0.5), t.one_of("float16", "float64") if t.strays(0.6) else None)


def _three_axes(t: Template) -> Value:
    return t.tensor(2, 4) if t.strays() else t.tensor(3, 3)


@pattern("SkipLayerNormFusion")
def skip_layer_norm(t: Template) -> Value | list[Value]:
    """Build a layer normalisation of a residual sum."""
    t.stray_scale = 1 if t.opset >= 17 else 0.5
    x = _three_axes(t)
    biased = t.binary("Add", x, t.weight(x, t.broadcast(x, x.shape[-1:]))) if t.chance(0.4) else x
    total = t.commuted("Add", biased, t.data(biased, t.broadcast(biased, biased.shape)))
    y = layer_normalised(t, total)
    return [y, t.buffer(total)] if t.strays() else y


@pattern("BiasSkipLayerNormFusion")
def projected_skip_layer_norm(t: Template) -> Value:
    """Build a projection with a bias, a residual and a layer normalisation.

    The weights have a batch, or the product would become a `Gemm`. With the bias first, the fusion of the residual
    leaves it behind.
    """
    t.stray_scale = 0.6
    x = _three_axes(t)
    y = t.op("MatMul", x, t.weight(x, (*x.shape[:-2], x.shape[-1], t.extent(2))))
    y = t.binary("Add", t.weight(y, t.broadcast(y, y.shape[-1:])), y)
    return layer_normalised(t, t.commuted("Add", y, t.data(y, t.broadcast(y, y.shape))))
