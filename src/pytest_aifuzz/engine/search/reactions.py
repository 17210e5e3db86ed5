"""Remembers which cases the code under test has reacted to, and chooses one of them to vary."""

from __future__ import annotations

import random
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable
from itertools import accumulate
from typing import NamedTuple

from ...core.case import Case
from ...core.settings import Lead

#: The latest cases stay at hand, so that near misses of near misses wander through all that makes a pass fire.
_RECENT = 400
#: The odds of the reactions are worked out anew after this many cases, or when a reaction is new.
_STALE_AFTER = 12
#: A case that fails has done its job, and more of the kind would mostly meet the same bug.
_FAILURE_COUNTS = 6
_SMALLEST_SHARE = 0.2


class Example(NamedTuple):
    """A passing case, with what it has brought about."""

    case: Case
    size: int
    reactions: frozenset[Hashable]
    #: What it was aimed at, if anything.
    lead: Lead | None


class Reactions:
    """Counts reactions of one kind, such as branches, and keeps examples of each. The rare ones are chosen most."""

    def __init__(
        self, importance: Callable[[Hashable], float] = lambda reaction: 1.0, steepness: float = 1.5
    ) -> None:
        """The odds of a reaction fall with its count to the power of `steepness`."""
        self._steepness = steepness
        self._importance = importance
        self._counts: Counter[Hashable] = Counter()
        self._smallest: dict[Hashable, Example] = {}
        self._recent: deque[Example] = deque(maxlen=_RECENT)
        self._groups: list[list[Hashable]] = []
        self._odds: list[float] = []
        self._age = 0

    def __bool__(self) -> bool:
        return bool(self._groups)

    def count(self, reaction: Hashable) -> int:
        return self._counts[reaction]

    def add(self, example: Example) -> int:
        """Learn from a case that has passed, and return how many of its reactions had no example."""
        new = 0
        self._counts.update(example.reactions)
        for reaction in example.reactions:
            smallest = self._smallest.get(reaction)
            new += smallest is None
            if smallest is None or example.size < smallest.size:
                self._smallest[reaction] = example
        if example.reactions:
            self._recent.append(example)
        self._age += 1
        if new or self._age >= _STALE_AFTER:
            self._weigh()
        return new

    def add_failure(self, reactions: Collection[Hashable]) -> None:
        self._counts.update(dict.fromkeys(reactions, _FAILURE_COUNTS))

    def _weigh(self) -> None:
        """Work out the odds. Reactions that have come equally often mostly come together, and so count as one."""
        groups: dict[tuple[int, float], list[Hashable]] = {}
        for reaction in self._smallest:
            groups.setdefault((self._counts[reaction], self._importance(reaction)), []).append(reaction)
        keys = sorted(groups)
        self._groups = [groups[key] for key in keys]
        self._odds = list(
            accumulate(importance / (count + 3) ** self._steepness for count, importance in keys)
        )
        self._age = 0

    def choose(self, rng: random.Random) -> Example:
        """Return an example of some reaction, more often a small one. This changes nothing here."""
        (group,) = rng.choices(self._groups, cum_weights=self._odds)
        # The order within a group comes from sets, which differs from process to process.
        reaction = rng.choice(sorted(group, key=repr))
        recent = [example for example in self._recent if reaction in example.reactions]
        if not recent or rng.random() < _SMALLEST_SHARE:
            return self._smallest[reaction]
        return min(rng.choices(recent, k=2), key=lambda example: example.size)
