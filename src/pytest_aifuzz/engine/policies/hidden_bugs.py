"""Looks for the other bugs of a case, which its first failure or a declined node has hidden."""

from __future__ import annotations

import time
from collections.abc import Iterator

from msgspec.structs import replace

from ...core.case import Case
from ...core.outcome import FailureSite, Outcome, Verdict
from ...core.run_options import Runner, RunOptions
from ...core.target import FuzzTarget
from ...triage.investigation import whole_route
from ...triage.pipeline import Triager, TriageResult
from ..budget import TimeSlice
from .policy import Attempt, Policy


class HiddenBugs(Policy):
    """Follows a case up with what only the change declines, with the case minus its bug, and with later routes."""

    def __init__(
        self,
        target: FuzzTarget,
        runner: Runner,
        run_options: RunOptions,
        triager: Triager,
        time_slice: TimeSlice,
    ) -> None:
        self._backend = target.backend
        self._runner = runner
        self._run_options = run_options
        self._triager = triager
        self._slice = time_slice

    def follow_up(self, attempt: Attempt, outcome: Outcome, result: TriageResult) -> Iterator[TriageResult]:
        yield from self._triager.newly_declined(attempt.case, result.outcome)
        if result.sighting:
            yield from self._triager.hidden_by(result, attempt.run_options, self._slice.end)
        if outcome.failure and (result.sighting or result.outcome.verdict is Verdict.OLD):
            yield from self._later_routes(attempt.case, outcome.failure.site)

    def _later_routes(self, case: Case, site: FailureSite) -> Iterator[TriageResult]:
        """Try the routes that come after the one which has failed, since they do not depend on it."""
        if not (self._backend and site.pipeline and site.pipeline.export):
            return
        routes = list(self._backend._pipelines_for(case, self._run_options))
        if site.pipeline not in routes:
            return
        for route in routes[routes.index(site.pipeline) + 1 :]:
            if time.monotonic() < self._slice.end:
                run_options = replace(self._run_options, focus=whole_route(replace(site, pipeline=route)))
                yield self._triager.triage(case, self._runner.run(case, run_options))
