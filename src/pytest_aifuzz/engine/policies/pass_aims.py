"""Reports whether cases fire the passes that they were made for."""

from __future__ import annotations

from msgspec.structs import replace

from ...core.case import aim_of
from ...core.events import AimChecked, PassesListed
from ...core.outcome import VERDICTS, Outcome
from ...core.target import FuzzTarget
from ...triage.pipeline import TriageResult
from ..progress import Progress
from .policy import Attempt, Policy


class PassAims(Policy):
    """Asks the compiler once which passes it can report, and then checks each case that aims at one of them."""

    def __init__(self, target: FuzzTarget, progress: Progress) -> None:
        self._target = target
        self._progress = progress
        self._must_ask = target.backend is not None and target.stage != "load"
        self._watched: set[str] = set()

    def prepare(self, attempt: Attempt) -> None:
        if self._must_ask:
            attempt.run_options = replace(attempt.run_options, list_passes=True)

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        if outcome.observations.watched is not None:
            self._must_ask, self._watched = False, set(outcome.observations.watched)
            wanted = self._watched.intersection(self._target.passes or self._watched)
            self._progress.emit(PassesListed(self._target.name, wanted))
        return outcome

    def learn(self, attempt: Attempt, result: TriageResult) -> None:
        aim, outcome, name = aim_of(attempt.case), result.outcome, self._target.name
        wanted = self._watched.intersection(aim.passes)
        if wanted and not aim.near_miss and outcome.verdict in VERDICTS:
            fired = not wanted.isdisjoint(outcome.observations.fired.get(name, ()))
            self._progress.emit(AimChecked(name, fired))
