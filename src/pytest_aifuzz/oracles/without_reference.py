"""Judges outputs against the compiler's own unoptimised run, for a model that is too large for the reference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..core.arrays import epsilon, is_float
from ..core.case import Array, Case
from ..core.context import RunContext
from ..core.errors import Unevaluable
from ..core.format import format_of
from ..core.outcome import FailureSite, Tolerance
from .numerics import Bounds, close
from .outputs import compare_within

NOTE = "the reference was not used, so the compiler was compared with its own runs of equivalent models"
_NOISY_RUNS = 3
#: A result may be this many times as far off as the noisy runs are.
_SPREADS = 8
#: Some inner values get no noise, so this many epsilons of an output's largest element are allowed in any case.
_FLOOR, _FLOOR_IF_HALF = 256, 8


class OwnBaseline:
    """Holds what the least optimising pipeline gives for one case, and compares other results with that."""

    def __init__(self, run: Callable[[Case], list[Array]], tolerance: Tolerance, context: RunContext) -> None:
        """`run` runs any case in that pipeline."""
        self._run = run
        self._tolerance = tolerance
        self._context = context
        self._expected: list[Array] = []
        self._bounds: list[Bounds] = []

    def compare(self, case: Case, outputs: list[Array], site: FailureSite) -> None:
        """Raise `Failed` if the outputs are further from the baseline than rounding can explain."""
        self._context.note(NOTE)
        self._expected = self._expected or self._run(case)
        if not all(isinstance(y, np.ndarray) for y in self._expected):
            raise Unevaluable("outputs that are not tensors cannot be compared")
        pairs = list(zip(self._expected, outputs, strict=False))
        agree = all(want.shape == np.shape(got) and close(want, got, self._tolerance) for want, got in pairs)
        if not (agree or self._bounds):
            self._bounds = self._widened(case)
        bounds = self._bounds or [Bounds.tight(y, self._tolerance) for y in self._expected]
        compare_within(case, outputs, bounds, site, self._context)

    def _widened(self, case: Case) -> list[Bounds]:
        """Return bounds that allow for what a little noise on the inputs and weights does to the outputs."""
        noisy = [format_of(case).perturbed(case, seed) for seed in range(_NOISY_RUNS)]
        runs = [self._run(each) for each in noisy if each]
        if not runs:
            raise Unevaluable("without the reference, rounding cannot be told from a wrong result")
        if any(y.shape != want.shape for run in runs for y, want in zip(run, self._expected, strict=True)):
            raise Unevaluable("the shape of an output depends on rounding")
        return [self._around(y, [run[index] for run in runs]) for index, y in enumerate(self._expected)]

    def _around(self, expected: Array, samples: list[Array]) -> Bounds:
        """So few runs say little about one element, so each is allowed the spread of the whole output too."""
        tight = Bounds.tight(expected, self._tolerance)
        if not is_float(expected.dtype):
            return tight if all(np.array_equal(y, expected) for y in samples) else tight.freed()
        with np.errstate(all="ignore"):
            value = expected.astype(np.float64)
            spread = np.max([np.abs(y.astype(np.float64) - value) for y in samples], axis=0)
            finite = np.isfinite(spread)
            floor = (
                _FLOOR * epsilon(np.dtype(np.float32))
                if expected.itemsize > 2
                else _FLOOR_IF_HALF * epsilon(expected.dtype)
            )
            usual = np.sqrt(np.mean(spread[finite] ** 2)) if finite.any() else 0
            margin = _SPREADS * (spread + usual) + floor * np.abs(value[finite]).max(initial=0)
        return replace(tight, low=tight.low - margin, high=tight.high + margin, free=np.asarray(~finite))
