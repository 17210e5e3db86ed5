"""Defines losses, dropout, and the gradients other than those of pooling."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import Tensor
from ..registry import Solution, define
from .choices import MAX_RANK, either_end, extent, static_axis, values, when, with_extent

_REDUCTIONS = ("none", "sum", "mean")


def _class_axis(rank: int) -> int:
    return min(1, rank - 1)


def _loss_weights(
    predictions: Array, targets: Array, weights: Array | None, reduction: str, ignore_index: int
) -> tuple[Array, Array]:
    """Return the index of each target's prediction along the axis of classes, and its factor in the loss."""
    axis, counts = _class_axis(predictions.ndim), targets != ignore_index
    classes = np.where(counts, targets, 0)
    if (classes < 0).any():
        raise IndexError("a target is negative")
    if weights is None:
        weights = np.ones(predictions.shape[axis], predictions.dtype)
    factors = np.where(counts, weights[classes], 0)
    if reduction == "mean":
        if not factors.sum():
            raise ZeroDivisionError("no target has a weight")
        factors = factors / factors.sum()
    return np.expand_dims(classes, axis), -factors


def _nll_loss(
    predictions: Array,
    targets: Array,
    weights: Array | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Any:
    axis = _class_axis(predictions.ndim)
    classes, factors = _loss_weights(predictions, targets, weights, reduction, ignore_index)
    losses = np.take_along_axis(predictions, classes, axis).squeeze(axis) * factors
    return losses if reduction == "none" else losses.sum()


def _nll_loss_backward(
    gradient: Array,
    predictions: Array,
    targets: Array,
    weights: Array | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Array:
    axis, result = _class_axis(predictions.ndim), np.zeros_like(predictions)
    classes, factors = _loss_weights(predictions, targets, weights, reduction, ignore_index)
    np.put_along_axis(result, classes, np.expand_dims(gradient * factors, axis), axis)
    return result


def _loss(predictions: Tensor, reduction: str, rng: random.Random, *first: Tensor) -> Solution:
    """Return a call on the operands `first`, the predictions, targets for those, and perhaps weights."""
    shape: list[Any] = list(predictions.shape)
    classes = shape.pop(_class_axis(predictions.ndim))
    indices = Tensor(tuple(shape), rng.choice(("int64", "int32"))).within(0, classes - 1)
    targets: Any = indices
    options: dict[str, Any] = {"reduction": reduction}
    if classes > 1 and indices.static and rng.random() < 0.5:
        # One target must count, or the mean has no value.
        targets = values(indices.dtype, shape, rng, 0, classes - 1)
        options["ignore_index"] = rng.choice([c for c in range(classes) if c != targets.flat[0]])
    weights = [predictions.like([classes]).within(0.25, 4)] if rng.random() < 0.5 else []
    return Solution(*first, predictions, targets, *weights, **options)


@when("f", ranks=range(MAX_RANK))
def _nll(goal: Tensor, rng: random.Random) -> Solution:
    reduction = "none" if goal.ndim else rng.choice(_REDUCTIONS)
    shape = goal.shape if reduction == "none" else [extent(goal, rng) for _ in range(rng.randint(0, 2))]
    return _loss(goal.like([*shape[:1], rng.randint(1, 4), *shape[1:]]), reduction, rng)


@when("f", ranks=range(1, MAX_RANK + 1))
def _nll_backward(goal: Tensor, rng: random.Random) -> Solution | None:
    shape, reduction = list(goal.shape), rng.choice(_REDUCTIONS)
    if not isinstance(shape.pop(_class_axis(goal.ndim)), int):
        return None
    return _loss(goal, reduction, rng, goal.like(shape if reduction == "none" else ()))


@when("f", ranks=[0])
def _cross_entropy(goal: Tensor, rng: random.Random) -> Solution:
    both = goal.like([extent(goal, rng) for _ in range(rng.randint(1, 2))])
    return Solution(both, both)


def _take_backward_reference(
    gradient: Array, x: Array, indices: Array, axis: int | None = None, mode: str = ""
) -> Array:
    """Add the gradient up at the indices. TVM keeps the `mode` of `take` among the attributes, and leaves it empty."""
    if (indices < 0).any():
        raise IndexError("an index is negative")
    total = np.zeros(x.size if axis is None else x.shape, x.dtype)
    places: Any = (*[slice(None)] * ((axis or 0) % total.ndim), indices)
    np.add.at(total, places, gradient)
    return total.reshape(x.shape)


@when("f", ranks=range(1, MAX_RANK + 1))
def _take_backward(goal: Tensor, rng: random.Random) -> Solution | None:
    """Let a vector of indices have taken from one static axis of the goal, or from all its elements."""
    if not (found := static_axis(goal, rng)):
        return None
    (axis, n), indices = found, Tensor((rng.randint(1, 4),), rng.choice(("int64", "int32")))
    if goal.static and rng.random() < 0.3:
        size = math.prod(d for d in goal.shape if isinstance(d, int))
        return Solution(goal.like(indices.shape), goal, indices.within(0, size - 1))
    gradient = with_extent(goal, axis, indices.shape[0])
    return Solution(gradient, goal, indices.within(0, n - 1), axis=either_end(axis, goal.ndim, rng))


@when("f")
def _dropout(goal: Tensor, rng: random.Random) -> Solution:
    return Solution(goal, rate=rng.choice((0.0, 0.5))).item(rng.choice((0, 0, 1)), [goal, goal])


define("nn.nll_loss", _nll_loss, "NegativeLogLikelihoodLoss", _nll)
define("grad.nll_loss_backward", _nll_loss_backward, "NegativeLogLikelihoodLoss", _nll_backward)
define(
    "nn.cross_entropy_with_logits",
    lambda x, labels: -(x * labels).sum() / (len(x) if x.ndim > 1 else 1),
    "ReduceSum",
    _cross_entropy,
)
define("grad.take_backward", _take_backward_reference, "Sum", _take_backward)
# TVM builds dropout for inference, where it keeps every element.
define("nn.dropout", lambda x, rate=0.5: (x, np.ones_like(x)), "Identity", _dropout)
define("grad.no_grad", lambda x: x, "Identity", lambda goal, rng: Solution(goal))
# These two take only a variable, which no solver can ask for.
define("grad.start_checkpoint", lambda x: x, "Identity")
define("grad.end_checkpoint", lambda x: x, "Identity")
