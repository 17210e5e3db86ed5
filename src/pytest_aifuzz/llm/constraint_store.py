"""The constraints of each operator, as `DIR/llm/constraints/OPERATOR.json`."""

from __future__ import annotations

from pathlib import Path

import msgspec

from ..core import notices
from ..core.errors import UsageError
from ..core.files import write_atomically
from ..core.files.result_directory import LLM_CONSTRAINTS, ResultDirectory
from ..core.files.versioned import UnreadableFile, Versioned, VersionedReader
from ..programs.relax.registry import operators
from .steps.constraints import Constraints, installed

SCHEMA = 1
_READER = VersionedReader(SCHEMA, max_bytes=2**20)


class _ConstraintsFile(Versioned):
    """The content of one operator's file."""

    constraints: Constraints


def folder(directory: Path) -> Path:
    return ResultDirectory(directory).llm_constraints


def write(directory: Path, constraints: Constraints) -> None:
    """Store the constraints of one operator, in place of its earlier ones. Raises `UsageError`."""
    data = msgspec.json.encode(_ConstraintsFile(SCHEMA, constraints))
    try:
        write_atomically(folder(directory) / f"{constraints.operator}.json", msgspec.json.format(data))
    except OSError as error:
        raise UsageError(f"cannot write to {folder(directory)}: {error.strerror}") from error


def _read_file(path: Path) -> Constraints:
    """Return the constraints in a file if they hold for the installed TVM, or raise `UnreadableFile`."""
    constraints = _READER.read_json(path, _ConstraintsFile).constraints
    if constraints.operator != path.stem or path.stem not in operators():
        raise UnreadableFile("it is not named after its operator")
    if constraints.tvm != installed():
        raise UnreadableFile(f"it holds for TVM {constraints.tvm[:40]}, and {installed()} is installed")
    return constraints


def read(directory: Path) -> dict[str, Constraints]:
    """Return the stored constraints by operator. What cannot be used is named in a warning, and left where it is."""
    found = {}
    for path in ResultDirectory(directory).files(LLM_CONSTRAINTS):
        try:
            found[path.stem] = _read_file(path)
        except UnreadableFile as error:
            notices.warn(f"{path} is set aside: {error}")
    return found
