"""Keeps bugs that are already on record from hiding others."""

from __future__ import annotations

import random
from collections import Counter

from ..core.case import Case, format_of
from ..core.finding import Finding

_MOST = 0.9


def around(case: Case, finding: Finding) -> Case | None:
    """`case` without the operators of the finding, if anything is left."""
    format = format_of(case)
    ops = format.ops(case)
    kept = {index for index, op in enumerate(ops) if op not in finding.ops}
    return format.cut(case).build(kept) if 0 < len(kept) < len(ops) else None


class Steering:
    """Cuts a finding's operators out before a case runs, the more often the more surely they lead to it."""

    def __init__(self) -> None:
        self._findings: dict[str, Finding] = {}
        self._met: Counter[str] = Counter()
        self._risked: Counter[str] = Counter()
        self._rng = random.Random(0)

    def met(self, finding: Finding) -> None:
        self._findings[finding.id] = finding
        self._met[finding.id] += 1

    def steer(self, case: Case) -> Case:
        ops = set(format_of(case).ops(case))
        for id, finding in self._findings.items():
            if ops.issuperset(finding.ops):
                # Some cases are always let through: the operators may have other bugs too.
                odds = min(_MOST, self._met[id] / (self._risked[id] + 2))
                if self._rng.random() < odds and (rest := around(case, finding)):
                    case = rest
                    ops = set(format_of(case).ops(case))
                else:
                    self._risked[id] += 1
        return case
