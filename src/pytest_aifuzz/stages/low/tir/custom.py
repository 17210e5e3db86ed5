"""Converts the TIR patterns and seeds of the user's hooks to entries of the library."""

from __future__ import annotations

import random

from msgspec.structs import replace

from ....core import custom
from ....core.errors import InvalidProgram, Unevaluable
from ....programs.tir import cases, steps
from ....programs.tir.lifting import lifted
from ....programs.tir.program import Program, from_text
from .llm_store import Mutant
from .seed import TirSeed, instance


def _read(program: object) -> Program:
    """Return TVMScript or one of TVM's objects in our form. Raise `InvalidProgram`."""
    if isinstance(program, str):
        return from_text(program)
    if not callable(getattr(program, "script", None)):
        raise InvalidProgram(f"expected an IRModule, a PrimFunc or TVMScript, got {type(program).__name__}")
    return lifted(program)


def seed(given: custom.Seed) -> TirSeed:
    """Return a user's seed, once an instance of it has run in the reference. Raise `UsageError`."""
    rng = random.Random(0)
    try:
        if (program := _read(given.program)) != program.plain:
            raise InvalidProgram("only a pattern can have steps, passes, a config or a target")
        made = TirSeed(
            name=given.name, operator=given.name, source=program.source, model="pytest_aifuzz_seeds"
        )
        cases.with_inputs(instance(made, rng), rng, given.name, thorough=True)
    except (InvalidProgram, Unevaluable) as error:
        raise custom.unusable(given, "tir", error) from error
    return made


def mutants(given: custom.Pattern) -> list[Mutant]:
    """Return a user's pattern as one mutant for each of its passes. Raise `UsageError`."""
    try:
        program = _read(given.program)
        cases.with_inputs(program, random.Random(0), given.name, thorough=True)
    except (InvalidProgram, Unevaluable) as error:
        raise custom.unusable(given, "tir", error) from error

    def mutant(target: str) -> Mutant:
        runs_by_hand = target in steps.PASSES and not program.passes
        return Mutant(
            name=given.name,
            operator=given.name,
            target=target,
            program=replace(program, passes=(target,)) if runs_by_hand else program,
            model="pytest_aifuzz_patterns",
        )

    return [mutant(target) for target in given.passes]
