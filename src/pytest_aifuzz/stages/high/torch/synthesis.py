"""Makes one program. Each has a theme, which says what its statements mostly are."""

from __future__ import annotations

import functools
import random
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace

from ....core.case import Array
from ....programs.calls.library import LibraryError
from ....programs.torch_programs import reference
from ....programs.torch_programs.editing import TO_BFLOAT16, tidied
from ....programs.torch_programs.program import EarlierCall, Program, Statement
from ....programs.torch_programs.spelling import METHOD, operator_of
from .builder import Builder, Invalid
from .catalogue import KINDS, PATTERNS, Request
from .recorded import Instances
from .splicing import splice
from .statements import WRITERS, view_of

RECORDED = "recorded"
_GLUE = {
    "unary": 1.0,
    "binary": 2.0,
    "cast": 0.7,
    "view": 1.5,
    "reduction": 1.0,
    "movement": 0.7,
    "update": 0.7,
}
#: By theme, its share of the programs and the odds of each kind of statement.
_THEMES: dict[str, tuple[float, dict[str, float]]] = {
    "recorded operators": (0.37, {**_GLUE, RECORDED: 14.0}),
    "kernels": (
        0.2,
        {**dict.fromkeys(KINDS, 0.8), "binary": 3.5, "reduction": 4.5, "cast": 1.5, "view": 1.5},
    ),
    "writes": (
        0.18,
        {"update": 3.0, "indexed write": 2.5, "movement": 2.5, "view": 1.3, "binary": 2.0, "lookup": 0.6},
    ),
    "shared memory": (
        0.08,
        {"update": 2.5, "indexed write": 0.6, "view": 3.0, "binary": 1.0, "movement": 0.5},
    ),
    "pattern": (0.17, {**_GLUE, RECORDED: 2.0}),
}
#: A build has a fixed cost of about ten operators, so programs are longer than those of other formats.
_LENGTHS = (9, 18)
#: An importer declines a whole program for one operator that it lacks.
_LENGTHS_FOR_EXPORT = (3, 8)
_ATTEMPTS_PER_STATEMENT = 6
#: Inductor has no code of its own for most of these, and calls eager's kernels.
_LIBRARY_CALLS = ("linalg.", "fft.", "special.", "masked.")
_BACKWARD, _DYNAMIC, _EARLIER_CALL, _SETTING, _WRITTEN_AFTERWARDS = 0.13, 0.08, 0.3, 0.15, 0.25
#: These suit any program. Patterns ask for the other settings.
_GENERAL_SETTINGS = (
    *("256-bit vectors", "scalar tails", "no tiling heuristics", "short parallel loops", "dynamic threads"),
    *("aggressive fusion", "memory planning", "no unrolled reductions", "early buffers", "freezing"),
)

_instances = functools.cache(Instances)


def generate(library: str, request: bytes, seed: int) -> list[Any] | None:
    """Return an encoded program, its inputs, its outputs, its origin, its pattern and whether that has strayed."""
    wanted = msgspec.json.decode(request, type=Request)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return _Synthesis(wanted, random.Random(seed)).run()


