"""The `aifuzz` command. Each subcommand is one module, with `declare` and `run`."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from ..core.errors import HarnessError, UsageError
from ..core.installation.telemetry import switch_off_telemetry
from ..results.gitignore import ignore_results
from .commands import check, doctor, known, llm, merge, mine, replay, report, sample, shrink, solvers
from .status import Status
from .terminal import printable_output

_COMMANDS = (check, shrink, replay, known, merge, report, doctor, sample, mine, llm, solvers)
#: These add to the result directory that `--dir` names.
_FILLING = ("shrink", "mine", "llm")


class _Parser(argparse.ArgumentParser):
    """Takes no abbreviated option, since a later release's new option could make it ambiguous."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands."""
    parser = _Parser(prog="aifuzz", description="Tools around pytest-aifuzz. To fuzz, run pytest.")
    parser.add_argument("--version", action="version", version=metadata.version("pytest-aifuzz"))
    commands = parser.add_subparsers(dest="command", required=True)
    for module in _COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.declare(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return its exit status."""
    switch_off_telemetry()
    with printable_output():
        options = make_parser().parse_args(arguments)
        try:
            return int(options.run(options))
        except (UsageError, HarnessError) as error:
            print(f"aifuzz {options.command}: error: {error}", file=sys.stderr)
            return Status.USAGE if isinstance(error, UsageError) else Status.CANNOT_JUDGE
        except KeyboardInterrupt:
            return 130
        except Exception:  # Python would exit with 1, which stands for a finding.
            traceback.print_exc()
            return Status.CANNOT_JUDGE
        finally:
            if options.command in _FILLING:
                ignore_results(options.dir)
