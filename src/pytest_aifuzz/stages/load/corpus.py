"""All the instances of one library: those that come with it, and those that were mined."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from ...core import notices
from ...core.files.result_directory import ResultDirectory
from ...core.files.versioned import UnreadableFile
from . import cache
from .archive import InstanceArchive
from .instance import Instance

#: All of torch's instances would take 100 MB once they are decoded.
_KEPT_OPERATORS = 16


def mined(library: str, directory: Path | None) -> list[InstanceArchive]:
    """Return the archives that `aifuzz mine` has written for a library. One that cannot be read gives a warning."""
    if directory is None:
        return []
    archives = []
    for path in sorted(ResultDirectory(directory).instance_archives.glob(f"{library}-*.zip")):
        try:
            archives.append(InstanceArchive.read(path))
        except UnreadableFile as error:
            notices.warn(
                f"cannot read {path}, so its instances are left out; run `aifuzz mine` again: {error}"
            )
    return archives


class InstanceCorpus:
    """The instances in several archives, which are decoded one operator at a time."""

    def __init__(self, archives: Sequence[InstanceArchive]) -> None:
        self._archives = archives
        #: Returns the instances of an operator, without repeats.
        self.instances = lru_cache(_KEPT_OPERATORS)(self._decode)
        #: By operator, in alphabetical order. An instance that two sources have counts twice.
        self.counts: dict[str, int] = {}
        self.dtypes: dict[str, set[str]] = {}
        for op in sorted({op for archive in archives for op in archive.operators}):
            summaries = [archive.operators[op] for archive in archives if op in archive.operators]
            self.counts[op] = sum(summary.count for summary in summaries)
            self.dtypes[op] = {dtype for summary in summaries for dtype in summary.dtypes}

    @classmethod
    def load(cls, library: str, directory: Path | None) -> InstanceCorpus:
        """Return the instances that come with a library, and those that were mined into `directory`."""
        return cls([*cache.built_in(library), *mined(library, directory)])

    def _decode(self, op: str) -> list[Instance]:
        found: dict[int, Instance] = {}
        for archive in self._archives:
            try:
                found |= {
                    instance.id: instance for instance in archive.instances(op) if instance.id not in found
                }
            except UnreadableFile as error:
                notices.warn(f"in the instances from {archive.label.source}, {error}")
        return list(found.values())

    def tested_by(self, compiler: str) -> InstanceCorpus:
        """Return the part that comes from this compiler's own tests."""
        if not compiler:
            return InstanceCorpus([])
        return InstanceCorpus([archive for archive in self._archives if archive.label.compiler == compiler])
