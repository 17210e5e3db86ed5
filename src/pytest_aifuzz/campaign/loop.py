"""Runs the cases of one test item."""

from __future__ import annotations

import math
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from ..core.case import Case, Lineage, aim_of, aimed, format_of, lineage
from ..core.errors import HarnessError, UsageError
from ..core.finding import Stored
from ..core.outcome import VERDICTS, Outcome, Runner, Verdict, Wishes
from ..core.tally import Coverage, Tally, Update
from ..core.trace import Trace
from ..stages import Cases
from ..stages.draw import Stream
from ..triage.investigation import excused, rerun, whole_route
from .budget import COVERAGE, FINDING, Slice, Timesheet
from .casebook import Casebook, Met
from .gauge import Gauge
from .recorder import Subject
from .search import Search
from .steering import Steering, around
from .store import load_case
from .turns import Turns
from .vetting import Vetting

_REPORT_SECONDS = 0.5
#: With no time left, an item still tries this many cases to get one judged.
_LAST_TRIES = 20
#: An item that has judged nothing after this many cases never will.
_HOPELESS = 2000
#: How many bugs of one case are cut out, one after another, to see what they hid.
_DETOURS = 3
#: With a budget, one in this many graphs is run unoptimised too. Both ways share most of their code.
_THOROUGH_ONE_IN = 5


