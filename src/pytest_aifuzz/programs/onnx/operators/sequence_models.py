"""Attention and the recurrent layers. They come from recorded tests and users' models, and are not generated."""

from __future__ import annotations

import numpy as np

from ..nodes.node import Node
from .common.checks import (
    optional,
)
from .common.presets import (
    APPROXIMATED,
)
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
from .softmax import has_finite_score_in_each_row

# Attention.

_MASK = 3


def _with_mask_for_each_query(operands: Operands) -> Operands:
    """Broadcast the mask of `Attention`. onnx.reference sizes its causal and sliding windows by the mask's shape."""
    if len(operands) < 4 or operands[3] is None:
        return operands
    query, key, value, mask, *rest = operands
    shape = np.broadcast_shapes(mask.shape, (query.shape[-2], 1))
    return [query, key, value, np.broadcast_to(mask, shape), *rest]


def _heads_and_caches_agree(attributes: Attributes, operands: Operands) -> bool:
    query, key = operands[:2]
    heads = (attributes.get("q_num_heads", query.shape[1]), attributes.get("kv_num_heads", key.shape[1]))
    paired = (optional(operands, 4) is None) == (optional(operands, 5) is None)
    return paired and (query.ndim == 3 or heads == (query.shape[1], key.shape[1]))


def _mask_is_no_integer(attributes: Attributes, operands: Operands) -> bool:
    """Say whether a mask holds truth values or floats. The schema takes integers too, but gives them no meaning."""
    mask = optional(operands, _MASK)
    return mask is None or mask.dtype.kind not in "iu"


def _lacks_a_cache(node: Node) -> str:
    caches = [name for name in node.outputs[1:3] if name]
    return "Attention gives only one of its two caches" if len(caches) == 1 else ""


def _takes_infinity(node: NodeSpec, operands: Operands, place: int) -> bool:
    if place != _MASK or node.attributes.get("is_causal"):
        return False
    return has_finite_score_in_each_row(operands[_MASK], -1)


declare(
    "Attention",
    Operator(
        prepare=_with_mask_for_each_query,
        rules=(
            Rule(_heads_and_caches_agree, "has heads or caches that do not agree"),
            Rule(_mask_is_no_integer, "has a mask of integers"),
        ),
        check_outputs=_lacks_a_cache,
        takes_infinity=_takes_infinity,
        rounding=Rounding(float32_inside=True),
        mutable=Mutable(axes="n_* n_* n_* _* n_* n_* n"),
    ),
)
declare("LinearAttention", Operator(own_precision=True))

# GRU, LSTM and RNN.


def _recurrence_fits(attributes: Attributes, operands: Operands) -> bool:
    """Say whether the node has a hidden size, and no lengths or one that fits for each sequence."""
    steps, batch = operands[0].shape[:2]
    if attributes.get("layout"):
        steps, batch = batch, steps
    lengths = optional(operands, 4)
    fits = lengths is None or (lengths.shape == (batch,) and ((lengths >= 0) & (lengths <= steps)).all())
    return "hidden_size" in attributes and bool(fits)


def _ends_early(node: NodeSpec, operands: Operands, results: Operands) -> str:
    lengths = optional(operands, 4)
    if lengths is not None and (lengths < operands[0].shape[node.attributes.get("layout", 0)]).any():
        return f"the reference does not end a sequence of {node.op} early"
    return ""


declare(
    "GRU LSTM RNN",
    Operator(
        rules=(Rule(_recurrence_fits, "has no hidden_size, or lengths that do not fit"),),
        ambiguity=_ends_early,
        rounding=APPROXIMATED,
        mutable=Mutable(axes="__i __i"),
    ),
)
