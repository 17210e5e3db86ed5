"""Everything that is learnt about one failure by running it again."""

from __future__ import annotations

import bisect
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from ..core.backend import Backend
from ..core.case import Case, format_of
from ..core.errors import ExportFailed, Unevaluable
from ..core.finding import Finding, Signature
from ..core.format import EMPTY_CONSTANTS, EMPTY_REDUCTION, IRREGULAR_LOOPS, NARROWED_FLOATS, STEPPED_LOOPS
from ..core.outcome import WRONG_SHAPE, Failure, Outcome, Place, Runner, Tolerance, Verdict, Wishes
from ..core.registry import TVM_FORMATS
from ..core.trace import ALL_PASSES, EXPORT, PHASES
from .blame import guilty
from .shrink import Shrinker, Stop

_CONFIRMATIONS = 5
_FLAKY_REPLAYS = 10
_FULL = re.compile("No space left on device|Disk quota exceeded")
#: Each of these keys is one bug, whatever is blamed.
_SHARED_CAUSES = (STEPPED_LOOPS, IRREGULAR_LOOPS)


class _LongEnough(Stop):
    """The finding has had its share of shrinking."""


def _unless_anothers(case: Case, outcome: Outcome) -> Outcome:
    """A failure may be the machine's, or that of the library that the program comes from."""
    if (failure := outcome.failure) and (
        full := _FULL.search(f"{failure.message} {failure.detail} {outcome.output}")
    ):
        return Outcome(Verdict.ERROR, reason=f"a disk is full ({full[0]}): {failure.message}")
    if outcome.failure and outcome.failure.place.phase == EXPORT:
        return Outcome(Verdict.EXPORT_FAILED, reason=f"{case.format} itself: {outcome.failure.message}")
    return outcome


def whole_route(place: Place) -> Place | None:
    """As a focus, this keeps a failure on an earlier route from hiding the one at `place`."""
    return replace(place, phase=PHASES[-1]) if place.pipeline and place.pipeline.export else None


def excused(case: Case, outcome: Outcome) -> Outcome:
    """No failure counts on a program that may rightly trap, or that never reached the compiler."""
    outcome = _unless_anothers(case, outcome)
    with suppress(Unevaluable):
        if outcome.failure and (trap := format_of(case).undefined(case).trap):
            return Outcome(Verdict.UNDEFINED, reason=trap)
    return outcome


def rerun(finding: Finding, case: Case, runner: Runner, tolerance: Tolerance) -> Outcome:
    """Run a saved finding's case: once, or if it is flaky until it fails."""
    wishes = Wishes(focus=whole_route(finding.failure.place), tolerance=tolerance, alone=finding.alone)
    for _ in range(_FLAKY_REPLAYS if finding.flaky else 1):
        if (outcome := _unless_anothers(case, runner.run(case, wishes))).failure:
            break
    return outcome


