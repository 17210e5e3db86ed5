"""The one way from a failure to a finding, or to the reason why there is none.

1. Dismiss what is not the fault of the code under test, and what the base has too.
2. Recognise an earlier bug, if a few runs can show that it is one.
3. Shrink and blame, learn what the failure needs, and compare that with the earlier bugs.
4. Confirm in a new process, on the base, and with other compilers.
5. Name and save the finding.

`examine`, which judges a program as it is, has only steps 1 and 4, and the blame.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from msgspec.structs import replace

from ..core.case import Case, format_of
from ..core.finding import Stored
from ..core.format.fallback import falling_back_on
from ..core.outcome import Outcome, Runner, Verdict, Wishes
from ..core.target import Subject
from . import minimising, needs
from .base import Base, Standing
from .dismissals import Dismissal, needs_the_memory, screened
from .identity import PLACEHOLDER, Bug
from .investigation import Investigation, rerun, wishes_of
from .recognition import Recogniser, fails_as_recorded
from .records import Records
from .remainders import remainders
from .second_opinion import SecondOpinion
from .shrink import Stop
from .sightings import Sighting, Sightings

P = ParamSpec("P")
T = TypeVar("T")
#: The longest that one finding is shrunk.
SHRINK_SECONDS = 60.0
#: How many bugs of one case are taken out, one after another, to see what they hid.
_MAX_HIDDEN = 3


class Result(NamedTuple):
    """What came of a case: the outcome to count, and the finding if there is one."""

    outcome: Outcome
    sighting: Sighting | None = None
    #: The failure that was followed, for `Triager.hidden_by`.
    study: Investigation | None = None


def _with_fallback(method: Callable[Concatenate[Triager, P], T]) -> Callable[Concatenate[Triager, P], T]:
    """Within the method, the compiler stands in for the reference where that lacks an operator."""

    @wraps(method)
    def call(triager: Triager, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        stand_in = triager._second_opinion.bystander.stand_in if triager._subject.backend else None
        with falling_back_on(stand_in):
            return method(triager, *arguments, **keywords)

    return call


class Triager:
    def __init__(
        self,
        subject: Subject,
        runner: Runner,
        records: Records,
        new_runner: Callable[[], Runner] | None = None,
    ) -> None:
        """`new_runner` makes another runner of the same test, for a compiler's base."""
        self.shrink_seconds = SHRINK_SECONDS
        #: Gives how long a case must run to count as a hang that has been seen already.
        self.patience: Callable[[], float] = lambda: subject.limits.timeout
        self.warnings: list[str] = []
        self._subject = subject
        self._runner = runner
        self._records = records
        self._wishes = Wishes(tolerance=subject.tolerance)
        self._base = Base(subject, runner, new_runner)
        self._recogniser = Recogniser(subject, runner, records, self._base, lambda: self.patience())
        self._second_opinion = SecondOpinion(subject)
        self._sightings = Sightings(records, self._recogniser)

    @property
    def discoveries(self) -> int:
        """How many bugs were not on record before."""
        return self._sightings.discoveries

    def close(self) -> None:
        self._second_opinion.close()

    @_with_fallback
    def triage(
        self, case: Case, outcome: Outcome, wishes: Wishes | None = None, draft: Stored | None = None
    ) -> Result:
        """Follow a case's outcome to its finding. `draft` is the unshrunk form of that, if one is saved."""
        if not (outcome := screened(case, outcome)).failure:
            return Result(outcome)
        study = Investigation(case, outcome, self._runner, wishes or self._wishes, self.patience())
        with self._time_to_decide(outcome):
            try:
                exported = self._as_compiled(study)
            except Stop:
                return Result(Dismissal.OUT_OF_TIME.outcome())
            if exported is None:
                return Result(Dismissal.NOT_WHEN_EXPORTED_AGAIN.outcome(study.failure.message))
            found = self._follow(exported, draft)
        return _result(outcome, found, exported)

    @_with_fallback
    def examine(self, case: Case, outcome: Outcome) -> Investigation | Outcome:
        """Confirm and blame the failure of a program, without shrinking, identifying or saving it."""
        wishes = self._wishes
        for declined in self._base.newly_declined(case, outcome, wishes):
            wishes = replace(wishes, must_accept=True)
            outcome = self._runner.run(declined, wishes)
        if not (outcome := screened(case, outcome)).failure:
            return outcome
        study = Investigation(case, outcome, self._runner, wishes, self.patience())
        if old := self._compare_with_base(study):
            return old
        confirmed = study.confirm()
        study.blame = study.guilty_passes(case)
        if dismissed := self._last_checks(study, confirmed):
            return dismissed
        start = study.shortest_start()
        if start and not study.blame:
            study.operator = format_of(case).ops(case)[start.last]
        study.first_wrong = start if start and start.tensor else None
        return study

    @_with_fallback
    def known_id(self, examined: Investigation, seconds: float) -> str:
        """The id of the known issue that an examined failure is, if that can be shown in time, or ""."""
        if examined.regression or examined.failure.verdict is Verdict.HANG:
            return ""
        case = examined.first_wrong.case if examined.first_wrong else examined.case
        self._runner.cutoff = time.monotonic() + seconds
        try:
            outcome = self._runner.run(case, examined.wishes)
            study = outcome.failure and Investigation(
                case, outcome, self._runner, examined.wishes, self.patience()
            )
            found = study and self._follow(study)
        finally:
            self._runner.cutoff = math.inf
        return found.stored.finding.id if isinstance(found, Sighting) and found.stored.known else ""

    @_with_fallback
    def replay(self, stored: Stored) -> Result:
        """Run a finding on record again. If it fails in another way than it did, that is a failure like any other."""
        case, finding = self._records.case_of(stored), stored.finding
        outcome = rerun(finding, case, self._runner, self._subject.tolerance)
        wishes = wishes_of(finding, self._subject.tolerance)
        if not (fails_as_recorded(finding, outcome) and finding.shrunk):
            unfinished = not finding.shrunk and stored.path and fails_as_recorded(finding, outcome)
            return self.triage(case, outcome, wishes, stored if unfinished else None)
        study = Investigation(case, outcome, self._runner, wishes, self.patience())
        standing = self._base.standing(case, outcome, wishes)
        if standing is Standing.REGRESSION:
            study.flaky = finding.flaky
            standing = self._base.confirmed_standing(study)
        self._recogniser.vouch(finding, standing)
        if standing is Standing.OLD:
            old = replace(stored, finding=replace(finding, regression=False), known=True, files={})
            return Result(Dismissal.OLD.outcome(study.failure.message), Sighting(old, case))
        study.regression = standing is Standing.REGRESSION
        return _result(outcome, self._sightings.of_earlier(stored, study), study)

    def hidden_by(self, result: Result, until: float) -> Iterator[Result]:
        """The other findings of a case, which show once the bugs that it has met are taken out."""
        waiting, found = deque([result]), 0
        if result.sighting and result.study and result.sighting.stored.fails_the_run:
            for stored in result.study.overshadowed:
                yield Result(result.outcome, self._sightings.of_stored(stored, regression=False))
        while waiting:
            _, sighting, study = waiting.popleft()
            if not (sighting and study):
                continue
            finding, wishes = sighting.stored.finding, replace(study.wishes, must_accept=False)
            for rest in remainders(study.start[0], finding, self._subject):
                if found >= _MAX_HIDDEN or time.monotonic() > until:
                    return
                outcome = self._runner.run(rest.case, replace(wishes, quick=True), self.time_limit(rest.case))
                if outcome.failure and rest.counts(outcome.failure, finding):
                    found += 1
                    waiting.append(self.triage(rest.case, outcome, wishes))
                    yield waiting[-1]

    def newly_declined(self, case: Case, outcome: Outcome) -> Iterator[Result]:
        """The findings for what the change has declined of a case, where the base gets that right."""
        wishes = replace(self._wishes, must_accept=True)
        with suppress(Stop):
            for part in self._base.newly_declined(case, outcome, self._wishes):
                yield self.triage(part, self._runner.run(part, wishes), wishes)

    def time_limit(self, case: Case) -> float | None:
        """Less than the full limit if the case has the operators of a hang, since waiting would eat the budget."""
        hangs = [stored.finding.ops for stored in self._sightings if stored.finding.verdict is Verdict.HANG]
        suspect = any({PLACEHOLDER, *format_of(case).ops(case)}.issuperset(ops) for ops in hangs)
        return self.patience() if suspect else None

    @contextmanager
    def _time_to_decide(self, outcome: Outcome) -> Iterator[None]:
        """Lift the cutoff if it depends on this failure whether the test passes, since a guess could be wrong."""
        assert outcome.failure
        cutoff = self._runner.cutoff
        excusable = self._records.has_issues or self._base.applies(outcome) or self._looks_familiar(outcome)
        if excusable and not self._test_fails:
            self._runner.cutoff = math.inf
        try:
            yield
        finally:
            self._runner.cutoff = cutoff

    @property
    def _test_fails(self) -> bool:
        return any(stored.fails_the_run for stored in self._sightings)

    def _looks_familiar(self, outcome: Outcome) -> bool:
        symptoms = {stored.finding.failure.symptom for stored in self._records.earlier().values()}
        return outcome.failure is not None and outcome.failure.symptom in symptoms

    def _as_compiled(self, study: Investigation) -> Investigation | None:
        """If the compiler got the program as ONNX, the failure of that model."""
        backend = self._subject.backend
        exported = backend and study.failure.place.compiler and study.case.format in backend.through_onnx
        return study.exported() if exported else study

    def _follow(self, study: Investigation, draft: Stored | None = None) -> Sighting | Outcome:
        until = time.monotonic() + self.shrink_seconds
        if draft:
            study.original = self._records.case_of(draft, original=True)
        result: Sighting | Outcome
        try:
            if old := self._compare_with_base(study):
                result = old
            elif earlier := self._recogniser.before_shrinking(study):
                result = self._sightings.of_earlier(earlier, study)
            else:
                # If this process dies now, the failure is on disk.
                draft = draft or self._records.save(study, finished=False)
                result = self._investigate(study, until)
        except Stop:
            if self._test_fails and (
                self._looks_familiar(study.outcome) or self._base.applies(study.outcome)
            ):
                result = Dismissal.OUT_OF_TIME.outcome()
            elif study.failure.signal and not study.confirm_past_cutoff():
                result = self._dismissed(study) or self._sightings.of_draft(study)
            else:
                result = self._sightings.of_draft(study)
        unsaved = isinstance(result, Sighting) and not result.stored.path and result.stored.fails_the_run
        if draft and not unsaved and (isinstance(result, Outcome) or result.stored.path != draft.path):
            self._records.discard(draft)
        return result

    def _compare_with_base(self, study: Investigation) -> Outcome | None:
        if not self._base.applies(study.outcome):
            return None
        standing = self._base.standing(study.case, study.outcome, study.wishes)
        self._base.guard(study)
        return _take_standing(study, standing)

    def _investigate(self, study: Investigation, until: float) -> Sighting | Outcome:
        # A hang is confirmed only once it is small, because each confirmation takes the whole limit.
        if study.failure.verdict is not Verdict.HANG and not study.repeats():
            return self._last_checks(study, confirmed=False) or self._identify(study)
        if (inner := study.inside()) and (found := self._through(inner, study)):
            return found
        minimising.shrink_structure(study, until)
        if old := self._compare_with_base(study):
            return old
        if (cause := study.upstream()) and (found := self._through(cause, study)):
            return found
        if not study.flaky:
            self._find_needs(study)
        if earlier := self._earlier_bug(study):
            return earlier
        minimising.shrink_details(study, needs.bug_of(study, self._subject), until)
        if not study.flaky:
            needs.find_reach(study, self._subject)
        return self._last_checks(study, self._confirm(study)) or self._identify(study)

    def _find_needs(self, study: Investigation) -> None:
        shrunk, outcome, blame = study.case, study.outcome, study.blame
        needs.find_needs(study)
        if study.case is shrunk:
            return
        study.blame = study.guilty_passes(study.case)
        bug = needs.bug_of(study, self._subject)
        as_it_is = bug._replace(trigger=replace(bug.trigger, dtypes=()))
        earlier, _ = self._recogniser.after_shrinking(as_it_is, study.regression)
        if earlier and (met := Bug.of(earlier.finding)) and met.spares(bug.trigger.dtypes):
            # With the ordinary dtype the case has met an earlier bug, which the dtype that it came with does not have.
            study.take(shrunk, outcome)
            needs.find_needs(study, keep_dtypes=True)
            study.blame = blame if study.case is shrunk else study.guilty_passes(study.case)

    def _through(self, cause: Investigation, study: Investigation) -> Sighting | None:
        """The finding for the failure that this one follows from. Only a regression can account for a regression."""
        found = self._follow(cause)
        if isinstance(found, Outcome) or (study.regression and not found.stored.finding.regression):
            return None
        if found.stored.finding.shrunk and not study.flaky:
            needs.find_needs(study)
            self._recogniser.add_alias(found.stored.finding.id, needs.bug_of(study, self._subject))
        return found

    def _earlier_bug(self, study: Investigation) -> Sighting | None:
        bug = needs.bug_of(study, self._subject)
        earlier, refuted = self._recogniser.after_shrinking(bug, study.regression)
        study.distinct_from = tuple(refuted)
        if earlier is None:
            return None
        recorded = Bug.of(earlier.finding)
        spared = recorded.trigger.spared if recorded and not recorded.is_widespread else ()
        self._recogniser.add_alias(
            earlier.finding.id, bug._replace(trigger=replace(bug.trigger, spared=spared))
        )
        return self._sightings.of_earlier(earlier, study)

    def _confirm(self, study: Investigation) -> bool:
        """If what was shrunk is only slow, or failed by chance, this goes back to the case as it was met."""
        with suppress(Stop):
            if study.confirm():
                return True
            if study.case is study.start[0]:
                return False
            study.take(*study.start)
            study.trigger, study.needs = None, ()
            return study.confirm()
        return True

    def _dismissed(self, study: Investigation) -> Outcome | None:
        """The outcome of a failure that was not confirmed, if something else can have caused it."""
        if not (dismissal := study.dismissal()):
            return None
        outcome = dismissal.outcome(study.failure.message, study.failure.place.compiler)
        if study.failure.signal:
            self.warnings.append(outcome.reason)
        return outcome

    def _last_checks(self, study: Investigation, confirmed: bool) -> Outcome | None:
        """The outcome if the failure is dismissed after all."""
        if needs_the_memory(study.case, study.failure, self._subject.limits):
            return Dismissal.TOO_LARGE.outcome(study.failure.message)
        if not confirmed and (dismissed := self._dismissed(study)):
            return dismissed
        if self._base.applies(study.outcome) and (
            old := _take_standing(study, self._base.confirmed_standing(study))
        ):
            return old
        study.disputed = self._second_opinion.agreeing(study, self._runner.cutoff)
        return None

    def _identify(self, study: Investigation) -> Sighting:
        """Save the finding, unless another process has saved the same bug meanwhile."""
        if earlier := self._earlier_bug(study):
            return earlier
        study.find_operator()
        needs.note_outputs(study, self._subject, self._second_opinion.is_steady(study))
        return self._sightings.of_new(study, needs.bug_of(study, self._subject))


def _take_standing(study: Investigation, standing: Standing) -> Outcome | None:
    """Note whether the failure is a regression, and return the outcome if the base dismisses it."""
    study.regression = standing is Standing.REGRESSION
    if study.wishes.must_accept and not study.regression:
        return Dismissal.DECLINED_BEFORE.outcome(study.failure.message)
    return Dismissal.OLD.outcome(study.failure.message) if standing is Standing.OLD else None


def _result(outcome: Outcome, found: Sighting | Outcome, study: Investigation) -> Result:
    if isinstance(found, Outcome):
        found.observations = outcome.observations
        return Result(found)
    if found.stored.finding.disputed:
        outcome = Outcome(Verdict.DISPUTED, observations=outcome.observations)
    return Result(outcome, found, study)
