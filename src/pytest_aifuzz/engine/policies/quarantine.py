"""Keeps a mined pattern that fails by itself from becoming a finding.

The test that it was mined from may be made of stubs, may show a meaning that its pass changes on purpose, or may be
older than the compiler.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ...core import notices
from ...core.case import Case, RecordedPattern, aim_of
from ...core.outcome import Outcome, Verdict
from ...core.run_options import Runner, RunOptions
from ...core.target import FuzzTarget
from ...results.set_aside import SetAside
from ...triage.dismissals import Dismissal
from .policy import Attempt, Policy


class PatternQuarantine(Policy):
    """Runs a mined pattern alone the first time that a case with it fails, and sets it aside if it fails too."""

    def __init__(self, target: FuzzTarget, runner: Runner, directory: Path, skipping: bool) -> None:
        """With `skipping`, later cases with such a pattern are not run at all."""
        self._runner = runner
        self._run_options = RunOptions(tolerance=target.tolerance)
        self._set_aside = SetAside(directory, target.name)
        self._skipping = skipping
        #: By pattern that has been tried in this run, why it is set aside, or "".
        self._reasons: dict[str, str] = {}

    def skips(self, case: Case) -> bool:
        return self._skipping and any(
            self._reasons.get(pattern.id) for pattern in aim_of(case).mined_patterns
        )

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        is_suspect = outcome.failure is not None or outcome.verdict is Verdict.UNSUPPORTED
        for pattern in aim_of(attempt.case).mined_patterns:
            # One that an earlier run has set aside is tried again, since the compiler may have been mended.
            if pattern.id not in self._reasons and (is_suspect or self._set_aside.has(pattern)):
                alone = self._runner.run(pattern.case, self._run_options)
                if alone.verdict is Verdict.INTERRUPTED:
                    return alone
                self._record(pattern, alone)
            if is_suspect and (reason := self._reasons[pattern.id]):
                return Dismissal.FAULTY_PATTERN.outcome(reason, pattern.case.origin)
        return outcome

    def _record(self, pattern: RecordedPattern, alone: Outcome) -> None:
        reason = ""
        if alone.failure:
            reason = alone.failure.message
        elif alone.verdict is Verdict.UNSUPPORTED:
            reason = alone.reason
        self._reasons[pattern.id] = reason
        with suppress(OSError):
            if reason:
                folder = self._set_aside.folder
                notices.warn(
                    f"mined patterns that fail by themselves are set aside; the reasons are in {folder}"
                )
                self._set_aside.add(pattern, reason)
            else:
                self._set_aside.remove(pattern)
