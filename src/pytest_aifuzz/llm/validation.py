"""Validates all that a model writes, and the shipped seeds and patterns.

Text is read by our own parser, behind an allow-list, and run by our own interpreter. Only our print of it reaches TVM,
in a process of its own.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..core import registry
from ..core.case import Case, definition
from ..core.context import RunContext
from ..core.errors import InvalidProgram, Unevaluable, Unsupported
from ..core.outcome import Failed, FailureSite
from ..core.run_options import RunOptions
from ..programs.tir import cases, formulas, printer, trees
from ..programs.tir import program as programs
from ..programs.tir.program import Program
from ..programs.tvm_process import tvm_process
from ..remote.helper import HelperFailed
from ..stages.low.tir import pattern as patterns
from ..stages.low.tir.edits import NotApplicable
from ..stages.low.tir.pattern import TirPattern
from ..stages.low.tir.seed import TirSeed, instance

#: The checks, in order. A refusal names the one that failed.
SYNTAX, FIT, MEANING, REFERENCE, TVM, TRIGGER = CHECKS = (
    "syntax",
    "fit",
    "meaning",
    "reference",
    "tvm",
    "trigger",
)
_SECONDS = 120
_INSTANCES = 3
_SEEDS_TRIED, _BUILDS = 300, 8


class ValidationError(Exception):
    """An answer has failed the check `check`. The text says what is wrong, in words that a model can be given."""

    def __init__(self, check: str, reason: str) -> None:
        super().__init__(reason)
        self.check = check


class _Build(NamedTuple):
    """What came of compiling a program."""

    fired: list[str]
    #: Why TVM declined the program or a step, and how it failed otherwise.
    refusal: str
    error: str


def _build(data: bytes, parse_only: bool) -> list[Any]:
    """Compile a program without running it, and return the fields of `_Build`. This runs in the helper process."""
    from ..compilers.tvm.tir.compilation import Compilation
    from ..compilers.tvm.tir.pipelines import unexecuted
    from ..programs.tir import scheduling

    program, trace = programs.decode(data), RunContext(RunOptions(fast_settings=True))
    if parse_only:
        scheduling.start(program)
        return [[], "", ""]
    case, refusal, error = Case(program, {}, expected=[], format="tir"), "", ""
    pipeline = unexecuted(program)
    run = Compilation(registry.load_backend("tvm"), case, pipeline, trace, exact=True)
    try:
        with trace.at(FailureSite("tvm", pipeline, "import")):
            run.outputs()
    except Unsupported as declined:
        refusal = str(declined)
    except Failed as failed:
        error = failed.failure.message
    refusals = [f"TVM refuses {step}: {reason}" for step, reason in run.refusals.items()]
    return [trace.observations.fired.get("tvm", []), "\n".join(filter(None, [*refusals, refusal])), error]


@contextmanager
def checking() -> Iterator[None]:
    """Turn the errors of reading, editing and evaluating a program into refusals."""
    try:
        yield
    except InvalidProgram as error:
        raise ValidationError(SYNTAX, str(error)) from error
    except NotApplicable as error:
        raise ValidationError(FIT, str(error)) from error
    except Unevaluable as error:
        raise ValidationError(MEANING, str(error)) from error


class Validator:
    """Checks seeds, mutants and patterns. Each check raises `ValidationError`. Close it to end its helper process."""

    def __init__(self) -> None:
        self._tvm = tvm_process(_SECONDS)
        self._builds: dict[bytes, _Build] = {}

    def close(self) -> None:
        self._tvm.close()

    def _in_tvm(self, data: bytes, parse_only: bool) -> _Build:
        try:
            return _Build(*self._tvm.call(__name__, _build.__name__, data, parse_only))
        except HelperFailed as error:
            raise ValidationError(TVM, str(error)[:600]) from error

    def _built(self, program: Program) -> _Build:
        """Return what TVM makes of a program. Each is compiled once."""
        data = msgspec.json.encode(program)
        if data not in self._builds:
            self._builds[data] = self._in_tvm(data, parse_only=False)
        return self._builds[data]

    def fired(self, program: Program) -> frozenset[str]:
        """Return the passes that change a program."""
        return frozenset(self._built(program).fired)

    def seed(self, seed: TirSeed) -> TirSeed:
        """Check that a seed computes its formula at several sizes, and return it in today's dialect."""
        rng = random.Random(0)
        with checking():
            source = printer.script(programs.checked(Program(source=seed.source)).template)
            for _ in range(_INSTANCES):
                case = cases.with_inputs(instance(seed, rng), rng, seed.name, thorough=True)
                _must_compute(seed.formula, case)
            for fractional in _with_fractions(case):
                _must_compute(seed.formula, fractional)
        self._in_tvm(msgspec.json.encode(definition(case)), parse_only=True)
        return msgspec.structs.replace(seed, source=source)

    def mutant(self, seed: Program, mutant: Program, target: str, formula: str = "") -> None:
        """Check that a mutant has one meaning, and that `target` changes it and not the seed.

        Give the seed's `formula` if the mutant has to compute that still. One on which TVM fails after `target` has
        changed it is kept: that is a finding to come.
        """
        with checking():
            mutant = programs.checked(mutant)
            case = cases.with_inputs(mutant, random.Random(0), "a mutant", thorough=True)
            if formula:
                _must_compute(formula, case)
        fired, refusal, error = self._built(mutant)
        if refusal or (error and target not in fired):
            raise ValidationError(TVM, refusal or error)
        if target not in fired:
            raise ValidationError(TRIGGER, f"{target} leaves the mutant as it is")
        if target in self._built(seed.plain).fired:
            raise ValidationError(TRIGGER, f"{target} changes the seed too")

    def pattern(self, pattern: TirPattern, seeds: Sequence[TirSeed]) -> Program:
        """Check that a pattern makes a valid mutant of one of the first few seeds that it fits, and return that.

        If it does not, the refusal is that of the try which passed the most checks.
        """
        rng = random.Random(0)
        with checking():
            patterns.check(pattern)
        refusals: list[ValidationError] = []
        for seed in rng.choices(seeds, k=_SEEDS_TRIED):
            try:
                with checking():
                    program = instance(seed, rng)
                    mutant = patterns.apply(pattern, program, rng)
                self.mutant(program, mutant, pattern.target)
                return mutant
            except ValidationError as refused:
                refusals.append(refused)
            if sum(refused.check in (TVM, TRIGGER) for refused in refusals) >= _BUILDS:
                break
        raise max(refusals, key=lambda refused: CHECKS.index(refused.check))


