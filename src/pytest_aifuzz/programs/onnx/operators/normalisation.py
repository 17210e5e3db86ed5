"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....core.case import Array
from .common import ranges
from .common.checks import (
    HAS_AXIS,
    first_is_largest,
    has_axis,
    lacks_spatial_axis,
    optional,
)
from .common.presets import (
    ANY_RANK,
)
from .common.windows import group_count
from .node_builder import NodeBuilder, Value
from .registry import (
    EPSILON_32,
    NOISE,
    Attributes,
    Mutable,
    NodeSpec,
    Operands,
    Operator,
    Range,
    Rounding,
    Rule,
    declare,
)

_TERMS_PER_EPSILON = 64
_EPSILONS = (None, 1e-5, 1e-3, 0.1)
_IN_FLOAT32 = Rounding(float32_inside=True)


def _per_channel(parameter: Array, x: Array) -> Array:
    return parameter.reshape(-1, *[1] * (x.ndim - 2))


def _has_scale_per_channel(attributes: Attributes, operands: Operands) -> bool:
    return not attributes.get("spatial", 1) or all(
        x.shape == (operands[0].shape[1:2] or (1,)) for x in operands[1:]
    )


_SCALE_PER_CHANNEL = Rule(_has_scale_per_channel, "has not one scale for each channel")


def _group_size(node: NodeSpec, shape: Sequence[int]) -> int:
    """Return how many values are normalised together."""
    if node.op == "InstanceNormalization":
        return math.prod(shape[2:])
    if node.op == "GroupNormalization":
        return math.prod(shape[1:]) // int(node.attributes["num_groups"])
    return math.prod(shape[node.attributes["axis"] :])


def _range_of_normalised(node: NodeSpec, operands: Operands, given: Sequence[Range]) -> Range:
    """Return the range after the scale and the bias.

    Dividing by the root of the mean square of n values leaves none above the root of n.
    """
    reach = math.sqrt(_group_size(node, operands[0].shape))
    scaled = ranges.product((-reach, reach), given[1])
    return scaled if optional(operands, 2) is None else ranges.total(scaled, given[2])


