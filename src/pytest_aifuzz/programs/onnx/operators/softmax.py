"""Softmax, its relatives, and the losses that are built on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....core.case import Array
from .common import ranges
from .common.checks import (
    HAS_AXIS,
    always,
)
from .common.presets import (
    ANY_RANK,
    APPROXIMATED,
    EXACT,
)
from .node_builder import NodeBuilder
from .registry import (
    Attributes,
    Mutable,
    NodeSpec,
    Operands,
    Operator,
    Rounding,
    Rule,
    declare,
)


def softmax(b: NodeBuilder, op: str) -> None:
    x = b.pick(op, 1)
    b.op(op, x, axis=None if x.rank > 1 and b.chance(0.3) else b.axis(x.rank))


def _at_any_opset(function: Callable[[Array, int], Array]) -> Callable[..., Array]:
    """Return the `compute` of an operator that applies `function` along its axis."""

    def run(opset: int, x: Array, *, axis: int) -> Array:
        if not x.size:
            return x
        if opset >= 13:
            return function(x, axis)
        # Older opsets treat all axes from `axis` on as one.
        return function(x.reshape(math.prod(x.shape[:axis]), -1), 1).reshape(x.shape)

    return run


# Softmax.


def _softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    result: Array = powers / powers.sum(axis, keepdims=True)
    return result


def has_finite_score_in_each_row(scores: Array, axis: int) -> bool:
    """Say whether the infinities only mask scores. Minus infinity gives a weight of zero, beside a finite score."""
    return bool(scores.ndim and np.isfinite(scores.max(axis)).all())


def _takes_infinity(node: NodeSpec, operands: Operands, place: int) -> bool:
    return node.opset >= 13 and has_finite_score_in_each_row(operands[place], node.attributes.get("axis", -1))


def _spread(node: NodeSpec, noisy: Array, plain: Array, y: Array, uniform: Callable[[Array], Array]) -> Array:
    """Apply `_any_winner` along the axis, which before opset 13 stands for all axes from it on."""
    if not y.size:
        return y
    axis = node.attributes["axis"]
    if node.opset >= 13:
        return _any_winner(axis, noisy, plain, y, uniform)
    rows = (math.prod(plain.shape[:axis]), -1)
    return _any_winner(1, noisy.reshape(rows), plain.reshape(rows), y.reshape(rows), uniform).reshape(
        plain.shape
    )


def _any_winner(axis: int, noisy: Array, plain: Array, y: Array, uniform: Callable[[Array], Array]) -> Array:
    """Give any weight to each of the highest scores, where rounding outweighs the gaps between them.

    Noise alone would let only one of them win in each run, however many there are.
    """
    highest = plain.argmax(axis, keepdims=True)
    top = np.take_along_axis(plain, highest, axis)
    doubt = 2 * np.abs(np.take_along_axis(noisy, highest, axis) - top)
    if not (doubt > 1).any():
        return y
    contenders = (plain + np.abs(noisy - plain) >= top - doubt) & (doubt > 1)
    contenders &= contenders.sum(axis, keepdims=True) > 1
    return np.where(contenders, uniform(y) > 0, y).astype(y.dtype)


def _terms(node: NodeSpec, operands: Operands) -> float:
    """Return how many values are normalised together."""
    shape, axis = operands[0].shape, node.attributes["axis"]
    return float(shape[axis] if node.opset >= 13 else math.prod(shape[axis:]))


_ALONG_AN_AXIS = Operator(generate=softmax, weight=0.5, rules=(HAS_AXIS,), mutable=ANY_RANK)

declare(
    "Softmax",
    replace(
        _ALONG_AN_AXIS,
        weight=2,
        compute=_at_any_opset(_softmax),
        takes_infinity=_takes_infinity,
        rounding=Rounding(absolute_error=True, spread=_spread, inner_terms=_terms),
        float_range=ranges.between(0, 1),
    ),
)

# LogSoftmax and Hardmax.


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return result


def _hardmax(x: Array, axis: int) -> Array:
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


declare(
    "LogSoftmax",
    replace(
        _ALONG_AN_AXIS,
        compute=_at_any_opset(_log_softmax),
        rounding=replace(APPROXIMATED, inner_terms=_terms),
        float_range=ranges.between(-math.inf, 0),
    ),
)
declare(
    "Hardmax",
    replace(
        _ALONG_AN_AXIS,
        compute=_at_any_opset(_hardmax),
        takes_infinity=always,
        plain=True,
        rounding=EXACT,
        float_range=ranges.between(0, 1),
    ),
)

# The losses.


def _labels_fit(attributes: Attributes, operands: Operands) -> bool:
    labels = operands[1]
    return bool(
        (((labels >= 0) & (labels < operands[0].shape[1])) | (labels == attributes.get("ignore_index"))).all()
    )


_LOSS = Operator(
    rules=(Rule(_labels_fit, "has a label that is out of range"),), mutable=Mutable(axes="n_* n_*")
)

declare("NegativeLogLikelihoodLoss", _LOSS)
declare("SoftmaxCrossEntropyLoss", replace(_LOSS, rounding=APPROXIMATED))
