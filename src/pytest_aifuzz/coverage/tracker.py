"""Runs cases under probes, and tells what each was the first to reach."""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import combinations

from msgspec.structs import replace

from ..core import notices
from ..core.case import Case
from ..core.errors import UsageError
from ..core.events import Coverage
from ..core.outcome import Failure, Outcome, Verdict
from ..core.run_options import Runner, RunOptions
from ..core.target import FuzzTarget
from .branches import lines_of
from .signals import CODE, PASSES, Feedback, kind_of

#: After this many failures that only probes bring about, they stay out.
_STRIKES = 3
#: These are missed only by those who name them.
_RARE = ("gcov",)


class CoverageTracker:
    """Wraps a runner for one fuzz test. It keeps what has been reached, and drops probes that do not work."""

    def __init__(self, feedback: Feedback, target: FuzzTarget, runner: Runner, isolated: bool) -> None:
        self._unreported = Coverage()
        #: By kind, how many places the latest case was the first to reach.
        self.novelty: Counter[str] = Counter()
        self._feedback = feedback
        self._target = target
        self._runner = runner
        self._seen: dict[str, set[int | str]] = {}
        self._strikes = 0
        #: Symptoms that have shown without probes.
        self._genuine: set[tuple[str, ...]] = set()
        backend = target.backend
        unwanted = ("python",) if backend and backend.thin_python and not feedback.named else ()
        self._probes = tuple(name for name in CODE if name in feedback.signals and name not in unwanted)
        if not backend:
            self._drop(("native", "gcov"), "the test does not take the `compiler` fixture", quietly=True)
        if not isolated:
            self._drop(CODE, "probes need a child process, and isolation is off")

    def run(self, case: Case, run_options: RunOptions, timeout: float | None) -> Outcome:
        """Run the case under probes. A failure is run again without them before it counts."""
        outcome = self._run(case, run_options, timeout)
        self.novelty = self._absorb(outcome)
        return outcome

    def take_unreported(self) -> Coverage:
        """Return what has been learnt since the last call."""
        coverage, self._unreported = self._unreported, Coverage()
        return coverage

    def _run(self, case: Case, run_options: RunOptions, timeout: float | None) -> Outcome:
        """Return the outcome of a case, and drop the probes that turn out to be missing."""
        is_traced = run_options.tracing is not None and run_options.tracing.replaces_probe
        if not (probes := tuple(name for name in self._probes if not (is_traced and name == "python"))):
            return self._runner.run(case, run_options, timeout)
        probed = replace(run_options, probes=probes)
        outcome = self._runner.run(case, probed, timeout)
        seen = outcome.observations
        lost = [name for name in self._probes if name in seen.missing]
        for name in lost:
            self._drop((name,), seen.missing[name], quietly=name in _RARE)
        if lost and seen.disturbed_by_probes:
            self._runner.restart()
            return self._run(case, run_options, timeout)
        return self._confirmed(
            outcome, lambda options: self._runner.run(case, options, timeout), run_options, probed
        )

    def _confirmed(
        self, outcome: Outcome, run: Callable[[RunOptions], Outcome], unprobed: RunOptions, probed: RunOptions
    ) -> Outcome:
        """Return the outcome that counts. For a new failure under probes, that takes a run without them."""
        failure = outcome.failure
        # Triage runs without probes, and drops a hang that does not come again.
        if not failure or failure.verdict is Verdict.HANG or failure.symptom in self._genuine:
            return outcome
        plain = run(unprobed)
        plain.observations.reached = outcome.observations.reached
        if plain.failure:
            self._genuine.add(plain.failure.symptom)
            return plain
        if plain.verdict is Verdict.INTERRUPTED:
            return plain
        if not self._caused_by_probes(failure, lambda: run(probed)):
            return outcome
        self._strikes += 1
        if self._strikes == _STRIKES:
            notices.warn(f"probes are off for {self._target.name}, since only with them: {failure.message}")
            self._drop(CODE, "cases failed only under probes")
        return plain

    def _caused_by_probes(self, failure: Failure, again: Callable[[], Outcome]) -> bool:
        """Return whether the probes have caused a failure that does not show without them, or it is just flaky.

        Breakpoints are hit, and cost memory, only once, so those two symptoms cannot be tried again.
        """
        if failure.verdict is Verdict.MEMORY or failure.signal == signal.SIGTRAP:
            return True
        outcome = again()
        return outcome.failure is not None or outcome.verdict is Verdict.INTERRUPTED

    def _drop(self, signals: Iterable[str], reason: str, quietly: bool = False) -> None:
        """Do without these signals from now on, or raise `UsageError` if the user has asked for one of them."""
        for name in signals:
            if name not in self._probes:
                continue
            if self._feedback.named:
                raise UsageError(
                    f"--aifuzz-feedback: {name} is not available for {self._target.name}: {reason}"
                )
            self._probes = tuple(other for other in self._probes if other != name)
            if not quietly:
                self._unreported.missing[name] = reason

    def _absorb(self, outcome: Outcome) -> Counter[str]:
        """Add what a case has reached to what is known, and return how much of it was new, by kind."""
        reached: dict[str, Iterable[int | str]] = {**outcome.observations.reached}
        if "python" in self._probes:  # The probe sees nothing while a tracer has its place.
            reached |= {
                f"python:{file}": lines_of(taken) for file, taken in outcome.observations.branches.items()
            }
        if PASSES in self._feedback.signals:
            fired = [name for names in outcome.observations.fired.values() for name in names]
            reached |= {PASSES: fired, "pairs": map(" ".join, combinations(fired, 2))}
        counts: Counter[str] = Counter()
        for unit, places in reached.items():
            seen = self._seen.setdefault(unit, set())
            if new := set(places) - seen:
                seen |= new
                self._unreported.reached.setdefault(unit, set()).update(new)
                counts[kind_of(unit)] += len(new)
        return counts
