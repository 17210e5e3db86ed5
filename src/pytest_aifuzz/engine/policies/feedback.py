"""Feeds what each case has reached back to the search, and on to the reports."""

from __future__ import annotations

from ...core.events import CoverageGrew
from ...core.outcome import Outcome
from ...core.target import FuzzTarget
from ...coverage.tracker import CoverageTracker
from ...triage.pipeline import TriageResult
from ..progress import Progress
from ..search.guided import GuidedSearch
from .policy import Attempt, Policy


class CoverageFeedback(Policy):
    """Connects the tracker, which runs the cases under probes, to the search if there is one."""

    def __init__(
        self, target: FuzzTarget, tracker: CoverageTracker, search: GuidedSearch | None, progress: Progress
    ) -> None:
        self._name = target.name
        self._tracker = tracker
        self._search = search
        self._progress = progress

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        attempt.novelty = self._tracker.novelty
        return outcome

    def learn(self, attempt: Attempt, result: TriageResult) -> None:
        if self._search:
            sighting = result.sighting
            is_new = sighting is not None and sighting.stored.finding.id not in self._progress.findings
            self._search.learn(attempt.case, result.outcome, attempt.novelty, is_new)
        self._report()

    def finish(self) -> None:
        if self._search:
            self._search.corpus.close()
        self._report()

    def _report(self) -> None:
        coverage = self._tracker.take_unreported()
        if self._search:
            coverage.add(self._search.take_unreported())
        self._progress.emit(CoverageGrew(self._name, coverage))
