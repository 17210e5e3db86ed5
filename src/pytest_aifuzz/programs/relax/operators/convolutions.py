"""Defines convolution and transposed convolution, in any layout."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from ....core.case import Array
from ..layouts import chunks, converted, shape_in
from ..nodes import Tensor
from ..registry import Solution, Solver, define
from .choices import when
from .windows import (
    SELDOM,
    SPATIAL,
    Image,
    Window,
    any_layout,
    any_window,
    as_image,
    channels_first,
    chunked,
    input_layout,
    shuffled,
)

#: By the dtype of a result, those of narrower operands.
_NARROWER = {"float32": ("float16",), "float64": ("float32",), "int32": ("int8", "uint8")}


def _conv(
    x: Array,
    weight: Array,
    strides: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Array:
    """Convolve, as a sum over the places in the window."""
    first, dtype = channels_first(data_layout), out_dtype or x.dtype
    x = converted(x, data_layout, first).astype(dtype)
    weight = converted(weight, kernel_layout, f"OI{first[2:]}").astype(dtype)
    total: Any = 0
    for place, tap in Window(weight.shape[2:], strides, padding, dilation).taps(x, 0):
        filters = weight[(..., *place)].reshape(groups, -1, weight.shape[1])
        grouped = np.einsum("ngi...,goi->ngo...", tap.reshape(len(tap), groups, -1, *tap.shape[2:]), filters)
        total = total + grouped.reshape(len(tap), -1, *tap.shape[2:])
    return converted(total, first, out_layout or data_layout)


def _conv_transpose(
    x: Array,
    weight: Array,
    strides: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Array:
    """Spread each element over a window of the result, and cut the padding off."""
    first, dtype = channels_first(data_layout), out_dtype or x.dtype
    x = converted(x, data_layout, first).astype(dtype)
    weight = converted(weight, kernel_layout, f"IO{first[2:]}").astype(dtype)
    window, image = Window(weight.shape[2:], strides, padding, dilation), x.shape[2:]
    steps = zip(image, strides, window.reach, output_padding, strict=True)
    padded = [(n - 1) * stride + reach + extra for n, stride, reach, extra in steps]
    total = np.zeros((len(x), groups * weight.shape[1], *padded), dtype)
    for place, index in window.places(image):
        filters = weight[(..., *place)].reshape(groups, -1, weight.shape[1])
        grouped = np.einsum("ngi...,gio->ngo...", x.reshape(len(x), groups, -1, *image), filters)
        total[index] += grouped.reshape(len(x), -1, *image)
    inside: Any = (..., *(slice(a, n - b) for n, (a, b) in zip(padded, window.widths, strict=True)))
    return converted(total[inside], first, out_layout or data_layout)


def _result(goal: Tensor, layout: str, rng: random.Random) -> Image | None:
    """Read the goal as the result of a convolution, which seldom has chunks."""
    if goal.dtype not in ("float16", *_NARROWER) or (goal.ndim > len(layout) and rng.random() > SELDOM):
        return None
    return as_image(goal, layout)


def _groups(result: Image, rng: random.Random) -> int:
    channels: int = result.extents["C"]
    return rng.choice([g for g in (1, 1, 2, channels) if channels % g == 0])


def _call(
    goal: Tensor,
    result: Image,
    data: dict[str, Any],
    kernel: dict[str, int],
    order: str,
    rng: random.Random,
    **attributes: Any,
) -> Solution | None:
    """Return the call on operands of these extents, with their layouts and their dtype drawn."""
    attributes |= input_layout(result, data["C"], "data_layout", rng)
    if data["C"] % chunks(attributes["data_layout"]).get("C", 1):
        return None
    if rng.random() < SELDOM:
        letter = rng.choice("OI")
        order = chunked(order, letter, kernel[letter], rng)
    dtype = goal.dtype
    if dtype == "int32" or rng.random() < 0.25:
        attributes["out_dtype"] = dtype
        dtype = rng.choice(_NARROWER.get(dtype, (dtype,)))
    return Solution(
        goal.like(shape_in(data, attributes["data_layout"]), dtype),
        goal.like(shape_in(kernel, order), dtype),
        **attributes,
        kernel_layout=order,
    )


def _convolution(count: int) -> Solver:
    """Return the solver for a convolution over `count` axes."""
    spatial = SPATIAL[count]

    @when("fi", ranks=[count + 2, count + 3])
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        if not (result := _result(goal, any_layout(count, rng), rng)):
            return None
        window, groups, inputs = any_window(count, rng), _groups(result, rng), rng.randint(1, 2)
        image = window.covered(result.extents)
        if min(image.values()) < 1:
            return None
        data = result.extents | image | {"C": groups * inputs}
        kernel = {"O": result.extents["C"], "I": inputs, **dict(zip(spatial, window.size, strict=True))}
        order = f"OI{spatial}" if result.layout[1] == "C" else f"{spatial}IO"
        if rng.random() < 0.2:
            order = shuffled(order, rng)
        return _call(goal, result, data, kernel, order, rng, **window.attributes, groups=groups)

    return solve


def _transposed_convolution(count: int) -> Solver:
    """Return the solver for a transposed convolution over `count` axes. TVM builds only its default layouts."""
    spatial = SPATIAL[count]

    @when("fi", ranks=[count + 2, count + 3])
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        layout = any_layout(count, rng) if rng.random() < 3 * SELDOM else f"NC{spatial}"
        if not (result := _result(goal, layout, rng)):
            return None
        window, groups = any_window(count, rng), _groups(result, rng)
        image = [result.extents[axis] for axis in spatial]
        positions = dict(zip(spatial, window.positions(image), strict=True))
        if min(positions.values()) < 1:
            return None
        extra = [result.extents[axis] - n for axis, n in window.covered(positions).items()]
        data = result.extents | positions | {"C": groups * rng.randint(1, 2)}
        kernel = {"I": data["C"], "O": result.extents["C"] // groups}
        kernel |= zip(spatial, window.size, strict=True)
        order = shuffled(f"IO{spatial}", rng) if rng.random() < SELDOM else f"IO{spatial}"
        attributes = window.attributes | {"output_padding": extra, "groups": groups}
        return _call(goal, result, data, kernel, order, rng, **attributes)

    return solve


for _count in SPATIAL:
    define(f"nn.conv{_count}d", _conv, "Conv", _convolution(_count))
    define(f"nn.conv{_count}d_transpose", _conv_transpose, "ConvTranspose", _transposed_convolution(_count))
