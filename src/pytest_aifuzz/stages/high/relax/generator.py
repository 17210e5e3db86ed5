"""The cases of stage high in Relax: most aim at a pass, and the others are plain programs."""

from __future__ import annotations

import random
from collections.abc import Collection
from functools import cache
from pathlib import Path

from hypothesis import strategies as st

from ....core.case import Case
from ....core.errors import UsageError
from ....core.files.cache import Entry
from ....core.settings import Focus, Selection
from ....programs.relax import nodes as n
from ... import Generator, extents
from . import aiming, imported
from .library import RelaxPatternLibrary
from .synthesis import RelaxSynthesiser
from .typed.programs import USUAL, any_program, maskable, solvable

#: The share of programs that aim at no pass.
_PLAIN_SHARE = 0.15
#: The same if the operators are narrowed, since few patterns can be made from a few operators.
_NARROWED_PLAIN_SHARE = 0.7


def _plain_share(selection: Selection) -> float:
    if selection.passes:
        return 0
    return _NARROWED_PLAIN_SHARE if selection.ops else _PLAIN_SHARE


class RelaxGenerator(Generator):
    """Mixes programs that aim at a pass with plain ones from the typed generator."""

    dtypes = n.DTYPES
    ranges = ("nodes", "elements")
    examples = 20
    guided = can_focus = True

    def __init__(self, directory: Path | None) -> None:
        self._library = RelaxPatternLibrary(directory)
        self._synthesiser = cache(lambda selection: RelaxSynthesiser(selection, self._library))
        self.passes = self._library.passes

    @property
    def ops(self) -> Collection[str]:
        return solvable()

    def strategy(self, selection: Selection) -> st.SearchStrategy[Case]:
        synthesiser = self._synthesiser(selection)
        plain = _plain_share(selection)
        if selection.passes and not any(synthesiser.case(random.Random(seed)) for seed in range(3)):
            raise UsageError(
                f"no program for {', '.join(selection.passes)} can be made from these operators and dtypes"
            )

        def make(rng: random.Random) -> Case | None:
            aimed = synthesiser.case(rng) if rng.random() >= plain else None
            return aimed if aimed or selection.passes else any_program(rng, USUAL, selection)

        return maskable(make, selection)

    def cache_entries(self) -> list[Entry]:
        return [imported.entry(None)]

    def prepare(self) -> None:
        self._library.imported(None)
        _ = self._library.custom

    def mutate(self, case: Case, rng: random.Random, selection: Selection) -> Case | None:
        return extents.if_within(self._synthesiser(selection).relative(case, rng), selection)

    def allows(self, case: Case, selection: Selection) -> bool:
        return extents.within(case, selection)

    def focused(self, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        return extents.if_within(aiming.focused(focus, rng, selection), selection)

    def near_miss(self, case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        return extents.if_within(aiming.near_miss(case, focus, rng, selection), selection)

    def traits(self, case: Case, ops: Collection[str]) -> Collection[tuple[str, str]]:
        return aiming.traits(case, ops)


def generator(format: str, directory: Path | None) -> Generator:
    """Return the generator that the format's entry names for stage high."""
    return RelaxGenerator(directory)
