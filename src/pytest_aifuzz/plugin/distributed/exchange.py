"""Keeps a worker's copy of the directory in step with the controller's, where they share no disk.

Findings and corpus entries never change, so each end sends only those that the other has not seen.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from ...core.errors import UsageError
from ...core.files import discard, write_atomically, write_folder
from ...core.files.result_directory import (
    CORPUS_ENTRIES,
    INSTANCE_ARCHIVES,
    LLM_PROGRAMS,
    MINED_PATTERNS,
    SET_ASIDE_PATTERNS,
    FileKind,
    ResultDirectory,
)
from ...results.findings.file_names import finding_files
from ...results.findings.index import folders, read_finding

#: What the cases are made from. It goes to a worker once, before collection.
_INPUTS = (MINED_PATTERNS, INSTANCE_ARCHIVES, LLM_PROGRAMS)
#: What a run adds to, besides findings. It goes both ways.
_RESULTS = (CORPUS_ENTRIES, SET_ASIDE_PATTERNS)
#: More of these wait for the next bundle.
_MAX_RESULT_BYTES = 32 * 2**20
#: The name of a file or a folder that cannot lead out of the directory.
_SAFE_NAME = re.compile(r"\w[\w.+-]{0,208}")


class FileBundle(msgspec.Struct):
    """What one end sends to the other."""

    #: By folder and by name, their files.
    findings: dict[str, dict[str, bytes]] = {}
    #: By their paths in the directory.
    files: dict[str, bytes] = {}
    #: The folders of unshrunk findings that have been replaced.
    dropped: list[str] = []


class Exchange:
    """One end of the exchange. It remembers what has been sent in either direction."""

    def __init__(self, directory: Path) -> None:
        self._directory = ResultDirectory(directory)
        self._findings: set[str] = set()
        self._files: set[str] = set()

    def first_bundle(self, others: Mapping[str, Path]) -> FileBundle:
        """Return all that a new worker needs. `others` are findings from elsewhere, by the names for their folders."""
        bundle = self.bundle()
        bundle.findings |= {name: _contents(folder) for name, folder in others.items()}
        bundle.files |= self._unsent(_INPUTS)
        return bundle

    def bundle(self, findings_only: bool = False) -> FileBundle:
        """Return the results that the other end has not seen."""
        present = {folder.name: folder for folder in folders(self._directory.root)}
        bundle = FileBundle(dropped=sorted(self._findings.difference(present)))
        self._findings.intersection_update(present)
        for name in present.keys() - self._findings:
            with suppress(OSError):  # Another worker has just replaced it.
                bundle.findings[name] = _contents(present[name])
                self._findings.add(name)
        if findings_only:
            return bundle
        size = 0
        for name, data in self._unsent(_RESULTS):
            bundle.files[name] = data
            size += len(data)
            if size > _MAX_RESULT_BYTES:
                break
        return bundle

    def _unsent(self, kinds: tuple[FileKind, ...]) -> Iterator[tuple[str, bytes]]:
        """Yield the path and the content of each file that has not been sent. From then on it counts as sent."""
        for kind in kinds:
            for path in self._directory.files(kind):
                name = path.relative_to(self._directory.root).as_posix()
                if name not in self._files and _is_exchanged(name):
                    self._files.add(name)
                    with suppress(OSError):
                        yield name, path.read_bytes()

    def receive(self, bundle: FileBundle) -> list[str]:
        """Store what the other end has sent, and return what went wrong."""
        root, problems = self._directory.root, []
        for name, files in bundle.findings.items():
            try:
                self._add_finding(name, files)
            except OSError as error:
                problems.append(f"cannot save findings in {root}: {error.strerror}")
        for name in bundle.dropped:
            if name in self._findings:
                self._findings.remove(name)
                if not problems:  # Else its shrunk form may be among those that could not be saved.
                    self._drop_unshrunk(name)
        for name in filter(_is_exchanged, bundle.files):
            self._files.add(name)
            try:
                write_atomically(root / name, bundle.files[name], durable=False)
            except OSError as error:
                problems.append(f"cannot write to {root}: {error.strerror}")
        return problems

    def _add_finding(self, name: str, files: Mapping[str, bytes]) -> None:
        """Store a finding unless it is there, with only the files that belong to one. Raises `OSError`."""
        if not all(map(_SAFE_NAME.fullmatch, (name, *files))):
            return
        folder = self._directory.finding(name)
        if not folder.exists():
            write_folder(folder, {file: files[file] for file in files if file in finding_files()})
        self._findings.add(name)

    def _drop_unshrunk(self, name: str) -> None:
        folder = self._directory.finding(name)
        with suppress(OSError, UsageError):
            if not read_finding(folder).finding.shrunk:
                discard(folder)


def _is_exchanged(relative_path: str) -> bool:
    """Return whether a path is that of a kind of file that is exchanged, and stays inside the directory."""
    is_safe = all(map(_SAFE_NAME.fullmatch, relative_path.split("/")))
    return is_safe and any(kind.includes(relative_path) for kind in (*_INPUTS, *_RESULTS))


def _contents(folder: Path) -> dict[str, bytes]:
    """Return the files of a finding by name, without following links."""
    files = (path for path in folder.iterdir() if path.name in finding_files() and not path.is_symlink())
    return {path.name: path.read_bytes() for path in files}
