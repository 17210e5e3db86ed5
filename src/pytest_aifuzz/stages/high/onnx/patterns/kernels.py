"""Layers of speech, detection and quantised models. Seeds lack their operators, and runtimes have large kernels for them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .....programs.onnx.operators.node_builder import Invalid, Value
from .....programs.onnx.operators.quantisation import scale_and_zero
from . import template
from .decoders import weights
from .template import Template

#: No optimiser looks at these operators, so they are drawn only for the runtimes.
pattern = partial(template.pattern, only_for=template.VENDOR_READERS)
_FLOAT = ("float32",)


def _moderate(t: Template, *shape: int) -> Value:
    """Add an input without extreme values."""
    return t.input(weights.normal(t, t.dtype(_FLOAT), shape))


def _few(t: Template) -> int:
    """Draw an extent that is short in a large graph too, since onnx.reference loops over such elements in Python."""
    return t.one_of(1, 2, 2, 3, 3, 4, 5, 8)


def _image(t: Template, least: int = 2) -> Value:
    return _moderate(t, t.one_of(1, 1, 2), _few(t), least + _few(t), least + _few(t))


@pattern(since=14)
def recurrent_layer(t: Template) -> list[Value]:
    """Build an LSTM, a GRU or a plain RNN as torch exports it, with its directions joined afterwards."""
    op, gates = t.one_of(("LSTM", 4), ("LSTM", 4), ("GRU", 3), ("RNN", 1))
    steps, batch, features, hidden = _few(t), t.one_of(1, 2, 3), t.small_extent(), t.small_extent()
    direction = t.one_of("forward", "forward", "bidirectional", "reverse")
    ways = 2 if direction == "bidirectional" else 1
    x = _moderate(t, steps, batch, features)
    w, r = (weights.dense(t, x.dtype, ways, gates * hidden, n, depth=n) for n in (features, hidden))
    bias = weights.bias(t, x.dtype, ways, 2 * gates * hidden) if t.chance(0.8) else None
    count = 2 if op == "LSTM" else 1
    states = [_moderate(t, ways, batch, hidden) for _ in range(count)] if t.chance(0.6) else []
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": direction}
    if op == "GRU":
        attributes["linear_before_reset"] = t.one_of(1, 1, 0)
    y, *last = t.multi(op, 1 + count, x, w, r, bias, None, *states, **attributes)
    return [t.reshape(t.op("Transpose", y, perm=[0, 2, 1, 3]), 0, 0, -1), *last]


@pattern(since=16)
def warped_image(t: Template) -> Value:
    """Sample an image on a grid, which may be an affine one."""
    x, size, corners = _image(t), (1 + _few(t), 1 + _few(t)), t.one_of(0, 1)
    if t.opset >= 20 and t.chance(0.4):
        theta = t.input(t.tensors.uniform(x.dtype, (x.shape[0], 2, 3), -1, 1))
        grid = t.op("AffineGrid", theta, t.ints([*x.shape[:2], *size]), align_corners=corners)
    else:
        grid = t.input(t.tensors.uniform(x.dtype, (x.shape[0], *size, 2), -1.2, 1.2))
    mode = t.one_of("linear", "nearest") if t.opset >= 20 else t.one_of(None, "nearest")
    padding = t.one_of("zeros", "border", "reflection")
    return t.op("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)


@pattern(since=16)
def pooled_regions(t: Template) -> Value:
    """Pool boxes that lie inside an image."""
    x, count = _image(t, least=4), t.one_of(1, 2, 3)
    corners = t.tensors.uniform(x.dtype, (count, 2), 0.5, 1.5)
    boxes = t.input(np.hstack([corners, corners + t.tensors.uniform(x.dtype, (count, 2), 1, 2.4)]))
    images = t.constant(t.tensors.uniform("int64", (count,), 0, x.shape[0] - 1))
    return t.op(
        "RoiAlign",
        *(x, boxes, images),
        output_height=t.one_of(1, 2, 3),
        output_width=t.one_of(1, 2, 3),
        sampling_ratio=t.one_of(0, 1, 2),
        coordinate_transformation_mode=t.one_of("half_pixel", "output_half_pixel"),
    )


@pattern(since=17)
def spectrum(t: Template) -> Value:
    """Build the power spectrum of a signal, or of its windowed frames."""
    size, onesided = t.one_of(4, 8, 16, 6, 10), t.one_of(1, 1, 0)
    if t.chance(0.5):
        x = _moderate(t, t.one_of(1, 2), size, 1 if onesided else t.one_of(1, 2))
        y = t.op("DFT", x, onesided=onesided)
    else:
        x = _moderate(t, t.one_of(1, 2), size + _few(t) * 2, 1)
        window = t.op(t.one_of("HannWindow", "HammingWindow", "BlackmanWindow"), t.ints(size))
        y = t.op("STFT", x, t.ints(t.one_of(1, 2, size // 2)), window, t.ints(size), onesided=onesided)
    return t.with_axes("ReduceSumSquare", y, [-1], keepdims=0)


@pattern(since=18)
def folded_patches(t: Template) -> Value:
    """Add patches up into an image, as torch's `fold` does."""
    window, stride, pad = t.one_of(1, 2, 3), t.one_of(1, 2), t.one_of(0, 0, 1)
    image = [window + _few(t), window + _few(t)]
    patches = int(np.prod([(n + 2 * pad - window) // stride + 1 for n in image]))
    x = t.shaped(t.one_of(1, 2), t.one_of(1, 2, 3) * window**2, patches, dtypes=_FLOAT)
    return t.op("Col2Im", x, t.ints(image), t.ints([window] * 2), strides=[stride] * 2, pads=[pad] * 4)


@pattern(since=13)
def integer_convolution(t: Template) -> Value:
    """Build a convolution of bytes, which is plain, pointwise or depthwise, and is requantised or left in 32 bits."""
    channels, window = t.one_of(1, 3, 4, 8, 16, 17), t.one_of(1, 3, 3)
    group = t.one_of(1, 1, channels)
    maps, dtype = channels if group > 1 else _few(t), t.dtype(("uint8", "int8"))
    x = t.input(weights.steps(t, dtype, (1, channels, window + _few(t), window + _few(t))).array)
    stored = t.one_of("int8", dtype)
    shape = (maps, channels // group, window, window)
    if np.prod(shape) > t.room:
        raise Invalid
    # Seven-bit weights: with eight, x86 kernels without VNNI saturate, as their makers document.
    w = t.constant(t.tensors.uniform(stored, shape, -63 if stored == "int8" else 0, 63))
    attributes = {"group": group, "strides": [t.one_of(1, 2)] * 2, "pads": [t.one_of(0, window // 2)] * 4}
    x_scale, x_zero = scale_and_zero(t, dtype)
    middle = 0 if stored == "int8" else 32
    if t.chance(0.4):
        return t.op("ConvInteger", x, w, x_zero, t.constant(middle, stored), **attributes)
    w_scale = t.constant(t.tensors.uniform("float32", t.one_of((), (maps,)), 0.001, 0.005))
    w_zero = t.constant(np.full(w_scale.shape, middle), stored)
    bias = t.constant(t.tensors.uniform("int32", (maps,), -2000, 2000)) if t.chance(0.6) else None
    return t.op(
        "QLinearConv", x, x_scale, x_zero, w, w_scale, w_zero, *scale_and_zero(t, dtype), bias, **attributes
    )


@pattern(since=19)
def deformed_convolution(t: Template) -> Value:
    """Build a convolution whose taps are moved, and perhaps weighted, at run time."""
    x, window = _moderate(t, 1, t.one_of(1, 2, 4), t.one_of(3, 4), t.one_of(3, 4)), t.one_of(1, 2)
    places = [n - window + 1 for n in x.shape[2:]]
    w = weights.dense(t, x.dtype, t.one_of(1, 2, 3), x.shape[1], window, window)
    offsets = t.input(t.tensors.uniform(x.dtype, (1, 2 * window**2, *places), -0.9, 0.9))
    mask = t.input(t.tensors.uniform(x.dtype, (1, window**2, *places), 0, 1)) if t.chance(0.5) else None
    bias = weights.bias(t, x.dtype, w.shape[0]) if t.chance(0.6) else None
    return t.op("DeformConv", x, w, offsets, bias, mask, kernel_shape=[window] * 2)
