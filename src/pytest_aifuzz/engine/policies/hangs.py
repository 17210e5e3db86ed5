"""Keeps a hang that is on record from eating the budget, by waiting only a little for cases like it."""

from __future__ import annotations

import time
from collections import deque

from ...core.outcome import Outcome, Verdict
from ...core.target import FuzzTarget
from ...triage.pipeline import Triager
from .policy import Attempt, Policy

#: How many of the latest passing cases are remembered, and how long one is taken to last until there are any.
_REMEMBERED, _USUAL_SECONDS = 200, 0.2
#: A known hang shows within this many times a slow passing case, and these seconds at least.
_MARGIN, _LEAST_SECONDS = 10, 0.25


class HangPatience(Policy):
    """Learns how long passing cases take, and gives a case with the operators of a known hang a limit to match."""

    def __init__(self, target: FuzzTarget, triager: Triager) -> None:
        self._full_limit = target.limits.timeout
        self._triager = triager
        self._durations: deque[float] = deque(maxlen=_REMEMBERED)
        self._started = 0.0

    def patience(self) -> float:
        """Return seconds that are far more than passing cases take, but usually far less than the full limit."""
        durations = sorted(self._durations)
        slow = durations[len(durations) * 9 // 10] if durations else _USUAL_SECONDS
        return min(self._full_limit, max(_LEAST_SECONDS, _MARGIN * slow))

    def prepare(self, attempt: Attempt) -> None:
        attempt.timeout = self._triager.time_limit(attempt.case)
        self._started = time.monotonic()

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        if outcome.verdict is Verdict.PASS:
            self._durations.append(time.monotonic() - self._started)
        return outcome
