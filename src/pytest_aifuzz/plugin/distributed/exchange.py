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
from ...results.findings.file_names import finding_files
from ...results.findings.index import folders, read_finding

#: What the cases are made from. It goes to a worker once, before collection.
_SOURCES = ("patterns/*.jsonl", "corpus/*.zip", "low/*.jsonl")
_RESULTS = ("search/*/*.msgpack", "patterns/set-aside/*.json")
#: More of these wait for the next parcel.
_MAX_RESULT_BYTES = 32 * 2**20
_NAME = r"\w[\w.+-]{0,200}"
_FILE = re.compile(rf"(patterns|patterns/set-aside|corpus|low|search/{_NAME})/{_NAME}\.(jsonl?|zip|msgpack)")


class FileBundle(msgspec.Struct):
    #: By folder and by name, their files.
    findings: dict[str, dict[str, bytes]] = {}
    #: By their paths in the directory.
    files: dict[str, bytes] = {}
    #: The folders of unshrunk findings that have been replaced.
    dropped: list[str] = []


class Exchange:
    """One end."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._findings: set[str] = set()
        self._files: set[str] = set()

    def first_bundle(self, others: Mapping[str, Path]) -> FileBundle:
        """`others` are findings from outside the directory, by the names to give their folders."""
        bundle = self.bundle()
        bundle.findings |= {name: _contents(folder) for name, folder in others.items()}
        bundle.files |= self._unseen(_SOURCES)
        return bundle

    def bundle(self, findings_only: bool = False) -> FileBundle:
        present = {folder.name: folder for folder in folders(self._directory)}
        bundle = FileBundle(dropped=sorted(self._findings.difference(present)))
        self._findings.intersection_update(present)
        for name in present.keys() - self._findings:
            with suppress(OSError):  # Another worker has just replaced it.
                bundle.findings[name] = _contents(present[name])
                self._findings.add(name)
        size = 0
        for name, data in () if findings_only else self._unseen(_RESULTS):
            bundle.files[name] = data
            if (size := size + len(data)) > _MAX_RESULT_BYTES:
                break
        return bundle

    def _unseen(self, patterns: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
        for path in (path for pattern in patterns for path in self._directory.glob(pattern)):
            name = path.relative_to(self._directory).as_posix()
            if name not in self._files and _FILE.fullmatch(name):
                self._files.add(name)
                with suppress(OSError):
                    yield name, path.read_bytes()

    def receive(self, bundle: FileBundle) -> list[str]:
        """Returns what went wrong."""
        problems = []
        for name, files in bundle.findings.items():
            try:
                self._add(name, files)
            except OSError as error:
                problems.append(f"cannot save findings in {self._directory}: {error.strerror}")
        for name in filter(self._findings.__contains__, bundle.dropped):
            self._findings.remove(name)
            # Its shrunk form may be among those that could not be saved.
            with suppress(OSError, UsageError):
                if not (problems or read_finding(folder := self._folder(name)).finding.shrunk):
                    discard(folder)
        for name in filter(_FILE.fullmatch, bundle.files):
            self._files.add(name)
            try:
                write_atomically(self._directory / name, bundle.files[name], durable=False)
            except OSError as error:
                problems.append(f"cannot write to {self._directory}: {error.strerror}")
        return problems

    def _folder(self, name: str) -> Path:
        return self._directory / "findings" / name

    def _add(self, name: str, files: Mapping[str, bytes]) -> None:
        if not all(re.fullmatch(_NAME, word) for word in (name, *files)):
            return
        if not self._folder(name).exists():
            write_folder(self._folder(name), {file: files[file] for file in files if file in finding_files()})
        self._findings.add(name)


def _contents(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.iterdir() if path.name in finding_files() and not path.is_symlink())
    return {path.name: path.read_bytes() for path in files}
