"""All the instances of one library: those that come with it, and those that were mined."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from ...core import notices
from . import cache
from .archive import Damaged, InstanceArchive
from .instance import Instance

FOLDER = "corpus"
#: All of torch's instances would take 100 MB once they are decoded.
_KEPT_OPERATORS = 16


def mined(library: str, directory: Path | None) -> list[InstanceArchive]:
    shelves = []
    for path in sorted((directory / FOLDER).glob(f"{library}-*.zip")) if directory else ():
        try:
            shelves.append(InstanceArchive.read(path))
        except Damaged as error:
            notices.warn(
                f"cannot read {path}, so its instances are left out; run `aifuzz mine` again: {error}"
            )
    return shelves


class Corpus:
    def __init__(self, shelves: Sequence[InstanceArchive]) -> None:
        self._shelves = shelves
        self.instances = lru_cache(_KEPT_OPERATORS)(self._decode)
        #: By operator. An instance that two sources have counts twice.
        self.counts: dict[str, int] = {}
        self.dtypes: dict[str, set[str]] = {}
        for op, entry in sorted(
            (item for shelf in shelves for item in shelf.operators.items()), key=lambda i: i[0]
        ):
            self.counts[op] = self.counts.get(op, 0) + entry.count
            self.dtypes.setdefault(op, set()).update(entry.dtypes)

    @classmethod
    def load(cls, library: str, directory: Path | None) -> Corpus:
        return cls([*cache.built_in(library), *mined(library, directory)])

    def _decode(self, op: str) -> list[Instance]:
        found: dict[int, Instance] = {}
        for shelf in self._shelves:
            try:
                found |= {i.id: i for i in shelf.instances(op) if i.id not in found}
            except Damaged as error:
                notices.warn(f"in the instances from {shelf.label.source}, {error}")
        return list(found.values())

    def tested_by(self, compiler: str) -> Corpus:
        """The part that comes from this compiler's own tests."""
        return Corpus([shelf for shelf in self._shelves if compiler and shelf.label.compiler == compiler])
