"""Reports how each recorded instance of stage load has done, for the table of operators and for later runs."""

from __future__ import annotations

from ...core.events import InstanceFinished
from ...core.outcome import Verdict
from ...core.target import FuzzTarget
from ...triage.pipeline import TriageResult
from ..progress import Progress
from .policy import Attempt, Policy


class InstanceReporting(Policy):
    """Emits an event for each case that comes from a recorded instance, once it has been run in full."""

    def __init__(self, target: FuzzTarget, progress: Progress) -> None:
        self._target = target
        self._progress = progress

    def learn(self, attempt: Attempt, result: TriageResult) -> None:
        outcome, lineage = result.outcome, attempt.lineage
        if lineage is None or outcome.verdict is Verdict.IMPORTED:
            return
        event = InstanceFinished(
            test=self._target.test,
            target=self._target.name,
            operator=lineage.operator,
            instance=lineage.instance,
            varied=lineage.varied,
            verdict=outcome.verdict,
            trimmed=outcome.observations.trimmed > 0,
            reason=outcome.reason,
        )
        self._progress.emit(event)
