"""The generator of torch programs, which has them made in the helper process."""

from __future__ import annotations

import random
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import msgspec
from hypothesis import strategies as st
from msgspec.structs import replace

from ....core import notices
from ....core.case import Aim, Case, aim_of, with_aim
from ....core.errors import HarnessError, UsageError
from ....core.files.cache import Entry
from ....core.format import format_of
from ....core.settings import Focus, Selection
from ....programs.calls.helper import LibraryDied, ask
from ....programs.torch_programs.program import MAX_STATEMENTS, Program
from ....programs.torch_programs.spelling import operator_of
from ... import Generator, extents, ranges
from ...draw import seed_and_mask
from ...load import cache
from ...load.corpus import InstanceCorpus
from .catalogue import DTYPE_WEIGHTS, KINDS, PATTERNS, Request, recorded_operators

_ATTEMPTS = 12
#: The compilers that get a model under `torch.compile`. A test without a compiler may have a back end of its own.
_COMPILING = ("inductor", "")


def generate(library: str, request: bytes, seed: int) -> object:
    """In the helper process, make one program."""
    from . import synthesis

    return synthesis.generate(library, request, seed)


class TorchPrograms(Generator):
    """Generates torch programs from the instances of stage load, from statements that fit, and from patterns."""

    dtypes = tuple(DTYPE_WEIGHTS)
    passes = tuple(sorted({name for passes in PATTERNS.values() for name in passes}))
    ranges = ("nodes",)
    examples = 10
    can_focus = on_request = True

    def __init__(self, format: str, directory: Path | None) -> None:
        self._directory = directory

    @cached_property
    def ops(self) -> Collection[str]:
        recorded = recorded_operators(InstanceCorpus.load("torch", self._directory))
        return sorted({*recorded, *(name for names in KINDS.values() for name in names)})

    def match(self, name: str) -> list[str]:
        """Also take an operator in any of its spellings, as "torch.Tensor.add" for "add"."""
        operator = operator_of(name.strip())
        return [operator] if operator in self.ops else super().match(operator)

    def cache_entries(self) -> list[Entry]:
        return cache.entries("torch")

    def prepare(self) -> None:
        if set(self.ops) <= {name for names in KINDS.values() for name in names}:
            raise HarnessError("no instance of torch could be recorded; the warnings say why")

    def allows(self, case: Case, selection: Selection) -> bool:
        return extents.within(case, selection)

    def strategy(self, selection: Selection) -> st.SearchStrategy[Case]:
        self.prepare()
        if any(each[-1] > MAX_STATEMENTS for each in selection.nodes):
            raise UsageError(
                f"nodes of {ranges.spelt(selection.nodes)} cannot be met: the limit is {MAX_STATEMENTS:,}"
            )
        is_narrowed = (
            selection.ops or selection.dtypes or selection.passes or selection.nodes or selection.focus
        )
        if is_narrowed and not any(self.case(random.Random(seed), selection) for seed in range(3)):
            names = [*selection.ops, *filter(None, [selection.focus]), *selection.dtypes, *selection.passes]
            sizes = [f"{ranges.spelt(selection.nodes)} nodes"] if selection.nodes else []
            raise UsageError(f"no torch program can be made from {', '.join([*names, *sizes])}")
        return seed_and_mask(
            "torch_programs", lambda rng: self.case(rng, selection), lambda case, masks: case
        )

    def case(self, rng: random.Random, selection: Selection, may_stray: bool = True) -> Case | None:
        """Return a new case, or None if some attempts give none that fits the selection."""
        for _ in range(_ATTEMPTS):
            length = max(1, rng.choice(rng.choice(selection.nodes))) if selection.nodes else 0
            if case := self._made(
                replace(self._request(selection), length=length, may_stray=may_stray), rng, selection
            ):
                return case
        return None

    def focused(self, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        chain = [*focus.ops, *filter(None, [selection.focus])]
        if not focus.ordered:
            chain = rng.sample(chain, len(chain)) + rng.choices(chain, k=rng.choice((0, 1, 1, 2)))
        return self._made(
            replace(self._request(selection), chain=tuple(chain), numbers=focus.numbers), rng, selection
        )

    def near_miss(self, case: Case, focus: Focus, rng: random.Random, selection: Selection) -> Case | None:
        """Return a program of the same operators in the same order, with other operands, options and spellings."""
        chain = tuple(op for op in format_of(case).ops(case) if op in self.ops)
        missed = self.focused(Focus(chain, focus.numbers, ordered=True), rng, selection)
        return missed and with_aim(missed, aim_of(case)._replace(near_miss=True))

    def _request(self, selection: Selection) -> Request:
        return Request(
            directory=str(self._directory or ""),
            ops=selection.ops,
            dtypes=selection.dtypes,
            passes=selection.passes,
            focus=selection.focus or "",
            is_compiled=selection.compiler in _COMPILING,
        )

    def _made(self, request: Request, rng: random.Random, selection: Selection) -> Case | None:
        """Try once to have a program made."""
        try:
            made = ask(generate, "torch", msgspec.json.encode(request), rng.getrandbits(48))
        except LibraryDied as died:
            notices.warn(f"{died} while a program was made, which is no compiler's fault")
            return None
        if made is None:
            return None
        encoded, inputs, outputs, origin, pattern, has_strayed = made
        program = msgspec.json.decode(encoded, type=Program)
        case = Case(program, inputs, expected=outputs, origin=origin, format="torch")
        return extents.if_within(with_aim(case, Aim(PATTERNS.get(pattern, ()), has_strayed)), selection)
