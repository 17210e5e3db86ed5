"""Learns which conditions of production a failure needs, such as several threads or a second run."""

from __future__ import annotations

from msgspec.structs import replace

from ..core.case import Case
from ..core.outcome import Outcome, Verdict
from ..core.pipeline import PRODUCTION, THREADS
from ..core.run_options import Runner, RunOptions
from ..core.target import FuzzTarget
from .investigation import Investigation

#: Whether threads meet depends on what else the machine does, so a race can miss a whole series of runs.
_TRIES = 8


def without_production(case: Case, outcome: Outcome, runner: Runner, run_options: RunOptions) -> Outcome:
    """For a failure in production, return that of an earlier pipeline if there is one, and else `outcome`.

    While fuzzing, some earlier pipelines are left out, and production takes the place of a route's own build.
    """
    pipeline = outcome.failure.site.pipeline if outcome.failure else None
    if pipeline is None or pipeline.name != PRODUCTION:
        return outcome
    # Without its optimiser, a route would seem to be free of that optimiser's bugs.
    as_shipped = run_options.as_shipped or bool(pipeline.export)
    earlier = runner.run(case, replace(run_options, skip_production=True, as_shipped=as_shipped))
    return earlier if earlier.failure else outcome


def drop_needless(investigation: Investigation) -> None:
    """Go on without each condition that the failure does not need. From here on, the others are part of the bug."""
    pipeline = investigation.failure.site.pipeline
    if pipeline is None or pipeline.name != PRODUCTION:
        return
    for name in pipeline.conditions:
        _try(investigation, tuple(other for other in investigation.failure.conditions if other != name))
    investigation.start = investigation.case, investigation.outcome


def _try(investigation: Investigation, conditions: tuple[str, ...]) -> None:
    """Go on with these conditions if the failure comes under them."""
    before = investigation.run_options
    investigation.run_options = replace(before, conditions=conditions)
    for _ in range(_TRIES if THREADS in conditions else 1):
        if investigation.same(outcome := investigation.run(investigation.case)):
            investigation.take(investigation.case, outcome)
            return
    investigation.run_options = before


def phrases(investigation: Investigation, target: FuzzTarget, confirmed: bool) -> list[str]:
    """Return what the failure needs of production, in words, and for a race how often it strikes.

    If it is not `confirmed`, a run without some condition has proved nothing.
    """
    failure = investigation.failure
    if not (target.backend and failure.conditions):
        return []
    known = target.backend._conditions(investigation.case)
    conditions = [known[name] for name in failure.conditions]
    verb = "is right" if failure.verdict is Verdict.MISMATCH else "gets through"
    if confirmed:
        found = [f"only {condition.phrase}; {condition.ordinary} {verb}" for condition in conditions]
    else:
        found = [f"met {condition.phrase}" for condition in conditions]
    if failure.is_race:
        found.append(f"a race: {failure.wrong_runs} of {failure.runs} runs on the same inputs were wrong")
    return found
