"""Loads the programs of findings, and writes the page or the Markdown summary. No compiler is needed."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.errors import UsageError
from ..core.files import cause_of, read_text
from ..core.files.private_paths import without_paths
from ..core.files.result_directory import FINDING_FILE
from ..core.finding import StoredFinding
from ..core.format import format_of
from ..core.messages import headline
from ..reporting import markdown, output
from ..reporting.description import program_text
from ..reporting.finding_view import FindingView
from ..reporting.report import Report
from ..reporting.reproducer import rootdir_in
from .findings.anonymity import shareable
from .findings.file_names import REPRODUCER_FILE, SOURCE_FILE
from .findings.store import load_case
from .overview import Overview

MAX_SCRIPT_BYTES = 2**17


class _Contents(NamedTuple):
    """The arguments of a page and of a summary, without the paths of any machine."""

    report: Report | None
    views: list[FindingView]
    warnings: list[str]
    incomplete_because: list[str]


def _read_script(path: Path) -> str:
    """Return the text of a script in a finding's folder. Raises `ValueError`.

    A link is not followed: in a folder from elsewhere it could put any file on the page.
    """
    if path.is_symlink() or not path.is_file():
        raise ValueError("it is missing, or is not a plain file")
    try:
        return read_text(path, MAX_SCRIPT_BYTES)
    except OSError as error:
        raise ValueError(cause_of(error)) from error


def _fill(view: FindingView, stored: StoredFinding | None, problems: list[str]) -> None:
    """Load what is shown of one finding. Whatever is wrong with it costs only its own part of the page."""
    if stored is None:
        view.gaps.append("Its folder is not at hand, so there is no program to show.")
        return
    folder, source = Path(stored.path), ""
    if stored.files:
        view.gaps.append("It is only in the file of known issues, which keeps no script.")
    else:
        with suppress(OSError):
            view.saved = (folder / FINDING_FILE).stat().st_mtime
        with suppress(ValueError):  # Some programs can be printed anew only by their compiler.
            source = _read_script(folder / SOURCE_FILE).rstrip()
        _fill_reproducer(view, stored)
    try:
        case = load_case(stored)
        view.program = program_text(case, source)
        view.diagram = format_of(case).diagram(case)
    except UsageError as error:
        problems.append(str(error))
        view.gaps.append(f"Its program is not shown: {error}")
    except Exception as error:  # Printers and shape inference each have their own types.
        view.gaps.append(f"Its program cannot be drawn: {headline(error)}")


def _fill_reproducer(view: FindingView, stored: StoredFinding) -> None:
    """Load `repro.py`, without the path of the project if it has that."""
    try:
        script = _read_script(Path(stored.path, REPRODUCER_FILE))
    except ValueError as error:
        view.gaps.append(f"{REPRODUCER_FILE} is not shown: {error}.")
        return
    root = rootdir_in(stored.finding.test_arguments)
    view.reproducer = script.replace(root, ".") if os.path.isabs(root) else script


def _contents(results: Overview, problems: list[str], most: int | None = None) -> _Contents:
    """Load the programs of the `most` urgent findings, or of all, and take the paths out of everything."""
    pairs, here = results.views(), Path.cwd()
    for view, stored in pairs[:most]:
        _fill(view, stored, problems)
    for view, _ in pairs:
        view.entry = view.entry.shareable(here)
        view.finding = view.finding and shareable(view.finding)
        view.gaps = [*map(without_paths, view.gaps)]
    return _Contents(
        results.report and results.report.shareable(here),
        [view for view, _ in pairs],
        [*map(without_paths, (*results.warnings, *problems))],
        [*map(without_paths, results.incomplete_because)],
    )


def write_page(results: Overview, path: Path) -> list[str]:
    """Write the HTML page, and return a message for each finding whose files are damaged. Raises `UsageError`."""
    from ..reporting.page import page

    problems: list[str] = []
    output.write(path, page(*_contents(results, problems)).encode())
    return problems


def append_summary(results: Overview, path: Path) -> list[str]:
    """Append the Markdown summary to a file. It returns and raises what `write_page` does."""
    problems: list[str] = []
    contents = _contents(results, problems, markdown.IN_FULL)
    output.append(path, lambda used: markdown.summary(*contents, used))
    return problems
