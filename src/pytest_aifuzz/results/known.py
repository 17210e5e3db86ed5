"""`aifuzz-known.toml`: the bugs that should not turn CI red. It loads no NumPy."""

from __future__ import annotations

import base64
import json
import os
import re
import tomllib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ..core.errors import UsageError, choose
from ..core.files import read_text, write_atomically
from ..core.files.default_paths import KNOWN, PUBLISHED
from ..core.files.private_paths import without_paths
from ..core.finding import SCHEMA as FINDING_SCHEMA
from ..core.finding import Finding, Stored
from ..core.messages import printable
from ..core.outcome import FAILURES
from .findings.anonymity import anonymous, anonymous_files
from .gitignore import keep_in_git

SCHEMA = 1
MAX_FILE_BYTES = 32 * 2**20
MAX_REPRODUCER_BYTES = 2**20
_CRITERIA = ("id", "compiler", "verdict", "blame", "ops", "message")
_HEADER = f"""\
# Findings that match an issue here are counted, and do not fail the run.
schema = {SCHEMA}
"""


class Issue(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """With an id it matches that finding. Without, any that fits all the other criteria that are given."""

    reason: str
    id: str = ""
    title: str = ""
    compiler: str = ""
    verdict: str = ""
    blame: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    message: str = ""
    url: str = ""
    #: The compiler's releases that have the bug, as a version specifier.
    versions: str = ""
    #: The shrunk finding, packed, so that it can be replayed and recognised without being shrunk again.
    reproducer: str = ""

    def matches(self, finding: Finding) -> bool:
        """Whether the entry names the finding. One with a reproducer also covers what triage shows to be its bug."""
        if self.id == finding.id:
            return True
        if self.id:
            # An id that is only a label has no case to be checked against, unless triage had one at hand.
            return (
                not self.reproducer
                and self.id == finding.signature.id
                and self.id not in finding.distinct_from
            )
        text = f"{finding.failure.message}\n{finding.failure.detail}"
        return (
            self.compiler.casefold() in ("", finding.compiler.casefold())
            and self.verdict in ("", finding.verdict)
            and _within(self.blame, finding.blame)
            and _within(self.ops, finding.ops)
            and _contains(text, self.message)
        )

    def applies_to(self, versions: Mapping[str, str]) -> bool:
        """`versions` has the compiler's own first. A test's own code has none, and no range excludes it."""
        try:
            return all(
                SpecifierSet(self.versions).contains(Version(v), prereleases=True)
                for v in [*versions.values()][:1]
            )
        except InvalidVersion:
            return not self.versions


def _contains(text: str, wanted: str) -> bool:
    """A saved finding has lost the folders of its machine, so `wanted` may name some that `text` lacks."""
    if any(
        form.casefold() in text.casefold()
        for form in {wanted, without_paths(wanted, foreign=False) or wanted}
    ):
        return True
    file = re.fullmatch(r"[\w./-]*/([\w-]+\.[A-Za-z].*)", wanted)
    return bool(file and re.search(rf"(?<![\w/.-]){re.escape(file[1])}", text, re.IGNORECASE))


def _within(names: Iterable[str], present: Iterable[str]) -> bool:
    return set(map(str.casefold, names)) <= set(map(str.casefold, present))


class _Reproducer(msgspec.Struct):
    finding: Finding
    files: dict[str, bytes]


def pack(finding: Finding, files: dict[str, bytes]) -> str:
    """Empty if the case is too large to keep in a text file."""
    data = msgspec.msgpack.encode(_Reproducer(anonymous(finding), anonymous_files(files, finding.format)))
    return base64.b64encode(zlib.compress(data, 9)).decode() if len(data) < MAX_REPRODUCER_BYTES else ""


@lru_cache(maxsize=4096)
def unpack(issue: Issue) -> Stored:
    data = zlib.decompressobj().decompress(base64.b64decode(issue.reproducer), MAX_REPRODUCER_BYTES)
    reproducer = msgspec.msgpack.decode(data, type=_Reproducer)
    if reproducer.finding.schema > FINDING_SCHEMA or reproducer.finding.id != issue.id:
        raise ValueError("it is for another id, or of a newer format")
    return Stored(reproducer.finding, "", files=reproducer.files)


def check_versions(text: str) -> str:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        raise UsageError(
            f"invalid version range {text!r}; write it like '>=1.30,<1.33' or '==0.27.*'"
        ) from None
    return text


def _checked(entry: Any) -> Issue:
    if isinstance(entry, dict):
        entry = {key.lower(): value for key, value in entry.items()}
        entry |= {key: [entry[key]] for key in ("blame", "ops") if isinstance(entry.get(key), str)}
    issue = msgspec.convert(entry, Issue)
    for name in _CRITERIA:
        given = entry.get(name)
        if given is not None and not all(
            text.strip() for text in ([given] if isinstance(given, str) else given or [""])
        ):
            raise UsageError(
                f"its `{name}` is blank, which would match every finding; fill it in or delete it"
            )
    if not (issue.id or issue.blame or issue.ops or issue.message):
        raise UsageError("it needs an id, blame, ops or message, or it would match every finding")
    check_versions(issue.versions)
    verdict = issue.verdict and choose("verdict", issue.verdict, [v.value for v in FAILURES])
    issue = msgspec.structs.replace(issue, id=issue.id.strip().lower(), verdict=verdict)
    if issue.reproducer:
        try:
            unpack(issue)
        except (ValueError, zlib.error, msgspec.MsgspecError) as error:
            raise UsageError(f"its reproducer is damaged ({error}); delete that line") from error
    return issue


def _parse(text: str) -> list[Issue]:
    document = tomllib.loads(text)
    entries = []
    for key, value in document.items():
        if key.lower() == "schema" and str(value) != str(SCHEMA):
            raise ValueError(f"it has format {value!r}, and this pytest-aifuzz reads only {SCHEMA}")
        if key.lower() == "issue" and isinstance(value, list):
            entries += value
        elif key.lower() != "schema":
            raise ValueError(f"expected only [[issue]] tables, found {key!r}")
    issues = []
    for number, entry in enumerate(entries, 1):
        try:
            issues.append(_checked(entry))
        except (UsageError, msgspec.ValidationError) as error:
            raise ValueError(f"issue {number}: {error}") from error
    return issues


def read(path: Path, required: bool = False) -> list[Issue]:
    if not required and not path.exists():
        return []
    try:
        return _parse(read_text(path, MAX_FILE_BYTES))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(
            f"cannot read the known issues in {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


class Choice(NamedTuple):
    """Which known issues the user has asked for."""

    #: The project's own.
    files: tuple[Path, ...]
    #: The files were named, so they must exist.
    named: bool
    published: bool

    @classmethod
    def of(cls, words: Iterable[str], base: Path, root: Path) -> Choice:
        """Paths are relative to `base`. If there is none, the usual file in `root` is meant."""
        words = list(words)
        paths = [word for word in words if word.strip().casefold() != PUBLISHED]
        files = dict.fromkeys(Path(os.path.normpath(base / os.path.expanduser(path))) for path in paths)
        return cls(tuple(files) or (root / KNOWN,), bool(files), len(paths) < len(words))

    def own(self) -> list[Issue]:
        return [issue for path in self.files for issue in read(path, self.named)]


def text_of(issues: Iterable[Issue], start: str = _HEADER) -> str:
    """`start` with the issues after it, in its own kind of line ends."""
    lines = start.splitlines()
    for issue in issues:
        fields = {name: getattr(issue, name) for name in _ORDER} | {"title": without_paths(issue.title)}
        lines += [
            "",
            "[[issue]]",
            *(f"{name} = {_literal(value)}" for name, value in fields.items() if value),
        ]
    return ("\r\n" if "\r\n" in start else "\n").join([*lines, ""])


def append(path: Path, issues: Sequence[Issue]) -> None:
    """Adds to the text, so that the user's comments and order stay."""
    try:
        text = text_of(issues, read_text(path, MAX_FILE_BYTES) if path.exists() else _HEADER)
        _parse(text)
        write_atomically(path.resolve(), text.encode())
        keep_in_git(path)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot add to {path}: {getattr(error, 'strerror', None) or error}") from error


_ORDER = ("id", "title", "compiler", "reason", "url", "versions", "reproducer")


def _literal(value: str) -> str:
    """Without control characters, a JSON string is a TOML string."""
    return json.dumps(printable(value), ensure_ascii=False)
