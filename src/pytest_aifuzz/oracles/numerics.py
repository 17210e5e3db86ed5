"""Tells a wrong result from rounding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import ml_dtypes
import numpy as np
from msgspec.structs import astuple

from ..core.arrays import epsilon, is_float
from ..core.case import Array, Case
from ..core.format import format_of
from ..core.format.reference import Latitude
from ..core.outcome import Tolerance

#: Elements that are accepted early spare the remaining runs.
_RUNS = (2, 4, 8, 16, 32)
#: A result may lie this many spreads outside the range of the jittered runs.
_SPREADS = 4
_LOUD = 16.0
#: The standard's example of a float as a string has eight digits, and C's default is six.
_DIGITS = 1e-5


def _spell_alike(one: str, other: str, precision: float) -> bool:
    try:
        a, b = float(one), float(other)
    except ValueError:
        return False
    return math.isclose(a, b, rel_tol=precision) or (math.isnan(a) and math.isnan(b))


def _slack(dtype: np.dtype[np.generic]) -> float:
    """Return the relative error that needs no explanation: 64 units in the last place, or 4 in half precision."""
    return epsilon(dtype) * (64 if dtype.itemsize > 2 else 4)


def _extremes(samples: Sequence[Array]) -> list[Array]:
    """Return three arrays that stand for all the samples of a float output, which may be many and large.

    They hold each element's least and greatest value, or NaN if any sample has that, and its least value other than NaN.
    """
    return [reduce(extreme, samples) for extreme in (np.minimum, np.maximum, np.fmin)]


@dataclass(frozen=True)
class Bounds:
    """The values that one output may have."""

    expected: Array
    low: Array
    high: Array
    #: Elements that are undecided. They may be NaN, or any value from `floor` to `ceiling`.
    free: Array
    floor: float = -math.inf
    ceiling: float = math.inf
    #: If the strings spell floats, the dtype of those. Any spelling of the right number will do.
    spelt: str = ""

    @classmethod
    def tight(cls, expected: Array, tolerance: Tolerance | None = None, single: bool = False) -> Bounds:
        """Return the bounds before any jitter: exact for integers, and within the tolerance for floats."""
        free = np.zeros(expected.shape, bool)
        if not is_float(expected.dtype):
            return cls(expected, expected, expected, free)
        value = expected.astype(np.float64)
        size = np.where(np.isfinite(value), np.abs(value), 0)
        # Sums of ordinary values leave an error that does not shrink with an element near zero.
        slack = max(_slack(expected.dtype), _slack(np.dtype(np.float32)) if single else 0)
        rtol, atol = astuple(tolerance or Tolerance())
        atol = slack * min(size.max(initial=0), 1) / 8 if atol is None else atol
        margin = (slack if rtol is None else rtol) * size + atol
        return cls(expected, value - margin, value + margin, free)

    def wrong(self, actual: Array) -> Array:
        """Mark the elements that are outside the bounds."""
        if self.expected.dtype.kind == "O":
            differs = actual != self.expected
            if self.spelt:
                precision = max(4 * epsilon(np.dtype(getattr(ml_dtypes, self.spelt, self.spelt))), _DIGITS)
                differs &= ~np.vectorize(_spell_alike, otypes=[bool])(actual, self.expected, precision)
            return np.asarray(differs & ~self.free)
        if is_float(actual.dtype):
            actual = actual.astype(np.float64)
        inside = (self.low <= actual) & (actual <= self.high) & ~self.free
        excused = self.free & ~((actual < self.floor) | (actual > self.ceiling))
        return np.asarray(~(inside | excused | ((actual != actual) & (self.low != self.low))))

    def widened(self, samples: Sequence[Array], loud: Sequence[Array] = ()) -> Bounds:
        """Allow for the spread of jittered runs. `loud` are runs with much more noise."""
        expected = self.expected
        if expected.dtype.kind == "O":
            return self
        if any(sample.shape != expected.shape for sample in (*samples, *loud)):
            return self.freed()
        if not is_float(expected.dtype):
            # One rounded decision can move an index or a count anywhere.
            varies = np.any([sample != expected for sample in samples], axis=0)
            return replace(self, free=self.free | varies)
        with np.errstate(all="ignore"):
            runs = np.array([expected, *_extremes(samples)], np.float64)
            constant = ((runs == runs[0]) | (np.isnan(runs) & np.isnan(runs[0]))).all(0)
            free = ~constant & ~np.isfinite(runs).all(0)
            low, high = runs.min(0), runs.max(0)
            spread = np.where(constant, 0, high - low)
            if loud:
                # Noise around zero grows in step with its cause, and still rules out what is far away.
                # Near a pole or a step it does not, and there the range of some runs says nothing.
                louder = np.ptp(np.array(_extremes(loud), np.float64), axis=0)
                unstable = spread > np.abs(runs).max(0) / 2
                free |= unstable & ~((louder > spread * _LOUD / 4) & np.isfinite(louder))
                spread = np.where(unstable & ~free, louder, spread)
            low = np.minimum(self.low, low - _SPREADS * spread)
            high = np.maximum(self.high, high + _SPREADS * spread)
            # Bounds that allow most of what the operator can give decide nothing more than that.
            free |= (spread > 0) & (high - low > self.ceiling - self.floor)
            low = np.where(low < self.floor, np.minimum(self.low, self.floor), low)
            high = np.where(high > self.ceiling, np.maximum(self.high, self.ceiling), high)
        return replace(self, low=np.asarray(low), high=np.asarray(high), free=np.asarray(self.free | free))

    def holds_closely(self) -> bool:
        """Say whether some element's bounds are nearer to each other than to zero, or allow only one value."""
        if not is_float(self.expected.dtype):
            return not self.free.all()
        with np.errstate(invalid="ignore"):
            loose = self.high - self.low > np.abs(self.expected.astype(np.float64))
        return not (self.free | loose).all()

    def tolerance(self) -> Array:
        """Return for each element the distance from the expected value that is allowed, rounded up to few digits."""
        distance = np.zeros(self.expected.shape)
        if is_float(self.expected.dtype):
            with np.errstate(all="ignore"):
                value = self.expected.astype(np.float64)
                distance = np.nan_to_num(np.maximum(self.high - value, value - self.low))
                unit = 10 ** (np.floor(np.log10(distance)) - 1)
                distance = np.nan_to_num(np.ceil(distance / unit) * unit)
        if self.free.any():
            reach: Array | float = np.inf
            if math.isfinite(self.floor - self.ceiling):
                value = np.nan_to_num(self.expected.astype(np.float64))
                reach = np.maximum(self.ceiling - value, value - self.floor)
            distance = np.where(self.free, reach, distance)
        return np.where(distance > 1e38, np.inf, distance).astype(np.float32)

    def freed(self) -> Bounds:
        """Return these bounds with every element undecided."""
        return replace(self, free=np.ones(self.expected.shape, bool))

    def within(self, latitude: Latitude) -> Bounds:
        """Return these bounds with what the standard leaves open, and with the range that the operator can give."""
        return replace(
            self,
            free=self.free | latitude.open,
            floor=latitude.low,
            ceiling=latitude.high,
            spelt=latitude.spelt,
        )


