"""One valid call of an operator on static tensors, as its solvers give it."""

from __future__ import annotations

import math
import random
from typing import Any, NamedTuple

from ...core.errors import Unevaluable
from ..tir.nodes import const
from . import nodes as n
from .registry import operators

_TRIES = 60
_DTYPES = ("float32",) * 6 + ("int32", "int64", "bool")


class DrawnCall(NamedTuple):
    #: Its `main` takes the tensors A, B and so on, and returns the call.
    program: n.Program
    #: The call as `programs.tir.formulas` reads it.
    formula: str
    results: tuple[n.Tensor, ...]


def draw(name: str, rng: random.Random) -> DrawnCall:
    """Raises `Unevaluable` if the solvers give none whose operands are all tensors, shapes and numbers."""
    for _ in range(_TRIES if operators()[name].solvers else 0):
        shape = tuple(rng.choice((2, 3, 4, 4, 6, 8)) for _ in range(rng.choice((1, 2, 2, 3, 3, 4, 4, 5))))
        goal = n.Tensor(shape, rng.choice(_DTYPES))
        solution = rng.choice(operators()[name].solvers)[0](goal, rng) if math.prod(shape) <= 200 else None
        parameters: dict[str, n.Type] = {}
        if (
            solution
            and None not in (operands := [_operand(x, parameters) for x in solution._operands])
            and parameters
        ):
            results = solution._results[1] if solution._results else (goal,)
            call = n.Op(name, tuple(pair[0] for pair in operands if pair), solution._attributes)
            binding = n.Binding("y", call, n.TupleType(results) if solution._results else goal)
            texts = [
                *(pair[1] for pair in operands if pair),
                *(f"{k}={v!r}" for k, v in solution._attributes.items()),
            ]
            program = n.Program(functions={"main": n.Function(parameters, n.Body((binding,), n.Var("y")))})
            return DrawnCall(program, f"{name}({', '.join(texts)})", results)
    raise Unevaluable(f"no call of {name} on static tensors was found")


def _operand(operand: Any, parameters: dict[str, n.Type]) -> tuple[n.Expr, str] | None:
    if isinstance(operand, n.Tensor) and operand.static:
        parameters[name := chr(ord("A") + len(parameters))] = operand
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
