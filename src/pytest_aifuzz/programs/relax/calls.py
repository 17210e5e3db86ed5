"""Draws one valid call of an operator on static tensors, as its solvers give it."""

from __future__ import annotations

import math
import random
from typing import Any, NamedTuple

from ...core.errors import Unevaluable
from ..tir.nodes import const
from . import nodes as n
from .registry import operators

_TRIES = 60
_MAX_ELEMENTS = 200
_DTYPES = ("float32",) * 6 + ("int32", "int64", "bool")


class DrawnCall(NamedTuple):
    """A call of one operator, as a program and as a formula, with the types of its results."""

    #: Its `main` takes the tensors A, B and so on, and returns the call.
    program: n.Program
    #: The call as `programs.tir.formulas` reads it.
    formula: str
    results: tuple[n.Tensor, ...]


def draw(name: str, rng: random.Random) -> DrawnCall:
    """Return a call whose operands are all tensors, shapes and numbers.

    Raises `Unevaluable` if the solvers give none.
    """
    if operators()[name].solvers:
        for _ in range(_TRIES):
            if call := _try_a_goal(name, rng):
                return call
    raise Unevaluable(f"no call of {name} on static tensors was found")


def _try_a_goal(name: str, rng: random.Random) -> DrawnCall | None:
    """Draw a type, and ask one of the operator's solvers for a call that gives it."""
    shape = tuple(rng.choice((2, 3, 4, 4, 6, 8)) for _ in range(rng.choice((1, 2, 2, 3, 3, 4, 4, 5))))
    goal = n.Tensor(shape, rng.choice(_DTYPES))
    if math.prod(shape) > _MAX_ELEMENTS:
        return None
    solve, _ = rng.choice(operators()[name].solvers)
    solution = solve(goal, rng)
    if not solution:
        return None
    parameters: dict[str, n.Type] = {}
    operands = [pair for x in solution._operands if (pair := _operand(x, parameters))]
    if len(operands) < len(solution._operands) or not parameters:
        return None
    results = solution._results[1] if solution._results else (goal,)
    call = n.Op(name, tuple(expression for expression, _ in operands), solution._attributes)
    binding = n.Binding("y", call, n.TupleType(results) if solution._results else goal)
    texts = [*(text for _, text in operands), *(f"{k}={v!r}" for k, v in solution._attributes.items())]
    program = n.Program(functions={"main": n.Function(parameters, n.Body((binding,), n.Var("y")))})
    return DrawnCall(program, f"{name}({', '.join(texts)})", results)


def _operand(operand: Any, parameters: dict[str, n.Type]) -> tuple[n.Expr, str] | None:
    """Return a solver's operand as an expression and as text, or None if it has no such form.

    A tensor is added to `parameters`.
    """
    if isinstance(operand, n.Tensor) and operand.static:
        name = chr(ord("A") + len(parameters))
        parameters[name] = operand
        return n.Var(name), name
    if isinstance(operand, list | tuple):
        parts = [part for x in operand if (part := _operand(x, parameters))]
        whole = n.Tuple(tuple(part[0] for part in parts)), f"[{', '.join(part[1] for part in parts)}]"
        return whole if len(parts) == len(operand) else None
    if isinstance(operand, n.Shape) and all(isinstance(extent, int) for extent in operand.dims):
        return operand, repr(list(operand.dims))
    if isinstance(operand, int | float):
        number = const(operand, "float64") if isinstance(operand, float) else int(operand)
        return n.Prim(number), repr(operand)
    return None
