"""Keeps the kinds of node that the compiler has declined from being sent to it again."""

from __future__ import annotations

from contextlib import suppress

from ...core.case import Case, aim_of, with_aim
from ...core.errors import Unevaluable
from ...core.format import format_of
from ...core.outcome import Outcome
from .policy import Attempt, Policy


class DeclinedNodes(Policy):
    """Cuts those nodes out before a case runs, and skips a case that has no others.

    The oracle would cut them too. But it has to compute the graph's values again, and forgets with each new child.
    """

    def __init__(self) -> None:
        #: By `Format.support_keys`.
        self._declined: set[str] = set()
        #: For the latest case, the nodes that stay, or None if all do.
        self._kept: set[int] | None = None

    def skips(self, case: Case) -> bool:
        self._kept = None
        if self._declined:
            with suppress(Unevaluable):
                keys = format_of(case).support_keys(case)
                if not self._declined.isdisjoint(keys):
                    self._kept = {index for index, key in enumerate(keys) if key not in self._declined}
        return self._kept == set()

    def prepare(self, attempt: Attempt) -> None:
        case = attempt.case
        with suppress(Unevaluable):
            if self._kept and (rest := format_of(case).cut(case).build(self._kept)):
                attempt.case = with_aim(rest, aim_of(case)._replace(near_miss=True))

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        self._declined.update(outcome.observations.declined)
        return outcome
