"""Declares and reads the arguments that several subcommands share."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..core import registry
from ..core.backend import Backend, Setup
from ..core.errors import UsageError, choose, choose_all
from ..core.files.default_paths import DIRECTORY, KNOWN, PUBLISHED
from ..core.outcome import Tolerance
from ..core.settings import Limits
from ..core.units import parse_duration, parse_names, parse_size, parse_tolerance
from ..results import known
from ..results.known import shipped_bugs

#: A user's model may be far larger than a generated one.
_TIMEOUT, _MEMORY = "5m", "12GB"


def declare_model(parser: argparse.ArgumentParser, what: str, compiler_required: bool) -> None:
    """Declare the program to judge, its inputs, and the compiler with its settings."""
    parser.add_argument("model", type=Path, help=what)
    parser.add_argument("--compiler", required=compiler_required, metavar="NAME")
    parser.add_argument(
        "--inputs",
        type=Path,
        action="append",
        metavar="PATH",
        help="an .npz, .npy or .pb file, or a test_data_set folder (repeatable; default: drawn)",
    )
    parser.add_argument(
        "--dim",
        action="append",
        metavar="NAME=N",
        help="the size of a symbolic extent (repeatable; default: several are tried)",
    )
    parser.add_argument(
        "--pass",
        dest="passes",
        action="append",
        metavar="NAME",
        help="optimise with just this pass (repeatable)",
    )
    parser.add_argument(
        "--option", action="append", metavar="KEY=VALUE", help="a compiler option (repeatable)"
    )
    parser.add_argument(
        "--base",
        metavar="PATH",
        help="the interpreter with the build from before a change; what fails there too is old",
    )
    parser.add_argument("--rtol", metavar="X", help="relative difference to accept without explanation")
    parser.add_argument("--atol", metavar="X", help="absolute difference to accept without explanation")
    declare_running(parser)


def declare_running(parser: argparse.ArgumentParser) -> None:
    """Declare the interpreter and the limits."""
    parser.add_argument("--python", metavar="PATH", help="run the compiler in this interpreter")
    parser.add_argument(
        "--timeout", metavar="TIME", help=f"longer is a hang (default: {_TIMEOUT}, or a finding's own)"
    )
    parser.add_argument(
        "--memory", metavar="SIZE", help=f"the most growth (default: {_MEMORY}, or a finding's own)"
    )


def declare_directory(parser: argparse.ArgumentParser) -> None:
    """Declare the result directory."""
    parser.add_argument(
        "--dir",
        type=Path,
        default=Path(DIRECTORY),
        help=f"where findings and mined instances are kept (default: {DIRECTORY})",
    )


def declare_known(parser: argparse.ArgumentParser) -> None:
    """Declare the files of known issues."""
    parser.add_argument(
        "--known",
        action="append",
        default=[],
        metavar="FILE",
        help=f"a file of known issues (default: {KNOWN}), "
        f"or `{PUBLISHED}` to add the bugs that come with the plugin (repeatable)",
    )


def names(kind: str, given: Sequence[str] | None, valid: Collection[str]) -> tuple[str, ...]:
    """Return the checked values of a repeatable option, each of which may be a list."""
    return choose_all(kind, [name for text in given or () for name in parse_names(text)], valid)


def known_choice(options: argparse.Namespace) -> known.IssueSelection:
    return known.IssueSelection.of(options.known, Path(), Path())


def issues(options: argparse.Namespace) -> list[known.Issue]:
    return shipped_bugs.chosen(known_choice(options))


def limits(options: argparse.Namespace, recorded: Limits | None = None) -> Limits:
    """Return the limits that were typed, or else those on record, or else the defaults."""
    usual = recorded or Limits(parse_duration(_TIMEOUT), parse_size(_MEMORY))
    return Limits(
        parse_duration(options.timeout) if options.timeout else usual.timeout,
        parse_size(options.memory) if options.memory else usual.memory,
    )


def tolerance(options: argparse.Namespace, recorded: Tolerance | None = None) -> Tolerance:
    """Return the tolerance that was typed, or else the one on record."""
    usual = recorded or Tolerance()
    return Tolerance(
        parse_tolerance(options.rtol) if options.rtol else usual.rtol,
        parse_tolerance(options.atol) if options.atol else usual.atol,
    )


def backend(name: str, options: argparse.Namespace, recorded: Mapping[str, str] | None = None) -> Backend:
    """Return the compiler, loaded with the options that were typed and with those on record."""
    name = choose("compiler", name, registry.compiler_names())
    chosen = dict(recorded or {})
    for text in getattr(options, "option", None) or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"expected KEY=VALUE for --option, got {text!r}")
        chosen[key.removeprefix(f"{name}.")] = value
    if passes := getattr(options, "passes", None):
        if "passes" not in registry.load_backend(name).defaults:
            raise UsageError(f"{name} cannot run single passes")
        chosen["passes"] = ",".join(passes)
    python, base = (
        None if text is None else registry.find_interpreter(text.removeprefix(f"{name}="), Path.cwd())
        for text in (options.python or None, getattr(options, "base", None))
    )
    loaded = registry.loaded(name, Setup(python, chosen, base))
    registry.check_base(loaded)
    return loaded
