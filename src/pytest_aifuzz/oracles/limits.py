"""Tells whether wrong values are within a limit that the compiler's vendor documents, and within no more than that."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..core.case import Array, Case
from ..core.context import RunContext
from ..core.format import format_of
from ..core.format.value_classes import BEYOND_32_BITS, NARROWED_FLOATS
from ..core.outcome import WRONG_SHAPE, WRONG_VALUES, Failed, Failure, FailureSite, Tolerance
from ..core.pipeline import Pipeline
from .narrowing import NARROWED_INTEGERS, beyond_int32, without_narrowing
from .outputs import compare
from .pipeline_runner import PipelineRunner

_FLOAT32 = np.finfo(np.float32)


def _beyond_float32(x: Array) -> Array:
    return np.isfinite(x) & (np.abs(x) > _FLOAT32.max) if x.dtype == np.float64 else np.array(False)


class DocumentedLimits:
    """Examines the wrong outputs of one pipeline."""

    def __init__(self, runner: PipelineRunner, pipeline: Pipeline, tolerance: Tolerance) -> None:
        self._runner = runner
        self._backend = runner.backend
        self._pipeline = pipeline
        self._tolerance = tolerance

    def explaining(self, case: Case, outputs: Sequence[Array], failure: Failure) -> str:
        """Return the limit that accounts for the failure, or "". Raises `Failed` for what is wrong even within a limit."""
        backend, site = self._backend, failure.site
        single = backend.narrows_float64 and any(y.dtype == "float64" for y in format_of(case).tensors(case))
        if single:
            wanted = [y.dtype for y in case.expected] + [None] * len(outputs)
            outputs = [
                y.astype(to) if y.dtype == "float32" and to == "float64" else y
                for y, to in zip(outputs, wanted, strict=False)
            ]
            try:
                compare(
                    case,
                    outputs,
                    site,
                    self._tolerance,
                    self._runner.context,
                    single=True,
                    beyond=_beyond_float32,
                )
            except Failed as failed:
                failure = failed.failure
            else:
                return NARROWED_FLOATS
        if backend.narrows_int64 and self._follows_from_large_integers(case, outputs, failure, single):
            return NARROWED_INTEGERS
        if failure.message == WRONG_VALUES and (
            limit := backend._own_limit(case, self._run, self._tolerance)
        ):
            return limit
        if single:
            raise Failed(failure)
        return ""

    def _follows_from_large_integers(
        self, case: Case, outputs: Sequence[Array], failure: Failure, single: bool
    ) -> bool:
        """Say whether every wrong shape and every wrong element depends on an integer beyond 32 bits."""
        format = format_of(case)
        if format.needs_export:  # Such a case is a single operator.
            return failure.message == WRONG_VALUES and format.value_class(case) == BEYOND_32_BITS
        if failure.message not in (WRONG_SHAPE, WRONG_VALUES):
            return False
        if not any(beyond_int32(x).any() for x in format.tensors(case)):
            return False
        outputs = without_narrowing(case, outputs, self._tolerance)
        with suppress(Failed), (apart := RunContext()).active():
            compare(case, outputs, FailureSite(), self._tolerance, apart, single=single, beyond=beyond_int32)
            return True
        return False

    def _run(self, case: Case) -> list[Array]:
        """Run another case in the same pipeline, without a trace in the one that is being judged."""
        with (apart := RunContext()).active():
            return PipelineRunner(self._backend, apart).run(case, self._pipeline)
