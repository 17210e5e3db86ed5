"""Looks up the known cause of a finding, which is the reason of the known issue or published bug that it is."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ...core.finding import Finding
from ..findings.statuses import Statuses
from . import shipped_bugs
from .issue import Issue

#: What `aifuzz known add` writes if it is given no reason. They name no cause.
_DEFAULT_REASONS = ("baseline", "known")


class Causes:
    """Knows the project's issues, and the published bugs whether or not they count as known."""

    def __init__(self, issues: Sequence[Issue] = ()) -> None:
        self._own = Statuses((), [issue for issue in issues if issue.reason not in _DEFAULT_REASONS])

    @cached_property
    def _published(self) -> Statuses:
        return Statuses((), shipped_bugs.issues())

    def of(self, finding: Finding) -> str:
        """Return the reason that is on record for the finding's bug, or "" if there is none."""
        issue = self._own.issue_for(finding) or self._published.issue_for(finding)
        return issue.reason if issue else ""
