"""The ways into triage: a case that has failed, a finding to replay, and a user's program to examine.

`examine`, which judges a program as it is, takes only the first and the fourth of the steps in `steps.py`, and the blame.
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

from ..core.case import Case
from ..core.finding import StoredFinding
from ..core.format import format_of
from ..core.format.fallback import falling_back_on
from ..core.format.reductions import LONGEST_SHORT
from ..core.outcome import Outcome, Verdict
from ..core.run_options import Runner, RunOptions
from ..core.target import FuzzTarget
from ..oracles.production import is_large, slowness
from . import conditions
from .base import BaseComparison, BaseResult
from .dismissals import Dismissal, disputed, drop_if_environment, drop_if_undefined
from .identity import PLACEHOLDER
from .investigation import Investigation, rerun, run_options_of
from .recognition import Recogniser, fails_as_recorded
from .records import Records
from .remainders import remainders
from .second_opinion import SecondOpinion
from .shrink import Stop
from .sightings import Sighting, Sightings
from .sizes import all_shortened
from .steps import TriageSteps

P = ParamSpec("P")
T = TypeVar("T")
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
    """Takes the failures of one target through triage, and remembers the findings that they lead to."""

    def __init__(
        self,
        target: FuzzTarget,
        runner: Runner,
        records: Records,
        new_runner: Callable[[], Runner] | None = None,
    ) -> None:
        """`new_runner` makes another runner of the same test, for a compiler's base."""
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
        self.steps = TriageSteps(
            target, runner, records, self._base, self._recogniser, self._second_opinion, self._sightings
        )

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
            found = self.steps.find_or_make_finding(exported, draft)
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
        if old := self.steps.compare_with_base(investigation):
            return old
        confirmed = investigation.confirm()
        investigation.blame = investigation.guilty_passes(case)
        investigation.needs = tuple(conditions.phrases(investigation, self._target, confirmed))
        if dismissed := self.steps.last_checks(investigation, confirmed):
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
            found = investigation and self.steps.find_or_make_finding(investigation)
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

    def hidden_by(self, result: TriageResult, as_run: RunOptions, until: float) -> Iterator[TriageResult]:
        """Yield the other findings of a case, which show once the bugs that it has met are taken out.

        What is left of the case gets the pipelines that the whole would have had under the options `as_run`.
        """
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
            first_try = replace(
                run_options,
                fast_settings=True,
                skip_optimised=as_run.skip_optimised,
                skip_baseline=as_run.skip_baseline,
                skip_production=as_run.skip_production,
            )
            for rest in remainders(investigation.start[0], finding, self._target):
                if found >= _MAX_HIDDEN or time.monotonic() > until:
                    return
                outcome = self._runner.run(rest.case, first_try, self.time_limit(rest.case))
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
        excusable = (
            self._records.has_issues or self._base.applies(outcome) or self.steps.looks_familiar(outcome)
        )
        if excusable and not self.steps.test_fails:
            self._runner.cutoff = math.inf
        try:
            yield
        finally:
            self._runner.cutoff = cutoff

    def _as_compiled(self, investigation: Investigation) -> Investigation | None:
        """Return the failure of the exported model if the compiler got one, or None if that does not fail again."""
        backend = self._target.backend
        exported = (
            backend
            and investigation.failure.site.compiler
            and backend._takes_exported(investigation.case.format)
        )
        return investigation.exported() if exported else investigation


def _result(outcome: Outcome, found: Sighting | Outcome, investigation: Investigation) -> TriageResult:
    """Join the first outcome of a case with what triage has made of it."""
    if isinstance(found, Outcome):
        found.observations = outcome.observations
        return TriageResult(found)
    if found.stored.finding.disputed:
        outcome = disputed(outcome)
    return TriageResult(outcome, found, investigation)
