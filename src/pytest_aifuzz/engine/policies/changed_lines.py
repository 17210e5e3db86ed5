"""Reports what a test aims at for `--aifuzz-changed`, and which of the changed lines its cases reach."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from ...core.events import ChangeCoverage, ChangeCovered
from ...core.outcome import Outcome
from ...core.run_options import Tracing
from ...core.settings import Lead
from ...coverage.branches import lines_of
from ...coverage.change.aims import ChangedLines
from ...coverage.change.reading import Change
from ...coverage.signals import kind_of
from ..progress import Progress
from .policy import Attempt, Policy


class ChangedLineReporting(Policy):
    """Has the changed files traced in every case, and emits each changed line when it is first reached."""

    def __init__(self, change: Change, leads: Sequence[Lead], progress: Progress) -> None:
        self._revision = change.revision
        self._lines = ChangedLines(change)
        self._progress = progress
        self._reached: dict[str, set[int]] = {}
        coverage = ChangeCoverage(
            change.revision,
            operators={op for lead in leads for group in lead.groups for op in group},
            passes={name for lead in leads for name in lead.passes},
            lines={file.path: set(file.lines) for file in change.files if not file.is_test},
        )
        progress.emit(ChangeCovered(coverage))

    def prepare(self, attempt: Attempt) -> None:
        if self._lines.endings and attempt.run_options.tracing is None:
            tracing = Tracing(passes=False, files=self._lines.endings)
            attempt.run_options = replace(attempt.run_options, tracing=tracing)

    def review(self, attempt: Attempt, outcome: Outcome) -> Outcome:
        seen = outcome.observations
        # A compiler in another interpreter cannot be traced, but its probe reports lines too.
        probed = {
            unit.partition(":")[2]: set(places)
            for unit, places in seen.reached.items()
            if kind_of(unit) == "python"
        }
        traced = {
            filename: lines_of(taken)
            for filename, taken in seen.branches.items()
            if self._lines.file(filename)
        }
        for filename, places in (probed | traced).items():
            if not (file := self._lines.file(filename)):
                continue
            reached = self._reached.setdefault(file.path, set())
            if new := set(file.lines.intersection(places)) - reached:
                reached |= new
                lines = {file.path: set(file.lines)}
                self._progress.emit(
                    ChangeCovered(ChangeCoverage(self._revision, lines=lines, reached={file.path: new}))
                )
        return outcome
