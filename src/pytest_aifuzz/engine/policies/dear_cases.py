"""Keeps the largest cases affordable, since each of them costs as much as many small ones."""

from __future__ import annotations

import time

from ...core.case import Case
from ...core.format import format_of
from ...core.outcome import Outcome
from ...oracles.production import input_elements
from .policy import Attempt, Policy

#: A case is dear from this many elements in its inputs on, or from this many nodes.
_ELEMENTS, _NODES = 2**16, 50
#: The share of the time that dear cases may take.
_ALLOWANCE = 0.2
#: From this many cases on, the common kernels have all met dear cases, and those get this share.
_SETTLED_AFTER, _SETTLED_ALLOWANCE = 3000, 0.1


class DearCaseRationing(Policy):
    """Skips dear cases while they have had more than their share of the time that cases have run for."""

    def __init__(self) -> None:
        self._allowed_seconds = self._dear_seconds = 0.0
        self._cases = self._dear_cases = 0
        self._is_dear = False

    def skips(self, case: Case) -> bool:
        self._is_dear = input_elements(case) >= _ELEMENTS or len(format_of(case).ops(case)) >= _NODES
        self._cases += 1
        self._dear_cases += self._is_dear
        # If a third of the cases are dear, the user has asked for such.
        is_rationed = self._is_dear and 3 * self._dear_cases < self._cases
        return is_rationed and self._dear_seconds > self._allowed_seconds

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        seconds = time.monotonic() - attempt.started
        allowance = _ALLOWANCE if self._cases < _SETTLED_AFTER else _SETTLED_ALLOWANCE
        self._allowed_seconds += allowance * seconds
        if self._is_dear:
            self._dear_seconds += seconds
        return outcome
