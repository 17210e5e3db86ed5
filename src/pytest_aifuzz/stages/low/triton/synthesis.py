"""Puts a kernel together from a seed and some patterns, and draws its launch."""

from __future__ import annotations

import ast
import random
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ....core.case import Aim, Case, definition, with_aim
from ....core.errors import Unevaluable
from ....core.settings import Selection
from ....programs.triton import cases, trees
from ....programs.triton.interpreter import Interpreter
from ....programs.triton.launch import Launch
from ....programs.triton.program import Program
from ....programs.triton.targets import TARGETS, is_amd, warp_size
from ....programs.triton.values import STORED_DTYPES, Tensor
from .draft import Draft, Misfit, Site, typed
from .patterns import PATTERNS
from .seeds import SEEDS

DTYPE_WEIGHTS = {
    "float32": 8,
    "float16": 5,
    "bfloat16": 3,
    "int32": 3,
    "int8": 2,
    "float64": 1,
    "int64": 1,
    "uint8": 0.7,
    "int16": 0.5,
    "uint32": 0.4,
    "uint16": 0.2,
    "uint64": 0.2,
    # No buffer has 8-bit floats. This entry lets patterns convert to them.
    "float8_e5m2": 0,
}
_SEED_WEIGHTS = {"matmul": 2.5, "reshape": 2.0, "reduction": 1.5}
_ATTEMPTS = 12
#: A mutant grows no further than this.
_MOST_OPERATORS = 30
#: What not every target has.
_OF_ONE_TARGET = ("tf32", "float8e4nv", "warp_specialize")
#: The time to compile grows fast with the elements that each thread holds.
_MOST_PER_THREAD = 16
#: A kernel with so much `work` gets no further pattern.
_MOST_WORK = (5_000, 10_000, 10_000, 20_000, 100_000)


class Kernel:
    """A draft with its statements so far, and the reference's run of their first program."""

    def __init__(self, draft: Draft, body: str) -> None:
        """Raises `Unevaluable` unless the statements have one right answer."""
        self.draft = draft
        helpers = "".join(f"@triton.jit\n{source}\n" for source in draft.helpers.values())
        text = f"{helpers}{draft.header()}\n{textwrap.indent(body.strip(), '    ')}"
        self.functions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
        self._run = Interpreter(self.functions, draft.launch(), draft.buffers)
        self._run.run(programs=1)
        if self._run.rounding.has_decided:
            raise Unevaluable("it decides on a rounded value")

    def sites(
        self, body: list[ast.stmt] | None = None, counters: tuple[str, ...] = ()
    ) -> Iterator[tuple[ast.stmt, Site]]:
        """Yield each statement that has assigned a block of data."""
        for statement in self.functions[-1].body if body is None else body:
            if isinstance(statement, ast.For | ast.While | ast.If):
                own = trees.names_assigned(statement.target) if isinstance(statement, ast.For) else ()
                yield from self.sites([*statement.body, *statement.orelse], (*counters, *own))
            elif isinstance(statement, ast.Assign) and (scope := self._run.scopes.get(statement)):
                for name in sorted(trees.names_assigned(statement)):
                    value = scope[name]
                    if (
                        isinstance(value, Tensor)
                        and value.is_loaded
                        and value.dtype in STORED_DTYPES
                        and not value.buffer
                    ):
                        visible = self._defined_before(statement) - {name}
                        others = {n: x for n, x in scope.items() if n in visible and isinstance(x, Tensor)}
                        yield statement, Site(name, value.shape, value.dtype, others, counters)

    def _defined_before(self, statement: ast.stmt) -> set[str]:
        """Return the variables that Triton has in scope there. What a loop or a branch defines ends with it."""
        names: set[str] = set()
        body = self.functions[-1].body
        while body:
            earlier = [each for each in body if each.lineno <= statement.lineno]
            names.update(*(trees.names_assigned(each) for each in earlier if isinstance(each, ast.Assign)))
            orelse = getattr(earlier[-1], "orelse", [])
            body = (
                orelse
                if orelse and orelse[0].lineno <= statement.lineno
                else getattr(earlier[-1], "body", [])
            )
        return names

    def with_pattern(self, name: str, statement: ast.stmt, site: Site) -> Kernel:
        """Return the kernel with a pattern after one of its statements. Raises `Misfit` or `Unevaluable`."""
        inserted = ast.parse(PATTERNS[name].write(self.draft, site))
        # Arithmetic may widen the dtype, which later statements and loops rely on. Idle casts are dropped in the end.
        for node in ast.walk(inserted):
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == site.name:
                node.value = trees.expression(f"({ast.unparse(node.value)}).to({typed(site.dtype)})")
        body = trees.rebuilt(self.functions[-1].body, {statement: [statement, *inserted.body]})
        return Kernel(self.draft, ast.unparse(ast.fix_missing_locations(ast.Module(body, []))))

    def without_idle_casts(self) -> list[ast.FunctionDef]:
        changes: dict[ast.AST, ast.AST] = {}
        for node, value in self._run.values.items():
            match node:
                case ast.Call(ast.Attribute(owner, "to")) if self._run.values[owner].dtype == value.dtype:
                    changes[node] = owner
        return list(trees.rebuilt(self.functions, changes))

    @property
    def work(self) -> int:
        """The elements of all blocks that are computed, by which the time to compile grows."""
        computed = (
            x
            for node, x in self._run.values.items()
            if isinstance(x, Tensor) and not isinstance(node, ast.Name)
        )
        return sum(x.data.size for x in computed)

    @property
    def largest_block(self) -> int:
        return max(value.data.size for value in self._run.values.values() if isinstance(value, Tensor))


