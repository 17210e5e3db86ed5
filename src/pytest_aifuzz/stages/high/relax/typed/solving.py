"""Asks the solvers for an operator that gives a goal, and checks the solutions of those that users have registered."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from .....core.arrays import pack
from .....core.errors import SolverError, Unevaluable
from .....core.messages import headline
from .....programs.relax import nodes as n
from .....programs.relax.cases import draw
from .....programs.relax.interpreter import Interpreter, ShapeValue, flat
from .....programs.relax.printer import type_text
from .....programs.relax.registry import RelaxOperator, Solution, operators
from .....programs.tir.nodes import const
from .....programs.tir.scalars import evaluate

if TYPE_CHECKING:
    from .generator import TypedGenerator
    from .scope import Scope

_ATTEMPTS = 12
#: For trying a solution out. They differ from each other, and from the extents that solvers choose.
_SYMBOLS = {"n": 5, "m": 7}


def primitive(value: float) -> n.Prim:
    """Return a number as a primitive value."""
    return n.Prim(const(value, "float64") if isinstance(value, float) else int(value))


def operator(g: TypedGenerator, goal: n.Tensor, scope: Scope, only: str | None = None) -> n.Expr | None:
    """Bind a call of some operator, or of `only`, that gives the goal. Return None if a few tries find none."""
    weights = g.operators
    names = [only] * 3 if only else g.rng.choices(list(weights), list(weights.values()), k=_ATTEMPTS)
    for name in names:
        if found := proposal(g, name, goal):
            return bind(g, name, *found, goal, scope)
    return None


def proposal(g: TypedGenerator, name: str, goal: n.Tensor) -> tuple[Solution, str] | None:
    """Ask one of an operator's solvers for a call that gives the goal, and return it with that solver's label."""
    solution, label = _solve(g, name, goal)
    return (solution, label) if solution is not None and _has_allowed_dtypes(g, solution) else None


def bind(
    g: TypedGenerator, name: str, solution: Solution, label: str, goal: n.Tensor, scope: Scope
) -> n.Expr:
    """Bind the operands of a proposed call, and then the call."""
    operands = [_operand(g, x, scope) for x in solution._operands]
    # Any other operator that takes its shape from a variable gives a tensor that TVM does not lower.
    if name == "reshape" and isinstance(shape := operands[-1], n.Shape) and g.wants("shape", 0.1):
        operands[-1] = g.emit(scope, shape, n.ShapeType(shape.dims), share=False)
    call = n.Op(name, tuple(operands), solution._attributes)
    if solution._results is None:
        return g.emit(scope, call, goal, label)
    index, results = solution._results
    return g.emit(scope, n.Item(g.emit(scope, call, n.TupleType(results), label), index), goal)


def _solve(g: TypedGenerator, name: str, goal: n.Tensor) -> tuple[Solution | None, str]:
    """Return the answer of one of the operator's solvers, and that solver's label, which only a user's has."""
    entry = operators()[name]
    solve, label = g.rng.choice(entry.solvers)
    try:
        solution = solve(goal.like(), g.rng)
        if solution is not None and label:
            verify(g, entry, solution, goal)
    except Exception as error:
        problem = str(error) if isinstance(error, Unevaluable) else headline(error)
        raise SolverError(
            label or f"built in for {name}", f"for the goal {type_text(goal)}, {problem}"
        ) from error
    return solution, label


def _has_allowed_dtypes(g: TypedGenerator, solution: Solution) -> bool:
    """Return whether the solution's data has a selected dtype. Indices and conditions keep their types."""
    data = next((x for x in solution._operands if isinstance(x, n.Tensor) and x.dtype != "bool"), None)
    return data is None or data.dtype in g.dtypes


def _operand(g: TypedGenerator, operand: Any, scope: Scope) -> n.Expr:
    """Return the expression for one operand of a solution. A type becomes a goal of its own."""
    if isinstance(operand, n.Tensor | n.ShapeType):
        return g.solve(operand, scope)
    if isinstance(operand, list | tuple):
        whole = n.Tuple(tuple(_operand(g, part, scope) for part in operand))
        if all(isinstance(part, n.Tensor) for part in operand) and g.wants("tuple", 0.15):
            return _through_a_variable(g, whole, n.TupleType(tuple(operand)), scope)
        return whole
    if isinstance(operand, np.ndarray):
        return n.Const(pack(operand))
    return n.Shape(tuple(operand.dims)) if isinstance(operand, n.Shape) else primitive(operand)


def _through_a_variable(g: TypedGenerator, whole: n.Tuple, type: n.TupleType, scope: Scope) -> n.Expr:
    """Return a variable for a tuple: its own, an alias of that, or one whose binding does not show the fields."""
    variable = g.emit(scope, whole, type, share=False)
    detour = g.rng.choice(("none", "alias", "outer tuple"))
    if detour == "alias":
        return g.emit(scope, variable, type, share=False)
    if detour == "outer tuple":
        outer = g.emit(scope, n.Tuple((variable,)), n.TupleType((type,)), share=False)
        return g.emit(scope, n.Item(outer, 0), type, share=False)
    return variable


def _sample(g: TypedGenerator, operand: Any) -> Any:
    """Return a value for one operand of a solution, to run the reference on."""
    if isinstance(operand, n.Tensor):
        msgspec.convert(msgspec.to_builtins(operand), n.Tensor)
        return draw(operand, _SYMBOLS, g.tensors)
    if isinstance(operand, n.Shape | n.ShapeType):
        return ShapeValue(evaluate(d, _SYMBOLS) for d in operand.dims)
    if isinstance(operand, list | tuple):
        return tuple(map(functools.partial(_sample, g), operand))
    if not isinstance(operand, np.ndarray | int | float):
        raise Unevaluable(f"{operand!r} cannot be an operand")
    return operand if isinstance(operand, np.ndarray) else np.asarray(operand)[()]


def verify(g: TypedGenerator, entry: RelaxOperator, solution: Solution, goal: n.Tensor) -> None:
    """Raise `Unevaluable` unless the reference turns the solution's operands into the goal."""
    if not isinstance(solution, Solution):
        raise Unevaluable(f"it returned {solution!r}, and not a Solution or None")
    msgspec.json.encode(solution._attributes)
    with np.errstate(all="ignore"):
        result = Interpreter(n.Program(functions={})).apply(
            entry, [_sample(g, x) for x in solution._operands], solution._attributes
        )
    index, types = solution._results or (0, (goal,))
    wanted = [(tuple(evaluate(d, _SYMBOLS) for d in type.shape), type.dtype) for type in types]
    given = [(y.shape, y.dtype.name) for y in flat([result])]
    if given != wanted or types[index].like() != goal.like():
        raise Unevaluable(f"its solution gives {given}, and not {wanted}, where n is 5 and m is 7")
