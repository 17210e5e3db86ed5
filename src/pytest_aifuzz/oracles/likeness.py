"""Tells whether two runs went wrong in the same way, although they were of two builds or two compilers."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.arrays import Packed, unpack
from ..core.case import Array
from ..core.messages import normalise
from ..core.outcome import WRONG_SHAPE, Failure, Outcome, Tolerance, Verdict
from . import numerics

#: Two results that both differ from the reference need not round alike.
_ALIKE = Tolerance(rtol=1e-3, atol=1e-6)
_ALIKE_IN_HALF_PRECISION = Tolerance(rtol=2e-2, atol=1e-3)
#: A shorter text, such as "not implemented", may be that of any error.
_TELLING_WORDS = 5


def arrays_alike(these: Sequence[Array], those: Sequence[Array], values: bool = True) -> bool:
    """Say whether two lists of outputs have the same shapes and dtypes and, with `values`, nearly the same values."""
    if [(y.shape, y.dtype) for y in these] != [(y.shape, y.dtype) for y in those]:
        return False
    return not values or all(
        numerics.close(one, other, _ALIKE if one.itemsize > 2 else _ALIKE_IN_HALF_PRECISION)
        for one, other in zip(these, those, strict=True)
    )


def outputs_alike(failure: Failure, these: Sequence[Packed], those: Sequence[Packed]) -> bool:
    """Say whether two runs with this failure gave the same wrong outputs. In a wrong shape, the values mean nothing."""
    return arrays_alike([*map(unpack, these)], [*map(unpack, those)], values=failure.message != WRONG_SHAPE)


def symptoms_alike(one: Failure, other: Failure) -> bool:
    """Say whether two failures show in the same way.

    Unlike `Failure.symptom`, this leaves out the stack, which moves with any edit of the code.
    """
    pipelines = {failure.site.pipeline and failure.site.pipeline.name for failure in (one, other)}
    if one.verdict is not other.verdict or len(pipelines) > 1:
        return False
    if one.verdict in (Verdict.HANG, Verdict.MEMORY) or (one.key and one.key == other.key):
        return True
    if one.site.phase == other.site.phase and normalise(one.message) == normalise(other.message):
        return True
    return one.verdict is Verdict.CRASH and bool(one.site.compiler) and _same_error_rewrapped(one, other)


def _same_error_rewrapped(one: Failure, other: Failure) -> bool:
    """Say whether one error's text holds all of the other's. Builds differ in the type that carries it, and when."""
    shorter, longer = sorted(
        (normalise(failure.message.partition(": ")[2]) for failure in (one, other)), key=len
    )
    return len(shorter.split()) >= _TELLING_WORDS and shorter in longer


def fail_alike(one: Outcome, other: Outcome) -> bool:
    """Say whether both fail with the same symptom and, if that is a wrong result, the same outputs."""
    if not (one.failure and other.failure and symptoms_alike(one.failure, other.failure)):
        return False
    # A race gives other wrong outputs each time.
    if one.verdict is not Verdict.MISMATCH or (one.failure.is_race and other.failure.is_race):
        return True
    return outputs_alike(one.failure, one.observations.outputs, other.observations.outputs)
