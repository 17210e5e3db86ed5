"""Reports, saved findings and known issues, brought together."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.files.result_directory import ResultDirectory
from ..core.finding import Stored
from ..reporting.exhibit import Exhibit, by_urgency, headline
from ..reporting.report import Entry, Report
from ..reporting.totals import joined, joined_entries
from . import known
from .findings import index
from .findings.duplicates import Distinct
from .findings.statuses import Statuses


@dataclass
class Results:
    report: Report | None
    #: By id.
    saved: dict[str, Stored]
    issues: Sequence[known.Issue]
    warnings: list[str] = field(default_factory=list)
    #: Some of the files that they were to come from could not be read.
    damaged: bool = False

    @property
    def incomplete_because(self) -> list[str]:
        reasons = self.report.incomplete_because if self.report else []
        return [*reasons, "not every file could be read"] if self.damaged else reasons

    def headline(self) -> str:
        return headline((exhibit for exhibit, _ in self.exhibits()), complete=not self.incomplete_because)

    @classmethod
    def of_run(cls, report: Report, directory: Path, issues: Sequence[known.Issue]) -> Results:
        """Only the findings that this run has met or replayed."""
        saved = {}
        for id, path in (dict.fromkeys(report.fixed, "") | {e.id: e.path for e in report.findings}).items():
            with suppress(UsageError):
                saved[id] = index.read_finding(Path(path or ResultDirectory(directory).finding(id)))
        return cls(report, saved, issues, list(report.warnings))

    @classmethod
    def of_runs(cls, runs: Sequence[Report], findings: Distinct, issues: Sequence[known.Issue]) -> Results:
        """In the reports, each finding gives way to the one that stands for it."""

        statuses = Statuses(runs, issues)

        def renamed(entry: Entry) -> Entry:
            if not (stored := findings.kept.get(findings.aliases.get(entry.id, ""))):
                return replace(entry, path="")
            finding = stored.finding
            if finding.id == entry.id:
                finding = replace(finding, regression=entry.regression, distinct_from=entry.distinct_from)
            elif entry.shrunk:
                finding = replace(finding, regression=entry.regression)
            # What a run has said of a draft does not hold for its shrunk form.
            is_known = entry.known if finding.id == entry.id or entry.shrunk else statuses.of(finding).known
            return Entry.of(replace(stored, finding=finding, known=is_known), entry.sightings, entry.seconds)

        def listed(entry: Entry) -> Entry:
            stored = findings.kept.get(entry.id)
            return replace(entry, known=True) if stored and statuses.issue_for(stored.finding) else entry

        renamed_runs = [replace(run, findings=joined_entries(map(renamed, run.findings))) for run in runs]
        report = joined(renamed_runs) if runs else None
        if report:
            report.findings = [*map(listed, report.findings)]
        return cls(report, findings.kept, issues, list(report.warnings) if report else [])

    def exhibits(self) -> list[tuple[Exhibit, Stored | None]]:
        """The most urgent first, each with where its program is, and with nothing of that loaded."""
        fixed = set(self.report.fixed if self.report else ())
        reports = [*self.report.runs, self.report] if self.report else []
        entries = {entry.id: entry for report in reports for entry in report.findings}
        statuses = Statuses(reports, self.issues)
        on_file = {issue.id: issue for issue in self.issues if issue.id}
        exhibits, places = [], {}
        for id in {*entries, *self.saved, *fixed}:
            stored, issue = self.saved.get(id), on_file.get(id)
            if not stored and issue and issue.reproducer:
                stored = known.unpack(issue)
            if stored and not stored.files:
                issue = statuses.issue_for(stored.finding)
            entry = entries.get(id) or (
                Entry.of(replace(stored, known=issue is not None), sightings=0)
                if stored
                else Entry(
                    id=id, title=issue.title if issue else "", compiler="", stage="", verdict="", sightings=0
                )
            )
            places[id] = stored
            exhibits.append(
                Exhibit(
                    entry,
                    fixed=id in fixed and not any(e.id == id for e in reports[-1].findings),
                    finding=stored.finding if stored else None,
                    issue=" ".join(filter(None, (issue.reason, issue.url))) if issue else "",
                )
            )
        return [(exhibit, places[exhibit.entry.id]) for exhibit in by_urgency(exhibits)]
