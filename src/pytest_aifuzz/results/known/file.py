"""Reads and writes the TOML file of known issues, which people edit by hand too."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import UsageError, choose
from ...core.files import write_atomically
from ...core.files.private_paths import without_paths
from ...core.files.versioned import UnreadableFile, VersionedReader, reading
from ...core.messages import printable
from ...core.outcome import FAILURES
from ..gitignore import keep_in_git
from .issue import Issue, check_versions
from .packing import unpack

SCHEMA = 1
_READER = VersionedReader(SCHEMA, max_bytes=32 * 2**20)
#: The keys that narrow what an issue matches.
_CRITERIA = ("id", "compiler", "verdict", "blame", "ops", "message")
#: The keys that we write, in their order.
_WRITTEN_KEYS = ("id", "title", "compiler", "reason", "url", "versions", "reproducer")
_HEADER = f"""\
# Findings that match an issue here are counted, and do not fail the run.
schema = {SCHEMA}
"""


def read(path: Path, required: bool = False) -> list[Issue]:
    """Return the issues in a file, which may be missing unless it is `required`. Raises `UsageError`."""
    if not required and not path.exists():
        return []
    try:
        return _parse(_READER.read_text(path))
    except UnreadableFile as error:
        raise UsageError(f"cannot read the known issues in {path}: {error}") from error


def _parse(text: str) -> list[Issue]:
    """Return the issues in the text of a file, whose keys may have any letter case. Raises `UnreadableFile`."""
    with reading():
        document = tomllib.loads(text)
    for key, value in document.items():
        if key.lower() == "schema":
            _check_schema(value)
    tables = []
    for key, value in document.items():
        if key.lower() == "issue" and isinstance(value, list):
            tables += value
        elif key.lower() != "schema":
            raise UnreadableFile(f"expected only [[issue]] tables, found {key!r}")
    issues = []
    for number, table in enumerate(tables, 1):
        try:
            issues.append(_issue_of(table))
        except (UsageError, msgspec.ValidationError) as error:
            raise UnreadableFile(f"issue {number}: {error}") from error
    return issues


def _check_schema(value: object) -> None:
    """Raise `UnreadableFile` unless this is our version, as a number or between quotes."""
    if isinstance(value, int):
        _READER.check_schema(value)
    if str(value) != str(SCHEMA):
        raise UnreadableFile(f"it has format {value!r}, and this pytest-aifuzz reads only {SCHEMA}")


def _issue_of(table: Any) -> Issue:
    """Return the issue that a table describes. Raises `UsageError` or `msgspec.ValidationError`."""
    if isinstance(table, dict):
        table = {key.lower(): value for key, value in table.items()}
        table |= {key: [table[key]] for key in ("blame", "ops") if isinstance(table.get(key), str)}
    issue = msgspec.convert(table, Issue)
    for name in _CRITERIA:
        if name in table and _is_blank(table[name]):
            raise UsageError(
                f"its `{name}` is blank, which would match every finding; fill it in or delete it"
            )
    if not (issue.id or issue.blame or issue.ops or issue.message):
        raise UsageError("it needs an id, blame, ops or message, or it would match every finding")
    check_versions(issue.versions)
    verdict = issue.verdict and choose("verdict", issue.verdict, [verdict.value for verdict in FAILURES])
    issue = msgspec.structs.replace(issue, id=issue.id.strip().lower(), verdict=verdict)
    if issue.reproducer:
        try:
            unpack(issue)
        except UnreadableFile as error:
            raise UsageError(f"its reproducer is damaged ({error}); delete that line") from error
    return issue


def _is_blank(criterion: str | list[str]) -> bool:
    """Return whether a text is blank, or a list is empty or has a blank text."""
    if isinstance(criterion, str):
        return not criterion.strip()
    return not criterion or any(map(_is_blank, criterion))


def text_of(issues: Iterable[Issue], start: str = _HEADER) -> str:
    """Return `start` with the issues after it, in its own kind of line ends."""
    lines = start.splitlines()
    for issue in issues:
        fields = {name: getattr(issue, name) for name in _WRITTEN_KEYS}
        fields["title"] = without_paths(issue.title)
        lines += ["", "[[issue]]"]
        lines += [f"{name} = {_literal(value)}" for name, value in fields.items() if value]
    line_end = "\r\n" if "\r\n" in start else "\n"
    return line_end.join([*lines, ""])


def _literal(value: str) -> str:
    """Return a TOML string. Without control characters, that is the same as a JSON string."""
    return json.dumps(printable(value), ensure_ascii=False)


def append(path: Path, issues: Sequence[Issue]) -> None:
    """Add issues to the text of a file, so that the user's comments and order stay. Raises `UsageError`."""
    try:
        with reading():
            text = text_of(issues, _READER.read_text(path) if path.exists() else _HEADER)
            _parse(text)
            write_atomically(path.resolve(), text.encode())
    except UnreadableFile as error:
        raise UsageError(f"cannot add to {path}: {error}") from error
    keep_in_git(path)
