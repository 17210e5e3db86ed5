"""What the standard demands of a node, where neither the checker nor the reference enforces it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from ..nodes.node import Node
from .kernels import Kernel, Operands

_FLOAT8 = {number for name, number in TensorProto.DataType.items() if name.startswith("FLOAT8")}
_REDUCTIONS = [
    f"Reduce{kind}"
    for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
]
_VARIADIC = ("Max", "Mean", "Min", "Sum")

Attributes = dict[str, Any]


def _operand(operands: Operands, position: int) -> Any:
    return operands[position] if position < len(operands) else None


def _window(a: Attributes, operands: Operands) -> bool:
    return a.get("auto_pad", "NOTSET") == "NOTSET" or not any(a.get("pads", ()))


def _bias_fits(op: str, a: Attributes, operands: Operands) -> bool:
    """NumPy would broadcast a single number."""
    bias, weights = _operand(operands, 2), operands[1].shape
    maps = weights[0] if op == "Conv" else weights[1] * a.get("group", 1)
    return bias is None or bool(bias.shape == (maps,))


def _conv_transpose(a: Attributes, operands: Operands) -> bool:
    room = np.maximum(a.get("strides", 1), a.get("dilations", 1))
    return _window(a, operands) and bool(np.all(np.less(a.get("output_padding", 0), room)))


def _labels(a: Attributes, operands: Operands) -> bool:
    labels = operands[1]
    return bool((((labels >= 0) & (labels < operands[0].shape[1])) | (labels == a.get("ignore_index"))).all())


def _pad(a: Attributes, operands: Operands) -> bool:
    x, pads, axes = (
        operands[0],
        a.get("pads", a.get("paddings", _operand(operands, 1))),
        _operand(operands, 3),
    )
    extents = np.array(x.shape, np.int64)[slice(None) if axes is None else axes]
    if len(pads) != 2 * len(extents) or not _names_each_axis_once(a, operands, 3):
        return False
    widths = np.reshape(pads, (2, -1))
    left = extents + np.minimum(widths, 0).sum(0)
    if a["mode"] == "constant":
        return bool((extents + widths.sum(0) >= 0).all())
    return bool((left > 0).all() and (a["mode"] != "reflect" or (widths < left).all()))


def _resize(a: Attributes, operands: Operands) -> bool:
    """Before opset 11, the scales follow the data."""
    axes = len(a.get("axes", operands[0].shape))
    old = "coordinate_transformation_mode" not in a
    region, scales, sizes = (None, operands[1], None) if old else (_operand(operands, i) for i in (1, 2, 3))
    given = [x for x in (scales, sizes) if x is not None and x.size]
    if len(given) != 1 or given[0].size != axes or not _names_each_axis_once(a, operands, None):
        return False
    if given[0] is scales and not (scales > 0).all():
        return False
    cropping = a.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return not cropping or (region is not None and region.size == 2 * axes)


def _upsample(a: Attributes, operands: Operands) -> bool:
    scales = np.array(a["scales"] if "scales" in a else operands[1])
    return bool(scales.shape == (operands[0].ndim,) and (scales >= 1).all())


def _attention(a: Attributes, operands: Operands) -> bool:
    query, key = operands[:2]
    heads = (a.get("q_num_heads", query.shape[1]), a.get("kv_num_heads", key.shape[1]))
    paired = (_operand(operands, 4) is None) == (_operand(operands, 5) is None)
    return paired and (query.ndim == 3 or heads == (query.shape[1], key.shape[1]))


def _recurrence(a: Attributes, operands: Operands) -> bool:
    steps, batch = operands[0].shape[:2][:: -1 if a.get("layout") else 1]
    lengths = _operand(operands, 4)
    fits = lengths is None or (lengths.shape == (batch,) and ((lengths >= 0) & (lengths <= steps)).all())
    return "hidden_size" in a and bool(fits)


def _has_axis(a: Attributes, operands: Operands) -> bool:
    return bool(-operands[0].ndim <= a["axis"] < operands[0].ndim)


def _has_axes(a: Attributes, operands: Operands) -> bool:
    """NumPy takes the axes 0 and -1 of a scalar."""
    axes = a.get("axes", _operand(operands, 1))
    return bool(operands[0].ndim) or axes is None or not np.size(axes)


def _first_is_largest(a: Attributes, operands: Operands) -> bool:
    shapes = [x.shape for x in operands if x is not None]
    return bool(np.broadcast_shapes(*shapes) == shapes[0])


def _normalisation(a: Attributes, operands: Operands) -> bool:
    return _has_axis(a, operands) and _first_is_largest(a, operands)


def _gemm(a: Attributes, operands: Operands) -> bool:
    product = operands[0].shape[bool(a["transA"])], operands[1].shape[not a["transB"]]
    return (c := _operand(operands, 2)) is None or np.broadcast_shapes(product, c.shape) == product


def _per_channel(a: Attributes, operands: Operands) -> bool:
    return not a.get("spatial", 1) or all(x.shape == (operands[0].shape[1:2] or (1,)) for x in operands[1:])


def _reshape(a: Attributes, operands: Operands) -> bool:
    shape = np.asarray(a.get("shape", _operand(operands, 1)))
    return (
        shape.ndim == 1
        and bool((shape >= -1).all())
        and not (a.get("allowzero") and 0 in shape and -1 in shape)
    )


def _slice(a: Attributes, operands: Operands) -> bool:
    starts, ends, axes, steps = (
        a.get(name, _operand(operands, place))
        for place, name in enumerate(("starts", "ends", "axes", "steps"), 1)
    )
    if axes is None:
        axes = range(operands[0].ndim)
    lengths = {len(x) for x in (starts, ends, axes, steps) if x is not None}
    return len(lengths) == 1 and _are_distinct_axes(axes, operands[0].ndim) and (steps is None or steps.all())


def _are_distinct_axes(axes: Any, rank: int) -> bool:
    axes = np.ravel(axes).tolist()
    return all(-rank <= axis < rank for axis in axes) and len({axis % rank for axis in axes}) == len(axes)


def _names_each_axis_once(a: Attributes, operands: Operands, place: int | None) -> bool:
    """`place` is that of the operand with the axes, where they are no attribute."""
    axes = a.get("axes", None if place is None else _operand(operands, place))
    return axes is None or _are_distinct_axes(axes, operands[0].ndim)


def _unsqueeze(a: Attributes, operands: Operands) -> bool:
    axes = a.get("axes", _operand(operands, 1))
    return _are_distinct_axes(axes, operands[0].ndim + np.size(axes))


def _squeeze(a: Attributes, operands: Operands) -> bool:
    axes = a.get("axes", _operand(operands, 1))
    return axes is None or all(operands[0].shape[axis] == 1 for axis in np.ravel(axes))


def _top_k(a: Attributes, operands: Operands) -> bool:
    k = np.ravel(a.get("k", _operand(operands, 1)))
    return _has_axis(a, operands) and k.size == 1 and bool(0 <= k[0] <= operands[0].shape[a["axis"]])


def _split(a: Attributes, operands: Operands) -> bool:
    parts = a.get("split", _operand(operands, 1))
    return parts is None or bool(np.min(parts) >= 0 and np.sum(parts) == operands[0].shape[a.get("axis", 0)])


def _one_hot(a: Attributes, operands: Operands) -> bool:
    return bool(operands[1].size == 1 and operands[1].item() >= 1 and operands[2].shape == (2,))


def _elements(a: Attributes, operands: Operands) -> bool:
    others = np.arange(operands[0].ndim) != a["axis"] % operands[0].ndim
    return bool(np.less_equal(operands[1].shape, operands[0].shape)[others].all())


def _unpool(a: Attributes, operands: Operands) -> bool:
    x, indices, shape = operands[0], operands[1], _operand(operands, 2)
    return bool(x.shape == indices.shape and (shape is None or tuple(shape[:2]) == x.shape[:2]))


def _quantisation(a: Attributes, operands: Operands) -> bool:
    """There is no axis before opset 13."""
    x, scale, zero = operands[0], operands[1], _operand(operands, 2)
    if zero is not None and zero.shape != scale.shape and zero.size * scale.size != 1:
        return False
    if block := a.get("block_size"):
        blocked = list(x.shape)
        blocked[a["axis"]] = -(-x.shape[a["axis"]] // block)
        return bool(scale.shape == tuple(blocked))
    if scale.size == 1:
        return True
    return "axis" in a and scale.shape == (x.shape[a["axis"]],)


#: By operator, a test that a valid node passes, and what is wrong with one that does not.
_RULES: dict[str, tuple[Callable[[Attributes, Operands], bool], str]] = {
    **dict.fromkeys(
        ("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv"),
        (_window, "has both auto_pad and pads"),
    ),
    "ConvTranspose": (_conv_transpose, "has padding that contradicts its other attributes"),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (_recurrence, "has no hidden_size, or lengths that do not fit")),
    **dict.fromkeys(
        ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
        (_labels, "has a label that is out of range"),
    ),
    **dict.fromkeys(
        ("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax"),
        (_has_axis, "has no such axis"),
    ),
    **dict.fromkeys(("CumProd", "CumSum", *_REDUCTIONS), (_has_axes, "has no such axis")),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization"), (_normalisation, "has a scale that does not fit")
    ),
    **dict.fromkeys(
        ("BatchNormalization", "InstanceNormalization"), (_per_channel, "has not one scale for each channel")
    ),
    "Gemm": (_gemm, "has a bias that is larger than the product"),
    "PRelu": (_first_is_largest, "has a slope that is larger than its input"),
    **dict.fromkeys(
        ("DequantizeLinear", "QuantizeLinear"), (_quantisation, "has parameters that do not fit its input")
    ),
    "Slice": (_slice, "has bounds that do not fit its axes, an axis twice, or a step of zero"),
    "Squeeze": (_squeeze, "removes an axis whose extent is not 1"),
    "Unsqueeze": (_unsqueeze, "has an axis twice, or one that is out of range"),
    "TopK": (_top_k, "has no such axis, or not that many elements"),
    "Split": (_split, "has parts that do not add up to its input"),
    "OneHot": (_one_hot, "has no positive depth, or not two values"),
    "Range": (lambda _, x: bool(x[2].all()), "has a step of zero"),
    "Attention": (_attention, "has heads or caches that do not agree"),
    "Clip": (
        lambda a, x: (
            a.get("min", -np.inf) <= a.get("max", np.inf) and all(b is None or b.size == 1 for b in x[1:])
        ),
        "has bounds that are no scalars, or attributes that are the wrong way round",
    ),
    "Cast": (lambda a, _: a.get("saturate", 1) or a["to"] in _FLOAT8, "sets saturate for a type without it"),
    "CastLike": (
        lambda a, x: a.get("saturate", 1) or x[1].dtype.name.startswith("float8"),
        "sets saturate for a type without it",
    ),
    "CenterCropPad": (
        lambda a, x: x[1].size == len(a.get("axes", x[0].shape)) and _names_each_axis_once(a, x, None),
        "has not one extent for each axis",
    ),
    **dict.fromkeys(
        ("GatherElements", "ScatterElements"), (_elements, "has more indices than data along an axis")
    ),
    "MaxUnpool": (_unpool, "has indices or an output shape that do not fit its input"),
    "Pad": (_pad, "has pads that do not fit its input"),
    "Reshape": (_reshape, "has a shape with a negative extent"),
    "Resize": (_resize, "has scales, sizes or a region that do not fit its axes"),
    "ReverseSequence": (
        lambda a, x: a["batch_axis"] != a["time_axis"] and x[1].shape == (x[0].shape[a["batch_axis"]],),
        "has not one length for each sequence",
    ),
    "STFT": (lambda _, x: any(operand is not None for operand in x[2:]), "has no frame length"),
    "Tile": (lambda _, x: len(x) != 2 or x[1].size == x[0].ndim, "has not one count for each axis"),
    "Upsample": (_upsample, "has not one scale of at least 1 for each axis"),
}


def broken(kernel: Kernel, operands: Operands) -> str:
    """The rule that the node breaks, or ""."""
    if (
        kernel.op == "Mod"
        and kernel.opset < 28
        and operands[0].dtype.kind not in "iu"
        and not kernel.attributes["fmod"]
    ):
        return "Mod of floats has no fmod"
    if kernel.op in _VARIADIC and kernel.opset < 8 and len({x.shape for x in operands}) > 1:
        return f"{kernel.op} does not broadcast before opset 8"
    if kernel.op not in _RULES or (kernel.op == "PRelu" and kernel.opset < 7):
        return ""
    holds, problem = _RULES[kernel.op]
    try:
        if kernel.op in ("Conv", "ConvTranspose") and not _bias_fits(kernel.op, kernel.attributes, operands):
            return f"{kernel.op} has not one bias for each channel"
        return "" if holds(kernel.attributes, operands) else f"{kernel.op} {problem}"
    except (IndexError, ValueError, TypeError, KeyError):
        return f"the operands of {kernel.op} do not fit together"


def lacks_an_output(node: Node) -> str:
    """A kernel does not know which of its results are asked for."""
    half = node.op == "Attention" and sum(map(bool, node.outputs[1:3])) == 1
    return "Attention gives only one of its two caches" if half else ""
