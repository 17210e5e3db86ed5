"""Makes cases of instances, and changes them in ways that keep them valid."""

from __future__ import annotations

import random
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from ....core.case import Case
from ..instance import Instance


class Context(NamedTuple):
    """What one variation may draw on."""

    rng: random.Random
    #: All instances of the same operator.
    siblings: Sequence[Instance]
    #: The element types to choose from, or () for any.
    dtypes: Sequence[str]


class InstanceVariations(Protocol):
    """The module for one kind of program."""

    DTYPES: Collection[str]
    #: By name, how often each variation is chosen.
    WEIGHTS: Mapping[str, float]

    def template(self, instance: Instance) -> Case | None:
        """Return the instance as a single-operator model, or None if its library refuses that."""

    def vary(self, case: Case, name: str, context: Context) -> Case | None:
        """Return the case under the variation `name`. None if this attempt changed nothing, or made it invalid."""

    def enlarged(self, case: Case, elements: int, rng: random.Random) -> Case | None:
        """Return the case with one more long extent, and no tensor above `elements`. None if this attempt gave none."""

    def dtypes(self, case: Case) -> Collection[str]:
        """Return the element types of the case's data."""
