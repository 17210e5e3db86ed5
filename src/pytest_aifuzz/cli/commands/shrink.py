"""Minimise a failing program or a saved finding, and save the result as a finding."""

from __future__ import annotations

import argparse
from pathlib import Path

from ...core import registry
from ...core.errors import UsageError
from ...core.files.result_directory import ResultDirectory
from ...core.format.storage import Drawn
from ...core.messages import printable
from ...core.run_options import RunOptions
from ...core.settings import Limits
from ...core.units import parse_duration
from ...results.findings import index
from .. import arguments, cases
from ..status import Status


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_model(
        parser, "a model as for `check`, or a finding's id or folder", compiler_required=False
    )
    arguments.declare_directory(parser)
    parser.add_argument(
        "--budget", default="10m", metavar="TIME", help="the longest to shrink (default: 10m)"
    )


def run(options: argparse.Namespace) -> Status:
    from ...core.target import FuzzTarget
    from ...engine.isolated_compiler import compiler_engine
    from ...oracles import verdicts
    from ...reporting.description import describe
    from ...results.findings.store import check_writable, load_case

    budget, directory = parse_duration(options.budget), options.dir.absolute()
    check_writable(directory)
    stored = None
    if options.model.is_dir() or (ResultDirectory(directory).findings / options.model).is_dir():
        stored = index.find(str(options.model), directory, Path.cwd())
        finding = stored.finding
        if not options.compiler and finding.compiler not in registry.compiler_names():
            raise UsageError(f"{finding.id} is a failure of {finding.compiler}, so only pytest can run it")
        case = load_case(stored)
        drawn = [Drawn(case, {})]
        name = options.compiler or finding.compiler
        backend = arguments.backend(name, options, finding.options if name == finding.compiler else {})
        limits = arguments.limits(options, Limits(finding.timeout, finding.memory))
        tolerance = arguments.tolerance(options, finding.tolerance)
        target = FuzzTarget(finding.stage, limits, backend, tolerance, test=finding.test, format=case.format)
    else:
        named = cases.read(options)
        if not options.compiler:
            raise UsageError(
                f"a model needs --compiler; valid choices: {', '.join(registry.compiler_names())}"
            )
        backend = arguments.backend(options.compiler, options)
        limits, tolerance = arguments.limits(options), arguments.tolerance(options)
        drawn = cases.cases(named, options, backend)
        case = drawn[0].case
        target = FuzzTarget(cases.stage(case), limits, backend, tolerance, format=case.format)

    run_options = RunOptions(tolerance=tolerance, must_accept=bool(stored and stored.finding.must_accept))
    with compiler_engine(target, directory) as engine:
        runner, triager = engine.runner, engine.triager
        triager.steps.shrink_seconds = budget
        draft = stored if stored and not stored.finding.shrunk else None
        for case, sizes, notes, too_large in drawn:
            if sizes:
                print(f"trying {printable(cases.spell(sizes))}")
            for note in notes:
                print(f"note: {printable(note)}")
            first = verdicts.of_oversized_program(too_large) if too_large else runner.run(case, run_options)
            declined = next(triager.newly_declined(case, first), None)
            outcome, sighting, _ = declined or triager.triage(case, first, run_options, draft)
            if sighting:
                break
    if sighting is None:
        print(f"nothing to shrink: {': '.join(filter(None, (outcome.verdict, outcome.reason)))}")
    else:
        place = f"saved in {sighting.stored.path}" if sighting.stored.path else "not saved"
        print(describe(sighting.stored.finding, sighting.case, [place]))
    return Status.of(outcome.verdict)
