"""Makes cases of a user's program, with the inputs given or with drawn ones."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ...core.case import Array, Case
from ...core.errors import Unevaluable, UsageError
from ...core.format.storage import Drawn
from ..tvmscript.extents import Sizes, are_all_equal, at_several_sizes
from ..tvmscript.verbatim import too_much_work
from . import cases, trees
from . import nodes as n
from .interpreter import steps_of
from .memory import UndefinedBehaviour
from .program import Program, TirScript

#: Generated programs have smaller buffers than this, and are not run just to see whether they can be.
_ALWAYS_EVALUABLE = 4096


def bind(program: Program, inputs: Mapping[str, Array], origin: str) -> Case:
    """Return the case with the user's inputs.

    Raises `UsageError` unless they fit. An output may be among them, and then starts with those values.
    """
    if program.verbatim and program.verbatim.unrunnable:
        return Case(program, {}, origin=origin, format="tir")
    kernel = program.kernel
    names, needed = [b.name for b in kernel.parameters], [b.name for b in trees.inputs(kernel)]
    if not set(needed) <= set(inputs) <= set(names):
        raise UsageError(f"the program takes the inputs {needed}, but those given are {list(inputs)}")
    sizes = trees.symbols_of(kernel, inputs)
    try:
        shapes = {buffer.name: cases.shape_of(buffer, sizes) for buffer in kernel.parameters}
    except Unevaluable as error:
        raise UsageError(f"the program cannot be given inputs: {error}") from error
    bound = {
        b.name: _fitted(inputs[b.name], b, shapes[b.name]) for b in kernel.parameters if b.name in inputs
    }
    case = Case(program, bound, origin=origin, format="tir")
    try:
        if program.verbatim or max(map(math.prod, shapes.values()), default=0) > _ALWAYS_EVALUABLE:
            _ = case.expected
    except UndefinedBehaviour:
        pass
    except Unevaluable as error:
        if reason := _why_not_run(program, sizes):
            return _built_only(program, reason, origin)
        blank = {b.name: np.full(shapes[b.name], cases.sentinel(b.dtype)) for b in kernel.parameters}
        return Case(_unevaluable(program, str(error)), blank | bound, origin=origin, format="tir")
    return case


def _fitted(array: Array, buffer: n.Buffer, shape: tuple[int, ...]) -> Array:
    """Return an input as its buffer takes it. Raises `UsageError` if it has another dtype or shape."""
    # The .npy format forgets bfloat16 and its kin.
    if array.dtype.kind == "V" and array.itemsize == np.dtype(buffer.dtype).itemsize:
        array = array.view(buffer.dtype)
    if buffer.scope == n.BY_VALUE and not array.ndim and array.dtype.kind == np.dtype(buffer.dtype).kind:
        array = array.astype(buffer.dtype)
    if (array.dtype.name, array.shape) != (buffer.dtype, shape):
        wrong = f"{buffer.dtype}{list(shape)}, but is {array.dtype}{list(array.shape)}"
        raise UsageError(f"the input {buffer.name!r} must be {wrong}")
    return array


def _why_not_run(program: Program, sizes: Sizes) -> str:
    """Return why a program that the interpreter cannot judge is not even run, or ""."""
    if program.is_for_a_gpu:  # Its threads may work together in ways that the interpreter takes for races.
        return "it is for a GPU"
    return too_much_work(program.text, steps_of(program.kernel.body, sizes))


def _built_only(program: Program, reason: str, origin: str) -> Case:
    return Case(_unrunnable(program, reason), {}, origin=origin, format="tir")


def draw(program: Program, origin: str, fixed: Mapping[str, int]) -> list[Drawn]:
    """Return cases with drawn inputs, at several sizes of the symbolic extents that are not `fixed`."""
    kernel, errors = program.kernel, list[Unevaluable]()
    symbols = sorted({name for b in kernel.parameters for extent in b.shape for name in n.variables(extent)})
    numbers = {*_factors(program), *_constants(kernel)}
    script = program.verbatim
    if script and script.unevaluable and not script.unrunnable and program.is_for_a_gpu:
        return draw(_unrunnable(program, script.unevaluable), origin, fixed)

    def make(sizes: Sizes) -> Case | None:
        try:
            if not (script and script.unevaluable):
                return _defined_case(program, sizes, origin)
            if are_all_equal(sizes, fixed):
                return _case(program, kernel.parameters, sizes, origin, *_safe_range(program))
        except Unevaluable as error:
            errors.append(error)
        return None

    if found := at_several_sizes(make, symbols, numbers, fixed):
        return [Drawn(case, sizes) for case, sizes in found]
    sizes = {name: fixed.get(name, 4) for name in symbols}
    try:
        undefined = _case(program, _given(kernel), sizes, origin, 1, 3)
    except Unevaluable as error:
        if fixed.keys() & set(symbols):
            raise UsageError(f"the program cannot be given inputs: {error}") from error
        return [Drawn(_built_only(program, str(error), origin), {})]
    if reason := _why_not_run(program, sizes):
        return [Drawn(_built_only(program, reason, origin), {} if program.is_for_a_gpu else sizes)]
    if isinstance(errors[0], UndefinedBehaviour) or (script and script.unevaluable):
        return [Drawn(undefined, sizes)]
    return draw(_unevaluable(program, str(errors[0])), origin, fixed)


def _script(program: Program) -> TirScript:
    return program.verbatim or TirScript(text=program.text, kernel=program.kernel)


def _unevaluable(program: Program, reason: str) -> Program:
    """Mark the program as one that is judged against its least optimised build."""
    kernel = n.Kernel(program.kernel.parameters, (), (), program.kernel.index)
    return replace(program, verbatim=replace(_script(program), kernel=kernel, unevaluable=reason))


def _unrunnable(program: Program, reason: str) -> Program:
    """Mark the program as one that is only built."""
    return replace(program, verbatim=replace(_script(program), kernel=n.Kernel((), ()), unrunnable=reason))


def _safe_range(program: Program) -> tuple[int, int]:
    """Return a range for all inputs, any of which may be an index, and in some programs a divisor."""
    integers = any("int" in buffer.dtype and buffer.shape for buffer in program.kernel.parameters)
    return (1, 1) if integers else (1, 3)


def _given(kernel: n.Kernel) -> list[n.Buffer]:
    """Return the inputs, and the outputs that it may read first, or that alone have some extent."""
    inputs, read = trees.inputs(kernel), trees.read_buffers(kernel.body)
    known = {extent for buffer in inputs for extent in (*buffer.shape, buffer.name)}
    return [
        buffer
        for buffer in kernel.parameters
        if buffer in inputs or buffer.name in read or {d for d in buffer.shape if isinstance(d, str)} - known
    ]


def _case(
    program: Program, buffers: Sequence[n.Buffer], sizes: Sizes, origin: str, low: int, high: int
) -> Case:
    """Return a case with drawn values for `buffers`. Raises `Unevaluable` if some parameter then has no valid shape."""
    inputs = cases.draw(buffers, sizes, random.Random(0), low, high)
    for buffer in program.kernel.parameters:
        cases.shape_of(buffer, trees.symbols_of(program.kernel, inputs))
    return Case(program, inputs, origin=origin, format="tir")


def _defined_case(program: Program, sizes: Sizes, origin: str) -> Case:
    """Return a case with its expected outputs.

    Raises `Unevaluable`, and `UndefinedBehaviour` if no inputs give the kernel a meaning.
    """
    kernel = program.kernel
    with suppress(UndefinedBehaviour):
        if trees.symbols_of(kernel, cases.draw(trees.inputs(kernel), sizes, random.Random(0), 0, 0)) == sizes:
            return cases.with_inputs(program, random.Random(0), origin, sizes)
    errors = []
    for low, high in cases.RANGES:
        try:
            case = _case(program, _given(kernel), sizes, origin, low, high)
            _ = case.expected
            return case
        except UndefinedBehaviour as error:
            errors.append(error)
    raise errors[0]


def _factors(program: Program) -> Iterator[int]:
    """Yield the numbers in its steps, and the size of the tile that they make together."""
    scheduled = program.verbatim.scheduled if program.verbatim else ""
    yield from map(int, re.findall(r"(?<![\w.])\d{1,4}\b(?!\.)", scheduled))
    tile = 1
    for step in program.steps:
        numbers = [
            int(x) for x in re.findall(r"(?<![\w.])\d+\b(?!\.)", re.sub(r"\)\[-?\d+\]|'[^']*'", "", step))
        ]
        yield from numbers
        if step.startswith("sch.split"):
            tile *= max(math.prod(numbers), 1)
            yield from (math.prod(numbers), tile)


def _constants(kernel: n.Kernel) -> Iterator[int]:
    """Yield the integers in its extents, indices and conditions."""
    scalars = [scalar for statement in trees.walk(kernel.body) for scalar in trees.own_scalars(statement)]
    scalars += [extent for buffer in trees.buffers(kernel).values() for extent in buffer.shape]
    for scalar in scalars:
        for part in (scalar, *(operand for term in trees.terms(scalar) for operand in term.operands)):
            if isinstance(part, int):
                yield part
            elif isinstance(part, n.Arith) and part.op == "const" and "int" in part.dtype:
                yield int(part.text)
