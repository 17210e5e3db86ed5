"""The generator of stage low, whose cases are TIR programs."""

from __future__ import annotations

import random
from collections.abc import Collection
from functools import cache
from pathlib import Path

from hypothesis import strategies as st

from ....core.case import Case, aim_of, with_aim
from ....core.errors import UsageError
from ....core.files.cache import Entry
from ....core.settings import Focus, Selection
from ....programs.tir import reducers
from ....programs.tir.lifting import program_of
from ... import Generator, extents, ranges
from ...draw import Masks, seed_and_mask
from . import legalised
from .aiming import synthesis as aiming
from .library import TirPatternLibrary
from .synthesis import DTYPE_WEIGHTS, TirSynthesiser


def _remove_steps(case: Case, masks: Masks) -> Case:
    """Return the case without the schedule steps that a mask removes. Its pass then need not fire."""
    reduction = reducers.unschedule(case)
    kept = masks.kept(reduction.parts)
    if len(kept) == reduction.parts:
        return case
    return with_aim(reduction.build(kept) or case, aim_of(case)._replace(near_miss=True))


class TirGenerator(Generator):
    """Makes kernels from seeds, edited and scheduled so that the low-level passes have work."""

    dtypes = tuple(DTYPE_WEIGHTS)
    ranges = ("elements",)
    examples = 20
    guided = can_focus = True

    def __init__(self, directory: Path | None) -> None:
        self._library = library = TirPatternLibrary(directory)
        self._synthesiser = cache(lambda selection: TirSynthesiser(selection, self._library))
        self.passes = sorted({*(p.target for p in library.patterns), *(m.target for m in library.mutants)})

    @property
    def ops(self) -> Collection[str]:
        """The operators of the seeds. Legalised ones are not listed, since that would take TVM at collection."""
        return sorted({seed.operator for seed in (*self._library.shipped_seeds, *self._library.own_seeds)})

    def strategy(self, selection: Selection) -> st.SearchStrategy[Case]:
        synthesiser = self._synthesiser(selection)
        if selection.elements and not any(synthesiser.case(random.Random(seed)) for seed in range(5)):
            raise UsageError(
                f"elements of {ranges.spelt(selection.elements)} cannot be met: "
                "no TIR program of that size can be made from these operators, passes and targets"
            )
        narrowed = selection.passes or selection.ops or selection.dtypes
        if narrowed and not any(synthesiser.case(random.Random(seed)) for seed in range(3)):
            wanted = f" for {', '.join(selection.passes)}" if selection.passes else ""
            raise UsageError(f"no TIR program{wanted} can be made from these operators, dtypes and targets")
        return seed_and_mask("tir_programs", synthesiser.case, _remove_steps)

    def cache_entries(self) -> list[Entry]:
        return [legalised.entry()]

    def prepare(self) -> None:
        _ = self._library.legalised

    def mutate(self, case: Case, rng: random.Random, selection: Selection) -> Case | None:
        return self._synthesiser(selection).relative(case, rng)

    @property
    def vocabulary(self) -> Collection[str]:
        return aiming.VOCABULARY

    def focused(self, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        return extents.if_within(aiming.focused(focus, rng, selection), selection)

    def allows(self, case: Case, selection: Selection) -> bool:
        return extents.within(case, selection)

    def near_miss(self, case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        """Edit the kernel, or if it has a schedule that a pass may have reacted to, most often that."""
        if program_of(case).steps and rng.random() < 0.6:
            return self.mutate(case, rng, selection)
        return extents.if_within(aiming.near_miss(case, focus, rng, selection), selection)


def generator(format: str, directory: Path | None) -> Generator:
    """Return the generator that the format's entry names for stage low."""
    return TirGenerator(directory)
