"""Reads what `finding.json` files say. It loads no NumPy, because every pytest run may call it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ...core.errors import UsageError
from ...core.files.result_directory import FINDING_FILE, ResultDirectory
from ...core.files.versioned import NewerFormat, UnreadableFile, VersionedReader
from ...core.finding import SCHEMA, Finding, StoredFinding

FINDING_READER = VersionedReader(SCHEMA, max_bytes=4 * 2**20)


def read_finding(folder: Path) -> StoredFinding:
    """Return the finding in a folder, without loading its case. Raises `UsageError`."""
    try:
        finding = FINDING_READER.read_json(folder / FINDING_FILE, Finding)
    except NewerFormat as error:
        raise UsageError(
            f"the finding {folder} has format {error.schema}, and needs a newer pytest-aifuzz"
        ) from error
    except UnreadableFile as error:
        raise UsageError(f"the finding {folder} is damaged: cannot read {FINDING_FILE}: {error}") from error
    if not re.fullmatch(r"[0-9a-f-]{1,40}", finding.id):
        raise UsageError(f"the finding {folder} is damaged: {finding.id!r} is not an id")
    return StoredFinding(finding, str(folder))


def folders(directory: Path) -> list[Path]:
    """Return the folders of the findings in a result directory, without those that are being written."""
    try:
        paths = ResultDirectory(directory).findings.iterdir()
        return sorted(path for path in paths if path.name[0] != "." and path.is_dir())
    except OSError:
        return []


def read_all(directory: Path) -> tuple[list[StoredFinding], list[str]]:
    """Return the saved findings, and a message for each that cannot be read."""
    found: dict[str, StoredFinding] = {}
    problems = []
    for folder in folders(directory):
        try:
            stored = read_finding(folder)
        except UsageError as error:
            problems.append(str(error))
        else:
            found.setdefault(stored.finding.id, stored)
    return list(found.values()), problems


def find(wanted: str, directory: Path, base: Path) -> StoredFinding:
    """Return a finding by its id in `directory`, or by its folder, relative to `base`. Raises `UsageError`."""
    for folder in (ResultDirectory(directory).finding(wanted), base / wanted):
        if wanted and os.path.isdir(folder):
            return read_finding(Path(os.path.abspath(folder)))
    saved = ", ".join(folder.name for folder in folders(directory))
    raise UsageError(f"no finding {wanted!r}; {directory} has: {saved or 'none'}")
