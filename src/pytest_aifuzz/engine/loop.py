"""The loop of one item: draw a case, run it, triage it, and count it. Every heuristic is one of `policies`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from ..core.case import Case
from ..core.errors import HarnessError, UsageError
from ..core.outcome import Outcome, Verdict
from ..core.run_options import RunOptions
from ..oracles import verdicts
from ..stages import Cases
from ..stages.draw import Stream
from ..triage.pipeline import Triager, TriageResult
from .claims import Claims
from .policies.policy import Attempt, Policy
from .progress import Progress

#: With more failures that wait for their turn, further cases would only meet the same bug.
_MOST_WAITING = 16


@dataclass
class Loop:
    """Drives the cases of one item through the policies, the runner and triage."""

    cases: Cases
    run_case: Callable[[Case, RunOptions, float | None], Outcome]
    run_options: RunOptions
    triager: Triager
    policies: Sequence[Policy]
    progress: Progress
    stop_at_first_finding: bool = False
    claims: Claims = field(default_factory=Claims)
    #: When, by `time.monotonic`, to stop waiting for a claim.
    cutoff: float = math.inf
    _waiting: list[tuple[Attempt, Outcome]] = field(default_factory=list, init=False)

    def run(self, indices: Iterable[int]) -> None:
        """Run the cases with these indices, until they end or a policy or the listener says to stop."""
        for policy in self.policies:
            indices = policy.schedule(indices)
        for number, index in enumerate(indices):
            if any(policy.stops(number) for policy in self.policies) or not self.progress.is_wanted:
                break
            case = self._draw(index)
            if case is None or any(policy.skips(case) for policy in self.policies):
                continue

            attempt = Attempt(number, index, case, self.run_options)
            for policy in self.policies:
                policy.prepare(attempt)
            outcome = self.run_case(attempt.case, attempt.run_options, attempt.timeout)
            for policy in self.policies:
                outcome = policy.review(attempt, outcome)

            self._waiting.append((attempt, outcome))
            self._conclude_waiting(patiently=len(self._waiting) > _MOST_WAITING)
            if self._has_found_enough:
                break
        if self.progress.is_wanted:
            self._conclude_waiting(patiently=True)
        for policy in self.policies:
            policy.finish()

    @property
    def _has_found_enough(self) -> bool:
        return self.stop_at_first_finding and bool(self.progress.new_findings)

    def _conclude_waiting(self, patiently: bool) -> None:
        """Conclude the cases that have run, the latest first, but for failures whose symptom another worker has claimed.

        `patiently` waits for those for as long as the item's time allows, and then concludes them all the same.
        """
        still_waiting = []
        while self._waiting and not self._has_found_enough:
            attempt, outcome = self._waiting.pop()
            with ExitStack() as held:
                if outcome.failure:
                    with self.progress.timesheet.doing("starting"):
                        until = self.cutoff if patiently else 0.0
                        is_free = held.enter_context(self.claims.claim(outcome.failure, until))
                    if not (is_free or patiently):
                        attempt.was_postponed = True
                        still_waiting.append((attempt, outcome))
                        continue
                if attempt.was_postponed:  # The policies must not charge it for the cases in between.
                    attempt.started = time.monotonic()
                self._conclude(attempt, outcome)
        self._waiting = still_waiting[::-1]

    def _conclude(self, attempt: Attempt, outcome: Outcome) -> None:
        """Triage and count a case that has run, and follow it up."""
        result = self._triage(attempt.case, outcome)
        for policy in self.policies:
            policy.learn(attempt, result)
        self.progress.count_case(result.outcome)
        self._count_sighting(result)
        for policy in () if self._has_found_enough else self.policies:
            self._count_further(policy.follow_up(attempt, outcome, result))

    def _draw(self, index: int) -> Case | None:
        try:
            case = self.cases.case(index)
        except Exception as error:
            # A stream may be the user's strategy. A fault of ours in one case must not cost the rest of the budget.
            if isinstance(self.cases, Stream) or isinstance(error, UsageError | HarnessError):
                raise
            self.progress.count_case(verdicts.of_our_error(error))
            return None
        if case is None:
            self.progress.count_case(verdicts.of_rejected_draw())
        return case

    def _triage(self, case: Case, outcome: Outcome) -> TriageResult:
        if not outcome.failure:
            return TriageResult(outcome)
        errors: list[Outcome] = []
        with surviving_our_faults(errors.append), self.progress.timesheet.doing("shrinking"):
            return self.triager.triage(case, outcome)
        return TriageResult(errors[0])

    def _count_sighting(self, result: TriageResult) -> None:
        if result.sighting:
            self.progress.count_sighting(result.sighting)
            for policy in self.policies:
                policy.note_finding(result.sighting.stored.finding)

    def _count_further(self, results: Iterable[TriageResult]) -> None:
        """Count what else a case has led to. A failure that another one hid is a sighting, but not a case."""
        with surviving_our_faults(self.progress.count_case), self.progress.timesheet.doing("shrinking"):
            for result in results:
                self._count_sighting(result)
                if result.outcome.verdict is Verdict.ERROR and not result.sighting:
                    self.progress.count_case(result.outcome)


@contextmanager
def surviving_our_faults(count: Callable[[Outcome], None]) -> Iterator[None]:
    """Count a fault of ours during triage as an error. The unshrunk finding is on disk, and the run goes on."""
    try:
        yield
    except (UsageError, HarnessError):
        raise
    except Exception as error:
        count(verdicts.of_our_error(error))
