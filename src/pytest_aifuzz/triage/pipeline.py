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

from ..core import notices
from ..core.case import Case
from ..core.finding import StoredFinding
from ..core.format import format_of
from ..core.format.fallback import falling_back_on
from ..core.format.reductions import LONGEST_SHORT
from ..core.outcome import Outcome, Verdict
from ..core.run_options import Runner, RunOptions
from ..core.target import FuzzTarget
from ..oracles.production import is_large, slowness
from . import conditions, minimising, needs
from .base import BaseComparison, BaseResult
from .dismissals import Dismissal, disputed, drop_if_environment, drop_if_undefined, needs_the_memory
from .identity import PLACEHOLDER, Bug
from .investigation import Investigation, rerun, run_options_of
from .locating import locate
from .recognition import Recogniser, fails_as_recorded
from .records import Records
from .remainders import remainders
from .second_opinion import SecondOpinion
from .shrink import Stop
from .sightings import Sighting, Sightings
from .sizes import all_shortened

P = ParamSpec("P")
T = TypeVar("T")
#: The longest that one finding is shrunk.
SHRINK_SECONDS = 60.0
#: How many bugs of one case are taken out, one after another, to see what they hid.
_MAX_HIDDEN = 3


class TriageResult(NamedTuple):
    """What came of a case: the outcome to count, and the finding if there is one."""

    outcome: Outcome
    sighting: Sighting | None = None
    #: The failure that was followed, for `Triager.hidden_by`.
    investigation: Investigation | None = None


