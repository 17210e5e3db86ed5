"""The reference's operators, and the functions of `triton.language` that work on each element by itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.case import Array
from .rounding import Rounding
from .values import (
    Tensor,
    UndefinedBehaviour,
    as_tensor,
    bits_of,
    constant,
    dtype_of,
    is_float,
    is_signed,
    promoted,
    require,
    tensor,
)

ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply}
COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
BITWISE = {"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor}
#: Each function, and how far a GPU's approximation may be off for x and its result y, in multiples of epsilon.
APPROXIMATED: dict[str, tuple[Callable[[Array], Array], Callable[[Array, Array], Array]]] = {
    "exp": (np.exp, lambda x, y: y * (2 + np.abs(x))),
    "exp2": (np.exp2, lambda x, y: y * 2),
    "log": (np.log, lambda x, y: np.abs(y) * 2 + 1),
    "log2": (np.log2, lambda x, y: np.abs(y) * 2 + 1),
    "sqrt": (np.sqrt, lambda x, y: y * 2),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x, y: y * 2),
    "sin": (np.sin, lambda x, y: np.abs(x) + 1),
    "cos": (np.cos, lambda x, y: np.abs(x) + 1),
    "erf": (np.vectorize(math.erf, otypes=[float]), lambda x, y: np.abs(y) * 4),
}


def cast(rounding: Rounding, input: Any, dtype: str, *, bitcast: bool = False) -> Tensor:
    x = as_tensor(input)
    require(isinstance(dtype, str) and not x.buffer, "only numbers are converted, and only to a dtype")
    if x.dtype == dtype:
        return x
    if bitcast:
        require(bits_of(x.dtype) == bits_of(dtype), "a bit cast keeps the number of bits")
        rounding.decide_on(x)
        # The sign of a zero depends on the order of a sum or of a maximum.
        unsigned_zero = is_float(x.dtype) and x.data == 0
        return tensor(x.data.astype(x.dtype).view(dtype), dtype, x, undefined=x.undefined | unsigned_zero)
    if is_float(dtype):
        return rounding.result(x.data, dtype, x)
    rounding.decide_on(x)
    if dtype == "bool" or not is_float(x.dtype):
        return tensor(x.data.astype(dtype), dtype, x)
    whole = np.trunc(x.data)
    fits = (whole >= np.iinfo(dtype).min) & (whole < np.iinfo(dtype).max + 1.0)
    return tensor(np.where(fits, whole, 0).astype(dtype), dtype, x, undefined=x.undefined | ~fits)


def converted(rounding: Rounding, value: Any, dtype: str) -> Tensor:
    """Return a tensor or a constant in this dtype."""
    return cast(rounding, value, dtype) if isinstance(value, Tensor) else constant(value, dtype)


def operands(rounding: Rounding, x: Any, y: Any, divides: bool = False) -> tuple[Tensor, Tensor]:
    """Return two numbers or blocks in the dtype in which they are computed with."""
    dtype = promoted(x, y, divides)
    one, other = converted(rounding, x, dtype), converted(rounding, y, dtype)
    require(not (one.buffer or other.buffer), "only an integer is added to a pointer or taken from it")
    return one, other


def binary(rounding: Rounding, symbol: str, left: Any, right: Any) -> Tensor:
    """Apply one of Python's binary operators."""
    if symbol in "+-" and any(isinstance(x, Tensor) and x.buffer for x in (left, right)):
        return _moved_pointer(symbol, as_tensor(left), as_tensor(right))
    x, y = operands(rounding, left, right, divides=symbol in ("/", "//", "%"))
    if symbol in COMPARISONS:
        rounding.decide_on(x, y)
        return tensor(COMPARISONS[symbol](x.data, y.data), "bool", x, y)
    if symbol == "/":
        return divide(rounding, x, y)
    if is_float(x.dtype):
        require(symbol in ARITHMETIC, f"the reference has no {symbol} for floats")
        return rounding.result(ARITHMETIC[symbol](x.data, y.data), x.dtype, x, y)
    if symbol in BITWISE:
        return tensor(BITWISE[symbol](x.data, y.data), x.dtype, x, y)
    require(x.dtype != "bool", f"the reference has no {symbol} for truth values")
    if symbol in ARITHMETIC:
        return _wrapped(ARITHMETIC[symbol], x, y)
    return _shifted(symbol, x, y, is_signed(dtype_of(left))) if symbol in "<<>>" else _divided(symbol, x, y)


