"""Where everything is in a result directory. It imports nothing heavy, since every pytest run loads it."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

#: The record in the folder of a finding.
FINDING_FILE = "finding.json"


class FileKind(NamedTuple):
    """The files of one kind in a result directory."""

    folder: str
    #: Finds them below the folder, whoever has named them.
    glob: str
    #: A regular expression for the names that we give them, which tells them from a user's own files.
    own_names: str

    def includes(self, relative_path: str) -> bool:
        """Return whether `glob` would find a file at this place in a result directory."""
        path, pattern = PurePosixPath(relative_path), PurePosixPath(self.folder, self.glob)
        return len(path.parts) == len(pattern.parts) and path.match(str(pattern))


#: A finding's folder is named after its id. One that is being written or removed has a leading dot.
_FINDING_FOLDER = r"[0-9a-f]{10}(?:-[0-9a-f]+)?(?:\.[0-9a-f]{8})?|\.[0-9a-f]{32}"
#: A file that is being written, anywhere in the directory.
_DRAFT = r"(?:.*/)?\.[^/]+\.[0-9a-f]{32}"

FINDINGS = FileKind("findings", "*/*", rf"(?:{_FINDING_FOLDER})/.+")
DAMAGED_FINDINGS = FINDINGS._replace(folder="damaged")
CORPUS_ENTRIES = FileKind("search", "*/*.msgpack", r"\w+-[0-9a-f]+/[0-9a-f]+\.msgpack")
MINED_PATTERNS = FileKind("patterns", "*.jsonl", r"\w+-[0-9a-f]+\.jsonl")
SET_ASIDE_PATTERNS = FileKind("patterns/set-aside", "*.json", r"[0-9a-f-]+\.json")
INSTANCE_ARCHIVES = FileKind("corpus", "*.zip", r"\w+-[0-9a-f]+\.zip")
LLM_PROGRAMS = FileKind("low", "*.jsonl", r"(?:seeds|patterns|mutants)\.jsonl")
LLM_ANSWERS = FileKind("llm/answers", "*.json", r"[^/]+\.json")
LLM_CONSTRAINTS = FileKind("llm/constraints", "*.json", r"[^/]+\.json")
HISTORY = FileKind("", "covered.json", r"covered\.json")
REPORT = FileKind("", "report.json", r"report\.json")
MERGE_LOCK = FileKind("", ".merge.lock", r"\.merge\.lock")

_KINDS = (
    FINDINGS,
    DAMAGED_FINDINGS,
    CORPUS_ENTRIES,
    MINED_PATTERNS,
    SET_ASIDE_PATTERNS,
    INSTANCE_ARCHIVES,
    LLM_PROGRAMS,
    LLM_ANSWERS,
    LLM_CONSTRAINTS,
    HISTORY,
    REPORT,
    MERGE_LOCK,
)


class ResultDirectory:
    """The paths in one result directory, which is `.aifuzz` unless the user names another. It creates nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root
        #: One folder for each finding.
        self.findings = root / FINDINGS.folder
        #: Findings that could not be read, and were in the way of another.
        self.damaged_findings = root / DAMAGED_FINDINGS.folder
        #: For each test, a folder of the cases that reached something new.
        self.corpora = root / CORPUS_ENTRIES.folder
        #: The patterns that `aifuzz mine` has cut out of tests and models.
        self.mined_patterns = root / MINED_PATTERNS.folder
        #: Why some of those are no longer used.
        self.set_aside_patterns = root / SET_ASIDE_PATTERNS.folder
        #: The operator calls that `aifuzz mine` has recorded.
        self.instance_archives = root / INSTANCE_ARCHIVES.folder
        #: The seeds, patterns and mutants that `aifuzz llm` has accepted.
        self.llm_programs = root / LLM_PROGRAMS.folder
        #: The cache of a language model's answers.
        self.llm_answers = root / LLM_ANSWERS.folder
        #: What each operator takes, as `aifuzz llm constraints` has collected it.
        self.llm_constraints = root / LLM_CONSTRAINTS.folder
        #: Which recorded instances earlier runs have covered.
        self.history = root / HISTORY.glob
        #: The JSON report that `aifuzz merge` writes.
        self.report = root / REPORT.glob
        #: `aifuzz merge` holds this while it writes.
        self.merge_lock = root / MERGE_LOCK.glob

    def finding(self, id: str) -> Path:
        """Return the folder of a finding, whether or not it exists."""
        return self.findings / id

    def files(self, kind: FileKind) -> list[Path]:
        """Return the files of one kind that are there now, in order, without those that are being written."""
        return sorted(path for path in (self.root / kind.folder).glob(kind.glob) if path.name[0] != ".")

    def has_results(self) -> bool:
        """Return whether it holds anything that can be merged, besides a report."""
        folders = (
            self.findings,
            self.corpora,
            self.mined_patterns,
            self.llm_programs,
            self.instance_archives,
        )
        return any(map(os.path.lexists, (*folders, self.history)))


def is_result(relative_path: str) -> bool:
    """Return whether a file at this place in a result directory is one that a run or a command writes there."""
    patterns = (os.path.join(kind.folder, kind.own_names) for kind in _KINDS)
    return any(re.fullmatch(pattern, relative_path) for pattern in (*patterns, _DRAFT))


def is_finding_folder(folder: Path) -> bool:
    """Return whether this is the folder of a finding in any result directory, even a damaged or half-written one."""
    if folder.parent.name not in (FINDINGS.folder, DAMAGED_FINDINGS.folder):
        return False
    return bool(re.fullmatch(_FINDING_FOLDER, folder.name)) or os.path.exists(folder / FINDING_FILE)
