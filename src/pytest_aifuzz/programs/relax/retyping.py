"""Finds and checks the types of bindings by running the program."""

from __future__ import annotations

import itertools
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...core.case import Array
from ...core.errors import Unevaluable
from ..tir.nodes import Arith
from ..tir.scalars import evaluate
from . import nodes as n
from .cases import draw_inputs
from .editing import everywhere
from .interpreter import Fails, Interpreter, Scope, ShapeValue, match
from .printer import type_text

#: The values of the first, second and further symbolic variables in each run.
_SAMPLES = ((2, 3, 5, 4), (4, 5, 3, 2), (3, 2, 4, 5))


class WrongType(Exception):
    """A value does not have the type of its binding."""


class _TypeCheckingInterpreter(Interpreter):
    """Raises `WrongType` at the first value that contradicts its binding's type."""

    def bound(self, binding: n.Binding, value: Any, scope: Scope) -> None:
        try:
            match(binding.type, value, dict(scope))
        except Fails:
            found = f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else "another"
            raise WrongType(
                f"{binding.name} is typed {binding.type and type_text(binding.type)}, but is {found}"
            ) from None


def checked_run(program: n.Program, inputs: Mapping[str, Array]) -> list[Array]:
    """Return the outputs. Raises `WrongType` if a value does not have the type of its binding."""
    return _TypeCheckingInterpreter(program).run(inputs)


def _extent(sizes: Sequence[int], runs: Sequence[Scope], symbols: Sequence[str]) -> n.Dim:
    """Return the simplest expression in the symbols that has the given size in each run."""
    options: list[n.Dim] = [int(sizes[0]), *symbols]
    for symbol in symbols:
        first = int(runs[0][symbol])
        options += [Arith("*", (symbol, int(sizes[0]) // first)), Arith("+", (symbol, int(sizes[0]) - first))]
    options += [
        Arith(op, pair) for pair in itertools.combinations_with_replacement(symbols, 2) for op in "*+"
    ]
    for option in options:
        if all(evaluate(option, run) == size for size, run in zip(sizes, runs, strict=True)):
            return option
    raise Unevaluable("an extent has no simple form")


def _type(values: Sequence[Any], runs: Sequence[Scope], symbols: Sequence[str]) -> n.Type:
    """Return the type that has the given value in each run."""
    first = values[0]
    if type(first) is tuple:
        return n.TupleType(tuple(_type(parts, runs, symbols) for parts in zip(*values, strict=True)))
    if isinstance(first, np.generic):
        return n.PrimType(first.dtype.name)
    if not isinstance(first, np.ndarray | ShapeValue):
        raise Unevaluable("it is a function")
    shapes = [getattr(value, "shape", value) for value in values]
    dims = tuple(_extent(sizes, runs, symbols) for sizes in zip(*shapes, strict=True))
    return n.Tensor(dims, first.dtype.name) if isinstance(first, np.ndarray) else n.ShapeType(dims)


def retyped(program: n.Program, rng: random.Random) -> n.Program:
    """Give each binding whose type is missing or wrong that of its values. Raises `Unevaluable`."""
    symbols, runs = sorted(n.defined_by(program.main.parameters.values())), []
    samples = _SAMPLES if symbols else _SAMPLES[:1]
    for sample in samples:
        interpreter = Interpreter(program)
        interpreter.run(draw_inputs(program, rng, dict(zip(symbols, itertools.cycle(sample)))))
        runs.append(interpreter.values)

    def change(node: Any) -> Any:
        if not isinstance(node, n.Binding) or not all(node.name in run for run in runs):
            return node
        if node.type:
            with suppress(Fails):
                for run in runs:
                    match(node.type, run[node.name], dict(run))
                return node
        try:
            return replace(node, type=_type([run[node.name] for run in runs], runs, symbols))
        except (Unevaluable, ValueError):
            return replace(node, type=None)

    return everywhere(program, change)
