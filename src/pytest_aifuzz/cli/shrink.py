"""Minimise a failing program or a saved finding, and save the result as a finding."""

from __future__ import annotations

import argparse
from contextlib import closing
from pathlib import Path

from ..campaign import index
from ..core import registry
from ..core.errors import UsageError
from ..core.outcome import Outcome, Wishes
from ..core.settings import Limits
from ..core.units import parse_duration
from . import arguments, model
from .status import Status


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_model(
        parser, "a model as for `check`, or a finding's id or folder", compiler_required=False
    )
    arguments.declare_directory(parser)
    parser.add_argument(
        "--budget", default="10m", metavar="TIME", help="the longest to shrink (default: 10m)"
    )


def run(options: argparse.Namespace) -> Status:
    from ..campaign.casebook import Casebook, Met
    from ..campaign.recorder import Subject
    from ..campaign.store import Store, check_writable, load_case
    from ..reporting.description import describe
    from ..triage.investigation import excused
    from .bench import isolated

    budget, directory = parse_duration(options.budget), options.dir.absolute()
    check_writable(directory)
    stored = None
    if options.model.is_dir() or (directory / "findings" / options.model).is_dir():
        stored = index.find(str(options.model), directory, Path.cwd())
        finding = stored.finding
        if not options.compiler and finding.compiler not in registry.compiler_names():
            raise UsageError(f"{finding.id} is a failure of {finding.compiler}, so only pytest can run it")
        case = load_case(stored)
        name = options.compiler or finding.compiler
        backend = arguments.backend(name, options, finding.options if name == finding.compiler else {})
        limits = arguments.limits(options, Limits(finding.timeout, finding.memory))
        tolerance = arguments.tolerance(options, finding.tolerance)
        subject = Subject(finding.stage, limits, backend, tolerance, test=finding.test)
    else:
        case = model.case(options)
        if not options.compiler:
            raise UsageError(
                f"a model needs --compiler; valid choices: {', '.join(registry.compiler_names())}"
            )
        backend = arguments.backend(options.compiler, options)
        subject = Subject(model.stage(case), arguments.limits(options), backend, arguments.tolerance(options))

    with (
        isolated(backend, subject.limits, case.format) as runner,
        closing(Casebook(subject, runner, Store(directory))) as casebook,
    ):
        casebook.shrink_seconds = budget
        outcome = excused(case, runner.run(case, Wishes(tolerance=subject.tolerance)))
        result: Met | Outcome = outcome
        if outcome.failure:
            draft = stored if stored and not stored.finding.shrunk else None
            result = casebook.file(casebook.study(case, outcome, subject.limits.timeout), draft)
    if isinstance(result, Outcome):
        print(f"nothing to shrink: {': '.join(filter(None, (result.verdict, result.reason)))}")
        return Status.of(result.verdict)
    print(
        describe(result.stored.finding, result.case, casebook.warnings or [f"saved in {result.stored.path}"])
    )
    return Status.FINDING
