"""The JSON report: what it holds, and how it is made from a run and read back."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.events import ChangeCoverage
from ..core.files.private_paths import shareable_folder, without_paths
from ..core.files.versioned import UnreadableFile, VersionedReader
from ..core.finding import StoredFinding, Suspect
from ..core.outcome import Verdict
from .coverage import never_fired, reached
from .run import RunState
from .severity import Severity, severity_of
from .summary import worst_first
from .timeline import Count, Point, Timeline

SCHEMA = 1
_READER = VersionedReader(SCHEMA, max_bytes=256 * 2**20)

#: It names a folder, so it must not be a path.
Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f-]{1,40}\Z")]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class ReportedFinding(msgspec.Struct, frozen=True, kw_only=True):
    """A finding, as far as a report tells of it."""

    id: Id
    title: str
    compiler: str
    stage: str
    format: str = ""
    verdict: str
    #: A report without the key does not tell what the finding needs, and so allows no other value.
    severity: Severity = Severity.MEDIUM
    #: The reason of the known issue or the published bug that it is.
    cause: str = ""
    blame: tuple[str, ...] = ()
    operator: str = ""
    ops: tuple[str, ...] = ()
    nodes: Count = 0
    shrunk: bool = True
    flaky: bool = False
    test: str = ""
    origin: str = ""
    phase: str = ""
    needs: tuple[str, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    regression: bool = False
    disputed: tuple[str, ...] = ()
    distinct_from: tuple[str, ...] = ()
    #: The ids of other findings of its run that turned out to be this bug.
    covers: tuple[str, ...] = ()
    known: bool = False
    sightings: Count = 1
    #: How far into its run it was first met.
    seconds: Seconds | None = None
    path: str = ""

    @classmethod
    def of(cls, stored: StoredFinding, sightings: int = 1, seconds: float | None = None) -> ReportedFinding:
        """Return the entry for a finding. The fields that both have by name are copied."""
        finding = stored.finding
        shared = {name: getattr(finding, name) for name in cls.__struct_fields__ if hasattr(finding, name)}
        return cls(
            **shared,
            severity=severity_of(finding),
            phase=finding.failure.site.phase,
            known=stored.known,
            sightings=sightings,
            seconds=seconds,
            path=stored.path,
        )

    def shareable(self, here: Path) -> ReportedFinding:
        """Return the entry without the paths of this machine. Its folder is given as seen from `here`."""
        return replace(
            self,
            title=without_paths(self.title),
            cause=without_paths(self.cause),
            origin=without_paths(self.origin),
            path=self.path and shareable_folder(Path(self.path), here),
        )


class CoverageSummary(msgspec.Struct):
    """The coverage of one compiler or test."""

    #: By kind, the number of places.
    reached: dict[str, Count] = {}
    #: By kind of feedback, why there was none.
    unavailable: dict[str, str] = {}
    #: The number of cases in its corpora.
    corpus: Count = 0
    #: By how they were made, such as fresh or as mutants, the number of cases.
    cases: dict[str, Count] = {}


class ChangeSummary(msgspec.Struct):
    """What a run has aimed at for `--aifuzz-changed`."""

    revision: str
    operators: list[str] = []
    passes: list[str] = []
    #: By file, the changed lines of its Python functions, and those of them that no case has run.
    lines: dict[str, list[Count]] = {}
    unreached: dict[str, list[Count]] = {}

    @classmethod
    def of(cls, coverage: ChangeCoverage) -> ChangeSummary:
        lines = {path: sorted(numbers) for path, numbers in sorted(coverage.lines.items())}
        return cls(
            coverage.revision, sorted(coverage.operators), sorted(coverage.passes), lines, coverage.unreached
        )

    def coverage(self) -> ChangeCoverage:
        lines = {path: set(numbers) for path, numbers in self.lines.items()}
        reached = {path: numbers.difference(self.unreached.get(path, ())) for path, numbers in lines.items()}
        return ChangeCoverage(self.revision, set(self.operators), set(self.passes), lines, reached)


class Report(msgspec.Struct, kw_only=True):
    """The content of a JSON report. The names of its fields are public, and are stored."""

    schema: int = SCHEMA
    #: Tells a copy of this report from the report of another run.
    id: str = ""
    #: None if it joins runs with different seeds.
    seed: int | None
    shard: str = ""
    #: False if the run was cut short, or a fuzz test ended in an error.
    complete: bool = True
    incomplete_because: list[str] = []
    #: In Unix time, or 0 if that is not known.
    started: Seconds = 0.0
    seconds: Seconds = 0.0
    tests: dict[str, dict[str, Count | Seconds]] = {}
    #: The tests that the budget left with only a handful of cases.
    hardly_run: list[str] = []
    cases: Count
    verdicts: dict[str, Count]
    no_verdict: dict[str, Count] = {}
    trimmed_cases: Count = 0
    elements: Count = 0
    undecided: dict[str, Count] = {}
    passes_fired: dict[str, dict[str, Count]] = {}
    passes_never_fired: dict[str, list[str]] = {}
    aimed: dict[str, dict[str, Count]] = {}
    own_passes: dict[str, dict[str, Count]] = {}
    #: None without `--aifuzz-changed`.
    change: ChangeSummary | None = None
    coverage: dict[str, CoverageSummary] = {}
    operators: dict[str, dict[str, dict[str, Count]]] = {}
    export_failures: dict[str, str] = {}
    findings: list[ReportedFinding]
    fixed: list[Id] = []
    warnings: list[str] = []
    timeline: list[Point] = []
    #: If it joins several reports, those.
    runs: list[Report] = []

    def shareable(self, here: Path) -> Report:
        """Return the report without the paths of this machine. The folders of findings are given as seen from `here`."""

        def cleaned_values(texts: dict[str, str]) -> dict[str, str]:
            return {key: without_paths(text) for key, text in texts.items()}

        return replace(
            self,
            incomplete_because=[*map(without_paths, self.incomplete_because)],
            coverage={
                subject: replace(reach, unavailable=cleaned_values(reach.unavailable))
                for subject, reach in self.coverage.items()
            },
            export_failures=cleaned_values(self.export_failures),
            findings=[entry.shareable(here) for entry in self.findings],
            warnings=[*map(without_paths, self.warnings)],
            runs=[run.shareable(here) for run in self.runs],
        )

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def _entry(run: RunState, stored: StoredFinding, timeline: Timeline) -> ReportedFinding:
    """Return the entry for a finding of a run, which also counts the findings that turned out to be this one."""
    id, covered = stored.finding.id, run.duplicates_of(stored.finding.id)
    first_met = min((timeline.found[each] for each in (id, *covered) if each in timeline.found), default=None)
    entry = ReportedFinding.of(stored, run.sightings(id), first_met)
    return replace(entry, covers=tuple(covered), cause=run.causes.get(id, ""))


def report_of(run: RunState, timeline: Timeline, id: str) -> Report:
    """Return the report of a run as it stands."""
    tally = run.tally
    return Report(
        id=id,
        seed=run.seed,
        shard=run.shard,
        complete=not run.incomplete_because,
        incomplete_because=run.incomplete_because,
        started=round(timeline.started, 2),
        seconds=round(run.seconds, 2),
        tests={test: {k: round(v, 2) for k, v in row.items()} for test, row in sorted(tally.tests.items())},
        hardly_run=sorted(run.hardly_run),
        cases=tally.cases,
        verdicts=tally.verdicts,
        no_verdict=tally.unjudged,
        trimmed_cases=tally.trimmed_cases,
        elements=tally.elements,
        undecided={"elements": tally.undecided_elements, "cases": tally.undecided_cases},
        passes_fired={name: dict(sorted(passes.items())) for name, passes in tally.passes_fired.items()},
        passes_never_fired=never_fired(tally),
        aimed=dict(sorted(tally.aimed.items())),
        own_passes=dict(sorted(tally.own_passes.items())),
        change=ChangeSummary.of(tally.change) if tally.change else None,
        coverage={
            subject: CoverageSummary(
                reached(coverage), coverage.missing, sum(coverage.corpora.values()), coverage.cases
            )
            for subject, coverage in sorted(tally.coverage.items())
        },
        operators={name: dict(sorted(table.items())) for name, table in sorted(tally.operators.items())},
        export_failures=dict(sorted(tally.export_failures.items())),
        findings=[_entry(run, stored, timeline) for stored in worst_first(run)],
        fixed=sorted(set(run.fixed)),
        warnings=run.warnings,
        timeline=timeline.points(run),
    )


def read_runs(path: Path) -> list[Report]:
    """Return the one run that a report is of, or all that it joins. Raises `UsageError`."""
    try:
        report = _READER.read_json(path, Report)
    except UnreadableFile as error:
        raise UsageError(f"cannot read {path} as a report: {error}") from error
    runs = report.runs or [report]
    for run in runs:
        run.runs = []
        run.id = run.id or hashlib.sha256(msgspec.json.encode(run)).hexdigest()[:32]
        if run.complete and run.no_verdict.get(Verdict.ERROR):  # Its report has no key `complete`.
            run.complete, run.incomplete_because = False, ["a fuzz test ended in an error"]
    return runs
