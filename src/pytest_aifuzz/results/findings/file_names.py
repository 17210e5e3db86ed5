"""The files that a result directory holds, by name. It imports nothing heavy, since every pytest run uses it."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path

#: The program as text, in the formats that store that.
SOURCE_FILE = "program.py"
#: `aifuzz sample` writes `model.py`.
_SCRIPTS = frozenset(("model.py", "repro.py", SOURCE_FILE, f"original_{SOURCE_FILE}"))
_FINDING_FOLDER = r"[0-9a-f]{10}(?:-[0-9a-f]+)?(?:\.[0-9a-f]{8})?|\.[0-9a-f]{32}"
#: A name that ends in 32 digits is that of a file which is being written.
_RESULT = re.compile(
    rf"""(?:findings|damaged)/(?:{_FINDING_FOLDER})/.+
    | search/\w+-[0-9a-f]+/[0-9a-f]+\.msgpack
    | patterns/(?:\w+-[0-9a-f]+\.jsonl | set-aside/[0-9a-f-]+\.json)
    | corpus/\w+-[0-9a-f]+\.zip
    | low/(?:seeds|patterns|mutants)\.jsonl
    | llm/(?:answers|constraints)/[^/]+\.json
    | covered\.json | report\.json | \.merge\.lock | (?:.*/)?\.[^/]+\.[0-9a-f]{{32}}""",
    re.VERBOSE,
)


@cache
def program_files() -> frozenset[str]:
    """Return the names that a program's file has in the installed formats."""
    from ...core.installation.formats import format_entries

    return frozenset(entry.filename for entry in format_entries().values())


@cache
def finding_files() -> frozenset[str]:
    """Return the names of all that the folder of a finding may hold. Nothing else is copied with it."""
    of_case = (*program_files(), SOURCE_FILE, "inputs.npz")
    others = ("finding.json", "issue.md", "repro.py", "expected.npz", "tolerance.npz")
    return frozenset((*others, *of_case, *(f"original_{name}" for name in of_case)))


def is_result(relative_path: str) -> bool:
    """Whether a file at this place in a result directory is one that a run or a command writes there."""
    return bool(_RESULT.fullmatch(relative_path))


def is_stored_code(path: Path) -> bool:
    """Whether this is a finding's folder in a result directory, anything in one, or a script beside a stored case."""
    for folder in (path, path.parent):
        if folder.parent.name in ("findings", "damaged") and (
            re.fullmatch(_FINDING_FOLDER, folder.name) or os.path.exists(folder / "finding.json")
        ):
            return True
    return path.name in _SCRIPTS and any(
        os.path.exists(path.with_name(name)) for name in ("finding.json", "program.json")
    )
