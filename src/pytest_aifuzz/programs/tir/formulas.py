"""Evaluates what a seed claims to compute, which is one expression over the references of Relax operators.

For example `nn.relu(matmul(A, B) + C[None, :])`. Names are the kernel's inputs and sizes. Nothing is executed as
Python.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...core.case import Array
from ...core.errors import InvalidProgram
from ..relax.registry import operators
from . import screen

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.MatMult: operator.matmul,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.USub: operator.neg,
}


def evaluate(formula: str, names: Mapping[str, Any]) -> list[Array]:
    """Return one array for each output. Raises `InvalidProgram`."""
    wide = {
        name: x.astype(float) if isinstance(x, np.ndarray) and "float" in x.dtype.name else x
        for name, x in names.items()
    }
    try:
        with np.errstate(all="ignore"):
            result = _value(screen.syntax(formula.strip(), "eval").body, wide)  # type: ignore[attr-defined]
        parts = result if isinstance(result, tuple | list) else [result]
        return [np.asarray(part) for part in parts]
    except InvalidProgram:
        raise
    except Exception as error:
        raise InvalidProgram(f"the formula {formula[:200]} cannot be computed: {error!r}") from error


def _value(node: ast.expr | None, names: Mapping[str, Any]) -> Any:
    """Evaluate one node of a formula. Raises `InvalidProgram` for any syntax that is not listed here."""

    def of(part: ast.expr | None) -> Any:
        return _value(part, names)

    match node:
        case None:
            return None
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in names:
            return names[name]
        case ast.List(parts):
            return [*map(of, parts)]
        case ast.Tuple(parts):
            return tuple(map(of, parts))
        case ast.Slice(start, stop, step):
            return slice(of(start), of(stop), of(step))
        case ast.Subscript(whole, index):
            return of(whole)[of(index)]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](of(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](of(left), of(right))
        case ast.Call(function, arguments, keywords) if screen.dotted(function) in operators():
            attributes = {str(keyword.arg): of(keyword.value) for keyword in keywords}
            return operators()[screen.dotted(function)].reference(*map(of, arguments), **attributes)
    raise InvalidProgram(f"{ast.unparse(node)[:60]} cannot be part of a formula")
