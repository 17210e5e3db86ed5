"""Puts a case together from a seed, a pattern, edits at random, and configuration."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ....core.case import Aim, Case, aim_of, with_aim
from ....core.errors import InvalidProgram, Unevaluable
from ....core.settings import Selection
from ....programs import large
from ....programs.tir import cases, interpreter, steps, trees
from ....programs.tir.lifting import program_of
from ....programs.tir.program import Program
from ....programs.tir.sizes import LONGEST_SHORT
from ... import extents
from .edits import VERBS, Edit, NotApplicable
from .library import TirPatternLibrary
from .llm_store import Mutant
from .pattern import TirPattern, apply, may_fit
from .seed import TirSeed, free_sizes, instance, long_sizes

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
_NO_PATTERN = TirPattern(name="random edits", target="")
_ATTEMPTS = 40
#: The share of cases that have only random edits.
_AIMLESS_SHARE = 0.25
#: The share that start from the user's own seeds, and from the user's own mutants, if there are any.
_OWN_SHARE = 0.25
#: The share that start from a legalised Relax operator.
_LEGALISED_SHARE = 0.15
#: The share that are drawn large. Those for a GPU stay small, and some others turn out too dear.
_LARGE_SHARE = large.SHARE * 1.7
#: The share of large kernels that are given a parallel loop, as real ones are.
_PARALLEL_SHARE = 0.4
#: A buffer of another scope than "global" lies on the stack or on the chip, which have room for this many elements.
_MAX_SCOPED_ELEMENTS = 2**13
_SCOPED = re.compile(r"local|shared|warp")
#: What the reference of an edited large instance may cost, in stores of the scalar machine.
_MAX_COST = 8000
#: How often each edit is drawn at random.
_REWRITES = {name: verb.weight for name, verb in VERBS.items() if verb.rewrites and verb.weight}
_STEPS = {name: verb.weight for name, verb in VERBS.items() if not verb.rewrites and verb.weight}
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


def _random_edits(weights: dict[str, float], rng: random.Random, counts: Sequence[int]) -> list[Edit]:
    """Return as many edits as one of `counts` says, with all details left open."""
    return [Edit(name) for name in _pick(weights, rng, rng.choice(counts))]


class TirSynthesiser:
    """Makes the cases of one selection, and mutates them for a guided search."""

    def __init__(self, selection: Selection, library: TirPatternLibrary) -> None:
        self._selection = selection
        self._library = library
        # Only a compiler can do anything with a schedule for a GPU.
        gpu_targets = steps.GPU_TARGETS if selection.compiler or selection.passes else ()
        self._targets = selection.targets or (*steps.CPU_TARGETS, *gpu_targets)
        self._dtypes = {name: DTYPE_WEIGHTS[name] for name in selection.dtypes or DTYPE_WEIGHTS}
        self._patterns: dict[str, list[TirPattern]] = {}
        for pattern in library.patterns:
            if self._is_selected_pass(pattern.target) and not set(pattern.targets).isdisjoint(self._targets):
                self._patterns.setdefault(pattern.target, []).append(pattern)
        self._mutants = [
            mutant
            for mutant in library.mutants
            if self._is_selected_pass(mutant.target)
            and self._is_selected_operator(mutant)
            and mutant.program.target in self._targets
        ]

    def _is_selected_pass(self, name: str) -> bool:
        return not self._selection.passes or name in self._selection.passes

    def _is_selected_operator(self, entry: TirSeed | Mutant) -> bool:
        if self._selection.focus:
            return entry.operator == self._selection.focus
        return not self._selection.ops or entry.operator in self._selection.ops

    def _draw_seed(self, pattern: TirPattern, rng: random.Random, is_large: bool) -> TirSeed:
        """Return a seed of a selected operator, if possible one that the pattern fits and that can be large."""
        library, lot = self._library, rng.random()
        preferred = []
        if lot < _OWN_SHARE:
            preferred = library.own_seeds
        elif lot > 1 - _LEGALISED_SHARE and not is_large:
            preferred = library.legalised
        for group in (preferred, library.shipped_seeds, [*library.own_seeds, *library.legalised]):
            if seeds := [seed for seed in group if self._is_selected_operator(seed)]:
                tried = rng.choices(seeds, k=_ATTEMPTS)
                return next((seed for seed in tried if may_fit(pattern, seed.source)), tried[0])
        raise NotApplicable("there is no seed for these operators")

    def _draw_target(self, pattern: TirPattern, rng: random.Random) -> str:
        """Return a selected target that the pattern suits."""
        if pattern is not _NO_PATTERN:
            return _pick(
                {name: _TARGET_WEIGHTS[name] for name in pattern.targets if name in self._targets}, rng
            )[0]
        # Random edits seldom suit a GPU.
        weights = {
            name: _TARGET_WEIGHTS[name] / (4 if name in steps.GPU_TARGETS else 1) for name in self._targets
        }
        return _pick(weights, rng)[0]

    def _edited(self, pattern: TirPattern, program: Program, target: str, rng: random.Random) -> Program:
        """Apply the pattern with random rewrites before it and random steps after it, and perhaps a random setting."""
        gpu, aimless = target in steps.GPU_TARGETS, pattern is _NO_PATTERN
        rewrites, schedule_steps = (_GPU_REWRITES, _GPU_STEPS) if gpu else (_REWRITES, _STEPS)
        before = _random_edits(rewrites, rng, (0, 1, 1, 2, 3) if aimless else (0, 0, 1, 1, 2))
        after = _random_edits(schedule_steps, rng, range(2, 10) if aimless else (0, 0, 1, 2, 4))
        is_large = max(program.sizes.values(), default=0) > LONGEST_SHORT
        if is_large and rng.random() < _PARALLEL_SHARE:
            after.insert(rng.randint(0, len(after)), Edit("parallel"))
        if "DefaultGPUSchedule" in pattern.passes:
            after = []
        if not gpu and not aimless and rng.random() < 0.15:
            # A second pattern works on the same block, so that their passes meet.
            other = rng.choice(rng.choice(list(self._patterns.values())))
            after[:0] = [edit for edit in other.edits if not VERBS[edit.do].rewrites]
        program = apply(pattern, program, rng, target, before, after)
        if rng.random() < 0.2:
            program = replace(program, config=rng.choice(_SETTINGS) | program.config)
        return program

    def _case(
        self, program: Program, rng: random.Random, origin: str, aim: Aim, symbols: Mapping[str, int] = {}
    ) -> Case:
        """Return the program with inputs. Raise `NotApplicable` if its dtypes or its size are not as selected."""
        if dtypes := self._selection.dtypes:
            data = {buffer.dtype for buffer in program.kernel.parameters} - {"bool"}
            if not data <= set(dtypes):
                raise NotApplicable("it has other dtypes")
        symbols = {name: size for name, size in symbols.items() if name in trees.symbols(program.kernel)}
        if max([*program.sizes.values(), *symbols.values()], default=0) > LONGEST_SHORT:
            self._require_affordable(program, symbols)
        case = cases.with_inputs(program, rng, origin, symbols)
        if not extents.within(case, self._selection):
            raise NotApplicable("it has another size")
        return with_aim(case, aim)

    def _require_affordable(self, program: Program, symbols: Mapping[str, int]) -> None:
        """Raise `NotApplicable` if the edits have made a large program too dear, or too large for its scopes."""
        kernel = program.kernel
        sizes = dict.fromkeys(trees.symbols(kernel), 7) | dict(symbols)
        largest = max(math.prod(cases.shape_of(buffer, sizes)) for buffer in kernel.parameters)
        if largest > _MAX_SCOPED_ELEMENTS and _SCOPED.search(" ".join([program.source, *program.steps])):
            raise NotApplicable("a buffer is too large for its scope")
        if interpreter.cost(kernel, sizes) > max(_MAX_COST, largest / 2 if self._selection.elements else 0):
            raise NotApplicable("its reference is too dear")

    def _from_mutant(self, mutant: Mutant, rng: random.Random) -> Case:
        """Return one of the user's mutants as it is, or more often a relative of it."""
        origin = f"the mutant {mutant.name}, by {mutant.model}"
        case = self._case(mutant.program, rng, origin, Aim((mutant.target,)))
        return (self.relative(case, rng) or case) if rng.random() < 0.7 else case

    def _from_seed(self, pattern: TirPattern, rng: random.Random, is_large: bool) -> Case:
        """Apply the pattern to an instance of some seed."""
        is_chosen, target = bool(self._selection.elements), self._draw_target(pattern, rng)
        is_large = is_chosen or (is_large and target not in steps.GPU_TARGETS)
        seed = self._draw_seed(pattern, rng, is_large)
        retypes = any(edit.do == "retype" for edit in pattern.edits)
        dtype = "float32" if retypes else _pick(self._dtypes, rng)[0]
        program, sizes = instance(seed, rng, dtype), dict[str, int]()
        if is_large and free_sizes(seed):
            sizes = long_sizes(seed, program, rng, extents.aim(rng, self._selection), patient=is_chosen)
            program = replace(program, sizes={name: sizes[name] for name in program.sizes})
        program = self._edited(pattern, program, target, rng)
        origin = f"the seed {seed.name}, by {seed.model}, with"
        if pattern is _NO_PATTERN:
            return self._case(program, rng, f"{origin} {pattern.name}", Aim(()), sizes)
        return self._case(program, rng, f"{origin} the pattern {pattern.name}", Aim((pattern.target,)), sizes)

    def _draw_pattern(self, rng: random.Random) -> TirPattern:
        """Return a pattern of some pass. A pass with more patterns is chosen more often, but less than in proportion."""
        groups = list(self._patterns.values())
        return rng.choice(rng.choices(groups, [len(group) ** 0.5 for group in groups])[0])

    def case(self, rng: random.Random) -> Case | None:
        """Return a case within the selection, or None if many tries gave none."""
        pattern, must_aim = _NO_PATTERN, bool(self._selection.passes)
        is_large = rng.random() < _LARGE_SHARE
        for attempt in range(_ATTEMPTS):
            with suppress(NotApplicable, InvalidProgram, Unevaluable):
                mutant_share = _OWN_SHARE if attempt == 0 else 0
                if self._mutants and (rng.random() < mutant_share or not self._patterns):
                    return self._from_mutant(rng.choice(self._mutants), rng)
                # A pattern is tried on several seeds, or one that few seeds fit would be crowded out.
                if attempt % 10 == 0 and self._patterns and (must_aim or rng.random() > _AIMLESS_SHARE):
                    pattern = self._draw_pattern(rng)
                if pattern is _NO_PATTERN and must_aim:
                    return None
                return self._from_seed(pattern, rng, is_large and attempt < _ATTEMPTS // 2)
        return None

    def relative(self, case: Case, rng: random.Random) -> Case | None:
        """Return a mutant of an earlier case, or None if this try gave none."""
        with suppress(NotApplicable, InvalidProgram, Unevaluable):
            program = _mutated(program_of(case), rng)
            if program != program_of(case):
                origin = f"a relative of {case.origin.removeprefix('a relative of ')}"
                symbols = trees.symbols_of(program_of(case).kernel, case.inputs)
                long = {name: size for name, size in symbols.items() if size > LONGEST_SHORT}
                return self._case(program, rng, origin, aim_of(case)._replace(near_miss=True), long)
        return None


def _mutated(program: Program, rng: random.Random) -> Program:
    """Change a size, a setting or the number of steps. Where the change that is drawn does not apply, edit the text."""
    way = rng.choice(("size", "setting", "fewer steps", "more steps", "text", "text"))
    gpu = program.target in steps.GPU_TARGETS
    if way == "size" and program.sizes:
        name = rng.choice(list(program.sizes))
        size = max(1, program.sizes[name] + rng.choice((-2, -1, 1, 2, 4)))
        is_long = program.sizes[name] > LONGEST_SHORT
        return replace(program, sizes=program.sizes | {name: size if is_long else min(size, LONGEST_SHORT)})
    if way == "setting":
        return replace(program, config=program.config | rng.choice(_SETTINGS))
    if way == "fewer steps" and len(program.steps) > 1 and not gpu:
        dropped = rng.randrange(len(program.steps))
        return replace(program, steps=program.steps[:dropped] + program.steps[dropped + 1 :])
    if way == "more steps" and not gpu and len(program.steps) < 20 and not _has_unchecked_step(program):
        more = apply(_NO_PATTERN, program, rng, program.target, after=_random_edits(_STEPS, rng, (1, 2, 3)))
        return program if _has_unchecked_step(more) else replace(program, steps=program.steps + more.steps)
    if sum(1 for _ in trees.walk(program.kernel.body)) >= 40:
        return program
    (name,) = _pick(_REWRITES, rng)
    # On a GPU a new block would be bound to no thread.
    rewrites = [] if gpu and name in ("producer", "consumer") else [Edit(name)]
    edited = apply(_NO_PATTERN, program, rng, before=rewrites)
    return replace(program, source=edited.source, sizes=edited.sizes)


def _has_unchecked_step(program: Program) -> bool:
    """Return whether it has a step whose soundness TVM leaves to its author, and that depends on the others."""
    return any("software_pipeline" in step or "rolling_buffer" in step for step in program.steps)
