"""Holds one failure, and offers the ways of running it again that the steps of triage are made of."""

from __future__ import annotations

import bisect
import math
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from ..core.case import Case
from ..core.context import ALL_PASSES, PHASES
from ..core.errors import ExportFailed
from ..core.finding import Finding, RewritePath, StoredFinding, Suspect, Trigger
from ..core.format import format_of
from ..core.outcome import RIGHT, WRONG_SHAPE, Failure, FailureSite, Outcome, PassDetails, Tolerance, Verdict
from ..core.pipeline import PRODUCTION
from ..core.registry import load_backend
from ..core.run_options import Runner, RunOptions, Tracing
from ..oracles.likeness import outputs_alike
from ..oracles.production import other_cases
from .blame import guilty
from .dismissals import Dismissal, drop_if_environment, drop_if_undefined
from .shrink import Shrinker, Stop

_CONFIRMATIONS = 5
#: How often a flaky failure is tried before it counts as gone.
FLAKY_TRIES = 10
_RACE_RETRIES = 3


class _LongEnough(Stop):
    """Raised when the finding has had its share of shrinking."""


class Effect(Enum):
    """What a change to the case does to its failure."""

    SAME = "the same failure"
    RIGHT = "no failure"
    OTHER = "another failure"
    #: The changed case got no verdict, or not as a whole.
    UNCLEAR = "unclear"


class FailingStart(NamedTuple):
    """The first nodes of a program, which fail as the whole does."""

    case: Case
    #: The place of the last of them.
    last: int
    #: For a mismatch, the name of the output that is wrong.
    tensor: str


def whole_route(site: FailureSite) -> FailureSite | None:
    """Return the focus that runs just this route, so that a failure on an earlier one cannot hide it.

    Return None if the site is not on a route.
    """
    return replace(site, phase=PHASES[-1]) if site.pipeline and site.pipeline.export else None


def run_options_of(finding: Finding, tolerance: Tolerance) -> RunOptions:
    """Return the options with which a saved finding's case must be run."""
    options = RunOptions(tolerance=tolerance, bypass_test_body=finding.alone, must_accept=finding.must_accept)
    return _under_conditions_of(finding.failure, options)


def _under_conditions_of(failure: Failure, run_options: RunOptions) -> RunOptions:
    """Return the options under which the failure's pipeline is run as it was, if that is not always so."""
    pipeline = failure.site.pipeline
    in_production = pipeline is not None and pipeline.name == PRODUCTION
    return replace(
        run_options,
        conditions=failure.conditions if in_production else None,
        equivalents=pipeline is not None and pipeline.equivalent,
    )


def rerun(finding: Finding, case: Case, runner: Runner, tolerance: Tolerance) -> Outcome:
    """Run a saved finding's case: once, or if it is flaky until it fails.

    A failure does not count if the program is invalid by today's rules, whatever they were when it was saved.
    """
    run_options = replace(run_options_of(finding, tolerance), focus=whole_route(finding.failure.site))
    for _ in range(FLAKY_TRIES if finding.flaky else 1):
        outcome = runner.run(case, run_options)
        if outcome.signal_was_sent and outcome.failure and outcome.failure.signal != finding.failure.signal:
            outcome = runner.run(case, run_options)  # It may have been ended from outside.
        if (outcome := drop_if_environment(case, outcome)).failure:
            break
    return drop_if_undefined(case, outcome)


