"""The noise that stands for rounding, on the operands and results of one operator."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ....core.arrays import epsilon
from ....core.case import Array
from ..operators import describe
from ..operators.registry import EPSILON_32, NOISE, Operator, Rounding
from ..reference.kernels import is_half
from . import long_sums

__all__ = ["NOISE", "Noise"]

_ANYTHING = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0])


def terms_of(rounding: Rounding, operands: list[Any], y: Array) -> float:
    """Estimate how many values are summed into each element of `y`."""
    if not y.size or not operands or not isinstance(operands[0], np.ndarray):
        return 1
    if rounding.terms:
        return float(rounding.terms(operands, y))
    return float(operands[0].size / y.size)


def _is_plain_infinity(operator: Operator, y: Array, like: Array, operands: list[Any]) -> Any:
    """Mark where an infinity has the same sign in any order of operations, as in the scores that a mask hides.

    It is either at the very end of the dtype's range without noise, or a sum that an operand brought it into.
    """
    largest = float(ml_dtypes.finfo(like.dtype).max)  # type: ignore[no-untyped-call]
    plain = like.astype(np.float64) * np.sign(y)
    settled = (plain > largest / 2) & np.isfinite(plain)
    if operator.rounding.adds and operator.ieee:
        settled = settled | ((np.isinf(operands[0]) | np.isinf(operands[1])) & (plain > 0))
    return np.isinf(y) & settled


class Noise:
    """Draws the noise of one run.

    With probability `keep_wide` a half-precision result stays in float32, as if fused.
    """

    def __init__(
        self, rng: np.random.Generator, run: int, size: float, single: bool, keep_wide: float
    ) -> None:
        self._rng = rng
        self._cancels = run % 8 == 5
        self._size = size
        self._single = single
        self._keep_wide = keep_wide

    def epsilon(self, op: str, value: Array) -> float:
        """Return the relative precision with which an operator may handle this value."""
        in_float32 = self._single or describe(op).rounding.float32_inside
        return max(epsilon(value.dtype), EPSILON_32 if in_float32 else 0)

    def uniform(self, like: Array) -> Array:
        return np.asarray(self._rng.random(like.shape, np.float32) * 2 - 1, like.dtype)

    def perturb(self, x: Array, eps: float, dtype: np.dtype[Any]) -> Array:
        """Move each element by a few times `eps` of itself. `dtype` is the one that the program gives `x`."""
        y = np.asarray(x * (1 + self.uniform(x) * (self._size * eps)), x.dtype)
        if (overflowed := np.isinf(y) & np.isfinite(x)).any():
            y = np.where(overflowed, x, y)  # Rounding leaves the largest value as it is.
        coarse = dtype.kind != "f" or (self._single and dtype.itemsize > 4)
        if (small := np.abs(x) < np.finfo(np.float32 if coarse else dtype).tiny).any():
            # Kernels may flush subnormal numbers, and do not agree on the sign of zero.
            coin = self.uniform(x)
            if self._size:  # The run without any rounding keeps them all, as a fused kernel does.
                y = np.where(small & (np.abs(coin) < 0.5), np.copysign(0, coin), y)
        return y

    def result(
        self,
        op: str,
        y: Array,
        like: Array,
        operands: list[Any],
        foreign: bool = False,
        inner_terms: float = 1,
    ) -> Array:
        """Put noise on the result `y`, which is `like` without any.

        Nothing is known about how a `foreign` operator is computed, so it may approximate.
        """
        operator, eps = describe(op), self.epsilon(op, like)
        rounding = operator.rounding
        y = y.astype(np.float32) if is_half(y) else y
        terms = max(inner_terms, terms_of(rounding, operands, y))
        y = self.perturb(y, eps * long_sums.result_noise(terms), like.dtype)
        if rounding.absolute_error or foreign:
            error = (self._size * eps / NOISE) * (np.abs(operands[0]) if rounding.gated else 1)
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
            kept |= _is_plain_infinity(operator, y, like, operands)
            y = np.where(kept, y, self._rng.choice(_ANYTHING, y.shape)).astype(y.dtype)
        return y

    def round(self, y: Array, like: Array) -> Array:
        """Round a result to the half precision of `like`, unless this one is kept wide."""
        narrow = is_half(like) and self._rng.random() >= self._keep_wide
        if narrow and like.dtype == ml_dtypes.bfloat16 and self._rng.random() < 0.5:
            # The standard does not say how to round to bfloat16, and cutting off the low bits is common.
            y = np.asarray(np.asarray(y, np.float32).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
        return y.astype(like.dtype).astype(np.float32) if narrow else y
