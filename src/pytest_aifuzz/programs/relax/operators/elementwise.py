"""Defines the operators on single elements."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.case import Array
from ..nodes import DTYPES, Tensor
from ..registry import Solution, Solver, define
from .choices import NUMBERS, broadcasting, kind, static_axis, when

Range = tuple[float, float] | None
_erf = np.vectorize(math.erf, otypes=[np.float64])


def _ranged(type: Tensor, limits: Range) -> Tensor:
    return type.within(*limits) if limits else type


def _unary(kinds: str, limits: Range = None, **choices: Any) -> Solver:
    return when(kinds)(
        lambda goal, rng: Solution(
            _ranged(goal, limits), **{key: rng.choice(options) for key, options in choices.items()}
        )
    )


def _binary(kinds: str, first: Range = None, second: Range = None) -> Solver:
    return when(kinds)(lambda goal, rng: Solution(*map(_ranged, broadcasting(goal, rng), (first, second))))


def _predicate(count: int, dtypes: tuple[str, ...]) -> Solver:
    return when("b")(
        lambda goal, rng: Solution(*broadcasting(goal.like(dtype=rng.choice(dtypes)), rng, count))
    )


def _same_dtype(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x, *rest, **attributes: np.asarray(function(x, *rest, **attributes)).astype(x.dtype)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Array, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def _divide(a: Array, b: Array) -> Any:
    """Divide as TVM does, which rounds integers towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


#: By name: the reference, the ONNX operator that it is like, the kinds of element, and the operand's range.
_UNARY: dict[str, tuple[Callable[..., Any], str, str, Range]] = {
    "abs": (np.abs, "Abs", "fi", None),
    "acos": (np.arccos, "Acos", "f", (-1, 1)),
    "acosh": (np.arccosh, "Acosh", "f", (1, 9)),
    "asin": (np.arcsin, "Asin", "f", (-1, 1)),
    "asinh": (np.arcsinh, "Asinh", "f", None),
    "atan": (np.arctan, "Atan", "f", None),
    "atanh": (np.arctanh, "Atanh", "f", (-0.9375, 0.9375)),
    "bitwise_not": (np.invert, "Identity", "iu", None),
    "ceil": (np.ceil, "Ceil", "fi", None),
    "cos": (np.cos, "Cos", "f", None),
    "cosh": (np.cosh, "Cosh", "f", (-5, 5)),
    "erf": (_erf, "Erf", "f", None),
    "exp": (np.exp, "Exp", "f", (-9, 5)),
    "floor": (np.floor, "Floor", "fi", None),
    "log": (np.log, "Log", "f", (0.125, 9)),
    "logical_not": (np.logical_not, "Identity", "b", None),
    "negative": (np.negative, "Neg", "fi", None),
    "round": (np.round, "Round", "fi", None),
    "rsqrt": (lambda x: 1 / np.sqrt(x), "Sqrt", "f", (0.125, 9)),
    "sigmoid": (_sigmoid, "Sigmoid", "f", None),
    "sign": (np.sign, "Sign", "fi", None),
    "sin": (np.sin, "Sin", "f", None),
    "sinh": (np.sinh, "Sinh", "f", (-5, 5)),
    "sqrt": (np.sqrt, "Sqrt", "f", (0, 9)),
    "square": (np.square, "Mul", "fiu", None),
    "tan": (np.tan, "Tan", "f", (-1.5, 1.5)),
    "tanh": (np.tanh, "Tanh", "f", None),
    "trunc": (np.trunc, "Floor", "f", None),
    "nn.gelu": (lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2, "Gelu", "f", None),
    "nn.gelu_tanh": (
        lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        "Gelu",
        "f",
        None,
    ),
    "nn.relu": (lambda x: np.maximum(x, 0), "Relu", "fi", None),
    "nn.selu": (
        lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
        "Selu",
        "f",
        None,
    ),
    "nn.silu": (lambda x: x * _sigmoid(x), "Mish", "f", None),
}
for _name, (_function, _like, _kinds, _limits) in _UNARY.items():
    define(_name, _same_dtype(_function), _like, _unary(_kinds, _limits))
