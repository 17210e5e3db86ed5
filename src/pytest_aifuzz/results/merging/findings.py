"""Merges the findings of several result directories, and keeps one folder for each bug."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UsageError
from ...core.files import hidden_sibling, write_durably
from ...core.files.merging import Merge, copy_times
from ...core.finding import StoredFinding
from ..findings import index
from ..findings.duplicates import Distinct, distinct
from ..findings.file_names import REPRODUCER_FILE, finding_files
from ..findings.statuses import Statuses
from ..findings.store import FindingStore, load_case


def merge_findings(job: Merge, found: Sequence[StoredFinding], statuses: Statuses) -> Distinct:
    """Copy the best finding of each bug to `job.out`, and return them with the folders that they have there."""
    own, problems = index.read_all(job.out.root)
    job.problems += problems
    by_folder = {stored.path: stored for stored in (*own, *found)}
    sound = [stored for stored in by_folder.values() if _is_sound(job, stored)]
    replaceable = {stored.finding.id for stored in own if stored in sound}
    result = distinct(sound, statuses, job.out.root)
    arrived = set()
    for id, stored in result.kept.items():
        with job.trying(Path(stored.path)):
            if stored not in own:
                result.kept[id] = _copy(job, stored, replacing=id in replaceable)
            arrived.add(id)
    # A duplicate goes only once the finding that stands for it is safely there.
    for stored in own:
        winner = result.aliases.get(stored.finding.id)
        if winner != stored.finding.id and winner in arrived:
            FindingStore(job.out.root).remove(stored)
    return result


def _is_sound(job: Merge, stored: StoredFinding) -> bool:
    """Return whether a finding's folder is whole and has no links. If not, note the problem."""
    folder = Path(stored.path)
    try:
        if links := sorted(name for name in finding_files() if (folder / name).is_symlink()):
            raise UsageError(f"the finding {folder} is damaged: {links[0]} is a link")
        if not (folder / REPRODUCER_FILE).is_file():
            raise UsageError(f"the finding {folder} is damaged: it has no {REPRODUCER_FILE}")
        load_case(stored)
    except (UsageError, OSError) as error:
        job.problems.append(str(error))
        return False
    return True


def _copy(job: Merge, stored: StoredFinding, replacing: bool) -> StoredFinding:
    """Copy a finding to `job.out`. One that it replaces goes once the copy is whole, and an unreadable one is kept."""
    folder = job.out.finding(stored.finding.id)
    draft, old = hidden_sibling(folder), hidden_sibling(folder)
    try:
        _copy_files(job, Path(stored.path), draft)
        if replacing:
            folder.rename(old)
        elif folder.exists():
            FindingStore(job.out.root).move_to_damaged(folder)
        draft.rename(folder)
    finally:
        if old.exists() and not folder.exists():  # An error or Ctrl-C has come between the two renames.
            old.rename(folder)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
    job.added["finding"] += 1
    return StoredFinding(stored.finding, str(folder))


def _copy_files(job: Merge, source: Path, target: Path) -> None:
    """Copy only what belongs to a finding. Any other file might be run, as a `conftest.py` would."""
    target.mkdir(parents=True)
    for path in sorted(source.iterdir()):
        if path.name in finding_files() and path.is_file():
            write_durably(target / path.name, path.read_bytes())
            copy_times(path, target / path.name)
        else:
            job.warnings.append(f"{path} is left out, since it is no part of a finding")
