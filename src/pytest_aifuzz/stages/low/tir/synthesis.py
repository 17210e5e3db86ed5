"""Puts a case together from a seed, a pattern, edits at random, and configuration."""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ....core.case import Aim, Case, aim_of, with_aim
from ....core.errors import InvalidProgram, Unevaluable
from ....core.settings import Selection
from ....programs.tir import cases, steps, trees
from ....programs.tir.lifting import program_of
from ....programs.tir.program import Program
from .edits import VERBS, Edit, NotApplicable
from .library import TirPatternLibrary
from .llm_store import Mutant
from .pattern import TirPattern, apply, may_fit
from .seed import TirSeed, instance

DTYPE_WEIGHTS = {
    "float32": 24.0,
    "int32": 6.0,
    "float16": 2.0,
    "float64": 1.0,
    "int64": 1.5,
    "int8": 1.0,
    "uint8": 0.5,
    "int16": 0.5,
    "uint32": 0.5,
    "bfloat16": 1.0,
    "float8_e4m3fn": 0.3,
    "float8_e5m2": 0.3,
}
#: A program in C waits for the system's compiler, which takes five times as long as LLVM.
_TARGET_WEIGHTS = {"llvm": 24.0, "c": 1.0, "cuda": 3.0, "opencl": 3.0, "metal": 1.0, "webgpu": 1.0}
_ANY = TirPattern(name="random edits", target="")
_ATTEMPTS = 40
#: The shares of cases that aim at nothing, that come from the user's models, and that start from a legalised operator.
_AIMLESS, _MINE, _LEGALISED = 0.25, 0.25, 0.15
_REWRITES, _STEPS = (
    {k: v.weight for k, v in VERBS.items() if v.rewrites is kind and v.weight} for kind in (True, False)
)
#: Around a schedule for a GPU, others would mostly make it unsound.
_GPU_STEPS = dict.fromkeys(("split", "unroll", "vectorize", "pragma", "align", "layout"), 1.0)
_GPU_REWRITES = {
    k: v for k, v in _REWRITES.items() if k not in ("shift", "stride", "overrun", "no_op", "symbolic")
}
_SWITCHES = (
    *("disable_cse_tir", "disable_assert", "noalias", "debug_keep_trivial_loop"),
    *("disable_storage_rewrite", "enable_buffer_level_predication"),
)
_SETTINGS: list[steps.Config] = [
    {"tirx.UnrollLoop": {"auto_max_step": 16, "explicit_unroll": True}},
    {"tirx.UnrollLoop": {"unroll_local_access": True}},
    {"s_tir.HoistIfThenElse": {"support_block_scope_hoisting": True}},
]
_SETTINGS += [{f"tirx.{name}": True} for name in _SWITCHES]
_SETTINGS += [{"tirx.StmtSimplify": {field: True}} for field in steps.CONFIG["tirx.StmtSimplify"]]
_SETTINGS += [
    {"s_tir.LoopPartition": {"partition_const_loop": True, field: True}}
    for field in steps.CONFIG["s_tir.LoopPartition"]
]


def _pick(weights: dict[str, float], rng: random.Random, count: int = 1) -> list[str]:
    return rng.choices(list(weights), list(weights.values()), k=count)


def _edits(weights: dict[str, float], rng: random.Random, counts: Sequence[int]) -> list[Edit]:
    return [Edit(name) for name in _pick(weights, rng, rng.choice(counts))]


