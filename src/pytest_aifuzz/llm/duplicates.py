"""Tells a new entry from a copy of one that exists."""

from __future__ import annotations

import keyword
import re
from collections.abc import Hashable

from ..programs.tir import printer
from ..programs.tir.program import Program, render
from ..stages.low.tir.llm_store import Mutant
from ..stages.low.tir.pattern import VERBS, TirPattern
from ..stages.low.tir.seed import TirSeed

_NAME = re.compile(r'(?<![\w."])[A-Za-z]\w*\b(?![.(="])|(?<=sblock\(")\w+')


def _anonymous(text: str) -> str:
    """Replace the names of buffers, variables and blocks with their order of appearance."""
    numbers: dict[str, int] = {}
    return _NAME.sub(
        lambda name: (
            name[0] if keyword.iskeyword(name[0]) else f"_{numbers.setdefault(name[0], len(numbers))}"
        ),
        text,
    )


def fingerprint(entry: TirSeed | TirPattern | Mutant) -> Hashable:
    """Return what a copy has in common with its original."""
    if isinstance(entry, TirSeed):
        return _anonymous(printer.script(Program(source=entry.source).template))
    if isinstance(entry, Mutant):
        return render(entry.program)
    edits = tuple((edit.do, edit.word if VERBS[edit.do].words else "") for edit in entry.edits)
    return edits, tuple(sorted(entry.config)), entry.passes
