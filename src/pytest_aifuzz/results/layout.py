"""The files that a result directory holds, by name. It imports nothing heavy, since every pytest run uses it."""

from __future__ import annotations

import os
import re
from pathlib import Path

_CASE_FILES = ("model.onnx", "program.json", "program.py", "inputs.npz")
#: All that the folder of a finding may hold. Nothing else is copied with it.
FINDING_FILES = frozenset(
    (
        *("finding.json", "issue.md", "repro.py", "expected.npz", "tolerance.npz"),
        *(prefix + name for prefix in ("", "original_") for name in _CASE_FILES),
    )
)
#: `aifuzz sample` writes `model.py`.
_SCRIPTS = frozenset(("model.py", *(name for name in FINDING_FILES if name.endswith(".py"))))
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
