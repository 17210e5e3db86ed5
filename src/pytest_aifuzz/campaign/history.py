"""Which recorded instances earlier runs have covered. It loads no NumPy, because any pytest run may call it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import msgspec

from ..core.files import decode_text, write_atomically

SCHEMA = 1
FILE = "covered.json"
MAX_BYTES = 64 * 2**20

#: By test and operator, the ids of instances.
History = dict[str, dict[str, list[int]]]


class _Versioned(msgspec.Struct):
    schema: int


class _File(_Versioned):
    tests: History


class _Newer(ValueError):
    pass


def _load(path: Path) -> History:
    if not path.exists():
        return {}
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")
    text = decode_text(path.read_bytes())
    if (schema := msgspec.json.decode(text, type=_Versioned).schema) > SCHEMA:
        raise _Newer(f"it has format {schema}, and needs a newer pytest-aifuzz")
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
    except _Newer:
        return
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError):
        history = {}
    merge(history, covered)
    try:
        write_atomically(directory / FILE, msgspec.json.encode(_File(SCHEMA, history)))
    except OSError as error:
        warn(f"cannot write {directory / FILE}: {error.strerror}")
