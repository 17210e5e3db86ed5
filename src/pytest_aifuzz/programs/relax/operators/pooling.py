"""Defines pooling in any layout, and its gradients."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np

from ....core.case import Array
from ..layouts import converted, shape_in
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
    input_layout,
)

_MOST_CONSTANT_ELEMENTS = 256


def _stacked(window: Window, x: Array, fill: float, ceil: bool) -> Array:
    """Return what each place in the window covers, along a new first axis."""
    return np.stack([tap for _, tap in window.taps(x, fill, ceil)])


def _pool(largest: bool) -> Any:
    """Return the reference for max pooling, or else for average pooling."""

    def run(
        x: Array,
        pool_size: Any,
        strides: Any,
        padding: Any,
        dilation: Any,
        ceil_mode: bool,
        count_include_pad: bool,
        layout: str,
        out_layout: str | None = None,
    ) -> Array:
        first, window = channels_first(layout), Window(pool_size, strides, padding, dilation)
        data = converted(x, layout, first)
        if largest:
            y = _stacked(window, data.astype(np.float64), -np.inf, ceil_mode).max(0)
        else:
            counts = _stacked(window, np.ones_like(data), count_include_pad, ceil_mode).sum(0)
            y = _stacked(window, data, 0, ceil_mode).sum(0) / counts
        return converted(y, first, out_layout or layout).astype(x.dtype)

    return run


def _pool_backward(largest: bool) -> Any:
    """Return the reference for the gradient of max pooling, or else of average pooling."""

    def run(
        gradient: Array,
        x: Array,
        pool_size: Any,
        strides: Any,
        padding: Any,
        dilation: Any,
        ceil_mode: bool,
        count_include_pad: bool,
        layout: str,
        out_layout: str | None = None,
    ) -> Array:
        first, window = channels_first(layout), Window(pool_size, strides, padding, dilation)
        data, gradient = converted(x, layout, first), converted(gradient, out_layout or layout, first)
        sources = _stacked(window, np.arange(data.size).reshape(data.shape), -1, ceil_mode)
        if largest:
            taps = _stacked(window, data, -np.inf, ceil_mode)
            receives = taps == taps.max(0)
            if (receives.sum(0) != 1).any():
                raise IndexError("a window has no single largest element")
        else:
            receives = sources >= 0
            gradient = gradient / _stacked(window, np.ones_like(data), count_include_pad, ceil_mode).sum(0)
        total = np.zeros(data.size, x.dtype)
        np.add.at(total, sources[receives], np.broadcast_to(gradient, sources.shape)[receives])
        return converted(total.reshape(data.shape), first, layout)

    return run


def _adaptive(x: Array, layout: str, output_size: Any = None, out_layout: str | None = None) -> Array:
    """Average over windows that divide each axis into the given number of parts."""
    first = channels_first(layout)
    x = converted(x, layout, first)
    for axis, n in enumerate(output_size or (), 2):
        spans = [range(i * x.shape[axis] // n, -(-(i + 1) * x.shape[axis] // n)) for i in range(n)]
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return converted(x, first, out_layout or layout)


def _result(goal: Tensor, count: int, rng: random.Random) -> Image | None:
    """Read the goal as pooled images, which at times have chunks."""
    if goal.ndim > count + 2 and rng.random() > 0.3:
        return None
    return as_image(goal, any_layout(count, rng))


def _call(
    goal: Tensor, result: Image, image: dict[str, int], rng: random.Random, **attributes: Any
) -> Solution:
    """Return the call on images of these spatial extents."""
    attributes |= input_layout(result, result.extents["C"], "layout", rng)
    return Solution(goal.like(shape_in(result.extents | image, attributes["layout"])), **attributes)


def _options(window: Window, rng: random.Random) -> dict[str, Any]:
    """Return the attributes of pooling with this window, other than its layouts."""
    flags = {"ceil_mode": rng.random() < 0.3, "count_include_pad": rng.random() < 0.5}
    return {"pool_size": window.size, **window.attributes, **flags}


def _pooling(count: int) -> Solver:
    """Return the solver for pooling over `count` axes."""

    @when("f", ranks=[count + 2, count + 3])
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        if not (result := _result(goal, count, rng)):
            return None
        window = any_window(count, rng, pooling=True)
        image = window.covered(result.extents)
        return _call(goal, result, image, rng, **_options(window, rng)) if min(image.values()) > 0 else None

    return solve


def _adaptive_pooling(count: int) -> Solver:
    """Return the solver for adaptive pooling over `count` axes. Without `output_size`, the extents stay."""

    @when("f", ranks=[count + 2, count + 3])
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        if not (result := _result(goal, count, rng)):
            return None
        if rng.random() < 0.15:
            return _call(goal, result, {}, rng)
        image = {axis: rng.randint(1, 5) for axis in SPATIAL[count]}
        return _call(goal, result, image, rng, output_size=[result.extents[axis] for axis in image])

    return solve


def _pooling_backward(largest: bool) -> Solver:
    """Return the solver for a gradient of pooling. For max pooling, the data is a constant without ties."""

    @when("f", ranks=[4, 5], static=largest)
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        if not (data := _result(goal, 2, rng)):
            return None
        window = any_window(2, rng, pooling=True)
        if rng.random() > 4 * SELDOM:  # TVM does not build these gradients with dilation.
            window = window._replace(dilation=[1, 1])
        options, image = _options(window, rng), [data.extents[axis] for axis in "HW"]
        if min(window.positions(image)) < 1:
            return None
        positions = dict(zip("HW", window.positions(image, options["ceil_mode"]), strict=True))
        gradient = goal.like(shape_in(data.extents | positions, data.layout))
        if not largest:
            return Solution(gradient, goal, **options, layout=data.layout)
        if (size := math.prod(data.extents.values())) > _MOST_CONSTANT_ELEMENTS:
            return None
        distinct = np.array(rng.sample(range(-size, size), size), goal.dtype)
        return Solution(
            gradient, distinct.reshape(shape_in(data.extents, data.layout)), **options, layout=data.layout
        )

    return solve


for _count in SPATIAL:
    define(f"nn.max_pool{_count}d", _pool(largest=True), "Max", _pooling(_count))
    define(f"nn.avg_pool{_count}d", _pool(largest=False), "AveragePool", _pooling(_count))
    define(f"nn.adaptive_avg_pool{_count}d", _adaptive, "AveragePool", _adaptive_pooling(_count))
for _name, _largest in (("max", True), ("avg", False)):
    define(
        f"grad.{_name}_pool2d_backward", _pool_backward(_largest), "AveragePool", _pooling_backward(_largest)
    )