def _with_fallback(method: Callable[Concatenate[Triager, P], T]) -> Callable[Concatenate[Triager, P], T]:
    """Wrap a method so that, within it, the compiler stands in for the reference where that lacks an operator."""

    @wraps(method)
    def call(triager: Triager, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        stand_in = triager._second_opinion.compiler_copy.stand_in if triager._target.backend else None
        with falling_back_on(stand_in):
            return method(triager, *arguments, **keywords)

    return call


class Triager:
    """Takes the failures of one target through the steps above, and remembers the findings that they lead to."""

    def __init__(
        self,
        target: FuzzTarget,
        runner: Runner,
        records: Records,
        new_runner: Callable[[], Runner] | None = None,
    ) -> None:
        """`new_runner` makes another runner of the same test, for a compiler's base."""
        self.shrink_seconds = SHRINK_SECONDS
        #: Gives how long a case must run to count as a hang that has been seen already.
        self.patience: Callable[[], float] = lambda: target.limits.timeout
        self._target = target
        self._runner = runner
        self._records = records
        self._run_options = RunOptions(tolerance=target.tolerance)
        self._base = BaseComparison(target, runner, new_runner)
        self._recogniser = Recogniser(target, runner, records, self._base, lambda: self.patience())
        self._second_opinion = SecondOpinion(target)
        self._sightings = Sightings(records, self._recogniser)

    @property
    def discoveries(self) -> int:
        """How many bugs were not on record before."""
        return self._sightings.discoveries

    def close(self) -> None:
        self._second_opinion.close()

    @_with_fallback
    def triage(
        self,
        case: Case,
        outcome: Outcome,
        run_options: RunOptions | None = None,
        draft: StoredFinding | None = None,
    ) -> TriageResult:
        """Follow a case's outcome to its finding. `draft` is the unshrunk form of that, if one is saved."""
        outcome = conditions.without_production(case, outcome, self._runner, run_options or self._run_options)
        if outcome.verdict is Verdict.HANG and is_large(case):
            case, outcome = self._hang_or_slow(case, run_options or self._run_options)
        if not (outcome := drop_if_undefined(case, outcome)).failure:
            return TriageResult(outcome)
        investigation = Investigation(
            case, outcome, self._runner, run_options or self._run_options, self.patience()
        )
        with self._time_to_decide(outcome):
            try:
                exported = self._as_compiled(investigation)
            except Stop:
                return TriageResult(Dismissal.OUT_OF_TIME.outcome())
            if exported is None:
                return TriageResult(Dismissal.NOT_WHEN_EXPORTED_AGAIN.outcome(investigation.failure.message))
            found = self._find_or_make_finding(exported, draft)
        return _result(outcome, found, exported)

    @_with_fallback
    def examine(
        self, case: Case, outcome: Outcome, without_reference: bool = False
    ) -> Investigation | Outcome:
        """Confirm and blame the failure of a program, without shrinking, identifying or saving it."""
        run_options = replace(self._run_options, without_reference=without_reference)
        for declined in self._base.newly_declined(case, outcome, run_options):
            run_options = replace(run_options, must_accept=True)
            outcome = self._runner.run(declined, run_options)
        dismiss = drop_if_environment if without_reference else drop_if_undefined
        if not (outcome := dismiss(case, outcome)).failure:
            return outcome
        investigation = Investigation(case, outcome, self._runner, run_options, self.patience())
        conditions.drop_needless(investigation)
        if old := self._compare_with_base(investigation):
            return old
        confirmed = investigation.confirm()
        investigation.blame = investigation.guilty_passes(case)
        investigation.needs = tuple(conditions.phrases(investigation, self._target, confirmed))
        if dismissed := self._last_checks(investigation, confirmed):
            return dismissed
        start = investigation.shortest_start()
        if start and not investigation.blame:
            investigation.operator = format_of(case).ops(case)[start.last]
        investigation.first_wrong = start if start and start.tensor else None
        return investigation

    @_with_fallback
    def known_id(self, examined: Investigation, seconds: float) -> str:
        """Return the id of the known issue that an examined failure is, or "" if that cannot be shown in time."""
        if (
            examined.regression
            or examined.run_options.without_reference
            or examined.failure.verdict is Verdict.HANG
        ):
            return ""
        conditions_on_record = {
            stored.finding.failure.conditions for stored in self._records.earlier().values()
        }
        if examined.failure.conditions not in {(), *conditions_on_record}:
            return ""
        case = examined.first_wrong.case if examined.first_wrong else examined.case
        self._runner.cutoff = time.monotonic() + seconds
        try:
            outcome = self._runner.run(case, examined.run_options)
            investigation = outcome.failure and Investigation(
                case, outcome, self._runner, examined.run_options, self.patience()
            )
            found = investigation and self._find_or_make_finding(investigation)
        finally:
            self._runner.cutoff = math.inf
        return found.stored.finding.id if isinstance(found, Sighting) and found.stored.known else ""

    @_with_fallback
    def replay(self, stored: StoredFinding) -> TriageResult:
        """Run a finding on record again. If it fails in another way than it did, that is a failure like any other."""
        case, finding = self._records.case_of(stored), stored.finding
        outcome = rerun(finding, case, self._runner, self._target.tolerance)
        run_options = run_options_of(finding, self._target.tolerance)
        if not (fails_as_recorded(finding, outcome) and finding.shrunk):
            unfinished = not finding.shrunk and stored.path and fails_as_recorded(finding, outcome)
            return self.triage(case, outcome, run_options, stored if unfinished else None)
        investigation = Investigation(case, outcome, self._runner, run_options, self.patience())
        base_result = self._base.base_result(case, outcome, run_options)
        if base_result is BaseResult.REGRESSION:
            investigation.flaky = finding.flaky
            base_result = self._base.confirmed_result(investigation)
        self._recogniser.note_still_failing(finding, base_result)
        if base_result is BaseResult.OLD:
            old = replace(stored, finding=replace(finding, regression=False), known=True, files={})
            return TriageResult(Dismissal.OLD.outcome(investigation.failure.message), Sighting(old, case))
        investigation.regression = base_result is BaseResult.REGRESSION
        return _result(outcome, self._sightings.of_earlier(stored, investigation), investigation)

    def hidden_by(self, result: TriageResult, until: float) -> Iterator[TriageResult]:
        """Yield the other findings of a case, which show once the bugs that it has met are taken out."""
        waiting, found = deque([result]), 0
        if result.sighting and result.investigation and result.sighting.stored.fails_the_run:
            for stored in result.investigation.overshadowed:
                yield TriageResult(result.outcome, self._sightings.of_stored(stored, regression=False))
        while waiting:
            _, sighting, investigation = waiting.popleft()
            if not (sighting and investigation):
                continue
            finding, run_options = (
                sighting.stored.finding,
                replace(investigation.run_options, must_accept=False, conditions=None),
            )
            for rest in remainders(investigation.start[0], finding, self._target):
                if found >= _MAX_HIDDEN or time.monotonic() > until:
                    return
                outcome = self._runner.run(
                    rest.case, replace(run_options, fast_settings=True), self.time_limit(rest.case)
                )
                if outcome.failure and rest.counts(outcome.failure, finding):
                    found += 1
                    waiting.append(self.triage(rest.case, outcome, run_options))
                    yield waiting[-1]

    def newly_declined(self, case: Case, outcome: Outcome) -> Iterator[TriageResult]:
        """Yield the findings for what the change has declined of a case, where the base gets that right."""
        run_options = replace(self._run_options, must_accept=True)
        with suppress(Stop):
            for part in self._base.newly_declined(case, outcome, self._run_options):
                yield self.triage(part, self._runner.run(part, run_options), run_options)

    def _hang_or_slow(self, case: Case, run_options: RunOptions) -> tuple[Case, Outcome]:
        """Run again a large case that has passed the time limit: with short axes, and else with time for its size."""
        if short := all_shortened(case, LONGEST_SHORT):
            outcome = self._runner.run(short, run_options, self.time_limit(short))
            if outcome.verdict is Verdict.HANG:
                return short, outcome
        return case, self._runner.run(case, run_options, self._target.limits.timeout * slowness(case))

    def time_limit(self, case: Case) -> float | None:
        """Return a short time limit if the case has the operators of a hang on record, and else None."""
        hangs = [stored.finding.ops for stored in self._sightings if stored.finding.verdict is Verdict.HANG]
        suspect = any({PLACEHOLDER, *format_of(case).ops(case)}.issuperset(ops) for ops in hangs)
        return self.patience() if suspect and not is_large(case) else None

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
        """Say whether a finding on record has the same symptom."""
        symptoms = {stored.finding.failure.symptom for stored in self._records.earlier().values()}
        return outcome.failure is not None and outcome.failure.symptom in symptoms

    def _as_compiled(self, investigation: Investigation) -> Investigation | None:
        """Return the failure of the exported model if the compiler got one, or None if that does not fail again."""
        backend = self._target.backend
        exported = (
            backend
            and investigation.failure.site.compiler
            and backend._takes_exported(investigation.case.format)
        )
        return investigation.exported() if exported else investigation

    def _find_or_make_finding(
        self, investigation: Investigation, draft: StoredFinding | None = None
    ) -> Sighting | Outcome:
        """Go through steps 1 to 5. A draft is on disk meanwhile, and stays there if the budget ends first."""
        until = time.monotonic() + self.shrink_seconds
        if draft:
            investigation.original = self._records.case_of(draft, original=True)
        result: Sighting | Outcome
        try:
            conditions.drop_needless(investigation)
            if old := self._compare_with_base(investigation):
                result = old
            elif earlier := self._recogniser.before_shrinking(investigation):
                result = self._sightings.of_earlier(earlier, investigation)
            else:
                # If this process dies now, the failure is on disk.
                draft = draft or self._records.save(investigation, finished=False)
                result = self._investigate(investigation, until)
        except Stop:
            if self._test_fails and (
                self._looks_familiar(investigation.outcome) or self._base.applies(investigation.outcome)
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

    def _compare_with_base(self, investigation: Investigation) -> Outcome | None:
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
            return self._last_checks(investigation, confirmed=False) or self._identify(
                investigation, confirmed=False
            )
        if (inner := investigation.find_in_subcases()) and (
            found := self._triage_root_cause(inner, investigation)
        ):
            return found
        minimising.shrink_structure(investigation, until)
        if old := self._compare_with_base(investigation):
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
        return self._last_checks(investigation, confirmed) or self._identify(investigation, confirmed)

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
        found = self._find_or_make_finding(cause)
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

    def _last_checks(self, investigation: Investigation, confirmed: bool) -> Outcome | None:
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


def _result(outcome: Outcome, found: Sighting | Outcome, investigation: Investigation) -> TriageResult:
    """Join the first outcome of a case with what triage has made of it."""
    if isinstance(found, Outcome):
        found.observations = outcome.observations
        return TriageResult(found)
    if found.stored.finding.disputed:
        outcome = disputed(outcome)
    return TriageResult(outcome, found, investigation)
