"""Joins the saved findings that their recorded experiments show to be one bug."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...core.finding import Finding, Signature, StoredFinding
from ...reporting.run import RunState
from ...triage.identity import Bug, same_bug
from ...triage.locating.rewrites import same_rewrite
from .file_names import INPUTS_FILE, ORIGINAL, program_files
from .statuses import Statuses


class Distinct(NamedTuple):
    """Findings without their duplicates."""

    #: By id.
    kept: dict[str, StoredFinding]
    #: For each id, that of the finding that stands for it.
    aliases: dict[str, str]


#: The compiler, the verdict and a hash of the case as it was drawn. A draft may share no more than this with its
#: shrunk form, since blame is found only by shrinking.
_Origin = tuple[str, str, bytes]


def _size(stored: StoredFinding) -> int:
    """Return the bytes that a finding's program and inputs take."""
    size = 0
    for name in (*program_files(), INPUTS_FILE):
        with suppress(OSError):
            size += Path(stored.path, name).stat().st_size
    return size


def _origin(stored: StoredFinding) -> _Origin | None:
    """Return what a finding was made from, or None if its files do not say."""
    digest, finding = hashlib.sha256(), stored.finding
    try:
        programs = (Path(stored.path, ORIGINAL + name) for name in sorted(program_files()))
        for path in (*filter(Path.exists, programs), Path(stored.path, ORIGINAL + INPUTS_FILE)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return finding.compiler, finding.verdict, digest.digest()


def _covers(kept: Finding, other: Finding) -> bool:
    """Return whether the experiments on record show `other` to be the bug of `kept`, under another id."""
    if kept.id == other.id or kept.id in other.distinct_from or other.id in kept.distinct_from:
        return False
    earlier, later = Bug.of(kept), Bug.of(other)
    return bool(earlier and later and same_bug(earlier, later))


def join_duplicates(run: RunState, added: StoredFinding) -> None:
    """List as one the added finding and others of the run that are the same bug, as `distinct` would.

    Workers can save one bug at the same time, and a later finding can need less than an earlier one. Wrong results
    of one rewrite are joined too. Only findings
    that fail the run are joined, so that this never decides whether it fails.
    """
    if not added.fails_the_run:
        return
    finding = added.finding
    others = [
        stored.finding
        for stored in run.findings.values()
        if stored.fails_the_run and stored.finding.regression == finding.regression
    ]
    others = [other for other in others if other.id != finding.id]
    if wider := next(
        (other for other in others if _covers(other, finding) or same_rewrite(other, finding)), None
    ):
        joined = {finding.id: wider.id}
    else:
        joined = {other.id: finding.id for other in others if _covers(finding, other)}
    for id in joined:
        del run.findings[id]
    run.duplicates = {id: joined.get(wider_id, wider_id) for id, wider_id in run.duplicates.items()} | joined


def distinct(
    findings: Iterable[StoredFinding], statuses: Statuses, home: Path | None = None, compare: bool = True
) -> Distinct:
    """Keep the best finding of each bug. Of two that are as good, that in the result directory `home` stays.

    Findings of different status stay apart, so that joining never changes whether a run has failed.
    Without `compare`, only findings of one id are joined.
    """
    ranked = sorted(findings, key=lambda stored: _rank(stored, home))
    has_drafts = compare and any(not stored.finding.shrunk for stored in ranked)
    result = Distinct({}, {})
    kept_by_label: dict[Signature, list[Finding]] = {}
    kept_by_origin: dict[_Origin, str] = {}
    for stored in ranked:
        finding = stored.finding
        origin = _origin(stored) if has_drafts else None
        bug = Bug.of(finding) if compare else None
        alike = kept_by_label.setdefault(bug.nomination, []) if bug else []
        winner = result.aliases.get(finding.id) or _first_covering(alike, finding, statuses)
        if not winner and origin and not finding.shrunk:
            winner = kept_by_origin.get(origin)
        if not winner:
            winner = finding.id
            result.kept[winner] = stored
            alike.append(finding)
        result.aliases[finding.id] = winner
        if origin and finding.shrunk:
            kept_by_origin.setdefault(origin, winner)
    return result


def _rank(stored: StoredFinding, home: Path | None) -> tuple[object, ...]:
    """Return a key that sorts the shrunk finding first, then that with fewer needs, then the smaller program."""
    finding = stored.finding
    needs = len(finding.trigger.needs) if finding.trigger else 0
    is_elsewhere = Path(stored.path).parents[1] != home
    return (
        not finding.shrunk,
        needs,
        finding.nodes,
        _size(stored),
        finding.flaky,
        is_elsewhere,
        finding.id,
        stored.path,
    )


def _first_covering(candidates: Iterable[Finding], finding: Finding, statuses: Statuses) -> str | None:
    """Return the id of the first candidate that is the same bug as `finding`, and has the same status."""
    for candidate in candidates:
        if _covers(candidate, finding) and statuses.of(candidate) == statuses.of(finding):
            return candidate.id
    return None
