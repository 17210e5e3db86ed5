"""The noise that stands for rounding, on the operands and results of one operator."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from ....core.arrays import epsilon
from ....core.case import Array
from ..reference.kernels import is_half
from ..reference.semantics import ABSOLUTE_ERROR, FLOAT32_INSIDE, GATED

#: The noise on one value, in units of its type's epsilon.
NOISE = 3.0
EPSILON_32 = epsilon(np.dtype(np.float32))
_ANYTHING = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0])


def _terms(op: str, operands: list[Any], y: Array) -> float:
    """About how many values are summed into each element of `y`."""
    if not y.size or not operands or not isinstance(operands[0], np.ndarray):
        return 1
    if op == "MatMul":
        return float(operands[0].shape[-1])
    if op == "Gemm":
        return float(operands[0].size / y.shape[0])
    if op in ("Conv", "ConvTranspose"):
        return float(operands[1].size / y.shape[1])
    return float(operands[0].size / y.size)


def _is_plain_infinity(op: str, y: Array, like: Array, operands: list[Any]) -> Any:
    """Where an infinity has the same sign in any order of operations, as in the scores that a mask hides.

    It is either at the very end of the dtype's range without noise, or a sum that an operand brought it into.
    """
    largest = float(ml_dtypes.finfo(like.dtype).max)  # type: ignore[no-untyped-call]
    plain = like.astype(np.float64) * np.sign(y)
    at_the_end = (plain > largest / 2) & np.isfinite(plain)
    brought = op in ("Add", "Sub") and (np.isinf(operands[0]) | np.isinf(operands[1])) & (plain > 0)
    return np.isinf(y) & (at_the_end | brought)


class Noise:
    """With probability `keep_wide` a half-precision result stays in float32, as if fused."""

    def __init__(
        self, rng: np.random.Generator, run: int, size: float, single: bool, keep_wide: float
    ) -> None:
        self._rng = rng
        self._cancels = run % 8 == 5
        self._size = size
        self._single = single
        self._keep_wide = keep_wide

    def epsilon(self, op: str, value: Array) -> float:
        return max(epsilon(value.dtype), EPSILON_32 if self._single or op in FLOAT32_INSIDE else 0)

    def uniform(self, like: Array) -> Array:
        return np.asarray(self._rng.random(like.shape, np.float32) * 2 - 1, like.dtype)

    def perturb(self, x: Array, eps: float, dtype: np.dtype[Any]) -> Array:
        y = np.asarray(x * (1 + self.uniform(x) * (self._size * eps)), x.dtype)
        if (overflowed := np.isinf(y) & np.isfinite(x)).any():
            y = np.where(overflowed, x, y)  # Rounding leaves the largest value as it is.
        coarse = dtype.kind != "f" or (self._single and dtype.itemsize > 4)
        if (small := np.abs(x) < np.finfo(np.float32 if coarse else dtype).tiny).any():
            # Kernels may flush subnormal numbers, and do not agree on the sign of zero.
            coin = self.uniform(x)
            y = np.where(small & (np.abs(coin) < 0.5), np.copysign(0, coin), y)
        return y

    def result(self, op: str, y: Array, like: Array, operands: list[Any], foreign: bool = False) -> Array:
        """Nothing is known about how a `foreign` operator is computed, so it may approximate."""
        eps = self.epsilon(op, like)
        y = y.astype(np.float32) if is_half(y) else y
        # The error of a long sum grows with the root of its length.
        y = self.perturb(y, eps * max(1.0, math.sqrt(_terms(op, operands, y)) / 4), like.dtype)
        if op in ABSOLUTE_ERROR or foreign:
            error = (self._size * eps / NOISE) * (np.abs(operands[0]) if op in GATED else 1)
            coin = self.uniform(y)
            # A result that is smaller than the error often comes out as exactly zero.
            y = np.asarray(np.where((np.abs(y) < error) & (np.abs(coin) < 0.4), 0, y + coin * error), y.dtype)
        if self._cancels:
            # Noise almost never cancels to exactly zero. Rounding does, if zero is within its reach.
            plain = like.astype(y.dtype)
            within_reach = (np.abs(plain) < 2 * np.abs(y - plain)) & np.isfinite(y)
            y = np.asarray(np.where(within_reach, 0, y), y.dtype)
        y = self.round(y, like)
        if not (finite := np.isfinite(y)).all():
            # An overflow or a pole depends on the order of operations, so anything may stand here.
            # Where only noise has left the domain, that is rare, and a finite stand-in would hide it.
            kept = finite | (np.isfinite(like).all() and self._rng.random() < 0.75)
            kept |= _is_plain_infinity(op, y, like, operands)
            y = np.where(kept, y, self._rng.choice(_ANYTHING, y.shape)).astype(y.dtype)
        return y

    def round(self, y: Array, like: Array) -> Array:
        narrow = is_half(like) and self._rng.random() >= self._keep_wide
        return y.astype(like.dtype).astype(np.float32) if narrow else y
