"""Makes the cases for the program that a user names, with the inputs given or with drawn ones."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..core.backend import Backend
from ..core.case import Case
from ..core.errors import UsageError, choose_all
from ..core.format import load_format
from ..core.format.fallback import falling_back_on
from ..core.format.storage import Drawn
from ..core.installation.formats import format_entry
from ..stages import STAGES
from . import program
from .program import Named


def read(options: argparse.Namespace) -> Named:
    """Read the program that the arguments name."""
    return program.read(options.model, not (options.inputs or options.dim), options.inputs or ())


def cases(named: Named, options: argparse.Namespace, backend: Backend, evaluate: bool = True) -> list[Drawn]:
    """Return one case if the inputs are given, and else one for each choice of the symbolic extents.

    Unless it may `evaluate` the program, given inputs are taken as they are.
    """
    from ..oracles.compiler_copy import CompilerCopy

    sizes = _sizes(options.dim or ())
    if sizes and options.inputs:
        raise UsageError("--dim cannot be used with --inputs, whose shapes give the sizes")
    format = load_format(named.format)
    with closing(CompilerCopy(backend)) as compiler_copy, falling_back_on(compiler_copy.stand_in):
        if named.inputs is not None:
            choose_all("symbolic extent", sizes, ())
            return [Drawn(format.bind(named.program, named.inputs, named.origin), {})]
        if options.inputs:
            return [_with_inputs(named, options.inputs, evaluate)]
        drawn = format.draw(named.program, named.origin, sizes)
    choose_all("symbolic extent", sizes, drawn[0].sizes)
    return drawn


def _with_inputs(named: Named, paths: Sequence[Path], evaluate: bool) -> Drawn:
    """Make a case of the program and the files of inputs that the user has named."""
    from ..core.arrays import read_npz
    from ..programs import input_files

    format = load_format(named.format)
    specs = format.input_specs(named.program)
    given, notes = (read_npz(paths[0]), []) if specs is None else input_files.read(paths, specs)
    if not evaluate:
        return Drawn(format.bind(named.program, given, named.origin), {}, tuple(notes))
    drawn = format.with_inputs(named.program, given, named.origin)
    return drawn._replace(notes=(*notes, *drawn.notes))


def _sizes(texts: Sequence[str]) -> dict[str, int]:
    """Read the values of `--dim`."""
    sizes: dict[str, int] = {}
    for text in texts:
        if not (match := re.fullmatch(r"\s*(.+?)\s*=\s*([0-9]{1,12})\s*", text)):
            raise UsageError(f"expected NAME=N for --dim, with a whole number of 0 or more, got {text!r}")
        if sizes.setdefault(match[1], int(match[2])) != int(match[2]):
            raise UsageError(f"--dim gives two sizes for {match[1]!r}")
    return sizes


def spell(sizes: dict[str, int]) -> str:
    """Return sizes as `--dim` takes them."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def stage(case: Case) -> str:
    """Return the last stage that generates programs of the case's format."""
    generators = format_entry(case.format).generators
    return next((name for name in reversed(STAGES) if name in generators), "high")
