"""Convolution and pooling with the neighbours that fold into them."""

from __future__ import annotations

from .....programs.onnx.operators import (
    convolution,
    normalisation,
    pooling,
    resizing,
)
from .....programs.onnx.operators.common.windows import window
from .....programs.onnx.operators.node_builder import Value
from .activations import activation
from .template import Template, pattern


def _conv(t: Template, x: Value | None = None) -> Value:
    return convolution.conv(t, "Conv", x or t.tensor(3, 5), runtime=0.3 if t.strays() else 0)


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
    return normalisation.batch_normalization(
        t, "BatchNormalization", _conv(t), runtime=0.3 if t.strays() else 0
    )


@pattern("ConvActivationFusion")
def conv_activation(t: Template) -> Value:
    return activation(t, _conv(t))


@pattern("ConvAddActivationFusion", "NchwcTransformer")
def conv_residual(t: Template) -> Value:
    y = _conv(t, t.tensor(4, 4))
    total = t.commuted("Add", y, t.data(y, t.broadcast(y, y.shape)))
    return activation(t, total) if t.chance(0.8) else t.buffer(total)


@pattern("ConvAddActivationFusion")
def unblocked_conv_residual(t: Template) -> Value:
    """Build a convolution with a residual and an activation.

    Weights that come at run time keep the convolution out of the blocked layout.
    """
    x = t.tensor(3, 5) if t.strays(0.3) else t.tensor(4, 4)
    maps = t.extent()
    w = t.data(x, (maps, x.shape[1], *[1] * (x.rank - 2)))
    y = t.op("Conv", x, w, None if t.strays(0.2) else t.weight(x, (maps,)))
    return activation(t, t.commuted("Add", y, t.buffer(t.data(y, t.broadcast(y, y.shape)))))


@pattern("ConvAddFusion", "ConvMulFusion", "ConvBNFusion")
def conv_affine_chain(t: Template) -> Value:
    """Build a convolution followed by several scalings and shifts of its channels."""
    y = _conv(t)
    for op in t.rng.choices(("Add", "Mul", "BatchNormalization"), k=t.one_of(2, 3)):
        if op == "BatchNormalization":
            y = normalisation.batch_normalization(t, op, y, runtime=0)
        else:
            y = t.binary(op, y, t.weight(y, t.broadcast(y, (y.shape[1], *[1] * (y.rank - 2)))))
    return activation(t, y)


def _blocked_conv(t: Template, x: Value, maps: int) -> Value:
    """Add a pointwise, depthwise or small convolution, with channels that fill whole vector registers or nearly."""
    channels = x.shape[1]
    group = 1
    if maps == channels and t.chance(0.3):
        group = channels
    elif t.strays() and maps % 2 == 0:
        group = 2
    size = t.one_of(1, 3) if maps * channels // group <= 200 else 1
    w = t.weight(x, (maps, channels // group, size, size))
    return t.op(
        "Conv", x, w, t.weight(x, (maps,)) if t.chance(0.6) else None, group=group, pads=[size // 2] * 4
    )


def _in_blocked_layout(t: Template, y: Value, x: Value) -> Value:
    """Add one of the operators that can work on the blocked result `y` of a convolution of `x`."""
    channels = y.shape[1]
    match t.rng.randrange(10):
        case 0:
            return pooling.pool(t, t.one_of("MaxPool", "AveragePool"), y)
        case 1:
            return t.op(t.one_of("GlobalMaxPool", "GlobalAveragePool"), y)
        case 2:
            return t.commuted(t.one_of("Add", "Sum", "Mul"), y, _blocked_conv(t, x, channels))
        case 3:
            squeezed = _blocked_conv(t, t.op("GlobalAveragePool", y), channels)
            return t.commuted(t.one_of("Add", "Mul"), y, squeezed)
        case 4:
            other = _blocked_conv(t, x, t.one_of(channels, 16))
            return t.op("Concat", y, other, axis=t.axis(4) if t.strays(0.3) else t.signed(1, 4))
        case 5:
            return normalisation.batch_normalization(t, "BatchNormalization", y, runtime=0)
        case 6:
            t.edges[:] = [y]
            resizing.resize(t, "Resize")
            return t.edges[-1]
        case 7:
            return t.op("Transpose", y, perm=t.permutation([0, 2, 3, 1]))
        case 8:
            return t.commuted("Mul", y, t.weight(y, t.broadcast(y, (1, channels, 1, 1))))
    return activation(t, y)


@pattern("NchwcTransformer")
def blocked_network(t: Template) -> Value:
    """Build a convolution and a few operators that can stay in its blocked layout."""
    shape = (t.one_of(1, 1, 2), t.one_of(3, 4, 8, 16, 16, 20, 32), t.rng.randint(1, 4), t.rng.randint(2, 4))
    if t.chance(0.2):
        x = t.op("Transpose", t.shaped(shape[0], *shape[2:], shape[1]), perm=t.permutation([0, 3, 1, 2]))
    else:
        x = t.shaped(*shape)
    y = _blocked_conv(t, x, t.one_of(8, 12, 16, 16, 16, 32))
    for _ in range(t.one_of(1, 2, 2, 3)):
        with t.attempt():
            y = _in_blocked_layout(t, y, x)
    return y


@pattern("NchwcTransformer")
def blocked_window(t: Template) -> Value:
    """Build one convolution or pooling with any window, on channels that fill whole blocks."""
    x = t.shaped(1, t.one_of(16, 16, 32), t.rng.randint(1, 7), t.rng.randint(1, 8))
    op = t.one_of("Conv", "MaxPool", "AveragePool")
    if op != "Conv":
        return t.op(op, x, **window(t, op, x), ceil_mode=1 if t.strays(0.3) else None)
    attributes, group = window(t, op, x), t.one_of(1, x.shape[1])
    w = t.weight(x, (group if group > 1 else t.extent(), x.shape[1] // group, *attributes["kernel_shape"]))
    return t.op(op, x, w, group=group, **attributes)


@pattern("Pad_Fusion")
def padded_window(t: Template) -> Value:
    """Build a `Pad` that can go into the padding of the convolution or pooling after it."""
    x = t.tensor(3, 5)
    pads = [t.rng.randint(0, 1) if axis > 1 or t.strays(0.03) else 0 for axis in [*range(x.rank)] * 2]
    value = t.constant(t.one_of(0, 0, 1, -1), x.dtype) if t.strays(0.3) else None
    x = t.op("Pad", x, t.ints(pads), value, mode="edge" if t.strays() else None)
    op = "MaxPool" if t.strays(0.4) else t.one_of("Conv", "Conv", "AveragePool")
    if op == "Conv":
        return convolution.conv(t, op, x, auto_pad=t.strays())
    if t.strays(0.7):
        return pooling.pool(t, op, x, auto_pad=t.strays())
    counted = 1 if op == "AveragePool" else None
    return t.op(op, x, **window(t, op, x, auto_pad=False), count_include_pad=counted)
