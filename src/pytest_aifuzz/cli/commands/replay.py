"""Run saved findings again, and say which still fail."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path

from ...core import registry
from ...core.errors import HarnessError, UsageError
from ...core.files import seen_from
from ...core.finding import StoredFinding
from ...core.settings import Limits
from ...results.findings import index
from .. import arguments
from ..status import Status
from ..warnings import print_problems


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "findings", nargs="*", metavar="FINDING", help="ids or folders (default: all that are saved)"
    )
    parser.add_argument("--compiler", metavar="NAME", help="only this compiler's findings")
    arguments.declare_directory(parser)
    arguments.declare_running(parser)


def run(options: argparse.Namespace) -> Status:
    directory = options.dir.absolute()
    saved, problems = [index.find(text, directory, Path.cwd()) for text in options.findings], list[str]()
    if not saved:
        saved, problems = index.read_all(directory)
    if options.compiler:
        name = registry.load_backend(options.compiler).name
        saved = [stored for stored in saved if stored.finding.compiler == name]
    if not saved and not problems:
        raise UsageError(f"there are no such findings in {options.dir}")
    if options.python and len({stored.finding.compiler for stored in saved}) > 1:
        raise UsageError("--python is for one compiler; choose it with --compiler")
    statuses = set()
    for stored in saved:
        try:
            status, words = _replay(stored, options)
        except (UsageError, HarnessError) as error:
            problems.append(f"{stored.finding.id}: {error}")
        else:
            statuses.add(status)
            print(f"{stored.finding.id}  {words}", flush=True)
    print_problems(options, (), problems)
    if problems:
        statuses.add(Status.USAGE)
    return min(statuses - {Status.CLEAN}, default=Status.CLEAN)


def _from_here(stored: StoredFinding) -> tuple[str, ...]:
    """Return the arguments for pytest, with the project's root looked for as `repro.py` looks for it."""
    arguments, here = stored.finding.test_arguments, Path.cwd()
    if arguments[1:] == ("--rootdir=.",):
        for root in (*Path(stored.path).parents, here, *here.parents):
            if os.path.isfile(root / arguments[0].partition("::")[0]):
                return seen_from(here, root / arguments[0]), f"--rootdir={seen_from(here, root)}"
    return arguments


def _replay(stored: StoredFinding, options: argparse.Namespace) -> tuple[Status, str]:
    """Run one finding again, and return its exit status and what to print."""
    from ...engine.isolated_compiler import isolated
    from ...results.findings.store import load_case
    from ...triage.investigation import rerun

    finding = stored.finding
    if not finding.failure.site.compiler:
        # What a finding says to run is shown, never run.
        command = shlex.join(["pytest", *_from_here(stored), f"--aifuzz-replay={stored.path}"])
        return Status.CANNOT_JUDGE, f"needs its test: {command}"
    case = load_case(stored)
    backend = arguments.backend(finding.compiler, options, finding.options)
    with isolated(
        backend, arguments.limits(options, Limits(finding.timeout, finding.memory)), case.format
    ) as runner:
        outcome = rerun(finding, case, runner, finding.tolerance)
    status = Status.of(outcome.verdict)
    if outcome.failure and outcome.failure.symptom != finding.failure.symptom:
        return status, f"fails in another way: {outcome.failure.message}"
    if status is Status.CANNOT_JUDGE:
        return status, f"{outcome.verdict}: {outcome.reason}"
    return status, f"{'still fails' if outcome.failure else 'no longer fails'}: {finding.title}"
