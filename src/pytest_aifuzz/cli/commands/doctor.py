"""Prove that each compiler runs, and that a crash and a hang in it are caught."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from ...core import registry
from ...core.backend import Backend
from ...core.errors import HarnessError, UsageError
from ...core.format import load_format
from ...core.installation.extras import pip_command
from ...core.messages import printable
from ...core.outcome import Outcome, Verdict
from ...core.run_options import RunOptions
from ...core.settings import Limits
from .. import arguments
from ..status import Status

_LIMITS = Limits(timeout=120)
_HANG_SECONDS = 1


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compiler", action="append", metavar="NAME", help="default: all that are installed")
    parser.add_argument("--python", metavar="PATH", help="run the compiler in this interpreter")


def run(options: argparse.Namespace) -> Status:
    if options.python and len(options.compiler or ()) != 1:
        raise UsageError("--python is for one compiler; choose it with --compiler")
    healthy: list[bool] = []
    for name in options.compiler or registry.compiler_names():
        if not options.compiler and not (absent := registry.load_backend(name)).installed():
            print(f"{name}: not installed; {pip_command(absent.requirement)} adds it")
            continue
        try:
            backend = arguments.backend(name, options)
            print(f"{name}: {', '.join(' '.join(pair) for pair in backend.versions().items())}", flush=True)
            for fine, words in _examine(backend):
                healthy.append(fine)
                print(printable(f"  {'ok    ' if fine else 'FAILED'} {words}"), flush=True)
        except HarnessError as error:
            healthy.append(False)
            print(printable(f"{name}: FAILED {error}"))
    return Status.CLEAN if healthy and all(healthy) else Status.CANNOT_JUDGE


def _examine(backend: Backend) -> Iterator[tuple[bool, str]]:
    """Run each drill on a compiler, and yield whether it went well and what to print."""
    from ...engine import isolated_compiler

    case = load_format(backend.formats[0]).trivial()
    runs = backend.pipelines(case)[0].runs
    drills = [
        (
            "trivial",
            Verdict.PASS,
            "compiles and runs a model" if runs else "builds a model; running needs a GPU",
        ),
        (isolated_compiler.SELF_TEST, Verdict.PASS, "passes the checks of its installation"),
        (isolated_compiler.HANG, Verdict.HANG, "a hang is caught"),
        (isolated_compiler.CRASH, Verdict.CRASH, "a segfault is caught"),
    ]
    with isolated_compiler.isolated(backend, _LIMITS, case.format, drills=True) as runner:
        for origin, wanted, words in drills:
            case.origin = origin
            outcome = runner.run(case, RunOptions(), _HANG_SECONDS if wanted is Verdict.HANG else None)
            fine = outcome.verdict is wanted
            yield fine, words if fine else f"{words}: {_what(outcome)}"


def _what(outcome: Outcome) -> str:
    return outcome.failure.message if outcome.failure else f"{outcome.verdict} {outcome.reason}".strip()
