"""What triage needs from the place where findings and known issues are kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from ..core.case import Case
from ..core.finding import Finding, Stored
from .investigation import Investigation


class Records(Protocol):
    #: There are known issues, so that the exit status depends on identifying each failure.
    has_issues: bool

    def earlier(self) -> Mapping[str, Stored]:
        """By id, the shrunk findings of this subject that have a case: the known ones first, then the saved ones."""

    def published(self) -> Sequence[Finding]:
        """The bugs of this subject that come with the package, whether or not they count as known."""

    def is_listed(self, finding: Finding) -> bool:
        """Whether a known issue names the finding by its id or by criteria, and applies to this build."""

    def case_of(self, stored: Stored, original: bool = False) -> Case:
        """Raises `UsageError` if the finding is damaged."""

    def save(self, investigation: Investigation, finished: bool) -> Stored:
        """Returns the finding with the study's id, which is an earlier one if another process was quicker."""

    def discard(self, draft: Stored) -> None: ...
