"""Defines convolution, pooling and normalisation."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import Tensor
from ..registry import Solution, Solver, define
from .choices import either_end, when

_SPATIAL = {1: "W", 2: "HW", 3: "DHW"}


def _transposed(x: Array, old: str, new: str) -> Array:
    return x.transpose([old.index(axis) for axis in new])


def _taps(
    x: Array, size: Any, strides: Any, padding: Any, dilation: Any, fill: float, ceil: bool = False
) -> Iterator[tuple[Any, Array]]:
    """Yield each place in the window, with what it covers at every position of the window. `x` has channels first."""
    count = len(size)
    reach = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    padded = [n + a + b for n, a, b in zip(x.shape[2:], padding[:count], padding[count:], strict=True)]
    outputs = [(n - r) // s + 1 for n, r, s in zip(padded, reach, strides, strict=True)]
    if ceil:
        outputs = [-((r - n) // s) + 1 for n, r, s in zip(padded, reach, strides, strict=True)]
        # The last window must start inside the input, or in the padding before it.
        outputs = [
            o - 1 if (o - 1) * s >= n + a else o
            for o, s, n, a in zip(outputs, strides, x.shape[2:], padding, strict=False)
        ]
    widths = [(0, 0), (0, 0), *zip(padding[:count], padding[count:], strict=True)]
    x = np.pad(
        np.pad(x, widths, constant_values=fill),
        [(0, 0), (0, 0), *((0, s) for s in strides)],
        constant_values=fill if fill < 0 else 0,
    )
    for place in itertools.product(*map(range, size)):
        steps = zip(place, dilation, outputs, strides, strict=True)
        index: Any = (..., *(slice(p * d, p * d + (o - 1) * s + 1, s) for p, d, o, s in steps))
        yield place, x[index]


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
    """Convolve in any layout, as a sum over the places in the window."""
    spatial, dtype = _SPATIAL[x.ndim - 2], out_dtype or x.dtype
    x = _transposed(x, data_layout, f"NC{spatial}").astype(dtype)
    weight = _transposed(weight, kernel_layout, f"OI{spatial}").astype(dtype)
    total: Any = 0
    for place, tap in _taps(x, weight.shape[2:], strides, padding, dilation, 0):
        filters = weight[(..., *place)].reshape(groups, -1, weight.shape[1])
        grouped = np.einsum("ngi...,goi->ngo...", tap.reshape(len(tap), groups, -1, *tap.shape[2:]), filters)
        total = total + grouped.reshape(len(tap), -1, *tap.shape[2:])
    return _transposed(total, f"NC{spatial}", out_layout or data_layout)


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
        first = f"NC{_SPATIAL[x.ndim - 2]}"
        data = _transposed(x, layout, first).astype(np.float64 if largest else x.dtype)

        def stacked(values: Array, fill: float) -> Array:
            return np.stack(
                [tap for _, tap in _taps(values, pool_size, strides, padding, dilation, fill, ceil_mode)]
            )

        counts = stacked(np.ones_like(data), count_include_pad).sum(0)
        y = stacked(data, -np.inf).max(0) if largest else stacked(data, 0).sum(0) / counts
        return _transposed(y, first, out_layout or layout).astype(x.dtype)

    return run


def _windows(
    goal: Tensor, rng: random.Random, pooling: bool
) -> tuple[str, dict[str, Any], list[int], dict[str, Any]] | None:
    """Draw a layout, the input's extents by axis, a window's size, and attributes that lead to the goal."""
    spatial = _SPATIAL[goal.ndim - 2]
    layout = rng.choice((f"NC{spatial}", f"NC{spatial}", f"N{spatial}C"))
    extents: dict[str, Any] = dict(zip(layout, goal.shape, strict=True))
    if not all(isinstance(extents[axis], int) for axis in f"C{spatial}"):
        return None
    size, strides, dilation, before, after = (
        [rng.choice(options) for _ in spatial]
        for options in ((1, 2, 3), (1, 1, 2), (1, 1, 2), (0, 0, 1), (0, 0, 1))
    )
    if pooling:  # No window may lie in the padding alone.
        before, after = (
            [p if k > 1 and d == 1 else 0 for p, k, d in zip(side, size, dilation, strict=True)]
            for side in (before, after)
        )
    for axis, k, s, d, a, b in zip(spatial, size, strides, dilation, before, after, strict=True):
        extents[axis] = (extents[axis] - 1) * s + (k - 1) * d + 1 - a - b
    attributes = {"strides": strides, "padding": before + after, "dilation": dilation}
    return (layout, extents, size, attributes) if all(extents[axis] > 0 for axis in spatial) else None


def _convolution(count: int) -> Solver:
    """Return the solver for a convolution over `count` axes."""

    @when("f", ranks=[count + 2])
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        if not (found := _windows(goal, rng, pooling=False)):
            return None
        (layout, extents, size, attributes), spatial = found, _SPATIAL[count]
        groups = rng.choice([g for g in (1, 1, 2, extents["C"]) if extents["C"] % g == 0])
        inputs = rng.randint(1, 2)
        kernel = {"O": extents["C"], "I": inputs, **dict(zip(spatial, size, strict=True))}
        order = f"OI{spatial}" if layout[1] == "C" else f"{spatial}IO"
        data = goal.like([groups * inputs if axis == "C" else extents[axis] for axis in layout])
        return Solution(
            data,
            goal.like([kernel[axis] for axis in order]),
            **attributes,
            groups=groups,
            data_layout=layout,
            kernel_layout=order,
        )

    return solve


def _pooling(count: int) -> Solver:
    """Return the solver for pooling over `count` axes."""

    @when("f", ranks=[count + 2])
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        if not (found := _windows(goal, rng, pooling=True)):
            return None
        layout, extents, size, attributes = found
        options = {"ceil_mode": rng.random() < 0.3, "count_include_pad": rng.random() < 0.5, "layout": layout}
        return Solution(
            goal.like([extents[axis] for axis in layout]), pool_size=size, **attributes, **options
        )

    return solve


def _adaptive(x: Array, output_size: Any, layout: str, out_layout: str | None = None) -> Array:
    """Average over windows that divide each axis into the given number of parts."""
    for letter, n in zip(_SPATIAL[x.ndim - 2], output_size or (), strict=False):
        axis = layout.index(letter)
        spans = [range(i * x.shape[axis] // n, -(-(i + 1) * x.shape[axis] // n)) for i in range(n)]
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return _transposed(x, layout, out_layout or layout)


def _adaptive_pooling(count: int) -> Solver:
    """Return the solver for adaptive pooling over `count` axes."""

    @when("f", ranks=[count + 2], static=True)
    def solve(goal: Tensor, rng: random.Random) -> Solution:
        shape = [*goal.shape[:2], *(rng.randint(1, 5) for _ in range(count))]
        return Solution(goal.like(shape), output_size=list(goal.shape[2:]), layout=f"NC{_SPATIAL[count]}")

    return solve


for _count in _SPATIAL:
    define(f"nn.conv{_count}d", _conv, "Conv", _convolution(_count))
    define(f"nn.max_pool{_count}d", _pool(largest=True), "Max", _pooling(_count))
    define(f"nn.avg_pool{_count}d", _pool(largest=False), "AveragePool", _pooling(_count))
    define(f"nn.adaptive_avg_pool{_count}d", _adaptive, "AveragePool", _adaptive_pooling(_count))


def _along(parameter: Array, x: Array, axes: Any) -> Array:
    """Reshape a parameter that has the given axes of `x`, so that it broadcasts."""
    return parameter.reshape(
        [n if axis in [a % x.ndim for a in axes] else 1 for axis, n in enumerate(x.shape)]
    )


def _standardised(x: Array, axes: Any, epsilon: float) -> Any:
    mean = x.mean(tuple(axes), keepdims=True)
    return (x - mean) / np.sqrt(x.var(tuple(axes), keepdims=True) + epsilon)


def _scaled(y: Array, gamma: Array, beta: Array, axes: Any, center: bool, scale: bool) -> Any:
    return y * (_along(gamma, y, axes) if scale else 1) + (_along(beta, y, axes) if center else 0)


def _layer_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    return _scaled(_standardised(x, axes, epsilon), gamma, beta, axes, center, scale)


def _group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    channel_axis: int,
    axes: Any,
    num_groups: int | None = None,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """Normalise groups of channels. Without `num_groups` each channel is a group, which is instance normalisation."""
    channel = channel_axis % x.ndim
    groups = x.reshape(*x.shape[:channel], num_groups or x.shape[channel], -1, *x.shape[channel + 1 :])
    positive = [axis % x.ndim for axis in axes]
    inner = [channel + 1, *(axis + 1 if axis > channel else axis for axis in positive)]
    return _scaled(
        _standardised(groups, inner, epsilon).reshape(x.shape), gamma, beta, [channel], center, scale
    )


def _batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    mean: Array,
    variance: Array,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> Any:
    """Return the normalised data, and the running mean and variance."""
    used = mean, variance
    if training:
        others = tuple(a for a in range(x.ndim) if a != axis % x.ndim)
        used = x.mean(others), x.var(others)
        mean, variance = (
            old * (1 - momentum) + new * momentum for old, new in zip((mean, variance), used, strict=True)
        )
    y = (x - _along(used[0], x, [axis])) / np.sqrt(_along(used[1], x, [axis]) + epsilon)
    return _scaled(y, gamma, beta, [axis], center, scale), mean, variance


def _trailing(parameters: int) -> Solver:
    """Return a solver that normalises over the last axes, with so many `parameters` of their shape."""

    @when("f", ranks=range(1, 9))
    def solve(goal: Tensor, rng: random.Random) -> Solution:
        first = rng.randrange(max(0, goal.ndim - 2), goal.ndim)
        axes = [either_end(axis, goal.ndim, rng) for axis in range(first, goal.ndim)]
        return Solution(
            goal, *[goal.like(goal.shape[first:])] * parameters, axes=axes, epsilon=rng.choice((0.125, 0.5))
        )

    return solve


def _by_channel(grouped: bool) -> Solver:
    """Return the solver for group normalisation, or else for instance normalisation."""

    @when("f", ranks=(3, 4))
    def solve(goal: Tensor, rng: random.Random) -> Solution | None:
        if not isinstance(channels := goal.shape[1], int):
            return None
        groups = (
            {"num_groups": rng.choice([g for g in (1, 2, channels) if channels % g == 0])} if grouped else {}
        )
        return Solution(
            goal,
            *[goal.like([channels])] * 2,
            **groups,
            channel_axis=1,
            axes=list(range(2, goal.ndim)),
            epsilon=0.125,
        )

    return solve


@when("f", ranks=range(2, 9))
def _batch(goal: Tensor, rng: random.Random) -> Solution:
    """Let the goal be the first of a batch norm's three results."""
    axis = rng.randrange(goal.ndim)
    each = goal.like([goal.shape[axis]])
    call = Solution(
        goal, each, each, each, each.within(0.25, 4), axis=axis, epsilon=0.125, training=rng.random() < 0.3
    )
    return call.item(0, [goal, each, each])


def _rms_norm(x: Array, weight: Array, axes: Any, epsilon: float = 1e-5) -> Any:
    return x / np.sqrt((x * x).mean(tuple(axes), keepdims=True) + epsilon) * _along(weight, x, axes)


define("nn.layer_norm", _layer_norm, "Selu", _trailing(2))
define("nn.rms_norm", _rms_norm, "RMSNormalization", _trailing(1))
define("nn.group_norm", _group_norm, "Selu", _by_channel(grouped=True))
define("nn.instance_norm", _group_norm, "Selu", _by_channel(grouped=False))
define("nn.batch_norm", _batch_norm, "Selu", _batch)
