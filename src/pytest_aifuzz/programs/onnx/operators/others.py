"""Signal processing, optional values, sequences, strings, boxes and control flow. None of these has a generator here."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....core.arrays import epsilon
from ....core.case import Array
from .common.checks import optional
from .registry import (
    EPSILON_32,
    Attributes,
    Mutable,
    NodeSpec,
    Operands,
    Operator,
    Rounding,
    Rule,
    declare,
)

# Signal processing.


def _roots_of_unity_error(node: NodeSpec, operands: Operands, y: Array) -> Any:
    """Return each result's share of the error of the largest, which comes of rounding the roots of unity.

    For a length that is no power of two, Bluestein's algorithm rounds angles of up to pi times that length.
    """
    if not y.size:
        return None
    lengths = [n for n in y.shape[1:-1] if n & (n - 1)] if node.op == "DFT" else []
    return np.abs(y).max() * epsilon(y.dtype) / EPSILON_32 * max(1, max(lengths, default=0) / 2)


def _has_frame_length(attributes: Attributes, operands: Operands) -> bool:
    return any(operand is not None for operand in operands[2:])


_FOURIER = Rounding(hidden_error=_roots_of_unity_error)

declare("DFT", Operator(sized_by_values=True, rounding=_FOURIER, mutable=Mutable(axes="??_*")))
declare(
    "STFT",
    Operator(
        rules=(Rule(_has_frame_length, "has no frame length"),),
        rounding=_FOURIER,
        mutable=Mutable(axes="?_*"),
    ),
)
declare(
    "BlackmanWindow HammingWindow HannWindow",
    Operator(sized_by_values=True, rounding=Rounding(absolute_error=True, float32_inside=True)),
)
declare("MelWeightMatrix", Operator(sized_by_values=True))

# Optional values.

declare("Optional", Operator(compute=lambda opset, x=None, **_: (x,)))
declare("OptionalGetElement", Operator(compute=lambda opset, x: (x,)))
declare("OptionalHasElement", Operator(compute=lambda opset, x=None: np.array(x is not None)))

# Sequences.


def _position_rules(place: int, past_the_end: bool) -> tuple[Rule, ...]:
    """Return the rules for the operand at `place`, which is a position in the sequence that is the first operand."""

    def is_single(attributes: Attributes, operands: Operands) -> bool:
        """The text asks for a scalar, but the standard's own test of `SequenceInsert` has a list of one."""
        position = optional(operands, place)
        return position is None or position.shape in ((), (1,))

    def is_in_range(attributes: Attributes, operands: Operands) -> bool:
        position, length = optional(operands, place), len(operands[0])
        return position is None or bool(-length <= position.item() < length + past_the_end)

    return (
        Rule(is_single, "has a position that is not one number"),
        Rule(is_in_range, "has a position that is out of range"),
    )


declare("SequenceAt SequenceErase", Operator(rules=_position_rules(1, past_the_end=False)))
declare("SequenceInsert", Operator(rules=_position_rules(2, past_the_end=True)))

# Strings.


def _string_split_ambiguity(node: NodeSpec, operands: Operands, results: Operands) -> str:
    if "maxsplit" in node.attributes and not node.attributes.get("delimiter"):
        return "the last piece of a string may keep its white space"
    return ""


declare("StringSplit", Operator(ambiguity=_string_split_ambiguity))

# Boxes.

declare("NonMaxSuppression", Operator(mutable=Mutable(axes="nb_ n?b")))

# Control flow. `nodes/control.py` unrolls it, and stage high wraps it around generated nodes.

declare("If Loop Scan", Operator(mutable=Mutable(all_constrained=True)))
