"""Names and saves findings, and decides for each whether it is known."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ..core.case import Case, definition
from ..core.finding import Finding, StoredFinding
from ..core.format import format_of
from .base import BaseResult
from .identity import Bug, new_id, same_bug
from .investigation import Investigation
from .recognition import Recogniser
from .records import Records


class Sighting(NamedTuple):
    """A finding that a case has met."""

    stored: StoredFinding
    #: The finding's own shrunk case.
    case: Case


class Sightings:
    """The findings that one item has met. Each method returns the sighting for one way of meeting a finding."""

    def __init__(self, records: Records, recogniser: Recogniser) -> None:
        #: How many bugs were not on record before.
        self.discoveries = 0
        self._records = records
        self._recogniser = recogniser
        self._met: dict[str, Sighting] = {}

    def __iter__(self) -> Iterator[StoredFinding]:
        return (sighting.stored for sighting in self._met.values())

    def of_new(self, investigation: Investigation, bug: Bug) -> Sighting:
        """Name and save a bug that is not on record. A published one gets its published id, to be looked up by."""
        on_record = self._records.earlier()
        # The same bug, if no run has told it apart, has been saved only just now. It must not push this one to another id.
        just_saved = {
            id
            for id, stored in on_record.items()
            if id not in investigation.distinct_from
            and (other := Bug.of(stored.finding))
            and same_bug(other, bug)
        }
        published = list(filter(None, map(Bug.of, self._records.published())))
        twins = [
            twin.id
            for twin in published
            if twin.id not in on_record.keys() - just_saved and same_bug(twin, bug)
        ]
        if twins and not investigation.regression:
            investigation.id = twins[0]
        else:
            program = hashlib.sha256(
                format_of(investigation.case).encode(definition(investigation.case))
            ).hexdigest()
            taken = {*on_record, *(twin.id for twin in published)} - just_saved
            investigation.id = new_id(bug, program, taken)
        return self._save(investigation)

    def of_draft(self, investigation: Investigation) -> Sighting:
        """Save a failure that there was no time to identify."""
        return self.of_stored(self._records.save(investigation, finished=False), investigation.regression)

    def of_earlier(self, stored: StoredFinding, investigation: Investigation) -> Sighting:
        """Return the sighting of a bug on record.

        One that is only in a file of known issues gets a folder if its entry does not excuse it.
        """
        finding = stored.finding
        if not stored.files or (not investigation.regression and self._records.is_listed(finding)):
            return self.of_stored(stored, investigation.regression)
        investigation.assume(finding, self._records.case_of(stored))
        return self._save(investigation)

    def _save(self, investigation: Investigation) -> Sighting:
        """Save a finding that has its id, and return its sighting."""
        stored = self._records.save(investigation, finished=True)
        self.discoveries += 1
        self._recogniser.note_still_failing(
            stored.finding, BaseResult.REGRESSION if investigation.regression else BaseResult.OPEN
        )
        return self.of_stored(stored, investigation.regression)

    def of_stored(self, stored: StoredFinding, regression: bool) -> Sighting:
        """Return the sighting of a saved finding. Whether it is known is decided the first time."""
        if stored.finding.id not in self._met:
            finding, known = replace(stored.finding, regression=regression), False
            if not regression:
                known, finding = self._known(finding)
            case = self._records.case_of(stored)
            self._met[finding.id] = Sighting(replace(stored, finding=finding, known=known, files={}), case)
        return self._met[stored.finding.id]

    def _known(self, finding: Finding) -> tuple[bool, Finding]:
        """Say whether it is a known issue, perhaps under another id, and the finding with those issues that it is not."""
        if self._records.is_listed(finding):
            return True, finding
        if not (self._records.has_issues and (bug := Bug.of(finding))):
            return False, finding
        issue, refuted = self._recogniser.after_shrinking(bug, regression=False, among_known=True)
        distinct_from = tuple(sorted({*finding.distinct_from, *refuted}))
        return issue is not None, replace(finding, distinct_from=distinct_from)
