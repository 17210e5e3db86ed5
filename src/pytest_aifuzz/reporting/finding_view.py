"""A finding with all that a page or a summary shows of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core.finding import Finding
from ..core.format.diagram import Diagram
from .report import ReportedFinding
from .summary import NOTHING_SO_FAR

#: The most urgent first.
STATUSES = ("regression", "new", "flaky", "disputed", "known", "fixed")


@dataclass
class FindingView:
    """One finding as a page or a summary shows it. `results.write_reports` fills in what has to be loaded."""

    entry: ReportedFinding
    fixed: bool = False
    #: None if only a report tells of it.
    finding: Finding | None = None
    #: The reason and the address that its known issue gives.
    issue: str = ""
    #: When it was saved, in Unix time.
    saved: float | None = None
    program: str = ""
    diagram: Diagram | None = None
    reproducer: str = ""
    #: Why any of those is absent.
    gaps: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        """The one of `STATUSES` under which it is listed."""
        entry = self.entry
        applying = {
            "fixed": self.fixed,
            "regression": entry.regression,
            "known": entry.known,
            "disputed": entry.disputed,
            "flaky": entry.flaky,
        }
        return next((status for status, applies in applying.items() if applies), "new")

    @property
    def fails_the_run(self) -> bool:
        return self.status in ("regression", "new", "flaky")


def by_urgency(views: Iterable[FindingView]) -> list[FindingView]:
    """Sort findings by status, then by severity, and then with wrong results first. A flaky one counts as new."""

    def urgency(view: FindingView) -> tuple[int, int, bool, str, str]:
        entry, status = view.entry, "new" if view.status == "flaky" else view.status
        return STATUSES.index(status), entry.severity.rank, entry.verdict != "mismatch", entry.title, entry.id

    return sorted(views, key=urgency)


def headline(views: Iterable[FindingView], complete: bool) -> str:
    """Return a few words such as "2 new, 1 known findings"."""
    counts = Counter(view.status for view in views)
    words = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    if not words:
        return "no findings" if complete else NOTHING_SO_FAR
    findings = f"{words} findings" if counts.total() > 1 else f"{words} finding"
    return findings if complete else f"incomplete, with {findings}"
