"""Reads the program that a user names, whatever its format."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..core.case import Array
from ..core.errors import UsageError
from ..core.format import load_format
from ..core.installation.built_ins import DEFAULT_FORMAT
from ..core.installation.formats import format_entries, require_format

_IMPORT = re.compile(r"(.+\.py):([^/]*)", re.IGNORECASE | re.DOTALL)


class Named(NamedTuple):
    """A program from the command line."""

    format: str
    program: Any
    #: What to call it in a finding.
    origin: str
    #: Those that come with it: of the file's own `example_inputs()`, or those on which it was recorded.
    inputs: dict[str, Array] | None = None


def read(path: Path, with_examples: bool = True, input_files: Sequence[Path] = ()) -> Named:
    """Read a program, or raise `UsageError`.

    Only the form `FILE.py:NAME` executes a file, and only it can have example inputs.
    """
    # A file that really has such a name is data like any other.
    if (form := _IMPORT.fullmatch(str(path))) and not path.exists():
        return _imported(Path(form[1]), form[2].strip(), with_examples, input_files)
    name = _format_of(path)
    require_format(name)
    return Named(name, load_format(name).read_to_run(path), path.name)


def _imported(path: Path, name: str, with_examples: bool, input_files: Sequence[Path]) -> Named:
    """Import the user's own file, and make a program of the object with this name."""
    from ..programs.importing import load

    if not all(word.isidentifier() for word in name.split(".")):
        raise UsageError(f"expected FILE.py:NAME with the name of a variable of the file, got {name!r}")
    format, program, inputs = load(path, name, with_examples, input_files)
    return Named(format, program, f"{path.name}:{name}", inputs)


def _format_of(path: Path) -> str:
    """Choose by the suffix, and ask the formats' detectors where several share it. Third parties come first."""
    for entry in reversed(format_entries().values()):
        if path.suffix.lower() in entry.suffixes:
            name = pkgutil.resolve_name(entry.detector)(path) if entry.detector else entry.name
            if name:
                return str(name)
    return DEFAULT_FORMAT
