"""Makes a result directory ignore itself in git, as pytest's cache does."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..core.files import write_atomically
from ..core.files.default_paths import DIRECTORY, KNOWN
from ..core.files.result_directory import MERGE_LOCK, is_result

_NAME = ".gitignore"
_TEXT = """\
# Written by pytest-aifuzz, which never replaces this file. Empty it to commit the results.
*
# Files of known issues are meant to be committed.
!*/
!*.toml
"""


def ignore_results(directory: Path, reports: Collection[Path] = ()) -> None:
    """Add a `.gitignore`, unless there is one or the directory holds files of the user's. `reports` are ours too."""
    with suppress(OSError):  # A directory that cannot be written is reported with its first result.
        if directory.is_dir() and not os.path.lexists(directory / _NAME) and _is_ours(directory, reports):
            write_atomically(directory / _NAME, _TEXT.encode(), durable=False)


def keep_in_git(known: Path) -> None:
    """Add an exception for a file of known issues that a result directory above it would hide."""
    path = known.resolve()
    if path.suffix == ".toml":  # Every `.gitignore` of ours lets these through.
        return
    for directory in path.parents:
        with suppress(OSError, ValueError):
            text = (directory / _NAME).read_text(encoding="utf-8")
            rule = "!/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.relative_to(directory).as_posix())
            if text.startswith(_TEXT) and rule not in text.splitlines():
                write_atomically(directory / _NAME, f"{text.rstrip()}\n{rule}\n".encode())


def _is_ours(directory: Path, reports: Collection[Path]) -> bool:
    """Return whether it holds results and nothing else. The folder that the user works in is never ours."""
    if Path.cwd().is_relative_to(directory.resolve()):
        return False
    written, found = {path.resolve() for path in reports}, False
    for folder, _, names in os.walk(directory):
        for path in (Path(folder, name) for name in names if name not in (KNOWN, MERGE_LOCK.glob)):
            ours = is_result(path.relative_to(directory).as_posix()) or path.resolve() in written
            if not ours and directory.name != DIRECTORY:
                return False
            found = True
    return found
