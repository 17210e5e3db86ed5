"""The part of a format that makes a failing case smaller."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..case import Case

#: An extent above this is long. Small cases have extents up to here, one past the widest vector of float32.
LONGEST_SHORT = 17


@dataclass(frozen=True)
class Reduction:
    """Offers independent ways to simplify one case.

    Args:
        parts: How many there are.
        build: Takes the parts, out of `range(parts)`, to leave as they are, and simplifies all others. It
            returns None if the result is not a valid case.
    """

    parts: int
    build: Callable[[Collection[int]], Case | None]


#: Offers a reduction of whichever case is the smallest so far.
Reducer = Callable[[Case], Reduction]


Detail = TypeVar("Detail")


def removing(
    case: Case, details: Sequence[Detail], without: Callable[[list[Detail]], Case | None]
) -> Reduction:
    """Return the reduction whose parts are these details. `without` makes the case that lacks some of them."""

    def build(kept: Collection[int]) -> Case | None:
        gone = [detail for index, detail in enumerate(details) if index not in kept]
        return without(gone) if gone else case

    return Reduction(len(details), build)


class Reductions(ABC):
    """Offers smaller cases. The shrinker runs them, and keeps those that still fail."""

    @abstractmethod
    def ops(self, case: Case) -> list[str]:
        """Return the operator of each node, in running order."""

    def cut(self, case: Case) -> Reduction:
        """Offer to remove nodes. The parts are the nodes, in the order of `ops`. By default none can go."""
        nodes = len(self.ops(case))
        return Reduction(nodes, lambda kept: case if len(kept) == nodes else None)

    def structural_reducers(self) -> Sequence[Reducer]:
        """Return the reducers that make a program smaller. They are repeated for as long as one succeeds."""
        return [self.cut]

    def cosmetic_reducers(self) -> Sequence[Reducer]:
        """Return the reducers that make a case easier to read. They run once, in order."""
        return ()

    def long_extents(self, case: Case) -> list[int]:
        """Return the distinct extents of the case that are above `LONGEST_SHORT`."""
        return []

    def shortened(self, case: Case, old: int, new: int, last: bool = False) -> Case | None:
        """Return the case with one of its `long_extents` replaced wherever it occurs, or None if that is not valid.

        The first elements of such an axis stay, or the `last`.
        """
        return None

    def thorough_reducers(self) -> Sequence[Reducer]:
        """Return further reducers for a test under a plain `@given`, whose shrinking has no budget to keep to."""
        return ()

    def isolate(self, case: Case, ops: Collection[str]) -> Case | None:
        """Return the part of the case that is made of `ops`, or None unless it has all of them."""
        own = self.ops(case)
        if not set(ops) <= set(own):
            return None
        return self.cut(case).build({index for index, op in enumerate(own) if op in ops})

    def subcases(self, case: Case) -> list[Case]:
        """Return the simpler cases that are tried as part of this one, such as the operators inside a layer."""
        return []

    def unnested(self, case: Case) -> list[Case]:
        """Return the case with each body of its control flow in that flow's place, if it has any."""
        return []