class Investigation:
    """Holds all that is learnt about a failure. Methods that run cases raise `Stop` past the runner's cutoff."""

    def __init__(
        self, case: Case, outcome: Outcome, runner: Runner, run_options: RunOptions, patience: float
    ) -> None:
        """`patience` is how long a candidate must run to count as the same hang."""
        self.original = case
        self.start = case, outcome
        self.take(case, outcome)
        self.run_options = _under_conditions_of(self.failure, run_options)
        self.blame = self.failure.blame
        #: Where no pass is to blame, the operator of the first node that fails.
        self.operator = ""
        #: Where a wrong result first shows. It is sought only for a program that is not shrunk.
        self.first_wrong: FailingStart | None = None
        self.flaky = False
        #: Its wrong outputs were the same in a new process.
        self.steady = False
        #: Another compiler that was asked for a second opinion, and has given the reference's outputs.
        self.right_on = ""
        # These become the fields of the same names in its `Finding`.
        self.id = ""
        self.regression = False
        self.disputed: tuple[str, ...] = ()
        self.needs: tuple[str, ...] = ()
        self.trigger: Trigger | None = None
        self.distinct_from: tuple[str, ...] = ()
        self.suspects: tuple[Suspect, ...] = ()
        self.rewrite: RewritePath | None = None
        self.pass_details: PassDetails | None = None
        #: The known issues that the case triggers too, though its failure does not go with their needs.
        self.overshadowed: list[StoredFinding] = []
        #: A further test that a case with the same symptom must pass, to count as the same failure.
        self.admits: Callable[[Case, Outcome], bool] = lambda case, outcome: True
        self._only_with_fast_settings = False
        self._runner = runner
        self._patience = patience
        self._timeout = patience if self.failure.verdict is Verdict.HANG else None

    def take(self, case: Case, outcome: Outcome) -> None:
        """Go on with this case, which has failed in this way."""
        assert outcome.failure
        self.case, self.outcome = case, outcome
        self.failure: Failure = outcome.failure

    def assume(self, finding: Finding, case: Case) -> None:
        """Go on with the shrunk case of a finding that this failure has turned out to be, and all that is on record."""
        self.take(case, Outcome.of(finding.failure))
        if (outcome := self.run(case, patient=True)).failure:
            self.take(case, outcome)
        self.id, self.blame, self.operator = finding.id, finding.blame, finding.operator
        self.flaky, self.trigger, self.needs = finding.flaky, finding.trigger, finding.needs

    def run(
        self, case: Case, disabled: tuple[str, ...] = (), patient: bool = False, at: FailureSite | None = None
    ) -> Outcome:
        """Run as far as the failure's place or `at`, or if `patient` in full and with the default settings."""
        if time.monotonic() > self._runner.cutoff:
            raise Stop
        site = at or self.failure.site
        run_options = replace(self.run_options, disabled=disabled, focus=whole_route(site))
        if not patient:
            skip_comparison = bool(site.compiler) and self.failure.verdict is not Verdict.MISMATCH
            run_options = replace(
                run_options, focus=site, fast_settings=True, skip_comparison=skip_comparison
            )
        outcome = drop_if_environment(
            case, self._runner.run(case, run_options, None if patient else self._timeout)
        )
        if outcome.verdict is Verdict.INTERRUPTED:
            raise Stop
        return outcome

    def observe(self, case: Case, describe: bool = True) -> Outcome:
        """Run a case with every branch of the failing pass or test traced, and with `describe`, with a pass's details."""
        usual = self.run_options
        site = self.failure.site
        tracing = Tracing(body=not (site.in_pass or site.compiler), exhaustive=True)
        self.run_options = replace(usual, tracing=tracing, describe_pass=describe and not tracing.body)
        try:
            return self.run(case)
        finally:
            self.run_options = usual

    def same(self, outcome: Outcome) -> bool:
        """Say whether an outcome has the symptom that is being investigated."""
        return outcome.failure is not None and outcome.failure.symptom == self.failure.symptom

    def _has_slid(self, outcome: Outcome) -> bool:
        """Say whether a wrong shape has become something else. Wrong values can follow from it, but not it from them."""
        was_wrong_shape = self.failure.message == WRONG_SHAPE
        return was_wrong_shape and outcome.failure is not None and outcome.failure.message != WRONG_SHAPE

    def attempt(self, case: Case) -> tuple[Effect, Outcome]:
        """Run a changed case. A race gets a few tries, or the chance of a miss would look like a need."""
        outcome = self.run(case)
        for _ in range(_RACE_RETRIES if self.failure.is_race else 0):
            outcome = outcome if outcome.failure else self.run(case)
        if self.same(outcome) and not self._has_slid(outcome):
            return Effect.SAME if self.admits(case, outcome) else Effect.UNCLEAR, outcome
        if outcome.failure:
            return Effect.OTHER, outcome
        whole = outcome.verdict in RIGHT and not outcome.observations.trimmed
        return Effect.RIGHT if whole else Effect.UNCLEAR, outcome

    def cured_without(self, passes: tuple[str, ...], case: Case | None = None) -> bool:
        """Say whether the failure goes when these passes are disabled."""
        return not self.same(self.run(case or self.case, passes))

    def is_right_without_blame(self) -> bool:
        """Say whether disabling the blamed passes is a workaround: the case must then pass, and not fail otherwise."""
        if not self.blame or self.blame == self.failure.blame:
            return False
        try:
            return self.run(self.case, self.blame, patient=True).verdict is Verdict.PASS
        except Stop:
            return False

    def never_fails(self, case: Case, disabled: tuple[str, ...] = ()) -> bool:
        """Say whether a case is free of a flaky failure, which one run cannot show."""
        return not any(self.same(self.run(case, disabled)) for _ in range(FLAKY_TRIES))

    def repeats(self) -> bool:
        """Say whether it is worth shrinking. A second run where it is spares most failures a new process."""
        if self.same(self.run(self.case)):
            return True
        if not self.confirm():
            return False
        if not self.flaky and self._depends_on_settings():  # Fast settings hide it.
            self.run_options = replace(self.run_options, as_shipped=True)
        return True

    def confirm(self) -> bool:
        """Say whether it fails again in a new process, with the full time limit. Sets `flaky` and `steady`."""
        for attempt in range(1 if self.failure.verdict is Verdict.HANG else _CONFIRMATIONS):
            self._runner.restart()
            again = self.run(self.case, patient=True)
            if {again.verdict, self.failure.verdict} == {Verdict.HANG, Verdict.MEMORY}:
                # An endless loop that allocates meets whichever limit comes first.
                self.take(self.case, again)
            if self.same(again):
                self.flaky |= attempt > 0
                if again.failure and again.failure.is_race:  # Its rate is that of these many runs.
                    self.take(self.case, again)
                    self.flaky = True
                seen = self.outcome.observations.outputs, again.observations.outputs
                self.steady = not self.flaky and outputs_alike(self.failure, *seen)
                return True
        self.flaky = True
        self._only_with_fast_settings = (
            self.failure.verdict is not Verdict.HANG
            and self._depends_on_settings()
            and self.same(self.run(self.case))
        )
        return False

    def _depends_on_settings(self) -> bool:
        """Say whether the compiler that is involved builds in another way under fast settings."""
        name = self.failure.site.compiler or format_of(self.case).owner
        return bool(name) and load_backend(name)._has_fast_settings

    def confirm_past_cutoff(self) -> bool:
        """Do what `confirm` does, even if the budget has ended."""
        cutoff, self._runner.cutoff = self._runner.cutoff, math.inf
        try:
            return self.confirm()
        finally:
            self._runner.cutoff = cutoff

    def dismissal(self) -> Dismissal | None:
        """Return the reason for dropping a failure that was not confirmed, if something else can have caused it."""
        failure = self.failure
        if failure.verdict in (Verdict.HANG, Verdict.MEMORY) or failure.signal == signal.SIGKILL:
            return Dismissal.LIMIT_PASSED_ONCE
        if self._only_with_fast_settings:
            return Dismissal.ONLY_FAST_SETTINGS
        if failure.site.compiler and failure.signal:
            return Dismissal.DAMAGED_PROCESS
        return Dismissal.ENDED_FROM_OUTSIDE if self.outcome.signal_was_sent else None

    def shrink(self, step: Callable[[Shrinker], None], until: float, allowed: Callable[[Case], bool]) -> None:
        """Take each smaller case that `step` offers, if it fails in the same way and is `allowed`."""

        def fails(case: Case) -> bool:
            if time.monotonic() > until:
                raise _LongEnough
            outcome = self.run(case)
            alike = self.same(outcome) and not self._has_slid(outcome)
            if better := alike and allowed(case) and self.admits(case, outcome):
                self.take(case, outcome)
            return better

        with suppress(_LongEnough):
            step(Shrinker(self.case, fails))

    def guilty_passes(self, case: Case) -> tuple[str, ...]:
        """Return a minimal set of passes without which `case` does not fail, or those that the failure names."""
        site, pipeline = self.failure.site, self.failure.site.pipeline
        if pipeline is None or self.failure.blame or self.flaky:
            return self.failure.blame
        if site.phase == "import" and not load_backend(site.compiler)._blames_importer:
            return ()
        bare = self.run(case, ALL_PASSES)
        passes = () if self.same(bare) else bare.observations.passes.get(pipeline.name, ())
        return guilty(passes, lambda disabled: self.cured_without(disabled, case))

    def check_flaky_blame(self) -> None:
        """Blame again with repeated runs, since a pass may have seemed to be a cure by chance."""
        pipeline = self.failure.site.pipeline
        if pipeline is None or self.blame == self.failure.blame or self.never_fails(self.case, self.blame):
            return
        passes = self.run(self.case, ALL_PASSES).observations.passes.get(pipeline.name, ())
        is_cure = partial(self.never_fails, self.case)
        self.blame = guilty(passes, is_cure) if is_cure(ALL_PASSES) else self.failure.blame

    def find_earlier_failure(self) -> Investigation | None:
        """Return the failure that this one only follows from, if there is one.

        A node with a wrong shape or dtype, for instance, makes errors of all kinds in the next node.
        """
        if self.run_options.must_accept:
            return None
        return self._find_with_other_inputs() or self._find_in_unnested() or self._find_before_last_node()

    def _find_with_other_inputs(self) -> Investigation | None:
        """Return the failure of one of the other inputs that the compiled model was run on, if that fails alone."""
        if self.failure.verdict is Verdict.MISMATCH:
            return None
        alone = replace(self.run_options, skip_production=True)
        for other in other_cases(self.case, self.failure.conditions):
            if (outcome := drop_if_undefined(other, self._runner.run(other, alone))).failure:
                return self._of(other, outcome)
        return None

    def _find_in_unnested(self) -> Investigation | None:
        """Return the failure of a body of control flow by itself, since nesting changes how a bug shows."""
        if not self.failure.site.compiler:
            return None
        format = format_of(self.case)
        for flat in format.unnested(self.case):
            outcome = self.run(flat, patient=True)
            # A weakness with some class of values would show in the flat case whatever the bug is.
            weakness = outcome.verdict is Verdict.MISMATCH and format.value_class(flat)
            if outcome.verdict in (Verdict.CRASH, Verdict.MISMATCH) and not weakness:
                return self._of(flat, outcome)
        return None

    def _find_before_last_node(self) -> Investigation | None:
        """Return the failure of the case without its last node, if that can be why the whole crashes."""
        cut = format_of(self.case).cut(self.case)
        if self.failure.verdict is not Verdict.CRASH or cut.parts < 2:
            return None
        if (start := cut.build(range(cut.parts - 1))) is None:
            return None
        outcome, of_compiler = self.run(start, patient=True), bool(self.failure.site.compiler)
        # A pass can have two errors of its own, so then only a wrong result of it counts as the cause.
        if outcome.failure and outcome.verdict is Verdict.MISMATCH and (of_compiler or outcome.failure.blame):
            return self._of(start, outcome)
        if outcome.verdict is Verdict.CRASH and of_compiler and not self.blame:
            return self._of(start, outcome)
        return None

    def _of(self, case: Case, outcome: Outcome) -> Investigation:
        """Start another investigation with the same runner and options."""
        return Investigation(case, outcome, self._runner, self.run_options, self._patience)

    def _without_test_body(self, case: Case) -> Investigation | None:
        """Return the failure, if any, of a case that was found inside this one and goes straight to the compiler."""
        outer, self.run_options = self.run_options, replace(self.run_options, bypass_test_body=True)
        try:
            if (outcome := drop_if_undefined(case, self.run(case, patient=True))).failure:
                return self._of(case, outcome)
            return None
        finally:
            self.run_options = outer

    def exported(self) -> Investigation | None:
        """Return the failure of the exported model that the compiler really got."""
        with suppress(ExportFailed):
            return self._without_test_body(format_of(self.case).to_default_format(self.case))
        return None

    def find_in_subcases(self) -> Investigation | None:
        """Return the same failure in one of the operators that the case's operator is made of, if one has it."""
        if not self.failure.site.compiler:
            return None
        for part in format_of(self.case).subcases(self.case):
            inner = self._without_test_body(part)
            # Wrong results have no key, and only their message tells a wrong dtype from wrong values.
            if (
                inner
                and inner.failure.symptom == self.failure.symptom
                and (self.failure.key or inner.failure.message == self.failure.message)
            ):
                return inner
        return None

    def find_operator(self) -> None:
        """Name the operator of the first node that fails, if no pass is to blame."""
        if not self.blame and (found := self.shortest_start()):
            self.operator = format_of(self.case).ops(self.case)[found.last]

    def shortest_start(self) -> FailingStart | None:
        """Bisect for the shortest start of the program that fails."""
        if self.flaky or self.run_options.without_reference or not self.failure.site.compiler:
            return None
        format = format_of(self.case)
        last, cut = len(format.ops(self.case)) - 1, format.cut(self.case)
        found = {last: FailingStart(self.case, last, self.outcome.observations.wrong_output)}

        def fails(index: int) -> bool:
            if (start := cut.build(range(index + 1))) and self.same(outcome := self.run(start)):
                found[index] = FailingStart(start, index, outcome.observations.wrong_output)
            return index in found

        with suppress(Stop):
            if last == 0 or (last > 0 and cut.parts):
                return found[bisect.bisect_left(range(last), True, key=fails)]
        return None
