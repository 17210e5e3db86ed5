"""Tests the importer of a compiler with slow builds on far more cases than there is time to build."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ...core.format import load_format
from ...core.outcome import Verdict
from ...core.target import FuzzTarget
from ...triage.pipeline import TriageResult
from .policy import Attempt, Policy

#: The share of the time that goes to cases which are only imported.
_SWEEP_SHARE = 0.3


def has_slow_builds(target: FuzzTarget) -> bool:
    """Say whether the importer is what is tested, and importing a case costs far less than building it."""
    backend = target.backend
    if target.stage != "load" or backend is None or load_format(target.format).needs_export:
        return False
    return backend.slow_builds and not backend._python


class ImportSweep(Policy):
    """Lets a sweep of the importer run ahead. Each case that the importer takes comes again later, to be built."""

    def __init__(self) -> None:
        self._imported: deque[int] = deque()
        self._is_sweeping = False

    def schedule(self, indices: Iterable[int]) -> Iterator[int]:
        fresh, began, swept = iter(indices), time.monotonic(), 0.0
        while True:
            start = time.monotonic()
            sweep_is_due = swept < _SWEEP_SHARE * (start - began)
            if (sweep_is_due or not self._imported) and (index := next(fresh, None)) is not None:
                self._is_sweeping = sweep_is_due
                yield index
                if sweep_is_due:
                    swept += time.monotonic() - start
            elif self._imported:
                self._is_sweeping = False
                yield self._imported.popleft()
            else:
                return

    def prepare(self, attempt: Attempt) -> None:
        attempt.run_options = replace(attempt.run_options, import_only=self._is_sweeping)

    def learn(self, attempt: Attempt, result: TriageResult) -> None:
        if result.outcome.verdict is Verdict.IMPORTED:
            self._imported.append(attempt.index)
