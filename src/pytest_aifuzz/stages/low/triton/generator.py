"""The generator of stage low whose cases are Triton kernels."""

from __future__ import annotations

import random
from pathlib import Path

from hypothesis import strategies as st

from ....core.case import Case
from ....core.errors import UsageError
from ....core.settings import Selection
from ....programs.triton.values import STORED_DTYPES
from ... import Generator
from ...draw import seed_and_mask
from .patterns import PATTERNS
from .seeds import SEEDS
from .synthesis import draw_case, mutant_of


class KernelGenerator(Generator):
    """Makes kernels from seeds and patterns. Its operators are the names of the seeds."""

    dtypes = STORED_DTYPES
    ops = tuple(SEEDS)
    passes = tuple(sorted({name for pattern in PATTERNS.values() for name in pattern.passes}))
    examples = 20
    guided = on_request = has_fixed_ops = True

    def __init__(self, format: str, directory: Path | None) -> None:
        """Nothing is stored for kernels, so neither argument is needed."""

    def strategy(self, selection: Selection) -> st.SearchStrategy[Case]:
        names = [*selection.ops, *filter(None, [selection.focus]), *selection.dtypes, *selection.passes]
        if names and not any(draw_case(random.Random(seed), selection) for seed in range(10)):
            raise UsageError(f"no Triton kernel can be made from {', '.join([*names, *selection.targets])}")
        return seed_and_mask(
            "triton_kernels", lambda rng: draw_case(rng, selection), lambda case, masks: case
        )

    def mutate(self, case: Case, rng: random.Random, selection: Selection) -> Case | None:
        return mutant_of(case, rng, selection)
