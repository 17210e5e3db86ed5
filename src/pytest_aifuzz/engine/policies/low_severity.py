"""Moves time from the kinds of input that keep giving findings of low severity to those that users ship."""

from __future__ import annotations

import random
import time
from collections import Counter, defaultdict

import numpy as np

from ...core.case import Case
from ...core.format.properties import EMPTY, NOT_FINITE
from ...reporting.severity import HIGH_RANK, USUAL_DTYPES, Severity, severity_of, unusual_needs
from ...triage.pipeline import TriageResult
from .policy import Attempt, Policy

#: The share of the time that the findings of low severity of one kind may take before its cases are thinned out.
_ALLOWANCE = 0.05
#: However much they take, this share of its cases still runs, since the kind may have worse bugs too.
_LEAST_KEPT = 1 / 3
_HIGHEST_USUAL_RANK = 4


class LowSeverityThinning(Policy):
    """Skips some of the cases of a kind, the more the larger the share of the time that its low findings have taken.

    A kind is an unusual dtype, an empty tensor, a high rank or a value that is not finite, among a case's inputs.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        #: By kind, the seconds spent on cases that met a finding of low severity which needs it.
        self._spent: dict[str, float] = defaultdict(float)
        #: How many cases have been drawn, in all and by kind.
        self._cases = 0
        self._drawn: Counter[str] = Counter()
        self._rng = random.Random(0)

    def skips(self, case: Case) -> bool:
        if not self._spent:
            return False
        kinds = _kinds(case)
        self._cases += 1
        self._drawn.update(kinds)
        # If most cases are of one kind, the user has asked for it, and there is nothing else to spend the time on.
        spent = [self._spent.get(kind, 0.0) for kind in kinds if 2 * self._drawn[kind] <= self._cases]
        if not any(spent):
            return False
        return self._rng.random() >= max(_LEAST_KEPT, _ALLOWANCE * self._seconds / max(spent))

    def learn(self, attempt: Attempt, result: TriageResult) -> None:
        seconds = time.monotonic() - attempt.started
        self._seconds += seconds
        if result.sighting and severity_of(finding := result.sighting.stored.finding) is Severity.LOW:
            for kind in _kinds(attempt.case).intersection(unusual_needs(finding)):
                self._spent[kind] += seconds


def _kinds(case: Case) -> set[str]:
    """Return what is unusual about a case's inputs, by the keys of `unusual_needs`."""
    arrays = [x for x in case.inputs.values() if isinstance(x, np.ndarray)]
    kinds = {x.dtype.name for x in arrays} - USUAL_DTYPES
    if any(x.size == 0 for x in arrays):
        kinds.add(EMPTY)
    if any(x.ndim > _HIGHEST_USUAL_RANK for x in arrays):
        kinds.add(HIGH_RANK)
    if any(x.dtype.kind == "f" and not np.isfinite(x).all() for x in arrays):
        kinds.add(NOT_FINITE)
    return kinds
