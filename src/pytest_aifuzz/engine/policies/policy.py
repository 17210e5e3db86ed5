"""What a policy of the loop can do.

To add one, subclass `Policy` in a new file of this folder, override the hooks that it needs, and list it in
`Engine._policies` and in the table in `docs/internals/add-a-policy.md`. The loop calls the hooks in the order in which
they stand here.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...core.case import Case, Lineage, lineage
from ...core.finding import Finding
from ...core.outcome import Outcome
from ...core.run_options import RunOptions
from ...triage.pipeline import TriageResult


@dataclass
class Attempt:
    """One case on its way through the loop."""

    #: How many indices the loop has taken before this one.
    number: int
    #: The index with which the case was drawn.
    index: int
    case: Case
    run_options: RunOptions
    #: A time limit in seconds, in place of the target's own.
    timeout: float | None = None
    #: By kind of coverage, how many places the case was the first to reach.
    novelty: Counter[str] = field(default_factory=Counter)
    #: When it was drawn, by `time.monotonic`.
    started: float = field(default_factory=time.monotonic)
    #: Its failure has waited while another worker triaged one like it.
    was_postponed: bool = False
    #: The recorded instance that the case was made from, if it is of stage load.
    lineage: Lineage | None = field(init=False)

    def __post_init__(self) -> None:
        self.lineage = lineage(self.case)


class Policy:
    """One heuristic of the loop. Every hook does nothing by default."""

    def schedule(self, indices: Iterable[int]) -> Iterable[int]:
        """Return the indices in the order in which to draw their cases. This is called once."""
        return indices

    def stops(self, number: int) -> bool:
        """Say whether the loop should end, now that it has taken this many indices."""
        return False

    def skips(self, case: Case) -> bool:
        """Say whether to leave out a case that has been drawn. It is then neither run nor counted."""
        return False

    def prepare(self, attempt: Attempt) -> None:
        """Change the attempt's case, options or time limit before it runs."""

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        """Look at the outcome before triage does, and return it or a `Dismissal`'s in its place."""
        return outcome

    def learn(self, attempt: Attempt, result: TriageResult) -> None:
        """Learn from what triage has made of the case. Its finding, if any, has not been counted yet."""

    def note_finding(self, finding: Finding) -> None:
        """Learn that a finding has been met, by a drawn case or in a follow-up."""

    def follow_up(self, attempt: Attempt, outcome: Outcome, result: TriageResult) -> Iterable[TriageResult]:
        """Run and triage further cases that this one suggests. `outcome` is the one from before triage."""
        return ()

    def finish(self) -> None:
        """Wind up, once the loop has ended."""
