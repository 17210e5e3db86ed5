"""Finds the program formats in the `aifuzz.formats` entry-point group, and imports each only when it is needed."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata, util
from typing import Any

from ..errors import UsageError, choose
from .built_ins import FORMAT_ORDER
from .extras import missing


@dataclass(frozen=True, kw_only=True)
class FormatEntry:
    """Declares a program format. An entry point in the group `aifuzz.formats` names one of these.

    Every run that fuzzes loads all entries, so code is named as "package.module:name" and is imported later.

    Args:
        name: One word, the same as the entry point's.
        implementation: The subclass of `Format`.
        filename: The name of a program's file in a finding.
        generators: By stage, a function of the format's name and the result directory that gives a `Generator`.
        modules: The top-level modules without which its tests are skipped.
        requirement: The argument to `pip install` that provides those.
        suffixes: The endings of the files that `aifuzz check` should read as this format.
        detector: If other formats share a suffix, a function that gives the format of a file, or "" if unsure.
        pass_package: The package whose passes take only programs of this format and its kin.
    """

    name: str
    implementation: str
    filename: str
    generators: Mapping[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    requirement: str = ""
    suffixes: tuple[str, ...] = ()
    detector: str = ""
    pass_package: str = ""


def _load_entry(point: metadata.EntryPoint) -> FormatEntry:
    try:
        entry = point.load()
    except Exception as error:
        raise UsageError(f"the format plugin {point.value} failed to load: {error!r}") from error
    if not isinstance(entry, FormatEntry) or entry.name != point.name:
        raise UsageError(
            f"the format plugin {point.value} must be a FormatEntry with the name {point.name!r}"
        )
    return entry


@cache
def format_entries() -> dict[str, FormatEntry]:
    """Return every declared format by name, whether or not its library is installed."""
    points = {point.name: point for point in metadata.entry_points(group="aifuzz.formats")}
    names = dict.fromkeys([*FORMAT_ORDER, *sorted(points)])
    return {name: _load_entry(points[name]) for name in names if name in points}


def format_entry(name: str) -> FormatEntry:
    """Return one format's declaration, or raise `UsageError` with the valid names."""
    return format_entries()[choose("format", name, format_entries())]


def require_format(name: str) -> None:
    """Raise `UsageError`, with the command that helps, unless the libraries of a format are installed."""
    entry = format_entry(name)
    for module in entry.modules:
        if util.find_spec(module) is None:
            raise missing(module, entry.requirement or module)


@cache
def implementation_of(name: str) -> Any:
    """Return the one instance of a format's class. `core.format.load_format` gives it with its type."""
    entry = format_entry(name)
    return pkgutil.resolve_name(entry.implementation)(entry)
