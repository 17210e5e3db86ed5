"""What triage needs from the place where findings and known issues are kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from ..core.case import Case
from ..core.finding import Finding, StoredFinding
from .investigation import Investigation


class Records(Protocol):
    """Gives triage the earlier findings of its target, and saves new ones."""

    #: There are known issues, so that the exit status depends on identifying each failure.
    has_issues: bool

    def earlier(self) -> Mapping[str, StoredFinding]:
        """Return by id the target's shrunk findings that have a case: the known ones first, then the saved ones."""

    def published(self) -> Sequence[Finding]:
        """Return the target's bugs that come with the package, whether or not they count as known."""

    def is_listed(self, finding: Finding) -> bool:
        """Say whether a known issue names the finding by its id or by criteria, and applies to this build."""

    def case_of(self, stored: StoredFinding, original: bool = False) -> Case:
        """Return a finding's shrunk or original case, or raise `UsageError` if it is damaged."""

    def save(self, investigation: Investigation, finished: bool) -> StoredFinding:
        """Returns the finding with the investigation's id, which is an earlier one if another process was quicker."""

    def discard(self, draft: StoredFinding) -> None:
        """Remove a draft that is no longer needed."""
