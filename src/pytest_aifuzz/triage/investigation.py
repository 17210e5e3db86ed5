"""Everything that is learnt about one failure by running it again."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..core.backend import Backend
from ..core.case import Case, format_of
from ..core.finding import Finding, Signature
from ..core.outcome import Failure, Outcome, Runner, Verdict
from ..core.trace import ALL_PASSES
from .blame import guilty
from .shrink import Shrinker, Stop

_CONFIRMATIONS = 5


class _LongEnough(Stop):
    """The finding has had its share of shrinking."""


class Investigation:
    """Methods that run cases raise `Stop` past the runner's cutoff. What was learnt until then stays."""

    def __init__(self, case: Case, outcome: Outcome, runner: Runner, patience: float) -> None:
        """`patience` is how long a candidate must run to count as the same hang."""
        assert outcome.failure
        self.original = self.case = case
        self.failure: Failure = outcome.failure
        self.output = outcome.output
        self.blame = self.failure.blame
        self.flaky = False
        self._start = case, self.failure, self.output
        self._runner = runner
        self._timeout = patience if self.failure.verdict is Verdict.HANG else None

    def _run(self, case: Case, disabled: tuple[str, ...] = (), patient: bool = False) -> Outcome:
        if time.monotonic() > self._runner.cutoff:
            raise Stop
        outcome = self._runner.run(case, disabled=disabled, timeout=None if patient else self._timeout)
        if outcome.verdict is Verdict.INTERRUPTED:
            raise Stop
        return outcome

    def _same(self, outcome: Outcome) -> bool:
        return outcome.failure is not None and outcome.failure.symptom == self.failure.symptom

    def _adopt(self, case: Case) -> bool:
        outcome = self._run(case)
        if outcome.failure and self._same(outcome):
            self.case, self.failure, self.output = case, outcome.failure, outcome.output
            return True
        return False

    def recognise(self, findings: Iterable[Finding]) -> Finding | None:
        """The earlier finding that this is another sighting of. It takes a run or two, not a shrink."""
        for finding in findings:
            miscompiled = finding.signature == self._miscompilation(finding.signature.blame)
            if finding.failure.symptom != self.failure.symptom and not miscompiled:
                continue
            case: Case | None = self.case
            if finding.signature.ops:
                case = format_of(self.case).isolate(self.case, finding.signature.ops)
                if case is None or not self._same(self._run(case)):
                    continue
            searched = finding.blame != self.failure.blame
            if case and not (searched and self._same(self._run(case, finding.blame))):
                return finding
        return None

    def confirm(self) -> bool:
        """Whether it fails again in a new process, with the full time limit. Sets `flaky`."""
        for attempt in range(1 if self.failure.verdict is Verdict.HANG else _CONFIRMATIONS):
            self._runner.restart()
            if self._same(self._run(self.case, patient=True)):
                self.flaky |= attempt > 0
                return True
        self.flaky = True
        return False

    def confirm_shrunk(self) -> bool:
        """Like `confirm`. If what was shrunk is only slow, or failed by chance, go back to the original."""
        with suppress(Stop):
            if not self.confirm():
                if self.case is self._start[0]:
                    return False
                self.case, self.failure, self.output = self._start
                return self.confirm()
        return True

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
        if pipeline is None or self.flaky:
            return
        bare = self._run(self.case, ALL_PASSES)
        passes = () if self._same(bare) else bare.observations.passes.get(pipeline.name, ())
        self.blame = guilty(passes, lambda disabled: not self._same(self._run(self.case, disabled)))

    def _miscompilation(self, blame: tuple[str, ...]) -> Signature | None:
        """A pass that writes a wrong program shows as wrong outputs or as any error further on."""
        failure = self.failure
        if blame and failure.place.phase == "run" and failure.verdict in (Verdict.CRASH, Verdict.MISMATCH):
            return Signature(failure.place.compiler, Verdict.MISMATCH, blame=blame)
        return None

    def signature(self, test: str, backend: Backend | None) -> Signature:
        """A pass with one job identifies a bug, or else the stack and message, or else the shrunk program."""
        failure, blame, narrow = self.failure, self.blame, False
        if backend and blame != failure.blame:
            blame = tuple(sorted({backend.pass_aliases.get(name, name) for name in blame}))
            narrow = backend.broad_passes.isdisjoint(blame)
        if narrow and (signature := self._miscompilation(blame)):
            return signature
        ops = () if failure.key or narrow else tuple(sorted(set(format_of(self.case).ops(self.case))))
        return Signature(failure.place.compiler or test, failure.verdict, failure.key, blame, ops)
