"""Makes worked examples of shipped patterns. None is shown for a pass that it makes fire."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from ...programs.tir.program import Program
from ...stages.low.tir import shipped
from ...stages.low.tir.pattern import TirPattern
from ..validation import ValidationError, Validator

#: Short ones of different kinds: schedule steps, rewrites, and one for a GPU.
_PATTERNS = ("virtual-threads", "common-subexpressions", "partitioned-tail", "all-reduce", "unsafe-select")
#: Each is shown on the first of these that it fits.
_SEEDS = ("sum_rows", "subtract_1d", "add")


class Example(NamedTuple):
    """A pattern, and a program before and after it."""

    pattern: TirPattern
    seed: Program
    mutant: Program
    #: The passes that change the mutant and not the seed.
    fired: frozenset[str]


class Examples:
    """Makes each example when it is first needed, since that takes two builds."""

    def __init__(self, validator: Validator) -> None:
        self._validator = validator
        self._made: dict[str, Example | None] = {}

    def _example(self, pattern: TirPattern) -> Example | None:
        """Apply the pattern to the first of `_SEEDS` that it fits."""
        for seed in (seed for name in _SEEDS for seed in shipped.seeds() if seed.name == name):
            with suppress(ValidationError):
                mutant = self._validator.pattern(pattern, [seed])
                plain = Program(source=seed.source, sizes=mutant.sizes)
                return Example(
                    pattern, plain, mutant, self._validator.fired(mutant) - self._validator.fired(plain)
                )
        return None

    def besides(self, target: str, most: int) -> list[Example]:
        """Return up to `most` examples that do not make `target` fire, and so do not give the answer away."""
        found: list[Example] = []
        for pattern in (
            pattern for name in _PATTERNS for pattern in shipped.patterns() if pattern.name == name
        ):
            if len(found) == most:
                break
            if pattern.name not in self._made:
                self._made[pattern.name] = self._example(pattern)
            if (example := self._made[pattern.name]) and target not in example.fired:
                found.append(example)
        return found
