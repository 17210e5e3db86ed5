"""The totals of a report as rows, for the page and the Markdown summary alike."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ..core.units import counted, format_duration
from ..coverage.signals import KINDS
from .finding_view import FindingView
from .report import Report

LOWER_BOUND = (
    "Code coverage is that of the run that reached most. The runs together reached at least that, "
    "but a report holds how many places were reached, and not which."
)
_OPERATOR_COLUMNS = ("passed", "failed", "unsupported", "undefined", "export failed")
_TEST_COLUMNS = ("starting", "fuzzing", "shrinking", "replaying")


class Table(NamedTuple):
    """Rows of text under a head."""

    #: The first column names the row, and the others hold figures.
    head: Sequence[str]
    rows: Sequence[Sequence[str]]


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Return a table without the columns that are empty."""
    kept = [index for index in range(len(head)) if any(row[index] for row in rows)]
    return Table([head[index] for index in kept], [[row[index] for index in kept] for row in rows])


def _figure(count: float) -> str:
    return f"{count:,.0f}" if count else ""


def date(time: float) -> str:
    """Return a Unix time as a date, or "" for 0."""
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC" if time else ""


def pace(report: Report) -> str:
    """Return the number of cases, the time, the seed and the shard in a few words."""
    duration = format_duration(report.seconds)
    if len(report.runs) > 1:
        duration = f"{len(report.runs):,} runs of up to {duration}"
    words = [f"{counted(report.cases, 'case')} in {duration}"]
    if report.seed is not None:
        words.append(f"seed {report.seed}")
    if report.shard:
        words.append(f"shard {report.shard}")
    return ", ".join(words)


def verdicts(report: Report) -> str:
    """Return how many cases had each outcome, the most frequent first."""
    counts = sorted([*report.verdicts.items(), *report.no_verdict.items()], key=lambda pair: -pair[1])
    return ", ".join(f"{count:,} {name}" for name, count in counts)


def is_lower_bound(report: Report) -> bool:
    """Return whether the report joins the coverage of several runs, so that `LOWER_BOUND` applies."""
    return sum(bool(run.coverage) for run in report.runs) > 1


def subjects(report: Report) -> list[str]:
    """Return the compilers, and the tests whose own code was under test."""
    return sorted({*report.passes_fired, *report.passes_never_fired, *report.operators, *report.coverage})


def findings(views: Sequence[FindingView]) -> Table:
    """Return a row for each finding, in the order given."""
    rows = []
    for view in views:
        entry, nodes = view.entry, _figure(view.entry.nodes)
        rows.append([view.status, entry.severity, entry.id, entry.verdict, entry.title, nodes, entry.cause])
    return _table(["status", "severity", "id", "verdict", "finding", "nodes", "known cause"], rows)


def compilers(report: Report, views: Sequence[FindingView]) -> Table:
    """Return a row for each subject, with its findings, passes, operators and coverage."""
    code = [kind for kind in KINDS if kind != "passes"]
    rows = []
    for subject in sorted({*subjects(report), *(view.entry.compiler for view in views)}):
        own = [view for view in views if view.entry.compiler == subject]
        reached = report.coverage[subject].reached if subject in report.coverage else {}
        counts = [
            sum(view.status == "known" for view in own),
            len(report.passes_fired.get(subject, ())),
            len(report.passes_never_fired.get(subject, ())),
            len(report.operators.get(subject, ())),
            *(reached.get(kind, 0) for kind in code),
        ]
        rows.append([subject, f"{sum(view.fails_the_run for view in own):,}", *map(_figure, counts)])
    head = ["compiler", "new or flaky", "known", "passes fired", "never fired", "operators"]
    return _table([*head, *(KINDS[kind][1] for kind in code)], rows)


def passes(report: Report, compiler: str, views: Sequence[FindingView]) -> Table:
    """Return a row for each pass of a compiler, those that changed most cases first."""
    counts = dict.fromkeys(report.passes_never_fired.get(compiler, ()), 0)
    counts |= report.passes_fired.get(compiler, {})
    blamed = [name for e in views if e.entry.compiler == compiler and not e.fixed for name in e.entry.blame]
    rows = [
        [name, _figure(count) or "never", _figure(blamed.count(name))]
        for name, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    ]
    return _table(["pass", "cases changed", "findings"], rows)


def operators(report: Report, subject: str) -> Table:
    """Return a row for each operator that a subject was tried on, those that failed most first."""
    table = report.operators.get(subject, {})
    names = sorted(table, key=lambda name: (-table[name].get("failed", 0), name))
    rows = [[name, *(_figure(table[name].get(column, 0)) for column in _OPERATOR_COLUMNS)] for name in names]
    return _table(["operator", *_OPERATOR_COLUMNS], rows)


def tests(report: Report) -> Table:
    """Return a row for each test, with its cases and where its time went."""
    rows = [
        [
            test,
            f"{row.get('cases', 0):,.0f}",
            *(format_duration(row[column]) if row.get(column) else "" for column in _TEST_COLUMNS),
        ]
        for test, row in report.tests.items()
    ]
    return _table(["test", "cases", *_TEST_COLUMNS], rows)


def runs(report: Report) -> Table:
    """Return a row for each run, if the report joins several."""
    rows = [
        [
            run.id[:8],
            run.shard,
            date(run.started),
            str(run.seed),
            format_duration(run.seconds),
            f"{run.cases:,}",
            f"{len(run.findings):,}",
        ]
        for run in report.runs
    ]
    return _table(
        ["run", "shard", "started", "seed", "time", "cases", "findings"], rows if len(rows) > 1 else []
    )
