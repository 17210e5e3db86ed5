"""Join the result directories and JSON reports of several runs, without duplicates."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import UsageError
from ...core.files.result_directory import ResultDirectory
from ...core.units import counted
from ...results import known
from ...results.gitignore import ignore_results
from .. import arguments
from ..status import Status
from ..warnings import print_problems
from . import report

if TYPE_CHECKING:
    from ...results.result_paths import ResultSources

_LISTED = 15


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=Path, metavar="SOURCE", help=report.SOURCES)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a new result directory, or one to add to"
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="the joined JSON report (default: DIR/report.json)"
    )
    arguments.declare_known(parser)


def run(options: argparse.Namespace) -> Status:
    from filelock import FileLock

    from ...results.findings.store import check_writable
    from ...results.result_paths import ResultSources

    issues, sources = arguments.issues(options), ResultSources(options.sources)
    if not sources.directories and not sources.runs:
        raise UsageError("; ".join(["there is nothing to merge", *sources.problems, *sources.warnings]))
    out = Path(os.path.realpath(options.out))
    check_writable(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Two merges into one directory would each write a report that lacks the other's runs.
        with FileLock(ResultDirectory(out).merge_lock):
            status = _merge(options, sources, out, issues)
    except OSError as error:
        raise UsageError(f"cannot write to {options.out}: {error.strerror}") from error
    ignore_results(out, [options.report] if options.report else ())
    return status


def _merge(
    options: argparse.Namespace, sources: ResultSources, out: Path, issues: list[known.Issue]
) -> Status:
    """Merge the sources into `out`, write the joined report, and print what has come of it."""
    from ...reporting import output, tables
    from ...reporting.escaping import one_line
    from ...reporting.report import read_runs
    from ...results.findings.statuses import Statuses
    from ...results.merging import Merge, merge_collections, merge_findings
    from ...results.overview import Overview

    job, target = Merge(sources.directories, out), options.report or ResultDirectory(options.out).report
    found, earlier, unreadable = sources.findings(), [], []
    try:
        earlier = read_runs(target) if target.is_file() and target.stat().st_size else []
    except UsageError as error:
        unreadable.append(f"{error}; it is left as it is, and no joined report is written")
    runs, writable = [*earlier, *sources.runs], not unreadable
    findings = merge_findings(job, found, Statuses(runs, issues))
    merge_collections(job)
    problems = [*sources.problems, *job.problems, *unreadable]
    results = Overview.of_runs(runs, findings, issues)
    results.damaged = bool(problems)
    gains = [counted(count, kind) for kind, count in job.added.items() if count]
    lines = [f"added to {options.out}: {', '.join(gains) or 'nothing'}"]
    if duplicates := len(findings.aliases) - len(findings.kept):
        lines.append(f"left out, as the same bug under another id: {counted(duplicates, 'finding')}")
    if results.report and writable:
        try:
            output.write(target, results.report.shareable(Path.cwd()).encode())
            lines.append(f"{target}: {tables.pace(results.report)}")
            if tables.is_lower_bound(results.report):
                lines.append(tables.LOWER_BOUND)
        except UsageError as error:
            problems.append(str(error))
    elif writable:
        sources.warnings.append(
            "no source has a JSON report, so cases are not counted and shards not checked"
        )
    new = [view.entry for view, _ in results.views() if view.fails_the_run]
    lines.append(results.headline())
    lines += [f"  {entry.id}  {entry.severity:6}  {one_line(entry.title)}" for entry in new[:_LISTED]]
    if len(new) > _LISTED:
        lines.append(f"  and {len(new) - _LISTED:,} more, which `aifuzz report` shows")
    lines += [f"incomplete: {one_line(reason)}" for reason in results.incomplete_because[:_LISTED]]
    print("\n".join(lines), flush=True)
    print_problems(options, [*sources.warnings, *job.warnings, *results.warnings], problems)
    if problems:
        return Status.USAGE
    if new:
        return Status.FINDING
    return Status.CANNOT_JUDGE if results.incomplete_because else Status.CLEAN
