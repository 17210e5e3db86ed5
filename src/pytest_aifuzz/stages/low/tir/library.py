"""All that synthesis draws on: what is shipped, what TVM legalises, and what the user's models and hooks give."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from ... import custom
from . import legalised, llm_store, shipped
from .custom import mutants, seed
from .llm_store import Mutant
from .pattern import Pattern
from .seed import Seed


class Library:
    def __init__(self, directory: Path | None) -> None:
        self.shipped_seeds = shipped.seeds()
        given = custom.read(directory, "tir")
        self.own_seeds = [*llm_store.read(directory, Seed), *map(seed, given.seeds)]
        self.patterns = [*shipped.patterns(), *llm_store.read(directory, Pattern)]
        self.mutants = [*llm_store.read(directory, Mutant), *(m for p in given.patterns for m in mutants(p))]

    @cached_property
    def legalised(self) -> list[Seed]:
        return legalised.seeds()
