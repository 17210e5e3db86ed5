"""Saves the unoptimised build of most cases in a guided run, since it shares most of its code with the others."""

from __future__ import annotations

from msgspec.structs import replace

from .policy import Attempt, Policy

#: One in this many cases is run unoptimised even if the optimising pipelines pass.
_THOROUGH_ONE_IN = 5


class BaselineSampling(Policy):
    """Lets the oracle leave out the unoptimised pipeline for all but a sample of the cases."""

    def prepare(self, attempt: Attempt) -> None:
        if attempt.number % _THOROUGH_ONE_IN:
            attempt.run_options = replace(attempt.run_options, skip_baseline=True)
