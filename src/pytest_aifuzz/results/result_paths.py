"""Finds the result directories and the JSON reports among the paths that a user names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import decode_text, link_on_the_way
from ..core.files.default_paths import DIRECTORY
from ..core.files.result_directory import REPORT, ResultDirectory
from ..core.finding import StoredFinding
from ..reporting.report import Report, read_runs
from .findings import index
from .findings.file_names import finding_files

#: Downloaded artifacts are a folder of folders, each with a result directory in it.
_DEPTH = 2


def _is_report(path: Path) -> bool:
    """Return whether a file is a JSON report, by its name or its first keys.

    It is not parsed, so that one that is cut short is named as damaged, and other JSON is left alone.
    """
    if path.suffix.lower() != ".json" or path.name[0] == "." or not path.is_file():
        return False
    if path.name.lower() == REPORT.glob:
        return True
    with suppress(OSError), path.open("rb") as file:
        start = decode_text(file.read(2**16), errors="replace")
        return all(re.search(rf'"{key}"\s*:', start) for key in ("schema", "seed"))
    return False


def _may_hold_results(folder: Path) -> bool:
    """Return whether a folder is a result directory, or has one or a report in it."""
    return _is_result_directory(folder) or any(
        map(os.path.exists, (folder / DIRECTORY, ResultDirectory(folder).report))
    )


def _is_result_directory(folder: Path) -> bool:
    return folder.name == DIRECTORY or ResultDirectory(folder).has_results()


class ResultSources:
    """The result directories and the runs that some paths lead to. Raises `UsageError` if one does not exist."""

    def __init__(self, paths: Iterable[Path]) -> None:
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
        """Read a JSON report, unless it has been read under this or another name."""
        place = Path(os.path.realpath(path))
        if place in self._reports:
            return
        try:
            runs = read_runs(path)
        except UsageError as error:
            self.problems.append(str(error))
            runs = []
        self._reports[place] = runs
        self.runs += runs

    def _search(self, folder: Path, depth: int) -> bool:
        """Add the results in a folder and up to `depth` levels below it, and return whether there was anything."""
        try:
            children = sorted(folder.iterdir())
        except OSError as error:
            self.problems.append(f"cannot read {folder}: {error.strerror}")
            return True
        reports = list(filter(_is_report, children))
        for path in filter(self._is_no_link, reports):
            self.add_report(path)
        if os.path.isdir(folder / DIRECTORY):
            below = [folder / DIRECTORY]
        elif _is_result_directory(folder):
            if folder not in self.directories:
                self.directories.append(folder)
            return True
        elif depth:
            below = [path for path in children if path.name[0] != "." and os.path.isdir(path)]
        else:
            below = []
        # A link that leads to no results is not worth a message.
        below = [path for path in below if not path.is_symlink() or _may_hold_results(path)]
        found = [self._search(path, max(depth - 1, 0)) for path in filter(self._is_no_link, below)]
        return bool(reports) or any(found)

    def _is_no_link(self, path: Path, top: Path | None = None) -> bool:
        """Return whether there is no link on the way from `top` to a path. If there is, note the problem.

        Only a link that the user names is followed: one in a folder from elsewhere could lead to any file.
        """
        if link := link_on_the_way(top or path.parent, path):
            self.problems.append(f"{link} is a link, which is followed only if you name it as a source")
        return link is None

    def findings(self) -> list[StoredFinding]:
        """Return the findings in the directories, and those that only a report leads to."""
        found: dict[tuple[Path | None, str], StoredFinding] = {}
        present = set()
        for directory in self.directories:
            for folder in index.folders(directory):
                present.add(folder.name)
                if stored := self._read(folder, directory):
                    found.setdefault((directory, stored.finding.id), stored)
        for report, runs in self._reports.items():
            paths = {
                entry.id: Path(entry.path)
                for run in runs
                for entry in run.findings
                if entry.id not in present
            }
            for id, path in paths.items():
                if stored := self._read_for_report(report, id, path):
                    found[None, stored.path] = stored
        return list({stored.path: stored for stored in found.values()}.values())

    def _read_for_report(self, report: Path, id: str, path: Path) -> StoredFinding | None:
        """Return the finding that is beside the report, or at the `path` that the report gives."""
        for folder in (ResultDirectory(report.parent / middle).finding(id) for middle in ("", DIRECTORY)):
            if os.path.isdir(folder):
                return self._read(folder, report.parent)
        # The path starts where the run did, which is often above the report.
        for folder in (start / path for start in (*report.parents, Path.cwd())):
            if path.name == id and os.path.isdir(folder):
                return self._read(folder, folder.parent)
        return None

    def _read(self, folder: Path, top: Path) -> StoredFinding | None:
        """Return the finding in a folder below `top`, or note why it cannot be read."""
        # Whatever shows or copies the other files refuses a link by itself.
        loaded = sorted(name for name in finding_files() if not name.endswith((".py", ".md")))
        if all(self._is_no_link(folder / name, top) for name in loaded):
            try:
                return index.read_finding(folder.resolve())
            except UsageError as error:
                self.problems.append(str(error))
        return None
