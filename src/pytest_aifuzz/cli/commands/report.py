"""Show saved findings and JSON reports as one page of HTML, or as a summary in Markdown."""

from __future__ import annotations

import argparse
from pathlib import Path

from ...core.errors import UsageError
from ...core.files.default_paths import DIRECTORY
from .. import arguments
from ..status import Status
from ..warnings import print_problems

SOURCES = "result directories, JSON reports, or folders that hold them"
_DIRECTORY, _PAGE = Path(DIRECTORY), Path("aifuzz-report.html")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="*", type=Path, metavar="SOURCE", help=f"{SOURCES} (default: {DIRECTORY})"
    )
    parser.add_argument(
        "--dir", type=Path, action="append", default=[], help="a result directory, as a source"
    )
    parser.add_argument(
        "--html", "--out", type=Path, metavar="FILE", help=f"the page (default without --markdown: {_PAGE})"
    )
    parser.add_argument(
        "--markdown", type=Path, metavar="FILE", help="append a summary, as to $GITHUB_STEP_SUMMARY"
    )
    arguments.declare_known(parser)


def run(options: argparse.Namespace) -> Status:
    from ...results import write_reports
    from ...results.findings.duplicates import distinct
    from ...results.findings.statuses import Statuses
    from ...results.overview import Overview
    from ...results.result_paths import ResultSources

    paths = [*options.sources, *options.dir]
    if not paths and not _DIRECTORY.exists():
        raise UsageError(f"there is no {_DIRECTORY} here; name a result directory or a JSON report")
    sources = ResultSources(paths or [_DIRECTORY])
    if not sources.directories and not sources.runs:
        raise UsageError("; ".join(["there is nothing to report", *sources.problems, *sources.warnings]))
    # One run has told its own findings apart, and could run them to do so.
    several = len(sources.directories) > 1 or len({run.id for run in sources.runs}) > 1
    issues = arguments.issues(options)
    findings = distinct(sources.findings(), Statuses(sources.runs, issues), compare=several)
    results = Overview.of_runs(sources.runs, findings, issues)
    warnings, problems = [*sources.warnings, *results.warnings], list(sources.problems)
    results.warnings, results.damaged = [*problems, *warnings], bool(problems)
    page = options.html or (None if options.markdown else _PAGE)
    for path, write in ((page, write_reports.write_page), (options.markdown, write_reports.append_summary)):
        try:
            if path:
                problems += write(results, path)
                print(f"{path}: {results.headline()}", flush=True)
        except UsageError as error:
            problems.append(str(error))
    print_problems(options, warnings, problems)
    return Status.USAGE if problems else Status.CLEAN
