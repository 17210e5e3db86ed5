"""Holds all that synthesis draws on: what is shipped, what TVM legalises, and what the user's models and hooks give."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from ... import custom
from . import legalised, llm_store, shipped
from .custom import mutants, seed
from .llm_store import Mutant
from .pattern import TirPattern
from .seed import TirSeed


class TirPatternLibrary:
    """The seeds, patterns and mutants of one result directory, with those that are built in."""

    def __init__(self, directory: Path | None) -> None:
        self.shipped_seeds = shipped.seeds()
        given = custom.read(directory, "tir")
        self.own_seeds = [*llm_store.read(directory, TirSeed), *map(seed, given.seeds)]
        self.patterns = [*shipped.patterns(), *llm_store.read(directory, TirPattern)]
        self.mutants = [*llm_store.read(directory, Mutant), *(m for p in given.patterns for m in mutants(p))]

    @cached_property
    def legalised(self) -> list[TirSeed]:
        """The seeds that TVM makes of Relax operators. They take TVM, so they are loaded on first use."""
        return legalised.seeds()
