"""Works out what a program does if its integer inputs are cut down to 32 bits, as some compilers say that they are.

A bound or a count that is cut down changes shapes, which no latitude for single elements can excuse.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.case import Array, Case, definition
from ..core.errors import Refused, Unevaluable
from ..core.format import format_of
from ..core.format.fallback import falling_back_on
from ..core.outcome import Tolerance
from . import numerics

NARROWED_INTEGERS = "integers are computed in 32 bits"
_INT32 = np.iinfo(np.int32)


def beyond_int32(x: Array) -> Array:
    """Mark the integers that int32 cannot hold."""
    return (x < _INT32.min) | (x > _INT32.max) if x.dtype.kind in "iu" else np.array(False)


def _narrowed_outputs(case: Case) -> list[Array] | None:
    """Return the reference's outputs for inputs that keep only their low 32 bits, or None if no input has more.

    Raises `Unevaluable`.
    """
    large = {
        name: x for name, x in case.inputs.items() if isinstance(x, np.ndarray) and beyond_int32(x).any()
    }
    if not large or format_of(case).needs_export:
        return None
    narrowed = {name: x.astype(np.int32).astype(x.dtype) for name, x in large.items()}
    with falling_back_on(None):  # A compiler may die of such inputs.
        return Case(definition(case), case.inputs | narrowed, format=case.format).expected


def is_invalid_once_narrowed(case: Case) -> bool:
    """Say whether the reference refuses the inputs when they are cut down, so that a run has to fail."""
    try:
        _narrowed_outputs(case)
    except Unevaluable as error:
        return isinstance(error, Refused)
    return False


def without_narrowing(case: Case, outputs: Sequence[Array], tolerance: Tolerance) -> list[Array]:
    """Return the outputs, with the right one in the place of each that is what inputs of 32 bits give."""
    try:
        narrowed = _narrowed_outputs(case)
    except Unevaluable:
        narrowed = None
    if narrowed is None or len(narrowed) != len(outputs):
        return list(outputs)
    return [
        right if _follows_from_narrowing(got, right, cut, tolerance) else got
        for got, right, cut in zip(outputs, case.expected, narrowed, strict=True)
    ]


def _follows_from_narrowing(got: Array, right: Array, narrowed: Array, tolerance: Tolerance) -> bool:
    """Say whether an output is the narrowed one. If that has another shape, all its elements depend on the cut."""
    if (got.shape, got.dtype) != (narrowed.shape, narrowed.dtype):
        return False
    return narrowed.shape != right.shape or numerics.close(narrowed, got, tolerance)
