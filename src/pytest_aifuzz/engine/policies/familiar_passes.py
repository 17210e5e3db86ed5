"""Stops paying to see a pass fire, once it has often been seen to."""

from __future__ import annotations

from collections import Counter

from msgspec.structs import replace

from ...core.case import aim_of
from ...core.outcome import Outcome
from .policy import Attempt, Policy

_OFTEN = 20


class FamiliarPasses(Policy):
    """Tells the compiler which passes have often fired, but for those that the case is meant to fire."""

    def __init__(self) -> None:
        self._fired: Counter[str] = Counter()
        self._familiar: list[str] = []

    def prepare(self, attempt: Attempt) -> None:
        aim = aim_of(attempt.case)
        meant = () if aim.near_miss else aim.passes
        familiar = tuple(name for name in self._familiar if name not in meant)
        attempt.run_options = replace(attempt.run_options, familiar_passes=familiar)

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        for names in outcome.observations.fired.values():
            self._fired.update(names)
            self._familiar += [name for name in names if self._fired[name] == _OFTEN]
        return outcome
