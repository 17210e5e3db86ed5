"""Finds the result directories and the JSON reports among the paths that a user names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..core.errors import UsageError
from ..core.finding import Stored
from ..core.places import DIRECTORY
from ..reporting.report import Report, read_runs
from . import history, index

#: A result directory has at least one of these.
_MEMBERS = ("findings", "search", "patterns", "low", "corpus", history.FILE)
#: Downloaded artifacts are a folder of folders, each with a result directory in it.
_DEPTH = 2


def _is_report(path: Path) -> bool:
    """By its name or its first keys, so that one that is cut short is named and other JSON is left alone."""
    if path.suffix.lower() != ".json" or path.name[0] == "." or not path.is_file():
        return False
    if path.name.lower() == "report.json":
        return True
    with suppress(OSError), path.open("rb") as file:
        start = file.read(2**16).replace(b"\0", b"")
        return all(re.search(rb'"%b"\s*:' % key, start) for key in (b"schema", b"seed"))
    return False


class Sources:
    def __init__(self, paths: Iterable[Path]) -> None:
        """Raises `UsageError` if one does not exist."""
        self.directories: list[Path] = []
        self.runs: list[Report] = []
        #: Files that cannot be read.
        self.problems: list[str] = []
        self.warnings: list[str] = []
        #: By report, its runs.
        self._reports: dict[Path, list[Report]] = {}
        for path in paths:
            if not os.path.exists(path):
                raise UsageError(f"{path} does not exist")
            if not path.is_dir():
                self.add_report(path)
            elif not self._search(Path(os.path.realpath(path)), _DEPTH):
                self.warnings.append(f"{path} holds no results and no JSON report")

    def add_report(self, path: Path) -> None:
        if (place := Path(os.path.realpath(path))) not in self._reports:
            self._reports[place] = []
            try:
                self._reports[place] = read_runs(path)
            except UsageError as error:
                self.problems.append(str(error))
            self.runs += self._reports[place]

    def _search(self, folder: Path, depth: int) -> bool:
        try:
            children = sorted(folder.iterdir())
        except OSError as error:
            self.problems.append(f"cannot read {folder}: {error.strerror}")
            return True
        for path in (reports := list(filter(_is_report, children))):
            self.add_report(path)
        if os.path.isdir(folder / DIRECTORY):
            below = [folder / DIRECTORY]
        elif folder.name == DIRECTORY or any(child.name in _MEMBERS for child in children):
            self.directories += [folder] * (folder not in self.directories)
            return True
        else:
            below = [path for path in children if depth and path.name[0] != "." and os.path.isdir(path)]
        return any([*reports, *(self._search(path.resolve(), max(depth - 1, 0)) for path in below)])

    def findings(self) -> list[Stored]:
        """Those in the directories, and those that only a report leads to."""
        found = []
        for directory in self.directories:
            saved, problems = index.read_all(directory)
            found += saved
            self.problems += problems
        present = {folder.name for directory in self.directories for folder in index.folders(directory)}
        for report, runs in self._reports.items():
            for id, path in {
                e.id: e.path for run in runs for e in run.findings if e.id not in present
            }.items():
                near = [report.parent / middle / "findings" / id for middle in ("", DIRECTORY)]
                if folder := next(
                    filter(os.path.isdir, [*near, *[Path(path)] * (Path(path).name == id)]), None
                ):
                    try:
                        found.append(index.read_finding(folder.resolve()))
                    except UsageError as error:
                        self.problems.append(str(error))
        return list({stored.path: stored for stored in found}.values())
