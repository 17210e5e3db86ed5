"""Keeps bugs that are already on record from hiding others."""

from __future__ import annotations

import random
from collections import Counter

from ...core.case import Case
from ...core.finding import Finding
from ...core.format import format_of
from ...triage.recognition import may_show
from ...triage.remainders import without_operators

_MOST = 0.9
#: An operator that has wasted n times this much gets one in n of its turns.
_WASTE_SECONDS = 0.5


class KnownBugAvoider:
    """Cuts a finding's operators out before a case runs, the more often the more surely they lead to it.

    They stay in a case that lacks something which the finding needs, since that case can only show another bug.
    """

    def __init__(self) -> None:
        self._findings: dict[str, Finding] = {}
        self._met: Counter[str] = Counter()
        self._risked: Counter[str] = Counter()
        self._wasted: dict[str, float] = {}
        self._rng = random.Random(0)

    def wasted(self, operator: str, seconds: float) -> None:
        """A case of this one operator was declined, or met a bug that was on record."""
        self._wasted[operator] = self._wasted.get(operator, 0) + seconds

    def avoids(self, operator: str) -> bool:
        return self._rng.random() * self._wasted.get(operator, 0) > _WASTE_SECONDS

    def met(self, finding: Finding) -> None:
        self._findings[finding.id] = finding
        self._met[finding.id] += 1

    def steer(self, case: Case) -> Case:
        ops = set(format_of(case).ops(case))
        for id, finding in self._findings.items():
            if ops.issuperset(finding.ops):
                # Some cases are always let through: the operators may have other bugs too.
                odds = min(_MOST, self._met[id] / (self._risked[id] + 2))
                if self._rng.random() >= odds:
                    self._risked[id] += 1
                elif may_show(finding, case) and (rest := without_operators(case, finding)):
                    case = rest
                    ops = set(format_of(case).ops(case))
        return case
