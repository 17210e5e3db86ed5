"""Reads what `finding.json` files say. It loads no NumPy, because every pytest run may call it."""

from __future__ import annotations

import os
import re
from pathlib import Path

import msgspec

from ...core.errors import UsageError
from ...core.files.versioned import Versioned
from ...core.finding import SCHEMA, Finding, Stored

_MAX_BYTES = 4 * 2**20


def read_finding(folder: Path) -> Stored:
    path = folder / "finding.json"
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"finding.json is larger than the limit of {_MAX_BYTES >> 20} MB")
        text = path.read_text(encoding="utf-8-sig")
        if (schema := msgspec.json.decode(text, type=Versioned).schema) > SCHEMA:
            raise UsageError(f"the finding {folder} has format {schema}, and needs a newer pytest-aifuzz")
        finding = msgspec.json.decode(text, type=Finding)
        if not re.fullmatch(r"[0-9a-f-]{1,40}", finding.id):
            raise ValueError(f"{finding.id!r} is not an id")
    except UsageError:
        raise
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UsageError(f"the finding {folder} is damaged: {error}") from error
    return Stored(finding, str(folder))


def folders(directory: Path) -> list[Path]:
    """Names with a leading dot are drafts."""
    try:
        return sorted(
            path for path in (directory / "findings").iterdir() if path.name[0] != "." and path.is_dir()
        )
    except OSError:
        return []


def read_all(directory: Path) -> tuple[list[Stored], list[str]]:
    """The saved findings, and a message for each that cannot be read."""
    found: dict[str, Stored] = {}
    problems = []
    for folder in folders(directory):
        try:
            stored = read_finding(folder)
        except UsageError as error:
            problems.append(str(error))
        else:
            found.setdefault(stored.finding.id, stored)
    return list(found.values()), problems


def find(wanted: str, directory: Path, base: Path) -> Stored:
    """By its id in `directory`, or by its folder, relative to `base`."""
    for folder in (directory / "findings" / wanted, base / wanted):
        if wanted and os.path.isdir(folder):
            return read_finding(Path(os.path.abspath(folder)))
    saved = ", ".join(folder.name for folder in folders(directory))
    raise UsageError(f"no finding {wanted!r}; {directory} has: {saved or 'none'}")
