"""Gives the instances of a library as cases while another process is still recording it."""

from __future__ import annotations

import random
from collections import Counter
from pathlib import Path

from ...core.case import Case, Lineage, with_lineage
from ...core.files import spool
from . import cache
from .instance import Instance
from .variation import InstanceVariations

#: A library's tests come operator by operator, and the first operators must not get all the turns.
_MOST_OF_AN_OPERATOR = 8


class InstancesSoFar:
    """Picks at random among the instances that have been recorded so far, and gives each at most once."""

    def __init__(self, library: str, variations: InstanceVariations, seed: int) -> None:
        self._library = library
        self._variations = variations
        self._seed = seed
        #: By spool, how far it has been read.
        self._positions: dict[Path, int] = {}
        self._kept: Counter[str] = Counter()
        self._unused: list[Instance] = []

    def case(self, index: int) -> Case | None:
        self._read_new_instances()
        rng = random.Random(f"{self._seed}/{index}")
        while self._unused:
            instance = self._unused.pop(rng.randrange(len(self._unused)))
            if case := self._variations.template(instance):
                return with_lineage(case, instance.test, Lineage(instance.op, instance.id, False))
        return None

    def _read_new_instances(self) -> None:
        for path in cache.spools(self._library):
            instances, self._positions[path] = spool.read_from(path, Instance, self._positions.get(path, 0))
            for instance in instances:
                if self._kept[instance.op] < _MOST_OF_AN_OPERATOR:
                    self._kept[instance.op] += 1
                    self._unused.append(instance)
