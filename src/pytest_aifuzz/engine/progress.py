"""Turns what happens in one item into events, and hands them on in batches."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..core import events
from ..core.outcome import Outcome, Verdict
from ..reporting.tally import Tally
from ..triage.sightings import Sighting
from .budget import Timesheet

#: Takes a batch of events, and returns whether the item should go on.
Listener = Callable[[list[events.Event]], bool]

_BATCH_SECONDS = 0.5


class Progress:
    """Emits the events of one item, and keeps the totals from which its own result is decided."""

    def __init__(self, test: str, listener: Listener, timesheet: Timesheet) -> None:
        self.timesheet = timesheet
        self.tally = Tally()
        #: By id, the findings that the item has met.
        self.findings: dict[str, Sighting] = {}
        #: By verdict, the latest reason for giving neither a pass nor a finding.
        self.reasons: dict[Verdict, str] = {}
        #: False once the listener has said to stop.
        self.is_wanted = True
        self._test = test
        self._listener = listener
        self._batch: list[events.Event] = []
        self._flushed = time.monotonic()

    @property
    def new_findings(self) -> dict[str, Sighting]:
        """The findings that fail the run."""
        return {id: sighting for id, sighting in self.findings.items() if sighting.stored.fails_the_run}

    def emit(self, event: events.Event) -> None:
        """Add an event to the next batch."""
        self.tally.apply(event)
        self._batch.append(event)

    def count_case(self, outcome: Outcome) -> None:
        """Emit the final verdict of a case."""
        self.emit(events.CaseFinished.of(self._test, outcome))
        if outcome.reason:
            self.reasons[outcome.verdict] = outcome.reason
        if time.monotonic() > self._flushed + _BATCH_SECONDS:
            self.flush()

    def count_sighting(self, sighting: Sighting) -> None:
        """Emit that a finding has been met. The first time, the listener hears of it at once."""
        id = sighting.stored.finding.id
        self.emit(events.FindingSighted(id))
        if id not in self.findings:
            self.findings[id] = sighting
            self.emit(events.FindingListed(sighting.stored))
            self.flush()

    def flush(self) -> None:
        """Hand the listener all that it has not heard yet."""
        self.emit(events.TimeSpent(self._test, self.timesheet.take()))
        batch, self._batch, self._flushed = self._batch, [], time.monotonic()
        self.is_wanted = self._listener(batch)
