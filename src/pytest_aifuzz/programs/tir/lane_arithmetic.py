"""Evaluates scalar expressions on many lanes at once.

A value is one number for all lanes, or an array with one for each.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.case import Array
from ...core.errors import Unevaluable
from .arithmetic import ROUNDING, function_ulps, spacing
from .memory import OutOfBounds, Overflow, UndefinedBehaviour, Written
from .nodes import Arith, Scalar
from .scalars import BINARY, BITWISE, COMPARISONS, FLOATS, FUNCTIONS, convert, limits


def _divide(a: Any, b: Any) -> Any:
    return np.divide(a, b) if np.result_type(a, b).kind == "f" else (a - np.fmod(a, b)) // b


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{op: binary.function for op, binary in BINARY.items()},
    "/": _divide,
    "rem": np.fmod,
    "//": np.floor_divide,
    "%": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.logical_and,
    "or": np.logical_or,
}
_FUNCTIONS = FUNCTIONS | {"erf": np.vectorize(math.erf, otypes=[float])}


def _wide(dtype: str) -> type:
    return np.float64 if dtype in FLOATS else np.int64


class Memory:
    """The elements of one buffer, or of one for each lane."""

    def __init__(self, name: str, shape: Sequence[int], dtype: str, copies: int = 1) -> None:
        self.name, self.shape, self.dtype = name, tuple(shape), dtype
        self.values: Array = np.zeros(max(math.prod(shape) * copies, 1), _wide(dtype))
        self.written = np.zeros(self.values.size, bool)
        self.claims: dict[str, Array] = {}

    @classmethod
    def of(cls, name: str, array: Array) -> Memory:
        if array.dtype == np.uint64 and array.max(initial=0) >= 2**63:
            raise Unevaluable("the interpreter takes values beyond int64 only in small kernels")
        memory = cls(name, array.shape, array.dtype.name)
        memory.values[: array.size], memory.written[:] = array.ravel(), True
        return memory

    def result(self) -> Written:
        size = math.prod(self.shape)
        return Written(
            *(x[:size].reshape(self.shape) for x in (self.values.astype(self.dtype), self.written))
        )


class Lanes:
    """The variables and buffers of some iterations. Those of the enclosing lanes are fetched when they are asked for."""

    def __init__(
        self, count: int, values: dict[str, Any], outer: Lanes | None = None, take: Any = None
    ) -> None:
        self.count, self.values = count, values
        self._outer, self._take = outer, take

    def __getitem__(self, name: str) -> Any:
        if name not in self.values and self._outer:
            self.values[name] = self.taken(self._outer[name])
        return self.values[name]

    def taken(self, value: Any) -> Any:
        """Return a value of the enclosing lanes, for these."""
        if self._take is not None and isinstance(value, np.ndarray) and value.ndim:
            return value[self._take]
        return value

    def where(self, condition: Any) -> Lanes:
        """Return those of the lanes in which the condition holds."""
        if np.all(condition):
            return Lanes(self.count, {}, self)
        take = np.flatnonzero(condition)
        return Lanes(len(take), {}, self, take)

    def repeated(self, counts: Any) -> tuple[Lanes, Array]:
        """Return each lane as often as its count says, and the number of each copy."""
        counts = np.broadcast_to(counts, self.count)
        take = np.repeat(np.arange(self.count), counts)
        return Lanes(len(take), {}, self, take), np.arange(len(take)) - (np.cumsum(counts) - counts)[take]


class LaneArithmetic:
    """Computes what a strict `Arithmetic` does, but goes on after a fault, of which it keeps the first."""

    def __init__(self, index: str, noise: float, rng: random.Random | None) -> None:
        self.dtypes: dict[str, str] = {}
        self.claims: list[Any] = []
        self.fault: UndefinedBehaviour | None = None
        self._index, self._noise, self._rng = index, noise, rng or random.Random(0)

    def fail(self, fault: UndefinedBehaviour) -> None:
        self.fault = self.fault or fault

    def value(self, scalar: Scalar, lanes: Lanes) -> Any:
        return self._typed(scalar, lanes)[0]

    def converted(self, scalar: Scalar, dtype: str, lanes: Lanes) -> Any:
        """Return the value as a variable of this type holds it."""
        value, own = self._typed(scalar, lanes)
        if dtype == "bool":
            return np.not_equal(value, 0)
        if own != dtype:
            value = np.trunc(value) if own in FLOATS and dtype not in FLOATS else value
            value = self._checked(np.asarray(value, float if dtype in FLOATS else None)[()], dtype)
        if dtype in FLOATS:
            value = np.asarray(value).astype(dtype)
        return np.asarray(value).astype(_wide(dtype))[()]

    def places(self, memory: Memory, indices: Sequence[Scalar], lanes: Lanes) -> Any:
        """Return for each lane where an element is in the flat memory. An index out of bounds is noted and clipped."""
        places: Any = 0
        for scalar, extent in zip(indices, memory.shape, strict=True):
            index = self.value(scalar, lanes)
            if (least := np.min(index)) < 0 or np.max(index) >= extent:
                wrong, shape = least if least < 0 else np.max(index), list(memory.shape)
                self.fail(
                    OutOfBounds(f"out of bounds: an index {wrong} of {memory.name}, whose shape is {shape}")
                )
                index = np.clip(index, 0, max(extent - 1, 0))
            places = places * extent + index
        several = memory.values.size > max(math.prod(memory.shape), 1)
        return places + lanes[f"start of {memory.name}"] if several else places

    def _checked(self, value: Any, dtype: str, ulps: float = 1) -> Any:
        """Note a value outside the dtype's range, and return it with `ulps` units of noise."""
        low, high = limits(dtype)
        if not (low <= np.min(value).item() and np.max(value).item() <= high):
            self.fail(Overflow(f"a value is no finite {dtype}"))
        if not (self._noise and ulps and dtype in FLOATS):
            return value
        unit, tiny = spacing(dtype)
        # Sums of small whole numbers are exact in any order.
        if np.all(exact := (value == np.trunc(value)) & (abs(value) * unit < 0.5)):
            return value
        error = np.maximum(abs(value) * unit * self._noise * ulps, np.where(abs(value) < tiny, tiny, 0.0))
        draws = np.random.default_rng(self._rng.getrandbits(64)).uniform(-1, 1, np.shape(value))
        return np.where(exact, value, value + draws * error)[()]

    def _typed(self, scalar: Scalar, lanes: Lanes) -> tuple[Any, str]:
        """Return the value of an expression, and its dtype."""
        if isinstance(scalar, str):
            return lanes[scalar], self.dtypes.get(scalar, self._index)
        if not isinstance(scalar, Arith):
            return scalar, self._index
        op, dtype = scalar.op, scalar.dtype
        if op == "const":
            if dtype == "uint64" and int(scalar.text) >= 2**63:
                raise Unevaluable("the interpreter takes values beyond int64 only in small kernels")
            return convert(float(scalar.text), dtype) if dtype in FLOATS else int(scalar.text), dtype
        if op == "cast":
            return self.converted(scalar.operands[0], dtype, lanes), dtype
        if op == "load":
            return self._load(scalar, lanes)
        if op == "select":
            return self._select(scalar, lanes)
        values, dtypes = zip(*(self._typed(operand, lanes) for operand in scalar.operands), strict=True)
        if op == "not":
            return np.logical_not(values[0]), "bool"
        if op == "either":
            return np.where(values[0], values[1], values[2])[()], dtypes[1]
        if op == "call":
            return self._call(scalar.text, values, dtype), dtype
        return self._binary(op, values[0], values[1], dtypes[0])

    def _binary(self, op: str, a: Any, b: Any, dtype: str) -> tuple[Any, str]:
        """Return the result of a binary operator, and its dtype."""
        if op in ("/", "rem", "//", "%") and dtype not in FLOATS and not np.all(b):
            self.fail(Overflow("a division by zero"))
            b = np.where(np.equal(b, 0), 1, b)[()]
        result = _ELEMENTWISE[op](a, b)
        if op in COMPARISONS or op in ("and", "or"):
            return result, "bool"
        if dtype in ("int64", "uint64") and op in ("+", "-", "*"):
            bounds = (float(max(np.max(x), -float(np.min(x)))) for x in (a, b))
            if (math.prod(bounds) if op == "*" else sum(bounds)) >= 2**63:
                raise Unevaluable("the interpreter takes values near the end of int64 only in small kernels")
        if op in ("min", "max"):
            return result, dtype
        return self._checked(result, dtype, ulps=1 if op in ROUNDING else 0), dtype

    def _call(self, name: str, values: Sequence[Any], dtype: str) -> Any:
        """Return the result of a function."""
        if name in BITWISE:
            return self._bits(name, values, dtype)
        if name not in _FUNCTIONS:
            raise Unevaluable(f"the interpreter has no {name}")
        result = np.asarray(_FUNCTIONS[name](*values))[()]
        return result if dtype == "bool" else self._checked(result, dtype, function_ulps(name))

    def _bits(self, name: str, values: Sequence[Any], dtype: str) -> Any:
        """Compute a bitwise function, and note a shift that C leaves undefined."""
        values = [np.asarray(value, np.int64)[()] for value in values]
        if name.startswith("shift") and (
            np.min(values[1]) < 0 or np.max(values[1]) >= math.log2(limits(dtype)[1])
        ):
            self.fail(Overflow(f"a shift of {dtype} by too much"))
        if name == "shift_left" and np.min(values[0]) < 0:
            self.fail(Overflow("a negative number is shifted left"))
        if name == "shift_left":
            self._checked(np.ldexp(np.asarray(values[0], float), values[1]), dtype)
        result = BITWISE[name](*values)
        if name == "bitwise_not" and dtype == "uint64":
            raise Unevaluable("the interpreter takes values beyond int64 only in small kernels")
        return result & limits(dtype)[1] if name == "bitwise_not" and not limits(dtype)[0] else result

    def _load(self, load: Arith, lanes: Lanes) -> tuple[Any, str]:
        """Read an element in each lane, and tell the loops that run as lanes."""
        memory = lanes[load.text]
        places = self.places(memory, load.operands, lanes)
        if not np.all(memory.written[places]):
            self.fail(
                UndefinedBehaviour(f"uninitialised: an element of {load.text} is read before it is written")
            )
        for claims in self.claims:
            claims.touch(memory, places, lanes, False)
        return memory.values[places], memory.dtype

    def _select(self, select: Arith, lanes: Lanes) -> tuple[Any, str]:
        """Evaluate a choice, so that each lane computes only the value that it chooses."""
        condition, then, otherwise = select.operands
        chosen = self.converted(condition, "bool", lanes)
        if np.all(chosen) or not np.any(chosen):
            return self._typed(then if np.all(chosen) else otherwise, lanes)
        value, dtype = self._typed(then, lanes.where(chosen))
        result: Array = np.empty(lanes.count, _wide(dtype))
        result[chosen], result[~chosen] = value, self.value(otherwise, lanes.where(~chosen))
        return result, dtype
