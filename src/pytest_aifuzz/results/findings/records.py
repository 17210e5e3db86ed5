"""The findings and known issues of one subject, as triage reads and writes them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from ...core import notices
from ...core.case import Case
from ...core.finding import Finding, StoredFinding
from ...core.target import FuzzTarget
from ...triage.investigation import Investigation
from .. import known
from ..known import shipped_bugs
from .contents import record
from .file_names import ORIGINAL
from .store import FindingStore, load_case


class DirectoryRecords:
    """Implements `triage.records.Records` with a result directory and the known issues."""

    def __init__(self, target: FuzzTarget, store: FindingStore, issues: Sequence[known.Issue] = ()) -> None:
        self.has_issues = bool(issues)
        self._target = target
        self._store = store
        self._issues = issues
        packed = (known.unpack(issue) for issue in issues if issue.reproducer)
        self._on_file = list(filter(self._is_mine, packed))
        #: The findings that could not be written, with their cases.
        self._unsaved: dict[str, tuple[StoredFinding, Case]] = {}
        #: The answers that `is_listed` has given.
        self._listed: dict[tuple[str, tuple[str, ...]], bool] = {}

    def _is_mine(self, stored: StoredFinding) -> bool:
        """Return whether a finding is shrunk, and is of this compiler or test."""
        finding, target = stored.finding, self._target
        is_of_this_test = bool(finding.test) and finding.test == target.test
        return finding.shrunk and (finding.compiler in (target.function, target.name) or is_of_this_test)

    def earlier(self) -> dict[str, StoredFinding]:
        saved = [*(stored for stored, _ in self._unsaved.values()), *self._store.findings()]
        every = {stored.finding.id: stored for stored in (*self._on_file, *filter(self._is_mine, saved))}
        marked = [replace(stored, known=self.is_listed(stored.finding)) for stored in every.values()]
        return {stored.finding.id: stored for stored in sorted(marked, key=lambda stored: not stored.known)}

    def published(self) -> Sequence[Finding]:
        return self._published

    @cached_property
    def _published(self) -> list[Finding]:
        issues = shipped_bugs.recognisable(self._target.backend.name) if self._target.backend else ()
        return [known.unpack(issue).finding for issue in issues if issue.reproducer]

    def is_listed(self, finding: Finding) -> bool:
        key = (finding.id, finding.distinct_from)
        if key not in self._listed:
            backend = self._target.backend if finding.failure.site.compiler else None
            versions = backend.versions() if backend else {}
            self._listed[key] = any(
                issue.matches(finding) and issue.applies_to(versions) for issue in self._issues
            )
        return self._listed[key]

    def case_of(self, stored: StoredFinding, original: bool = False) -> Case:
        if not stored.path and not stored.files:
            return self._unsaved[stored.finding.id][1]
        return load_case(stored, ORIGINAL if original else "")

    def save(self, investigation: Investigation, finished: bool) -> StoredFinding:
        finding, files = record(investigation, self._target, finished)
        try:
            return self._store.add(finding, files)
        except OSError as error:
            notices.warn(f"cannot save findings in {self._store.directory}: {error.strerror}")
            self._unsaved[finding.id] = StoredFinding(finding, ""), investigation.case
            return self._unsaved[finding.id][0]

    def discard(self, draft: StoredFinding) -> None:
        self._store.remove(draft)
