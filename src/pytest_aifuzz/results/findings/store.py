"""The findings directory. A finding appears by one rename and never changes, so runs can share it."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from ...core.arrays import npz_bytes, read_npz
from ...core.case import Case, definition
from ...core.errors import UsageError
from ...core.files import discard, write_folder
from ...core.files.result_directory import FINDING_FILE, ResultDirectory
from ...core.finding import Finding, StoredFinding
from ...core.format import format_of, load_format
from ..gitignore import ignore_results
from .file_names import INPUTS_FILE, SOURCE_FILE
from .index import folders, read_finding


def check_writable(directory: Path) -> None:
    """Raise `UsageError` now if results could not be written later. It leaves nothing behind."""
    try:
        existing = next(path for path in (directory, *directory.parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise UsageError(f"cannot write to {directory}: {error.strerror}") from error


def case_files(case: Case, prefix: str = "") -> dict[str, bytes]:
    """Return the files that hold a case, by their names with `prefix` before them."""
    format = format_of(case)
    files = {SOURCE_FILE: f"{format.render(case)}\n".encode()} if format.stores_source else {}
    files |= {format.filename: format.encode(definition(case)), INPUTS_FILE: npz_bytes(case.inputs)}
    return {prefix + name: data for name, data in files.items()}


def load_case(stored: StoredFinding, prefix: str = "") -> Case:
    """Return the case of a finding, or with the prefix `ORIGINAL`, the case as it was drawn. Raises `UsageError`."""
    if stored.files:
        with tempfile.TemporaryDirectory() as scratch:
            for name in (load_format(stored.finding.format).filename, INPUTS_FILE):
                Path(scratch, name).write_bytes(stored.files.get(name, b""))
            return load_case(StoredFinding(stored.finding, scratch))
    folder, finding = Path(stored.path), stored.finding
    try:
        format = load_format(finding.format)
        program = format.read(folder / (prefix + format.filename))
        return format.bind(program, read_npz(folder / (prefix + INPUTS_FILE)), finding.origin)
    except UsageError as error:
        raise UsageError(f"the finding {folder} is damaged: {error}") from error


class FindingStore:
    """Adds and removes the findings of a result directory, and calls `changed` after each change."""

    def __init__(self, directory: Path, changed: Callable[[], None] = lambda: None) -> None:
        self.directory = directory
        self._paths = ResultDirectory(directory)
        self._changed = changed
        #: By folder, the findings that have been read and found whole.
        self._read: dict[Path, StoredFinding] = {}

    def findings(self) -> list[StoredFinding]:
        """Return those on disk now, whoever wrote them. One whose files are damaged does not count."""
        present = folders(self.directory)
        for folder in present:
            if folder not in self._read:
                with suppress(UsageError):
                    stored = read_finding(folder)
                    load_case(stored)
                    self._read[folder] = stored
        return [self._read[folder] for folder in present if folder in self._read]

    def add(self, finding: Finding, files: Mapping[str, bytes]) -> StoredFinding:
        """Save a finding and return it, or return the earlier one that has its id. Raises `OSError`."""
        folder = self._paths.finding(finding.id)
        files = {**files, FINDING_FILE: msgspec.json.format(msgspec.json.encode(finding))}
        while not write_folder(folder, files):
            if earlier := next((stored for stored in self.findings() if stored.path == str(folder)), None):
                return earlier
            self.move_to_damaged(folder)
        ignore_results(self.directory)
        self._changed()
        return StoredFinding(finding, str(folder))

    def move_to_damaged(self, folder: Path) -> None:
        """Move away a finding that cannot be read, and is in the way of another. Raises `OSError`."""
        damaged = self._paths.damaged_findings
        damaged.mkdir(exist_ok=True)
        folder.rename(damaged / f"{folder.name}.{uuid.uuid4().hex[:8]}")

    def remove(self, stored: StoredFinding) -> None:
        """Remove a finding for which a better one has been stored, if it is in this directory."""
        folder = Path(stored.path)
        if folder.parent == self._paths.findings:
            with suppress(OSError):
                discard(folder)
            self._changed()
