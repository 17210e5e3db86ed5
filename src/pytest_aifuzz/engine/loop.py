"""Runs the cases of one test item."""

from __future__ import annotations

import math
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ..core.case import Case, Lineage, aim_of, lineage, with_aim
from ..core.context import RunContext
from ..core.errors import HarnessError, UsageError
from ..core.finding import Stored
from ..core.outcome import JUDGED, VERDICTS, Outcome, Verdict
from ..core.run_options import Runner, RunOptions
from ..core.target import FuzzTarget
from ..coverage.tracker import CoverageTracker
from ..reporting.tally import Coverage, Tally, Update
from ..stages import Cases
from ..stages.draw import Stream
from ..triage.investigation import whole_route
from ..triage.pipeline import Result, Triager
from ..triage.sightings import Sighting
from .budget import COVERAGE, FINDING, Timesheet, TimeSlice
from .policies.import_sweep import ImportSweepScheduler
from .policies.known_bugs import KnownBugAvoider
from .policies.quarantine import PatternQuarantine
from .search.guided import GuidedSearch

_REPORT_SECONDS = 0.5
#: With no time left, an item still tries this many cases to get one judged.
_LAST_TRIES = 20
#: An item that has judged nothing after this many cases never will.
_HOPELESS = 2000
#: With a budget, one in this many graphs is run unoptimised too. Both ways share most of their code.
_THOROUGH_ONE_IN = 5