def close(expected: Array, actual: Array, tolerance: Tolerance) -> bool:
    """Say whether an output is within the tight bounds. This cheap comparison settles most cases."""
    return expected.tobytes() == actual.tobytes() or not Bounds.tight(expected, tolerance).wrong(actual).any()


def explain(
    case: Case, bounds: list[Bounds], actual: Sequence[Array] | None, single: bool, coarseness: float = 1.0
) -> list[Bounds]:
    """Widen `bounds` by the jittered reference, until they hold `actual` or rounding can do no more."""
    format = format_of(case)
    quiet = format.jittered(case, coarseness, single)
    runs: list[list[Array]] = []

    def widen(loud: list[list[Array]]) -> list[Bounds]:
        if not all(runs):  # The noise changed a shape or an index, and the program failed.
            return [replace(limits.freed(), floor=-math.inf, ceiling=math.inf) for limits in bounds]
        return [b.widened([r[i] for r in runs], [r[i] for r in loud if r]) for i, b in enumerate(bounds)]

    for count in _RUNS:
        runs += itertools.islice(quiet, count - len(runs))
        wider = widen([])
        holds = actual is not None and not any(b.wrong(y).any() for b, y in zip(wider, actual, strict=True))
        # If no element is held closely, only the further runs can tell whether anything is decided.
        if holds and any(limits.holds_closely() for limits in wider):
            return wider
    return widen(list(itertools.islice(format.jittered(case, _LOUD * coarseness, single), 8)))
