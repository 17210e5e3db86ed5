"""Shortens the long axes of a failing case, to the least extents at which it still fails."""

from __future__ import annotations

from collections.abc import Callable

from ..core.case import Case
from ..core.format import format_of
from ..core.format.reductions import LONGEST_SHORT

#: A failure often needs its extent's remainder by a vector's width, so the search keeps that until the end.
_WIDTH = 16
#: Short extents of several kinds, so that a failure which needs a multiple or a remainder is not put down to length.
SHORT_EXTENTS = (8, 12, 16, LONGEST_SHORT)


def all_shortened(case: Case, extent: int) -> Case | None:
    """Return the case with this extent in place of each long one that can change, or None if none can."""
    format, shorter = format_of(case), case
    for old in format.long_extents(case):
        shorter = format.shortened(shorter, old, extent) or shorter
    return None if shorter is case else shorter


class SizeSearch:
    """Holds the smallest failing case so far. `fails` says whether another one is better."""

    def __init__(self, case: Case, fails: Callable[[Case], bool]) -> None:
        self.best = case
        self._fails = fails
        self._format = format_of(case)

    def shorten_all(self) -> None:
        """Try once with short axes only, which is enough for most failures."""
        self._take(all_shortened(self.best, SHORT_EXTENTS[0]))

    def shorten_each(self) -> None:
        """Search for the least length of each long extent, the longest first."""
        for extent in sorted(self._format.long_extents(self.best), reverse=True):
            if extent in self._format.long_extents(self.best):
                self._shorten(extent)

    def _shorten(self, extent: int) -> None:
        if any(self._tried(extent, short) for short in SHORT_EXTENTS):
            return
        passing = LONGEST_SHORT
        # Halving keeps either half, so that a value which matters stays wherever it is.
        while (half := extent - extent // (2 * _WIDTH) * _WIDTH) < extent:
            if not self._tried(extent, half):
                passing = half
                break
            extent = half
        for step in (_WIDTH, 1):
            # A failure that needs a remainder is not there at every greater extent, so the last steps go one by one.
            passing = max(passing, extent - _WIDTH) if step == 1 else passing
            while (steps := (extent - passing) // step) > 1:
                middle = extent - (steps // 2 if step > 1 else steps - 1) * step
                if self._tried(extent, middle, either_end=step == 1 and extent <= 2 * _WIDTH):
                    extent = middle
                else:
                    passing = middle

    def _tried(self, old: int, new: int, either_end: bool = True) -> bool:
        """Take the case with the first elements of an extent, or else with its last, if that fails."""
        ends = (False, True) if either_end else (False,)
        return any(self._take(self._format.shortened(self.best, old, new, last)) for last in ends)

    def _take(self, candidate: Case | None) -> bool:
        if candidate is None or not self._fails(candidate):
            return False
        self.best = candidate
        return True
