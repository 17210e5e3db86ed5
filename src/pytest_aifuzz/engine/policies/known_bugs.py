"""Keeps bugs that are already on record from hiding others, and from taking up the budget."""

from __future__ import annotations

import random
import time
from collections import Counter, defaultdict

from ...core.case import Case, aim_of, lineage, with_aim
from ...core.finding import Finding
from ...core.format import format_of
from ...core.outcome import Verdict
from ...triage.pipeline import TriageResult
from ...triage.recognition import may_show
from ...triage.remainders import without_operators
from .policy import Attempt, Policy

#: The highest chance of cutting a finding's operators out. The rest is let through, as they may have other bugs.
_MOST_CUT = 0.9
#: An operator that has wasted n times this much gets one in n of its turns.
_WASTE_SECONDS = 0.5
_FRUITLESS = (Verdict.UNSUPPORTED, Verdict.EXPORT_FAILED, Verdict.OLD)


class KnownBugAvoider(Policy):
    """Cuts a finding's operators out before a case runs, the more often the more surely they lead to it.

    They stay in a case that lacks something which the finding needs, since that case can only show another bug.
    In stage load, where a case is one operator, it skips cases of the operators that have wasted time.
    """

    def __init__(self) -> None:
        self._findings: dict[str, Finding] = {}
        #: By finding, how often it has been met, and how many cases with its operators were let through.
        self._met: Counter[str] = Counter()
        self._let_through: Counter[str] = Counter()
        #: By operator, the seconds spent on cases that were declined or met a bug on record.
        self._wasted: dict[str, float] = defaultdict(float)
        self._rng = random.Random(0)

    def skips(self, case: Case) -> bool:
        source = lineage(case)
        return source is not None and self._rng.random() * self._wasted[source.operator] > _WASTE_SECONDS

    def prepare(self, attempt: Attempt) -> None:
        rest = self.without_known_bugs(attempt.case)
        if rest is not attempt.case:
            attempt.case = with_aim(rest, aim_of(attempt.case)._replace(near_miss=True))

    def without_known_bugs(self, case: Case) -> Case:
        """Return the case, or by chance what is left of it without the operators of findings."""
        ops = set(format_of(case).ops(case))
        for id, finding in self._findings.items():
            if not ops.issuperset(finding.ops):
                continue
            chance = min(_MOST_CUT, self._met[id] / (self._let_through[id] + 2))
            if self._rng.random() >= chance:
                self._let_through[id] += 1
            elif may_show(finding, case) and (rest := without_operators(case, finding)):
                case = rest
                ops = set(format_of(case).ops(case))
        return case

    def learn(self, attempt: Attempt, result: TriageResult) -> None:
        met_before = result.sighting is not None and result.sighting.stored.finding.id in self._findings
        if attempt.lineage and (met_before or result.outcome.verdict in _FRUITLESS):
            self._wasted[attempt.lineage.operator] += time.monotonic() - attempt.started

    def note_finding(self, finding: Finding) -> None:
        self._findings[finding.id] = finding
        self._met[finding.id] += 1