class Campaign:
    def __init__(
        self,
        target: FuzzTarget,
        runner: Runner,
        triager: Triager,
        directory: Path,
        report: Callable[[Update], bool],
        timesheet: Timesheet,
    ) -> None:
        """`report` gets updates as they come, and returns whether to go on."""
        self.tally = Tally()
        #: The findings that this item met.
        self.findings: dict[str, Sighting] = {}
        #: By verdict, the latest reason for giving neither a pass nor a finding.
        self.reasons: dict[Verdict, str] = {}
        self._target = target
        self._runner = runner
        self._triager = triager
        triager.patience = self._patience
        self._report = report
        self._timesheet = timesheet
        self._operators: set[str] = set()
        backend = target.backend
        self._slow_builds = bool(
            target.stage == "load"
            and target.format == "onnx"
            and backend
            and backend.slow_builds
            and not backend._python
        )
        self._run_options = RunOptions(
            tolerance=target.tolerance, skip_optimised=self._slow_builds, fast_settings=True
        )
        self._steering = KnownBugAvoider()
        thorough = RunOptions(tolerance=target.tolerance)
        self._vetting = PatternQuarantine(
            target, lambda case: runner.run(case, thorough), directory, triager.warnings.append
        )
        self._update = Update()
        self._reported = time.monotonic()
        self._wanted = True
        self._gauge: CoverageTracker | None = None
        self._search: GuidedSearch | None = None
        #: The passes that the compiler can report. None until it has been asked.
        self._watched: set[str] | None = None if backend and target.stage != "load" else set()
        self._durations: deque[float] = deque(maxlen=200)

    @property
    def new_findings(self) -> dict[str, Sighting]:
        return {id: met for id, met in self.findings.items() if met.stored.fails_the_run}

    def fuzz(
        self,
        cases: Cases,
        indices: Iterable[int],
        time_slice: TimeSlice,
        first_only: bool = False,
        gauge: CoverageTracker | None = None,
    ) -> None:
        """If `cases` is a `GuidedSearch`, it learns what the `gauge` sees."""
        self._gauge = gauge
        self._search = search = cases if isinstance(cases, GuidedSearch) else None
        timed = time_slice.end < math.inf
        turns = ImportSweepScheduler(indices, sweeping=timed and self._slow_builds)
        noted, discoveries, reached = time.monotonic(), self._triager.discoveries, False
        for tried, (index, import_only) in enumerate(turns):
            found, now = self._triager.discoveries > discoveries, time.monotonic()
            time_slice.note(now - noted, FINDING if found else COVERAGE * reached)
            noted, discoveries, reached = now, self._triager.discoveries, False
            late = time.monotonic() > time_slice.end
            enough = _LAST_TRIES if late else _HOPELESS if timed else math.inf
            if (late if self.tally.judged else tried >= enough) or not self._wanted:
                break
            try:
                case = cases.case(index)
            except Exception as error:
                if isinstance(cases, Stream) or isinstance(error, UsageError | HarnessError):
                    raise
                # A stream may be the user's. A fault of ours in one case must not cost the rest of the budget.
                self._count(Outcome(Verdict.ERROR, reason=traceback.format_exc()))
                continue
            if case is None:
                self._count(Outcome(Verdict.REJECTED, reason="the strategy rejected the draw"))
                continue
            source, start = lineage(case), time.monotonic()
            # A fixed count must give the same cases whatever each worker has met before.
            if timed and source and self._steering.avoids(source.operator):
                continue
            if timed and self._vetting.avoids(case):
                continue
            if timed and (steered := self._steering.steer(case)) is not case:
                case = with_aim(steered, aim_of(case)._replace(near_miss=True))
            # However late, a case may take its whole time limit until one has been judged.
            self._runner.cutoff = time_slice.cutoff if self.tally.judged else math.inf
            outcome = self._run(case, import_only, skip_baseline=bool(search and tried % _THOROUGH_ONE_IN))
            new = gauge.novelty if gauge else Counter()
            reached = bool(new) or bool(source and source.operator not in self._operators)
            self._operators.update([source.operator] if source else ())
            first = outcome = self._vetting.review(case, outcome)
            self._runner.cutoff = time_slice.cutoff
            known = set(self.findings)
            result = self._triage(case, outcome)
            outcome, met = result.outcome, result.sighting
            if outcome.verdict is Verdict.IMPORTED:
                turns.revisit(index)
            elif source:
                self._note(
                    source,
                    outcome,
                    time.monotonic() - start,
                    met is not None and met.stored.finding.id in known,
                )
            self._note_aim(case, outcome)
            if search:
                search.learn(case, outcome, new, met is not None and met.stored.finding.id not in known)
            self._count(outcome, met)
            if first_only and self.new_findings:
                break
            self._count_further(self._triager.newly_declined(case, outcome))
            if met:
                self._count_further(self._triager.hidden_by(result, time_slice.end))
            if met or outcome.verdict is Verdict.OLD:
                self._count_further(self._later_routes(case, first, time_slice))
        if search:
            search.corpus.close()
        if timed and time.monotonic() > time_slice.end:
            self._update.out_of_time.append(self._target.test)
        self.flush()

    def _note_aim(self, case: Case, outcome: Outcome) -> None:
        aim, name = aim_of(case), self._target.name
        targets = (self._watched or set()).intersection(aim.passes)
        if targets and not aim.near_miss and outcome.verdict in VERDICTS:
            fired = not targets.isdisjoint(outcome.observations.fired.get(name, ()))
            self._update.tally.add(Tally(aimed={name: {"cases": 1, "fired": int(fired)}}))

    def _note(self, source: Lineage, outcome: Outcome, seconds: float, met_before: bool) -> None:
        target = self._target
        self._update.tally.count_operator(target.name, source.operator, outcome)
        if met_before or outcome.verdict in (Verdict.UNSUPPORTED, Verdict.EXPORT_FAILED, Verdict.OLD):
            self._steering.wasted(source.operator, seconds)
        if not source.varied and outcome.verdict is not Verdict.INTERRUPTED:
            self._update.covered.setdefault(target.test, {}).setdefault(source.operator, []).append(
                source.instance
            )

    def _later_routes(self, case: Case, failed: Outcome, time_slice: TimeSlice) -> Iterator[Result]:
        """Try the routes that come after the one which has failed, since they do not depend on it."""
        backend, site = self._target.backend, failed.failure and failed.failure.site
        if not (backend and site and site.pipeline and site.pipeline.export):
            return
        with RunContext(self._run_options).active():
            routes = list(backend.pipelines(case))
        for route in routes[routes.index(site.pipeline) + 1 :] if site.pipeline in routes else ():
            if time.monotonic() < time_slice.end:
                run_options = replace(self._run_options, focus=whole_route(replace(site, pipeline=route)))
                yield self._triager.triage(case, self._runner.run(case, run_options))

    def replay(self, stored: Stored) -> None:
        with self._guarding_triage():
            result = self._triager.replay(stored)
            self._count(result.outcome, result.sighting)
            # If its case now fails for another reason, that has been counted as what it is.
            met_again = result.sighting and result.sighting.stored.finding.id == stored.finding.id
            superseded = stored.finding.shrunk and result.outcome.verdict in JUDGED and not met_again
            if result.outcome.verdict is Verdict.PASS or superseded:
                self._update.fixed.append(stored.finding.id)
        self.flush()

    def flush(self) -> None:
        update, self._update, self._reported = self._update, Update(), time.monotonic()
        update.warnings = self._triager.warnings.copy()
        self._triager.warnings.clear()
        update.tally.tests[self._target.test] = {"cases": update.tally.cases, **self._timesheet.take()}
        if self._gauge:
            update.tally.coverage[self._target.name], self._gauge.news = self._gauge.news, Coverage()
        if self._search:
            update.tally.add(Tally(coverage={self._target.name: self._search.news()}))
        self._wanted = self._report(update)

    def _run(self, case: Case, import_only: bool = False, skip_baseline: bool = False) -> Outcome:
        start = time.monotonic()
        run_options = replace(
            self._run_options,
            import_only=import_only,
            skip_baseline=skip_baseline and case.format == "onnx",
            list_passes=self._watched is None,
        )
        outcome = (self._gauge or self._runner).run(case, run_options, self._triager.time_limit(case))
        if outcome.observations.watched is not None:
            self._watched = set(outcome.observations.watched)
            self._update.tally.watched[self._target.name] = self._watched.intersection(
                self._target.passes or self._watched
            )
        if outcome.verdict is Verdict.PASS:
            self._durations.append(time.monotonic() - start)
        return outcome

    def _patience(self) -> float:
        """Far longer than passing cases take, but usually far shorter than the limit."""
        usual = sorted(self._durations)[len(self._durations) * 9 // 10] if self._durations else 0.2
        return min(self._target.limits.timeout, max(0.25, 10 * usual))

    @contextmanager
    def _guarding_triage(self) -> Iterator[None]:
        """Count a fault of ours as an error. The unshrunk finding is on disk, and the run goes on."""
        try:
            yield
        except (UsageError, HarnessError):
            raise
        except Exception:
            self._count(Outcome(Verdict.ERROR, reason=traceback.format_exc()))

    def _triage(self, case: Case, outcome: Outcome) -> Result:
        if not outcome.failure:
            return Result(outcome)
        try:
            with self._timesheet.doing("shrinking"):
                return self._triager.triage(case, outcome)
        except (UsageError, HarnessError):
            raise
        except Exception:  # A fault of ours. The unshrunk finding is on disk, and the run goes on.
            return Result(Outcome(Verdict.ERROR, reason=traceback.format_exc()))

    def _count_further(self, results: Iterator[Result]) -> None:
        """Count what else a case has led to."""
        with self._guarding_triage(), self._timesheet.doing("shrinking"):
            for result in results:
                if result.sighting or result.outcome.verdict is Verdict.ERROR:
                    self._count(result.outcome, result.sighting, drawn=not result.sighting)

    def _count(self, outcome: Outcome, met: Sighting | None = None, drawn: bool = True) -> None:
        """A failure that another one hid is a sighting, but not a case of its own."""
        id = met.stored.finding.id if met else ""
        for tally in (self.tally, self._update.tally):
            if drawn:
                tally.count(outcome)
            if id:
                tally.add(Tally(sightings={id: 1}))
        if outcome.reason:
            self.reasons[outcome.verdict] = outcome.reason
        if met:
            self._steering.met(met.stored.finding)
            if id not in self.findings:
                self.findings[id] = met
                self._update.findings.append(met.stored)
        if self._update.findings or time.monotonic() > self._reported + _REPORT_SECONDS:
            self.flush()
