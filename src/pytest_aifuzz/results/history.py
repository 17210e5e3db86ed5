"""Which recorded instances earlier runs have covered. It loads no NumPy, because any pytest run may call it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import msgspec

from ..core.files import read_text, write_atomically
from ..core.files.versioned import Newer, Versioned, require_known_json

SCHEMA = 1
FILE = "covered.json"
MAX_BYTES = 64 * 2**20

#: By test and operator, the ids of instances.
History = dict[str, dict[str, list[int]]]


class _File(Versioned):
    tests: History


def _load(path: Path) -> History:
    if not path.exists():
        return {}
    text = read_text(path, MAX_BYTES)
    require_known_json(text, SCHEMA)
    return msgspec.json.decode(text, type=_File).tests


def read(directory: Path, warn: Callable[[str], None]) -> History:
    try:
        return _load(directory / FILE)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        warn(f"cannot read {directory / FILE}, so the instances that it lists are run again: {error}")
        return {}


def merge(history: History, more: History) -> None:
    for test, operators in more.items():
        for operator, ids in operators.items():
            known = history.setdefault(test, {})
            known[operator] = sorted({*known.get(operator, ()), *ids})


def add(directory: Path, covered: History, warn: Callable[[str], None]) -> None:
    """A damaged file is replaced, and one of a newer format is left alone."""
    try:
        history = _load(directory / FILE)
    except Newer:
        return
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError):
        history = {}
    merge(history, covered)
    try:
        write_atomically(directory / FILE, msgspec.json.encode(_File(SCHEMA, history)))
    except OSError as error:
        warn(f"cannot write {directory / FILE}: {error.strerror}")
