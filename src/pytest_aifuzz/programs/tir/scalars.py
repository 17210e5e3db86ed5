"""Says what scalar expressions mean, and how TVMScript writes them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ...core.errors import Unevaluable
from .nodes import Arith, Scalar


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return float(np.float64(a) / b)
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a: Any, b: Any) -> Any:
    return float(np.fmod(a, b)) if isinstance(a, float) else a - _divide(a, b) * b


class Binary(NamedTuple):
    """A binary operator as TVM, TVMScript and Python have it."""

    #: The class of TVM's node.
    node: str
    text: str
    function: Callable[[Any, Any], Any]


BINARY = {
    "+": Binary("Add", "({} + {})", operator.add),
    "-": Binary("Sub", "({} - {})", operator.sub),
    "*": Binary("Mul", "({} * {})", operator.mul),
    "/": Binary("Div", "T.Div({}, {})", _divide),
    "rem": Binary("Mod", "T.truncmod({}, {})", _remainder),
    "//": Binary("FloorDiv", "({} // {})", operator.floordiv),
    "%": Binary("FloorMod", "({} % {})", operator.mod),
    "min": Binary("Min", "T.min({}, {})", min),
    "max": Binary("Max", "T.max({}, {})", max),
    "==": Binary("EQ", "({} == {})", operator.eq),
    "!=": Binary("NE", "({} != {})", operator.ne),
    "<": Binary("LT", "({} < {})", operator.lt),
    "<=": Binary("LE", "({} <= {})", operator.le),
    ">": Binary("GT", "({} > {})", operator.gt),
    ">=": Binary("GE", "({} >= {})", operator.ge),
    "and": Binary("And", "({} and {})", lambda a, b: a and b),
    "or": Binary("Or", "({} or {})", lambda a, b: a or b),
}
_SAME_IN_NUMPY = "exp log log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc fabs isnan exp2 log2 log10"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "erf": math.erf,
    "nearbyint": np.rint,
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
#: Functions of integers.
BITWISE: dict[str, Callable[..., Any]] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
}
#: As the `text` of a binary operation, this has it written as a call of its node, which TVM's parser does not fold.
UNFOLDED = "unfolded"
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
FLOATS = ("float32", "float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
DTYPES = (*FLOATS, "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool")


def can_fold(op: str, operands: tuple[Scalar, ...]) -> bool:
    """Say whether TVM's parser may fold this operation away, as it does `x * 1` and `x + 0`."""
    constants = [x if isinstance(x, int) else float(x.text) for x in operands if _is_constant(x)]  # type: ignore[union-attr]
    return op in ("+", "-", "*", "//", "%") and len(constants) == 1 and constants[0] in (0, 1)


def _is_constant(scalar: Scalar) -> bool:
    return isinstance(scalar, int) or (isinstance(scalar, Arith) and scalar.op == "const")


@cache
def limits(dtype: str) -> tuple[Any, Any]:
    """Return the least and the greatest finite value."""
    if dtype in FLOATS:
        most = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        return -most, most
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def convert(value: Any, dtype: str) -> Any:
    """Return the Python number that a value of this type holds."""
    return np.asarray(value).astype(dtype).item()


def evaluate(scalar: Scalar, scope: Mapping[str, Any]) -> Any:
    """Return the value of an expression.

    `scope` has the variables and the buffers. An index outside a buffer raises `IndexError`.
    """
    if isinstance(scalar, str):
        if scalar not in scope:
            raise Unevaluable(f"{scalar} has no value")
        return scope[scalar]
    if not isinstance(scalar, Arith):
        return scalar
    op, operands = scalar.op, scalar.operands
    if op == "const":
        return convert(float(scalar.text), scalar.dtype) if "float" in scalar.dtype else int(scalar.text)
    if op == "select":
        return evaluate(operands[1 if evaluate(operands[0], scope) else 2], scope)
    values = [evaluate(operand, scope) for operand in operands]
    if op == "load":
        return scope[scalar.text][index(values)].item()
    if op in BINARY:
        return BINARY[op].function(*values)
    if op == "call":
        return convert(FUNCTIONS[scalar.text](*values), scalar.dtype)
    return not values[0] if op == "not" else convert(values[0], scalar.dtype)


def index(values: list[int]) -> tuple[int, ...]:
    if min(values, default=0) < 0:
        raise IndexError(f"the index {values} is negative")
    return tuple(values)


def text(scalar: Scalar, typed: bool = False) -> str:
    """Return an expression as TVMScript.

    With `typed`, plain integers are int64 and not, as in a kernel they would be, int32.
    """
    if not isinstance(scalar, Arith):
        return f"T.int64({scalar})" if typed and isinstance(scalar, int) else str(scalar)
    parts = [text(operand, typed) for operand in scalar.operands]
    if scalar.op == "const":
        if abs(float(scalar.text)) == sys.float_info.max:  # TVM reads a literal as float32 first.
            return f'T.{"min" if scalar.text[0] == "-" else "max"}_value("float64")'
        finite = math.isfinite(float(scalar.text))
        return f"T.{scalar.dtype}({scalar.text if finite else repr(scalar.text)})"
    if scalar.op in BINARY and scalar.text == UNFOLDED:
        return f"T.{BINARY[scalar.op].node}({', '.join(parts)})"
    if scalar.op in BINARY:
        return BINARY[scalar.op].text.format(*parts)
    listed = ", ".join(parts)
    return {
        "not": f"(not {listed})",
        "select": f"T.if_then_else({listed})",
        "either": f"T.Select({listed})",
        "cast": f'T.Cast("{scalar.dtype}", {listed})',
        "load": f"{scalar.text}[{listed or '()'}]",
        "call": f"T.{scalar.text}({listed})",
    }[scalar.op]
