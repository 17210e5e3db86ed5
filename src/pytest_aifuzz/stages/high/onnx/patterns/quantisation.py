"""Quantise and dequantise pairs around operators."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .....programs.onnx.generation.seeds import grow
from .....programs.onnx.operators import (
    arithmetic,
    convolution,
    pooling,
    quantisation,
    unary,
)
from .....programs.onnx.operators.common.windows import window
from .....programs.onnx.operators.node_builder import Invalid, Value
from .template import Template, pattern

_FLOAT = ("float32",)


class _Grid(NamedTuple):
    """The parameters of a quantisation."""

    scale: Value
    zero: Value | None
    axis: int | None = None


def _storage(t: Template, wide: bool = False) -> str:
    """Draw the integer type. `wide` says that the pass takes 16 bits too."""
    if t.opset >= 21 and (t.chance(0.25) if wide else t.strays(0.15)):
        return t.one_of("uint16", "int16")
    return t.one_of("uint8", "uint8", "int8")


def _grid(t: Template, dtype: str, x: Value | None = None) -> _Grid:
    """Draw a grid for one tensor, or if it strays for each slice of `x`."""
    dtype = _storage(t) if t.strays(0.04) else dtype
    axis = t.axis(x.rank) if x and x.rank and t.opset >= 13 and t.strays(0.06) else None
    shape = (x.shape[axis],) if x and axis is not None else ()
    limits = np.iinfo(dtype)
    levels = int(limits.max) - int(limits.min) + 1
    zero = np.full(shape, limits.min + levels // 2)
    if t.chance(0.4):
        zero = t.tensors.uniform(dtype, shape, limits.min, limits.max)
    reach = t.tensors.uniform("float32", shape, 2.5, 50) if t.chance(0.7) else np.full(shape, 32)
    omitted = dtype == "uint8" and t.strays(0.06)
    scale = t.either(np.asarray(reach / levels, "float32"), runtime=0)
    return _Grid(scale, None if omitted else t.constant(zero, dtype), axis)


def _quantise(t: Template, x: Value, grid: _Grid) -> Value:
    return t.op("QuantizeLinear", x, grid.scale, grid.zero, axis=grid.axis)


def _dequantise(t: Template, x: Value, grid: _Grid) -> Value:
    return t.op("DequantizeLinear", x, grid.scale, grid.zero, axis=grid.axis)


def _snap(t: Template, x: Value, grid: _Grid) -> Value:
    return _dequantise(t, _quantise(t, x, grid), grid)


def _snapped(t: Template, x: Value, dtype: str) -> Value:
    return _snap(t, x, _grid(t, dtype, x))


def _stored(t: Template, shape: tuple[int, ...]) -> Value:
    """Add an input that comes quantised, and is dequantised. Nothing quantises to int32, whose zero point is 0."""
    dtype = t.one_of("int32", _storage(t, wide=True))
    x = t.either(t.tensors.uniform(dtype, shape, 0 if dtype[0] == "u" else -127, 127), runtime=1)
    if dtype != "int32":
        return _dequantise(t, x, _grid(t, dtype, x))
    zero = t.constant(0, dtype) if t.chance(0.7) else None
    return _dequantise(t, x, _Grid(t.constant(t.tensors.uniform("float32", (), 0.002, 0.2)), zero))


def _weights(t: Template, shape: tuple[int, ...], axis: int, dtype: str) -> tuple[Value, _Grid]:
    """Add dequantised weights, with a grid for the tensor or along `axis`.

    They have seven bits: with eight, x86 kernels without VNNI saturate, as their makers document.
    """
    dtype = "int8" if dtype == "int8" or t.chance(0.5) else "uint8"
    along = None
    if t.opset >= 13 and t.chance(0.4):
        along = t.axis(len(shape)) if t.strays(0.15) else axis
    extents = () if along is None else (shape[along],)
    middle = 0 if dtype == "int8" else 64
    zero = np.full(extents, middle) + (t.tensors.uniform("int64", extents, -5, 5) if t.strays(0.3) else 0)
    grid = _Grid(
        t.constant(t.tensors.uniform("float32", extents, 0.002, 0.02)), t.constant(zero, dtype), along
    )
    return _dequantise(t, t.constant(t.tensors.uniform(dtype, shape, middle - 63, middle + 63)), grid), grid


def _bias(t: Template, count: int, first: _Grid, second: _Grid) -> Value | None:
    """Draw a quantised bias, or none. Integer kernels take it in units of the product of their operands' scales."""
    if not t.chance(0.6):
        return None
    scale = first.scale.array.ravel()[0] * second.scale.array * (2 if t.strays(0.1) else 1)
    if scale.size not in (1, count):
        raise Invalid
    grid = _Grid(t.constant(scale, "float32"), None, 0 if scale.ndim and t.opset >= 13 else None)
    return _dequantise(t, t.constant(t.tensors.uniform("int32", (count,), -2000, 2000)), grid)


