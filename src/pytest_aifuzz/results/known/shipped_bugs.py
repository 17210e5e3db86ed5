"""The bugs that come with the package, as files of known issues in `bugs/`. It loads no NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ...core.errors import UsageError
from ...core.installation.formats import require_format
from .file import read
from .issue import Issue
from .packing import unpack
from .selection import IssueSelection

FOLDER = Path(__file__).parents[2] / "bugs"


class ShippedBug(NamedTuple):
    """One root cause. Its compiler and reason are its identity."""

    compiler: str
    reason: str
    #: The findings that it has shown as. The first is its smallest form.
    issues: tuple[Issue, ...]


@cache
def issues() -> tuple[Issue, ...]:
    """Return the entries of all the files that come with the package."""
    return tuple(issue for path in sorted(FOLDER.glob("*.toml")) for issue in read(path))


def bugs() -> list[ShippedBug]:
    """Return those entries, grouped by root cause."""
    forms: dict[tuple[str, str], list[Issue]] = {}
    for issue in issues():
        forms.setdefault((issue.compiler, issue.reason), []).append(issue)
    return [ShippedBug(compiler, reason, tuple(entries)) for (compiler, reason), entries in forms.items()]


def in_force(own: Sequence[Issue], offered: Sequence[Issue], opted_in: bool) -> list[Issue]:
    """Return `own`, and then the `offered` published issues if the project has opted in.

    A project's entry for an id hides ours, so that its `versions` hold. If it has no reproducer it gets ours.
    """
    reproducers = {issue.id: issue.reproducer for issue in offered}
    completed = [
        replace(issue, reproducer=issue.reproducer or reproducers.get(issue.id, "")) for issue in own
    ]
    if not opted_in:
        return completed
    ids = {issue.id for issue in own}
    return [*completed, *(issue for issue in offered if issue.id not in ids)]


def are_needed(own: Sequence[Issue], opted_in: bool) -> bool:
    """Return whether the published issues could add anything, so that it is worth reading them."""
    return opted_in or any(issue.id and not issue.reproducer for issue in own)


def chosen(choice: IssueSelection) -> list[Issue]:
    """Return the known issues that apply to a run. Raises `UsageError`."""
    own = choice.own()
    return in_force(own, issues(), choice.published) if are_needed(own, choice.published) else own


@cache
def recognisable(compiler: str) -> tuple[Issue, ...]:
    """Return the issues of one compiler. One whose program needs a library that is missing matches by its id alone."""
    return tuple(_without_foreign_program(issue) for issue in issues() if issue.compiler == compiler)


def _without_foreign_program(issue: Issue) -> Issue:
    """Return the issue without its reproducer, if the format of that is not installed."""
    try:
        if issue.reproducer:
            require_format(unpack(issue).finding.format)
    except UsageError:
        return replace(issue, reproducer="")
    return issue