class TirSynthesiser:
    def __init__(self, selection: Selection, library: TirPatternLibrary) -> None:
        self._selection = selection
        self._library = library
        # Only a compiler can do anything with a schedule for a GPU.
        wide = selection.compiler or selection.passes
        self._targets = selection.targets or (*steps.CPU_TARGETS, *(steps.GPU_TARGETS if wide else ()))
        self._dtypes = {name: DTYPE_WEIGHTS[name] for name in selection.dtypes or DTYPE_WEIGHTS}
        self._patterns: dict[str, list[TirPattern]] = {}
        for pattern in library.patterns:
            if self._aims_at(pattern.target) and not set(pattern.targets).isdisjoint(self._targets):
                self._patterns.setdefault(pattern.target, []).append(pattern)
        self._mutants = [
            mutant
            for mutant in library.mutants
            if self._aims_at(mutant.target) and self._has(mutant) and mutant.program.target in self._targets
        ]

    def _aims_at(self, name: str) -> bool:
        return name in (self._selection.passes or [name])

    def _has(self, entry: TirSeed | Mutant) -> bool:
        selection = self._selection
        return entry.operator in ([selection.focus] if selection.focus else selection.ops or [entry.operator])

    def _seed(self, pattern: TirPattern, rng: random.Random) -> TirSeed:
        library, lot = self._library, rng.random()
        groups = [library.own_seeds] * (lot < _MINE) + [library.legalised] * (lot > 1 - _LEGALISED)
        for group in (*groups, library.shipped_seeds, [*library.own_seeds, *library.legalised]):
            if seeds := [seed for seed in group if self._has(seed)]:
                tried = rng.choices(seeds, k=_ATTEMPTS)
                return next((seed for seed in tried if may_fit(pattern, seed.source)), tried[0])
        raise NotApplicable("there is no seed for these operators")

    def _target(self, pattern: TirPattern, rng: random.Random) -> str:
        names = [
            name
            for name in (pattern.targets if pattern is not _ANY else self._targets)
            if name in self._targets
        ]
        # Random edits seldom suit a GPU.
        weights = {
            name: _TARGET_WEIGHTS[name] / (4 if pattern is _ANY and name in steps.GPU_TARGETS else 1)
            for name in names
        }
        return _pick(weights, rng)[0]

    def _edited(self, pattern: TirPattern, program: Program, rng: random.Random) -> Program:
        target = self._target(pattern, rng)
        gpu = target in steps.GPU_TARGETS
        before = _edits(
            _GPU_REWRITES if gpu else _REWRITES, rng, (0, 1, 1, 2, 3) if pattern is _ANY else (0, 0, 1, 1, 2)
        )
        after = _edits(
            _GPU_STEPS if gpu else _STEPS, rng, range(2, 10) if pattern is _ANY else (0, 0, 1, 2, 4)
        )
        if "DefaultGPUSchedule" in pattern.passes:
            after = []
        if not gpu and pattern is not _ANY and rng.random() < 0.15:
            # A second pattern works on the same block, so that their passes meet.
            other = rng.choice(rng.choice(list(self._patterns.values())))
            after[:0] = [edit for edit in other.edits if not VERBS[edit.do].rewrites]
        program = apply(pattern, program, rng, target, before, after)
        return (
            replace(program, config=rng.choice(_SETTINGS) | program.config) if rng.random() < 0.2 else program
        )

    def _case(self, program: Program, rng: random.Random, origin: str, aim: Aim) -> Case:
        if dtypes := self._selection.dtypes:
            data = {buffer.dtype for buffer in program.kernel.parameters} - {"bool"}
            if not data <= set(dtypes):
                raise NotApplicable("it has other dtypes")
        return with_aim(cases.with_inputs(program, rng, origin), aim)

    def _from_mutant(self, mutant: Mutant, rng: random.Random) -> Case:
        origin = f"the mutant {mutant.name}, by {mutant.model}"
        case = self._case(mutant.program, rng, origin, Aim((mutant.target,)))
        return (self.relative(case, rng) or case) if rng.random() < 0.7 else case

    def case(self, rng: random.Random) -> Case | None:
        pattern = _ANY
        for attempt in range(_ATTEMPTS):
            with suppress(NotApplicable, InvalidProgram, Unevaluable):
                if self._mutants and (rng.random() < _MINE * (attempt == 0) or not self._patterns):
                    return self._from_mutant(rng.choice(self._mutants), rng)
                # A pattern that few seeds fit gets several, or it would be crowded out.
                if (
                    attempt % 10 == 0
                    and self._patterns
                    and (self._selection.passes or rng.random() > _AIMLESS)
                ):
                    groups = list(self._patterns.values())
                    pattern = rng.choice(rng.choices(groups, [len(group) ** 0.5 for group in groups])[0])
                if pattern is _ANY and self._selection.passes:
                    return None
                retypes = any(edit.do == "retype" for edit in pattern.edits)
                seed, dtype = self._seed(pattern, rng), "float32" if retypes else _pick(self._dtypes, rng)[0]
                program = self._edited(pattern, instance(seed, rng, dtype), rng)
                origin = (
                    f"the seed {seed.name}, by {seed.model}, with "
                    + "the pattern " * (pattern is not _ANY)
                    + pattern.name
                )
                return self._case(program, rng, origin, Aim((pattern.target,) * (pattern is not _ANY)))
        return None

    def relative(self, case: Case, rng: random.Random) -> Case | None:
        """An earlier case with other sizes, an edit of its text, other settings, fewer steps, or more."""
        program = program_of(case)
        way, gpu = rng.randrange(6), program.target in steps.GPU_TARGETS
        with suppress(NotApplicable, InvalidProgram, Unevaluable):
            if way == 0 and program.sizes:
                name = rng.choice(list(program.sizes))
                size = max(1, program.sizes[name] + rng.choice((-2, -1, 1, 2, 4)))
                program = replace(program, sizes=program.sizes | {name: min(size, 32)})
            elif way == 1:
                program = replace(program, config=program.config | rng.choice(_SETTINGS))
            elif way == 2 and len(program.steps) > 1 and not gpu:
                dropped = rng.randrange(len(program.steps))
                program = replace(program, steps=program.steps[:dropped] + program.steps[dropped + 1 :])
            elif way == 3 and not gpu and len(program.steps) < 20 and not _is_delicate(program):
                more = apply(_ANY, program, rng, program.target, after=_edits(_STEPS, rng, (1, 2, 3)))
                program = replace(program, steps=program.steps + (() if _is_delicate(more) else more.steps))
            elif sum(1 for _ in trees.walk(program.kernel.body)) < 40:
                rewrite = [
                    Edit(name)
                    for name in _pick(_REWRITES, rng)
                    if not (gpu and name in ("producer", "consumer"))
                ]
                edited = apply(_ANY, program, rng, before=rewrite)
                program = replace(program, source=edited.source, sizes=edited.sizes)
            if program != program_of(case):
                origin = f"a relative of {case.origin.removeprefix('a relative of ')}"
                return self._case(program, rng, origin, aim_of(case)._replace(near_miss=True))
        return None


def _is_delicate(program: Program) -> bool:
    """It has a step whose soundness is up to its author, and depends on the others."""
    return any("software_pipeline" in step or "rolling_buffer" in step for step in program.steps)
