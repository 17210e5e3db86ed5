"""Shares one worker's time between its items. They run in turn, and none can be taken up again."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

#: What a second is worth if it went into a new bug, and into a case that reached something new.
FINDING, COVERAGE = 1.0, 0.5
#: An item gets between these multiples of an equal share.
_LEAST, _MOST = 0.5, 2.0
#: The yield that the first item is compared with.
_PRIOR = 0.25
#: How long shrinking may run past the longest share, if the later items can spare that, and past the budget.
_SHRINKING_SECONDS, _GRACE_SECONDS = 20.0, 4.0
#: Every test should get this many cases over all its shards, however dear they are.
LEAST_CASES = 10
#: The most of the time that is set aside for those.
_MOST_SET_ASIDE = 1 / 3


class TimeSlice:
    """The time that one item may use, by `time.monotonic`. This base class has no end."""

    #: Nothing runs after this, but for the `least_cases`.
    cutoff = math.inf
    #: The item should run this many cases. For those it may go on past `cutoff`, until `last_call`.
    least_cases = 0
    last_call = -math.inf

    @property
    def end(self) -> float:
        """The moment after which no case is started."""
        return math.inf

    @property
    def is_limited(self) -> bool:
        """Whether the run has a budget."""
        return self.end < math.inf

    def note(self, seconds: float, worth: float) -> None:
        """Record that a case took this long, with all that followed from it, and what each second was worth."""


class Budget:
    """Gives each item a time slice.

    An item first gets the time that its least number of cases should take. Of the rest it gets more than an equal share
    while it yields more new bugs and coverage than the items before it did.
    """

    def __init__(self) -> None:
        self._floor: float | None = None
        #: The share that is set aside of the time that the least cases need.
        self._granted = 1.0
        self._seconds = self._worth = 0.0

    def slice(self, seconds_left: float, case_seconds: Sequence[float], shards: int, now: float) -> TimeSlice:
        """Return the time slice of the next item, whose test has this many `shards`.

        `case_seconds` has what a case usually costs, for that item and for each later one.
        """
        seconds_left, items_left = max(seconds_left, 0), len(case_seconds)
        least_cases = math.ceil(LEAST_CASES / shards)
        needed = least_cases * sum(case_seconds)
        if self._floor is None:
            self._granted = min(1, _MOST_SET_ASIDE * seconds_left / needed)
        set_aside = min(self._granted * needed, seconds_left)
        own = set_aside * case_seconds[0] / sum(case_seconds)
        share = (seconds_left - set_aside) / items_left
        if self._floor is None:
            self._floor, self._seconds, self._worth = _LEAST * share, share, _PRIOR * share
        floor = min(self._floor, share)
        spare = seconds_left - (set_aside - own) - floor * (items_left - 1)
        if items_left == 1:
            time_slice = _Earned(self, now, spare, spare, spare, _GRACE_SECONDS)
        else:
            most = min(spare - own, _MOST * share + _SHRINKING_SECONDS)
            time_slice = _Earned(self, now + own, share, max(floor, _LEAST * share), most, 0)
        time_slice.least_cases, time_slice.last_call = least_cases, now + spare
        return time_slice

    @property
    def usual(self) -> float:
        """The average worth of a second so far."""
        return max(self._worth / (self._seconds or 1), 0.01)

    def note(self, seconds: float, worth: float) -> None:
        self._seconds += seconds
        self._worth += worth * seconds


class _Earned(TimeSlice):
    """A time slice whose end moves with the item's recent yield."""

    def __init__(self, budget: Budget, start: float, share: float, least: float, most: float, grace: float):
        self.cutoff = start + most + grace
        self._budget, self._start, self._share = budget, start, share
        self._least, self._most = least, min(most, _MOST * share)
        self._usual = self._yield = budget.usual

    @property
    def end(self) -> float:
        return self._start + max(self._least, min(self._most, self._share * self._yield / self._usual))

    def note(self, seconds: float, worth: float) -> None:
        self._budget.note(seconds, worth)
        # The latest third of a share counts most.
        self._yield += (worth - self._yield) * -math.expm1(-3 * seconds / (self._share or 1))


class Timesheet:
    """Measures where an item's time goes. An activity inside another is not counted twice."""

    def __init__(self, activity: str) -> None:
        self._seconds: Counter[str] = Counter()
        self._activity, self._since = activity, time.monotonic()

    def _switch(self, activity: str) -> None:
        now = time.monotonic()
        self._seconds[self._activity] += now - self._since  # type: ignore[assignment]
        self._activity, self._since = activity, now

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        """Charge the time of the block to this activity."""
        before = self._activity
        self._switch(activity)
        try:
            yield
        finally:
            self._switch(before)

    def take(self) -> dict[str, float]:
        """Return, by activity, the seconds since the last call."""
        self._switch(self._activity)
        seconds, self._seconds = self._seconds, Counter()
        return dict(seconds)
