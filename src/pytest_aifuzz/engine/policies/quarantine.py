"""Keeps a mined pattern that fails by itself from becoming a finding.

A test may be made of stubs, or show a meaning that its pass changes on purpose, or be older than the compiler.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from ...core.case import Case, RecordedPattern, aim_of
from ...core.files import write_atomically
from ...core.files.private_paths import without_paths
from ...core.outcome import Outcome, Verdict
from ...core.target import FuzzTarget
from ...stages.high.mined import FOLDER
from ...triage.dismissals import Dismissal

SCHEMA = 1


class Reason(msgspec.Struct, kw_only=True):
    schema: int = SCHEMA
    pattern: str
    origin: str
    #: The compiler, or the test.
    subject: str
    reason: str


class PatternQuarantine:
    """A pattern is tried alone only once a case with it fails, and anew in each run."""

    def __init__(
        self,
        subject: FuzzTarget,
        run: Callable[[Case], Outcome],
        directory: Path,
        warn: Callable[[str], None],
    ) -> None:
        self._subject = subject.name
        self._run = run
        self._folder = directory / FOLDER / "set-aside"
        self._warn = warn
        #: By pattern, why it is set aside, or "".
        self._reasons: dict[str, str] = {}

    def avoids(self, case: Case) -> bool:
        return any(self._reasons.get(donor.id) for donor in aim_of(case).donors)

    def review(self, case: Case, outcome: Outcome) -> Outcome:
        suspect = outcome.failure is not None or outcome.verdict is Verdict.UNSUPPORTED
        for donor in aim_of(case).donors:
            if donor.id not in self._reasons and (suspect or self._path(donor).exists()):
                if (alone := self._run(donor.case)).verdict is Verdict.INTERRUPTED:
                    return alone
                self._note(donor, alone)
            if suspect and (reason := self._reasons[donor.id]):
                return Dismissal.FAULTY_PATTERN.outcome(reason, donor.case.origin)
        return outcome

    def _path(self, donor: RecordedPattern) -> Path:
        return self._folder / f"{donor.id}-{hashlib.sha256(self._subject.encode()).hexdigest()[:6]}.json"

    def _note(self, donor: RecordedPattern, alone: Outcome) -> None:
        declined = alone.reason if alone.verdict is Verdict.UNSUPPORTED else ""
        reason = self._reasons[donor.id] = alone.failure.message if alone.failure else declined
        with suppress(OSError):
            if not reason:
                self._path(donor).unlink(missing_ok=True)
                return
            self._warn(
                f"mined patterns that fail by themselves are set aside; the reasons are in {self._folder}"
            )
            record = Reason(
                pattern=donor.id,
                origin=donor.case.origin,
                subject=self._subject,
                reason=without_paths(reason),
            )
            write_atomically(self._path(donor), msgspec.json.format(msgspec.json.encode(record)) + b"\n")
