"""Loads the programs of findings, and writes the page or the Markdown summary. No compiler is needed."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import decode_text
from ..core.files.private_paths import without_paths
from ..core.finding import Stored
from ..core.format import format_of
from ..core.messages import headline
from ..reporting import markdown, output
from ..reporting.description import program_text
from ..reporting.exhibit import Exhibit
from ..reporting.report import Report
from ..reporting.reproducer import rootdir_in
from .findings.anonymity import shareable
from .findings.file_names import SOURCE_FILE
from .findings.store import load_case
from .overview import Results

MAX_SCRIPT_BYTES = 2**17

#: The report, the findings, the warnings, and why the results are incomplete.
_Contents = tuple[Report | None, list[Exhibit], list[str], list[str]]


def _text(path: Path) -> str:
    """A link is not followed: in a folder from elsewhere it could put any file on the page. Raises `ValueError`."""
    if path.is_symlink() or not path.is_file():
        raise ValueError("it is missing, or is not a plain file")
    try:
        if path.stat().st_size > MAX_SCRIPT_BYTES:
            raise ValueError(f"it is larger than {MAX_SCRIPT_BYTES >> 10} KB")
        return decode_text(path.read_bytes())
    except OSError as error:
        raise ValueError(error.strerror) from error


def _fill(exhibit: Exhibit, stored: Stored | None, problems: list[str]) -> None:
    """Whatever is wrong with one finding costs only its own part of the page."""
    if stored is None:
        exhibit.gaps.append("Its folder is not at hand, so there is no program to show.")
        return
    folder, source = Path(stored.path), ""
    if stored.files:
        exhibit.gaps.append("It is only in the file of known issues, which keeps no script.")
    else:
        with suppress(OSError):
            exhibit.saved = (folder / "finding.json").stat().st_mtime
        with suppress(ValueError):  # Some programs can be printed anew only by their compiler.
            source = _text(folder / SOURCE_FILE).rstrip()
        try:
            exhibit.reproducer = _text(folder / "repro.py")
            if os.path.isabs(root := rootdir_in(stored.finding.test_arguments)):
                exhibit.reproducer = exhibit.reproducer.replace(root, ".")
        except ValueError as error:
            exhibit.gaps.append(f"repro.py is not shown: {error}.")
    try:
        case = load_case(stored)
        exhibit.program = program_text(case, source)
        exhibit.diagram = format_of(case).diagram(case)
    except UsageError as error:
        problems.append(str(error))
        exhibit.gaps.append(f"Its program is not shown: {error}")
    except Exception as error:  # Printers and shape inference each have their own types.
        exhibit.gaps.append(f"Its program cannot be drawn: {headline(error)}")


def _contents(results: Results, problems: list[str], most: int | None = None) -> _Contents:
    """What a page or a summary is made from, without the paths of any machine. Only `most` programs are loaded."""
    pairs, here = results.exhibits(), Path.cwd()
    for exhibit, stored in pairs[:most]:
        _fill(exhibit, stored, problems)
    for exhibit, _ in pairs:
        exhibit.entry = exhibit.entry.shareable(here)
        exhibit.finding = exhibit.finding and shareable(exhibit.finding)
        exhibit.gaps = [*map(without_paths, exhibit.gaps)]
    return (
        results.report and results.report.shareable(here),
        [exhibit for exhibit, _ in pairs],
        [*map(without_paths, (*results.warnings, *problems))],
        [*map(without_paths, results.incomplete_because)],
    )


def write_page(results: Results, path: Path) -> list[str]:
    """Returns a message for each finding whose files are damaged. Raises `UsageError`."""
    from ..reporting.page import page

    problems: list[str] = []
    output.write(path, page(*_contents(results, problems)).encode())
    return problems


def append_summary(results: Results, path: Path) -> list[str]:
    """As `write_page`."""
    problems: list[str] = []
    contents = _contents(results, problems, markdown.IN_FULL)
    output.append(path, lambda used: markdown.summary(*contents, used))
    return problems
