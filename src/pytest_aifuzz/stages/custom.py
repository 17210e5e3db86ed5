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


class UserPrograms(NamedTuple):
    """The patterns and seeds that the user has given for one format."""

    patterns: tuple[Pattern, ...] = ()
    seeds: tuple[Seed, ...] = ()


def supply(supplier: Supplier | None) -> Supplier | None:
    """Make `supplier` the source of the user's patterns and seeds, and return the one that it replaces."""
    global _supplier
    before, _supplier = _supplier, supplier
    if before or supplier:
        load_generator.cache_clear()
    return before


def read(directory: Path | None, format: str) -> UserPrograms:
    """Return the user's patterns and seeds for a format, or none for a generator without a result directory.

    Their names are checked here. Their programs are for the stage to check.
    """
    if directory is None or _supplier is None:
        return UserPrograms()
    patterns = _entries(Pattern, _supplier, format)
    return UserPrograms(
        tuple(_with_checked_passes(pattern, format) for pattern in patterns),
        _entries(Seed, _supplier, format),
    )


def _entries(kind: type[_Entry], supplier: Supplier, format: str) -> tuple[_Entry, ...]:
    """Return the supplier's entries of one kind. Raise `UsageError` for a wrong type, or a bad or repeated name."""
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


def _with_checked_passes(pattern: Pattern, format: str) -> Pattern:
    """Return the pattern with its passes checked and sorted."""
    passes = [pattern.passes] if isinstance(pattern.passes, str) else pattern.passes
    if not (isinstance(passes, Collection) and passes):
        raise unusable(pattern, format, "passes= must list at least one name")
    for name in passes:
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w.:-]*", name)):
            raise unusable(pattern, format, f"{name!r} is not the name of a pass, which is one word")
    # A set has another order in each process.
    return replace(pattern, passes=tuple(sorted(set(passes))))
