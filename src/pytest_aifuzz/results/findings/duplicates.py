"""Joins the saved findings that their recorded experiments show to be one bug."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...core.finding import Finding, Signature, Stored
from ...reporting.run import Run
from ...triage.identity import Bug, same_bug
from .file_names import program_files
from .statuses import Statuses


class Distinct(NamedTuple):
    #: By id.
    kept: dict[str, Stored]
    #: For each id, that of the finding that stands for it.
    aliases: dict[str, str]


def _size(stored: Stored) -> int:
    size = 0
    for name in (*program_files(), "inputs.npz"):
        with suppress(OSError):
            size += Path(stored.path, name).stat().st_size
    return size


def _origin(stored: Stored) -> tuple[str, str, bytes] | None:
    """Blame is found only by shrinking, so a draft may share no more with its shrunk form than the drawn case."""
    digest, finding = hashlib.sha256(), stored.finding
    try:
        programs = (Path(stored.path, f"original_{name}") for name in sorted(program_files()))
        for path in (*filter(Path.exists, programs), Path(stored.path, "original_inputs.npz")):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return finding.compiler, finding.verdict, digest.digest()


def _covers(kept: Finding, other: Finding) -> bool:
    if kept.id == other.id or kept.id in other.distinct_from or other.id in kept.distinct_from:
        return False
    earlier, later = Bug.of(kept), Bug.of(other)
    return bool(earlier and later and same_bug(earlier, later))


def join_duplicates(run: Run, added: Stored) -> None:
    """List as one the added finding and others of the run that are the same bug, as `distinct` would.

    Workers can save one bug at the same time, and a later finding can need less than an earlier one. Only findings
    that fail the run are joined, so that this never decides whether it fails.
    """
    if not added.fails_the_run:
        return
    finding = added.finding
    others = [
        s.finding
        for s in run.findings.values()
        if s.fails_the_run and s.finding.regression == finding.regression
    ]
    if wider := next((other for other in others if _covers(other, finding)), None):
        joined = {finding.id: wider.id}
    else:
        joined = {other.id: finding.id for other in others if _covers(finding, other)}
    for id in joined:
        del run.findings[id]
    run.covered = {id: joined.get(wider_id, wider_id) for id, wider_id in run.covered.items()} | joined


def distinct(
    findings: Iterable[Stored], statuses: Statuses, home: Path | None = None, compare: bool = True
) -> Distinct:
    """The shrunk one wins, then the one with fewer needs, then the smaller program, then the one in `home`.

    Findings of different status stay apart, so that joining never changes whether a run has failed.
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
            or next(
                (
                    kept.id
                    for kept in alike
                    if _covers(kept, finding) and statuses.of(kept) == statuses.of(finding)
                ),
                None,
            )
            or (origins.get(origin) if origin and not finding.shrunk else None)
        )
        if not same:
            result.kept[finding.id] = stored
            alike.append(finding)
        result.aliases[finding.id] = same or finding.id
        if finding.shrunk:
            origins.setdefault(origin, same or finding.id)
    return result
