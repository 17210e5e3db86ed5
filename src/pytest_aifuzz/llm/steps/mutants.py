"""Step 4: a code model makes a light change to a seed, by a pattern."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ...core import notices
from ...core.errors import InvalidProgram, UsageError
from ...programs.tir import nodes as n
from ...programs.tir import steps, trees
from ...programs.tir.program import Program, from_text, render
from ...stages.low.tir import pattern as patterns
from ...stages.low.tir.edits import Edit, NotApplicable
from ...stages.low.tir.llm_store import Mutant
from ...stages.low.tir.pattern import MAX_EDITS, VERBS, TirPattern
from ...stages.low.tir.seed import TirSeed, instance
from ..dialogue import Question, decoded, encoded, fenced
from ..models import chat
from ..prompts import edit_format
from ..prompts.examples import Example, Examples
from ..task_runner import Task, rounds
from ..validation import FIT, ValidationError, Validator, checking
from .seeds import DIALECT

#: A mutant may have this many edits more than its pattern.
_MORE_EDITS = 2
#: The verbs that are offered beside the pattern's own.
_GENERAL = ("split", "fuse", "reorder", "tile", "unroll", "inline", "cache_read", "cache_write", "compute_at")
_SEEDS_TRIED, _BUILDS = 60, 6
_AS_EDITS = (
    "You make a light change to a TVM kernel so that a compiler pass has work to do. Follow the pattern, and answer "
    "in JSON with the block to work on and the edits, with loops and factors that suit this kernel. "
)
_AS_TEXT = f"""You make a light change to a TVM kernel so that a compiler pass has work to do. Follow the pattern, \
keep the parameters, and answer with the whole kernel in one block of code. Edit the text, or put schedule steps \
above it, each in a comment `# step: sch.NAME(...)` whose arguments are literals, sch.get_sblock("B") or \
sch.get_loops("B")[i]. The steps are {", ".join(steps.PRIMITIVES)}. {DIALECT}"""


class _Edits(msgspec.Struct):
    """A model's answer: the block to work on, and the edits."""

    block: str
    edits: list[Edit]


class Pairing(NamedTuple):
    """A pattern, and an instance of a seed that it fits and that its pass leaves as it is."""

    pattern: TirPattern
    seed: TirSeed
    program: Program


def _block_names(program: Program) -> list[str]:
    return [s.name for s in trees.walk(program.kernel.body) if isinstance(s, n.Block)] or [""]


def _request_text(pattern: TirPattern, program: Program) -> str:
    """Return the part of a prompt that shows the kernel and the pattern."""
    edits = "".join(f"\n- {edit}: {VERBS[edit.do].meaning}" for edit in pattern.edits)
    needs = f", on a block with {', '.join(pattern.requires)}" if pattern.requires else ""
    return f"{fenced(program.text)}\nPattern for the pass {pattern.target}{needs}:{edits or ' any edit'}"


def _example_answer(example: Example, free_text: bool) -> str:
    if free_text:
        return fenced(render(example.mutant))
    return encoded(
        {"block": _block_names(example.seed)[0], "edits": edit_format.written(example.pattern.edits)}
    )


def _question(pairing: Pairing, examples: Examples, free_text: bool) -> Question:
    """Ask for a mutant: as a whole kernel with `free_text`, and else as a list of edits."""
    pattern, _, program = pairing
    text = _request_text(pattern, program)
    shots = [
        (_request_text(example.pattern, example.seed), _example_answer(example, free_text))
        for example in examples.besides(pattern.target, 2)
    ]
    if free_text:
        return Question(_AS_TEXT, shots, text, None)
    verbs = [*(edit.do for edit in pattern.edits), *_GENERAL]
    schema = chat.record(
        block=chat.one_of(*_block_names(program)), edits=edit_format.schema(_max_edits(pattern), 1, verbs)
    )
    return Question(_AS_EDITS + edit_format.describe_edits(_GENERAL), shots, text, schema)


