"""Assembles the engine for one target, from plain settings. The plugin, the commands and the benchmarks all use it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path

from ..core.events import FindingFixed
from ..core.finding import StoredFinding
from ..core.outcome import JUDGED, Verdict
from ..core.run_options import Runner, RunOptions
from ..core.shards import Shard
from ..core.target import FuzzTarget
from ..coverage.tracker import CoverageTracker
from ..results.findings.records import DirectoryRecords
from ..results.findings.store import FindingStore
from ..results.known import Issue
from ..stages.draw import ListedCases
from ..triage.pipeline import Triager
from .budget import Timesheet, TimeSlice
from .case_sources import CaseSource, case_source
from .claims import Claims, SharedClaims
from .loop import Loop, surviving_our_faults
from .policies.baseline import BaselineSampling
from .policies.changed_lines import ChangedLineReporting
from .policies.deadline import Deadline
from .policies.dear_cases import DearCaseRationing
from .policies.declined_nodes import DeclinedNodes
from .policies.familiar_passes import FamiliarPasses
from .policies.feedback import CoverageFeedback
from .policies.hangs import HangPatience
from .policies.hidden_bugs import HiddenBugs
from .policies.import_sweep import ImportSweep, has_slow_builds
from .policies.instances import InstanceReporting
from .policies.known_bugs import KnownBugAvoider
from .policies.low_severity import LowSeverityThinning
from .policies.pass_aims import PassAims
from .policies.policy import Policy
from .policies.production import ProductionSampling
from .policies.quarantine import PatternQuarantine
from .progress import Listener, Progress
from .settings import FuzzSettings

#: Makes a runner of the test body, which is closed when the context ends.
RunnerFactory = Callable[[], AbstractContextManager[Runner]]


class Engine:
    """Fuzzes one target, or replays its findings. Use it in a `with` block, which ends its child processes."""

    def __init__(
        self,
        target: FuzzTarget,
        new_runner: RunnerFactory,
        directory: Path,
        *,
        issues: Sequence[Issue] = (),
        listener: Listener = lambda events: True,
        timesheet: Timesheet | None = None,
        on_saved: Callable[[], None] = lambda: None,
    ) -> None:
        """Findings are kept in the result `directory`, and `on_saved` is called whenever those have changed."""
        self.target = target
        self._directory = directory
        self.progress = Progress(target.test, listener, timesheet or Timesheet("starting"))
        records = DirectoryRecords(target, FindingStore(directory, on_saved), issues)
        self._stack = stack = ExitStack()
        self.runner = stack.enter_context(new_runner())
        self.triager = Triager(target, self.runner, records, lambda: stack.enter_context(new_runner()))
        stack.enter_context(closing(self.triager))

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            if kind and issubclass(kind, KeyboardInterrupt):
                with suppress(KeyboardInterrupt):  # The listener may be gone.
                    self.progress.flush()

    def fuzz(self, settings: FuzzSettings, time_slice: TimeSlice | None = None) -> None:
        """Run the cases that the settings select, for as long as `time_slice` allows."""
        target, time_slice = self.target, time_slice or TimeSlice()
        options = RunOptions(
            tolerance=target.tolerance, skip_optimised=has_slow_builds(target), fast_settings=True
        )
        source = case_source(target, settings, self._directory, self.runner, options, self.progress.timesheet)
        tracker = None
        if settings.may_use_coverage and (settings.feedback.named or source.guided):
            tracker = CoverageTracker(settings.feedback, target, self.runner, settings.isolated)
        policies = [*self._policies(source, settings, tracker, options, time_slice), *settings.policies]
        run_case = (tracker or self.runner).run
        loop = Loop(
            source.cases,
            run_case,
            options,
            self.triager,
            policies,
            self.progress,
            settings.stop_at_first_finding,
            self._claims(settings, time_slice),
            time_slice.cutoff,
        )
        with self.progress.timesheet.doing("fuzzing"):
            self._run_explicit(settings)
            if not (settings.stop_at_first_finding and self.progress.new_findings):
                loop.run(settings.shard.indices(settings.examples))
            self.progress.flush()

    def _claims(self, settings: FuzzSettings, time_slice: TimeSlice) -> Claims:
        """Share the triage with the other shards. Under a fixed count, each must meet its cases in their order."""
        if time_slice.is_limited and settings.isolated and settings.shard != Shard():
            return SharedClaims(f"{self._directory.absolute()} {self.target.test}")
        return Claims()

    def _run_explicit(self, settings: FuzzSettings) -> None:
        """Run the user's own cases in full. No policy may trim or skip them."""
        cases, options = ListedCases(settings.explicit), RunOptions(tolerance=self.target.tolerance)
        loop = Loop(
            cases, self.runner.run, options, self.triager, (), self.progress, settings.stop_at_first_finding
        )
        loop.run(range(len(settings.explicit)))

    def _policies(
        self,
        source: CaseSource,
        settings: FuzzSettings,
        tracker: CoverageTracker | None,
        options: RunOptions,
        time_slice: TimeSlice,
    ) -> list[Policy]:
        """List the heuristics of the loop, in the order in which each of their hooks is called.

        A run with a fixed count must give the same cases whatever each worker has met before. So only a run with a
        budget gets the policies that leave cases out.
        """
        target, runner, triager, progress = self.target, self.runner, self.triager, self.progress
        search = source.guided
        policies: list[Policy] = []
        # Beside a base, to decline a node may be a regression, which only a run can show.
        if search and target.backend and not target.backend._setup.base:
            policies.append(DeclinedNodes())
        if time_slice.is_limited:
            policies += [KnownBugAvoider(), LowSeverityThinning()]
        if time_slice.is_limited and settings.strategy is None and settings.cases is None:
            policies.append(DearCaseRationing())
        if time_slice.is_limited and has_slow_builds(target):
            policies.append(ImportSweep())
        if search:
            policies += [BaselineSampling(), FamiliarPasses()]
        if target.backend:
            policies.append(ProductionSampling(target, time_slice.is_limited))
        if tracker:
            policies.append(CoverageFeedback(target, tracker, search, progress))
        if source.aiming:
            policies.append(source.aiming)
        if settings.change:
            policies.append(ChangedLineReporting(settings.change, source.leads, progress))
        hangs = HangPatience(target, triager)
        triager.patience = hangs.patience
        return [
            *policies,
            hangs,
            PassAims(target, progress),
            PatternQuarantine(target, runner, self._directory, skipping=time_slice.is_limited),
            Deadline(target, time_slice, runner, triager, progress),
            InstanceReporting(target, progress),
            HiddenBugs(target, runner, options, triager, time_slice),
        ]

    def replay(self, stored: StoredFinding) -> None:
        """Run a saved finding again, and emit whether it is still there."""
        progress, finding = self.progress, stored.finding
        self.triager.patience = HangPatience(self.target, self.triager).patience
        with progress.timesheet.doing("replaying"):
            with surviving_our_faults(progress.count_case):
                outcome, sighting, _ = self.triager.replay(stored)
                progress.count_case(outcome)
                if sighting:
                    progress.count_sighting(sighting)
                # If its case now fails for another reason, that has been counted as what it is.
                met_again = sighting is not None and sighting.stored.finding.id == finding.id
                superseded = finding.shrunk and outcome.verdict in JUDGED and not met_again
                if outcome.verdict is Verdict.PASS or superseded:
                    progress.emit(FindingFixed(finding.id))
            progress.flush()
