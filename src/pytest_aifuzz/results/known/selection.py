"""Which known issues the user has asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...core.files.default_paths import KNOWN, PUBLISHED
from .file import read
from .issue import Issue


class IssueSelection(NamedTuple):
    """The files of known issues that apply to a run, and whether the published bugs count as known too."""

    #: The project's own.
    files: tuple[Path, ...]
    #: The files were named, so they must exist.
    named: bool
    published: bool

    @classmethod
    def of(cls, words: Iterable[str], base: Path, root: Path) -> IssueSelection:
        """Parse the values of the option. Paths are relative to `base`, and without any, the file in `root` is meant."""
        words = list(words)
        paths = [word for word in words if word.strip().casefold() != PUBLISHED]
        files = dict.fromkeys(Path(os.path.normpath(base / os.path.expanduser(path))) for path in paths)
        return cls(tuple(files) or (root / KNOWN,), named=bool(files), published=len(paths) < len(words))

    def own(self) -> list[Issue]:
        """Return the issues in the project's own files. Raises `UsageError`."""
        return [issue for path in self.files for issue in read(path, self.named)]
