"""Says which saved findings are known, regressions or fixed, from reports and known issues. It runs nothing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from ...core.errors import UsageError
from ...core.finding import Finding, Signature
from ...core.format import format_of
from ...reporting.report import Report
from ...triage.identity import Bug, same_bug
from .. import known


class Status(NamedTuple):
    known: bool
    regression: bool
    disputed: bool
    #: Some run has replayed it, and it passed.
    passed: bool


class Statuses:
    """What a run has decided by experiment stands. Issues that it did not have are compared by their records."""

    def __init__(self, runs: Sequence[Report], issues: Sequence[known.Issue]) -> None:
        self._issues = issues
        self._entries = {
            entry.id: entry for run in sorted(runs, key=lambda run: run.started) for entry in run.findings
        }
        self._passed = {id for run in runs for id in run.fixed}

    def of(self, finding: Finding) -> Status:
        entry = self._entries.get(finding.id)
        is_known = bool(entry and entry.known) or self.issue_for(finding) is not None
        return Status(
            is_known, (entry or finding).regression, bool(finding.disputed), finding.id in self._passed
        )

    def issue_for(self, finding: Finding) -> known.Issue | None:
        if entry := self._entries.get(finding.id):
            distinct_from = (*finding.distinct_from, *entry.distinct_from)
            finding = replace(finding, regression=entry.regression, distinct_from=distinct_from)
        if finding.regression:
            return None
        named = (issue for issue in self._issues if issue.matches(finding))
        alike = self._nominated.get(bug.nomination, ()) if (bug := Bug.of(finding)) else ()
        covering = (issue for issue in alike if self._covers(issue, finding))
        versions = finding.versions if finding.failure.site.compiler else {}
        return next(
            (issue for group in (named, covering) for issue in group if issue.applies_to(versions)), None
        )

    @cached_property
    def _nominated(self) -> dict[Signature, list[known.Issue]]:
        issues: dict[Signature, list[known.Issue]] = {}
        for issue in self._issues:
            if issue.reproducer:
                finding = known.unpack(issue).finding
                nomination = (
                    bug.nomination if (bug := Bug.of(finding)) else replace(finding.signature, ops=())
                )
                issues.setdefault(nomination, []).append(issue)
        return issues

    def _covers(self, issue: known.Issue, finding: Finding) -> bool:
        if issue.id in finding.distinct_from or issue.id in self._passed or not (later := Bug.of(finding)):
            return False
        if earlier := Bug.of(known.unpack(issue).finding):
            return same_bug(earlier, later)
        return _would_trigger(issue, later)


def _would_trigger(issue: known.Issue, bug: Bug) -> bool:
    """For an issue with no trigger on record: whether its case has the bug's label, kind of data and rare needs."""
    from ...triage.needs import properties_meeting, properties_of
    from .store import load_case

    stored = known.unpack(issue)
    if not stored.finding.signature.covers(bug.signature):
        return False
    try:
        case = load_case(stored)
    except UsageError:
        return False
    kinds = [
        {"float" in name for name in names}
        for names in (format_of(case).data_dtypes(case), bug.trigger.dtypes)
    ]
    present = properties_of(case)
    return kinds[0] == kinds[1] and all(properties_meeting(bug, need, present) for need in bug.rare_needs)