def _cancellation_error(node: NodeSpec, operands: Operands, y: Array) -> Any:
    """Return the error of subtracting a mean that is large against the spread of the values."""
    if not y.size:
        return None
    x, scale = operands[:2]
    groups = x.reshape(-1, _group_size(node, x.shape))
    mean = groups.mean(1, keepdims=True)
    variance = groups.var(1, keepdims=True) + node.attributes["epsilon"]
    # Kernels compute x * k - mean * k, which is not zero where x - mean is.
    error = np.abs(groups)
    # Added term by term, repeated values all round the same way, so a long mean is off in proportion to its length.
    error = error + np.abs(mean) * (groups.shape[1] // _TERMS_PER_EPSILON)
    if node.op != "InstanceNormalization":
        # The standard itself defines the others through E[x^2] - E[x]^2, which can even come out negative.
        error = error + np.abs(groups - mean) * mean**2 / variance
        error = np.where(NOISE * EPSILON_32 * mean**2 > variance, np.inf, error)
    return (error / np.sqrt(variance) * np.abs(scale).max()).reshape(x.shape)


_OVER_A_GROUP = replace(_IN_FLOAT32, inner_terms=lambda node, operands: _group_size(node, operands[0].shape))
_CENTRED = Operator(
    rounding=replace(_OVER_A_GROUP, hidden_error=_cancellation_error), float_range=_range_of_normalised
)

# BatchNormalization.


def batch_normalization(b: NodeBuilder, op: str, x: Value | None = None, runtime: float = 0.1) -> Value:
    """Add a normalisation in inference mode, with a positive variance."""
    x = x or b.pick(op, 2, empty=False)
    scale, bias, mean = (b.operand(x.dtype, x.shape[1:2], runtime) for _ in range(3))
    variance = b.either(b.tensors.uniform(x.dtype, x.shape[1:2], 0.1, 3), runtime)
    return b.op(op, x, scale, bias, mean, variance, epsilon=b.one_of(*_EPSILONS))


def _compute_batch_normalization(
    opset: int, x: Array, *parameters: Array, epsilon: float, **rest: Any
) -> Any:
    """Normalise with the given statistics, or in training mode with the batch's own."""
    scale, bias, mean, variance = (_per_channel(p, x) for p in parameters)
    running = []
    if rest.get("training_mode"):
        axes = (0, *range(2, x.ndim))
        old = mean, variance
        mean, variance = _per_channel(x.mean(axes), x), _per_channel(x.var(axes), x)
        keep = rest["momentum"]
        running = [(a * keep + b * (1 - keep)).ravel() for a, b in zip(old, (mean, variance), strict=True)]
    return ((x - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(x.dtype), *running


declare(
    "BatchNormalization",
    Operator(
        generate=batch_normalization,
        weight=1.3,
        compute=_compute_batch_normalization,
        rules=(_SCALE_PER_CHANNEL,),
        rounding=_IN_FLOAT32,
        mutable=Mutable(axes="?c?* c c c c", new_meaning=(14,)),
    ),
)

# InstanceNormalization and GroupNormalization.


def channel_normalization(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 3, empty=False)
    scale, bias = (b.operand(x.dtype, x.shape[1:2], runtime=0.15) for _ in range(2))
    groups = group_count(b, x.shape[1]) if op == "GroupNormalization" else None
    b.op(op, x, scale, bias, epsilon=b.one_of(*_EPSILONS), num_groups=groups)


def _compute_group_normalization(
    opset: int, x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, **_: Any
) -> Any:
    """Normalise each group of channels, and then scale each channel."""
    groups = x.reshape(x.shape[0], num_groups, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + epsilon)
    return normal.reshape(x.shape) * _per_channel(scale, x) + _per_channel(bias, x)


declare(
    "InstanceNormalization",
    replace(
        _CENTRED,
        generate=channel_normalization,
        weight=0.5,
        trap=lacks_spatial_axis,
        rules=(_SCALE_PER_CHANNEL,),
        mutable=Mutable(any_rank=True, axes="?c?* c c"),
    ),
)
declare(
    "GroupNormalization",
    replace(
        _CENTRED,
        generate=channel_normalization,
        weight=0.5,
        compute=_compute_group_normalization,
        mutable=Mutable(axes="?_?*", new_meaning=(21,)),
    ),
)

# LayerNormalization and RMSNormalization.


def layer_normalization(b: NodeBuilder, op: str) -> None:
    """Add a normalisation over the last axes, whose scale may broadcast."""
    x = b.pick(op, 1, empty=False)
    axis = b.one_of(None, -1, b.axis(x.rank))
    shape = x.shape[-1 if axis is None else axis :]
    if b.chance(0.2):
        shape = b.tensors.broadcasting(b.one_of(shape, x.shape), enlarge=False)
    bias = b.operand(x.dtype, shape, runtime=0.2) if op == "LayerNormalization" and b.chance(0.6) else None
    b.op(op, x, b.operand(x.dtype, shape, runtime=0.2), bias, axis=axis, epsilon=b.one_of(*_EPSILONS))


def _scale_fits(attributes: Attributes, operands: Operands) -> bool:
    return has_axis(attributes, operands) and first_is_largest(attributes, operands)


_OVER_LAST_AXES = replace(
    _CENTRED,
    generate=layer_normalization,
    rules=(Rule(_scale_fits, "has a scale that does not fit"),),
    mutable=Mutable(axes="$* $* $*"),
)

# Its statistics stay in float32.
declare("LayerNormalization", replace(_OVER_LAST_AXES, weight=1.3, narrow_results=1))
declare(
    "RMSNormalization",
    replace(_OVER_LAST_AXES, weight=0.7, rounding=_OVER_A_GROUP, mutable=Mutable(axes="$* $*")),
)

# LpNormalization and MeanVarianceNormalization.


def lp_normalization(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1, empty=False)
    b.op(op, x, axis=b.one_of(None, b.axis(x.rank)), p=b.one_of(None, 1, 2))


def _compute_lp_normalization(opset: int, x: Array, *, axis: int, p: int) -> Any:
    norm = (np.abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    return np.where(norm == 0, 0, x / norm)


def _sum_of_powers(node: NodeSpec, operands: Operands, y: Array) -> Any:
    return (np.abs(operands[0]) ** node.attributes["p"]).sum(node.attributes["axis"], keepdims=True)


declare(
    "LpNormalization",
    Operator(
        generate=lp_normalization,
        weight=0.3,
        compute=_compute_lp_normalization,
        rounding=Rounding(
            inner_terms=lambda node, operands: operands[0].shape[node.attributes["axis"]],
            inner_value=_sum_of_powers,
        ),
        rules=(HAS_AXIS,),
        float_range=ranges.between(-1, 1),
        mutable=ANY_RANK,
    ),
)


def _sum_of_squares(node: NodeSpec, operands: Operands, y: Array) -> Any:
    return (operands[0] ** 2).sum(tuple(node.attributes["axes"]), keepdims=True)


def _error_of_narrowed_mean(node: NodeSpec, operands: Operands, y: Array) -> Any:
    """Return the error of a mean of float64 values that is rounded to float32. In float32, the noisy runs show it."""
    x, axes = operands[0], tuple(node.attributes["axes"]) or None
    if x.dtype != np.float64 or not x.size:
        return None
    deviation = x.std(axes, keepdims=True)
    return np.where(deviation > 0, np.abs(x.mean(axes, keepdims=True)) / deviation, 0)


declare(
    "MeanVarianceNormalization",
    Operator(
        rounding=replace(_IN_FLOAT32, hidden_error=_error_of_narrowed_mean, inner_value=_sum_of_squares)
    ),
)

# LRN.


def lrn(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 4, 4, empty=False)
    alpha, beta, bias = b.one_of(None, 0.1), b.one_of(None, 0.5), b.one_of(None, 2.0)
    b.op(op, x, size=b.one_of(1, 3, 5), alpha=alpha, beta=beta, bias=bias)


def _squares_in_window(x: Array, size: int) -> Any:
    """Return for each element the sum of the squares in the channels around it."""
    channels = range(x.shape[1])
    return np.stack(
        [(x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] ** 2).sum(1) for c in channels], 1
    )


def _compute_lrn(opset: int, x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    return x / (bias + alpha / size * _squares_in_window(x, size)) ** beta


def _running_sum_error(node: NodeSpec, operands: Operands, y: Array) -> Any:
    """Return the error of a running sum over the window: squares are added, and later taken off again."""
    largest = (operands[0] ** 2).max(1, keepdims=True, initial=0)
    return np.abs(y) * largest * node.attributes["alpha"] / node.attributes["bias"]


declare(
    "LRN",
    Operator(
        generate=lrn,
        weight=0.3,
        compute=_compute_lrn,
        trap=lacks_spatial_axis,
        rounding=replace(_IN_FLOAT32, hidden_error=_running_sum_error),
    ),
)
