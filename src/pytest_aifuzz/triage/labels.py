"""Gives a failure the label by which earlier bugs are nominated for it."""

from __future__ import annotations

from ..core.case import Case
from ..core.finding import Signature
from ..core.format import format_of
from ..core.format.value_classes import (
    EMPTY_CONSTANTS,
    EMPTY_REDUCTION,
    IRREGULAR_LOOPS,
    NARROWED_FLOATS,
    STEPPED_LOOPS,
)
from ..core.outcome import WRONG_SHAPE, Failure, Verdict
from ..core.target import FuzzTarget

#: Each of these keys names a cause, whatever is blamed.
SHARED_CAUSES = (STEPPED_LOOPS, IRREGULAR_LOOPS)


def miscompilation(failure: Failure, blame: tuple[str, ...]) -> Signature | None:
    """Return the label for a pass that wrote a wrong program, or None if that is not what happened.

    Such a program shows as wrong outputs, or as any error further on.
    """
    if blame and failure.site.phase == "run" and failure.verdict in (Verdict.CRASH, Verdict.MISMATCH):
        return Signature(failure.site.compiler, Verdict.MISMATCH, blame=blame)
    return None


def label(case: Case, failure: Failure, blame: tuple[str, ...], target: FuzzTarget) -> Signature:
    """Return a failure's label.

    It is made of a pass with one job if one is blamed, or else of the stack and message, or else of the shrunk
    program's operators.
    """
    format, key, backend = format_of(case), failure.key, target.backend
    if backend and not backend._blame_labels:
        blame = failure.blame
    if key in SHARED_CAUSES:
        return Signature(failure.site.compiler, failure.verdict, key)
    # What is left unwritten depends on how memory is laid out, so many passes seem to be the cause.
    unwritten = blame and failure.verdict is Verdict.MISMATCH and not key
    if unwritten and format.value_class(case) == EMPTY_REDUCTION:
        return Signature(failure.site.compiler, Verdict.MISMATCH, EMPTY_REDUCTION)
    narrow = False
    if backend and blame != failure.blame:
        blame = tuple(sorted({backend.pass_aliases.get(name, name) for name in blame}))
        narrow = backend.broad_passes.isdisjoint(blame)
    elif backend:
        blame = tuple(backend.pass_aliases.get(name, name) for name in blame)
    if narrow and (signature := miscompilation(failure, blame)):
        return signature
    if narrow and failure.signal:
        # The callers of the innermost frame differ with the depth of a recursion.
        key = key.partition(" < ")[0]
    value_class = format.value_class(case) if failure.site.compiler and not blame else ""
    if value_class == NARROWED_FLOATS and not (backend and backend.narrows_float64):
        value_class = ""
    # An error's message says more about a bug than the values do, but for empty constants.
    if value_class == EMPTY_CONSTANTS or (value_class and failure.verdict is Verdict.MISMATCH and not key):
        return Signature(failure.site.compiler, Verdict.MISMATCH, value_class)
    if key and not narrow and backend and backend.broad_passes.issuperset(blame):
        # Such a pass is one of several ways to the code that the key names.
        blame = ()
    families = format.families(case, shapes=failure.message == WRONG_SHAPE)
    ops = () if key or narrow else tuple(sorted(set(families)))
    return Signature(failure.site.compiler or target.function, failure.verdict, key, blame, ops)
