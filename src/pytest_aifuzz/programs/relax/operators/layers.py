"""Defines normalisation."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import Tensor
from ..registry import Solution, Solver, define
from .choices import either_end, when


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