def _moved_pointer(symbol: str, left: Tensor, right: Tensor) -> Tensor:
    pointer, offset = (right, left) if right.buffer and symbol == "+" else (left, right)
    require(
        pointer.buffer and not offset.buffer and "int" in offset.dtype, "a pointer is moved by an integer"
    )
    require(symbol == "+" or is_signed(offset.dtype), "only a signed integer is taken from a pointer")
    moved = tensor(ARITHMETIC[symbol](pointer.data, offset.data.astype(np.int64)), "int64", pointer, offset)
    return replace(moved, dtype=pointer.dtype, buffer=pointer.buffer)


def overflows(exact: Array, dtype: str) -> Any:
    """Mark the results that leave int32 or int64, which passes assume not to happen. Other integers wrap around."""
    return dtype in ("int32", "int64") and np.abs(exact) >= 2.0 ** (bits_of(dtype) - 1)


def _wrapped(operate: Any, x: Tensor, y: Tensor) -> Tensor:
    beyond = overflows(operate(x.data.astype(np.float64), y.data), x.dtype)
    return tensor(operate(x.data, y.data), x.dtype, x, y, undefined=x.undefined | y.undefined | beyond)


def _shifted(symbol: str, x: Tensor, y: Tensor, keeps_sign: bool) -> Tensor:
    require(
        symbol == "<<" or keeps_sign == is_signed(x.dtype), "a right shift needs operands of one signedness"
    )
    undefined = x.undefined | y.undefined | (y.data < 0) | (y.data >= bits_of(x.dtype))
    if symbol == ">>":
        return tensor(x.data >> y.data, x.dtype, x, y, undefined=undefined)
    beyond = overflows(x.data * np.exp2(y.data.astype(np.float64)), x.dtype)
    return tensor(x.data << y.data, x.dtype, x, y, undefined=undefined | beyond)