def draw_case(rng: random.Random, selection: Selection, patterns: int | None = None) -> Case | None:
    """Return a case within the selection, or None if some attempts give none. `patterns` is how many it is to have."""
    seeds = [selection.focus] if selection.focus else list(selection.ops or SEEDS)
    for _ in range(_ATTEMPTS):
        seed = rng.choices(seeds, [_SEED_WEIGHTS.get(name, 1) for name in seeds])[0]
        aim = rng.choice(selection.passes) if selection.passes else ""
        targets = [target for target in selection.targets or TARGETS if not aim or runs_on(aim, target)]
        with suppress(Misfit, Unevaluable):
            draft = Draft(rng, rng.choice(targets or selection.targets), _dtypes(selection))
            count = rng.choice((0, 1, 1, 1, 2, 2, 2, 3, 3, 5)) if patterns is None else patterns
            kernel, used = _mutated(Kernel(draft, SEEDS[seed](draft)), max(count, bool(aim)), aim)
            origin = f"the seed {seed}" + (f" with {', '.join(used)}" if used else "")
            case = cases.accepted(kernel.without_idle_casts(), _launch(kernel), draft.buffers, origin)
            if case and (used or not aim):
                return with_aim(case, Aim(PATTERNS[used[0]].passes if used else (), near_miss=len(used) > 1))
    return None


def mutant_of(case: Case, rng: random.Random, selection: Selection) -> Case | None:
    """Return the case with a further pattern, or else with another target and launch. None if that is not valid."""
    program: Program = definition(case)
    function = program.functions()[-1]
    is_relaunched = rng.random() < 0.3 or len(trees.operator_nodes([function])) > _MOST_OPERATORS
    target = (
        rng.choice(selection.targets or TARGETS) if is_relaunched and not selection.passes else program.target
    )
    draft = Draft(rng, target, _dtypes(selection))
    draft.adopt(program, case.inputs)
    if target != program.target and any(word in program.source for word in _OF_ONE_TARGET):
        return None
    try:
        body = ast.unparse(ast.Module(function.body, []))
        kernel, used = _mutated(Kernel(draft, body), int(not is_relaunched), aim="")
    except Unevaluable:
        return None
    launch = _launch(kernel)
    if used:
        launch = replace(launch, num_stages=program.launch.num_stages, options=program.launch.options)
    return cases.accepted(
        kernel.without_idle_casts(),
        launch,
        draft.buffers,
        f"a mutant of {case.origin.removeprefix('a mutant of ')}",
    )


def _dtypes(selection: Selection) -> dict[str, float]:
    return {name: DTYPE_WEIGHTS[name] for name in selection.dtypes or DTYPE_WEIGHTS}


def runs_on(name: str, target: str) -> bool:
    """Say whether a pass that a pattern aims at is run for a target."""
    architectures = {
        "tritongpu-prefetch": ("cuda:80", "cuda:89"),
        "tritongpu-optimize-accumulator-init": ("cuda:100",),
        "triton-nvidia-tma-lowering": ("cuda:90", "cuda:100", "cuda:120"),
        "triton-rewrite-tensor-descriptor-to-pointer": ("cuda:80", "cuda:89", *filter(is_amd, TARGETS)),
    }
    of_nvidia = ("tritongpu-pipeline", "tritongpu-accelerate-matmul", "triton-loop-aware-cse")
    if name in (*of_nvidia, "tritongpu-combine-tensor-select-and-if"):
        return not is_amd(target)
    return is_amd(target) if name.startswith("tritonamdgpu") else target in architectures.get(name, TARGETS)


def _mutated(kernel: Kernel, count: int, aim: str) -> tuple[Kernel, list[str]]:
    """Apply up to `count` patterns, the first of which aims at a pass if one is named. Return also their names."""
    rng, used = kernel.draft.rng, list[str]()
    sites, most_work = list(kernel.sites()), rng.choice(_MOST_WORK)
    for _ in range(4 * count):
        if len(used) == count or not sites or kernel.draft.is_final or (used and kernel.work > most_work):
            break
        names = [name for name, pattern in PATTERNS.items() if used or not aim or aim in pattern.passes]
        name = rng.choices(names, [PATTERNS[name].weight for name in names])[0]
        with suppress(Misfit, Unevaluable):
            kernel = kernel.with_pattern(name, *rng.choice(sites))
            sites = list(kernel.sites())
            used.append(name)
    return kernel, used


def _launch(kernel: Kernel) -> Launch:
    """Draw the warps, stages, options and alignments."""
    draft = kernel.draft
    warps = draft.pick(1, 1, 2, 2, 4, 4, 4, 4, 4, 8, 8, 16)
    while warps < 8 and kernel.largest_block > _MOST_PER_THREAD * warps * warp_size(draft.target):
        warps *= 2
    if draft.is_final:  # Warps are specialised in groups of four.
        warps = max(warps, 4)
    has_dot = any(trees.operator_of(node) == "dot" for node in ast.walk(kernel.functions[-1]))
    options: dict[Any, int] = {"enable_fp_fusion": False} if draft.chance(0.1) else {}
    if has_dot and is_amd(draft.target) and draft.chance(0.3):
        options["matrix_instr_nonkdim"] = draft.pick(16, 32)
    if has_dot and draft.target in ("hip:gfx90a", "hip:gfx942") and draft.chance(0.2):
        options["kpack"] = 2
    if draft.target in ("cuda:90", "cuda:100") and draft.chance(0.04):
        options["num_ctas"] = 2
    unaligned = [name for name in draft.buffers if name not in draft.aligned and draft.chance(0.05)]
    return replace(
        draft.launch(),
        num_warps=warps,
        num_stages=draft.pick(0, 0, 1, 2, 3, 4),
        options=options,
        unaligned=tuple(unaligned),
        huge_buffers=is_amd(draft.target) and draft.chance(0.2),
    )
