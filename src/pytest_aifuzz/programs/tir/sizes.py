"""Gives a TIR case other extents: shorter ones to shrink it, and others to run one build again."""

from __future__ import annotations

import random
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from ...core.case import Case, definition
from ...core.errors import InvalidProgram, Unevaluable
from ..changes import other_sizes
from . import cases, reducers, trees
from . import nodes as n
from .program import Program

#: Small kernels have extents up to here, which is two vectors. Only a greater one is long.
LONGEST_SHORT = 32


def _interpreted(case: Case) -> Program | None:
    """Return the program, unless it is a user's module or beyond the interpreter."""
    program = definition(case)
    if not isinstance(program, Program):
        return None
    script = program.verbatim
    return None if script and (script.unevaluable or script.unrunnable) else program


def long_extents(case: Case) -> list[int]:
    """Return the long ones among the sizes, fixed or symbolic, and the numbers in the shapes of the parameters."""
    if (program := _interpreted(case)) is None:
        return []
    template = program.kernel if program.verbatim else program.template
    numbers = [extent for buffer in template.parameters for extent in buffer.shape if isinstance(extent, int)]
    found = {*program.sizes.values(), *trees.symbols_of(program.kernel, case.inputs).values(), *numbers}
    return sorted(extent for extent in found if extent > LONGEST_SHORT)


def shortened(case: Case, old: int, new: int, last: bool) -> Case | None:
    """Return the case with one extent replaced wherever it occurs, or None if that is not valid."""
    program = _interpreted(case)
    if program is None or program.verbatim:
        return None
    symbols = {
        name: new for name, size in trees.symbols_of(program.kernel, case.inputs).items() if size == old
    }
    sizes = {name: new if size == old else size for name, size in program.sizes.items()}
    changed = replace(program, sizes=sizes)
    if any(old in buffer.shape for buffer in program.template.parameters):
        with suppress(InvalidProgram):
            changed = changed.with_template(_with_number(program.template, old, new))
    if changed == program and not symbols:
        return None
    return reducers.with_program(case, changed, symbols, last)


def _with_number(kernel: n.Kernel, old: int, new: int) -> n.Kernel:
    """Return the kernel with one number in the place of another, in all shapes, bounds and indices."""

    def number(scalar: n.Scalar) -> n.Scalar:
        return new if scalar == old else scalar

    def resized(buffer: n.Buffer) -> n.Buffer:
        return replace(buffer, shape=tuple(trees.mapped(extent, number) for extent in buffer.shape))

    def allocating(statement: n.Statement) -> list[n.Statement]:
        if isinstance(statement, n.Allocate):
            return [n.Allocate(resized(statement.buffer))]
        if isinstance(statement, n.Block):
            return [replace(statement, buffers=tuple(map(resized, statement.buffers)))]
        return [statement]

    return replace(
        kernel,
        parameters=tuple(map(resized, kernel.parameters)),
        buffers=tuple(map(resized, kernel.buffers)),
        body=trees.rewritten(trees.with_scalars(kernel.body, number), allocating),
    )


def open_sizes(case: Case) -> dict[str, int]:
    """Return the symbolic extents that the shapes of the inputs give."""
    if (program := _interpreted(case)) is None:
        return {}
    by_value = {buffer.name for buffer in program.kernel.parameters}
    sizes = trees.symbols_of(program.kernel, case.inputs)
    return {name: size for name, size in sizes.items() if name not in by_value}


def with_other_values(case: Case) -> Case | None:
    return _redrawn(case, {})


def with_other_sizes(case: Case) -> list[Case]:
    return [other for sizes in other_sizes(open_sizes(case)) if (other := _redrawn(case, sizes))]


def _redrawn(case: Case, sizes: Mapping[str, int]) -> Case | None:
    """Return the case with new inputs of these sizes, or None if the kernel has a meaning for none that is drawn."""
    if (program := _interpreted(case)) is None:
        return None
    kernel = program.kernel
    given = [buffer for buffer in kernel.parameters if buffer.name in case.inputs]
    symbols = trees.symbols_of(kernel, case.inputs) | dict(sizes)
    for low, high in cases.RANGES:
        with suppress(Unevaluable):
            inputs = cases.draw(given, symbols, random.Random(1), low, high)
            return Case(
                program, inputs, expected=cases.outputs(kernel, inputs), origin=case.origin, format="tir"
            )
    return None
