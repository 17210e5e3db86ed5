"""Rounds the results of the reference, and adds noise wherever a GPU may rightly give others."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.case import Array
from .values import Tensor, float_limits, tensor

_SMALLEST_NORMAL = 2.0**-126


def quantum(x: Array) -> float:
    """Return the largest power of two of which all finite elements are multiples."""
    fractions, exponents = np.frexp(x[np.isfinite(x) & (x != 0)])
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(np.float64), exponents - 53).min(initial=2.0**200))


def holds_exactly(magnitudes: Array, unit: float, dtype: str) -> bool:
    """Say whether sums of multiples of `unit` are exact in any order, if their terms add up to these magnitudes."""
    limits = float_limits(dtype)
    largest = magnitudes[np.isfinite(magnitudes)].max(initial=0)
    return bool(
        largest <= min(unit * 2 / float(limits.eps), float(limits.max)) and unit >= float(limits.tiny)
    )


class Rounding:
    """The arithmetic of one run. Without `rng` it rounds to the nearest, as IEEE 754 does."""

    def __init__(self, rng: np.random.Generator | None = None, amplitude: float = 1.0) -> None:
        self._rng = rng
        self._amplitude = amplitude
        #: A comparison or another step has been applied to a rounded value, so a small error may have a large effect.
        self.has_decided = False

    def decide_on(self, *values: Tensor) -> None:
        self.has_decided |= any(value.is_rounded for value in values)

    def result(
        self, exact: Any, dtype: str, *sources: Tensor, error: Any = None, undefined: Any = None
    ) -> Tensor:
        """Return as a tensor what `rounded` makes of the exact result of an operation on `sources`."""
        data, is_rounded = self.rounded(exact, dtype, error)
        return tensor(data, dtype, *sources, undefined=undefined, is_rounded=is_rounded)

    def rounded(self, exact: Any, dtype: str, error: Any = None) -> tuple[Array, bool]:
        """Round the exact result of an operation, and say whether a GPU's may differ from that.

        `error` is how far the operation may be off, in multiples of the dtype's epsilon. By default it is correctly
        rounded, but may be fused with the next one. A result that overflows is NaN, since some conversions saturate.
        """
        exact, limits = np.asarray(exact, np.float64), float_limits(dtype)
        sizes, nearest = np.abs(exact), exact.astype(dtype).astype(np.float64)
        if error is None:
            # A result in float64 has been rounded already, so only one with few digits is known to be exact.
            short = exact.astype(np.float32) if dtype == "float64" else nearest
            error = np.where(short == exact, 0, np.maximum(sizes, float(limits.tiny)))
        error = np.where(np.isfinite(exact), error, 0)
        is_rounded = bool(error.any())
        if self._rng and is_rounded:
            noise = (
                self._rng.uniform(-self._amplitude, self._amplitude, exact.shape) * error * float(limits.eps)
            )
            noisy = (exact + noise).astype(dtype).astype(np.float64)
            nearest = np.where(np.isfinite(noisy), noisy, nearest)
            # Some instructions flush the subnormals of float32.
            nearest = np.where((sizes < _SMALLEST_NORMAL) & (noise < 0), 0, nearest)
        return np.where(np.isfinite(exact) & (sizes > float(limits.max)), np.nan, nearest), is_rounded