class _Synthesis:
    def __init__(self, request: Request, rng: random.Random) -> None:
        self._request = request
        self._instances = _instances(Path(request.directory) if request.directory else None)
        self._b = b = Builder(rng, request.ops, request.dtypes)
        self._patterns = [
            name for name, passes in PATTERNS.items() if set(passes) & set(request.passes or passes)
        ]
        (self._theme,) = rng.choices(list(_THEMES), [share for share, _ in _THEMES.values()])
        if request.passes:
            self._theme = "pattern"
        elif request.ops or request.chain:
            self._theme = "recorded operators"
        self._has_backward = request.is_compiled and b.chance(_BACKWARD)
        if self._has_backward:
            with suppress(Invalid):
                b.main_dtype = b.dtype(floats=True)
        self._pattern, self._has_strayed = "", False

    def run(self) -> list[Any] | None:
        b, request = self._b, self._request
        length = request.length or b.rng.randint(*_LENGTHS if request.is_compiled else _LENGTHS_FOR_EXPORT)
        with b:
            try:
                self._write(length)
            except Invalid:
                return None
        if not b.body or len(b.body) < request.length:
            return None
        for program in self._ways_to_call(self._program()):
            tidy, inputs = tidied(program, b.arrays)
            with suppress(LibraryError):
                encoded, outputs = reference.try_out("torch", msgspec.json.encode(tidy), inputs)
                return [encoded, inputs, outputs, self._origin(), self._pattern, self._has_strayed]
        return None

    def _origin(self) -> str:
        if self._pattern:
            return f"{'a near miss of ' if self._has_strayed else ''}the pattern {self._pattern} in a program"
        return f"a program of {', '.join(self._request.chain or [self._theme])}"

    # Statements

    def _write(self, length: int) -> None:
        b, request = self._b, self._request
        if request.chain:
            self._write_chain()
            return
        if self._theme in ("writes", "shared memory"):
            self._start_with_alike_arguments()
        if self._theme == "pattern" or request.focus:
            self._grow(length // 4)
            self._retry(self._add_pattern if self._theme == "pattern" else lambda: self._add(request.focus))
        if request.focus and self._theme == "pattern":
            self._retry(lambda: self._add(request.focus))
        self._grow(length - len(b.body))

    def _write_chain(self) -> None:
        """Append the operators that a pass seems to look for, each of which mostly feeds the next."""
        b = self._b
        b.numbers, b.chaining, b.freshness = self._request.numbers, 0.9, 0.02
        self._grow(b.one_of(0, 0, 1))
        for op in self._request.chain:
            self._retry(functools.partial(self._add, op))
        b.chaining = 0.3
        self._grow(b.one_of(0, 0, 1, 2))

    def _retry(self, step: Any) -> None:
        for _ in range(_ATTEMPTS_PER_STATEMENT):
            with suppress(Invalid):
                step()
                return
        raise Invalid

    def _start_with_alike_arguments(self) -> None:
        """Start from few tensors of one shape, so that most of what is computed can be written back into them."""
        b = self._b
        extent = max(b.one_of(*b.extents[:4]), 3)
        shape = b.one_of((extent, extent), (extent, extent), b.shape(1, 3)) if extent <= 32 else b.shape(1, 3)
        b.freshness = 0.04
        first = b.input(shape, b.main_dtype)
        if self._theme == "writes":
            return
        with b.in_setup():
            for _ in range(b.one_of(1, 2, 2)):
                with suppress(Invalid):
                    view_of(b, b.one_of("getitem", "getitem", "narrow", "select", "permute", "view"), first)

    def _add_pattern(self) -> None:
        name = self._b.rng.choice(self._patterns)
        self._has_strayed = splice(self._b, name, self._request.may_stray)
        self._pattern = name

    def _grow(self, count: int) -> None:
        b, odds = self._b, _THEMES[self._theme][1]
        wanted = len(b.body) + count
        for _ in range(count * _ATTEMPTS_PER_STATEMENT):
            if len(b.body) >= wanted:
                return
            (kind,) = b.rng.choices(list(odds), list(odds.values()))
            with suppress(Invalid):
                if self._request.ops:
                    self._add(b.rng.choice(self._request.ops))
                elif kind == RECORDED:
                    self._instances.add(b, self._recorded_operator())
                else:
                    WRITERS[kind](b, b.rng.choice(KINDS[kind]))

    def _recorded_operator(self) -> str:
        names = list(self._instances.targets)
        return self._b.rng.choices(
            names, [0.35 if name.startswith(_LIBRARY_CALLS) else 1.0 for name in names]
        )[0]

    def _add(self, op: str) -> None:
        """Append a statement of this operator: one that is written to fit, or a recorded one."""
        b, start = self._b, len(self._b.body)
        ways = [kind for kind, names in KINDS.items() if op in names] * 2 + [RECORDED] * (
            op in self._instances.targets
        )
        if not ways:
            raise Invalid
        if (way := b.rng.choice(ways)) == RECORDED:
            self._instances.add(b, op)
        else:
            WRITERS[way](b, op)
        if all(operator_of(statement.target) != op for statement in b.body[start:]):
            raise Invalid

    # The caller

    def _program(self) -> Program:
        """Return all loose ends and a few other values. Fusion has to keep a value that is returned."""
        b = self._b
        written = [name for statement in b.setup for name in statement.defines if name in b.loose_ends]
        results = [*written, *(name for statement in b.body for name in statement.defines)]
        inner = [name for name in results if not b.execution.values[name].is_complex() and b.chance(0.1)]
        if self._pattern and not self._has_strayed:
            inner = []
        program = b.program([name for name in results if name in b.loose_ends or name in inner])
        if not self._request.is_compiled:
            return replace(program, settings=[])
        settings = [*program.settings, *[b.one_of(*_GENERAL_SETTINGS)] * b.chance(_SETTING)]
        has_writes = any(statement.results is None for statement in b.body)
        return replace(
            program,
            settings=list(dict.fromkeys(settings)),
            watched=self._watchable(program) if has_writes else [],
        )

    def _ways_to_call(self, program: Program) -> Sequence[Program]:
        """Return the program with ever fewer of the ways to call it that are drawn. Not each suits every program."""
        b = self._b
        if not self._request.is_compiled:
            return [program]
        # Symbolic sizes and gradients keep many patterns from firing.
        is_free = not self._pattern or self._has_strayed
        extras: dict[str, Any] = {"dynamic": is_free and b.chance(_DYNAMIC)}
        if self._has_backward and is_free:
            floats = [name for name in program.inputs if b.arrays[name].dtype.kind == "f"]
            extras["gradients"] = [name for name in floats if b.chance(0.8)]
        elif b.chance(_WRITTEN_AFTERWARDS) or self._theme == "shared memory":
            extras["afterwards"] = self._writes_to_outputs(program)
            extras["watched"] = self._watchable(program)
        if b.chance(_EARLIER_CALL) or extras["dynamic"]:
            extras["earlier_call"] = self._earlier_call(b.arrays, resizes=extras["dynamic"] or b.chance(0.15))
        kept = list(extras.items())
        return [replace(program, **dict(kept[:count])) for count in range(len(kept), 0, -1)]

    def _watchable(self, program: Program) -> list[str]:
        """Return the inputs that the model could write to, rightly or not. Of one that is cast, it gets only a copy."""
        copied = {statement.reads[0] for statement in program.setup if statement.target == TO_BFLOAT16}
        return [name for name in program.inputs if name not in copied]

    def _writes_to_outputs(self, program: Program) -> list[Statement]:
        b = self._b
        writable = [name for name in program.returns if b.execution.is_writable(name)]
        return [
            Statement(f"{METHOD}logical_not_", [{"tensor": name}])
            if b.execution.values[name].dtype == torch.bool
            else Statement(f"{METHOD}add_", [{"tensor": name}, 1])
            for name in b.rng.sample(writable, min(len(writable), 3))
        ]

    def _earlier_call(self, arrays: dict[str, Array], resizes: bool) -> EarlierCall:
        extents = [n for x in arrays.values() for n in x.shape if n > 2]
        if not (resizes and extents):
            return EarlierCall(rolled=True)
        old = self._b.rng.choice(extents)
        return EarlierCall(extents=(old, self._b.rng.randint(2, old - 1)))