def _max_edits(pattern: TirPattern) -> int:
    return min(len(pattern.edits) + _MORE_EDITS, MAX_EDITS)


def _from_edits(pairing: Pairing, text: str) -> tuple[Program, Sequence[Edit]]:
    """Return the mutant that an answer's edits make, and those edits."""
    pattern, _, program = pairing
    answer = decoded(text, _Edits)
    if answer.block not in _block_names(program) or len(answer.edits) > _max_edits(pattern):
        raise NotApplicable(
            f"give at most {_max_edits(pattern)} edits, and a block of {', '.join(_block_names(program))}"
        )
    chosen = replace(pattern, edits=tuple(answer.edits))
    patterns.check(chosen)
    return patterns.apply(chosen, program, random.Random(0), block=answer.block), answer.edits


def _from_text(pairing: Pairing, text: str) -> tuple[Program, Sequence[Edit]]:
    """Return an answer's kernel with the pattern's settings, and the pattern's edits, which it should have made."""
    pattern, _, program = pairing
    mutant = from_text(text)
    names = [buffer.name for buffer in program.kernel.parameters]
    if [buffer.name for buffer in mutant.kernel.parameters] != names:
        raise ValidationError(FIT, f"a light change keeps the parameters {', '.join(names)}")
    mutant = replace(
        mutant,
        sizes={k: v for k, v in program.sizes.items() if k not in trees.symbols(mutant.template)},
        passes=mutant.passes or pattern.passes,
        config=pattern.config | mutant.config,
        target=mutant.target if mutant.target in pattern.targets else pattern.targets[0],
    )
    return mutant, pattern.edits


def _accept(
    validator: Validator, pairing: Pairing, free_text: bool, text: str, name: str, model: str
) -> Mutant:
    """Return an answer as a mutant, if it is valid and makes the pattern's pass fire. Raise `ValidationError`."""
    pattern, seed, program = pairing
    with checking():
        mutant, edits = (_from_text if free_text else _from_edits)(pairing, text)
    # A rewrite may change what the kernel computes. A schedule may not.
    formula = "" if any(VERBS[edit.do].rewrites for edit in edits) else seed.formula
    validator.mutant(program, mutant, pattern.target, formula)
    return Mutant(name=name, operator=seed.operator, target=pattern.target, program=mutant, model=model)


def pair(
    validator: Validator, pattern: TirPattern, seeds: Sequence[TirSeed], rng: random.Random
) -> Pairing | None:
    """Return the pattern with a seed to ask about, or None if a few builds find none."""
    builds = 0
    for seed in rng.choices(seeds, k=_SEEDS_TRIED):
        with suppress(NotApplicable, InvalidProgram, ValidationError):
            program = instance(seed, rng)
            patterns.apply(pattern, program, rng)
            builds += 1
            if pattern.target not in validator.fired(program):
                return Pairing(pattern, seed, program)
        if builds == _BUILDS:
            break
    return None


def task(validator: Validator, pairing: Pairing, examples: Examples, free_text: bool) -> Task:
    return Task(
        pairing.pattern.target,
        _question(pairing, examples, free_text),
        partial(_accept, validator, pairing, free_text),
    )


def tasks(
    validator: Validator, known: Sequence[TirPattern], seeds: Sequence[TirSeed], free_text: bool, seed: int
) -> Iterator[Task]:
    """Yield tasks without end. Raise `UsageError` if no pattern fits a seed."""
    examples = Examples(validator)

    def for_pattern(pattern: TirPattern, rng: random.Random) -> Task | None:
        if pairing := pair(validator, pattern, seeds, rng):
            return task(validator, pairing, examples, free_text)
        notices.say(f"skipped: no seed was found for the pattern {pattern.name}")
        return None

    yield from rounds(known, for_pattern, seed)
    raise UsageError("none of these patterns fits one of these seeds; add the shipped ones with --shipped")
