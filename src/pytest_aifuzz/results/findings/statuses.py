"""Says which saved findings are known, regressions or fixed, from reports and known issues. It runs nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from ...core.errors import UsageError
from ...core.finding import Finding, Signature
from ...core.format import format_of
from ...reporting.report import Report
from ...triage.identity import Bug, same_bug
from .. import known


class FindingStatus(NamedTuple):
    """What decides how a finding is counted."""

    known: bool
    regression: bool
    disputed: bool
    #: Some run has replayed it, and it passed.
    passed: bool


class Statuses:
    """Gives the status of saved findings.

    What a run has decided by experiment stands. Issues that it did not have are compared by their records.
    """

    def __init__(self, runs: Sequence[Report], issues: Sequence[known.Issue]) -> None:
        self._issues = issues
        self._entries = {
            entry.id: entry for run in sorted(runs, key=lambda run: run.started) for entry in run.findings
        }
        self._passed = {id for run in runs for id in run.fixed}

    def of(self, finding: Finding) -> FindingStatus:
        entry = self._entries.get(finding.id)
        is_known = bool(entry and entry.known) or self.issue_for(finding) is not None
        regression = entry.regression if entry else finding.regression
        return FindingStatus(is_known, regression, bool(finding.disputed), finding.id in self._passed)

    def issue_for(self, finding: Finding) -> known.Issue | None:
        """Return the known issue that names or covers a finding, if any does. None covers a regression."""
        if entry := self._entries.get(finding.id):
            distinct_from = (*finding.distinct_from, *entry.distinct_from)
            finding = replace(finding, regression=entry.regression, distinct_from=distinct_from)
        if finding.regression:
            return None
        versions = finding.versions if finding.failure.site.compiler else {}
        for issue in self._issues:
            if issue.matches(finding) and issue.applies_to(versions):
                return issue
        if bug := Bug.of(finding):
            for issue in self._by_nomination.get(bug.nomination, ()):
                if self._covers(issue, finding, bug) and issue.applies_to(versions):
                    return issue
        return None

    @cached_property
    def _by_nomination(self) -> dict[Signature, list[known.Issue]]:
        """The issues that have a reproducer, by the label that any finding of their bug must have."""
        issues: dict[Signature, list[known.Issue]] = {}
        for issue in self._issues:
            if issue.reproducer:
                finding = known.unpack(issue).finding
                bug = Bug.of(finding)
                nomination = bug.nomination if bug else replace(finding.signature, ops=())
                issues.setdefault(nomination, []).append(issue)
        return issues

    def _covers(self, issue: known.Issue, finding: Finding, bug: Bug) -> bool:
        """Return whether the records show the finding, whose bug is `bug`, to be the issue's under another id."""
        if issue.id in finding.distinct_from or issue.id in self._passed:
            return False
        if earlier := Bug.of(known.unpack(issue).finding):
            return same_bug(earlier, bug)
        return _would_trigger(issue, bug)


def _would_trigger(issue: known.Issue, bug: Bug) -> bool:
    """Return whether the case of an issue without a trigger has the bug's label, kind of data and rare needs."""
    from ...triage.needs import properties_meeting, properties_of
    from .store import load_case

    stored = known.unpack(issue)
    if not stored.finding.signature.covers(bug.signature):
        return False
    try:
        case = load_case(stored)
    except UsageError:
        return False
    same_kinds = _are_floats(format_of(case).data_dtypes(case)) == _are_floats(bug.trigger.dtypes)
    present = properties_of(case)
    return same_kinds and all(properties_meeting(bug, need, present) for need in bug.rare_needs)


def _are_floats(dtypes: Iterable[str]) -> set[bool]:
    """Return a set with True if there are floats among the dtypes, and with False if there are others."""
    return {"float" in name for name in dtypes}
