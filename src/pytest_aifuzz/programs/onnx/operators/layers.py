"""Matrix products, convolution, pooling, normalisation and resizing."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..generation.builder import Builder, Invalid, Value
from .table import operator

_EPSILONS = (None, 1e-5, 1e-3, 0.1)


def _extent(b: Builder) -> int:
    return b.one_of(1, 2, 3, 3, 4, 5, 8)


@operator("MatMul", weight=3)
def matmul(b: Builder, op: str) -> None:
    x = b.pick(op, 1, 4)
    batch = b.tensors.broadcasting(x.shape[:-2]) if b.chance(0.5) else ()
    vector = b.chance(0.1)
    if b.chance(0.75):
        k = x.shape[-1]
        b.op(op, x, b.operand(x.dtype, (k,) if vector else (*batch, k, _extent(b))))
    else:
        k = x.shape[-min(2, x.rank)]
        b.op(op, b.operand(x.dtype, (k,) if vector else (*batch, _extent(b), k)), x)


@operator("Gemm", weight=2)
def gemm(b: Builder, op: str, x: Value | None = None, bias: float = 0.7) -> Value:
    x = x or b.pick(op, 2, 2)
    flip_x, flip_w = b.one_of(None, 0, 1), b.one_of(None, 0, 1)
    (m, k), n = x.shape[:: -1 if flip_x else 1], _extent(b)
    w = b.operand(x.dtype, (n, k) if flip_w else (k, n))
    c = b.operand(x.dtype, b.tensors.broadcasting((m, n), enlarge=False)) if b.chance(bias) else None
    alpha, beta = (b.one_of(None, None, 1.0, 0.5, 2.0, -1.0, 0.0) for _ in range(2))
    return b.op(op, x, w, c, transA=flip_x, transB=flip_w, alpha=alpha, beta=beta)


@operator("MatMulInteger", weight=0.2)
def matmul_integer(b: Builder, op: str) -> None:
    x = b.pick(op, 2, 3, empty=False)
    # Seven-bit weights: with eight, x86 kernels without VNNI saturate, as their makers document.
    dtype = b.one_of("int8", "uint8")
    w = b.either(b.tensors.uniform(dtype, (x.shape[-1], _extent(b)), -63 if dtype == "int8" else 0, 63))
    zeros = [b.constant(b.rng.randint(0, 5), v.dtype) if b.chance(0.5) else None for v in (x, w)]
    b.op(op, x, w, *zeros)


@operator("Einsum", weight=0.7)
def einsum(b: Builder, op: str) -> None:
    x = b.pick(op, 1, 4, empty=False)
    extents = dict(zip("ijkl", x.shape, strict=False))
    terms, operands = ["".join(extents)], [x]
    if b.chance(0.75):
        extents["m"] = _extent(b)
        terms.append("".join(b.rng.sample(list(extents), b.rng.randint(1, min(3, len(extents))))))
        operands.append(b.operand(x.dtype, tuple(extents[letter] for letter in terms[1])))
    letters = sorted(set("".join(terms)))
    result = "->" + "".join(b.rng.sample(letters, b.rng.randint(0, len(letters)))) if b.chance(0.85) else ""
    b.op(op, *operands, equation=",".join(terms) + result)


def window(b: Builder, op: str, x: Value, auto_pad: bool = True) -> dict[str, Any]:
    """Attributes for a kernel that fits `x`."""
    rank = x.rank - 2
    kernel = [b.rng.randint(1, min(3, n + 1)) for n in x.shape[2:]]
    strides = b.rng.choices((1, 2, 2, 3), k=rank) if b.chance(0.4) else None
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    automatic = auto_pad and b.chance(0.25 if op.endswith("Pool") else 0.15)
    # ONNX Runtime declines a convolution that has both.
    if b.has_attribute(op, "dilations") and (op.endswith("Pool") or not automatic) and b.chance(0.25):
        attributes["dilations"] = [b.rng.randint(1, 2) if n > 2 else 1 for n in x.shape[2:]]
    if automatic:
        # With a stride above the kernel, the formula for SAME asks for negative padding.
        mode = b.one_of("SAME_UPPER", "SAME_LOWER", "VALID")
        attributes["strides"] = strides and [min(s, k) for s, k in zip(strides, kernel, strict=True)]
        return {**attributes, "auto_pad": mode}
    if b.chance(0.55) or any(k > n for k, n in zip(kernel, x.shape[2:], strict=True)):
        attributes["pads"] = [b.rng.randrange(k) for k in kernel * 2]
    return attributes


def _group(b: Builder, channels: int) -> int:
    return b.one_of(*(g for g in range(1, channels + 1) if channels % g == 0)) if b.chance(0.35) else 1


@operator("Conv", weight=2.5)
def conv(b: Builder, op: str, x: Value | None = None, runtime: float = 0.2, auto_pad: bool = True) -> Value:
    x = x or b.pick(op, 3, empty=False)
    attributes = window(b, op, x, auto_pad)
    group = _group(b, x.shape[1])
    maps = group * (b.one_of(1, 2, 3, 4, 8) if group == 1 else b.one_of(1, 1, 2))
    w = b.operand(x.dtype, (maps, x.shape[1] // group, *attributes["kernel_shape"]), runtime)
    if b.chance(0.4):
        del attributes["kernel_shape"]
    bias = b.operand(x.dtype, (maps,), runtime) if b.chance(0.6) else None
    return b.op(op, x, w, bias, group=group if group > 1 else None, **attributes)


def _transposed_extents(x: Value, attributes: dict[str, Any]) -> list[int]:
    """Those of the result, from which the standard works out the padding if that is left out."""
    spans = np.subtract(attributes["kernel_shape"], 1) * attributes.get("dilations", 1) + 1
    reach = np.subtract(x.shape[2:], 1) * (attributes["strides"] or 1) + spans
    extents = reach + attributes.get("output_padding", 0) - np.reshape(attributes["pads"], (2, -1)).sum(0)
    # For a result that is smaller than the operand, the checker infers a wrong rank.
    if (extents < x.shape[2:]).any():
        raise Invalid
    return [int(n) for n in extents]


@operator("ConvTranspose", weight=0.7)
def conv_transpose(b: Builder, op: str) -> None:
    x = b.pick(op, 3, empty=False)
    attributes = window(b, op, x)
    if attributes["strides"] and "auto_pad" not in attributes and b.chance(0.4):
        attributes["output_padding"] = [b.rng.randrange(stride) for stride in attributes["strides"]]
    if "pads" in attributes and b.chance(0.3):
        attributes["output_shape"] = _transposed_extents(x, attributes)
        del attributes["pads"]
    group, maps = _group(b, x.shape[1]), b.rng.randint(1, 3)
    w = b.operand(x.dtype, (x.shape[1], maps, *attributes["kernel_shape"]), runtime=0.2)
    bias = b.operand(x.dtype, (maps * group,), runtime=0.2) if b.chance(0.5) else None
    if not b.op(op, x, w, bias, group=group if group > 1 else None, **attributes).array.size:
        raise Invalid


@operator("MaxPool AveragePool", weight=1.3)
@operator("LpPool", weight=0.3)
def pool(b: Builder, op: str, x: Value | None = None, auto_pad: bool = True) -> Value:
    x = x or b.pick(op, 3, empty=False)
    attributes = window(b, op, x, auto_pad)
    if b.has_attribute(op, "ceil_mode") and "auto_pad" not in attributes and b.chance(0.25):
        attributes["ceil_mode"] = 1
    results = 1
    if op == "AveragePool":
        attributes["count_include_pad"] = b.one_of(None, 0, 1)
    elif op == "LpPool":
        attributes["p"] = b.one_of(None, 1, 2, 3)
    elif b.chance(0.2):
        results, attributes["storage_order"] = 2, b.one_of(None, 0, 1)
    return b.multi(op, results, x, **attributes)[0]


@operator("GlobalAveragePool GlobalMaxPool", weight=0.5)
def global_pool(b: Builder, op: str) -> None:
    b.op(op, b.pick(op, 3, empty=False))


@operator("BatchNormalization", weight=1.3)
def batch_normalization(b: Builder, op: str, x: Value | None = None, runtime: float = 0.1) -> Value:
    x = x or b.pick(op, 2, empty=False)
    scale, bias, mean = (b.operand(x.dtype, x.shape[1:2], runtime) for _ in range(3))
    variance = b.either(b.tensors.uniform(x.dtype, x.shape[1:2], 0.1, 3), runtime)
    return b.op(op, x, scale, bias, mean, variance, epsilon=b.one_of(*_EPSILONS))


@operator("InstanceNormalization GroupNormalization", weight=0.5)
def channel_normalization(b: Builder, op: str) -> None:
    x = b.pick(op, 3, empty=False)
    scale, bias = (b.operand(x.dtype, x.shape[1:2], runtime=0.15) for _ in range(2))
    groups = _group(b, x.shape[1]) if op == "GroupNormalization" else None
    b.op(op, x, scale, bias, epsilon=b.one_of(*_EPSILONS), num_groups=groups)


@operator("LayerNormalization", weight=1.3)
@operator("RMSNormalization", weight=0.7)
def layer_normalization(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    axis = b.one_of(None, -1, b.axis(x.rank))
    shape = x.shape[-1 if axis is None else axis :]
    if b.chance(0.2):
        shape = b.tensors.broadcasting(b.one_of(shape, x.shape), enlarge=False)
    bias = b.operand(x.dtype, shape, runtime=0.2) if op == "LayerNormalization" and b.chance(0.6) else None
    b.op(op, x, b.operand(x.dtype, shape, runtime=0.2), bias, axis=axis, epsilon=b.one_of(*_EPSILONS))


@operator("LpNormalization", weight=0.3)
def lp_normalization(b: Builder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    b.op(op, x, axis=b.one_of(None, b.axis(x.rank)), p=b.one_of(None, 1, 2))


@operator("LRN", weight=0.3)
def lrn(b: Builder, op: str) -> None:
    x = b.pick(op, 4, 4, empty=False)
    alpha, beta, bias = b.one_of(None, 0.1), b.one_of(None, 0.5), b.one_of(None, 2.0)
    b.op(op, x, size=b.one_of(1, 3, 5), alpha=alpha, beta=beta, bias=bias)


@operator("Resize", weight=0.9)
def resize(b: Builder, op: str) -> None:
    """Scales the last two axes. For the nearest element the factors are powers of two, so that no coordinate
    is near a tie only by rounding."""
    x = b.pick(op, 4, 4, empty=False)
    mode = b.one_of(None, "nearest", "linear", "linear", "cubic") if x.dtype[0] == "f" else None
    factors = [
        1.0,
        1.0,
        *(b.one_of(1.0, 2.0, 2.0, 0.5 if n % 2 == 0 and n > 2 else 4.0) for n in x.shape[2:]),
    ]
    nearest = mode in (None, "nearest")
    transform = b.one_of(None, "asymmetric", "pytorch_half_pixel", None if nearest else "align_corners")
    rounding = b.one_of(None, "round_prefer_ceil", "floor", "ceil") if nearest else None
    fractional = not nearest and b.chance(0.5)
    if fractional:
        factors[2:] = (b.one_of(1.25, 1.5, 2.5, 0.75) if n > 2 else 2.5 for n in x.shape[2:])
    omitted = b.constant([], "float32") if b.opset < 13 else None
    operands: tuple[Value | None, ...] = (omitted, b.constant(factors, "float32"))
    # Runtimes disagree on whether the last corner stands at the rounded length or at the fractional one.
    if b.chance(0.4) or (fractional and transform == "align_corners"):
        operands = (omitted, omitted, b.ints(np.multiply(x.shape, factors)))
    b.op(op, x, *operands, mode=mode, coordinate_transformation_mode=transform, nearest_mode=rounding)
