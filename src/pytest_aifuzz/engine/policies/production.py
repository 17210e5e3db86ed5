"""Chooses the cases that are also run as in production, which costs one more compilation."""

from __future__ import annotations

import random

from msgspec.structs import replace

from ...core.format import format_of
from ...core.target import FuzzTarget
from ...oracles.production import is_large
from .policy import Attempt, Policy

#: The share of the cases that are large or have symbolic sizes, and that of the others.
_PROMISING, _PLAIN = 0.55, 0.08
#: Where a build is slow, the shares are this much of those.
_IF_SLOW = 0.7
#: From this many cases on, the shares are this much of what they were.
_SETTLED_AFTER, _IF_SETTLED = 3000, 0.5


class ProductionSampling(Policy):
    """Gives the production pipeline, and a compiler's shipped settings, to every case of a run with a fixed count.

    With a budget it is a sample, of mostly those cases in which threads and other sizes can matter.
    """

    def __init__(self, target: FuzzTarget, has_budget: bool) -> None:
        self._has_budget = has_budget
        self._scale = _IF_SLOW if target.backend and target.backend.slow_builds else 1.0
        self._rng = random.Random(0)

    def prepare(self, attempt: Attempt) -> None:
        case = attempt.case
        if not self._has_budget:
            attempt.run_options = replace(attempt.run_options, as_shipped=True)
            return
        is_promising = is_large(case) or format_of(case).has_symbolic_sizes(case)
        scale = self._scale * (1 if attempt.number < _SETTLED_AFTER else _IF_SETTLED)
        if self._rng.random() >= scale * (_PROMISING if is_promising else _PLAIN):
            attempt.run_options = replace(attempt.run_options, skip_production=True)
