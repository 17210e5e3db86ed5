"""Remembers which cases the code under test has reacted to, and chooses one of them to vary."""

from __future__ import annotations

import math
import random
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable
from itertools import accumulate
from typing import Any, NamedTuple

from ...core.case import Case
from ...core.settings import Lead

#: The latest cases stay at hand, so that near misses of near misses wander through all that makes a pass fire.
_RECENT = 400
#: The odds of the reactions are worked out anew after this many cases, or when a reaction is new.
_STALE_AFTER = 12
#: A case that fails has done its job, and more of the kind would mostly meet the same bug.
_FAILURE_COUNTS = 6
_SMALLEST_SHARE = 0.2
#: A lone reaction that has come this often has an urgency of 1.
_USUAL_COUNT = 40
LEAST_URGENCY, MOST_URGENCY = 0.4, 2.0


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
        self, importance: Callable[[Any], float] = lambda reaction: 1.0, steepness: float = 1.5
    ) -> None:
        """The odds of a reaction fall with its count to the power of `steepness`."""
        self._steepness = steepness
        self.importance = importance
        self._counts: Counter[Hashable] = Counter()
        self._smallest: dict[Hashable, Example] = {}
        self._recent: deque[Example] = deque(maxlen=_RECENT)
        self._groups: list[list[Hashable]] = []
        self._odds: list[float] = []
        self._age = 0

    def count(self, reaction: Hashable) -> int:
        return self._counts[reaction]

    def add(self, example: Example) -> int:
        """Learn from a case that has passed, and return how many of its important reactions had no example."""
        new = 0
        self._counts.update(example.reactions)
        for reaction in example.reactions:
            smallest = self._smallest.get(reaction)
            new += smallest is None and self.importance(reaction) >= 1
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
            groups.setdefault((self._counts[reaction], self.importance(reaction)), []).append(reaction)
        keys = sorted(groups)
        self._groups = [groups[key] for key in keys]
        self._odds = list(
            accumulate(importance / (count + 3) ** self._steepness for count, importance in keys)
        )
        self._age = 0

    @property
    def urgency(self) -> float:
        """How much it deserves a turn: more while some reaction is still rare, and within bounds."""
        usual = (_USUAL_COUNT + 3) ** -self._steepness
        return min(max(math.sqrt(self._odds[-1] / usual), LEAST_URGENCY), MOST_URGENCY) if self._odds else 0.0

    def choose(self, rng: random.Random) -> tuple[Example, list[Hashable]]:
        """Return an example, more often a small one, and the reactions that it was chosen for. This changes nothing."""
        (group,) = rng.choices(self._groups, cum_weights=self._odds)
        # The order within a group comes from sets, which differs from process to process.
        reaction = rng.choice(sorted(group, key=repr))
        recent = [example for example in self._recent if reaction in example.reactions]
        if not recent or rng.random() < _SMALLEST_SHARE:
            return self._smallest[reaction], group
        return min(rng.choices(recent, k=2), key=lambda example: example.size), group

    def charge(self, reactions: Collection[Hashable]) -> None:
        """Count a near miss against the reactions that it was made for, lest one that is hard to keep take all turns."""
        self._counts.update(reactions)
