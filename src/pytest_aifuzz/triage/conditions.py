"""Learns which conditions of production a failure needs, such as several threads or a second run."""

from __future__ import annotations

from msgspec.structs import replace

from ..core.outcome import Verdict
from ..core.pipeline import PRODUCTION, THREADS
from ..core.target import FuzzTarget
from .investigation import Investigation

#: Whether threads meet depends on what else the machine does, so a race can miss a whole series of runs.
_TRIES = 8


def drop_needless(investigation: Investigation) -> None:
    """Go on without each condition that the failure does not need. From here on, the others are part of the bug."""
    pipeline = investigation.failure.site.pipeline
    if pipeline is None or pipeline.name != PRODUCTION:
        return
    for name in pipeline.conditions:
        had = investigation.run_options
        fewer = tuple(other for other in investigation.failure.conditions if other != name)
        investigation.run_options = replace(had, conditions=fewer)
        outcomes = (investigation.run(investigation.case) for _ in range(_TRIES if THREADS in fewer else 1))
        if outcome := next(filter(investigation.same, outcomes), None):
            investigation.take(investigation.case, outcome)
        else:
            investigation.run_options = had
    investigation.start = investigation.case, investigation.outcome


def phrases(investigation: Investigation, target: FuzzTarget) -> list[str]:
    """Return what the failure needs of production, in words, and for a race how often it strikes."""
    failure = investigation.failure
    if not (target.backend and failure.conditions):
        return []
    known = target.backend._conditions(investigation.case)
    verb = "is right" if failure.verdict is Verdict.MISMATCH else "gets through"
    found = [f"only {known[name].phrase}; {known[name].ordinary} {verb}" for name in failure.conditions]
    if failure.is_race:
        found.append(f"a race: {failure.wrong_runs} of {failure.runs} runs on the same inputs were wrong")
    return found
