"""The constraints of each operator, as `DIR/llm/constraints/OPERATOR.json`."""

from __future__ import annotations

from pathlib import Path

import msgspec

from ..core import notices
from ..core.errors import UsageError
from ..core.files import read_text, write_atomically
from ..core.files.versioned import require_known
from ..programs.relax.registry import operators
from .answers import FOLDER
from .steps.constraints import Constraints, installed

SCHEMA = 1
MAX_BYTES = 2**20


class _Stored(msgspec.Struct):
    schema: int
    constraints: msgspec.Raw = msgspec.Raw(b"null")


def folder(directory: Path) -> Path:
    return directory / FOLDER / "constraints"


def write(directory: Path, constraints: Constraints) -> None:
    data = msgspec.json.encode(_Stored(SCHEMA, msgspec.Raw(msgspec.json.encode(constraints))))
    try:
        write_atomically(folder(directory) / f"{constraints.operator}.json", msgspec.json.format(data))
    except OSError as error:
        raise UsageError(f"cannot write to {folder(directory)}: {error.strerror}") from error


def _read(path: Path) -> Constraints:
    stored = msgspec.json.decode(read_text(path, MAX_BYTES), type=_Stored)
    require_known(stored.schema, SCHEMA)
    constraints = msgspec.json.decode(stored.constraints, type=Constraints)
    if constraints.operator != path.stem or path.stem not in operators():
        raise ValueError("it is not named after its operator")
    if constraints.tvm != installed():
        raise ValueError(f"it holds for TVM {constraints.tvm[:40]}, and {installed()} is installed")
    return constraints


def read(directory: Path) -> dict[str, Constraints]:
    """What cannot be used is named in a warning, and left where it is."""
    found = {}
    for path in sorted(folder(directory).glob("[!.]*.json")):
        try:
            found[path.stem] = _read(path)
        except (OSError, ValueError, msgspec.MsgspecError, RecursionError) as error:
            notices.warn(f"{path} is set aside: {error}")
    return found
