"""Arithmetic that OpenVINO turns into one operator or one kernel.

Its profile names only the group of most matchers, and `CommonFusions` is the largest.
"""

from __future__ import annotations

import math
from functools import partial

from ......programs.onnx.operators import (
    quantisation,
    unary,
)
from ......programs.onnx.operators.common.windows import window
from ......programs.onnx.operators.node_builder import Value
from .. import template
from ..template import NUMBERS, Template

pattern = partial(template.pattern, compiler="openvino")


def _hard_gate(t: Template, x: Value) -> Value:
    """Build `x + 3`, kept between 0 and 6."""
    shifted = t.commuted("Add", x, 3)
    if t.chance(0.5):
        return t.commuted("Min", t.op("Relu", shifted), 6)
    return t.op("Clip", shifted, *(t.constant(n + 1 if t.strays(0.1) else n, x.dtype) for n in (0, 6)))


def _sixth(t: Template, x: Value) -> Value:
    return t.binary("Div", x, 6) if t.chance(0.5) else t.commuted("Mul", x, 1 / 6)


@pattern("CommonFusions")
def hard_sigmoid(t: Template) -> Value:
    return _sixth(t, _hard_gate(t, t.tensor(dtypes=NUMBERS)))


@pattern("CommonFusions")
def hard_swish(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    if t.chance(0.5):
        return t.commuted("Mul", x, _sixth(t, _hard_gate(t, x)))
    return _sixth(t, t.commuted("Mul", x, _hard_gate(t, x)))


@pattern("CommonFusions")
def softplus_or_mish(t: Template) -> Value:
    x = t.tensor()
    y = t.op("Log", t.commuted("Add", t.op("Exp", x), 1))
    return t.commuted("Mul", x, t.op("Tanh", y)) if t.chance(0.5) else y


@pattern("CommonFusions")
def swish_by_division(t: Template) -> Value:
    x = t.tensor()
    scaled = t.commuted("Mul", x, t.one_of(0.5, 1.702)) if t.chance(0.5) else x
    return t.binary("Div", x, t.commuted("Add", t.op("Exp", t.op("Neg", scaled)), 1))


@pattern("CommonFusions")
def written_out_softmax(t: Template) -> Value:
    """Build a softmax from `Exp`, `ReduceSum` and `Div`."""
    x = t.tensor()
    axes = t.axes(x.rank) if t.strays(0.2) else [t.axis(x.rank)]
    if t.chance(0.6):
        x = t.binary("Sub", x, t.with_axes("ReduceMax", x, axes, keepdims=int(not t.strays())))
    power = t.op("Exp", x)
    axes = t.axes(x.rank) if t.strays() else axes
    return t.binary("Div", power, t.with_axes("ReduceSum", power, axes, keepdims=int(not t.strays(0.15))))


@pattern("CommonFusions")
def mean_variance(t: Template) -> Value:
    """Build a normalisation with its epsilon inside or outside the root."""
    x = t.tensor(2)
    axes = t.axes(x.rank) if t.strays(0.4) else list(range(t.rng.randint(1, x.rank - 1), x.rank))
    centred = t.binary("Sub", x, t.with_axes("ReduceMean", x, axes, keepdims=int(not t.strays())))
    variance = t.with_axes("ReduceMean", t.binary("Pow", centred, 2), axes, keepdims=int(not t.strays()))
    epsilon = t.one_of(1e-5, 1e-3, 0.1)
    if t.chance(0.5):
        return t.binary("Div", centred, t.commuted("Add", t.op("Sqrt", variance), epsilon))
    return t.binary("Div", centred, t.op("Sqrt", t.commuted("Add", variance, epsilon)))


@pattern("CommonFusions")
def unit_length(t: Template) -> Value:
    x = t.tensor(2)
    total = t.with_axes("ReduceSum", t.binary("Pow", x, 2), t.axes(x.rank), keepdims=int(not t.strays(0.2)))
    return t.binary("Div", x, t.op("Sqrt", t.commuted(t.one_of("Add", "Max"), total, t.one_of(1e-6, 0.1))))


@pattern("RMSFusion")
def root_mean_square(t: Template) -> Value:
    """Build an RMS normalisation that multiplies by the inverse root."""
    x = t.tensor(2)
    mean = t.with_axes("ReduceMean", t.binary("Pow", x, 2), t.last_axis(x))
    root = t.op("Sqrt", t.commuted("Add", mean, t.one_of(1e-5, 0.1)))
    y = t.commuted(
        "Mul", x, t.binary("Pow", root, -1) if t.chance(0.5) else t.op("Div", t.scalar(x, 1), root)
    )
    return t.commuted("Mul", y, t.weight(y, t.broadcast(y, y.shape[-1:])))


@pattern("CommonFusions")
def clamp(t: Template) -> Value:
    """Build `Clip` from `Max` and `Min`."""
    x = t.tensor(dtypes=NUMBERS)
    low, high = sorted(t.rng.sample((-3, -1, 0, 1, 2, 6), 2), reverse=t.strays(0.2))
    for op, bound in t.rng.sample([("Max", low), ("Min", high)], 2):
        x = t.commuted(op, x, bound)
    return x


@pattern("CommonFusions")
def leaky_relu(t: Template) -> Value:
    x = t.tensor(dtypes=NUMBERS)
    slope = t.one_of(2, -1, 1.5) if t.strays(0.3) else t.one_of(0.1, 0.5)
    return t.commuted("Max", x, t.commuted("Mul", x, slope))


@pattern("CommonFusions")
def parametric_relu(t: Template) -> Value:
    """Build `PRelu` from two `Relu` nodes."""
    x = t.tensor(2)
    slopes = t.weight(x, t.broadcast(x, (x.shape[1], *[1] * (x.rank - 2))))
    negative = t.op("Relu", t.op("Neg", x))
    if t.chance(0.5):
        return t.binary("Sub", t.op("Relu", x), t.binary("Mul", negative, slopes))
    return t.commuted("Add", t.op("Relu", x), t.binary("Mul", t.op("Neg", negative), slopes))


@pattern("LinOpSequenceFusion")
def linear_sequence(t: Template) -> Value:
    """Build a run of sums and products with constants."""
    x = t.tensor(dtypes=NUMBERS)
    ops = [*t.one_of(("Add", "Add"), ("Mul", "Mul"), ("Add", "Mul")), *t.rng.sample(("Add", "Mul", "Sub"), 2)]
    for op in ops[: t.rng.randint(2, 4)]:
        x = t.binary(op, x, t.weight(x, t.broadcast(x, t.tensors.broadcasting(x.shape, enlarge=False))))
    return x


@pattern("MultiplyFusions")
def scaled_weights(t: Template) -> Value:
    """Build a factor before or after a convolution or a product, which goes into its weights."""
    x = t.tensor(3, 4)
    if t.chance(0.35):
        y = t.op("MatMul", x, t.weight(x, (x.shape[-1], t.extent())))
        return t.commuted("Mul", y, t.weight(y, t.broadcast(y, y.shape[-1:])))
    before = t.chance(0.5)
    if before:
        x = t.commuted("Mul", x, t.weight(x, t.broadcast(x, (x.shape[1], *[1] * (x.rank - 2)))))
    op, group = t.one_of("Conv", "Conv", "ConvTranspose"), t.one_of(1, 1, x.shape[1])
    attributes, maps = window(t, op, x, auto_pad=False), t.one_of(1, 2, 3)
    shape = (maps * group, x.shape[1] // group) if op == "Conv" else (x.shape[1], maps)
    y = t.op(op, x, t.weight(x, (*shape, *attributes["kernel_shape"])), group=group, **attributes)
    return (
        y if before else t.commuted("Mul", y, t.weight(y, t.broadcast(y, (y.shape[1], *[1] * (y.rank - 2)))))
    )


@pattern("FullyConnectedBiasFusion")
def fully_connected(t: Template) -> Value:
    x = t.tensor(2, 3)
    y = t.op("MatMul", x, t.weight(x, (x.shape[-1], t.extent(2))))
    y = t.binary("Add", y, t.weight(y, t.broadcast(y, y.shape[-1:])))
    return unary.generate(t, t.one_of("Relu", "Elu", "Tanh", "LeakyRelu", "Sigmoid"), y)


@pattern("MulAddToFMA")
def snippet(t: Template) -> list[Value]:
    """Build a run of elementwise operators with broadcasts, which becomes one generated kernel."""
    x = t.tensor(dtypes=NUMBERS)

    def operand() -> Value:
        return t.data(x, t.tensors.broadcasting(x.shape))

    first = y = t.commuted("Add", t.commuted("Mul", x, operand()), operand())
    for _ in range(t.rng.randint(1, 4)):
        match t.rng.randrange(4):
            case 0:
                y = unary.generate(t, t.one_of("Abs", "Relu", "Floor", "Tanh", "Elu", "Neg", "Erf"), y)
            case 1:
                y = t.op("Where", t.op(t.one_of("Less", "Greater"), y, operand()), y, operand())
            case _:
                y = t.commuted(t.one_of("Sub", "Max", "Min", "Mul"), y, t.one_of(operand(), first))
    return [y, first] if t.chance(0.2) else [y]


@pattern("TokenizeMHASnippets", since=13)
def dot_product_attention(t: Template) -> Value:
    """Build attention from two products and a softmax, perhaps with a scale and a mask."""
    batch, heads, length, size = t.one_of(1, 2), t.one_of(1, 2, 3), t.extent(2), t.one_of(2, 4, 8, 16)
    q = t.shaped(batch, heads, length, size)
    shared, span = 1 if t.strays(0.2) else heads, t.one_of(length, t.extent(2))
    k, v = (t.data(q, (batch, shared, span, size)) for _ in range(2))
    scores = t.op("MatMul", q, t.op("Transpose", k, perm=[0, 1, 3, 2]))
    if t.chance(0.7):
        scores = t.commuted("Mul", scores, 1 / math.sqrt(size))
    if t.chance(0.6):
        scores = t.binary(
            "Add", scores, t.data(q, t.broadcast(scores, (batch, 1, t.one_of(1, length), span)))
        )
    return t.op("MatMul", t.op("Softmax", scores, axis=t.last_axis(scores)[0]), v)


@pattern("RoPEFusionGPTNEOX")
def rotary_embedding(t: Template) -> Value:
    """Build `x * cos + rotate_half(x) * sin`."""
    length, half = t.extent(), t.one_of(1, 2, 4, 8)
    x = t.shaped(t.one_of(1, 2), t.one_of(1, 2, 3), length, 2 * half)
    axis = t.ints([t.signed(3, 4)])
    cut = half - 1 if t.strays() and half > 1 else half
    first, second = (
        t.op("Slice", x, t.ints([start]), t.ints([end]), axis, t.ints([1]))
        for start, end in ((0, cut), (cut, 2**63 - 1))
    )
    turned = t.op(
        "Concat", t.op("Neg", second) if t.chance(0.5) else t.binary("Mul", second, -1), first, axis=-1
    )
    cos, sin = (t.data(x, t.broadcast(x, (1, 1, length, 2 * half))) for _ in range(2))
    return t.commuted("Add", t.commuted("Mul", x, cos), t.commuted("Mul", turned, sin))


@pattern("FakeQuantizeFusions")
def fake_quantisation(t: Template) -> Value:
    """Build arithmetic in front of a pair, which goes into its range."""
    x = t.tensor(2, dtypes=("float32",))
    if (op := t.one_of("Add", "Mul", "Relu")) == "Relu":
        x = t.op(op, x)
    else:
        shape = t.broadcast(x, t.one_of((), (x.shape[1], *[1] * (x.rank - 2))))
        x = t.commuted(
            op, x, t.constant(t.tensors.uniform("float32", shape, -2 if t.strays(0.4) else 0.3, 2))
        )
    scale, zero = quantisation.scale_and_zero(t, "uint8")
    zero = t.constant(0, "uint8") if op == "Relu" and not t.strays(0.4) else zero
    return t.op("DequantizeLinear", t.op("QuantizeLinear", x, scale, zero), scale, zero)
