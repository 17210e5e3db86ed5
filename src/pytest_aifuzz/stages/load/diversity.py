"""Implements OPERA's measure of how much an instance adds to those of its operator that have been seen.

The values of each parameter fall into classes, which OPERA calls subspaces. An instance is the farther from the
seen ones, the more of its subspaces, or of their pairs, none of those is in.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Sequence

import numpy as np

from .instance import EXTRA, Instance

#: Pairs grow with the square of this.
_MAX_PAIRED = 24


class Diversity:
    """Tracks which instances of one operator have been seen. They are named by their place in `instances`."""

    def __init__(self, instances: Sequence[Instance], rng: random.Random, extras: bool = True) -> None:
        """Number the subspaces of each parameter. Without `extras`, only OPERA's own count."""
        keys = sorted({key for i in instances for key in i.subspaces if extras or not key.startswith(EXTRA)})
        # Code 0 is the default, which counts as seen from the start.
        codes = np.zeros((len(instances), len(keys)), np.int64)
        for column, key in enumerate(keys):
            classes: dict[str | None, int] = {None: 0}
            codes[:, column] = [classes.setdefault(i.subspaces.get(key), len(classes)) for i in instances]
        varying = [column for column in range(len(keys)) if np.ptp(codes[:, column])][:_MAX_PAIRED]
        pairs = [
            codes[:, a] * (len(instances) + 1) + codes[:, b] for a, b in itertools.combinations(varying, 2)
        ]
        self._tables = [
            _SubspaceTable(codes),
            _SubspaceTable(np.array(pairs, np.int64).reshape(len(pairs), len(instances)).T),
        ]
        self._tie_breakers = np.array([rng.random() for _ in instances]) * 1e-9
        self._unseen = np.ones(len(instances), bool)

    def see(self, indices: Iterable[int]) -> None:
        """Mark these instances, and their subspaces, as seen."""
        for index in indices:
            self._unseen[index] = False
            for table in self._tables:
                table.see(index)

    def best(self) -> tuple[int, float] | None:
        """Return the unseen instance that is the farthest from the seen ones, and its distance. None if all are seen."""
        if not self._unseen.any():
            return None
        distances = np.maximum(*(table.distances() for table in self._tables))
        index = int(np.where(self._unseen, distances + self._tie_breakers, -1).argmax())
        return index, float(distances[index])

    def unseen_share(self) -> float:
        """Return the mean, over parameters and their pairs, of the share of subspaces that no seen instance is in."""
        shares = np.concatenate([table.unseen_shares() for table in self._tables])
        return float(shares.mean()) if shares.size else 0.0


class _SubspaceTable:
    """Tracks the seen subspaces of single parameters, or of pairs.

    `codes` has a row for each instance and a column for each parameter or pair. A cell is one code in one column.
    """

    def __init__(self, codes: np.ndarray) -> None:
        columns = codes.shape[1]
        width = int(codes.max(initial=0)) + 1
        present, cells = np.unique(codes + np.arange(columns) * width, return_inverse=True)
        self._cells = cells.reshape(codes.shape)
        self._column = present // width
        self._seen = present % width == 0
        self._columns = columns
        self._no_default = 1 - self._counts(self._seen)

    def see(self, index: int) -> None:
        self._seen[self._cells[index]] = True

    def _counts(self, cells: np.ndarray) -> np.ndarray:
        """Return, for each column, how many of its cells are true."""
        return np.bincount(self._column, cells, self._columns)

    def distances(self) -> np.ndarray:
        """Return each instance's mean worth over the columns. An unseen cell is worth less, the more its column has seen."""
        worth = ~self._seen / (self._counts(self._seen) + self._no_default)[self._column]
        distances: np.ndarray = worth[self._cells].sum(1) / max(self._columns, 1)
        return distances

    def unseen_shares(self) -> np.ndarray:
        shares: np.ndarray = self._counts(~self._seen) / self._counts(np.ones_like(self._seen))
        return shares
