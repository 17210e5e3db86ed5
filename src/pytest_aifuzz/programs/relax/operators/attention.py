"""Defines attention, on tensors whose axes are the batch, the sequence, the heads and the features."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import Tensor
from ..registry import Solution, Solver, define
from .choices import extent, when
from .windows import SELDOM


def _attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Any:
    queries, keys = query.shape[1], key.shape[1]
    if window_size is not None and (causal_mask is None or queries != keys):
        raise NotImplementedError("a window, other than in causal attention of a sequence to itself")
    scores = np.einsum("bqhf,bkhf->bhqk", query, key) * (query.shape[3] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias
    if causal_mask is not None:
        ahead = np.arange(keys) - np.arange(queries)[:, None]
        visible = ahead <= {"TopLeft": 0, "BottomRight": abs(queries - keys)}[causal_mask]
        if window_size is not None:
            visible &= ahead > -window_size
        scores = np.where(visible, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("bhqk,bkhf->bqhf", weights / weights.sum(-1, keepdims=True), value)


def _solver(biased: bool) -> Solver:
    """Return the solver for attention, with or without a bias on the scores."""

    @when("f", ranks=[4])
    def solve(goal: Tensor, rng: random.Random) -> Solution:
        batch, queries, heads, features = goal.shape
        keys, depth = extent(goal, rng), rng.randint(1, 3)
        options: dict[str, Any] = {}
        if rng.random() < 0.4:
            options["scale"] = rng.choice((0.25, 0.5, 1.0))
        if rng.random() < 0.6:
            options["causal_mask"] = rng.choice(("TopLeft", "BottomRight"))
            if rng.random() < SELDOM:
                keys, options["window_size"] = queries, rng.randint(1, 3)
        shapes = [(batch, queries, heads, depth), (batch, keys, heads, depth), (batch, keys, heads, features)]
        if biased:
            leading = [1 if rng.random() < 0.3 else n for n in (batch, heads, queries)]
            shapes.append((*leading, keys))  # type: ignore[arg-type]
        return Solution(*map(goal.like, shapes), **options)

    return solve


define("nn.attention", _attention, "Selu", _solver(biased=False))
define("nn.attention_bias", _attention, "Selu", _solver(biased=True))
