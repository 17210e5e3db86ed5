"""Folds the events of all items into the state of a whole run."""

from __future__ import annotations

import msgspec

from ..core import events
from ..core.finding import StoredFinding
from ..core.outcome import Verdict
from .tally import Tally

#: A test that the budget stops before this many cases is named in the summary.
_HANDFUL = 10


class RunState(msgspec.Struct):
    """The state of a run over all its items and workers. Every report is made from this."""

    seed: int
    seconds: float = 0.0
    tally: Tally = msgspec.field(default_factory=Tally)
    findings: dict[str, StoredFinding] = {}
    #: The findings that have turned out to be one of those, each with the id of that one.
    duplicates: dict[str, str] = {}
    #: Saved findings that were replayed and passed.
    fixed: list[str] = []
    warnings: list[str] = []
    #: The ids in the file of known issues.
    known_ids: list[str] = []
    #: By id, the known cause of each finding. It is filled in when the run has ended.
    causes: dict[str, str] = {}
    #: It has a budget.
    timed: bool = False
    #: "I/N" if it is one of several machines'.
    shard: str = ""
    #: The tests that the budget has stopped.
    out_of_time: set[str] = set()
    #: How the run was cut short, and which fuzz tests ended in an error.
    incomplete_because: list[str] = []
    #: By test and operator, the recorded instances that were run as they are.
    instances: dict[str, dict[str, list[int]]] = {}

    def apply(self, event: events.Event) -> None:
        """Take in one event of any item."""
        self.tally.apply(event)
        match event:
            case events.FindingListed(stored):
                self.findings[stored.finding.id] = stored
            case events.FindingFixed(id):
                self.fixed.append(id)
            case events.BudgetEnded(test):
                self.out_of_time.add(test)
            case events.InstanceFinished(varied=False) if event.verdict is not Verdict.INTERRUPTED:
                self.instances.setdefault(event.test, {}).setdefault(event.operator, []).append(
                    event.instance
                )

    @property
    def new(self) -> int:
        """The number of findings that fail the run."""
        return sum(stored.fails_the_run for stored in self.findings.values())

    def duplicates_of(self, id: str) -> list[str]:
        """Return the ids of the findings that have turned out to be this one."""
        return sorted(other for other, wider in self.duplicates.items() if wider == id)

    def sightings(self, id: str) -> int:
        """Return how many cases have met a finding, under any of its ids."""
        return sum(self.tally.sightings.get(each, 1) for each in (id, *self.duplicates_of(id)))

    @property
    def hardly_run(self) -> dict[str, int]:
        """The number of cases of each test that the budget left with only a handful."""
        cases = {
            test: int(self.tally.tests.get(test, {}).get("cases", 0)) for test in sorted(self.out_of_time)
        }
        return {test: count for test, count in cases.items() if count < _HANDFUL}
