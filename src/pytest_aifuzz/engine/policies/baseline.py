"""Saves the unoptimised build of most cases in a guided run, since it shares most of its code with the others."""

from __future__ import annotations

from msgspec.structs import replace

from .policy import Attempt, Policy

#: One in this many cases is run unoptimised even if the optimising pipelines pass.
_THOROUGH_ONE_IN = 5
#: From this many cases on, the common kernels have all run unoptimised, and the sample is half as large.
_SETTLED_AFTER = 2000


class BaselineSampling(Policy):
    """Lets the oracle leave out the unoptimised pipeline for all but a sample of the cases."""

    def prepare(self, attempt: Attempt) -> None:
        one_in = _THOROUGH_ONE_IN * (1 if attempt.number < _SETTLED_AFTER else 2)
        if attempt.number % one_in:
            attempt.run_options = replace(attempt.run_options, skip_baseline=True)
