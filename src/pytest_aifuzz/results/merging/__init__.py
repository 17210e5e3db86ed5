"""Joins result directories. The sources are only read, and each file arrives by one rename."""

from __future__ import annotations

import pkgutil

from ...core.files.merging import Merge, MergeStep
from ...core.installation.built_ins import MERGE_STEPS
from ...stages.high import mined
from ...stages.load import archive
from .. import corpus, history, set_aside
from .findings import merge_findings

__all__ = ["Merge", "merge_collections", "merge_findings"]


def _steps() -> list[MergeStep]:
    """Return the function that checks and merges each kind of file."""
    of_formats = map(pkgutil.resolve_name, MERGE_STEPS)
    return [corpus.merge, history.merge, mined.merge, *of_formats, set_aside.merge, archive.merge]


def merge_collections(job: Merge) -> None:
    """Merge all that runs keep besides findings and reports."""
    for step in _steps():
        step(job)
