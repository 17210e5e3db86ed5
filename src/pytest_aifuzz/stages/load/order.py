"""Orders recorded instances. The order depends on the seed and on what was covered, never on a shard."""

from __future__ import annotations

import heapq
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

from .. import Covered
from .corpus import InstanceCorpus
from .diversity import Diversity
from .instance import Instance

#: An operator whose every subspace is in the compiler's own tests still gets this share of its turns.
_LEAST_WEIGHT = 0.1


class Order:
    """Operators take turns, and each gives the instance that is the farthest from those before it.

    Finding that instance is the costly part, so it is left until a place is asked for.
    """

    def __init__(
        self,
        counts: Mapping[str, int],
        instances: Callable[[str], Sequence[Instance]],
        seed: int,
        tested: InstanceCorpus,
        covered: Covered,
    ) -> None:
        """`counts` and `instances` are by operator. `tested` are the compiler's own tests, and `covered` earlier runs'."""
        self._instances = instances
        self._seed = seed
        self._tested = tested
        self._covered = covered
        self._queues: dict[str, tuple[Iterator[int], list[int]]] = {}
        self._turns = self._take_turns(counts)
        self._places: list[tuple[str, int]] = []

    def _diversity(self, op: str, seen: set[int]) -> Diversity:
        instances = self._instances(op)
        diversity = Diversity(instances, random.Random(f"{self._seed}/{op}"))
        diversity.see(index for index, instance in enumerate(instances) if instance.id in seen)
        return diversity

    def _in_compiler_tests(self, op: str) -> set[int]:
        return {instance.id for instance in self._tested.instances(op)}

    def _seen(self, op: str) -> set[int]:
        """Return the ids of the instances that the compiler's own tests or earlier runs have had."""
        return self._in_compiler_tests(op).union(self._covered.get(op, ()))

    def _weight(self, op: str, count: int) -> float:
        """Return an operator's share of turns. It grows with its instances, and falls with what the compiler tests.

        Libraries test an operator the more, the more ways it has to be used.
        """
        untested = (
            self._diversity(op, self._in_compiler_tests(op)).unseen_share()
            if op in self._tested.counts
            else 1.0
        )
        return float(count**0.5 * max(untested, _LEAST_WEIGHT))

    def _take_turns(self, counts: Mapping[str, int]) -> Iterator[tuple[str, int]]:
        """Yield each turn as an operator and a place in its own order.

        What has been seen comes after all that has not. It is still run, since the compiler may have changed.
        """
        rng = random.Random(self._seed)
        steps = {op: 1 / self._weight(op, count) for op, count in counts.items()}
        seen = {op: min(count, len(self._seen(op))) for op, count in counts.items()}

        def turns(op: str, places: range, head_start: int) -> Iterator[tuple[float, str, int]]:
            """Turn k of an operator is due at about k divided by its weight."""
            start = head_start + rng.uniform(0.5, 1)
            return (((start + k) * steps[op], op, place) for k, place in enumerate(places))

        new = [
            turns(op, range(count - seen[op]), len(self._covered.get(op, ()))) for op, count in counts.items()
        ]
        again = [turns(op, range(count - seen[op], count), 0) for op, count in counts.items()]
        return ((op, place) for _, op, place in itertools.chain(heapq.merge(*new), heapq.merge(*again)))

    def _farthest_first(self, op: str) -> Iterator[int]:
        """Yield an operator's instances in order, the unseen first. They are indices, so as not to keep them alive."""
        seen = self._seen(op)
        for left_out in (seen, {instance.id for instance in self._instances(op)} - seen):
            diversity = self._diversity(op, left_out)
            while best := diversity.best():
                diversity.see([best[0]])
                yield best[0]

    def reaches(self, place: int) -> bool:
        """Return whether the order is long enough to have this place."""
        while len(self._places) <= place and (turn := next(self._turns, None)):
            self._places.append(turn)
        return place < len(self._places)

    def at(self, place: int) -> Instance | None:
        """Return the instance at this place, or None past the end."""
        if not self.reaches(place):
            return None
        op, turn = self._places[place]
        queue, taken = self._queues.setdefault(op, (self._farthest_first(op), []))
        taken += itertools.islice(queue, max(turn + 1 - len(taken), 0))
        return self._instances(op)[taken[turn]] if turn < len(taken) else None
