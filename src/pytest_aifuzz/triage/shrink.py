"""Shrinks a stored case through Hypothesis.

Shrinking the choices that generated a graph stalls, because deleting one rewires all later ones. So each
kind of reduction becomes a new strategy: a mask of the parts to keep, which Hypothesis then minimises.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import Flaky

from ..core.case import Case, definition
from ..core.errors import HarnessError
from ..core.format import format_of
from ..core.format.reductions import Reducer
from .sizes import SizeSearch

#: The time that Hypothesis takes over a mask grows much faster than its length.
_MASK = 12


class Stop(BaseException):
    """Ends shrinking at once. Hypothesis would take an `Exception` for another bug, and shrink that."""


class _StillFails(Exception):
    """Tells Hypothesis that a mask is a failing example."""


class _Minimal(BaseException):
    """Stops Hypothesis once no part can go. It would go on to try orders and values, which mean nothing for a mask."""


def minimise(parts: int, fails: Callable[[frozenset[int]], bool]) -> frozenset[int]:
    """Return a minimal subset of `range(parts)` for which `fails` holds, given that it holds for the whole.

    One choice stands for a half of the parts at first, then for a quarter, and in the end for one.
    """
    if not parts or fails(frozenset()):
        return frozenset()
    best = frozenset(range(parts))
    verdicts = {best: True, frozenset[int](): False}
    size = parts
    while size > 1 and len(best) > 1:
        size = (min(size, len(best)) + 1) // 2
        # Later parts come first: they are the nodes downstream of a bug.
        order = sorted(best, reverse=True)
        groups = [frozenset(order[start : start + size]) for start in range(0, len(order), size)]
        for start in range(0, len(groups), _MASK):
            best = _shrink_mask(best, groups[start : start + _MASK], fails, verdicts)
    return best


def _shrink_mask(
    whole: frozenset[int],
    groups: list[frozenset[int]],
    fails: Callable[[frozenset[int]], bool],
    verdicts: dict[frozenset[int], bool],
) -> frozenset[int]:
    """Return `whole` without as many of the `groups` as can go. `verdicts` keeps the answers of `fails`."""
    best = whole

    def judge(kept: frozenset[int]) -> bool:
        nonlocal best
        # Runs are dear, so masks that only move the zeros around are refused unseen.
        if kept < best and kept not in verdicts:
            verdicts[kept] = fails(kept)
            best = kept if verdicts[kept] else best
        return verdicts.get(kept, False)

    # Starting Hypothesis costs several runs, and most masks are minimal as they are.
    gone = next((index for index, group in enumerate(groups) if judge(whole - group)), len(groups))
    whole, groups = best, groups[gone + 1 :]

    def check(mask: tuple[bool, ...]) -> None:
        failing = judge(whole.difference(*(g for g, keep in zip(groups, mask, strict=True) if not keep)))
        if all(best - group in verdicts for group in groups):
            raise _Minimal
        if failing:
            raise _StillFails

    if groups:
        _shrink_booleans(len(groups), check)
    return best


def _shrink_booleans(count: int, check: Callable[[tuple[bool, ...]], None]) -> None:
    """Have Hypothesis shrink a mask of `count` booleans, for which `check` fails when all are true."""

    def call(mask: tuple[bool, ...]) -> None:  # Hypothesis reads this source on every run, so it is short.
        check(mask)

    test = settings(
        settings.get_profile("default"),
        database=InMemoryExampleDatabase(),
        phases=(Phase.reuse, Phase.shrink),
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
        deadline=None,
        derandomize=False,
        print_blob=False,
        report_multiple_bugs=False,
    )(given(st.tuples(*[st.booleans()] * count))(call))
    with suppress(_Minimal):
        try:
            # This stores the full mask as a failure, and the call that follows shrinks it.
            test.hypothesis.fuzz_one_input(b"\xff" * count)  # type: ignore[attr-defined]
        except _StillFails:
            with suppress(_StillFails, Flaky):
                test()
        else:
            raise HarnessError("this release of Hypothesis does not read 0xff bytes as True")


class Shrinker:
    """Holds the smallest failing case so far. `fails` may raise `Stop`."""

    def __init__(self, case: Case, fails: Callable[[Case], bool]) -> None:
        self.best = case
        self._fails = fails
        self._format = format_of(case)
        self._tried: set[int] = set()

    def shrink_structure(self) -> None:
        """Remove nodes and options until no more can go, and make long axes as short as they can be."""
        SizeSearch(self.best, self._takes).shorten_all()
        self.shrink_with(self._format.structural_reducers())
        with_long_axes = self.best
        SizeSearch(self.best, self._takes).shorten_each()
        if self.best is not with_long_axes:
            self.shrink_with(self._format.structural_reducers())

    def shrink_with(self, reducers: Sequence[Reducer]) -> None:
        """Apply these reducers in turn, until none of them succeeds."""
        while sum(self._reduce(reducer) for reducer in reducers):
            pass

    def shrink_details(self) -> None:
        """Make shapes and values easier to read, and then see whether more of the structure can go."""
        if sum(self._reduce(reducer) for reducer in self._format.cosmetic_reducers()):
            self.shrink_structure()

    def _reduce(self, reducer: Reducer) -> bool:
        """Apply one reducer to the best case, and say whether that has made it smaller."""
        before = self.best
        reduction = reducer(before)
        minimise(reduction.parts, lambda kept: self._takes(reduction.build(kept)))
        return self.best is not before

    def _takes(self, candidate: Case | None) -> bool:
        """Go on with the candidate if it fails, and say whether it does."""
        if candidate is None or (digest := self._digest(candidate)) in self._tried:
            return False
        # Whether it fails or not, it is never worth a second run, and reducers cannot go in circles.
        self._tried.add(digest)
        if not self._fails(candidate):
            return False
        self.best = candidate
        return True

    def _digest(self, case: Case) -> int:
        return hash((self._format.encode(definition(case)), *(x.tobytes() for x in case.inputs.values())))
