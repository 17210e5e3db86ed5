"""Draws how large a case is to be and holds it to the user's ranges, for the generators that lengthen a small case."""

from __future__ import annotations

import random

import numpy as np

from ..core.case import Case
from ..core.format import format_of
from ..core.settings import Selection
from ..programs import large
from . import ranges

#: A kernel may add in float16, and beyond about this many terms of one sign that sum stops growing.
HALF_TERMS = 1024


def aim(rng: random.Random, selection: Selection) -> int:
    """Draw the most elements that a tensor of a large case may have."""
    if not selection.elements:
        return large.elements(rng)
    chosen = rng.choice(selection.elements)
    # An extent falls a little short of its aim.
    return min(chosen[-1], ranges.spread_over(rng, chosen) * 3 // 2)


def largest_input(case: Case) -> int:
    return max(map(np.size, case.inputs.values()), default=0)


def is_long(case: Case) -> bool:
    return bool(format_of(case).long_extents(case))


def within(case: Case, selection: Selection) -> bool:
    """Say whether the case's nodes and its largest input are as selected."""
    if selection.nodes and not ranges.allows(selection.nodes, len(format_of(case).ops(case))):
        return False
    return not selection.elements or ranges.allows(selection.elements, largest_input(case))


def if_within(case: Case | None, selection: Selection) -> Case | None:
    return case if case and within(case, selection) else None