class Campaign:
    def __init__(
        self,
        subject: Subject,
        runner: Runner,
        casebook: Casebook,
        report: Callable[[Update], bool],
        timesheet: Timesheet,
    ) -> None:
        """`report` gets updates as they come, and returns whether to go on."""
        self.tally = Tally()
        #: The findings that this item met.
        self.findings: dict[str, Met] = {}
        #: By verdict, the latest reason for giving neither a pass nor a finding.
        self.reasons: dict[Verdict, str] = {}
        self._subject = subject
        self._runner = runner
        self._casebook = casebook
        self._report = report
        self._timesheet = timesheet
        self._operators: set[str] = set()
        backend = subject.backend
        self._slow_builds = bool(
            subject.stage == "load"
            and subject.format == "onnx"
            and backend
            and backend.slow_builds
            and not backend._python
        )
        self._wishes = Wishes(tolerance=subject.tolerance, one_build=self._slow_builds, quick=True)
        self._steering = Steering()
        thorough = Wishes(tolerance=subject.tolerance)
        self._vetting = Vetting(
            subject, lambda case: runner.run(case, thorough), casebook.directory, casebook.warn
        )
        self._update = Update()
        self._reported = time.monotonic()
        self._wanted = True
        self._gauge: Gauge | None = None
        self._search: Search | None = None
        #: The passes that the compiler can report. None until it has been asked.
        self._watched: set[str] | None = None if backend and subject.stage != "load" else set()
        self._durations: deque[float] = deque(maxlen=200)

    @property
    def new_findings(self) -> dict[str, Met]:
        return {id: met for id, met in self.findings.items() if not met.stored.known}

    def fuzz(
        self,
        cases: Cases,
        indices: Iterable[int],
        time_slice: Slice,
        first_only: bool = False,
        gauge: Gauge | None = None,
    ) -> None:
        """If `cases` is a `Search`, it learns what the `gauge` sees."""
        self._gauge = gauge
        self._search = search = cases if isinstance(cases, Search) else None
        timed = time_slice.end < math.inf
        turns = Turns(indices, sweeping=timed and self._slow_builds)
        noted, discoveries, reached = time.monotonic(), self._casebook.discoveries, False
        for tried, (index, sweep) in enumerate(turns):
            found, now = self._casebook.discoveries > discoveries, time.monotonic()
            time_slice.note(now - noted, FINDING if found else COVERAGE * reached)
            noted, discoveries, reached = now, self._casebook.discoveries, False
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
                case = aimed(steered, aim_of(case)._replace(near_miss=True))
            # However late, a case may take its whole time limit until one has been judged.
            self._runner.cutoff = time_slice.cutoff if self.tally.judged else math.inf
            outcome = self._run(case, sweep, skim=bool(search and tried % _THOROUGH_ONE_IN))
            new = gauge.novelty if gauge else Counter()
            reached = bool(new) or bool(source and source.operator not in self._operators)
            self._operators.update([source.operator] if source else ())
            outcome = self._vetting.review(case, outcome)
            self._runner.cutoff = time_slice.cutoff
            known = set(self.findings)
            outcome, met = self._settle(case, outcome)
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
            if met:
                self._look_behind(case, met, time_slice)
                self._try_later_routes(case, outcome, time_slice)
        if search:
            search.corpus.close()
        self.flush()

    def _note_aim(self, case: Case, outcome: Outcome) -> None:
        aim, name = aim_of(case), self._subject.name
        targets = (self._watched or set()).intersection(aim.passes)
        if targets and not aim.near_miss and outcome.verdict in VERDICTS:
            fired = not targets.isdisjoint(outcome.observations.fired.get(name, ()))
            self._update.tally.add(Tally(aimed={name: {"cases": 1, "fired": int(fired)}}))

    def _note(self, source: Lineage, outcome: Outcome, seconds: float, met_before: bool) -> None:
        subject = self._subject
        self._update.tally.count_operator(subject.name, source.operator, outcome)
        if met_before or outcome.verdict in (Verdict.UNSUPPORTED, Verdict.EXPORT_FAILED):
            self._steering.wasted(source.operator, seconds)
        if not source.varied and outcome.verdict is not Verdict.INTERRUPTED:
            self._update.covered.setdefault(subject.test, {}).setdefault(source.operator, []).append(
                source.instance
            )

    def _look_behind(self, case: Case, met: Met | None, time_slice: Slice) -> None:
        for _ in range(_DETOURS):
            if not met or time.monotonic() > time_slice.end or not (rest := around(case, met.stored.finding)):
                return
            case = rest
            outcome, met = self._settle(case, self._run(case))
            if met or outcome.verdict is Verdict.ERROR:
                self._count(outcome, met, drawn=not met)

    def _try_later_routes(self, case: Case, failed: Outcome, time_slice: Slice) -> None:
        backend, place = self._subject.backend, failed.failure and failed.failure.place
        if not (backend and place and place.pipeline and place.pipeline.export):
            return
        with Trace(self._wishes).active():
            routes = list(backend.pipelines(case))
        for route in routes[routes.index(place.pipeline) + 1 :] if place.pipeline in routes else ():
            if time.monotonic() < time_slice.end:
                wishes = replace(self._wishes, focus=whole_route(replace(place, pipeline=route)))
                outcome, met = self._settle(case, self._runner.run(case, wishes))
                if met:
                    self._count(outcome, met, drawn=False)

    def replay(self, stored: Stored) -> None:
        case, finding = load_case(stored), stored.finding
        outcome = rerun(finding, case, self._runner, self._subject.tolerance)
        same = outcome.failure and outcome.failure.symptom == finding.failure.symptom
        if same and finding.shrunk and stored.path:
            self._count(outcome, self._casebook.met(stored, case))
        else:
            self._count(*self._settle(case, outcome, stored if same and stored.path else None, finding.alone))
            if outcome.verdict is Verdict.PASS:
                self._update.fixed.append(finding.id)
        self.flush()

    def flush(self) -> None:
        update, self._update, self._reported = self._update, Update(), time.monotonic()
        update.warnings, self._casebook.warnings = self._casebook.warnings, []
        update.tally.tests[self._subject.test] = {"cases": update.tally.cases, **self._timesheet.take()}
        if self._gauge:
            update.tally.coverage[self._subject.name], self._gauge.news = self._gauge.news, Coverage()
        if self._search:
            update.tally.add(Tally(coverage={self._subject.name: self._search.news()}))
        self._wanted = self._report(update)

    def _run(self, case: Case, sweep: bool = False, skim: bool = False) -> Outcome:
        """Waiting out the whole limit at each sighting of a known hang would eat the budget."""
        hangs = [
            m.stored.finding.ops for m in self.findings.values() if m.stored.finding.verdict is Verdict.HANG
        ]
        suspect = any({"Identity", *format_of(case).ops(case)}.issuperset(ops) for ops in hangs)
        start = time.monotonic()
        wishes = replace(
            self._wishes, sweep=sweep, skim=skim and case.format == "onnx", list_passes=self._watched is None
        )
        outcome = (self._gauge or self._runner).run(case, wishes, self._patience if suspect else None)
        if outcome.observations.watched is not None:
            self._watched = set(outcome.observations.watched)
            self._update.tally.watched[self._subject.name] = self._watched.intersection(
                self._subject.passes or self._watched
            )
        if outcome.verdict is Verdict.PASS:
            self._durations.append(time.monotonic() - start)
        return outcome

    @property
    def _patience(self) -> float:
        """Far longer than passing cases take, but usually far shorter than the limit."""
        usual = sorted(self._durations)[len(self._durations) * 9 // 10] if self._durations else 0.2
        return min(self._subject.limits.timeout, max(0.25, 10 * usual))

    def _settle(
        self, case: Case, outcome: Outcome, draft: Stored | None = None, alone: bool = False
    ) -> tuple[Outcome, Met | None]:
        if not (outcome := excused(case, outcome)).failure:
            return outcome, None
        try:
            with self._timesheet.doing("shrinking"):
                study = self._casebook.study(case, outcome, self._patience, alone)
                result = self._casebook.file(study, draft)
        except (UsageError, HarnessError):
            raise
        except Exception:  # A fault of ours. The unshrunk finding is on disk, and the run goes on.
            result = Outcome(Verdict.ERROR, reason=traceback.format_exc())
        return (result, None) if isinstance(result, Outcome) else (outcome, result)

    def _count(self, outcome: Outcome, met: Met | None = None, drawn: bool = True) -> None:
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
