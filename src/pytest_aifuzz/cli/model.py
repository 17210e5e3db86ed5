"""Makes the cases for the program that a user names, with the inputs given or with drawn ones."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence

from ..core import registry
from ..core.case import Case
from ..core.errors import UsageError, choose_all
from ..core.format import Drawn
from . import program


def cases(options: argparse.Namespace) -> list[Drawn]:
    """One case if the inputs are given, and else one for each choice of the symbolic extents."""
    from ..core.arrays import read_npz

    sizes = _sizes(options.dim or ())
    if sizes and options.inputs:
        raise UsageError("--dim cannot be used with --inputs, whose shapes give the sizes")
    named = program.read(options.model, with_examples=not (options.inputs or sizes))
    format = registry.load_format(named.format)
    if options.inputs:
        return [Drawn(format.bind(named.program, read_npz(options.inputs), named.origin), {})]
    if named.inputs is not None:
        return [Drawn(format.bind(named.program, named.inputs, named.origin), {})]
    drawn = format.draw(named.program, named.origin, sizes)
    choose_all("symbolic extent", sizes, drawn[0].sizes)
    return drawn


def _sizes(texts: Sequence[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for text in texts:
        if not (match := re.fullmatch(r"\s*(.+?)\s*=\s*([0-9]{1,12})\s*", text)):
            raise UsageError(f"expected NAME=N for --dim, with a whole number of 0 or more, got {text!r}")
        if sizes.setdefault(match[1], int(match[2])) != int(match[2]):
            raise UsageError(f"--dim gives two sizes for {match[1]!r}")
    return sizes


def spell(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def stage(case: Case) -> str:
    return "load" if case.format in ("torch", "keras") else "low" if case.format == "tir" else "high"
