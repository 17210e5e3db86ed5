"""The one way from a failure to a finding, or to the reason why there is none.

1. Dismiss what is not the fault of the code under test, and what the base has too.
2. Recognise an earlier bug, if a few runs can show that it is one.
3. Shrink and blame, learn what the failure needs, and compare that with the earlier bugs.
4. Confirm in a new process, on the base, and with other compilers.
5. Name and save the finding.
"""

from __future__ import annotations

import time
from contextlib import suppress

from msgspec.structs import replace

from ..core import notices
from ..core.finding import StoredFinding
from ..core.outcome import Outcome, Verdict
from ..core.run_options import Runner
from ..core.target import FuzzTarget
from . import conditions, minimising, needs
from .base import BaseComparison, BaseResult
from .dismissals import Dismissal, needs_the_memory
from .identity import Bug
from .investigation import Investigation
from .locating import locate
from .recognition import Recogniser
from .records import Records
from .second_opinion import SecondOpinion
from .shrink import Stop
from .sightings import Sighting, Sightings

#: The longest that one finding is shrunk.
SHRINK_SECONDS = 60.0


class TriageSteps:
    """Takes a failure through the steps above."""

    def __init__(
        self,
        target: FuzzTarget,
        runner: Runner,
        records: Records,
        base: BaseComparison,
        recogniser: Recogniser,
        second_opinion: SecondOpinion,
        sightings: Sightings,
    ) -> None:
        self.shrink_seconds = SHRINK_SECONDS
        self._target = target
        self._runner = runner
        self._records = records
        self._base = base
        self._recogniser = recogniser
        self._second_opinion = second_opinion
        self._sightings = sightings

    @property
    def test_fails(self) -> bool:
        """Whether a finding so far already fails the test."""
        return any(stored.fails_the_run for stored in self._sightings)

    def looks_familiar(self, outcome: Outcome) -> bool:
        """Say whether a finding on record has the same symptom."""
        symptoms = {stored.finding.failure.symptom for stored in self._records.earlier().values()}
        return outcome.failure is not None and outcome.failure.symptom in symptoms

    def find_or_make_finding(
        self, investigation: Investigation, draft: StoredFinding | None = None
    ) -> Sighting | Outcome:
        """Go through steps 1 to 5. A draft is on disk meanwhile, and stays there if the budget ends first."""
        until = time.monotonic() + self.shrink_seconds
        if draft:
            investigation.original = self._records.case_of(draft, original=True)
        result: Sighting | Outcome
        try:
            conditions.drop_needless(investigation)
            if old := self.compare_with_base(investigation):
                result = old
            elif earlier := self._recogniser.before_shrinking(investigation):
                result = self._sightings.of_earlier(earlier, investigation)
            else:
                # If this process dies now, the failure is on disk.
                draft = draft or self._records.save(investigation, finished=False)
                result = self._investigate(investigation, until)
        except Stop:
            if self.test_fails and (
                self.looks_familiar(investigation.outcome) or self._base.applies(investigation.outcome)
            ):
                result = Dismissal.OUT_OF_TIME.outcome()
            elif investigation.failure.signal and not investigation.confirm_past_cutoff():
                result = self._dismissed(investigation) or self._sightings.of_draft(investigation)
            else:
                result = self._sightings.of_draft(investigation)
        unsaved = isinstance(result, Sighting) and not result.stored.path and result.stored.fails_the_run
        if draft and not unsaved and (isinstance(result, Outcome) or result.stored.path != draft.path):
            self._records.discard(draft)
        return result

    def compare_with_base(self, investigation: Investigation) -> Outcome | None:
        """Return the outcome if the base dismisses the failure, and else note whether it is a regression."""
        if not self._base.applies(investigation.outcome):
            return None
        base_result = self._base.base_result(
            investigation.case, investigation.outcome, investigation.run_options
        )
        self._base.guard(investigation)
        return _take_base_result(investigation, base_result)

    def _investigate(self, investigation: Investigation, until: float) -> Sighting | Outcome:
        """Shrink and blame a failure, learn its needs, and name it unless it turns out to be an earlier bug."""
        # A hang is confirmed only once it is small, because each confirmation takes the whole limit.
        if investigation.failure.verdict is not Verdict.HANG and not investigation.repeats():
            return self.last_checks(investigation, confirmed=False) or self._identify(
                investigation, confirmed=False
            )
        if (inner := investigation.find_in_subcases()) and (
            found := self._triage_root_cause(inner, investigation)
        ):
            return found
        minimising.shrink_structure(investigation, until)
        if old := self.compare_with_base(investigation):
            return old
        if (cause := investigation.find_earlier_failure()) and (
            found := self._triage_root_cause(cause, investigation)
        ):
            return found
        if not investigation.flaky:
            self._find_needs(investigation)
        if earlier := self._earlier_bug(investigation):
            return earlier
        minimising.shrink_details(investigation, needs.bug_of(investigation, self._target), until)
        if not investigation.flaky:
            needs.find_reach(investigation, self._target)
        confirmed = self._confirm(investigation)
        return self.last_checks(investigation, confirmed) or self._identify(investigation, confirmed)

    def _find_needs(self, investigation: Investigation) -> None:
        """Learn the needs, and make sure that an ordinary dtype has not led the case into an earlier bug."""
        shrunk, outcome, blame = investigation.case, investigation.outcome, investigation.blame
        needs.find_needs(investigation)
        if investigation.case is shrunk:
            return
        investigation.blame = investigation.guilty_passes(investigation.case)
        bug = needs.bug_of(investigation, self._target)
        as_it_is = bug._replace(trigger=replace(bug.trigger, dtypes=()))
        earlier, _ = self._recogniser.after_shrinking(as_it_is, investigation.regression)
        if earlier and (met := Bug.of(earlier.finding)) and met.spares(bug.trigger.dtypes):
            # With the ordinary dtype the case has met an earlier bug, which the dtype that it came with does not have.
            investigation.take(shrunk, outcome)
            needs.find_needs(investigation, keep_dtypes=True)
            investigation.blame = (
                blame if investigation.case is shrunk else investigation.guilty_passes(investigation.case)
            )

    def _triage_root_cause(self, cause: Investigation, investigation: Investigation) -> Sighting | None:
        """Return the finding for the failure that this one follows from. Only a regression can account for a regression."""
        found = self.find_or_make_finding(cause)
        if isinstance(found, Outcome) or (investigation.regression and not found.stored.finding.regression):
            return None
        if found.stored.finding.shrunk and not investigation.flaky:
            needs.find_needs(investigation)
            self._recogniser.add_alias(found.stored.finding.id, needs.bug_of(investigation, self._target))
        return found

    def _earlier_bug(self, investigation: Investigation) -> Sighting | None:
        """Return a sighting of the earlier bug that a shrunk failure is, and remember this form of it."""
        bug = needs.bug_of(investigation, self._target)
        earlier, refuted = self._recogniser.after_shrinking(bug, investigation.regression)
        investigation.distinct_from = tuple(refuted)
        if earlier is None:
            return None
        recorded = Bug.of(earlier.finding)
        spared = recorded.trigger.spared if recorded and not recorded.is_widespread else ()
        self._recogniser.add_alias(
            earlier.finding.id, bug._replace(trigger=replace(bug.trigger, spared=spared))
        )
        return self._sightings.of_earlier(earlier, investigation)

    def _confirm(self, investigation: Investigation) -> bool:
        """Say whether the failure comes again in a new process.

        If the shrunk case was only slow, or failed by chance, go back to the case as it was met.
        """
        with suppress(Stop):
            if investigation.confirm():
                return True
            if investigation.case is investigation.start[0]:
                return False
            investigation.take(*investigation.start)
            investigation.trigger, investigation.needs = None, ()
            return investigation.confirm()
        return True

    def _dismissed(self, investigation: Investigation) -> Outcome | None:
        """Return the outcome of a failure that was not confirmed, if something else can have caused it."""
        if not (dismissal := investigation.dismissal()):
            return None
        outcome = dismissal.outcome(investigation.failure.message, investigation.failure.site.compiler)
        if investigation.failure.signal:
            notices.warn(outcome.reason)
        return outcome

    def last_checks(self, investigation: Investigation, confirmed: bool) -> Outcome | None:
        """Ask the base and the other compilers, and return the outcome if the failure is dismissed after all."""
        has_reference = not investigation.run_options.without_reference
        if has_reference and needs_the_memory(investigation.case, investigation.failure, self._target.limits):
            return Dismissal.TOO_LARGE.outcome(investigation.failure.message)
        if not confirmed and (dismissed := self._dismissed(investigation)):
            return dismissed
        if self._base.applies(investigation.outcome) and (
            old := _take_base_result(investigation, self._base.confirmed_result(investigation))
        ):
            return old
        investigation.disputed = self._second_opinion.agreeing(investigation, self._runner.cutoff)
        return None

    def _identify(self, investigation: Investigation, confirmed: bool) -> Sighting:
        """Save the finding, unless another process has saved the same bug meanwhile."""
        if earlier := self._earlier_bug(investigation):
            return earlier
        if investigation.failure.verdict is not Verdict.HANG:
            with suppress(Stop):
                if fault := self._recogniser.memory_fault_behind(investigation):
                    return self._sightings.of_earlier(fault, investigation)
                if investigation.flaky:
                    investigation.check_flaky_blame()
        investigation.needs += tuple(conditions.phrases(investigation, self._target, confirmed))
        investigation.find_operator()
        locate(investigation, self._target)
        needs.note_outputs(investigation, self._target, self._second_opinion.is_steady(investigation))
        # Those runs have taken long enough for another process to get there first.
        return self._earlier_bug(investigation) or self._sightings.of_new(
            investigation, needs.bug_of(investigation, self._target)
        )


def _take_base_result(investigation: Investigation, base_result: BaseResult) -> Outcome | None:
    """Note whether the failure is a regression, and return the outcome if the base dismisses it."""
    investigation.regression = base_result is BaseResult.REGRESSION
    if investigation.run_options.must_accept and not investigation.regression:
        return Dismissal.DECLINED_BEFORE.outcome(investigation.failure.message)
    return Dismissal.OLD.outcome(investigation.failure.message) if base_result is BaseResult.OLD else None