def _with_fractions(case: Case) -> list[Case]:
    """Return the case on fractional inputs, or nothing if it has no meaning on those.

    On whole numbers a copy would pass for `floor`.
    """
    inputs = {
        name: np.asarray(x * np.float32(0.625)) if x.dtype == np.float32 else x
        for name, x in case.inputs.items()
    }
    try:
        return [cases.case_of(definition(case), inputs, case.origin)]
    except Unevaluable:
        return []


def _must_compute(formula: str, case: Case) -> None:
    """Raise `ValidationError` unless the case's outputs are those of the formula."""
    program: Program = definition(case)
    names = {**program.sizes, **trees.symbols_of(program.kernel, case.inputs), **case.inputs}
    try:
        wanted = formulas.evaluate(formula, names)
    except InvalidProgram as error:
        raise ValidationError(REFERENCE, str(error)) from error
    outputs = trees.outputs(program.kernel)
    if len(wanted) != len(outputs):
        raise ValidationError(
            REFERENCE, f"it writes {len(outputs)} parameters, but {formula} has {len(wanted)} results"
        )
    for buffer, got, want in zip(outputs, case.expected, wanted, strict=True):
        if got.shape != want.shape:
            raise ValidationError(
                REFERENCE,
                f"{buffer.name} has the shape {list(got.shape)}, but {formula} has {list(want.shape)}",
            )
        want = want.astype(float)
        scale = 1 + np.abs(want).max()
        wrong = ~(np.abs(got.astype(float) - want) <= cases.rounding(program.kernel) * scale)
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            raise ValidationError(
                REFERENCE, f"{buffer.name}{list(place)} is {got[place]}, but {formula} gives {want[place]}"
            )
