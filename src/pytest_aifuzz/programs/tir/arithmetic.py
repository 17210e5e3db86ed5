"""Turns scalar expressions into closures, for the interpreter."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ...core.errors import Unevaluable
from .memory import Claims, Overflow, UndefinedBehaviour
from .nodes import Arith, Scalar
from .scalars import BINARY, BITWISE, COMPARISONS, FLOATS, FUNCTIONS, convert, limits

Code = Callable[[], Any]
ROUNDING = ("+", "-", "*", "/")
#: Compilers may approximate a function by this many units in the last place.
_FUNCTION_ULPS = 4
_EXACT_FUNCTIONS = ("fabs", "floor", "ceil", "trunc", "nearbyint")


@cache
def spacing(dtype: str) -> tuple[float, float]:
    """Return the relative error of a result, and the magnitude below which it may be flushed to zero."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return float(info.eps), float(info.tiny)


def function_ulps(name: str) -> int:
    """Return by how many units in the last place a compiler may get this function wrong."""
    return 0 if name in _EXACT_FUNCTIONS else _FUNCTION_ULPS


class Arithmetic:
    """Compiles expressions into closures over one scope.

    A strict one refuses overflow, NaN and unwritten elements. `noise` is in units of the rounding error.
    """

    def __init__(self, index: str, strict: bool, noise: float = 0, rng: random.Random | None = None) -> None:
        #: The values of variables, and the `Cells` of buffers.
        self.scope: dict[str, Any] = {}
        #: The dtypes of both, where that is not the index type.
        self.dtypes: dict[str, str] = {}
        #: Those of the concurrent loops that are running.
        self.claims: list[Claims] = []
        self._index = index
        self._strict = strict
        self._noise = noise
        self._rng = rng or random.Random(0)

    def code(self, scalar: Scalar) -> Code:
        return self._typed(scalar)[0]

    def converted(self, scalar: Scalar, dtype: str) -> Code:
        """Return code for the value as a variable of this type holds it."""
        code, own = self._typed(scalar)
        if not self._strict:
            return lambda: convert(code(), dtype)
        if dtype == "bool":
            return lambda: bool(code())
        if own != dtype:
            wide = code
            code = self._checked((lambda: float(wide())) if dtype in FLOATS else lambda: int(wide()), dtype)
        if dtype not in FLOATS or dtype == "float64":
            return code
        narrow, exact = np.dtype(dtype).type, code
        return lambda: float(narrow(exact()))

    def _checked(self, code: Code, dtype: str, ulps: float = 1) -> Code:
        """Wrap code so that it raises `Overflow` outside the dtype's range, and adds `ulps` units of noise."""
        if not self._strict:
            return code
        low, high = limits(dtype)

        def checked() -> Any:
            if not low <= (value := code()) <= high:
                raise Overflow(f"{value} is no finite {dtype}")
            return value

        if not (self._noise and ulps and dtype in FLOATS):
            return checked
        (unit, tiny), rng, amplitude = spacing(dtype), self._rng, self._noise * ulps

        def noisy() -> float:
            value = float(checked())
            # Sums of small whole numbers are exact in any order.
            if value.is_integer() and abs(value) * unit < 0.5:
                return value
            flushed = tiny if abs(value) < tiny else 0.0
            return value + rng.uniform(-1, 1) * max(abs(value) * unit * amplitude, flushed)

        return noisy

    def _typed(self, scalar: Scalar) -> tuple[Code, str]:
        """Return the code of an expression, and its dtype."""
        scope = self.scope
        if isinstance(scalar, str):
            return (lambda: scope[scalar]), self.dtypes.get(scalar, self._index)
        if not isinstance(scalar, Arith):
            return (lambda: scalar), self._index
        op, dtype = scalar.op, scalar.dtype
        if op == "const":
            value = convert(float(scalar.text), dtype) if dtype in FLOATS else int(scalar.text)
            return (lambda: value), dtype
        if op == "cast":
            return self.converted(scalar.operands[0], dtype), dtype
        typed = [self._typed(operand) for operand in scalar.operands]
        parts = [code for code, _ in typed]
        if op == "load":
            return self._load(scalar.text, parts), self.dtypes.get(scalar.text, self._index)
        if op == "not":
            return (lambda: not parts[0]()), "bool"
        if op == "call":
            return self._call(scalar.text, parts, dtype), dtype
        if op in ("select", "either"):
            return _choice(op, *parts), typed[1][1]
        return self._binary(op, parts[0], parts[1], typed[0][1])

    def _binary(self, op: str, a: Code, b: Code, dtype: str) -> tuple[Code, str]:
        function = BINARY[op].function
        if op in COMPARISONS or op in ("and", "or"):
            return (lambda: function(a(), b())), "bool"
        if op in ("min", "max"):
            return (lambda: function(a(), b())), dtype
        return self._checked(lambda: function(a(), b()), dtype, ulps=1 if op in ROUNDING else 0), dtype

    def _call(self, name: str, parts: list[Code], dtype: str) -> Code:
        """Return the code of a call of a function."""
        if name in BITWISE:
            return self._checked(lambda: _bits(name, [part() for part in parts], dtype), dtype)
        if (function := FUNCTIONS.get(name)) is None:
            raise Unevaluable(f"the interpreter has no {name}")
        if dtype == "bool" or not self._strict:
            return lambda: convert(function(*(part() for part in parts)), dtype)
        ulps = function_ulps(name)
        return self._checked(lambda: float(function(*(part() for part in parts))), dtype, ulps)

    def _load(self, name: str, indices: list[Code]) -> Code:
        """Return code that reads an element, and tells the concurrent loops around it."""
        scope, claims = self.scope, self.claims

        def load() -> Any:
            cells = scope[name]
            place = cells.place(indices)
            if (value := cells.values[place]) is None:
                raise UndefinedBehaviour(
                    f"uninitialised: {name}{[i() for i in indices]} is read before it is written"
                )
            for claim in claims:
                claim.touch(cells, place, False)
            return value

        return load


def _choice(op: str, condition: Code, then: Code, otherwise: Code) -> Code:
    """Return the code of "select", which computes only the chosen value, or of "either", which computes both."""
    if op == "select":
        return lambda: then() if condition() else otherwise()

    def either() -> Any:
        second, first = otherwise(), then()
        return first if condition() else second

    return either


def _bits(name: str, values: list[int], dtype: str) -> int:
    """Compute a bitwise function. Raises `Overflow` for a shift that C leaves undefined."""
    if name.startswith("shift") and not 0 <= values[1] < math.log2(limits(dtype)[1]):
        raise Overflow(f"a shift of {dtype} by {values[1]}")
    if name == "shift_left" and values[0] < 0:
        raise Overflow("a negative number is shifted left")
    result = int(BITWISE[name](*map(int, values)))
    return result & limits(dtype)[1] if name == "bitwise_not" and not limits(dtype)[0] else result
