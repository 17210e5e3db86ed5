"""Reports, saved findings and known issues, brought together."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.files.result_directory import ResultDirectory
from ..core.finding import StoredFinding
from ..reporting.finding_view import FindingView, by_urgency, headline
from ..reporting.report import Report, ReportedFinding
from ..reporting.totals import joined, joined_entries
from . import known
from .findings import index
from .findings.duplicates import Distinct
from .findings.statuses import Statuses
from .known.causes import Causes


@dataclass
class Overview:
    """All that a page, a summary or the output of a merge is made from."""

    report: Report | None
    #: By id.
    saved: dict[str, StoredFinding]
    issues: Sequence[known.Issue]
    warnings: list[str] = field(default_factory=list)
    #: Some of the files that they were to come from could not be read.
    damaged: bool = False

    @property
    def incomplete_because(self) -> list[str]:
        reasons = self.report.incomplete_because if self.report else []
        return [*reasons, "not every file could be read"] if self.damaged else reasons

    def headline(self) -> str:
        """Return a few words such as "2 new, 1 known findings"."""
        return headline((view for view, _ in self.views()), complete=not self.incomplete_because)

    @classmethod
    def of_run(cls, report: Report, directory: Path, issues: Sequence[known.Issue]) -> Overview:
        """Gather the results of one run, with only the findings that it has met or replayed."""
        paths = dict.fromkeys(report.fixed, "") | {entry.id: entry.path for entry in report.findings}
        saved = {}
        for id, path in paths.items():
            with suppress(UsageError):
                saved[id] = index.read_finding(Path(path) if path else ResultDirectory(directory).finding(id))
        return cls(report, saved, issues, list(report.warnings))

    @classmethod
    def of_runs(cls, runs: Sequence[Report], findings: Distinct, issues: Sequence[known.Issue]) -> Overview:
        """Join several runs. In their reports, each finding gives way to the one that stands for it."""
        if not runs:
            return cls(None, findings.kept, issues)
        statuses = Statuses(runs, issues)
        report = joined(
            replace(run, findings=joined_entries(_redirected(e, findings, statuses) for e in run.findings))
            for run in runs
        )
        causes = Causes(issues)
        report.findings = [
            _with_cause(_marked_if_listed(entry, findings, statuses), findings.kept.get(entry.id), causes)
            for entry in report.findings
        ]
        return cls(report, findings.kept, issues, list(report.warnings))

    def views(self) -> list[tuple[FindingView, StoredFinding | None]]:
        """Return the findings, the most urgent first, each with where its program is. No program is loaded."""
        reports = [*self.report.runs, self.report] if self.report else []
        entries = {entry.id: entry for report in reports for entry in report.findings}
        passed = set(self.report.fixed) if self.report else set()
        failing = {entry.id for entry in self.report.findings} if self.report else set()
        statuses, causes = Statuses(reports, self.issues), Causes(self.issues)
        issues_by_id = {issue.id: issue for issue in self.issues if issue.id}
        views, places = [], {}
        for id in {*entries, *self.saved, *passed}:
            stored, issue = self.saved.get(id), issues_by_id.get(id)
            if not stored and issue and issue.reproducer:
                stored = known.unpack(issue)
            if stored and not stored.files:
                issue = statuses.issue_for(stored.finding)
            places[id] = stored
            views.append(
                FindingView(
                    _with_cause(entries.get(id) or _unreported_entry(id, stored, issue), stored, causes),
                    fixed=id in passed and id not in failing,
                    finding=stored.finding if stored else None,
                    issue=" ".join(filter(None, (issue.reason, issue.url))) if issue else "",
                )
            )
        return [(view, places[view.entry.id]) for view in by_urgency(views)]


def _redirected(entry: ReportedFinding, findings: Distinct, statuses: Statuses) -> ReportedFinding:
    """Return a report's entry for the finding that stands for this one, with what the run has found out."""
    stored = findings.kept.get(findings.aliases.get(entry.id, ""))
    if not stored:
        return replace(entry, path="")
    finding, is_known = stored.finding, entry.known
    if finding.id == entry.id:
        finding = replace(finding, regression=entry.regression, distinct_from=entry.distinct_from)
    elif entry.shrunk:
        finding = replace(finding, regression=entry.regression)
    else:  # What a run has said of a draft does not hold for its shrunk form.
        is_known = statuses.of(finding).known
    stored = replace(stored, finding=finding, known=is_known)
    return replace(ReportedFinding.of(stored, entry.sightings, entry.seconds), cause=entry.cause)


def _with_cause(entry: ReportedFinding, stored: StoredFinding | None, causes: Causes) -> ReportedFinding:
    """Return the entry with the cause that is on record now, or else with the one that its run knew."""
    if stored is None or entry.regression:
        return entry
    return replace(entry, cause=causes.of(replace(stored.finding, regression=False)) or entry.cause)


def _marked_if_listed(entry: ReportedFinding, findings: Distinct, statuses: Statuses) -> ReportedFinding:
    """Return the entry as known if an issue covers it, even one that its run did not have."""
    stored = findings.kept.get(entry.id)
    if stored and statuses.issue_for(stored.finding):
        return replace(entry, known=True)
    return entry


def _unreported_entry(id: str, stored: StoredFinding | None, issue: known.Issue | None) -> ReportedFinding:
    """Return an entry for a finding that no report lists, from whatever else is known of it."""
    if stored:
        return ReportedFinding.of(replace(stored, known=issue is not None), sightings=0)
    return ReportedFinding(
        id=id, title=issue.title if issue else "", compiler="", stage="", verdict="", sightings=0
    )
