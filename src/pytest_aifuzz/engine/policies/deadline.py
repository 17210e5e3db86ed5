"""Holds an item to its share of the budget, and tells the budget how well that time is spent."""

from __future__ import annotations

import math
import time

from ...core.events import BudgetEnded
from ...core.outcome import Outcome
from ...core.run_options import Runner
from ...core.target import FuzzTarget
from ...triage.pipeline import Triager
from ..budget import COVERAGE, FINDING, TimeSlice
from ..progress import Progress
from .policy import Attempt, Policy

#: With no time left, an item still tries this many cases to get one judged.
_LAST_TRIES = 20
#: An item that has judged nothing after this many cases never will.
_HOPELESS = 2000


class Deadline(Policy):
    """Ends the loop when its time slice does, but not before one case has been judged, and if possible a few."""

    def __init__(
        self, target: FuzzTarget, time_slice: TimeSlice, runner: Runner, triager: Triager, progress: Progress
    ) -> None:
        self._test = target.test
        self._slice = time_slice
        self._runner = runner
        self._triager = triager
        self._progress = progress
        self._operators: set[str] = set()
        # About the time since the budget was last told.
        self._since = time.monotonic()
        self._discoveries = triager.discoveries
        self._reached_something = False

    def stops(self, number: int) -> bool:
        self._tell_budget()
        is_late = time.monotonic() > self._slice.end
        if self._progress.tally.judged:
            return is_late and not self._is_short_of_cases()
        return self._slice.is_limited and number >= (_LAST_TRIES if is_late else _HOPELESS)

    def _is_short_of_cases(self) -> bool:
        """Say whether the item has had too few cases, and the later items can spare the time for more."""
        return (
            self._progress.tally.cases < self._slice.least_cases and time.monotonic() < self._slice.last_call
        )

    def _tell_budget(self) -> None:
        worth = 0.0
        if self._triager.discoveries > self._discoveries:
            worth = FINDING
        elif self._reached_something:
            worth = COVERAGE
        now = time.monotonic()
        self._slice.note(now - self._since, worth)
        self._since, self._discoveries, self._reached_something = now, self._triager.discoveries, False

    def prepare(self, attempt: Attempt) -> None:
        # However late it is, a case may take its whole time limit until one has been judged.
        cutoff = self._slice.cutoff if self._progress.tally.judged else math.inf
        self._runner.cutoff = max(cutoff, self._slice.last_call) if self._is_short_of_cases() else cutoff

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        self._runner.cutoff = self._slice.cutoff
        self._reached_something = bool(attempt.novelty)
        if attempt.lineage and attempt.lineage.operator not in self._operators:
            self._operators.add(attempt.lineage.operator)
            self._reached_something = True
        return outcome

    def finish(self) -> None:
        if time.monotonic() > self._slice.end:
            self._progress.emit(BudgetEnded(self._test))