def _divided(symbol: str, x: Tensor, y: Tensor) -> Tensor:
    """Divide integers as C does, toward zero."""
    too_large = is_signed(x.dtype) and (x.data == np.iinfo(x.dtype).min) & (y.data == -1)
    if (y.undefined | (y.data == 0) | too_large).any():
        raise UndefinedBehaviour("an integer is divided by zero, or its quotient overflows")
    remainder = np.fmod(x.data, y.data)
    return tensor(remainder if symbol == "%" else (x.data - remainder) // y.data, x.dtype, x, y)


def divide(rounding: Rounding, left: Any, right: Any, is_exact: bool = False) -> Tensor:
    x, y = operands(rounding, left, right, divides=True)
    if not is_float(x.dtype):
        x, y = cast(rounding, x, "float32"), cast(rounding, y, "float32")
    # A zero has no certain sign.
    quotient = np.where(y.data == 0, np.nan, x.data / y.data)
    return rounding.result(quotient, x.dtype, x, y, error=None if is_exact else 2 * np.abs(quotient))


def unary(rounding: Rounding, symbol: str, x: Tensor) -> Tensor:
    require(not x.buffer, f"a pointer has no unary {symbol}")
    if symbol == "+":
        return x
    if symbol == "-":
        return replace(x, data=np.asarray(-x.data)) if is_float(x.dtype) else binary(rounding, "-", 0, x)
    require(x.dtype == "bool" if symbol == "not" else not is_float(x.dtype), f"{x.dtype} has no {symbol}")
    return tensor(~x.data, x.dtype, x)


def where(rounding: Rounding, condition: Any, x: Any, y: Any) -> Tensor:
    chosen = as_tensor(condition)
    require(chosen.dtype == "bool", "the condition of where is a truth value")
    buffer = getattr(x, "buffer", "")
    require(buffer == getattr(y, "buffer", ""), "the reference chooses only between pointers into one buffer")
    one, other = (x, y) if buffer else operands(rounding, x, y)
    undefined = chosen.undefined | np.where(chosen.data, one.undefined, other.undefined)
    data = np.where(chosen.data, one.data, other.data)
    result = tensor(data, "int64" if buffer else one.dtype, chosen, one, other, undefined=undefined)
    return replace(result, dtype=one.dtype, buffer=buffer)


def maximum(rounding: Rounding, x: Any, y: Any) -> Tensor:
    x, y = operands(rounding, x, y)
    return tensor(np.maximum(x.data, y.data), x.dtype, x, y)


def minimum(rounding: Rounding, x: Any, y: Any) -> Tensor:
    x, y = operands(rounding, x, y)
    return tensor(np.minimum(x.data, y.data), x.dtype, x, y)


def _three(rounding: Rounding, *values: Any) -> list[Tensor]:
    dtype = as_tensor(values[0]).dtype
    alike = all(value.dtype == dtype for value in values if isinstance(value, Tensor))
    require(alike, "the reference takes three operands only in the dtype of the first")
    return [converted(rounding, value, dtype) for value in values]


def clamp(rounding: Rounding, x: Any, min: Any, max: Any) -> Tensor:
    x, low, high = _three(rounding, x, min, max)
    result = minimum(rounding, maximum(rounding, x, low), high)
    return replace(result, undefined=np.asarray(result.undefined | (low.data > high.data)))


def fma(rounding: Rounding, x: Any, y: Any, z: Any) -> Tensor:
    x, y, z = _three(rounding, x, y, z)
    require(is_float(x.dtype), "fma takes floats")
    return rounding.result(x.data * y.data + z.data, x.dtype, x, y, z)


def absolute(rounding: Rounding, x: Any) -> Tensor:
    x = as_tensor(x)
    beyond = is_signed(x.dtype) and x.data == np.iinfo(x.dtype).min
    return tensor(np.abs(x.data), x.dtype, x, undefined=x.undefined | beyond)


def _wide_float(value: Any, name: str) -> Tensor:
    x = as_tensor(value)
    require(x.dtype in ("float32", "float64") and not x.buffer, f"{name} takes float32 or float64")
    return x


def approximated(name: str, rounding: Rounding, x: Any) -> Tensor:
    function, error = APPROXIMATED[name]
    x = _wide_float(x, name)
    y = function(x.data)
    if name in ("log", "log2", "rsqrt"):
        y = np.where(x.data == 0, np.nan, y)
    return rounding.result(y, x.dtype, x, error=np.nan_to_num(error(x.data, y)))


def to_whole(function: Any, rounding: Rounding, x: Any) -> Tensor:
    x = _wide_float(x, function.__name__)
    rounding.decide_on(x)
    return tensor(function(x.data), x.dtype, x)


def sigmoid(rounding: Rounding, x: Any) -> Tensor:
    power = approximated("exp", rounding, unary(rounding, "-", as_tensor(x)))
    return divide(rounding, 1, binary(rounding, "+", 1, power))


def cdiv(rounding: Rounding, x: Any, div: Any) -> Any:
    if isinstance(div, Tensor):
        return binary(rounding, "//", binary(rounding, "+", x, binary(rounding, "-", div, 1)), div)
    return (
        binary(rounding, "//", binary(rounding, "+", x, div - 1), div)
        if isinstance(x, Tensor)
        else -(-x // div)
    )


def umulhi(rounding: Rounding, x: Any, y: Any) -> Tensor:
    x, y = operands(rounding, x, y)
    require(x.dtype == "uint32", "the reference has umulhi only for uint32")
    return tensor((x.data.astype(np.uint64) * y.data >> np.uint64(32)).astype(np.uint32), x.dtype, x, y)
