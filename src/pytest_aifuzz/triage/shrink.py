"""Shrinks a stored case through Hypothesis.

Shrinking the choices that generated a graph stalls, because deleting one rewires all later ones. So each
kind of reduction becomes a new strategy: a mask of the parts to keep, which Hypothesis then minimises.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import Flaky

from ..core.case import Case, format_of
from ..core.errors import HarnessError
from ..core.format import Reducer


class Stop(BaseException):
    """Ends shrinking at once. Hypothesis would take an `Exception` for another bug, and shrink that."""


class _StillFails(Exception):
    pass


def _spans(parts: int) -> list[range]:
    """Halves, quarters and so on down to single parts, so that one choice can remove many.

    Later parts come first: they are the nodes downstream of a bug.
    """
    spans, index = [range(parts)], 0
    while index < len(spans):
        span, index = spans[index], index + 1
        if len(span) > 1:
            spans += [span[len(span) // 2 :], span[: len(span) // 2]]
    return spans


def minimise(parts: int, fails: Callable[[frozenset[int]], bool]) -> frozenset[int]:
    """A minimal subset of `range(parts)` for which `fails` holds, given that it holds for the whole."""
    best = frozenset(range(parts))
    if not parts or fails(frozenset()):
        return frozenset()
    spans = _spans(parts)[1:]
    verdicts = {best: True, frozenset(): False}

    @settings(
        settings.get_profile("default"),
        database=InMemoryExampleDatabase(),
        phases=(Phase.reuse, Phase.shrink),
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
        deadline=None,
        derandomize=False,
        print_blob=False,
        report_multiple_bugs=False,
    )
    @given(st.tuples(*[st.booleans()] * len(spans)))
    def test(mask: tuple[bool, ...]) -> None:
        nonlocal best
        dropped = (span for span, keep in zip(spans, mask, strict=True) if not keep)
        kept = frozenset(range(parts)).difference(*dropped)
        # Runs are dear, so masks that only move the zeros around are refused unseen.
        if kept not in verdicts and kept < best:
            verdicts[kept] = fails(kept)
            best = kept if verdicts[kept] else best
        if verdicts.get(kept):
            raise _StillFails

    if not spans:
        return best
    # This stores the full mask as a failure, and the call that follows shrinks it.
    try:
        test.hypothesis.fuzz_one_input(b"\xff" * len(spans))  # type: ignore[attr-defined]
    except _StillFails:
        with suppress(_StillFails, Flaky):
            test()
    if len(verdicts) == 2:
        raise HarnessError("this release of Hypothesis does not shrink a mask that starts as all 0xff bytes")
    return best


class Shrinker:
    """Holds the smallest failing case so far. `fails` may raise `Stop`."""

    def __init__(self, case: Case, fails: Callable[[Case], bool]) -> None:
        self.best = case
        self._fails = fails
        self._format = format_of(case)
        self._tried: set[int] = set()

    def shrink_structure(self) -> None:
        while sum(self._reduce(reducer) for reducer in self._format.structural_reducers):
            pass

    def shrink_details(self) -> None:
        if sum(self._reduce(reducer) for reducer in self._format.cosmetic_reducers):
            self.shrink_structure()

    def _reduce(self, reducer: Reducer) -> bool:
        before = self.best
        reduction = reducer(before)

        def fails(kept: frozenset[int]) -> bool:
            candidate = reduction.build(kept)
            if candidate is None or (digest := self._digest(candidate)) in self._tried:
                return False
            # Whether it fails or not, it is never worth a second run, and reducers cannot go in circles.
            self._tried.add(digest)
            if not self._fails(candidate):
                return False
            self.best = candidate
            return True

        minimise(reduction.parts, fails)
        return self.best is not before

    def _digest(self, case: Case) -> int:
        return hash((self._format.encode(case.program), *(x.tobytes() for x in case.inputs.values())))
