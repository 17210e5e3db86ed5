"""The cases of stage high in Relax: most aim at a pass, and the others are plain programs."""

from __future__ import annotations

import random
from collections.abc import Collection
from functools import cache
from pathlib import Path

from hypothesis import strategies as st

from ....core.case import Case
from ....core.errors import UsageError
from ....core.settings import Selection
from ....programs.relax import nodes as n
from ... import Generator
from .library import RelaxPatternLibrary
from .synthesis import RelaxSynthesiser
from .typed.programs import USUAL, any_program, maskable, solvable

_PLAIN = 0.15


class RelaxGenerator(Generator):
    dtypes = n.DTYPES
    examples = 20
    guided = True

    def __init__(self, directory: Path | None) -> None:
        self._library = RelaxPatternLibrary(directory)
        self._synthesiser = cache(lambda selection: RelaxSynthesiser(selection, self._library))
        self.passes = self._library.passes

    @property
    def ops(self) -> Collection[str]:
        return solvable()

    def strategy(self, selection: Selection) -> st.SearchStrategy[Case]:
        synthesiser = self._synthesiser(selection)
        # Few patterns can be made from a few operators.
        plain = 0 if selection.passes else 0.7 if selection.ops else _PLAIN
        if selection.passes and not any(synthesiser.case(random.Random(seed)) for seed in range(3)):
            raise UsageError(
                f"no program for {', '.join(selection.passes)} can be made from these operators and dtypes"
            )

        def make(rng: random.Random) -> Case | None:
            aimed = synthesiser.case(rng) if rng.random() >= plain else None
            return aimed if aimed or selection.passes else any_program(rng, USUAL, selection)

        return maskable(make, selection)

    def prepare(self) -> None:
        self._library.imported(None)
        _ = self._library.custom

    def mutate(self, case: Case, rng: random.Random, selection: Selection) -> Case | None:
        return self._synthesiser(selection).relative(case, rng)


def generator(format: str, directory: Path | None) -> Generator:
    return RelaxGenerator(directory)