define(
    "nn.leakyrelu",
    _same_dtype(lambda x, alpha=0.01: np.where(x > 0, x, x * alpha)),
    "LeakyRelu",
    _unary("f", alpha=(0.01, 0.25, 2.0)),
)
define("nn.softplus", _same_dtype(_softplus), "Elu", _unary("f", beta=(1.0, 0.5, 2.0), threshold=(20.0, 1.0)))

_DIVISOR = (1, 5)
_BINARY: dict[str, tuple[Callable[..., Any], str, list[Solver]]] = {
    "add": (np.add, "Add", [_binary("fiu")]),
    "atan2": (np.arctan2, "Atan", [_binary("f", (0.25, 9)), _binary("f", None, (0.25, 9))]),
    "bitwise_and": (np.bitwise_and, "Identity", [_binary("iu")]),
    "bitwise_or": (np.bitwise_or, "Identity", [_binary("iu")]),
    "bitwise_xor": (np.bitwise_xor, "Identity", [_binary("iu")]),
    "divide": (_divide, "Div", [_binary("fiu", None, _DIVISOR), _binary("fi", None, (-5, -1))]),
    "floor_divide": (np.floor_divide, "Div", [_binary("fiu", None, _DIVISOR), _binary("fi", None, (-5, -1))]),
    "floor_mod": (np.mod, "Mod", [_binary("fiu", None, _DIVISOR), _binary("fi", None, (-5, -1))]),
    "left_shift": (np.left_shift, "BitShift", [_binary("iu", (0, 7), (0, 4))]),
    "log_add_exp": (np.logaddexp, "Log", [_binary("f")]),
    "logical_and": (np.logical_and, "Identity", [_binary("b")]),
    "logical_or": (np.logical_or, "Identity", [_binary("b")]),
    "logical_xor": (np.logical_xor, "Identity", [_binary("b")]),
    "maximum": (np.maximum, "Max", [_binary("fiu")]),
    "minimum": (np.minimum, "Min", [_binary("fiu")]),
    "mod": (np.fmod, "Mod", [_binary("fiu", None, _DIVISOR), _binary("fi", None, (-5, -1))]),
    "multiply": (np.multiply, "Mul", [_binary("fiu")]),
    "power": (np.power, "Pow", [_binary("f", (0.25, 3), (-2, 3))]),
    "right_shift": (np.right_shift, "BitShift", [_binary("iu", None, (0, 7))]),
    "subtract": (np.subtract, "Sub", [_binary("fiu")]),
}
for _name, (_function, _like, _solvers) in _BINARY.items():
    define(_name, _same_dtype(_function), _like, *_solvers)
for _name in ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"):
    define(_name, getattr(np, _name), "Less", _predicate(2, NUMBERS))
for _name in ("isfinite", "isinf", "isnan"):
    define(_name, getattr(np, _name), "IsNaN", _predicate(1, NUMBERS[:4]))


def _where(goal: Tensor, rng: random.Random) -> Solution:
    condition, a, b = broadcasting(goal, rng, 3)
    return Solution(condition.like(dtype="bool"), a, b)


@when("fiu")
def _clip(goal: Tensor, rng: random.Random) -> Solution:
    low = rng.randint(0 if kind(goal) == "u" else -3, 1)
    limits = low, low + rng.randint(0, 4)
    return Solution(goal, *(x / 2 if kind(goal) == "f" else x for x in limits))


def _astype(goal: Tensor, rng: random.Random) -> Solution:
    source = goal.like(dtype=rng.choice(DTYPES))
    return Solution(
        source.within(0, 100) if kind(source) == "f" and kind(goal) in "iu" else source, dtype=goal.dtype
    )


@when("f", ranks=range(1, 9))
def _prelu(goal: Tensor, rng: random.Random) -> Solution | None:
    if not (found := static_axis(goal, rng)):
        return None
    axis, size = found
    return Solution(goal, goal.like([size]), axis=axis)


def _prelu_reference(x: Array, alpha: Array, axis: int = 1) -> Any:
    return np.where(x > 0, x, x * alpha.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)))


define("where", np.where, "Where", _where)
define("clip", _same_dtype(lambda x, low, high: np.minimum(np.maximum(x, low), high)), "Max", _clip)
define("astype", lambda x, dtype: x.astype(dtype), "Cast", _astype)
define("nn.prelu", _prelu_reference, "PRelu", _prelu)
define("ewise_fma", lambda a, b, c: a * b + c, "Gemm")
