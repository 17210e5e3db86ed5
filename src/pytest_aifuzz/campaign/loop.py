"""Runs cases for one test item, and follows each failure to a finding."""

from __future__ import annotations

import math
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from ..core.case import Case, format_of
from ..core.errors import HarnessError, Unevaluable, UsageError
from ..core.finding import Finding, Stored
from ..core.outcome import Outcome, Runner, Verdict
from ..core.tally import Tally, Update
from ..triage.investigation import Investigation
from ..triage.shrink import Stop
from .draw import Stream
from .recorder import Subject, record
from .store import Store, load_case

#: The longest that one finding is shrunk.
SHRINK_SECONDS = 60.0
_REPORT_SECONDS = 0.5
#: With no time left, an item still tries this many cases to get one judged.
_LAST_TRIES = 20
#: An item that has judged nothing after this many cases never will.
_HOPELESS = 2000
_FLAKY_REPLAYS = 10


@dataclass(frozen=True)
class Slice:
    """An item's share of the budget, by `time.monotonic`."""

    #: No case is started after this.
    end: float = math.inf
    #: Nothing at all runs after this.
    cutoff: float = math.inf


class Campaign:
    def __init__(
        self, subject: Subject, runner: Runner, store: Store, report: Callable[[Update], bool]
    ) -> None:
        """`report` gets updates as they come, and returns whether to go on."""
        self.tally = Tally()
        #: The findings that this item met, with their shrunk cases.
        self.findings: dict[str, tuple[Stored, Case]] = {}
        #: By verdict, the latest reason for giving neither a pass nor a finding.
        self.reasons: dict[Verdict, str] = {}
        self._subject = subject
        self._runner = runner
        self._store = store
        self._report = report
        self._update = Update()
        self._reported = time.monotonic()
        self._wanted = True
        #: Other ways in which a known finding has shown, so that each costs only one shrink.
        self._guises: deque[Finding] = deque(maxlen=50)
        self._durations: deque[float] = deque(maxlen=200)

    def fuzz(
        self, stream: Stream, indices: Iterable[int], time_slice: Slice, first_only: bool = False
    ) -> None:
        for tried, index in enumerate(indices):
            late = time.monotonic() > time_slice.end
            enough = _LAST_TRIES if late else _HOPELESS if time_slice.end < math.inf else math.inf
            if (
                (late if self.tally.judged else tried >= enough)
                or not self._wanted
                or (first_only and self.findings)
            ):
                break
            # However late, the first case may take its whole time limit.
            self._runner.cutoff = time_slice.cutoff if tried else math.inf
            if case := stream.case(index):
                outcome = self._run(case)
                self._runner.cutoff = time_slice.cutoff
                self._settle(case, outcome)
            else:
                self._count(Outcome(Verdict.REJECTED, reason="the strategy rejected the draw"))
        self.flush()

    def replay(self, stored: Stored) -> None:
        case, finding = load_case(stored), stored.finding
        for _ in range(_FLAKY_REPLAYS if finding.flaky else 1):
            if (outcome := self._runner.run(case)).failure:
                break
        if outcome.failure and outcome.failure.symptom == finding.failure.symptom:
            if finding.shrunk:
                self._count(outcome, (stored, case))
            else:
                self._settle(case, outcome, stored)
        else:
            self._settle(case, outcome)
            if outcome.verdict is Verdict.PASS:
                self._update.fixed.append(finding.id)
        self.flush()

    def flush(self) -> None:
        update, self._update, self._reported = self._update, Update(), time.monotonic()
        self._wanted = self._report(update)

    def _run(self, case: Case) -> Outcome:
        """Waiting out the whole limit at each sighting of a known hang would eat the budget."""
        hangs = [set(s.finding.ops) for s, _ in self.findings.values() if s.finding.verdict is Verdict.HANG]
        suspect = hangs and any(ops <= {"Identity", *format_of(case).ops(case)} for ops in hangs)
        start = time.monotonic()
        outcome = self._runner.run(case, timeout=self._patience if suspect else None)
        if outcome.verdict is Verdict.PASS:
            self._durations.append(time.monotonic() - start)
        return outcome

    @property
    def _patience(self) -> float:
        """Far longer than passing cases take, but usually far shorter than the limit."""
        usual = sorted(self._durations)[len(self._durations) * 9 // 10] if self._durations else 0.1
        return min(self._subject.limits.timeout, max(0.25, 10 * usual))

    def _settle(self, case: Case, outcome: Outcome, draft: Stored | None = None) -> None:
        met = None
        if outcome.failure and (trap := _trap(case)):
            outcome = Outcome(Verdict.UNDEFINED, reason=trap)
        elif failure := outcome.failure:
            try:
                result = self._investigate(case, outcome, draft)
            except (UsageError, HarnessError):
                raise
            except Exception:  # A fault of ours. The unshrunk finding is on disk, and the run goes on.
                outcome = Outcome(Verdict.ERROR, reason=traceback.format_exc())
            else:
                if isinstance(result, Verdict):
                    outcome = Outcome(result, reason=failure.message)
                else:
                    met = result
        self._count(outcome, met)

    def _count(self, outcome: Outcome, met: tuple[Stored, Case] | None = None) -> None:
        id = met[0].finding.id if met else None
        for tally in (self.tally, self._update.tally):
            tally.count(outcome, id)
        if outcome.reason:
            self.reasons[outcome.verdict] = outcome.reason
        if met and id and id not in self.findings:
            self.findings[id] = met
            self._update.findings.append(met[0])
        if self._update.findings or time.monotonic() > self._reported + _REPORT_SECONDS:
            self.flush()

    def _known(self) -> dict[str, Stored]:
        every = [*self._store.findings(), *(stored for stored, _ in self.findings.values())]
        mine = (self._subject.function, self._subject.backend and self._subject.backend.name)
        return {s.finding.id: s for s in every if s.finding.shrunk and s.finding.compiler in mine}

    def _again(self, stored: Stored) -> tuple[Stored, Case]:
        return self.findings.get(stored.finding.id) or (stored, load_case(stored))

    def _investigate(
        self, case: Case, outcome: Outcome, draft: Stored | None
    ) -> tuple[Stored, Case] | Verdict:
        """The finding that this failure belongs to, or why there is none."""
        until = time.monotonic() + SHRINK_SECONDS
        study = Investigation(case, outcome, self._runner, self._patience)
        if draft:
            study.original = load_case(draft, "original_")
        result: tuple[Stored, Case] | Verdict
        try:
            known = self._known()
            guises = [finding for finding in self._guises if finding.id in known]
            if finding := study.recognise([*(stored.finding for stored in known.values()), *guises]):
                result = self._again(known[finding.id])
            else:
                draft = draft or self._save(study, finished=False)[0]
                result = self._conclude(study, until)
        except Stop:
            if draft is None:
                return Verdict.INTERRUPTED
            result = self._save(study, finished=False)
        if draft and (isinstance(result, Verdict) or result[0].path not in ("", draft.path)):
            self._store.remove(draft)
        return result

    def _conclude(self, study: Investigation, until: float) -> tuple[Stored, Case] | Verdict:
        verdict = study.failure.verdict
        # A hang is confirmed only once it is small, because each confirmation takes the whole limit.
        if verdict is Verdict.HANG or study.confirm():
            study.shrink_structure(until)
            study.find_blame()
            signature = study.signature(self._subject.function, self._subject.backend)
            if same := next(
                (s for s in self._known().values() if s.finding.signature.covers(signature)), None
            ):
                self._guises.append(replace(same.finding, failure=study.failure, blame=study.blame))
                return self._again(same)
            study.shrink_details(until)
            if study.confirm_shrunk():
                return self._save(study, finished=True)
        # The machine can cause these: a stall, another process's memory, the kernel's killer.
        if verdict in (Verdict.HANG, Verdict.MEMORY) or "SIGKILL" in study.failure.message:
            return Verdict.UNCONFIRMED
        return self._save(study, finished=True)

    def _save(self, study: Investigation, finished: bool) -> tuple[Stored, Case]:
        finding, files = record(study, self._subject, finished)
        try:
            stored = self._store.add(finding, files)
        except OSError as error:
            self._update.warnings.append(f"cannot save findings in {self._store.directory}: {error.strerror}")
            return Stored(finding, ""), study.case
        return (stored, study.case) if stored.finding is finding else self._again(stored)


def _trap(case: Case) -> str:
    with suppress(Unevaluable):
        return format_of(case).undefined(case).trap
    return ""
