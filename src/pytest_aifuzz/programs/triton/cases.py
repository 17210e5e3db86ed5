"""Makes cases of kernels: draws their buffers, and checks with the reference that they have one right answer."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.errors import InvalidProgram, Unevaluable
from .interpreter import Interpreter
from .launch import Launch
from .program import Program, parameters_of, source_of
from .rounding import Rounding
from .screen import screen
from .trees import without_dead_code
from .values import is_float, is_signed

#: How many elements a buffer has while a kernel is made or edited. It is then cut to those that the kernel reaches.
ROOM = 2**16
_PERIOD = 4099


def drawn_buffer(rng: np.random.Generator, dtype: str, length: int, is_exact: bool = True) -> Array:
    """Draw small numbers. Floats that are `is_exact` have so few digits that most sums and products are not rounded."""
    count = min(length, _PERIOD)
    values: Array
    if not is_float(dtype):
        values = rng.integers(-20 if is_signed(dtype) else 0, 21, count)
    else:
        values = rng.integers(-8, 9, count) / 4 if is_exact else rng.normal(size=count)
    return np.resize(values.astype(dtype), length)


def describe(buffer: Array) -> str:
    return f"{buffer.dtype.name}[{len(buffer)}]"


def accepted(
    functions: Sequence[ast.FunctionDef],
    launch: Launch,
    buffers: Mapping[str, Array],
    origin: str,
    is_strict: bool = True,
) -> Case | None:
    """Return the case of a kernel, without all that it does not use, or None unless it has one right answer.

    If `is_strict`, it must also be well-conditioned.
    """
    tidy = without_dead_code(functions)
    parameters = parameters_of(tidy[-1])
    inputs = {name: buffers[name] for name in parameters if name in buffers}
    launch = replace(
        launch,
        buffers={name: describe(x) for name, x in inputs.items()},
        outputs=tuple(name for name in launch.outputs if name in inputs),
        values={name: launch.values[name] for name in parameters if name in launch.values},
        unaligned=tuple(name for name in launch.unaligned if name in inputs),
    )
    source = source_of(tidy)
    try:
        launch.check(parameters)
        screen(tidy)
        run = Interpreter(tidy, launch, inputs)
        outputs = run.run()
    except (InvalidProgram, Unevaluable):
        return None
    reach = {name: max(length, 1) for name, length in run.memory.reach.items()}
    inputs = {name: x[: reach[name]].copy() for name, x in inputs.items()}
    outputs = [y[: reach[name]].copy() for name, y in zip(launch.outputs, outputs, strict=True)]
    if is_strict and not is_well_conditioned(run, outputs):
        return None
    program = Program(source, replace(launch, buffers={name: describe(x) for name, x in inputs.items()}))
    return Case(program, inputs, expected=outputs, origin=origin, format="triton")


def is_well_conditioned(run: Interpreter, outputs: Sequence[Array]) -> bool:
    """Say whether the outputs are finite, no decision rests on a rounded value, and each store has distinct addresses."""
    is_odd = run.rounding.has_decided or run.memory.has_repeated_store
    return not is_odd and all(np.isfinite(y).all() for y in outputs)


def jittered(program: Program, inputs: Mapping[str, Array], amplitude: float) -> Iterator[list[Array]]:
    """Yield the outputs of run after run with rounding noise. Those of a run that the noise has broken are empty."""
    functions = program.functions()
    for seed in itertools.count():
        try:
            yield Interpreter(
                functions, program.launch, inputs, Rounding(np.random.default_rng(seed), amplitude)
            ).run()
        except Unevaluable:
            yield []
