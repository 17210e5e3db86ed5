"""Joins the saved findings that their recorded experiments show to be one bug."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.finding import Finding, Signature, Stored
from ..triage.identity import Bug, same_bug
from .statuses import Statuses


class Distinct(NamedTuple):
    #: By id.
    kept: dict[str, Stored]
    #: For each id, that of the finding that stands for it.
    aliases: dict[str, str]


def _size(stored: Stored) -> int:
    size = 0
    for name in ("model.onnx", "program.json", "inputs.npz"):
        with suppress(OSError):
            size += Path(stored.path, name).stat().st_size
    return size


def _origin(stored: Stored) -> tuple[str, str, bytes] | None:
    """Blame is found only by shrinking, so a draft may share no more with its shrunk form than the drawn case."""
    digest, finding = hashlib.sha256(), stored.finding
    try:
        programs = [*Path(stored.path).glob("original_*.onnx"), *Path(stored.path).glob("original_*.json")]
        for path in (*programs, Path(stored.path, "original_inputs.npz")):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return finding.compiler, finding.verdict, digest.digest()


def _is_same(kept: Finding, other: Finding, statuses: Statuses) -> bool:
    """Findings of different status stay apart, so that joining never changes whether a run has failed."""
    if kept.id in other.distinct_from or other.id in kept.distinct_from:
        return False
    earlier, later = Bug.of(kept), Bug.of(other)
    return bool(earlier and later and same_bug(earlier, later)) and statuses.of(kept) == statuses.of(other)


def distinct(
    findings: Iterable[Stored], statuses: Statuses, home: Path | None = None, compare: bool = True
) -> Distinct:
    """The shrunk one wins, then the one with fewer needs, then the smaller program, then the one in `home`.

    Without `compare`, only findings of one id are joined.
    """

    def rank(stored: Stored) -> tuple[object, ...]:
        finding, away = stored.finding, Path(stored.path).parents[1] != home
        needs = len(finding.trigger.needs) if finding.trigger else 0
        return (
            not finding.shrunk,
            needs,
            finding.nodes,
            _size(stored),
            finding.flaky,
            away,
            finding.id,
            stored.path,
        )

    ranked = sorted(findings, key=rank)
    drafts = compare and any(not stored.finding.shrunk for stored in ranked)
    result = Distinct({}, {})
    kin: dict[Signature, list[Finding]] = {}
    origins: dict[tuple[str, str, bytes] | None, str] = {}
    for stored in ranked:
        finding, origin = stored.finding, _origin(stored) if drafts else None
        bug = Bug.of(finding) if compare else None
        alike = kin.setdefault(bug.nomination, []) if bug else []
        same = (
            result.aliases.get(finding.id)
            or next((kept.id for kept in alike if _is_same(kept, finding, statuses)), None)
            or (origins.get(origin) if origin and not finding.shrunk else None)
        )
        if not same:
            result.kept[finding.id] = stored
            alike.append(finding)
        result.aliases[finding.id] = same or finding.id
        if finding.shrunk:
            origins.setdefault(origin, same or finding.id)
    return result
