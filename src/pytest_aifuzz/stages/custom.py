"""Hands the stages the user's own patterns and seeds, which a front end supplies."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..core.custom import Pattern, Seed, unusable
from ..core.errors import UsageError
from . import load_generator

#: Takes "patterns" or "seeds", and a format. What it gives has not been checked.
Supplier = Callable[[str, str], Iterable[object]]
_Entry = TypeVar("_Entry", Pattern, Seed)

_supplier: Supplier | None = None


class CustomPrograms(NamedTuple):
    patterns: tuple[Pattern, ...] = ()
    seeds: tuple[Seed, ...] = ()


def supply(supplier: Supplier | None) -> Supplier | None:
    """Returns the supplier that it replaces."""
    global _supplier
    before, _supplier = _supplier, supplier
    if before or supplier:
        load_generator.cache_clear()
    return before


def read(directory: Path | None, format: str) -> CustomPrograms:
    """A source without a directory has only what is shipped. The programs are for the stage to check."""
    if directory is None or _supplier is None:
        return CustomPrograms()
    patterns = _entries(Pattern, _supplier, format)
    return CustomPrograms(
        tuple(_aimed(pattern, format) for pattern in patterns), _entries(Seed, _supplier, format)
    )


def _entries(kind: type[_Entry], supplier: Supplier, format: str) -> tuple[_Entry, ...]:
    plural = f"{kind.__name__.lower()}s"
    found: dict[str, _Entry] = {}
    for entry in supplier(plural, format):
        if not isinstance(entry, kind):
            raise UsageError(
                f"pytest_aifuzz_{plural} must give aifuzz.{kind.__name__} objects, but gave {type(entry).__name__}"
            )
        if not (isinstance(entry.name, str) and entry.name.strip() and entry.name.isprintable()):
            raise UsageError(
                f"pytest_aifuzz_{plural} gave the name {entry.name!r:.80}; a name is one line of text"
            )
        if entry.name in found:
            raise unusable(entry, format, "another has the same name")
        found[entry.name] = entry
    return tuple(found.values())


def _aimed(pattern: Pattern, format: str) -> Pattern:
    passes = [pattern.passes] if isinstance(pattern.passes, str) else pattern.passes
    if not (isinstance(passes, Collection) and passes):
        raise unusable(pattern, format, "passes= must list at least one name")
    for name in passes:
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w.:-]*", name)):
            raise unusable(pattern, format, f"{name!r} is not the name of a pass, which is one word")
    # A set has another order in each process.
    return replace(pattern, passes=tuple(sorted(set(passes))))
