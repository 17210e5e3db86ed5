"""The facts that kinds of operators share. A declaration starts from one of these with `replace`."""

from __future__ import annotations

from dataclasses import replace

from ..registry import Mutable, Operator, Rounding
from . import ranges
from .checks import always

ANY_EXTENT = Mutable(any_extent=True)
ANY_RANK = Mutable(any_rank=True)

EXACT = Rounding(exact=True)
APPROXIMATED = Rounding(absolute_error=True)
WEIGHTED_SUM = Rounding(has_weights=True, accumulates="sum")

ELEMENTWISE = Operator(elementwise=True, mutable=ANY_EXTENT)
#: Copies or selects elements, or reads only shapes.
MOVEMENT = Operator(moves=True, ieee=True, plain=True, rounding=EXACT)
#: Picks all elements of its results from its first operand.
REARRANGEMENT = replace(MOVEMENT, moves_first_operand=True, selection_range=ranges.within_first_operand)
#: Is exact, but the standard does not say where NaN sorts.
ORDERING = Operator(plain=True, takes_infinity=always, rounding=EXACT)