@pattern("ReluQuantRewrite")
def quantised_relu(t: Template) -> Value:
    """Build a `Relu` before a grid that has no negative values anyway."""
    x, dtype = t.tensor(dtypes=_FLOAT), _storage(t)
    grid = _grid(t, dtype, x)
    if not t.strays(0.3):
        grid = grid._replace(zero=t.constant(np.full(grid.scale.shape, np.iinfo(dtype).min), dtype))
    return _snap(t, t.op("Relu", x), grid)


@pattern("ClipQuantRewrite")
def quantised_clip(t: Template) -> Value:
    """Build a `Clip` before a grid that is narrower anyway."""
    x = t.buffer(t.tensor(dtypes=_FLOAT))
    if t.strays(0.5):
        clipped = arithmetic.clip(t, "Clip", x)
    else:
        clipped = t.op("Clip", x, t.constant(-64.0, "float32"), t.constant(64.0, "float32"))
    return _snapped(t, clipped, _storage(t, wide=True))


@pattern("QDQSelectorActionTransformer")
def quantised_unary(t: Template) -> Value:
    """Build an operator with one operand between two pairs."""
    op = t.one_of("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    dtype = _storage(t)
    x = _snapped(t, t.tensor(3 if op.endswith("Pool") else 1, dtypes=_FLOAT), dtype)
    if op == "Softmax":
        y = t.op(op, x, axis=t.one_of(None if x.rank > 1 else 0, t.axis(x.rank)))
        # The integer kernel is written for the grid that quantisers give to probabilities.
        lowest = t.constant(np.iinfo(dtype).min, dtype)
        return _snap(
            t, y, _grid(t, dtype) if t.strays(0.3) else _Grid(t.constant(1 / 256, "float32"), lowest)
        )
    return _snapped(t, pooling.pool(t, op, x) if op == "AveragePool" else unary.generate(t, op, x), dtype)


@pattern("QDQSelectorActionTransformer")
def quantised_operands(t: Template) -> Value:
    """Build an operator whose operands and result each go through a pair."""
    op, dtype = t.one_of("Add", "Mul", "Concat", "Where"), _storage(t)
    plain = t.tensor(dtypes=_FLOAT)
    shape = plain.shape if op == "Concat" else t.tensors.broadcasting(plain.shape)
    x, other = _snapped(t, plain, dtype), _snapped(t, t.data(plain, shape), dtype)
    if op == "Where":
        y = t.op(op, t.op("Less", plain, t.data(plain, shape)), x, other)
    else:
        y = t.op(op, *t.rng.sample([x, other], 2), axis=t.axis(x.rank) if op == "Concat" else None)
    return _snapped(t, t.op("Relu", y) if t.strays() else y, dtype)


def _moved(t: Template, x: Value, *ops: str) -> list[Value]:
    """Add one of `ops` on `x`, and return its results."""
    op, count = t.one_of(*ops), len(t.graph.nodes)
    t.edges[:] = [x]
    if (t.selection.ops and op not in t.selection.ops) or not grow(t, 1, op):
        raise Invalid
    node = t.graph.nodes[-1]
    if node.inputs[0] != x.name or len(t.graph.nodes) > count + 1:
        raise Invalid
    results = (Value(name, t.graph.values[name]) for name in node.outputs)
    return [y for y in results if y.dtype == x.dtype]


_MOVES = ("Reshape", "Transpose", "Unsqueeze", "Squeeze", "Slice", "MaxPool")


@pattern("QDQSelectorActionTransformer", since=12)
def quantised_movement(t: Template) -> list[Value]:
    """Build a move between two pairs.

    Operators that only move or pick elements can work on the integers, if the grid stays.
    """
    dtype = _storage(t)
    plain = t.tensor(2, dtypes=_FLOAT)
    grid = _grid(t, dtype, plain)
    others: tuple[str, ...] = ("Gather", "Split", "Flatten", "Expand", "Tile")
    if t.strays(0.35):
        others = ("Resize", "GatherElements", "DepthToSpace", "ReduceMax", "ReduceMin", "Pad", "TopK", "Abs")
    results = _moved(t, _snap(t, plain, grid), *others, *_MOVES)
    return [_snap(t, y, _grid(t, dtype) if t.strays(0.2) else grid) for y in results]


@pattern("QDQSelectorActionTransformer")
def quantised_index(t: Template) -> Value:
    x = _snapped(t, t.tensor(dtypes=_FLOAT), _storage(t))
    last = t.one_of(None, 0, 1) if t.opset >= 12 else None
    return t.op("ArgMin" if t.strays(0.3) else "ArgMax", x, axis=t.axis(x.rank), select_last_index=last)


def _quantised_conv(t: Template, dtype: str, float_bias: bool = False) -> Value:
    """Build a convolution of dequantised operands."""
    first = _grid(t, dtype)
    x = _snap(t, t.tensor(3, 4, _FLOAT), first)
    attributes, group = window(t, "Conv", x), t.one_of(1, 1, x.shape[1])
    maps = group * t.one_of(1, 2) if group > 1 else t.extent()
    w, second = _weights(t, (maps, x.shape[1] // group, *attributes["kernel_shape"]), 0, dtype)
    bias = t.weight(x, (maps,)) if float_bias else _bias(t, maps, first, second)
    return t.op("Conv", x, w, bias, group=group, **attributes)


@pattern("QDQSelectorActionTransformer")
def quantised_conv(t: Template) -> Value:
    dtype = _storage(t)
    y = _quantised_conv(t, dtype)
    return _snapped(t, t.op("Relu", y) if t.strays(0.2) else y, dtype)


@pattern("NhwcTransformer", since=12)
def quantised_network(t: Template) -> Value:
    """Build a quantised convolution and one more operator.

    The integer convolution wants channels last, and takes its neighbours along.
    """
    dtype = _storage(t)
    grid = _grid(t, dtype)
    y = _snap(t, _quantised_conv(t, dtype), grid)
    op = t.one_of("MaxPool", "AveragePool", "GlobalAveragePool", "Add", "Concat", "Sigmoid", "Pad", "Resize")
    if op in ("Add", "Concat"):
        other = _snapped(t, t.data(y, y.shape if op == "Concat" else t.tensors.broadcasting(y.shape)), dtype)
        z = t.op(op, y, other, axis=t.axis(y.rank) if op == "Concat" else None)
    else:
        z = _moved(t, y, op)[0]
    return _snap(t, z, grid if t.chance(0.6) else _grid(t, dtype))


@pattern("QDQSelectorActionTransformer")
def quantised_matmul(t: Template) -> Value:
    dtype = _storage(t)
    x = _snapped(t, t.tensor(1, 4, _FLOAT), dtype)
    y = t.op("MatMul", x, _weights(t, (x.shape[-1], t.extent()), 1, dtype)[0])
    return _snapped(t, y, dtype) if t.chance(0.6) else y


def _quantised_gemm(t: Template, dtype: str, float_bias: bool = False) -> Value:
    """Build a `Gemm` of dequantised operands."""
    first, n = _grid(t, dtype), t.extent()
    x = _snap(t, t.tensor(2, 2, _FLOAT), first)
    flip_x, flip_w = t.one_of(0, 0, 1), t.one_of(0, 1)
    k = x.shape[1 - flip_x]
    w, second = _weights(t, (n, k) if flip_w else (k, n), 1 - flip_w, dtype)
    bias = t.weight(x, (n,)) if float_bias else _bias(t, n, first, second)
    alpha, beta = (t.one_of(0.5, 2.0, -1.0) if t.strays(0.2) else None for _ in range(2))
    return t.op("Gemm", x, w, bias, transA=flip_x, transB=flip_w, alpha=alpha, beta=beta)


@pattern("QDQSelectorActionTransformer")
def quantised_gemm(t: Template) -> Value:
    dtype = _storage(t)
    y = _quantised_gemm(t, dtype)
    return _snapped(t, y, dtype) if t.chance(0.6) else y


@pattern("WeightBiasQuantization")
def float_parameters(t: Template) -> Value:
    """Build a quantised layer whose bias, or whose weights too, the quantiser left as floats."""
    dtype = _storage(t)
    if t.chance(0.7):
        return _snapped(t, t.one_of(_quantised_conv, _quantised_gemm)(t, dtype, float_bias=True), dtype)
    x = _snapped(t, t.tensor(3, 4, _FLOAT), dtype)
    return _snapped(t, convolution.conv(t, "Conv", x, runtime=0), dtype)


@pattern("QDQS8ToU8Transformer")
def signed_pair(t: Template) -> Value:
    x = t.tensor(dtypes=_FLOAT)
    grid = _grid(t, "int8", x)
    return t.buffer(_dequantise(t, _quantise(t, x, grid), _grid(t, "int8") if t.strays(0.3) else grid))


@pattern("DoubleQDQPairsRemover")
def double_pair(t: Template) -> list[Value]:
    """Build two pairs in a row."""
    dtype = _storage(t, wide=True)
    x = t.buffer(t.tensor(dtypes=_FLOAT))
    first = _grid(t, dtype, x)
    second = first if t.chance(0.3) else _grid(t, dtype, x)
    stored = _quantise(t, _snap(t, x, first), second)
    results = [t.buffer(_dequantise(t, stored, second)) for _ in range(t.one_of(1, 1, 2))]
    # The parameters that are rewritten may have other readers.
    return [*results, _snap(t, t.data(x, x.shape), first)] if t.chance(0.3) else results


@pattern("QDQFinalCleanupTransformer", "TransposeOptimizer")
def undone_dequantisation(t: Template) -> Value:
    """Build a dequantisation that the next node quantises again."""
    dtype = _storage(t, wide=True)
    x = t.input(t.tensors.values(t.dtype([dtype]), t.tensors.shape(1, 4)))
    grid = _grid(t, dtype, x)
    x = t.op("Concat", x, x, axis=0) if t.chance(0.5) and grid.axis is None else x
    y = _quantise(t, _dequantise(t, x, grid), _grid(t, dtype) if t.strays(0.3) else grid)
    return t.cast(y, "int32") if t.chance(0.6) else y


@pattern("QDQPropagationTransformer", since=12)
def half_quantised_movement(t: Template) -> Value:
    """Build some moves with a pair on one side, which the pass repeats on the other."""
    dtype, forward = _storage(t, wide=True), t.chance(0.5)
    x = t.tensor(2, dtypes=_FLOAT)
    if not forward:
        x = t.buffer(x)
    elif t.strays(0.4):
        x = _stored(t, x.shape)
    else:
        x = _snapped(t, x, dtype)
    for _ in range(t.one_of(1, 1, 2)):
        x = _moved(t, x, *_MOVES)[0]
    return t.buffer(x) if forward else _snapped(t, x, dtype)


@pattern("EnsureUniqueDQForNodeUnit")
def shared_dequantisation(t: Template) -> list[Value]:
    """Build a dequantisation with several readers."""
    dtype = _storage(t, wide=True)
    x = _snapped(t, t.tensor(dtypes=_FLOAT), dtype)
    readers = [t.op("Sigmoid", x), t.op(t.one_of("Add", "Mul"), x, x), t.buffer(x)]
    results = [_snapped(t, y, dtype) if t.chance(0.6) else y for y in readers]
    return [*results, x] if t.chance(0.3) else results


@pattern("WhereDummyDq")
def quantised_fill(t: Template) -> Value:
    plain, dtype = t.tensor(dtypes=_FLOAT), _storage(t, wide=True)
    branches = [_snapped(t, plain, dtype), t.scalar(plain, t.one_of(0, 1, -1, 0.3, -100))]
    condition = t.op("Less", plain, t.data(plain, t.broadcast(plain, plain.shape)))
    return _snapped(t, t.op("Where", condition, *t.rng.sample(branches, 2)), dtype)


@pattern("TransposeOptimizer", since=13)
def transposed_channel_grid(t: Template) -> Value:
    """Build a pair with a grid for each channel, between a transpose and its inverse."""
    x, dtype = t.tensor(2, dtypes=_FLOAT), t.one_of("uint8", "int8")
    perm = t.rng.sample(range(x.rank), x.rank)
    y = t.op("Transpose", x, perm=perm)
    axis = t.one_of(None, t.axis(y.rank))
    scale, zero = quantisation.scale_and_zero(t, dtype, (y.shape[1 if axis is None else axis],))
    y = _snap(t, y, _Grid(scale, zero, axis))
    if t.chance(0.5):
        shape = t.tensors.broadcasting(y.shape, enlarge=False) or (1,)
        y = t.commuted("Add", y, _weights(t, shape, t.axis(len(shape)), dtype)[0])
    return t.op("Transpose", y, perm=t.permutation(np.argsort(perm).tolist()))