class Investigation:
    """Methods that run cases raise `Stop` past the runner's cutoff. What was learnt until then stays."""

    def __init__(self, case: Case, outcome: Outcome, runner: Runner, wishes: Wishes, patience: float) -> None:
        """`patience` is how long a candidate must run to count as the same hang."""
        self.original = case
        self._start = case, outcome
        self._take(case, outcome)
        self.blame = self.failure.blame
        #: Where no pass is to blame, the operator of the first node that fails.
        self.operator = ""
        self.flaky = self._only_quick = False
        self._runner = runner
        self.wishes = wishes
        self._patience = patience
        self._timeout = patience if self.failure.verdict is Verdict.HANG else None

    def _take(self, case: Case, outcome: Outcome) -> None:
        assert outcome.failure
        self.case = case
        self.failure: Failure = outcome.failure
        self.output = outcome.output
        self.outputs = outcome.observations.outputs

    def _run(self, case: Case, disabled: tuple[str, ...] = (), patient: bool = False) -> Outcome:
        if time.monotonic() > self._runner.cutoff:
            raise Stop
        place = self.failure.place
        wishes = replace(self.wishes, disabled=disabled, focus=whole_route(place))
        if not patient:
            blind = bool(place.compiler) and self.failure.verdict is not Verdict.MISMATCH
            wishes = replace(wishes, focus=place, quick=True, blind=blind)
        outcome = _unless_anothers(case, self._runner.run(case, wishes, None if patient else self._timeout))
        if outcome.verdict is Verdict.INTERRUPTED:
            raise Stop
        return outcome

    def _same(self, outcome: Outcome) -> bool:
        return outcome.failure is not None and outcome.failure.symptom == self.failure.symptom

    def _adopt(self, case: Case) -> bool:
        if same := self._same(outcome := self._run(case)):
            self._take(case, outcome)
        return same

    def assume(self, case: Case, finding: Finding) -> None:
        """Take over what is on record about this bug."""
        if (outcome := self._run(case, patient=True)).failure:
            self._take(case, outcome)
        self.blame, self.operator = finding.blame, finding.operator

    def recognise(self, findings: Iterable[Finding]) -> Finding | None:
        """The earlier finding that this is another sighting of. It takes a run or two, not a shrink."""
        format = format_of(self.case)
        for finding in findings:
            if self.failure.key in _SHARED_CAUSES and finding.signature.key == self.failure.key:
                return finding
            miscompiled = finding.signature == self._miscompilation(finding.signature.blame)
            if finding.failure.symptom != self.failure.symptom and not miscompiled:
                continue
            case: Case | None = self.case
            searched = finding.blame != self.failure.blame
            # A key that is not the failure's own names a kind of value.
            hazard = finding.signature.key if finding.signature.key != finding.failure.key else ""
            if finding.signature.ops or hazard:
                case = format.isolate(self.case, finding.ops)
                if case is None or hazard not in ("", format.hazard(case)) or not self._same(self._run(case)):
                    continue
            if case and not (searched and self._same(self._run(case, finding.blame))):
                return finding
        return None

    def repeats(self) -> bool:
        """Whether it is worth shrinking. A second run where it is spares most failures a new process."""
        return self._same(self._run(self.case)) or self.confirm()

    def confirm(self) -> bool:
        """Whether it fails again in a new process, with the full time limit. Sets `flaky`."""
        for attempt in range(1 if self.failure.verdict is Verdict.HANG else _CONFIRMATIONS):
            self._runner.restart()
            if self._same(self._run(self.case, patient=True)):
                self.flaky |= attempt > 0
                return True
        self.flaky = True
        self._only_quick = (
            self.failure.verdict is not Verdict.HANG
            and (self.case.format in TVM_FORMATS or self.failure.place.compiler == "tvm")
            and self._same(self._run(self.case))
        )
        return False

    def confirm_shrunk(self) -> bool:
        """Like `confirm`. If what was shrunk is only slow, or failed by chance, go back to the original."""
        with suppress(Stop):
            if not self.confirm():
                if self.case is self._start[0]:
                    return False
                self._take(*self._start)
                return self.confirm()
        return True

    def dismissal(self) -> Outcome | None:
        """For a failure that was not confirmed: the outcome if the machine, or another case, can have caused it."""
        failure = self.failure
        if failure.verdict in (Verdict.HANG, Verdict.MEMORY) or "SIGKILL" in failure.message:
            return Outcome(Verdict.UNCONFIRMED, reason=f"{failure.message}, but only once")
        if self._only_quick:
            return Outcome(
                Verdict.UNCONFIRMED, reason=f"{failure.message}, but not at the compiler's default settings"
            )
        if failure.place.compiler and failure.message.startswith("killed by"):
            reason = f"{failure.place.compiler} was {failure.message} on a case that passes in a new process"
            return Outcome(
                Verdict.UNCONFIRMED, reason=f"{reason}; an earlier case may have damaged its memory"
            )
        return None

    def shrink_structure(self, until: float) -> None:
        self._shrink(Shrinker.shrink_structure, until)

    def shrink_details(self, until: float) -> None:
        """These do not change which bug it is, so running out of time here is no loss."""
        with suppress(Stop):
            self._shrink(Shrinker.shrink_details, until)

    def _shrink(self, step: Callable[[Shrinker], None], until: float) -> None:
        def fails(case: Case) -> bool:
            if time.monotonic() > until:
                raise _LongEnough
            return self._adopt(case)

        with suppress(_LongEnough):
            step(Shrinker(self.case, fails))

    def find_blame(self) -> None:
        pipeline = self.failure.place.pipeline
        if pipeline is None or self.failure.blame or self.flaky or self.failure.place.phase == "import":
            return
        bare = self._run(self.case, ALL_PASSES)
        passes = () if self._same(bare) else bare.observations.passes.get(pipeline.name, ())
        self.blame = guilty(passes, lambda disabled: not self._same(self._run(self.case, disabled)))

    def upstream(self) -> tuple[Case, Outcome] | None:
        """A node with a wrong shape or dtype makes errors of all kinds in the next one. This finds it alone.

        A body of control flow changes how a bug shows, too.
        """
        for flat in format_of(self.case).unnested(self.case) if self.failure.place.compiler else ():
            outcome = self._run(flat, patient=True)
            # A weakness with some kind of value would show in the flat case whatever the bug is.
            weakness = outcome.verdict is Verdict.MISMATCH and format_of(flat).hazard(flat)
            if outcome.verdict in (Verdict.CRASH, Verdict.MISMATCH) and not weakness:
                return flat, outcome
        if self.failure.verdict is Verdict.CRASH and self.failure.place.compiler and not self.blame:
            cut = format_of(self.case).cut(self.case)
            if cut.parts > 1 and (start := cut.build(range(cut.parts - 1))):
                outcome = self._run(start, patient=True)
                return (start, outcome) if outcome.verdict in (Verdict.CRASH, Verdict.MISMATCH) else None
        return None

    def _alone(self, case: Case) -> Investigation | None:
        """The failure of a case that was found inside this one."""
        outer, self.wishes = self.wishes, replace(self.wishes, alone=True)
        try:
            outcome = excused(case, self._run(case, patient=True))
            return (
                Investigation(case, outcome, self._runner, self.wishes, self._patience)
                if outcome.failure
                else None
            )
        finally:
            self.wishes = outer

    def exported(self) -> Investigation | None:
        """The failure of the ONNX model that the compiler really got."""
        with suppress(ExportFailed):
            return self._alone(format_of(self.case).to_onnx(self.case))
        return None

    def inside(self) -> Investigation | None:
        """The same failure in one of the operators that the case's operator is made of."""
        for part in format_of(self.case).parts(self.case) if self.failure.place.compiler else ():
            inner = self._alone(part)
            # Wrong results have no key, and only their message tells a wrong dtype from wrong values.
            if (
                inner
                and inner.failure.symptom == self.failure.symptom
                and (self.failure.key or inner.failure.message == self.failure.message)
            ):
                return inner
        return None

    def find_operator(self) -> None:
        """Bisect for the shortest start of the program that fails."""
        if self.blame or self.flaky or not self.failure.place.compiler:
            return
        format = format_of(self.case)
        ops, cut = format.ops(self.case), format.cut(self.case)

        def fails(last: int) -> bool:
            start = cut.build(range(last + 1))
            return start is not None and self._same(self._run(start))

        with suppress(Stop):
            if cut.parts or len(ops) == 1:
                self.operator = ops[bisect.bisect_left(range(len(ops) - 1), True, key=fails)]

    def _miscompilation(self, blame: tuple[str, ...]) -> Signature | None:
        """A pass that writes a wrong program shows as wrong outputs or as any error further on."""
        failure = self.failure
        if blame and failure.place.phase == "run" and failure.verdict in (Verdict.CRASH, Verdict.MISMATCH):
            return Signature(failure.place.compiler, Verdict.MISMATCH, blame=blame)
        return None

    def signature(self, test: str, backend: Backend | None) -> Signature:
        """A pass with one job identifies a bug, or else the stack and message, or else the shrunk program."""
        failure, blame, narrow = self.failure, self.blame, False
        format, key = format_of(self.case), failure.key
        if key in _SHARED_CAUSES:
            return Signature(failure.place.compiler, failure.verdict, key)
        # What is left unwritten depends on how memory is laid out, so many passes seem to be the cause.
        unwritten = blame and failure.verdict is Verdict.MISMATCH and not key
        if unwritten and format.hazard(self.case) == EMPTY_REDUCTION:
            return Signature(failure.place.compiler, Verdict.MISMATCH, EMPTY_REDUCTION)
        if backend and blame != failure.blame:
            blame = tuple(sorted({backend.pass_aliases.get(name, name) for name in blame}))
            narrow = backend.broad_passes.isdisjoint(blame)
        elif backend:
            blame = tuple(backend.pass_aliases.get(name, name) for name in blame)
        if narrow and (signature := self._miscompilation(blame)):
            return signature
        if narrow and key.startswith("killed by"):
            key = key.partition(" < ")[
                0
            ]  # The callers of the innermost frame differ with the depth of a recursion.
        hazard = format.hazard(self.case) if failure.place.compiler and not blame else ""
        if hazard == NARROWED_FLOATS and not (backend and backend.narrows_float64):
            hazard = ""
        # An error's message identifies a bug better than the values do, but for empty constants.
        if hazard == EMPTY_CONSTANTS or (hazard and failure.verdict is Verdict.MISMATCH and not key):
            return Signature(failure.place.compiler, Verdict.MISMATCH, hazard)
        if key and not narrow and backend and backend.broad_passes.issuperset(blame):
            # Such a pass is one of several ways to the code that the key names.
            blame = ()
        families = format.families(self.case, shapes=failure.message == WRONG_SHAPE)
        ops = () if key or narrow else tuple(sorted(set(families)))
        return Signature(failure.place.compiler or test, failure.verdict, key, blame, ops)
